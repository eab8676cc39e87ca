"""Inputs that broke other libraries: as reported, and tiled over three simulated GPUs."""

import numpy as np
import pytest
from support import (
    TINY,
    TRANSFORM,
    GiB,
    MiB,
    assert_same,
    assert_within_budgets,
    budget,
    check,
    integers,
    require_gpu,
    require_memory,
    transform_operands,
)

import einfold


@pytest.fixture(params=[{"devices": "cpu"}, TINY, {"devices": "cuda"}], ids=["cpu", "tiny", "cuda"])
def options(request):
    if request.param["devices"] == "cuda":
        require_gpu()
    return request.param


@pytest.mark.parametrize("rows", [4, 40_000])
@pytest.mark.parametrize("optimize", [True, False, "greedy", [(0, 1)]])
def test_an_extent_of_one_broadcasts_on_every_path(options, rng, rows, optimize):
    a, b = integers(rng, (rows, 3)), integers(rng, (1, 3))
    assert_same(einfold.einsum("t...i,ti->t...", a, b, optimize=optimize, **options), a @ b[0])


def test_a_narrower_dtype_is_refused_under_safe_casting(options, rng):
    a = integers(rng, (90, 90))
    with pytest.raises(TypeError, match=r"operand 0 from float64 to float32.*'safe'"):
        einfold.einsum("ij,jk", a, a, dtype=np.float32, **options)
    check("ij,jk", a, a, dtype=np.float32, casting="same_kind", **options)


def test_a_full_sum_goes_into_an_out_without_dimensions(options, rng):
    a, b, out = integers(rng, (500, 7)), integers(rng, (500, 7)), np.full((), np.nan)
    assert einfold.einsum("ib,ib->", a, b, out=out, **options) is out
    assert out == (a * b).sum()


def test_empty_extents_give_nothing_or_zeros(options):
    assert check("ij,j", np.ones((0, 3)), np.ones(3), **options).shape == (0,)
    for m, n in [(2, 3), (200, 300)]:
        out = np.full((m, n), np.nan)
        einfold.einsum("ij,jk", np.ones((m, 0)), np.ones((0, n)), out=out, **options)
        assert_same(out, np.zeros((m, n)))


def test_a_diagonal_combines_with_a_lone_sum(options, rng):
    assert einfold.einsum("iij->i", np.arange(12).reshape(2, 2, 3), **options).tolist() == [3, 30]
    check("iij->i", integers(rng, (50, 50, 300)), **options)


def test_unequal_extents_on_a_diagonal_are_named(options):
    with pytest.raises(ValueError, match=r"'b'.*operand 0.*3 against 5"):
        einfold.einsum("aabcb,abc", np.ones((2, 2, 3, 4, 5)), np.ones((2, 3, 4)), **options)


def test_implicit_output_puts_capitals_first(options, rng):
    a = integers(rng, (120, 130))
    assert_same(einfold.einsum("aB", a, **options), a.T)


def test_a_dropped_ellipsis_and_a_repeated_output_label_are_errors(options):
    with pytest.raises(ValueError, match=r"the output has no '\.\.\.'"):
        einfold.einsum("...i->", np.ones((2, 3)), **options)
    with pytest.raises(ValueError, match="'i' appears more than once"):
        einfold.einsum("i->ii", np.ones(2), **options)


def test_int8_wraps_and_bool_is_the_or_of_ands(options, rng):
    a = integers(rng, (200, 300), np.int8, largest=127)
    check("ij->j", a, **options)
    check("ij,kj", a, a, **options)
    sparse = rng.random((200, 300)) < 0.05
    assert 0.2 < check("ij,kj", sparse, sparse, **options).mean() < 0.8


def contract_many_dimensions(rng, rank, options):
    # Few elements are not zero, so that float32 can count the sums.
    a = np.zeros(2**rank, np.complex64)
    a[rng.integers(0, a.size, 2**17)] = integers(rng, 2**17, np.complex64)
    matrix = a.reshape(-1, 2)
    reversed_axes = a.reshape((2,) * rank).T
    summed = list(range(2, rank + 1))
    found = einfold.einsum(reversed_axes, [0, *summed], reversed_axes, [1, *summed], **options)
    assert_same(found, matrix.T @ matrix)


def test_many_reversed_dimensions(options, rng):
    contract_many_dimensions(rng, 18, options)


@pytest.mark.slow
@pytest.mark.parametrize("devices", ["cpu", "cuda"], indirect=True)
def test_28_reversed_dimensions(devices, rng, nothing_kept):
    require_memory(5 * GiB)
    contract_many_dimensions(rng, 28, {"devices": devices})


def test_batched_and_wide_products(options, rng):
    a, b = integers(rng, (37, 128, 32), np.float32), integers(rng, (32, 128), np.float32)
    check("bij,jk->bik", a, b, **options)
    a, b = integers(rng, (463, 64), np.float32), integers(rng, (64, 463), np.float32)
    check("ik,kj", a, b, **options)


@pytest.mark.slow
@pytest.mark.parametrize("devices", ["cpu", "cuda"], indirect=True)
def test_the_last_batch_of_two_to_the_31_outputs_is_right(devices, rng, nothing_kept):
    require_memory(13 * GiB)
    a, b = integers(rng, (131072, 128, 32), np.float32), integers(rng, (32, 128), np.float32)
    found = einfold.einsum("bij,jk->bik", a, b, devices=devices)
    assert_same(found[-1], a[-1] @ b)
    probe = integers(rng, 128, np.float32)
    assert np.array_equal(found.reshape(-1, 128) @ probe, a.reshape(-1, 32) @ (b @ probe))


@pytest.mark.slow
@pytest.mark.parametrize("devices", ["cpu", "cuda"], indirect=True)
def test_a_product_whose_area_exceeds_32_bits_is_right_everywhere(devices, rng, nothing_kept):
    require_memory(11 * GiB)
    a, b = integers(rng, (46341, 64), np.float32), integers(rng, (64, 46341), np.float32)
    found = einfold.einsum("ik,kj", a, b, devices=devices)
    assert_same(found[-1], a[-1] @ b)
    probe = rng.choice(np.float32([-1, 1]), 46341)
    assert_same(found @ probe, a @ (b @ probe))


def test_a_basis_change_in_one_mebibyte_costs_no_extra_flops(devices, rng):
    operands = transform_operands(rng, 96, np.float32)
    options = budget(devices, MiB)
    found = einfold.einsum("ijk,in,jm,kl->nml", *operands, **options)
    assert_same(found, np.einsum("ijk,in,jm,kl->nml", *operands, optimize=True))
    assert_within_budgets(options)
    assert einfold.last_report()["flops"] == pytest.approx(6 * 96**4, rel=0.05)


def test_a_basis_change_under_a_tiny_budget(rng):
    operands = transform_operands(rng, 41, np.float32)
    found = einfold.einsum(TRANSFORM, *operands, **TINY)
    assert_same(found, np.einsum(TRANSFORM, *operands, optimize=True))
    assert_within_budgets(TINY)


@pytest.mark.parametrize(
    "devices",
    ["cpu", pytest.param("sim:3", marks=pytest.mark.slow), "cuda", "cuda:0,0"],
    indirect=True,
)
def test_the_budget_covers_permuted_copies(devices, rng):
    a, b = integers(rng, (32,) * 4), integers(rng, (32,) * 4)
    options = budget(devices, 2 * MiB)
    found = einfold.einsum("abcd,cedf->fbea", a, b, **options)
    assert_same(found, np.einsum("abcd,cedf->fbea", a, b, optimize=True))
    assert_within_budgets(options)


def test_permuted_operands_under_a_tiny_budget(rng):
    check("abcd,cedf->fbea", integers(rng, (13,) * 4), integers(rng, (13,) * 4), **TINY)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_single_precision_is_not_tf32(options, rng, dtype):
    wide = np.result_type(dtype, np.float64)
    a, b = rng.standard_normal((2, 512, 1024)).view(wide)[..., :512].astype(dtype)
    exact = a.astype(wide) @ b.astype(wide)
    error = einfold.einsum("ij,jk", a, b, **options) - exact
    assert np.linalg.norm(error) < 1e-6 * np.linalg.norm(exact)
