"""What `tune` takes, and what later products make of its winner."""

import numpy as np
import pytest
from support.arrays import in_layout, operands, sample
from support.cases import ALONE, LAYOUTS
from support.layers import make_weight, steps_of
from support.processes import run_script
from support.reference import assert_same
from support.tuning import SHAPE, TUNED, entries_of, restart

import tcgemm
from tcgemm._tune import trial
from tcgemm._tune.trial import Trial

gpu = pytest.mark.gpu


@gpu
@pytest.mark.parametrize("dtype", ["f2", "i1", "f4", "i4", "c8"])
def test_ranks_every_back_end_and_later_calls_take_the_fastest(dtype, store):
    a, b = map(tcgemm.to_device, operands(*SHAPE, dtype))
    before, calls = tcgemm.explain(a, b), []
    tuning = tcgemm.tune(a, b, progress=lambda *counts: calls.append(counts))
    assert len({each.kernel.partition("_")[0] for each in tuning.ranking}) > 1
    assert (tuning.untuned.kernel, tuning.untuned.cluster) == (before.kernel, before.cluster)
    assert 0 < tuning.winner.seconds <= tuning.untuned.seconds
    assert not any("fp16x3" in each.kernel for each in tuning.ranking)
    assert calls == sorted(calls)
    assert calls[-1][0] == calls[-1][1]

    plan, tuned = tcgemm.explain(a, b), tuning.winner
    assert (plan.reason, plan.kernel, plan.cluster) == (TUNED, tuned.kernel, tuned.cluster)
    assert plan.splits == tuned.planes * tuned.cluster[2]
    tcgemm.testing.assert_gemm_close(tcgemm.gemm(a, b), a, b)
    assert tuning.path == store
    for shown in (repr(tuning), tuning._repr_html_()):
        assert all(text in shown for text in (tuned.kernel, "untuned", str(store)))


@gpu
@pytest.mark.parametrize(
    ("shapes", "dtype", "keywords"),
    [
        ([(40,), (40,)], "f2", {}),
        ([(40,), (3, 40, 9), (9,)], "f2", {"beta": 2}),
        ([(5, 30, 40), (40,), (5, 1)], "f2", {}),
        ([(2, 1, 30, 40), (3, 40, 50), (30, 1)], "f2", {"alpha": 0.5, "out_dtype": "f2"}),
        ([(30, 40), (40, 50), ()], "i1", {"alpha": 0.5, "out_dtype": "f4"}),
        ([(30, 40), (40, 9)], "f2", {"out_dtype": "f8"}),
        ([(30, 40), (40, 9)], "f2", {"out_dtype": "f8", "backend": "wmma"}),
        ([(30, 40), (40, 9), (30, 9)], "i1", {"out_dtype": "i1", "beta": -3}),
        ([(30, 40), (40, 9)], "f2", {"accumulate": "fp16"}),
        ([(30, 40), (40, 9)], ">f4", {"precision": "fp16x3", "memory_limit": 1 << 20}),
        ([(30, 40), (40, 9)], "float8_e4m3fn", {}),
        ([(30, 40), (40, 9)], "?", {"precision": "int8"}),
        ([(30, 40), (40, 9)], "f4", {"precision": "bf16", "out": np.empty((30, 9), "f4", "F")}),
    ],
)
def test_takes_what_gemm_takes(shapes, dtype, keywords, rigged):
    arrays = [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    with tcgemm.options(backend="gpu"):
        tcgemm.tune(*arrays, **keywords)
        assert tcgemm.explain(*arrays, **keywords).reason == TUNED


@gpu
@pytest.mark.parametrize(
    ("shapes", "dtype", "keywords"),
    [
        ([(40,), (40,)], "f2", {}),
        ([(2, 1, 30, 40), (3, 40, 9)], "i1", {}),
        ([(30, 40), (40, 9)], "?", {}),
        ([(30, 40), (40, 9)], "i1", {"dtype": "f4"}),
        ([(30, 40), (40, 9)], "f8", {"dtype": "f2"}),
        ([(30, 40), (40, 9)], "f4", {"precision": "bf16"}),
        ([(30, 40), (40, 9), (2, 30, 9)], "f2", {}),
        ([(30, 40), (40, 9)], "f2", {"out": (np.empty((30, 9), "f8", "F"),)}),
    ],
)
def test_takes_what_matmul_takes(shapes, dtype, keywords, rigged):
    arrays = [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    with tcgemm.options(backend="gpu"):
        tcgemm.tune(tcgemm.matmul, *arrays, **keywords)
        assert tcgemm.explain(tcgemm.matmul, *arrays, **keywords).reason == TUNED


@gpu
@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "i8"])
def test_matmul_with_int8_operands_keeps_its_results_type(dtype, rigged):
    a, b = (abs(x // 2).astype(dtype) for x in operands(30, 9, 40, "i1"))
    with tcgemm.options(backend="gpu", precision="int8"):
        tcgemm.tune(tcgemm.matmul, a, b)
        assert tcgemm.explain(tcgemm.matmul, a, b).reason == TUNED


WEIGHT = sample((24, 40), "f4", seed=2)
WHOLE_LAYER = {"bias": sample(24), "activation": "gelu", "residual": sample((30, 24), seed=3)}


@gpu
@pytest.mark.parametrize(
    ("shape", "dtype", "weight", "keywords"),
    [
        ((40,), "f2", WEIGHT.astype("f2"), {"bias": sample((1, 1, 24))}),
        ((2, 30, 40), "f4", WEIGHT.astype("f2"), WHOLE_LAYER),
        ((30, 40), "f4", WEIGHT, WHOLE_LAYER),
        ((30, 40), "f4", WEIGHT, {"precision": "tf32", "residual": 0.5}),
        ((30, 40), "f2", WEIGHT.astype("f2"), {"accumulate": "fp16", "activation": "tanh"}),
        ((30, 40), "f2", WEIGHT.astype("f2"), WHOLE_LAYER | {"out": np.empty((30, 24), "f4", "F")}),
        ((30, 40), "bfloat16", tcgemm.quantize(WEIGHT, axis=None), {}),
        ((2, 30, 40), "f4", tcgemm.quantize(WEIGHT), WHOLE_LAYER | {"precision": "int8"}),
        ((30, 40), "f2", tcgemm.quantize(WEIGHT, "float8_e4m3fn"), {"precision": "fp8"}),
        ((30, 40), "f2", tcgemm.quantize(WEIGHT, "int4", group_size=32), WHOLE_LAYER),
    ],
)
def test_takes_what_linear_takes(shape, dtype, weight, keywords, rigged, place):
    x, weight = place(sample(shape, dtype)), place(weight)
    with tcgemm.options(backend="gpu"):
        tuned = tcgemm.tune(tcgemm.linear, x, weight, **keywords).winner
        plan = tcgemm.explain(tcgemm.linear, x, weight, **keywords)
        assert (plan.reason, plan.backend) == (TUNED, "simt")
        # Host arrays go up with another pitch than that of the copies that were timed.
        assert plan.kernel == tuned.kernel or isinstance(x, np.ndarray)


@gpu
@pytest.mark.parametrize("weight_type", ["float16", "float32", "int8"])
@pytest.mark.parametrize("names", [("gate",), ("offsets",), ("gate", "offsets")], ids=str)
def test_takes_a_gate_and_experts(names, weight_type, rigged, place):
    shape = (4,) * ("offsets" in names) + (24, 256)
    x, weight = place(sample((30, 256))), place(make_weight(shape, weight_type))
    given = {"gate": place(make_weight(shape, weight_type, seed=5)), "offsets": [7, 7, 20, 28]}
    keywords = {name: given[name] for name in names} | {"bias": sample(shape[:-1])}
    with tcgemm.options(backend="gpu"):
        expected = tcgemm.linear(x, weight, **keywords, activation="silu")
        tcgemm.tune(tcgemm.linear, x, weight, **keywords, activation="silu")
        restart()
        plan = tcgemm.explain(tcgemm.linear, x, weight, **keywords, activation="silu")
        assert (plan.reason, plan.backend) == (TUNED, "simt")
        tuned = tcgemm.linear(x, weight, **keywords, activation="silu")
    np.testing.assert_allclose(np.asarray(tuned), np.asarray(expected), rtol=2e-3, atol=1e-4)


@gpu
def test_takes_arrays_by_keyword(rigged, pair, layer):
    tcgemm.tune(b=pair[1], a=pair[0])
    assert tcgemm.explain(*pair).reason == TUNED
    tcgemm.tune(tcgemm.linear, weight=layer[1], x=layer[0], activation="relu")
    assert tcgemm.explain(tcgemm.linear, *layer, activation="relu").reason == TUNED


@gpu
def test_a_layer_shares_gemms_entry_unless_its_epilogue_is_more(rigged, store, pair, layer):
    epilogues = [{}, {"bias": sample(SHAPE[1])}, {"activation": "relu"}]

    def are_tuned():
        return [tcgemm.explain(tcgemm.linear, *layer, **each).reason == TUNED for each in epilogues]

    tcgemm.tune(*pair)
    assert are_tuned() == [True, False, False]
    tcgemm.tune(tcgemm.linear, *layer, **epilogues[1])
    assert are_tuned() == [True, True, False]
    tcgemm.tune(tcgemm.linear, *layer, **epilogues[2])
    restart()
    assert are_tuned() == [True, True, True]
    stored = [entry["product"].get("epilogue", "left out") for entry in entries_of(store)]
    assert stored == ["left out", "affine", "activation"]


@gpu
def test_a_layer_is_timed_with_the_packed_copy_that_later_calls_keep(monkeypatch):
    x, weight = (tcgemm.to_device(sample((n, 301))) for n in (8, 40))  # its rows are not aligned
    stream, plans = trial.gpu_stream(0), []
    backlog_timer = stream.backlog_timer

    def spy(work, calls):
        timer = backlog_timer(work, calls)
        timer()
        plans.append(steps_of(work))
        return timer

    monkeypatch.setattr(stream, "backlog_timer", spy)
    monkeypatch.setattr(stream, "capture", lambda work: pytest.fail("a graph keeps no copy"))
    monkeypatch.setattr(trial, "_LONG_CALL", 100)
    assert tcgemm.tune(tcgemm.linear, x, weight, activation="relu", backend="wmma").winner.seconds
    assert plans
    assert not any("weight" in plan for plan in plans)


@gpu
def test_a_candidate_with_a_wrong_activation_cannot_win(rigged, monkeypatch):
    call = Trial._call

    def faulty(self, arrays, **forced):
        if "simt" in forced.get("_candidate", [""])[0]:
            forced["activation"] = "relu"
        return call(self, arrays, **forced)

    monkeypatch.setattr(Trial, "_call", faulty)
    with pytest.warns(RuntimeWarning, match="simt.* gives a wrong result"):
        tuning = tcgemm.tune(tcgemm.linear, sample((30, 40)), WEIGHT.astype("f2"), **WHOLE_LAYER)
    assert not any("simt" in each.kernel for each in tuning.ranking)


@gpu
def test_changes_no_array(rigged, place):
    arrays = [*operands(*SHAPE), sample(SHAPE[:2], "f4")]
    a, b, c = placed = [place(x.copy()) for x in arrays]
    tcgemm.tune(a[:, 8:], b[8:], c, out=c, beta=2)
    tcgemm.tune(tcgemm.matmul, a, b, c)
    tcgemm.tune(tcgemm.linear, a, b.T, c[0], residual=c, out=c)
    for after, before in zip(placed, arrays, strict=True):
        assert_same(after, before)


@gpu
def test_layouts_and_host_chunks_keep_the_tuned_bits(rigged):
    a, b = operands(32, 24, 2048)
    with tcgemm.options(backend="gpu"):
        untuned = tcgemm.gemm(a, b)
        tuned = tcgemm.tune(a, b).winner
        assert tuned.planes > 1
        expected = tcgemm.gemm(a, b, backend=tuned.kernel, _partition=(ALONE, tuned.planes))
        assert (expected != untuned).any()
        for (first, second), order in zip(LAYOUTS * 2, "CCCCFFFF", strict=True):
            out = np.empty(expected.shape, "f4", order)
            assert_same(tcgemm.gemm(in_layout(a, first), in_layout(b, second), out=out), expected)
        assert_same(tcgemm.matmul(a, b), expected.astype("f2"))

        a, b = operands(4096, 32, 512)
        tcgemm.tune(a, b)
        plan = tcgemm.explain(a, b, memory_limit=6 << 20)
        assert (plan.reason, plan.backend, plan.tiles > 1) == (TUNED, "simt", True)
        assert_same(tcgemm.gemm(a, b, memory_limit=6 << 20), tcgemm.gemm(a, b))


@gpu
def test_reproducible_bits_stay(rigged, pair):
    before = tcgemm.gemm(*pair, reproducible=True).numpy()
    for reproducible in (False, True):
        tcgemm.tune(*pair, reproducible=reproducible)
        assert (tcgemm.explain(*pair, reproducible=True).reason == TUNED) == reproducible
        assert_same(tcgemm.gemm(*pair, reproducible=True), before)


@gpu
def test_a_tuned_configuration_serves_only_its_own_product_and_back_end(rigged, pair):
    a, b = pair
    named = tcgemm.tune(a, b, backend="wmma")
    assert all(each.kernel.startswith("wmma") for each in named.ranking)
    assert tcgemm.explain(a, b).reason != TUNED
    tcgemm.tune(a, b)
    assert tcgemm.explain(a, b).backend == "simt"
    assert tcgemm.explain(a, b, backend="wmma").kernel == named.winner.kernel
    assert tcgemm.explain(a, b, backend=named.winner.kernel).reason == "the kernel was named"
    assert tcgemm.explain(a[1:], b).reason != TUNED
    assert tcgemm.explain(a, b, accumulate="fp16").reason != TUNED


@gpu
def test_says_when_the_cpu_keeps_the_product(rigged):
    assert "still run untuned, on cpu" in repr(tcgemm.tune(*operands(8, 8, 8)))


@gpu
@pytest.mark.parametrize("fault", ["writes nothing", "misses a corner"])
def test_a_wrong_candidate_cannot_win(fault, rigged, monkeypatch):
    multiply = Trial._multiply

    def faulty(self, choice, calls):
        if "simt" not in choice[0] or fault == "misses a corner":
            multiply(self, choice, calls)
        if "simt" in choice[0] and fault == "misses a corner":
            self._sets[0]["out"][-1, -1] = 1000

    monkeypatch.setattr(Trial, "_multiply", faulty)
    with pytest.warns(RuntimeWarning, match="simt.* gives a wrong result"):
        tuning = tcgemm.tune(*operands(70, 90, 64))
    assert not any("simt" in each.kernel for each in tuning.ranking)
    with pytest.raises(tcgemm.DeviceError, match="wrong result"):
        tcgemm.tune(*operands(70, 90, 64), backend="simt")


@gpu
def test_refuses_what_has_nothing_to_tune(pair, store):
    with pytest.raises(ValueError, match=r"tune: .* backend is 'cpu'"):
        tcgemm.tune(*pair, backend="cpu")
    with pytest.raises(ValueError, match="no kernel would run"):
        tcgemm.tune(*pair, alpha=0)
    with pytest.raises(ValueError, match=r"tune: .* last axis"):
        tcgemm.tune(pair[0], pair[0])
    assert not store.exists()


def test_without_a_gpu():
    source = """
        from tcgemm.__main__ import main
        for attempt in (lambda: tcgemm.tune([[1.0]], [[1.0]]), lambda: main(["tune", "1x1x1"])):
            try:
                attempt()
            except (tcgemm.BackendUnavailable, SystemExit) as error:
                print(type(error).__name__)
    """
    process = run_script(source, CUDA_VISIBLE_DEVICES="")
    assert process.stdout.split()[0] == "BackendUnavailable"
    assert "python -m tcgemm: tune: " in process.stderr


@gpu
def test_tunes_each_product_of_a_contraction(pair, rigged):
    arguments = tcgemm.einsum, "ij,jk,lk", *pair, pair[1][:8]
    tuning, plan = tcgemm.tune(*arguments), tcgemm.explain(*arguments)
    assert [each.reason for each in (plan, *plan.others)] == [TUNED] * 2
    assert plan.kernel == tuning.winner.kernel
