"""PyTorch layers that multiply with tcgemm."""

from typing import Any, TypeVar, Unpack

from tcgemm import _core
from tcgemm._options import Options
from tcgemm._products import gemm, linear

try:
    import torch
    from torch.utils.flop_counter import register_flop_formula
except ImportError as error:
    error.add_note("tcgemm.torch needs PyTorch 2.4 or later")
    raise

from tcgemm._torch import autograd  # noqa: F401 (it registers exported programs' operators)
from tcgemm._torch.gradients import ACTIVATIONS
from tcgemm._torch.rules import RULES

__all__ = ["Linear", "convert"]

_Model = TypeVar("_Model", bound=torch.nn.Module)

torch.fx.wrap("linear")


@register_flop_formula([getattr(torch.ops.tcgemm, name) for name in RULES], get_raw=True)
def _count_operations(a: torch.Tensor, *_: Any, out_val: Any, **settings: Any) -> int:
    result = out_val[0] if isinstance(out_val, tuple) else out_val
    return 2 * result.numel() * a.shape[-1]


class Linear(torch.nn.Linear):
    """An `nn.Linear` whose products, forward and backward, are tcgemm's.

    `activation` is fused into the product, and the options are those of `tcgemm.linear`.
    `device` is where the parameters are made.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        activation: str | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        if activation not in (known := (None, *ACTIVATIONS)):
            raise ValueError(f"Linear: activation is {activation!r}, but must be one of {known}")
        _core.check_options(**options)
        super().__init__(in_features, out_features, bias, device, dtype)
        self._keywords = options if activation is None else {"activation": activation, **options}

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight = self.weight
        if isinstance(input, torch.Tensor):  # and not torch.fx's proxy
            if input.is_nested and input.layout is torch.strided:  # as nn.TransformerEncoder makes
                return torch.nested.as_nested_tensor(list(map(self.forward, input.unbind())))
            if weight.is_complex():
                return gemm(input, weight.mT, self.bias, **self._keywords)
        return linear(input, weight, self.bias, **self._keywords)

    def extra_repr(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self._keywords.items())
        return ", ".join([super().extra_repr(), *shown])


def convert(model: _Model, **options: Unpack[Options]) -> _Model:
    """Make each `nn.Linear` of `model` a `Linear` with these options, in place, and return `model`.

    Each `Linear` that it has gets the options too, and other subclasses are left alone. Parameters,
    ties, hooks and `state_dict` keys stay, so an optimizer that exists already goes on working.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"convert: model is a {type(model).__name__}, but it must be an nn.Module")
    _core.check_options(**options)
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__, module._keywords = Linear, {}
        if type(module) is Linear:
            module._keywords = module._keywords | options
    return model
