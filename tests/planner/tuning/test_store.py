"""The tuning file."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT
from support.processes import run_script
from support.reference import assert_product
from support.tuning import TUNED, entries_of, restart

import tcgemm
from tcgemm import _core
from tcgemm._tune import store as _store

gpu = pytest.mark.gpu
EXPLAIN = """
    a, b = (tcgemm.to_device(np.ones(shape, "f2")) for shape in ((24, 512), (512, 16)))
    plan = tcgemm.explain(a, b)
    print(plan.reason, plan.backend, plan.splits)
"""


@pytest.fixture
def entry(pair):
    device, values, layout, _, candidates = _core.survey("gemm", *pair)
    kernel = next(name for name, *_ in candidates if "simt" in name)
    choice = {"kernel": kernel, "cluster": [1, 1, 1], "planes": 2}
    return {"product": _store.product_key(device, values), "layout": layout, **choice}


def write(store, *entries, **fields):
    store.write_text(json.dumps({"version": 1, "entries": entries, **fields}))


@gpu
def test_a_later_process_uses_it(rigged, pair):
    k_slices = tcgemm.tune(*pair).winner.planes
    assert run_script(EXPLAIN).stdout == f"{TUNED} simt {k_slices}\n"


@gpu
@pytest.mark.parametrize("name", ["tuning_v1", "tuning_v1_epilogue"])
def test_reads_version_1(name, store, pair, layer):
    shutil.copy(ROOT / f"tests/data/{name}.json", store)
    restart()
    plans = tcgemm.explain(*pair), tcgemm.explain(tcgemm.linear, *layer, activation="relu")
    plan, other = plans[::-1] if "epilogue" in name else plans
    here = tcgemm.info().gpus[0]
    assert other.reason != TUNED
    own = [e for e in entries_of(store) if tuple(e["product"].values())[:2] == (here[0], here[2])]
    if not own:
        pytest.skip("the file has no entry for this GPU")
    assert (plan.reason, plan.kernel, plan.splits) == (TUNED, own[0]["kernel"], 2)


@gpu
def test_an_entry_for_gated_experts_serves_only_those(store, layer):
    x, weight = layer[0], tcgemm.to_device([layer[1].numpy()] * 2)
    shutil.copy(ROOT / "tests/data/tuning_v1_experts.json", store)
    restart()
    own = [e for e in entries_of(store) if e["product"]["gpu"] == tcgemm.info().gpus[0][0]]
    if not own:
        pytest.skip("the file has no entry for this GPU")
    plan = tcgemm.explain(tcgemm.linear, x, weight, gate=weight, offsets=[9, 24])
    assert (plan.reason, plan.kernel, plan.splits) == (TUNED, own[0]["kernel"], 2)
    assert tcgemm.explain(tcgemm.linear, x, weight, offsets=[9, 24]).reason != TUNED
    assert tcgemm.explain(tcgemm.linear, x, weight[0], gate=weight[1]).reason != TUNED


@gpu
def test_a_quantized_weight_takes_no_entry_from_before_it_was_read_as_stored(store, layer):
    x, weight = layer[0], tcgemm.quantize(layer[1])
    shutil.copy(ROOT / "tests/data/tuning_v1_as_stored.json", store)
    restart()
    own = [e for e in entries_of(store) if e["product"]["gpu"] == tcgemm.info().gpus[0][0]]
    if not own:
        pytest.skip("the file has no entry for this GPU")
    plan = tcgemm.explain(tcgemm.linear, x, weight)
    assert (plan.reason, plan.kernel, plan.splits) == (TUNED, own[0]["kernel"], 2)

    del own[0]["product"]["as_stored"]
    write(store, own[0] | {"kernel": "simt_f32_32x32", "cluster": [1, 1, 1]})
    restart()
    assert tcgemm.explain(tcgemm.linear, x, weight).reason != TUNED


@gpu
@pytest.mark.parametrize(
    "content", [b"", b'{"version": 1, "entr', b"\xff\0\xfe", b"[]", b'{"version": 1}', b"[" * 9999]
)
def test_a_damaged_file_costs_one_warning(content, store, rigged, pair):
    store.write_bytes(content)
    with pytest.warns(RuntimeWarning, match="tuning.json") as caught:
        restart()
    assert len(caught) == 1
    tcgemm.tune(*pair)
    assert len(entries_of(store)) == 1
    assert store.with_suffix(".damaged").read_bytes() == content


@gpu
def test_the_warning_comes_once_at_the_first_product(store):
    store.write_text("{")
    source = """
        assert not {"json", "tqdm", "tcgemm._timing", "tcgemm._tune.store"} & set(sys.modules)
        warnings.simplefilter("always")
        x = np.ones((8, 8), "f2")
        for backend in ("cpu", "gpu", "gpu"):
            print(backend, tcgemm.gemm(x, x, backend=backend)[0, 0], file=sys.stderr)
    """
    lines = run_script(source).stderr.splitlines()
    assert [index for index, line in enumerate(lines) if "ignores" in line] == [1]
    assert lines[-2:] == ["gpu 8.0"] * 2


@gpu
@pytest.mark.parametrize(
    "change",
    [
        *({"kernel": name} for name in ("retired", "simt", "emulated", 7, None, "a\0")),
        *({"planes": k_slices} for k_slices in (0, -1, 100000, 1 << 70, 1.5, "2")),
        *({"cluster": cluster} for cluster in ([0, 0, 0], [1, 1, 2], [1, 1], "abc")),
        *({"m": m} for m in (0, -5, 1 << 62, [1])),
        {"a": "float64"},
        {"sum": "int32"},
        {"b": "float4"},
        {"reproducible": True},
        {"fp16x3": "no"},
        *({"epilogue": epilogue} for epilogue in ("unknown", 1)),
        {"backend": "wmma"},
        {"layout": None},
        {"product": 3},
    ],
    ids=str,
)
def test_an_unusable_entry_costs_one_warning_and_no_other_entry(change, store, entry, pair):
    other = entry | {"product": entry["product"] | {"n": 8}}
    (entry if change.keys() <= entry.keys() else entry["product"]).update(change)
    write(store, entry, other)
    with pytest.warns(RuntimeWarning, match="1 of the entries") as caught:
        restart()
    a, b = pair
    assert len(caught) == 1
    assert tcgemm.explain(a, b).reason != TUNED
    assert tcgemm.explain(a, b[:, :8]).reason == TUNED
    assert_product(tcgemm.gemm(a, b), a, b)


@gpu
def test_keeps_what_it_does_not_understand(store, entry, rigged, pair):
    foreign = [
        entry | {"product": entry["product"] | change, "kernel": "unknown"}
        for change in ({"gpu": "another"}, {"multiprocessors": 1}, {"sparsity": "2:4"})
    ]
    write(store, entry | {"note": "mine"}, *foreign, owner="me")
    restart()
    assert tcgemm.explain(*pair).splits == 2
    k_slices = tcgemm.tune(*pair).winner.planes
    *kept, replaced = entries_of(store)
    assert kept == foreign
    assert (replaced["note"], replaced["planes"]) == ("mine", k_slices)
    assert json.loads(store.read_text())["owner"] == "me"


@gpu
@pytest.mark.parametrize("obstacle", ["a newer file", "a file for a folder"])
def test_a_store_that_cannot_be_written_still_serves_this_process(obstacle, store, rigged, pair):
    if obstacle == "a file for a folder":
        (store := store.parent).rmdir()
    store.write_text(content := '{"version": 2}')
    with pytest.warns(RuntimeWarning, match="only this process"):
        assert tcgemm.tune(*pair).path is None
    assert tcgemm.explain(*pair).reason == TUNED
    assert store.read_text() == content


def test_concurrent_writers_lose_nothing_and_readers_see_whole_files(store):
    source = """
        from tcgemm._tune import store as _store
        for index in range(25):
            _store._save(_store.path(), {"product": [os.getpid(), index]})
            assert _store._read(_store.path())["entries"]
    """
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_script, [source] * 4))
    assert len(entries_of(store)) == 100
