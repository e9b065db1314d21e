"""einsum and tensordot beside NumPy's, on host and device arrays."""

import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cases import ALL_TYPES, ML_TYPES

import tcgemm

LENGTHS = dict(zip("abcdefijklABC", (2, 3, 4, 5, 3, 2, 4, 5, 6, 3, 2, 3, 4), strict=True))
SUBSCRIPTS = [
    *("ij,jk", "ij,kj->ki", "bij,bjk->bik", "ibj,jbk->kbi", "i,i", "i,j", "ij,ij->ij", "ij,j->ij"),
    *("ijcd,acbd->ijab", "iaj,ak->ijk", "ia,kaj->jik", "abc,cba", "ij,k->", "ij,kl->li", ",i"),
    *(
        "ii",
        "ii->i",
        "iji->ji",
        "iii,i->",
        "aabb,bc->ca",
        "ij->",
        "ijk->j",
        "ij",
        "ji",
        "",
        "Ba,aA",
    ),
    *("ij,jk,kl", "i,i,i", "ab,bc,ca", "ia,jb,kc,abc->ijk", "a,b,c,d->dcba", " i j , j -> i "),
    "ab,bc,cd,de,ef,fi,ij->aj",
]


def small_integers(shape, dtype=np.float64, seed=0):
    """Every sum of their products is exact, in any order."""
    return np.asarray(np.random.default_rng(seed).integers(-2, 3, shape)).astype(dtype)


def operands_for(subscripts, dtype=np.float64):
    terms = subscripts.replace(" ", "").partition("->")[0].split(",")
    return [small_integers([LENGTHS[x] for x in term], dtype, i) for i, term in enumerate(terms)]


def assert_same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


@pytest.mark.parametrize("subscripts", SUBSCRIPTS)
def test_it_agrees_with_numpy(subscripts, place, general_backend):
    operands = operands_for(subscripts)
    expected, placed = np.einsum(subscripts, *operands), list(map(place, operands))
    actual = tcgemm.einsum(subscripts, *placed)
    assert_same(actual, expected)
    assert type(actual) is (type(expected) if placed[0] is operands[0] else tcgemm.DeviceArray)
    for order in "CF":
        out = place(np.empty(np.shape(expected), order=order))
        assert tcgemm.einsum(subscripts, *placed, out=out) is out
        assert_same(out, expected)


@pytest.mark.parametrize("dtype", ["f8", "i8", "?"])
@pytest.mark.parametrize("subscripts", [*SUBSCRIPTS, "ij,ij->j", "bij,bj->bi"])
def test_the_steps_that_are_numpys_own_by_default(subscripts, dtype):
    operands = operands_for(subscripts, dtype)
    assert_same(tcgemm.einsum(subscripts, *operands), np.einsum(subscripts, *operands))


def test_reproducible_sums_have_the_same_bits_in_any_layout():
    x = np.random.default_rng(0).standard_normal((5, 3000), np.float32)
    sums = (tcgemm.einsum("ij->i", x.copy(order), reproducible=True) for order in "CF")
    assert_same(*sums)


def test_every_back_end(backend):
    subscripts = "ijcd,acbd->ijab"
    operands = operands_for(subscripts, np.float16)
    assert_same(tcgemm.einsum(subscripts, *operands), np.einsum(subscripts, *operands))
    assert tcgemm.explain(tcgemm.einsum, subscripts, *operands).backend == backend


@st.composite
def contractions(draw):
    """Up to four operands in any layout, with ellipses, diagonals and axes that broadcast."""
    lengths = dict(zip("abcde", draw(st.tuples(*[st.sampled_from([0, 1, 2, 2, 3, 3, 4])] * 5))))  # noqa: B905
    batch = draw(st.lists(st.integers(1, 3), max_size=2))
    terms, operands = [], []
    for seed in range(draw(st.integers(1, 4))):
        letters = draw(st.lists(st.sampled_from("abcde"), max_size=4))
        shrunk = draw(st.sets(st.sampled_from("abcde"), max_size=1))
        shape = [1 if letter in shrunk else lengths[letter] for letter in letters]
        if (at := draw(st.none() | st.integers(0, len(letters)))) is not None:
            letters.insert(at, "...")
            shape[at:at] = batch[draw(st.integers(0, len(batch))) :]
        order = draw(st.permutations(range(len(shape))))
        steps = draw(st.tuples(*[st.sampled_from([1, 1, 1, -1, 2])] * len(shape)))
        stored = small_integers([shape[i] * abs(steps[i]) for i in order], np.int32, seed)
        cut = (*(slice(None, None, step) for step in steps), ...)
        terms.append("".join(letters))
        operands.append((stored, np.argsort(order).tolist(), cut))
    used = sorted(set("".join(terms)) - {"."})
    output = draw(st.permutations([*used, "..."]))
    output = [x for x in output if x == "..." or draw(st.booleans())]
    return ",".join(terms) + draw(st.sampled_from(["", f"->{''.join(output)}"])), operands


@pytest.mark.parametrize("place", [np.asarray, tcgemm.to_device], ids=["host", "device"])
@given(contractions())
def test_any_contraction_in_any_layout(place, contraction):
    subscripts, operands = contraction
    expected = np.einsum(subscripts, *(x.transpose(order)[cut] for x, order, cut in operands))
    placed = (place(x).transpose(order)[cut] for x, order, cut in operands)
    assert_same(tcgemm.einsum(subscripts, *placed), expected)


def test_labels_may_be_numbers_between_the_operands(place):
    a, b = operands_for("bij,jk")
    for sublists in [[..., 30, 1], [1, 0]], [(2, 0, 1), np.array([1, 51]), [51, 2]]:
        arguments = [sublists[0], b, *sublists[1:]]
        assert_same(tcgemm.einsum(place(a), *arguments), np.einsum(a, *arguments))


def test_more_operands_than_numpy_takes_at_once():
    flip = np.array([[0, 1], [1, 0]])
    assert_same(tcgemm.einsum(",".join(["ab"] * 70), *[flip] * 70), np.int64(2))


def test_a_network_of_many_short_axes(place):
    state = small_integers((2,) * 16, np.complex64) * (1 + 2j)
    gate = small_integers((2,) * 8, np.complex64)
    arguments = range(16), gate, [1, 6, 11, 14, 20, 21, 22, 23], [23, 0, 21, 15, 2, 20, 9, 3, 22, 4]
    assert_same(tcgemm.einsum(place(state), *arguments), np.einsum(state, *arguments))


@pytest.mark.parametrize(
    "dtype", [*ALL_TYPES, np.dtype("c8"), np.dtype(">f4"), np.dtype("q")], ids=str
)
@pytest.mark.parametrize("subscripts", ["ij,jk", "ab,bc,ca", "ab,ab->ab", "ab,c->c", "ab->a"])
def test_types_are_numpys(subscripts, dtype, place):
    operands = operands_for(subscripts, dtype)
    in_numpy = [x.astype(np.float32) if dtype in ML_TYPES else x for x in operands]
    assert_same(tcgemm.einsum(subscripts, *map(place, operands)), np.einsum(subscripts, *in_numpy))


def test_dtype_and_out_widen_the_sum(place):
    a = np.full(3, 100, np.int8)
    assert tcgemm.einsum("i,i", place(a), a).item() == np.einsum("i,i", a, a) == 48
    assert tcgemm.einsum("i,i", place(a), a, dtype=np.int32).item() == 30_000
    assert tcgemm.einsum("i,i", place(a), a, out=np.empty((), np.int32)) == 30_000
    assert tcgemm.einsum("i", place(a), dtype=np.int32).dtype == np.int32
    assert tcgemm.einsum("i->", place(a), dtype=">f8").item() == 300
    narrow = place(a.astype(ml_dtypes.bfloat16))
    assert tcgemm.einsum("i,i", narrow, narrow, dtype="bfloat16").dtype == ml_dtypes.bfloat16


def test_a_cast_that_loses_needs_casting(place):
    a = place(np.array([1.75, 2.75]))
    with pytest.raises(TypeError, match="float64 cannot be cast to int32 by the rule 'safe'"):
        tcgemm.einsum("i,i", a, a, dtype=np.int32)
    assert tcgemm.einsum("i,i", a, a, dtype=np.int32, casting="unsafe").item() == 5
    assert tcgemm.einsum("i,i", a, a, out=np.empty((), np.int32), casting="unsafe") == 10


@pytest.mark.parametrize("subscripts", ["i,i,i", "i,j,k->", "i,i,j->j"])
def test_a_partial_product_of_float16_does_not_overflow(subscripts, place):
    big, tiny = np.full(2, 1024, np.float16), np.full(2, 2.0**-14, np.float16)
    path = ["einsum_path", (0, 1), (0, 1)]
    actual = tcgemm.einsum(subscripts, place(big), big, tiny, optimize=path)
    assert_same(actual, np.einsum(subscripts, big, big, tiny))
    assert np.isfinite(np.asarray(actual)).all()


def test_the_result_is_of_the_first_operands_kind():
    a, b = operands_for("ij,jk")
    for subscripts in "ij,jk->ik", "ij,jk->ki":
        assert type(tcgemm.einsum(subscripts, a, tcgemm.to_device(b))) is np.ndarray
        assert type(tcgemm.einsum(subscripts, tcgemm.to_device(a), b)) is tcgemm.DeviceArray
    assert tcgemm.einsum("ij,jk", tcgemm.to_device(a, device="cpu"), b).device == "cpu"
    assert_same(tcgemm.einsum("ij,jk", a.tolist(), b.tolist()), a @ b)


@pytest.mark.parametrize("order", "CFA")
def test_order(order, place):
    a, b = map(np.asfortranarray, operands_for("iaj,ak"))
    actual = tcgemm.einsum("iaj,ak->jki", place(a), place(b), order=order)
    assert actual.strides == np.einsum("iaj,ak->jki", a, b, order=order).strides


def test_out_may_be_an_operand_or_broadcast_to(place):
    a = small_integers((4, 4))
    x = place(a.copy())
    assert_same(tcgemm.einsum("ij,jk,kl->li", x, x, x, out=x), (a @ a @ a).T)
    out = place(np.empty((3, 4)))
    assert_same(tcgemm.einsum("ij,jk", place(a[:1]), a, out=out), np.tile(a[:1] @ a, (3, 1)))


def test_one_operand_with_no_sum_gives_a_view(place):
    x = place(np.zeros((3, 3)))
    tcgemm.einsum("ii->i", x)[...] = 1
    assert_same(x, np.eye(3))


def test_a_sum_of_one_term_is_no_view(place):
    x = place(np.zeros((3, 1)))
    tcgemm.einsum("ij->i", x)[...] = 1
    assert_same(x, np.zeros((3, 1)))


@pytest.mark.parametrize(
    ("subscripts", "copied"),
    [
        *((each, 0) for each in ("ij,kj->ki", "ibj,jbk->kbi", "iaj,ak->ijk", "iaj,kal->ijkl")),
        *((each, 0) for each in ("aii,ik->ak", "abij,abkj->abik", "iabj,abk->kji")),
        ("ijab,kba->ijk", 3 * 2 * 6 * 8),  # the smaller
        ("ijcd,acbd->ijab", 2 * 4 * 3 * 5 * 8),
    ],
)
def test_an_operand_is_copied_only_where_no_view_will_do(subscripts, copied):
    plan = tcgemm.explain(tcgemm.einsum, subscripts, *operands_for(subscripts), backend="cpu")
    assert sum(copy.nbytes for copy in plan.copies) == copied


def test_a_view_takes_no_memory():
    a, b = np.ones((200, 300, 200), np.float32), np.ones((300, 2), np.float32)
    tracemalloc.start()
    try:
        result = tcgemm.einsum("iaj,ak->kij", a, b, backend="cpu")
        assert tracemalloc.get_traced_memory()[1] < result.nbytes + a.nbytes / 20
    finally:
        tracemalloc.stop()
    assert (result == 300).all()


def test_the_order_of_the_products_is_the_cheap_one():
    tall, wide = np.ones((300, 2)), np.ones((2, 300))
    plan = tcgemm.explain(tcgemm.einsum, "ij,jk,kl", tall, wide, tall, backend="cpu")
    sizes = [sorted((each.m, each.n, each.k)) for each in (plan, *plan.others)]
    assert sizes == [[2, 2, 300]] * 2
    assert "also" in repr(plan)
    assert pickle.loads(pickle.dumps(plan)) == plan
    path = ["einsum_path", (0, 1), (0, 1)]
    forced = tcgemm.explain(tcgemm.einsum, "ij,jk,kl", tall, wide, tall, optimize=path)
    assert sorted((forced.m, forced.n, forced.k)) == [2, 300, 300]


def test_explain_needs_a_matrix_product():
    with pytest.raises(ValueError, match="no matrix product"):
        tcgemm.explain(tcgemm.einsum, "ij->ji", np.ones((2, 2)))


def test_options_reach_every_product():
    a = np.full((2, 2), 1 + 2.0**-20, np.float32)
    assert (tcgemm.einsum("ij,jk,kl", a, a, a, precision="fp16") == 4).all()
    assert (tcgemm.tensordot(a, a, 1, precision="fp16") == 2).all()
    with pytest.raises(TypeError, match="einsum: there is no keyword 'alpha'"):
        tcgemm.einsum("ij,jk", a, a, alpha=2)


@pytest.mark.parametrize(
    "arguments",
    [
        *([each, np.ones((2, 3))] for each in ("i", "ijk", "i.j", "i1", "ij->k", "ij->ii", "ii")),
        *([each, np.ones((2, 3))] for each in ("ij,jk", "ij->i->j", "...->", "é", "i...j...")),
        ["ij,ij", np.ones((2, 3)), np.ones((3, 2))],
        ["...,...", np.ones(2), np.ones(3)],
        ["ii", np.ones((1, 3))],
        *([np.ones(2), sublist] for sublist in ([52], [-1], ["i"], 0, [..., ...], [0, 1])),
        [np.ones(2), [0], [1]],
        ["i"],
    ],
    ids=lambda arguments: repr(arguments[:2]).replace("\n", ""),
)
def test_bad_subscripts_raise_what_numpy_raises(arguments, place):
    with pytest.raises((TypeError, ValueError)) as numpys:
        np.einsum(*arguments)
    with pytest.raises(numpys.type) as ours:
        tcgemm.einsum(*(place(x) if isinstance(x, np.ndarray) else x for x in arguments))
    assert str(ours.value) == str(numpys.value)


def test_a_bad_out_is_left_alone(place):
    a = place(np.ones((2, 2)))
    for out, error in (np.zeros(2), ValueError), (np.zeros((2, 2), np.float32), TypeError):
        with pytest.raises(error):
            tcgemm.einsum("ij,jk", a, a, out=out)
        assert not out.any()
    with pytest.raises(ValueError, match="read-only"):
        tcgemm.einsum("ij,jk", a, a, out=np.broadcast_to(0.0, (2, 2)))


def test_types_that_only_numpy_has():
    a = np.array([[1, 10**30]], object)
    assert tcgemm.einsum("ij,ij", a, a) == tcgemm.tensordot(a, a) == 10**60 + 1
    with pytest.raises(TypeError, match="only NumPy"):
        tcgemm.einsum("ij,ij", a, tcgemm.to_device(np.ones((1, 2))))


def test_what_plain_arrays_would_lose_is_refused():
    with pytest.raises(TypeError, match=r"operands\[1\] is a masked array"):
        tcgemm.einsum("i,i", [1, 2], np.ma.masked_equal([1, 2], 1))
    pandas = pytest.importorskip("pandas")
    x = pandas.Series([1.0, 2.0], ["p", "q"])
    assert tcgemm.einsum("i,i", x, x) == 5
    with pytest.raises(ValueError, match="their labels"):
        tcgemm.einsum("i,i", x, x[::-1])


@pytest.mark.parametrize(
    ("subscripts", "axes"),
    [
        *(("abc,bcd", 2), ("ab,bc", 1), ("ab,c", 0), ("ab,ab", 2), (",a", 0), ("ab,cad", (0, -2))),
        *(("abc,dca", ([2, 0], [1, 2])), ("ab,cd", ((), ())), ("ab,bc", np.int64(1))),
    ],
)
def test_tensordot(subscripts, axes, place):
    a, b = operands_for(subscripts)
    actual, expected = tcgemm.tensordot(place(a), place(b), axes), np.tensordot(a, b, axes)
    assert_same(actual, expected)
    assert type(actual) is type(place(a))
    assert actual.strides == expected.strides


@pytest.mark.parametrize("axes", [2, 3, (0, 1), ([0, 0], [0, 0]), ([0], [0, 1]), (5, 0)])
def test_tensordot_refuses_axes_that_do_not_match(axes):
    with pytest.raises(ValueError, match=r"must match|axis"):
        tcgemm.tensordot(np.ones((2, 3)), np.ones((2, 1)), axes)


@pytest.mark.parametrize("subscripts", ["ij,jk,kl->li", "ijcd,acbd->ijab", "bij,bjk,k->ib", "ii"])
def test_it_is_a_back_end_of_opt_einsum(subscripts, place):
    opt_einsum = pytest.importorskip("opt_einsum")
    operands = operands_for(subscripts)
    actual = opt_einsum.contract(subscripts, *map(place, operands), backend="tcgemm")
    assert_same(actual, np.einsum(subscripts, *operands))
