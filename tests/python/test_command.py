"""The einfold command."""

import json
import resource
import subprocess
import sys

import numpy as np
import pytest
from support import (
    COMMAND,
    TRANSFORM,
    GiB,
    MiB,
    assert_same,
    environment,
    integers,
    require_gpu,
    require_memory,
    run_command,
    save_all,
    transform_operands,
    transformed,
)

import einfold

NETWORK = {
    "inputs": [["a", "b"], ["b", "c"], ["c", "d"]],
    "output": ["a", "d"],
    "size_dict": {"a": 2, "b": 300, "c": 400, "d": 500},
}


def test_help_and_version():
    assert "--device-memory" in run_command("--help").stdout
    assert "einfold contract" in run_command(status=2).stderr
    assert run_command("--version").stdout == f"einfold {einfold.__version__}\n"


@pytest.mark.parametrize("devices", ["cpu", "sim:2", "cuda"])
def test_the_demo_checks_its_result(devices):
    if devices == "cuda":
        require_gpu()
    assert "result is right" in run_command("demo", "--extent", 48, "--devices", devices).stdout


def test_contract_writes_its_output_and_report_and_prints_nothing(rng, tmp_path):
    operands = transform_operands(rng, 30)
    out, report = tmp_path / "out.npy", tmp_path / "report.json"
    words = ["contract", TRANSFORM, *save_all(tmp_path, operands), "-o", out, "--report", report]
    done = run_command(*words, "--device-memory=32KiB", EINFOLD_CONFIG="--devices sim:2")
    assert (done.stdout, done.stderr) == ("", "")
    assert_same(np.load(out), transformed(operands))
    assert json.loads(report.read_text())["devices"] == ["sim:0", "sim:1"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("frobnicate", 2, "no command 'frobnicate'"),
        ("contract ij,jk A A", 2, "needs subscripts, input files and an output"),
        ("contract ij,jk A absent.npy -o OUT", 2, "cannot open absent.npy"),
        ("contract ijk,jk A A -o OUT", 2, "3 labels"),
        ("contract ij,jk A A -o OUT --dtype float32", 2, "cannot cast"),
        ("contract ij,jk A A -o OUT --host-memroy 1g", 2, "Did you mean --host-memory"),
        ("contract ij,jk A A -o OUT --threads", 2, "needs a value"),
        ("contract ij,jk A A -o OUT --host-memory 1k", 3, "Use --host-memory 32768"),
        ("contract ij,jk A A -o OUT --devices cuda:63", 4, "--devices names cuda"),
        ("plan ij,jk --shapes 2x3 3y4", 2, "'3y4' is not a shape"),
        ("plan ij,jk --shapes 900x900 900x900 --device-memory 1k", 3, "least budget"),
    ],
)
def test_the_exit_status_tells_whose_fault_it_is(words, status, message, tmp_path):
    paths = save_all(tmp_path, [np.ones((100, 100))])
    names = {"A": paths[0], "OUT": tmp_path / "out.npy"}
    done = run_command(*(names.get(word, word) for word in words.split()), status=status)
    assert done.stderr.startswith("einfold: ")
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == paths


def test_plan_prints_text_or_json():
    words = ["plan", "ij,jk->ik", "--shapes", "50000x50000", "50000x50000", "--dtype", "float32"]
    assert "job in core" in run_command(*words).stdout
    text = run_command(*words, "--device-memory", "7500MiB").stdout
    for part in ("float32", "stage 1", "blocks of", "of 7500 MiB", "2.5e+14", "estimated time"):
        assert part in text
    report = json.loads(run_command(*words, "--device-memory", "7500MiB", "--json").stdout)
    assert (report["flops"], report["ssa_path"]) == (2 * 50000**3, [[0, 1]])
    assert 0 < report["peak_device_bytes"] <= 7500 * MiB


def test_plan_reads_a_network(tmp_path):
    path = tmp_path / "network.json"
    path.write_text(json.dumps(NETWORK))
    report = json.loads(run_command("plan", path, "--json").stdout)
    assert (report["flops"], report["sliced"]) == (2 * 2 * 400 * (300 + 500), [])
    path.write_text(json.dumps({**NETWORK, "output": ["z"]}))
    assert 'output[0] has the label "z"' in run_command("plan", path, status=2).stderr


@pytest.mark.slow
def test_plan_reports_on_a_network_that_is_too_costly_to_run(tmp_path):
    edges = {f"{i}-{j}": (i, j) for i in range(24) for j in range(i)}
    inputs = [[name for name, ends in edges.items() if node in ends] for node in range(24)]
    path = tmp_path / "network.json"
    path.write_text(
        json.dumps({"inputs": inputs, "output": [], "size_dict": dict.fromkeys(edges, 2)})
    )
    report = json.loads(run_command("plan", path, "--json").stdout)
    assert len(report["ssa_path"]) == 23
    assert report["flops"] > 2**100


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_the_output_may_be_an_input(flags, rng, tmp_path):
    operands = transform_operands(rng, 40)
    paths = save_all(tmp_path, operands)
    inode = paths[0].stat().st_ino
    run_command("contract", TRANSFORM, *paths, "-o", paths[0], "--host-memory", "128k", *flags)
    assert_same(np.load(paths[0]), transformed(operands))
    assert (paths[0].stat().st_ino == inode) == bool(flags)


def test_an_output_that_has_no_room_leaves_the_earlier_one(tmp_path):
    paths = save_all(tmp_path, [np.ones(1000), np.zeros(3)])
    done = subprocess.run(
        [*COMMAND, "contract", "i,j", paths[0], paths[0], "-o", paths[1]],
        env=environment(),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MiB, MiB)),
    )
    assert (done.returncode, "cannot reserve" in done.stderr) == (4, True)
    assert sorted(tmp_path.iterdir()) == paths
    assert_same(np.load(paths[1]), np.zeros(3))


# A child starts with its parent's peak resident size, so a small process has to be that parent.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


@pytest.mark.slow
def test_file_to_file_keeps_the_resident_size_within_the_budget(rng, tmp_path):
    require_memory(3 * GiB)
    n = 400
    tensor, matrix = integers(rng, (n, n, n)), integers(rng, (n, n))
    k, u = save_all(tmp_path, [tensor, matrix])
    out, report = tmp_path / "out.npy", tmp_path / "report.json"
    words = ["contract", TRANSFORM, k, u, u, u, "-o", out, "--report", report, "--devices", "cpu"]
    command = [sys.executable, "-c", MEASURE, *COMMAND, *words, "--host-memory", "64MiB"]
    resident = int(subprocess.check_output(command, env=environment()))
    figures = json.loads(report.read_text())
    print(f"resident {resident / MiB:.1f} MiB, {figures}")
    assert resident <= (64 + 100) * MiB
    assert figures["peak_host_bytes"] <= 64 * MiB
    assert figures["flops"] == pytest.approx(6 * n**4, rel=0.05)
    assert np.array_equal(np.load(out), transformed([tensor, matrix, matrix, matrix]))
    k.unlink()
    out.unlink()
