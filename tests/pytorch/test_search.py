"""nearest of tensors."""

import numpy as np
import pytest
from support.neighbours import METRICS, assert_nearest
from support.processes import run_script

import tcgemm

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def check(found, queries, points, k, metric="euclidean"):
    for x in found:
        assert (type(x), x.device, x.requires_grad) == (torch.Tensor, queries.device, False)
    arrays = [x.detach().cpu().double().numpy() for x in (queries, points)]
    assert_nearest([x.cpu().numpy() for x in found], *arrays, k, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_parameters_give_tensors_with_no_gradient(random, metric, dtype):
    queries, points = random(9, 24, dtype=dtype), random(400, 24, dtype=dtype)
    found = tcgemm.nearest(queries, points, 5, metric=metric)
    check(found, queries, points, 5, metric)
    assert found[0].dtype == (dtype if dtype == torch.float64 else torch.float32)
    assert tcgemm.explain(tcgemm.nearest, queries, points, 5).n == 400


def test_autocast_rounds_nothing(random, device):
    queries, points = (random(n, 24, dtype=torch.float32) + 100 for n in (9, 400))
    with torch.autocast(device.type, torch.bfloat16):
        found = tcgemm.nearest(points=points, queries=queries, k=3)
    check(found, queries, points, 3)


def quantize_to_codebook(x, codebook):
    distances, indices = tcgemm.nearest(x, codebook, 2, metric="cosine")
    return codebook[indices[..., 0]] * distances[..., 1:]


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_into_one_graph(random, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(
        quantize_to_codebook, backend="aot_eager", fullgraph=True, dynamic=dynamic
    )
    for rows in 5, 7:
        x, codebook = random(3, rows, 8), random(10 * rows, 8)
        results = [function(x, codebook) for function in (compiled, quantize_to_codebook)]
        assert torch.equal(*results)
        assert torch.equal(*(torch.autograd.grad(y.sum(), codebook)[0] != 0 for y in results))


def test_it_works_under_vmap_and_grad(random):
    x, codebooks = random(3, 5, 8), random(3, 20, 8)
    for axes in (0, None), (None, 0), (0, 0):
        arguments = [
            y[0] if axis is None else y for y, axis in zip((x, codebooks), axes, strict=True)
        ]
        pairs = zip(*(y.expand(3, -1, -1) for y in arguments), strict=True)
        expected = torch.stack([quantize_to_codebook(*pair) for pair in pairs])
        assert torch.equal(torch.vmap(quantize_to_codebook, axes)(*arguments), expected)
    gradient = torch.func.grad(lambda y: quantize_to_codebook(x, y).sum())(codebook := codebooks[0])
    (expected,) = torch.autograd.grad(quantize_to_codebook(x, codebook).sum(), codebook)
    torch.testing.assert_close(gradient, expected)


def test_numpy_queries_may_search_a_parameter(random):
    queries, points = np.ones((5, 8)), random(20, 8)
    assert_nearest(
        tcgemm.nearest(queries, points, 4), queries, points.detach().cpu(), 4, "euclidean"
    )


def test_meta_tensors_get_shapes_types_and_errors():
    queries, points = torch.empty(2, 3, 8, device="meta").half(), torch.empty(9, 8, device="meta")
    found = tcgemm.nearest(queries, points, np.int64(4))
    assert [(x.shape, x.dtype) for x in found] == [
        ((2, 3, 4), torch.float32),
        ((2, 3, 4), torch.int64),
    ]
    for keywords, message in [
        ({"k": 10}, "k is 10, but .* points, 9"),
        ({"k": 0}, "k is 0, but .* points, 9"),
        ({"metric": "l1"}, "metric is 'l1'"),
        ({"points": points[:, :7]}, r"points is \(9, 7\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            tcgemm.nearest(**{"queries": queries, "points": points} | keywords)


def test_importing_the_layers_defines_its_operator():
    run_script("import torch, tcgemm.torch; torch.ops.tcgemm.nearest.default")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_cuda_graph_follows_its_inputs(dtype):
    queries, points = (torch.randn(n, 64, dtype=dtype, device="cuda") for n in (50, 3000))
    tcgemm.nearest(queries, points, 4)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = tcgemm.nearest(queries, points, 4)
    for scale in 100, 0.01:
        points.normal_(std=scale)
        graph.replay()
        check(found, queries, points, 4)


@pytest.mark.gpu
def test_numpy_queries_search_a_tensor_in_place():
    queries, points = np.ones((5, 64), np.float16), torch.randn(3000, 64, device="cuda").half()
    assert_nearest(tcgemm.nearest(queries, points, 4), queries, points.cpu(), 4, "euclidean")
    plan = tcgemm.explain(tcgemm.nearest, queries, points, 4)
    assert "points" not in {copy.array for copy in plan.copies}
