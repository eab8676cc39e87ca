"""NumPy's habits in linalg, for NumPy's arrays: subclasses, tiny single precision, and raw QR."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

# NumPy computes single precision in double. Up to this many elements that costs next to nothing.
_MOST_WIDENED = 512
_WIDER = {np.dtype("f4"): np.dtype("f8"), np.dtype("c8"): np.dtype("c16")}
_NARROWER = {wide: narrow for narrow, wide in _WIDER.items()}


def is_tiny_single(operands: Sequence[Any]) -> bool:
    for x in operands:
        if not isinstance(x, np.ndarray) or x.size > _MOST_WIDENED or x.dtype not in _WIDER:
            return False
    return True


def stand_in(shape: Sequence[int], dtype: str) -> Any:
    """An array for a shape that is tiny, or else None."""
    is_tiny = all(0 <= n <= _MOST_WIDENED for n in (*shape, math.prod(shape)))
    return np.empty(shape, dtype) if is_tiny and dtype in ("float32", "complex64") else None


def widened(operands: Sequence[Any]) -> list[Any]:
    return [x.astype(_WIDER[x.dtype]) for x in operands]


def narrowed(result: Any) -> Any:
    return result.astype(_NARROWER[result.dtype]) if result.dtype in _NARROWER else result


def in_subclass(name: str, results: list[Any], like: Any) -> list[Any]:
    """Matrices and solutions take the class of the last operand."""
    solutions = {"solve": 1, "lstsq": 2}.get(name, 0)
    return [
        like.__array_wrap__(x)
        if isinstance(x, np.ndarray) and (number < solutions or x.ndim == like.ndim)
        else x
        for number, x in enumerate(results)
    ]


def reflectors(q: Any, r: Any) -> tuple[Any, Any]:
    """LAPACK's form of a reduced QR, transposed as NumPy gives it. It overwrites q and r.

    Q - S = Y U, where Y has the reflectors and each sign in S makes its pivot grow. Then
    tau = -diag(U) S, and the triangle that belongs to them is S R.
    """
    if not isinstance(q, np.ndarray):
        raise TypeError("the mode 'raw' is for NumPy's arrays. Use 'reduced', 'complete' or 'r'.")
    (m, k), n = q.shape[-2:], r.shape[-1]
    q, r = np.asarray(q), np.asarray(r)
    tau = np.zeros((*q.shape[:-2], k), q.dtype)
    for j in range(k):
        column, row = q[..., j:, j : j + 1], q[..., j : j + 1, j + 1 :]
        column -= q[..., j:, :j] @ q[..., :j, j : j + 1]
        row -= q[..., j : j + 1, :j] @ q[..., :j, j + 1 :]
        sign = np.where(q[..., j, j].real > 0, -1, 1).astype(q.dtype)
        if j == m - 1 and q.dtype.kind == "f":
            sign = -sign  # one real number needs no reflector
        else:
            q[..., j, j] -= sign
            tau[..., j] = -q[..., j, j] * sign
            column[..., 1:, :] /= column[..., :1, :]
        r[..., j, j:] *= sign[..., None]
    for j in range(k):
        if m >= n:
            q[..., j, j:] = r[..., j, j:]
        else:
            r[..., j, :j] = q[..., j, :j]
    return (q if m >= n else r).swapaxes(-1, -2), tau
