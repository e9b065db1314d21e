"""From a public product's arguments, with a tensor among them, to its result."""

from typing import Any

import torch
from torch import Tensor

from tcgemm._torch import autograd, operators, settings
from tcgemm._torch.gradients import needs_preactivation
from tcgemm._torch.rules import RULES, UNSET_OPTIONS, Keywords, Rule
from tcgemm._torch.tensors import copy_to_tensor, torch_dtype

_KEYWORDS = {
    name: {*rule.settings, *UNSET_OPTIONS, "_candidate", "_partition"}
    for name, rule in RULES.items()
}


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
    """The first operand is a tensor."""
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
    arrays = [given.pop(each, None) for each in rule.inputs]
    if given.get("out") is None:
        given.pop("out", None)

    if not given.keys() <= _KEYWORDS[name]:
        if autograd.is_watched():
            operators.check_unrecorded(rule, arrays, given)
        return rule.run(arrays, given)  # which refuses a tensor that wants a gradient
    if name == "gemm" and _has_live_scalars(given):
        return _scaled_by_tensors(arrays, given)
    if given.get("activation") is not None and autograd.may_differentiate(arrays[:3]):
        return _activated(rule, arrays, given)
    return autograd.multiply(rule, arrays, given)


def _activated(rule: Rule, arrays: list[Any], keywords: Keywords) -> Any:
    dtype = keywords.get("out_dtype")
    if dtype is not None and torch_dtype(dtype).itemsize == 1:  # too coarse for a derivative
        wide = _activated(rule, arrays, keywords | {"out_dtype": torch.float32})
        return wide.to(torch_dtype(dtype))
    if rule.name == "linear" and needs_preactivation(keywords["activation"], arrays[-1]):
        return autograd.multiply(RULES["linear_with_preactivation"], arrays, keywords)[0]
    return autograd.multiply(rule, arrays, keywords)


def _has_live_scalars(keywords: Keywords) -> bool:
    """Other tensors in their place are simply read."""
    scalars = keywords.get("alpha"), keywords.get("beta")
    has_tensor = isinstance(scalars[0], Tensor) or isinstance(scalars[1], Tensor)
    return has_tensor and (not autograd.is_undisturbed() or autograd.wants_gradient(scalars))


def _scaled_by_tensors(arrays: list[Any], keywords: Keywords) -> Tensor:
    """The epilogue takes numbers from the host, so PyTorch applies these."""
    a, b, c = arrays
    alpha, beta, named = (
        keywords.pop("alpha", 1),
        keywords.pop("beta", None),
        keywords.get("out_dtype"),
    )
    for name, x in ("alpha", alpha), ("beta", beta):
        if isinstance(x, Tensor) and x.numel() != 1:
            raise TypeError(f"gemm: {name} is {tuple(x.shape)}, but it must be a scalar")
    alpha, beta = (x.reshape(()) if isinstance(x, Tensor) else x for x in (alpha, beta))
    if named is not None and torch_dtype(named).is_floating_point:  # so that it is rounded once
        keywords["out_dtype"] = torch.float64 if torch_dtype(named).itemsize == 8 else torch.float32
    product = autograd.multiply(RULES["gemm"], (a, b, None), keywords)
    total = product * alpha
    if c is None and isinstance(beta, Tensor):
        raise ValueError("gemm: beta is a tensor, but there is no c to multiply")
    if c is not None and (isinstance(beta, Tensor) or beta != 0):
        c = c if isinstance(c, Tensor) else copy_to_tensor("gemm", c, total.device)
        total = total + (c.to(total.device) * (1 if beta is None else beta)).expand(total.shape)
    if total.is_complex() > product.is_complex() or (
        total.is_floating_point() > product.is_floating_point()
    ):
        raise TypeError(
            f"gemm: a result in {product.dtype} cannot hold {total.dtype}; name an out_dtype"
        )
    return total.to(product.dtype if named is None else torch_dtype(named))


def with_settings(
    positional: tuple[str, ...], arguments: tuple[Any, ...], keywords: Keywords
) -> tuple[tuple[Any, ...], Keywords]:
    """For those who look at a call, and do not make it."""
    if (given := _by_name(positional, arguments, keywords)) is None:
        return arguments, keywords
    settings.apply(given, positional[:2])
    return tuple(given.pop(name) for name in positional[: len(arguments)]), given
