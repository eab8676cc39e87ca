"""Array types that compute their own contractions and factorizations."""

from collections.abc import Callable, Iterable
from typing import Any

# For each type, its functions "einsum", "factorize" and "decompose". einfold.numpy enters its own.
OVERRIDES: dict[type, dict[str, Callable[..., Any]]] = {}

# The calls on arrays that torch or JAX traces. _tracing enters them, since it builds on the others.
TRACING: dict[str, Callable[..., Any]] = {}


def override_of(name: str, arguments: Iterable[Any]) -> Callable[..., Any] | None:
    for kind, functions in OVERRIDES.items():
        if kind in map(type, arguments):
            return functions[name]
    return None
