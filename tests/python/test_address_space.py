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


@pytest.mark.parametrize(("order", "limit"), [(2200, 150), (600, 64), (600, 260)])
def test_the_command_contracts_in_little_address_space(rng, tmp_path, order, limit):
    a = integers(rng, (order, order))
    np.save(tmp_path / "a.npy", a)
    done = subprocess.run(
        [PROGRAM, *"contract ij,jk a.npy a.npy -o out.npy --devices cpu --threads 4".split()],
        cwd=tmp_path,
        env=environment(OPENBLAS_NUM_THREADS="8"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit * MiB,) * 2),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert_same(np.load(tmp_path / "out.npy")[::97], a[::97] @ a)


@pytest.mark.parametrize("limit", LIMITS)
def test_factorizations_run_or_are_refused(limit):
    script = f"""if True:
        import re, resource, numpy as np, einfold
        a = np.eye(600) * 4
        calls = [lambda: einfold.linalg.cholesky(a, threads=8, devices="cpu")[-1, -1] == 2,
                 lambda: einfold.linalg.inv([a[:99, :99]] * 8, threads=8, devices="cpu").max() == 0.25,
                 lambda: einfold.einsum("ij,jk", a, a, threads=8, devices="cpu").max() == 16]
        for left in (40, 100, 24, 70, 130, 200, 500):
            used = int(re.search(r"{LIMITS[limit]}:\\s*(\\d+)", open("/proc/self/status").read())[1])
            resource.setrlimit(resource.{limit}, ((used << 10) + (left << 20), -1))
            for call in calls:
                try:
                    print(left, call())
                except einfold.BudgetError as error:
                    print(left, error)
    """
    lines = run(sys.executable, "-c", script).stdout
    assert lines.startswith("40 OpenBLAS needs 96 MiB of address space")
    assert "40 True" in lines and "False" not in lines
    assert lines.endswith("200 True\n" * 3 + "500 True\n" * 3)
