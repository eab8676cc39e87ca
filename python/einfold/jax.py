"""einsum and factorizations as operations of JAX, for use inside jit and vmap.

They run on XLA's own buffers and in its stream. The arguments are those of jax.numpy, with
einfold's options as further keywords. Options are read when a function is traced. A factorization
that fails gives NaN. All have derivatives, and keep the sharding of their operands.
"""

from typing import Any

import jax.numpy as jnp

from einfold import _xla
from einfold._jax_einsum import record
from einfold._options import merged
from einfold._paths import follow, shape_of
from einfold._pinv_smooth import pinv_smooth
from einfold._subscripts import split_arguments
from einfold._terms import Terms
from einfold._tracing.jax_linalg import results_of
from einfold.linalg import EighResult, QRResult, SVDResult

__all__ = ["cholesky", "eigh", "einsum", "pinv_smooth", "qr", "solve", "svd"]


def einsum(
    *arguments: Any,
    out: None = None,
    optimize: Any = True,
    precision: Any = None,
    preferred_element_type: Any = None,
    **options: Any,
) -> Any:
    """einfold.einsum, with derivatives of any order that keep to the same budgets.

    The precision is full unless it is "tf32", whichever of JAX's own is given.
    """
    if out is not None:
        raise TypeError("JAX's arrays cannot be written. Leave `out` out.")
    subscripts, operands = split_arguments(arguments)
    shapes = [shape_of(operand) for operand in operands]
    given = {
        "dtype": preferred_element_type,
        "precision": precision if precision in ("tf32", "full") else None,
    }
    values = merged(follow(subscripts, optimize, shapes) | given | options)
    return record(Terms.of(subscripts, shapes, values), operands)


def _symmetrized(a: Any, is_wanted: bool) -> Any:
    (a,) = _xla.arrays_of([a])
    return (a + jnp.conj(jnp.matrix_transpose(a))) / 2 if is_wanted else a


def eigh(a: Any, UPLO: str | None = None, symmetrize_input: bool = False, **options: Any) -> Any:
    """Ascending eigenvalues and the eigenvectors. It also takes `subset_by_index=(first, last)`."""
    a = _symmetrized(a, symmetrize_input)
    return EighResult(*results_of("eigh", [a], UPLO="L" if UPLO is None else UPLO, **options))


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    **options: Any,
) -> Any:
    """U, S and Vh with a = U diag(S) Vh, or S alone. It takes `subset_by_index` as `eigh` does.

    `hermitian` changes nothing.
    """
    results = results_of("svd", [a], full_matrices=full_matrices, compute_uv=compute_uv, **options)
    return SVDResult(*results) if compute_uv else results[0]


def qr(a: Any, mode: str = "reduced", **options: Any) -> Any:
    """Q and R, "reduced" or "complete", or with "r" only R."""
    results = results_of("qr", [a], mode=mode, **options)
    return results[0] if mode == "r" else QRResult(*results)


def cholesky(a: Any, *, upper: bool = False, symmetrize_input: bool = False, **options: Any) -> Any:
    """L with a = L L^H from the lower triangle, or U with a = U^H U from the upper."""
    return results_of("cholesky", [_symmetrized(a, symmetrize_input)], upper=upper, **options)[0]


def solve(a: Any, b: Any, **options: Any) -> Any:
    """x with a x = b. Only a `b` of one dimension is a vector. The two batches broadcast."""
    return results_of("solve", [a, b], **options)[0]
