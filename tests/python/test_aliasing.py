"""Results that share a file with an operand, and inputs that change during a run."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import KiB, assert_same, integers

import einfold
import einfold.numpy as enp
from einfold import linalg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SMALL = {"devices": "cpu", "host_memory": 256 * KiB}
SIM = {"devices": "sim:2", "device_memory": 32 * KiB}


def mapped(path, mode="r+"):
    return np.load(path, mmap_mode=mode)


def linked(path, link):
    link(path, path.with_name("link.npy"))
    return path.with_name("link.npy")


class Wrapped:
    """A store over an array."""

    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __len__(self):
        return len(self.array)

    def __getitem__(self, box):
        return self.array[box]

    def __setitem__(self, box, values):
        self.array[box] = values


OPERANDS = {
    "path": lambda path: path,
    "hard link": lambda path: linked(path, os.link),
    "symbolic link": lambda path: linked(path, os.symlink),
    "map": lambda path: mapped(path, "r"),
    "private map": lambda path: mapped(path, "c"),
    "map of a hard link": lambda path: mapped(linked(path, os.link)),
    "store": lambda path: Wrapped(mapped(path)),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.npy"


def saved(path, array):
    np.save(path, array)
    return array


@pytest.mark.parametrize("options", [{}, SMALL, SIM], ids=["whole", "cpu", "sim"])
@pytest.mark.parametrize("operand", OPERANDS)
@pytest.mark.parametrize("n", [3, 40, 400])
def test_an_out_that_maps_an_operands_file_gets_the_transpose(n, operand, options, path, rng):
    a = saved(path, rng.random((n, n)))
    einfold.einsum("ij->ji", OPERANDS[operand](path), out=mapped(path), **options)
    assert_same(np.load(path), a.T)


@pytest.mark.parametrize("operand", ["path", "map", "store"])
def test_a_store_that_maps_an_operands_file_gets_the_transpose(operand, path, rng):
    a = saved(path, rng.random((400, 400)))
    einfold.einsum("ij->ji", OPERANDS[operand](path), out=Wrapped(mapped(path)), **SMALL)
    assert_same(np.load(path), a.T)


def test_plans_repeated_calls_and_threads_see_two_maps(path, rng):
    a = saved(path, integers(rng, (40, 40)))
    planned = einfold.plan("ij->ji", a)
    for run in (planned, lambda *given, out: einfold.einsum("ij->ji", *given, out=out)):
        for _ in range(3):
            run(np.asarray(mapped(path)), out=np.empty_like(a))
        run(np.asarray(mapped(path)), out=np.asarray(mapped(path)))
        assert_same(np.load(path), a.T)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(run, mapped(path), out=mapped(path)).result()
        assert_same(np.load(path), a)


def test_a_private_map_that_has_changed_still_shares_its_other_pages(path, rng):
    a = saved(path, rng.random((60, 60)))
    private = mapped(path, "c")
    private[0] = a[0] = 7
    einfold.einsum("ij->ji", private, out=mapped(path))
    assert_same(np.load(path), a.T)


def test_other_parts_of_a_mapped_file_need_no_copy(path, rng):
    a = saved(path, rng.random((2, 400, 400)))
    einfold.einsum("ij->ji", mapped(path)[0], out=mapped(path)[1], **SMALL)
    assert einfold.last_report()["scratch_bytes"] == 0
    assert_same(np.load(path)[1], a[0].T)


def test_overwriting_a_file_spares_an_operand_that_maps_it(path, rng):
    a = saved(path, integers(rng, (400, 400)))
    einfold.einsum("ij,ji->ij", path, mapped(path, "r"), out=path, overwrite=True, **SMALL)
    assert_same(np.load(path), a * a.T)


@pytest.mark.parametrize("operand", ["path", "hard link", "map"])
@pytest.mark.parametrize("name", ["inv", "cholesky", "pinv"])
def test_a_factorization_may_write_over_its_operands_file(name, operand, path, rng):
    a = rng.random((200, 200))
    a = saved(path, a + a.T + 400 * np.eye(200))
    getattr(linalg, name)(OPERANDS[operand](path), out=mapped(path), host_memory=300 * KiB)
    np.testing.assert_allclose(np.load(path), getattr(np.linalg, name)(a), atol=1e-12)


def test_two_results_may_not_map_the_same_bytes(path):
    a = saved(path, np.eye(4))
    with pytest.raises(ValueError, match="the results q and r overlap"):
        linalg.qr(a, out=(mapped(path), mapped(path)))


@pytest.mark.parametrize("operand", ["path", "map"])
@pytest.mark.parametrize("keywords", [{"method": "qr"}, {"max_extent": 200}], ids=str)
def test_decompose_may_write_over_its_operands_file(keywords, operand, path, rng):
    a = saved(path, rng.random((200, 200)))
    out = (mapped(path), None) if "method" in keywords else (mapped(path), None, None)
    _, *values, right = einfold.decompose(
        "ij->ik,kj", OPERANDS[operand](path), out=out, **keywords, host_memory=600 * KiB
    )
    left = np.load(path) * (values[0] if values else 1)
    np.testing.assert_allclose(left @ right, a, atol=1e-11)


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("target", ["array", "map"])
def test_arrays_in_one_file_are_known_to_overlap(target, mode, path, rng):
    a = saved(path, rng.random((400, 400)))
    with einfold.options(**SMALL):
        source = enp.load(path, mmap_mode=mode)
        enp.add(source.T, 1, out=mapped(path) if target == "map" else enp.load(path, "r+"))
    assert_same(np.load(path), a.T + 1)


def test_an_array_may_be_copied_over_its_own_file(path, rng):
    a = saved(path, rng.random((400, 400)))
    with einfold.options(**SMALL):
        enp.copyto(mapped(path), enp.load(path, mmap_mode="r").T)
    assert_same(np.load(path), a.T)


@pytest.fixture
def dataset(tmp_path, rng):
    """The path of a file whose dataset x is contiguous, its values, and a map of them."""
    h5py, path = pytest.importorskip("h5py"), tmp_path / "a.h5"
    a = rng.random((400, 400))
    with h5py.File(path, "w") as file:
        offset = file.create_dataset("x", data=a).id.get_offset()
    return path, a, np.memmap(path, a.dtype, "r+", offset, a.shape)


def test_a_dataset_is_known_under_a_link_and_as_a_map(dataset):
    h5py, (path, a, view) = pytest.importorskip("h5py"), dataset
    einfold.einsum("ij->ji", f"{path}:x", out=view, **SMALL)
    assert_same(np.asarray(view), a.T)
    with h5py.File(path, "r+", locking=False) as file:
        einfold.einsum("ij->ji", f"{linked(path, os.link)}:x", out=file["x"], **SMALL)
        assert_same(file["x"][...], a)
        einfold.einsum("ij->ji", view, out=file["x"], **SMALL)
        assert_same(file["x"][...], a.T)


def test_results_beside_an_operands_dataset_are_no_change_to_it(dataset):
    path, a, _ = dataset
    einfold.einsum("ij->ji", f"{path}:x", out=f"{path}:t", **SMALL)
    einfold.decompose("ij->ik,kj", f"{path}:t", method="qr", out=(f"{path}:q", f"{path}:t"))
    np.testing.assert_allclose(einfold.einsum("ik,kj->ji", f"{path}:q", f"{path}:t"), a, atol=1e-12)


class Meddler:
    """A store of ones that calls `act` once, when the run is under way."""

    shape, dtype = (400, 400), np.dtype("f8")

    def __init__(self, act):
        self.act, self.boxes = act, 0

    def __getitem__(self, box):
        self.boxes += 1
        if self.boxes == 3:
            self.act()
        return np.ones(self.shape)[box]


def rewrite_last_number(path):
    with open(path, "r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(bytes(8))


@pytest.mark.parametrize("options", [SMALL, SIM | {"host_memory": 256 * KiB}], ids=["cpu", "sim"])
@pytest.mark.parametrize("writer", ["file", "dirty map"])
def test_an_input_that_is_rewritten_in_mid_run_is_refused(writer, options, path, rng, tmp_path):
    saved(path, rng.random((400, 400)))
    view = mapped(path)
    view += 1  # further writes to these pages do not set the modification time
    os.utime(path, (0, 0))
    act = (lambda: rewrite_last_number(path)) if writer == "file" else (lambda: view.fill(0))
    with pytest.raises(einfold.SetupError, match=r"a\.npy was changed while it was read"):
        einfold.einsum("ij,ij->ij", path, Meddler(act), out=tmp_path / "out.npy", **options)
    assert not (tmp_path / "out.npy").exists()


def test_an_input_that_is_replaced_in_mid_run_gives_the_old_values(path, rng, tmp_path):
    a = saved(path, rng.random((400, 400)))
    saved(tmp_path / "new.npy", -a)
    meddler = Meddler(lambda: os.replace(tmp_path / "new.npy", path))
    assert_same(einfold.einsum("ij,ij->ij", path, meddler, **SMALL), a)


def test_a_dataset_that_is_rewritten_in_mid_run_is_refused_or_named(dataset):
    path, _, view = dataset

    def change_one():
        view[5, 5] = 0
        os.utime(path, (0, 0))

    with pytest.warns(RuntimeWarning, match="was written while that dataset was read"):
        einfold.einsum("ij,ij->", f"{path}:x", Meddler(change_one), **SMALL)
    with pytest.raises(einfold.SetupError, match=r"a\.h5 was changed"):
        einfold.einsum("ij,ij->", f"{path}:x", Meddler(lambda: view.fill(0)), **SMALL)


@pytest.mark.parametrize(
    "work",
    [
        lambda path: linalg.svdvals(path),
        lambda path: einfold.decompose("ij->ik,kj", path, method="qr"),
        lambda path: float(enp.load(path, mmap_mode="r").sum()),
    ],
    ids=["factorization", "decompose", "array"],
)
def test_every_engine_notices_a_writer(work, path, rng):
    saved(path, rng.random((300, 300)))
    done = threading.Event()

    def keep_writing():
        while not done.is_set():
            rewrite_last_number(path)

    def try_often():  # the writer may sleep through a short run
        for _ in range(200):
            work(path)

    with ThreadPoolExecutor(1) as pool, einfold.options(**SMALL):
        pool.submit(keep_writing)
        try:
            with pytest.raises((einfold.SetupError, ValueError), match="changed"):
                try_often()
        finally:
            done.set()


@pytest.mark.parametrize("names", [("a.npy", "./a.npy"), ("a.h5:/x", "./a.h5:x")], ids=str)
@pytest.mark.parametrize("engine", ["linalg", "decompose"])
def test_two_results_cannot_have_one_place(engine, names, rng, tmp_path, monkeypatch):
    pytest.importorskip("h5py")
    monkeypatch.chdir(tmp_path)
    a = rng.random((5, 5))
    with pytest.raises(ValueError, match="overlap"):
        linalg.qr(a, out=names) if engine == "linalg" else einfold.decompose(
            "ij->ik,kj", a, out=names
        )
    assert not list(tmp_path.iterdir())
