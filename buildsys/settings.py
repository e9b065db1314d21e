"""Reads the build's settings from the environment."""

import os
from collections.abc import Iterable


def is_set(name: str) -> bool:
    return os.environ.get(name, "0") not in ("", "0")


def one_of(name: str, choices: Iterable[object], hint: str = "") -> str:
    """Empty if it is unset."""
    setting, allowed = os.environ.get(name, ""), list(map(str, choices))
    if setting and setting not in allowed:
        raise SystemExit(
            f"{name} is {setting!r}, but it must be {', '.join(allowed)} or unset{hint}"
        )
    return setting
