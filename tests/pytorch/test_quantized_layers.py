"""Layers that `convert` has quantized, and the gradient of x through any Quantized."""

import copy
import functools
import io
import zipfile

import ml_dtypes
import numpy as np
import pytest
from support import ROOT

import tcgemm

torch = pytest.importorskip("torch")
nn = torch.nn

from support.tensors import (  # noqa: E402
    ACTIVATIONS,
    as_floats,
    assert_near,
    dequantize_into,
    pytorch_linear,
    with_gradients,
)
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.nn.utils import prune  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from tcgemm.torch import convert  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
]

FLOAT8 = "float8_e4m3fn"
ROUNDED_X = 2e-3  # a float32 x is rounded to 11 bits in each layer

traced = functools.partial(torch.compile, backend="aot_eager", fullgraph=True)


def require(weights):
    if weights == FLOAT8:
        try:
            torch.empty(1, dtype=torch.float8_e4m3fn).__dlpack__()
        except (RuntimeError, BufferError):
            pytest.skip("this PyTorch's DLPack lacks float8")


@pytest.fixture(
    params=[("int8", None), ("int4", 32), ("int4", None), (FLOAT8, (16, 32))], ids="{}".format
)
def format(request):
    weights, group_size = request.param
    require(weights)
    return {"weights": weights, "group_size": group_size}


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def mlp(device):
    """Its rows end in short groups."""
    first = tcgemm.torch.Linear(72, 40, activation="gelu")
    return nn.Sequential(first, nn.Linear(40, 24, bias=False)).to(device)


def with_reference(model, **keywords):
    reference = copy.deepcopy(model)
    convert(model, **keywords)
    return model, dequantize_into(reference, model)


def stored(model):
    return [(x.dtype, x.cpu().view(torch.uint8).tolist()) for x in model.buffers()]


@pytest.fixture
def x(random):
    return random(3, 5, 72, dtype=torch.float32)


@pytest.fixture
def int4(device):
    return convert(mlp(device), weights="int4", group_size=32)


def test_a_layer_holds_what_quantize_gives_and_its_bias(device, format):
    layer = nn.Linear(72, 40, device=device)
    bias = layer.bias
    expected = tcgemm.quantize(layer.weight, format["weights"], group_size=format["group_size"])
    weight = convert(layer, **format).weight

    assert isinstance(layer, tcgemm.torch.Linear)
    assert isinstance(weight, tcgemm.Quantized)
    assert (weight.shape, weight.dtype) == (expected.shape, expected.dtype)
    assert (weight.group_size, weight.device) == (expected.group_size, device)
    np.testing.assert_array_equal(
        np.asarray(weight.dequantize()), np.asarray(expected.dequantize())
    )
    assert list(map(id, layer.parameters())) == [id(bias)]
    assert sum(x.nbytes for x in layer.buffers()) == weight.nbytes == expected.nbytes
    assert repr(layer).endswith(
        "bias=True, weights={weights!r}, group_size={group_size})".format(**format)
    )


def test_results_and_gradients_are_those_of_the_dequantized_weights(device, format, x):
    ours, theirs = (
        with_gradients(lambda x, _, model=model: model(x), x, model[0].bias)
        for model in with_reference(mlp(device), **format)
    )
    assert_near(ours, theirs, ROUNDED_X)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        (np.int8, "int8"),
        (torch.int8, "int8"),
        (np.dtype("i1"), "int8"),
        (ml_dtypes.int4, "int4"),
        (getattr(torch, "int4", "int4"), "int4"),
        (torch.float8_e4m3fn, FLOAT8),
    ],
)
def test_types_of_numpy_and_pytorch(spelling, name):
    require(name)
    assert convert(nn.Linear(4, 4), weights=spelling).weight.dtype.name == name


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"weights": "int3"}, TypeError, "weights is 'int3'"),
        ({"weights": torch.float16}, TypeError, "weights is float16"),
        ({"group_size": 32}, ValueError, "group_size needs weights"),
        ({"weights": "int4", "group_size": 0}, ValueError, "group_size is 0"),
        ({"weights": "int4", "precison": None}, TypeError, "precison"),
        ({"weights": "int4", "precision": "int8"}, ValueError, "needs weights='int8'"),
        ({"precision": "fp8"}, ValueError, "needs weights='float8_e4m3fn'"),
    ],
)
def test_bad_arguments_change_nothing(keywords, error, message):
    layer = nn.Linear(4, 4)
    with pytest.raises(error, match=message):
        convert(layer, **keywords)
    assert (type(layer), list(layer.state_dict())) == (nn.Linear, ["weight", "bias"])


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1j, 1e30])
def test_a_bad_weight_is_named_and_changes_nothing(device, value):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).to(device)
    model[1].weight = nn.Parameter(torch.full((4, 4), value, device=device))
    with pytest.raises(
        (ValueError, TypeError), match=r"1\.weight (holds NaN|is torch.complex64|is too large)"
    ):
        convert(model, weights="int8")
    assert [type(layer) for layer in model] == [nn.Linear] * 2
    assert len(list(model.parameters())) == 4


def test_converting_again_changes_only_the_options(int4):
    before = stored(int4)
    convert(int4, weights="int4", group_size=32, threads=1)
    convert(int4, reproducible=True)
    for other in {"weights": "int8"}, {"weights": "int4", "group_size": 64}:
        with pytest.raises(
            ValueError, match="quantized already, with weights='int4', group_size=32"
        ):
            convert(int4, threads=2, **other)
    assert stored(int4) == before
    assert "threads=1, reproducible=True" in repr(int4[1])


@pytest.mark.parametrize(("weights", "precision"), [("int8", "int8"), (FLOAT8, "fp8")])
def test_a_tied_head_stays_in_floats_at_any_precision(device, weights, precision):
    require(weights)
    model = nn.Sequential(nn.Embedding(9, 32), nn.Linear(32, 32), nn.Linear(32, 9)).to(device)
    embedding, inner, head = model
    head.weight = embedding.weight
    tokens = torch.arange(9, device=device)
    for keywords in {"weights": weights}, {}:
        convert(model, precision=precision, **keywords)
        assert head.weight is embedding.weight
        hidden = tcgemm.linear(embedding(tokens), inner.weight, inner.bias, precision=precision)
        assert torch.equal(model(tokens), tcgemm.linear(hidden, head.weight, head.bias))


def test_a_weight_that_a_hook_computes_stays_in_floats():
    layer, x = prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5), torch.randn(4)
    torch.testing.assert_close(layer(x), convert(layer, weights="int4")(x))


def test_layers_go_on_sharing_a_weight(device):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    model[1].weight = model[0].weight
    convert(model, weights="int4")
    for each in model.to(device, torch.half), copy.deepcopy(model).to_empty(device=device):
        assert [x.device for x in each.buffers()] == [device] * 2


def test_casts_and_moves_keep_the_bits(device, format, x):
    model = convert(mlp("cpu"), **format)
    before, expected = stored(model), model(x.cpu()).to(device)
    for dtype, move in [
        (torch.half, lambda: model.half().to(device)),
        (torch.double, lambda: model.type(torch.double).to(device)),
        (torch.bfloat16, lambda: model.cpu().to(device, torch.bfloat16)),
    ]:
        result = move()(x.to(dtype))
        assert stored(model) == before
        assert result.dtype == model[0].bias.dtype == dtype
        assert {each.device for each in model.buffers()} == {device}
        assert_near([result], [expected], 2**-6)


@pytest.mark.parametrize("way", ["copy", "assign", "meta", "to_empty", "safetensors"])
def test_a_state_dict_loads(device, format, x, way):
    model = convert(mlp(device), **format)
    other = convert(mlp("meta" if way in ("meta", "to_empty") else device), **format)
    assert "shape=(40, 72)" in repr(other[0].weight)
    assert other(x.to(other[0].bias.device)).shape == (3, 5, 24)
    torch.save(model.state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    if way == "safetensors":
        safetensors = pytest.importorskip("safetensors.torch")
        state = safetensors.load(safetensors.save(state))
    if way == "to_empty":
        other.to_empty(device=device)
    other.load_state_dict(state, assign=way in ("assign", "meta"))
    assert torch.equal(other(x), model(x))


def test_a_move_leaves_an_assigned_state_dict_alone(int4, device):
    state = int4.state_dict()
    addresses = [x.data_ptr() for x in state.values()]
    int4.load_state_dict(state, assign=True)
    int4.to_empty(device=device)
    assert [x.data_ptr() for x in state.values()] == addresses


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(("int8", 32), ("int8", 30)), (("int8", None), (FLOAT8, None)), (("int4", 32), ("int8", 32))],
)
def test_a_state_dict_of_another_format_is_refused(ours, theirs, assign):
    """The first two pairs have the same shapes."""
    require(theirs[0])
    model, other = (convert(mlp("cpu"), weights=w, group_size=g) for w, g in (ours, theirs))
    before = stored(model)
    with pytest.raises(RuntimeError, match=f"is not of a layer with weights='{ours[0]}'"):
        model.load_state_dict(other.state_dict(), strict=False, assign=assign)
    assert stored(model) == before


def test_floats_are_not_cast_into_a_layer(int4, device):
    before = stored(int4)
    with pytest.raises(RuntimeError, match=r'Unexpected key.*"0\.weight"'):
        int4.load_state_dict(mlp(device).state_dict())
    with pytest.raises(
        RuntimeError, match=r"scale_32 is torch\.float16, but it must be torch\.float32"
    ):
        int4.load_state_dict({key: x.half() for key, x in int4.state_dict().items()})
    assert stored(int4) == before


def test_a_model_is_copied_and_saved_whole(device, format, x):
    model = convert(mlp(device), **format, threads=1)
    torch.save(model, file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        assert b"tcgemm._" not in (pickled := archive.read("archive/data.pkl"))
        assert b"_QuantizedLinear" not in pickled
    copies = torch.load(io.BytesIO(file.getvalue()), weights_only=False), copy.deepcopy(model)
    expected = model(x)
    model[1].load_state_dict(convert(mlp(device), **format)[1].state_dict())
    for other in copies:
        assert repr(other) == repr(model)
        assert torch.equal(other(x), expected)


def test_a_stored_layer_opens():
    layer = torch.load(ROOT / "tests/data/quantized_linear_v1.pt", weights_only=False)
    assert "activation='relu', weights='int4', group_size=2" in repr(layer)
    assert list(layer.state_dict()) == ["bias", "weight_int4", "weight_scale_2"]
    assert layer.weight.dequantize().tolist() == [[7, -3, 14], [-3.5, 0.5, 1.75]]
    assert layer(torch.tensor([1.0, -1.0, 1.0])).tolist() == [24.5, 0]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_encoder_leaves_its_fast_paths(device, is_compiled):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    ours, theirs = with_reference(encoder.to(device).eval(), weights="int4")
    x = torch.randn(2, 3, 8, device=device)
    padding = torch.tensor([[False] * 3, [False, False, True]], device=device)
    with torch.no_grad():
        assert_near([(traced(ours) if is_compiled else ours)(x)], [theirs(x)], ROUNDED_X)
        padded = [[model(x, src_key_padding_mask=padding)[~padding]] for model in (ours, theirs)]
    assert_near(*padded, ROUNDED_X)


def test_an_owner_may_give_the_weight_to_linear_and_to_nothing_else(int4, x):
    weight, bias = int4[0].weight, int4[0].bias
    expected = tcgemm.linear(x, weight, bias)
    assert torch.equal(nn.functional.linear(x, weight, bias), expected)
    assert torch.equal(nn.functional.linear(input=x, weight=weight, bias=bias), expected)
    with pytest.raises(TypeError, match="matmul: this layer's weight is quantized"):
        torch.matmul(x, weight)
    with pytest.raises(AttributeError, match=r"weight is quantized.* has no 'T'"):
        x @ weight.T
    with pytest.raises(TypeError, match="only for linear's weight"):
        tcgemm.gemm(x, weight)


def quantized_weight(kind):
    generator = np.random.default_rng(0)
    floats = generator.standard_normal((24, 72))
    values = generator.integers(-8, 8, floats.shape).astype(np.int8)
    scale, zero = generator.uniform(0.5, 1, (24, 3)), generator.integers(-3, 3, (24, 3))
    return {
        "rows": lambda: tcgemm.quantize(floats),
        "one scale": lambda: tcgemm.quantize(floats, FLOAT8, axis=None),
        "columns": lambda: tcgemm.quantize(floats, axis=1),
        "int4": lambda: tcgemm.quantize(floats, "int4", group_size=32),
        "blocks": lambda: tcgemm.quantize(floats, FLOAT8, group_size=(16, 32)),
        "zeros": lambda: tcgemm.Quantized(values, scale, zero=zero, group_size=32),
    }[kind]()


@pytest.mark.parametrize("kind", ["rows", "one scale", "columns", "int4", "blocks", "zeros"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float64, 1e-6), (torch.float32, 1e-6), (torch.half, 2**-10), (torch.bfloat16, 2**-7)],
)
def test_x_has_a_gradient_through_any_quantized(random, device, kind, dtype, tolerance):
    quantized, x = quantized_weight(kind), random(5, 72, dtype=dtype)
    floats = as_floats(quantized).to(device, torch.float64)
    expected = with_gradients(lambda x: x.double() @ floats.T, x)[1:]
    placed = [tcgemm.to_device(quantized)] if device.type == "cuda" else []
    for weight in quantized, *placed:
        ours = with_gradients(functools.partial(tcgemm.linear, weight=weight), x)[1:]
        assert_near(ours, expected, tolerance)


@pytest.mark.parametrize("dtype", [torch.half, torch.float32])
def test_x_has_a_gradient_on_a_back_end_that_lacks_float32(random, dtype):
    quantized, x = quantized_weight("int4"), random(5, 72, dtype=dtype).cpu()
    expected = with_gradients(lambda x: x.double() @ as_floats(quantized).double().T, x)[1:]
    layer = functools.partial(tcgemm.linear, weight=quantized, backend="emulated")
    assert_near(with_gradients(layer, x)[1:], expected, 2**-9)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("has_residual", [False, True])
def test_the_whole_epilogue_has_gradients(int4, random, x, activation, has_residual):
    def layer(function, weight, x, bias, residual=None):
        return function(x, weight, bias, activation=activation, residual=residual)

    # Both operands are exact in float16, so no rounding can flip a sign that relu sees.
    int4[0].weight_scale_32.fill_(2**-6)
    weight, inputs = int4[0].weight, [x.detach().half().float().requires_grad_(), int4[0].bias]
    inputs += [random(5, 40, dtype=torch.float32)] * has_residual
    ours = with_gradients(functools.partial(layer, tcgemm.linear, weight), *inputs)
    floats = as_floats(weight).to(x.device)
    theirs = with_gradients(functools.partial(layer, pytorch_linear, floats), *inputs)
    assert_near(ours, theirs, ROUNDED_X)


def test_second_derivatives_and_batched_gradients(device, x):
    def derivatives(model):
        (first,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
        jacobian = torch.autograd.functional.jacobian(model, x[0, 0], vectorize=True)
        return *torch.autograd.grad(first.square().sum(), x), jacobian

    models = with_reference(mlp(device), weights="int4", group_size=32)
    assert_near(*map(derivatives, models), 2 * ROUNDED_X)


def test_torch_func_may_pass_the_buffers(int4, x):
    def total(x, buffers):
        return torch.func.functional_call(int4, buffers, (x,)).sum()

    other = convert(mlp(x.device), weights="int4", group_size=32)
    other[0].bias = int4[0].bias
    actual = torch.func.vmap(torch.func.grad(total), (0, None))(x, dict(other.named_buffers()))
    assert_near([actual], torch.autograd.grad(other(x).sum(), x), ROUNDED_X)


@pytest.mark.parametrize("way", ["eager", "compiled", "differentiable"])
def test_no_widened_weight_is_saved(int4, random, way):
    def note(tensor):
        sizes.append(tensor.numel() * tensor.is_floating_point())
        return tensor

    x, sizes = random(2, 72, dtype=torch.float32), []
    model = torch.compile(int4, fullgraph=True, backend="aot_eager_decomp_partition")
    if way == "compiled":
        model(x)  # the compiler saves tensors of its own
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        y = (model if way == "compiled" else int4)(x)
        torch.autograd.grad(y.square().sum(), x, create_graph=way == "differentiable")
    assert 0 < max(sizes) < 40 * 24


def test_a_weight_that_changes_before_the_backward_pass_is_noticed(int4, x):
    y = int4[1](x[..., :40])
    int4.load_state_dict(copy.deepcopy(int4.state_dict()))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_autocast(device, x):
    ours, theirs = with_reference(mlp(device), weights="int4", group_size=32)
    expected = with_gradients(theirs, x)
    for model in ours, traced(ours):
        with torch.autocast(device.type, torch.bfloat16):
            actual = with_gradients(model, x)
        assert [each.dtype for each in actual] == [torch.bfloat16, torch.float32]
        assert_near(actual, expected, 2**-6)


@pytest.mark.skipif(torch.__version__ < "2.5", reason="it misses operators of other libraries")
def test_operations_are_counted(int4, x):
    with FlopCounterMode(display=False) as counter:
        int4(x).sum().backward()
    assert counter.get_total_flops() == 2 * (2 * 15 * (72 * 40 + 40 * 24))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "features", "keywords"),
    [
        ("quantized_linear", 72, {"activation": "tanh"}),
        ("quantized_linear_with_preactivation", 72, {"activation": "gelu"}),
        ("dequantized_gemm", 40, {}),
        ("dequantized_gemm", 72, {"transposed": True, "out_dtype": torch.half}),
    ],
)
def test_opcheck(int4, random, name, features, keywords, dtype):
    addends = [int4[0].bias, None] if "linear" in name else []
    arrays = (
        random(3, features, dtype=dtype),
        int4[0].weight_int4,
        *addends,
        int4[0].weight_scale_32,
    )
    layout = {"columns": 72, "group_rows": 1, "group_columns": 32}
    torch.library.opcheck(getattr(torch.ops.tcgemm, name).default, arrays, keywords | layout)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_model_follows_its_buffers(device, format, x, dynamic):
    model = convert(mlp(device), **format)
    compiled = traced(model, dynamic=dynamic)
    for each in x, x[0]:
        torch.testing.assert_close(with_gradients(compiled, each), with_gradients(model, each))
        model.load_state_dict(convert(mlp(device), **format).state_dict(), assign=True)
    with torch.no_grad():
        torch.testing.assert_close(compiled(x), model(x))


def test_a_compiled_model_may_quantize_x(device, x):
    model = convert(mlp(device), weights="int8", precision="int8")
    torch.testing.assert_close(with_gradients(traced(model), x), with_gradients(model, x))


def test_a_compiled_function_may_read_a_layers_weight(int4, x):
    def gated(x):
        gate = tcgemm.linear(x, weight=int4[0].weight, activation="silu")
        return gate * nn.functional.linear(x, int4[0].weight)

    torch.testing.assert_close(with_gradients(traced(gated), x), with_gradients(gated, x))


@pytest.mark.parametrize("tracer", ["export", "strict", "make_fx", "jit", "symbolic_trace"])
def test_a_trace_holds_the_product_and_not_its_result(int4, x, tracer):
    sample = torch.randn_like(x)
    trace = {
        "export": lambda: torch.export.export(int4, (sample,), strict=False).module(),
        "strict": lambda: torch.export.export(int4, (sample,), strict=True).module(),
        "make_fx": lambda: make_fx(int4)(sample),
        "jit": lambda: torch.jit.trace(int4, sample),
        "symbolic_trace": lambda: torch.fx.symbolic_trace(int4),
    }[tracer]()
    torch.testing.assert_close(trace(x), int4(x))


def test_an_exported_program_is_saved_and_takes_any_batch(int4, x):
    program = torch.export.export(int4, (x.detach(),), dynamic_shapes=[{0: torch.export.Dim("n")}])
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    torch.testing.assert_close(loaded(x[:2]), int4(x[:2]))


def wide_mlp(format):
    layers = tcgemm.torch.Linear(512, 1024, activation="gelu"), nn.Linear(1024, 512)
    return convert(nn.Sequential(*layers).to("cuda", torch.bfloat16), **format)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 300])
def test_both_passes_are_captured_in_a_cuda_graph(format, rows):
    model = wide_mlp(format)
    x = torch.randn(rows, 512, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        with_gradients(model, x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=side):
        captured = with_gradients(model, x)
    for _ in range(2):
        x.detach().normal_()
        model.load_state_dict(wide_mlp(format).state_dict())
        graph.replay()
        expected = with_gradients(model, x.detach().requires_grad_())
        torch.testing.assert_close(captured, expected, rtol=0, atol=0)


@pytest.mark.gpu
def test_inductors_cuda_graphs():
    model = wide_mlp({"weights": "int4", "group_size": 128})
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = torch.randn(8, 512, device="cuda", dtype=torch.bfloat16, requires_grad=True)
        assert_near(with_gradients(compiled, x), with_gradients(model, x), 2**-7)
