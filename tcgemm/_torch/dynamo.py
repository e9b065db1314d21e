"""All that torch.compile's front end traces of a product. It is first imported during a trace."""

from typing import Any

import torch
from torch import Tensor

from tcgemm import _core
from tcgemm._einsum.calls import run
from tcgemm._torch import calls, settings
from tcgemm._torch.quantized import TensorWeight
from tcgemm._torch.rules import Keywords

_RECORDABLE = (Tensor, TensorWeight, int, float, complex, str, torch.dtype, torch.device)


def _call(name: str, positional: tuple[str, ...], *arguments: Any, **keywords: Any) -> Any:
    if isinstance(arguments[0] if arguments else keywords.get(positional[0]), Tensor):
        return calls.call_product(name, positional, arguments, keywords)
    return getattr(_core, name)(*arguments, **keywords)


def _in_pieces(x: Any) -> Any:
    """A graph cannot hold such an object. No other argument that it holds is a tuple."""
    return x._pieces() if isinstance(x, TensorWeight) else x


def _assembled(x: Any) -> Any:
    return TensorWeight(*x) if isinstance(x, tuple) else x


@torch.compiler.allow_in_graph
def _in_graph(
    fingerprint: str, name: str, positional: tuple[str, ...], /, *arguments: Any, **keywords: Any
) -> Any:
    """The compiler runs this on fake tensors, and records the operators that it calls."""
    named = {key: _assembled(x) for key, x in keywords.items()}
    return _call(name, positional, *map(_assembled, arguments), **named)


_between_graphs = torch.compiler.disable(_call)


def trace(
    name: str, positional: tuple[str, ...], arguments: tuple[Any, ...], keywords: Keywords
) -> Any:
    fingerprint = settings.fingerprint
    given = {key: arguments[i] for i, key in enumerate(positional[: len(arguments)])}
    given.update(keywords)
    is_recordable = fingerprint != "" and not given.get("progress")
    is_gated_or_grouped = given.get("gate") is not None or given.get("offsets") is not None
    for key, x in given.items():
        if x is not None and (key in ("out", "stream") or not isinstance(x, _RECORDABLE)):
            is_recordable = False
        if is_gated_or_grouped and isinstance(x, TensorWeight):  # which no operator takes apart
            is_recordable = False
    if is_recordable:
        named = {key: _in_pieces(x) for key, x in keywords.items()}
        return _in_graph(
            fingerprint, name, positional, *[_in_pieces(x) for x in arguments], **named
        )
    return _between_graphs(name, positional, *arguments, **keywords)


@torch.compiler.allow_in_graph
def _contraction_in_graph(fingerprint: str, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return run(name, *arguments, **keywords)


_contraction_between_graphs = torch.compiler.disable(run)


def _is_recordable(x: Any) -> bool:
    if isinstance(x, (list, tuple)):  # of axes, or a path
        return all(_is_recordable(each) for each in x)
    return x is None or x is ... or isinstance(x, _RECORDABLE)


def trace_contraction(name: str, arguments: tuple[Any, ...], keywords: Keywords) -> Any:
    fingerprint = settings.fingerprint
    operands = arguments[:2] if name == "tensordot" else arguments[::2][: len(arguments) // 2]
    operands = arguments[1:] if isinstance(arguments[0], str) else operands
    is_recordable = (
        fingerprint != ""
        and all(isinstance(x, Tensor) for x in operands)
        and _is_recordable([*arguments, *keywords.values()])
        and keywords.get("out") is None
        and keywords.get("stream") is None
        and not keywords.get("progress")
    )
    if is_recordable:
        return _contraction_in_graph(fingerprint, name, *arguments, **keywords)
    return _contraction_between_graphs(name, *arguments, **keywords)
