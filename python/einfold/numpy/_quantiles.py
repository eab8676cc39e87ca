"""Medians and quantiles."""

import math
from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_axes
from einfold.numpy._array import as_array, ndarray
from einfold.numpy._creation import full
from einfold.numpy._elementwise import call
from einfold.numpy._indexing import take_along_axis
from einfold.numpy._outputs import deliver
from einfold.numpy._shapes import moveaxis, stack
from einfold.numpy._sorting import partition, sort

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# Hyndman and Fan's alpha and beta.
_CONTINUOUS = {"interpolated_inverted_cdf": (0, 1), "hazen": (0.5, 0.5), "weibull": (0, 0)}
_CONTINUOUS |= {"median_unbiased": (1 / 3, 1 / 3), "normal_unbiased": (3 / 8, 3 / 8)}
_ROUNDED = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _position(method: str, n: Any, q: Any) -> tuple[Any, Any]:
    """The index of a sorted element, and the weight of the next one or None.

    The count `n` is a number or an array of einfold's, and so is the result.
    """
    if method in _ROUNDED:
        return _ROUNDED[method]((n - 1) * q), None
    if method == "inverted_cdf":
        return np.ceil(n * q - 1), None
    if method == "closest_observation":
        return np.rint(n * q) - 1, None
    if method in ("linear", "midpoint"):
        exact = (n - 1) * q
    elif method == "averaged_inverted_cdf":
        exact = n * q - 1
    elif method in _CONTINUOUS:
        alpha, beta = _CONTINUOUS[method]
        exact = n * q + (alpha + q * (1 - alpha - beta)) - 1
    else:
        raise ValueError(f"{method!r} is not a method of quantiles, such as 'linear' or 'nearest'.")
    weight = exact - np.floor(exact)
    if method == "midpoint":
        weight = np.where(weight == 0, 0, 0.5)
    if method == "averaged_inverted_cdf":
        weight = np.where(weight == 0, 0.5, 1)
    return np.floor(exact), weight


class _Samples:
    """The elements of each result, along the last axis."""

    def __init__(self, a: Any, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        array = as_array(a)
        axes = range(array.ndim) if axis is None else checked_axes(axis, array.ndim)
        kept = [n for each, n in enumerate(array.shape) if each not in axes]
        ones = [1 if each in axes else n for each, n in enumerate(array.shape)]
        self.shape = ones if keepdims else kept
        length = math.prod(array.shape[each] for each in axes)
        self.lines = moveaxis(array, axes, range(len(kept), array.ndim)).reshape(*kept, length)
        if not length:
            self.lines = full((*kept, 1), math.nan, np.result_type(array.dtype, 0.0))
        self.has_nan = self.lines.dtype.kind in "fc"
        self.skips_nan = skips_nan and self.has_nan
        self.count: Any = self.lines.shape[-1]
        if self.skips_nan:
            self.count = (~call("isnan", self.lines)).sum(-1, keepdims=True)

    def at(self, *positions: Any) -> list[Any]:
        """The sorted elements at each vector of positions. They are NaN where the result is."""
        last = np.maximum(self.count - 1, 0)
        indices = [np.minimum(np.maximum(x, 0), last).astype(np.intp) for x in positions]
        if self.skips_nan:
            ordered = sort(self.lines)
            return [take_along_axis(ordered, index, -1) for index in indices]
        ordered = partition(self.lines, np.concatenate([*indices, [last]]))
        found = [ordered[..., index] for index in indices]
        largest = ordered[..., -1:]
        if self.has_nan:
            return [call("where", call("isnan", largest), largest, x) for x in found]
        return found

    def result(self, values: Any, shape: tuple[int, ...], out: Any) -> Any:
        values = moveaxis(values, -1, 0).reshape((*shape, *self.shape))
        return deliver(ndarray(values.copy()._handle, True), out, "unsafe")


def _median(samples: _Samples, out: Any) -> Any:
    n = samples.count + np.zeros(1, np.intp)
    low, high = samples.at((n - 1) // 2, n // 2)
    middle = stack([low, high]).mean(0)
    return samples.result(call("where", low == high, low, middle).astype(middle.dtype), (), out)


def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    return _median(_Samples(a, axis, keepdims, False), out)


def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    return _median(_Samples(a, axis, keepdims, True), out)


def _quantiles(samples: _Samples, q: Any, whole: int, method: str, out: Any) -> Any:
    dtype = samples.lines.dtype
    if dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    shares = np.asarray(q) if whole == 1 else np.true_divide(np.asarray(q), whole)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"q must be in the range [0, {whole}].")
    if method == "linear" and shares.dtype.kind in "iu":
        method = "lower"
    index, weight = _position(method, samples.count, shares.ravel().astype(float))
    if weight is None:
        return samples.result(samples.at(index)[0], shares.shape, out)
    low, high = samples.at(index, index + 1)
    is_weak = type(q) in (int, float)
    weight = weight.astype(np.result_type(dtype, 0.0 if is_weak else shares.dtype, 0.0))
    if dtype.kind in "iu":  # their difference could wrap
        low, high = low.astype(weight.dtype), high.astype(weight.dtype)
    rise = high - low
    values = call("where", weight < 0.5, low + rise * weight, high - rise * (1 - weight))
    return samples.result(values, shares.shape, out)


def _quantile_function(name: str, whole: int, skips_nan: bool) -> Any:
    def function(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        return _quantiles(_Samples(a, axis, keepdims, skips_nan), q, whole, method, out)

    function.__name__ = function.__qualname__ = name
    return function


quantile = _quantile_function("quantile", 1, False)
percentile = _quantile_function("percentile", 100, False)
nanquantile = _quantile_function("nanquantile", 1, True)
nanpercentile = _quantile_function("nanpercentile", 100, True)
