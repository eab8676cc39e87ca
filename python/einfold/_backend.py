"""What opt_einsum, cotengra and quimb call for `backend="einfold"`, beside einsum."""

import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from einfold._dynamo import fits_graph, in_graph, is_compiling
from einfold._einsum import einsum
from einfold._foreign import packages_of
from einfold._paths import shape_of

# Cheap work between contractions, which autoray asks of a back end too.
_LEFT_TO_THE_ARRAY = ("abs", "log10", "max", "reshape", "stack", "sum")


def _axes(axes: Any, rank: int, owner: str) -> list[int]:
    given = [operator.index(axis) for axis in (axes if isinstance(axes, Iterable) else [axes])]
    positions = [axis + rank if axis < 0 else axis for axis in given]
    if len(set(positions)) != len(positions) or not all(0 <= axis < rank for axis in positions):
        raise ValueError(f"the axes {given} must be different ones among the {rank} of {owner}.")
    return positions


def tensordot(a: Any, b: Any, axes: Any = 2, **keywords: Any) -> Any:
    """Sum products over pairs of axes, as numpy.tensordot does. The keywords are einsum's."""
    if is_compiling() and fits_graph([a, b], {"axes": axes, **keywords}):
        return in_graph("tensordot", a, b, axes, **keywords)
    left, right = shape_of(a), shape_of(b)
    if not isinstance(axes, Iterable) or getattr(axes, "ndim", 1) == 0:
        count = operator.index(axes)
        if count < 0:
            raise ValueError(f"axes is {count}, but must be a count or two lists of axes.")
        axes = range(-count, 0), range(count)
    of_a, of_b = axes
    of_a, of_b = _axes(of_a, len(left), "a"), _axes(of_b, len(right), "b")
    if [left[axis] for axis in of_a] != [right[axis] for axis in of_b]:
        raise ValueError(f"the axes {of_a} of shape {left} and {of_b} of shape {right} differ.")
    # Subscripts as text take einsum's fast path.
    letters = [chr(0x100 + number) for number in range(len(left) + len(right))]
    for axis, partner in zip(of_a, of_b, strict=True):
        letters[len(left) + partner] = letters[axis]
    return einsum(
        f"{''.join(letters[: len(left)])},{''.join(letters[len(left) :])}", a, b, **keywords
    )


def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    """The array's own transposition, which is a view wherever its library has views."""
    a = a if hasattr(a, "transpose") else np.asarray(a)
    order = tuple(range(a.ndim))[::-1] if axes is None else tuple(axes)
    return a.permute(order) if hasattr(a, "permute") else a.transpose(order)


def _library_of(array: Any) -> Any:
    if isinstance(array, list | tuple) and array:
        return _library_of(array[0])
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    packages = packages_of(array)
    return next((sys.modules[name] for name in ("torch", "cupy") if name in packages), np)


def for_autoray(name: str) -> Callable[..., Any]:
    """The package's __getattr__. These names are no part of its own interface."""
    if name in ("array", "asarray"):
        return lambda x: x if hasattr(x, "shape") else np.asarray(x)
    if name not in _LEFT_TO_THE_ARRAY:
        raise AttributeError(f"module 'einfold' has no attribute {name!r}")
    return lambda x, *more, **keywords: getattr(_library_of(x), name)(x, *more, **keywords)
