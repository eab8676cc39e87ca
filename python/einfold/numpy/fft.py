"""numpy.fft, on arrays of any size."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_axis, shape_of
from einfold.numpy._array import as_array, native, ndarray
from einfold.numpy._creation import arange
from einfold.numpy._elementwise import call
from einfold.numpy._outputs import deliver
from einfold.numpy._shapes import roll

__all__ = [
    *("fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift"),
    *("ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn"),
]

# By the numbers of einfold::arrays::Fourier.
_FORWARD, _BACKWARD, _FROM_REAL, _TO_REAL = range(4)


def _transform(kind: int, a: Any, n: Any, axis: int, norm: Any, is_inverse: bool) -> Any:
    array = as_array(a)
    axis = checked_axis(axis, array.ndim)
    if n is None:
        n = 2 * (array.shape[axis] - 1) if kind == _TO_REAL else array.shape[axis]
    n = operator.index(n)
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"norm is {norm!r}, but must be 'backward', 'ortho' or 'forward'.")
    divisor = max(n, 1) if (norm == "forward") != is_inverse else 1
    scale = 1 / (math.sqrt(max(n, 1)) if norm == "ortho" else divisor)
    result = ndarray(native.fft(kind, array._handle, axis, n, scale))
    return result.astype(array.dtype) if kind == _TO_REAL and array.dtype == "f2" else result


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    return function


def _along_one(name: str, kind: int) -> Callable[..., Any]:
    def function(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
        source = as_array(a).conj() if name == "hfft" else a
        result = _transform(kind, source, n, axis, norm, name.startswith("i"))
        return deliver(result.conj() if name == "ihfft" else result, out)

    return _named(name, function)


def _along_several(name: str, kind: int, default: Any) -> Callable[..., Any]:
    is_inverse = kind in (_BACKWARD, _TO_REAL)

    def function(
        a: Any, s: Any = None, axes: Any = default, norm: Any = None, out: Any = None
    ) -> Any:
        array = as_array(a)
        if axes is None:
            axes = range(-(array.ndim if s is None else len(s)), 0)
        places = [checked_axis(axis, array.ndim) for axis in axes]
        lengths = [None] * len(places) if s is None else list(s)
        if len(lengths) != len(places):
            raise ValueError(f"there are {len(lengths)} lengths for {len(places)} axes.")
        steps = [
            (_BACKWARD if is_inverse else _FORWARD, array.shape[axis] if n == -1 else n, axis)
            for n, axis in zip(lengths, places, strict=True)
        ]
        if kind in (_FROM_REAL, _TO_REAL):
            steps[-1] = (kind, *steps[-1][1:])
        for each, n, axis in steps if kind == _TO_REAL else steps[::-1]:
            array = _transform(each, array, n, axis, norm, is_inverse)
        return deliver(array, out)

    return _named(name, function)


fft = _along_one("fft", _FORWARD)
ifft = _along_one("ifft", _BACKWARD)
rfft = _along_one("rfft", _FROM_REAL)
irfft = _along_one("irfft", _TO_REAL)
hfft = _along_one("hfft", _TO_REAL)
ihfft = _along_one("ihfft", _FROM_REAL)
fft2 = _along_several("fft2", _FORWARD, (-2, -1))
ifft2 = _along_several("ifft2", _BACKWARD, (-2, -1))
rfft2 = _along_several("rfft2", _FROM_REAL, (-2, -1))
irfft2 = _along_several("irfft2", _TO_REAL, (-2, -1))
fftn = _along_several("fftn", _FORWARD, None)
ifftn = _along_several("ifftn", _BACKWARD, None)
rfftn = _along_several("rfftn", _FROM_REAL, None)
irfftn = _along_several("irfftn", _TO_REAL, None)


def _frequencies(steps: Any, n: int, d: Any, dtype: Any) -> Any:
    if not isinstance(n, int | np.integer):
        raise ValueError(f"n must be an integer, not {n!r}.")
    return as_array(steps * (1.0 / (n * d)), dtype)


def fftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Any:
    steps: Any = arange(n, device=device)
    return _frequencies(call("where", steps > (n - 1) // 2, steps - n, steps), n, d, dtype)


def rfftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Any:
    return _frequencies(arange(n // 2 + 1, device=device), n, d, dtype)


def _shifted(x: Any, axes: Any, sign: int) -> Any:
    array = as_array(x)
    places = tuple(range(array.ndim)) if axes is None else shape_of(axes)
    return roll(array, [sign * (array.shape[axis] // 2) for axis in places], places)


def fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, 1)


def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, -1)
