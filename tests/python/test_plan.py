"""Plans: their reports, their reuse, and threads."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import (
    TINY,
    TRANSFORM,
    KiB,
    assert_same,
    budget,
    integers,
    transform_operands,
    transformed,
)

import einfold

KEYS = {"ssa_path", "sliced", "flops", "peak_device_bytes", "peak_host_bytes"}
KEYS |= {"bytes_to_device", "bytes_from_device", "devices", "ranks"}


def test_a_plan_runs_again_on_other_data_layouts_and_types(devices, rng):
    plan = einfold.plan("ij,jk", (80, 90), (90, 70), **budget(devices, 32 * KiB))
    for dtype, order in [("f8", "C"), ("f8", "C"), ("f8", "F"), ("c8", "C"), ("i4", "F")]:
        a, b = integers(rng, (80, 90), dtype).copy(order), integers(rng, (90, 70), dtype)
        assert_same(plan(a, b), a @ b)
        assert_same(plan(a, b, out=np.empty((70, 80), dtype).T), a @ b)


@pytest.mark.parametrize("extent", [4, 90])
def test_a_plan_notices_an_out_that_overlaps(devices, rng, extent):
    a, b = integers(rng, (2, extent, extent))
    plan = einfold.plan("ij,jk", a, b, **budget(devices, 32 * KiB))
    expected = plan(a, b)
    assert_same(plan(a, b, out=a), expected)


def test_a_plan_refuses_other_shapes():
    plan = einfold.plan("ij,jk", (2, 3), (3, 4))
    with pytest.raises(ValueError, match=r"shape \(3, 5\), but the plan is for \(3, 4\)"):
        plan(np.ones((2, 3)), np.ones((3, 5)))
    with pytest.raises(ValueError, match="2 operands"):
        plan(np.ones((2, 3)))


@pytest.mark.parametrize("shape", [(-1,), (2**62,), (2**70,)])
def test_an_impossible_shape_is_refused(shape):
    with pytest.raises(ValueError, match="shape"):
        einfold.plan("i", shape)


def test_planned_figures_are_the_counted_ones(rng):
    operands = transform_operands(rng, 40)
    plan = einfold.plan(TRANSFORM, *operands, **TINY)
    plan(*operands)
    counted = einfold.last_report()
    assert {key: counted[key] for key in KEYS} == {key: plan.report[key] for key in KEYS}
    assert counted["seconds"] > 0
    assert "seconds" not in plan.report
    assert counted["bytes_to_device"] >= operands[0].nbytes


def test_a_plan_may_be_for_a_machine_that_is_not_here():
    n = 10**6
    plan = einfold.plan("ij,jk", (n, n), (n, n), devices="cuda:0,1,2,3", device_memory="2TiB")
    assert plan.report["flops"] == 2 * n**3
    assert len(plan.report["devices"]) == 4
    for words in ("stage 1", "blocks of", "device memory", "flops", "traffic", "estimated time"):
        assert words in str(plan)


def test_threads_share_a_plan_and_keep_their_own_reports(devices):
    plan = einfold.plan(TRANSFORM, (24,) * 3, *[(24, 24)] * 3, **budget(devices, 64 * KiB))

    def work(seed):
        operands = transform_operands(np.random.default_rng(seed), 24)
        assert_same(plan(*operands), transformed(operands))
        vectors = operands[1][: seed + 1]
        found = einfold.einsum(",".join("i" * len(vectors)) + "->i", *vectors, devices=devices)
        assert_same(found, vectors.prod(axis=0))
        return len(einfold.last_report()["ssa_path"])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == list(range(8))


def test_a_plan_outlives_the_release_of_memory(rng):
    a = integers(rng, (90, 90))
    plan = einfold.plan("ij,jk", a, a, **TINY)
    plan(a, a)
    einfold.release_memory()
    assert_same(plan(a, a), a @ a)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_threads_again(rng):
    a = integers(rng, (400, 400))
    expected = einfold.einsum("ij,jk", a, a, devices="cpu", threads=3)
    if (child := os.fork()) == 0:
        same = False
        try:
            same = np.array_equal(einfold.einsum("ij,jk", a, a, devices="cpu", threads=3), expected)
        finally:
            os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0
