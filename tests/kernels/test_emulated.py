"""backend="emulated" against sums recorded on Hopper cards, and against one that is at hand.

data/hopper_sums.npz is from an H200. data/hopper_hard_sums.npz has the bits of `hard_operands`, and
of their products by backend="wgmma" with reproducible=True on an H100.
"""

import itertools

import numpy as np
import pytest
from support import ROOT
from support.arrays import in_layout, operands, sample
from support.cases import LAYOUTS
from support.hard_operands import INSTRUCTIONS, bits, hard_operands, hard_rows
from support.reference import assert_same
from support.tensor_core import FLOAT8_CORE, tensor_core

import tcgemm

pytestmark = pytest.mark.filterwarnings("ignore:.*overflow")

RESULT_TYPES = ["float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]


def emulated(*arrays, **keywords):
    return tcgemm.gemm(*arrays, backend="emulated", **keywords)


def recorded(file, name):
    with np.load(ROOT / "tests/data" / file) as sums:
        return {key.removeprefix(f"{name}_"): sums[key] for key in sums if key.startswith(name)}


def assert_as_on_hopper(*arrays, place=np.asarray, **keywords):
    real = tcgemm.gemm(*map(place, arrays), backend="wgmma", reproducible=True, **keywords)
    assert_same(bits(emulated(*arrays, **keywords)), bits(real))


@pytest.mark.parametrize("data", ["normal", "uniform", "wide"])
@pytest.mark.parametrize("name", ["fp16", "fp16_sum16", "bf16", "tf32"])
def test_recorded_sums(name, data):
    dtype, _, keywords = INSTRUCTIONS[name]
    sums = recorded("hopper_sums.npz", f"{name[:4]}_{data}")
    result = emulated(sums["a"].astype(dtype), sums["b"].astype(dtype), **keywords)
    assert_same(bits(result), bits(sums["out_fp16_sum" if name == "fp16_sum16" else "out"]))


@pytest.mark.parametrize("data", ["normal", "uniform", "wide"])
def test_recorded_float8_sums(data):
    """These stayed in the tensor cores for all 256 terms, so a model has to stand in between."""
    sums = recorded("hopper_sums.npz", f"fp8_{data}")
    a, b = (sums[name].astype("float8_e4m3fn") for name in "ab")
    assert_same(tensor_core(a, b, **FLOAT8_CORE | {"run": None}), sums["out"])
    assert_same(emulated(a, b), tensor_core(a, b, **FLOAT8_CORE))


@pytest.mark.parametrize("k", ["whole", "ragged"])
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_recorded_hard_sums(name, k):
    a_type, b_type, keywords = INSTRUCTIONS[name]
    sums = recorded("hopper_hard_sums.npz", f"{name}_{k}")
    result = emulated(sums["a"].view(a_type), sums["b"].view(b_type), **keywords)
    assert_same(bits(result), sums["out"])


@pytest.mark.parametrize("where", ["emulated", pytest.param("wgmma", marks=pytest.mark.hopper)])
@pytest.mark.parametrize(
    ("dtype", "a", "b", "expected"),
    [
        # Each term is chopped to 25 fraction bits, and the total to 23.
        ("float16", [1] + [2**-13] * 4, [1] + [2**-12] * 4, 1 + 2**-23),
        ("float16", [1] + [2**-13] * 8, [1] + [2**-13] * 8, 1),
        ("float16", [1, 2**-13], [1, -(2**-12)], 1 - 2**-24),
        # Alignment stops at 2^-133, and a zero has no sign.
        ("bfloat16", [2**-75, 2**-79], [2**-74, -(2**-80)], 2**-149),
        ("bfloat16", [2**-75, 2**-79], [2**-74, -(2**-79)], 0),
        ("bfloat16", [0] * 63 + [-(2**-75)], [2**-75] * 64, 0),
        # Only a group's total can overflow.
        ("bfloat16", [2**100, 2**100], [2**100, -(2**100)], 0),
        ("bfloat16", [2**64], [2**64], np.inf),
        # Float8 keeps 13 bits, and starts afresh after 128 terms.
        ("float8_e4m3fn", [256] + [0] * 126 + [1], [256] + [0] * 126 + [1], 65536),
        ("float8_e4m3fn", [256] + [0] * 127 + [1], [256] + [0] * 127 + [1], 65537),
    ],
)
def test_each_rule_of_the_model(where, dtype, a, b, expected):
    a, b = (np.array(x, np.float64).astype(dtype) for x in (a, b))
    result = tcgemm.gemm(a, b, backend=where, reproducible=True)
    assert_same(bits(result), bits(np.float32(expected)))


def test_each_result_type_has_the_gpus_nan():
    a, c = np.float16([[np.inf], [1]]), np.float32([[0], [-np.nan]])
    for dtype in RESULT_TYPES[:-1]:
        result = bits(emulated(a, np.float16([[0]]), c, alpha=-1, out_dtype=dtype))
        assert (result == 2 ** (8 * result.itemsize - 1) - 1).all()


@pytest.mark.parametrize(
    ("a_type", "b_type", "kernel"),
    [
        ("bool", "float8_e5m2", "fp8"),
        ("int8", "float8_e4m3fn", "f16"),
        ("float8_e5m2", "bfloat16", "bf16"),
        ("float16", "bfloat16", "tf32"),
        ("uint8", "int8", "i8"),
    ],
)
def test_mixed_operands_take_the_narrowest_instruction(a_type, b_type, kernel):
    a, b = sample((3, 4), a_type), sample((4, 5), b_type)
    assert tcgemm.explain(a, b, backend="emulated").kernel == f"emulated_{kernel}"


def test_bytes_wrap_in_int32_and_are_exact_otherwise():
    a = np.full(131072, -128, np.int8)
    assert emulated(a, a, out_dtype=np.int32) == -(2**31)
    assert emulated(a, a, out_dtype=np.int64) == emulated(a, a, out_dtype=np.float32) == 2**31


def test_it_is_used_only_when_named_and_takes_only_what_tensor_cores_do():
    assert tcgemm.explain(*operands(9, 9, 9), device="cpu").backend == "cpu"
    with pytest.raises(TypeError, match=r"backend='emulated' cannot multiply float32.*precision"):
        emulated(*operands(9, 9, 9, np.float32))


@pytest.mark.hopper
@pytest.mark.large
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_thirteen_million_hard_sums_of_each_instruction(name):
    """That is over 10^8 in all."""
    a_type, b_type, keywords = INSTRUCTIONS[name]
    step = 128 // np.dtype(a_type).itemsize
    depths = (3, step // 4 + 1, step, 2 * step + 11)
    places = [np.asarray, tcgemm.to_device] * 2
    for k, layout, place in zip(depths, LAYOUTS, places, strict=True):
        a, b = hard_operands(1801, 1808, k, a_type, b_type, seed=k)
        a, b = in_layout(a, layout[0]), in_layout(b, layout[1])
        assert_as_on_hopper(a, b, place=place, **keywords)


@pytest.mark.hopper
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_long_sums(name):
    a_type, b_type, keywords = INSTRUCTIONS[name]
    assert_as_on_hopper(sample((40, 20011), a_type, 1), sample((20011, 50), b_type, 2), **keywords)
    assert_as_on_hopper(*hard_operands(130, 140, 1100, a_type, b_type), **keywords)


@pytest.mark.hopper
@pytest.mark.parametrize("out_dtype", RESULT_TYPES)
@pytest.mark.parametrize("name", [*INSTRUCTIONS, "int8"])
def test_alpha_beta_c_and_the_last_rounding(name, out_dtype):
    *types, keywords = INSTRUCTIONS.get(name, ({},))
    a, b = hard_operands(200, 136, 50, *types) if types else operands(200, 136, 3000, name)
    c_type = np.dtype(np.float32 if out_dtype == "float64" else out_dtype)
    c = hard_rows(np.random.default_rng(1), 200, 136, c_type)
    assert_as_on_hopper(a, b, out_dtype=out_dtype, **keywords)
    assert_as_on_hopper(a, b, alpha=-1e-3, out_dtype=out_dtype, **keywords)
    assert_as_on_hopper(a, b, c, alpha=1.7, beta=-0.3, out_dtype=out_dtype, **keywords)


@pytest.mark.hopper
def test_every_pairing_of_operand_types():
    narrow = ["bool", "int8", "uint8", *RESULT_TYPES[:4]]
    for a_type, b_type in itertools.product(narrow, repeat=2):
        a, b, c = sample((70, 300), a_type, 1), sample((300, 90), b_type, 2), sample(90, np.int8)
        assert_as_on_hopper(a, b, c, alpha=3, beta=-2)
