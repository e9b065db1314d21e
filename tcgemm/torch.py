"""PyTorch layers that multiply with tcgemm."""

from typing import Any, TypeVar, Unpack

from tcgemm import _core
from tcgemm._options import Options
from tcgemm._products import gemm, linear

try:
    import torch
except ImportError as error:
    error.add_note("tcgemm.torch needs PyTorch 2.4 or later")
    raise

from tcgemm._torch import autograd  # noqa: F401 (it registers exported programs' operators)
from tcgemm._torch.gradients import ACTIVATIONS

__all__ = ["Linear", "convert"]

_Model = TypeVar("_Model", bound=torch.nn.Module)

torch.fx.wrap("linear")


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
        self.activation, self.options = activation, options

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        weight, keywords = self.weight, self.options
        if self.activation is not None:
            keywords = {"activation": self.activation, **keywords}
        elif isinstance(weight, torch.Tensor) and weight.is_complex():
            return gemm(input, weight.mT, self.bias, **keywords)
        return linear(input, weight, self.bias, **keywords)

    def extra_repr(self) -> str:
        settings = {"activation": self.activation} if self.activation else {}
        shown = (f"{name}={value!r}" for name, value in (settings | self.options).items())
        return ", ".join([super().extra_repr(), *shown])


def convert(model: _Model, **options: Unpack[Options]) -> _Model:
    """Make each `nn.Linear` of `model` a `Linear` with these options, in place, and return `model`.

    Subclasses of `nn.Linear` are left alone. Parameters, ties, hooks and `state_dict` keys stay as
    they are, so an optimizer that exists already goes on working.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"convert: model is a {type(model).__name__}, but it must be an nn.Module")
    _core.check_options(**options)
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = Linear
            vars(module).update(activation=None, options=dict(options))
    return model
