"""All that torch.compile's front end traces of a product. It is first imported during a trace."""

from typing import Any

import torch
from torch import Tensor

from tcgemm._torch import calls, settings
from tcgemm._torch.rules import RULES, Keywords

_RECORDABLE = (Tensor, int, float, complex, str, torch.dtype, torch.device)


def _call(name: str, positional: tuple[str, ...], *arguments: Any, **keywords: Any) -> Any:
    if isinstance(arguments[0] if arguments else keywords.get(positional[0]), Tensor):
        return calls.call_product(name, positional, arguments, keywords)
    return RULES[name].function(*arguments, **keywords)


@torch.compiler.allow_in_graph
def _in_graph(fingerprint: str, /, *arguments: Any, **keywords: Any) -> Any:
    """The compiler runs this on fake tensors, and records the operators that it calls."""
    return _call(*arguments, **keywords)


_between_graphs = torch.compiler.disable(_call)


def trace(
    name: str, positional: tuple[str, ...], arguments: tuple[Any, ...], keywords: Keywords
) -> Any:
    fingerprint = settings.fingerprint
    is_recordable = fingerprint != ""
    for x in *arguments, *keywords.values():
        is_recordable = is_recordable and (x is None or isinstance(x, _RECORDABLE))
    for i, key in enumerate(positional):
        is_recordable = is_recordable and (
            key != "out" or i >= len(arguments) or arguments[i] is None
        )
    for key in "out", "stream":
        is_recordable = is_recordable and keywords.get(key) is None
    if is_recordable and not keywords.get("progress"):
        return _in_graph(fingerprint, name, positional, *arguments, **keywords)
    return _between_graphs(name, positional, *arguments, **keywords)
