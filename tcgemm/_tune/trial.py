"""A product on copies of the caller's arrays, on which a candidate can be checked and timed."""

import math
from typing import Any

from tcgemm import _core
from tcgemm._array.device_array import DeviceArray, to_device
from tcgemm._array.quantized import Quantized
from tcgemm._options import option_defaults
from tcgemm._products import Arguments, Product
from tcgemm._timing import Timer, gpu_stream
from tcgemm._tune.check import sampled_checks

Choice = tuple[str, tuple[int, int, int], int]  # kernel, cluster, split-K slices

_ROTATED_BYTES, _MOST_SETS = 128 << 20, 32  # more than L2 holds, for all but small products
_LONG_CALL = 250e-6  # the host keeps ahead of these with no graph
_SAMPLE_SECONDS, _MOST_CALLS = 1e-3, 64
_STALE = 113  # fits every type, and shows where a kernel has written nothing


class Trial:
    def __init__(self, device: int, product: Product, arguments: Arguments) -> None:
        given: Arguments = {**(option_defaults() or {}), **arguments}
        self.progress = given.get("progress")
        self._product, self._stream = product, gpu_stream(device)
        self._place: dict[str, Any] = {"device": device, "stream": given.get("stream")}
        if isinstance(given.get("out"), tuple):
            (given["out"],) = given["out"]
        names = *product.operands, *product.addends, *product.others
        inputs = [name for name in names if given.get(name) is not None]
        for name in *inputs, "out":
            if not isinstance(given.get(name), Quantized | None):
                given[name] = _core.operand("tune", given[name], **self._place)
        given |= product.for_device(given, arguments[product.operands[0]])
        # A tuned configuration serves any memory_limit, so it is timed on the whole product.
        self._keywords = given | self._place
        self._keywords.update(progress=False, memory_limit=None)

        first = {name: self._copy(self._keywords.pop(name)) for name in inputs}
        if (out := self._keywords.pop("out", None)) is None:
            first["out"] = self._call(first)
        else:
            first["out"] = _core.empty("tune", out.shape, out.dtype, out, **self._place)
        self._checks = sampled_checks(product, self._keywords | first)

        set_bytes = sum(x.nbytes for x in first.values())
        room = min(given.get("memory_limit") or math.inf, _core.memory_use(device)[2] // 2)
        count = int(min(math.ceil(_ROTATED_BYTES / set_bytes), _MOST_SETS, room // set_bytes))
        self._sets = [first]
        self._sets += [{name: self._copy(x) for name, x in first.items()} for _ in range(count - 1)]

    def _copy(self, x: Any) -> Any:
        """Once a graph has seen an array, `linear` keeps no packed copy of it: hence our own."""
        if isinstance(x, Quantized):
            return x._with_arrays(self._copy)
        if not isinstance(x, DeviceArray) or x.device == "cpu":
            return to_device(x, **self._place)
        copy = _core.empty("tune", x.shape, x.dtype, x, **self._place)
        if copy.strides != x.strides:  # its pitch affects the time, so it is read in place
            return x
        _core.copy("tune", copy, x, **self._place)
        return copy

    def _call(self, arrays: Arguments, **forced: Any) -> Any:
        operands, keywords = self._product.split(self._keywords | arrays | forced)
        return self._product.function(*operands, **keywords)

    def release(self) -> None:
        """Memory that a graph has used comes back only after a wait."""
        self._sets.clear()
        self._checks.clear()
        _core.synchronize()

    def survey(self) -> tuple[int, tuple[Any, ...], list[str], Choice, list[Choice]]:
        operands, keywords = self._product.split(self._keywords | self._sets[0])
        return _core.survey(self._product.name, *operands, **keywords)

    def _multiply(self, choice: Choice, calls: int) -> None:
        forced: dict[str, Any] = {"stream": self._stream.handle, "_candidate": choice}
        for call in range(calls):
            self._call(self._sets[call % len(self._sets)], **forced)

    def check(self, choice: Choice) -> None:
        """Raise AssertionError if the result is wrong."""
        self._sets[0]["out"][...] = _STALE
        self._multiply(choice, 1)
        for check in self._checks:
            check()

    def timer(self, choice: Choice) -> Timer:
        _core.synchronize()  # a graph waits for nothing outside it
        direct = self._stream.timer(lambda: self._multiply(choice, 1), 1)
        if (estimate := direct()) > _LONG_CALL:
            sets = min(len(self._sets), math.ceil(4 * _SAMPLE_SECONDS / estimate))
            return self._stream.timer(lambda: self._multiply(choice, sets), sets)
        calls = max(min(math.ceil(_SAMPLE_SECONDS / estimate), _MOST_CALLS), len(self._sets))
        if self._product.has_weight:  # a graph packs it in each call, where users' calls do not
            return self._stream.backlog_timer(lambda: self._multiply(choice, calls), calls)
        replay = self._stream.capture(lambda: self._multiply(choice, calls))
        return self._stream.timer(replay, calls)
