"""tcgemm.torch."""

import copy
import io

import pytest
from support import ROOT

import tcgemm

torch = pytest.importorskip("torch")
nn = torch.nn

from support.tensors import pytorch_linear  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402


def test_linear_is_an_nn_linear(device):
    layer = tcgemm.torch.Linear(
        4, 3, activation="gelu", device=device, dtype=torch.float64, threads=1
    )
    x = torch.randn(2, 4, dtype=torch.float64, device=device)
    assert isinstance(layer, nn.Linear)
    expected = pytorch_linear(x, layer.weight, layer.bias, activation="gelu")
    torch.testing.assert_close(layer(x), expected)
    assert repr(layer).endswith("out_features=3, bias=True, activation='gelu', threads=1)")


def test_bad_arguments_are_refused_before_anything_changes():
    with pytest.raises(ValueError, match="activation is 'swish'"):
        tcgemm.torch.Linear(2, 2, activation="swish")
    with pytest.raises(TypeError, match="a keyword is 'precison'"):
        tcgemm.torch.Linear(2, 2, precison="tf32")
    with pytest.raises(TypeError, match="model is a dict"):
        tcgemm.torch.convert({})
    layer = nn.Linear(2, 2)
    with pytest.raises(ValueError, match="precision is 'fp4'"):
        tcgemm.torch.convert(layer, precision="fp4")
    assert type(layer) is nn.Linear


def test_convert_keeps_parameters_ties_keys_and_hooks():
    class Own(nn.Linear):
        pass

    shared, seen = nn.Linear(4, 4), []
    model = nn.Sequential(shared, nn.Sequential(nn.Linear(4, 4, bias=False), shared), Own(4, 4))
    model[1][0].weight = shared.weight
    shared.register_forward_hook(lambda *_: seen.append(1))
    original, parameters = copy.deepcopy(model), list(model.parameters())
    assert tcgemm.torch.convert(model.eval()) is model

    kinds = [type(each) for each in model.modules() if isinstance(each, nn.Linear)]
    assert kinds == [tcgemm.torch.Linear, tcgemm.torch.Linear, Own]
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert list(model.state_dict()) == list(original.state_dict())
    x = torch.randn(2, 4)
    result = model(x)
    assert (len(seen), shared.training) == (2, False)
    torch.testing.assert_close(result, original(x))


def test_converts_options_reach_the_products():
    layer, x = tcgemm.torch.convert(nn.Linear(64, 8), precision="bf16"), torch.randn(2, 64)
    assert torch.equal(layer(x), tcgemm.linear(x, layer.weight, layer.bias, precision="bf16"))
    assert not torch.equal(layer(x), tcgemm.linear(x, layer.weight, layer.bias))


def test_converting_again_changes_the_options():
    layer = tcgemm.torch.Linear(2, 2, activation="relu", precision="bf16")
    assert "activation='relu', precision=None" in repr(tcgemm.torch.convert(layer, precision=None))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_the_nested_tensors_that_an_encoder_makes():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    model.layers[0].linear1.register_forward_hook(lambda *_: None)  # or it would not be called
    x, padding = torch.randn(2, 3, 8), torch.tensor([[False] * 3, [False, False, True]])
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=padding)
        actual = tcgemm.torch.convert(model)(x, src_key_padding_mask=padding)
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("activation", [None, "gelu"])
def test_operations_are_counted(activation):
    layer, x = tcgemm.torch.Linear(4, 3, activation=activation), torch.ones(2, 5, 4)
    with FlopCounterMode(display=False) as counter:
        layer(x).sum().backward()
    assert counter.get_total_flops() == 2 * (2 * 10 * 3 * 4)


def test_a_complex_layer_is_converted_too(device):
    layer = nn.Linear(4, 3, dtype=torch.complex64, device=device)
    x = torch.randn(2, 4, dtype=torch.complex64, device=device)
    torch.testing.assert_close(layer(x), tcgemm.torch.convert(layer)(x))


def test_a_converted_model_is_copied_moved_and_saved(device):
    with torch.device("meta"):
        model = tcgemm.torch.convert(nn.Sequential(nn.Linear(4, 3)), threads=1)
        assert model(torch.empty(2, 4)).shape == (2, 3)
    model.to_empty(device=device)[0].reset_parameters()
    torch.save(model, file := io.BytesIO())
    loaded, x = (
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
        torch.randn(4).to(device),
    )
    for other in loaded, copy.deepcopy(model):
        assert "threads=1" in repr(other)
        assert torch.equal(other(x), model(x))


def test_a_stored_layer_opens():
    layer = torch.load(ROOT / "tests/data/linear_v1.pt", weights_only=False)
    assert "activation='relu', precision='tf32'" in repr(layer)
    assert layer(torch.tensor([1.0, -1.0])).tolist() == [0, 2.5]
