"""Arrays of indices, and choices by them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_axis, checked_order, shape_of
from einfold.numpy._array import as_array, ndarray
from einfold.numpy._creation import arange, ones, tri, zeros_like
from einfold.numpy._elementwise import select, where
from einfold.numpy._operands import common_type, number_or_array
from einfold.numpy._outputs import check_target, deliver
from einfold.numpy._shapes import broadcast_arrays, moveaxis, ravel, stack

__all__ = [
    *("apply_along_axis", "broadcast", "choose", "diag_indices", "diag_indices_from", "ix_"),
    *("mask_indices", "piecewise", "place", "ravel_multi_index", "tril_indices"),
    *("tril_indices_from", "triu_indices", "triu_indices_from"),
]


def ix_(*args: Any) -> tuple[Any, ...]:
    lines = []
    for axis, given in enumerate(args):
        line = as_array(given)
        if line.ndim != 1:
            raise ValueError(f"ix_ takes vectors, not an array of shape {line.shape}.")
        if not line.size and not hasattr(given, "dtype"):
            line = line.astype(np.intp)
        line = line.nonzero()[0] if line.dtype == bool else line
        lines.append(line[(*[None] * axis, ..., *[None] * (len(args) - axis - 1))])
    return tuple(lines)


def diag_indices(n: int, ndim: int = 2) -> tuple[ndarray, ...]:
    return (arange(n),) * ndim


def diag_indices_from(arr: Any) -> tuple[ndarray, ...]:
    shape = np.shape(arr)
    if len(shape) < 2 or len(set(shape)) > 1:
        raise ValueError(f"a diagonal needs two or more axes of one length, not {shape}.")
    return diag_indices(shape[0], len(shape))


def tril_indices(n: int, k: int = 0, m: int | None = None) -> Any:
    return tri(n, m, k, bool).nonzero()


def triu_indices(n: int, k: int = 0, m: int | None = None) -> Any:
    return where(np.logical_not(tri(n, m, k - 1, bool)))


def _of_matrix(indices: Callable[..., Any], arr: Any, k: int) -> Any:
    if len(shape := np.shape(arr)) != 2:
        raise ValueError(f"a triangle needs a matrix, not an array of shape {shape}.")
    return indices(shape[0], k, shape[1])


def tril_indices_from(arr: Any, k: int = 0) -> Any:
    return _of_matrix(tril_indices, arr, k)


def triu_indices_from(arr: Any, k: int = 0) -> Any:
    return _of_matrix(triu_indices, arr, k)


def mask_indices(n: int, mask_func: Callable[..., Any], k: int = 0) -> Any:
    return where(mask_func(ones((n, n), int), k))


def _within(indices: Any, extent: int, mode: str, casting: str) -> Any:
    index: Any = as_array(indices).astype(np.intp, casting=casting, copy=False)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is {mode!r}, but must be 'raise', 'wrap' or 'clip'.")
    if mode != "raise" and extent > 0:
        return index % extent if mode == "wrap" else index.clip(0, extent - 1)
    if ((index < 0) | (index >= extent)).any():
        raise ValueError(f"an index is negative, or not below {extent}.")
    return index


def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    shape = shape_of(dims)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    if not len(multi_index) == len(modes) == len(shape):
        raise ValueError(f"the shape {shape} needs {len(shape)} arrays of indices, and modes.")
    if math.prod(shape) > np.iinfo(np.intp).max:
        raise ValueError(f"the shape {shape} has too many elements for an index.")
    axes = list(zip(multi_index, shape, modes, strict=True))
    total: Any = 0
    for index, extent, each in axes[::-1] if checked_order(order) == "F" else axes:
        total = total * extent + _within(index, extent, each, "same_kind")
    return total


def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    options = [number_or_array(x) for x in choices]
    if not options:
        raise ValueError("choose needs at least one choice.")
    index = _within(a, len(options), mode, "safe")
    conditions = [index == number for number in range(len(options))]
    chosen = select(conditions, options, common_type(*options).type(0))
    return deliver(chosen if chosen.ndim else chosen[()], out, "unsafe")


def place(arr: Any, mask: Any, vals: Any) -> None:
    check_target(arr, "arr")
    is_chosen, values = as_array(mask, bool).reshape(arr.shape), ravel(as_array(vals, arr.dtype))
    if not (count := int(is_chosen.sum())):
        return
    if not values.size:
        raise ValueError("place has no values to insert.")
    target = as_array(arr)
    target[is_chosen] = (
        values[:count] if count <= values.size else values[np.remainder(arange(count), values.size)]
    )
    if target is not arr:
        deliver(target, arr)


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """Each function gets the elements that its condition selects."""
    array = as_array(x)
    is_one = np.isscalar(condlist) or (array.ndim > 0 and not np.ndim(condlist[0]))
    conditions: list[Any] = [as_array(x, bool) for x in ([condlist] if is_one else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~stack(conditions).any(0))
    if len(funclist) != len(conditions):
        raise ValueError("piecewise needs a function for each condition, and may have one more.")
    result = zeros_like(array)
    for condition, function in zip(conditions, funclist, strict=True):
        if not callable(function):
            result[condition] = function
        elif (values := array[condition]).size:
            result[condition] = function(values, *args, **kw)
    return result


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Any:
    array = as_array(arr)
    axis = checked_axis(axis, array.ndim)
    lines = moveaxis(array, axis, -1)
    outer, result = lines.shape[:-1], None
    for index in np.ndindex(outer):
        value = as_array(func1d(lines[index], *args, **kwargs))
        if result is None:
            result = ndarray(outer + value.shape, value.dtype)
        result[index] = value
    if result is None:
        raise ValueError("apply_along_axis needs at least one line to learn the result's shape.")
    added = range(result.ndim - len(outer))
    return moveaxis(result, [len(outer) + x for x in added], [axis + x for x in added])


class broadcast:
    """The shape to which arrays broadcast, and an iterator over their elements in it."""

    def __init__(self, *arrays: Any) -> None:
        self._arrays = broadcast_arrays(*arrays)
        self.shape = self._arrays[0].shape if arrays else ()
        self.size, self.numiter, self.index = math.prod(self.shape), len(arrays), 0
        self.ndim = self.nd = len(self.shape)

    def reset(self) -> None:
        self.index = 0

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        return self

    def __next__(self) -> tuple[Any, ...]:
        if self.index >= self.size:
            raise StopIteration
        key = np.unravel_index(self.index, self.shape)
        self.index += 1
        return tuple(x[key] for x in self._arrays)
