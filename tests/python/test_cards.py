"""Cards and vendors' libraries that are not at hand: refused sizes, and slow float64."""

import json
import subprocess
import sys
from pathlib import Path

import matrices
import numpy as np
import pytest
from matrices import general, hermitian, methods, normal
from support import GiB, MiB, environment, require_gpu

import einfold
from einfold import linalg

N = 96
SIM = {"devices": "sim:1", "device_memory": 8 * MiB}


@pytest.fixture
def refuse(monkeypatch):
    def ask(moment, routines, elements):
        rules = ",".join(f"{moment}:{routine}:{elements}" for routine in routines)
        monkeypatch.setenv("EINFOLD_SIM_REFUSE", rules)

    return ask


def refusals():
    return [method for method in methods() if method.endswith("refused by the vendor")]


@pytest.mark.parametrize("moment", ["query", "launch"])
@pytest.mark.parametrize("devices", ["sim:1", "sim:2"])
def test_a_refused_eigh_takes_the_streamed_route(rng, refuse, moment, devices):
    a = hermitian(rng, "random", N)
    options = SIM | {"devices": devices}
    linalg.eigh(a, **options)  # a plan from before the refusal must not stand in the way
    assert methods() == ["divide and conquer"]
    refuse(moment, ["eigh"], 1000)
    w, v = linalg.eigh(a, **options)
    assert methods() == ["two-stage eigh", f"eigh of {N}x{N} float64, refused by the vendor"]
    np.testing.assert_allclose(v * w @ v.T, a, atol=1e-12)


@pytest.mark.parametrize("moment", ["query", "launch"])
@pytest.mark.parametrize(
    ("name", "routines", "streamed"),
    [
        ("cholesky", ["potrf"], "streamed Cholesky"),
        ("inv", ["getrf"], "streamed LU"),
        ("qr", ["geqrf"], "streamed Householder QR"),
        ("svdvals", ["fast svd", "safe svd"], "two-stage SVD"),
    ],
)
def test_any_refused_routine_works_in_smaller_blocks(rng, refuse, moment, name, routines, streamed):
    a = normal(rng, (150, 150))
    a = a @ a.T / 150 + np.eye(150)
    refuse(moment, routines, 150 * 50)
    found, expected = getattr(linalg, name)(a, **SIM), getattr(np.linalg, name)(a)
    assert streamed in methods()
    assert refusals()
    np.testing.assert_allclose(np.abs(found), np.abs(expected), atol=1e-11)


def test_a_refused_product_inside_a_factorization_is_cut_up_too(rng, refuse):
    a, b = general(rng, "random", (150, 150)), normal(rng, (150, 150))
    refuse("launch", ["trsm", "getrs"], 150 * 50)
    np.testing.assert_allclose(a @ linalg.solve(a, b, **SIM), b, atol=1e-9)
    assert refusals()


def test_a_refused_batch_goes_in_parts(rng, refuse):
    a = np.stack([hermitian(rng, "random", 70) for _ in range(8)])
    refuse("query", ["eigh"], 3 * 70 * 70)
    matrices.check_eigh(a, **SIM)
    assert methods()[0] == "divide and conquer"
    assert refusals()


def test_a_dry_run_foresees_a_refused_query(refuse, monkeypatch):
    refuse("query", ["eigh"], 25000**2)
    options = {"devices": "sim:1", "device_memory": 80 * GiB, "dtype": "complex64"}
    monkeypatch.setenv("EINFOLD_GPU_POSE", "turing")  # where the vendor's routine is preferred
    planned = linalg.dry_run("eigh", (26000, 26000), **options).report["methods"]
    assert "two-stage eigh" in planned
    assert "eigh of 26000x26000 complex64, refused by the vendor" in planned


@pytest.mark.parametrize("moment", ["query", "launch"])
def test_a_routine_that_takes_no_size_is_no_matter_of_budgets(rng, refuse, moment):
    refuse(moment, ["potrf"], 0)
    with pytest.raises(einfold.SetupError, match=r"no route .* EINFOLD_SIM_REFUSE"):
        linalg.cholesky(hermitian(rng, "random", N, definite=True), **SIM)


def test_an_overwritten_operand_is_not_factored_twice(rng, refuse):
    a = hermitian(rng, "random", N, definite=True)
    refuse("launch", ["potrf"], 1000)
    with pytest.raises(einfold.SetupError, match="partly overwritten"):
        linalg.cholesky(a, out=a, overwrite=True, **SIM)


def as_turing(program):
    done = subprocess.run(
        [sys.executable, *program],
        env=environment(EINFOLD_GPU_POSE="turing"),
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def planned_for_turing(words):
    return json.loads(as_turing(["-m", "einfold", *words.split(), "--devices", "sim:1", "--json"]))


def test_single_precision_eigh_stays_single_where_float64_is_slow():
    single, double = (
        planned_for_turing(
            f"eigh --dry-run --shapes 40000x40000 --device-memory 8g --dtype {dtype}"
        )
        for dtype in ("float32", "float64")
    )
    assert "eigenvectors in single precision" in single["methods"]
    assert "eigenvectors in single precision" not in double["methods"]
    # In double precision, one stage alone would take this long.
    assert single["estimated_seconds"] < 2 * 40000**3 / (11e12 / 32)


def test_a_slow_float64_product_leaves_room_for_its_emulation(monkeypatch):
    def peak(budget):
        words = f"plan ij,jk->ik --shapes 4096x4096 4096x4096 --device-memory {budget}"
        return planned_for_turing(words)["peak_device_bytes"]

    ample, tight = peak(8 * GiB), peak(300 * MiB)
    monkeypatch.setenv("EINFOLD_GPU_PORTABLE", "1")  # which has no cuBLAS
    assert 200 * MiB < ample - peak(8 * GiB) <= 512 * MiB
    assert tight <= 300 * MiB


ON_A_GPU = """
import matrices, numpy as np, einfold
rng = np.random.default_rng(0)
for dtype in matrices.FLOATS:
    a = matrices.hermitian(rng, "random", 3001, dtype)
    matrices.check_eigh(a, devices="cuda", device_memory=3 * a.nbytes)
    assert "two-stage eigh" in matrices.methods()
    is_single = np.finfo(dtype).bits == 32
    assert ("eigenvectors in single precision" in matrices.methods()) == is_single
for dtype in (np.float64, np.complex128):
    a, b = (matrices.normal(rng, (2, rows, 4500), dtype) for rows in (2500, 1100))
    a[0, 0, 0], a[1, 1, 1] = np.inf, 1e200
    found = einfold.einsum("bik,bjk->bij", a, b, devices="cuda")
    with np.errstate(invalid="ignore"):
        expected = a @ b.transpose(0, 2, 1)
    finite = np.isfinite(expected)
    assert (np.isfinite(found) == finite).all()
    np.testing.assert_allclose(found[finite], expected[finite], rtol=1e-12, atol=1e-11)
"""


@pytest.mark.slow
def test_a_gpu_that_poses_as_turing_is_right(monkeypatch):
    require_gpu()
    monkeypatch.setenv("CUBLAS_EMULATION_STRATEGY", "eager")
    as_turing(["-c", ON_A_GPU])
    as_turing(["-m", "pytest", "-qxk", "cuda", "test_types.py", "test_linalg_small.py"])


@pytest.mark.slow
def test_a_second_gpu_leaves_the_callers_device_alone():
    require_gpu()
    program = """
import ctypes, numpy as np, einfold
driver, number = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
driver.cuInit(0), driver.cuDeviceGetCount(ctypes.byref(number))
if number.value > 1:
    einfold.einsum("ij,jk", np.eye(2000), np.eye(2000), devices="cuda:1")
    number.value = 0
    driver.cuCtxGetDevice(ctypes.byref(number))
    print("current", number.value)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True)
    if not printed:
        pytest.skip("needs two GPUs")
    assert printed == "current 0\n"
