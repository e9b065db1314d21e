from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal, TypeAlias, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tcgemm._array import DeviceArray
from tcgemm._options import Device, Options

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid"]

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

@overload
def gemm(
    a: DeviceArray,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = None,
    out: DeviceArray | None = None,
    out_dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> DeviceArray: ...
@overload
def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: Any = 1,
    beta: Any = None,
    out: Any = None,
    out_dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Any: ...
@overload
def matmul(
    a: DeviceArray,
    b: Any,
    /,
    out: DeviceArray | None = None,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> DeviceArray: ...
@overload
def matmul(
    a: Any, b: Any, /, out: Any = None, *, dtype: DTypeLike | None = None, **options: Any
) -> Any: ...
@overload
def linear(
    x: DeviceArray,
    weight: Any,
    bias: Any = None,
    *,
    activation: Activation | None = None,
    residual: Any = None,
    out: DeviceArray | None = None,
    out_dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> DeviceArray: ...
@overload
def linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    activation: Activation | None = None,
    residual: Any = None,
    out: Any = None,
    out_dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Any: ...
def synchronize() -> None: ...
def empty_cache() -> None: ...

# The rest is for the package itself.
def connect(hooks: ModuleType, /) -> None: ...
def check_options(**options: Unpack[Options]) -> int: ...
def explain(a: Any, b: Any, c: Any, **gemm_keywords: Any) -> dict[str, Any]: ...
def operand(function: str, x: Any, /, **options: Unpack[Options]) -> NDArray[Any] | DeviceArray: ...
def device(function: str, /, **options: Unpack[Options]) -> Device: ...
def empty(
    function: str,
    shape: int | Sequence[int],
    dtype: DTypeLike,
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
def from_dlpack(capsule: object, stream: int, /) -> NDArray[Any] | DeviceArray: ...
def memory_use(device: int, /) -> tuple[int, int, int, int, int]: ...
def set_pinned_cap(nbytes: int, /) -> int: ...
def gpus() -> tuple[list[tuple[str, int, int, int]], str | None]: ...
def cpu_features() -> str: ...
def kernels() -> list[tuple[str, str, bool, list[str], str, tuple[int, int, int]]]: ...
def survey(
    a: Any, b: Any, c: Any = None, **gemm_keywords: Any
) -> tuple[int, tuple[Any, ...], list[str], Any, list[Any]]: ...
def set_winners(entries: list[Any], /) -> list[int]: ...
