"""Reductions, running sums and differences."""

import builtins
import math
import operator
from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_axes, checked_axis, note_lost_parts, number_of
from einfold.numpy._array import as_array, element, native, ndarray
from einfold.numpy._elementwise import UFUNCS, call
from einfold.numpy._operands import common_type, inexact, number_or_array, widened
from einfold.numpy._outputs import deliver, dtype_beside
from einfold.numpy._shapes import (
    atleast_2d,
    broadcast_to,
    concatenate,
    expand_dims,
    moveaxis,
    squeeze,
)

__all__ = [
    *("corrcoef", "cov", "cumulative_prod", "cumulative_sum", "nanargmax", "nanargmin"),
    *("nancumprod", "nancumsum"),
    *("all", "amax", "amin", "any", "argmax", "argmin", "average", "count_nonzero", "cumprod"),
    *("cumsum", "diff", "max", "mean", "min", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd"),
    *("nansum", "nanvar", "prod", "ptp", "std", "sum", "trace", "trapezoid", "var"),
]

# By the numbers of einfold::arrays::Reduction.
_KINDS = ("sum", "prod", "min", "max", "all", "any", "argmin", "argmax", "mean")
_JOINS = {"sum": "add", "prod": "multiply", "min": "minimum", "max": "maximum"}


def _over(axis: Any, keepdims: bool, dtype: Any) -> tuple[Any, ...]:
    axes = axis if axis is None or isinstance(axis, tuple) else (axis,)
    return (
        axes and tuple(map(operator.index, axes)),
        bool(keepdims),
        None if dtype is None else number_of(dtype),
    )


def _reduce(
    kind: str,
    a: Any,
    axis: Any,
    out: Any,
    keepdims: bool,
    dtype: Any = None,
    initial: Any = None,
    where: Any = True,
) -> Any:
    array = as_array(a)
    if not array.ndim and kind != "mean" and axis in (0, -1):
        axis = None
    if kind in ("min", "max") and initial is not None:
        array = as_array(array, dtype_beside(out, array))
        if not array.size:
            return deliver(sum(array, axis, array.dtype, None, keepdims, initial), out, "unsafe")
    if dtype is not None:
        note_lost_parts(array.dtype, dtype)
    elif kind in ("sum", "prod") or (kind == "mean" and array.dtype.kind in "fc"):
        dtype = dtype_beside(out, array)
    if where is not True:
        filler = initial if kind in ("min", "max") else kind in ("prod", "all")
        if filler is None:
            raise ValueError(f"{kind} needs `initial` to use `where`.")
        array = call("where", broadcast_to(where, array.shape), array, element(filler, array.dtype))
    handle = native.reduce(_KINDS.index(kind), array._handle, *_over(axis, keepdims, dtype))
    result = ndarray(handle, True)
    if initial is not None:
        result = call(_JOINS[kind], result, element(initial, result.dtype))
    return deliver(result, out, "unsafe")


def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _reduce("sum", a, axis, out, keepdims, dtype, initial, where)


def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _reduce("prod", a, axis, out, keepdims, dtype, initial, where)


def min(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _reduce("min", a, axis, out, keepdims, None, initial, where)


def max(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    return _reduce("max", a, axis, out, keepdims, None, initial, where)


amin, amax = min, max


def all(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, where: Any = True
) -> Any:
    return _reduce("all", a, axis, out, keepdims, where=where)


def any(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, where: Any = True
) -> Any:
    return _reduce("any", a, axis, out, keepdims, where=where)


def argmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _reduce("argmin", a, axis, out, keepdims)


def argmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _reduce("argmax", a, axis, out, keepdims)


def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    if where is True:
        return _reduce("mean", a, axis, out, keepdims, dtype)
    array = as_array(a)
    if dtype is None:
        dtype = (dtype_beside(out, array) or array.dtype) if array.dtype.kind in "fc" else float
    count = sum(broadcast_to(where, array.shape), axis, keepdims=keepdims)
    wide = np.float32 if np.dtype(dtype) == np.float16 else dtype
    total = sum(array, axis, wide, None, keepdims, where=where)
    return deliver((total / count).astype(dtype), out, "unsafe")


def _variance(
    a: Any, axis: Any, dtype: Any, out: Any, ddof: float, keepdims: bool, correction: float | None
) -> ndarray:
    if ddof and correction is not None:
        raise ValueError("`ddof` and `correction` are one parameter, so give only one of them.")
    array = as_array(a)
    if dtype is None and array.dtype.kind in "fc":
        array = as_array(array, dtype_beside(out, array))
    lost = float(ddof if correction is None else correction)
    return ndarray(native.variance(array._handle, *_over(axis, keepdims, dtype), lost), True)


def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    return deliver(_variance(a, axis, dtype, out, ddof, keepdims, correction), out, "unsafe")


def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    variance = _variance(a, axis, dtype, out, ddof, keepdims, correction)
    return deliver(call("sqrt", variance), out, "unsafe")


def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    array = as_array(a)
    array = as_array(array, dtype_beside(out, array))
    return deliver(max(array, axis, None, keepdims) - min(array, axis, None, keepdims), out)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(as_array(a).astype(bool), axis, keepdims=keepdims)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    array = as_array(a)
    axes = None if axis is None else tuple(checked_axes(axis, array.ndim))
    if weights is None:
        result = mean(array, axes, keepdims=keepdims)
        total = result.dtype.type(array.size / builtins.max(result.size, 1))
    else:
        given = _along_axes(as_array(weights), array.shape, axes)
        dtype = common_type(inexact(array), given)
        given = widened(given.astype(dtype, copy=False))
        total = sum(given, axes, keepdims=keepdims)
        result = (sum(array * given, axes, keepdims=keepdims) / total).astype(dtype, copy=False)
        if any(total == 0):
            raise ZeroDivisionError("the weights sum to zero, so they give no average.")
        total = total.astype(dtype, copy=False)
    return (result, call("positive", broadcast_to(total, result.shape))) if returned else result


def _along_axes(weights: ndarray, shape: tuple[int, ...], axes: Any) -> ndarray:
    """Weights whose axes are `axes` of an array of this shape, such that they broadcast to it."""
    if weights.shape == shape:
        return weights
    if axes is None:
        raise TypeError(f"weights of shape {weights.shape} for an array of {shape} need an axis.")
    if weights.shape != tuple(shape[axis] for axis in axes):
        raise ValueError(f"weights of shape {weights.shape} do not fit the axes {axes} of {shape}.")
    return moveaxis(expand_dims(weights, range(len(axes), len(shape))), range(len(axes)), axes)


def _numbers(a: Any) -> Any:
    return ~call("isnan", a)


def nansum(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    return sum(a, axis, dtype, out, keepdims, where=_numbers(a))


def nanprod(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    return prod(a, axis, dtype, out, keepdims, where=_numbers(a))


def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    return mean(a, axis, dtype, out, keepdims, where=_numbers(a))


def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    array = as_array(a)
    if array.dtype.kind in "biu":
        return var(array, axis, dtype, out, ddof, keepdims)
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        raise TypeError(f"the variance of {array.dtype} cannot be taken in {np.dtype(dtype)}.")
    squares = abs(widened(array) - nanmean(widened(array), axis, dtype, keepdims=True)) ** 2
    freedom = sum(_numbers(array), axis, keepdims=keepdims) - ddof
    total = sum(squares, axis, None, None, keepdims, where=_numbers(array))
    result = call("where", freedom > 0, total / freedom, math.nan)
    return deliver(result.astype(array.real.dtype if dtype is None else dtype), out, "unsafe")


def nanstd(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    return deliver(call("sqrt", nanvar(a, axis, dtype, None, ddof, keepdims)), out, "unsafe")


def _without_nan(a: Any, filler: float) -> Any:
    array = as_array(a)
    return call("where", _numbers(array), array, filler) if array.dtype.kind in "fc" else array


def nancumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return cumsum(_without_nan(a, 0), axis, dtype, out)


def nancumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return cumprod(_without_nan(a, 1), axis, dtype, out)


def _place_of_number(kind: str, filler: float, a: Any, axis: Any, out: Any, keepdims: bool) -> Any:
    array = as_array(a)
    if array.dtype.kind in "fc" and array.size and not all(any(_numbers(array), axis)):
        raise ValueError(f"nan{kind} found a slice that is all NaN.")
    return _reduce(kind, _without_nan(array, filler), axis, out, keepdims)


def nanargmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _place_of_number("argmin", math.inf, a, axis, out, keepdims)


def nanargmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _place_of_number("argmax", -math.inf, a, axis, out, keepdims)


def _extreme_number(kind: str, filler: float, a: Any, axis: Any, keepdims: bool) -> Any:
    array = as_array(a)
    if array.dtype.kind in "biu":
        return _reduce(kind, array, axis, None, keepdims)
    last = complex(filler, filler) if array.dtype.kind == "c" else filler
    found = _reduce(kind, call("where", _numbers(array), array, last), axis, None, keepdims)
    return call("where", any(_numbers(array), axis, None, keepdims), found, math.nan)


def nanmin(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver(_extreme_number("min", math.inf, a, axis, keepdims), out, "unsafe")


def nanmax(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver(_extreme_number("max", -math.inf, a, axis, keepdims), out, "unsafe")


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return sum(as_array(a).diagonal(offset, axis1, axis2), -1, dtype)


def _running(name: str, a: Any, axis: int | None, dtype: Any, out: Any) -> Any:
    array = as_array(a)
    source = array.ravel() if axis is None or not array.ndim else array
    return UFUNCS[name].accumulate(source, axis or 0, dtype, out)


def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return _running("add", a, axis, dtype, out)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return _running("multiply", a, axis, dtype, out)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    array = as_array(a)
    axis = checked_axis(axis, array.ndim)
    if n < 0:
        raise ValueError(f"the order of a difference must not be negative, but is {n}.")
    if n and (prepend is not None or append is not None):
        edge = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        parts = [as_array(x) for x in (prepend, array, append) if x is not None]
        array = concatenate([x if x.ndim else broadcast_to(x, edge) for x in parts], axis)
    before = (slice(None),) * axis
    for _ in range(n):
        later, earlier = array[(*before, slice(1, None))], array[(*before, slice(-1))]
        array = call("not_equal" if array.dtype == bool else "subtract", later, earlier)
    return array


def trapezoid(y: Any, x: Any = None, dx: float = 1.0, axis: int = -1) -> Any:
    heights = as_array(y)
    place = checked_axis(axis, heights.ndim)
    if x is None:
        widths = number_or_array(dx)
    elif (points := as_array(x)).ndim == 1:
        widths = expand_dims(diff(points), range(1, heights.ndim - place))
    else:
        widths = diff(points, axis=axis)
    before = (slice(None),) * place
    sides = heights[(*before, slice(1, None))] + heights[(*before, slice(-1))]
    return sum(widths * sides / 2.0, axis)


def _from_initial(running: Any, initial: int, axis: int | None) -> Any:
    axis = checked_axis(axis or 0, running.ndim)
    edge = (*running.shape[:axis], 1, *running.shape[axis + 1 :])
    return concatenate([broadcast_to(running.dtype.type(initial), edge), running], axis)


def cumulative_sum(
    x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    running = cumsum(x, axis, dtype)
    return _from_initial(running, 0, axis) if include_initial else running


def cumulative_prod(
    x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    running = cumprod(x, axis, dtype)
    return _from_initial(running, 1, axis) if include_initial else running


def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Any:
    given = [as_array(x) for x in (m, y) if x is not None]
    if builtins.any(x.ndim > 2 for x in given):
        raise ValueError("cov takes vectors and matrices, not arrays of more dimensions.")
    parts = [atleast_2d(x if rowvar else x.T) for x in given]
    rows = concatenate(parts, dtype=common_type(*parts, np.float64(1)))
    rows = rows - mean(rows, 1, keepdims=True)
    freedom = builtins.max(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return squeeze(rows @ rows.T.conj() / freedom)


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    c = cov(x, y, rowvar)
    if not c.ndim:
        return c / c
    spreads = call("sqrt", c.diagonal().real)
    result = c / spreads[:, None] / spreads
    if result.dtype.kind == "f":
        return result.clip(-1, 1)
    result.real, result.imag = result.real.clip(-1, 1), result.imag.clip(-1, 1)
    return result
