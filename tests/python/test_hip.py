"""The hip plug-in as far as it goes without an AMD GPU, and its kernels on other GPUs."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import environment, require_gpu, run_command

import einfold

PLUGIN = Path(einfold.__file__).parent / "lib" / "einfold" / "hip.so"


@pytest.fixture
def plugin():
    if not PLUGIN.exists():
        pytest.skip("the hip plug-in is not built")


def run_portable(*words):
    done = subprocess.run(
        [sys.executable, *map(str, words)],
        env=environment(EINFOLD_GPU_PORTABLE="1"),
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has AMD's driver")
@pytest.mark.parametrize("devices", ["hip", "hip:0,1"])
def test_the_plugin_loads_and_finds_no_device(plugin, devices):
    with pytest.raises(einfold.SetupError, match=r"names hip.*No AMD GPU is visible"):
        einfold.einsum("i,i", np.ones(2), np.ones(2), devices=devices)


def test_the_plugin_holds_code_for_amd_and_needs_no_blas(plugin):
    image = PLUGIN.read_bytes()
    assert b"amdgcn-amd-amdhsa--gfx" in image
    # As a dependency, or as a routine to be looked up. The doctor knows the libraries' bare names.
    for name in (b"blas.so", b"rocblas_", b"hipblasCreate", b"cublasCreate"):
        assert name not in image


STAND_IN = """
int hipGetDeviceCount(int* count) { *count = 0; return 0; }
int hipRuntimeGetVersion(int* version) { *version = 99 * 10000000; return 0; }
"""

WITH_A_FRAMEWORK = """
import ctypes, sys, einfold
ctypes.CDLL(sys.argv[1])
try:
    einfold.einsum("i,i", [1.0], [1.0], devices="hip")
except einfold.SetupError as error:
    print(error)
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libamdhip64" in line})
"""


def test_the_runtime_that_a_framework_has_loaded_is_the_only_one(plugin, tmp_path):
    names = re.findall(r"U (_*hip\w+)", subprocess.check_output(["nm", "-Du", PLUGIN], text=True))
    others = "".join(
        f"int {name}() {{ return 0; }}\n" for name in names if f"{name}(" not in STAND_IN
    )
    bundled = tmp_path / "libamdhip64.so"  # as in torch/lib
    compile_it = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", bundled]
    subprocess.run(compile_it, input=STAND_IN + others, text=True, check=True)
    run = [sys.executable, "-c", WITH_A_FRAMEWORK, bundled]
    printed = subprocess.check_output(run, env=environment(), text=True)
    assert "has loaded HIP 99" in printed
    assert printed.splitlines()[-1] == str(bundled)


def test_a_plan_for_an_absent_amd_gpu_keeps_its_budget():
    plan = einfold.plan("ij,jk", *[(40000, 40000)] * 2, devices="hip:0,1", device_memory="4GiB")
    assert plan.report["devices"] == ["hip:0", "hip:1"]
    assert plan.report["peak_device_bytes"] <= 4 * 2**30
    words = "eigh --dry-run --shapes 1000x1000 --devices hip --json"
    assert "two-stage eigh" in run_command(*words.split()).stdout


@pytest.mark.slow
def test_the_drivers_do_without_a_vendors_solver():
    run_portable("portable_factors.py", "sim:2", 257, 40)


@pytest.mark.slow
def test_portable_factorizations_on_a_gpu():
    require_gpu()
    sizes = [1, 15, 16, 17, 31, 32, 33, 63, 65, 129, 200, 256, 257, 300, 513, 700]
    run_portable("portable_factors.py", "cuda", *sizes)


@pytest.mark.slow
def test_portable_contractions_on_a_gpu():
    require_gpu()
    run_portable("-m", "pytest", "-qk", "cuda", "test_types.py", "test_random.py")
