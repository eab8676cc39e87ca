"""Counts, histograms and correlations."""

import math
import operator
from typing import Any

import numpy as np

from einfold.numpy._array import as_array, native, ndarray
from einfold.numpy._coverage import not_covered
from einfold.numpy._creation import linspace
from einfold.numpy._quantiles import percentile
from einfold.numpy._shapes import atleast_1d, atleast_2d
from einfold.numpy._sorting import searchsorted

__all__ = [
    *("bincount", "convolve", "correlate", "histogram", "histogram2d", "histogram_bin_edges"),
    "histogramdd",
]


def _totals(bins: ndarray, weights: Any, length: int) -> Any:
    terms = None if weights is None else weights._handle
    return ndarray(native.bincount(bins._handle, terms, length))


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    bins = as_array(x, np.intp if isinstance(x, list | tuple) and not x else None)
    if weights is not None:
        weights = as_array(weights).astype(float, casting="safe", copy=False)
    return _totals(bins, weights, operator.index(minlength))


def _limits(values: Any, given: Any) -> tuple[Any, Any]:
    if given is not None:
        low, high = (x._value() if isinstance(x, ndarray) else x for x in given)
    else:
        low, high = (x._value() for x in (values.min(), values.max())) if values.size else (0, 1)
    if not (np.isfinite(low) and np.isfinite(high) and low <= high):
        raise ValueError(f"the range [{low}, {high}] must be finite, and must not fall.")
    return (low - 0.5, high + 0.5) if low == high else (low, high)


def _bin_width(rule: str, x: Any) -> float:
    n, spread = x.size, float(x.max()) - float(x.min())
    sturges, root = spread / (math.log2(n) + 1), spread / math.sqrt(n)
    if rule in ("fd", "auto"):
        upper, lower = percentile(x, [75, 25]).tolist()
        width = float(2 * (upper - lower) * n ** (-1 / 3))
        return width if rule == "fd" else min(max(width, root / 2), sturges)
    if rule == "scott":
        return float((24 * math.sqrt(math.pi) / n) ** (1 / 3) * float(x.std()))
    if rule == "doane":
        if n <= 2 or not (deviation := float(x.std())):
            return 0
        skew = abs(float((((x - x.mean()) / deviation) ** 3).mean()))
        error = math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
        return spread / (1 + math.log2(n) + math.log2(1 + skew / error))
    return float({"sturges": sturges, "sqrt": root, "rice": spread / (2 * n ** (1 / 3))}[rule])


def _edges(values: Any, bins: Any, limits: Any, dtype: Any = None) -> Any:
    if np.ndim(bins):
        edges = as_array(bins)
        if edges.ndim > 1 or (edges[:-1] > edges[1:]).any():
            raise ValueError("the edges of bins must be a vector, and must not fall.")
        return edges
    low, high = _limits(values, limits)
    if isinstance(bins, str):
        if bins == "stone":
            raise not_covered("the rule 'stone' for bins")
        if bins not in ("auto", "doane", "fd", "rice", "scott", "sqrt", "sturges"):
            raise ValueError(f"{bins!r} is not a rule for bins, such as 'auto'.")
        kept = values if limits is None else values[(values >= low) & (values <= high)]
        width = _bin_width(bins, kept) if kept.size else 0
        if width and values.dtype.kind in "iu":
            width = max(width, 1)
        bins = math.ceil((float(high) - float(low)) / width) if width else 1
    if operator.index(bins) < 1:
        raise ValueError(f"the number of bins must be positive, but is {bins}.")
    if dtype is None:
        return linspace(low, high, operator.index(bins) + 1)
    dtype = np.result_type(low, high, dtype)
    edges = linspace(low, high, operator.index(bins) + 1, dtype=np.result_type(dtype, 0.0))
    if (edges[:-1] >= edges[1:]).any():
        raise ValueError(f"the range [{low}, {high}] is too narrow for {bins} bins.")
    return edges


def _bins_of(values: Any, edges: Any) -> Any:
    """Counted from 1, between two bins for outliers. The last bin includes its right edge."""
    return searchsorted(edges, values, "right") - (values == edges[-1:])


def _histogram_inputs(a: Any, bins: Any, limits: Any, weights: Any) -> tuple[Any, Any, Any]:
    array = as_array(a)
    if weights is not None:
        if np.shape(weights) != array.shape:
            raise ValueError(f"weights have shape {np.shape(weights)}, not {array.shape}.")
        if isinstance(bins, str):
            raise TypeError("a rule for the number of bins takes no weights.")
        weights = as_array(weights).ravel()
    values = array.ravel().astype(np.uint8 if array.dtype == bool else array.dtype, copy=False)
    return values, _edges(values, bins, limits, values.dtype), weights


def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return _histogram_inputs(a, bins, range, weights)[1]


def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    values, edges, weights = _histogram_inputs(a, bins, range, weights)
    dtype = np.dtype(np.intp) if weights is None else weights.dtype
    if dtype.kind in "fc":
        weights = weights.astype(np.result_type(dtype, np.float64), copy=False)
    counts = _totals(_bins_of(values, edges), weights, edges.size + 1)[1:-1].astype(dtype)
    if density:
        counts = counts / (edges[1:] - edges[:-1]).astype(float) / counts.sum()
    return counts, edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, list[Any]]:
    is_table = len(getattr(sample, "shape", ())) == 2
    columns = list(as_array(sample).T if is_table else atleast_2d(sample))
    counts = (
        list(bins) if isinstance(bins, list | tuple) or np.ndim(bins) else [bins] * len(columns)
    )
    limits = [None] * len(columns) if range is None else list(range)
    if not len(counts) == len(limits) == len(columns):
        raise ValueError(f"`bins` and `range` need an entry for each of {len(columns)} dimensions.")
    edges = [_edges(*each) for each in zip(columns, counts, limits, strict=True)]
    shape = [each.size + 1 for each in edges]
    cells: Any = 0
    for column, each in zip(columns, edges, strict=True):
        cells = cells * (each.size + 1) + _bins_of(column, each)
    totals = bincount(cells, weights, math.prod(shape)).reshape(shape)
    totals = totals[(slice(1, -1),) * len(shape)].astype(float)
    if density:
        total = totals.sum()
        for axis, each in enumerate(edges):
            totals = totals / (each[1:] - each[:-1]).reshape(-1, *[1] * (len(shape) - 1 - axis))
        totals /= total
    return totals, edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any, Any]:
    if len(x) != len(y):
        raise ValueError(f"x and y must have the same length, not {len(x)} and {len(y)}.")
    if (isinstance(bins, list | tuple) or np.ndim(bins)) and len(bins) not in (1, 2):
        bins = [bins, bins]
    totals, edges = histogramdd([as_array(x), as_array(y)], bins, range, density, weights)
    return totals, edges[0], edges[1]


def _sliding_sums(signal: Any, taps: Any, mode: Any, leans_left: bool) -> Any:
    """Of the shorter vector against the longer. An even overhang has two middles."""
    longer, shorter = max(signal.size, taps.size), min(signal.size, taps.size)
    dropped = {"full": 0, "same": (shorter - leans_left) // 2, "valid": shorter - 1}
    counts = {"full": longer + shorter - 1, "same": longer, "valid": longer - shorter + 1}
    if mode not in counts:
        raise ValueError(f"mode is {mode!r}, but must be 'valid', 'same' or 'full'.")
    first = dropped[mode] - (taps.size - 1)
    if taps.size > signal.size > 0 and signal.ndim == taps.ndim == 1:
        signal, taps, first = taps[::-1], signal[::-1], dropped[mode] - (signal.size - 1)
    return ndarray(native.correlate(signal._handle, taps._handle, first, counts[mode]))


def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    signal, taps = as_array(a), as_array(v)
    return _sliding_sums(signal, taps.conj(), mode, signal.size >= taps.size)


def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _sliding_sums(atleast_1d(a), atleast_1d(v)[::-1], mode, True)
