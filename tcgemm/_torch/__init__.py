"""Products of tensors. These modules import PyTorch, so each is loaded when it is first named."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tcgemm._torch import calls as calls
    from tcgemm._torch import dynamo as dynamo
    from tcgemm._torch import einsum as einsum
else:

    def __getattr__(name: str) -> object:
        if name not in ("calls", "dynamo", "einsum"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{__name__}.{name}")
