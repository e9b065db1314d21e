"""Quantized.from_checkpoint, on tensors packed here and by the formats' own libraries."""

import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from support.cases import on_gpu
from support.quantized import FLOAT8, exact_x, spread
from support.reference import assert_same

import tcgemm

PREFIX = "model.layers.0.mlp.gate_proj"
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
BY_GPTQMODEL = {"quantizer": ["gptqmodel:7.7.0"]}

# The other libraries warn of each other's deprecations as they are imported.
ignores_warnings = pytest.mark.filterwarnings("ignore")


def read(tensors, config, prefix=PREFIX):
    named = {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}
    return tcgemm.Quantized.from_checkpoint(named, prefix, config)


def pack(unsigned, bits, order=None):
    """Along the last axis, padded with zeros."""
    count = 32 // bits
    padded = np.pad(unsigned.astype("i8"), [(0, 0), (0, -unsigned.shape[1] % count)])
    fields = padded.reshape(len(padded), -1, count)[..., order or slice(None)]
    return (fields << bits * np.arange(count)).sum(-1).astype("u4").view("i4")


def draw(shape, bits, size, is_symmetric=False):
    """Unsigned values, scales, unsigned zeros, and the floats that they stand for."""
    random = np.random.default_rng(0)
    height, width = size if isinstance(size, tuple) else (1, size or shape[1])
    grid = -(-shape[0] // height), -(-shape[1] // width)
    values = random.integers(0, 2**bits, shape)
    scale = (random.integers(1, 16, grid) / 16).astype("f2")
    zero = np.full(grid, 2 ** (bits - 1)) if is_symmetric else random.integers(0, 2**bits, grid)
    if not is_symmetric and grid[0] > 4:
        zero[:4, 0] = 0, 0, 2**bits - 1, 1  # where GPTQ's version 1 wraps around and borrows
    scales, zeros = (spread(x, shape, (height, width)) for x in (scale, zero))
    return values, scale, zero, ((values - zeros) * scales).astype("f4")


def gptq(bits=4, size=32, version="gptq", meta=None, shape=(24, 80), is_symmetric=False):
    values, scale, zero, floats = draw(shape, bits, size, is_symmetric)
    if version == "gptq_v2":
        qzeros = pack(zero.T, bits)
    elif meta:
        qzeros = pack(zero.T, bits) - pack(np.ones_like(zero.T), bits)
    else:
        qzeros = pack((zero.T - 1) % 2**bits, bits)
    tensors = {
        "qweight": pack(values, bits).T.copy(),
        "qzeros": qzeros,
        "scales": scale.T.copy(),
        "g_idx": np.arange(shape[1], dtype="i4") // (size or shape[1]),
    }
    config = {"quant_method": "gptq", "bits": bits, "group_size": size or -1, "meta": meta}
    return tensors, config | {"checkpoint_format": version}, floats


def awq(size=32, shape=(24, 96), is_symmetric=False):
    values, scale, zero, floats = draw(shape, 4, size, is_symmetric)
    qweight, qzeros = pack(values.T, 4, AWQ_ORDER), pack(zero.T, 4, AWQ_ORDER)
    config = {"quant_method": "awq", "bits": 4, "group_size": size or -1, "version": "GEMM"}
    return {"qweight": qweight, "qzeros": qzeros, "scales": scale.T.copy()}, config, floats


def group(targets=("Linear",), **weights):
    return {"targets": list(targets), "weights": weights}


def compressed(bits=4, size=32, is_symmetric=False, form="pack-quantized", shape=(21, 75)):
    values, scale, zero, floats = draw(shape, bits, size, is_symmetric)
    half = 2 ** (bits - 1)
    tensors = {"weight_scale": scale, "weight_zero_point": (zero - half).astype("i1")}
    if size == shape:
        scheme = {"strategy": "tensor"}
        tensors = {name: tensor[0] for name, tensor in tensors.items()}
    elif isinstance(size, tuple):
        scheme = {"strategy": "block", "block_structure": list(size)}
    else:
        scheme = {"strategy": "group" if size else "channel", "group_size": size}
    if form == "pack-quantized":
        tensors |= {"weight_packed": pack(values, bits), "weight_shape": np.array(shape)}
        if not isinstance(size, tuple):
            tensors["weight_zero_point"] = pack(zero.T, bits).T.copy()
    else:
        tensors["weight"] = (values - half).astype("i1")
    if is_symmetric:
        del tensors["weight_zero_point"]
    groups = {"group_0": group(num_bits=bits, type="int", symmetric=is_symmetric, **scheme)}
    config = {"quant_method": "compressed-tensors", "format": form, "config_groups": groups}
    return tensors, config, floats


def float8(block=(16, 32), shape=(21, 75)):
    values, scale, _, _ = draw(shape, 4, block or shape)
    weight = (values / 4 - 2).astype(FLOAT8)
    floats = weight.astype("f4") * spread(scale, shape, block or shape)
    tensors = {"weight": weight, "weight_scale_inv": (scale if block else scale[0, 0]).astype("f4")}
    return tensors, {"quant_method": "fp8", "weight_block_size": block}, floats


each_format = pytest.mark.parametrize("make", [compressed, gptq, awq, float8])


def assert_reads(tensors, config, floats, dtype=None):
    weight = read(tensors, config)
    assert_same(weight.dequantize(), floats)
    assert dtype is None or weight.dtype.name == dtype
    return weight


@pytest.mark.parametrize("form", ["pack-quantized", "int-quantized"])
@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("size", [32, None, (16, 32), (21, 75)])
@pytest.mark.parametrize("bits", [4, 8])
def test_compressed_integers(bits, size, is_symmetric, form):
    assert_reads(*compressed(bits, size, is_symmetric, form), f"int{bits}")


def test_compressed_float8():
    tensors, _, floats = float8()
    tensors["weight_scale"] = tensors.pop("weight_scale_inv").astype(ml_dtypes.bfloat16)
    groups = {"a": group(num_bits=8, type="float", strategy="block", block_structure="16x32")}
    config = {"quant_method": "compressed-tensors", "format": "float-quantized"}
    assert_reads(tensors, config | {"config_groups": groups}, floats, FLOAT8)


def test_what_older_releases_of_compressed_tensors_wrote():
    tensors, config, floats = compressed()
    tensors["weight_zero_point"] = compressed(form="int-quantized")[0]["weight_zero_point"]
    for groups in np.full(75, -1), np.arange(75) // 32:
        assert_reads(tensors | {"weight_g_idx": groups}, config, floats)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (PREFIX, "re:.*gate_proj$"),
        ("re:.*gate_proj$", "Linear"),
        ("Linear", "re:gate_proj"),  # a pattern matches from the start
        ("Linear", "Embedding"),
        ("LlamaLinear", "lm_head"),
    ],
)
def test_the_most_specific_config_group_counts(ours, theirs):
    tensors, config, floats = compressed()
    own = config["config_groups"]["group_0"] | {"targets": [ours], "format": "pack-quantized"}
    other = group([theirs], num_bits=8, type="float") | {"format": "float-quantized"}
    config |= {"format": "mixed-precision", "ignore": ["lm_head", "re:.*gate$"]}
    for groups in {"a": own, "b": other}, {"a": other, "b": own}:
        assert_reads(tensors, config | {"config_groups": groups}, floats)


@pytest.mark.parametrize(
    ("version", "meta"), [("gptq", None), ("gptq", BY_GPTQMODEL), ("gptq_v2", BY_GPTQMODEL)]
)
@pytest.mark.parametrize("shape", [(24, 80), (21, 75)])
@pytest.mark.parametrize("size", [32, None])
@pytest.mark.parametrize("bits", [4, 8])
def test_gptq(bits, size, shape, version, meta):
    assert_reads(*gptq(bits, size, version, meta, shape), f"int{bits}")


def test_gptq_needs_no_g_idx_or_version():
    tensors, config, floats = gptq()
    del tensors["g_idx"], config["checkpoint_format"]
    assert_reads(tensors, config, floats)


def test_the_first_override_that_matches_counts():
    tensors, config, floats = gptq(8, 16)
    dynamic = {"-:.*up_proj": {}, r"+:.*\.0\.": {"bits": 8, "group_size": 16}, "-:.*": {}}
    assert_reads(tensors, config | {"bits": 4, "group_size": 128, "dynamic": dynamic}, floats)


@pytest.mark.parametrize("size", [32, None])
def test_awq(size):
    tensors, config, floats = awq(size)
    assert_reads(tensors, config | {"modules_to_not_convert": ["gate"]}, floats, "int4")


@pytest.mark.parametrize("block", [(16, 32), (128, 128), None])
def test_float8(block):
    assert assert_reads(*float8(block, (130, 260)), FLOAT8).group_size == block


@pytest.mark.parametrize("make", [gptq, awq])
def test_zeros_at_the_centre_are_dropped(make):
    assert assert_reads(*make(is_symmetric=True)).zero is None
    assert read(*make()[:2]).zero.dtype == np.int8


@each_format
def test_linear_takes_the_result(make):
    tensors, config, floats = make()
    x = exact_x((3, floats.shape[1]), "f4")
    assert_same(tcgemm.linear(x, read(tensors, config)), x @ floats.T)


@each_format
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.astype(x.dtype.newbyteorder(">")) if x.itemsize > 1 else x,
        np.asfortranarray,
        lambda x: np.repeat(x[..., ::-1], 2, -1)[..., ::-2],
    ],
    ids=["big-endian", "fortran", "strided"],
)
def test_any_layout_is_read_and_left_as_it_is(make, change):
    tensors, config, floats = make()
    changed = {name: change(tensor) for name, tensor in tensors.items()}
    assert_reads(changed, config, floats)
    assert all((changed[name] == tensors[name]).all() for name in tensors)


@each_format
def test_the_result_lives_where_the_tensors_do(make, place):
    tensors, config, floats = make()
    weight = assert_reads({name: place(x) for name, x in tensors.items()}, config, floats)
    home = place(floats)
    for array in weight.dequantize(), weight.scale, weight.zero:
        assert array is None or (type(array), array.device) == (type(home), home.device)


@each_format
@pytest.mark.parametrize("device", ["cpu", on_gpu("cuda")])
def test_pytorch_tensors(make, device):
    torch = pytest.importorskip("torch")

    def convert(x):
        if x.dtype.kind == "i":
            return torch.tensor(x, device=device)
        dtype = torch.float8_e4m3fn if x.itemsize == 1 else torch.bfloat16
        return torch.nn.Parameter(torch.tensor(x.astype("f4"), device=device).to(dtype))

    tensors, config, floats = make()
    weight = assert_reads({name: convert(x) for name, x in tensors.items()}, config, floats)
    assert isinstance(weight.dequantize(), np.ndarray) == (device == "cpu")


@pytest.mark.parametrize("make", [compressed, gptq, awq])
def test_a_large_layer_takes_little_more_than_a_byte_and_a_half_for_each_value(make):
    tensors, config, floats = make(size=128, shape=(2056, 2048))
    tracemalloc.start()
    try:
        weight = read(tensors, config)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * floats.size
    assert_same(weight.dequantize(), floats)


@pytest.mark.parametrize(("prefix", "start"), [("", ""), ("layer.", "layer.")])
def test_a_prefix_may_be_empty_or_end_in_a_dot(prefix, start):
    tensors, config, floats = awq()
    named = {start + name: tensor for name, tensor in tensors.items()}
    assert_same(tcgemm.Quantized.from_checkpoint(named, prefix, config).dequantize(), floats)


@each_format
def test_a_tensor_that_is_missing_or_does_not_fit_is_named(make):
    tensors, config, _ = make()
    for name, tensor in tensors.items():
        if name != "g_idx":
            with pytest.raises(KeyError, match=f"{PREFIX}.{name} is not among"):
                read({key: x for key, x in tensors.items() if key != name}, config)
        with pytest.raises(TypeError, match=f"{PREFIX}.{name} is uint8, but"):
            read(tensors | {name: np.zeros(tensor.shape, "u1")}, config)
        with pytest.raises(ValueError, match=rf"{PREFIX}.{name} is \(1, "):
            read(tensors | {name: tensor[None]}, config)
        with pytest.raises(ValueError, match=f"from_checkpoint: {PREFIX}.* but "):
            read(tensors | {name: tensor[: len(tensor) // 2]}, config)


def weights(**scheme):
    return {"config_groups": {"a": group(**{"num_bits": 4, "group_size": 32} | scheme)}}


@pytest.mark.parametrize(
    ("make", "change", "message"),
    [
        (gptq, {"quant_method": "bitsandbytes"}, "quant_method is 'bitsandbytes'"),
        (gptq, {"bits": 3}, "bits is 3, but only 4 or 8"),
        (gptq, {"bits": 8}, "g_idx is .*, but qweight has 40 inputs"),
        (gptq, {"group_size": 0}, "group_size is 0"),
        (gptq, {"group_size": 30}, "g_idx does not put the inputs in consecutive groups of 30"),
        (gptq, {"checkpoint_format": "marlin"}, "checkpoint_format is 'marlin'"),
        (gptq, {"format": "bitblas"}, "format is 'bitblas'"),
        (gptq, {"format": "gptq_v2"}, "checkpoint_format and format differ"),
        (gptq, {"is_marlin_format": True}, "is_marlin_format"),
        (gptq, {"pack_dtype": "int16"}, "pack_dtype is 'int16'"),
        (gptq, {"rotation": "hadamard"}, "rotation"),
        (gptq, {"dynamic": {"-:.*mlp": {}}}, "not quantized, as dynamic has"),
        (gptq, {"dynamic": {".*mlp": {"bits": 2}}}, "bits is 2"),
        (gptq, {"dynamic": {"(": {}}}, "pattern '.' is not read"),
        (awq, {"version": "gemv"}, "version is 'gemv'"),
        (awq, {"format": "marlin"}, "format is 'marlin'"),
        (awq, {"backend": "llm-awq"}, "llm-awq"),
        (awq, {"bits": 8}, "bits is 8"),
        (awq, {"modules_to_not_convert": ["mlp"]}, "modules_to_not_convert has 'mlp'"),
        (float8, {"quant_method": "mxfp8"}, "quant_method is 'mxfp8'"),
        (float8, {"ignored_layers": [PREFIX]}, "ignored_layers has"),
        (float8, {"weight_block_size": [128]}, "weight_block_size is"),
        (float8, {"weight_scale_semantics": "inverse"}, "divided by its scales"),
        (compressed, {"format": "marlin-24"}, "format is 'marlin-24'"),
        (compressed, {"format": "nvfp4-pack-quantized"}, "format is 'nvfp4"),
        (compressed, {"format": "mxfp8-quantized"}, "format is 'mxfp8"),
        (compressed, {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        (compressed, {"transform_config": {"config_groups": {"u": {}}}}, "transform_config"),
        (compressed, {"ignore": ["re:.*mlp"]}, "not quantized, as ignore has 're:"),
        (compressed, {"ignore": [PREFIX]}, "not quantized, as ignore has"),
        (compressed, {"config_groups": {"W4A16": ["Linear"]}}, "W4A16 is a preset"),
        (compressed, {"config_groups": {"a": group(["lm_head"], num_bits=4)}}, "none of config"),
        (compressed, {"config_groups": {"a": group(num_bits=4), "b": group(num_bits=8)}}, "a or b"),
        (compressed, weights(num_bits=3), "num_bits is 3"),
        (compressed, weights(type="float"), "type is 'float'"),
        (compressed, weights(strategy="tensor_group"), "strategy is 'tensor_group'"),
        (compressed, weights(dynamic=True), "dynamic"),
        (compressed, weights(actorder="group"), "no weight_g_idx"),
        (lambda: compressed(8, form="int-quantized"), weights(), "values outside -8 to 7"),
    ],
)
def test_a_variant_is_refused_by_name(make, change, message):
    tensors, config, _ = make()
    with pytest.raises(ValueError, match=f"{PREFIX}: .*{message}"):
        read(tensors, config | change)


@pytest.mark.parametrize(
    ("make", "name", "tensor"),
    [
        (gptq, "g_idx", np.arange(80)[::-1] // 32),
        (compressed, "weight_g_idx", np.arange(75) % 3),
        (compressed, "v_input.weight", np.eye(75)),
    ],
)
def test_reordered_or_transformed_inputs_are_refused(make, name, tensor):
    tensors, config, _ = make()
    with pytest.raises(ValueError, match=f"{name} (does not put the inputs|is a transform)"):
        read(tensors | {name: tensor}, config)


def test_mistaken_arguments_are_explained():
    tensors, config, floats = gptq()
    with pytest.raises(KeyError, match="may not be quantized"):
        read({"weight": floats}, config)
    with pytest.raises(ValueError, match="pass its quantization_config"):
        read(tensors, {"quantization_config": config})
    with pytest.raises(TypeError, match="config is NoneType"):
        read(tensors, None)
    with pytest.raises(TypeError, match="tensors is str"):
        tcgemm.Quantized.from_checkpoint("model.safetensors", PREFIX, config)
    del tensors["g_idx"]
    with pytest.raises(KeyError, match="g_idx"):
        read(tensors, config | {"desc_act": True})


def library(name):
    return pytest.importorskip(name, exc_type=ImportError)


def linear_layer(floats):
    torch = library("torch")
    layer = torch.nn.Linear(*floats.shape[::-1], bias=False)
    layer.weight.data = torch.tensor(floats)
    return layer


@ignores_warnings
@pytest.mark.parametrize(
    "layout",
    [
        {"strategy": "tensor"},
        {"strategy": "channel"},
        {"strategy": "group", "group_size": 25},
        {"strategy": "block", "block_structure": [16, 25]},
    ],
    ids=lambda layout: layout["strategy"],
)
@pytest.mark.parametrize(
    ("form", "kind", "bits", "is_symmetric"),
    [
        ("pack-quantized", "int", 4, True),
        ("pack-quantized", "int", 4, False),
        ("pack-quantized", "int", 8, False),
        ("int-quantized", "int", 8, False),
        ("naive-quantized", "int", 4, True),
        ("float-quantized", "float", 8, True),
    ],
)
def test_what_compressed_tensors_writes(form, kind, bits, is_symmetric, layout, tmp_path):
    package, torch = library("compressed_tensors.quantization"), library("torch")
    transformers, safetensors = library("transformers"), library("safetensors.torch")
    random = np.random.default_rng(0)
    layer = linear_layer(random.normal(0, 2, (21, 75)).astype("f4"))
    model = torch.nn.ModuleDict({"layer": layer})
    groups = {"a": group(num_bits=bits, type=kind, symmetric=is_symmetric, **layout)}
    package.apply_quantization_config(model, package.QuantizationConfig(config_groups=groups))
    layer.weight_scale.data[...] = torch.tensor(random.integers(1, 9, layer.weight_scale.shape) / 8)
    if not is_symmetric:
        zero = layer.weight_zero_point.data
        zero[...] = torch.tensor(random.integers(-8, 8, zero.shape))
    scheme = layer.quantization_scheme.weights
    floats = package.fake_quantize(
        layer.weight, layer.weight_scale, layer.weight_zero_point, scheme
    )

    compressors = library("compressed_tensors.compressors")
    compressor = compressors.ModelCompressor.from_pretrained_model(model, quantization_format=form)
    compressor.compress_model(model)
    compressor.update_config(tmp_path)
    tensors = safetensors.load(safetensors.save(model.state_dict()))
    config = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    for each in config, transformers.CompressedTensorsConfig.from_dict(config).to_dict():
        weight = tcgemm.Quantized.from_checkpoint(tensors, "layer", each)
        assert_same(weight.dequantize(), floats.detach().numpy())


@ignores_warnings
@pytest.mark.parametrize("scale_format", ["float", "ue8m0"])
@pytest.mark.parametrize("block", [(16, 32), None])
def test_what_transformers_writes_in_float8(block, scale_format):
    torch, fp8 = library("torch"), library("transformers.integrations.finegrained_fp8")
    config = library("transformers").FineGrainedFP8Config(
        weight_block_size=block, scale_fmt=scale_format
    )
    quantizer = library("transformers.quantizers").AutoHfQuantizer.from_config(config)
    original = torch.tensor(np.random.default_rng(0).normal(size=(48, 64)))
    tensors = fp8.Fp8Quantize(quantizer).convert({"layer.weight": [original]})
    weight = tcgemm.Quantized.from_checkpoint(tensors, "layer", config.to_dict())
    np.testing.assert_allclose(weight.dequantize(), original.numpy(), rtol=2**-4, atol=1e-4)


@ignores_warnings
def test_the_configs_that_transformers_writes():
    transformers = library("transformers")
    tensors, _, floats = gptq(version="gptq_v2")
    assert_reads(
        tensors, transformers.GPTQConfig(4, group_size=32, format="gptq_v2").to_dict(), floats
    )
    tensors, _, floats = awq()
    assert_reads(tensors, transformers.AwqConfig(group_size=32).to_dict(), floats)
    with pytest.raises(ValueError, match="version is 'llm-awq'"):
        read(tensors, transformers.AwqConfig(group_size=32, backend="llm-awq").to_dict())


@ignores_warnings
def test_a_config_object_is_refused_as_it_forgets_how_scales_apply():
    config = library("transformers").FineGrainedFP8Config(weight_scale_semantics="inverse")
    tensors = {"weight": np.ones((2, 2), "float8_e4m3fn"), "weight_scale_inv": np.full((1, 1), 4.0)}
    with pytest.raises(TypeError, match=r"config is a FineGrainedFP8Config.*config\.json"):
        tcgemm.Quantized.from_checkpoint(tensors, "", config)


def for_packing(bits, has_zeros_of_0=True):
    """A layer of 32 outputs and 96 inputs, its scales, zeros and g_idx, and its weight."""
    torch = library("torch")
    values, scale, zero, _ = draw((32, 96), bits, 32)
    zero = zero if has_zeros_of_0 else np.maximum(zero, 1)
    floats = ((values - zero.repeat(32, 1)) * scale.repeat(32, 1)).astype("f4")
    scale, zero = torch.tensor(scale).float(), torch.tensor(zero).float()
    return linear_layer(floats), scale, zero, torch.arange(96, dtype=torch.int32) // 32, floats


@ignores_warnings
@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
@pytest.mark.parametrize("bits", [4, 8])
def test_what_gptqmodel_writes(bits, version):
    config = library("gptqmodel").QuantizeConfig(
        bits=bits, group_size=32, sym=False, format=version, meta=dict(BY_GPTQMODEL)
    )
    layer = library("gptqmodel.nn_modules.qlinear.torch").TorchLinear(
        bits=bits, group_size=32, sym=False, desc_act=False, in_features=96, out_features=32
    )
    *arguments, floats = for_packing(bits)
    layer.pack_original(*arguments)
    if version == "gptq":
        library("gptqmodel.utils.model").convert_gptq_v2_to_v1_format_module(layer, config)
    assert_reads(layer.state_dict(), config, floats)


@ignores_warnings
@pytest.mark.parametrize("has_zeros_of_0", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_what_autogptq_writes(bits, has_zeros_of_0):
    module = library("auto_gptq.nn_modules.qlinear.qlinear_cuda_old")
    layer = module.QuantLinear(bits, 32, 96, 32, bias=False)
    *arguments, floats = for_packing(bits, has_zeros_of_0)
    layer.pack(*arguments)
    if has_zeros_of_0:  # which overwrite the later zeros of their words, for its own reader too
        floats = layer(library("torch").eye(96)).T.numpy()
    config = {"quant_method": "gptq", "bits": bits, "group_size": 32}
    assert_reads(layer.state_dict(), config, floats)


@ignores_warnings
def test_what_autoawq_writes():
    module = library("awq.modules.linear.gemm")
    linear, scale, zero, _, floats = for_packing(4)
    layer = module.WQLinear_GEMM.from_linear(linear, 4, 32, scales=scale.T, zeros=zero.T)
    config = library("awq.models._config").AwqConfig(q_group_size=32).to_transformers_dict()
    assert_reads(layer.state_dict(), config, floats)
