"""Checks of the arguments that name types, shapes, axes and orders."""

import operator
from typing import Any

import numpy as np

from einfold._errors import AxisError, ComplexWarning
from einfold._log import warn
from einfold.numpy._coverage import not_covered

Shape = tuple[int, ...]

# By the numbers of einfold_dtype. NumPy has no bfloat16.
_NAMES = ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", None, "f4", "f8", "c8", "c16")
DTYPES = {number: np.dtype(name) for number, name in enumerate(_NAMES) if name}
NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


def checked_order(order: Any, model: Any = None) -> str:
    """One of "C", "F" and "K". "A" stands for the order of `model`."""
    letter = "C" if order is None else str(order).upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order is {order!r}, but must be 'C', 'F', 'A' or 'K'.")
    if letter == "A":
        is_fortran = model is not None and model.flags.f_contiguous
        return "F" if is_fortran and not model.flags.c_contiguous else "C"
    return letter


def number_of(dtype: Any) -> int:
    number = NUMBERS.get(np.dtype(dtype))
    if number is None:
        raise not_covered(f"the element type {np.dtype(dtype)}")
    return number


def shape_of(shape: Any) -> Shape:
    if isinstance(shape, tuple | list | range) or getattr(shape, "shape", ()) != ():
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


def checked_axis(axis: Any, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise AxisError(axis, rank)
    return int(operator.index(axis) % rank)


def checked_axes(axis: Any, rank: int) -> list[int]:
    axes = [checked_axis(each, rank) for each in shape_of(axis)]
    if len(set(axes)) < len(axes):
        raise ValueError(f"an axis is repeated in {axis}.")
    return axes


def note_lost_parts(source: np.dtype[Any], target: Any) -> None:
    if source.kind == "c" and np.dtype(target).kind not in "bc":
        warn(f"a cast to {np.dtype(target)} discards the imaginary parts.", ComplexWarning)
