"""Contraction on real ranks. Functions whose names start with `each_` run on every rank."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import opt_einsum
import pytest
from networks import filled, lattice
from random_jobs import pick, random_job
from support import (
    TRANSFORM,
    GiB,
    KiB,
    MiB,
    assert_same,
    integers,
    require_gpu,
    require_memory,
    run_command,
    save_all,
    transform_operands,
    transformed,
)

import einfold
from ranks import barrier, command_on_ranks, launch, launcher, run_on_ranks, shard_of

WORLD = {"comm": "world"}
LAUNCHES = [*((size, "openmpi") for size in range(1, 6)), (2, "mpich")]


def saved_for_all(path, array):
    if einfold.Ranks().rank == 0:
        np.save(path, array)
    barrier()
    return path


def assert_result(found, expected):
    if isinstance(found, einfold.Shard):
        assert found.shape == expected.shape
        assert_same(found.local, expected[found.index])
        found = found.gather()
    assert_same(np.load(found) if isinstance(found, str) else np.asarray(found), expected)


def assert_shared_budgets(report, options):
    for key, name in (("peak_device_bytes", "device_memory"), ("peak_host_bytes", "host_memory")):
        peaks = {}
        for rank in report["per_rank"]:
            for place in rank["devices"] if name == "device_memory" else ["host"]:
                peaks[rank["host"], place] = peaks.get((rank["host"], place), 0) + rank[key]
        assert max(peaks.values()) <= options.get(name, np.inf)


def each_random_job(folder, seeds):
    size = einfold.Ranks().size
    for seed in seeds:
        rng = np.random.default_rng([seed, size])
        job = random_job(rng, pick(rng, ["cpu", "sim:1", "sim:2", f"sim:{2 * size}"]))
        options = WORLD | job.options
        for name, factor in (("device_memory", size), ("host_memory", 4 * size)):
            options |= {name: options[name] * factor} if name in options else {}

        def placed(array, name, rng=rng, seed=seed):
            form = pick(rng, ["whole", "file", "slabs", "boxes", "boxes"])
            if form == "file":
                return saved_for_all(f"{folder}/{seed}-{name}.npy", array)
            if form == "whole" or not array.ndim:
                return array
            if form == "boxes":
                return shard_of(array, rng)
            return shard_of(array, axis=int(rng.integers(array.ndim)))

        operands = [placed(operand, i) for i, operand in enumerate(job.operands)]
        out = placed(np.ones_like(job.expected), "out") if rng.random() < 0.6 else None
        try:
            found = einfold.einsum(job.subscripts, *operands, out=out, **options)
            report = einfold.last_report()
            assert_result(found, job.expected)
            assert report["ranks"] == size
            if size > 1:
                assert_shared_budgets(report, options)
        except BaseException as error:
            error.add_note(f"seed {seed}: {job}, as {operands} into {out!r}")
            raise


@pytest.mark.slow
@pytest.mark.parametrize(("size", "mpi"), LAUNCHES)
def test_random_jobs_in_every_form_match_numpy(size, mpi, tmp_path):
    run_on_ranks(size, each_random_job, tmp_path, list(range(30)), mpi=mpi)


def each_product_in_less_than_a_matrix():
    rng = np.random.default_rng(0)
    a, b = integers(rng, (600, 600)), integers(rng, (600, 600))
    for options in ({"devices": "cpu"}, {"devices": "sim:4", "device_memory": 256 * KiB}):
        options |= {"host_memory": a.nbytes}  # for all four together
        c = einfold.einsum("ik,kj", shard_of(a), shard_of(b), **options)
        report = einfold.last_report()
        assert_shared_budgets(report, options)
        assert report["flops"] == 2 * 600**3
        assert all(rank["flops"] == report["flops"] / 4 for rank in report["per_rank"])
        assert c.local.shape == (150, 600)
        # The result stays sharded for the next call.
        assert_result(einfold.einsum("ij,ij->j", c, shard_of(b), **options), (a @ b * b).sum(0))


def each_transform(folder):
    operands = transform_operands(np.random.default_rng(0), 64)
    options = {"devices": "sim:2", "device_memory": 128 * KiB, "host_memory": 2 * MiB}
    out = f"{folder}/out.npy"
    einfold.einsum(TRANSFORM, shard_of(operands[0]), *operands[1:], out=out, **options)
    report = einfold.last_report()
    assert_result(out, transformed(operands))
    assert_shared_budgets(report, options)
    assert report["flops"] == 6 * 64**4
    assert 0 < report["bytes_sent"] <= 2 * operands[0].nbytes


def each_sliced_network():
    size = einfold.Ranks().size
    for open_sites in (0, 2):
        subscripts, shapes = lattice(3, 4, extent=3, open_sites=open_sites)
        operands = filled(np.random.default_rng(0), shapes)
        expected = np.asarray(opt_einsum.contract(subscripts, *operands))
        options = {"max_intermediate": 9, "search_trials": 2, "devices": "sim:2"}
        plan = einfold.plan(subscripts, *operands, **WORLD, **options)
        assert_result(plan(*operands), expected)
        flops = [rank["flops"] for rank in einfold.last_report()["per_rank"]]
        assert max(flops) < 1.4 * sum(flops) / size
        count = plan.report["slices"]
        ranges = (range(2), range(2, 2), range(2, count))
        assert_result(sum(plan(*operands, slices=part) for part in ranges), expected)
        sharded = [shard_of(operands[0]), *operands[1:]]
        assert_result(plan(*sharded), expected)


def each_overlap_and_wider_output():
    a = integers(np.random.default_rng(0), (40, 40))
    block = shard_of(a)
    assert einfold.einsum("ij,jk->ki", block, block, out=block) is block
    assert_result(block, (a @ a).T)
    out = np.empty(40)
    einfold.einsum("ij->j", shard_of(a.astype(np.float32)), out=out, dtype=np.float32)
    assert_result(out, a.sum(0))


def each_stripped_exponent():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(8, 12)), rng.normal(size=(12, 5))
    scales = np.array([0] * 3 + [1e-290] * 3 + [1e296, 1e297, 1e298, 1e298, 1e299, 1e300])
    for rows in (a * scales, shard_of(a * scales, axis=1)):
        mantissa, exponent = einfold.einsum("ij,jk", rows, b * 1e300, strip_exponent=True, **WORLD)
        mantissa = mantissa.gather() if isinstance(mantissa, einfold.Shard) else mantissa
        assert 1 <= np.abs(mantissa).max() <= 10
        np.testing.assert_allclose(mantissa * 10.0 ** (exponent - 600), a * (scales / 1e300) @ b)


def each_scalar_of_large_intermediates(folder):
    # No label is in all steps of this path, so intermediates must pass between the ranks.
    a, b, c, d, e, f, g = integers(np.random.default_rng(0), (7, 400, 400), largest=1)
    path = [(0, 1), *((0, last) for last in range(5, 0, -1))]
    options = {"devices": "cpu", "optimize": path, "trace": f"{folder}/trace.json"}
    found = einfold.einsum("ab,bc,ad,ce,df,eg,fg->", a, b, c, d, e, f, g, **options, **WORLD)
    assert len(einfold.last_report()["passes"]) > 1
    assert_result(found, np.asarray((e.T @ c.T @ a @ b @ d @ f * g).sum()))
    assert 0 < Path(options["trace"]).read_text().count('"exchange"') < 1000


def each_of_the_named_jobs(folder):
    each_product_in_less_than_a_matrix()
    each_transform(folder)
    each_sliced_network()
    each_overlap_and_wider_output()
    each_stripped_exponent()
    each_scalar_of_large_intermediates(folder)


@pytest.mark.slow
def test_four_ranks_share_products_transforms_and_slices(tmp_path):
    run_on_ranks(4, each_of_the_named_jobs, tmp_path)


def each_search():
    subscripts, shapes = lattice(7, 7, extent=4)
    options = {"search_trials": 1, "devices": "cpu", "max_intermediate": 4**5, "threads": 1}

    def planned(**more):
        return einfold.plan(subscripts, *shapes, **options, **more).report

    alone = [planned(seed=seed, host_memory=GiB) for seed in (5, 6, 7)]
    assert len({str(report["ssa_path"]) for report in alone}) > 1
    best = min(alone, key=lambda report: report["estimated_seconds"])
    assert planned(seed=5, host_memory=3 * GiB, **WORLD)["ssa_path"] == best["ssa_path"]


def each_sub_communicator():
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    for _ in range(3):  # MPI gives a freed communicator's handle to the next
        color = world.rank % 2
        half = world.Split(color)
        a = integers(np.random.default_rng(color), (9 + color, 9 + color))
        block = einfold.Shard(np.array_split(a, half.size)[half.rank], comm=half)
        assert_result(einfold.einsum("ij,jk", block, a), a @ a)
        assert_result(einfold.einsum("ij,jk", a, a, comm=half), a @ a)
        assert einfold.last_report()["ranks"] == half.size
        half.Free()
    assert_result(einfold.einsum("i,i", [world.rank], [2]), np.asarray(2 * world.rank))
    assert einfold.last_report()["ranks"] == 1
    with pytest.raises(ValueError, match="MPI_COMM_NULL"):
        einfold.einsum("i,i", [1], [2], comm=MPI.COMM_NULL)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "mpi"), [(3, "openmpi"), (2, "mpich")])
def test_a_call_takes_the_callers_communicator_or_stays_local(size, mpi, tmp_path):
    pytest.importorskip("mpi4py")
    source = "from mpi4py import MPI; import test_ranks; test_ranks.each_sub_communicator()"
    # mpi4py's wheel asks for MPICH by the name that it has everywhere but in Debian.
    for library in Path("/usr/lib").glob("*/libmpich.so.12"):
        (tmp_path / "libmpi.so.12").symlink_to(library)
    variables = {"MPI4PY_MPIABI": mpi, "LD_LIBRARY_PATH": str(tmp_path)}
    launch(size, [sys.executable, "-c", source], mpi=mpi, **variables)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "mpi", "network"), [(4, "openmpi", ""), (2, "mpich", "gpu-aware")]
)
def test_a_c_program_passes_its_communicator_and_blocks_on_gpus(size, mpi, network, tmp_path):
    compiler = launcher(size, mpi)[0].replace("mpiexec", "mpicc")
    here, lib = Path(__file__).parent, Path(einfold.__file__).parent / "lib"
    words = [
        compiler,
        here / "c_ranks.c",
        "-I",
        here.parents[1] / "include",
        "-o",
        tmp_path / "run",
    ]
    subprocess.run([*words, f"-L{lib}", f"-Wl,-rpath,{lib}", "-leinfold", "-ldl"], check=True)
    program = [tmp_path / "run", lib / "einfold/sim.so"]
    reports = launch(size, program, mpi=mpi, EINFOLD_SIM_NETWORK=network).stdout.splitlines()
    assert len(reports) == size // 2
    for report in map(json.loads, reports):
        assert (report["ranks"], report["gpu_aware_mpi"]) == (2, bool(network))


@pytest.mark.slow
def test_ranks_search_in_parallel_and_keep_the_best_tree():
    run_on_ranks(3, each_search)


def each_long_reduction():
    rank, count = einfold.Ranks().rank, 2**31 + 8
    # Only the result takes memory: the rows repeat four values.
    pattern = np.arange(1, 5, dtype=np.float32) * (rank + 1)
    rows = np.lib.stride_tricks.as_strided(pattern, (1, count // 4, 4), (0, 0, 4))
    out = einfold.einsum("rij->ij", einfold.Shard(rows), out=np.empty((count // 4, 4), np.float32))
    assert all(each["bytes_sent"] == out.nbytes for each in einfold.last_report()["per_rank"])
    sums = np.arange(3, 13, 3, dtype=np.float32)
    assert_same(out[-2:], np.tile(sums, (2, 1)))
    wide = out[:-2].reshape(-1, 4096)  # NumPy is slow along short rows
    for extreme in (wide.min(0), wide.max(0)):
        assert_same(extreme, np.tile(sums, 1024))


@pytest.mark.slow
def test_a_reduction_past_2_to_the_31_elements_is_exact():
    # It takes 17 GiB, and as a rule other checks run beside it.
    require_memory((20 if "EINFOLD_TEST_ALONE" in os.environ else 32) * GiB)
    run_on_ranks(2, each_long_reduction)


def each_binding(devices, expected):
    a = np.ones((64, 64))
    einfold.einsum("ij,jk", a, a, devices=devices, device_memory=MiB, host_memory=8 * MiB, **WORLD)
    report = einfold.last_report()
    for rank, names in zip(report["per_rank"], expected, strict=True):
        assert rank["devices"] == names
        assert rank["device_budget_bytes"] == MiB // expected.count(names)
        assert rank["host_budget_bytes"] == 8 * MiB // len(expected)


@pytest.mark.slow
def test_eight_ranks_take_four_gpus_in_pairs_that_share_the_budget():
    run_on_ranks(8, each_binding, "sim:4", [[f"sim:{rank % 4}"] for rank in range(8)])


@pytest.mark.slow
def test_one_rank_uses_all_eight_gpus(tmp_path, rng):
    files = save_all(tmp_path, [integers(rng, (256, 256))] * 2)
    words = ["-o", tmp_path / "c.npy", "--report", tmp_path / "r.json", "--comm", "world"]
    flags = ["--devices", "sim:8", "--device-memory", "64KiB"]
    command_on_ranks(1, "contract", "ij,jk", *files, *words, *flags)
    assert len(json.loads((tmp_path / "r.json").read_text())["devices"]) == 8


@pytest.mark.parametrize(("size", "mpi"), [(3, "openmpi"), (2, "mpich")])
def test_the_command_joins_the_job_and_writes_one_file(size, mpi, tmp_path, rng):
    operands = transform_operands(rng, 24)
    files = save_all(tmp_path, [np.asfortranarray(operands[0]), *operands[1:]])
    words = ["contract", TRANSFORM, *files, "-o", tmp_path / "out.npy", "--devices", "sim:2"]
    done = command_on_ranks(size, *words, "--report", tmp_path / "r.json", mpi=mpi)
    assert done.stdout == done.stderr == ""
    assert_same(np.load(tmp_path / "out.npy"), transformed(operands))
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["ranks"] == size
    assert all(rank["flops"] > 0 for rank in report["per_rank"])
    assert len(list(tmp_path.iterdir())) == len(files) + 2


@pytest.mark.slow
def test_under_a_launcher_plan_and_demo_print_once():
    done = command_on_ranks(3, "plan", "ij,jk", "--shapes", "900x900", "900x900", "--json")
    assert json.loads(done.stdout)["ranks"] == 3
    assert command_on_ranks(2, "demo", "--extent", 64).stdout.count("The result is right.") == 1


def test_without_a_launcher_the_world_is_this_process(tmp_path, rng):
    a = integers(rng, (5, 7))
    assert (einfold.Ranks().size, einfold.Ranks().block((5, 7))) == (1, np.s_[0:5, 0:7])
    found = einfold.einsum("ij,kj", einfold.Shard(a), a)
    assert_result(found, a @ a.T)
    found.save(tmp_path / "c.npy")
    assert_same(np.load(tmp_path / "c.npy"), a @ a.T)
    with pytest.raises(TypeError, match="gather"):
        np.asarray(found)
    with pytest.raises(ValueError, match="hold 35 of the 70 elements"):
        einfold.einsum("ij->", einfold.Shard(a, shape=(10, 7), origin=(0, 0)))
    with pytest.raises(ValueError, match="not inside"):
        einfold.einsum("ij->", einfold.Shard(a, shape=(5, 7), origin=(1, 0)))
    with pytest.raises(ValueError, match="has loaded no MPI"):
        einfold.einsum("ij->", a, comm=3)


def test_a_forecast_for_many_ranks_counts_the_network():
    options = {"devices": "cuda:0", "device_memory": 70 * GiB, "host_memory": 100 * GiB}
    shapes = [(200_000, 200_000)] * 2
    few, many = (einfold.plan("ij,jk", *shapes, ranks=n, **options).report for n in (16, 256))
    assert few["flops"] == pytest.approx(2 * 200_000**3, rel=0.02) == many["flops"]
    assert 0 < few["bytes_sent"] < many["bytes_sent"]
    assert few["estimated_seconds"] / 16 < many["estimated_seconds"] < few["estimated_seconds"] / 2
    assert many["peak_host_bytes"] < 8 * 200_000**2 / 4
    done = run_command("plan", "ij,jk", "--shapes", "9000x9000", "9000x9000", "--ranks", 6)
    assert "on 6 ranks" in done.stdout
    with pytest.raises(ValueError, match="ranks only plans"):
        einfold.einsum("i,i", [1], [2], ranks=2)


def each_on_the_gpu(budget):
    import torch

    rng = np.random.default_rng(0)
    a, b = integers(rng, (3000, 3000)), integers(rng, (3000, 3000))
    options = {"devices": "cuda", "device_memory": budget}
    on_host = shard_of(a), shard_of(b, axis=1)
    on_gpu = [einfold.Shard(torch.tensor(x.local).cuda(), axis) for axis, x in enumerate(on_host)]
    for operands in (on_host, on_gpu, (a, b)):
        found = einfold.einsum("ik,kj", *operands, **WORLD, **options)
        report = einfold.last_report()
        assert_shared_budgets(report, options)
        assert all(
            rank["flops"] > 0 and rank["devices"] == ["cuda:0"] for rank in report["per_rank"]
        )
        whole = found.gather() if isinstance(found, einfold.Shard) else found
        assert_same(whole.cpu().numpy() if operands is on_gpu else whole, a @ b)
    assert einfold.einsum("ik,ik", *on_gpu, **options).item() == (a * b).sum()


@pytest.mark.slow
def test_four_ranks_share_a_real_gpu_and_its_budget():
    require_gpu()
    pytest.importorskip("torch")
    run_on_ranks(4, each_on_the_gpu, 64 * MiB, CUDA_VISIBLE_DEVICES="0")


def test_hwloc_tells_which_gpu_is_on_a_ranks_socket(tmp_path):
    plugin = Path(einfold.__file__).parent / "lib/einfold/hwloc.so"
    cores = sorted(os.sched_getaffinity(0))[:2]
    if not plugin.exists() or len(cores) < 2 or cores[1] >= 32:
        pytest.skip("needs hwloc, and two cores")

    def node(kind, number, cpus, memories, *children):
        sets = "".join(
            f' {prefix}cpuset="{cpus:#010x}" {prefix}nodeset="{memories:#010x}"'
            for prefix in ("", "complete_")
        )
        return f'<object type="{kind}" os_index="{number}"{sets}>{"".join(children)}</object>'

    def socket(number, core):
        sets = 1 << core, 1 << number
        gpu = f'pci_busid="0000:0{number + 1}:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"'
        parts = node("NUMANode", number, *sets), node("PU", core, *sets)
        return node("Package", number, *sets, *parts, f'<object type="PCIDev" {gpu}/>')

    machine = node("Machine", 0, sum(1 << core for core in cores), 3, *map(socket, (0, 1), cores))
    (tmp_path / "node.xml").write_text(f'<topology version="2.0">{machine}</topology>')
    source = (
        f"import ctypes, os; os.sched_setaffinity(0, [{cores[1]}]); "
        f"near = ctypes.CDLL('{plugin}').einfold_is_near; "
        "print(*(near(b'0000:0%d:00.0' % bus) for bus in (1, 2, 9)))"
    )
    variables = os.environ | {"HWLOC_XMLFILE": str(tmp_path / "node.xml"), "HWLOC_THISSYSTEM": "1"}
    found = subprocess.check_output([sys.executable, "-c", source], env=variables, text=True)
    assert found.split() == ["0", "1", "1"]  # the last is unknown, and so counts as near


def each_narrow_sum():
    for dtype in ("i1", "u1", "i2", "u2"):
        a = np.full((einfold.Ranks().size, 500), np.iinfo(dtype).max - 3, dtype)
        a[:, ::2] = np.array(-4).astype(dtype)
        found = einfold.einsum("ij->j", shard_of(a), out=np.empty(500, dtype), devices="cpu")
        assert_same(found, np.einsum("ij->j", a))


@pytest.mark.slow
def test_sums_of_narrow_integers_wrap_around():
    run_on_ranks(3, each_narrow_sum)
