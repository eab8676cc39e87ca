"""einfold.jax.pinv_smooth: the regularized linear solver of variational Monte Carlo."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from einfold._tracing.jax_linalg import results_of


def _by_eigenvectors(a: Any, b: Any, cut: Any, smooth: Any, **options: Any) -> tuple[Any, Any]:
    w, v = results_of("eigh", [a], **options)
    ratio = jnp.abs(w / w[-1])
    weights = jnp.where(ratio > cut, 1 / w / (1 + (smooth / ratio) ** 6), 0)
    return v @ (weights[:, None] * (v.conj().T @ b)), w


def pinv_smooth(
    a: Any = None,
    b: Any = None,
    rtol: Any = 1e-14,
    rtol_smooth: Any = 1e-14,
    x0: Any = None,
    *,
    return_eigvals: bool = False,
    **options: Any,
) -> Any:
    """(x, info) with x = f(a) b for a Hermitian `a`, as NetKet's solver of this name gives them.

    With r = |w / w[-1]|, f(w) is 1 / w / (1 + (rtol_smooth / r)^6) where r > rtol, and else 0. The
    eigenvectors are not formed, unless a tolerance is traced. `a` is an array or has `to_dense()`,
    and `b` is a vector or a pytree of its parts. `x0` is not used.
    With keywords alone, it returns a solver that has them.
    """
    if a is None and b is None:
        given = {"rtol": rtol, "rtol_smooth": rtol_smooth, "return_eigvals": return_eigvals}
        return functools.partial(pinv_smooth, **given, **options)
    matrix = a.to_dense() if hasattr(a, "to_dense") else jnp.asarray(a)
    vector, unravel = ravel_pytree(b)
    if matrix.shape != 2 * vector.shape:
        raise ValueError(
            f"b has {vector.size} elements, so a needs the shape {2 * vector.shape}, but has "
            f"{matrix.shape}. For a batch, use jax.vmap."
        )
    if any(isinstance(each, jax.core.Tracer) for each in (rtol, rtol_smooth)):
        x, w = _by_eigenvectors(matrix, vector[:, None], rtol, rtol_smooth, **options)
    else:
        name = f"pinv:{float(rtol)!r},{float(rtol_smooth)!r}"
        operands = [matrix, vector[:, None]]
        x, w = results_of("eigh_apply", operands, function=name, **options)
    info = {
        "eval_min": w[0],
        "eval_max": w[-1],
        "rank": jnp.sum(w > rtol * w[-1]),
        "cond_number": w[-1] / w[0],
    }
    return unravel(x[:, 0]), info | ({"evals": w} if return_eigvals else {})
