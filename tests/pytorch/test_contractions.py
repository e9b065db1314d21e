"""einsum and tensordot of tensors, beside PyTorch's."""

import numpy as np
import pytest

import tcgemm

torch = pytest.importorskip("torch")

from support.tensors import assert_near, with_gradients  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

LENGTHS = dict(zip("abcdijku", (2, 3, 4, 5, 3, 4, 2, 1), strict=True))
SUBSCRIPTS = [
    *("ij,jk", "ibj,jbk->kbi", "ijcd,acbd->ijab", "iaj,kab->jbki", "i,i", "ij,j->ij", "ij,k->"),
    *("iij,jk->ki", "ii", "ij->ji", "ia,jb,kc,abc->ijk", "iu,ujk->kui", ",i->i"),
]


def shapes_of(subscripts):
    return [[LENGTHS[x] for x in term] for term in subscripts.partition("->")[0].split(",")]


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("subscripts", SUBSCRIPTS)
def test_results_and_gradients_are_pytorchs(subscripts, dtype, random):
    inputs = [random(*shape, dtype=dtype) for shape in shapes_of(subscripts)]
    torch.testing.assert_close(
        with_gradients(lambda *x: tcgemm.einsum(subscripts, *x), *inputs),
        with_gradients(lambda *x: torch.einsum(subscripts, *x), *inputs),
    )


def test_a_copy_has_a_gradient(random):
    inputs = [random(*shape, dtype=torch.float32) for shape in ((40, 3, 9, 4), (4, 600, 3))]
    ours = with_gradients(lambda *x: tcgemm.einsum("iajb,bka->jik", *x), *inputs)
    assert_near(ours, with_gradients(lambda *x: torch.einsum("iajb,bka->jik", *x), *inputs), 1e-5)


def test_second_derivatives(random):
    inputs = [random(*shape) for shape in shapes_of("iaj,ak,k")]
    assert torch.autograd.gradgradcheck(lambda *x: tcgemm.einsum("iaj,ak,k->ji", *x), inputs)


def test_tensordot(random):
    inputs, axes = (random(2, 3, 4), random(4, 5, 2)), ([0, 2], [2, 0])
    ours = with_gradients(lambda a, b: tcgemm.tensordot(a, b, axes), *inputs)
    torch.testing.assert_close(
        ours, with_gradients(lambda a, b: torch.tensordot(a, b, axes), *inputs)
    )
    assert ours[0].is_contiguous()


def test_types(random, device):
    a, wide = random(3, 3, dtype=torch.bfloat16), random(3, 3, dtype=torch.float32)
    assert tcgemm.einsum("ij,jk,kl", a, a, a).dtype is torch.bfloat16
    assert tcgemm.einsum("ij,jk", a, wide).dtype is torch.float32
    assert tcgemm.einsum("ij,jk", a, a, dtype=torch.float32).dtype is torch.float32
    with torch.autocast(device.type, torch.bfloat16):
        assert tcgemm.einsum("ij,jk,kl", a, wide, wide).dtype is torch.bfloat16
        assert tcgemm.einsum("ij,jk", wide, wide, precision=None).dtype is torch.float32
        assert tcgemm.einsum("ij,jk", wide, wide, dtype=torch.float32).dtype is torch.float32


@pytest.mark.parametrize("subscripts", ["ij->", "ij->ji", "ii", "ij,ij->ij"])
def test_autocast_rounds_only_for_a_matrix_product(subscripts, random, device):
    inputs = [random(3, 3, dtype=torch.float32) for _ in subscripts.split(",")]
    expected = torch.einsum(subscripts, *inputs)
    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(tcgemm.einsum(subscripts, *inputs), expected)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int8], ids=str)
def test_integers_are_summed_as_pytorch_does(dtype, device):
    x = torch.full((20, 20), 100, device=device).to(dtype)
    torch.testing.assert_close(tcgemm.einsum("ij->", x), torch.einsum("ij->", x))


@pytest.mark.parametrize("subscripts", ["ij,k->", "ij,j->ij", "iij->j"])
def test_every_step_as_a_product_has_its_gradient(subscripts, random):
    inputs = [random(*shape, dtype=torch.complex128) for shape in shapes_of(subscripts)]
    torch.testing.assert_close(
        with_gradients(lambda *x: tcgemm.einsum(subscripts, *x, reproducible=True), *inputs),
        with_gradients(lambda *x: torch.einsum(subscripts, *x), *inputs),
    )


def test_other_arrays_and_lazy_views_go_with_a_tensor(random):
    a = random(3, 3, dtype=torch.complex128)
    b = np.arange(9.0).reshape(3, 3)
    expected = torch.einsum("ij,jk->ki", a.conj(), torch.tensor(b).to(a))
    for other in b, tcgemm.to_device(b), torch.tensor(b):
        torch.testing.assert_close(tcgemm.einsum("ij,jk->ki", a.conj(), other), expected)


@pytest.mark.parametrize("subscripts", ["ij,jk->ki", "ij,jk->", "ij,ij->ij"])
def test_out(subscripts, random):
    a = random(3, 3).detach()
    expected = torch.einsum(subscripts, a, a)
    out = torch.empty_like(expected)
    assert tcgemm.einsum(subscripts, a, a, out=out) is out
    torch.testing.assert_close(out, expected)
    assert out._version > 0


def test_a_gradient_is_never_lost(random):
    a = random(3, 3)
    with pytest.raises(RuntimeError, match=r"operands\[1\] requires a gradient"):
        tcgemm.einsum("ij,jk", np.ones((3, 3)), a)
    with pytest.raises(RuntimeError, match=r"operands\[0\] requires a gradient"):
        tcgemm.einsum("ij,ij->ij", a, a, out=torch.empty_like(a))


def test_a_sparse_tensor_gets_its_cure(random):
    with pytest.raises(TypeError, match="to_dense"):
        tcgemm.einsum("ij,jk", random(3, 3), torch.eye(3).to_sparse())


def contractions(a, b):
    c = tcgemm.einsum("iaj,kja->ik", a, b, reproducible=False).sin()
    c = tcgemm.einsum(c, [0, 1], b, [1, ...], [0, ...])
    return tcgemm.tensordot(c, a, ([1, 2], [2, 1]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_compiles_into_one_graph(dynamic, random):
    torch.compiler.reset()
    compiled = torch.compile(contractions, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for rows in 2, 6:
        inputs = random(rows, 3, 4), random(5, 4, 3)
        torch.testing.assert_close(
            with_gradients(compiled, *inputs), with_gradients(contractions, *inputs)
        )


def test_vmap_and_meta_tensors(random):
    a, b = random(7, 2, 3, 4), random(5, 4, 3)
    expected = torch.stack([contractions(each, b) for each in a])
    torch.testing.assert_close(torch.vmap(contractions, (0, None))(a, b), expected)
    assert contractions(a[0].to("meta"), b.to("meta")).shape == expected.shape[1:]


def test_explain_takes_parameters(random):
    plan = tcgemm.explain(tcgemm.einsum, "iaj,ak", random(2, 3, 4), random(3, 5))
    assert plan.batch * plan.m * plan.n * plan.k == 2 * 3 * 4 * 5


def test_it_is_a_back_end_of_opt_einsum(random):
    opt_einsum = pytest.importorskip("opt_einsum")
    inputs = [random(*shape) for shape in shapes_of("iaj,ak,kb")]
    torch.testing.assert_close(
        with_gradients(
            lambda *x: opt_einsum.contract("iaj,ak,kb->bji", *x, backend="tcgemm"), *inputs
        ),
        with_gradients(lambda *x: torch.einsum("iaj,ak,kb->bji", *x), *inputs),
    )


@pytest.mark.gpu
def test_a_cuda_graph_follows_its_data():
    a, b = torch.randn(2, 3, 4, device="cuda"), torch.randn(5, 4, 3, device="cuda")
    contractions(a, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = contractions(a, b)
    a.normal_()
    graph.replay()
    torch.testing.assert_close(result, contractions(a, b))
