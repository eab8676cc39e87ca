"""Lets the core call the function that `eigh_apply` was given."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from einfold._foreign import packages_of


class ComplexValuesError(Exception):
    """The function has complex values, and the result was to be real."""


def _in_library_of(like: Any, w: np.ndarray) -> Any:
    packages = packages_of(like)
    if "torch" in packages:
        return sys.modules["torch"].from_numpy(w).to(like.device)
    if "cupy" in packages:
        with like.device:
            return sys.modules["cupy"].asarray(w)
    if packages & {"jax", "jaxlib"}:
        return sys.modules["jax"].device_put(w, like.device)
    return w


def _on_host(values: Any) -> np.ndarray:
    packages = packages_of(values)
    if "torch" in packages:
        values = values.detach().cpu().resolve_conj().resolve_neg()
    return np.asarray(values.get() if "cupy" in packages else values)


class SpectralFunction:
    """Gives `f` the eigenvalues as an array of the operands' library, and keeps what it raises."""

    def __init__(self, f: Callable[[Any], Any]) -> None:
        self._f = f
        self._like: Any = None
        self._real = "float64"
        self._may_be_complex = True
        self.failure: BaseException | None = None

    def prepare(self, like: Any, x_dtype: str, w_dtype: str) -> None:
        self._like = getattr(like, "local", like)
        self._real, self._may_be_complex = w_dtype, x_dtype != w_dtype

    def __call__(self, eigenvalues: bytes) -> bytes | None:
        try:
            return self._values(np.frombuffer(eigenvalues).astype(self._real)).tobytes()
        except BaseException as failure:  # it cannot pass through the core
            self.failure = failure
            return None

    def _values(self, w: np.ndarray) -> np.ndarray:
        values = _on_host(self._f(_in_library_of(self._like, w)))
        if values.dtype.kind not in "biufc" or values.shape not in ((), w.shape):
            raise ValueError(
                f"f gave {values.dtype} of shape {values.shape}, but must give one number for "
                f"each of the {len(w)} eigenvalues."
            )
        if values.dtype.kind == "c" and not self._may_be_complex:
            raise ComplexValuesError({"float32": "complex64", "float64": "complex128"}[self._real])
        return np.broadcast_to(values, w.shape).astype(np.complex128)
