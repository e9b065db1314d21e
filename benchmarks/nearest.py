"""`nearest` beside its peers. Run as a module, this measures the CPU, and needs faiss-cpu."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import tcgemm
from benchmarks.tables import RATIO_HEADER, Table, print_as_markdown, ratio_row
from tcgemm._timing import BLAS_SPIN_SECONDS, Timer, clock_timer, take_turns

METRICS = "dot", "euclidean"
ROUNDS = 7
SAMPLE_SECONDS = 1e-3  # which every run of calls here passes
CALLS_ON_DEVICE = 10
CHECKED_QUERIES = 16

Call = Callable[[], Any]


def _timer(call: Call, is_on_host: bool) -> Timer:
    if is_on_host:
        return clock_timer(call, SAMPLE_SECONDS, BLAS_SPIN_SECONDS)

    def run_and_wait() -> None:
        for _ in range(CALLS_ON_DEVICE):
            call()
        torch.cuda.synchronize()

    timer = clock_timer(run_and_wait, SAMPLE_SECONDS)
    return lambda: timer() / CALLS_ON_DEVICE


def _check(indices: Any, queries: Any, points: Any, metric: str) -> None:
    x, y = (torch.as_tensor(each).double() for each in (queries[:CHECKED_QUERIES], points))
    scores = x @ y.T if metric == "dot" else -torch.stack([(y - row).norm(dim=1) for row in x])
    expected = scores.sort(descending=True, stable=True).indices[:, : indices.shape[1]]
    assert torch.equal(torch.as_tensor(indices)[:CHECKED_QUERIES], expected)


def _race(
    name: str,
    arrays: tuple[Any, Any],
    k: int,
    metric: str,
    peers: dict[str, Call],
    target: float | None,
    **options: Any,
) -> Any:
    ours = functools.partial(tcgemm.nearest, *arrays, k, metric=metric, **options)
    _check(ours()[1], *arrays, metric)
    is_on_host = isinstance(arrays[1], np.ndarray)
    calls = {"tcgemm": ours} | peers
    seconds = take_turns({key: _timer(call, is_on_host) for key, call in calls.items()}, ROUNDS)
    own = seconds.pop("tcgemm")
    peer = min(seconds, key=seconds.__getitem__)
    shape = f"{len(arrays[0]):,} x {len(arrays[1]):,} x {arrays[1].shape[1]}"
    return ratio_row(
        f"{name}, top {k}, {shape}, {metric} ({own * 1e3:.3g} ms)",
        f"{peer} ({seconds[peer] * 1e3:.3g} ms)",
        seconds[peer] / own,
        target,
    )


def _in_torch(queries: torch.Tensor, points: torch.Tensor, k: int) -> Any:
    """It does only this for a distance too, which leaves out its norms."""
    scores = queries @ points.T
    return scores.max(1) if k == 1 else scores.topk(k)


def _through_torch(queries: Any, points: Any, k: int) -> Any:
    found = _in_torch(torch.from_numpy(queries).cuda(), torch.from_numpy(points).cuda(), k)
    return [x.cpu().numpy() for x in found]


def _normal(count: int, width: int, dtype: torch.dtype, device: str = "cuda") -> torch.Tensor:
    return torch.randn(count, width, dtype=dtype, device=device)


def on_gpu() -> Table:
    """`nearest` of normal data, against PyTorch's product and `topk` or `max`."""
    yield RATIO_HEADER
    torch.manual_seed(0)
    for dtype, queries, points, width, k, target in [
        (torch.float16, 1000, 10**6, 384, 10, 3),
        (torch.float16, 10**6, 1024, 128, 1, 2.2),
        (torch.float16, 1000, 10**6, 384, 100, None),
        (torch.float16, 1, 10**6, 384, 10, None),
        (torch.float32, 1000, 10**6, 384, 10, None),
        (torch.float32, 10**6, 1024, 128, 1, None),
    ]:
        arrays = _normal(queries, width, dtype), _normal(points, width, dtype)
        peers: dict[str, Call] = {"PyTorch": functools.partial(_in_torch, *arrays, k)}
        name = f"{str(dtype).removeprefix('torch.')} on the device"
        for metric in METRICS if target else METRICS[1:]:
            yield _race(name, arrays, k, metric, peers, target)
    arrays = _normal(1000, 384, torch.float16), _normal(1, 384, torch.float16).repeat(10**5, 1)
    peers = {"PyTorch": functools.partial(_in_torch, *arrays, 10)}
    yield _race("float16 on the device, all points alike", arrays, 10, "euclidean", peers, None)
    x, y = (_normal(count, 384, torch.float32).cpu().numpy() for count in (1000, 10**6))
    peers = {"PyTorch": functools.partial(_through_torch, x, y, 10)}
    for metric in METRICS:
        yield _race("float32, NumPy to NumPy", (x, y), 10, metric, peers, 3)


def on_cpu() -> Table:
    """Against the faster of faiss's flat index and scikit-learn's brute force."""
    import faiss
    from sklearn.neighbors import NearestNeighbors

    yield RATIO_HEADER
    x, y = (_normal(count, 384, torch.float32, "cpu").numpy() for count in (1000, 10**5))
    for metric in METRICS:
        index = (faiss.IndexFlatIP if metric == "dot" else faiss.IndexFlatL2)(384)
        index.add(y)
        # It has no dot product, so its Euclidean search stands for both.
        brute_force = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(y)
        peers: dict[str, Call] = {
            "faiss": functools.partial(index.search, x, 10),
            "scikit-learn": functools.partial(brute_force.kneighbors, x),
        }
        yield _race("float32", (x, y), 10, metric, peers, 1, backend="cpu")


if __name__ == "__main__":
    print_as_markdown(on_cpu())
