"""Sorting, partitioning and searching."""

import operator
from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_axis
from einfold.numpy._array import as_array, native, ndarray
from einfold.numpy._elementwise import call
from einfold.numpy._indexing import take, take_along_axis

__all__ = [
    *("argpartition", "argsort", "digitize", "lexsort", "partition", "searchsorted", "sort"),
    "sort_complex",
]


def _lines(a: Any, axis: Any, order: Any, descending: Any) -> tuple[ndarray, int]:
    if order is not None:
        raise ValueError("Cannot specify order when the array has no fields.")
    array = as_array(a).ravel() if axis is None else as_array(a)
    return _reversed(array, descending), checked_axis(-1 if axis is None else axis, array.ndim)


def _reversed(array: ndarray, descending: Any) -> Any:
    """Numbers in the opposite order, but for NaN. It is its own inverse."""
    if not descending:
        return array
    return call("negative" if array.dtype.kind in "fc" else "invert", array)


def _is_stable(kind: Any, stable: Any) -> bool:
    if kind is None:
        return bool(stable)
    if stable is not None:
        raise ValueError("`kind` and `stable` are one parameter, so give only one of them.")
    if kind[:1].lower() not in ("q", "h", "m", "s"):
        raise ValueError(f"kind is {kind!r}, not 'quicksort', 'heapsort', 'mergesort' or 'stable'.")
    return kind[0].lower() in "ms"


def sort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = False,
) -> Any:
    array, axis = _lines(a, axis, order, descending)
    # Of equal numbers, only the two zeros can be told apart.
    if _is_stable(kind, stable) and array.dtype.kind == "f" and not array.all():
        result = take_along_axis(array, ndarray(native.argsort(array._handle, axis, ())), axis)
    else:
        result = ndarray(native.sort(array._handle, axis, ()))
    return _reversed(result, descending)


def argsort(
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
    descending: Any = False,
) -> Any:
    _is_stable(kind, stable)
    given = as_array(a)
    array, axis = _lines(given if given.ndim else given[None], axis, order, descending)
    return ndarray(native.argsort(array._handle, axis, ()))


def sort_complex(a: Any) -> Any:
    result = sort(a)
    if result.dtype.kind == "c":
        return result
    return result.astype(np.complex64 if result.dtype.char in "bhBH" else np.complex128)


def lexsort(keys: Any, axis: int = -1) -> Any:
    rows = keys if isinstance(keys, list | tuple) else as_array(keys)
    handles = [as_array(key)._handle for key in rows]
    if handles and not any(handle.rank for handle in handles):
        return ndarray(as_array(0)._handle, True)
    return ndarray(native.lexsort(handles, operator.index(axis)))


def _places(kth: Any, kind: Any) -> list[int]:
    if kind not in (None, "introselect"):
        raise ValueError(f"kind is {kind!r}, but must be 'introselect'.")
    places = np.asarray(kth)
    if places.dtype == bool or places.ndim > 1:
        raise ValueError("kth must be an integer, or a sequence of integers.")
    if places.dtype.kind not in "iu":
        raise TypeError(f"kth must be integers, not {places.dtype}.")
    return list(places.ravel().tolist())


def partition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = None, order: Any = None, descending: Any = False
) -> Any:
    array, axis = _lines(a, axis, order, descending)
    return _reversed(ndarray(native.sort(array._handle, axis, _places(kth, kind))), descending)


def argpartition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = None, order: Any = None, descending: Any = False
) -> Any:
    given = as_array(a)
    array, axis = _lines(given if given.ndim else given[None], axis, order, descending)
    return ndarray(native.argsort(array._handle, axis, _places(kth, kind)))


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise ValueError(f"side is {side!r}, but must be 'left' or 'right'.")
    array = as_array(a)
    if sorter is not None:
        order = as_array(sorter)
        if order.dtype.kind not in "iu":
            raise TypeError(f"sorter must be integers, not {order.dtype}.")
        if order.shape != array.shape:
            raise ValueError(f"sorter has shape {order.shape}, but the array has {array.shape}.")
        array = take(array, order)
    return ndarray(native.searchsorted(array._handle, as_array(v)._handle, side == "right"), True)


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    values, edges = as_array(x), as_array(bins)
    if "c" in (values.dtype.kind, edges.dtype.kind):
        raise TypeError("digitize takes no complex numbers.")
    if edges.ndim != 1:
        raise ValueError(f"bins must be a vector, not of shape {edges.shape}.")
    side = "left" if right else "right"
    if not (edges[1:] < edges[:-1]).any():
        return searchsorted(edges, values, side)
    if (edges[1:] > edges[:-1]).any():
        raise ValueError("bins must be monotonically increasing or decreasing")
    return edges.size - searchsorted(edges[::-1], values, side)


def _sort_in_place(a: ndarray, axis: int = -1, *more: Any, **named: Any) -> None:
    a[...] = sort(a, operator.index(axis), *more, **named)


def _partition_in_place(a: ndarray, kth: Any, axis: int = -1, *more: Any, **named: Any) -> None:
    a[...] = partition(a, kth, operator.index(axis), *more, **named)


for _method in (argpartition, argsort, searchsorted):
    setattr(ndarray, _method.__name__, _method)
ndarray.partition = _partition_in_place  # type: ignore[attr-defined]
ndarray.sort = _sort_in_place  # type: ignore[attr-defined]
