"""New arrays: from values, from other libraries and from files."""

import math
import operator
import os
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from einfold._adapters import ADAPTER_OF_TYPE
from einfold._options import file_name, merged
from einfold._ranks import Ranks, Shard
from einfold.numpy._array import (
    as_array,
    export,
    native,
    ndarray,
    note_report,
    number_of,
    operand,
    shape_of,
)
from einfold.numpy._coverage import not_covered
from einfold.numpy._elementwise import call
from einfold.numpy._shapes import _with_rank, broadcast_arrays, diagonal, reshape, stack

__all__ = [
    *("arange", "array", "asanyarray", "asarray", "ascontiguousarray", "asnumpy", "astype", "copy"),
    *("diag", "empty", "empty_like", "eye", "from_dlpack", "fromfunction", "full", "full_like"),
    *("identity", "indices", "linspace", "load", "logspace", "meshgrid", "mgrid", "ogrid", "ones"),
    *("ones_like", "save", "synchronize", "to_shard", "tril", "triu", "zeros", "zeros_like"),
]


def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None, device: Any = None
) -> ndarray:
    """Another library's array is copied, unless `copy` is False. `device` changes nothing."""
    result = from_dlpack(a) if copy is False else as_array(a, dtype)
    if copy is False and dtype is not None and result.dtype != dtype:
        raise ValueError(f"a change from {result.dtype} to {np.dtype(dtype)} takes a copy.")
    if order in ("C", "F") and not getattr(result.flags, f"{order.lower()}_contiguous"):
        return result.copy(order)
    is_scalar = result._is_result and not result.ndim
    return result.copy().view() if (copy and result is a) or is_scalar else result


asanyarray = asarray


def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = None, ndmin: int = 0
) -> ndarray:
    return _with_rank(asarray(object, dtype, order, copy=copy), ndmin)


def ascontiguousarray(a: Any, dtype: Any = None) -> ndarray:
    return array(a, dtype, copy=None, order="C", ndmin=1)


def copy(a: Any, order: str = "K") -> ndarray:
    return array(a, order=order)


def astype(x: Any, dtype: Any, *, copy: bool = True) -> ndarray:
    return as_array(x).astype(dtype, copy=copy)


def asnumpy(a: Any) -> np.ndarray[Any, Any]:
    """A copy in NumPy's memory, as numpy.asarray gives."""
    return np.asarray(a)


def to_shard(a: Any) -> Shard:
    """Collective: a copy of this rank's even block of the array, in NumPy's memory."""
    array, comm = as_array(a), merged({}).get("comm", "world")
    index = Ranks(comm).block(array.shape)
    local = np.empty([part.stop - part.start for part in index], array.dtype)
    shard = Shard(local, shape=array.shape, origin=[part.start for part in index], comm=comm)
    array._handle.read(export(shard))
    return shard


def from_dlpack(x: Any, *, copy: bool | None = None, device: Any = None) -> ndarray:
    """An array in the other library's memory. Operations on it are never deferred."""
    if copy or isinstance(x, ndarray):
        return asarray(x, copy=copy)
    adapter = ADAPTER_OF_TYPE[type(x)]
    if not hasattr(x, "__dlpack__") or (adapter.prepare(x) is not x and type(x) is np.ndarray):
        raise ValueError(f"this {type(x).__name__} cannot be shared, only copied.")
    return ndarray(native.borrow(export(x), adapter.is_writable(x)))


def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> ndarray:
    if order == "F":
        return empty(shape_of(shape)[::-1], dtype).T
    return ndarray(native.empty(shape_of(shape), number_of(dtype)))


def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> ndarray:
    if dtype is None:
        dtype = getattr(fill_value, "dtype", None) or np.asarray(fill_value).dtype
    result = empty(shape, dtype, order)
    result._handle.assign(operand(fill_value))
    return result


def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> ndarray:
    return full(shape, 0, np.dtype(dtype), order)


def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> ndarray:
    return full(shape, 1, np.dtype(dtype), order)


def empty_like(
    prototype: Any, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> ndarray:
    model = prototype if isinstance(prototype, ndarray | np.ndarray) else as_array(prototype)
    return empty(
        model.shape if shape is None else shape, model.dtype if dtype is None else dtype, order
    )


def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Any = None,
    device: Any = None,
) -> ndarray:
    result = empty_like(a, dtype, order, shape=shape)
    result.fill(fill_value)
    return result


def zeros_like(
    a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> ndarray:
    return full_like(a, 0, dtype, order, shape=shape)


def ones_like(
    a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> ndarray:
    return full_like(a, 1, dtype, order, shape=shape)


def _counting(*shape: int) -> Any:
    return ndarray(native.positions(shape))


def _number(value: Any) -> Any:
    return value._value() if isinstance(value, ndarray) else value


def arange(
    start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> ndarray:
    start, stop, step = map(_number, (start, stop, 1 if step is None else step))
    if stop is None:
        start, stop = 0, start
    if dtype is None:
        dtype = np.result_type(np.intp, *(np.asarray(x).dtype for x in (start, stop, step)))
    start, stop, step = (np.asarray(x).item() for x in (start, stop, step))
    is_whole = isinstance(start + stop + step, int)
    count = max(-((start - stop) // step) if is_whole else math.ceil((stop - start) / step), 0)
    # As NumPy does, it takes the step from the first two elements.
    ends = np.array([start, start + step if count > 1 else start]).astype(dtype)
    ends = ends.astype(np.result_type(ends, np.float32) if ends.dtype.kind == "f" else ends.dtype)
    return full(count, _counting(count).astype(ends.dtype) * np.diff(ends)[0] + ends[0], dtype)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    *,
    device: Any = None,
) -> Any:
    start, stop, num = _number(start), _number(stop), operator.index(num)
    if np.ndim(start) or np.ndim(stop):
        raise not_covered("linspace between arrays")
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    kind = np.result_type(start, stop, 1.0)
    first, last = kind.type(start), kind.type(stop)
    gaps = num - 1 if endpoint else num
    step = (last - first) / gaps if gaps > 0 else math.nan
    result = _counting(num).astype(kind) * (step if gaps > 0 else 0) + first
    if endpoint and num > 1:
        result = call("where", _counting(num) == num - 1, last, result)
    if dtype is not None:
        result = (call("floor", result) if np.dtype(dtype).kind in "iu" else result).astype(dtype)
    return (result, step) if retstep else result


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> ndarray:
    return as_array(base ** linspace(start, stop, num, endpoint), dtype)


def _above_diagonal(rows: int, columns: int) -> Any:
    return _counting(columns) - _counting(rows, 1)


def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Any = float, *, device: Any = None
) -> ndarray:
    shape = (N, N if M is None else M)
    return full(shape, _above_diagonal(*shape) == k, np.dtype(dtype))


def identity(n: int, dtype: Any = None) -> ndarray:
    return eye(n, dtype=dtype)


def _triangle(m: Any, test: str, k: int) -> Any:
    matrix = as_array(m)
    rows, columns = (matrix.shape * 2)[-2:]
    return call("where", call(test, _above_diagonal(rows, columns), k), matrix, False)


def tril(m: Any, k: int = 0) -> Any:
    return _triangle(m, "less_equal", k)


def triu(m: Any, k: int = 0) -> Any:
    return _triangle(m, "greater_equal", k)


def diag(v: Any, k: int = 0) -> ndarray:
    values = as_array(v)
    if values.ndim == 2:
        return diagonal(values, k)
    if values.ndim != 1:
        raise ValueError("diag takes an array of 1 or 2 dimensions.")
    result = zeros((values.size + abs(k),) * 2, values.dtype)
    result._handle.diagonal(k, 0, 1).assign(values._handle)
    return result


def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[ndarray, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is {indexing!r}, but must be 'xy' or 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        reshape(x, [-1 if other == axis else 1 for other in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(x.copy() if copy else x for x in (lines if sparse else broadcast_arrays(*lines)))


class _Grid:
    """mgrid and ogrid. A step such as 5j is a number of points."""

    def __init__(self, is_sparse: bool) -> None:
        self._is_sparse = is_sparse

    def __getitem__(self, key: Any) -> Any:
        lines = [
            linspace(part.start or 0, part.stop, int(abs(part.step)))
            if isinstance(part.step, complex)
            else arange(part.start or 0, part.stop, part.step)
            for part in (key if isinstance(key, tuple) else (key,))
        ]
        if not isinstance(key, tuple):
            return lines[0]
        dtype = np.result_type(*(line.dtype for line in lines))
        grids = meshgrid(*(x.astype(dtype) for x in lines), sparse=self._is_sparse, indexing="ij")
        return grids if self._is_sparse else stack(grids)


mgrid, ogrid = _Grid(False), _Grid(True)


def _grids(shape: Any, dtype: Any) -> tuple[ndarray, ...]:
    return meshgrid(*(arange(extent, dtype=dtype) for extent in shape), indexing="ij")


def indices(dimensions: Any, dtype: Any = int) -> Any:
    return stack(_grids(dimensions, dtype))


def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any
) -> Any:
    return function(*_grids(shape, dtype), **kwargs)


_FILE_MODES = {None: 0, "c": 0, "r": 1, "r+": 2}  # the numbers of einfold::arrays::FileMode


def _path(function: str, file: Any) -> bytes:
    if not isinstance(file, str | bytes | os.PathLike):
        raise not_covered(f"{function} with an open file")
    return file_name(os.fsdecode(file))


def load(file: Any, mmap_mode: str | None = None, allow_pickle: bool = False) -> ndarray:
    """An array from a file of any format that einsum reads.

    It stays in a .npy file with `mmap_mode`, or if it does not fit in memory.
    """
    if mmap_mode not in _FILE_MODES:
        raise not_covered(f"load with mmap_mode={mmap_mode!r}")
    path = _path("load", file)
    if path.endswith(b".npz"):
        raise not_covered("load of a whole .npz file (name one array, as 'a.npz:x')")
    if b":" not in path:
        os.stat(file)  # for Python's own errors, such as FileNotFoundError
    return ndarray(native.load(path, _FILE_MODES[mmap_mode]))


def as_operand(source: Any) -> ndarray:
    """Contractions and factorizations also take the paths of files."""
    if not isinstance(source, str | os.PathLike):
        return as_array(source)
    return ndarray(native.load(file_name(source), _FILE_MODES[None]))


def save(file: Any, arr: Any, allow_pickle: bool = True) -> None:
    """Write a .npy file, or a dataset such as "a.h5:/x". It appears whole or not at all."""
    path = _path("save", file)
    is_complete = re.search(rb"\.npy$|(?i:\.(h5|hdf5?):)", path)
    native.save(path if is_complete else path + b".npy", as_array(arr)._handle)
    note_report()


def synchronize() -> None:
    """Wait until all operations so far are done. Only timing needs this."""
    native.synchronize()
    note_report()
