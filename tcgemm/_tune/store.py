"""The file of tuned configurations. Its format is in docs/guide/tuning.md, and is permanent."""

import fcntl
import json
import os
import threading
import warnings
from pathlib import Path
from typing import Any

from tcgemm import _core

VERSION = 1
Entry = dict[str, Any]

# In the order in which the C module has them.
_PRODUCT_FIELDS = (
    *("backend", "m", "n", "k", "batch"),
    *("a", "b", "sum", "result", "reproducible", "fp16x3", "epilogue", "as_stored"),
    *("gated", "grouped"),
)
# A key leaves out those that have these values, so that it equals one from before they existed.
_OMITTED = {"epilogue": None, "as_stored": False, "gated": False, "grouped": False}

_lock = threading.RLock()
# The file is read once, so that another process's tuning changes no bits in the middle of a run.
_in_use: list[Any] | None = None


class _Damaged(ValueError):
    pass


def path() -> Path:
    folder = os.getenv("XDG_CACHE_HOME", "")
    cache = folder if os.path.isabs(folder) else os.path.expanduser("~/.cache")
    return Path(cache, "tcgemm", "tuning.json")


def product_key(device: int, values: tuple[Any, ...]) -> dict[str, Any]:
    name, _, multiprocessors, _ = _core.gpus()[0][device]
    gpu = {"gpu": name, "multiprocessors": multiprocessors}
    fields = zip(_PRODUCT_FIELDS, values, strict=True)
    return gpu | dict(field for field in fields if field not in _OMITTED.items())


def load() -> None:
    """Give the C module the entries for this machine's GPUs, unless it has them."""
    with _lock:
        if _in_use is not None:
            return
        try:
            entries, problem = _read(path())["entries"], ""
        except _Damaged as error:
            entries, problem = [], f"{path()}: {error}; delete it, or run tune to replace it"
        except (OSError, ValueError) as error:
            entries, problem = [], f"{path()}: {error}"
        if refused := _use(entries):
            problem = (
                f"{len(refused)} of the entries in {path()}, whose kernel, split or product this "
                f"build lacks; tune those again, or delete them. The first is {refused[0]!r:.500}"
            )
    if problem:
        warnings.warn(f"tcgemm ignores {problem}", RuntimeWarning, stacklevel=3)


def remember(entry: Entry) -> Path | None:
    """Use it from now on. Return the file, or None if only this process will know."""
    load()
    with _lock:
        _use(_merged(_in_use or [], entry))
    try:
        _save(path(), entry)
    except (OSError, ValueError) as error:
        message = f"tune: only this process will use the winner, as it cannot go in {path()}"
        warnings.warn(f"{message}: {error}", RuntimeWarning, stacklevel=3)
        return None
    return path()


def _read(file: Path) -> dict[str, Any]:
    try:
        content = json.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {"version": VERSION, "entries": []}
    except (ValueError, RecursionError) as error:
        raise _Damaged(f"it is not JSON ({error})") from None
    match content:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(f"it is of version {version}, which needs a newer tcgemm")
        case {"version": 1, "entries": list()}:
            return dict(content)
    raise _Damaged("it lacks a version or a list of entries")


def _save(file: Path, entry: Entry) -> None:
    file = Path(os.path.realpath(file))  # so that a link to a shared file stays one
    file.parent.mkdir(parents=True, exist_ok=True)
    # The file itself cannot carry the lock, as each writer replaces it.
    with file.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            content = _read(file)
        except _Damaged:
            file.replace(file.with_suffix(".damaged"))
            content = _read(file)
        content["entries"] = _merged(content["entries"], entry)
        with (draft := file.with_suffix(".new")).open("w") as output:
            print(json.dumps(content, indent=1), file=output, flush=True)
            os.fsync(output.fileno())
        draft.replace(file)


def _merged(entries: list[Any], new: Entry) -> list[Any]:
    """A replaced entry keeps the fields that the new one lacks."""
    same = [e for e in entries if isinstance(e, dict) and e.get("product") == new["product"]]
    return [*(e for e in entries if e not in same), same[-1] | new if same else new]


def _use(entries: list[Any]) -> list[Any]:
    """Return the entries that should have been usable here, but are not."""
    global _in_use
    gpus = [(name, multiprocessors) for name, _, multiprocessors, _ in _core.gpus()[0]]
    refused, rows = [], {}
    for entry in entries:
        try:
            product = _OMITTED | entry["product"]
            gpu = product["gpu"], product["multiprocessors"]
            # A field from a later release narrows the product in a way that is unknown here.
            if gpu not in gpus or product.keys() - {"gpu", "multiprocessors", *_PRODUCT_FIELDS}:
                continue
            values = tuple(product[field] for field in _PRODUCT_FIELDS)
            candidate = entry["kernel"], entry["cluster"], entry["planes"]
            for device in (index for index, each in enumerate(gpus) if each == gpu):
                rows[device, values] = entry, (device, values, entry["layout"], candidate)
        except (KeyError, TypeError):
            refused.append(entry)
    offered = list(rows.values())
    refused += [offered[i][0] for i in _core.set_tuned([row for _, row in offered])]
    _in_use = entries
    return refused
