"""Under `ulimit -v` or `ulimit -d` a job runs or is refused. OpenBLAS never ends the process."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from installations import run
from support import MiB, assert_same, environment, integers

import einfold

pytestmark = pytest.mark.slow

LIMITS = {"RLIMIT_AS": "VmSize", "RLIMIT_DATA": "VmData"}
# Python and NumPy would not start under the least of these limits.
PROGRAM = Path(einfold.__file__).parent / "bin" / "einfold"


def run_limited(words, folder, limit):
    return subprocess.run(
        [PROGRAM, *words.split(), "--devices", "cpu", "--threads", "4"],
        cwd=folder,
        env=environment(OPENBLAS_NUM_THREADS="8"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit * MiB,) * 2),
        capture_output=True,
        text=True,
    )


def test_a_factorization_without_room_for_openblas_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", 4 * np.eye(600))
    refused = run_limited("cholesky a.npy -o l.npy", tmp_path, 80)
    assert refused.returncode == 3
    assert "OpenBLAS needs 96 MiB of address space" in refused.stderr
    assert run_limited("cholesky a.npy -o l.npy", tmp_path, 130).returncode == 0
    assert_same(np.load(tmp_path / "l.npy"), 2 * np.eye(600))


@pytest.mark.parametrize(("order", "limit"), [(2200, 150), (600, 64), (600, 260)])
def test_the_command_contracts_in_little_address_space(rng, tmp_path, order, limit):
    a = integers(rng, (order, order))
    np.save(tmp_path / "a.npy", a)
    done = run_limited("contract ij,jk a.npy a.npy -o out.npy", tmp_path, limit)
    assert done.returncode == 0, done.stderr
    assert_same(np.load(tmp_path / "out.npy")[::97], a[::97] @ a)


@pytest.mark.parametrize("limit", LIMITS)
def test_factorizations_run_or_are_refused(limit):
    script = f"""if True:
        import re, resource, numpy as np, einfold
        a, on = np.eye(600) * 4, dict(threads=4, devices="cpu")
        calls = [lambda: einfold.linalg.cholesky(a, **on)[-1, -1] == 2,
                 lambda: einfold.linalg.inv([a[:99, :99]] * 8, **on).max() == 0.25,
                 lambda: einfold.einsum("ij,jk", a, a, **on).max() == 16]
        for left in (40, 4, 70, 200):
            status = open("/proc/self/status").read()
            used = int(re.search(r"{LIMITS[limit]}:\\s*(\\d+)", status)[1])
            resource.setrlimit(resource.{limit}, ((used << 10) + (left << 20), -1))
            for call in calls:
                try:
                    print(left, call())
                except einfold.BudgetError as error:
                    print(left, error)
    """
    lines = run(sys.executable, "-c", script).stdout
    assert lines.startswith("40 True\n" * 3) and "False" not in lines
    assert lines.endswith("200 True\n" * 3)
