"""A layer's weight, from the formats in which quantized models are published."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tcgemm import _core
from tcgemm._array.libraries import detached
from tcgemm._array.quantized_format import GroupSize, group_counts

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from tcgemm._array.quantized import Imported

Config = Mapping[str, Any]
Shape = tuple[int | None, ...]  # None stands for any length

_FLOAT8 = "float8_e4m3fn"
_SCALE_TYPES = "float16", "bfloat16", "float32", "float64", "float8_e8m0fnu"
_INDEX_TYPES = "int32", "int64"
_UNPACKED_FORMATS = "int-quantized", "float-quantized", "naive-quantized"
_AWQ_ORDER = 0, 2, 4, 6, 1, 3, 5, 7
_BAND_WORDS = 1 << 16  # unpacked at a time, so that temporaries stay in the cache


class _Weight(NamedTuple):
    """The arguments of `Quantized`, and an array that lives where the result should."""

    values: Imported
    scale: Imported
    zero: Imported | None
    group_size: GroupSize | None
    home: Imported


class _Layer:
    """The tensors under one prefix, and errors that name it."""

    def __init__(self, tensors: Mapping[str, Any], prefix: str) -> None:
        self.tensors, self.name = tensors, prefix.removesuffix(".")

    def key(self, name: str) -> str:
        return f"{self.name}.{name}" if self.name else name

    def has(self, name: str) -> bool:
        return self.key(name) in self.tensors

    def tensor(self, name: str, types: Collection[str], *shapes: Shape) -> Imported:
        subject = f"from_checkpoint: {self.key(name)}"
        if not self.has(name):
            is_plain = name in ("qweight", "weight_packed") and self.has("weight")
            cause = f"; the layer has {self.key('weight')}, so it may not be quantized"
            raise KeyError(f"{subject} is not among the tensors{cause if is_plain else ''}")
        given = detached(self.tensors[self.key(name)])
        if str(getattr(given, "dtype", "")) == "torch.float8_e8m0fnu":  # which the C module lacks
            given = given.float()
        try:
            array = _core.operand("from_checkpoint", given)
        except TypeError as error:
            raise TypeError(f"{subject} cannot be read: {error}") from error
        if array.dtype.name not in types:
            raise TypeError(f"{subject} is {array.dtype.name}, but it must be {_either(types)}")
        if not any(_fits(array.shape, shape) for shape in shapes):
            wanted = _either([str(shape).replace("None", "any") for shape in shapes])
            raise ValueError(f"{subject} is {array.shape}, but it must be {wanted}")
        return array

    def words(self, name: str, shape: Shape) -> NDArray[Any]:
        return np.asarray(self.tensor(name, ["int32"], shape))

    def error(self, problem: str) -> ValueError:
        return ValueError(f"from_checkpoint: {self.name or 'the layer'}: {problem}")

    def choice(self, config: Config, key: str, allowed: Sequence[Any], default: Any = None) -> Any:
        value = config.get(key)
        value = default if value is None else getattr(value, "value", value)  # of an enum
        value = value.lower() if isinstance(value, str) else value
        if value not in allowed:
            read = _either([repr(each) for each in allowed])
            raise self.error(f"{key} is {value!r}, but only {read} is read")
        return allowed[allowed.index(value)]

    def refuse(self, config: Config, key: str, reason: str) -> None:
        if config.get(key):
            raise self.error(f"a config with {key} is not read: {reason}")

    def group_size(self, config: Config) -> int | None:
        size = config.get("group_size")
        if size != -1 and not _is_length(size):
            raise self.error(f"group_size is {size!r}, but it must be a positive integer or -1")
        return None if size == -1 else size

    def block(self, key: str, size: Any) -> tuple[int, int]:
        if match := isinstance(size, str) and re.fullmatch(r"([0-9]+)x([0-9]+)", size):
            size = int(match[1]), int(match[2])
        if not isinstance(size, list | tuple) or len(size) != 2 or not all(map(_is_length, size)):
            raise self.error(f"{key} is {size!r}, but it must be two positive integers")
        return size[0], size[1]

    def matches(self, pattern: str) -> bool:
        try:
            return re.match(pattern, self.name) is not None
        except re.error as error:
            raise self.error(f"the config's pattern {pattern!r} is not read: {error}") from None

    def check_converted(self, config: Config) -> None:
        """Only whole parts of a name count: Mixtral's "gate" must not catch a gate_proj."""
        for key in "modules_to_not_convert", "ignored_layers":
            for name in config.get(key) or ():
                if f".{name.strip('.')}." in f".{self.name}.":
                    raise self.error(f"it is not quantized, as {key} has {name!r}")

    def check_input_order(self, name: str, groups: Imported, size: int | None) -> None:
        inputs = np.arange(len(groups))
        if (np.asarray(groups) != (inputs // size if size else 0)).any():
            raise self.error(
                f"{name} does not put the inputs in consecutive groups of {size or len(groups)}; "
                "activation reordering (desc_act, actorder) is not read"
            )


def read_layer(tensors: Mapping[str, Any], prefix: str, config: Any) -> _Weight:
    if hasattr(config, "to_dict") and not isinstance(config, Mapping):
        raise TypeError(
            f"from_checkpoint: config is a {type(config).__name__}, which drops keys that change "
            "what a weight means; pass the quantization_config in the model's config.json"
        )
    for name, given, kind in (
        ("tensors", tensors, Mapping),
        ("prefix", prefix, str),
        ("config", config, Mapping),
    ):
        if not isinstance(given, kind):
            found = type(given).__name__
            raise TypeError(f"from_checkpoint: {name} is {found}, but it must be a {kind.__name__}")
    layer = _Layer(tensors, prefix)
    if "quant_method" not in config and "quantization_config" in config:
        raise layer.error("config is the whole model's; pass its quantization_config")
    weight = _FORMATS[layer.choice(config, "quant_method", list(_FORMATS))](layer, config)
    is_symmetric = weight.zero is None or not np.asarray(weight.zero).any()
    return weight._replace(zero=None) if is_symmetric else weight


def _compressed_tensors(layer: _Layer, config: Config) -> _Weight:
    _check_dense_and_untransformed(layer, config)
    form, scheme = _config_group(layer, config)
    form = layer.choice({"format": form}, "format", ["pack-quantized", *_UNPACKED_FORMATS])
    is_packed = form == "pack-quantized"
    is_int = (
        layer.choice(scheme, "type", ["int"] if is_packed else ["int", "float"], "int") == "int"
    )
    bits = layer.choice(scheme, "num_bits", [4, 8] if is_int else [8], 8)
    layer.refuse(scheme, "dynamic", "such weights have no stored scales")
    size = _scheme_group_size(layer, scheme)

    if is_packed:
        rows, columns = np.asarray(layer.tensor("weight_shape", _INDEX_TYPES, (2,))).tolist()
        stored = layer.tensor("weight_packed", ["int32"], (rows, _word_count(columns, bits)))
    else:
        stored = layer.tensor("weight", ["int8" if is_int else _FLOAT8], (None, None))
        rows, columns = stored.shape
    if layer.has("weight_g_idx"):
        groups = layer.tensor("weight_g_idx", _INDEX_TYPES, (columns,))
        if (np.asarray(groups) != -1).any():  # which stands for no order
            layer.check_input_order("weight_g_idx", groups, size if isinstance(size, int) else None)
    elif scheme.get("actorder") in (True, "group", "dynamic"):
        raise layer.error("actorder reorders the groups, but there is no weight_g_idx")

    is_by_tensor = size == "tensor"
    group_size = None if isinstance(size, str) else size
    grid = _grid(rows, columns, group_size)
    shapes: list[Shape] = [(), (1,), (1, 1)] if is_by_tensor else [grid]
    scale = layer.tensor("weight_scale", _SCALE_TYPES, *shapes)

    zero: Imported | None = None
    if layer.has(name := "weight_zero_point") or not scheme.get("symmetric", True):
        # Zeros by tensor or block are never packed, and older releases packed none.
        may_be_packed = is_packed and not is_by_tensor and not isinstance(size, tuple)
        types = ["int8", "int32" if may_be_packed else _FLOAT8]
        if layer.tensor(name, types, *shapes, (None, None)).dtype.name == "int32":
            words = layer.words(name, (_word_count(grid[0], bits), grid[1]))
            zero = _unpacked(words, bits, axis=0)[: grid[0]]
        else:
            zero = layer.tensor(name, types, *shapes)

    if is_packed:
        values = _typed(_unpacked(np.asarray(stored), bits, axis=1)[:, :columns], bits)
        return _Weight(values, scale, zero, group_size, stored)
    if bits == 8:
        return _Weight(stored, scale, zero, group_size, stored)
    values = np.asarray(stored)
    if values.min(initial=0) < -8 or values.max(initial=0) > 7:
        raise layer.error("num_bits is 4, but weight has values outside -8 to 7")
    return _Weight(_typed(values, bits), scale, zero, group_size, stored)


def _check_dense_and_untransformed(layer: _Layer, config: Config) -> None:
    if (form := (config.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise layer.error(f"sparsity_config has the format {form!r}, but only 'dense' is read")
    layer.refuse(config, "transform_config", "the layers' inputs or outputs may need rotating")
    # Transformers drops that key from a config, but a transform is stored below its layer.
    if "transform_config" not in config:
        start, ends = layer.key(""), ("_input.weight", "_output.weight")
        for key in layer.tensors:
            if key.startswith(start) and key.endswith(ends):
                raise layer.error(f"{key} is a transform, and those are not read")


def _config_group(layer: _Layer, config: Config) -> tuple[Any, Config]:
    """The format and the scheme of the layer's weight. A name goes first, and a class last."""

    def names_it(target: str) -> bool:
        return layer.matches(target[3:]) if target.startswith("re:") else target == layer.name

    for target in config.get("ignore") or ():
        if names_it(target):
            raise layer.error(f"it is not quantized, as ignore has {target!r}")
    by_target: dict[str, dict[str, tuple[Any, Any]]] = {}
    for name, group in (config.get("config_groups") or {}).items():
        if not isinstance(group, Mapping):
            raise layer.error(f"the config group {name} is a preset, and those are not read")
        for target in group.get("targets") or ():
            form = group.get("format") or config.get("format")
            by_target.setdefault(target, {})[name] = form, group.get("weights")

    named = sorted(filter(names_it, by_target), key=lambda each: (each.startswith("re:"), each))
    # A checkpoint does not say what class a layer has, but `linear` is for a Linear.
    classes = [each for each in by_target if each.isidentifier() and each[0].isupper()]
    targets = named[:1] or (["Linear"] if "Linear" in classes else classes)
    groups = {name: each for target in targets for name, each in by_target[target].items()}
    found = [(form, scheme) for form, scheme in groups.values() if scheme]
    if not found:
        raise layer.error("it is not quantized, as none of config_groups targets its weight")
    if any(each != found[0] for each in found):
        raise layer.error(f"config_groups does not say whether it is in {_either(groups)}")
    return found[0]


def _scheme_group_size(layer: _Layer, scheme: Config) -> GroupSize | str:
    """Or "tensor" or "channel"."""
    size = scheme.get("group_size")
    implied = "tensor" if size is None else "channel" if size == -1 else "group"
    strategy: str = layer.choice(
        scheme, "strategy", ["tensor", "channel", "group", "block"], implied
    )
    if strategy == "block":
        return layer.block("block_structure", scheme.get("block_structure"))
    return (layer.group_size(scheme) or "channel") if strategy == "group" else strategy


def _gptq(layer: _Layer, config: Config) -> _Weight:
    config = _overridden(layer, config)
    layer.refuse(config, "is_marlin_format", "Marlin has a layout of its own")
    stated = [key for key in ("checkpoint_format", "format") if config.get(key)]
    versions = {layer.choice(config, key, ["gptq", "gptq_v2"]) for key in stated}
    if len(versions) > 1:
        raise layer.error("checkpoint_format and format differ")
    bits, size = layer.choice(config, "bits", [4, 8]), layer.group_size(config)

    stored = layer.tensor("qweight", ["int32"], (None, None))
    rows, columns = stored.shape[1], stored.shape[0] * 32 // bits
    if layer.has("g_idx") or config.get("desc_act"):
        # The last word may be partly padding, which only this tensor shows.
        lengths = range(columns, columns - 32 // bits, -1)
        groups = layer.tensor("g_idx", _INDEX_TYPES, (None,))
        if len(groups) not in lengths:
            raise layer.error(f"g_idx is {groups.shape}, but qweight has {columns} inputs")
        layer.check_input_order("g_idx", groups, size)
        columns = len(groups)
    scale, zero_words = _scales_and_zero_words(layer, rows, columns, bits, size)

    if "gptq_v2" in versions:
        zero = _unpacked(zero_words, bits, axis=0)
    else:
        zero = _version_1_zeros(zero_words, bits, config)
    values = _unpacked(np.asarray(stored).T, bits, axis=1)[:, :columns]
    return _Weight(_typed(values, bits), scale, zero[:rows], size, stored)


def _version_1_zeros(words: NDArray[Any], bits: int, config: Config) -> NDArray[np.int8]:
    """Each is stored less 1, so 0 wraps around. GPTQModel subtracts from whole words, so that a 0
    also borrows from its neighbour. AutoGPTQ reads each on its own."""
    if "gptqmodel" in str((config.get("meta") or {}).get("quantizer")).lower():
        ones = 0xFFFFFFFF // (2**bits - 1)
        return _unpacked(words.astype(np.uint32) + np.uint32(ones), bits, axis=0)
    zero, half = _unpacked(words, bits, axis=0), 1 << bits - 1
    return np.where(zero == half - 1, np.int8(-half), zero + np.int8(1))


def _awq(layer: _Layer, config: Config) -> _Weight:
    config = _overridden(layer, config)
    for key in "version", "format", "checkpoint_format":
        layer.choice(config, key, ["gemm"], "gemm")
    if config.get("backend") == "llm-awq":
        raise layer.error("backend is 'llm-awq', whose layout is not read")
    bits, size = layer.choice(config, "bits", [4]), layer.group_size(config)

    stored = layer.tensor("qweight", ["int32"], (None, None))
    rows, columns = stored.shape[1] * 32 // bits, stored.shape[0]
    scale, zero_words = _scales_and_zero_words(layer, rows, columns, bits, size)
    zero = _unpacked(zero_words, bits, axis=0, order=_AWQ_ORDER)
    values = _unpacked(np.asarray(stored).T, bits, axis=0, order=_AWQ_ORDER)
    return _Weight(_typed(values, bits), scale, zero, size, stored)


def _overridden(layer: _Layer, config: Config) -> Config:
    """This layer's GPTQ or AWQ config. Of GPTQModel's `dynamic`, the first match counts."""
    layer.check_converted(config)
    for pattern, overrides in (config.get("dynamic") or {}).items():
        if layer.matches(pattern[2:] if pattern.startswith(("+:", "-:")) else pattern):
            if pattern.startswith("-:"):
                raise layer.error(f"it is not quantized, as dynamic has {pattern!r}")
            config = {**config, **overrides}
            break
    layer.refuse(config, "rotation", "the layers' inputs may need rotating")
    layer.choice(config, "pack_dtype", ["int32"], "int32")
    return config


def _scales_and_zero_words(
    layer: _Layer, rows: int, columns: int, bits: int, size: int | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """GPTQ's or AWQ's, with the outputs first."""
    groups = _grid(rows, columns, size)[1]
    scale = np.asarray(layer.tensor("scales", _SCALE_TYPES, (groups, rows)))
    return np.ascontiguousarray(scale.T), layer.words("qzeros", (groups, _word_count(rows, bits))).T


def _block_float8(layer: _Layer, config: Config) -> _Weight:
    layer.check_converted(config)
    layer.refuse(config, "weight_scale_semantics", "GPTQModel's float8 is divided by its scales")
    values = layer.tensor("weight", [_FLOAT8], (None, None))
    rows, columns = values.shape
    size = config.get("weight_block_size", (128, 128))
    block = None if size is None else layer.block("weight_block_size", size)
    shapes: list[Shape] = [_grid(rows, columns, block)] if block else [(), (1,), (1, 1)]
    scale = layer.tensor("weight_scale_inv", _SCALE_TYPES, *shapes)
    return _Weight(values, scale, None, block, values)


# By quant_method.
_FORMATS: dict[str, Callable[[_Layer, Config], _Weight]] = {
    "compressed-tensors": _compressed_tensors,
    "gptq": _gptq,
    "awq": _awq,
    "fp8": _block_float8,
}


def _unpacked(
    words: NDArray[Any], bits: int, *, axis: int, order: Sequence[int] | None = None
) -> NDArray[np.int8]:
    """Spreads each word's fields along `axis`, less half their range. From the lowest, they go to
    the places in `order`."""
    count, (rows, columns) = 32 // bits, words.shape
    shape = (rows * count, columns) if axis == 0 else (rows, columns * count)
    result = np.empty(shape, np.int8)
    if axis == 0:
        fields = result.reshape(rows, count, columns)
    else:
        fields = result.reshape(rows, columns, count).transpose(0, 2, 1)
    step = max(1, _BAND_WORDS // max(1, columns))
    for start in range(0, rows, step):
        band = words[start : start + step].astype(np.uint32, order="C")
        for place in order or range(count):
            fields[start : start + step, place] = band & (2**bits - 1)
            band >>= bits
    result += np.int8(-(1 << bits - 1))
    return result


def _typed(values: NDArray[np.int8], bits: int) -> NDArray[Any]:
    import ml_dtypes

    return values.view(ml_dtypes.int4) if bits == 4 else values


def _grid(rows: int, columns: int, size: GroupSize | None) -> tuple[int, ...]:
    return (rows, 1) if size is None else group_counts("from_checkpoint", (rows, columns), size)


def _word_count(length: int, bits: int) -> int:
    return -(-length * bits // 32)


def _is_length(x: Any) -> bool:
    return type(x) is int and x > 0


def _fits(shape: tuple[int, ...], wanted: Shape) -> bool:
    lengths = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(theirs in (None, ours) for ours, theirs in lengths)


def _either(names: Collection[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
