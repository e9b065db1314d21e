"""What a call's surroundings add to its arguments: `tcgemm.options`, and PyTorch's own settings."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled

from tcgemm._array.quantized import Quantized
from tcgemm._options import option_defaults
from tcgemm._torch.tensors import torch_dtype

_PRECISIONS = {"tf32": "tf32", "bf16": "bf16", "high": "tf32", "medium": "bf16"}
_AUTOCAST_PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16"}
_AUTOCAST_TYPES = (torch.float32, *_AUTOCAST_PRECISIONS)

if hasattr(torch._C, "_get_fp32_precision_getter"):
    # From 2.9 on, the public getter raises in a program that sets a back end's own precision.
    _on_gpu = functools.partial(torch._C._get_fp32_precision_getter, "cuda", "matmul")
    _on_cpu = functools.partial(torch._C._get_fp32_precision_getter, "mkldnn", "matmul")
else:
    _on_cpu = torch.get_float32_matmul_precision

    def _on_gpu() -> str:  # type: ignore[misc]
        return "tf32" if torch.backends.cuda.matmul.allow_tf32 else "highest"


def __getattr__(name: str) -> str:
    """`fingerprint` stands for the settings in force, or is empty if no graph could obey them.

    torch.compile cannot trace their reads. But it guards a module's attributes, so as one of those,
    a change makes it compile again.
    """
    if name != "fingerprint":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    defaults = option_defaults() or {}
    is_recordable = defaults.get("stream") is None and not defaults.get("progress")
    return f"{defaults} {_on_cpu()} {_on_gpu()}" if is_recordable else ""


def _float32_precision(first: Tensor) -> str | None:
    return _PRECISIONS.get(_on_gpu() if first.is_cuda else _on_cpu())


def are_default(first: Tensor) -> bool:
    """If so, `apply` would change nothing."""
    if option_defaults() or _is_any_autocast_enabled():
        return False
    return first.dtype is not torch.float32 or _float32_precision(first) is None


def apply(given: dict[str, Any], operands: tuple[str, ...]) -> None:
    """Change a call's arguments, all by name, to what they mean here. The first is a tensor."""
    if defaults := option_defaults():
        for name, value in defaults.items():
            given.setdefault(name, value)
    if "precision" in given:
        return
    if _is_any_autocast_enabled():
        _autocast(given, operands)
    first, second = given[operands[0]], given[operands[1]]
    are_float32 = first.dtype is torch.float32 is getattr(second, "dtype", None)
    if are_float32 and (precision := _float32_precision(first)) and not _asks_for_float64(given):
        given["precision"] = precision


def _asks_for_float64(given: dict[str, Any]) -> bool:
    named = given.get("dtype"), given.get("out_dtype"), getattr(given.get("out"), "dtype", None)
    return any(x is not None and torch_dtype(x) in (torch.float64, torch.complex128) for x in named)


def autocast_type(device: torch.device, operands: Sequence[Any]) -> torch.dtype | None:
    """None unless autocast is on, and applies to them all. As in PyTorch, float64 is exempt."""
    is_known = _is_any_autocast_enabled() and device.type in ("cpu", "cuda")
    if not is_known or not torch.is_autocast_enabled(device.type):
        return None
    are_eligible = all(isinstance(x, Tensor) and x.dtype in _AUTOCAST_TYPES for x in operands)
    return torch.get_autocast_dtype(device.type) if are_eligible else None


def _autocast(given: dict[str, Any], operands: tuple[str, ...]) -> None:
    """As in PyTorch, `out` and `dtype` are exempt. Addends apply in float32 anyway."""
    names = [name for name in operands if not isinstance(given[name], Quantized)]
    dtype = autocast_type(given[operands[0]].device, [given[name] for name in names])
    if dtype is None or given.get("out") is not None or given.get("dtype") is not None:
        return
    gates = ["gate"] if autocast_type(given[operands[0]].device, [given.get("gate")]) else []
    # The precision rounds float32 weights as they are read. A cast would be saved by every call.
    weights = [name for name in (*names, *gates) if name in ("weight", "gate")]
    are_float32 = all(given[name].dtype is torch.float32 for name in weights)
    for name in *names, *gates:
        if not (are_float32 and name in weights):
            given[name] = given[name].to(dtype)
    if len(names) == len(operands):  # which rounds the gradient of a float32 result too
        given["precision"] = _AUTOCAST_PRECISIONS.get(dtype)
    if isinstance(residual := given.get("residual"), Tensor) and given.get("out_dtype") is None:
        given["out_dtype"] = torch.promote_types(dtype, residual.dtype)  # as `+` would
