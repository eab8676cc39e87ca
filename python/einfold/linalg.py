"""Dense factorizations of any size, within memory budgets. The arguments are NumPy's or SciPy's.

Operands are arrays of NumPy, torch, CuPy or JAX, stores, or paths, and any dimensions before
the last two are a batch. Results have the operands' array type and device. All also take:

- `out`: an array, a store or a path, or a tuple with one of those or None for each result.
- `on_failure`: with "nan", a member that fails gets NaN in place of a LinAlgError, and the call
  returns `(result, status)`. A member's status is 0, or the pivot that failed counted from 1, or
  -1 for input that is not finite, or -2 if an iteration did not converge.
- options, such as `devices="cuda"`, `device_memory="8g"` and `dtype="float32"`.
"""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from einfold._errors import shown
from einfold._factorize import DryRun, estimate, factorize
from einfold._like_numpy import check_hermitian, reflectors
from einfold._options import merged
from einfold._paths import shape_of
from einfold._spectral import ComplexValuesError, SpectralFunction

__all__ = [
    "DryRun",
    "EighResult",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cholesky",
    "det",
    "dry_run",
    "eigh",
    "eigh_apply",
    "eigvalsh",
    "inv",
    "lstsq",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
]


class EighResult(NamedTuple):
    """Column i of the eigenvectors belongs to eigenvalue i."""

    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    """a = U diag(S) Vh."""

    U: Any
    S: Any
    Vh: Any


class QRResult(NamedTuple):
    """a = Q R."""

    Q: Any
    R: Any


class SlogdetResult(NamedTuple):
    """The determinant is sign * exp(logabsdet)."""

    sign: Any
    logabsdet: Any


def _only(result: Any) -> Any:
    return result


def _pencil(a: Any, uplo: Any, b: Any) -> tuple[list[Any], Any]:
    """The operands and UPLO. NumPy's second argument is UPLO, and SciPy's is b."""
    is_matrix = isinstance(uplo, list | tuple | os.PathLike) or len(getattr(uplo, "shape", ())) > 1
    if b is None and is_matrix:
        return [a, uplo], "L"
    return [a] if b is None else [a, b], uplo


def eigh(
    a: Any,
    UPLO: Any = "L",
    *,
    b: Any = None,
    subset_by_index: Sequence[int] | None = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """Ascending eigenvalues and the eigenvectors of a Hermitian matrix, from one triangle.

    `subset_by_index=(first, last)` gives only those, both included and counted from 0. With a
    positive-definite `b`, they are those of a v = w b v, and V^H b V is the identity.
    """
    operands, uplo = _pencil(a, UPLO, b)
    return factorize(
        "eigh", operands, out, EighResult, UPLO=uplo, subset_by_index=subset_by_index, **options
    )


def eigvalsh(
    a: Any,
    UPLO: Any = "L",
    *,
    b: Any = None,
    subset_by_index: Sequence[int] | None = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """The eigenvalues of `eigh` alone."""
    operands, uplo = _pencil(a, UPLO, b)
    return factorize(
        "eigvalsh", operands, out, _only, UPLO=uplo, subset_by_index=subset_by_index, **options
    )


def eigh_apply(
    a: Any, b: Any, f: Callable[[Any], Any], *, UPLO: str = "L", out: Any = None, **options: Any
) -> Any:
    """x = V f(w) V^H b, and the eigenvalues w of a Hermitian matrix, at about the cost of w alone.

    `f` is given all of one matrix's ascending eigenvalues, and returns a number for each. If those
    are complex and both operands real, the work starts again; a complex `b` or `dtype` saves that.
    """
    if not callable(f):
        raise TypeError(f"f is {shown(f)}, but must be a function of the eigenvalues.")
    function = SpectralFunction(f)
    try:
        return factorize(
            "eigh_apply", [a, b], out, lambda *both: both, UPLO=UPLO, f=function, **options
        )
    except Exception:
        if function.failure is None:
            raise
    if not isinstance(function.failure, ComplexValuesError):
        raise function.failure
    if out is not None or "dtype" in options or "checkpoint" in merged(options):
        raise TypeError("f has complex values, but the result is real. Give a complex b or dtype.")
    return eigh_apply(a, b, f, UPLO=UPLO, dtype=function.failure.args[0], **options)


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    subset_by_index: Sequence[int] | None = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """U, S and Vh with a = U diag(S) Vh, and S descending. `hermitian` changes nothing.

    `subset_by_index=(first, last)` gives only those values, both included and counted from 0, and
    only their vectors, whatever `full_matrices` is.
    """
    if hermitian:
        check_hermitian(a)
    finish = SVDResult if compute_uv else _only
    options.update(full_matrices=full_matrices, compute_uv=compute_uv)
    return factorize("svd", [a], out, finish, subset_by_index=subset_by_index, **options)


def svdvals(
    a: Any, *, subset_by_index: Sequence[int] | None = None, out: Any = None, **options: Any
) -> Any:
    """The singular values, descending. `subset_by_index` is as in `svd`."""
    return factorize("svdvals", [a], out, _only, subset_by_index=subset_by_index, **options)


def qr(a: Any, mode: str = "reduced", *, out: Any = None, **options: Any) -> Any:
    """Q and R, "reduced" or "complete", or with "r" only R. The signs of R's rows are not fixed.

    For NumPy's arrays, "raw" gives LAPACK's reflectors `(h, tau)`, rebuilt from Q on the host.
    """
    if not isinstance(mode, str):
        raise ValueError(f"mode is {shown(mode)}, but must be 'reduced', 'complete' or 'r'.")
    if mode == "raw" and out is None:
        return factorize("qr", [a], None, reflectors, **options)
    return factorize("qr", [a], out, _only if mode == "r" else QRResult, mode=mode, **options)


def cholesky(a: Any, *, upper: bool = False, out: Any = None, **options: Any) -> Any:
    """L with a = L L^H from the lower triangle, or U with a = U^H U from the upper.

    With `overwrite=True` the factor may take the place of `a`.
    """
    return factorize("cholesky", [a], out, _only, upper=upper, **options)


def solve(
    a: Any,
    b: Any,
    *,
    assume_a: str | None = None,
    lower: bool = False,
    out: Any = None,
    **options: Any,
) -> Any:
    """x with a x = b. Only a `b` of one dimension is a vector. The two batches broadcast.

    `assume_a="pos"` solves by Cholesky, from the upper triangle or with `lower` from the lower.
    """
    if assume_a is not None:
        options |= {"assume_a": assume_a, "lower": lower}
    return factorize("solve", [a, b], out, _only, **options)


def solve_triangular(
    a: Any,
    b: Any,
    lower: bool = False,
    trans: int | str = 0,
    unit_diagonal: bool = False,
    *,
    out: Any = None,
    **options: Any,
) -> Any:
    """As `solve`, with one triangle of `a`: itself, or with `trans` 1 transposed, or 2 adjoint."""
    form = {"lower": lower, "trans": trans, "unit_diagonal": unit_diagonal}
    return factorize("solve_triangular", [a, b], out, _only, **form, **options)


def det(a: Any, *, out: Any = None, **options: Any) -> Any:
    """The determinant. `slogdet` gives one that would overflow or underflow."""
    return factorize("det", [a], out, _only, **options)


def slogdet(a: Any, *, out: Any = None, **options: Any) -> Any:
    """The determinant's sign and the logarithm of its size: 0 and -inf for a singular matrix."""
    return factorize("slogdet", [a], out, SlogdetResult, **options)


def inv(a: Any, *, out: Any = None, **options: Any) -> Any:
    """The inverse."""
    return factorize("inv", [a], out, _only, **options)


def lstsq(a: Any, b: Any, rcond: float | None = None, *, out: Any = None, **options: Any) -> Any:
    """The least x that minimizes |b - a x|, with the squared residuals, the rank and `svdvals(a)`.

    Singular values up to `rcond` times the largest count as 0. By default, those do that
    rounding explains. As in NumPy, it is computed in double precision, and an `rcond` that is not
    between 0 and 1 means that type's epsilon / 2. For a single matrix the residuals are empty
    unless it is tall and of full rank.
    """

    def finish(x: Any, residuals: Any, rank: Any, s: Any) -> tuple[Any, ...]:
        if getattr(rank, "ndim", None) == 0 and hasattr(residuals, "shape"):
            m, n = (*shape_of(b), 1)[0], shape_of(x)[0]
            residuals = residuals if m > n == int(rank) else residuals[:0]
        return x, residuals, rank, s

    return factorize("lstsq", [a, b], out, finish, rcond=rcond, **options)


def pinv(
    a: Any,
    rcond: float | None = None,
    hermitian: bool = False,
    *,
    rtol: float | None = None,
    out: Any = None,
    **options: Any,
) -> Any:
    """The pseudoinverse. `rcond`, or `rtol`, is as in `lstsq`. `hermitian` changes nothing."""
    if rcond is not None and rtol is not None:
        raise ValueError("`rtol` and `rcond` can't be both set. They are the same thing.")
    if hermitian:
        check_hermitian(a)
    return factorize("pinv", [a], out, _only, rcond=rtol if rcond is None else rcond, **options)


def dry_run(name: str, *operands: Any, **keywords: Any) -> DryRun:
    """What the function of that name would cost, without reading or allocating anything.

    In place of an operand, give its shape as a tuple; its type is then `dtype`, or float64. It may
    then be for devices and budgets that this machine lacks. The memory that it reports is a bound
    that the real call keeps, whatever the data. Raises BudgetError if the call cannot fit.
    """
    function = globals().get(name) if name in __all__ and name != "dry_run" else None
    if not inspect.isfunction(function):
        raise ValueError(f"einfold.linalg has no factorization {name!r}.")
    if name == "eigh_apply" and len(operands) < 3:
        keywords.setdefault("f", None)
    given = inspect.signature(function).bind(*operands, **keywords).arguments
    keywords = given.pop("options", {})
    matrices = [given.pop(each) for each in ("a", "b") if each in given]
    if name in ("eigh", "eigvalsh"):
        matrices, given["UPLO"] = _pencil(matrices[0], given.get("UPLO", "L"), (*matrices, None)[1])
    return estimate(name, matrices, given | keywords)
