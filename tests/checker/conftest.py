import pytest


@pytest.fixture
def set_in_pytorch():
    """Changes torch.backends.cuda.matmul for a test. monkeypatch cannot undo that."""
    before = {}

    def change(name, value):
        settings = pytest.importorskip("torch").backends.cuda.matmul
        before.setdefault(name, (settings, getattr(settings, name)))
        setattr(settings, name, value)

    yield change
    for name, (settings, value) in before.items():
        setattr(settings, name, value)
