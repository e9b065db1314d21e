"""Sound products pass, whoever computes them and whatever the data.

Each source has a quick share by default. With --whole-suites, those that need no GPU alone make
over 10,000 products.
"""

import functools
import zlib

import ml_dtypes
import numpy as np
import pytest
from support.cases import on_gpu
from support.tensor_core import tensor_core

import tcgemm
from tcgemm._namespaces import beside
from tcgemm.testing import assert_gemm_close

QUICK, WHOLE = 48, 1500  # products from each source
MOST_MULTIPLY_ADDS = 1 << 21
HALVES = ["float16", "bfloat16"]
FLOATS = [*HALVES, "float32", "float64"]


def constant(random, shape):
    return np.full(shape, random.choice([0.1, 1 / 3, random.uniform(0.01, 2)]))


def with_outliers(random, shape):
    return random.standard_normal(shape) * np.where(random.random(shape) < 0.002, 100, 0.1)


# Each makes lines along K, which is their last axis.
DATA = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "uniform": lambda random, shape: random.random(shape),
    "offset": lambda random, shape: 1 + random.standard_normal(shape) / 100,
    "constant": constant,
    "constant lines": lambda random, shape: random.random((shape[0], 1)) * np.ones(shape),
    "few values": lambda random, shape: random.choice([0.1, 0.7, -0.3], shape),
    "sorted": lambda random, shape: np.sort(random.standard_normal(shape)),
    "falling": lambda random, shape: -np.sort(-np.exp(random.uniform(-9, 1, shape))),
    "alternating": lambda random, shape: (
        constant(random, shape) * (-1) ** (np.arange(shape[1]) >> random.integers(6))
    ),
    "sparse": lambda random, shape: random.standard_normal(shape) * (random.random(shape) < 0.02),
    "wide-ranging": lambda random, shape: (
        random.standard_normal(shape) * 2 ** random.uniform(-12, 2, shape)
    ),
    "wide lines": lambda random, shape: (
        random.standard_normal(shape) * 2 ** random.uniform(-10, 2, (shape[0], 1))
    ),
    "outliers": with_outliers,
    "softmax": lambda random, shape: np.exp(3 * random.standard_normal(shape) - 10),
}


def in_a_loop(a, b):
    sums = np.zeros((len(a), b.shape[1]), np.float32)
    terms = a.astype(np.float32)[:, :, None] * b.astype(np.float32)
    return np.cumsum(terms, 1)[:, -1] if terms.size else sums


def by_pytorch(device):
    torch = pytest.importorskip("torch")
    place = functools.partial(beside, torch.empty(0, device=device))

    def multiply(a, b, c=None, alpha=1, beta=None):
        return a @ b if c is None else torch.addmm(c, a, b, alpha=alpha, beta=beta)

    return multiply, place


def by_cupy():
    """With no reduction in float16, which is cuBLAS's default, as it is PyTorch's."""
    cupy = pytest.importorskip("cupy")
    from cupy_backends.cuda.libs import cublas

    def multiply(a, b):
        handle, disallow_reduced_precision_reduction = cupy.cuda.device.get_cublas_handle(), 16
        cublas.setMathMode(handle, disallow_reduced_precision_reduction)
        try:
            # A lone dot product would round each term to the operands' type.
            return (cupy.vstack([a, a]) @ b)[:1] if len(a) == b.shape[1] == 1 else a @ b
        finally:
            cublas.setMathMode(handle, 0)

    return multiply, cupy.asarray


def by_triton(precision):
    pytest.importorskip("triton")
    from support.triton_gemm import triton_gemm

    return functools.partial(triton_gemm, precision=precision), by_pytorch("cuda")[1]


def on_host(multiply):
    return lambda: (multiply, np.asarray)


def ours(backend, *options):
    return on_host(functools.partial(tcgemm.gemm, backend=backend)), options


TF32, FP16_SUM = ("float32", {"precision": "tf32"}), ("float16", {"accumulate": "fp16"})
NARROW = [*HALVES, "float8_e4m3fn", "float8_e5m2", TF32, FP16_SUM]
COMPLEX = ["complex64", "complex128"]
# How each multiplies and places its arrays, and its types, some with the options that it takes.
SOURCES = {
    "NumPy": (on_host(np.matmul), ["float16", "float32", "float64", *COMPLEX]),
    "a loop": (on_host(in_a_loop), [*HALVES, "float32"]),
    "a loop, backwards": (on_host(lambda a, b: in_a_loop(a[:, ::-1], b[::-1])), FLOATS[:3]),
    "a model of Turing": (on_host(lambda a, b: tensor_core(a, b, 4, 24)), ["float16"]),
    "PyTorch on the CPU": (functools.partial(by_pytorch, "cpu"), [*FLOATS, *COMPLEX]),
    "cpu": ours("cpu", *NARROW, *FLOATS[2:], *COMPLEX),
    "emulated": ours("emulated", *NARROW),
    "simt": ours("simt", *NARROW, *FLOATS[2:], *COMPLEX),
    "wmma": ours("wmma", *NARROW, "float64", "complex128"),
    "wgmma": ours("wgmma", *NARROW, "float32", "complex64", ("float32", {"precision": "fp16x3"})),
    "PyTorch on the GPU": (functools.partial(by_pytorch, "cuda"), [*FLOATS, *COMPLEX]),
    "CuPy": (by_cupy, ["float16", "float32", "float64", *COMPLEX]),
    "Triton": (functools.partial(by_triton, "ieee"), FLOATS[:3]),
    "Triton's tf32x3": (functools.partial(by_triton, "tf32x3"), ["float32"]),
}
WITH_C = {"PyTorch on the CPU", "PyTorch on the GPU", "cpu", "emulated", "simt", "wmma", "wgmma"}
NAMES = [
    *list(SOURCES)[:7],
    *(on_gpu(name) for name in list(SOURCES)[7:] if name != "wgmma"),
    pytest.param("wgmma", marks=pytest.mark.hopper),
]


def draw(random, kind, shape, dtype):
    values = DATA[kind](random, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * DATA[kind](random, shape)
    return values.astype(getattr(ml_dtypes, dtype, dtype))


@pytest.mark.parametrize("name", NAMES)
def test_sound_products_pass(name, request, set_in_pytorch):
    for dtype in ("fp16", "bf16") if name == "PyTorch on the GPU" else ():
        set_in_pytorch(f"allow_{dtype}_reduced_precision_reduction", False)
    make, types = SOURCES[name]
    multiply, place = make()
    failures = []
    for seed in range(WHOLE if request.config.getoption("--whole-suites") else QUICK):
        random = np.random.default_rng([zlib.crc32(name.encode()), seed])
        chosen = types[seed % len(types)]
        dtype, keywords = (chosen, {}) if isinstance(chosen, str) else chosen
        k = int(2 ** random.uniform(2, 15.01))
        edge = min(int((MOST_MULTIPLY_ADDS / k) ** 0.5), 70)
        m, n = random.integers(1, edge, 2, endpoint=True)
        kinds = random.choice(list(DATA), 2)
        kinds[1] = kinds[seed // len(types) % 2]  # alike in every other round
        a, b = draw(random, kinds[0], (m, k), dtype), draw(random, kinds[1], (n, k), dtype).T
        arrays = [a, np.ascontiguousarray(b)]
        if name in WITH_C and random.random() < 0.3:
            arrays.append(draw(random, kinds[0], (m, n), dtype))
            keywords = keywords | {"alpha": 0.75, "beta": random.choice([1, -0.5, 64]).item()}
        arrays = list(map(place, arrays))
        with np.errstate(all="ignore"):
            actual = multiply(*arrays, **keywords)
        try:
            assert_gemm_close(actual, *arrays, **keywords)
        except AssertionError as error:
            failures.append(f"seed {seed}, {dtype}, {m} x {n} x {k}, {kinds}, {keywords}: {error}")
    assert not failures, "\n".join([f"{len(failures)} false alarms", *failures[:10]])


def test_three_lanes_pass_on_data_of_that_period():
    a = np.cos(2 * np.pi / 3 * np.arange(4098), dtype=np.float32)[None]
    b = np.random.default_rng(0).uniform(3, 4, (4098, 64)).astype(np.float32)
    assert_gemm_close(sum(in_a_loop(a[:, lane::3], b[lane::3]) for lane in range(3)), a, b)


def test_a_product_may_be_rounded_before_c_is_added():
    a, b = np.random.default_rng(0).standard_normal((2, 32, 32)).astype(np.float16)
    c = -(a @ b) * np.float16(0.99)
    assert_gemm_close(a @ b + c, a, b, c)
