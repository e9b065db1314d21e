"""Takes a product the quickest way that autograd, and whatever else is watching, allows."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _get_tracing_state, _len_torch_dispatch_stack
from torch._C._functorch import is_legacy_batchedtensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from tcgemm import _core
from tcgemm._array.quantized import Quantized
from tcgemm._options import UNSET_OPTIONS, option_defaults
from tcgemm._torch import operators
from tcgemm._torch.gates_and_experts import of_gemm_with_quantized
from tcgemm._torch.gradients import Gemm, Gradients, Input, Saved, needs_preactivation
from tcgemm._torch.quantized import LAYOUT, widened
from tcgemm._torch.rules import RULES, Keywords, Rule, taken_apart
from tcgemm._torch.tensors import copy_to_tensor

_Way = Callable[[Rule, Sequence[Any], Keywords], Any]  # of taking a product

_FOLLOWED_BACKWARDS = ("backend", "precision", "reproducible", "device", "threads", "memory_limit")


def wants_gradient(arrays: Sequence[Any]) -> bool:
    for x in arrays:
        if getattr(x, "requires_grad", False) is True:
            return torch.is_grad_enabled()
    return False


def is_transformed() -> bool:
    """By torch.func or forward-mode differentiation, whose tensors show no sign of it."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def may_differentiate(arrays: Sequence[Any]) -> bool:
    """torch.jit.trace demands the same graph with gradients on and off."""
    return wants_gradient(arrays) or is_transformed() or torch.jit.is_tracing()


def is_watched() -> bool:
    """By a compiler, a tracer or a dispatch mode. They see only what is called as an operator."""
    return _len_torch_dispatch_stack() > 0 or bool(_get_tracing_state())


def is_undisturbed() -> bool:
    """Neither of those. It is spelled out, since every call asks it."""
    return not (
        _len_torch_dispatch_stack()
        or _get_tracing_state()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def multiply(rule: Rule, arrays: Sequence[Any], keywords: Keywords) -> Any:
    """The first array is a tensor. Returns all the rule's outputs."""
    if is_transformed():
        rule, arrays, keywords = taken_apart(rule, arrays, keywords)
        return TcgemmTransformed.apply(*_with_tensors(rule, arrays), _Call(rule, keywords))
    if is_watched() or arrays[0].is_meta:
        rule, arrays, keywords = taken_apart(rule, arrays, keywords)
        if operators.takes(rule, arrays, keywords):
            return operators.call(rule, arrays, keywords)
    return record(rule, arrays, keywords) if wants_gradient(arrays) else rule.run(arrays, keywords)


def record(rule: Rule, arrays: Sequence[Any], keywords: Keywords) -> Any:
    """Runs it as a node of autograd's graph. The last arrays may be left out."""
    rule, arrays, keywords = taken_apart(rule, arrays, keywords)
    absent = (None,) * (len(rule.inputs) - len(arrays))
    return TcgemmProduct.apply(*_with_tensors(rule, arrays), *absent, (rule, keywords))


def _with_tensors(rule: Rule, arrays: Sequence[Any]) -> Sequence[Any]:
    """Another library's operand is copied, since autograd could not see it change."""
    for i in (1, *rule.kept):
        if arrays[i] is not None and not isinstance(arrays[i], (Tensor, Quantized)):
            source = _core.operand(rule.public_name, arrays[i], rule.inputs[i])
            if rule.inputs[i] == "offsets" and source.device == "cpu":  # where they are checked
                copy = _host_offsets(source)
            else:
                copy = copy_to_tensor(rule.public_name, source, arrays[0].device)
            arrays = [*arrays[:i], copy, *arrays[i + 1 :]]
    return arrays


def _host_offsets(source: Any) -> Any:
    """Any but integers are left for the core to refuse."""
    if source.size and source.dtype.kind not in "iu":
        return source
    name = source.dtype.name if source.size else "int64"
    return torch.from_numpy(np.array(source, name).view(name))  # or ulonglong would stay that


def save(ctx: Any, rule: Rule, arrays: Sequence[Any], keywords: Keywords, outputs: Any) -> None:
    wanted = ctx.needs_input_grad
    ctx.inputs = [Input.of(x) if wanted[i] else None for i, x in enumerate(arrays)]
    ctx.rule, ctx.keywords = rule, keywords
    wants_weight = wanted[1] or (rule.kept and any(wanted[i] for i in rule.kept))
    operands = [arrays[0] if wants_weight else None, arrays[1] if wanted[0] else None]
    ctx.quantized = {}
    if rule.kept or isinstance(arrays[1], Quantized):
        operands += [arrays[i] for i in rule.kept]
        ctx.quantized = {i: x for i, x in enumerate(operands) if isinstance(x, Quantized)}
        operands = [None if i in ctx.quantized else x for i, x in enumerate(operands)]
    output = None
    if rule.outputs > 1:
        output = outputs[1]
    elif (name := keywords.get("activation")) and not needs_preactivation(name, arrays[3]):
        output = outputs
    ctx.save_for_backward(output, *operands)
    ctx.set_materialize_grads(False)


def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
    rule, keywords = ctx.rule, ctx.keywords
    if grads[0] is None and grads[-1] is None:
        return (None,) * len(rule.inputs)
    if grads[0] is not None and grads[0].is_sparse:
        grads = grads[0].to_dense(), *grads[1:]
    output, *operands = ctx.saved_tensors
    for i, quantized in ctx.quantized.items():
        operands[i] = quantized
    options, way = _backward_options(keywords), _way_for(grads)
    if "offsets" in rule.inputs or ctx.quantized:
        gemm: Gemm = functools.partial(_gemm_with_offsets, way or Rule.run, **options)
    elif rule.in_floats:
        options |= {name: keywords[name] for name in LAYOUT if name in keywords}
        gemm = _dequantizing_gemm(way or Rule.run, options, operands[2])
    else:
        gemm = _plain_gemm(way, options)
    saved = Saved(ctx.inputs, operands, output, keywords, way is None)
    gradients: Gradients = rule.backward(gemm, saved, *grads)
    return (*gradients, None) if rule.in_floats else gradients


def _plain_gemm(way: _Way | None, options: Keywords) -> Gemm:
    if way is None:
        return functools.partial(_core.gemm, **options)
    return lambda a, b, **settings: way(RULES["gemm"], (a, b, None), settings | options)


def _dequantizing_gemm(way: _Way, options: Keywords, scale: Tensor) -> Gemm:
    """Its second operand is the stored values that go with `scale`."""
    rule = RULES["dequantized_gemm"]
    return lambda a, b, **settings: way(rule, (a, b, scale), settings | options)


def _gemm_with_offsets(
    way: _Way, a: Tensor, b: Any, *, offsets: Tensor | None = None, c: Any = None, **settings: Any
) -> Any:
    settings.pop("alpha", None)  # which is 1 for a layer
    if isinstance(b, Quantized):
        if way is operators.call:  # no operator takes a Quantized
            return _widen_and_multiply(a, b, offsets, c=c, way=way, **settings)
        return way(_WITH_QUANTIZED, (a, b, offsets, c), settings)
    if offsets is None:
        return way(RULES["gemm"], (a, b, c), settings)
    return way(RULES["grouped_gemm"], (a, b, offsets, c), settings)


def _widen_and_multiply(
    a: Tensor,
    b: Quantized,
    offsets: Tensor | None,
    *,
    way: _Way = Rule.run,
    transposed: bool = False,
    **settings: Any,
) -> Any:
    wide, offsets = widened(b, offsets, a, settings)
    return _gemm_with_offsets(way, a, wide.mT if transposed else wide, offsets=offsets, **settings)


# As one product, the wide copy is made beneath torch.func's wrappers, and autograd cannot keep it.
_WITH_QUANTIZED = Rule(
    "gemm_with_quantized",
    _widen_and_multiply,
    ("a", "b", "offsets", "c"),
    {"transposed": "bool", "out_dtype": "ScalarType"},
    of_gemm_with_quantized,
    kept=(2,),
)


def _backward_options(keywords: Keywords) -> Keywords:
    """The forward call's, whichever are in force now."""
    options = dict(UNSET_OPTIONS) if option_defaults() else {}
    if keywords:
        options |= {name: keywords[name] for name in _FOLLOWED_BACKWARDS if name in keywords}
        if options.get("precision") in ("int8", "fp8"):  # which are for a quantized weight
            options["precision"] = None
    return options


def _way_for(grads: Sequence[Tensor | None]) -> _Way | None:
    """None if the backward pass may call the core itself."""
    if not is_undisturbed():
        return multiply
    for grad in grads:
        if grad is not None and (grad.is_meta or is_legacy_batchedtensor(grad)):
            return operators.call  # whose fallback serves is_grads_batched
    return multiply if torch.is_grad_enabled() else None


class TcgemmProduct(torch.autograd.Function):
    """Its name shows in profiles and in `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        *arrays, (rule, keywords) = arguments
        outputs = rule.run(arrays, keywords)
        save(ctx, rule, arrays, keywords, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        if is_dynamo_compiling():  # a compiled function has called backward()
            return torch.compiler.disable(TcgemmProduct.backward)(ctx, *grads)
        return *backward(ctx, *grads), None


@dataclass
class _Call:
    """torch.func would take a tuple or a dict apart."""

    rule: Rule
    keywords: Keywords


class TcgemmTransformed(torch.autograd.Function):
    """The form that torch.func needs. PyTorch takes longer to call it."""

    @staticmethod
    def forward(*arguments: Any) -> Any:
        *arrays, call = arguments
        if is_watched() and operators.takes(call.rule, arrays, call.keywords):
            return operators.call(call.rule, arrays, call.keywords)
        return call.rule.run(arrays, call.keywords)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        *arrays, call = inputs
        save(ctx, call.rule, arrays, call.keywords, output)

    backward = TcgemmProduct.backward

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> None:
        raise NotImplementedError(
            "tcgemm's products have no forward-mode derivatives; use torch.func.jacrev or vjp"
        )

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *arguments: Any) -> tuple[Any, Any]:
        *given, call = arguments
        rule, mapped = call.rule, [axis is not None for axis in axes[:-1]]
        arrays = [x if i is None else x.movedim(i, 0) for x, i in zip(given, axes, strict=False)]
        ranks = [getattr(x, "ndim", 2) - m for x, m in zip(arrays[:2], mapped, strict=False)]
        named = dict(zip(rule.inputs, arrays, strict=False))
        has_batch = named.get("offsets") is None  # or else it has only the experts
        if has_batch and mapped[0] and not any(mapped[1:]) and ranks[0] > 0 and ranks[1] <= 2:
            is_stacked = rule.outputs > 1 and named.get("gate") is not None
            return multiply(rule, arrays, call.keywords), (0, 1) if is_stacked else 0
        if has_batch and "b" in rule.inputs and min(ranks) >= 2 and any(mapped[:2]):
            # The mapped axis becomes the first of the batch.
            for i, x in enumerate(arrays):
                if mapped[i]:
                    arrays[i] = x[:, *(None,) * (max(ranks) + 1 - x.ndim)]
            return multiply(rule, arrays, call.keywords), 0
        if not info.batch_size:  # a slice of zeros gives the results their shapes and types
            arrays = [
                torch.cat([x, x.new_zeros(1, *x.shape[1:])]) if is_mapped else x
                for x, is_mapped in zip(arrays, mapped, strict=True)
            ]
        slices = (
            [x[i] if is_mapped else x for x, is_mapped in zip(arrays, mapped, strict=True)]
            for i in range(info.batch_size or 1)
        )
        results = [multiply(rule, each, call.keywords) for each in slices]
        if rule.outputs == 1:
            return torch.stack(results)[: info.batch_size], 0
        return tuple(torch.stack(each)[: info.batch_size] for each in zip(*results, strict=True)), 0


def _save_for_operator(
    rule: Rule, ctx: Any, inputs: Any, keyword_only_inputs: Keywords, output: Any
) -> None:
    save(ctx, rule, inputs, operators.as_keywords(keyword_only_inputs), output)


for _rule in RULES.values():
    operators.register(_rule, functools.partial(_save_for_operator, _rule), backward)
