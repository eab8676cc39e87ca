"""Cray's MPI, MPI's standard ABI, levels of thread support, and the shell of `srun --pty`."""

import ctypes
import os
import pty
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, environment, integers, run_command

import einfold
from ranks import launch, launcher, run_on_ranks, shard_of

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def cray(tmp_path_factory):
    """The variables of a task of srun, on a stand-in for the module cray-mpich."""
    launcher(1, "mpich")
    root = tmp_path_factory.mktemp("cray")

    def build(name, *words):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        source = Path(__file__).with_name("cray_mpi.c")
        subprocess.run(["cc", "-shared", "-fPIC", source, "-o", root / name, *words], check=True)

    mpich = ["-Wl,--no-as-needed", "-l:libmpich.so.12"]
    build("ofi/gnu/lib/libmpi_gnu_123.so.12", '-DCOMPILER="gnu"', *mpich)
    for compiler in ("aocc", "nvidia"):
        build(f"lib64/libmpi_{compiler}.so.12", f'-DCOMPILER="{compiler}"', *mpich)
    for kind in ("cuda", "hsa"):
        build(f"gtl/lib/libmpi_gtl_{kind}.so", f'-DTRANSPORT="{kind}"')
    return {
        "PALS_RANKID": "0",
        "CRAY_MPICH_DIR": str(root / "ofi/gnu"),
        "CRAY_MPICH_ROOTDIR": str(root),
        "CRAY_LD_LIBRARY_PATH": str(root / "lib64"),
    }


def joined_mpi(variables):
    program = "import ctypes, einfold; einfold.Ranks(); text = ctypes.create_string_buffer(8192)"
    program += "; ctypes.CDLL(None).MPI_Get_library_version(text, (ctypes.c_int * 1)())"
    program += "; print(text.value.decode())"
    return launch(1, [sys.executable, "-c", program], prefix=[], **variables).stdout


def test_the_library_of_crays_prgenv_is_found(cray):
    assert "(gnu with nothing)" in joined_mpi(cray)
    elsewhere = {"CRAY_MPICH_DIR": "", "PE_ENV": "NVHPC"}
    assert "(nvidia with nothing)" in joined_mpi(cray | elsewhere)


def test_crays_gpu_transport_is_loaded_before_mpi_starts(cray):
    variables = cray | {"MPICH_GPU_SUPPORT_ENABLED": "1"}
    assert "(gnu with cuda)" in joined_mpi(variables | {"CRAY_ACCEL_TARGET": "nvidia80"})
    assert "(gnu with hsa)" in joined_mpi(variables | {"CRAY_ACCEL_TARGET": "amd_gfx90a"})
    words = ["plan", "i->", "--shapes", 9, "--comm", "world"]
    done = run_command(*words, status=4, **variables | {"CRAY_MPICH_ROOTDIR": "/absent"})
    assert "/absent/gtl/lib/libmpi_gtl_cuda.so" in done.stderr
    assert "MPICH_GPU_SUPPORT_ENABLED=0" in done.stderr


@pytest.fixture(scope="module")
def mpich5():
    folder = ROOT / "build/mpich5"
    if not (folder / "lib/libmpi_abi.so.1").exists():
        pytest.skip("needs MPICH 5: run `make build/mpich5/ready`")
    return folder


def each_standard_communicator(path):
    mpi, comm, rank = ctypes.CDLL(path), ctypes.c_void_p(), einfold.Ranks().rank
    world = ctypes.c_void_p(0x101)
    a = integers(np.random.default_rng(0), (30, 30), largest=11)
    for dtype in "? i1 i2 i4 i8 f4 f8".split():  # noqa: SIM905
        typed = a.astype(dtype)
        found = einfold.einsum("ij,ik", shard_of(typed), typed, out=np.empty_like(typed))
        assert_same(found, np.einsum("ij,ik", typed, typed))
    for color, size in ((0, 2), (rank, 1)):
        assert mpi.MPI_Comm_split(world, color, 0, ctypes.byref(comm)) == 0
        assert_same(einfold.einsum("ij,jk", a, a, comm=mpi.MPI_Comm_toint(comm)), a @ a)
        assert einfold.last_report()["ranks"] == size
        assert mpi.MPI_Comm_free(ctypes.byref(comm)) == 0
    with pytest.raises(ValueError, match="MPI_COMM_NULL"):
        einfold.einsum("ij,jk", a, a, comm=mpi.MPI_Comm_toint(comm))


@pytest.mark.parametrize("plugin", ["shipped", "built"])
def test_the_standard_abi(mpich5, plugin, tmp_path):
    library = mpich5 / "lib/libmpi_abi.so.1"
    variables = {"EINFOLD_MPI_LIBRARY": str(library)}
    if plugin == "built":
        run_command("build-mpi", "--mpicc", mpich5 / "bin/mpicc_abi", "-o", tmp_path / "site.so")
        variables = {"EINFOLD_MPI_PLUGIN": str(tmp_path / "site.so")}
    prefix = [mpich5 / "bin/mpiexec", "-n", "2"]
    run_on_ranks(2, each_standard_communicator, library, prefix=prefix, **variables)


def test_the_header_of_the_standard_abi_agrees_with_mpichs(mpich5, tmp_path):
    own = ROOT / "plugins/mpi/standard_abi"
    lines = (own / "mpi.h").read_text().splitlines()
    names = [line.split()[1] for line in lines if line.startswith("#define MPI_")]
    prints = "".join(f'printf("{name} %ld\\n", (long){name});' for name in names)
    (tmp_path / "a.c").write_text(f"#include <stdio.h>\n#include <mpi.h>\nint main() {{{prints}}}")

    def values(*flags):
        subprocess.run(["cc", *flags, tmp_path / "a.c", "-o", tmp_path / "a"], check=True)
        return subprocess.check_output([tmp_path / "a"], text=True).splitlines()

    assert len(names) > 20
    assert values("-I", own) == values("-I", mpich5 / "include", "-DMPI_ABI")


def use_from_two_threads(level):
    import mpi4py

    mpi4py.rc.thread_level = level
    from mpi4py import MPI

    def call():
        return einfold.einsum("i,i", [1, 2], [3, 4], comm=MPI.COMM_WORLD)

    plan = einfold.plan("i,i", np.ones(2), np.ones(2), comm=MPI.COMM_WORLD)
    with ThreadPoolExecutor(1) as other:
        for work in (call, lambda: plan(np.ones(2), np.full(2, 5.5))):
            if level == "serialized":
                assert other.submit(work).result() == 11
                continue
            with pytest.raises(einfold.SetupError, match=f"MPI_THREAD_{level.upper()}, so only"):
                other.submit(work).result()
            assert work() == 11
        if level != "serialized":
            return
        unused = [MPI.COMM_WORLD.Dup()]

        class Store:
            """Is read while this thread is in a call."""

            shape, dtype = (2, 2), np.dtype(float)

            def __getitem__(self, index):
                if unused:
                    other.submit(einfold.einsum, "i->", [1], comm=unused.pop()).result()
                return np.eye(2)[index]

        einfold.linalg.cholesky(Store(), comm=MPI.COMM_WORLD)


@pytest.mark.parametrize("level", ["single", "funneled", "serialized"])
def test_the_level_of_thread_support_is_heeded(level):
    pytest.importorskip("mpi4py")
    source = f"import test_mpi_libraries as tests; tests.use_from_two_threads({level!r})"
    done = launch(2, [sys.executable, "-c", source], MPI4PY_MPIABI="openmpi", timeout=60)
    assert done.stderr.count("for MPI_THREAD_FUNNELED or more") == (level == "single")
    assert ("for MPI_THREAD_MULTIPLE" in done.stderr) == (level == "serialized")


STEP = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "4"}
STEP |= {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_PTY_PORT": "41234"}
SUM = shlex.join([sys.executable, "-c", "import einfold.numpy as np; print(np.ones(7).sum())"])


def first_task(command, has_terminal):
    """The output of task 0 of a step, started as slurmstepd does it."""
    manager, terminal = pty.openpty()
    words = ["sh", "-c", f"export SLURM_TASK_PID=$$; exec {command} 2>&1"]
    try:
        return subprocess.run(
            ["setsid", "--wait", *(["--ctty"] if has_terminal else []), *words],
            env=environment(**STEP, EINFOLD_MPI_LIBRARY="/absent/libmpi.so"),
            stdin=terminal if has_terminal else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            timeout=60,
        ).stdout
    finally:
        os.close(manager)
        os.close(terminal)


def test_the_shell_of_srun_is_no_job_but_its_steps_are():
    for line in (f"{SUM}; true", f"echo $({SUM})"):
        assert first_task(f"bash --norc -ic {shlex.quote(line)}", True).split()[-1] == "7.0"
    script = f"bash -c {shlex.quote(f'{SUM}; true')}"
    for command, has_terminal in ((SUM, False), (SUM, True), (script, True)):
        assert "the MPI library that goes with srun" in first_task(command, has_terminal)
