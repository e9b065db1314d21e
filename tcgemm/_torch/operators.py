"""The products as operators of PyTorch's dispatcher, for compilers, tracers and meta tensors."""

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tcgemm._array.spellings import plain_device, plain_dtype
from tcgemm._options import UNSET_OPTIONS
from tcgemm._torch.gates_and_experts import of_gated_or_grouped, of_grouped_gemm
from tcgemm._torch.rules import RULES, Keywords, Rule
from tcgemm._torch.tensors import torch_dtype

_OPTIONS = {
    "backend": "str",
    "precision": "str",
    "accumulate": "str",
    "reproducible": "bool",
    "threads": "int",
    "memory_limit": "int",
    "runs_on": "str",  # PyTorch would take a `device` for that of the result
}
_VALUES = {
    "str": (str,),
    "bool": (bool,),
    "int": (int,),
    "Scalar": (int, float, complex, torch.SymInt, torch.SymFloat),
}
_library = torch.library.Library("tcgemm", "DEF")


def _obstacle(rule: Rule, arrays: Sequence[Any], keywords: Keywords) -> str | None:
    for name, x in zip(rule.inputs, arrays, strict=True):
        if not isinstance(x, Tensor) and (x is not None or name in rule.inputs[:2]):
            return f"{name} is no tensor"
        if x is not None and x.is_meta != arrays[0].is_meta:
            return "only some of its tensors are meta"
    for name, value in keywords.items():
        kind = rule.settings.get(name) or _OPTIONS.get(name)
        if value is None or kind == "ScalarType" or name == "device":
            continue
        if name == "progress" and value is False:
            continue
        if kind is None or not isinstance(value, _VALUES[kind]):
            return f"of its {name}"
    return None


def check_unrecorded(rule: Rule, arrays: Sequence[Any], keywords: Keywords) -> None:
    """A call that no operator takes may go unseen, but not by a trace, which would hold its result
    as a constant."""
    from torch.fx.experimental.proxy_tensor import get_innermost_proxy_mode  # slow to import

    if torch.jit.is_tracing() or get_innermost_proxy_mode():
        obstacle = _obstacle(rule, arrays, keywords)
        raise TypeError(f"{rule.name}: this call cannot be traced, because {obstacle}")


def takes(rule: Rule, arrays: Sequence[Any], keywords: Keywords) -> bool:
    if _obstacle(rule, arrays, keywords) is None:
        return True
    check_unrecorded(rule, arrays, keywords)
    return False


def call(rule: Rule, arrays: Sequence[Any], keywords: Keywords) -> Any:
    settings = {}
    for name, value in keywords.items():
        if value is None or name == "progress":
            continue
        if name == "device":
            device = plain_device(value)
            settings["runs_on"] = device if isinstance(device, str) else f"cuda:{device}"
        else:
            settings[name] = (
                torch_dtype(value) if rule.settings.get(name) == "ScalarType" else value
            )
    return getattr(torch.ops.tcgemm, rule.name).default(*arrays, **settings)


def as_keywords(settings: Keywords) -> Keywords:
    """Every option gets a value, so that those in force when a graph runs change nothing."""
    given = {name: value for name, value in settings.items() if value is not None}
    device = given.pop("runs_on", None)
    return UNSET_OPTIONS | given | {"device": device}


def _run(rule: Rule, *arrays: Tensor | None, **settings: Any) -> Any:
    with torch.no_grad():  # autograd has had its turn
        return rule.run(arrays, as_keywords(settings))


def _result_shape(rule: Rule, a: Tensor, b: Tensor) -> tuple[int, ...]:
    first, second = rule.inputs[:2]
    problem = f"{rule.name}: {first} is {tuple(a.shape)} and {second} is {tuple(b.shape)}"
    if "weight" in rule.inputs and b.ndim != 2:
        raise ValueError(f"{problem}, but that must be (out_features, in_features)")
    b = b.mT if "weight" in rule.inputs else b
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(f"{problem}, which cannot be multiplied")
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return *batch, *a.shape[-2:-1], *b.shape[1:][-1:]


def _result_type(rule: Rule, arrays: Sequence[Any], keywords: Keywords) -> torch.dtype:
    """Asks the core, with products that have no elements."""
    a, b = arrays[:2]
    keywords = keywords | {"backend": "cpu", "device": None}
    if "dtype" in rule.settings and a.dtype is b.dtype is torch.bfloat16:
        keywords.setdefault("dtype", torch.bfloat16)
    # To read a symbolic one would compile for that value alone, and no float type depends on it.
    for name in "alpha", "beta":
        if isinstance(keywords.get(name), torch.SymFloat | torch.SymInt) and a.is_floating_point():
            keywords[name] = 0

    def with_k(k: int) -> torch.dtype:
        shapes = (0, k), (0, k) if "weight" in rule.inputs else (k, 0), *[(0,)] * (len(arrays) - 2)
        empty = [
            x if x is None else np.empty(shape, plain_dtype(x.dtype))
            for x, shape in zip(arrays, shapes, strict=True)
        ]
        outputs = rule.run(empty, keywords)
        return torch_dtype((outputs if rule.outputs == 1 else outputs[0]).dtype)

    if (narrow := with_k(0)) is not torch.int32:
        return narrow
    too_long = bisect.bisect(range(1 << 40), False, key=lambda k: with_k(k) is not narrow)
    return narrow if a.shape[-1] < too_long else with_k(too_long)


def _describe(rule: Rule, *arrays: Any, **settings: Any) -> Any:
    a, b, *addends = arrays
    shape = _result_shape(rule, a, b)
    for name, x in zip(rule.inputs[2:], addends, strict=False):
        if x is not None:
            (x.reshape(-1) if name == "bias" else x).expand(shape)  # which raises unless it fits
    dtype = _result_type(rule, arrays, as_keywords(settings))
    outputs = tuple(a.new_empty(shape, dtype=dtype) for _ in range(rule.outputs))
    return outputs if rule.outputs > 1 else outputs[0]


def _describe_quantized(
    in_floats: Rule, first: Tensor, stored: Tensor, *rest: Any, **settings: Any
) -> Any:
    """The options are left out. They change no result's type here, and floats refuse some."""
    weight = first.new_empty((stored.shape[0], settings["columns"]), dtype=torch.float32)
    weight = weight.mT if settings.get("transposed") else weight
    shared = {name: x for name, x in settings.items() if name in in_floats.settings}
    return _describe(in_floats, first, weight, *rest[:-1], **shared)


def _describe_gated_or_grouped(rule: Rule, *arrays: Any, **settings: Any) -> Any:
    x, weight, bias, residual, gate, offsets = arrays
    if gate is not None and gate.shape != weight.shape:
        raise ValueError(f"linear: gate is {tuple(gate.shape)} and weight is {tuple(weight.shape)}")
    if offsets is not None:
        if weight.ndim != 3 or x.ndim != 2 or offsets.shape != weight.shape[:1]:
            shapes = [tuple(each.shape) for each in (x, weight, offsets)]
            raise ValueError(
                f"linear: x, weight and offsets are {shapes}, but they must be "
                "(rows, in_features), (experts, out_features, in_features) and (experts,)"
            )
        if bias is not None:
            bias.expand(*(1,) * (bias.ndim - 2), *weight.shape[:2])  # which raises unless it fits
        weight, bias = weight.new_empty(weight.shape[1:]), None
    result = _describe(RULES["linear"], x, weight, bias, residual, **settings)
    if rule.outputs == 1:
        return result
    return result, result.new_empty(result.shape if gate is None else (2, *result.shape))


def _describe_grouped_gemm(
    rule: Rule, a: Tensor, b: Tensor, offsets: Tensor, c: Any, *, out_dtype: Any, **options: Any
) -> Tensor:
    experts = offsets.shape if b.ndim == 2 else ()
    return a.new_empty((*experts, a.shape[0], b.shape[-1]), dtype=out_dtype)


_DESCRIPTIONS: dict[Any, Callable[..., Any]] = {
    of_gated_or_grouped: _describe_gated_or_grouped,
    of_grouped_gemm: _describe_grouped_gemm,
}


def define(rule: Rule, describe: Callable[..., Any]) -> None:
    """`describe` is its kernel for fake tensors."""
    arrays = [f"Tensor{'?' * (i >= 2)} {name}" for i, name in enumerate(rule.inputs)]
    settings = [f"{kind}? {name}=None" for name, kind in (rule.settings | _OPTIONS).items()]
    outputs = ", ".join(["Tensor"] * rule.outputs)
    schema = f"{rule.name}({', '.join([*arrays, '*', *settings])}) -> ({outputs})"
    _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(rule.name, functools.partial(_run, rule), "CompositeExplicitAutograd")
    torch.library.register_fake(f"tcgemm::{rule.name}", describe, lib=_library)


def register(rule: Rule, save: Callable[..., None], backward: Callable[..., Any]) -> None:
    describe = (
        _describe_quantized if rule.in_floats else _DESCRIPTIONS.get(rule.backward, _describe)
    )
    define(rule, functools.partial(describe, RULES[rule.in_floats or rule.name]))
    name = f"tcgemm::{rule.name}"
    torch.library.register_autograd(name, backward, setup_context=save, lib=_library)
