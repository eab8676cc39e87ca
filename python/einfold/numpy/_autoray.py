"""Makes einfold.numpy the back end of its arrays in autoray, through which quimb works."""

import importlib.util
from typing import Any

from einfold.numpy import linalg
from einfold.numpy._array import ndarray

# By its class's package, autoray would take an array for one of the back end "einfold".
_BACKEND = "einfold.numpy"


def _thin_svd(a: Any, full_matrices: bool = False, **keywords: Any) -> Any:
    """autoray's default is not NumPy's."""
    return linalg.svd(a, full_matrices, **keywords)


def register() -> None:
    """autoray has no entry points, and may be imported later. It is small, and imports nothing."""
    if importlib.util.find_spec("autoray") is None:
        return
    import autoray

    autoray.register_backend(ndarray, _BACKEND)
    autoray.register_function(_BACKEND, "linalg.svd", _thin_svd)
