"""What DLPack does not say of other libraries' arrays. None of them is ever imported here."""

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np

from tcgemm import _core
from tcgemm._array.geometry import Shape

Allocation = tuple[Any, int]  # an array, and its address


class Library(NamedTuple):
    current_stream: Callable[[int], int] | None = None  # on a GPU
    is_stream_ordered: bool = False  # it reuses memory in that stream's order, so none need be held
    is_immutable: bool = False
    keeps_bfloat16: bool = False  # in its own matmul
    obstacle: Callable[[Any], str | None] = lambda x: None  # to reading it, with the cure
    wants_gradient: Callable[[Any], bool] = lambda x: False
    resolved: Callable[[Any], Any] = lambda x: x  # with its values in memory as they are meant
    exporting: Callable[[int], AbstractContextManager[Any]] = nullcontext  # from a GPU
    note_write: Callable[[Any], None] = lambda x: None
    has_started_cuda: Callable[[], bool] = lambda: True
    # A result comes from the first of these, or goes through the second. The first takes a shape,
    # the strides of C order in elements, a type and a device, which is -1 for the host.
    allocate: Callable[[Shape, Shape, np.dtype[Any], int], Allocation] | None = None
    adopt: Callable[[Any, Any], Any] | None = None  # of the first operand and the result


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

    def obstacle(x: Any) -> str | None:
        if x.is_nested:
            return "is a nested tensor; pad it, or multiply each of its unbind()"
        if x.is_meta:
            return "is a meta tensor, which has no data; only a product of such tensors takes it"
        if x.is_quantized:
            return "is a quantized tensor; pass its dequantize()"
        if x.layout != torch.strided:
            return f"has the layout {x.layout}; pass its to_dense()"
        if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            kind = type(x).__name__
            return f"is a {kind}, a subclass with no storage that tcgemm can read; unwrap it"
        if not torch._C._has_storage(x):
            return "has no storage, as in torch.func, where a call needs a tensor first and no out="
        return None

    def resolved(x: Any) -> Any:
        if x._is_zerotensor():  # as some of autograd's formulas give
            return torch.zeros(x.shape, dtype=x.dtype, device=x.device)
        return x.resolve_conj().resolve_neg() if x.is_conj() or x.is_neg() else x

    def wants_gradient(x: Any) -> bool:
        is_dual = forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None
        return is_dual or bool(x.requires_grad and torch.is_grad_enabled())

    def is_plain(x: Any) -> bool:
        return not (
            x.is_neg()
            or x.is_conj()
            or (has_names and x.has_names())
            or (x.requires_grad and torch.is_grad_enabled())
            or forward_ad._current_level >= 0
        )

    @functools.cache
    def own_type(dtype: np.dtype[Any]) -> Any:
        return getattr(torch, dtype.name)

    # torch.empty takes as long as a launch, so this is the way of PyTorch's own compiled code. The
    # exchange table's allocator would give a tensor that record_stream ignores.
    def allocate(shape: Shape, strides: Shape, dtype: np.dtype[Any], device: int) -> Allocation:
        if device < 0:
            array = compiled._empty_strided_cpu(shape, strides, own_type(dtype))
        elif device == torch._C._cuda_getDevice():
            array = compiled._empty_strided_cuda(shape, strides, own_type(dtype))
        else:
            array = torch.empty(shape, dtype=own_type(dtype), device=device)
        return array, array.data_ptr()

    compiled, forward_ad = torch._C._dynamo.guards, torch.autograd.forward_ad
    has_names = hasattr(torch.Tensor, "has_names")
    if table := getattr(torch.Tensor, "__dlpack_c_exchange_api__", None):
        _core.trust_exchange((torch.Tensor, torch.nn.Parameter), table, is_plain)
    return Library(
        _work_stream_of(torch.Tensor) or stream_before_the_table,
        is_stream_ordered=True,
        keeps_bfloat16=True,
        obstacle=obstacle,
        wants_gradient=wants_gradient,
        resolved=resolved,
        exporting=torch.cuda.device,  # it exports only from its current one
        note_write=move_version,
        has_started_cuda=torch.cuda.is_initialized,
        allocate=allocate,
    )


def _cupy(cupy: Any) -> Library:
    def allocate(shape: Shape, strides: Shape, dtype: np.dtype[Any], device: int) -> Allocation:
        with cupy.cuda.Device(device):
            array = cupy.empty(shape, dtype)
        return array, array.data.ptr

    return Library(
        lambda device: cupy.cuda.get_current_stream(device).ptr,
        is_stream_ordered=True,
        allocate=allocate,
    )


def _jax(jax: Any) -> Library:
    def adopt(first: Any, result: Any) -> Any:
        # By default, JAX would cut 64 bits down to 32 in silence.
        with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
            if not isinstance(result, np.ndarray):
                return jax.dlpack.from_dlpack(result)
            if not getattr(first, "committed", True):  # so JAX is free to move the result too
                with jax.default_device(first.device):
                    return jax.device_put(result)
            everywhere = jax.sharding.PartitionSpec()
            mesh = getattr(first.sharding, "mesh", None)
            place = jax.NamedSharding(mesh, everywhere) if mesh else next(iter(first.devices()))
            return jax.device_put(result, place)

    return _immutable(jax)._replace(keeps_bfloat16=True, adopt=adopt)


def _jax_tracer(_: Any) -> Library:
    cure = "multiply concrete arrays, outside jax.jit, grad and vmap"
    return Library(obstacle=lambda x: f"is a JAX tracer, and tracers are not supported; {cure}")


def _immutable(_: Any) -> Library:
    """Their exports are unversioned, or were, and those cannot say so."""
    return Library(is_immutable=True)


# By module: the class of its arrays, and what makes its row.
_LIBRARIES: dict[str, tuple[str, Callable[[Any], Library]]] = {
    "torch": ("Tensor", _torch),
    "cupy": ("ndarray", _cupy),
    "jax.core": ("Tracer", _jax_tracer),
    "jax": ("Array", _jax),
    "tensorflow": ("Tensor", _immutable),
    "pyarrow": ("Array", _immutable),
}


def _array_class(name: str) -> type | None:
    return getattr(sys.modules.get(name), _LIBRARIES[name][0], None)


@functools.cache  # for good, since the core borrows from the rows
def _describe(name: str, base: type) -> Library:
    return _LIBRARIES[name][1](sys.modules[name])


@functools.lru_cache(maxsize=64)
def _library_of_class(kind: type) -> Library:
    for name in _LIBRARIES:
        if (base := _array_class(name)) and issubclass(kind, base):
            return _describe(name, base)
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


def result_rules(first: Any) -> tuple[Any, Any, bool]:
    library = library_of(first)
    return library.allocate, library.adopt, library.keeps_bfloat16


def detached(x: Any) -> Any:
    """For functions that only look at an array, or that have no derivative."""
    return x.detach() if getattr(x, "requires_grad", False) is True else x


def check_readable(function: str, name: str, x: Any) -> None:
    library = library_of(x)
    if obstacle := library.obstacle(x):
        raise TypeError(f"{function}: {name} {obstacle}")
    if library.wants_gradient(x):
        raise RuntimeError(
            f"{function}: {name} requires a gradient, which this call would lose. Only a product "
            "whose first operand is a tensor has one, and not with out= or NumPy's keywords. "
            "Pass its detach(), or use torch.no_grad()"
        )
