"""A layer's reference value and worst-case error, from those of the product inside it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tcgemm._accelerate import numpys_own_loops
from tcgemm._array.labels import check_labels
from tcgemm._array.quantized import Quantized
from tcgemm._array.quantizing import round_to_nearest
from tcgemm._formats import FLOAT32, FLOAT64, Array, format_of, is_integer, widened
from tcgemm._namespaces import dtype_of, erfc, namespace_of, to_host
from tcgemm.testing import _bound
from tcgemm.testing._arguments import check_arithmetic, imported, result_types, together
from tcgemm.testing._causes import Epilogue, Finish
from tcgemm.testing._product import Product, picked_flat
from tcgemm.testing._verdict import Check

_FUNCTION = "assert_linear_close"


def _sigmoid(x: Any) -> Any:
    xp = namespace_of(x)
    return xp.exp(-xp.logaddexp(xp.zeros_like(x), -x))


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: x.clip(0),
    "gelu": lambda x: x / 2 * erfc(-x / math.sqrt(2)),
    "gelu_tanh": lambda x: x * _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * _sigmoid(x),
    "tanh": lambda x: namespace_of(x).tanh(x),
    "sigmoid": _sigmoid,
}
STEEPEST_SLOPE = 1.13  # GELU's
_ACTIVATION_UNITS = 16  # of 1 + abs(y); docs/guide/layers.md promises about half
_AFFINE_UNITS = 4  # for the sum's conversion, two scales and the bias
# Of a term in groups: both operands may be rounded to tf32, or 128 terms summed in 13 bits.
_DEQUANTIZED_LOSS, _FLOAT8_LOSS = 2.0**-10 + 2.0**-22, 136 * 2.0**-13
_DEQUANTIZED_CHANCE = 5  # times the terms' norm, as equal weights of a group round alike

_TYPE_OF_PRECISION: dict[str | None, Any] = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "fp16x3": np.float32,
}


class Layer(NamedTuple):
    """The arguments of `linear`."""

    x: Any
    weight: Any
    bias: Any
    residual: Any
    activation: Any
    precision: Any
    accumulate: Any
    gate: Any = None
    offsets: Any = None


class Scaled(NamedTuple):
    """An operand as the kernel has it. It stands for `values * scale`."""

    values: Array
    scale: Array | float = 1.0  # for each row


def rounded_operands(
    x: Array, weight: Array | Quantized, precision: str | None, accumulate: str | None
) -> tuple[Scaled, Scaled]:
    """By the rules in docs/guide/layers.md. Rounding to tf32 is left to the product's bound."""
    named = _TYPE_OF_PRECISION.get(precision)

    def with_precision(dtype: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype(named if named and dtype.itemsize > 2 else dtype.type)

    def converted(x: Array, dtype: np.dtype[Any]) -> Array:
        is_tf32 = precision == "tf32" and dtype == np.float32 and x.itemsize == 8
        return x.astype(np.float64 if is_tf32 else dtype)

    if isinstance(weight, Quantized):
        if precision in ("int8", "fp8"):
            return _both_quantized(x, weight)
        w = _scaled(weight)
        rounded = np.float32 if weight._is_huge else np.float16
        dtype = np.dtype(named or (x.dtype.type if x.itemsize == 2 else rounded))
    else:
        weight_type, dtype = with_precision(weight.dtype), with_precision(x.dtype)
        w = Scaled(converted(weight, weight_type))
        dtype = dtype if np.can_cast(dtype, weight_type) else weight_type

    lacks_range = format_of(dtype).smallest_normal > format_of(x.dtype.type).smallest_normal
    if lacks_range and dtype.type is not named and not accumulate:
        # A row's largest value goes near 2**14, which float16 holds, or where sums have room.
        top = 15 if dtype == np.float16 else 1
        largest = abs(_bound.finite(x := widened(x))).max(-1, keepdims=True, initial=0)
        shift = top - np.frexp(largest)[1]
        return Scaled(np.ldexp(x, shift).astype(dtype), np.ldexp(1.0, -shift)), w
    return Scaled(converted(x, dtype)), w


def _scaled(x: Quantized) -> Scaled:
    if x._is_scaled_by_row and x.shape[-1]:  # with no columns, there may be no scales
        return Scaled(np.asarray(x.values), widened(np.asarray(x.scale)))
    return Scaled(np.asarray(x.dequantize()))


def _both_quantized(x: Array, weight: Quantized) -> tuple[Scaled, Scaled]:
    quantized = round_to_nearest(x, weight.dtype, 0, weight._parts.group_columns)
    if weight._is_scaled_by_row:
        return _scaled(quantized), _scaled(weight)
    return Scaled(np.asarray(quantized.dequantize())), _scaled(weight)


def import_array(name: str, x: Any) -> Any:
    return x if x is None or isinstance(x, Quantized) else imported(_FUNCTION, name, x)


def without_leading_ones(bias: Any) -> Any:
    while bias is not None and bias.ndim > 1 and bias.shape[0] == 1:
        bias = bias[0]
    return bias


def parse(layer: Layer, actual: Any) -> tuple[Layer, Any]:
    """Imports the arrays, and checks the arguments."""
    arrays = dict(zip(Layer._fields[:4], layer, strict=False))
    x, weight, bias, residual = map(import_array, arrays, arrays.values())
    if not x.ndim or len(weight.shape) != 2 or x.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"{_FUNCTION}: x is {tuple(x.shape)} and weight is {tuple(weight.shape)}, but they "
            "must be (..., in_features) and (out_features, in_features)"
        )
    shape, bias = (*x.shape[:-1], weight.shape[0]), without_leading_ones(bias)
    for name, addend, fit in ("bias", bias, shape[-1:]), ("residual", residual, shape):
        given = () if addend is None else tuple(addend.shape)
        pairs = zip(given[::-1], fit[::-1], strict=False)
        if len(given) > len(fit) or any(n not in (1, m) for n, m in pairs):
            raise ValueError(f"{_FUNCTION}: {name} is {given}, which does not broadcast to {fit}")
    check_labels(_FUNCTION, arrays | {"actual": actual}, x.ndim, 2)

    is_quantized = isinstance(weight, Quantized)
    for name, array in ("x", x), *([] if is_quantized else [("weight", weight)]):
        if is_integer(dtype := dtype_of(array)) or dtype.kind == "c" or dtype.itemsize < 2:
            raise TypeError(
                f"{_FUNCTION}: {name} is {dtype}, but it must be a float of 16 bits or more"
            )
    if any(y is not None and dtype_of(y).kind == "c" for y in (bias, residual)):
        raise TypeError(f"{_FUNCTION}: bias and residual must be real")
    if layer.activation not in (None, *ACTIVATIONS):
        raise ValueError(
            f"{_FUNCTION}: activation is {layer.activation!r}, but it must be None or one of "
            f"{tuple(ACTIVATIONS)}"
        )
    if not (is_quantized and layer.precision in ("int8", "fp8")):
        check_arithmetic(_FUNCTION, dtype_of(x), dtype_of(x), layer.precision, None)
    layer = layer._replace(x=x, weight=weight, bias=bias, residual=residual)
    return layer, imported(_FUNCTION, "actual", actual)


def _as_the_kernel_has_them(layer: Layer) -> tuple[Scaled, Scaled]:
    x, weight = layer.x, layer.weight
    if isinstance(weight, Quantized):
        return rounded_operands(to_host(x), weight, layer.precision, layer.accumulate)
    if dtype_of(x) == dtype_of(weight) and layer.precision in (None, "tf32"):
        return Scaled(x), Scaled(weight)
    return rounded_operands(to_host(x), to_host(weight), layer.precision, layer.accumulate)


@np.errstate(all="ignore")
@numpys_own_loops()
def prepare(actual: Any, layer: Layer, out_dtype: Any = None, *, is_fused: bool) -> Check:
    """It has no gate. Unless it `is_fused`, each step may be rounded to the result's type."""
    a, w = _as_the_kernel_has_them(layer)
    scales = a.scale * np.broadcast_to(w.scale, (*w.values.shape[:-1], 1)).mT
    scales = scales[0] if a.values.ndim == 1 else scales
    addends = (np.zeros(()) if y is None else y for y in (layer.bias, layer.residual))
    # The given x comes first only to say where.
    _, x, weight, actual, *others = together(
        [layer.x, a.values, w.values, actual, scales, *addends]
    )
    scale, bias, residual = map(widened, others)
    # A sum that no scale follows may start from what is added to it, as a GEMM's does from c.
    start = _bound.finite(bias if layer.activation else bias + residual)
    beta = int(not is_fused and np.all(scales == 1))
    left_to_do = layer.precision if layer.precision in ("tf32", "fp16x3") else None
    product = Product(x, weight.swapaxes(-1, -2), start, 1, beta, left_to_do, layer.accumulate)
    check_arithmetic(_FUNCTION, *product.operand_types, left_to_do, layer.accumulate)
    types = result_types(_FUNCTION, product, out_dtype, dtype_of(actual))
    if any(map(is_integer, types)):
        raise TypeError(f"{_FUNCTION}: actual is {dtype_of(actual)}, but it must be a float")

    sums = _bound.expect(product, [np.dtype(np.float64)])
    sums = sums._replace(value=sums.value - beta * start)
    if isinstance(layer.weight, Quantized) and not layer.weight._is_scaled_by_row and product.k:
        sums = _with_rounded_groups(sums, product, layer.precision)
    steps = _Steps(scale, bias, layer.activation, residual)
    expected = _through(steps, sums, product, types, is_fused)
    return Check(actual, product, expected, types, _epilogue(steps, product.shape))


def _with_rounded_groups(
    sums: _bound.Expectation, product: Product, precision: str | None
) -> _bound.Expectation:
    """The terms' roundings to tf32 mostly cancel, unless they are all alike."""
    xp, a, b = namespace_of(product.a), abs(widened(product.a)), abs(widened(product.b))
    total = a @ b
    likely = xp.minimum(total, abs(sums.value) + _DEQUANTIZED_CHANCE * xp.sqrt(a**2 @ b**2))
    in_float8 = _FLOAT8_LOSS * total if precision == "fp8" else 0
    return sums._replace(
        bound=sums.bound + _DEQUANTIZED_LOSS * total + in_float8,
        rest=sums.rest + _DEQUANTIZED_LOSS * likely + in_float8,
    )


class _Steps(NamedTuple):
    """What follows the sums."""

    scale: Any
    bias: Any
    activation: str | None
    residual: Any

    def finish(self, sums: Any) -> Any:
        value = sums * self.scale + self.bias
        return (ACTIVATIONS[self.activation](value) if self.activation else value) + self.residual


def _through(
    steps: _Steps,
    sums: _bound.Expectation,
    product: Product,
    types: list[np.dtype[Any]],
    is_fused: bool,
) -> _bound.Expectation:
    """The bound is infinite where anything may overflow, or is not finite."""
    xp, formats = namespace_of(sums.value), [format_of(dtype) for dtype in types]
    working = FLOAT64 if np.float64 in (product.sum_type, *types) else FLOAT32
    between = working if is_fused else max(working, *formats, key=lambda each: each.unit)
    scaled = sums.value * steps.scale
    size = abs(scaled) + abs(steps.bias)
    activated = steps._replace(residual=0).finish(sums.value)
    value = activated + steps.residual
    slope = STEEPEST_SLOPE if steps.activation else 1

    def error_of_result(of_sums: Any) -> Any:
        underflow = working.smallest_normal * (1 + abs(sums.value))
        error = of_sums * abs(steps.scale) + _AFFINE_UNITS * working.unit * size + underflow
        if not is_fused and product.k and (steps.bias != 0).any():
            error = _bound.with_rounding(error, abs(scaled), between)
        if steps.activation:
            error = error if is_fused else _bound.with_rounding(error, size, between)
            error = slope * error + _ACTIVATION_UNITS * working.unit * (1 + abs(activated))
        if not is_fused and (steps.residual != 0).any():
            error = _bound.with_rounding(error, abs(activated), between)
        error = error + working.unit * (abs(activated) + abs(steps.residual))
        for format_ in dict.fromkeys(formats):
            error = _bound.with_rounding(error, abs(value), format_)
        return error

    bound = error_of_result(sums.bound)
    is_in_range = size + sums.bound * abs(steps.scale) <= min(working.largest, between.largest)
    is_in_range &= abs(value) + bound <= min(each.largest for each in formats)
    is_forced = ~xp.isfinite(value)
    if steps.activation:  # GELU and SiLU of -inf are 0 in the limit, and NaN by their formulas
        is_forced &= scaled + steps.bias != -math.inf
    return _bound.Expectation(
        xp.where(is_in_range | is_forced, value, 0),
        xp.where(is_in_range, bound, math.inf),
        ~is_in_range,
        None if sums.rest is None else error_of_result(sums.rest),
        sums.usual,
        slope * abs(steps.scale),
    )


def _epilogue(steps: _Steps, shape: tuple[int, ...]) -> Epilogue:
    def at(positions: Array) -> _Steps:
        scale, bias, residual = (
            picked_flat(x, shape, positions)[:, None]
            for x in (steps.scale, steps.bias, steps.residual)
        )
        return _Steps(scale, bias, steps.activation, residual)

    def faulty(positions: Array) -> dict[str, Finish]:
        own = at(positions)
        faults = {
            "bias is ignored": own._replace(bias=0),
            "residual is ignored": own._replace(residual=0),
            "the activation is ignored": own._replace(activation=None),
            "as if bias were added after the activation": own._replace(
                bias=0, residual=own.bias + own.residual
            ),
            "as if residual were added before the activation": own._replace(
                bias=own.bias + own.residual, residual=0
            ),
            **{
                f"as if the activation were {name!r}": own._replace(activation=name)
                for name in ACTIVATIONS
            },
        }
        return {description: each.finish for description, each in faults.items()}

    return Epilogue(lambda positions: at(positions).finish, faulty)
