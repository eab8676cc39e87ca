"""Elementwise functions that are formulas of others, on the digits and bits of numbers."""

import math
import operator
from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_axis
from einfold.numpy._array import as_array
from einfold.numpy._creation import arange
from einfold.numpy._elementwise import _for_loop, call
from einfold.numpy._operands import widened
from einfold.numpy._outputs import deliver
from einfold.numpy._padding import pad
from einfold.numpy._shapes import atleast_1d, broadcast_arrays, expand_dims, ravel

__all__ = [
    *("array_equiv", "bitwise_count", "frexp", "gcd", "iscomplex", "isreal", "lcm", "ldexp"),
    *("logaddexp2", "modf", "packbits", "real_if_close", "unpackbits"),
]

# Euclid's steps that run as one pass, between two looks at whether all elements are done.
_STEPS = 8


def _magnitude(x: Any) -> Any:
    """In uint64, which has that of the least int64 too."""
    array = as_array(x)
    return call("absolute", array.astype("i8") if array.dtype.kind == "i" else array).astype("u8")


def _common_divisor(a: Any, b: Any) -> Any:
    while True:
        for _ in range(_STEPS):
            a, b = call("where", b == 0, a, b), call("where", b == 0, 0, a % b)
        if not b.any():
            return a


def gcd(x1: Any, x2: Any, out: Any = None) -> Any:
    a, b = _for_loop("gcd", x1, x2)
    return deliver(_common_divisor(_magnitude(a), _magnitude(b)).astype(a.dtype), out)


def lcm(x1: Any, x2: Any, out: Any = None) -> Any:
    x, y = _for_loop("lcm", x1, x2)
    a, b = _magnitude(x), _magnitude(y)
    return deliver((a // call("maximum", _common_divisor(a, b), 1) * b).astype(x.dtype), out)


def _power_of_two(exponent: Any) -> Any:
    """A library's exp2 may be off in its last bits. Rounding to 26 bits makes it exact."""
    near = call("exp2", exponent)
    spread = near * (2.0**27 + 1)
    return spread - (spread - near)


def _scaled(x: Any, exponent: Any) -> Any:
    """In two steps, since 2**exponent may not be a float though the result is."""
    half = call("floor", exponent * 0.5)
    return x * _power_of_two(half) * _power_of_two(exponent - half)


def _split_float(x: Any) -> tuple[Any, Any]:
    """frexp, with both results in float64."""
    wide = x.astype(float)
    logarithm = call("log2", abs(wide))
    is_ordinary = call("isfinite", logarithm)
    guess = call("where", is_ordinary, call("floor", logarithm) + 1, 0)
    fraction = _scaled(wide, -guess)
    # The logarithm may have been rounded across a power of two.
    factor = call("where", abs(fraction) >= 1, 0.5, call("where", abs(fraction) < 0.5, 2.0, 1.0))
    return fraction * factor, call("where", is_ordinary, guess + call("sign", 1 - factor), 0)


def _floats(x: Any) -> Any:
    return as_array(*_for_loop("cbrt", x))


def frexp(x: Any) -> tuple[Any, Any]:
    values = _floats(x)
    fraction, exponent = _split_float(values)
    return fraction.astype(values.dtype), exponent.astype(np.intc)


def ldexp(x1: Any, x2: Any, out: Any = None) -> Any:
    values, given = _floats(x1), as_array(x2).astype("i8", casting="safe")
    fraction, exponent = _split_float(values)
    # Beyond these bounds every result is 0 or infinite. Only the last product rounds.
    total = (exponent + given.clip(-4096, 4096)).clip(-1100, 1100)
    return deliver(_scaled(fraction, total).astype(values.dtype), out)


def modf(x: Any) -> tuple[Any, Any]:
    values = _floats(x)
    whole = call("trunc", values)
    return call("copysign", call("where", values == whole, 0, values - whole), values), whole


def logaddexp2(x1: Any, x2: Any, out: Any = None) -> Any:
    given = [as_array(x) for x in _for_loop("logaddexp2", x1, x2)]
    a, b = map(widened, given)
    rest = call("log1p", call("exp2", -abs(a - b))) / math.log(2)
    total = call("maximum", a, b) + call("where", a == b, 1, rest)
    return deliver(total.astype(given[0].dtype, copy=False), out)


def iscomplex(x: Any) -> Any:
    return call("not_equal", as_array(x).imag, 0)


def isreal(x: Any) -> Any:
    return call("equal", as_array(x).imag, 0)


def real_if_close(a: Any, tol: float = 100) -> Any:
    array: Any = as_array(a)
    if array.dtype.kind != "c":
        return array
    limit = tol * np.finfo(array.dtype).eps if tol > 1 else tol
    return array.real if (abs(array.imag) < limit).all() else array


def array_equiv(a1: Any, a2: Any) -> bool:
    x, y = as_array(a1), as_array(a2)
    try:
        broadcast_arrays(x, y)
    except ValueError:
        return False
    answer = call("equal", x, y).all()
    return bool(answer)


def _integers(name: str, x: Any) -> Any:
    array = as_array(x)
    if array.dtype.kind not in "biu":
        raise TypeError(f"{name} takes integers or booleans, not {array.dtype}.")
    return array


def bitwise_count(x: Any, out: Any = None) -> Any:
    counts = _magnitude(_integers("bitwise_count", x))
    for width in (1, 2, 4, 8, 16, 32):  # each field of this width holds the count of its own bits
        mask = (2**64 - 1) // (2**width + 1)
        counts = (counts & mask) + ((counts >> width) & mask)
    return deliver(counts.astype("u1"), out)


def _bit_places(bitorder: str, later_axes: int) -> Any:
    if bitorder not in ("big", "little"):
        raise ValueError(f"bitorder is {bitorder!r}, but must be 'big' or 'little'.")
    places: Any = arange(8, dtype="u1").reshape(8, *[1] * later_axes)
    return 7 - places if bitorder == "big" else places


def _cut(array: Any, axis: int | None) -> tuple[Any, int, tuple[int, ...], tuple[int, ...]]:
    """The array, its axis, and the extents before and after that."""
    array = ravel(array) if axis is None else atleast_1d(array)
    axis = checked_axis(axis or 0, array.ndim)
    return array, axis, array.shape[:axis], array.shape[axis + 1 :]


def packbits(a: Any, axis: int | None = None, bitorder: str = "big") -> Any:
    bits, axis, before, after = _cut(_integers("packbits", a) != 0, axis)
    if spare := -bits.shape[axis] % 8:
        bits = pad(bits, {axis: (0, spare)})
    bits = bits.reshape(*before, bits.shape[axis] // 8, 8, *after)
    return (bits << _bit_places(bitorder, len(after))).sum(axis + 1, "u1")


def unpackbits(
    a: Any, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Any:
    packed, axis, before, after = _cut(as_array(a), axis)
    if packed.dtype != np.uint8:
        raise TypeError(f"unpackbits takes uint8, not {packed.dtype}.")
    extent = 8 * packed.shape[axis]
    count = extent if count is None else operator.index(count)
    if count < -extent:
        raise ValueError(f"count is {count}, but there are only {extent} bits to leave out.")
    bits = (expand_dims(packed, axis + 1) >> _bit_places(bitorder, len(after))) & 1
    bits = bits.reshape(*before, extent, *after)
    if count > extent:
        return pad(bits, {axis: (0, count - extent)})
    return bits[(*[slice(None)] * axis, slice(count))]
