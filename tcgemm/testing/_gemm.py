"""From the arguments of `assert_gemm_close` to a check."""

import dataclasses
from typing import Any

import numpy as np

from tcgemm._formats import Array
from tcgemm._namespaces import dtype_of
from tcgemm.testing import _bound
from tcgemm.testing._arguments import imported, parse_product, result_types, together
from tcgemm.testing._causes import Epilogue, Finish
from tcgemm.testing._product import Product, picked_flat
from tcgemm.testing._verdict import Check


def in_one_place(product: Product, actual: Any, types: list[np.dtype[Any]]) -> tuple[Product, Any]:
    a, b, c, actual = together([product.a, product.b, product.c, actual], types)
    return dataclasses.replace(product, a=a, b=b, c=c), actual


def prepare(
    actual: Any,
    a: Any,
    b: Any,
    c: Any,
    alpha: Any,
    beta: Any,
    precision: str | None,
    accumulate: str | None,
    out_dtype: Any,
) -> Check:
    function = "assert_gemm_close"
    product = parse_product(function, a, b, c, alpha, beta, precision, accumulate, actual=actual)
    actual = imported(function, "actual", actual)
    types = result_types(function, product, out_dtype, dtype_of(actual))
    product, actual = in_one_place(product, actual, types)
    return Check(actual, product, _bound.expect(product, types), types, _epilogue(product))


def _epilogue(product: Product) -> Epilogue:
    alpha, beta = product.alpha + 0.0, product.beta + 0.0

    def scaling(positions: Array, alpha: complex = alpha, beta: complex = beta) -> Finish:
        addend = beta * picked_flat(product.c, product.shape, positions)[:, None]
        return lambda sums: alpha * sums + addend

    def faulty(positions: Array) -> dict[str, Finish]:
        return {
            "c is ignored": scaling(positions, beta=0),
            "beta is ignored, as if it were 1": scaling(positions, beta=1),
            "alpha is ignored": scaling(positions, alpha=1),
            "as if alpha applied to c too": scaling(positions, beta=alpha * beta),
            "c is added twice": scaling(positions, beta=2 * beta),
        }

    return Epilogue(scaling, faulty)
