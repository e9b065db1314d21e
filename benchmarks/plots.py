"""A chart with a row for each shape, and a mark at each of its ratios."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import tcgemm

TICKS = [0.8, 1, 1.25, 1.5, 2, 3, 5, 10, 20, 50, 100]


def plot_ratios(
    path: Path, rows: Sequence[str], series: Mapping[str, Sequence[tuple[float, int]]], peer: str
) -> None:
    """Each point of a series is a ratio and the number of its row."""
    from matplotlib import pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 1 + len(rows) / 4), layout="constrained")
    for (name, points), marker in zip(series.items(), "os^vDP", strict=False):
        axes.plot(*zip(*points, strict=True), marker, label=name, alpha=0.7, markersize=5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    least, most = axes.get_xlim()
    ticks = [tick for tick in TICKS if least <= tick <= most and (tick != 1.25 or most < 10)]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_yticks(range(len(rows)), rows)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.supxlabel(f"times as fast as {peer}, on an {tcgemm.info().gpus[0].name}")
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
