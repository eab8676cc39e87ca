"""Putting a result into `out`: an array of einfold's or NumPy's, a store or a path."""

import os
from typing import Any

import numpy as np

from einfold._adapters import ADAPTER_OF_TYPE, STORE
from einfold._foreign import check_plain
from einfold._options import file_name
from einfold.numpy._array import native, ndarray, note_report


def check_target(target: Any, name: str) -> None:
    has_dtype = isinstance(getattr(target, "dtype", None), np.dtype)
    if not (has_dtype and hasattr(target, "__setitem__")):
        raise TypeError(
            f"`{name}` is written to, so it must be an array of einfold.numpy or of NumPy, "
            f"not a {type(target).__name__}."
        )


def dtype_beside(out: Any, *arrays: ndarray) -> Any:
    """The type in which NumPy sums these if `out` is an array, and otherwise None."""
    target = out[0] if isinstance(out, tuple) else out
    if not isinstance(target, ndarray | np.ndarray):
        return None
    return np.result_type(target.dtype, *(array.dtype for array in arrays))


def is_store(target: Any) -> bool:
    return ADAPTER_OF_TYPE[type(target)] is STORE


def deliver(result: ndarray, out: Any, casting: Any = "same_kind") -> Any:
    """The result, or `out` with the result in it."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result
    if isinstance(out, str | os.PathLike):
        native.save(file_name(out), result._handle)
        return out
    if not is_store(out):
        check_target(out, "out")
    target = STORE.prepare_out(out) if is_store(out) else out
    if target.shape != result.shape:
        raise ValueError(f"`out` has shape {out.shape}, but the result has shape {result.shape}.")
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise TypeError(f"cannot cast the result from {result.dtype} to {target.dtype}.")
    if target is out:
        check_plain(out)
        out[...] = result if isinstance(out, ndarray) else result.__array__()
    else:
        result.astype(target.dtype, copy=False)._handle.read(target.export())
        note_report()
    return out
