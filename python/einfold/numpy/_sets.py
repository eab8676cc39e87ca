"""Distinct elements, and arrays as sets."""

import math
from typing import Any, NamedTuple

import numpy as np

from einfold.numpy._arguments import checked_axis
from einfold.numpy._array import as_array, ndarray
from einfold.numpy._creation import empty, full, zeros
from einfold.numpy._elementwise import call
from einfold.numpy._indexing import flatnonzero
from einfold.numpy._operands import common_type
from einfold.numpy._shapes import concatenate, moveaxis
from einfold.numpy._sorting import argsort, lexsort, searchsorted, sort

__all__ = [
    *("intersect1d", "isin", "setdiff1d", "setxor1d", "union1d", "unique", "unique_all"),
    *("unique_counts", "unique_inverse", "unique_values"),
]

# isin() looks integers up in a table, if that has at most this many entries for each element.
_MOST_TABLE_ENTRIES = 8


class UniqueAllResult(NamedTuple):
    values: ndarray
    indices: ndarray
    inverse_indices: ndarray
    counts: ndarray


class UniqueCountsResult(NamedTuple):
    values: ndarray
    counts: ndarray


class UniqueInverseResult(NamedTuple):
    values: ndarray
    inverse_indices: ndarray


def _firsts(ordered: Any, equal_nan: bool) -> Any:
    """Whether each of the sorted elements or rows differs from the one before."""
    differs = ordered[1:] != ordered[:-1]
    if ordered.ndim > 1:
        differs = differs.any(tuple(range(1, ordered.ndim)))
    elif equal_nan and ordered.dtype.kind in "fc":
        differs &= ~call("isnan", ordered[:-1])
    firsts = empty(len(ordered), bool)
    firsts[:1], firsts[1:] = True, differs
    return firsts


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    array = as_array(ar)
    place = None if axis is None else checked_axis(axis, array.ndim)
    items = array.ravel() if place is None else moveaxis(array, place, 0)
    order: Any = None
    if items.ndim > 1:
        columns = items.reshape(len(items), math.prod(items.shape[1:])).T
        order = lexsort(columns[::-1] if len(columns) else [zeros(len(items))])
    elif return_index or return_inverse:
        order = argsort(items)
    ordered = sort(items) if order is None else items[order]
    firsts = _firsts(ordered, equal_nan)
    results = [moveaxis(ordered[firsts], 0, place or 0)]
    if return_index:
        results.append(order[firsts])
    if return_inverse:
        inverse = empty(len(items), np.intp)
        inverse[order] = firsts.cumsum() - 1
        results.append(inverse.reshape(array.shape) if place is None else inverse)
    if return_counts:
        starts = concatenate([flatnonzero(firsts), full(1, len(items))])
        results.append(starts[1:] - starts[:-1])
    return tuple(results) if len(results) > 1 else results[0]


def unique_all(x: Any) -> UniqueAllResult:
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: Any) -> UniqueCountsResult:
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any) -> UniqueInverseResult:
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Any) -> Any:
    return unique(x, equal_nan=False)


def _is_among(values: Any, members: Any) -> Any:
    if not members.size:
        return zeros(values.shape, bool)
    if {values.dtype.kind, members.dtype.kind} <= {"i", "u"}:
        limits = np.iinfo(values.dtype)
        if not np.can_cast(members.dtype, values.dtype):  # floats might not tell them apart
            members = members[(members >= limits.min) & (members <= limits.max)]
            return _is_among(values, members.astype(values.dtype))
        low, high = members.min(), members.max()
        low, high = int(low), int(high)
        is_dense = high - low <= _MOST_TABLE_ENTRIES * (values.size + members.size)
        if is_dense and high < 2**62 and low > -(2**62):
            table = zeros(high - low + 3, bool)  # its ends stand for all beyond them
            table[members.astype(np.intp) - (low - 1)] = True
            if values.dtype == np.uint64:
                values = call("minimum", values, high + 1)
            return table[values.astype(np.intp, copy=False).clip(low - 1, high + 1) - (low - 1)]
    ordered = sort(members.astype(common_type(values, members), copy=False))
    return ordered[searchsorted(ordered[:-1], values)] == values


def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    if kind not in (None, "sort", "table"):
        raise ValueError(f"kind is {kind!r}, but must be None, 'sort' or 'table'.")
    values = as_array(element)
    found = _is_among(values.ravel(), as_array(test_elements).ravel())
    return (~found if invert else found).reshape(values.shape)


def _distinct(source: Any, assume_unique: bool) -> Any:
    return as_array(source).ravel() if assume_unique else unique(source)


def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(concatenate([as_array(ar1).ravel(), as_array(ar2).ravel()]))


def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    if not return_indices:
        both = sort(concatenate([_distinct(x, assume_unique) for x in (ar1, ar2)]))
        return both[:-1][both[1:] == both[:-1]]
    (first, in_first), (second, in_second) = unique(ar1, True), unique(ar2, True)
    both = concatenate([first, second])
    order = argsort(both)
    both, places = both[order], concatenate([in_first, in_second])[order]
    is_common = both[1:] == both[:-1]
    return both[:-1][is_common], places[:-1][is_common], places[1:][is_common]


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    values = _distinct(ar1, assume_unique)
    return values[isin(values, ar2, invert=True)]


def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    both = sort(concatenate([_distinct(x, assume_unique) for x in (ar1, ar2)]))
    is_alone = _firsts(both, False)
    is_alone[:-1] &= is_alone[1:]
    return both[is_alone]
