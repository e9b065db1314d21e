"""Finds the fastest candidate: one quick round for all, then more for the best few."""

import warnings

from tcgemm._errors import DeviceError
from tcgemm._progress import make_reporter
from tcgemm._timing import take_turns
from tcgemm._tune.trial import Choice, Trial

_FINALISTS, _FINAL_ROUNDS = 8, 9
_FINAL_SECONDS = 5.0  # long products get fewer rounds


def race(
    trial: Trial, untuned: Choice, candidates: list[Choice]
) -> tuple[dict[Choice, float], list[str]]:
    """Return the seconds of each, in order of rank, and a line for each that was left out."""
    field = list(dict.fromkeys([untuned, *candidates]))
    total = len(field) + _FINALISTS
    # Tuning is long by nature, so its bar does not wait as a product's does.
    report = None if trial.progress is False else make_reporter("tune", trial.progress)
    seconds: dict[Choice, float] = {}
    rejected = []
    for done, choice in enumerate(field, 1):
        try:
            trial.check(choice)
            seconds |= take_turns({choice: trial.timer(choice)}, rounds=1)
        except MemoryError as error:
            if choice == untuned:
                raise
            rejected.append(f"{_name(choice)} was left out: {error}")
        except AssertionError as error:
            wrong = f"{_name(choice)} gives a wrong result"
            if choice == untuned:
                raise DeviceError(f"tune: {wrong}; run python -m tcgemm selftest") from error
            rejected.append(f"{wrong}, and was left out.")
            message = f"tune: {wrong}, and is left out. Among the elements sampled: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        if report:
            report(done, total)

    finalists = dict.fromkeys([untuned, *sorted(seconds, key=seconds.__getitem__)[:_FINALISTS]])
    affordable = int(_FINAL_SECONDS / (2 * sum(seconds[choice] for choice in finalists)))
    timers = {choice: trial.timer(choice) for choice in finalists}
    seconds |= take_turns(timers, rounds=min(max(affordable, 3), _FINAL_ROUNDS))
    if report:
        report(total, total)
    # One quick sample must not outrank the final's medians.
    fastest = min(finalists, key=seconds.__getitem__)
    return dict(sorted(seconds.items(), key=lambda item: (item[0] != fastest, item[1]))), rejected


def _name(choice: Choice) -> str:
    return "{} with cluster {} and {} slices of K".format(*choice)
