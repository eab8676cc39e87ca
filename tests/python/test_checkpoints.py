"""Runs that are killed, and resumed from their checkpoints."""

import functools
import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import opt_einsum
import pytest
from networks import filled, lattice
from random_jobs import random_job
from support import (
    COMMAND,
    TRANSFORM,
    KiB,
    MiB,
    assert_same,
    assert_within_budgets,
    budget,
    environment,
    require_gpu,
    run_command,
    save_all,
    transform_operands,
    transformed,
)
from test_ordered_loops import random_job as symmetric_job
from test_ordered_loops import skips_tiles

import einfold

FIXTURE = Path(__file__).parent / "fixtures" / "checkpoint_v1"
PATIENCE = 120  # seconds, after which a test fails instead of hanging


def progress_of(folder):
    try:
        state = json.loads((folder / "einfold.state").read_bytes().split(b"\n")[1])
    except FileNotFoundError:
        return None
    return state["stage"], sum(state["done"])


def start(words):
    return subprocess.Popen([*COMMAND, *map(str, words)], env=environment())


def await_progress(child, folder):
    """Returns once the child has saved something new, or has ended."""
    before, deadline = progress_of(folder), time.monotonic() + PATIENCE
    while progress_of(folder) == before and child.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.001)


def sliced_job(rng, folder, open_sites):
    subscripts, shapes = lattice(4, 5, extent=3, open_sites=open_sites)
    files = save_all(folder, [rng.normal(size=shape) for shape in shapes])
    expected = opt_einsum.contract(subscripts, *map(np.load, files))
    return [subscripts, *files, "--max-intermediate", 9, "--search-trials", 1], expected


def streamed_job(rng, folder):
    files = save_all(folder, [rng.normal(size=(96,) * rank) for rank in (3, 2, 2, 2)])
    return [TRANSFORM, *files], transformed(list(map(np.load, files)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("closed", "--devices cpu"),
        ("closed", "--devices sim:3"),
        ("open", "--devices sim:2"),
        ("streamed", "--devices cpu --host-memory 64KiB"),
        ("streamed", "--devices sim:2 --device-memory 64KiB"),
        ("closed", "--devices cuda"),
    ],
)
def test_a_run_killed_at_random_moments_gives_the_same_bits(kind, flags, tmp_path, rng):
    if "cuda" in flags:
        require_gpu()
    job, expected = (
        streamed_job(rng, tmp_path)
        if kind == "streamed"
        else sliced_job(rng, tmp_path, 3 * (kind == "open"))
    )
    folder, out, report = tmp_path / "checkpoint", tmp_path / "out.npy", tmp_path / "report.json"
    words = [
        "contract",
        *job,
        *flags.split(),
        "-o",
        out,
        "--checkpoint",
        folder,
        "--report",
        report,
    ]
    run_command(*words)
    undisturbed, whole = np.load(out), json.loads(report.read_text())
    assert np.linalg.norm(undisturbed - expected) < 1e-11 * np.linalg.norm(expected)
    out.unlink()

    moments = np.random.default_rng()  # other moments in every run of the test
    reached = set()
    for _ in range(4):
        with start(words) as child:
            await_progress(child, folder)
            if progress_of(folder) == (0, 0):
                await_progress(child, folder)
            time.sleep(moments.uniform(0, whole["seconds"] / 10))
            child.kill()
        if progress_of(folder) is None:
            if (
                child.returncode != 0
            ):  # killed while it removed its files, of which the state is first
                run_command(*words)
            break
        assert child.returncode == -signal.SIGKILL
        reached.add(progress_of(folder))
    else:
        run_command(*words)
        assert json.loads(report.read_text())["flops"] < whole["flops"]
    assert reached, "no kill came in time"
    assert_same(np.load(out), undisturbed)
    assert not list(folder.glob("einfold.*"))


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "c8"])
def test_a_checkpoint_changes_no_result(devices, rng, dtype, tmp_path):
    operands = [x.astype(dtype) for x in transform_operands(rng, 20 if dtype != "f2" else 4)]
    options = budget(devices, 32 * KiB)
    found = einfold.einsum(TRANSFORM, *operands, checkpoint=tmp_path / "a" / "b", **options)
    assert_same(found, transformed(operands))
    assert_within_budgets(options)
    assert list((tmp_path / "a" / "b").iterdir()) == []


def resumed_after_faults(call, rng, monkeypatch):
    """Fails launches further and further on, until the call gets through. Counts the failures."""
    for failures in range(99):
        monkeypatch.setenv("EINFOLD_SIM_FAIL", f"launch:{rng.integers(2, 4 + 2**failures)}")
        try:
            return call(), failures
        except einfold.SetupError:
            monkeypatch.delenv("EINFOLD_SIM_FAIL")
            einfold.einsum("i->", np.ones(1), devices="sim:1")  # which resets the count
    raise AssertionError("it never got through")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 3])
def test_random_jobs_resume_after_faults_with_no_warning(count, rng, tmp_path, monkeypatch):
    failures = 0
    for _ in range(25):
        job = random_job(rng, f"sim:{count}")
        call = functools.partial(einfold.einsum, job.subscripts, *job.operands, **job.options)
        found, more = resumed_after_faults(
            functools.partial(call, checkpoint=tmp_path), rng, monkeypatch
        )
        assert_same(np.asarray(found), job.expected)
        failures += more
    assert failures > 25


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 3])
def test_symmetric_jobs_resume_after_faults_with_no_warning(count, rng, tmp_path, monkeypatch):
    monkeypatch.setenv("EINFOLD_SIM_SPEED", "1e-4")  # so that small jobs are bound by their flops
    failures = skipping = 0
    for turn in range(16):
        subscripts, operands, plain = symmetric_job(rng)
        options = budget(f"sim:{count}", 64 * KiB) | {
            "packed": turn % 4 > 0,
            "checkpoint": tmp_path,
        }
        call = functools.partial(einfold.einsum, subscripts, *operands, **options)
        skipping += skips_tiles(einfold.plan(subscripts, *operands, **options).report)
        found, more = resumed_after_faults(call, rng, monkeypatch)
        expected = np.einsum(subscripts, *plain, optimize=True)
        assert_same(found.dense() if options["packed"] else found, expected)
        failures += more
    assert failures > 16
    assert skipping > 2


@pytest.mark.parametrize("packed", [False, True])
def test_a_checkpoint_keeps_the_saving_of_symmetry(packed, tmp_path):
    a = np.zeros((6000, 3000))  # which takes no memory until it is written
    options = budget("cpu", 64 * MiB) | {"checkpoint": tmp_path, "packed": packed}
    assert einfold.plan("ip,jp->ij", a, a, **options).report["flops"] < 0.6 * 2 * len(a) * a.size


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("slices", [range(1900, 7000), range(4100, 7900), range(100, 11500)])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ranges_of_slices_resume_with_no_warning(count, slices, rng, tmp_path, monkeypatch):
    a, b = filled(rng, [(3, 4000), (4000,)])
    options = {"optimize": {"slicing": "ij"}, "devices": f"sim:{count}", "checkpoint": tmp_path}
    call = functools.partial(einfold.einsum, "ij,j", a, b, slices=slices, **options)
    found, failures = resumed_after_faults(call, rng, monkeypatch)
    assert failures > 5
    assert_same(found, (a * np.isin(np.arange(a.size), slices).reshape(a.shape)) @ b)


def test_a_range_of_slices_with_a_checkpoint(devices, rng, tmp_path):
    a, b = filled(rng, [(3, 20000), (20000,)])
    options = {"optimize": {"slicing": "ij"}, "devices": devices, "checkpoint": tmp_path}
    found = einfold.einsum("ij,j", a, b, slices=range(19000, 25000), **options)
    assert_same(found, np.array([a[0, 19000:] @ b[19000:], a[1, :5000] @ b[:5000], 0]))


class Earlier:
    """The fixture: this run, which an earlier release left in the middle of its sum."""

    def __init__(self, folder):
        self.folder = shutil.copytree(FIXTURE, folder / "checkpoint")
        self.a = np.arange(2.0 * 10**5).reshape(2, -1) % 7
        self.b = np.arange(1.0 * 10**5) % 5

    def resume(self, subscripts="ij,j", **options):
        options = {"devices": "cpu", "host_memory": MiB, "checkpoint": self.folder} | options
        return einfold.einsum(subscripts, self.a, self.b, optimize={"slicing": "j"}, **options)


@pytest.fixture
def earlier(tmp_path, nothing_kept):
    return Earlier(tmp_path)


def test_version_1_of_checkpoints_still_resumes(earlier):
    _, done = progress_of(earlier.folder)
    assert done > 0
    assert_same(earlier.resume(), earlier.a @ earlier.b)
    assert einfold.last_report()["flops"] == 4 * (10**5 - done)


def test_a_checkpoint_of_other_inputs_is_refused_and_kept(earlier):
    with pytest.raises(ValueError, match="of other inputs: its subscripts"):
        earlier.resume("ij,j->")
    with pytest.raises(ValueError, match=r"of other inputs: .* slices differ"):
        earlier.resume(slices="0:5")
    with pytest.raises(ValueError, match="is for the CPU, but this run has 2 sim devices"):
        earlier.resume(devices="sim:2")
    earlier.b[-1] += 1
    with pytest.raises(ValueError, match="of other inputs: the operands' values"):
        earlier.resume()
    earlier.b[-1] -= 1
    assert_same(earlier.resume(), earlier.a @ earlier.b)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("einfold.state", lambda old: old[:-1], "has a damaged sum"),
        ("einfold.state", lambda old: old[:40], "is damaged"),
        ("einfold.state", lambda old: b"", "is damaged"),
        ("einfold.state", lambda old: old.replace(b'"stage": 0', b'"stage": 1'), "is damaged"),
        ("einfold.state", lambda old: old.replace(b"point 1", b"point 2"), "is damaged"),
        ("einfold.data", lambda old: b"", "is damaged"),
    ],
)
def test_a_damaged_checkpoint_of_version_1_is_redone(earlier, name, damage, message):
    file = earlier.folder / name
    file.write_bytes(damage(file.read_bytes()))
    with pytest.warns(Warning, match=message):
        assert_same(earlier.resume(), earlier.a @ earlier.b)


def test_a_checkpoint_of_a_later_version_is_refused_and_kept(earlier):
    file = earlier.folder / "einfold.state"
    file.write_bytes(later := file.read_bytes().replace(b"point 1", b"point 4"))
    with pytest.raises(ValueError, match="has version 4, and this einfold reads up to 3"):
        earlier.resume()
    assert file.read_bytes() == later


@pytest.mark.slow
def test_two_runs_cannot_share_a_folder(tmp_path):
    (file,) = save_all(tmp_path, [np.ones((3000, 3000), np.int8)])
    words = ["contract", "ab,ac,ad,bc,bd,cd->", *[file] * 6, "-o", tmp_path / "out.npy"]
    words += ["--devices", "cpu", "--host-memory", "8MiB", "--checkpoint", tmp_path]
    words += ["--max-intermediate", "10000000"]  # or it takes tens of gigabytes of scratch
    with start(words) as child:
        try:
            await_progress(child, tmp_path)
            assert "another run is using" in run_command(*words, status=4).stderr
        finally:
            child.kill()


def test_decompose_does_not_pretend_to_keep_one(tmp_path):
    with pytest.raises(ValueError, match="is for contractions and factorizations"):
        einfold.decompose("ab->ax,xb", np.eye(2), checkpoint=tmp_path)
