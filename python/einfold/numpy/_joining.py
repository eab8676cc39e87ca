"""Arrays put together from blocks, and with rows added or left out."""

import math
import operator
from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_axes, checked_axis, shape_of
from einfold.numpy._array import as_array, ndarray
from einfold.numpy._creation import arange, empty, mgrid, ones, zeros
from einfold.numpy._elementwise import where
from einfold.numpy._operands import common_type, number_or_array
from einfold.numpy._shapes import (
    _with_rank,
    broadcast_to,
    concatenate,
    flip,
    moveaxis,
    ravel,
    split,
    swapaxes,
    tile,
    vstack,
)

__all__ = [
    *("atleast_3d", "block", "c_", "delete", "dsplit", "dstack", "hsplit", "insert", "r_"),
    *("resize", "rollaxis", "rot90", "row_stack", "trim_zeros", "vsplit"),
]

row_stack = vstack


def atleast_3d(*arys: Any) -> Any:
    if len(arys) != 1:
        return tuple(map(atleast_3d, arys))
    array = _with_rank(arys[0], 2)
    return array[..., None] if array.ndim == 2 else array


def dstack(tup: Any) -> Any:
    return concatenate([atleast_3d(x) for x in tup], 2)


def _split(name: str, ary: Any, sections: Any, axis: int, least_rank: int) -> list[ndarray]:
    array = as_array(ary)
    if array.ndim < least_rank:
        raise ValueError(f"{name} needs an array of at least {least_rank} dimensions.")
    return split(array, sections, min(axis, array.ndim - 1))


def hsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    return _split("hsplit", ary, indices_or_sections, 1, 1)


def vsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    return _split("vsplit", ary, indices_or_sections, 0, 2)


def dsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    return _split("dsplit", ary, indices_or_sections, 2, 3)


def _nesting(blocks: Any) -> tuple[int, int]:
    """The depth of the lists, and the most dimensions of an array in them."""
    if isinstance(blocks, tuple):
        raise TypeError("block takes nested lists, not tuples.")
    if not isinstance(blocks, list):
        return 0, np.ndim(blocks)
    found = [_nesting(x) for x in blocks]
    if len({depth for depth, _ in found}) != 1:
        raise ValueError("the lists of block must be nested equally deep, and not be empty.")
    return found[0][0] + 1, max(rank for _, rank in found)


def block(arrays: Any) -> Any:
    depth, rank = _nesting(arrays)

    def joined(blocks: Any, levels: int) -> Any:
        if not levels:
            return _with_rank(blocks, max(depth, rank))
        return concatenate([joined(x, levels - 1) for x in blocks], -levels)

    return joined(arrays, depth) if depth else as_array(arrays).copy()


class _Joiner:
    """r_ and c_. A first entry such as "0,2,0" replaces the three numbers of the constructor."""

    def __init__(self, axis: int, least_rank: int, first_old_axis: int) -> None:
        self._form = axis, least_rank, first_old_axis

    def __getitem__(self, key: Any) -> Any:
        entries, form = list(key) if isinstance(key, tuple) else [key], self._form
        if entries and isinstance(entries[0], str):
            directive = entries.pop(0)
            try:
                given = tuple(map(int, directive.split(",")))
            except ValueError:
                raise ValueError(
                    f"the directive is {directive!r}, but must be numbers such as '0,2,0'. "
                    "einfold.numpy has no matrix class."
                ) from None
            form = (*given, *form[len(given) :])[:3]  # type: ignore[assignment]
        axis, least_rank, first_old_axis = form
        parts = [mgrid[x] if isinstance(x, slice) else number_or_array(x) for x in entries]
        dtype = common_type(*parts)
        arrays = []
        for part in parts:
            array = as_array(part, dtype)
            if 0 < array.ndim < least_rank:
                added = least_rank - array.ndim
                before = checked_axis(first_old_axis, added + 1)
                array = array.reshape((1,) * before + array.shape + (1,) * (added - before))
            arrays.append(_with_rank(array, least_rank))
        return concatenate(arrays, axis)


r_, c_ = _Joiner(0, 1, -1), _Joiner(-1, 2, 0)


def _with_axis(arr: Any, axis: int | None) -> tuple[Any, int]:
    array = ravel(arr) if axis is None else as_array(arr)
    return array, checked_axis(axis or 0, array.ndim)


def _places(obj: Any) -> Any:
    """An array of integers or booleans. One that is on the host stays there."""
    places = obj if isinstance(obj, ndarray) else np.asarray(obj)
    if not places.size and not hasattr(obj, "dtype"):
        return places.astype(np.intp)
    if places.dtype.kind not in "biu":
        raise IndexError(f"places must be integers or booleans, not {places.dtype}.")
    return places


def _check_place(place: int, extent: int, last: int) -> None:
    if not -extent <= place <= last:
        raise IndexError(f"index {place} is out of bounds for an axis of size {extent}.")


def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    array, axis = _with_axis(arr, axis)
    extent, before = array.shape[axis], (slice(None),) * axis
    if not isinstance(obj, slice):
        obj = _places(obj)
        if obj.dtype == bool and obj.shape != (extent,):
            raise ValueError(f"a mask of shape {obj.shape} does not fit an axis of size {extent}.")
        if obj.dtype != bool and obj.size == 1:
            _check_place(place := obj.item(), extent, extent - 1)
            obj = slice(place % extent, place % extent + 1)
    if isinstance(obj, slice) and abs((gap := range(extent)[obj]).step) == 1:
        start, stop = (min(gap[0], gap[-1]), max(gap[0], gap[-1]) + 1) if gap else (0, 0)
        ends = slice(start), slice(stop, None)
        return concatenate([array[(*before, end)] for end in ends], axis)
    is_kept = ones(extent, bool)
    is_kept[obj] = False
    return array[(*before, is_kept)]


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    array, axis = _with_axis(arr, axis)
    extent, before = array.shape[axis], (slice(None),) * axis
    places: Any = arange(*obj.indices(extent)) if isinstance(obj, slice) else _places(obj)
    if places.ndim > 1 or (places.dtype == bool and not places.ndim):
        raise ValueError("insert takes one place, a slice, or a vector of places.")
    places = places.nonzero()[0] if places.dtype == bool else places
    for end in (places.min(), places.max()) if places.size else ():
        _check_place(int(end), extent, extent)
    added = as_array(values, array.dtype)

    def shape_with(count: int) -> tuple[int, ...]:
        return (*array.shape[:axis], count, *array.shape[axis + 1 :])

    if places.size == 1:
        added = _with_rank(added, array.ndim)
        added = added if places.ndim else moveaxis(added, 0, axis)
        added = broadcast_to(added, shape_with(added.shape[axis]))
        first, last = slice(places.item()), slice(places.item(), None)
        return concatenate([array[(*before, first)], added, array[(*before, last)]], axis)
    places = places.astype(np.intp)
    places = places + extent * (places < 0)
    earlier = empty(places.size, np.intp)  # how many of the new rows precede each
    earlier[places.argsort(kind="stable")] = arange(places.size)
    places = earlier + places
    result = empty(shape_with(extent + places.size), array.dtype)
    is_old = ones(extent + places.size, bool)
    is_old[places] = False
    result[(*before, places)] = added
    result[(*before, is_old)] = array
    return result


def resize(a: Any, new_shape: Any) -> Any:
    values, shape = ravel(a), shape_of(new_shape)
    if any(extent < 0 for extent in shape):
        raise ValueError(f"the shape {shape} has a negative extent.")
    if not values.size:
        return zeros(shape, values.dtype)
    size = math.prod(shape)
    return tile(values[:size], -(-size // values.size))[:size].reshape(shape)


def rollaxis(a: Any, axis: int, start: int = 0) -> ndarray:
    array = as_array(a)
    axis = checked_axis(axis, array.ndim)
    place = start if start == array.ndim else checked_axis(start, array.ndim)
    return moveaxis(array, axis, place - (axis < place))


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> ndarray:
    array = as_array(m)
    if len(plane := checked_axes(axes, array.ndim)) != 2:
        raise ValueError(f"a rotation needs two axes, not {axes}.")
    turns = operator.index(k) % 4
    flipped = flip(array[...], ([], plane[1], plane, plane[0])[turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    array, ends = as_array(filt), trim.lower()
    if ends not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim is {trim!r}, but must be 'f', 'b' or 'fb'.")
    key = [slice(None)] * array.ndim
    for each in range(array.ndim) if axis is None else checked_axes(axis, array.ndim):
        is_used = array.any(tuple(other for other in range(array.ndim) if other != each))
        extent = array.shape[each]
        start = int(where(is_used, arange(extent), extent).min(initial=extent))
        stop = int(where(is_used, arange(extent), -1).max(initial=-1)) + 1
        key[each] = slice(start if "f" in ends else 0, stop if "b" in ends or not stop else None)
    return array[(*key, ...)]
