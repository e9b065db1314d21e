"""What DLPack does not say of other libraries' arrays. None of them is ever imported here."""

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

from tcgemm import _core


class Library(NamedTuple):
    current_stream: Callable[[int], int] | None = None  # on a GPU
    is_stream_ordered: bool = False  # it reuses memory in that stream's order, so none need be held
    is_immutable: bool = False
    resolved: Callable[[Any], Any] = lambda x: x  # with its values in memory as they are meant
    exporting: Callable[[int], AbstractContextManager[Any]] = nullcontext  # from a GPU
    note_write: Callable[[Any], None] = lambda x: None
    has_started_cuda: Callable[[], bool] = lambda: True


def _work_stream_of(kind: type) -> Callable[[int], int] | None:
    table = getattr(kind, "__dlpack_c_exchange_api__", None)
    is_readable = _core.is_exchange_table(table)
    return functools.partial(_core.current_work_stream, table) if is_readable else None


def _torch(torch: Any) -> Library:
    def move_version(x: Any) -> None:
        if not x.is_inference():  # which has no version, and autograd cannot have saved
            torch.autograd.graph.increment_version(x)

    def stream_before_the_table(device: int) -> int:
        return int(torch.cuda.current_stream(device).cuda_stream)

    return Library(
        _work_stream_of(torch.Tensor) or stream_before_the_table,
        is_stream_ordered=True,
        resolved=lambda x: x.resolve_conj().resolve_neg() if x.is_conj() or x.is_neg() else x,
        exporting=torch.cuda.device,  # it exports only from its current one
        note_write=move_version,
        has_started_cuda=torch.cuda.is_initialized,
    )


def _cupy(cupy: Any) -> Library:
    return Library(lambda device: cupy.cuda.get_current_stream(device).ptr, is_stream_ordered=True)


def _immutable(_: Any) -> Library:
    """Their exports are unversioned, or were, and those cannot say so."""
    return Library(is_immutable=True)


# By module: the class of its arrays, and what makes its row.
_LIBRARIES: dict[str, tuple[str, Callable[[Any], Library]]] = {
    "torch": ("Tensor", _torch),
    "cupy": ("ndarray", _cupy),
    "jax": ("Array", _immutable),
    "tensorflow": ("Tensor", _immutable),
    "pyarrow": ("Array", _immutable),
}


def _array_class(name: str) -> type | None:
    return getattr(sys.modules.get(name), _LIBRARIES[name][0], None)


@functools.lru_cache(maxsize=64)
def _library_of_class(kind: type) -> Library:
    for name, (_, describe) in _LIBRARIES.items():
        if (base := _array_class(name)) and issubclass(kind, base):
            return describe(sys.modules[name])
    return Library(_work_stream_of(kind))


def library_of(x: object) -> Library:
    kind: type = type(x)  # which mypy can tell is hashable
    return _library_of_class(kind)


def current_streams(lender: Any, device: int, is_exported: bool) -> list[int]:
    """Those in which others may be using an array. `lender` is None for one of our own."""
    streams = []
    # An export does not say who took it.
    for kind in type(lender), *map(_array_class, ("torch", "cupy") if is_exported else ()):
        library = _library_of_class(kind) if kind else Library()
        if library.current_stream and library.has_started_cuda():
            streams.append(library.current_stream(device))
    library = library_of(lender)
    if not library.current_stream and not library.is_immutable:
        with suppress(AttributeError, BufferError, TypeError):  # DLPack has types that this lacks
            if (named := lender.__cuda_array_interface__.get("stream")) is not None:
                streams.append(int(named))
    return streams


def note_write(x: Any) -> None:
    library_of(x).note_write(x)
