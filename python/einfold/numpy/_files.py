"""Arrays from and to files. No array is ever whole in NumPy's memory."""

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import os
import pickle
import re
import secrets
import shutil
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from einfold._collective import collectively
from einfold._log import warn
from einfold._options import file_name, merged
from einfold._ranks import Ranks
from einfold.numpy._arguments import number_of
from einfold.numpy._array import as_array, native, ndarray, note_report
from einfold.numpy._coverage import not_covered
from einfold.numpy._creation import FILE_MODES
from einfold.numpy._pieces import PIECE, Piece, collected, pieces_of, row_blocks
from einfold.numpy._shapes import _with_rank, squeeze

__all__ = ["frombuffer", "fromfile", "load", "loadtxt", "save", "savetxt", "savez"]
__all__ += ["savez_compressed"]

_PACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def _is_path(file: Any) -> bool:
    return isinstance(file, str | bytes | os.PathLike)


def _with_suffix(file: Any, suffix: str) -> Any:
    return os.fsdecode(file).removesuffix(suffix) + suffix if _is_path(file) else file


def _packer(file: Any) -> Any:
    return _PACKERS.get(os.path.splitext(os.fsdecode(file))[1]) if _is_path(file) else None


@contextlib.contextmanager
def _replacing(file: Any) -> Iterator[Any]:
    """A stream whose bytes take the place of the file, once all are written."""
    if os.path.exists(file) and not os.path.isfile(file):  # a pipe, say
        with open(file, "wb") as stream:
            yield stream
        return
    path = os.path.realpath(os.fsdecode(file))
    partial = os.path.join(os.path.dirname(path), f".einfold-{secrets.token_hex(8)}")
    try:
        with open(partial, "xb") as stream:
            yield stream
        if os.path.exists(path):
            shutil.copymode(path, partial)
        os.replace(partial, path)
    except OSError as error:
        error.filename = os.fspath(file) if error.filename == partial else error.filename
        raise
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def _write(file: Any, write: Callable[[Any], None]) -> None:
    """All ranks read the arrays, since that is collective, but only the first writes to a path."""
    if not _is_path(file):
        write(file)
        return
    comm = merged({}).get("comm", "world")
    ranks = Ranks(comm)

    def work() -> None:
        with _Nowhere() if ranks.rank else _replacing(file) as stream:
            write(stream)

    if ranks.size == 1:
        work()
    else:
        collectively(comm, work)


class _Nowhere(io.RawIOBase):
    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return len(data)


def _write_elements(stream: Any, array: ndarray) -> None:
    for piece in pieces_of(array):
        stream.write(piece.tobytes())


def _write_npy(stream: Any, array: ndarray) -> None:
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(stream, header)
    _write_elements(stream, array)


class NpzFile(Mapping[str, ndarray]):
    """The arrays of a .npz file. Each is read when it is asked for."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        with zipfile.ZipFile(path) as archive:
            self.files = [name.removesuffix(".npy") for name in archive.namelist()]

    def __getitem__(self, name: str) -> ndarray:
        if name not in self:
            raise KeyError(f"{self._path} has no array {name!r}, only {self.files}.")
        return ndarray(native.load(file_name(f"{self._path}:{name}"), FILE_MODES[None]))

    def __contains__(self, name: object) -> bool:
        return name in self.files

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)

    def close(self) -> None:
        """The file is open only while an array is read."""

    def __enter__(self) -> "NpzFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(file: Any, mmap_mode: str | None = None, allow_pickle: bool = False) -> Any:
    """An array from a file of any format that einsum reads, or all those of a .npz file.

    It stays in a .npy file with `mmap_mode`, or if it does not fit in memory.
    """
    if mmap_mode not in FILE_MODES:
        raise not_covered(f"load with mmap_mode={mmap_mode!r}")
    if not _is_path(file):
        raise not_covered("load with an open file")
    path = os.fsdecode(file)
    if path.endswith(".npz"):
        return NpzFile(path)
    if ":" not in path:
        os.stat(file)  # for Python's own errors, such as FileNotFoundError
    return ndarray(native.load(file_name(path), FILE_MODES[mmap_mode]))


def save(file: Any, arr: Any, allow_pickle: bool = True) -> None:
    """Write a .npy file, or a dataset such as "a.h5:/x". It appears whole or not at all."""
    if not _is_path(file):
        _write_npy(file, as_array(arr))
        return
    path = file_name(os.fsdecode(file))
    is_complete = re.search(rb"\.npy$|(?i:\.(h5|hdf5?):)", path)
    native.save(path if is_complete else path + b".npy", as_array(arr)._handle)
    note_report()


def _save_archive(file: Any, args: Any, named: dict[str, Any], compression: int) -> None:
    numbered = {f"arr_{number}": x for number, x in enumerate(args)}
    if twice := numbered.keys() & named.keys():
        raise ValueError(f"{min(twice)} names two arrays: one by position, and one by keyword.")

    def write(stream: Any) -> None:
        with zipfile.ZipFile(stream, "w", compression) as archive:
            for name, values in (named | numbered).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write_npy(member, as_array(values))

    _write(_with_suffix(file, ".npz"), write)


def savez(file: Any, *args: Any, allow_pickle: bool = True, **kwds: Any) -> None:
    _save_archive(file, args, kwds, zipfile.ZIP_STORED)


def savez_compressed(file: Any, *args: Any, allow_pickle: bool = True, **kwds: Any) -> None:
    _save_archive(file, args, kwds, zipfile.ZIP_DEFLATED)


def tofile(a: ndarray, fid: Any) -> None:
    _write(fid, lambda stream: _write_elements(stream, a))


def dump(a: ndarray, file: Any) -> None:
    """A pickle holds the array whole, as numpy.asarray does."""
    _write(file, lambda stream: pickle.dump(a, stream))


def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0) -> ndarray:
    """A copy, as `asarray` gives."""
    return as_array(np.frombuffer(buffer, dtype, count, offset))


def fromfile(file: Any, dtype: Any = float, count: int = -1, *, offset: int = 0) -> ndarray:
    stored = np.dtype(dtype)
    with open(file, "rb") if _is_path(file) else contextlib.nullcontext(file) as stream:
        start = stream.seek(offset, os.SEEK_CUR)
        size = max(stream.seek(0, os.SEEK_END) - start, 0) // stored.itemsize
        size = size if count < 0 else min(size, count)
        stream.seek(start)
        pieces = (
            np.frombuffer(stream.read(min(PIECE, size - first) * stored.itemsize), stored)
            for first in range(0, size, PIECE)
        )
        return collected(pieces, stored.newbyteorder("="), size)


def savetxt(
    fname: Any,
    X: Any,
    fmt: Any = "%.18e",
    delimiter: str = " ",
    newline: str = "\n",
    header: str = "",
    footer: str = "",
    comments: str = "# ",
    encoding: str | None = None,
) -> None:
    array = as_array(X)
    if array.ndim not in (1, 2):
        raise ValueError(f"savetxt takes a vector or a matrix, not the shape {array.shape}.")

    def write(stream: Any) -> None:
        def put(rows: Any, header: str = "", footer: str = "") -> None:
            form = fmt, delimiter, newline, header, footer, comments, encoding
            np.savetxt(target, np.asarray(rows), *form)

        packer = _packer(fname) or (lambda *_: contextlib.nullcontext(stream))
        with packer(stream, "wb") as target:
            put(array[:0], header=header)
            for rows in row_blocks(array):
                put(rows)
            put(array[:0], footer=footer)

    _write(fname, write)


def _plain_table(path: Any, dtype: np.dtype[Any]) -> ndarray | None:
    """What the core's reader finds, or None if it has doubts or finds another kind of number."""
    try:
        table = ndarray(native.load(file_name(os.fsdecode(path)), FILE_MODES[None]))
    except ValueError:
        return None
    return table.astype(dtype, copy=False) if np.can_cast(table.dtype, dtype, "same_kind") else None


def _selected_table(lines: Any, skiprows: int, max_rows: int | None, **form: Any) -> ndarray:
    """NumPy's own parser applies the caller's rules, to a few rows at a time."""
    source, rows, columns = itertools.islice(lines, skiprows, None), 0, 0

    def pieces() -> Iterator[Piece]:
        nonlocal rows, columns
        while rows != max_rows:
            count = max(PIECE // columns, 1) if rows else 1
            count = count if max_rows is None else min(count, max_rows - rows)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # of blank lines, and of the end
                try:
                    piece = np.loadtxt(source, ndmin=2, max_rows=count, **form)
                except ValueError as error:
                    raise ValueError(f"in the rows after the first {rows}: {error}") from None
            if not piece.size:
                return
            if rows and piece.shape[1] != columns:
                raise ValueError(f"row {rows + 1} has {piece.shape[1]} columns, not {columns}.")
            rows, columns = rows + len(piece), piece.shape[1]
            yield piece

    values = collected(pieces(), form["dtype"])
    if not rows and max_rows != 0:
        warn("loadtxt found no data.", UserWarning)
    return values.reshape(rows, max(columns, 1))  # type: ignore[no-any-return]


def loadtxt(
    fname: Any,
    dtype: Any = float,
    comments: Any = "#",
    delimiter: str | None = None,
    converters: Any = None,
    skiprows: int = 0,
    usecols: Any = None,
    unpack: bool = False,
    ndmin: int = 0,
    encoding: str | None = None,
    max_rows: int | None = None,
    *,
    quotechar: str | None = None,
) -> ndarray:
    """A whole file of floats goes through the reader of `load`, which also passes over a header."""
    dtype, table = np.dtype(dtype), None
    number_of(dtype)
    if ndmin not in (0, 1, 2) or min(skiprows, max_rows or 0) < 0:
        raise ValueError("ndmin must be 0, 1 or 2, and skiprows and max_rows not negative.")
    form = {"converters": converters, "usecols": usecols, "encoding": encoding}
    form |= {"quotechar": quotechar, "max_rows": max_rows}
    is_whole = not skiprows and all(x is None for x in form.values())
    is_usual = comments == "#" and delimiter in (None, " ", "\t", ",", ";") and ndmin < 2
    if _is_path(fname) and os.path.isfile(fname) and dtype.kind in "fc" and is_whole and is_usual:
        table = _plain_table(fname, dtype)
    if table is None:
        with contextlib.ExitStack() as stack:
            if _is_path(fname):
                fname = stack.enter_context(
                    (_packer(fname) or open)(fname, "rt", encoding=encoding)
                )
            form |= {"dtype": dtype, "comments": comments, "delimiter": delimiter}
            table = _selected_table(fname, skiprows, **form)
    table = table if ndmin == 2 else _with_rank(squeeze(table), ndmin)
    return table.T if unpack else table
