"""The faults that the checker catches, at which K, and the cause that it names."""

import ml_dtypes
import numpy as np
import pytest
from support import ROOT
from support.arrays import operands, rounded_to_tf32, sample

import tcgemm
from tcgemm.testing import _verdict, assert_gemm_close

DEPTHS = (256, 1024, 4096, 8192, 16384, 32768)
SIZE, ROW = 32, 5
E4M3 = ml_dtypes.float8_e4m3fn


def complaint(*arguments, **keywords):
    """Empty if there is none."""
    try:
        assert_gemm_close(*arguments, **keywords)
    except AssertionError as error:
        return str(error)
    return ""


def summed_in(dtype, a, b, step=16):
    sums = np.zeros((len(a), b.shape[1]))
    for start in range(0, len(b), step):
        sums = (sums + a[:, start : start + step] @ b[start : start + step]).astype(dtype)
    return sums.astype(np.float64)


def in_one_row(a, b, factor):
    """The term's factor in `a` is the least that is at least 1."""
    index = np.argmin(np.where(abs(a[ROW]) >= 1, abs(a[ROW]), np.inf))
    change = np.zeros((len(a), b.shape[1]))
    change[ROW] = factor * a[ROW, index] * b[index]
    return a @ b + change


# Each gives a wrong a @ b + c from float64 copies, and has the cause that should be named.
FAULTS = {
    "the last term dropped": (lambda a, b, c: a[:, :-1] @ b[:-1] + c, "the last 1 of K's"),
    "a term doubled": (lambda a, b, c: a @ b + a[:, 77:78] @ b[77:78] + c, "term 77 of K's"),
    "a term dropped in one row": (lambda a, b, c: in_one_row(a, b, -1) + c, "is missing"),
    "a term doubled in one row": (lambda a, b, c: in_one_row(a, b, 1) + c, "is counted twice"),
    "`c` ignored": (lambda a, b, c: a @ b, "c is ignored"),
    "undeclared tf32": (
        lambda a, b, c: np.float64(rounded_to_tf32(a)) @ rounded_to_tf32(b) + c,
        "as if rounded to tf32",
    ),
    "a float16 accumulator": (lambda a, b, c: summed_in("f2", a, b) + c, "as if summed in float16"),
    "a bfloat16 accumulator": (
        lambda a, b, c: summed_in("bfloat16", a, b) + c,
        "as if summed in bfloat16",
    ),
}
# The operands' type and the result's.
COLUMNS = {
    "float32": ("float32", "float32"),
    "float16": ("float16", "float16"),
    "bfloat16": ("bfloat16", "bfloat16"),
    "float8 to float32": (E4M3, "float32"),
    "float8 to bfloat16": (E4M3, "bfloat16"),
}


def complaint_about(fault, column, k):
    dtype, result_type = COLUMNS[column]
    arrays = *operands(SIZE, SIZE, k, dtype), sample((SIZE, SIZE), result_type, seed=3)
    actual = FAULTS[fault][0](*(x.astype(np.float64) for x in arrays))
    return complaint(actual.astype(result_type), *arrays)


def cell(fault, column):
    if "tf32" in fault and column != "float32":  # which tf32 holds exactly
        return ""
    caught = [k for k in DEPTHS if complaint_about(fault, column, k)]
    assert not caught or caught == [k for k in DEPTHS if caught[0] <= k <= caught[-1]]
    return "no" if not caught else "all" if len(caught) == 6 else f"{caught[0]:,} to {caught[-1]:,}"


@pytest.mark.parametrize("fault", FAULTS)
def test_the_manuals_table(fault, monkeypatch):
    monkeypatch.setattr(_verdict, "likely_cause", lambda *_: None)  # which takes most of the time
    cells = [cell(fault, column) for column in COLUMNS]
    assert all(each in ("all", "") for each in cells[:3])
    row = f"| {fault} | {' | '.join(cells)} |".replace("|  |", "| |").replace("|  |", "| |")
    assert row in (ROOT / "docs/guide/verification.md").read_text(encoding="utf-8"), row


@pytest.mark.parametrize("k", [256, 14337])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_is_named(fault, k):
    for column in ["float32"] if "tf32" in fault else ["float32", "float16", "bfloat16"]:
        if (fault, column, k) != ("a float16 accumulator", "bfloat16", 256):  # it barely shows
            assert FAULTS[fault][1] in complaint_about(fault, column, k)


def test_the_worst_case_alone_is_blind_at_a_long_k():
    a, b = operands(16, 16, 14337)
    short = tcgemm.gemm(a[:, :-1], b[:-1], backend="emulated")
    assert_gemm_close(short, a, b, worst_case=True)
    lines = complaint(short, a, b).splitlines()
    assert lines[0].endswith("everywhere")
    assert lines[2] == "likely cause: the last 1 of K's 14,337 terms is missing"


@pytest.mark.parametrize(
    ("region", "pattern"),
    [
        (np.s_[200], "row 200"),
        (np.s_[:, 3], "column 3"),
        (np.s_[64:80, 16:32], "one tile, rows 64 to 79 and columns 16 to 31"),
        (np.s_[7, 9], "one element"),
    ],
)
def test_a_small_error_in_one_place_of_a_large_result(region, pattern):
    a, b = operands(256, 256, 4096, np.float32)
    a[:100] *= 1000  # their sound errors are far larger than the fault
    a[64:80] /= 1000
    a[7] /= 1000
    actual = a @ b
    actual[region] += 0.05
    assert_gemm_close(actual, a, b, worst_case=True)
    message = complaint(actual, a, b)
    assert message.splitlines()[0].endswith(pattern)
    assert "likely cause" not in message


A, B = operands(40, 40, 40, np.float32)
C = sample((40, 40), np.float32, seed=3)
Z, W = operands(9, 9, 40, np.complex64)
INTEGERS = operands(9, 9, 100, np.int8)


@pytest.mark.parametrize(
    ("actual", "arguments", "keywords", "cause"),
    [
        (A @ B.T, (A, B), {}, "as if b were transposed"),
        (A @ B[:, :20].reshape(20, 40).T, (A, B[:, :20]), {}, "as if b were transposed"),
        (A.T @ B, (A, B), {}, "as if a were transposed"),
        ((A @ B).T, (A, B), {}, "as if the result were transposed"),
        (A[:, 3:] @ B[3:], (A, B), {}, "the first 3 of K's 40 terms are missing"),
        (A @ B + A[:, 8:16] @ B[8:16], (A, B), {}, "terms 8 to 15 of K's 40 are counted twice"),
        (2 * A @ B, (A, B), {}, "every term is counted twice"),
        (0 * C, (A, B), {}, "no term is summed"),
        (A @ B + C, (A, B, C), {"beta": 0.5}, "beta is ignored, as if it were 1"),
        (A @ B + C, (A, B, C), {"alpha": 2}, "alpha is ignored"),
        (2 * (A @ B + C), (A, B, C), {"alpha": 2}, "as if alpha applied to c too"),
        (np.float32(np.float16(A @ B)), (A, B), {}, "as if rounded to float16"),
        (A.astype("bfloat16") @ B.astype("bfloat16"), (A, B), {}, "as if rounded to bf16"),
        (np.float64(A @ B), (np.float64(A), np.float64(B)), {}, ""),
        (Z @ W.conj(), (Z, W), {}, "as if b were conjugated"),
        (A[:, :-1] @ B[:-1, 0], (A, B[:, 0]), {}, "the last 1 of K's 40 terms is missing"),
        (tcgemm.gemm(INTEGERS[0][:, :96], INTEGERS[1][:96]), INTEGERS, {}, "the last 4 of K's 100"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_other_causes(actual, arguments, keywords, cause):
    message = complaint(actual, *arguments, **keywords)
    assert f"\nlikely cause: {cause}" in message if cause else "off by" in message


def test_noise_gets_no_cause():
    for seed in range(20):
        noise = sample(C.shape, np.float32, seed) * 10.0 ** (seed % 5 - 3)
        noise[seed % 4 :] *= seed % 4 == 0
        message = complaint(A @ B + noise, A, B)
        assert "off by" in message
        assert "likely cause" not in message
