"""Loops that visit only the distinct tiles of a symmetric result, against the dense oracle."""

import numpy as np
import pytest
from random_jobs import pick
from support import (
    TRANSFORM,
    KiB,
    assert_same,
    assert_within_budgets,
    budget,
    integers,
    require_gpu,
)
from test_structure import ALL_THREE, FOUR_INDEX, PAIRS, pack, symmetric

import einfold
from einfold import Packed, Symmetric


def skips_tiles(report):
    """Whether a stage has fewer iterations than its loops have positions."""
    return any(
        stage["iterations"] < np.prod([-(-x["extent"] // x["block"]) for x in stage["loops"]])
        for stage in report["stages"]
    )


def random_job(rng):
    """Subscripts, operands, and the same operands as plain arrays."""
    dtype = pick(rng, ["f8", "f4", "c16", "i4"])
    kind = pick(rng, ["gram", "hermitian", "pairs", "cube", "transform", "four-index"])
    n, m = (int(x) for x in rng.integers(17, 50, 2))
    if kind in ("gram", "hermitian"):
        a = integers(rng, (6 * n, 2 * m), "c16" if kind == "hermitian" else dtype)
        other = einfold.conjugated(a) if kind == "hermitian" else a
        return (
            pick(rng, ["ip,jp->ij", "ip,jp->ji"]),
            [a, other],
            [a, a.conj() if other is not a else a],
        )
    if kind == "pairs":
        a = integers(rng, (m, n, 7), dtype)
        return "pia,pjb->" + "".join(rng.permutation(list("iajb"))), [a, a], [a, a]
    if kind == "cube":
        a = integers(rng, (n, m), dtype)
        return "ip,jp,kp->" + "".join(rng.permutation(list("ijk"))), [a] * 3, [a] * 3
    rank, subscripts, axes = (3, TRANSFORM, ALL_THREE)
    if kind == "four-index":
        rank, subscripts, axes, n, m = 4, FOUR_INDEX, pick(rng, [PAIRS, "s8"]), n // 2, m // 2
    dense, u = symmetric(rng, (n,) * rank, axes, dtype), integers(rng, (n, m), dtype, largest=1)
    given = pick(rng, [Symmetric(dense, axes), Packed(pack(dense, axes), dense.shape, axes)])
    return subscripts, [given, *[u] * rank], [dense, *[u] * rank]


def test_random_symmetric_jobs_are_exact(devices, monkeypatch, nothing_kept, tmp_path):
    monkeypatch.setenv("EINFOLD_SIM_SPEED", "1e-4")  # so that small jobs are bound by their flops
    skipping = 0
    for seed in range(30):
        rng = np.random.default_rng([seed, len(devices), ord(devices[-1])])
        monkeypatch.setenv("EINFOLD_SIM_ORDER", "".join(rng.permutation(list("012"))))
        subscripts, operands, plain = random_job(rng)
        expected = np.einsum(subscripts, *plain, optimize=True)
        options = budget(devices, pick(rng, [64, 128, 400]) * KiB) | {"scratch": tmp_path}
        form = pick(rng, ["new", "packed", "packed", "file", "wider"])
        out = {"file": tmp_path / "out.npy", "wider": np.empty(expected.shape, "c16", "F")}.get(
            form
        )
        found = einfold.einsum(subscripts, *operands, out=out, packed=form == "packed", **options)
        if form == "packed":
            assert_same(found.data, pack(expected, found.axes))
        else:
            found = np.load(out) if form == "file" else found
            np.testing.assert_array_equal(found, expected, f"seed {seed}")
        assert_within_budgets(options)
        skipping += skips_tiles(einfold.last_report())
    assert skipping >= (2 if devices.startswith("cuda") else 8)


@pytest.mark.parametrize("devices", ["sim:1", "cuda"])
@pytest.mark.parametrize("form", ["symmetric", "fortran", "narrower", "packed", "conjugated"])
def test_only_the_distinct_blocks_cross_the_link(devices, form, rng):
    if devices == "cuda":
        require_gpu()
    n, dtype = 1500, "c16" if form == "conjugated" else "f8"
    dense, v = symmetric(rng, (3, n, n), [(1, 2)], dtype), integers(rng, (3, n), dtype)
    given = {"fortran": np.asfortranarray(dense.transpose(1, 2, 0)).transpose(2, 0, 1)}
    given["narrower"] = dense.real.astype("f4")
    operand = Symmetric(given.get(form, dense), [(1, 2)])
    if form == "packed":
        operand = Packed(pack(dense, [(1, 2)]), dense.shape, [(1, 2)])
    if form == "conjugated":
        operand, dense = einfold.conjugated(operand), dense.conj()
    plan = einfold.plan("pij,pj->pi", operand, v, devices=devices)
    assert_same(plan(operand, v), np.einsum("pij,pj->pi", dense, v))
    moved = einfold.last_report()["bytes_to_device"]
    assert moved < 0.8 * dense.nbytes
    assert moved == pytest.approx(plan.report["bytes_to_device"], rel=0.01)


@pytest.mark.parametrize("packed", [False, True])
def test_a_product_that_streams_takes_half_the_flops(packed):
    a = np.zeros((8000, 6000))  # which takes no memory until it is written
    plan = einfold.plan("ip,jp->ij", a, a, packed=packed, **budget("cpu", 64 * KiB * KiB))
    assert plan.report["flops"] < 0.56 * 2 * len(a) * a.size


def test_a_packed_transform_is_planned_near_its_least_flops():
    n = 1500
    u = np.zeros((n, n))
    options = {"devices": "cuda:60", "device_memory": "7500MiB", "host_memory": "100GiB"}
    plan = einfold.plan(TRANSFORM, Symmetric((n,) * 3, ALL_THREE), u, u, u, packed=True, **options)
    assert plan.report["flops"] < 2.9 * n**4
    assert plan.report["peak_host_bytes"] < 0.55 * 8 * n**3  # the intermediate is packed too


def test_the_plan_counts_the_flops_that_the_run_does(rng):
    dense, u = symmetric(rng, (24,) * 4, PAIRS), integers(rng, (24, 21))
    operands = Packed(pack(dense, PAIRS), dense.shape, PAIRS), u, u, u, u
    plan = einfold.plan(FOUR_INDEX, *operands, packed=True, **budget("cpu", 2048 * KiB))
    plan(*operands)
    assert skips_tiles(plan.report)
    assert einfold.last_report()["flops"] == pytest.approx(plan.report["flops"], rel=1e-12)
