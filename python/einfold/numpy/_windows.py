"""Window functions, and the Bessel function that Kaiser's needs."""

import math
from collections.abc import Sequence
from typing import Any

from einfold.numpy._creation import arange, ones
from einfold.numpy._elementwise import call
from einfold.numpy._operands import inexact

__all__ = ["bartlett", "blackman", "hamming", "hanning", "i0", "kaiser"]

# I0(x) is the sum of (x / 2)**2k / k!**2. For large x, it tends to e**x / sqrt(2 pi x) times the
# sum of (2k - 1)!!**2 / (k! (8x)**k). At the switch, each one's next term is below a rounding.
_SWITCH = 20
_NEAR = [1 / math.factorial(k) ** 2 for k in range(36)]
_FAR = [math.prod(range(1, 2 * k, 2)) ** 2 / math.factorial(k) for k in range(25)]


def _series(coefficients: Sequence[float], x: Any) -> Any:
    total = 0.0
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def i0(x: Any) -> Any:
    values = inexact(x)
    if values.dtype.kind == "c":
        raise TypeError("i0 is not defined for complex numbers.")
    size = abs(values.astype(float)).clip(max=1000)  # I0 is infinite long before
    root = call("exp", size / 2)  # e**x overflows before I0 does
    far = root / call("sqrt", 2 * math.pi * size) * _series(_FAR, 0.125 / size) * root
    result = call("where", size < _SWITCH, _series(_NEAR, size * size / 4), far)
    return result.astype(values.dtype)[...]


def _places(M: Any) -> Any:
    """M points from -1 to 1. A single one is at the middle."""
    count = float(M)
    if count <= 1:
        return ones(int(count == 1)) * 0.0
    return call("divide", arange(1 - count, count, 2), count - 1)


def _cosines(M: Any, constant: float, *weights: float) -> Any:
    angles = math.pi * _places(M)
    return sum((w * call("cos", k * angles) for k, w in enumerate(weights, 1)), constant)


def bartlett(M: Any) -> Any:
    return 1 - abs(_places(M))


def blackman(M: Any) -> Any:
    return _cosines(M, 0.42, 0.5, 0.08)


def hamming(M: Any) -> Any:
    return _cosines(M, 0.54, 0.46)


def hanning(M: Any) -> Any:
    return _cosines(M, 0.5, 0.5)


def kaiser(M: Any, beta: Any) -> Any:
    return i0(float(beta) * call("sqrt", 1 - _places(M) ** 2)) / i0(float(beta))
