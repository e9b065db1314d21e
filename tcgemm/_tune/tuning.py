"""`tune`, and the ranking that it returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tcgemm import _core
from tcgemm._einsum.public import is_contraction
from tcgemm._inspect.display import Rows, Table
from tcgemm._inspect.plan import explain
from tcgemm._products import find_call, gemm, matmul

if TYPE_CHECKING:
    from pathlib import Path

_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Tuning(Table):
    class Candidate(NamedTuple):
        kernel: str
        cluster: tuple[int, int, int]  # blocks that work together, along the kernel's M, N and K
        planes: int  # split-K slices that a finishing pass adds up
        seconds: float

    ranking: tuple[Candidate, ...]  # the winner first
    untuned: Candidate  # the one that runs without tuning
    path: Path | None  # of the file that has the winner; None if it could not be written
    _operations: int
    _notes: tuple[str, ...]

    _header = ("rank", "kernel", "cluster", "planes", "microseconds", "TOP/s", "speedup", "")

    @property
    def winner(self) -> Candidate:
        return self.ranking[0]

    def _rows(self) -> Rows:
        return [
            (
                rank,
                each.kernel,
                " x ".join(map(str, each.cluster)),
                each.planes,
                f"{each.seconds * 1e6:.2f}",
                f"{self._operations / each.seconds / 1e12:.4g}",
                f"{self.untuned.seconds / each.seconds:.2f}",
                "untuned" if each == self.untuned else "",
            )
            for rank, each in enumerate(self.ranking, 1)
            if rank <= _SHOWN or each == self.untuned
        ]

    def _remarks(self) -> tuple[str, ...]:
        return self._notes


def tune(product: Any = gemm, *arguments: Any, **keywords: Any) -> Tuning:
    """Time every kernel and split of K that could run this call, and remember the fastest.

    `product` is `gemm`, `matmul`, `linear`, `einsum` or `tensordot`. Left out, as in `tune(a, b)`,
    it is `gemm`. Of several matrix products it tunes each, and returns the largest one's ranking.

    Each is checked first. Later products of the same sizes and types on this kind of GPU use the
    winner, in this process and in those that start later. Nothing is written to `out`.
    With no GPU, it raises BackendUnavailable.
    """
    # Slow to import, and most programs never tune.
    from tcgemm._einsum.rehearse import matmuls_of
    from tcgemm._tune import store
    from tcgemm._tune.race import race
    from tcgemm._tune.trial import Trial

    if is_contraction(product):
        steps = matmuls_of("tune", product, arguments, keywords, computes=True)
        tunings = [tune(matmul, *step.operands, **step.keywords) for step in steps]
        return max(tunings, key=lambda tuning: tuning._operations)

    row, arguments, keywords = find_call("tune", product, arguments, keywords)
    # The arguments as they are given must pass first, so that errors are about them.
    device, *_ = _core.survey(row.name, *arguments, **keywords)
    store.load()
    trial = Trial(device, row, dict(zip(row.positional, arguments, strict=False)) | keywords)
    try:
        _, values, layout, untuned, candidates = trial.survey()
        seconds, rejected = race(trial, untuned, candidates)
    finally:
        trial.release()

    timed = {choice: Tuning.Candidate(*choice, time) for choice, time in seconds.items()}
    ranking = tuple(timed.values())
    key = store.product_key(device, values)
    path = store.remember({"product": key, "layout": layout, **ranking[0]._asdict()})
    notes = [
        "{batch} of {m} x {n} x {k}, {a} by {b} to {result}, on {gpu}: ".format_map(key)
        + f"{len(ranking)} checked and timed. The winner is "
        + (f"kept in {path}." if path else "kept for this process only."),
        *rejected,
    ]
    plan = explain(row.function, *arguments, **keywords)
    if not plan.reason.startswith("tuned"):
        notes.append(f"These very arrays still run untuned, on {plan.backend}: {plan.reason}.")
    products = (1 if "grouped" in key else key["batch"]) * (1 + (keywords.get("gate") is not None))
    operations = 2 * products * key["m"] * key["n"] * key["k"]
    return Tuning(ranking, timed[untuned], path, operations, tuple(notes))


def load_tuned() -> None:
    """Called at the first product on a GPU."""
    from tcgemm._tune import store

    store.load()
