from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal, Protocol, TypedDict, Unpack

from tcgemm import _core
from tcgemm._progress import Reporter


class HasCudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


class _NumberedDevice(Protocol):
    """CuPy's and JAX's."""

    @property
    def id(self) -> int: ...


class ForeignType(Protocol):
    """PyTorch's."""

    @property
    def is_floating_point(self) -> bool: ...


Device = int | Literal["cpu"]
DeviceLike = int | str | _TorchDevice | _NumberedDevice
Stream = int | HasCudaStream
Precision = Literal["fp16", "bf16", "tf32", "fp16x3", "int8", "fp8"]


class PlainOptions(TypedDict, total=False):
    """Those that cannot change a result's type."""

    backend: str | None
    reproducible: bool | None
    device: DeviceLike | None
    stream: Stream | None
    threads: int | None
    memory_limit: int | None
    progress: Reporter | bool | None


class Options(PlainOptions, total=False):
    precision: Precision | None
    accumulate: Literal["fp16"] | None


# Given as keywords, these keep any defaults in force from applying.
UNSET_OPTIONS: dict[str, Any] = dict.fromkeys(Options.__annotations__)

_defaults: ContextVar[Options | None] = ContextVar("tcgemm.options", default=None)
option_defaults = _defaults.get


def options(**options: Unpack[Options]) -> AbstractContextManager[None]:
    """Set defaults for the current thread or task, inside a `with` block.

    Each is also a keyword of every product, where any explicit value, None included, wins.

    backend: "auto", "gpu", "wgmma", "wmma", "simt", "cpu", "emulated" or a kernel's name.
    precision: "fp16", "bf16", "tf32" or "fp16x3" rounds the operands to that format first. "int8"
        or "fp8" has `linear` quantize x too, for a weight of that type.
    accumulate: "fp16" sums float16 products in float16.
    reproducible: True makes an element's bits depend on its own row and column alone.
    device: a GPU's index, "cpu", "cuda:0", or an array library's device.
    stream: a CUDA stream's handle, an array library's stream, or an object with `__cuda_stream__`.
        By default, the current stream of the arrays' library.
    threads: the most host threads to use.
    memory_limit: the most bytes of device memory that a product may take as workspace.
    progress: True or False for a bar, or a function of (done, total). With None, a product that
        runs for 2 s on a terminal or in a notebook gets a bar.
    """
    _core.check_options(**options)
    return _using(options)


@contextmanager
def _using(options: Options) -> Iterator[None]:
    token = _defaults.set({**(_defaults.get() or Options()), **options})
    try:
        yield
    finally:
        _defaults.reset(token)
