"""torch.compile, PyTorch's other tracers, and CUDA graphs."""

import functools

import numpy as np
import pytest
from support.processes import run_script

import tcgemm

torch = pytest.importorskip("torch")

from support.tensors import assert_near, with_gradients  # noqa: E402
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
]

traced = functools.partial(torch.compile, backend="aot_eager", fullgraph=True)


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def block(x, weight, bias):
    hidden = tcgemm.linear(x, weight, bias, activation="gelu")
    y = tcgemm.linear(hidden, weight.T, activation="relu", residual=x)
    y = tcgemm.gemm(y, weight.T, bias, alpha=0.5, beta=2, out_dtype=x.dtype, device=x.device)
    return tcgemm.matmul(y.sin(), weight, reproducible=False)


@pytest.fixture
def inputs(random):
    return [random(*shape) for shape in ((2, 5, 8), (6, 8), (6,))]


@pytest.mark.parametrize(
    ("name", "shapes", "dtype", "keywords"),
    [
        ("gemm", [(2, 3, 4), (4, 5), (5,)], torch.float16, {"alpha": 2, "beta": 0.5}),
        ("gemm", [(4,), (4,), None], torch.complex64, {"alpha": 2j}),
        ("gemm", [(3, 4), (4, 5), None], torch.float32, {"out_dtype": torch.bfloat16}),
        ("matmul", [(3, 1, 2, 4), (2, 4, 5)], torch.bfloat16, {}),
        ("matmul", [(3, 4), (4,)], torch.float32, {"dtype": torch.float64, "backend": "cpu"}),
        ("linear", [(2, 3, 4), (5, 4), (5,), (3, 5)], torch.float32, {"precision": "tf32"}),
        ("linear", [(3, 4), (5, 4), None, None], torch.float32, {"activation": "tanh"}),
        (
            "linear_with_preactivation",
            [(3, 4), (5, 4), (5,), None],
            torch.float32,
            {"activation": "silu"},
        ),
    ],
)
def test_opcheck(random, name, shapes, dtype, keywords):
    assert tcgemm.torch  # which registers the operators
    arrays = [shape and random(*shape, dtype=dtype) for shape in shapes]
    torch.library.opcheck(getattr(torch.ops.tcgemm, name).default, arrays, keywords)


def test_the_first_call_of_a_program_may_be_compiled():
    """This one goes through Inductor, which takes long, so it has one device."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    run_script(
        f"""
        import torch
        from tcgemm import linear

        def layer(x, weight):
            return linear(x * 2, weight, activation="gelu").cos()

        inputs = [torch.randn(8, 16, device="{device}", requires_grad=True) for _ in range(2)]
        results = torch.compile(layer, fullgraph=True)(*inputs), layer(*inputs)
        torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), inputs)) for y in results))
        """
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_block_has_the_same_values_and_gradients(inputs, random, dynamic):
    compiled = traced(block, dynamic=dynamic)
    for x in inputs[0], random(3, 7, 8):
        expected = with_gradients(block, x, *inputs[1:])
        torch.testing.assert_close(with_gradients(compiled, x, *inputs[1:]), expected)
    with torch.no_grad():
        torch.testing.assert_close(compiled(*inputs), block(*inputs))


def test_a_compiled_model_under_autocast(device):
    layers = torch.nn.Linear(8, 16), tcgemm.torch.Linear(16, 8, activation="silu")
    model = tcgemm.torch.convert(torch.nn.Sequential(*layers)).to(device)
    x = torch.randn(4, 8, device=device, requires_grad=True)
    with torch.autocast(device.type, torch.bfloat16):
        results = [each(x) for each in (traced(model), model)]
    assert results[0].dtype == torch.bfloat16
    assert_near(*((y, *torch.autograd.grad(y.sum(), x)) for y in results), 2**-7)


def test_a_compiled_call_follows_the_settings_in_force(random):
    a, b = random(20, 30, dtype=torch.float32), random(30, 10, dtype=torch.float32)
    compiled = traced(lambda a, b: tcgemm.gemm(a, b))

    def assert_alike():
        expected = with_gradients(tcgemm.gemm, a, b)
        torch.testing.assert_close(with_gradients(compiled, a, b), expected, rtol=0, atol=0)

    with tcgemm.options(precision="bf16"):
        assert_alike()
    assert_alike()
    torch.set_float32_matmul_precision("high")
    try:
        assert_alike()
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_alike()


def test_compiled_scalars_and_types(random):
    @traced
    def scaled(a, alpha):
        return tcgemm.gemm(a, a, alpha=alpha, out_dtype="float32")

    a = random(3, 3)
    for alpha in 2, 0.5, 0.25, random():
        assert_near([scaled(a, alpha)], [alpha * a @ a], 1e-6)


def test_one_graph_serves_all_sizes(random):
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(backend=counter, fullgraph=True, dynamic=True)
    def products(a, small):
        return tcgemm.gemm(a, a.T, alpha=a.shape[-1] ** -0.5), tcgemm.gemm(small, small) + 1

    for k, dtype, graphs in (5, torch.int32, 1), (9, torch.int32, 1), (200_000, torch.int64, 2):
        a = random(3, k).detach()
        scaled, total = products(a, torch.full((k,), -128, dtype=torch.int8, device=a.device))
        torch.testing.assert_close(scaled, a @ a.T * k**-0.5)
        assert (total.dtype, total.item(), counter.frame_count) == (dtype, k * 128**2 + 1, graphs)


def test_a_count_of_rows_that_depends_on_the_data(inputs):
    def selected(x, weight, bias):
        return tcgemm.linear(x[x[..., 0] > 0], weight, bias, activation="gelu").sum(0)

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        actual = with_gradients(traced(selected), *inputs)
    torch.testing.assert_close(actual, with_gradients(selected, *inputs))


def test_what_no_operator_takes_runs_between_graphs(device):
    quantized, plain = tcgemm.quantize(np.eye(4)), np.ones((4, 4), "f4")

    def mixed(x, out):
        tcgemm.matmul(x + 1, x, out=out)
        y = tcgemm.linear(out * 2, quantized, out_dtype=np.float32)
        return tcgemm.gemm(y, plain).sum() + float(tcgemm.gemm(plain, x).sum())

    x, out = torch.ones(2, 4, 4, device=device)
    assert torch.compile(mixed, backend="aot_eager")(x, out) == mixed(x, out)


def test_a_whole_step_may_be_compiled_with_graph_breaks(random):
    x, quantized = random(4, 4), tcgemm.quantize(np.eye(4))

    def step():
        tcgemm.linear(tcgemm.gemm(x, x), quantized, activation="silu").sum().backward()
        gradient, x.grad = x.grad, None
        return gradient

    torch.testing.assert_close(torch.compile(step, backend="aot_eager")(), step())


@pytest.mark.parametrize("tracer", ["export", "make_fx", "jit", "symbolic_trace"])
def test_a_trace_holds_the_product_and_not_its_result(device, tracer):
    model = tcgemm.torch.Linear(4, 3, activation="gelu", device=device)
    x, other = (torch.randn(2, 4, device=device) for _ in range(2))
    trace = {
        "export": lambda: torch.export.export(model, (x,)).module(),
        "make_fx": lambda: make_fx(model)(x),
        "jit": lambda: torch.jit.trace(model, x),
        "symbolic_trace": lambda: torch.fx.symbolic_trace(model),
    }[tracer]()
    torch.testing.assert_close(trace(other), model(other))


def test_a_call_that_a_trace_would_miss_is_refused():
    x = torch.ones(2, 2)
    with pytest.raises(TypeError, match="cannot be traced, because of its out"):
        make_fx(lambda x: tcgemm.gemm(x, x, out=torch.empty(2, 2)))(x)
    with pytest.raises(TypeError, match="cannot be traced, because b is no tensor"):
        make_fx(lambda x: tcgemm.gemm(x, np.ones((2, 2))))(x)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "size"), [("bfloat16", 256), ("float32", 1536), ("float64", 700)]
)
def test_a_training_step_is_captured_in_a_cuda_graph(dtype, size):
    def make(*shape):
        return (torch.randn(shape, device="cuda") / size**0.5).to(getattr(torch, dtype))

    inputs = [make(*shape).requires_grad_() for shape in ((size, size), (size, size), (size,))]
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        with_gradients(block, *inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=side):
        captured = with_gradients(block, *inputs)
    for _ in range(2):
        inputs[0].detach().copy_(make(size, size))
        graph.replay()
        expected = with_gradients(block, *(x.detach().requires_grad_() for x in inputs))
        torch.testing.assert_close(captured, expected, rtol=0, atol=0)


@pytest.mark.gpu
def test_inductors_cuda_graphs():
    compiled = torch.compile(block, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        shapes = (1024, 1024), (1024, 1024), (1024,)
        inputs = [(torch.randn(shape, device="cuda") / 32).requires_grad_() for shape in shapes]
        assert_near(with_gradients(compiled, *inputs), with_gradients(block, *inputs), 1e-5)
