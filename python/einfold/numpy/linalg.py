"""numpy.linalg. The factorizations are einfold.linalg's, and take its keywords."""

import functools
import itertools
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
from einfold.numpy._matrix_functions import eig, eigvals, expm
from einfold.numpy._operands import inexact, widened
from einfold.numpy._outputs import deliver
from einfold.numpy._products import cross, einsum, matmul, outer, tensordot, vecdot
from einfold.numpy._shapes import broadcast_to, expand_dims, matrix_transpose, moveaxis

__all__ = ["cross", "matmul", "matrix_transpose", "outer", "tensordot", "vecdot"]
__all__ += ["LinAlgError", "cholesky", "cond", "eigh", "eigvalsh", "inv", "lstsq", "matrix_norm"]
__all__ += ["matrix_power", "matrix_rank", "norm", "pinv", "qr", "solve", "svd", "svdvals"]
__all__ += ["det", "diagonal", "eig", "eigvals", "multi_dot", "slogdet", "trace", "vector_norm"]
__all__ += ["tensorinv", "tensorsolve"]
__all__ += ["cho_factor", "cho_solve", "expm", "solve_triangular", "tssvd"]  # cuPyNumeric's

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


def pinv(
    a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None, **options: Any
) -> Any:
    """As einfold.linalg.pinv."""
    matrix = _matrix(a, hermitian)
    cutoffs = rtol if rcond is None else rcond
    if not np.ndim(cutoffs) or (rcond is not None and rtol is not None):
        return einfold.linalg.pinv(matrix, rcond, rtol=rtol, **options)
    out = options.pop("out", None)  # each matrix has a cutoff of its own
    u, s, vh = svd(matrix, False, **options)
    inverses = call("where", s > s[..., :1] * as_array(cutoffs)[..., None], 1 / s, 0)
    return deliver(matmul(u * inverses[..., None, :], vh).mT.conj(), out)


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
    array: Any = as_array(x)
    if ord is None and axis is None and not keepdims and array.dtype.char in "fd":
        return (array * array).sum() ** 0.5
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


def diagonal(x: Any, *, offset: int = 0) -> Any:
    return as_array(x).diagonal(offset, -2, -1)


def trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Any:
    return as_array(x).trace(offset, -2, -1, dtype)


def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    """The product, in the order that einsum finds. The first and the last may be vectors."""
    factors = [as_array(x) for x in arrays]
    if len(factors) < 2:
        raise ValueError("multi_dot needs at least two arrays.")
    if len(factors) == 2:
        return factors[0].dot(factors[1], out)
    terms = [[number, number + 1] for number in range(len(factors))]
    for end, kept in ((0, slice(1, None)), (-1, slice(1))):
        terms[end] = terms[end][kept] if factors[end].ndim == 1 else terms[end]
    if any(x.ndim != len(term) for x, term in zip(factors, terms, strict=True)):
        raise LinAlgError("multi_dot takes matrices, and vectors only at the two ends.")
    if any(x.shape[-1] != y.shape[0] for x, y in itertools.pairwise(factors)):
        raise ValueError(f"the shapes {[x.shape for x in factors]} are not aligned for multi_dot.")
    operands = itertools.chain(*zip(factors, terms, strict=True))
    return deliver(einsum(*operands, terms[0][:-1] + terms[-1][1:]), out)


def tensorinv(a: Any, ind: int = 2) -> Any:
    tensor = as_array(a)
    if ind < 1:
        raise ValueError(f"ind is {ind}, but must be positive.")
    rows, columns = tensor.shape[:ind], tensor.shape[ind:]
    return inv(tensor.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    tensor, right = as_array(a), as_array(b)
    if axes is not None:
        tensor = moveaxis(tensor, axes, range(-len(axes), 0))
    shape = tensor.shape[right.ndim :]
    matrix = tensor.reshape(math.prod(tensor.shape[: right.ndim]), math.prod(shape))
    return solve(matrix, right.ravel()).reshape(shape)


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    **options: Any,
) -> Any:
    """In SciPy's order of arguments. Operands are always kept, and always checked."""
    return einfold.linalg.solve_triangular(as_array(a), b, lower, trans, unit_diagonal, **options)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    """As SciPy's: the argument of `cho_solve`."""
    return cholesky(a, upper=not lower), lower


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    """x with a x = b, from the result of `cho_factor(a)`."""
    factor, lower = c_and_lower
    first, second = (0, 2) if lower else (2, 0)
    return solve_triangular(factor, solve_triangular(factor, b, first, lower), second, lower)


def tssvd(a: Any) -> Any:
    """The thin SVD, by cuPyNumeric's name for that of a tall matrix."""
    return svd(a, full_matrices=False)
