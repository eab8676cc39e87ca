"""Factorizations that are killed, and resume from their checkpoints.

`test_linalg_checkpoints.py FOLDER` makes the fixture, with the einfold that is on the path.
"""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from killed_runs import scrambled
from matrices import assert_solves
from numpy.linalg import LinAlgError
from support import COMMAND, KiB, assert_same, budget, require_gpu, run_command

import einfold
import einfold.numpy as enp
from einfold import linalg
from ranks import launcher, program_for, rank_environment, run_on_ranks, shard_of

FIXTURE = Path(__file__).parent / "fixtures/steps_v1"
STATE = "einfold.steps.state"
PATIENCE = 120

# The type, and the numbers of operands and results.
FUNCTIONS = {
    "cholesky": ("complex64", 1, 1),
    "inv": ("float64", 1, 1),
    "solve": ("complex128", 2, 1),
    "qr": ("float32", 1, 2),
    "eigh": ("complex128", 1, 2),
    "svd": ("float64", 1, 3),
    "eigh_apply": ("float64", 2, 2),
    "lstsq": ("float32", 2, 4),
}


def operands_of(name, n):
    """Whole numbers. LU has to pivot."""
    dtype, count, _ = FUNCTIONS[name]
    a = scrambled((n, n), 1) + (1j * scrambled((n, n), 77) if "complex" in dtype else 0)
    if name == "cholesky":
        a = a + 4.0 * n * np.eye(n)
    return [a.astype(dtype), scrambled((n, 3), 5).astype(dtype)][:count]


def factor(name, n, options, wrap=np.asarray):
    keywords = options | ({"f": np.cos} if name == "eigh_apply" else {})
    found = getattr(linalg, name)(*map(wrap, operands_of(name, n)), threads=1, **keywords)
    return found if isinstance(found, tuple) else (found,)


def steps_in(folder):
    try:
        return int((folder / STATE).read_text().splitlines()[1].split()[3])
    except FileNotFoundError:
        return 0


def start(words, every=""):
    variables = rank_environment(EINFOLD_SAVE_EVERY=str(every))
    return subprocess.Popen(map(str, words), env=variables, stdin=subprocess.DEVNULL)


def kill_after(run, folder, steps, delay=0.0, number=signal.SIGKILL):
    """Kills the run, or all its ranks, soon after a save past `steps`. False if it ends first."""
    with run:
        deadline = time.monotonic() + PATIENCE
        while run.poll() is None and steps_in(folder) <= steps and time.monotonic() < deadline:
            time.sleep(0.002)
        time.sleep(delay)
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            ranks = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
            for process in ranks or [run.pid]:
                os.kill(int(process), number)
    assert run.returncode == 0 or steps_in(folder) > steps or not any(folder.glob("*.state"))
    return steps_in(folder) > steps


def kill_at_random(words, folder, seed, total):
    """Twice, within about `total` steps. Saves take most of the time, so kills often hit one."""
    moments, kept = random.Random(seed), folder.with_name("kept")
    for _ in range(2):
        every = moments.randint(total // 50, total // 10)
        steps = steps_in(folder) + moments.randint(1, 4) * every
        if kill_after(start(words, every), folder, steps, moments.uniform(0, 0.005)):
            shutil.copytree(folder, kept, dirs_exist_ok=True)
        else:  # it was quicker than the kill
            total //= 4
    shutil.copytree(kept, folder, dirs_exist_ok=True)


def each_run(name, n, options):
    factor(name, n, options)


def options_for(name, n, devices):
    """A lone simulated GPU gets little host memory, so that it uses scratch too."""
    size = n * n * np.dtype(FUNCTIONS[name][0]).itemsize * {"svd": 2, "lstsq": 4}.get(name, 1)
    host = {"host_memory": size + 128 * KiB} if devices == "sim:1" else {}
    return budget(devices, size * 2 // 3 if devices == "cpu" else size // 2) | host


CASES = [
    *(("cholesky", "sim:1"), ("cholesky", "sim:3"), ("inv", "cpu"), ("solve", "sim:3")),
    *(("qr", "cpu"), ("qr", "sim:1"), ("eigh", "cpu"), ("eigh", "sim:2"), ("svd", "sim:1")),
    *(("eigh_apply", "cpu"), ("lstsq", "cpu"), *((name, "cuda") for name in FUNCTIONS)),
]


@pytest.mark.parametrize(("name", "devices"), CASES)
def test_a_factorization_that_is_killed_resumes_with_the_same_bits(tmp_path, name, devices):
    n = 100 if name in ("svd", "lstsq") else 130
    if devices == "cuda":
        require_gpu()
        n = 2400
    folder, options = tmp_path / "saved", options_for(name, n, devices)
    expected = factor(name, n, options | {"trace": tmp_path / "trace.json"})
    whole, trace = einfold.last_report(), json.loads((tmp_path / "trace.json").read_text())
    routines = sum(event.get("cat") == "kernel" for event in trace["traceEvents"])
    options["checkpoint"] = folder
    kill_at_random(program_for(1, each_run, name, n, options), folder, name + devices, routines)
    found = factor(name, n, options)
    assert einfold.last_report()["methods"] == whole["methods"]
    assert einfold.last_report()["flops"] < whole["flops"]
    for ours, theirs in zip(found, expected, strict=True):
        assert_same(ours, theirs)
    assert not os.listdir(folder)


def on_ranks(name, n, options, to_files, check):
    """Files of results are shared, and other results are blocks."""
    folder = Path(options["checkpoint"]).parent
    files = [folder / f"{i}.npy" for i in range(FUNCTIONS[name][2])]
    options |= {"comm": "world"}
    if to_files:
        options["out"] = tuple(files) if len(files) > 1 else files[0]

    def results(options):
        found = factor(name, n, options, shard_of)
        return [*map(np.load, files)] if to_files else [getattr(x, "local", x) for x in found]

    found, flops = results(options), einfold.last_report()["flops"]
    if check:
        for ours, theirs in zip(found, results(options | {"checkpoint": None}), strict=True):
            assert_same(ours, theirs)
        assert flops < einfold.last_report()["flops"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ranks", "to_files"),
    [
        ("cholesky", 2, False),
        ("inv", 4, True),
        ("qr", 2, True),
        ("eigh", 3, True),
        ("svd", 2, False),
    ],
)
def test_ranks_that_are_killed_resume(tmp_path, name, ranks, to_files):
    folder, n = tmp_path / "saved", 130
    options = {"devices": "sim:1", "device_memory": ranks * 96 * KiB, "checkpoint": folder}
    words = [*launcher(ranks), *program_for(ranks, on_ranks, name, n, options, to_files, False)]
    kill_at_random(words, folder, name, 1500 if name in ("eigh", "svd") else 100)
    run_on_ranks(ranks, on_ranks, name, n, options, to_files, True)
    assert not os.listdir(folder)


@pytest.mark.slow
def test_the_command_resumes_after_ctrl_c_with_whatever_memory_is_free(tmp_path):
    folder, source, report = tmp_path / "saved", tmp_path / "a.npy", tmp_path / "report.json"
    np.save(source, operands_of("eigh", 500)[0])
    words = ["eigh", source, "--devices", "cpu", "--threads", 1, "--report", report]

    def run(name, *more):
        run_command(*words, "-o", tmp_path / name, *more)
        return json.loads(report.read_text())["flops"]

    flops = run("whole", "--host-memory", "1MiB")
    first = [*words, "-o", tmp_path / "resumed", "--host-memory", "1MiB", "--checkpoint", folder]
    assert kill_after(start([*COMMAND, *first], 200), folder, 0, number=signal.SIGTERM)
    assert not (tmp_path / "resumed/v.npy").exists()
    assert run("resumed", "--checkpoint", folder) < flops
    for name in ("w.npy", "v.npy"):
        assert_same(np.load(tmp_path / "resumed" / name), np.load(tmp_path / "whole" / name))


SAVED_ORDER = 72
SAVED_OPTIONS = {"devices": "cpu", "host_memory": 24 * KiB, "threads": 1}


@pytest.fixture
def saved(tmp_path):
    """A matrix, and the options that resume its inverse from the fixture."""
    folder = shutil.copytree(FIXTURE, tmp_path / "saved")
    return operands_of("inv", SAVED_ORDER)[0], SAVED_OPTIONS | {"checkpoint": folder}


def test_version_1_resumes(saved):
    a, options = saved
    assert_solves(a, linalg.inv(a, **options), np.eye(len(a)))
    assert (
        einfold.last_report()["flops"] < 0.9 * linalg.dry_run("inv", a, **options).report["flops"]
    )


def test_another_run_is_refused_and_the_checkpoint_stays(saved):
    a, options = saved
    folder = options["checkpoint"]
    before = {file.name: file.read_bytes() for file in folder.iterdir()}
    for message, work in {
        "other inputs": lambda: linalg.inv(a + np.eye(len(a)), **options),
        "another call": lambda: linalg.qr(a, **options),
        "layouts differ": lambda: linalg.inv(np.asfortranarray(a), **options),
        "needs 1 cpu device": lambda: linalg.inv(a, checkpoint=folder, devices="sim:2"),
    }.items():
        with pytest.raises(ValueError, match=message):
            work()
    with pytest.raises(einfold.BudgetError, match=r"saved in .* host_memory"):
        linalg.inv(a, **options | {"host_memory": 16 * KiB})
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before
    (folder / STATE).write_bytes(before[STATE].replace(b"steps 1", b"steps 2"))
    with pytest.raises(ValueError, match="has version 2"):
        linalg.inv(a, **options)


def test_a_run_that_takes_other_steps_is_refused(saved, tmp_path):
    """A file is scanned in tiles, and an array where it is."""
    a, options = saved
    np.save(tmp_path / "a.npy", a)
    with pytest.raises(ValueError, match="took other steps"):
        linalg.inv(tmp_path / "a.npy", **options)
    test_version_1_resumes(saved)


@pytest.mark.parametrize("cuts", [False, True])
@pytest.mark.parametrize("part", ["state", "0.data", "0.journal"])
def test_damage_is_found_and_the_work_done_again(saved, part, cuts):
    a, options = saved
    file = options["checkpoint"] / f"einfold.steps.{part}"
    content = file.read_bytes()
    flipped = bytes(byte ^ (i % 1024 == 30) for i, byte in enumerate(content))
    file.write_bytes(content[:20] if cuts else flipped)
    with pytest.warns(RuntimeWarning, match="damaged.* all the work is done again"):
        x = linalg.inv(a, **options)
    assert_same(x, linalg.inv(a, **SAVED_OPTIONS))


def test_nothing_is_left_once_there_is_an_answer(tmp_path):
    a, options = operands_of("cholesky", 300)[0], SAVED_OPTIONS | {"host_memory": 200 * KiB}
    found = linalg.cholesky(enp.asarray(a), checkpoint=tmp_path)
    np.testing.assert_allclose(np.asarray(found), linalg.cholesky(a), atol=1e-4)
    a[-1, -1] = 0
    with pytest.raises(LinAlgError, match="pivot 300"):
        linalg.cholesky(a, checkpoint=tmp_path, **options)
    assert not os.listdir(tmp_path)


if __name__ == "__main__":
    target = Path(sys.argv[1])
    keywords = {"devices": "cpu", "host_memory": SAVED_OPTIONS["host_memory"], "checkpoint": target}
    assert kill_after(
        start(program_for(1, each_run, "inv", SAVED_ORDER, keywords), 30), target, 200
    )
