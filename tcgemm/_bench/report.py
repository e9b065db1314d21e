"""What `bench` measured, as a table, JSON or a plot."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from tcgemm._bench.measure import Case, Outcome
from tcgemm._inspect.display import text_table

Results = dict[Case, list[Outcome]]  # tcgemm's outcome comes first

_HEADER = ("library", "runs on", "ms", "TFLOP/s", "time / tcgemm's", "")


def _teraflops(case: Case, outcome: Outcome) -> float | None:
    return case.operations / outcome.seconds / 1e12 if outcome.seconds else None


def as_table(case: Case, outcomes: list[Outcome]) -> str:
    def row(outcome: Outcome) -> tuple[str, ...]:
        if outcome.seconds is None:
            return outcome.library, outcome.runs_on, "-", "-", "-", outcome.problem or ""
        ours = outcomes[0].seconds
        ratio = f"{outcome.seconds / ours:.2f}" if ours else "-"
        figures = f"{outcome.seconds * 1e3:.4g}", f"{_teraflops(case, outcome):.4g}", ratio
        return outcome.library, outcome.runs_on, *figures, ""

    return f"{case}\n{text_table(list(map(row, outcomes)), _HEADER)}"


def write_json(path: Path, results: Results, setting: dict[str, object]) -> None:
    rows = [
        {**case._asdict(), **asdict(outcome), "teraflops": _teraflops(case, outcome)}
        for case, outcomes in results.items()
        for outcome in outcomes
    ]
    text = json.dumps({**setting, "results": rows}, indent=2) + "\n"
    _write_whole(path, lambda draft: draft.write_text(text))


def check_plot_format(path: Path) -> None:
    try:
        from matplotlib.backend_bases import FigureCanvasBase
    except ImportError:
        raise ValueError("--plot needs matplotlib: pip install matplotlib") from None
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"--plot is {path}, but it needs a suffix such as .svg, .png or .pdf")


def write_plot(path: Path, results: Results, title: str) -> None:
    from matplotlib.figure import Figure

    by_library = list(zip(*results.values(), strict=True))
    thickness = 0.8 / len(by_library)
    figure = Figure((8, 1.5 + 0.3 * len(results) * len(by_library)), layout="constrained")
    axes = figure.subplots()
    for index, outcomes in enumerate(by_library):
        speeds = list(map(_teraflops, results, outcomes))
        places = [row - 0.4 + (index + 0.5) * thickness for row in range(len(results))]
        bars = axes.barh(places, [s or 0 for s in speeds], thickness, label=outcomes[0].library)
        labels = [
            f"{speed:.3g}" if speed else (outcome.problem or "").partition(":")[0]
            for speed, outcome in zip(speeds, outcomes, strict=True)
        ]
        axes.bar_label(bars, labels, padding=3)
    axes.set_yticks(range(len(results)), list(map(str, results)))
    axes.set(xlabel="TFLOP/s", title=title, xmargin=0.12, ylim=(len(results) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=len(by_library))
    _write_whole(path, figure.savefig)


def check_destination(path: Path) -> None:
    """So that a mistyped name does not cost a whole run."""
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    _write_whole(path, None)


def _write_whole(path: Path, write: Callable[[Path], object] | None) -> None:
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".tcgemm-", dir=target.parent) as folder:
            if write:
                write(draft := Path(folder, path.name))
                draft.replace(target)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror or error}") from None
