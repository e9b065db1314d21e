"""Products from int8 residues, against exact arithmetic. See docs/internals/residues.md."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest
from support.arrays import in_layout
from support.cases import ALONE, LAYOUTS, PAIRS
from support.layers import assert_layer
from support.reference import assert_same

import tcgemm
from tcgemm.testing import assert_gemm_close

pytestmark = pytest.mark.gpu

TILE = 256  # of the proof
BITS_OF_MODULI = {"float32": 55.71, "float64": 110.30, "complex64": 54.30, "complex128": 111.09}


@dataclass(frozen=True)
class Method:
    kernel: str
    dtype: np.dtype

    def __call__(self, *arrays, **keywords):
        """On the device, where a product is not cut into chunks."""
        arrays = [x if x is None else tcgemm.to_device(x) for x in arrays]
        return np.asarray(tcgemm.gemm(*arrays, backend=self.kernel, **keywords))

    def fallback(self, a, b):
        """At these sizes no GPU chooses residues, so it takes what failing tiles get."""
        return Method("gpu", self.dtype)(a, b)

    def normal(self, *shape, seed=0):
        real, imaginary = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
        return (real + 1j * imaginary if self.dtype.kind == "c" else real).astype(self.dtype)

    def whole_numbers(self, *shape, seed=0):
        return np.round(8 * self.normal(*shape, seed=seed))

    @property
    def roundoff(self):
        return float(np.finfo(self.dtype).eps) / 2


METHODS = [
    pytest.param(Method(kernel.name, np.dtype(name)), id=f"{kernel.name}-{name}")
    for kernel in tcgemm.kernels()
    if kernel.available and "residues" in kernel.name
    for name in (kernel.sum_type, np.result_type(kernel.sum_type, 1j).name)
]


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


def as_integers(x):
    """Python's integers for both parts, and the power of two that they count in."""
    parts = np.stack([x.real, x.imag]).astype("f8")
    fractions, exponents = np.frexp(parts)
    least = int(exponents.min())
    digits = np.ldexp(fractions, 53).astype("i8").astype(object)
    return digits << (exponents - least).astype(object), Fraction(2) ** (least - 53)


def errors(actual, a, b):
    """Each element's distance from the exact product."""
    ((ar, ai), of_a), ((br, bi), of_b), (found, of_found) = map(as_integers, (a, b, actual))
    exact = [ar @ br - ai @ bi, ar @ bi + ai @ br] if a.dtype.kind == "c" else [ar @ br, 0]
    real, imaginary = (found[i] * of_found - exact[i] * (of_a * of_b) for i in (0, 1))
    return np.hypot(real.astype("f8"), imaginary.astype("f8"))


def share_of_bound(method, actual, a, b, most=12):
    """The largest, in some rows and columns that include the first and the last."""
    rows, columns = (np.unique(np.linspace(0, n - 1, most).astype(int)) for n in actual.shape)
    a, b = a[rows], b[:, columns]
    bound = 4 * math.sqrt(len(b)) * method.roundoff * (abs(a).astype("f8") @ abs(b).astype("f8"))
    return (errors(actual[np.ix_(rows, columns)], a, b) / bound).max()


def differing_tiles(x, y):
    rows, columns = np.nonzero(x != y)
    return set(zip((rows // TILE).tolist(), (columns // TILE).tolist(), strict=True))


def step_of(method, norm):
    """To whose multiples a line of that norm is rounded."""
    return 2.0 ** -math.floor((BITS_OF_MODULI[method.dtype.name] - 1.01) / 2 - math.log2(norm))


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 40), (3, 70, 129), (130, 257, 100), (20, 17, 2100), (9, 65, 4300)]
)
def test_normal_data_comes_from_residues(method, m, n, k):
    a, b = method.normal(m, k), method.normal(k, n, seed=1)
    result = method(a, b)
    assert share_of_bound(method, result, a, b) < 0.5 / math.sqrt(k)
    assert m == 1 or differing_tiles(result, method.fallback(a, b))


def test_a_sum_of_rounded_lines_is_exact(method):
    """Each line is on its grid already, so only the sum is rounded, though its terms cancel."""
    a, b = method.normal(12, 300), method.normal(12, 300, seed=1)
    for line in *a, *b:
        step = 2 * step_of(method, np.linalg.norm(line))
        line[...] = np.round(line / step) * step
    result = method(a, b.T)
    assert (errors(result, a, b.T) <= 2 * method.roundoff * abs(result)).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_sums_at_the_ends_of_the_moduli_range(method, sign):
    """Parallel lines have the largest sum that their norms allow. These norms span a binade."""
    a = (np.linspace(1, 2, 250)[:, None] * np.ones(64)).astype(method.dtype)
    a *= 0.6 + 0.8j if method.dtype.kind == "c" else 1
    b = sign * a.conj().T
    np.testing.assert_allclose(method(a, b), a.astype("c16") @ b, rtol=64 * method.roundoff)


@pytest.mark.parametrize("k", [256, 4096])
def test_both_sides_of_the_threshold(method, k):
    """Where one operand is large, the other is just too small to survive rounding, so all errors
    add up. Only a few terms are large in both, and their number decides the proof."""
    shares = {}
    for overlap in np.unique(np.geomspace(1, k // 4, 24).astype(int)):
        is_large = np.stack([np.arange(k) % 2 == 0, np.arange(k) % 2 == 1])
        both = np.linspace(0, k // 2 - 1, overlap).astype(int) * 2
        is_large[1, both] = True
        a, b = (
            np.where(each, 1, 0.499 * step_of(method, math.sqrt(each.sum()))).astype(method.dtype)
            for each in is_large
        )
        a, b = np.tile(a, (2, 1)), np.tile(b, (2, 1)).T
        result = method(a, b)
        if differing_tiles(result, method.fallback(a, b)):
            assert (result == overlap).all()  # all the small terms are lost
            shares[overlap] = share_of_bound(method, result, a, b)
    assert 1 not in shares
    assert max(shares) > k // 16
    assert (0.4 if k == 256 else 0.1) < max(shares.values()) <= 1


@pytest.mark.parametrize("spread", [0, 0.5, 1, 1.5, 2, 3, 6])
def test_heavy_tails_are_proven_or_left_alone(method, spread):
    a, b = (
        method.normal(*shape) * np.exp(spread * method.normal(*shape, seed=1).real)
        for shape in ((12, 500), (500, 11))
    )
    result = method(a, b)
    is_proven = bool(differing_tiles(result, method.fallback(a, b)))
    assert not is_proven or share_of_bound(method, result, a, b) <= 1
    assert_gemm_close(result, a, b)
    assert is_proven == (spread < 1) or 1 <= spread <= 3


@pytest.mark.parametrize("k", [600, 2048, 6200])
@pytest.mark.parametrize("kind", ["uniform", "rectified"])
def test_everyday_data_is_proven_at_any_scale(method, kind, k):
    """A line's rounding is twice as coarse at one end of a binade as at the other."""
    a, b = method.normal(16, k), method.normal(k, 16, seed=1)
    if kind == "rectified":
        a, b = (np.where(x.real > 0, x, 0) for x in (a, b))
    else:
        a *= np.linspace(0, 1, k) / abs(a)
    scales = np.exp2(np.arange(16) / 16)
    a, b = (a * scales[:, None]).astype(method.dtype), (b * scales).astype(method.dtype)
    assert differing_tiles(method(a, b), method.fallback(a, b))


def test_lines_of_any_size_and_of_zeros_are_proven(method):
    a, b = method.normal(40, 200), method.normal(200, 30, seed=1)
    a[3] = b[:, 4] = 0
    reach = 30 if method.roundoff > 1e-10 else 400
    rows, columns = (np.exp2(np.linspace(-reach, reach, n).round()) for n in (40, 30))
    scaled = method((a * rows[:, None]).astype(a.dtype), (b * columns).astype(a.dtype))
    assert_same(scaled, (method(a, b) * np.outer(rows, columns)).astype(a.dtype))
    assert differing_tiles(method(a, b), method.fallback(a, b))


def test_a_product_with_a_permutation_is_exact(method):
    """Such values would pass a proof that counted on all of K."""
    x = 1 + method.normal(70, 90) / 16
    order = np.random.default_rng(0).permutation(90)
    for columns in np.arange(90), order:
        eye = np.eye(90, dtype=x.dtype)[:, columns]
        assert_same(method(x, eye), x[:, columns])
        assert_same(method(eye.T, x.T), x.T[columns])


@pytest.mark.parametrize("kind", ["graded", "triangular", "subnormal", "underflow", "overflow"])
def test_hard_data_gives_the_fallbacks_bits(method, kind):
    a, b, limits = method.normal(90, 90), method.normal(90, 90, seed=1), np.finfo(method.dtype)
    grades = np.logspace(-9, 9, 90).astype(limits.dtype)
    a, b = {
        "graded": lambda: (a * grades, b / grades[:, None]),
        "triangular": lambda: (np.triu(a), np.triu(b)),
        "subnormal": lambda: (a * (limits.tiny / 64), b),
        "underflow": lambda: (a * np.sqrt(limits.tiny / 64), b * np.sqrt(limits.tiny / 64)),
        "overflow": lambda: (a * np.sqrt(limits.max / 64), b * np.sqrt(limits.max / 64)),
    }[kind]()
    assert_same(method(a, b), method.fallback(a, b))


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_a_value_that_is_not_finite_reaches_its_row_even_through_zeros(method, value):
    a, b = method.whole_numbers(3 * TILE + 5, 40), method.whole_numbers(40, 9)
    a[TILE + 1, 7], b[:, 2] = value, 0
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(axis=1)
    result = method(a, b)
    assert_same(np.isfinite(result), np.isfinite(expected))
    if method.dtype.kind != "c":
        assert_same(result, expected)


@pytest.mark.large
@pytest.mark.parametrize("layout", ["CC", "FF"])
def test_only_the_tiles_that_fail_fall_back(method, layout):
    a, b = method.normal(7 * TILE + 20, 48), method.normal(48, 7 * TILE + 70, seed=1)
    clean = method(a, b)
    a[TILE + 9, 1:] = b[1:, -1] = 0
    a, b = in_layout(a, layout[0]), in_layout(b, layout[1])
    result = method(a, b, out=tcgemm.to_device(in_layout(np.empty_like(clean), layout[0])))
    proven = {(row, column) for row in range(8) for column in range(7) if row != 1}
    assert differing_tiles(result, method.fallback(a, b)) == proven
    assert not differing_tiles(result, clean) & proven


@pytest.mark.parametrize("transposed", [False, True])
def test_residues_need_three_tiles_in_four(method, transposed):
    a, b = method.normal(4 * TILE, 64), method.normal(64, 20, seed=1)
    for failing, proven in (2 * TILE, {0, 1, 3}), (0, set()):
        a[failing, 1:] = 0
        x, y = (b.T, a.T) if transposed else (a, b)
        tiles = differing_tiles(method(x, y), method.fallback(x, y))
        assert {tile[transposed] for tile in tiles} == proven


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_changes_no_bit(method, layout):
    a, b = method.normal(45, 301), method.normal(301, 83, seed=1)
    expected = method(a, b)
    x, y = (tcgemm.to_device(in_layout(*pair)) for pair in zip((a, b), layout, strict=True))
    assert_same(method(x, y), expected)
    assert_same(method(x, y, out=tcgemm.to_device(in_layout(0 * expected, "F"))), expected)
    assert_same(method(x[::-2], y[:, 1::3]), expected[::-2, 1::3])


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("fails", [False, True])
def test_alpha_beta_and_c(method, in_place, fails):
    a, b, c = (
        method.whole_numbers(*shape) for shape in ((3 * TILE + 9, 40), (40, 300), (777, 300))
    )
    a[TILE, 1:] *= not fails
    alpha, beta = (2 - 1j, 0.5j) if method.dtype.kind == "c" else (2, -0.5)
    x, y, z = map(tcgemm.to_device, (a, b, c))
    result = method(x, y, z, alpha=alpha, beta=beta, out=z if in_place else None)
    assert_same(result, alpha * (a @ b) + beta * c)


def test_other_types_of_operand_and_result(method):
    if method.dtype.kind == "c":
        pytest.skip("a complex operand has no narrower type beside it")
    a, b = method.whole_numbers(33, 50), method.whole_numbers(50, 21)
    assert_same(method(a.astype("f2"), b), a @ b)
    for name in "f2", "f4", "f8", "c16":
        assert_same(method(a, b, out_dtype=name), (a @ b).astype(name))


def test_a_layer(method):
    if method.dtype.kind == "c":
        pytest.skip("a layer is real")
    x, weight, bias = method.normal(37, 90), method.normal(75, 90, seed=1), method.normal(75)
    terms = {"activation": "gelu", "residual": method.normal(37, 75)}
    y = tcgemm.linear(x, weight, bias, **terms, backend=method.kernel)
    assert_layer(y, x, weight, bias, **terms)


@pytest.mark.parametrize(
    ("of_a", "of_b"), [((3,), (3,)), ((), (2,)), ((2, 1), (3,)), ((2, 1, 2, 1), (2, 1, 2))], ids=str
)
def test_batches(method, of_a, of_b):
    a, b = method.normal(*of_a, 9, 70), method.normal(*of_b, 70, 11, seed=1)
    result = method(a, b)
    a, b = (np.broadcast_to(x, result.shape[:-2] + x.shape[-2:]) for x in (a, b))
    for index in np.ndindex(result.shape[:-2]):
        assert_same(result[index], method(a[index], b[index]))


def test_repeated_lines_and_an_empty_k(method):
    a, b = method.whole_numbers(1, 50), method.whole_numbers(50, 21)
    rows = np.broadcast_to(a, (30, 50))
    assert_same(tcgemm.gemm(rows, b, backend=method.kernel), rows @ b)
    assert_same(method(b.T[:, :0], b[:0]), np.zeros((21, 21), b.dtype))


def test_a_k_that_int32_cannot_sum(method):
    """The same residue in every term would take one slice's sum past 32 bits."""
    k = 600_000
    a = np.ones((5, k), method.dtype) * np.arange(1, 6, dtype="f4")[:, None] * 0.7
    b = np.ones((k, 6), method.dtype) * np.arange(1, 7, dtype="f4") * 0.9
    on_device = [tcgemm.to_device(x) for x in (a, b)]
    assert tcgemm.explain(*on_device, backend=method.kernel).splits > 4
    expected = k * np.outer(a[:, 0].astype("c16"), b[0])
    np.testing.assert_allclose(method(*on_device), expected, rtol=math.sqrt(k) * method.roundoff)
    a, b = method.normal(2, k // 4), method.normal(k // 4, 2, seed=1)
    result = method(tcgemm.to_device(a), tcgemm.to_device(b))
    assert share_of_bound(method, result, a, b) < 0.5 / math.sqrt(k // 4)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("has_c", [False, True])
def test_a_symmetric_product_is_exactly_symmetric(method, fails, has_c):
    host = method.normal(2 * TILE + 30, 48)
    if fails:  # two rows that do not overlap, so their tile fails on both sides of the diagonal
        host[TILE + 1, :24] = host[2 * TILE + 1, 24:] = 0
    x = tcgemm.to_device(host)
    c = tcgemm.to_device(np.ones((len(host), len(host)), host.dtype)) if has_c else None
    result = method(x, x.T, c)
    assert_same(result, result.T)
    assert_same(result[:TILE, :TILE], method(host[:TILE], host[:TILE].T.copy()) + has_c)
    np.testing.assert_allclose(result, host @ host.T + has_c, atol=4000 * method.roundoff)


@pytest.mark.parametrize("cluster", [ALONE, *PAIRS], ids=str)
@pytest.mark.parametrize("slices", [1, 3])
def test_a_partition_changes_no_bit(method, cluster, slices):
    if cluster != ALONE and not method.kernel.startswith("wgmma"):
        pytest.skip("only Hopper has clusters")
    a, b = method.normal(3 * TILE + 140, 400), method.normal(400, 90, seed=1)
    a[5, 1:] = 0
    assert_same(method(a, b, _partition=(cluster, slices)), method(a, b))


@pytest.mark.parametrize("fails", ["nowhere", "at first", "at last"])
def test_chunks_within_a_memory_limit(method, fails):
    """Later chunks use what the first made of b, whichever way that one went."""
    a, b = method.whole_numbers(1500, 128), method.whole_numbers(128, 140)
    a[{"nowhere": [], "at first": [0], "at last": [-1]}[fails], 1:] = 0
    limit = a.nbytes * 3
    plan = tcgemm.explain(a, b, backend=method.kernel, memory_limit=limit)
    assert (plan.kernel, plan.tiles > 2, plan.workspace <= limit) == (method.kernel, True, True)
    assert_same(tcgemm.gemm(a, b, backend=method.kernel, memory_limit=limit), a @ b)


def test_it_refuses_to_be_reproducible(method):
    with pytest.raises(TypeError, match="reproducibly"):
        method(method.normal(9, 9), method.normal(9, 9), reproducible=True)


@pytest.mark.hopper
def test_a_captured_graph_follows_the_data_of_each_replay(method):
    torch = pytest.importorskip("torch")
    a, b = method.normal(4 * TILE, 64), method.normal(64, 80, seed=1)
    tensors = [torch.from_numpy(x).cuda() for x in (a, b, a @ b)]
    x, y, out = map(tcgemm.to_device, tensors)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    keywords = {"out": out, "backend": method.kernel, "stream": stream.cuda_stream}
    torch.cuda.synchronize()
    tcgemm.gemm(x, y, **keywords)
    with torch.cuda.graph(graph, stream=stream):
        tcgemm.gemm(x, y, **keywords)
    for failing in [0], [0, TILE], []:
        changed = a.copy()
        changed[failing, 1:] = 0
        tensors[0].copy_(torch.from_numpy(changed))
        graph.replay()
        assert_same(tensors[2].cpu().numpy(), method(changed, b))


@pytest.mark.hopper
@pytest.mark.large
@pytest.mark.parametrize("dtype", BITS_OF_MODULI)
def test_a_large_product_uses_residues_by_default_and_is_right_in_every_tile(dtype):
    method = Method("auto", np.dtype(dtype))
    a, b = method.normal(7200, 7000), method.normal(7000, 7100, seed=1)
    a[[700, 5000], 1:] = b[1:, 3000] = 0
    x, y = map(tcgemm.to_device, (a, b))
    assert "residues" in tcgemm.explain(x, y).kernel
    result, today = method(x, y), method(x, y, reproducible=True)
    assert abs(result - today).max() < 1e5 * method.roundoff
    assert share_of_bound(method, result, a, b, most=5) < 0.1
    streamed = tcgemm.gemm(a, b, backend=tcgemm.explain(x, y).kernel)
    assert abs(streamed - today).max() < 1e5 * method.roundoff
