"""Budgets, refusals, `out`, and work in place."""

import numpy as np
import pytest
from support import (
    TINY,
    TRANSFORM,
    GiB,
    KiB,
    MiB,
    assert_same,
    assert_within_budgets,
    budget,
    check,
    integers,
    transform_operands,
    transformed,
)

import einfold


def test_all_budgets_from_32_kib_up_give_one_result(devices, rng):
    operands = transform_operands(rng, 37)
    for size in (32 * KiB, 77_777, 256 * KiB, MiB, 16 * MiB):
        options = budget(devices, size)
        assert_same(einfold.einsum(TRANSFORM, *operands, **options), transformed(operands))
        assert_within_budgets(options)


def test_every_named_device_gets_work(rng):
    a = integers(rng, (300, 300))
    for subscripts in ("ij,jk", "ij,ij"):
        check(subscripts, a, a, **TINY)
        assert einfold.last_report()["devices"] == ["sim:0", "sim:1", "sim:2"]


@pytest.mark.parametrize("devices", ["sim:1", "sim:3"], indirect=True)
def test_the_budget_is_all_that_a_device_needs_to_have(devices, rng, monkeypatch, nothing_kept):
    monkeypatch.setenv("EINFOLD_SIM_MEMORY", str(64 * KiB))
    for extent in (20, 40, 30):
        operands = transform_operands(rng, extent)
        for options in (budget(devices, 64 * KiB), {"devices": devices}):
            assert_same(einfold.einsum(TRANSFORM, *operands, **options), transformed(operands))


def test_memory_kept_from_one_call_does_not_fail_the_next(rng, monkeypatch, nothing_kept):
    monkeypatch.setenv("EINFOLD_SIM_MEMORY", str(256 * KiB))
    for extent in range(60, 200, 7):
        a, thin = integers(rng, (extent, extent)), integers(rng, (extent, 30))
        check("ij,jk", a, a, devices="sim:1", device_memory=256 * KiB)
        found = einfold.einsum("ij,jk,kl,lm", a, a, a, thin, devices="sim:1", device_memory="256k")
        assert_same(found, a @ a @ a @ thin)


@pytest.mark.parametrize("extent", [3, 20, 200])
def test_a_refusal_names_the_least_budget(devices, rng, extent):
    a = integers(rng, (extent, extent))
    with pytest.raises(einfold.BudgetError, match=r"Use (host|device)_memory") as refusal:
        einfold.einsum("ij,jk,kl", a, a, a, **budget(devices, 16))
    needed = refusal.value.needed
    assert isinstance(refusal.value, MemoryError)
    assert refusal.value.available == 16 < needed <= 32 * KiB
    assert_same(einfold.einsum("ij,jk,kl", a, a, a, **budget(devices, needed)), a @ a @ a)
    assert_within_budgets(budget(devices, needed))
    with pytest.raises(einfold.BudgetError):
        einfold.einsum("ij,jk,kl", a, a, a, **budget(devices, needed - 1))


def test_a_refusal_names_the_least_host_budget_for_transfers(rng):
    a = integers(rng, (100, 100))
    with pytest.raises(einfold.BudgetError, match="host_memory") as refusal:
        einfold.einsum("ij,jk", a, a, host_memory=100, **TINY)
    check("ij,jk", a, a, host_memory=refusal.value.needed, **TINY)
    with pytest.raises(einfold.BudgetError):
        einfold.einsum("ij,jk", a, a, host_memory=refusal.value.needed - 1, **TINY)


def test_a_budget_beyond_what_is_free_is_refused(devices):
    with pytest.raises(einfold.BudgetError, match=r"is more than .* can give") as refusal:
        einfold.einsum("i", np.ones(2), **budget(devices, "900TiB"))
    assert refusal.value.needed == 900 * 2**40 > refusal.value.available


def test_a_result_beyond_the_hosts_memory_is_refused_before_it_is_allocated():
    vector = np.broadcast_to(1.0, 10**7)
    with pytest.raises(einfold.BudgetError, match=r"\.npy file") as refusal:
        einfold.einsum("i,j", vector, vector)
    assert refusal.value.needed == 8 * 10**14


def test_the_large_basis_change_is_planned_with_the_least_flops_and_traffic():
    n = 1500
    shapes = [(n, n, n), (n, n), (n, n), (n, n)]
    report = einfold.plan(TRANSFORM, *shapes, dtype="float32", device_memory="7500MiB").report
    assert report["flops"] == 6 * n**4
    assert report["bytes_to_device"] + report["bytes_from_device"] < 1.05 * 4 * 4 * n**3
    assert report["peak_device_bytes"] <= 7500 * MiB
    assert report["peak_host_bytes"] < GiB


def test_only_the_elements_of_out_are_written(devices, rng):
    operands = transform_operands(rng, 30)
    memory = np.full((31, 60, 32), np.nan)
    out = memory[1:, ::2, 1:-1]
    einfold.einsum(TRANSFORM, *operands, out=out, **budget(devices, 32 * KiB))
    assert_same(out, transformed(operands))
    assert np.isnan(memory).sum() == memory.size - out.size


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.ones(3), ValueError, r"shape \(3,\), but the result has shape \(2,\)"),
        (np.broadcast_to(1.0, 2), ValueError, "read-only"),
        (np.lib.stride_tricks.as_strided(np.ones(1), (2,), (0,)), ValueError, "share memory"),
        (np.ones(2, int), TypeError, "cannot cast the result"),
        ([0, 0], TypeError, "must be an array"),
    ],
)
def test_an_unfit_out_is_refused(out, error, message):
    with pytest.raises(error, match=message):
        einfold.einsum("i", np.ones(2), out=out)


@pytest.mark.parametrize("overwrite", [False, True])
def test_out_may_overlap_operands(devices, rng, overwrite):
    options = {**budget(devices, 40 * KiB), "overwrite": overwrite}
    views = [lambda x: x[:-1], lambda x: x[1:], lambda x: x[:-1].T, lambda x: x[:0:-1, ::-1]]
    for view in views:
        memory = integers(rng, (101, 100))
        a = memory[:-1]
        for subscripts, operands in [("ij,jk", (a, a)), ("ji", (a,)), ("ij,j->ij", (a, a[0]))]:
            memory[...] = integers(rng, memory.shape)
            expected = np.einsum(subscripts, *operands).copy()
            assert_same(
                einfold.einsum(subscripts, *operands, out=view(memory), **options), expected
            )
            assert_within_budgets(options)


def test_overwriting_needs_no_room_for_a_second_tensor(devices, rng):
    operands = transform_operands(rng, 64)
    expected = transformed(operands)
    options = {"host_memory": 512 * KiB, **budget(devices, 512 * KiB)}
    found = einfold.einsum(TRANSFORM, *operands, overwrite=True, **options)
    assert_same(found, expected)
    assert np.shares_memory(found, operands[0])
    assert_within_budgets(options)
    assert einfold.last_report()["scratch_bytes"] == 0
    assert einfold.last_report()["flops"] == 6 * 64**4


def test_a_read_only_operand_is_never_overwritten(rng):
    a = integers(rng, (9, 9))
    a.flags.writeable = False
    assert not np.shares_memory(check("ij,jk", a, a, overwrite=True), a)


def test_a_scalar_result_overwrites_nothing():
    a = np.ones(3)
    assert type(check("i->", a, overwrite=True)) is np.float64


def test_intermediates_spill_to_scratch_and_leave_nothing_there(devices, rng, tmp_path):
    tensor = integers(rng, (40, 40, 40))
    matrices = [integers(rng, (40, 40)) for _ in range(3)]
    expected = transformed([tensor, *matrices])
    options = {"host_memory": 64 * KiB, **budget(devices, 64 * KiB)}
    einfold.einsum(TRANSFORM, tensor, *matrices, out=tensor, scratch=tmp_path, **options)
    assert_same(tensor, expected)
    assert_within_budgets(options)
    assert einfold.last_report()["scratch_bytes"] >= tensor.nbytes
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("size", [10, 1000, 100_000])
def test_two_refusals_mend_two_budgets(size):
    options = {"device_memory": 1000, "host_memory": 1}
    for _ in range(2):
        try:
            einfold.plan("i,i->i", (size,), (size,), devices="sim:1", **options)
        except einfold.BudgetError as refusal:
            options["host_memory" if "fit host_memory" in str(refusal) else "device_memory"] = (
                refusal.needed
            )
    check("i,i->i", np.ones(size), np.ones(size), devices="sim:1", **options)
