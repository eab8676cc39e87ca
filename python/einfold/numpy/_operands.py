"""The types in which functions take their operands."""

from typing import Any

import numpy as np

from einfold.numpy._array import as_array, ndarray


def number_or_array(source: Any) -> Any:
    """A number stays as it is, so that one of Python's still takes the other operands' type."""
    is_number = isinstance(source, int | float | complex | np.number | np.bool_)
    return source if is_number else as_array(source)


def common_type(*operands: Any) -> np.dtype[Any]:
    return np.result_type(*(getattr(x, "dtype", x) for x in operands))


def inexact(source: Any) -> Any:
    """An array of floats or complex numbers. Integers become float64."""
    array = as_array(source)
    return array if array.dtype.kind in "fc" else array.astype(float)


def widened(array: ndarray) -> Any:
    """NumPy keeps the intermediates of many functions on float16 in float32."""
    return array.astype(np.float32) if array.dtype == np.float16 else array
