"""The forms in which an einsum can be written, and their limits."""

import numpy as np
import pytest
from support import TINY, KiB, assert_same, assert_within_budgets, budget, check, integers

import einfold


def test_the_interleaved_form(rng):
    a, b = integers(rng, (5, 3, 4)), integers(rng, (4, 6))
    check(a, [7, 1, 2], b, [2, 0])
    check(a, [..., 2], b, (2, 0), [0, ...])
    check(a, np.array([0, 1, 2]), [])


@pytest.mark.parametrize("labels", [(-5, 10**15, 2**62), ("in", "mid", "out"), "αβ中"])
def test_any_ordered_labels_will_do(rng, labels):
    a, b = integers(rng, (3, 4)), integers(rng, (4, 5))
    i, j, k = labels
    assert_same(einfold.einsum(a, [i, j], b, [j, k]), a @ b)
    assert_same(einfold.einsum(a, [i, j], b, [j, k], [k, i]), (a @ b).T)


def test_subscripts_may_have_any_letters_and_blanks(rng):
    a, b = integers(rng, (3, 4)), integers(rng, (4, 5))
    assert_same(einfold.einsum(" α 😀, 😀中 -> 中α ", a, b), (a @ b).T)
    assert_same(einfold.einsum(b"ij,jk", a, b), a @ b)
    with pytest.raises(ValueError, match="label '😀' has extent 4 in operand 0 against 3"):
        einfold.einsum("α😀,😀中", a, a)


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("i", "subscripts have 1 label"),
        ("ij,jk", "describe 2 operands, but 1 was given"),
        ("i.j", "character 2.*ellipsis"),
        ("i1", "'1', which is not a label"),
        ("ij->i->", "the one '->'"),
        ("ij->i,j", "',' in the output"),
        ("ij->k", "'k' is in no operand"),
        ("......", "more than one ellipsis"),
        ("i\ud800", "surrogate"),
    ],
)
def test_bad_subscripts_are_explained(subscripts, message):
    with pytest.raises(ValueError, match=message):
        einfold.einsum(subscripts, np.ones((2, 3)))


def test_scalars_and_lists_are_operands(devices):
    assert_same(einfold.einsum(",i,->i", 2, [1, 2], np.float32(3), devices=devices), [6.0, 12.0])
    assert type(einfold.einsum("i,i", [1, 2], [3, 4], devices=devices)) is np.int64


def test_a_result_is_never_a_view():
    a = np.ones((3, 3))
    for subscripts in ("ij", "ji", "ii->i"):
        assert not np.shares_memory(check(subscripts, a), a)


def test_order_decides_the_layout_of_the_result(rng):
    a = integers(rng, (3, 4))
    f = np.asfortranarray(a)
    assert check("ij,kj", a, a, order="F").flags.f_contiguous
    assert check("ij,kj", f, f, order="A").flags.f_contiguous
    assert check("ij,kj", f, f, order="C").flags.c_contiguous
    assert check("ij,kj", f, a).flags.c_contiguous
    with pytest.raises(ValueError, match="order is 'W'"):
        einfold.einsum("ij", a, order="W")


def test_a_given_path_is_followed(rng):
    a = integers(rng, (4, 4))
    assert_same(einfold.einsum("ij,jk,kl", a, a, a, optimize=[(0, 2), (0, 1)]), a @ a @ a)
    assert einfold.last_report()["ssa_path"] == [[0, 2], [1, 3]]
    with pytest.raises(ValueError, match="step 1 of the path"):
        einfold.einsum("ij,jk,kl", a, a, a, optimize=["einsum_path", (0, 2), (0, 2)])


@pytest.mark.parametrize("devices", ["cpu", "sim:1", "sim:3", "cuda"], indirect=True)
@pytest.mark.parametrize("tight", [False, True])
@pytest.mark.slow
def test_a_chain_of_thousands_of_operands(devices, rng, tight):
    matrices = [np.eye(4)[rng.permutation(4)] * rng.choice([-1, 1], 4) for _ in range(3000)]
    arguments = [x for i, matrix in enumerate(matrices) for x in (matrix, [i, i + 1])]
    expected = np.eye(4)
    for matrix in matrices:
        expected = expected @ matrix
    options = budget(devices, 32 * KiB) if tight else {"devices": devices}
    assert_same(einfold.einsum(*arguments, **options), expected)
    assert_within_budgets(options)
    assert len(einfold.last_report()["ssa_path"]) == 2999


@pytest.mark.parametrize("options", [{}, TINY], ids=["default", "tiny"])
def test_thousands_of_operands_share_one_label(rng, options):
    vectors = rng.choice([-1.0, 1.0], (2000, 300))
    found = einfold.einsum(",".join("i" * 2000) + "->i", *vectors, **options)
    assert_same(found, vectors.prod(axis=0))
    assert_within_budgets(options)


def test_64_dimensions(devices, rng):
    a = integers(rng, rng.permutation([2] * 14 + [1] * 50))
    labels, order = list(range(64)), rng.permutation(64)
    found = einfold.einsum(a, labels, a, labels, order, **budget(devices, 32 * KiB))
    assert np.array_equal(found, (a * a).transpose(order))


def test_more_than_64_dimensions_are_refused():
    a = np.ones((1,) * 33)
    with pytest.raises(ValueError, match="66 dimensions; the limit is 64"):
        einfold.einsum(a, range(33), a, range(33, 66))
