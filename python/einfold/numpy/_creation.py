"""New arrays: from values, from other libraries and from files."""

import math
import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from einfold._adapters import ADAPTER_OF_TYPE
from einfold._conjugated import Conjugated
from einfold._log import warn
from einfold._options import file_name, merged
from einfold._ranks import Ranks, Shard
from einfold._sparse import is_sparse
from einfold.numpy._arguments import checked_order
from einfold.numpy._array import as_array, export, native, ndarray, note_report
from einfold.numpy._coverage import not_covered
from einfold.numpy._elementwise import call, where
from einfold.numpy._indexing import copyto
from einfold.numpy._operands import common_type, number_or_array
from einfold.numpy._shapes import (
    _with_rank,
    broadcast_arrays,
    diagonal,
    expand_dims,
    moveaxis,
    reshape,
    stack,
)

__all__ = [
    *("arange", "array", "asanyarray", "asarray", "ascontiguousarray", "asnumpy", "astype", "copy"),
    *("diag", "empty", "empty_like", "eye", "from_dlpack", "fromfunction", "full", "full_like"),
    *("identity", "indices", "linspace", "logspace", "meshgrid", "mgrid", "ogrid", "ones"),
    *("ones_like", "synchronize", "to_shard", "tril", "triu", "zeros", "zeros_like"),
    *("asfortranarray", "diagflat", "geomspace", "tri"),
]


def note_device(device: Any) -> None:
    """The options decide where arrays rest, so `device` can only agree with them."""
    if device is None or device == "file":
        return
    home = empty(1).device
    kind = home.partition(":")[0]
    is_spread = str(device).startswith(f"{kind}:") and "," in str(device)
    if str(device) not in (home, kind) and not is_spread:
        warn(
            f"device={device!r} has no effect: new arrays go to {home}, where they fit. "
            "Choose with einfold.options(devices=...)."
        )


def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None, device: Any = None
) -> ndarray:
    """Another library's array is copied, unless `copy` is False."""
    note_device(device)
    result = from_dlpack(a) if copy is False else as_array(a, dtype, takes_sparse=True)
    if copy is False and dtype is not None and result.dtype != dtype:
        raise ValueError(f"a change from {result.dtype} to {np.dtype(dtype)} takes a copy.")
    letter = "K" if order is None else checked_order(order, result)
    if letter != "K" and str(order).upper() != "A" and not result.flags[letter]:
        if copy is False:
            raise ValueError(f"a change to the order {order!r} takes a copy.")
        return result.copy(letter)
    if result._is_scalar:
        return result[...]  # type: ignore[no-any-return]
    return result.copy(letter) if copy and result is a else result


asanyarray = asarray


def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = None, ndmin: int = 0
) -> ndarray:
    return _with_rank(asarray(object, dtype, order, copy=copy), ndmin)


def ascontiguousarray(a: Any, dtype: Any = None) -> ndarray:
    return array(a, dtype, copy=None, order="C", ndmin=1)


def asfortranarray(a: Any, dtype: Any = None) -> ndarray:
    return array(a, dtype, copy=None, order="F", ndmin=1)


def copy(a: Any, order: str = "K") -> ndarray:
    return array(a, order=order)


def astype(x: Any, dtype: Any, *, copy: bool = True, device: Any = None) -> ndarray:
    note_device(device)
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
    note_device(device)
    if copy or isinstance(x, ndarray):
        return asarray(x, copy=copy)
    adapter = ADAPTER_OF_TYPE[type(x)]
    is_dense = hasattr(x, "__dlpack__") and not is_sparse(x)
    if not is_dense or (adapter.prepare(x) is not x and type(x) is np.ndarray):
        raise ValueError(f"this {type(x).__name__} cannot be shared, only copied.")
    return ndarray(native.borrow(export(x), adapter.is_writable(x)))


def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> ndarray:
    note_device(device)
    return ndarray(shape, dtype, order=order)


def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> ndarray:
    value = number_or_array(fill_value)
    result = empty(shape, common_type(value) if dtype is None else dtype, order, device=device)
    copyto(result, value, "unsafe")
    return result


def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> ndarray:
    return full(shape, 0, np.dtype(dtype), order, device=device)


def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> ndarray:
    return full(shape, 1, np.dtype(dtype), order, device=device)


def empty_like(
    prototype: Any, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> ndarray:
    model = prototype if isinstance(prototype, ndarray | np.ndarray) else as_array(prototype)
    return empty(
        model.shape if shape is None else shape,
        model.dtype if dtype is None else dtype,
        checked_order(order, model),
        device=device,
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
    result = empty_like(a, dtype, order, shape=shape, device=device)
    copyto(result, fill_value, "unsafe")
    return result


def zeros_like(
    a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> ndarray:
    return full_like(a, 0, dtype, order, shape=shape, device=device)


def ones_like(
    a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> ndarray:
    return full_like(a, 1, dtype, order, shape=shape, device=device)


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
    if any(map(np.iscomplexobj, (start, stop, step))):
        raise not_covered("arange of complex numbers")
    if all(np.asarray(x).dtype.kind in "biu" for x in (start, stop, step)):
        start, stop, step = int(start), int(stop), int(step)
        count = max(-((start - stop) // step), 0)
    else:
        reaches_start = start < stop if step > 0 else start > stop
        count = max(math.ceil((stop - start) / step), int(reaches_start))
    if np.dtype(dtype).kind == "b" and count > 2:
        raise TypeError(f"a range of booleans has at most 2 elements, not {count}.")
    # As NumPy does, it takes the step from the first two elements.
    ends = np.zeros(2, dtype)
    for number in range(min(count, 2)):
        ends[number:] = start + step if number else start
    ends = ends.astype(np.result_type(ends, np.float32) if ends.dtype.kind == "f" else ends.dtype)
    values = _counting(count).astype(ends.dtype) * np.diff(ends)[0] + ends[0]
    return full(count, values, dtype, device=device)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    note_device(device)
    num = operator.index(num)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    ends = [number_or_array(x) for x in (start, stop)]
    kind = common_type(*ends, 1.0)
    # Between numbers, the step is a number too, and is found on the host.
    first, last = (x.astype(kind) if np.ndim(x) else kind.type(_number(x)) for x in ends)
    choose: Any = where if first.ndim or last.ndim else np.where
    with np.errstate(invalid="ignore"):  # equal infinities span nothing
        span = choose(first == last, kind.type(0), last - first)[()]
    places = _counting(num, *[1] * span.ndim)
    gaps = num - 1 if endpoint else num
    step = span / gaps if gaps > 0 else math.nan
    if gaps <= 0:
        offsets = places.astype(kind) * span
    elif np.any(step == 0):  # the step may have underflowed
        offsets = places.astype(kind) / gaps * span
    else:
        offsets = places.astype(kind) * step
    result = offsets + first
    if endpoint and num > 1:
        result = where(places == num - 1, last, result)
    if dtype is not None:
        result = (call("floor", result) if np.dtype(dtype).kind in "iu" else result).astype(dtype)
    result = moveaxis(result, 0, axis)
    return (result, step) if retstep else result


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> ndarray:
    if np.ndim(base):
        rank = max(map(np.ndim, (start, stop, base)))
        start, stop, base = (_with_rank(x, rank) for x in (start, stop, base))
        base = expand_dims(base, axis)
    return as_array(call("power", base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> ndarray:
    ends = [as_array(x) for x in (start, stop)]
    kind = np.result_type(*(x.dtype for x in ends), 1.0, *[dtype][: dtype is not None])
    first, last = broadcast_arrays(*(x.astype(kind) for x in ends))
    if not call("logical_and", first, last).all():
        raise ValueError("a geometric sequence cannot include zero.")
    direction = call("sign", first)  # so that it starts on the positive axis
    low, high = (call("log10", x / direction) for x in (first, last))
    result = logspace(low, high, num, endpoint) * direction
    result[:1] = first
    if endpoint and num > 1:
        result[-1] = last
    return moveaxis(as_array(result, kind if dtype is None else dtype), 0, axis)


def _above_diagonal(rows: int, columns: int) -> Any:
    return _counting(columns) - _counting(rows, 1)


def eye(
    N: int, M: int | None = None, k: int = 0, dtype: Any = float, *, device: Any = None
) -> ndarray:
    shape = (N, N if M is None else M)
    return full(shape, _above_diagonal(*shape) == k, np.dtype(dtype), device=device)


def identity(n: int, dtype: Any = None) -> ndarray:
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> ndarray:
    shape = (N, N if M is None else M)
    return full(shape, _above_diagonal(*shape) <= k, np.dtype(dtype))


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


def diagflat(v: Any, k: int = 0) -> ndarray:
    return diag(as_array(v).ravel(), k)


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
            if np.iscomplexobj(part.step)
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
    return stack(_grids(dimensions, dtype)) if len(dimensions) else empty(0, dtype)


def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any
) -> Any:
    return function(*_grids(shape, dtype), **kwargs)


FILE_MODES = {None: 0, "c": 0, "r": 1, "r+": 2}  # the numbers of einfold::arrays::FileMode


def as_operand(source: Any) -> ndarray:
    """Contractions and factorizations also take the paths of files."""
    if isinstance(source, Conjugated):
        return as_operand(source.data).conj()  # type: ignore[no-any-return]
    if not isinstance(source, str | os.PathLike):
        return as_array(source)
    return ndarray(native.load(file_name(source), FILE_MODES[None]))


def synchronize() -> None:
    """Wait until all operations so far are done. Only timing needs this."""
    native.synchronize()
    note_report()
