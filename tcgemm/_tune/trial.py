"""A product on copies of the caller's arrays, on which a candidate can be checked and timed."""

import math
from typing import Any

import numpy as np

from tcgemm import _core
from tcgemm._array.device_array import DeviceArray, to_device
from tcgemm._options import option_defaults
from tcgemm._timing import Timer, gpu_stream
from tcgemm._tune.check import SampledCheck

Choice = tuple[str, tuple[int, int, int], int]  # kernel, cluster, split-K slices

_ROTATED_BYTES, _MOST_SETS = 128 << 20, 32  # more than L2 holds, for all but small products
_LONG_CALL = 250e-6  # the host keeps ahead of these with no graph
_SAMPLE_SECONDS, _MOST_CALLS = 1e-3, 64
_STALE = 113  # fits every type, and shows where a kernel has written nothing


class Trial:
    def __init__(self, device: int, a: Any, b: Any, c: Any, keywords: dict[str, Any]) -> None:
        given: dict[str, Any] = {**(option_defaults() or {}), **keywords}
        self.progress = given.get("progress")
        self._stream = gpu_stream(device)
        self._place: dict[str, Any] = {"device": device, "stream": given.get("stream")}
        # A tuned configuration serves any memory_limit, so it is timed on the whole product.
        self._keywords: dict[str, Any] = {**given, **self._place}
        self._keywords.update(progress=False, memory_limit=None)
        out = self._keywords.pop("out", None)
        out = out[0] if isinstance(out, tuple) else out

        # Only a host array's values can be checked against int8's range, and they have been.
        narrow = np.int8 if given.get("precision") == "int8" else None
        first: dict[str, Any] = {"a": self._copy(a, narrow), "b": self._copy(b, narrow)}
        if c is not None:
            first["c"] = self._copy(c)
        if out is None:
            first["out"] = _core.gemm(**first, **self._keywords)
        else:
            out = _core.operand("tune", out, **self._place)
            first["out"] = _core.empty("tune", out.shape, out.dtype, out, **self._place)
        self._check = SampledCheck(first["a"], first["b"], first.get("c"), first["out"], given)

        set_bytes = sum(x.nbytes for x in first.values())
        room = min(given.get("memory_limit") or math.inf, _core.memory_use(device)[2] // 2)
        count = int(min(math.ceil(_ROTATED_BYTES / set_bytes), _MOST_SETS, room // set_bytes))
        self._sets = [first]
        self._sets += [{name: self._copy(x) for name, x in first.items()} for _ in range(count - 1)]

    def _copy(self, x: Any, dtype: Any = None) -> DeviceArray:
        """Once a graph has seen an array, `linear` keeps no packed copy of it: hence our own."""
        source = _core.operand("tune", x, **self._place)
        if not isinstance(source, DeviceArray) or source.device == "cpu":
            return to_device(source, dtype, **self._place)
        copy = _core.empty("tune", source.shape, source.dtype, source, **self._place)
        if copy.strides != source.strides:  # its pitch affects the time, so it is read in place
            return source
        _core.copy("tune", copy, source, **self._place)
        return copy

    def release(self) -> None:
        """Memory that a graph has used comes back only after a wait."""
        self._sets.clear()
        del self._check
        _core.synchronize()

    def survey(self) -> tuple[int, tuple[Any, ...], list[str], Choice, list[Choice]]:
        return _core.survey(**self._sets[0], **self._keywords)

    def _multiply(self, choice: Choice, calls: int) -> None:
        forced: dict[str, Any] = {"stream": self._stream.handle, "_candidate": choice}
        for call in range(calls):
            _core.gemm(**self._sets[call % len(self._sets)], **self._keywords | forced)

    def check(self, choice: Choice) -> None:
        """Raise AssertionError if the result is wrong."""
        self._sets[0]["out"][...] = _STALE
        self._multiply(choice, 1)
        self._check()

    def timer(self, choice: Choice) -> Timer:
        _core.synchronize()  # a graph waits for nothing outside it
        direct = self._stream.timer(lambda: self._multiply(choice, 1), 1)
        if (estimate := direct()) > _LONG_CALL:
            sets = min(len(self._sets), math.ceil(4 * _SAMPLE_SECONDS / estimate))
            return self._stream.timer(lambda: self._multiply(choice, sets), sets)
        calls = max(min(math.ceil(_SAMPLE_SECONDS / estimate), _MOST_CALLS), len(self._sets))
        replay = self._stream.capture(lambda: self._multiply(choice, calls))
        return self._stream.timer(replay, calls)
