"""NumPy's habits in linalg, for NumPy's arrays: subclasses, `hermitian` and raw QR."""

from typing import Any

import numpy as np

from einfold._log import warn


def check_hermitian(a: Any) -> None:
    """NumPy reads only the lower triangle. The last row shows whether the upper was left out."""
    is_square = isinstance(a, np.ndarray) and a.ndim > 1 and a.shape[-1] == a.shape[-2] > 0
    if is_square and not np.allclose(
        a[..., -1, :], np.swapaxes(a, -1, -2)[..., -1, :].conj(), 1e-3
    ):
        warn(
            "hermitian=True, but the matrix is not Hermitian, and both of its triangles are read. "
            "To read only the lower one, use einfold.numpy.linalg."
        )


def in_subclass(name: str, results: list[Any], like: Any) -> list[Any]:
    """Matrices and solutions take the class of the last operand."""
    solutions = {"solve": 1, "solve_triangular": 1, "eigh_apply": 1, "lstsq": 2}.get(name, 0)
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
