"""What contractions, factorizations and arrays share: memory, threads, files and reports."""

import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
from support import KiB, MiB, assert_same, budget, environment, integers

import einfold
import einfold.numpy as enp
from einfold import kernels, linalg

PRELUDE = """
import os, re, sys, threading
import numpy as np
import einfold, einfold.numpy as enp

def resident(key="VmRSS"):
    return 1024 * int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

def growth_of(work):
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # the peak starts again from here
    before = resident()
    work()
    return resident("VmHWM") - before
"""


def printed_by(program, *arguments, **variables):
    """In a process of its own, so that its memory is its own and a crash fails only this test."""
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(program), *map(str, arguments)],
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_memory_may_be_released_while_another_thread_uses_arrays():
    program = """
        over = threading.Event()
        def release():
            while not over.is_set():
                einfold.release_memory()
        threading.Thread(target=release, daemon=True).start()
        with einfold.options(devices="sim:1"):
            print(sum(float((enp.full(100, i) + 1.0).sum()) == 100 * (i + 1) for i in range(500)))
        over.set()
    """
    assert printed_by(program) == ["500"]


def test_a_dropped_array_does_not_block_other_work(rng, monkeypatch, nothing_kept):
    monkeypatch.setenv("EINFOLD_SIM_MEMORY", str(256 * MiB))
    a = integers(rng, (300, 300))
    for work in (lambda: einfold.einsum("ij,jk", a, a), lambda: linalg.solve(np.eye(300), a @ a)):
        with einfold.options(devices="sim:1", device_memory=200 * MiB):
            assert float(enp.ones(20_000_000).copy()[-1]) == 1
            assert_same(work(), a @ a)


def test_arrays_under_ever_new_budgets_take_no_more_memory():
    program = """
        def rounds():
            for i in range(60):
                with einfold.options(host_memory=2**26 + i):
                    x = enp.ones(2**20)
                    assert float(x.sum()) == 2**20
        print(growth_of(rounds))
    """
    assert int(printed_by(program)[0]) < 32 * MiB


class Paused:
    """A thread in the middle of a pass that reads `source` and writes `target`."""

    def __init__(self):
        self.source, self.target = enp.ones(4), enp.zeros(4)
        self._begun, self._may_end = threading.Event(), threading.Event()
        operands = kernels.read(self.source), kernels.write(self.target)
        self._thread = threading.Thread(target=kernels.launch, args=(self._kernel, *operands))

    def _kernel(self, tile, source, target):
        self._begun.set()
        self._may_end.wait(60)
        target[...] = 7 * source

    def __enter__(self):
        self._thread.start()
        assert self._begun.wait(60)
        return self

    def __exit__(self, *_):
        assert self._thread.is_alive()
        self._may_end.set()
        self._thread.join()


def test_a_small_sum_does_not_wait_for_another_threads_work():
    with Paused() as other:
        later = other.target + 1
        assert float(enp.arange(5.0).sum()) == 10
        assert float(other.source.sum()) == 4
    assert float(later.sum()) == 32


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_another_threads_work_goes_on():
    with Paused() as other:
        if (child := os.fork()) == 0:
            status = 1
            try:
                assert float((other.source + enp.ones(4)).sum()) == 8
                with pytest.raises(ValueError, match="when the process forked"):
                    float(other.target.sum())
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
    assert float(other.target.sum()) == 28


@pytest.mark.parametrize("devices", ["cpu", "sim:1"])
def test_a_child_may_be_forked_at_any_moment(devices):
    program = """
        import signal
        def work():
            with einfold.options(devices=sys.argv[1]):
                x = enp.ones((300, 300))
                return float((enp.exp(x - 1) @ x).sum()) == 300**3
        def loop():
            while True:
                work()
        work()
        threading.Thread(target=loop, daemon=True).start()
        for _ in range(200):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                os._exit(0 if work() else 1)
            print(os.waitpid(child, 0)[1], flush=True)
        os._exit(0)
    """
    assert printed_by(program, devices) == ["0"] * 200


@pytest.mark.slow
@pytest.mark.parametrize(
    "work",
    [
        "einfold.decompose('ij->ix,xj', path, method='randomized', max_extent=4, iterations=1)",
        "x = enp.load(path, mmap_mode='r'); np.asarray(x[:, :200].T @ x[:, :200])",
        "x = enp.load(path); np.asarray(enp.linalg.qr(x[:, :100], mode='r'))",
    ],
)
def test_a_file_of_191_mib_is_worked_on_within_16(work, tmp_path, rng):
    np.save(tmp_path / "large.npy", rng.random((25000, 1000)))
    np.save(tmp_path / "small.npy", rng.random((1000, 1000)))
    program = f"""
        def work(path):
            with einfold.options(devices="cpu", host_memory="16MiB", threads=2):
                {work}
        work(sys.argv[1] + "/small.npy")  # loads the code, and fills the buffers of BLAS
        einfold.release_memory()
        print(growth_of(lambda: work(sys.argv[1] + "/large.npy")))
    """
    assert int(printed_by(program, tmp_path)[0]) <= 20 * MiB


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_an_array_whose_file_was_shortened_is_an_error(mode, tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones((300, 300)))
    x = enp.load(path, mmap_mode=mode)
    os.truncate(path, 4096)
    with pytest.raises(einfold.SetupError, match="shrank"):
        x @ x


def test_so_is_one_whose_file_is_shortened_during_a_product(tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones((300, 300)))
    program = """
        import logging
        class Shorten(logging.Handler):
            def emit(self, record):  # the plan is logged between the checks and the work
                os.truncate(sys.argv[1], 4096)
        x = enp.load(sys.argv[1], mmap_mode="r")
        logging.getLogger("einfold").addHandler(Shorten())
        logging.getLogger("einfold").setLevel("INFO")
        try:
            x @ x
        except einfold.SetupError as error:
            print("while it was read" in str(error))
    """
    assert printed_by(program, path, EINFOLD_LOG="info") == ["True"]


@pytest.mark.parametrize("devices", ["cpu", "sim:2"])
@pytest.mark.parametrize("method", ["svd", "randomized"])
def test_the_tensors_between_the_steps_of_decompose_spill(devices, method, rng, tmp_path):
    low_rank = np.einsum("ikx,xj->ijk", rng.random((60, 50, 3)), rng.random((3, 40)))
    options = budget(devices, 256 * KiB) | {"host_memory": 256 * KiB, "scratch": tmp_path}
    u, s, v = einfold.decompose("ijk->ikx,xj", low_rank, method=method, max_extent=3, **options)
    report = einfold.last_report()
    np.testing.assert_allclose(np.einsum("ikx,x,xj->ijk", u, s, v), low_rank, atol=1e-11)
    assert report["peak_host_bytes"] <= 256 * KiB < report["scratch_bytes"]
    assert not list(tmp_path.iterdir())


OPERATIONS = {
    "einsum": lambda a: einfold.einsum("ij,jk", a, a),
    "eigh": linalg.eigh,
    "solve": lambda a: linalg.solve(a, a),
    "decompose": lambda a: einfold.decompose("ij->ix,xj", a, max_extent=2),
    "formula": lambda a: float(enp.exp(enp.asarray(a)).sum()),
    "product of arrays": lambda a: np.asarray(enp.asarray(a) @ enp.asarray(a)),
}


@pytest.mark.parametrize("devices", ["cpu", "sim:2"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_report_has_an_estimate_that_grows_with_the_work(operation, devices, rng):
    estimates = []
    for order in (10, 200):
        with einfold.options(devices=devices):
            OPERATIONS[operation](rng.random((order, order)))
        estimates.append(einfold.last_report()["estimated_seconds"])
    assert 0 < estimates[0] < estimates[1] < 10


def test_dry_runs_have_estimates_too():
    for dry_run in (
        lambda n: linalg.dry_run("eigh", (n, n)),
        lambda n: linalg.dry_run("cholesky", (n, n), ranks=4),
        lambda n: einfold.decompose("ij->ix,xj", (n, n)),
    ):
        small, large = dry_run(100), dry_run(1000)
        assert 0 < 20 * small.report["estimated_seconds"] < large.report["estimated_seconds"]
        assert "estimated time" in str(large)
