"""Views whose elements overlap."""

from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_axis, shape_of
from einfold.numpy._array import as_array, ndarray
from einfold.numpy._coverage import missing, not_covered

__all__ = ["sliding_window_view"]


def __getattr__(name: str) -> Any:
    raise missing("numpy.lib.stride_tricks", name, hasattr(np.lib.stride_tricks, name))


def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> ndarray:
    """A read-only view, which takes no memory."""
    if writeable:
        raise not_covered("a sliding window that can be written to")
    array, lengths = as_array(x), shape_of(window_shape)
    axes = range(array.ndim) if axis is None else shape_of(axis)
    if len(axes) != len(lengths):
        raise ValueError(f"window_shape is {lengths}, but must have {len(axes)} lengths.")
    view = array._handle.broadcast_to(array.shape)
    for length, each in zip(lengths, axes, strict=True):
        view = view.windows(length, checked_axis(each, array.ndim))
    return ndarray(view)
