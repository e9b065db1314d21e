"""What the stubs promise is what comes back: mypy checks each `assert_type`, pytest each value."""

from typing import Any, Literal, assert_type

import numpy as np
from numpy.typing import NDArray

from tcgemm import DeviceArray, gemm, linear, matmul, nearest, quantize, to_device

# As an alias, this hides its Any from mypy's own test for ambiguous overloads.
Unknown = NDArray[Any]
OfBytes = NDArray[np.int32 | np.int64 | np.uint64]

f64 = np.ones((2, 2))
f16, f32, c64 = f64.astype(np.float16), f64.astype(np.float32), f64.astype(np.complex64)
i8, u8, i16 = f64.astype(np.int8), f64.astype(np.uint8), f64.astype(np.int16)
unknown: Unknown = f64


def test_gemm_has_the_type_of_the_sum() -> None:
    assert assert_type(gemm(f16, f16), NDArray[np.float32]).dtype == np.float32
    assert assert_type(gemm(f16, f32, f64, alpha=2), NDArray[np.float32]).dtype == np.float32
    assert assert_type(gemm(f64, f64, threads=1), NDArray[np.float64]).dtype == np.float64
    assert assert_type(gemm(i8, u8), OfBytes).dtype == np.int32
    assert assert_type(gemm(i16, i16), NDArray[np.int64]).dtype == np.int64
    assert assert_type(gemm(c64, c64), NDArray[np.complex64]).dtype == np.complex64


def test_precision_and_accumulate_change_gemms_type() -> None:
    assert assert_type(gemm(f64, f64, precision="bf16"), NDArray[np.float32]).dtype == np.float32
    assert assert_type(gemm(f64, f16, precision="fp16x3"), NDArray[np.float32]).dtype == np.float32
    assert assert_type(gemm(i16, i16, precision="int8"), OfBytes).dtype == np.int32
    assert assert_type(gemm(f16, f16, accumulate="fp16"), NDArray[np.float16]).dtype == np.float16


def test_matmul_and_linear_keep_the_type() -> None:
    assert assert_type(matmul(i8, i8), NDArray[np.int8]).dtype == np.int8
    assert assert_type(matmul(f16, f16), NDArray[np.float16]).dtype == np.float16
    assert assert_type(matmul(f64, f64, precision="fp16"), NDArray[np.float64]).dtype == np.float64
    assert assert_type(linear(f32, f16, activation="gelu"), NDArray[np.float32]).dtype == np.float32
    assert assert_type(linear(f16, quantize(f32)), NDArray[np.float16]).dtype == np.float16


def test_a_named_type_decides() -> None:
    assert assert_type(gemm(i8, i8, out_dtype=np.int64), NDArray[np.int64]).dtype == np.int64
    assert assert_type(matmul(i8, i8, dtype=i16.dtype), NDArray[np.int16]).dtype == np.int16
    assert assert_type(linear(f32, f32, out_dtype=np.half), NDArray[np.float16]).dtype == np.float16


def test_the_result_lives_with_the_first_operand() -> None:
    placed = to_device(f16)
    assert type(assert_type(gemm(placed, f16, out_dtype=np.float16), DeviceArray)) is DeviceArray
    assert type(assert_type(matmul(placed, f16), DeviceArray)) is DeviceArray
    assert type(assert_type(linear(placed, f16), DeviceArray)) is DeviceArray
    assert type(assert_type(gemm(f16, placed), NDArray[Any])) is np.ndarray
    assert type(assert_type(matmul(f16, placed), NDArray[Any])) is np.ndarray


def test_out_is_returned() -> None:
    on_host: NDArray[np.float64] = np.empty((2, 2))
    placed = to_device(f32)
    assert assert_type(gemm(placed, f16, out=on_host), NDArray[np.float64]) is on_host
    assert assert_type(matmul(f16, f16, on_host), NDArray[np.float64]) is on_host
    assert assert_type(linear(f16, f16, out=placed), DeviceArray) is placed


def where_only_the_values_tell_nothing_is_promised(half: Literal["fp16"] | None) -> None:
    assert_type(gemm(f64, f64, precision=half), NDArray[Any])
    assert_type(gemm(f16, f16, accumulate=half), NDArray[Any])
    assert_type(gemm(f16, f16, out_dtype="float64"), NDArray[Any])
    assert_type(gemm(f32, c64), NDArray[Any])
    assert_type(gemm(unknown, f16), NDArray[Any])
    assert_type(gemm(f16, unknown), NDArray[Any])
    assert_type(matmul(i8, u8), NDArray[Any])
    assert_type(matmul(unknown, f16), NDArray[Any])
    assert_type(matmul(f16, unknown), NDArray[Any])
    assert_type(linear(f16, f16, out_dtype="float32"), Any)
    gemm(f16, f16, precision="fp61")  # type: ignore[call-overload]


def test_nearest_gives_values_and_indices_of_the_queries_kind() -> None:
    values, indices = nearest(f16, f32, 2, metric="dot")
    assert assert_type(values, NDArray[np.float32 | np.float64]).dtype == np.float32
    assert assert_type(indices, NDArray[np.int64]).dtype == np.int64
    assert assert_type(nearest(to_device(f64), f64)[0], DeviceArray).dtype == np.float64
