import pytest
from support.cases import on_gpu


@pytest.fixture(params=["cpu", on_gpu("cuda")])
def device(request):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch.empty(0, device=request.param).device


@pytest.fixture
def random(device):
    """Makes leaves that require a gradient."""
    torch = pytest.importorskip("torch")

    def make(*shape, dtype=torch.float64):
        wide = dtype if dtype.is_complex else torch.float64
        return torch.randn(shape, dtype=wide, device=device).to(dtype).requires_grad_()

    return make
