"""PyTorch layers that multiply with tcgemm."""

from typing import Any, TypeVar, Unpack

from numpy.typing import DTypeLike

from tcgemm import _core
from tcgemm._array.quantized_format import GroupSize
from tcgemm._options import ForeignType, Options
from tcgemm._products import gemm, linear

try:
    import torch
    from torch.utils.flop_counter import register_flop_formula
except ImportError as error:
    error.add_note("tcgemm.torch needs PyTorch 2.4 or later")
    raise

from tcgemm._torch import (
    autograd,  # noqa: F401 (it registers exported programs' operators)
    conversion,
    nearest,  # noqa: F401 (so does this)
)
from tcgemm._torch.gradients import ACTIVATIONS
from tcgemm._torch.quantized_layer import QuantizedLayer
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if type(self) is Linear and "_stored_names" in state:
            self.__class__ = _QuantizedLinear


class _QuantizedLinear(QuantizedLayer, Linear):
    def _get_name(self) -> str:
        return Linear.__name__

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """A pickle names the public class, whose `__setstate__` leads back here."""
        return object.__new__, (Linear,), self.__getstate__()


def convert(
    model: _Model,
    *,
    weights: DTypeLike | ForeignType | None = None,
    group_size: GroupSize | None = None,
    **options: Unpack[Options],
) -> _Model:
    """Make each `nn.Linear` of `model` a `Linear` with these options, in place, and return `model`.

    Each `Linear` that it has gets the options too, and other subclasses are left alone. Parameters,
    ties, hooks and `state_dict` keys stay, so an optimizer that exists already goes on working.

    With `weights`, which is "int4", "int8" or "float8_e4m3fn", each weight is rounded as by
    `tcgemm.quantize`, and buffers of its values and scales replace it. One that another kind of
    module shares, such as an embedding, stays in floats. After an error, the model is as it was.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"convert: model is a {type(model).__name__}, but it must be an nn.Module")
    _core.check_options(**options)
    format, precision = conversion.checked_format(weights, group_size), options.get("precision")
    kinds = torch.nn.Linear, Linear, _QuantizedLinear
    layers = {module: path for path, module in model.named_modules() if type(module) in kinds}
    conversion.check_agreement(layers, format, precision)
    stored = conversion.quantize_weights(model, layers, format) if format else {}

    for_floats = dict(options)
    if precision in conversion.QUANTIZING_PRECISIONS:
        del for_floats["precision"]
    for layer in layers:
        if type(layer) is torch.nn.Linear:
            layer.__class__, layer._keywords = Linear, {}
        if layer in stored:
            layer.__class__ = _QuantizedLinear
            layer._replace_weight(format, *stored[layer])
        layer._keywords = layer._keywords | (for_floats if type(layer) is Linear else options)
    return model
