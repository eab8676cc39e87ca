"""--trace, ranges for NVIDIA's profiler, and log levels."""

import collections
import concurrent.futures
import json
import logging
import math
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from installations import NATIVE, run
from support import (
    TRANSFORM,
    KiB,
    assert_same,
    budget,
    require_gpu,
    save_all,
    transform_operands,
    transformed,
)

import einfold
from ranks import launch


def read_trace(path):
    """Its intervals, with "track" added, once they are known to nest as viewers require."""
    events = json.loads(path.read_text())["traceEvents"]
    tracks = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    intervals = [e | {"track": tracks[e["pid"], e["tid"]]} for e in events if e["ph"] == "X"]
    open_ends = collections.defaultdict(lambda: [math.inf])
    for each in sorted(intervals, key=lambda e: (e["ts"], -e["dur"])):
        ends = open_ends[each["pid"], each["tid"]]
        begin, end = round(each["ts"] * 1000), round((each["ts"] + each["dur"]) * 1000)
        while ends[-1] <= begin:
            ends.pop()
        assert 0 <= begin <= end <= ends[-1], each
        ends.append(end)
    return intervals


def named(start, intervals):
    return [each for each in intervals if each["name"].startswith(start)]


def assert_accounts_for_the_run(intervals):
    report = einfold.last_report()
    (call,) = (each for each in intervals if each["cat"] == "call")
    assert call["dur"] <= report["seconds"] * 1e6
    assert max(each["ts"] + each["dur"] for each in intervals) <= call["ts"] + call["dur"] + 100
    for name, key in [("copy to device", "bytes_to_device"), ("copy to host", "bytes_from_device")]:
        assert sum(each["args"]["bytes"] for each in named(name, intervals)) == report[key]
    if report["devices"] != ["cpu"]:
        work = [each for each in intervals if each["cat"] in ("kernel", "copy")]
        assert {each["track"].split()[0] for each in work} - {"host"} == set(report["devices"])


def test_a_contraction_has_all_of_its_copies_and_kernels(devices, rng, tmp_path):
    operands = transform_operands(rng, 32)
    path = tmp_path / "trace.json"
    found = einfold.einsum(TRANSFORM, *operands, trace=path, **budget(devices, 64 * KiB))
    assert_same(found, transformed(operands))
    intervals = read_trace(path)
    assert_accounts_for_the_run(intervals)
    sizes = [re.findall(r"\d+", each["name"])[:-1] for each in named("product", intervals)]
    assert sum(2 * math.prod(map(int, size)) for size in sizes) == einfold.last_report()["flops"]
    assert len(named("stage", intervals)) == len(einfold.last_report()["stages"])


def test_a_factorization_has_all_of_its_copies_and_routines(devices, rng, tmp_path):
    a = rng.standard_normal((200, 200))
    a = a @ a.T + np.eye(200)
    path = tmp_path / "trace.json"
    found = einfold.linalg.cholesky(a, trace=path, **budget(devices, 256 * KiB))
    np.testing.assert_allclose(found, np.linalg.cholesky(a), 0, 1e-10)
    intervals = read_trace(path)
    assert_accounts_for_the_run(intervals)
    orders = [int(re.search(r"\d+", each["name"])[0]) for each in named("potrf", intervals)]
    assert sum(orders) == 200


@pytest.mark.parametrize("devices", ["sim:1", "cuda"], indirect=True)
def test_times_are_the_devices_own(devices, tmp_path):
    """The host only queues the product, so its own clock would put the copy back first."""
    a = np.ones((300, 300) if devices == "sim:1" else (4000, 4000))
    path = tmp_path / "trace.json"
    einfold.einsum("ij,jk", a, a, devices=devices, trace=path)
    intervals = read_trace(path)
    first, *_, last = sorted(named("product", intervals) * 2, key=lambda each: each["ts"])
    assert (
        min(each["ts"] + each["dur"] for each in named("copy to device", intervals)) <= first["ts"]
    )
    assert (
        max(each["ts"] for each in named("copy to host", intervals)) >= last["ts"] + last["dur"] - 1
    )


def test_a_small_call_is_traced_each_time(tmp_path):
    path = tmp_path / "trace.json"
    for _ in range(3):
        einfold.einsum("ij,jk", np.ones((2, 3)), np.ones((3, 4)), trace=path)
        assert len(named("product", read_trace(path))) == 1
        path.unlink()


def test_threads_may_trace_at_once(rng, tmp_path):
    operands = transform_operands(rng, 20)

    def traced(number):
        path = tmp_path / f"{number}.json"
        found = einfold.einsum(TRANSFORM, *operands, trace=path, **budget("sim:2", 32 * KiB))
        assert_same(found, transformed(operands))
        assert named("product", json.loads(path.read_text())["traceEvents"])

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(traced, range(9)))


def test_a_failure_leaves_an_older_trace_and_a_bad_path_the_output(rng, tmp_path):
    words = [*NATIVE, "contract", TRANSFORM, *save_all(tmp_path, transform_operands(rng, 8))]
    out, trace = tmp_path / "out.npy", tmp_path / "trace.json"
    for path in (out, trace):
        path.write_text("older")
    words += ["-o", out, "--devices", "sim:1", "--trace"]
    run(*words, trace, status=4, EINFOLD_SIM_FAIL="launch:2")
    assert "does not exist" in run(*words, tmp_path / "no" / "trace.json", status=2).stderr
    assert out.read_text() == trace.read_text() == "older"


def test_ranks_that_work_apart_have_a_file_each(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_LOCALID", "3")
    monkeypatch.setenv("SLURM_PROCID", "3")
    einfold.einsum("i,i", np.ones(2), np.ones(2), trace=tmp_path / "run.json")
    assert {each["pid"] for each in read_trace(tmp_path / "run.rank3.json")} == {3}
    assert not (tmp_path / "run.json").exists()


@pytest.mark.slow
def test_ranks_that_work_together_have_one_file_with_their_messages(rng, tmp_path):
    paths = save_all(tmp_path, [rng.random((4, 30000)), rng.random((30000, 4))])
    path = tmp_path / "run.json"
    words = ["contract", "ij,jk", *paths, "-o", tmp_path / "out.npy", "--devices", "sim:2"]
    launch(2, [*NATIVE, *words, "--trace", path])
    kinds = {(each["pid"], each["cat"]) for each in read_trace(path)}
    assert kinds >= {(rank, kind) for rank in (0, 1) for kind in ("copy", "kernel", "message")}
    assert list(tmp_path.glob("*.json")) == [path]


def test_a_decomposition_is_one_trace(rng, tmp_path):
    path = tmp_path / "trace.json"
    einfold.decompose("abc->ax,xbc", rng.random((9, 5, 4)), method="svd", trace=path)
    assert {each["name"] for each in read_trace(path) if each["cat"] == "call"} >= {
        "decompose",
        "svd",
    }


def test_cuda_gives_ranges_to_a_profiler(rng, tmp_path):
    require_gpu()
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc, for its NVTX headers")
    tool = tmp_path / "tool.so"
    source = Path(__file__).parent / "fixtures" / "nvtx_tool.c"
    build = ["nvcc", "--shared", "-Xcompiler", "-fPIC", "--cudart", "none", source, "-o", tool]
    subprocess.run(build, check=True)
    words = ["contract", TRANSFORM, *save_all(tmp_path, transform_operands(rng, 32))]
    words += ["-o", tmp_path / "out.npy", "--devices", "cuda", "--device-memory", "64k"]
    lines = run(*NATIVE, *words, NVTX_INJECTION64_PATH=str(tool)).stderr.splitlines()
    for start in ("einsum", "stage 1", "product of", "copy to device"):
        assert any(line.startswith(f"push {start}") for line in lines)
    assert 2 * lines.count("pop") == len(lines)


def test_log_levels(rng, tmp_path):
    words = [*NATIVE, "contract", TRANSFORM, *save_all(tmp_path, transform_operands(rng, 8))]
    words += ["-o", tmp_path / "out.npy", "--devices", "sim:1", "--on-pin-failure", "warn"]

    def levels(word):
        lines = run(*words, EINFOLD_LOG=word, EINFOLD_SIM_FAIL="pin:1").stderr
        return set(re.findall(r"^einfold: (\w+): ", lines, re.MULTILINE))

    assert levels("off") == set()
    assert levels("") == {"warning"}
    assert levels("INFO") == {"warning", "info"}
    assert levels("debug") == {"warning", "info", "debug"}
    assert run(*words, EINFOLD_LOG="loud").stderr.count("EINFOLD_LOG is 'loud'") == 1


def test_python_gets_log_lines_through_logging(monkeypatch, caplog, nothing_kept):
    einfold.einsum("i,i", np.ones(5), np.ones(5))
    assert not caplog.records
    monkeypatch.setenv("EINFOLD_LOG", "info")
    einfold.einsum("i,i", np.ones(6), np.ones(6))
    ((name, level, text),) = caplog.record_tuples
    assert (name, level) == ("einfold", logging.INFO)
    assert text.startswith("planned 2 operands")
