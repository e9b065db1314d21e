"""A layer whose weight is quantized: what it stores, and how that moves and loads."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self

import torch
from torch import Tensor

from tcgemm._array.quantized_format import GroupSize
from tcgemm._products import linear
from tcgemm._torch.quantized import TensorWeight

_NO_TENSOR = "this layer's weight is quantized, so it is no tensor"
_CURE = "call the layer, or convert only the other parts of the model with weights="


class Format(NamedTuple):
    weights: str
    group_size: GroupSize | None

    def __str__(self) -> str:
        return f"weights={self.weights!r}, group_size={self.group_size}"

    def buffer_names(self) -> tuple[str, str]:
        """They tell a state_dict's format, since several formats may give the same shapes."""
        size = self.group_size
        groups = "x".join(map(str, size)) if isinstance(size, tuple) else size
        return f"weight_{self.weights}", f"weight_scale_{groups}" if groups else "weight_scale"


class LayerWeight(TensorWeight):
    """For modules that read a child's weight. `__torch_function__` also keeps PyTorch's
    transformers off their fast paths, which would not call the child."""

    @property
    def device(self) -> torch.device:
        return self._stored.device

    def is_complex(self) -> bool:
        return False

    def __repr__(self) -> str:
        """It reads no data, as a meta tensor has none."""
        fields = f"shape={self.shape}, dtype={self.dtype}, group_size={self.group_size}"
        return f"Quantized({fields}, device='{self.device}')"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{_NO_TENSOR}, and has no {name!r}; {_CURE}")

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Tensor:
        if function is not torch.nn.functional.linear:
            name = getattr(function, "__name__", function)
            raise TypeError(f"{name}: {_NO_TENSOR}; {_CURE}")
        return _functional_linear(*args, **(kwargs or {}))

    def __fx_create_arg__(self, tracer: Any) -> Any:
        return tracer.create_node(
            "call_function", _weight_of, tracer.create_arg(self._pieces()), {}
        )


def _weight_of(*pieces: Any) -> LayerWeight:
    """For a graph of torch.fx, whose nodes call functions."""
    return LayerWeight(*pieces)


def _functional_linear(input: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor:
    return linear(input, weight, bias)


class QuantizedLayer(torch.nn.Linear):
    """Pickles hold its attributes, so those are of plain types, and keep their names."""

    _format: tuple[str, GroupSize | None]
    _stored_names: tuple[str, str]

    def _replace_weight(self, format: Format, stored: Tensor, scale: Tensor) -> None:
        del self._parameters["weight"]
        self._format = format.weights, format.group_size
        self._stored_names = format.buffer_names()
        for name, tensor in zip(self._stored_names, (stored, scale), strict=True):
            self.register_buffer(name, tensor)

    @property
    def weight(self) -> LayerWeight:
        """It is never kept, as PyTorch replaces buffers in many ways, and tells nobody."""
        buffers, (stored, scale) = self._buffers, self._stored_names
        return LayerWeight(buffers[stored], buffers[scale], self.in_features, self._format[1])

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {Format(*self._format)}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        own = [self._buffers[name] for name in self._stored_names]
        return super()._apply(
            lambda x: _moved(x, fn) if any(x is each for each in own) else fn(x), recurse
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        if problems := self._misfits(state_dict, prefix):
            *_, error_messages = rest
            error_messages.extend(problems)
            return
        # With assign=True these become the buffers, and a later move must leave the caller's alone.
        keys = [prefix + name for name in self._stored_names]
        views = {key: x.detach() for key in keys if isinstance(x := state_dict.get(key), Tensor)}
        super()._load_from_state_dict({**state_dict, **views}, prefix, *rest)

    def _misfits(self, state_dict: dict[str, Any], prefix: str) -> list[str]:
        """What PyTorch would cast, or without `strict` would load by halves."""
        problems = []
        for key, given in state_dict.items():
            if not key.startswith(f"{prefix}weight_"):
                continue
            if (own := self._buffers.get(key.removeprefix(prefix))) is None:
                problems.append(f"{key} is not of a layer with {Format(*self._format)}")
            elif isinstance(given, Tensor) and given.dtype is not own.dtype:
                problems.append(f"{key} is {given.dtype}, but it must be {own.dtype}")
        return problems


def _moved(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`change` without its cast. As for a parameter, it is in place, so layers go on sharing."""
    sample = change(x.new_empty(0))
    moved = change(x) if sample.dtype is x.dtype else x.to(sample.device)
    if moved is x or not torch._has_compatible_shallow_copy_type(x, moved):
        return moved
    x.data = moved
    return x
