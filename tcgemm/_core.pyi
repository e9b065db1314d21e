from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, Literal, Never, TypeAlias, TypedDict, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tcgemm._array.device_array import DeviceArray
from tcgemm._options import Device, ForeignType, Options, PlainOptions

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid"]
Metric: TypeAlias = Literal["euclidean", "cosine", "dot"]

cuda_version: int

class Array:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> Device: ...
    @property
    def _read_only(self) -> bool: ...
    def _view(
        self, offset: int, shape: Sequence[int], strides: Sequence[int], /
    ) -> DeviceArray: ...
    def _share(self, stream: int | None, /) -> int: ...

_TypeLike: TypeAlias = DTypeLike | ForeignType
_Array: TypeAlias = NDArray[Any] | DeviceArray
_Floats: TypeAlias = NDArray[np.float16 | np.float32 | np.float64]
_NarrowFloats: TypeAlias = NDArray[np.float16 | np.float32]
_Integers: TypeAlias = NDArray[np.integer[Any]]
_Bytes: TypeAlias = NDArray[np.int8 | np.uint8]
_OfBytes: TypeAlias = NDArray[np.int32 | np.int64 | np.uint64]  # K, alpha and c decide
_WideIntegers: TypeAlias = NDArray[np.int16 | np.uint16 | np.int32 | np.uint32 | np.int64]
# Only NDArray[Any] fits this. It would otherwise take the first overload that names a type.
_Unknown: TypeAlias = NDArray[Never]
_FloatPrecision: TypeAlias = Literal["fp16", "bf16", "tf32", "fp16x3"]

_Out = TypeVar("_Out", bound=_Array)
_Result = TypeVar("_Result")
_Scalar = TypeVar("_Scalar", bound=np.generic)
_Named: TypeAlias = type[_Scalar] | np.dtype[_Scalar]
# Listed, because with a bound two different types would match as their common base.
_OwnSum = TypeVar("_OwnSum", np.float64, np.complex64, np.complex128, np.uint64)
_Number = TypeVar(
    "_Number",
    np.bool, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64,
    np.float16, np.float32, np.float64, np.complex64, np.complex128,
)  # fmt: skip

class _Scales(TypedDict, total=False):
    alpha: Any
    beta: Any

class _Gemm(_Scales, Options): ...
class _PlainGemm(_Scales, PlainOptions): ...

class _Layer(Options, total=False):
    activation: Activation | None
    gate: Any
    offsets: Any
    residual: Any

@overload
def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    out: _Out,
    out_dtype: _TypeLike | None = None,
    **keywords: Unpack[_Gemm],
) -> _Out: ...
@overload
def gemm(
    a: DeviceArray,
    b: Any,
    c: Any = None,
    *,
    out: None = None,
    out_dtype: _TypeLike | None = None,
    **keywords: Unpack[_Gemm],
) -> DeviceArray: ...
@overload
def gemm(
    a: NDArray[Any],
    b: Any,
    c: Any = None,
    *,
    out: None = None,
    out_dtype: _Named[_Scalar],
    **keywords: Unpack[_Gemm],
) -> NDArray[_Scalar]: ...
@overload
def gemm(
    a: NDArray[Any],
    b: Any,
    c: Any = None,
    *,
    accumulate: Literal["fp16"],
    precision: Literal["fp16"] | None = None,
    **keywords: Unpack[_PlainGemm],
) -> NDArray[np.float16]: ...
@overload
def gemm(a: _Unknown, b: Any, c: Any = None, **keywords: Unpack[_Gemm]) -> NDArray[Any]: ...
@overload
def gemm(
    a: NDArray[Any], b: _Unknown, c: Any = None, **keywords: Unpack[_Gemm]
) -> NDArray[Any]: ...
@overload
def gemm(
    a: _Floats,
    b: _Floats,
    c: Any = None,
    *,
    precision: _FloatPrecision,
    **keywords: Unpack[_PlainGemm],
) -> NDArray[np.float32]: ...
@overload
def gemm(
    a: _Integers,
    b: _Integers,
    c: Any = None,
    *,
    precision: Literal["int8"],
    **keywords: Unpack[_PlainGemm],
) -> _OfBytes: ...
@overload
def gemm(  # type: ignore[overload-overlap]  # that check ignores the list in _OwnSum
    a: NDArray[_OwnSum], b: NDArray[_OwnSum], c: Any = None, **keywords: Unpack[_PlainGemm]
) -> NDArray[_OwnSum]: ...
@overload
def gemm(
    a: _NarrowFloats, b: _NarrowFloats, c: Any = None, **keywords: Unpack[_PlainGemm]
) -> NDArray[np.float32]: ...
@overload
def gemm(
    a: _WideIntegers, b: _WideIntegers, c: Any = None, **keywords: Unpack[_PlainGemm]
) -> NDArray[np.int64]: ...
@overload
def gemm(a: _Bytes, b: _Bytes, c: Any = None, **keywords: Unpack[_PlainGemm]) -> _OfBytes: ...
@overload
def gemm(
    a: NDArray[Any],
    b: Any,
    c: Any = None,
    *,
    out: None = None,
    out_dtype: _TypeLike | None = None,
    **keywords: Unpack[_Gemm],
) -> NDArray[Any]: ...
@overload
def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    out: Any = None,
    out_dtype: _TypeLike | None = None,
    **keywords: Unpack[_Gemm],
) -> Any: ...
@overload
def matmul(
    a: Any, b: Any, /, out: _Out, *, dtype: _TypeLike | None = None, **options: Unpack[Options]
) -> _Out: ...
@overload
def matmul(
    a: DeviceArray,
    b: Any,
    /,
    out: None = None,
    *,
    dtype: _TypeLike | None = None,
    **options: Unpack[Options],
) -> DeviceArray: ...
@overload
def matmul(
    a: NDArray[Any],
    b: _Array,
    /,
    out: None = None,
    *,
    dtype: _Named[_Scalar],
    **options: Unpack[Options],
) -> NDArray[_Scalar]: ...
@overload
def matmul(a: _Unknown, b: _Array, /, **options: Unpack[Options]) -> NDArray[Any]: ...
@overload
def matmul(a: NDArray[Any], b: _Unknown, /, **options: Unpack[Options]) -> NDArray[Any]: ...
@overload
def matmul(
    a: NDArray[_Number], b: NDArray[_Number], /, **options: Unpack[Options]
) -> NDArray[_Number]: ...
@overload
def matmul(
    a: NDArray[Any],
    b: _Array,
    /,
    out: None = None,
    *,
    dtype: _TypeLike | None = None,
    **options: Unpack[Options],
) -> NDArray[Any]: ...
@overload
def matmul(
    a: Any, b: Any, /, out: Any = None, *, dtype: _TypeLike | None = None, **options: Any
) -> Any: ...
@overload
def linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    out: _Out,
    out_dtype: _TypeLike | None = None,
    **keywords: Unpack[_Layer],
) -> _Out: ...
@overload
def linear(
    x: DeviceArray,
    weight: Any,
    bias: Any = None,
    *,
    out: None = None,
    out_dtype: _TypeLike | None = None,
    **keywords: Unpack[_Layer],
) -> DeviceArray: ...
@overload
def linear(
    x: NDArray[Any],
    weight: Any,
    bias: Any = None,
    *,
    out: None = None,
    out_dtype: _Named[_Scalar],
    **keywords: Unpack[_Layer],
) -> NDArray[_Scalar]: ...
@overload
def linear(
    x: NDArray[_Scalar],
    weight: Any,
    bias: Any = None,
    *,
    out: None = None,
    out_dtype: None = None,
    **keywords: Unpack[_Layer],
) -> NDArray[_Scalar]: ...
@overload
def linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    out: Any = None,
    out_dtype: _TypeLike | None = None,
    **keywords: Unpack[_Layer],
) -> Any: ...
@overload
def nearest(
    queries: DeviceArray,
    points: Any,
    k: int = 1,
    *,
    metric: Metric = ...,
    **options: Unpack[Options],
) -> tuple[DeviceArray, DeviceArray]: ...
@overload
def nearest(
    queries: NDArray[Any],
    points: Any,
    k: int = 1,
    *,
    metric: Metric = ...,
    **options: Unpack[Options],
) -> tuple[NDArray[np.float32 | np.float64], NDArray[np.int64]]: ...
@overload
def nearest(
    queries: Any, points: Any, k: int = 1, *, metric: Metric = ..., **options: Unpack[Options]
) -> tuple[Any, Any]: ...
def synchronize() -> None: ...
def empty_cache() -> None: ...

# The rest is for the package itself.
def connect(hooks: ModuleType, /) -> None: ...
def check_options(**options: Unpack[Options]) -> int: ...
def explain(product: str, /, *arguments: Any, **keywords: Any) -> dict[str, Any]: ...
def check_acceleration(**options: Unpack[Options]) -> None: ...
def replace_loops(**options: Unpack[Options]) -> None: ...
def restore_loops() -> None: ...
def take_tally() -> tuple[list[tuple[Any, ...]], str | None]: ...
def operand(function: str, x: Any, name: str = "x", /, **options: Unpack[Options]) -> _Array: ...
def output(function: str, out: Any, /) -> _Array: ...
def device(function: str, /, **options: Unpack[Options]) -> Device: ...
def empty(
    function: str,
    shape: int | Sequence[int],
    dtype: _TypeLike,
    in_order_of: NDArray[Any] | DeviceArray = ...,
    /,
    **options: Unpack[Options],
) -> DeviceArray: ...
def empty_on_host(model: DeviceArray, /) -> NDArray[Any]: ...
def copy(
    function: str,
    to: NDArray[Any] | DeviceArray,
    source: NDArray[Any] | DeviceArray,
    /,
    **options: Unpack[Options],
) -> None: ...
def conjugate(function: str, in_place: DeviceArray, /) -> None: ...
def quantize(function: str, floats: Any, parts: tuple[Any, ...], /) -> None: ...
def dequantize(function: str, floats: Any, parts: tuple[Any, ...], /) -> None: ...
def gate_gradients(
    function: str, /, *arrays: Any, activation: str | None, **options: Unpack[Options]
) -> None: ...
def grouped_gemm(a: Any, b: Any, offsets: Any, /, **keywords: Any) -> Any: ...
def borrow(
    address: int,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    dtype: DTypeLike,
    read_only: bool,
    owner: object,
    stream: int,
    /,
) -> DeviceArray: ...
def to_dlpack(array: DeviceArray, versioned: bool, is_copy: bool, /) -> object: ...
def from_dlpack(
    capsule: object, lender: object, stream: int | None, read_only: bool, /
) -> NDArray[Any] | DeviceArray: ...
def is_exchange_table(table: object, /) -> bool: ...
def current_work_stream(table: object, device: int, /) -> int: ...
def trust_exchange(
    classes: tuple[type, ...], table: object, is_plain: Callable[[Any], bool], /
) -> None: ...
def stop_releasing() -> None: ...
def memory_use(device: int, /) -> tuple[int, int, int, int, int]: ...
def set_host_limits(cpus: int, memory: int, /) -> None: ...
def in_default_float_mode(function: Callable[[], _Result], /) -> _Result: ...
def gpus() -> tuple[list[tuple[str, int, int, int]], str | None]: ...
def cpu_features() -> str: ...
def kernels() -> list[tuple[str, str, bool, list[str], str, tuple[int, int, int], list[str]]]: ...
def survey(
    product: str, /, *arguments: Any, **keywords: Any
) -> tuple[int, tuple[Any, ...], list[str], Any, list[Any]]: ...
def workload(product: str, /, *arguments: Any, **keywords: Any) -> bytes: ...
def predict(workload: bytes, candidate: Any, rate: float, /) -> float: ...
def fitted(changes: dict[tuple[str, str], float], /) -> dict[tuple[str, str], float]: ...
def set_tuned(entries: list[Any], /) -> list[int]: ...
