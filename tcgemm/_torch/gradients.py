"""The products' derivatives. They are made of differentiable operations, products among them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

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
    operands: tuple[Any, Any]  # each only if the other's gradient is wanted
    output: Tensor | None  # from which an activation's derivative follows
    keywords: dict[str, Any]


def _silu_backward(grad: Tensor, z: Tensor) -> Tensor:
    if not torch.is_grad_enabled():  # PyTorch's kernel has no derivative of its own
        return _aten.silu_backward.default(grad, z)
    sigmoid = z.sigmoid()
    return grad * sigmoid * (1 + z * (1 - sigmoid))


class Activation(NamedTuple):
    backward: Callable[[Tensor, Tensor], Tensor]  # of the gradient and the preactivation, unless
    forward: Callable[[Tensor], Tensor] | None = None  # it has this, and takes its result instead


ACTIVATIONS = {
    "relu": Activation(lambda grad, y: _aten.threshold_backward.default(grad, y, 0), torch.relu),
    "gelu": Activation(lambda grad, z: _aten.gelu_backward.default(grad, z)),
    "gelu_tanh": Activation(lambda grad, z: _aten.gelu_backward(grad, z, approximate="tanh")),
    "silu": Activation(_silu_backward),
    "tanh": Activation(lambda grad, y: _aten.tanh_backward.default(grad, y), torch.tanh),
    "sigmoid": Activation(lambda grad, y: _aten.sigmoid_backward.default(grad, y), torch.sigmoid),
}


def needs_preactivation(activation: Any, residual: Any) -> bool:
    is_known = isinstance(activation, str) and activation in ACTIVATIONS
    return is_known and (residual is not None or ACTIVATIONS[activation].forward is None)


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
    return of_a, of_b, *(_summed(grad, like, beta) for like in for_c)


def of_linear(gemm: Gemm, saved: Saved, grad: Tensor) -> Gradients:
    name = saved.keywords.get("activation")
    if name is not None and any(saved.inputs[:3]):
        if saved.output is None:
            raise RuntimeError("linear: this call was recorded with gradients off; record it again")
        inner = ACTIVATIONS[name].backward(grad, saved.output)
    else:
        inner = grad
    return *_of_affine(gemm, saved, inner), _summed(grad, saved.inputs[3])


def of_linear_with_preactivation(
    gemm: Gemm, saved: Saved, grad: Tensor | None, of_preactivation: Tensor | None
) -> Gradients:
    """The second output has a gradient only where the backward pass is differentiated."""
    inner = of_preactivation
    if grad is not None and saved.output is not None:
        backward, forward = ACTIVATIONS[saved.keywords["activation"]]
        through = backward(grad, forward(saved.output) if forward else saved.output)
        inner = through if inner is None else inner + through
    of_affine = (None,) * 3 if inner is None else _of_affine(gemm, saved, inner)
    return *of_affine, None if grad is None else _summed(grad, saved.inputs[3])


def of_dequantized_gemm(gemm: Gemm, saved: Saved, grad: Tensor) -> Gradients:
    like, transposed = saved.inputs[0], not saved.keywords.get("transposed")
    return like and gemm(grad, saved.operands[1], transposed=transposed, out_dtype=like.dtype), None


def _of_affine(gemm: Gemm, saved: Saved, grad: Tensor) -> Gradients:
    for_x, for_weight, for_bias = saved.inputs[:3]
    x, weight = saved.operands
    of_x = of_weight = None
    if for_x:
        of_x = gemm(grad, weight, out_dtype=for_x.dtype)
    if for_weight:
        rows = (grad, x) if x.ndim > 1 else (grad[None], x[None])
        of_weight = _contracted(gemm, rows[0].mT, rows[1], for_weight)
    return of_x, of_weight, _summed(grad, for_bias)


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


def _summed(grad: Tensor, like: Input | None, factor: Any = None) -> Tensor | None:
    if like is None:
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
