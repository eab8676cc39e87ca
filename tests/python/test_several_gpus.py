"""Several GPUs as one memory: what rests on them, what crosses which link, and unequal cards."""

import json
from collections import Counter

import numpy as np
import pytest
from random_jobs import pick, random_job
from support import (
    TRANSFORM,
    GiB,
    KiB,
    MiB,
    assert_same,
    integers,
    several,
    transform_operands,
    transformed,
)

import einfold
from einfold import linalg

pytestmark = pytest.mark.usefixtures("nothing_kept")


def planned(shapes, subscripts="ij,jk", **options):
    return einfold.plan(subscripts, *shapes, **options).report


@pytest.mark.parametrize(
    ("devices", "budgets"),
    [
        ("sim:4", "8MiB"),
        ("sim:3", "5MiB,8MiB,16MiB"),
        ("sim:0,0,0,0", "8MiB"),
        ("cuda:0,0,0,0", "8MiB"),
        ("cuda:0,0", "8MiB,24MiB"),
    ],
)
def test_a_transform_that_fits_all_gpus_crosses_the_host_link_once(
    devices, budgets, rng, monkeypatch
):
    operands = transform_operands(rng, 126)
    options = {"devices": several(devices, monkeypatch), "device_memory": budgets}
    assert_same(einfold.einsum(TRANSFORM, *operands, **options), transformed(operands))
    report, size = einfold.last_report(), operands[0].nbytes
    assert report["stages"][0]["result_home"] == "devices"
    assert size < report["bytes_to_device"] < 1.25 * size  # each GPU needs the matrices too
    assert report["bytes_from_device"] == size
    assert 0.3 * size < report["bytes_between_devices"] < 1.5 * size


def test_each_gpu_keeps_to_its_own_budget(rng, monkeypatch):
    budgets = [5 * MiB, 16 * MiB, 8 * MiB]
    monkeypatch.setenv("EINFOLD_SIM_MEMORY", ",".join(map(str, budgets)))  # more cannot be had
    operands = transform_operands(rng, 126)
    found = einfold.einsum(TRANSFORM, *operands, devices="sim:3", device_memory="100%")
    assert_same(found, transformed(operands))
    assert einfold.last_report()["bytes_from_device"] == found.nbytes
    assert einfold.last_report()["peak_device_bytes"] > min(budgets)


def test_two_cards_of_8_gb_hold_a_tensor_that_fits_neither():
    shapes = [(1500,) * 3, *[(1500, 1500)] * 3]
    report = planned(
        shapes, TRANSFORM, dtype="float32", devices="cuda:62,63", device_memory="7500MiB"
    )
    assert report["bytes_from_device"] == 4 * 1500**3
    assert report["bytes_to_device"] < 1.01 * 4 * 1500**3


@pytest.mark.parametrize("link", ["peer", "host"])
@pytest.mark.parametrize("devices", ["sim:3", "sim:0,0,0", "cuda:0,0,0"])
def test_random_jobs_on_unequal_gpus(devices, link, monkeypatch):
    several(devices, monkeypatch, link)
    monkeypatch.setenv("EINFOLD_SIM_SPEED", "1e-4,3e-4,2e-4")
    for seed in range(40):
        rng = np.random.default_rng([seed, len(devices)])
        job = random_job(rng, devices)
        job.options["device_memory"] = [f"{pick(rng, [32, 50, 128, 400])}k" for _ in range(3)]
        assert_same(einfold.einsum(job.subscripts, *job.operands, **job.options), job.expected)


@pytest.mark.parametrize("devices", ["sim:3", "sim:0,0,0", "cuda:0,0,0"])
def test_without_peers_stripes_cross_the_host_link(devices, rng, monkeypatch):
    operands = transform_operands(rng, 100)
    options = {"devices": several(devices, monkeypatch, "host"), "device_memory": "8MiB"}
    out = np.empty((100, 100, 100), np.complex128)  # too wide to lend its room
    einfold.einsum(TRANSFORM, *operands, out=out, dtype="float64", host_memory="4MiB", **options)
    assert_same(out.real, transformed(operands))
    report = einfold.last_report()
    assert report["stages"][0]["result_home"] == "devices"
    assert report["bytes_between_devices"] == 0
    assert report["bytes_from_device"] > 1.5 * operands[0].nbytes


def test_a_faster_gpu_gets_more_of_the_work(rng, monkeypatch, tmp_path):
    monkeypatch.setenv("EINFOLD_SIM_SPEED", "1e-4,3e-4")
    a, b = integers(rng, (480, 200)), integers(rng, (200, 200))
    trace = tmp_path / "trace.json"
    assert_same(einfold.einsum("ij,jk", a, b, devices="sim:2", trace=trace), a @ b)
    events = json.loads(trace.read_text())["traceEvents"]
    threads = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    rows = Counter()
    for event in events:
        if event["name"].startswith("product of"):
            sizes = map(int, event["name"].split()[2].split("x"))
            rows[threads[event["tid"]]] += np.prod(list(sizes)) // b.size
    assert rows.total() == len(a)
    assert 2.5 < rows["sim:1 kernels"] / rows["sim:0 kernels"] < 3.5


@pytest.mark.parametrize(
    ("memories", "speeds", "taken"),
    [
        ([8 * GiB, 7 * GiB], "1", [0, 1]),
        ([24 * GiB, 8 * GiB], "1,0.7", [0, 1]),
        ([GiB // 2, 80 * GiB, 80 * GiB], "1", [1, 2]),  # a busy card
        ([8 * GiB] * 3, "1,0.05,1", [0, 2]),  # a card for the display
    ],
)
def test_auto_leaves_out_a_gpu_that_would_slow_the_others(memories, speeds, taken, monkeypatch):
    monkeypatch.setenv("EINFOLD_SIM_AUTO", str(len(memories)))
    monkeypatch.setenv("EINFOLD_SIM_MEMORY", ",".join(map(str, memories)))
    monkeypatch.setenv("EINFOLD_SIM_SPEED", speeds)
    a = np.broadcast_to(0.0, (20000, 20000))
    assert planned([a, a])["devices"] == [f"sim:{ordinal}" for ordinal in taken]
    assert len(planned([a, a], devices=f"sim:{len(memories)}")["devices"]) == len(memories)


def test_memory_that_the_gpu_shares_with_the_host_is_budgeted_once(monkeypatch):
    a = np.eye(600)

    def budgets(**options):
        einfold.release_memory()
        einfold.linalg.cholesky(a, devices="sim", **options)
        return [einfold.last_report()[f"{tier}_budget_bytes"] for tier in ("device", "host")]

    free = budgets()[1] / 0.8
    monkeypatch.setenv("EINFOLD_SIM_MEMORY", str(int(free)))
    assert sum(budgets()) > 1.5 * free
    monkeypatch.setenv("EINFOLD_SIM_SHARED", "1")
    for options in ({}, {"device_memory": "70%"}, {"host_memory": "70%"}):
        assert 0.8 * free < sum(budgets(**options)) < 1.05 * free  # what is free drifts
    with pytest.raises(einfold.BudgetError, match="shares its memory"):
        budgets(device_memory="70%", host_memory="70%")


@pytest.mark.parametrize(
    ("budgets", "message"),
    [("8m,8m,8m", "lists 3 budgets, but this process has 2 GPUs"), ("7,500MiB", "without a comma")],
)
def test_a_bad_list_of_budgets_is_refused(budgets, message):
    with pytest.raises(ValueError, match=message):
        einfold.einsum("i,i", np.ones(KiB), np.ones(KiB), devices="sim:2", device_memory=budgets)


def factor(name, a, **options):
    """Returns the error of the factors, in units of rounding."""
    if name == "cholesky":
        lower = linalg.cholesky(a, **options)
        assert not np.triu(lower, 1).any()
        residual = lower @ lower.conj().T - a
    elif name == "qr":
        q, r = linalg.qr(a, **options)
        assert not np.tril(r, -1).any()
        np.testing.assert_allclose(q.conj().T @ q, np.eye(q.shape[1]), atol=1e-4)
        residual = q @ r - a
    else:
        x = linalg.inv(a, **options)
        residual = (a @ x - np.eye(len(a))) / np.abs(x).max()
    return np.abs(residual).max() / np.abs(a).max() / np.finfo(a.dtype).eps


def matrix_for(name, rng, shape, dtype=np.float64):
    a = rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype == "c8" else 0)
    return (a @ a.conj().T + len(a) * np.eye(len(a)) if name == "cholesky" else a).astype(dtype)


@pytest.mark.parametrize("name", ["cholesky", "qr", "inv"])
@pytest.mark.parametrize(
    ("devices", "budgets"),
    [("sim:4", "1536k"), ("sim:3", "1m,4m,1m"), ("cuda:0,0,0,0", "24m"), ("cuda:0,0", "16m,80m")],
)
def test_a_working_copy_rests_on_all_gpus(name, devices, budgets, rng, monkeypatch):
    n = 2800 if "cuda" in devices else 700  # cuSOLVER's QR needs a workspace of 6 MiB
    a = matrix_for(name, rng, (n, n))
    options = {"devices": several(devices, monkeypatch), "device_memory": budgets}
    planned = linalg.dry_run(name, a, **options)
    assert factor(name, a, **options) < len(a)
    report = einfold.last_report()
    assert report["methods"][0].endswith("over GPUs")
    assert report["bytes_to_device"] < (0.55 if name == "cholesky" else 1.4) * a.nbytes
    assert report["bytes_from_device"] < {"cholesky": 0.55, "qr": 1.6, "inv": 1.05}[name] * a.nbytes
    assert report["bytes_between_devices"] == planned.report["bytes_between_devices"] > 0


@pytest.mark.parametrize("link", ["peer", "host"])
@pytest.mark.parametrize("devices", ["sim:3", "cuda:0,0,0"])
def test_random_factorizations_on_unequal_gpus(devices, link, monkeypatch):
    several(devices, monkeypatch, link)
    monkeypatch.setenv("EINFOLD_SIM_SPEED", "1,2.5,1")
    resting = 0
    for seed in range(24):
        rng = np.random.default_rng(seed)
        # These budgets are below the workspace of cuSOLVER's QR.
        name = (
            ["cholesky", "inv"][seed % 2]
            if "cuda" in devices
            else ["cholesky", "qr", "inv"][seed % 3]
        )
        rows = int(rng.integers(130, 260))
        shape = (rows, int(rng.integers(100, 300)) if name == "qr" else rows)
        a = matrix_for(name, rng, shape, pick(rng, ["f8", "f4", "c8"]))
        a = a.copy(order=pick(rng, "CF"))
        shares = [pick(rng, [0.5, 0.7, 0.9, 3]) for _ in range(2)] + [0.6]
        budgets = [f"{int(share * a.nbytes)}B" for share in rng.permutation(shares)]
        assert factor(name, a, devices=devices, device_memory=budgets) < max(shape), seed
        resting += any("over GPUs" in method for method in einfold.last_report()["methods"])
    assert resting >= 12


def test_a_flawed_matrix_is_found_when_it_rests_on_all_gpus(rng):
    options = {"devices": "sim:3", "device_memory": "400k"}
    a = matrix_for("cholesky", rng, (300, 300))
    for name in ("cholesky", "inv"):
        assert "over GPUs" in str(linalg.dry_run(name, a, **options))
    a[:, 200] = a[200] = 0
    with pytest.raises(np.linalg.LinAlgError, match="201"):
        linalg.cholesky(a, **options)
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        linalg.inv(a, **options)
    a[299, 3] = np.nan
    with pytest.raises(ValueError, match="not finite"):
        linalg.cholesky(a, **options)
