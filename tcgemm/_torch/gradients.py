"""The products' derivatives. They are made of differentiable operations, products among them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Gemm = Callable[..., Tensor]  # with the forward call's options; it dequantizes that call's weight
Gradients = tuple[Tensor | None, ...]

_aten = torch.ops.aten


class Input(NamedTuple):
    """What a gradient needs of its tensor, which may itself be freed or changed by then."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device
    is_column_major: bool

    @staticmethod
    def of(x: Tensor) -> "Input":
        return Input(
            x.shape, x.dtype, x.device, not x.is_contiguous() and x.stride()[-2:-1] == (1,)
        )


class Saved(NamedTuple):
    inputs: list[Input | None]  # None where no gradient is wanted
    operands: Sequence[Any]  # each only if the other's gradient is wanted; then the rule's `kept`
    output: Tensor | None  # from which an activation's derivative follows
    keywords: dict[str, Any]
    is_unseen: bool  # by autograd and by any tracer, so the backward pass may call the core itself


def _silu_backward(grad: Tensor, z: Tensor) -> Tensor:
    if not torch.is_grad_enabled():  # PyTorch's kernel has no derivative of its own
        return _aten.silu_backward.default(grad, z)
    sigmoid = z.sigmoid()
    return grad * sigmoid * (1 + z * (1 - sigmoid))


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]  # of the gradient and the preactivation, unless
    takes_result: bool = False


ACTIVATIONS = {
    "relu": Activation(torch.relu, lambda g, y: _aten.threshold_backward.default(g, y, 0), True),
    "gelu": Activation(functional.gelu, _aten.gelu_backward.default),
    "gelu_tanh": Activation(
        partial(functional.gelu, approximate="tanh"),
        partial(_aten.gelu_backward.default, approximate="tanh"),
    ),
    "silu": Activation(functional.silu, _silu_backward),
    "tanh": Activation(torch.tanh, _aten.tanh_backward.default, True),
    "sigmoid": Activation(torch.sigmoid, _aten.sigmoid_backward.default, True),
}


def needs_preactivation(activation: Any, residual: Any) -> bool:
    is_known = isinstance(activation, str) and activation in ACTIVATIONS
    return is_known and (residual is not None or not ACTIVATIONS[activation].takes_result)


def of_gemm(gemm: Gemm, saved: Saved, grad: Tensor) -> Gradients:
    for_a, for_b, *for_c = saved.inputs
    a, b = saved.operands
    alpha, beta = saved.keywords.get("alpha", 1).conjugate(), saved.keywords.get("beta")
    a_is_vector = len(for_a.shape) == 1 if for_a else a is not None and a.ndim == 1
    b_is_vector = len(for_b.shape) == 1 if for_b else b is not None and b.ndim == 1
    matrices = grad.unsqueeze(-1) if b_is_vector else grad
    matrices = matrices.unsqueeze(-2) if a_is_vector else matrices
    of_a = for_a and _contracted(
        gemm, matrices, (b[:, None] if b_is_vector else b).mH, for_a, alpha
    )
    of_b = for_b and _contracted(gemm, (a[None] if a_is_vector else a).mH, matrices, for_b, alpha)
    return of_a, of_b, *(summed(grad, like, beta) for like in for_c)


def of_linear(gemm: Gemm, saved: Saved, *grads: Tensor | None) -> Gradients:
    for_x, for_weight, for_bias, for_residual = saved.inputs[:4]
    if not (for_x or for_weight or for_bias):
        return None, None, None, summed(grads[0], for_residual)
    x, weight = saved.operands[:2]
    inner = of_preactivation(saved, through_activation, *grads)
    return (
        for_x and gemm(inner, weight, out_dtype=for_x.dtype),
        of_weight(gemm, x, inner, for_weight),
        summed(inner, for_bias),
        summed(grads[0], for_residual),
    )


def through_activation(saved: Saved, grad: Tensor, has_preactivation: bool) -> Tensor:
    if (name := saved.keywords.get("activation")) is None:
        return grad
    function, backward, takes_result = ACTIVATIONS[name]
    output = saved_output(saved)
    return backward(grad, function(output) if takes_result and has_preactivation else output)


def saved_output(saved: Saved) -> Tensor:
    if saved.output is None:
        raise RuntimeError("linear: this call was recorded with gradients off; record it again")
    return saved.output


def of_preactivation(
    saved: Saved, through: Callable[[Saved, Tensor, bool], Tensor], grad: Any, *own: Any
) -> Any:
    """As an output, it has a gradient of its own if the backward pass is differentiated."""
    if grad is None:
        return own[0]
    inner = through(saved, grad, bool(own))
    return inner + own[0] if own and own[0] is not None else inner


def of_dequantized_gemm(gemm: Gemm, saved: Saved, grad: Tensor) -> Gradients:
    like, transposed = saved.inputs[0], not saved.keywords.get("transposed")
    return like and gemm(grad, saved.operands[1], transposed=transposed, out_dtype=like.dtype), None


def of_weight(gemm: Gemm, x: Tensor, grad: Tensor, like: Input | None) -> Tensor | None:
    if like is None:
        return None
    rows = (grad, x) if x.ndim > 1 else (grad[None], x[None])
    return _contracted(gemm, rows[0].mT, rows[1], like)


def _contracted(gemm: Gemm, left: Tensor, right: Tensor, like: Input, alpha: Any = 1) -> Tensor:
    """The batch axes along which `like` was broadcast become part of K. So their sum is the
    product's own, with one rounding, and no matrix is stored for each of their positions."""
    if left.ndim > 2 or right.ndim > 2:
        lengths = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        axes = [axis - 2 for axis in _broadcast_axes(lengths, like.shape[:-2])]
        if axes:
            left, right = _merged(left, axes, -1), _merged(right, axes, -2)
    loses_imaginary = (left.is_complex() or right.is_complex()) and not like.dtype.is_complex
    dtype = None if loses_imaginary else like.dtype
    if like.is_column_major:  # or autograd would copy it into that order
        return _placed(gemm(right.mT, left.mT, out_dtype=dtype, alpha=alpha).mT, like)
    return _placed(gemm(left, right, out_dtype=dtype, alpha=alpha), like)


def _merged(x: Tensor, axes: list[int], k_axis: int) -> Tensor:
    first = k_axis - len(axes)
    x = x.movedim(axes, list(range(first, k_axis)))
    after = x.shape[k_axis:][1:]
    return x.reshape(*x.shape[:first], math.prod(x.shape[first : x.ndim - len(after)]), *after)


def _broadcast_axes(lengths: torch.Size, own: torch.Size) -> list[int]:
    """Counted from the end."""
    return [i for i in range(-len(lengths), 0) if not _is_one(lengths, i) and _is_one(own, i)]


def _is_one(shape: torch.Size, axis: int) -> bool:
    """A symbolic length counts as another, as it may depend on data that a compiler lacks."""
    return axis < -len(shape) or (isinstance(shape[axis], int) and shape[axis] == 1)


def summed(grad: Tensor | None, like: Input | None, factor: Any = None) -> Tensor | None:
    if like is None or grad is None:
        return None
    if grad.itemsize == 1 or like.dtype.itemsize == 1:  # PyTorch has no arithmetic for float8
        wide = torch.float32 if grad.itemsize == 1 else grad.dtype
        grad = grad.to(wide)
    else:
        wide = torch.promote_types(grad.dtype, like.dtype)
    if axes := _broadcast_axes(grad.shape, like.shape):
        grad = grad.sum(axes, dtype=wide)
    return _placed(grad if factor is None else grad.to(wide) * factor.conjugate(), like)


def _placed(grad: Tensor, like: Input) -> Tensor:
    """Each test spares a call into PyTorch, which takes as long as a small product."""
    if grad.shape != like.shape:
        grad = grad.reshape(like.shape)
    if grad.dtype is not like.dtype or grad.device != like.device:
        grad = (grad if like.dtype.is_complex else grad.real).to(like.device, like.dtype)
    return grad
