"""assert_linear_close, and references that are computed where the arrays live."""

import ml_dtypes
import numpy as np
import pytest
from support.arrays import operands, sample
from support.cases import ALL_TYPES, on_gpu

import tcgemm
from tcgemm._namespaces import beside, namespace_of
from tcgemm.testing import _bound, assert_gemm_close, assert_linear_close, error_bound
from tcgemm.testing._layer import ACTIVATIONS


def layer(dtype, k=4096, rows=(3, 8)):
    shapes = (*rows, k), (24, k), (24,), (*rows, 24)
    x, weight, bias, residual = (sample(shape, "f8", seed) for seed, shape in enumerate(shapes))
    return [each.astype(dtype) for each in (x, weight / k**0.5, bias, residual)]


def complaint(check, *arguments, **keywords):
    with pytest.raises(AssertionError) as caught:
        check(*arguments, **keywords)
    return str(caught.value)


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_our_layers_pass(backend, dtype, activation):
    x, weight, bias, residual = layer(dtype)
    keywords = {"activation": activation, "residual": residual}
    assert_linear_close(tcgemm.linear(x, weight, bias, **keywords), x, weight, bias, **keywords)


@pytest.mark.parametrize("rows", [(), (5,), (0,)])
@pytest.mark.parametrize(
    ("stored", "precision"),
    [
        (lambda w: w, None),
        (lambda w: w, "tf32"),
        (lambda w: w.astype(np.float16), None),
        (tcgemm.quantize, None),
        (tcgemm.quantize, "int8"),
        (lambda w: tcgemm.quantize(w, "int4", group_size=128), None),
        (lambda w: tcgemm.quantize(w, "float8_e4m3fn", group_size=(128, 128)), "fp8"),
    ],
)
def test_any_weight_passes_and_a_wrong_result_does_not(stored, precision, rows, general_backend):
    x, weight, bias, _ = layer(np.float32, 512, rows)
    actual = tcgemm.linear(x, weight := stored(weight), bias, precision=precision)
    assert_linear_close(actual, x, weight, bias, precision=precision)
    if actual.size:
        message = complaint(
            assert_linear_close, actual - bias, x, weight, bias, precision=precision
        )
        assert "bias is ignored" in message


@pytest.mark.parametrize("worst_case", [False, True])
def test_a_sum_may_start_from_the_bias(worst_case):
    x, weight, bias, _ = layer(np.float32, 1024, (8,))
    weight *= 1e-4
    terms = np.concatenate([np.broadcast_to(bias[:, None], (8, 24, 1)), x[:, None] * weight], -1)
    assert_linear_close(np.cumsum(terms, -1)[..., -1], x, weight, bias, worst_case=worst_case)


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
@pytest.mark.parametrize("weight_type", ["float16", "float32"])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["x", "weight", "bias", "residual"])
def test_a_layer_may_not_lose_a_nan_or_an_infinity(
    general_backend, name, special, weight_type, activation
):
    given = dict(zip(["x", "weight", "bias", "residual"], layer(np.float32, 64), strict=True))
    given["weight"] = given["weight"].astype(weight_type)
    given[name].flat[0] = special
    actual = tcgemm.linear(**given, activation=activation)
    assert_linear_close(actual, **given, activation=activation)
    if np.isnan(special) or np.isinf(actual).any():
        lost = np.where(np.isfinite(actual), actual, 7)
        with pytest.raises(AssertionError):
            assert_linear_close(lost, **given, activation=activation)


@pytest.mark.parametrize("options", [{}, {"backend": "emulated"}], ids=["stored", "tf32"])
@pytest.mark.parametrize("sign", [np.positive, np.abs])
def test_a_long_layer_in_groups_shows_a_dropped_term(sign, options):
    x, weight, *_ = layer(np.float16, 14336)
    x, weight = sign(x), tcgemm.quantize(weight, "int4", group_size=128)
    assert_linear_close(tcgemm.linear(x, weight, **options), x, weight)
    short = np.concatenate([x[..., :-1], 0 * x[..., -1:]], -1)
    assert "the last 1" in complaint(assert_linear_close, tcgemm.linear(short, weight), x, weight)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bias": None}, "bias is ignored"),
        ({"residual": None}, "residual is ignored"),
        ({"activation": None}, "the activation is ignored"),
        ({"activation": "gelu_tanh"}, "as if the activation were 'gelu_tanh'"),
        ({"precision": "tf32"}, "as if rounded to tf32"),
        ({"k": -1}, "the last 1 of K's 1,024 terms is missing"),
    ],
)
def test_a_layers_faults_are_named(changes, cause):
    x, weight, bias, residual = layer(np.float32, 1024)
    right = {"bias": bias, "activation": "gelu", "residual": residual}
    kept = slice((changes := dict(changes)).pop("k", None))
    actual = tcgemm.linear(x[..., kept], weight[:, kept], **right | changes)
    assert cause in complaint(assert_linear_close, actual, x, weight, **right)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"weight": np.ones((3, 2))}, ValueError, "out_features, in_features"),
        ({"bias": np.ones(3)}, ValueError, r"bias is \(3,\)"),
        ({"residual": np.ones((2, 4, 2))}, ValueError, "residual is"),
        ({"x": np.ones((4, 3), int)}, TypeError, "x is int64"),
        ({"activation": "swish"}, ValueError, "activation is 'swish'"),
        ({"precision": "fp8"}, ValueError, "precision is 'fp8'"),
        ({"actual": np.ones((4, 2), int)}, TypeError, "int64"),
        ({"actual": np.ones((2, 4))}, AssertionError, r"the product is \(4, 2\)"),
    ],
)
def test_a_layers_bad_arguments(changes, error, message):
    given = {"actual": np.full((4, 2), 3.0), "x": np.ones((4, 3)), "weight": np.ones((2, 3))}
    with pytest.raises(error, match=message):
        assert_linear_close(**given | changes)


@pytest.fixture(params=["cpu", on_gpu("cuda"), on_gpu("cupy")])
def model(request):
    """An array of a library that has arithmetic of its own."""
    if request.param == "cupy":
        return pytest.importorskip("cupy").empty(0)
    return pytest.importorskip("torch").empty(0, device=request.param)


def has(model, dtype):
    return namespace_of(model).__name__ == "torch" or np.dtype(dtype).isbuiltin == 1


def outcome(*arguments, **keywords):
    """Without the reference's last digits."""
    try:
        assert_gemm_close(*arguments, **keywords)
    except AssertionError as error:
        return [line for line in str(error).splitlines() if not line.startswith(("worst", "torch"))]
    return None


@pytest.mark.parametrize(
    ("dtype", "keywords"),
    [
        *((dtype, {}) for dtype in (*ALL_TYPES, "c8", "c16")),
        *(("f8", {"precision": name}) for name in ("tf32", "bf16", "fp16x3")),
        ("f2", {"accumulate": "fp16"}),
        ("i1", {"out_dtype": "f4"}),
    ],
    ids=str,
)
def test_another_librarys_arrays_get_the_same_verdicts(model, dtype, keywords):
    if not has(model, dtype):
        pytest.skip("the library lacks the type")
    a, b = sample((2, 9, 70), dtype, 1), sample((70, 11), dtype, 2)
    for x, y in (a, b), (a[0, 0], b), (a[0, 0], b[:, 0]), (a[:, :, :0], b[:0]):
        right = np.asarray(tcgemm.gemm(x, y, c := np.ones((), dtype), alpha=2, **keywords))
        short = np.asarray(tcgemm.gemm(x[..., 3:], y[3:], c, alpha=2, **keywords))
        given = {"c": c, "alpha": 2} | keywords
        placed = beside(model, x), beside(model, y)
        assert outcome(beside(model, right), *placed, **given) is None
        assert outcome(beside(model, short), *placed, **given) == outcome(short, x, y, **given)
        np.testing.assert_allclose(error_bound(*placed, **given), error_bound(x, y, **given), 1e-6)


def test_special_values_there(model):
    a, b = operands(6, 6, 20, np.float16)
    a[0, 0], a[1, 1], a[2] = np.inf, np.nan, 60000
    with np.errstate(all="ignore"):
        right = a @ b
    assert outcome(*(beside(model, x) for x in (right, a, b))) is None
    right[1, 3] = right[0, 2] = 0
    assert "2 of 36" in outcome(*(beside(model, x) for x in (right, a, b)))[0]


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_a_layers_special_values_there(model, activation):
    x, weight, bias, _ = layer(np.float32, 64)
    x[0, 0, 0], x[1, 1, 1], bias[2] = np.inf, np.nan, -np.inf
    actual = tcgemm.linear(x, weight, bias, activation=activation)
    placed = [beside(model, each) for each in (x, weight, bias)]
    assert_linear_close(beside(model, actual), *placed, activation=activation)
    actual[1, 1, 0] = 0
    with pytest.raises(AssertionError):
        assert_linear_close(beside(model, actual), *placed, activation=activation)


def test_a_strided_element_a_huge_alpha_and_another_default_device():
    torch = pytest.importorskip("torch")
    a, b = torch.ones(4, 8), torch.ones(8, 3)
    product = a @ b
    with torch.device("meta"):
        assert_gemm_close(product * 1e20, a, b, alpha=10**20)
        assert "1 of 1" in complaint(assert_gemm_close, (product + 1)[:1, 0], a[:1], b[:, 0])


def test_the_reference_is_computed_there(model, monkeypatch):
    places, matmul = [], _bound.matmul
    monkeypatch.setattr(_bound, "matmul", lambda a, b: places.append(a.device) or matmul(a, b))
    x, weight, bias, _ = layer(np.float32, 64)
    assert_gemm_close(x @ weight.T, beside(model, x), beside(model, weight).T)
    actual = tcgemm.linear(x, weight, bias, activation="gelu")
    assert_linear_close(actual, beside(model, x), weight, bias, activation="gelu")
    assert places == [model.device] * 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_pytorchs_unfused_layer_passes(dtype, activation):
    torch = pytest.importorskip("torch")
    from support.tensors import pytorch_linear

    arrays = layer(getattr(ml_dtypes, dtype, dtype), 512)
    x, weight, bias, residual = (beside(torch.empty(0), each) for each in arrays)
    keywords = {"activation": activation, "residual": residual}
    actual = pytorch_linear(x, weight.requires_grad_(), bias, **keywords)
    assert_linear_close(actual, x, weight, bias, **keywords)


@pytest.mark.parametrize(("dtype", "name"), [("float16", "fp16"), ("bfloat16", "bf16")])
def test_the_message_names_pytorchs_reduced_precision(dtype, name, set_in_pytorch):
    torch = pytest.importorskip("torch")
    setting = f"allow_{name}_reduced_precision_reduction"
    a = torch.ones((2, 2), dtype=getattr(torch, dtype))
    for is_on in True, False:
        set_in_pytorch(setting, is_on)
        assert (setting in complaint(assert_gemm_close, a, a, a)) == is_on
