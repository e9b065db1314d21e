"""PyTorch's own layer, as the reference for linear. Only tests that have PyTorch import this."""

import functools

import numpy as np
import torch
from torch.nn import functional

import tcgemm

ACTIVATIONS = {
    None: lambda x: x,
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


def pytorch_linear(x, weight, bias=None, *, activation=None, residual=None):
    y = ACTIVATIONS[activation](functional.linear(x, weight, bias))
    return y if residual is None else y + residual


def as_floats(quantized):
    return torch.tensor(np.asarray(quantized.dequantize()))


def dequantize_into(original, converted):
    """Gives a model the weights that its quantized copy stands for."""
    for name, layer in converted.named_modules():
        if isinstance(weight := getattr(layer, "weight", None), tcgemm.Quantized):
            original.get_submodule(name).weight.detach().copy_(as_floats(weight))
    return original


def with_gradients(function, *inputs):
    """The result, and the gradients of a sum of it whose weights depend on the position alone."""
    y = function(*inputs)
    weights = torch.arange(y.numel(), device=y.device).reshape(y.shape) % 7 - 3
    wanted = [x for x in inputs if x.requires_grad]
    return y, *torch.autograd.grad(y, wanted, weights.to(y.dtype))


def assert_near(actual, expected, tolerance):
    """Each tensor, by its norm."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        error = (ours.detach().double() - theirs.detach().double()).norm()
        assert error <= tolerance * theirs.detach().double().norm()
