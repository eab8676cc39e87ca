"""A long sum in single precision is as accurate in tiles, slices or ranks as it is in core."""

import numpy as np
import pytest
from support import KiB, MiB, assert_same, assert_within_budgets, budget, integers

import einfold
from ranks import run_on_ranks, shard_of

# Equal terms all round the same way. In core, the rows method leaves up to 8e-7 of their sum.
TENTH = np.float32(0.1)
IN_CORE = 1.5e-6
TERMS = 2**18

SUMS = {
    "ij,i->j": [(TERMS, 4), (TERMS,)],
    "ji,i->j": [(4, TERMS), (TERMS,)],
    "ik,i->k": [(TERMS // 4, 40), (TERMS // 4,)],
    "i,i->": [(TERMS,), (TERMS,)],
    "ij->j": [(TERMS, 3)],
    "ij->": [(512, 512)],
    "ij,ij->j": [(TERMS, 2), (TERMS, 2)],
    "ij,ik->jk": [(TERMS, 4), (TERMS, 4)],
    "bij,bi->bj": [(2, TERMS, 2), (2, TERMS)],
    "ij,i,i->j": [(TERMS, 2), (TERMS,), (TERMS,)],
}


def error_of(subscripts, shapes, dtype=np.float32, **options):
    operands = [np.full(shapes[0], TENTH, dtype), *(np.ones(shape, dtype) for shape in shapes[1:])]
    found = einfold.einsum(subscripts, *operands, **options)
    assert found.dtype == dtype
    assert_within_budgets(options)
    inputs, output = subscripts.split("->")
    extents = dict(zip(inputs.replace(",", ""), sum(shapes, ()), strict=True))
    terms = np.prod([extent for label, extent in extents.items() if label not in output])
    return np.abs(found.astype(complex) / (float(TENTH) * terms) - 1).max()


def test_eight_million_terms_under_a_small_budget(devices):
    shapes = [(2**23, 4), (2**23,)]
    assert error_of("ij,i->j", shapes, **budget(devices, 256 * KiB)) < 1e-6


@pytest.mark.parametrize("size", [32 * KiB, 256 * KiB, 4 * MiB])
@pytest.mark.parametrize("where", ["cpu", "sim:1", "sim:3"])
def test_every_kind_of_sum_at_any_budget(where, size):
    for subscripts, shapes in SUMS.items():
        for dtype in (np.float32, np.complex64):
            error = error_of(subscripts, shapes, dtype, **budget(where, size))
            assert error < IN_CORE, (subscripts, dtype)


@pytest.mark.parametrize("side", [8, 40])
def test_a_matrix_product_is_no_worse_than_in_core(side):
    shapes = [(2**16, side)] * 2
    in_core = error_of("ij,ik->jk", shapes, devices="cpu", threads=1)
    for size in (32 * KiB, 256 * KiB, 4 * MiB):
        assert error_of("ij,ik->jk", shapes, **budget("sim:1", size)) < 2 * in_core


def test_operands_in_files(tmp_path):
    np.save(tmp_path / "tenths.npy", np.full((TERMS, 4), TENTH))
    found = einfold.einsum("ij->j", tmp_path / "tenths.npy", devices="cpu", host_memory=32 * KiB)
    np.testing.assert_allclose(found, float(TENTH) * TERMS, rtol=IN_CORE)


def test_slices(devices):
    shapes = [(4096, 4), (4096,)]
    assert error_of("ij,i->j", shapes, optimize={"slicing": "i"}, devices=devices) < IN_CORE


def test_slices_with_a_stripped_exponent():
    operands = np.full((4096, 4), TENTH), np.ones(4096, np.float32)
    mantissa, exponent = einfold.einsum(
        "ij,i->j", *operands, optimize={"slicing": "i"}, strip_exponent=True, devices="cpu"
    )
    assert mantissa.dtype == np.float32
    np.testing.assert_allclose(mantissa * 10.0**exponent, float(TENTH) * 4096, rtol=IN_CORE)


def test_a_checkpointed_run(tmp_path):
    options = budget("sim:2", 32 * KiB) | {"checkpoint": tmp_path / "saved"}
    assert error_of("ij,i->j", SUMS["ij,i->j"], **options) < IN_CORE


def test_a_wide_total_serves_ragged_tiles(devices, rng):
    a, b = integers(rng, (4001, 70), np.float32), integers(rng, (4001, 50), np.float32)
    assert_same(einfold.einsum("ij,ik->kj", a, b, **budget(devices, 32 * KiB)), b.T @ a)


def each_long_sum(checkpoint):
    count = 2**21
    # The operands are cut along different labels, so the rows travel in many rounds.
    rows = shard_of(np.full((count, 4), TENTH), axis=1)
    others = shard_of(np.ones((count, 4), np.float32))
    options = {"comm": "world", "devices": "cpu", "host_memory": 512 * KiB}
    found = einfold.einsum("ij,ik->jk", rows, others, checkpoint=checkpoint, **options)
    found = found.gather() if isinstance(found, einfold.Shard) else found
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, float(TENTH) * count, rtol=IN_CORE)


@pytest.mark.slow
def test_rounds_over_ranks():
    run_on_ranks(2, each_long_sum, None)


@pytest.mark.slow
def test_rounds_over_ranks_with_a_checkpoint(tmp_path):
    run_on_ranks(2, each_long_sum, tmp_path)
