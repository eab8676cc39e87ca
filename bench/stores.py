"""The transform from one chunked store to another on the CPU, beside Dask. Needs h5py and Zarr.

Each run has a process of its own, for its peak resident size. The files stay in the page cache.
"""

import argparse
import contextlib
import multiprocessing
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import require_close, table

TRANSFORM = "ijk,il,jm,kn->lmn"
BUDGET = "64MiB"
CORES = len(os.sched_getaffinity(0))
CUBE = (50, 50, 50)

# The keywords with which each library makes its arrays. HDF5's default is to have no chunks.
LAYOUTS: dict[str, dict[str, Any]] = {
    "zarr": {},
    "zarr-cubes": {"chunks": CUBE},
    "hdf5": {},
    "hdf5-cubes": {"chunks": CUBE},
}


@contextlib.contextmanager
def opened(layout: str, path: Path, new_shape: tuple[int, ...] | None = None) -> Iterator[Any]:
    keywords = {"shape": new_shape, "dtype": "f8"} | LAYOUTS[layout]
    if layout.startswith("zarr"):
        import zarr

        yield zarr.create_array(path, **keywords) if new_shape else zarr.open_array(path, mode="r")
    else:
        import h5py

        with h5py.File(path, "w" if new_shape else "r") as file:
            yield file.create_dataset("x", **keywords) if new_shape else file["x"]


def slab_of(store: Any, axis: int) -> int:
    return int(store.chunks[axis]) if store.chunks else CUBE[axis]


def by_einfold() -> Callable[..., Any]:
    import einfold

    options = {"devices": "cpu", "host_memory": BUDGET}
    return lambda k, u, out: einfold.einsum(TRANSFORM, k, u, u, u, out=out, **options)


def by_dask_tensordot(follows_store: bool) -> Callable[..., Any]:
    """In the store's chunks, as `from_zarr` has them, or else in Dask's own choice of blocks."""
    import dask.array as da

    def run(k: Any, u: Any, out: Any) -> None:
        chunks = (k.chunks or CUBE) if follows_store else "auto"
        x = da.from_array(k, chunks=chunks)
        for _ in range(3):
            width = x.chunksize[0] if follows_store else -1
            x = da.tensordot(x, da.from_array(u, chunks=(x.chunks[0], width)), (0, 0))
        blocks = da.core.normalize_chunks(chunks, out.shape, None, out.dtype, out.chunks)
        x.rechunk(blocks).store(out, lock=False, num_workers=CORES)

    return run


def by_dask_slabs() -> Callable[..., Any]:
    """Two passes over slabs of whole chunks, with a rechunk between them: no partial sums."""
    import dask.array as da

    def run(k: Any, u: Any, out: Any) -> None:
        def first_axis(slab: Any) -> Any:
            return (u.T @ slab.reshape(len(u), -1)).reshape(slab.shape)

        x = da.from_array(k, chunks=(-1, slab_of(k, 1), -1), name=False)
        x = x.map_blocks(first_axis, meta=np.empty((0, 0, 0))).rechunk((slab_of(out, 0), -1, -1))
        x = x.map_blocks(lambda slab: u.T @ slab @ u, meta=np.empty((0, 0, 0)))
        x.store(out, lock=False, num_workers=CORES)

    return run


CONTENDERS: dict[str, Callable[[], Callable[..., Any]]] = {
    "einfold": by_einfold,
    "store-chunks": lambda: by_dask_tensordot(follows_store=True),
    "auto-chunks": lambda: by_dask_tensordot(follows_store=False),
    "slabs": by_dask_slabs,
}


def resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(name: str, layout: str, folder: Path, u: Any) -> tuple[float, float, float]:
    """Seconds, CPU seconds and the growth in MiB, after the imports."""
    run = CONTENDERS[name]()
    with opened(layout, folder / "k") as k, opened(layout, folder / "out", k.shape) as out:
        before, wall, cpu = resident_mib("VmRSS"), time.perf_counter(), time.process_time()
        run(k, u, out)
    return time.perf_counter() - wall, time.process_time() - cpu, resident_mib("VmHWM") - before


def applied(store: Any, vector: Any) -> Any:
    step = slab_of(store, 0)
    return np.concatenate([store[i : i + step] @ vector for i in range(0, len(vector), step)])


def compare(layout: str, folder: Path, arguments: argparse.Namespace) -> Iterator[list[Any]]:
    n, rng = arguments.extent, np.random.default_rng(0)
    u, vector = rng.standard_normal((n, n)), rng.standard_normal(n)
    with opened(layout, folder / "k", (n, n, n)) as k:
        for i in range(0, n, step := slab_of(k, 0)):
            k[i : i + step] = rng.random((min(step, n - i), n, n)) - 0.5
        expected, chunks = u.T @ applied(k, u @ vector) @ u, k.chunks
    for name in arguments.only or CONTENDERS:
        # Dask has a thread for each core already, and is slower if the BLAS starts more.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        runs = []
        for _ in range(arguments.repeats):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                runs.append(pool.apply(measure, (name, layout, folder, u)))
            with opened(layout, folder / "out") as out:
                error = np.abs(applied(out, vector) - expected).max() / np.abs(expected).max()
            require_close(name, error, 1e-12)
            (shutil.rmtree if (folder / "out").is_dir() else os.remove)(folder / "out")
        yield [layout, chunks, name, *min(runs)[:2], round(max(run[2] for run in runs))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layouts", nargs="*", metavar="LAYOUT", help=f"of {', '.join(LAYOUTS)}")
    parser.add_argument("--extent", type=int, default=400)
    parser.add_argument("--repeats", type=int, default=3, help="of which the fastest counts")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS)
    arguments = parser.parse_args()
    rows: list[list[Any]] = []
    for layout in arguments.layouts or LAYOUTS:
        with tempfile.TemporaryDirectory() as folder:
            rows += compare(layout, Path(folder), arguments)
    print(table(["Stores", "Chunks", "By", "Seconds", "CPU seconds", "Growth, MiB"], rows))


if __name__ == "__main__":
    main()
