"""Objects with `shape`, `dtype` and indexing by slices, as operands and as `out`."""

import gc
import itertools
import math
import subprocess
import sys
import weakref

import numpy as np
import pytest
from support import (
    DTYPES,
    TRANSFORM,
    KiB,
    MiB,
    assert_same,
    assert_within_budgets,
    environment,
    integers,
    transform_operands,
    transformed,
)

import einfold
import einfold.numpy as enp
from ranks import barrier, run_on_ranks

SMALL = {"devices": "cpu", "host_memory": 256 * KiB}
ON_GPUS = {"devices": "sim:2", "device_memory": 64 * KiB, "host_memory": 256 * KiB}


class Boxes:
    """A store over a private copy, which notes what it is asked for."""

    def __init__(self, values, chunks=None):
        self.values = np.array(values)
        self.shape, self.dtype, self.chunks = self.values.shape, self.values.dtype, chunks
        self.reads, self.writes = [], []
        self.failure, self.calls_left = None, 0

    def _note(self, log, key):
        self.calls_left -= 1
        if self.failure and self.calls_left < 0:
            raise self.failure
        log.append(key)

    def __getitem__(self, key):
        self._note(self.reads, key)
        return self.values[key]

    def __setitem__(self, key, box):
        self._note(self.writes, key)
        self.values[key] = box

    def largest_box(self):
        return max(self.values[key].nbytes for key in self.reads + self.writes)

    def chunks_touched(self, log):
        def along(part, chunk):
            return math.ceil(part.stop / chunk) - part.start // chunk

        return sum(math.prod(map(along, key, self.chunks)) for key in log)


def blank(shape, chunks=None):
    return Boxes(np.full(shape, np.nan), chunks)


@pytest.fixture(params=[SMALL, ON_GPUS], ids=["cpu", "sim"])
def tight(request):
    return request.param


@pytest.fixture(params=["h5py", "zarr", "netCDF4"])
def create(request, tmp_path):
    """Stores an array with that library. Returns a function that opens new handles on it."""
    library = pytest.importorskip(request.param)
    files = []

    def in_h5py(name, values, chunks):
        files.append(file := library.File(tmp_path / f"{name}.h5", "w"))
        file.create_dataset("g/x", data=values, chunks=chunks, compression=chunks and "gzip")
        file["link"] = file["g/x"]
        names = itertools.cycle(["g/x", "link"])
        return lambda: file[next(names)]

    def in_zarr(name, values, chunks):
        library.create_array(tmp_path / name, data=values, chunks=chunks or "auto")
        paths = itertools.cycle([f"{tmp_path}/{name}", f"{tmp_path}/./{name}/"])
        return lambda: library.open_array(next(paths))

    def in_netcdf(name, values, chunks):
        files.append(file := library.Dataset(tmp_path / f"{name}.nc", "w"))
        axes = [file.createDimension(f"d{axis}", n) for axis, n in enumerate(values.shape)]
        file.createVariable("x", values.dtype, axes, chunksizes=chunks)[...] = values
        return lambda: file["x"]

    yield {"h5py": in_h5py, "zarr": in_zarr, "netCDF4": in_netcdf}[request.param]
    for file in files:
        file.close()


def test_a_contraction_streams_from_store_to_store(tight, rng):
    operands = transform_operands(rng, 48)
    source, out = Boxes(operands[0], (8, 8, 8)), blank((48,) * 3, (8, 8, 8))
    assert einfold.einsum(TRANSFORM, source, *operands[1:], out=out, **tight) is out
    assert_same(out.values, transformed(operands))
    assert_within_budgets(tight)
    assert max(source.largest_box(), out.largest_box()) <= tight["host_memory"] // 4
    assert not out.reads


@pytest.mark.parametrize("chunks", [(30, 40), (300, 4), (3, 400), (37, 23)])
@pytest.mark.parametrize("subscripts", ["ij->i", "ij->j", "ij->ij"])
def test_each_chunk_is_read_and_written_about_once(subscripts, chunks, tight, rng):
    a = integers(rng, (300, 400))
    source = Boxes(a, chunks)
    out = blank(a.shape, chunks) if subscripts == "ij->ij" else None
    found = einfold.einsum(subscripts, source, out=out, **tight)
    assert_same(found if out is None else out.values, np.einsum(subscripts, a))
    count = source.chunks_touched([np.s_[0:300, 0:400]])
    assert count <= source.chunks_touched(source.reads) <= 1.5 * count
    assert out is None or out.chunks_touched(out.writes) <= 1.5 * count


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype(">f8"), np.dtype(">c8")], ids=str)
def test_every_type_goes_in_and_out(dtype, rng):
    a = integers(rng, (5, 7), dtype)
    out = Boxes(np.zeros((7, 5), dtype))
    einfold.einsum("ij->ji", Boxes(a), out=out)
    assert_same(out.values, a.T)


def test_diagonals_broadcasts_scalars_and_empty_stores(tight, rng):
    a, row = integers(rng, (200, 200)), integers(rng, (1, 200))
    assert_same(einfold.einsum("ii->i", Boxes(a, (16, 16)), **tight), np.diag(a))
    assert_same(einfold.einsum("ij,ij->ij", Boxes(a), Boxes(row), **tight), a * row)
    total = blank(())
    einfold.einsum("ij,->", Boxes(a), Boxes(np.float32(2)), out=total, **tight)
    assert total.values == 2 * a.sum()
    nothing = Boxes(np.zeros((0, 3)))
    assert_same(einfold.einsum("ij->j", nothing, **tight), np.zeros(3))
    einfold.einsum("ij", nothing, out=nothing, **tight)
    assert not nothing.reads + nothing.writes


def test_plans_read_nothing_and_keep_no_store(rng):
    a, b = Boxes(integers(rng, (20, 30))), Boxes(integers(rng, (30, 10)))
    plan = einfold.plan("ij,jk", a, b)
    einfold.contract_path("ij,jk", a, b)
    einfold.linalg.dry_run("qr", a)
    with pytest.raises(einfold.BudgetError):
        einfold.einsum("ij,jk", a, b, host_memory=64)
    assert not a.reads + b.reads
    other, out = Boxes(-a.values), blank((20, 10))
    for found in (plan(a, b), einfold.contract("ij,jk", a, b), einfold.tensordot(a, b, 1)):
        assert_same(found, a.values @ b.values)
    assert_same(plan(other, b.values, out=out).values, -a.values @ b.values)
    alive = [weakref.ref(x) for x in (a, b, other, out)]
    del a, b, other, out
    gc.collect()
    assert not any(reference() for reference in alive)


@pytest.mark.slow
def test_factorizations_stream(tight, rng):
    a = rng.standard_normal((200, 200))
    a = a @ a.T + 200 * np.eye(200)
    source, vectors, x = Boxes(a, (20, 20)), blank(a.shape), blank(a.shape, (25, 25))
    options = (
        tight | {"device_memory": 256 * KiB, "host_memory": 320 * KiB}
        if "device_memory" in tight
        else tight
    )
    values, _ = einfold.linalg.eigh(source, out=(None, vectors), **options)
    np.testing.assert_allclose(vectors.values * values @ vectors.values.T, a, atol=1e-8)
    einfold.linalg.solve(source, Boxes(a.T), out=x, **options)
    np.testing.assert_allclose(x.values, np.eye(200), atol=1e-10)
    einfold.linalg.cholesky(source, out=source, overwrite=True, **options)
    np.testing.assert_allclose(source.values, np.linalg.cholesky(a), atol=1e-10)
    assert max(store.largest_box() for store in (source, vectors, x)) < a.nbytes // 4


def test_decompose_streams(tight, rng, tmp_path):
    a = rng.standard_normal((60, 40, 4)) @ rng.standard_normal((4, 20))
    tight = tight | {"device_memory": 256 * KiB} if "device_memory" in tight else tight
    source, q = Boxes(a, (10, 10, 10)), blank((60, 40, 20))
    found, r = einfold.decompose("ijk->ijx,xk", source, out=(q, None), **tight)
    assert found is q
    np.testing.assert_allclose(q.values @ r, a, atol=1e-10)
    assert max(source.largest_box(), q.largest_box()) < a.nbytes // 4
    out = (tmp_path / "u.npy", blank(4), None)
    _, s, v = einfold.decompose("ijk->ijx,xk", source, rel_cutoff=1e-9, out=out, **tight)
    np.testing.assert_allclose(np.load(out[0]) * s.values @ v, a, atol=1e-10)
    with pytest.raises(ValueError, match="shape"):
        einfold.decompose("ijk->ijx,xk", source, out=(blank((60, 40, 3)), None))


def test_arrays_come_from_stores_and_go_to_them(tight, rng):
    a = integers(rng, (300, 300))
    source, outs = Boxes(a, (30, 30)), [blank(a.shape) for _ in range(4)]
    with einfold.options(**tight):
        x = enp.asarray(source)
        enp.add(x, source, out=outs[0])
        enp.einsum("ij->ji", x, out=outs[1])
        enp.copyto(outs[2], x[0].astype("f4"))
        enp.copyto(outs[3], 7)
        enp.copyto(outs[3], x, where=x > 0)
        assert_same(np.asarray(enp.array(source, "i2")), a.astype("i2"))
    expected = [2 * a, a.T, np.tile(a[0], (300, 1)), np.where(a > 0, a, 7)]
    assert_same([out.values for out in outs], expected)
    assert max(store.largest_box() for store in (source, *outs)) < a.nbytes // 4


def test_the_libraries_stores_work_in_each_engine(create, rng):
    a = integers(rng, (90, 60))
    source, out = create("a", a, (30, 20))(), create("out", np.zeros((60, 60)), (20, 20))()
    einfold.einsum("ki,kj", source, source, out=out, **ON_GPUS)
    assert_same(np.asarray(out[...]), a.T @ a)
    np.testing.assert_allclose(einfold.linalg.svdvals(source), np.linalg.svdvals(a))
    einfold.linalg.inv(out, out=out)
    np.testing.assert_allclose(np.asarray(out[...]) @ a.T @ a, np.eye(60), atol=1e-9)
    assert_same(np.asarray(enp.asarray(source)), a)
    assert einfold.einsum("", create("scalar", np.array(2.5), None)()) == 2.5


def test_two_handles_on_one_dataset_are_known_to_overlap(create, rng):
    a = integers(rng, (240, 240))
    handle = create("a", a, (60, 60))
    einfold.einsum("ij->ji", handle(), out=handle(), **SMALL)
    assert_same(np.asarray(handle()[...]), a.T)


@pytest.mark.slow
def test_a_handle_and_a_path_are_known_to_overlap(rng, tmp_path, monkeypatch):
    h5py = pytest.importorskip("h5py")
    a = integers(rng, (240, 240))
    with h5py.File(tmp_path / "a.h5", "w", locking=False) as file:
        file["x"] = a
        file.flush()
        monkeypatch.chdir(tmp_path)
        einfold.einsum("ij->ji", "a.h5:x", out=file["x"], **SMALL)
        assert_same(file["x"][...], a.T)


def test_a_virtual_dataset_is_known_to_overlap_its_source(rng, tmp_path):
    h5py = pytest.importorskip("h5py")
    a = integers(rng, (240, 240))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = a
        layout = h5py.VirtualLayout(a.shape, a.dtype)
        layout[:] = h5py.VirtualSource(file["x"])
        shown = file.create_virtual_dataset("shown", layout)
        for operand, out, expected in [(shown, file["x"], a.T), (file["x"], shown, a)]:
            einfold.einsum("ij->ji", operand, out=out, **SMALL)
            assert_same(file["x"][...], expected)


class ArrayLike(Boxes):
    """The release took such objects through numpy.asarray."""

    def __array__(self, dtype=None, copy=None):
        return self.values


def test_a_store_may_be_its_own_output_or_share_memory_with_an_array(tight, rng):
    a = integers(rng, (240, 240))
    for store in (Boxes(a), ArrayLike(a)):
        einfold.einsum("ij->ji", store, out=store, **tight)
        assert_same(store.values, a.T)
    for operand, out, expected in [(store, store.values, a), (store.values, store, a.T)]:
        einfold.einsum("ij->ji", operand, out=out, **tight)
        assert_same(store.values, expected)


@pytest.mark.parametrize(
    "getitem",
    [
        lambda self, number: self.values[int(number)],
        lambda self, key: self.values,
        lambda self, key: self.values[key[0]],
        lambda self, key: self.values[tuple(slice(x.start, x.stop + 1) for x in key)],
    ],
)
def test_an_array_like_that_slices_poorly_is_read_whole(getitem, rng):
    a = integers(rng, (200, 300))
    poor = type("Poor", (ArrayLike,), {"__getitem__": getitem})(a)
    assert_same(einfold.einsum("ij->j", poor, **SMALL), a.sum(0))
    assert_same(np.asarray(enp.asarray(poor)), a)


def test_dask_xarray_and_pandas_give_what_numpy_makes_of_them(rng):
    dask, xarray, pandas = map(pytest.importorskip, ("dask.array", "xarray", "pandas"))
    v = integers(rng, 50)
    lazy = dask.from_array(v, chunks=((10, 25, 15),))
    mislabelled = lazy.map_blocks(lambda x: x + 0.5, dtype="i8")
    arrays = [lazy, lazy[lazy > 0], mislabelled, xarray.DataArray(v), xarray.DataArray(lazy)]
    for array in [*arrays, pandas.Series(v, index=v), pandas.DataFrame({"dtype": v})]:
        assert_same(einfold.einsum("...", array), np.asarray(array))


def test_netcdf_is_scaled_and_no_mask_is_lost(tmp_path):
    netcdf = pytest.importorskip("netCDF4")
    with netcdf.Dataset(tmp_path / "a.nc", "w") as file:
        packed = file.createVariable("x", "i2", [file.createDimension("n", 4)], fill_value=-1)
        packed.scale_factor = 0.25
        packed[:3] = 1
        with pytest.raises(ValueError, match=r"masked elements in \[0:4\]"):
            einfold.einsum("i", packed)
        einfold.einsum("i", np.arange(4) / 4, out=packed)
        assert_same(einfold.einsum("i", packed), np.arange(4) / 4)


def test_a_sharded_zarr_array_is_written_by_whole_shards(rng, tmp_path, monkeypatch):
    zarr = pytest.importorskip("zarr")
    a = integers(rng, (128, 256))
    out = zarr.create_array(tmp_path, shape=a.shape, dtype="f8", chunks=(8, 16), shards=(64, 32))
    log, write = Boxes(a, out.shards), zarr.AsyncArray.setitem
    monkeypatch.setattr(zarr.AsyncArray, "setitem", lambda *x: log.writes.append(x[1]) or write(*x))
    einfold.einsum("ij", a, out=out, **SMALL)
    assert_same(out[...], a)
    assert len(log.writes) > 1 and log.chunks_touched(log.writes) == 16


ENGINES = {
    "einsum": lambda a, out: einfold.einsum("ij,jk", a, np.eye(100), out=out),
    "linalg": lambda a, out: einfold.linalg.inv(a, out=out),
    "decompose": lambda a, out: einfold.decompose("ij->ix,xj", a, out=(out, None)),
    "arrays": lambda a, out: enp.copyto(out, enp.asarray(a)),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "failure", [KeyError("chunk"), KeyboardInterrupt(), MemoryError()], ids=repr
)
def test_the_callers_exception_reaches_the_caller(engine, failure, tight):
    a, out = Boxes(np.eye(100)), blank((100, 100))
    with einfold.options(**tight):
        for store, calls in itertools.product((a, out), (0, 1)):
            store.failure, store.calls_left = failure, calls
            with pytest.raises(type(failure)) as caught:
                ENGINES[engine](a, out)
            assert caught.value is failure
            store.failure = None
        ENGINES[engine](a, out)
    np.testing.assert_allclose(abs(out.values), np.eye(100))


def test_what_is_wrong_with_a_store_is_named():
    store = Boxes(np.ones((3, 4)))
    store.values = np.ones((3, 2))
    with pytest.raises(ValueError, match=r"shape \(3, 2\) for \[0:3, 0:4\], but must give \(3, 4"):
        einfold.einsum("ij", store)
    store.values = np.ones((3, 4), complex)
    with pytest.raises(TypeError, match=r"gave complex128 .* its dtype is float64"):
        einfold.einsum("ij", store)
    with pytest.raises(TypeError, match="not supported"):
        einfold.einsum("i", Boxes(["a"]))
    with pytest.raises(ValueError, match="shape"):
        einfold.einsum("i", np.ones(3), out=blank(4))
    with pytest.raises(TypeError, match="cast"):
        einfold.einsum("i", np.ones(3), out=Boxes([1, 2, 3]))
    frozen = type("Frozen", (), {"shape": (3,), "dtype": float, "__getitem__": None})()
    with pytest.raises(ValueError, match="read-only"):
        einfold.einsum("i", np.ones(3), out=frozen)


def test_a_store_may_keep_its_boxes_and_may_call_einfold(tight, rng):
    u, v = integers(rng, 300), integers(rng, 400)

    class Outer:
        shape, dtype, kept = (300, 400), "float64", []

        def __getitem__(self, key):
            return einfold.einsum("i,j", u[key[0]], v[key[1]], **tight)

        def __setitem__(self, key, box):
            self.kept.append((key, box))

    einfold.einsum("ij", Outer(), out=Outer(), **tight)
    einfold.release_memory()
    assert len(Outer.kept) > 1
    for key, box in Outer.kept:
        assert_same(box, np.outer(u, v)[key])
    assert_same(np.asarray(enp.asarray(Outer())), np.outer(u, v))


def test_a_checkpoint_resumes_after_a_store_has_failed(rng, tmp_path):
    a, b = integers(rng, (400, 300)), integers(rng, (300, 200))
    source, out = Boxes(a, (20, 300)), blank((400, 200))
    options = SMALL | {"checkpoint": tmp_path / "progress"}
    einfold.einsum("ij,jk", source, b, out=blank((400, 200)), **options)
    source.failure, source.calls_left = OSError("gone"), len(source.reads) - 2
    with pytest.raises(OSError, match="gone"):
        einfold.einsum("ij,jk", source, b, out=out, **options)
    source.failure = None
    einfold.einsum("ij,jk", source, b, out=out, **options)
    assert_same(out.values, a @ b)


def _stores_on_ranks(folder):
    import h5py
    import zarr

    world, a = einfold.Ranks(), integers(np.random.default_rng(0), (120, 120))
    with einfold.options(comm="world", devices="cpu"):
        assert_same(einfold.einsum("ij,jk", Boxes(a), Boxes(a, (30, 30))), a @ a)
        np.testing.assert_allclose(einfold.linalg.svdvals(Boxes(a)), np.linalg.svdvals(a))
        assert_same(np.asarray(enp.asarray(Boxes(a))), a)
        out = zarr.open_array(f"{folder}/out")
        einfold.einsum("ij,jk", Boxes(a), a, out=out)
        assert_same(out[...], a @ a)
        einfold.einsum("ij,jk", f"{folder}/a.h5:a", a, out=f"{folder}/a.h5:product")
        with h5py.File(f"{folder}/a.h5") as file:
            assert_same(file["product"][...], a @ a)
        barrier()
        failing = Boxes(a)
        failing.failure = OSError("gone") if world.rank == 1 else None
        with pytest.raises(einfold.SetupError, match=r"rank 1 .*gone"):
            einfold.einsum("ij,jk", failing, a)


@pytest.mark.slow
def test_ranks_read_and_write_stores(rng, tmp_path):
    h5py, zarr = map(pytest.importorskip, ("h5py", "zarr"))
    zarr.create_array(tmp_path / "out", shape=(120, 120), dtype="f8", chunks=(50, 50))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=integers(rng, (120, 120)), compression="gzip")
    run_on_ranks(2, _stores_on_ranks, tmp_path)


MEASURE = """
import sys, numpy as np, einfold
def peak():
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024
library = __import__(sys.argv[1])
a = library.File(sys.argv[2])["a"] if sys.argv[1] == "h5py" else library.open_array(sys.argv[2])
einfold.einsum("ij,j", a[:200, :200], np.ones(200), devices="cpu")
before = peak()
result = einfold.einsum("ij,j", a, np.arange(8000.0), devices="cpu", host_memory="8MiB")
growth = peak() - before
assert (result == np.arange(6000) * np.arange(8000).sum()).all()
print(growth, einfold.last_report()["peak_host_bytes"])
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["h5py", "zarr"])
def test_a_large_dataset_is_read_within_the_budget(name, tmp_path):
    library, path, shape = pytest.importorskip(name), tmp_path / "a", (6000, 8000)
    if name == "h5py":
        a = library.File(path, "w").create_dataset("a", shape, "f8")
    else:
        a = library.create_array(path, shape=shape, dtype="f8", chunks=(250, 250))
    for row in range(0, 6000, 500):
        a[row : row + 500] = np.broadcast_to(np.arange(row, row + 500.0)[:, None], (500, 8000))
    if name == "h5py":
        a.file.close()
    words = [sys.executable, "-c", MEASURE, name, path]
    growth, reported = map(float, subprocess.check_output(words, env=environment()).split())
    assert growth <= 8 * MiB and 0 < reported <= 8 * MiB


MEASURE_TRANSFORM = """
import sys, numpy as np, einfold
def resident(field):
    return int(open("/proc/self/status").read().partition(field + ":")[2].split()[0]) * 1024
library, form = __import__(sys.argv[1]), {"shape": (400, 400, 400), "dtype": "f8"}
if sys.argv[1] == "h5py":
    k = library.File("k")["k"]
    out = library.File("out", "w").create_dataset("out", **form, chunks=k.chunks)
else:
    k, out = library.open_array("k"), library.create_array("out", **form)
u = np.eye(400)[::-1].copy()
before = resident("VmRSS")
with einfold.options(devices="cpu", host_memory="64MiB", threads=2):
    einfold.einsum("ijk,il,jm,kn->lmn", k, u, u, u, out=out)
print(resident("VmHWM") - before)
assert (out[:3] == k[-3:][::-1, ::-1, ::-1]).all()
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["h5py", "zarr"])
def test_a_transform_from_store_to_store_stays_within_the_budget(name, rng, tmp_path):
    library, form = pytest.importorskip(name), {"shape": (400, 400, 400), "dtype": "f8"}
    if name == "h5py":
        k = library.File(tmp_path / "k", "w").create_dataset("k", **form, chunks=(50, 50, 50))
    else:
        k = library.create_array(tmp_path / "k", **form)
    for row in range(0, 400, 50):
        k[row : row + 50] = rng.random((50, 400, 400))
    if name == "h5py":
        k.file.close()
    words = [sys.executable, "-c", MEASURE_TRANSFORM, name]
    assert int(subprocess.check_output(words, env=environment(), cwd=tmp_path)) <= 64 * MiB


def test_decompose_takes_an_array_that_is_in_scratch(rng):
    a = rng.random((300, 20, 30))
    with einfold.options(devices="cpu", host_memory="1MiB"):
        x = enp.asarray(a)
        assert x.device == "file"
        q, r = einfold.decompose("ijk->ijx,xk", x)
        assert isinstance(q, enp.ndarray)
        np.testing.assert_allclose(np.asarray(q) @ np.asarray(r), a, atol=1e-12)
