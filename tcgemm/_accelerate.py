"""`accelerate`, which sends NumPy's own `@` to tcgemm, and its report."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from tcgemm import _core
from tcgemm._inspect.display import Rows, Table
from tcgemm._options import UNSET_OPTIONS, Options, option_defaults

_SHOWN = 20

_running: tuple[Acceleration, ...] = ()  # the last one's options apply
_lock = threading.RLock()
_is_paused = ContextVar("tcgemm.numpys_own_loops", default=False)


class Acceleration(Table):
    """What `accelerate` returns. It prints the products that NumPy was asked for since then."""

    class Product(NamedTuple):
        """Calls in one type and place, whose lengths are within a factor of two."""

        dtype: str
        where: str  # a back end, or "NumPy"
        least: tuple[int, ...]  # of batch, M, N and K
        most: tuple[int, ...]
        calls: int
        seconds: float

    _header = ("type", "batch", "M x N x K", "where", "calls", "seconds")

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._kinds: dict[tuple[object, ...], Acceleration.Product] = {}
        self._failure: str | None = None

    @property
    def products(self) -> list[Product]:
        """Each kind of product so far, the most seconds first."""
        with _lock:
            _collect()
            return sorted(self._kinds.values(), key=lambda kind: -kind.seconds)

    @property
    def failure(self) -> str | None:
        """Why a product last had to run elsewhere than was chosen, such as a full GPU."""
        _collect()
        return self._failure

    def stop(self) -> None:
        """Undo `accelerate`. The report stays, and a second call does nothing."""
        with _lock:
            if self in _running:
                _run(tuple(each for each in _running if each is not self))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _add(self, new: Product) -> None:
        key = new.dtype, new.where, *map(int.bit_length, new.least)
        if old := self._kinds.get(key):
            new = new._replace(
                least=tuple(map(min, old.least, new.least)),
                most=tuple(map(max, old.most, new.most)),
                calls=old.calls + new.calls,
                seconds=old.seconds + new.seconds,
            )
        self._kinds[key] = new

    def _rows(self) -> Rows:
        products = self.products
        rows = []
        for each in products[:_SHOWN]:
            batch, *matrix = map(_range_text, each.least, each.most)
            rows.append((each.dtype, batch, " x ".join(matrix), each.where, *_totals([each])))
        if rest := products[_SHOWN:]:
            rows.append(("", "", f"{len(rest)} more kinds", "", *_totals(rest)))
        return rows

    def _remarks(self) -> list[str]:
        remarks = [] if self._kinds else ["No product has gone through numpy.matmul."]
        return remarks + ([f"Some ran elsewhere: {self._failure}."] if self._failure else [])


def _range_text(least: int, most: int) -> str:
    return str(least) if least == most else f"{least}-{most}"


def _totals(products: list[Acceleration.Product]) -> tuple[int, str]:
    return sum(each.calls for each in products), f"{sum(each.seconds for each in products):.4f}"


def _collect() -> None:
    """The core has one tally, of which every running acceleration gets all."""
    with _lock:
        rows, failure = _core.take_tally()
        for acceleration in _running:
            acceleration._failure = failure or acceleration._failure
            for row in rows:
                acceleration._add(Acceleration.Product(*row))


def _run(accelerations: tuple[Acceleration, ...]) -> None:
    global _running
    _collect()
    if accelerations:
        _core.replace_loops(**accelerations[-1]._options)
    else:
        _core.restore_loops()
    _running = accelerations


def accelerate(**options: Unpack[Options]) -> Acceleration:
    """Send `a @ b` and `numpy.matmul` to tcgemm, in every thread and library, from now on.

    The result's `stop()`, or the end of a `with` block, undoes it. Printed, it is a report.

    With backend="auto" it takes only the products that it makes faster. With another, or with
    reproducible=True, it takes all that it can. It does not reach `numpy.dot`.

    The options are those of `tcgemm.options`, and default to the ones in force now.
    """
    # A program that knows nothing of tcgemm expects no bar on its standard error.
    settled: dict[str, Any] = {
        **UNSET_OPTIONS,
        "progress": False,
        **(option_defaults() or {}),
        **options,
    }
    _core.check_acceleration(**settled)
    acceleration = Acceleration(settled)
    with _lock:
        _run((*_running, acceleration))
    return acceleration


def accelerated_options() -> dict[str, Any] | None:
    """For a product that the core is about to take. None leaves it to NumPy."""
    running, errors = _running, np.geterr()
    # The core tells an overflow or an invalid value well enough for a warning, but no underflow.
    needs_flags = errors["under"] != "ignore" or {"raise", "call", "log"} & {*errors.values()}
    return running[-1]._options if running and not needs_flags and not _is_paused.get() else None


@contextmanager
def numpys_own_loops() -> Iterator[None]:
    """For a reference, which must not come from the kernels that it checks."""
    token = _is_paused.set(True)
    try:
        yield
    finally:
        _is_paused.reset(token)


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
