"""`nearest` of tensors. It has no derivative, and autocast does not apply to it."""

from typing import Any

import numpy as np
from torch import Tensor

from tcgemm._array.spellings import plain_dtype
from tcgemm._options import option_defaults
from tcgemm._torch import autograd, operators
from tcgemm._torch.rules import NEAREST, Keywords
from tcgemm._torch.tensors import torch_dtype


def search(given: Keywords) -> Any:
    """The arguments are all by name."""
    arrays = [given.pop(name) for name in NEAREST.inputs]
    arrays = [x.detach() if isinstance(x, Tensor) else x for x in arrays]
    if isinstance(given.get("k"), np.integer):
        given["k"] = int(given["k"])
    return autograd.multiply(NEAREST, arrays, (option_defaults() or {}) | given)


def _describe(queries: Tensor, points: Tensor, **settings: Any) -> tuple[Tensor, Tensor]:
    """Asks the core, of no queries and of points that take no memory."""
    given = {name: x for name in NEAREST.settings if (x := settings.get(name)) is not None}
    k = given.get("k", 1)
    if points.ndim != 2 or not queries.ndim or queries.shape[-1] != points.shape[1]:
        raise ValueError(
            f"nearest: queries is {tuple(queries.shape)} and points is {tuple(points.shape)}, "
            "but they must be rows of one width"
        )
    count = k if 1 <= k <= points.shape[0] else int(points.shape[0])
    empty = (
        np.empty((0, 0), plain_dtype(queries.dtype)),
        np.empty((count, 0), plain_dtype(points.dtype)),
    )
    outputs = NEAREST.run(empty, operators.as_keywords(given) | {"backend": "cpu"})
    values, indices = (
        queries.new_empty((*queries.shape[:-1], k), dtype=torch_dtype(x.dtype)) for x in outputs
    )
    return values, indices


operators.define(NEAREST, _describe)
