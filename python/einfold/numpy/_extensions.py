"""Where cuPyNumeric has more than NumPy: its programs may need these."""

from typing import Any

from einfold.numpy import _sets, _statistics, fft
from einfold.numpy._array import as_array
from einfold.numpy._operands import common_type, widened
from einfold.numpy._padding import pad
from einfold.numpy._shapes import flip, ravel
from einfold.numpy.lib.stride_tricks import sliding_window_view

__all__ = ["convolve", "in1d"]

# Up to this size of a kernel, the direct sum beats three transforms: 10**6 elements on one core.
_MOST_DIRECT = 128


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return _sets.isin(ravel(ar1), ar2, assume_unique, invert)


def _kept(mode: Any, extent: int, length: int) -> range:
    """Of the places along one axis of a full convolution."""
    middle = (length - 1) // 2
    ranges = {"full": (0, extent + length - 1), "same": (middle, middle + extent)}
    ranges["valid"] = (length - 1, extent)
    if mode not in ranges:
        raise ValueError(f"mode is {mode!r}, but must be 'valid', 'same' or 'full'.")
    if not (kept := range(*ranges[mode])):
        raise ValueError(f"a kernel of length {length} is never within an axis of {extent}.")
    return kept


def _by_windows(x: Any, kernel: Any, kept: list[range]) -> Any:
    axes = zip(kept, x.shape, kernel.shape, strict=True)
    padded = pad(x, [(length - 1 - r.start, r.stop - extent) for r, extent, length in axes])
    products = flip(kernel) * sliding_window_view(padded, kernel.shape)
    return products.sum(tuple(range(-x.ndim, 0)), x.dtype)


def _by_transforms(x: Any, kernel: Any, kept: list[range]) -> Any:
    forward, back = (fft.fftn, fft.ifftn) if x.dtype.kind == "c" else (fft.rfftn, fft.irfftn)
    axes = tuple(range(x.ndim))
    shape = [x.shape[axis] + kernel.shape[axis] - 1 for axis in axes]
    full = back(forward(x, shape, axes) * forward(kernel, shape, axes), shape, axes)
    return full[tuple(slice(r.start, r.stop) for r in kept)]


def convolve(a: Any, v: Any, mode: Any = "full", method: str = "auto") -> Any:
    """NumPy's for vectors, and scipy.signal's for more axes. Integers are always summed exactly."""
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"method is {method!r}, but must be 'auto', 'direct' or 'fft'.")
    x, kernel = as_array(a), as_array(v)
    if max(x.ndim, kernel.ndim) < 2:
        return _statistics.convolve(x, kernel, mode)
    if x.ndim != kernel.ndim or not (x.size and kernel.size):
        raise ValueError(
            f"convolve needs equally many axes, none empty, not {x.shape} and {kernel.shape}."
        )
    kept = [_kept(mode, *extents) for extents in zip(x.shape, kernel.shape, strict=True)]
    dtype = common_type(x, kernel)
    is_large = method == "fft" or (method == "auto" and kernel.size > _MOST_DIRECT)
    function = _by_transforms if is_large and dtype.kind in "fc" else _by_windows
    result = function(widened(as_array(x, dtype)), widened(as_array(kernel, dtype)), kept)
    return result.astype(dtype, "C", copy=False)
