"""From a public product's arguments, of which the first is a tensor, to its result."""

from typing import Any

import torch

from tcgemm import _core
from tcgemm._options import UNSET_OPTIONS
from tcgemm._torch import autograd, nearest, operators, scalars, settings
from tcgemm._torch.gradients import needs_preactivation
from tcgemm._torch.rules import RULES, Keywords, Rule
from tcgemm._torch.tensors import torch_dtype

_KEYWORDS = {
    name: {*rule.settings, *UNSET_OPTIONS, "_candidate", "_partition"}
    for name, rule in RULES.items()
}
_GATE_AND_OFFSETS = "gate", "offsets"


def _by_name(
    positional: tuple[str, ...], arguments: tuple[Any, ...], keywords: Keywords
) -> Keywords | None:
    """None if there are too many or too few."""
    given = dict(zip(positional, arguments, strict=False), **keywords)
    has_operands = positional[0] in given and positional[1] in given
    return given if has_operands and len(given) == len(arguments) + len(keywords) else None


def call_product(
    name: str, positional: tuple[str, ...], arguments: tuple[Any, ...], keywords: Keywords
) -> Any:
    if name == "nearest":
        given = _by_name(positional, arguments, keywords)
        return nearest.search(given) if given else _core.nearest(*arguments, **keywords)
    rule = RULES[name]
    # Sorting the arguments takes as long as a small product, and the plainest calls need none.
    if (
        not keywords
        and (len(arguments) == 2 or (len(arguments) == 3 and name != "matmul"))
        and autograd.is_undisturbed()
        and settings.are_default(arguments[0])
        and not arguments[0].is_meta
    ):
        if autograd.wants_gradient(arguments):
            return autograd.record(rule, arguments, keywords)
        return rule.function(*arguments)

    given = _by_name(positional, arguments, keywords)
    if given is None or (name == "matmul" and len(arguments) < 2):
        return rule.function(*arguments, **keywords)  # which says what is wrong
    settings.apply(given, positional[:2])
    if name == "linear":
        for each in _GATE_AND_OFFSETS:
            if given.get(each) is not None:
                rule = RULES["gated_or_grouped"]
            else:
                given.pop(each, None)
    arrays = [given.pop(each, None) for each in rule.inputs]
    if given.get("out") is None:
        given.pop("out", None)

    if not given.keys() <= _KEYWORDS[name]:
        if autograd.is_watched():
            operators.check_unrecorded(rule, arrays, given)
        return rule.run(arrays, given)  # which refuses a tensor that wants a gradient
    if name == "gemm" and not scalars.read(given):
        return scalars.gemm_with_tensors(arrays, given)
    gates = [x for x in arrays[4:5] if x is not None]
    is_activated = given.get("activation") is not None or gates
    if is_activated and autograd.may_differentiate([*arrays[:3], *gates]):
        return _activated(rule, arrays, given, bool(gates))
    return autograd.multiply(rule, arrays, given)


def _activated(rule: Rule, arrays: list[Any], keywords: Keywords, is_gated: bool) -> Any:
    dtype = keywords.get("out_dtype")
    if dtype is not None and torch_dtype(dtype).itemsize == 1:  # too coarse for a derivative
        wide = _activated(rule, arrays, keywords | {"out_dtype": torch.float32}, is_gated)
        return wide.to(torch_dtype(dtype))
    if is_gated or needs_preactivation(keywords["activation"], arrays[3]):
        return autograd.multiply(RULES[f"{rule.name}_with_preactivation"], arrays, keywords)[0]
    return autograd.multiply(rule, arrays, keywords)


def with_settings(
    positional: tuple[str, ...], arguments: tuple[Any, ...], keywords: Keywords
) -> tuple[tuple[Any, ...], Keywords]:
    """For those who look at a call, and do not make it."""
    if (given := _by_name(positional, arguments, keywords)) is None:
        return arguments, keywords
    settings.apply(given, positional[:2])
    return tuple(given.pop(name) for name in positional[: len(arguments)]), given
