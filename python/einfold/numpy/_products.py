"""Products of vectors, matrices and tensors."""

import math
import operator
import os
from typing import Any

import numpy as np

from einfold._options import merged
from einfold._options import options as with_options
from einfold._paths import follow
from einfold._subscripts import split_arguments
from einfold._update import PLAIN, Update, update_of
from einfold.numpy._arguments import checked_order, shape_of
from einfold.numpy._array import as_array, native, ndarray, note_report
from einfold.numpy._creation import as_operand
from einfold.numpy._elementwise import call
from einfold.numpy._operands import common_type, widened
from einfold.numpy._outputs import deliver, dtype_beside
from einfold.numpy._shapes import moveaxis, ravel, reshape, stack

__all__ = [
    "cross",
    "dot",
    "einsum",
    "inner",
    "kron",
    "matmul",
    "matvec",
    "outer",
    "tensordot",
    "vdot",
    "vecdot",
    "vecmat",
]


def _updated(result: Any, update: Update, out: Any) -> Any:
    """A deferred formula, which `deliver` computes in one pass."""
    if not update.beta:
        return update.alpha * result
    if isinstance(out, str | os.PathLike):
        raise ValueError(
            "beta must be 0 for an output that is a file, since that is written anew. "
            "To add to a file, map it into memory."
        )
    if (earlier := as_array(out)).shape != result.shape:
        return result  # for `deliver` to refuse
    return update.alpha * result + earlier * update.beta


def einsum(
    *arguments: Any,
    out: Any = None,
    order: Any = "K",
    optimize: Any = True,
    alpha: complex = 1,
    beta: complex = 0,
    **options: Any,
) -> Any:
    """As einfold.einsum. The result is never a view."""
    update = update_of(alpha, beta, out)
    subscripts, operands = split_arguments(arguments)
    arrays = [as_operand(x) for x in operands]
    if not isinstance(optimize, bool):
        options = follow(subscripts, optimize, (array.shape for array in arrays)) | options
    if out is not None and "dtype" not in merged(options):
        options["dtype"] = dtype_beside(out, *arrays)
    with with_options(**options):
        result = ndarray(native.einsum(subscripts, [array._handle for array in arrays]), True)
        if checked_order(order) == "F" and out is None:
            result = result.copy("F")
    note_report()
    if update is not PLAIN:
        result = _updated(result, update, out)
    return deliver(result, out, options.get("casting", "safe"))


def _check_match(name: str, a: ndarray, b: ndarray, axis: int) -> None:
    if a.shape[-1] != b.shape[axis]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} are not aligned for {name}.")


def _summed_over(a: Any, b: Any, axes: Any) -> Any:
    given = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    handles = as_array(a)._handle, as_array(b)._handle
    return ndarray(native.tensordot(*handles, *map(shape_of, given)), True)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    return ndarray(_summed_over(a, b, axes)._handle)  # NumPy's gives no scalar


def dot(a: Any, b: Any, out: Any = None) -> Any:
    x, y = as_array(a), as_array(b)
    return deliver(_summed_over(x, y, (-1, -min(y.ndim, 2)) if x.ndim and y.ndim else 0), out)


def inner(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    return _summed_over(x, y, (-1, -1) if x.ndim and y.ndim else 0)


def matmul(x1: Any, x2: Any, out: Any = None) -> Any:
    a, b = as_array(x1), as_array(x2)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul needs operands with at least one axis. For a number, use *.")
    if a.ndim == 1 or b.ndim == 1:
        return dot(a, b, out)
    _check_match("matmul", a, b, -2)
    return deliver(einsum("...ik,...kj->...ij", a, b), out)


def _vectors(x: Any) -> ndarray:
    if not (array := as_array(x)).ndim:
        raise ValueError("a vector needs at least one axis. For a number, use *.")
    return array


def matvec(x1: Any, x2: Any, out: Any = None) -> Any:
    if (matrices := as_array(x1)).ndim < 2:
        raise ValueError(f"matvec needs a matrix, not an array of shape {matrices.shape}.")
    return deliver(matmul(matrices, _vectors(x2)[..., None])[..., 0], out)


def vecmat(x1: Any, x2: Any, out: Any = None) -> Any:
    return matvec(as_array(x2).mT, _vectors(x1).conj(), out)


def vdot(a: Any, b: Any) -> Any:
    return dot(ravel(a).conj(), ravel(b))


def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    _check_match("vecdot", a, b, -1)
    dtype = common_type(a, b)
    product = call("multiply", widened(a.astype(dtype, copy=False)).conj(), b)
    return product.sum(-1, product.dtype).astype(dtype, copy=False)


def outer(a: Any, b: Any, out: Any = None) -> Any:
    return deliver(ravel(a)[:, None] * ravel(b), out)


def kron(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    rank = max(x.ndim, y.ndim)
    pairs = list(zip(*((1,) * (rank - z.ndim) + z.shape for z in (x, y)), strict=True))
    first = reshape(x, [extent for pair in pairs for extent in (pair[0], 1)])
    second = reshape(y, [extent for pair in pairs for extent in (1, pair[1])])
    return reshape(operator.mul(first, second), [math.prod(pair) for pair in pairs])


def cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    x, y = moveaxis(a, axis, 0), moveaxis(b, axis, 0)
    if len(x) != 3 or len(y) != 3:
        raise ValueError("cross needs vectors of 3 elements.")
    return stack(
        [x[i - 2, ...] * y[i - 1, ...] - x[i - 1, ...] * y[i - 2, ...] for i in range(3)], axis
    )
