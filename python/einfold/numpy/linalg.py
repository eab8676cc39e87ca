"""numpy.linalg. The factorizations are einfold.linalg's, and take its keywords."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import einfold.linalg
from einfold._factorize import _check_matrices, _outs, _problem
from einfold._options import options as with_options
from einfold._stores import Store
from einfold.numpy._arguments import checked_axis
from einfold.numpy._array import as_array, native, ndarray, note_report
from einfold.numpy._coverage import missing
from einfold.numpy._creation import as_operand, eye, tril
from einfold.numpy._elementwise import call, nan_to_num
from einfold.numpy._operands import inexact, widened
from einfold.numpy._outputs import deliver
from einfold.numpy._products import cross, matmul, outer, tensordot, vecdot
from einfold.numpy._shapes import broadcast_to, expand_dims, matrix_transpose, moveaxis

__all__ = ["cross", "matmul", "matrix_transpose", "outer", "tensordot", "vecdot"]
__all__ += ["LinAlgError", "cholesky", "cond", "eigh", "eigvalsh", "inv", "lstsq", "matrix_norm"]
__all__ += ["matrix_power", "matrix_rank", "norm", "pinv", "qr", "solve", "svd", "svdvals"]
__all__ += ["det", "slogdet", "vector_norm"]

LinAlgError = np.linalg.LinAlgError


def __getattr__(name: str) -> Any:
    raise missing("numpy.linalg", name, hasattr(np.linalg, name))


def _decompose(split: Callable[..., Any], *operands: Any) -> Any:
    """An array in a file or on several GPUs has no one address, so it is read as a store."""
    are_stored = [
        isinstance(x, ndarray) and (x.device == "file" or "," in x.device) for x in operands
    ]
    if not any(are_stored):
        return split(*operands)
    given = [
        Store(x, is_output=False) if is_stored else x
        for x, is_stored in zip(operands, are_stored, strict=True)
    ]
    return tuple(as_array(x) if isinstance(x, np.ndarray) else x for x in split(*given))


def _factorize(name: str, operands: Sequence[Any], out: Any, keywords: dict[str, Any]) -> list[Any]:
    """What einfold.linalg does with these arrays."""
    arrays = [as_operand(x) for x in operands]
    _check_matrices(name, *arrays)
    with_status = keywords.get("on_failure") == "nan"
    problem = _problem(name, keywords)
    with with_options(**keywords):
        results = native.factorize(problem, [array._handle for array in arrays])
        outs = _outs(name, out, len(results) - with_status) + [None] * with_status
        delivered = [deliver(ndarray(x, True), to) for x, to in zip(results, outs, strict=True)]
    note_report()
    return delivered


def _on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapped(a: Any, *arguments: Any, **keywords: Any) -> Any:
        return function(as_array(a), *arguments, **keywords)

    return wrapped


cholesky = _on_arrays(einfold.linalg.cholesky)
det = _on_arrays(einfold.linalg.det)
eigh = _on_arrays(einfold.linalg.eigh)
eigvalsh = _on_arrays(einfold.linalg.eigvalsh)
inv = _on_arrays(einfold.linalg.inv)
lstsq = _on_arrays(einfold.linalg.lstsq)
qr = _on_arrays(einfold.linalg.qr)
slogdet = _on_arrays(einfold.linalg.slogdet)
solve = _on_arrays(einfold.linalg.solve)
svdvals = _on_arrays(einfold.linalg.svdvals)


def _matrix(a: Any, hermitian: bool) -> Any:
    """With `hermitian`, NumPy reads only the lower triangle."""
    matrix = as_array(a)
    if not hermitian or matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
        return matrix
    below = tril(matrix, -1)
    return call("where", eye(matrix.shape[-1], dtype=bool), matrix.real, below + below.mT.conj())


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    **options: Any,
) -> Any:
    """As einfold.linalg.svd."""
    return einfold.linalg.svd(_matrix(a, hermitian), full_matrices, compute_uv, **options)


def pinv(a: Any, rcond: float | None = None, hermitian: bool = False, **options: Any) -> Any:
    """As einfold.linalg.pinv."""
    return einfold.linalg.pinv(_matrix(a, hermitian), rcond, **options)


def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    sizes = abs(inexact(x))
    if ord == math.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0)
    if ord == -math.inf:
        return sizes.min(axis, keepdims=keepdims)
    if ord == 0:
        return (sizes != 0).sum(axis, sizes.dtype, keepdims=keepdims)
    power = 2.0 if ord is None else float(ord)
    total = (widened(sizes) ** power).sum(axis, keepdims=keepdims)
    return (total ** (1 / power)).astype(sizes.dtype, copy=False)


def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    if ord in ("fro", "f", None):
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        values = svdvals(x)
    elif ord in (1, -1, math.inf, -math.inf):
        values = abs(inexact(x)).sum(-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    result = (
        values.sum(-1) if ord == "nuc" else values.max(-1, initial=0) if ord > 0 else values.min(-1)
    )
    return result[..., None, None] if keepdims else result


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array = as_array(x)
    given = range(array.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = tuple(checked_axis(each, array.ndim) for each in given)
    if ord is None or len(axes) == 1:
        return vector_norm(array, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    result = matrix_norm(moveaxis(array, axes, (-2, -1)), ord=ord)
    return expand_dims(result, axes) if keepdims else result


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    matrix = _matrix(A, hermitian)
    if matrix.ndim < 2:
        return matrix.any().astype(np.intp)
    values = svdvals(matrix)
    if tol is None:
        default = max(matrix.shape[-2:]) * np.finfo(values.dtype).eps
        tol = values[..., :1] * (default if rtol is None else as_array(rtol)[..., None])
    else:
        tol = as_array(tol)[..., None]
    return (values > tol).sum(-1)


def cond(x: Any, p: Any = None) -> Any:
    if p in (None, 2, -2):
        values = svdvals(x)
        ends = values[..., 0], values[..., -1]
        ratio = call("divide", *(ends[::-1] if p == -2 else ends))
    else:
        inverse, status = inv(x, on_failure="nan")
        norms = (matrix_norm(each, ord=p) for each in (x, nan_to_num(inverse)))
        return call("where", status > 0, math.inf, call("multiply", *norms))
    return call("where", call("isnan", ratio), math.inf, ratio)  # of a singular matrix


def matrix_power(a: Any, n: int) -> Any:
    matrix, n = as_array(a), operator.index(n)
    _check_matrices("inv", matrix)
    if n == 0:
        return broadcast_to(eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape).copy()
    if n < 0:
        return matrix_power(inv(matrix), -n)
    if n == 1:
        return matrix
    even = matrix_power(matmul(matrix, matrix), n // 2)
    return matmul(even, matrix) if n % 2 else even
