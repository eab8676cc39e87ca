"""What goes wrong on ranks. Functions whose names start with `each_` run on every rank."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import opt_einsum
import pytest
from networks import lattice
from support import (
    COMMAND,
    TRANSFORM,
    KiB,
    assert_same,
    integers,
    run_command,
    save_all,
    transformed,
)

import einfold
from ranks import (
    command_on_ranks,
    launch,
    launcher,
    program_for,
    rank_environment,
    run_on_ranks,
    shard_of,
)

pytestmark = pytest.mark.slow

FIXTURE = Path(__file__).parent / "fixtures" / "rank_checkpoint_v1"
PATIENCE = 60  # seconds, after which a test fails instead of hanging


def endless_job():
    subscripts, shapes = lattice(8, 8, extent=4)
    options = {"max_intermediate": 4**5, "search_trials": 0, "comm": "world"}
    return [subscripts, *(np.ones(shape) for shape in shapes)], options


def each_failure_of_rank_2(folder):
    is_odd = einfold.Ranks().rank == 2
    a = integers(np.random.default_rng(0), (96, 96))
    np.save(out := f"{folder}/{einfold.Ranks().rank}.npy", a)

    def fails(kind, text, *arguments, fault="", **options):
        os.environ["EINFOLD_SIM_FAIL"] = fault if is_odd else ""
        with pytest.raises(kind, match=text) as caught:
            einfold.einsum(*arguments, **({"comm": "world"} | options))
        os.environ["EINFOLD_SIM_FAIL"] = ""
        texts = einfold.Shard(np.array([hash(tuple(map(ord, str(caught.value))))])).gather()
        assert len(set(texts)) == 1
        assert_same(einfold.einsum("ij,jk", shard_of(a), a).gather(), a @ a)

    fails(
        ValueError,
        r"rank 2 has operand 1 .*\(96, 95\), but rank 0",
        "ij,jk",
        a,
        a[:, : 96 - is_odd],
    )
    fails(ValueError, "rank 2 has operand 0 of int8", "ij", a.astype(np.int8) if is_odd else a)
    fails(ValueError, "rank 2 has the subscripts ji", "ji" if is_odd else "ij", a)
    fails(TypeError, "rank 2 of 4 .*not supported", "ij", a.astype(object) if is_odd else a)
    fails(ValueError, "rank 2 of 4 .*no option", "ij", a, **({"thread": 1} if is_odd else {}))
    fails(ValueError, "rank 2 of 4 .*absent.npy", "ij", f"{folder}/absent.npy" if is_odd else out)
    fails(ValueError, "^the subscripts describe", "ij,jk", a)
    rows = einfold.Shard(a[:24], shape=a.shape, origin=(24 * einfold.Ranks().rank - is_odd, 0))
    fails(ValueError, "rank 2 of 4 .*overlaps that of rank 1", "ij", rows)
    tiny = {"devices": "sim:4", "device_memory": 32 * KiB, "host_memory": 512 * KiB}
    before = Path(f"{folder}/0.npy").read_bytes()
    for fault in ("allocate:1", "pin:1", "copy:9", "launch:2"):
        einfold.release_memory()
        kinds = einfold.BudgetError, einfold.SetupError
        blocks = shard_of(a), shard_of(a)
        fails(kinds, "rank 2 of 4", "ij,jk", *blocks, fault=fault, out=f"{folder}/0.npy", **tiny)
    assert Path(f"{folder}/0.npy").read_bytes() == before
    assert len(os.listdir(folder)) == 4

    # The others are deep in their own work, and must be told.
    arguments, options = endless_job()
    fails(
        einfold.SetupError, "rank 2 of 4", *arguments, fault="launch:50", devices="sim:4", **options
    )

    with pytest.raises(einfold.BudgetError, match="4 ranks share the GPU") as caught:
        einfold.einsum("ij,jk", a, a, comm="world", devices="sim:1", device_memory=32 * KiB)
    found = einfold.einsum(
        "ij,jk", a, a, comm="world", devices="sim:1", device_memory=caught.value.needed
    )
    assert_same(found, a @ a)
    with pytest.raises(einfold.BudgetError, match="host_memory") as caught:
        einfold.einsum("ij,jk", *blocks, devices="cpu", host_memory=4 * KiB)
    assert_same(
        einfold.einsum("ij,jk", *blocks, devices="cpu", host_memory=caught.value.needed).gather(),
        a @ a,
    )


def test_an_error_of_one_rank_is_raised_on_all_and_the_next_call_works(tmp_path):
    run_on_ranks(4, each_failure_of_rank_2, tmp_path, timeout=PATIENCE)


def each_death(how):
    arguments, options = endless_job()
    if einfold.Ranks().rank == 2:
        if how == "returns":
            return
        signal.setitimer(signal.ITIMER_REAL, 0.3)  # which kills it
    with pytest.raises(einfold.SetupError, match=r"rank 2 .* has ended"):
        einfold.einsum(*arguments, **options)
    print("told")


def test_ranks_are_told_of_one_that_ends_without_making_the_call():
    assert run_on_ranks(4, each_death, "returns", timeout=PATIENCE).stdout.count("told") == 3


def test_the_job_ends_when_a_rank_is_killed():
    run_on_ranks(4, each_death, "dies", status=None, timeout=PATIENCE)


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_the_command_prints_an_error_once_and_keeps_its_status(mpi, tmp_path):
    files = save_all(tmp_path, [np.ones((3, 4))] * 2)
    done = command_on_ranks(
        2, "contract", "ij,jk", *files, "-o", tmp_path / "c.npy", status=2, mpi=mpi
    )
    assert done.stderr.count("einfold: label 'j' has extent 4") == 1


def test_a_launcher_whose_mpi_cannot_be_used_is_an_error_and_not_many_jobs(tmp_path):
    launcher(2, "mpich")
    words = ["contract", "i->", *save_all(tmp_path, [np.ones(3)]), "-o", tmp_path / "c.npy"]
    done = command_on_ranks(2, *words, status=4, EINFOLD_MPI_LIBRARY="libmpich.so.12")
    assert done.stderr.count("Open MPI's mpirun started 2 ranks, but MPICH") == 1
    done = run_command(
        *words, status=4, OMPI_COMM_WORLD_SIZE="2", EINFOLD_MPI_LIBRARY="/absent/libmpi.so"
    )
    assert "/absent/libmpi.so: cannot open shared object file" in done.stderr
    done = run_command(*words, status=4, SLURM_STEP_NUM_TASKS="2")
    assert "srun --mpi=pmix" in done.stderr
    assert not (tmp_path / "c.npy").exists()


def test_open_mpi_is_asked_whether_it_can_join_under_pmi2():
    launcher(1)
    variables = {
        "SLURM_STEP_NUM_TASKS": "2",
        "PMI_RANK": "0",
        "EINFOLD_MPI_LIBRARY": "libmpi.so.40",
    }
    done = command_on_ranks(1, "plan", "i->", "--shapes", 9, prefix=[], status=4, **variables)
    assert "sees 1" in done.stderr


@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_a_plugin_loads_with_an_mpi_that_lacks_the_extensions(mpi):
    launcher(1, mpi)
    plugin = Path(einfold.__file__).parent / f"lib/einfold/{mpi}.so"
    symbols = subprocess.check_output(["nm", "--dynamic", plugin], text=True)
    assert " U MPI_Isend" in symbols
    assert " U MPIX_" not in symbols


def test_one_command_builds_the_plugin_for_another_mpi(tmp_path):
    launcher(2, "mpich")
    compiler = "mpicc.mpich" if shutil.which("mpicc.mpich") else "mpicc"
    plugin = tmp_path / "site.so"
    assert str(plugin) in run_command("build-mpi", "--mpicc", compiler, "-o", plugin).stdout
    words = ["plan", "i->", "--shapes", 9, "--json"]
    done = command_on_ranks(2, *words, mpi="mpich", EINFOLD_MPI_PLUGIN=str(plugin))
    assert json.loads(done.stdout)["ranks"] == 2
    done = command_on_ranks(2, *words, mpi="mpich", status=4, EINFOLD_MPI_PLUGIN=f"{plugin}.absent")
    assert "einfold build-mpi" in done.stderr
    assert "--mpicc" in run_command("build-mpi", "--mpicc", tmp_path / "absent", status=4).stderr


def test_memory_that_the_network_cannot_pin_is_an_error_or_one_warning(tmp_path, rng):
    if not (shutil.which("prlimit") and shutil.which("setpriv")):
        pytest.skip("needs prlimit and setpriv")
    limited = ["prlimit", "--memlock=65536"]
    limited += ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
    a = integers(rng, (4, 60_000))
    words = [*limited, *COMMAND, "contract", "ij,i->j", *save_all(tmp_path, [a, a[:, 0]])]
    words += ["-o", tmp_path / "c.npy", "--devices", "cpu"]
    done = launch(2, words, status=4, EINFOLD_SIM_NETWORK="rdma")
    assert done.stderr.count("of host memory for the network") == 1
    for text in ("64 KiB", "ulimit -l", "--on-pin-failure warn"):
        assert text in done.stderr
    assert not (tmp_path / "c.npy").exists()
    done = launch(2, [*words, "--on-pin-failure", "warn"], EINFOLD_SIM_NETWORK="rdma")
    assert done.stderr.count("warning") == 1
    assert_same(np.load(tmp_path / "c.npy"), a[:, 0] @ a)
    assert launch(2, words).stderr == ""  # shared memory needs none


def progress_of(folder):
    for name in ("einfold.ranks.state", "einfold.state"):
        try:
            state = json.loads((folder / name).read_bytes().split(b"\n")[1])
        except FileNotFoundError:
            continue
        return state.get("pass", state.get("stage")), int(np.sum(state["done"]))
    return 0, 0


def kill_after_progress(size, words, folder):
    prefix = launcher(size) if size else []
    before, deadline = progress_of(folder), time.monotonic() + PATIENCE
    with subprocess.Popen([*prefix, *map(str, words)], env=rank_environment()) as child:
        while progress_of(folder) == before:
            assert child.poll() is None and time.monotonic() < deadline
            time.sleep(0.001)
        ranks = Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text().split()
        for process in ranks or [child.pid]:
            os.kill(int(process), signal.SIGKILL)
    assert progress_of(folder) > before


def each_durable_transform(folder, files):
    big, *small = (np.load(file) for file in files)
    options = {
        "devices": "sim:1",
        "device_memory": 3 * 32 * KiB,
        "host_memory": 1536 * KiB,
        "checkpoint": f"{folder}/saved",
    }
    einfold.einsum(TRANSFORM, shard_of(big), *small, out=f"{folder}/out.npy", **options)


@pytest.mark.parametrize("sizes", [(2, 3, 0), (0, 2)])
def test_a_sum_of_slices_resumes_on_another_number_of_ranks(sizes, tmp_path, rng):
    subscripts, shapes = lattice(4, 5, extent=3, open_sites=1)
    files = save_all(tmp_path, [rng.normal(size=shape) for shape in shapes])
    folder, out, report = tmp_path / "saved", tmp_path / "out.npy", tmp_path / "r.json"
    words = [*COMMAND, "contract", subscripts, *files, "-o", out, "--max-intermediate", 9]
    words += ["--search-trials", 1, "--devices", "cpu", "--threads", 1, "--checkpoint", folder]
    for size in sizes[:-1]:
        kill_after_progress(size, words, folder)
    assert not out.exists()
    done = launch(sizes[-1], [*words, "--report", report], prefix=None if sizes[-1] else [])
    assert "again" not in done.stderr
    np.testing.assert_allclose(np.load(out), opt_einsum.contract(subscripts, *map(np.load, files)))
    assert not list(folder.iterdir())


def test_sharded_operands_resume_in_other_blocks_but_not_with_other_values(tmp_path, rng):
    operands = [integers(rng, (80,) * rank) for rank in (3, 2, 2, 2)]
    files = save_all(tmp_path, operands)
    kill_after_progress(
        3, program_for(3, each_durable_transform, tmp_path, files), tmp_path / "saved"
    )
    other = operands[0].copy()
    other[-1, 7, 3] += 1
    np.save(tmp_path / "other.npy", other)
    changed = [tmp_path / "other.npy", *files[1:]]
    done = run_on_ranks(2, each_durable_transform, tmp_path, changed, status=None)
    assert "the operands' values differ" in done.stderr
    assert run_on_ranks(2, each_durable_transform, tmp_path, files).stderr == ""
    assert_same(np.load(tmp_path / "out.npy"), transformed(operands))


def each_long_sum(folder, name):
    rows, others = np.random.default_rng(0).random((2, 2**21, 4), np.float32)
    options = {"devices": "cpu", "host_memory": 512 * KiB, "checkpoint": f"{folder}/saved"}
    operands = shard_of(rows, axis=1), shard_of(others)
    einfold.einsum("ij,ik->jk", *operands, out=f"{folder}/{name}.npy", **options)


def test_a_sum_kept_in_double_precision_resumes_to_the_same_bits(tmp_path):
    run_on_ranks(2, each_long_sum, tmp_path, "unbroken")
    kill_after_progress(2, program_for(2, each_long_sum, tmp_path, "resumed"), tmp_path / "saved")
    assert '"wide": [0]' in (tmp_path / "saved" / "einfold.ranks.state").read_text()
    assert run_on_ranks(2, each_long_sum, tmp_path, "resumed").stderr == ""
    assert_same(np.load(tmp_path / "resumed.npy"), np.load(tmp_path / "unbroken.npy"))


def fixture_job():
    subscripts, shapes = lattice(4, 5, extent=3, open_sites=1)
    operands = [
        ((np.arange(np.prod(shape)) * (number + 2) % 7 - 3) / 4).reshape(shape)
        for number, shape in enumerate(shapes)
    ]
    return subscripts, operands


def test_a_checkpoint_of_version_1_resumes(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "saved")
    assert progress_of(folder) > (0, 0)
    subscripts, operands = fixture_job()
    state = folder / "einfold.ranks.state"
    text = state.read_text()
    state.write_text(text.replace("ranks 1", "ranks 4"))
    with pytest.raises(ValueError, match="has version 4"):
        einfold.einsum(subscripts, *operands, checkpoint=folder, devices="cpu")
    state.write_text(text)
    found = einfold.einsum(subscripts, *operands, checkpoint=folder, devices="cpu")
    np.testing.assert_allclose(found, opt_einsum.contract(subscripts, *operands))
    assert not list(folder.iterdir())
