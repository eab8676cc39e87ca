"""numpy.pad. Each margin is found as what follows the rows of an array, which may be flipped."""

from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_axis
from einfold.numpy._array import as_array, element, ndarray
from einfold.numpy._coverage import not_covered
from einfold.numpy._creation import linspace
from einfold.numpy._elementwise import call
from einfold.numpy._shapes import broadcast_to, concatenate, moveaxis, tile

__all__ = ["pad"]

_STATISTICS = {"maximum": "max", "minimum": "min", "mean": "mean"}
_KEYWORDS = {"constant": "constant_values", "linear_ramp": "end_values"}
_KEYWORDS |= dict.fromkeys(_STATISTICS, "stat_length")
_MODES = {*_KEYWORDS, "edge", "empty", "reflect", "symmetric", "wrap"}


def _periodic(rows: Any, width: int, mode: str) -> Any:
    if mode == "wrap" or len(rows) == 1:
        turns = [rows]
    else:
        turns = [rows[::-1], rows] if mode == "symmetric" else [rows[-2::-1], rows[1:]]
    if width <= len(turns[0]):
        return turns[0][:width]
    period = concatenate(turns)
    return tile(period, (-(-width // len(period)), *[1] * (rows.ndim - 1)))[:width]


def _margin(rows: Any, width: int, mode: str, value: Any) -> Any:
    """An array that broadcasts to the `width` rows after these."""
    if mode in ("constant", "empty"):
        return as_array(element(value, rows.dtype))
    if not width:
        return rows[:0]
    if not len(rows):
        raise ValueError(f"the mode {mode!r} cannot extend an axis that is empty.")
    if mode == "edge":
        return rows[-1:]
    if mode == "linear_ramp":
        return linspace(value, rows[-1, ...], width, False, dtype=rows.dtype)[::-1]
    if mode not in _STATISTICS:
        return _periodic(rows, width, mode)
    if value is not None and value <= 0:
        raise ValueError(f"stat_length is {value}, but must be positive.")
    found = getattr(rows[-(value or len(rows)) :], _STATISTICS[mode])(0, keepdims=True)
    is_rounded = mode == "mean" and rows.dtype.kind in "iu"
    return (call("rint", found) if is_rounded else found).astype(rows.dtype, copy=False)


def _pairs(given: Any, rank: int) -> Any:
    return np.broadcast_to(np.asarray(given), (rank, 2))


def _widths(pad_width: Any, rank: int) -> Any:
    if isinstance(pad_width, dict):
        named = {checked_axis(axis, rank): width for axis, width in pad_width.items()}
        pad_width = [_pairs(named.get(axis, 0), 1)[0] for axis in range(rank)]
    widths = _pairs(pad_width, rank)
    if widths.size and widths.dtype.kind not in "iu":
        raise TypeError(f"pad_width must be integers, not {widths.dtype}.")
    if (widths < 0).any():
        raise ValueError("pad_width must not be negative.")
    return widths.tolist()


def pad(
    array: Any,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = None,
    end_values: Any = None,
    stat_length: Any = None,
    reflect_type: str = "even",
) -> ndarray:
    if mode not in _MODES or reflect_type != "even":
        raise not_covered("pad with odd reflection" if mode in _MODES else f"pad by {mode!r}")
    named = dict(constant_values=constant_values, end_values=end_values, stat_length=stat_length)  # noqa: C408
    given = named.pop(_KEYWORDS.get(mode, ""), None)
    for keyword, value in named.items():
        if np.any(value):
            raise ValueError(f"the mode {mode!r} takes no {keyword}.")
    result = as_array(array)
    values = _pairs(0 if given is None and mode not in _STATISTICS else given, result.ndim)
    if np.size(given) > 2:  # NumPy checks the range only of these
        values = values.tolist()
    for axis, widths in enumerate(_widths(pad_width, result.ndim)):
        rows = moveaxis(result, axis, 0)
        before, after = (
            broadcast_to(_margin(side, width, mode, value), (width, *rows.shape[1:]))
            for side, width, value in zip((rows[::-1], rows), widths, values[axis], strict=True)
        )
        if any(widths):
            result = concatenate([moveaxis(x, 0, axis) for x in (before[::-1], rows, after)], axis)
    return result.copy() if result is array else result
