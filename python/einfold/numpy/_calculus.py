"""Slopes, interpolation and fits of sampled functions."""

import math
import operator
from typing import Any

import numpy as np

from einfold._log import warn
from einfold.numpy import linalg
from einfold.numpy._arguments import checked_axes
from einfold.numpy._array import as_array
from einfold.numpy._creation import eye, ones, zeros
from einfold.numpy._elementwise import call, select
from einfold.numpy._joining import trim_zeros
from einfold.numpy._operands import common_type, inexact
from einfold.numpy._reductions import cumprod, cumsum, diff
from einfold.numpy._shapes import atleast_1d, concatenate, expand_dims, moveaxis, ravel

__all__ = ["ediff1d", "gradient", "interp", "polyfit", "roots", "unwrap", "vander"]


def _even_slopes(y: Any, step: Any, edge_order: int) -> list[Any]:
    inner = (y[2:] - y[:-2]) / (2.0 * step)
    if edge_order == 1:
        return [(y[1:2] - y[:1]) / step, inner, (y[-1:] - y[-2:-1]) / step]
    first, last = ((2.0 * z[1:2] - 1.5 * z[:1] - 0.5 * z[2:3]) / step for z in (y, y[::-1]))
    return [first, inner, -last]


def _uneven_slopes(y: Any, coordinates: Any, edge_order: int) -> list[Any]:
    """Those of the parabola through three neighbours, from the slopes of its two chords."""
    points = inexact(coordinates)
    if points.shape != y.shape[:1]:
        raise ValueError(f"an axis of {len(y)} needs as many coordinates, not {points.shape}.")
    points = expand_dims(points, range(1, y.ndim))

    def chord(start: int, stop: int | None) -> tuple[Any, Any]:
        width = diff(points[start:stop], axis=0)
        return width, diff(y[start:stop], axis=0) / width

    def edge(own: tuple[Any, Any], next_one: tuple[Any, Any]) -> Any:
        if edge_order == 1:
            return own[1]
        return own[1] + (own[1] - next_one[1]) * own[0] / (own[0] + next_one[0])

    (before, left), (after, right) = chord(0, -1), chord(1, None)
    inner = (after * left + before * right) / (before + after)
    return [edge(chord(0, 2), chord(1, 3)), inner, edge(chord(-2, None), chord(-3, -1))]


def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    array = inexact(f)
    axes = range(array.ndim) if axis is None else checked_axes(axis, array.ndim)
    if len(spacings) < 2 and not any(map(np.ndim, spacings)):
        spacings = (spacings or (1,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient takes 1 spacing or one for each axis, not {len(spacings)}.")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order is {edge_order}, but must be 1 or 2.")
    slopes = []
    for each, step in zip(axes, spacings, strict=True):
        y = moveaxis(array, each, 0)
        if len(y) <= edge_order:
            raise ValueError(f"a gradient needs at least {edge_order + 1} elements on each axis.")
        parts = (_uneven_slopes if np.ndim(step) else _even_slopes)(y, step, edge_order)
        slopes.append(concatenate([moveaxis(as_array(x, y.dtype), 0, each) for x in parts], each))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    values = ravel(ary)
    parts = [to_begin, values[1:] - values[:-1], to_end]
    return concatenate([x for x in parts if x is not None], None, dtype=values.dtype)


def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    values = as_array(p)
    values = moveaxis(values.astype(common_type(values, period)), axis, -1)
    steps = diff(values)
    half = period // 2 if values.dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    if 2 * half == period:  # a step of half a period keeps its sign
        wrapped = call("where", (wrapped == -half) & (steps > 0), half, wrapped)
    is_small = abs(steps) < (period / 2 if discont is None else discont)
    values[..., 1:] = values[..., 1:] + cumsum(call("where", is_small, 0, wrapped - steps), -1)
    return moveaxis(values, -1, axis)


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    at, points = (as_array(z).astype(float, casting="safe", copy=False) for z in (x, xp))
    values = as_array(fp)
    values = as_array(values, common_type(values, np.float64(0)))
    if points.ndim != 1 or not points.size or points.shape != values.shape:
        raise ValueError(
            f"interp needs two vectors of one length, not {points.shape} and {values.shape}."
        )
    lower = (as_array(points.searchsorted(at, side="right")).clip(1) - 1)[...]
    upper = (lower + 1).clip(max=len(points) - 1)
    start, first, second = points[lower], values[lower], values[upper]
    share = call("subtract", at, start) / (points[upper] - start)
    conditions = [call("isnan", at), call("less", at, points[0]), call("greater", at, points[-1])]
    conditions.append(call("equal", at, start) | (first == second))
    ends = [values[0] if left is None else left, values[-1] if right is None else right]
    result = select(conditions, [math.nan, *ends, first], first + (second - first) * share)
    return result if result.ndim else result[()]


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    values = as_array(x)
    if values.ndim != 1:
        raise ValueError(f"vander takes a vector, not an array of shape {values.shape}.")
    factors = ones((len(values), len(values) if N is None else N), common_type(values, np.intp(1)))
    factors[:, 1:] = values[:, None]
    powers = cumprod(factors, 1)
    return powers if increasing else powers[:, ::-1].copy()


def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None) -> Any:
    points, values, count = inexact(x), inexact(y), operator.index(deg) + 1
    if count < 1:
        raise ValueError(f"the degree is {deg}, but must not be negative.")
    shapes = {points.shape, values.shape[:1], points.shape if w is None else np.shape(w)}
    if len(shapes) > 1 or not points.size or values.ndim not in (1, 2):
        raise TypeError("polyfit needs a vector x, with a row of y and a weight for each element.")
    rcond = len(points) * np.finfo(points.dtype).eps if rcond is None else rcond
    powers, columns = vander(points, count), (..., *[None] * (values.ndim - 1))
    if w is not None:
        powers, values = powers * inexact(w)[:, None], values * inexact(w)[columns]
    scales = linalg.vector_norm(powers, axis=0)  # columns of one length are better conditioned
    fit, residuals, rank, singular_values = linalg.lstsq(powers / scales, values, rcond)
    fit = fit / scales[columns]
    if not full and rank < count:
        warn(
            f"the points determine only {rank} of {count} coefficients.", np.exceptions.RankWarning
        )
    return (fit, residuals, rank, singular_values, rcond) if full else fit


def roots(p: Any) -> Any:
    """The eigenvalues of the companion matrix, so it has the limits of linalg.eig."""
    given = atleast_1d(p)
    if given.ndim != 1:
        raise ValueError(f"roots takes a vector, not an array of shape {given.shape}.")
    given = trim_zeros(inexact(given), "f")
    coefficients = trim_zeros(given, "b")
    found = zeros(0)
    if len(coefficients) > 1:
        companion = eye(len(coefficients) - 1, k=-1, dtype=given.dtype)
        companion[0] = -coefficients[1:] / coefficients[0]
        found = linalg.eigvals(companion)
        if given.dtype.kind == "f" and not found.imag.any():
            found = found.real
    return concatenate([found, zeros(len(given) - len(coefficients), found.dtype)])
