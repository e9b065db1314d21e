"""Chooses the weights that `convert` quantizes, and rounds them. Nothing here changes a model."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from tcgemm import _core
from tcgemm._array.quantized_format import checked_group_size, checked_type, group_counts, storage
from tcgemm._array.quantized_scales import HUGE_SCALE
from tcgemm._array.quantizing import largest_scale, round_to_nearest
from tcgemm._float_mode import in_default_float_mode
from tcgemm._torch.quantized_layer import Format, QuantizedLayer
from tcgemm._torch.tensors import torch_dtype

Layers = dict[Module, str]  # each with its path in the model

# The precisions that quantize x, and the weights that each needs.
QUANTIZING_PRECISIONS: dict[str | None, str] = {"int8": "int8", "fp8": "float8_e4m3fn"}


def checked_format(weights: Any, group_size: Any) -> Format | None:
    if weights is None:
        if group_size is not None:
            raise ValueError('convert: group_size needs weights, such as weights="int4"')
        return None
    if isinstance(weights, torch.dtype):  # by name, as no array has PyTorch's int4
        weights = str(weights).removeprefix("torch.")
    name = checked_type("convert: weights", weights).name
    return Format(name, checked_group_size("convert", group_size))


def check_agreement(layers: Layers, format: Format | None, precision: str | None) -> None:
    """Of the arguments with each other, and with the layers that are quantized already."""
    present = {
        Format(*layer._format): path
        for layer, path in layers.items()
        if isinstance(layer, QuantizedLayer)
    }
    for other, path in present.items():
        if format not in (None, other):
            raise ValueError(
                f"convert: {_weight_name(path)} is quantized already, with {other}, and its floats "
                "are gone; convert a fresh copy of the model"
            )
    needed = QUANTIZING_PRECISIONS.get(precision)
    if needed and {each.weights for each in ([format] if format else present)} != {needed}:
        raise ValueError(f"convert: precision={precision!r} needs weights={needed!r}")


def quantize_weights(
    model: Module, layers: Layers, format: Format
) -> dict[Module, tuple[Tensor, Tensor]]:
    """The values and scales for each layer that gets them."""
    tied = {id(x) for x in _held_otherwise(model, layers)}
    by_weight, by_layer = {}, {}
    for layer, path in layers.items():
        # It is no parameter if it is quantized already, or if a hook computes it, as in pruning.
        weight = layer._parameters.get("weight")
        if weight is None or id(weight) in tied:
            continue
        if id(weight) not in by_weight:
            by_weight[id(weight)] = _rounded(f"convert: {_weight_name(path)}", weight, format)
        by_layer[layer] = by_weight[id(weight)]
    return by_layer


def _held_otherwise(model: Module, layers: Layers) -> Iterable[Tensor | None]:
    for module in model.modules():
        for name, x in itertools.chain(module._parameters.items(), module._buffers.items()):
            if name != "weight" or module not in layers:
                yield x


def _weight_name(path: str) -> str:
    return f"{path}.weight" if path else "the weight"


@in_default_float_mode
def _rounded(subject: str, weight: Tensor, format: Format) -> tuple[Tensor, Tensor]:
    def new(shape: tuple[int, ...], dtype: Any) -> Tensor:
        return torch.empty(shape, dtype=torch_dtype(dtype), device=weight.device)

    if not weight.is_floating_point():
        raise TypeError(f"{subject} is {weight.dtype}, but only real floats can be quantized")
    dtype, size = np.dtype(format.weights), format.group_size
    if weight.is_meta:
        shape = tuple(weight.shape)
        groups = (shape[0], 1) if size is None else group_counts("convert", shape, size)
        return new(*storage(shape, dtype)), new(groups, np.float32)
    source = _core.operand(subject, weight.detach())
    rounded = round_to_nearest(source, dtype, 0, size, new)
    if largest_scale(subject, rounded) > HUGE_SCALE:  # a layer's buffers could not say so
        raise ValueError(f"{subject} is too large: a layer's scales may be at most 2**63")
    return rounded._stored, rounded._scale
