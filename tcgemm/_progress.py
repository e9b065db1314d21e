"""The `progress` option. A reporter takes the multiply-adds that are done, and their total."""

import sys
from collections.abc import Callable

Reporter = Callable[[int, int], object]


def make_reporter(function: str, progress: Reporter | bool | None) -> Reporter | None:
    """With None, the product has already run for a while."""
    if callable(progress):
        return progress
    return _Bar(function) if progress or _is_interactive() else None


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class _Bar:
    """tqdm closes its bar when this is dropped, which also happens if the product fails."""

    def __init__(self, function: str) -> None:
        # tqdm.auto warns in a notebook that lacks ipywidgets, and text works everywhere.
        from tqdm import tqdm

        shown = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
        self._bar = tqdm(desc=f"tcgemm.{function}", total=1, bar_format=shown)

    def __call__(self, done: int, total: int) -> None:
        self._bar.update(done / total - self._bar.n)
