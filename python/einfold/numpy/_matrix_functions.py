"""What linalg has beyond the core's factorizations: eig, on the host, and the exponential."""

import math
from typing import Any, NamedTuple

import numpy as np

import einfold.linalg
from einfold._errors import BudgetError
from einfold._factorize import _check_matrices
from einfold.numpy._array import as_array, ndarray
from einfold.numpy._creation import eye
from einfold.numpy._elementwise import call
from einfold.numpy._operands import inexact, widened
from einfold.numpy._pieces import row_blocks

# For each element of a matrix: our copy, LAPACK's, its eigenvectors, and those as NumPy's result.
_EIG_BYTES = {False: 2 * 16, True: 4 * 16}

# The diagonal Pade approximant of this degree has the accuracy of float64 up to this 1-norm.
_DEGREE, _REACH = 13, 5.37


class EigResult(NamedTuple):
    """Column i of the eigenvectors belongs to eigenvalue i."""

    eigenvalues: Any
    eigenvectors: Any


def _check_fits(name: str, order: int, needed: int) -> None:
    budget = einfold.linalg.dry_run("inv", (1, 1), devices="cpu", comm="none")
    if needed > (available := budget.report["host_budget_bytes"]):
        raise BudgetError(
            f"{name} works only in host memory. A matrix of order {order} needs {needed} bytes, "
            f"but host_memory is {available}.\n  Raise that, or for a Hermitian matrix use eigh, "
            "which works at any size.",
            needed,
            available,
        )


def _eigen(name: str, a: Any) -> list[Any]:
    matrices, has_vectors = inexact(a), name == "eig"
    _check_matrices("inv", matrices)
    *batch, order, _ = matrices.shape
    _check_fits(name, order, order * order * _EIG_BYTES[has_vectors])
    stack = matrices.reshape(math.prod(batch), order, order)
    dtype = np.result_type(stack.dtype, np.complex64)
    results = [ndarray(shape, dtype) for shape in [stack.shape[:2], stack.shape][: 1 + has_vectors]]
    first = 0
    for block in row_blocks(stack):
        found = getattr(np.linalg, name)(np.asarray(block))
        for result, part in zip(results, found if has_vectors else [found], strict=True):
            result[first : first + len(block)] = part
        first += len(block)
    return [x.reshape((*batch, *x.shape[1:])) for x in results]


def eig(a: Any) -> EigResult:
    """Always complex. Raises BudgetError unless each matrix fits in `host_memory`."""
    return EigResult(*_eigen("eig", a))


def eigvals(a: Any) -> Any:
    """The eigenvalues of `eig` alone."""
    return _eigen("eigvals", a)[0]


def _pade_coefficient(k: int) -> float:
    return math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k)


def expm(a: Any, method: str = "pade") -> Any:
    """The matrix exponential, by scaling and squaring. Both methods give the same result."""
    if method not in ("pade", "taylor"):
        raise ValueError(f"method is {method!r}, but must be 'pade' or 'taylor'.")
    matrices = widened(inexact(a))
    _check_matrices("inv", matrices)
    if not matrices.size:
        return matrices.copy()
    norms = abs(matrices).sum(-2, float).max(-1)[..., None, None]
    if not call("isfinite", norms).all():
        raise ValueError("expm needs a matrix of finite numbers.")
    halvings = call("ceil", call("log2", (norms / _REACH).clip(1)))
    x = (matrices / 2**halvings).astype(matrices.dtype)
    identity, square = eye(x.shape[-1], dtype=x.dtype), x @ x
    fourth = square @ square
    sixth = fourth @ square

    def in_squares(first: int) -> Any:
        """The sum of every other term from `first` on, over x**first."""
        c = [_pade_coefficient(k) for k in range(first, _DEGREE + 1, 2)]
        upper = sixth @ (c[4] * square + c[5] * fourth + c[6] * sixth)
        return upper + c[3] * sixth + c[2] * fourth + c[1] * square + identity * c[0]

    even, odd = in_squares(0), x @ in_squares(1)
    result = einfold.linalg.solve(even - odd, even + odd)
    for done in range(int(halvings.max())):
        result = call("where", halvings > done, result @ result, result)
    return as_array(result)
