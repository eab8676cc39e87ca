"""Files that several ranks write, with each rank behind its own stand-in for an NFS client."""

import os
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, TRANSFORM, KiB, MiB, assert_same, integers, save_all, transformed
from test_rank_failures import kill_after_progress

import einfold
import einfold.numpy as enp
from ranks import barrier, launch, program_for, shard_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    library = tmp_path_factory.mktemp("client") / "nfs_client.so"
    source = Path(__file__).with_name("nfs_client.c")
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return library


@pytest.fixture
def nfs(client, tmp_path):
    """A folder, and the words that put a rank behind the stand-in."""
    (folder := tmp_path.resolve() / "nfs").mkdir()
    variables = {"LD_PRELOAD": client, "NFS_FOLDER": folder, "NFS_TRACE": tmp_path / "trace"}
    return folder, ["env", *(f"{name}={value}" for name, value in variables.items())]


def run_on_nfs(nfs, size, function):
    folder, words = nfs
    done = launch(size, [*words, *program_for(size, function, folder)], timeout=120)
    assert done.stderr == ""


@contextmanager
def one_writer_for_each_page():
    trace = Path(os.environ["NFS_TRACE"])
    barrier()
    start = trace.stat().st_size if trace.exists() else 0
    barrier()
    yield
    barrier()
    writers = defaultdict(set)
    for inode, page, process in map(str.split, trace.read_text()[start:].splitlines()):
        writers[inode, page].add(process)
    barrier()
    assert writers
    assert {page: found for page, found in writers.items() if len(found) > 1} == {}


def each_contraction(folder):
    rng, out = np.random.default_rng(0), f"{folder}/out.npy"

    def check(subscripts, *operands, blocks=None, **options):
        expected = np.einsum(subscripts, *operands, optimize=True)
        first = operands[0] if blocks is None else shard_of(operands[0], **blocks)
        with one_writer_for_each_page():
            einfold.einsum(subscripts, first, *operands[1:], out=out, comm="world", **options)
        assert_same(np.load(out), expected)
        report = einfold.last_report()
        assert all(r["peak_host_bytes"] <= r["host_budget_bytes"] for r in report["per_rank"])
        return report

    a, b = integers(rng, (600, 40)), integers(rng, (40, 700))
    assert check("ij,jk->ik", a, b, devices="cpu", scratch="/proc")["scratch_bytes"] == 0
    check("ij,jk->ik", a, b, devices="cpu", blocks={"axis": 1})  # a sum, which is copied at the end
    check("ij,ij->", a, a, devices="cpu")

    # Blocks of columns make rows of 1.4 KB, and of one byte.
    tall = integers(rng, (700, 600))
    assert check("ij->ji", tall, devices="cpu", blocks={}, host_memory=MiB)["scratch_bytes"] > 0
    check("ij->ji", tall, devices="cpu", blocks={}, scratch="/proc")
    check("ij->ji", integers(rng, (3, 30_000), np.int8), devices="cpu", blocks={})
    check("ijk->ijk", integers(rng, (5, 3, 20_001)), devices="cpu", blocks={"axis": 1})
    for _ in range(3):
        check("ijk->kij", integers(rng, (50, 60, 70)), devices="cpu", blocks={"rng": rng})

    # Stages that work in the output, and passes that read what other ranks have saved.
    operands = [integers(rng, (48,) * axes) for axes in (3, 2, 2, 2)]
    tight = {"devices": "sim:1", "device_memory": 64 * KiB, "host_memory": 256 * KiB}
    check(TRANSFORM, *operands, **tight)
    with one_writer_for_each_page():
        saved = {"checkpoint": f"{folder}/saved", **tight}
        einfold.einsum(TRANSFORM, shard_of(operands[0]), *operands[1:], out=out, **saved)
    assert_same(np.load(out), transformed(operands))


def test_contractions_give_each_page_one_writer(nfs):
    run_on_nfs(nfs, 3, each_contraction)


def each_factorization(folder):
    rng, paths = np.random.default_rng(0), (f"{folder}/q.npy", f"{folder}/r.npy")
    for shape in [(900, 60), (2, 30_000), (2, 300, 70), (7, 100, 50)]:
        a = rng.normal(size=shape)
        with one_writer_for_each_page():
            einfold.linalg.qr(a, out=paths, comm="world", devices="cpu")
        q, r = map(np.load, paths)
        np.testing.assert_allclose(q @ r, a, atol=1e-11)


def test_factorizations_give_each_page_one_writer(nfs):
    run_on_nfs(nfs, 3, each_factorization)


def each_array(folder):
    path = f"{folder}/x.npy"
    a = integers(np.random.default_rng(0), (300, 250), largest=99)
    x = enp.asarray(a)
    enp.save(path, (x + 1).T)  # each rank fetches whole rows of the file
    assert einfold.last_report()["scratch_bytes"] == 0
    for view in (lambda z: z[0, 0], lambda z: z[:9], lambda z: z.T[::-1], lambda z: z):
        with one_writer_for_each_page():
            enp.save(path, view(x))
        assert_same(np.load(path), np.asarray(view(a)))

    # Each step divides the file among the ranks in another way, and reads what the last one wrote.
    def steps(z, other, numpy):
        z += 1
        z.T[:250, :250] = other[:250]
        z[::-2, 1::3] *= other[:150, :83]
        z[7] = z.sum(0)
        numpy.add(z, other, out=z, where=other > 0)
        z[z > 90] = -1
        z[5, 5] = 3

    updated, expected = enp.load(path, "r+"), a.copy()
    steps(updated, x, enp)
    steps(expected, a, np)
    assert_same(np.asarray(updated + 0), expected)
    assert_same(np.load(path), expected)


def test_arrays_are_saved_and_updated_in_their_file(nfs):
    folder, words = nfs
    run_on_nfs((folder, [*words, "EINFOLD_CONFIG=--devices cpu"]), 3, each_array)


def each_dataset(folder):
    a = integers(np.random.default_rng(0), (701, 333), np.int8)
    for name, operand in (("bytes", a), ("doubles", a.astype(float))):
        einfold.einsum("ij->ji", shard_of(operand), out=f"{folder}/run.h5:/{name}", devices="cpu")
    if einfold.Ranks().rank == 0:
        np.save(f"{folder}/a.npy", a)


def test_datasets_keep_their_neighbours_in_the_file(nfs):
    h5py = pytest.importorskip("h5py")
    run_on_nfs(nfs, 3, each_dataset)
    with h5py.File(nfs[0] / "run.h5") as file:
        for name in ("bytes", "doubles"):
            np.testing.assert_array_equal(file[name], np.load(nfs[0] / "a.npy").T)


def test_a_checkpoint_on_nfs_resumes_with_no_damage(nfs, tmp_path, rng):
    folder, words = nfs
    operands = [integers(rng, (80,) * axes) for axes in (3, 2, 2, 2)]
    words = [*words, *COMMAND, "contract", TRANSFORM, *save_all(tmp_path, operands)]
    words += ["-o", folder / "out.npy", "--checkpoint", folder / "saved", "--devices", "sim:1"]
    words += ["--device-memory", "32KiB", "--host-memory", "512KiB"]
    kill_after_progress(3, words, folder / "saved")
    assert launch(2, words).stderr == ""
    assert_same(np.load(folder / "out.npy"), transformed(operands))
