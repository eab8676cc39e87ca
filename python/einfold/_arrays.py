"""Finds the arrays of einfold.numpy among a call's arguments, without importing it."""

import sys
from collections.abc import Iterable
from typing import Any


def arrays_package(arguments: Iterable[Any]) -> Any:
    """einfold.numpy if an argument is its array, and otherwise None."""
    package = sys.modules.get("einfold.numpy")
    kind: Any = getattr(package, "ndarray", None)
    return package if kind and kind in map(type, arguments) else None
