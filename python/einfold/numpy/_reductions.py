"""Reductions, running sums and differences."""

import builtins
import math
import operator
from typing import Any

import numpy as np

from einfold.numpy._array import (
    as_array,
    checked_axis,
    deliver,
    dtype_beside,
    native,
    ndarray,
    number_of,
    shape_of,
)
from einfold.numpy._coverage import not_covered
from einfold.numpy._elementwise import UFUNCS, call
from einfold.numpy._shapes import atleast_2d, broadcast_to, concatenate, moveaxis, squeeze

__all__ = [
    *("corrcoef", "cov", "cumulative_prod", "cumulative_sum", "gradient"),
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
    if kind in ("min", "max") and initial is not None and not array.size:
        return deliver((sum(array, axis, array.dtype, None, keepdims, initial)), out, "unsafe")
    if dtype is None and (kind in ("sum", "prod") or (kind == "mean" and array.dtype.kind in "fc")):
        dtype = dtype_beside(out, array)
    if where is not True:
        filler = initial if kind in ("min", "max") else kind in ("prod", "all")
        if filler is None:
            raise ValueError(f"{kind} needs `initial` to use `where`.")
        array = call("where", broadcast_to(where, array.shape), array, array.dtype.type(filler))
    handle = native.reduce(_KINDS.index(kind), array._handle, *_over(axis, keepdims, dtype))
    result = ndarray(handle, True)
    if initial is not None:
        result = call(_JOINS[kind], result, result.dtype.type(initial))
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
    dtype = dtype or (array.dtype if array.dtype.kind in "fc" else np.float64)
    count = sum(broadcast_to(where, array.shape), axis, keepdims=keepdims)
    wide = np.float32 if np.dtype(dtype) == np.float16 else dtype
    total = sum(array, axis, wide, None, keepdims, where=where)
    return deliver((total / count).astype(dtype), out, "unsafe")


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
    lost = float(ddof if correction is None else correction)
    handle = native.variance(as_array(a)._handle, *_over(axis, keepdims, dtype), lost)
    return deliver(ndarray(handle, True), out, "unsafe")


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
    variance = var(a, axis, dtype, None, ddof, keepdims, correction=correction)
    return deliver(call("sqrt", variance), out, "unsafe")


def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver(max(a, axis, None, keepdims) - min(a, axis, None, keepdims), out)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(as_array(a).astype(bool), axis, keepdims=keepdims)


def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    array, given = as_array(a), as_array(weights)
    if given.shape != array.shape:
        if isinstance(axis, tuple):
            raise not_covered("average over several axes with weights of another shape")
        given = given[(..., *[None] * (array.ndim - 1 - checked_axis(axis, array.ndim)))]
    given = broadcast_to(given, array.shape)
    return sum(array * 1.0 * given, axis, keepdims=keepdims) / sum(
        given * 1.0, axis, keepdims=keepdims
    )


def _numbers(a: Any) -> Any:
    return ~call("isnan", a)


def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return sum(a, axis, dtype, None, keepdims, where=_numbers(a))


def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return prod(a, axis, dtype, None, keepdims, where=_numbers(a))


def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return mean(a, axis, dtype, None, keepdims, where=_numbers(a))


def nanvar(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    squares = abs(as_array(a) - nanmean(a, axis, keepdims=True)) ** 2
    freedom = sum(_numbers(a), axis, keepdims=keepdims) - ddof
    total = sum(squares, axis, None, None, keepdims, where=_numbers(a))
    return call("where", freedom > 0, total / freedom, math.nan).astype(squares.dtype)


def nanstd(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return call("sqrt", nanvar(a, axis, ddof=ddof, keepdims=keepdims))


def _extreme_number(kind: str, filler: float, a: Any, axis: Any, keepdims: bool) -> Any:
    array = as_array(a)
    if array.dtype.kind in "biu":
        return _reduce(kind, array, axis, None, keepdims)
    found = _reduce(kind, call("where", _numbers(array), array, filler), axis, None, keepdims)
    return call("where", any(_numbers(array), axis, None, keepdims), found, math.nan)


def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _extreme_number("min", math.inf, a, axis, keepdims)


def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _extreme_number("max", -math.inf, a, axis, keepdims)


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return sum(as_array(a).diagonal(offset, axis1, axis2), -1, dtype)


def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return UFUNCS["add"].accumulate(
        as_array(a).ravel() if axis is None else a, axis or 0, dtype, out
    )


def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    source = as_array(a).ravel() if axis is None else a
    return UFUNCS["multiply"].accumulate(source, axis or 0, dtype, out)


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
    heights = moveaxis(y, axis, -1)
    if x is not None:
        dx = diff(x if as_array(x).ndim == 1 else moveaxis(x, axis, -1))
    return sum(dx * (heights[..., 1:] + heights[..., :-1]) / 2.0, -1)


def cumulative_sum(x: Any, *, axis: int | None = None, dtype: Any = None) -> Any:
    return cumsum(x, axis, dtype)


def cumulative_prod(x: Any, *, axis: int | None = None, dtype: Any = None) -> Any:
    return cumprod(x, axis, dtype)


def gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    array = as_array(f) * 1.0
    axes = range(array.ndim) if axis is None else shape_of(axis)
    if {np.ndim(spacing) for spacing in spacings} - {0}:
        raise not_covered("gradient with coordinates")
    slopes = []
    for each, step in zip(
        axes,
        spacings * len(axes) if len(spacings) == 1 else spacings or [1] * len(axes),
        strict=True,
    ):
        y = moveaxis(array, each, 0)
        if len(y) < 2:
            raise ValueError("a gradient needs at least 2 elements along each axis.")
        rises = [y[1:2] - y[:1], (y[2:] - y[:-2]) / 2, y[-1:] - y[-2:-1]]
        slopes.append(concatenate([moveaxis(rise / step, 0, each) for rise in rises], each))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Any:
    given = [as_array(x) for x in (m, y) if x is not None]
    rows = concatenate([atleast_2d(x if rowvar else x.T) for x in given]) * np.float64(1)
    rows = rows - mean(rows, 1, keepdims=True)
    freedom = builtins.max(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return squeeze(rows @ rows.T.conj() / freedom)


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    c = cov(x, y, rowvar)
    spreads = call("sqrt", atleast_2d(c).diagonal().real)
    result = squeeze(c / spreads[:, None] / spreads)
    return result.clip(-1, 1) if result.dtype.kind == "f" else result
