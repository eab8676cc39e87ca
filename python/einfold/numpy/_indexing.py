"""array[key], for slices, masks and arrays of integers."""

import math
import operator
from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_axis, note_lost_parts, shape_of
from einfold.numpy._array import as_array, element, native, ndarray, operand
from einfold.numpy._elementwise import UFUNCS, call, ufunc, where
from einfold.numpy._outputs import check_target, deliver, is_store
from einfold.numpy._shapes import broadcast_to, moveaxis

__all__ = [
    *("argwhere", "compress", "copyto", "extract", "fill_diagonal", "flatnonzero", "nonzero"),
    *("put", "put_along_axis", "putmask", "take", "take_along_axis", "unravel_index"),
]


_NUMBERS = (bool, int, float, complex)


def flatnonzero(a: Any) -> ndarray:
    return ndarray(native.nonzero(as_array(a)._handle))


def _as_indices(indices: Any) -> ndarray:
    if not hasattr(indices, "dtype"):
        return as_array(indices, np.intp)
    return as_array(indices).astype(np.intp, casting="same_kind", copy=False)


def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    if not getattr(indices, "ndim", 0):
        return tuple(np.unravel_index(np.asarray(indices), shape))
    flat, shape = _as_indices(indices).copy(), shape_of(shape)
    if flat.size and not 0 <= int(flat.min()) <= int(flat.max()) < math.prod(shape):
        raise ValueError(f"an index is out of bounds for an array of shape {tuple(shape)}.")
    return _unraveled(flat, shape)


def _unraveled(rest: Any, shape: Any) -> tuple[Any, ...]:
    digits = []
    for extent in shape[:0:-1]:
        rest, digit = divmod(rest, extent)
        digits.append(digit)
    return (rest, *digits[::-1])


def nonzero(a: Any) -> tuple[Any, ...]:
    array = as_array(a)
    if not array.ndim:
        raise ValueError("nonzero needs an array with at least one axis.")
    return _unraveled(flatnonzero(array), array.shape)


def argwhere(a: Any) -> ndarray:
    array = as_array(a)
    return as_array(nonzero(array)).T if array.ndim else argwhere(array[None])[:, :0]


def _entry(entry: Any) -> Any:
    """An integer, an array of integers or booleans, or what is no number at all."""
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return int(entry)
    array = as_array(entry, np.intp if isinstance(entry, list | tuple) and not entry else None)
    if array.dtype.kind not in "biu":
        raise IndexError(
            "only integers, slices, None, ... and integer or boolean arrays can index."
        )
    return array if array.ndim or array.dtype == bool else int(array)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, ndarray) and entry.dtype == bool


def _width(entry: Any) -> int:
    return int(entry.ndim if _is_mask(entry) else entry is not None and entry is not Ellipsis)


class _Selection:
    """A key with arrays in it, as positions along the first axes of a view."""

    def __init__(self, array: ndarray, key: list[Any]) -> None:
        spare = array.ndim - sum(map(_width, key))
        if spare < 0:
            raise IndexError(f"too many indices for an array of {array.ndim} dimensions.")
        basic: list[Any] = []
        places: list[int] = []
        self.axes: list[int] = []
        self.entries: list[Any] = []
        for place, entry in enumerate(key):
            if isinstance(entry, ndarray | int):
                added: list[Any] = [slice(None) if _width(entry) else None] * max(_width(entry), 1)
                self.axes += range(len(basic), len(basic) + len(added))
                self.entries.append(entry if _width(entry) else entry[None])  # type: ignore[index]
                places.append(place)
            else:
                added = [slice(None)] * spare if entry is Ellipsis else [entry]
            basic += added
        count = len(self.axes)
        self.view = moveaxis(ndarray(array._handle.view(tuple(basic))), self.axes, range(count))
        self.rest = self.view.shape[count:]
        # NumPy leaves the new axes in place of the old if those are neighbours in the key.
        self.first = self.axes[0] if places[-1] - places[0] < len(places) else 0
        self.extents = []
        axis = 0
        for entry in self.entries:
            shape = self.view.shape[axis : axis + _width(entry)]
            if _is_mask(entry) and entry.shape != shape:
                raise IndexError(f"a mask of shape {entry.shape} cannot index axes of {shape}.")
            self.extents.append(math.prod(shape))
            axis += len(shape)

    def rows(self) -> Any:
        return self.view._handle.reshape((math.prod(self.extents), *self.rest))

    def positions(self) -> Any:
        indices: list[Any] = [
            flatnonzero(x) if _is_mask(x) else as_array(x, np.intp) for x in self.entries
        ]
        if len(indices) == 1:
            return indices[0]
        try:
            np.broadcast_shapes(*(index.shape for index in indices))
        except ValueError as error:
            raise IndexError(f"the arrays in an index must broadcast together: {error}") from None
        total: Any = 0
        for index, extent in zip(indices, self.extents, strict=True):
            low, high = map(int, (index.min(), index.max())) if index.size else (0, -1)
            if low < -extent or high >= extent:
                shown = high if high >= extent else low
                raise IndexError(f"index {shown} is out of bounds for an axis of size {extent}.")
            total = total * extent + (where(index < 0, index + extent, index) if low < 0 else index)
        return total

    def listed(self, value: ndarray, positions: ndarray) -> Any:
        """The value that is given for array[key], as a row for each position."""
        shape = (*self.rest[: self.first], *positions.shape, *self.rest[self.first :])
        while value.ndim > len(shape) and value.shape[0] == 1:
            value = value[0, ...]
        count = positions.ndim
        return moveaxis(broadcast_to(value, shape), self.new_axes(count), range(count))

    def store(self, rows: Any) -> None:
        """Takes over what was written to rows(), which may have been a copy."""
        if not rows.may_overlap(self.view._handle):
            self.view._handle.assign(rows.reshape(self.view.shape))

    def new_axes(self, count: int) -> range:
        return range(self.first, self.first + count)


def _resolve(array: ndarray, key: Any) -> tuple[Any, bool]:
    """The handle of a view or else a _Selection, and whether the key names one element."""
    entries = key if type(key) is tuple else (key,)
    view = array._handle.view(entries)
    if view is None:
        entries = tuple(map(_entry, entries))
        if sum(entry is Ellipsis for entry in entries) > 1:
            raise IndexError("an index can only have a single ellipsis.")
        view = array._handle.view(entries)
    if view is None:
        return _Selection(array, list(entries)), False
    return view, not view.rank and not any(entry is Ellipsis for entry in entries)


def _get(self: ndarray, key: Any) -> Any:
    if type(key) is ndarray and key.ndim and key.dtype.kind == "b" and key.shape == self.shape:
        return ndarray(native.extract(key._handle, self._handle))
    found, is_element = _resolve(self, key)
    if not isinstance(found, _Selection):
        if is_element:
            return ndarray(found)._value()
        return ndarray(found.astype(found.dtype) if self._is_scalar else found)
    positions = found.positions()
    taken = ndarray(native.take(found.rows(), positions._handle))
    return moveaxis(taken, range(positions.ndim), found.new_axes(positions.ndim))


def _set(self: ndarray, key: Any, value: Any) -> None:
    found, _ = _resolve(self, key)
    is_numpys = isinstance(value, np.generic) or (isinstance(value, ndarray) and value._is_scalar)
    # Through arrays of indices, NumPy casts its own scalars as it casts arrays: with no check.
    if type(value) in _NUMBERS or (is_numpys and not isinstance(found, _Selection)):
        value = element(value, self.dtype)
    elif isinstance(value, ndarray):
        note_lost_parts(value.dtype, self.dtype)
    else:
        value = as_array(value, self.dtype)
    if not isinstance(found, _Selection):
        found.assign(operand(value))
        return
    value = as_array(value)
    if value.dtype != self.dtype:
        value = ndarray(value._handle.astype(self._handle.dtype))
    mask = found.entries[0]
    if len(found.entries) == 1 and _is_mask(mask) and value.size == 1:
        found.view[...] = where(
            mask[(..., *[None] * len(found.rest))], value.reshape(()), found.view
        )
        return
    positions = found.positions()
    rows = found.rows()
    native.put(rows, positions._handle, found.listed(value, positions)._handle)
    found.store(rows)


def _scatter_in_rounds(function: ufunc, rows: ndarray, positions: Any, values: list[Any]) -> None:
    """For any function. Round k takes the k-th occurrence of each position."""
    positions = where(positions < 0, positions + len(rows), positions)
    order = ndarray(native.argsort(positions._handle, 0, ()))
    ordered = positions[order]
    while order.size:
        is_first = ordered == ordered
        is_first[1:] = ordered[1:] != ordered[:-1]
        places, chosen = ordered[is_first], order[is_first]
        rows[places] = function(rows[places], *(x[chosen] for x in values))
        order, ordered = order[~is_first], ordered[~is_first]


def _at(self: ufunc, a: Any, indices: Any, *values: Any) -> None:
    check_target(a, "a")
    if len(values) != self.nin - 1:
        raise ValueError(f"{self.__name__}.at takes {self.nin + 1} arguments.")
    if not isinstance(a, ndarray):
        _at(self, copy := as_array(a), indices, *values)
        a[...] = np.asarray(copy)
        return
    found, _ = _resolve(a, indices)
    given = [as_array(x) for x in values]
    if not isinstance(found, _Selection):
        self(ndarray(found), *given, out=ndarray(found), casting="unsafe")
        return
    name, dtype = self.__name__, np.result_type(a.dtype, *(x.dtype for x in given))
    if name == "subtract" and dtype.kind != "b":
        name, given = "add", [call("negative", given[0].astype(dtype))]
    # A cast of the values beforehand must change no more than a float's last digit.
    wraps_alike = name in ("add", "multiply") and {dtype.kind, a.dtype.kind} <= {"i", "u"}
    may_cast = dtype == a.dtype or wraps_alike or dtype.kind == a.dtype.kind == "f"
    positions, rows = found.positions(), found.rows()
    listed = [found.listed(x, positions) for x in given]
    if name in ("add", "multiply", "minimum", "maximum") and may_cast:
        native.apply_at(name, rows, positions._handle, listed[0]._handle)
    else:
        native.take(ndarray(rows)[:, None][:, :0]._handle, positions._handle)  # checks the bounds
        listed = [x.reshape(positions.size, *found.rest) for x in listed]
        _scatter_in_rounds(UFUNCS[name], ndarray(rows), positions.ravel(), listed)
    found.store(rows)


ndarray._get = _get
ndarray._set = _set
ufunc.at = _at  # type: ignore[attr-defined]


def _within(indices: Any, extent: int, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is {mode!r}, but must be 'raise', 'wrap' or 'clip'.")
    given = _as_indices(indices)
    if mode == "raise" or not extent:
        return given
    return call("remainder", given, extent) if mode == "wrap" else given.clip(0, extent - 1)


def take(
    a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Any:
    array = as_array(a).ravel() if axis is None else as_array(a)
    axis = checked_axis(axis or 0, array.ndim)
    chosen = _within(indices, array.shape[axis], mode)
    taken = array[(*[slice(None)] * axis, chosen) if axis else chosen]
    return deliver(taken.copy() if axis or not chosen.ndim else taken, out)


def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    check_target(a, "a")
    chosen, given = _within(ind, a.size, mode).ravel(), as_array(v, a.dtype)
    if not given.size:
        return
    flat = as_array(a).reshape(a.size)
    native.put(flat._handle, chosen._handle, _repeated(given, chosen.shape)._handle)
    if not (isinstance(a, ndarray) and flat._handle.may_overlap(a._handle)):
        deliver(flat.reshape(a.shape), a)


ndarray.put = put  # type: ignore[attr-defined]


def _key_along(array: ndarray, indices: Any, axis: int | None) -> tuple[ndarray, ...]:
    key = [
        ndarray(native.positions((extent,) + (1,) * (array.ndim - 1 - number)))
        for number, extent in enumerate(array.shape)
    ]
    chosen = key[checked_axis(axis or 0, array.ndim)] = as_array(indices)
    if chosen.dtype.kind not in "iu":
        raise IndexError(f"`indices` must be integers, not {chosen.dtype}.")
    if chosen.ndim != array.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return tuple(key)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    array = as_array(arr).ravel() if axis is None else as_array(arr)
    return array[_key_along(array, indices, axis)]


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    check_target(arr, "arr")
    array = as_array(arr).ravel() if axis is None else as_array(arr)
    array[_key_along(array, indices, axis)] = values
    if not (isinstance(arr, ndarray) and array._handle.may_overlap(arr._handle)):
        deliver(array.reshape(arr.shape), arr)


def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    return take(a, flatnonzero(condition), axis)


def extract(condition: Any, arr: Any) -> Any:
    return compress(condition, arr)


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if is_store(dst):
        if type(src) in _NUMBERS:
            src = np.result_type(src, dst.dtype).type(src)
        values = src if where is True else call("where", where, src, dst)
        deliver(broadcast_to(values, dst.shape), dst, casting)
        return
    check_target(dst, "dst")
    if type(src) in _NUMBERS or isinstance(src, np.generic):
        np.copyto(converted := np.empty((), dst.dtype), src, casting)
        src = converted[()]
    else:
        src = as_array(src).astype(dst.dtype, casting=casting, copy=False)
    if where is not True:
        src = ndarray(native.apply("where", (operand(where), operand(src), operand(dst))))
    dst[...] = src


def _repeated(values: ndarray, shape: tuple[int, ...]) -> Any:
    """The values in C order, cut short or repeated to fill the shape."""
    if values.size in (1, math.prod(shape)):
        return values.reshape(shape if values.size > 1 else ())
    return values.ravel()[operator.mod(ndarray(native.positions(shape)), values.size)]


def putmask(a: Any, mask: Any, values: Any) -> None:
    check_target(a, "a")
    given = as_array(values, a.dtype)
    chosen = as_array(mask).reshape(a.shape)
    if given.size:
        copyto(a, _repeated(given, a.shape), where=chosen)


def fill_diagonal(a: Any, val: Any) -> None:
    check_target(a, "a")
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal needs a matrix, or axes of one length, not {a.shape}.")
    given, length = as_array(val, a.dtype), min(a.shape)
    if not given.size:
        return
    if not isinstance(a, ndarray):
        a[(np.arange(length),) * a.ndim] = np.asarray(_repeated(given, (length,)))
        return
    view = a._handle
    for _ in range(a.ndim - 1):
        view = view.diagonal(0, 0, 1)
    view.assign(_repeated(given, (length,))._handle)
