"""A failure explains itself, leaves inputs and files as they were, and the next call works."""

import contextlib
import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
from installations import (
    FAKE_GPU,
    LOCKING_LIMITED,
    NATIVE,
    Installation,
    hiding,
    require_prefix,
    run,
)
from support import (
    TRANSFORM,
    KiB,
    MiB,
    assert_same,
    budget,
    environment,
    require_gpu,
    save_all,
    transform_operands,
    transformed,
)

import einfold

FAULTS = ["allocate:1", "pin:1", "pin:2", "copy:1", "copy:2", "copy:90", "launch:1", "launch:40"]


@pytest.fixture(params=FAULTS)
def failure(request, monkeypatch, nothing_kept):
    """A block in which a simulated GPU fails, and which has to raise for it."""

    @contextlib.contextmanager
    def block():
        error = einfold.BudgetError if "allocate" in request.param else einfold.SetupError
        with monkeypatch.context() as patch, pytest.raises(error, match="sim:"):
            patch.setenv("EINFOLD_SIM_FAIL", request.param)
            yield

    return block()


@pytest.mark.parametrize("devices", ["sim:1", "sim:3"], indirect=True)
def test_the_call_after_a_failure_works(devices, failure, rng):
    operands = transform_operands(rng, 32)
    expected = transformed(operands)
    with failure:
        einfold.einsum(TRANSFORM, *operands, **budget(devices, 32 * KiB))
    assert_same(einfold.einsum(TRANSFORM, *operands, **budget(devices, 32 * KiB)), expected)


def test_a_failure_leaves_an_input_file_that_was_to_be_replaced(failure, rng, tmp_path):
    operands = transform_operands(rng, 32)
    paths = save_all(tmp_path, operands)
    with failure:
        einfold.einsum(TRANSFORM, *paths, out=paths[0], **budget("sim:2", 32 * KiB))
    assert sorted(tmp_path.iterdir()) == paths
    assert_same(np.load(paths[0]), operands[0])
    einfold.einsum(TRANSFORM, *paths, out=paths[0], **budget("sim:2", 32 * KiB))
    assert_same(np.load(paths[0]), transformed(operands))


class Job:
    """Commands from files to an older output, which check that a failure changes neither."""

    def __init__(self, folder, rng):
        self.folder = folder / "data"
        self.folder.mkdir()
        self.operands = transform_operands(rng, 32)
        self.paths = save_all(self.folder, self.operands)
        self.matrix = self.operands[1] @ self.operands[1].T + np.eye(32)
        np.save(self.folder / "matrix.npy", self.matrix)
        self.out = self.folder / "out.npy"
        self.out.write_text("older")

    def _run(self, command, *words, status=0, **variables):
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        done = run(*command, *words, "-o", self.out, status=status, **variables)
        if status:
            assert {path: path.read_bytes() for path in self.folder.iterdir()} == before
        return done.stderr

    def contract(self, *flags, command=NATIVE, status=0, **variables):
        words = ["contract", TRANSFORM, *self.paths, *flags]
        message = self._run(command, *words, status=status, **variables)
        if not status:
            assert_same(np.load(self.out), transformed(self.operands))
        return message

    def cholesky(self, *flags, command=NATIVE, status=0, **variables):
        words = ["cholesky", self.folder / "matrix.npy", *flags]
        message = self._run(command, *words, status=status, **variables)
        if not status:
            np.testing.assert_allclose(np.load(self.out), np.linalg.cholesky(self.matrix), 0, 1e-11)
        return message


@pytest.fixture
def job(tmp_path, rng):
    return Job(tmp_path, rng)


@pytest.fixture(params=["contract", "cholesky"])
def either(request, job):
    return getattr(job, request.param)


def test_a_budget_above_what_is_free_is_refused_with_both_figures(either):
    flags = ["--devices", "sim:1", "--device-memory", "8000MiB"]
    assert either(*flags, status=3, EINFOLD_SIM_MEMORY=str(7850 * MiB)) == (
        "einfold: --device-memory 8000 MiB is more than sim:0 (simulated GPU) can give: "
        "7850 MiB are free.\n  Use --device-memory 7065MiB or less, or leave it out.\n"
    )


def test_a_job_that_does_not_fit_lists_its_largest_buffers(either):
    message = either("--devices", "sim:1", "--device-memory", "1k", status=3)
    least = int(re.search(r"Use --device-memory (\d+) or more", message)[1])
    listed = re.findall(r"^ +([\d.]+) (bytes|KiB)  \S.*$", message, re.MULTILINE)
    sizes = [float(number) * (KiB if unit == "KiB" else 1) for number, unit in listed]
    assert len(sizes) > 1
    assert sizes == sorted(sizes, reverse=True)
    assert least / 8 < sum(sizes) < 2 * least


def test_a_checkpoint_or_scratch_file_that_does_not_fit_names_the_intermediate(tmp_path):
    shapes = [(50000,) * 3, (50000, 60000), (50000, 60000), (50000, 60000)]
    with pytest.raises(einfold.BudgetError) as refusal:
        einfold.einsum(
            TRANSFORM,
            *(np.broadcast_to(1.0, shape) for shape in shapes),
            out=tmp_path / "out.npy",
            checkpoint=tmp_path / "checkpoint",
            devices="cpu",
        )
    assert re.search(
        r"TiB  intermediate \[. . .\] of shape \(60000, 60000, 60000\)", str(refusal.value)
    )


def test_a_failure_to_pin_is_an_error_or_else_one_warning(either):
    flags = ["--devices", "sim:1", "--threads", "1"]
    limited = {"command": [*require_prefix(LOCKING_LIMITED), *NATIVE], "EINFOLD_SIM_LOCK": "1"}
    message = either(*flags, status=4, **limited)
    for part in ("sim:0 could not pin", "mlock:", "ulimit -l), which is 4096", "-failure warn"):
        assert part in message
    message = either(*flags, "--on-pin-failure", "warn", **limited)
    assert message.count("einfold: warning: sim:0 could not pin") == 1


def test_a_failure_to_pin_is_a_python_warning_that_can_be_an_error(rng, monkeypatch, nothing_kept):
    operands = transform_operands(rng, 32)
    options = {"on_pin_failure": "warn", **budget("sim:1", 32 * KiB)}
    monkeypatch.setenv("EINFOLD_SIM_FAIL", "pin:1")
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning, match="could not pin"):
        warnings.simplefilter("error")
        einfold.einsum(TRANSFORM, *operands, **options)
    einfold.release_memory()
    monkeypatch.setenv("EINFOLD_SIM_FAIL", "pin:2")
    with pytest.warns(RuntimeWarning, match="could not pin"):
        assert_same(einfold.einsum(TRANSFORM, *operands, **options), transformed(operands))

    # The pageable memory is not kept for a call that must have pinned memory.
    monkeypatch.setenv("EINFOLD_SIM_FAIL", "pin:1")
    with pytest.raises(einfold.SetupError, match="could not pin"):
        einfold.einsum(TRANSFORM, *operands, **budget("sim:1", 32 * KiB))


def test_memory_that_is_taken_after_planning_is_named(rng, monkeypatch, nothing_kept):
    operands = transform_operands(rng, 32)
    plan = einfold.plan(TRANSFORM, *operands, **budget("sim:1", 64 * KiB))
    out = np.full((32,) * 3, 7.0)
    with monkeypatch.context() as patch, pytest.raises(einfold.BudgetError) as refusal:
        patch.setenv("EINFOLD_SIM_MEMORY", str(20 * KiB))
        plan(*operands, out=out)
    assert "20 KiB are free. Something else took memory" in str(refusal.value)
    assert refusal.value.needed > refusal.value.available == 20 * KiB
    assert (out == 7).all()
    assert_same(plan(*operands), transformed(operands))


@pytest.mark.slow
def test_host_memory_that_is_taken_after_planning_is_named():
    script = """if True:
        import resource, numpy as np, einfold
        a = np.broadcast_to(1.0, (4000, 8))
        plan = einfold.plan("ia,ja,ib,jb->", a, a, a, a, optimize=[(0, 1)] * 3, devices="cpu",
                            max_intermediate=2**30)
        assert plan.report["peak_host_bytes"] > 100 << 20, plan
        mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        before = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (60 << 20), before[1]))
        try:
            plan(a, a, a, a)
        except einfold.BudgetError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_AS, before)
        assert plan(a, a, a, a) == 4000**2 * 64
    """
    message = run(sys.executable, "-c", script).stdout
    assert re.search(r"the host could not allocate .* MiB are free.*\n.*host_memory", message)


@pytest.mark.parametrize("damage", ["missing", "text", "cut short", "another library"])
def test_a_damaged_plugin_is_named(job, tmp_path, damage):
    installation = Installation(tmp_path)
    whole = (installation.plugins / "sim.so").read_bytes()
    content, reason = {
        "missing": (None, "is missing"),
        "text": (b"no library" * 99, "invalid ELF header"),
        "cut short": (whole[: len(whole) // 2], "the file is cut short"),
        "another library": (whole.replace(b"device_plugin", b"devize_plugin"), "not from this"),
    }[damage]
    installation.replace("sim", content)
    message = job.contract("--devices", "sim:1", command=[installation.command], status=4)
    assert reason in message
    assert str(installation.plugins / "sim.so") in message
    assert job.contract("--devices", "cpu", command=[installation.command]) == ""


@pytest.mark.slow
@pytest.mark.parametrize("card", ["fake", "real gpu"])
def test_auto_warns_once_of_a_card_that_it_cannot_use(either, tmp_path, card):
    installation = Installation(tmp_path)
    installation.replace("cuda", b"no library" * 99)
    prefix = require_prefix(FAKE_GPU) if card == "fake" else require_gpu() or ()
    options = {"command": [*prefix, installation.command], "CUDA_VISIBLE_DEVICES": "0"}
    message = either("--device-memory", "1m", **options)
    assert message.count("warning") == 1
    assert re.search(r"has a GPU \(.+\), but the CPU does the work.*cuda.so: invalid ELF", message)
    assert either("--devices", "cpu", **options) == ""
    assert either("--device-memory", "1m", **options | {"CUDA_VISIBLE_DEVICES": ""}) == ""


def test_cuda_contracts_without_cusolver_and_names_it(job, tmp_path):
    require_gpu()
    hidden = hiding("cusolver", tmp_path)
    assert job.contract("--devices", "cuda", **hidden) == ""
    job.matrix = np.eye(700)
    np.save(job.folder / "matrix.npy", job.matrix)
    message = job.cholesky("--devices", "cuda", status=4, **hidden)
    assert re.search(r"cuSOLVER .* did not load: .*/hidden/libcusolver.so.\d+: file too", message)
    assert f"Searched: {tmp_path / 'hidden'}" in message


# Leaves that many bytes of the GPU's memory, until its input ends.
HOG = """if True:
    import ctypes, sys
    cuda = ctypes.CDLL("libcuda.so.1")
    context, address = ctypes.c_void_p(), ctypes.c_uint64()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    assert not cuda.cuCtxSetCurrent(context)
    for step in (1 << 30, 2 << 20):
        while not cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
            if free.value < int(sys.argv[1]) + step:
                break
            if cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(step)):
                break
    print("taken", flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def another_process_leaving(size):
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("it would take the GPU from the tests that run beside it")
    words = [sys.executable, "-c", HOG, str(size)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as hog:
        assert hog.stdout.readline() == b"taken\n"
        yield


@pytest.mark.slow
def test_cuda_memory_that_another_process_takes_is_named(job, nothing_kept):
    require_gpu()
    a = np.ones((6000, 6000), np.float32)
    plan = einfold.plan("ij,jk", a, a, devices="cuda:0")
    with another_process_leaving(20 * MiB):
        with pytest.raises(einfold.BudgetError, match=r"cuda:0 .* could not allocate") as refusal:
            plan(a, a)
        assert refusal.value.available < 32 * MiB
        assert "something else has taken memory" in job.contract("--devices", "cuda:0", status=3)
        message = job.contract("--device-memory", "1m", CUDA_VISIBLE_DEVICES="0")
        assert "the CPU does the work, since cuda:0 is not usable" in message
    assert (plan(a, a) == 6000).all()


@pytest.mark.slow
def test_cuda_libraries_that_find_no_memory_of_their_own_say_so():
    require_gpu()
    script = """if True:
        import numpy as np, einfold
        a = np.eye(700)
        einfold.einsum("ij,ij", a, a, devices="cuda:0")
        print(flush=True), input()
        try:
            einfold.linalg.cholesky(a, devices="cuda:0", device_memory="100%")
        except einfold.BudgetError as error:
            print(repr(error), flush=True)
        else:
            print("it ran", flush=True)
        input()
        assert (einfold.linalg.cholesky(a, devices="cuda:0") == a).all()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", script], env=environment(), **pipes) as child:
        child.stdout.readline()
        with another_process_leaving(0):
            child.stdin.write("\n")
            message = child.stdout.readline()
        child.stdin.write("\n")
    assert "something else has taken memory" in message
    assert child.returncode == 0
