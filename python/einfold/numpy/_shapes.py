"""Views in other shapes, and arrays put together from others."""

import itertools
import math
import operator
from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_axes, checked_axis, checked_order, shape_of
from einfold.numpy._array import as_array, native, ndarray
from einfold.numpy._coverage import not_covered
from einfold.numpy._outputs import deliver

__all__ = [
    *("append", "array_split", "atleast_1d", "atleast_2d", "broadcast_arrays", "broadcast_to"),
    *("column_stack", "concat", "concatenate", "diagonal", "expand_dims", "flip", "fliplr"),
    *("flipud", "hstack", "matrix_transpose", "moveaxis", "permute_dims", "ravel", "repeat"),
    *("reshape", "roll", "split", "squeeze", "stack", "swapaxes", "tile", "transpose", "unstack"),
    "vstack",
]


def _along(array: ndarray, axis: int, start: Any, stop: Any, step: Any = None) -> Any:
    return array[(slice(None),) * axis + (slice(start, stop, step),)]


def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> ndarray:
    array = as_array(a)
    order = checked_order(order, array)
    if order == "F":
        return reshape(array.T, shape_of(shape)[::-1], copy=copy).T
    if order != "C" and not array.flags.c_contiguous:
        raise not_covered(f"the order {order!r}")
    result = array._viewed((array.copy() if copy else array)._handle.reshape(shape_of(shape)))
    if copy is False and array.size > 1 and not result._handle.may_overlap(array._handle):
        raise ValueError("this reshape takes a copy.")
    return result


def ravel(a: Any, order: str = "C") -> ndarray:
    result = reshape(a, -1 if as_array(a).size else 0, order)
    return result if result.flags.c_contiguous else result.copy()


def transpose(a: Any, axes: Any = None) -> ndarray:
    array = as_array(a)
    return array.T if axes is None else array._viewed(array._handle.transpose(shape_of(axes)))


permute_dims = transpose


def swapaxes(a: Any, axis1: int, axis2: int) -> ndarray:
    axes = list(range(as_array(a).ndim))
    first, second = checked_axis(axis1, len(axes)), checked_axis(axis2, len(axes))
    axes[first], axes[second] = second, first
    return transpose(a, axes)


def matrix_transpose(x: Any) -> ndarray:
    return swapaxes(x, -1, -2)


def moveaxis(a: Any, source: Any, destination: Any) -> ndarray:
    array = as_array(a)
    moved = dict(
        zip(checked_axes(destination, array.ndim), checked_axes(source, array.ndim), strict=True)
    )
    others = (axis for axis in range(array.ndim) if axis not in moved.values())
    return transpose(array, [moved[x] if x in moved else next(others) for x in range(array.ndim)])


def expand_dims(a: Any, axis: Any) -> ndarray:
    array = as_array(a)
    rank = array.ndim + len(shape_of(axis))
    added = checked_axes(axis, rank)
    return array[(*(None if x in added else slice(None) for x in range(rank)), ...)]  # type: ignore[no-any-return]


def squeeze(a: Any, axis: Any = None) -> ndarray:
    array = as_array(a)
    single = [number for number, extent in enumerate(array.shape) if extent == 1]
    dropped = single if axis is None else checked_axes(axis, array.ndim)
    if set(dropped) - set(single):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return reshape(array, [x for number, x in enumerate(array.shape) if number not in dropped])


def _with_rank(a: Any, rank: int) -> ndarray:
    array = as_array(a)
    return reshape(array, (1,) * (rank - array.ndim) + array.shape) if array.ndim < rank else array


def atleast_1d(*arys: Any) -> Any:
    return _with_rank(arys[0], 1) if len(arys) == 1 else tuple(map(atleast_1d, arys))


def atleast_2d(*arys: Any) -> Any:
    return _with_rank(arys[0], 2) if len(arys) == 1 else tuple(map(atleast_2d, arys))


def broadcast_to(array: Any, shape: Any) -> ndarray:
    return ndarray(as_array(array)._handle.broadcast_to(shape_of(shape)))


def broadcast_arrays(*args: Any) -> tuple[ndarray, ...]:
    arrays = [as_array(x) for x in args]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in arrays)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    view = as_array(a)._handle.diagonal(offset, axis1, axis2)
    return ndarray(view.broadcast_to(view.shape))  # read-only, as NumPy's


def flip(m: Any, axis: Any = None) -> ndarray:
    array = as_array(m)
    for each in range(array.ndim) if axis is None else checked_axes(axis, array.ndim):
        array = _along(array, each, None, None, -1)
    return array


def flipud(m: Any) -> ndarray:
    return flip(m, 0)


def fliplr(m: Any) -> ndarray:
    return flip(m, 1)


def concatenate(
    arrays: Any,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    parts = [as_array(x) for x in arrays]
    if dtype is None and isinstance(out, ndarray | np.ndarray):
        dtype = out.dtype
    elif dtype is None and casting != "same_kind":
        dtype = np.result_type(*(x.dtype for x in parts))
    if dtype is not None:
        parts = [x.astype(dtype, casting=casting, copy=False) for x in parts]
    handles = [(ravel(x) if axis is None else x)._handle for x in parts]
    return deliver(ndarray(native.concatenate(handles, axis or 0)), out, casting)


concat = concatenate


def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None) -> Any:
    return concatenate([expand_dims(x, axis) for x in arrays], axis, out, dtype=dtype)


def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return concatenate([atleast_2d(x) for x in tup], dtype=dtype)


def hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = [atleast_1d(x) for x in tup]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype=dtype)


def column_stack(tup: Any) -> Any:
    return concatenate([x if x.ndim > 1 else x[:, None] for x in map(atleast_1d, tup)], 1)


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate([arr, values], axis)


def unstack(x: Any, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(moveaxis(x, axis, 0))


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    array = as_array(ary)
    axis = checked_axis(axis, array.ndim)
    if np.ndim(indices_or_sections):
        cuts = list(shape_of(indices_or_sections))
    elif (count := operator.index(indices_or_sections)) > 0:
        each, longer = divmod(array.shape[axis], count)
        cuts = [number * each + min(number, longer) for number in range(1, count)]
    else:
        raise ValueError("the number of sections must be larger than 0.")
    return [_along(array, axis, *ends) for ends in itertools.pairwise([0, *cuts, None])]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError("array split does not result in an equal division")
    return parts


def roll(a: Any, shift: Any, axis: Any = None) -> ndarray:
    array = as_array(a)
    if axis is None:
        return reshape(roll(ravel(array), shift, 0), array.shape)
    for count, each in np.broadcast(np.asarray(shift), axis):
        number = checked_axis(each, array.ndim)
        cut = -int(count) % max(array.shape[number], 1)
        array = concatenate(
            [_along(array, number, cut, None), _along(array, number, 0, cut)], number
        )
    return array


def tile(A: Any, reps: Any) -> ndarray:
    counts = shape_of(reps)
    array = _with_rank(A, len(counts))
    pairs = list(zip((1,) * (array.ndim - len(counts)) + counts, array.shape, strict=True))
    spread = broadcast_to(expand_dims(array, range(0, 2 * array.ndim, 2)), sum(pairs, ()))
    return reshape(spread.copy(), [math.prod(pair) for pair in pairs])


def _repeated_places(repeats: Any, extent: int) -> Any:
    """Each place as often as `repeats` says: the running sum of a step where each run begins."""
    counts: Any = as_array(repeats, None if hasattr(repeats, "dtype") else np.intp)
    counts = counts.astype(np.intp, casting="same_kind", copy=False)
    if counts.size != extent or (counts < 0).any():
        raise ValueError(f"an axis of size {extent} needs as many repeats, none of them negative.")
    (used,) = counts.nonzero()
    steps = ndarray(int(counts.sum()), np.intp)
    steps.fill(0)
    steps[:1] = used[:1]
    steps[counts.cumsum()[used[:-1]]] = used[1:] - used[:-1]
    return steps.cumsum()


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    array = ravel(a) if axis is None else as_array(a)
    axis = checked_axis(axis or 0, array.ndim)
    if np.ndim(repeats) > 1:
        raise ValueError("repeats must be one number, or a vector.")
    if np.ndim(repeats) and len(repeats) != 1:
        return array.take(_repeated_places(repeats, array.shape[axis]), axis)
    repeats = operator.index(repeats[0] if np.ndim(repeats) else repeats)
    before, extent, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    spread = broadcast_to(expand_dims(array, axis + 1), (*before, extent, repeats, *after))
    return reshape(spread.copy(), (*before, extent * repeats, *after))
