"""The derivatives of a gated layer, of a mixture of experts, and of the grouped products in those.

Their `gemm` also takes `c` and `offsets`, and a Quantized as its second operand.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from tcgemm import _core
from tcgemm._torch.gradients import (
    ACTIVATIONS,
    Gemm,
    Gradients,
    Input,
    Saved,
    of_preactivation,
    of_weight,
    saved_output,
    summed,
    through_activation,
)

_FUSED_TYPES = torch.float16, torch.bfloat16, torch.float32


def of_gated_or_grouped(gemm: Gemm, saved: Saved, *grads: Tensor | None) -> Gradients:
    for_x, for_weight, for_bias, for_residual, for_gate, _ = saved.inputs
    x, weight, gate, offsets = saved.operands
    of_residual = _of_addend(grads[0], offsets, for_residual)
    if not (for_x or for_weight or for_bias or for_gate):
        return None, None, None, of_residual, None, None
    gemm = functools.partial(gemm, offsets=offsets)
    inner = of_preactivation(saved, through_activation if gate is None else _through_gate, *grads)
    inner, of_gate = (inner, None) if gate is None else inner.unbind()
    of_x = for_x and gemm(inner, weight, out_dtype=for_x.dtype)
    if for_x and of_gate is not None:
        of_x = gemm(of_gate, gate, c=of_x, out_dtype=for_x.dtype)
    return (
        of_x,
        of_weight(gemm, x, inner, for_weight),
        summed(inner if offsets is None else for_bias and _by_expert(gemm, inner), for_bias),
        of_residual,
        None if of_gate is None else of_weight(gemm, x, of_gate, for_gate),
        None,
    )


def of_grouped_gemm(gemm: Gemm, saved: Saved, grad: Tensor) -> Gradients:
    for_a, for_b, _, for_c = saved.inputs
    a, b, offsets = saved.operands
    gemm = functools.partial(gemm, offsets=offsets)
    if grad.ndim == 2:
        of_a = for_a and gemm(grad, b.mT, out_dtype=for_a.dtype)
    else:
        of_a = for_a and gemm(b, grad.mT, out_dtype=for_a.dtype).mT
    of_b = for_b and gemm(a.mT, grad, out_dtype=for_b.dtype)
    return summed(of_a, for_a), summed(of_b, for_b), None, _of_addend(grad, offsets, for_c)


def of_gemm_with_quantized(gemm: Gemm, saved: Saved, grad: Tensor) -> Gradients:
    for_a, _, _, for_c = saved.inputs
    _, b, offsets = saved.operands
    gemm = functools.partial(gemm, offsets=offsets, transposed=not saved.keywords.get("transposed"))
    of_a = for_a and gemm(grad, b, out_dtype=for_a.dtype)
    return summed(of_a, for_a), None, None, _of_addend(grad, offsets, for_c)


def _through_gate(saved: Saved, grad: Tensor, has_preactivation: bool) -> Tensor:
    """The gradients of the weight's preactivation and the gate's, stacked as those are."""
    both = saved_output(saved if has_preactivation else saved._replace(output=None))
    name = saved.keywords.get("activation")
    if saved.is_unseen and both.is_cuda and both.dtype in _FUSED_TYPES:
        arrays = (result := torch.empty_like(both)), grad.detach().contiguous(), both.detach()
        imported = (_core.operand("linear", each) for each in arrays)
        _core.gate_gradients("linear", *imported, activation=name, stream=None, device=None)
        return result
    of_weights, gates = both.unbind()
    activated = gates if name is None else ACTIVATIONS[name].function(gates)
    inner = through_activation(saved._replace(output=gates), grad * of_weights, True)
    return torch.stack([grad * activated, inner])


def _by_expert(gemm: Gemm, grad: Tensor) -> Tensor:
    """The sum of each one's rows, in a fixed order. No precision applies to a bias."""
    grad = grad.float() if grad.itemsize == 1 else grad
    ones, wide = grad.new_ones(grad.shape[0], 1), torch.promote_types(grad.dtype, torch.float32)
    return gemm(grad.mT, ones, out_dtype=wide, precision=None).squeeze(-1)


def _of_addend(grad: Tensor | None, offsets: Any, like: Input | None) -> Tensor | None:
    """The rows past the last expert's are zeros, whatever is added."""
    if like is not None and grad is not None and offsets is not None:
        end = offsets[-1:].to(grad.device, torch.int64).sum()
        is_live = torch.arange(grad.shape[0], device=grad.device)[:, None] < end
        grad = torch.where(is_live, grad, grad.new_zeros(()))
    return summed(grad, like)
