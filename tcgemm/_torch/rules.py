"""The table of products, as PyTorch knows them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tcgemm import _core
from tcgemm._torch.gradients import Gradients, of_gemm, of_linear, of_linear_with_preactivation

Keywords = dict[str, Any]


class Rule(NamedTuple):
    name: str
    function: Callable[..., Any]  # takes up to three inputs by position
    inputs: tuple[str, ...]  # the operands, and the arrays that may be None
    settings: dict[str, str]  # its keywords beside the options, each with a schema's type
    backward: Callable[..., Gradients]
    outputs: int = 1

    def run(self, arrays: Sequence[Any], keywords: Keywords) -> Any:
        """In the core, unseen by PyTorch."""
        if len(arrays) > 3:
            return self.function(*arrays[:3], **{self.inputs[3]: arrays[3]}, **keywords)
        return self.function(*arrays, **keywords)


_OF_GEMM = {"alpha": "Scalar", "beta": "Scalar", "out_dtype": "ScalarType"}
_LAYER = ("x", "weight", "bias", "residual"), {"activation": "str", "out_dtype": "ScalarType"}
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
            of_linear_with_preactivation,
            outputs=2,
        ),
    )
}
