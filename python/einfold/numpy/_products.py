"""Products. Those with a vector are fused sums, and the others are einfold's contractions."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from einfold._options import options as with_options
from einfold._paths import follow
from einfold._subscripts import split_arguments
from einfold.numpy._array import as_array, checked_axis, deliver, native, ndarray, note_report
from einfold.numpy._elementwise import call
from einfold.numpy._shapes import moveaxis, ravel, reshape, stack

__all__ = [
    "cross",
    "dot",
    "einsum",
    "inner",
    "kron",
    "matmul",
    "outer",
    "tensordot",
    "vdot",
    "vecdot",
]


def einsum(
    *arguments: Any, out: Any = None, order: Any = "K", optimize: Any = True, **options: Any
) -> Any:
    """As einfold.einsum. The result is never a view."""
    subscripts, operands = split_arguments(arguments)
    arrays = [as_array(x) for x in operands]
    if not isinstance(optimize, bool):
        options = follow(subscripts, optimize, (array.shape for array in arrays)) | options
    with with_options(**options):
        result = ndarray(native.einsum(subscripts, [array._handle for array in arrays]), True)
    note_report()
    return deliver(result, out, options.get("casting", "safe"))


def _summed_product(a: ndarray, b: ndarray, axis: Any) -> Any:
    dtype = np.result_type(a.dtype, b.dtype)
    if dtype == np.float16:
        return _summed_product(a.astype(np.float32), b.astype(np.float32), axis).astype(dtype)
    return call("multiply", a, b).sum(axis, dtype)


def _check_match(
    name: str, a: ndarray, b: ndarray, axes: Sequence[int], others: Sequence[int]
) -> None:
    if [a.shape[axis] for axis in axes] != [b.shape[axis] for axis in others]:
        raise ValueError(f"{name}: the shapes {a.shape} and {b.shape} are not aligned.")


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    x, y = as_array(a), as_array(b)
    given = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    mine, theirs = (
        [
            checked_axis(axis, array.ndim)
            for axis in (each if isinstance(each, Sequence) else [each])
        ]
        for each, array in zip(given, (x, y), strict=True)
    )
    _check_match("a product", x, y, mine, theirs)
    count = len(mine)
    if count in (0, x.ndim, y.ndim):
        x = moveaxis(x, mine, range(-count, 0))[(..., *[None] * (y.ndim - count))]
        y = moveaxis(y, theirs, range(count))
        return _summed_product(x, y, tuple(range(-y.ndim, count - y.ndim)))
    labels = [
        mine[theirs.index(axis)] if axis in theirs else x.ndim + axis for axis in range(y.ndim)
    ]
    kept = [label for label in (*range(x.ndim), *labels) if label not in mine]
    return einsum(x, list(range(x.ndim)), y, labels, kept)


def dot(a: Any, b: Any, out: Any = None) -> Any:
    x, y = as_array(a), as_array(b)
    return deliver(tensordot(x, y, (-1, -min(y.ndim, 2)) if x.ndim and y.ndim else 0), out)


def inner(a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    return tensordot(x, y, (-1, -1) if x.ndim and y.ndim else 0)


def matmul(x1: Any, x2: Any, out: Any = None) -> Any:
    a, b = as_array(x1), as_array(x2)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul needs operands with at least one axis. For a number, use *.")
    if a.ndim == 1 or b.ndim == 1:
        return dot(a, b, out)
    _check_match("matmul", a, b, [-1], [-2])
    return deliver(einsum("...ik,...kj->...ij", a, b), out)


def vdot(a: Any, b: Any) -> Any:
    return dot(ravel(a).conj(), ravel(b))


def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    _check_match("vecdot", a, b, [-1], [-1])
    return _summed_product(a.conj(), b, -1)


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
