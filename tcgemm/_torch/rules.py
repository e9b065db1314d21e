"""The table of products, as PyTorch knows them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tcgemm import _core
from tcgemm._torch.gates_and_experts import of_gated_or_grouped, of_grouped_gemm
from tcgemm._torch.gradients import Gradients, of_dequantized_gemm, of_gemm, of_linear
from tcgemm._torch.quantized import LAYOUT, TensorWeight, dequantized_gemm, quantized_linear

Keywords = dict[str, Any]


class Rule(NamedTuple):
    name: str
    function: Callable[..., Any]  # takes up to three inputs by position
    inputs: tuple[str, ...]  # the operands, and the arrays that may be None
    settings: dict[str, str]  # its keywords beside the options, each with a schema's type
    backward: Callable[..., Gradients] = lambda *_: ()
    outputs: int = 1
    # With this, the weight is stored values, and the last input is their scale. It names the rule
    # that gives results of the same shapes and types from a weight of floats.
    in_floats: str | None = None
    kept: tuple[int, ...] = ()  # the inputs that its backward reads, beside the operands

    @property
    def public_name(self) -> str:
        return "linear" if self.inputs[0] == "x" else self.name

    def run(self, arrays: Sequence[Any], keywords: Keywords) -> Any:
        """In the core, unseen by PyTorch."""
        if len(arrays) <= 3:
            return self.function(*arrays, **keywords)
        named = {self.inputs[3]: arrays[3]}
        if len(arrays) > 4:
            named.update(zip(self.inputs[4:], arrays[4:], strict=False))
        return self.function(*arrays[:3], **named, **keywords)


_OF_GEMM = {"alpha": "Scalar", "beta": "Scalar", "out_dtype": "ScalarType"}
_LAYER = ("x", "weight", "bias", "residual"), {"activation": "str", "out_dtype": "ScalarType"}
_QUANTIZED_LAYER = (*_LAYER[0], "scale"), _LAYER[1] | LAYOUT
_GATED_OR_GROUPED = (*_LAYER[0], "gate", "offsets"), _LAYER[1], of_gated_or_grouped
RULES = {
    rule.name: rule
    for rule in (
        Rule("gemm", _core.gemm, ("a", "b", "c"), _OF_GEMM, of_gemm),
        Rule("matmul", _core.matmul, ("a", "b"), {"dtype": "ScalarType"}, of_gemm),
        Rule("linear", _core.linear, *_LAYER, of_linear),
        Rule(
            "linear_with_preactivation",
            functools.partial(_core.linear, _preactivation=True),
            *_LAYER,
            of_linear,
            outputs=2,
        ),
        Rule(
            "quantized_linear",
            quantized_linear,
            *_QUANTIZED_LAYER,
            of_linear,
            in_floats="linear",
            kept=(4,),
        ),
        Rule(
            "quantized_linear_with_preactivation",
            functools.partial(quantized_linear, _preactivation=True),
            *_QUANTIZED_LAYER,
            of_linear,
            outputs=2,
            in_floats="linear_with_preactivation",
            kept=(4,),
        ),
        Rule(
            "dequantized_gemm",
            dequantized_gemm,
            ("grad", "weight", "scale"),
            {"transposed": "bool", "out_dtype": "ScalarType"} | LAYOUT,
            of_dequantized_gemm,
            in_floats="gemm",
            kept=(2,),
        ),
        Rule("gated_or_grouped", _core.linear, *_GATED_OR_GROUPED, kept=(4, 5)),
        Rule(
            "gated_or_grouped_with_preactivation",
            functools.partial(_core.linear, _preactivation=True),
            *_GATED_OR_GROUPED,
            outputs=2,
            kept=(4, 5),
        ),
        Rule(
            "grouped_gemm",
            _core.grouped_gemm,
            ("a", "b", "offsets", "c"),
            {"out_dtype": "ScalarType"},
            of_grouped_gemm,
            kept=(2,),
        ),
    )
}
NEAREST = Rule(  # its inputs are detached, so it needs no backward
    "nearest", _core.nearest, ("queries", "points"), {"k": "int", "metric": "str"}, outputs=2
)
_QUANTIZED = {rule.in_floats: rule for rule in RULES.values() if rule.in_floats}


def taken_apart(
    rule: Rule, arrays: Sequence[Any], keywords: Keywords
) -> tuple[Rule, Sequence[Any], Keywords]:
    """The same call, with each tensor of a quantized layer's weight as an input of its own."""
    if not isinstance(arrays[1], TensorWeight) or not rule.name.startswith("linear"):
        return rule, arrays, keywords
    x, weight, *addends = arrays
    absent = (None,) * (len(rule.inputs) - len(arrays))
    tensors = x, weight._stored, *addends, *absent, weight._scale
    return _QUANTIZED[rule.name], tensors, keywords | weight._layout()
