"""Other libraries' arrays that are more than their memory. Each test skips without its library."""

import io

import numpy as np
import pytest
import scipy.sparse
from support.cases import on_gpu
from support.processes import run_script
from support.producers import Producer
from support.reference import assert_same

import tcgemm

on_each_device = pytest.mark.parametrize("device", ["cpu", on_gpu("cuda")])


def dask_matmul(a, b):
    return pytest.importorskip("tcgemm.dask", exc_type=ImportError).matmul(a, b).compute()


def as_a_layer(a, b):
    return tcgemm.linear(b, a)


def checked(a, b):
    tcgemm.testing.error_bound(a, b)
    return np.asarray(a) @ np.asarray(b)


# Each is a matrix times a vector.
products = pytest.mark.parametrize("product", [tcgemm.gemm, as_a_layer, dask_matmul, checked])


@pytest.fixture
def pandas():
    return pytest.importorskip("pandas")


@on_each_device
def test_pytorchs_lazy_negation_and_conjugation(torch, device):
    z = torch.tensor([[1 + 2j, 3 + 4j]], device=device)
    negated, ones = z.conj().imag, torch.ones(2, 1, device=device)
    assert tcgemm.matmul(negated, ones) == -6
    assert tcgemm.matmul(z, z.mH) == 30
    assert_same(tcgemm.gemm(ones[:1], z, z.conj()).cpu(), np.complex64([[2, 6]]))
    assert tcgemm.linear(ones[:1], ones, negated[0], residual=negated).tolist() == [[-3, -7]]
    assert_same(tcgemm.to_device(negated), np.float32([[-2, -4]]))
    tcgemm.testing.assert_gemm_close(np.float32([[-6]]), negated, ones)
    for out in z.conj(), negated:
        with pytest.raises(ValueError, match="conjugates or negates"):
            tcgemm.gemm(ones[:1], ones.T, out=out)
    assert z.tolist() == [[1 + 2j, 3 + 4j]]


def test_dask_resolves_them_too(torch):
    z = torch.tensor([[1 + 2j, 3 + 4j]])
    assert dask_matmul(z, z.mH) == 30


@on_each_device
@pytest.mark.parametrize("product", [tcgemm.gemm, tcgemm.matmul, tcgemm.linear])
def test_autograd_sees_that_a_saved_tensor_was_overwritten(torch, device, product):
    weight, saved = (
        torch.ones(2, 2, device=device, requires_grad=True),
        torch.ones(2, 2, device=device),
    )
    loss = (weight * saved).sum()
    product(saved, saved)
    tcgemm.explain(saved, saved, out=saved)
    loss.backward(retain_graph=True)
    product(np.ones((2, 2), "f4"), np.ones((2, 2), "f4"), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_in_inference_mode(torch):
    with torch.inference_mode():
        out = torch.ones(2, 2)
        assert tcgemm.gemm(out, out, out=out).tolist() == [[2, 2]] * 2


def test_an_unversioned_export_is_writable(torch):
    class Older(torch.Tensor):
        def __dlpack__(self, stream=None):
            return torch.utils.dlpack.to_dlpack(self)

    out = torch.zeros(1, 1).as_subclass(Older)
    tcgemm.gemm([[2.0]], [[3.0]], out=out)
    assert out.item() == 6


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="needs DLPack 1")
def test_out_that_gives_only_copies_is_refused(place):
    class Copier(Producer):
        def __dlpack__(self, **keywords):
            return self.array.__dlpack__(**keywords, copy=True)

    class Converter(Producer):
        def __array__(self, dtype=None, copy=None):
            return np.array(self.array, "f8", copy=copy)

    x = np.ones((2, 2))
    assert_same(tcgemm.gemm(Copier(place(x)), x), 2 * x)
    for out in Copier(place(x)), Converter(x.astype(">f4")):
        with pytest.raises(ValueError, match="out is read-only"):
            tcgemm.gemm(x, x, out=out)


def test_jax_arrays_are_read_only_and_may_be_sharded():
    pytest.importorskip("jax")
    run_script(
        """
        import jax, pytest
        x = jax.numpy.ones((4, 4))
        for product in tcgemm.gemm, tcgemm.matmul, tcgemm.linear:
            with pytest.raises(ValueError, match="out is read-only"):
                product(x, x, out=x)
        if x.device.platform == "gpu":
            with pytest.raises(ValueError, match="read-only"):
                tcgemm.to_device(x)[0] = 2
        assert (x == 1).all()

        mesh = jax.sharding.Mesh(jax.devices("cpu"), ["rows"])
        values = np.arange(16, dtype="f4").reshape(4, 4)
        rows = jax.device_put(values, jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
        assert len(rows.addressable_shards) == 2
        for product in tcgemm.gemm, tcgemm.matmul:
            assert (np.asarray(product(rows, rows)) == values @ values).all()
        with jax.default_device(jax.devices("cpu")[0]):
            assert (tcgemm.matmul(jax.numpy.eye(4), rows) + rows == 2 * values).all()
        with pytest.raises(ValueError, match="out is read-only"):
            tcgemm.gemm(values, values, out=rows)
        """,
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )


@products
def test_labels_in_another_order_are_refused(pandas, product):
    table = pandas.DataFrame([[1.0, 10.0]], columns=["p", "q"])
    series = pandas.Series({"q": 2.0, "p": 3.0})
    with pytest.raises(ValueError, match=r"\['(p', 'q|q', 'p)'\] and \['(q', 'p|p', 'q)'\]"):
        product(table, series)
    assert product(table, series[["p", "q"]]) == 23
    assert product(table, series.to_numpy()) == product(table.to_numpy(), series) == 32
    assert tcgemm.matmul(table, series).tolist() == [23]


def test_the_labels_of_every_argument_must_agree(pandas):
    table = pandas.DataFrame(np.eye(2), index=["r", "s"], columns=["p", "q"])
    plain, square = np.eye(2), table.T @ table
    assert_same(tcgemm.gemm(table, square, table), 2 * plain)
    assert_same(tcgemm.linear(table, table, table["p"]), plain + plain[0])
    for call in (
        lambda: tcgemm.gemm(table, plain, table[::-1]),
        lambda: tcgemm.gemm(plain, table, table[["q", "p"]]),
        lambda: tcgemm.gemm(table, np.ones(2), table["p"][::-1]),
        lambda: tcgemm.linear(plain, table, table["p"][::-1]),
        lambda: tcgemm.linear(table, plain, residual=table[::-1]),
        lambda: tcgemm.testing.assert_gemm_close(table[::-1], table, plain),
    ):
        with pytest.raises(ValueError, match="their labels"):
            call()


@products
def test_xarrays_names_and_coordinates(product):
    xarray = pytest.importorskip("xarray")
    a = xarray.DataArray([[1.0, 10.0], [0, 0]], {"k": ["p", "q"]}, ["m", "k"])
    b = xarray.DataArray([3.0, 2.0], {"k": ["p", "q"]})
    assert product(a, b)[0] == 23
    with pytest.raises(ValueError, match="their labels"):
        product(a, b[::-1])
    with pytest.raises(ValueError, match=r"their names are '[mk]' and '[km]'"):
        product(a.T, b)


def test_batch_axes_have_labels_too():
    xarray = pytest.importorskip("xarray")
    a = xarray.DataArray(np.ones((2, 3, 3)), {"day": [1, 2]}, ["day", "m", "k"])
    b = a.rename(m="k", k="n")
    assert (tcgemm.gemm(a, b) == 3).all()
    assert (tcgemm.gemm(a, b[:1]) == 3).all()
    with pytest.raises(
        ValueError, match=r"their labels from position 0 on are \[1, 2\] and \[2, 1\]"
    ):
        tcgemm.gemm(a, b[::-1])


def test_a_table_with_only_its_columns_named(pandas):
    table = pytest.importorskip("pyarrow").table({"p": [1.0], "q": [10.0]})
    assert tcgemm.gemm(table, pandas.Series({"p": 3.0, "q": 2.0})) == 23
    for product in tcgemm.gemm, tcgemm.matmul:
        with pytest.raises(ValueError, match="their labels"):
            product(table, pandas.Series({"q": 2.0, "p": 3.0}))


def test_the_labels_of_a_scale(pandas):
    values = pandas.DataFrame(np.ones((2, 3), "i1"), index=["r", "s"], columns=["p", "q", "t"])
    by_output, by_input = pandas.Series([1.0, 2], ["r", "s"]), pandas.Series(1.0, values.columns)
    for scale in by_output, by_output.to_frame(), by_input:
        assert tcgemm.Quantized(values, scale).dequantize()[0, 0] == 1
        with pytest.raises(ValueError, match="their labels"):
            tcgemm.Quantized(values, scale[::-1])


@products
def test_units_are_kept_or_refused(product):
    units = pytest.importorskip("pint").UnitRegistry()
    a, b = np.ones((1, 2)) * units.metre, np.ones(2) * units.second
    assert tcgemm.matmul(a, b) == 2 * units.metre * units.second
    assert tcgemm.matmul(a.magnitude, b) == 2 * units.second
    for pair in (a, b.magnitude), (a.magnitude, b):
        with pytest.raises(TypeError, match=r"has units \((meter|second)\).*\.magnitude"):
            product(*pair)


class WithUnit(np.ndarray):
    """As Astropy's and unyt's are."""

    unit = "m"


def test_units_are_refused_in_every_argument():
    x, metres = np.ones((2, 2)), np.ones((2, 2)).view(WithUnit)
    for call in (
        lambda: tcgemm.gemm(x, x, metres),
        lambda: tcgemm.gemm(x, x, out=metres),
        lambda: tcgemm.linear(x, x, metres[0]),
        lambda: tcgemm.to_device(metres),
        lambda: tcgemm.quantize(metres),
    ):
        with pytest.raises(TypeError, match=r"has units \(m\).*\.value"):
            call()


def test_a_column_or_a_note_called_units_is_no_unit(pandas):
    table = pandas.DataFrame({"units": [1.0], "unit": [2.0]})
    assert tcgemm.gemm(table, np.ones(2)) == 3


@pytest.mark.parametrize("mask", [np.ma.nomask, False])
@pytest.mark.parametrize("product", [tcgemm.gemm, as_a_layer, dask_matmul, tcgemm.matmul])
def test_a_masked_array_with_nothing_masked(product, mask):
    a, b = np.ma.array(np.ones((2, 3)), mask=mask), np.ma.array([1.0, 2, 3], mask=mask)
    result = product(a, b)
    assert_same(result, np.full(2, 6.0))
    assert np.ma.isMaskedArray(result) == (product is tcgemm.matmul)


def test_it_goes_with_a_device_array_and_in_dask_blocks():
    da = pytest.importorskip("dask.array")
    x = np.ones((4, 4))
    assert_same(tcgemm.matmul(tcgemm.to_device(x), np.ma.array(x)), 4 * x)
    assert_same(dask_matmul(da.ma.masked_less(da.from_array(x, 2), 0), x), 4 * x)
    with pytest.raises(TypeError, match="a is a masked array with masked elements"):
        dask_matmul(da.ma.masked_less(da.from_array(x, 2), 2), x)


class Variable:
    """As netCDF's, which gives a masked array once it is read."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize("holder", [Variable, list, lambda x: [list(x)]])
@pytest.mark.parametrize("product", [tcgemm.gemm, as_a_layer, dask_matmul, checked, tcgemm.matmul])
def test_a_mask_that_only_reading_shows(product, holder):
    x = np.array([[1.0, 2], [3, -9999]])
    with pytest.raises(TypeError, match=r"masked elements; pass .*\.filled\(0\)"):
        product(holder(np.ma.masked_less(x, 0)), np.ones(2))
    assert product(Variable(np.ma.masked_less(abs(x), 0)), np.ones(2)).tolist() == [3, 10002]


def test_masks_and_units_in_the_blocks_of_an_operand():
    da, x = pytest.importorskip("dask.array"), np.eye(2)
    assert_same(tcgemm.gemm(da.ma.masked_less(da.from_array(x, 1), 0), x), x)
    with pytest.raises(TypeError, match=r"a\.compute\(\) is a masked array"):
        tcgemm.gemm(da.ma.masked_less(da.from_array(x, 1), 1), x)
    metres = x * pytest.importorskip("pint").UnitRegistry().metre
    with pytest.raises(TypeError, match="has units"):
        tcgemm.gemm(da.from_array(metres, asarray=False), x)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("product", [tcgemm.gemm, tcgemm.matmul])
def test_a_sparse_tensor_gets_its_cure(torch, product):
    for sparse in torch.eye(2).to_sparse(), torch.eye(2).to_sparse_csr():
        with pytest.raises(TypeError, match=r"is a sparse array; pass a\.to_dense\(\)"):
            product(sparse, np.eye(2))


@pytest.mark.parametrize("product", [tcgemm.gemm, tcgemm.linear, dask_matmul, tcgemm.matmul])
def test_what_cannot_be_multiplied_gets_its_cause_and_cure(product):
    x, file = np.ones((2, 2), np.float32), io.BytesIO()
    with pytest.raises(TypeError, match=r"is a sparse array; pass \w+\.toarray\(\)"):
        product(x, scipy.sparse.csr_matrix(x))
    np.save(file, x.astype("bfloat16"))
    loaded = np.load(io.BytesIO(file.getvalue()))
    with pytest.raises(TypeError, match=r"V2.*numpy\.load.*\.view\(ml_dtypes\.bfloat16\)"):
        product(x, loaded)
