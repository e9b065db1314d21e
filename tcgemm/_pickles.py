"""Pickles name classes and functions by their paths, and must open in every later release."""

import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

# What releases up to 0.2 wrote, and the public name of each. Never remove a row.
_OLD_PATHS = {
    "tcgemm._array.DeviceArray": "DeviceArray",  # for its methods
    "tcgemm._array.empty": "empty",
    "tcgemm._explain.Copy": "Plan.Copy",
    "tcgemm._explain.explain": "explain",
    "tcgemm._machine.Gpu": "Info.Gpu",
    "tcgemm._machine.KernelList": "Kernel.List",
    "tcgemm._machine.MemoryInfo": "Info.Memory",
    "tcgemm._machine.info": "info",
    "tcgemm._machine.kernels": "kernels",
    "tcgemm._machine.memory_info": "memory_info",
    "tcgemm._options.options": "options",
    "tcgemm._quantize.Quantized": "Quantized",  # for its methods
    "tcgemm._tune.Candidate": "Tuning.Candidate",
}


def publish(namespace: dict[str, Any]) -> None:
    """Make new pickles name the package's public paths, and old ones lead to them."""
    public = dict(_with_members(namespace.get(name) for name in namespace["__all__"]))
    for each in public.values():
        each.__module__ = namespace["__name__"]
    for old_path, name in _OLD_PATHS.items():
        module, _, old_name = old_path.rpartition(".")
        setattr(sys.modules.setdefault(module, ModuleType(module)), old_name, public[name])


def _with_members(objects: Iterable[Any]) -> Iterable[tuple[str, Any]]:
    for each in filter(callable, objects):
        yield each.__qualname__, each
        if isinstance(each, type):
            yield from _with_members(x for x in vars(each).values() if _is_own(x, each))


def _is_own(member: Any, owner: type) -> bool:
    """A class may also hold functions that are defined elsewhere, as a NamedTuple does."""
    return isinstance(member, type | FunctionType) and member.__qualname__.startswith(
        f"{owner.__qualname__}."
    )
