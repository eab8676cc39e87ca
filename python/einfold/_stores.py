"""Stores: objects with `shape`, `dtype` and indexing by slices, which stream a box at a time."""

import asyncio
import contextlib
import math
import operator
import os
import weakref
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from einfold._blocks import slices_of
from einfold._foreign import NotPlainError, check_plain, computed, is_masked, packages_of
from einfold._options import dtype_name

Array = np.ndarray[Any, Any]

# What an object raises whose indexing is not NumPy's.
_POOR_SLICING = (AttributeError, LookupError, NotImplementedError, TypeError, ValueError)

_BYTES_FOR_A_WORKER = 2 << 20  # of a box of a Zarr array

# The HDF5 datasets in use, by their place in their file. Links can give one several names.
_datasets: weakref.WeakValueDictionary[int, "Store"] = weakref.WeakValueDictionary()


class _LocalZarr:
    """Gives each access new threads. In Zarr's own pool, which grows with the number of cores,
    malloc keeps a few chunks for every thread."""

    def __init__(self, array: Any) -> None:
        self.array = array.async_array

    @staticmethod
    def suits(source: Any) -> bool:
        """A subclass may index otherwise, and a remote store needs Zarr's own loop."""
        kinds = type(source), type(getattr(source, "store", None))
        names = [(kind.__module__.partition(".")[0], kind.__name__) for kind in kinds]
        return names == [("zarr", "Array"), ("zarr", "LocalStore")] and hasattr(
            source, "async_array"
        )

    def _run(self, access: Coroutine[Any, Any, Any], box: Any) -> Any:
        size = math.prod(part.stop - part.start for part in box) * self.array.dtype.itemsize

        async def with_few_workers() -> Any:
            workers = ThreadPoolExecutor(max(size // _BYTES_FOR_A_WORKER, 1))
            asyncio.get_running_loop().set_default_executor(workers)
            return await access

        with ThreadPoolExecutor(1) as thread:  # the caller's may run a loop, as in Jupyter
            return thread.submit(asyncio.run, with_few_workers()).result()

    def __getitem__(self, box: Any) -> Any:
        return self._run(self.array.getitem(box), box)

    def __setitem__(self, box: Any, values: Array) -> None:
        self._run(self.array.setitem(box, values), box)


class Store:
    """The caller's object, as the core reads or writes it. Raises TypeError if it is no store."""

    def __init__(self, source: Any, is_output: bool) -> None:
        self.source = _LocalZarr(source) if _LocalZarr.suits(source) else source
        self.name = f"the {type(source).__name__}"
        try:
            self.shape = tuple(map(operator.index, source.shape))
            kind = source.dtype
            self.dtype = (
                kind.newbyteorder("=") if isinstance(kind, np.dtype) else np.dtype(dtype_name(kind))
            )
        except (AttributeError, TypeError) as error:
            raise TypeError(f"{self.name} needs a shape and a dtype to be a store.") from error
        self.chunks = _chunks_of(source, self.shape, is_output)
        self.identity = _identity_of(source)
        self.memory: Array | None = None  # the NumPy array whose views its boxes are, if any
        if "h5py" in packages_of(source) and hasattr(source, "id"):
            self.identity = _datasets.setdefault(hash(source.id), self).identity

    def probe(self) -> None:
        """Tries its indexing, and takes the type that it really gives, which netCDF may scale."""
        extents = origin = [0] * len(self.shape)
        try:
            box = self._box(origin, extents)
        except _POOR_SLICING:
            box = None
        if box is None or box.dtype.name != self.dtype.name:  # an empty box may be a special case
            extents = list(map(min, self.chunks or [1] * len(origin), self.shape))
            if (box := self._box(origin, extents)) is not np.ma.masked:
                self.dtype = box.dtype.newbyteorder("=")
        if (owner := _owner_of(box)) is not box and owner is _owner_of(self._box(origin, extents)):
            mapped = getattr(owner, "filename", None)  # a numpy.memmap's
            self.memory, self.identity = owner, str(mapped or f"object {id(owner)}")

    def _box(self, origin: Sequence[int], extents: Sequence[int]) -> Array:
        given = computed(self.source[slices_of(origin, extents)])
        if not is_masked(given):  # read() names the box
            check_plain(given)
        box: Array = np.asanyarray(given)
        if box.shape != tuple(extents):
            raise ValueError(
                f"{self.name} gave shape {box.shape} for {_shown(origin, extents)}, "
                f"but must give {tuple(extents)}."
            )
        return box

    def read(self, origin: Sequence[int], extents: Sequence[int]) -> Array:
        box = self._box(origin, extents)
        if is_masked(box):
            raise ValueError(
                f"{self.name} has masked elements in {_shown(origin, extents)}. Fill them in, or "
                "to take a netCDF variable's fill values, call its set_auto_mask(False)."
            )
        if not np.can_cast(box.dtype, self.dtype):
            raise TypeError(
                f"{self.name} gave {box.dtype} for {_shown(origin, extents)}, "
                f"but its dtype is {self.dtype}."
            )
        return np.ascontiguousarray(box, self.dtype)

    def write(self, origin: Sequence[int], extents: Sequence[int], data: bytearray) -> None:
        self.source[slices_of(origin, extents)] = np.frombuffer(data, self.dtype).reshape(extents)

    def export(self) -> object:
        identity = os.fsencode(self.identity)
        return self.shape, self.dtype.name, self.chunks, identity, self.read, self.write


def _is_array_like(source: Any) -> bool:
    """Whether numpy.asarray can read it whole."""
    return any(hasattr(source, name) for name in ("__array__", "__array_interface__", "__len__"))


def operand_store(source: Any) -> Store | Array:
    """What is in memory anyway, or cannot be read by boxes, becomes NumPy's array."""
    if isinstance(source, Store):
        return source
    check_plain(source)
    if getattr(source, "_in_memory", None) is True:  # xarray's
        return np.asarray(source)
    if not _is_array_like(source):
        return Store(source, is_output=False)
    try:
        store = Store(source, is_output=False)
        store.probe()
    except _POOR_SLICING as error:
        if isinstance(error, NotPlainError):
            raise
        try:
            return np.asarray(source)
        except Exception:
            raise error from None
    return np.asarray(source) if store.dtype.kind == "O" else store


def output_store(source: Any) -> Store:
    check_plain(source)
    store = Store(source, is_output=True)
    if _is_array_like(source) and hasattr(source, "__getitem__"):
        with contextlib.suppress(*_POOR_SLICING):
            store.probe()
    return store


def apart_from(operand: Any, out: Any) -> Any:
    """The operand, or a copy if it shares memory with `out` in a way that the core cannot see."""
    if isinstance(operand, Store) and isinstance(out, Store) and _sources(operand) & _sources(out):
        operand.identity = out.identity  # so that the core sees it
    if isinstance(operand, Store) == isinstance(out, Store):
        return operand
    store, array = (operand, out) if isinstance(operand, Store) else (out, operand)
    if not (isinstance(array, np.ndarray) and np.may_share_memory(store.memory, array)):
        return operand
    return (store.read([0] * len(store.shape), store.shape) if store is operand else array).copy()


def _sources(store: Store) -> set[str]:
    """Its identity, and for a virtual dataset of HDF5 those of the datasets that it shows."""
    found = {store.identity}
    dataset: Any = store.source
    if "h5py" in packages_of(dataset) and getattr(dataset, "is_virtual", False):
        own = dataset.file.filename
        for _, file, name, _ in dataset.virtual_sources():
            path = own if file == "." else os.path.join(os.path.dirname(own), file)
            found.add(f"{os.path.realpath(path)}:/{name.lstrip('/')}")
    return found


def _owner_of(array: Array) -> Array:
    return _owner_of(array.base) if isinstance(array.base, np.ndarray) else array


def _shown(origin: Sequence[int], extents: Sequence[int]) -> str:
    return f"[{', '.join(f'{part.start}:{part.stop}' for part in slices_of(origin, extents))}]"


def _chunks_of(source: Any, shape: Sequence[int], is_output: bool) -> list[int]:
    """Empty if it has none, or none that suit its shape."""
    try:
        if "netCDF4" in packages_of(source):
            given = source.chunking()
        else:  # Zarr reads the chunks of a shard singly, but writes it whole
            given = (is_output and getattr(source, "shards", None)) or source.chunks
        # Dask lists the extents of all its chunks along each axis.
        sizes = [operator.index(max(n) if isinstance(n, tuple) else n) for n in given]
        pairs = zip(sizes, shape, strict=True)
        return [max(size if 0 < size < extent else extent, 1) for size, extent in pairs]
    except _POOR_SLICING:
        return []


def _identity_of(source: Any) -> str:
    packages = packages_of(source)
    try:
        if "h5py" in packages:
            return f"{os.path.realpath(source.file.filename)}:{source.name}"
        if "netCDF4" in packages:
            group = source.group()
            return f"{os.path.realpath(group.filepath())}:{group.path.rstrip('/')}/{source.name}"
        if "zarr" in packages:
            root = getattr(source.store, "root", None) or getattr(source.store, "path", None)
            return os.path.realpath(f"{root}/{source.path}") if root else str(source.store_path)
    except AttributeError:  # a view of a dataset, such as h5py's astype() gives
        pass
    return f"object {id(source)}"
