"""The products that `explain` and `tune` take."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tcgemm import _core
from tcgemm._array.operands import matmul_loop

Arguments = dict[str, Any]  # of a product, all by name

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__cuda_array_interface__", "__dlpack__")


class Product(NamedTuple):
    function: Callable[..., Any]
    positional: tuple[str, ...]  # the first two are the operands
    addends: tuple[str, ...]  # arrays that broadcast to the result
    reference: str  # its function in _tune/references.py, which is slow to import
    # Given the arguments of a call, the changes that let a copy of it run on device arrays.
    for_device: Callable[[Arguments], Arguments] = lambda arguments: {}
    has_weight: bool = False  # the second operand is N x K, and a call may keep a packed copy of it

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def operands(self) -> tuple[str, ...]:
        return self.positional[:2]

    def split(self, arguments: Arguments) -> tuple[list[Any], Arguments]:
        """Into what goes by position and by keyword, as matmul's operands have no keywords."""
        keywords = dict(arguments)
        return [keywords.pop(name) for name in self.operands], keywords


def _gemm_for_device(arguments: Arguments) -> Arguments:
    """Only a host array's values can be checked against int8's range, and they have been."""
    if arguments.get("precision") != "int8":
        return {}
    return {name: x.astype(np.int8) for name in "ab" if (x := arguments[name]).dtype != np.int8}


def _matmul_for_device(arguments: Arguments) -> Arguments:
    """The operands' types set the result's, so that is settled before they are narrowed."""
    a, b, get = arguments["a"], arguments["b"], arguments.get
    dtype = matmul_loop(a, b, get("out"), get("dtype"))
    if dtype.kind in "bu":  # which cannot hold int8, so no precision changes the operands
        return {"dtype": dtype, "precision": None}
    return {"dtype": dtype, **_gemm_for_device(arguments)}


_GEMM = Product(_core.gemm, ("a", "b", "c"), ("c",), "check_gemm", _gemm_for_device)
_PRODUCTS = (
    _GEMM,
    Product(_core.matmul, ("a", "b", "out"), (), "check_matmul", _matmul_for_device),
    Product(
        _core.linear, ("x", "weight", "bias"), ("bias", "residual"), "check_linear", has_weight=True
    ),
)


def find_product(
    function: str, first: Any, rest: tuple[Any, ...]
) -> tuple[Product, tuple[Any, ...]]:
    """Return the product that a call means, and the positional arguments that are for it."""
    for product in _PRODUCTS:
        if first is product.function:
            return product, rest
    may_mean_product = callable(first) or isinstance(first, str)
    if may_mean_product and not any(hasattr(first, name) for name in _ARRAY_PROTOCOLS):
        *names, last = (f"tcgemm.{product.name}" for product in _PRODUCTS)
        raise TypeError(
            f"{function}: product is {first!r}, but it must be {', '.join(names)} or {last}"
        )
    return _GEMM, (first, *rest)
