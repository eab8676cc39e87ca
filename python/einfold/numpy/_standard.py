"""What the Array API standard asks for beside functions on arrays."""

import sys
from typing import Any

import numpy as np

from einfold.numpy._array import ndarray
from einfold.numpy._creation import empty, note_device

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")

_NAMES = ["bool", "float32", "float64", "complex64", "complex128"]
_NAMES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


class NamespaceInfo:
    """The standard's inspection of a namespace. All devices have all types."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return empty(1).device

    def devices(self) -> tuple[str, ...]:
        """The options choose the devices, so a program has no other to ask for."""
        return (self.default_device(),)

    def default_dtypes(self, *, device: Any = None) -> dict[str, np.dtype[Any]]:
        return {
            "real floating": np.dtype(np.float64),
            "complex floating": np.dtype(np.complex128),
            "integral": np.dtype(np.intp),
            "indexing": np.dtype(np.intp),
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, np.dtype[Any]]:
        types = {name: np.dtype(name) for name in _NAMES}
        return {name: x for name, x in types.items() if kind is None or np.isdtype(x, kind)}


def namespace_of(self: ndarray, /, *, api_version: str | None = None) -> Any:
    if api_version is not None and api_version not in VERSIONS:
        raise ValueError(f"api_version is {api_version!r}, but must be one of {VERSIONS}.")
    return sys.modules[ndarray.__module__]


def to_device(self: ndarray, device: Any, /, *, stream: Any = None) -> ndarray:
    """The array itself: arrays in any homes can be combined, and move as the budgets need."""
    if device != self.device:
        note_device(device)
    return self
