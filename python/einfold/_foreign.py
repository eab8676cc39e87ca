"""The gate for other libraries' arrays that mean more than their numbers.

A mask, a unit or a sparse format would be lost by numpy.asarray, so every way into einfold calls
`check_plain` first. No library is imported here.
"""

from typing import Any

import numpy as np

_NUMBERS = frozenset({bool, int, float, complex, *np.sctypeDict.values()})
PLAIN_TYPES = _NUMBERS | {np.ndarray, str, type(None)}
_MOST_AXES = 64  # NumPy's limit, which also ends a list that holds itself


class NotPlainError(TypeError, ValueError):
    """The array's type is at fault, or for a mask its values are."""


def packages_of(source: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(source).__mro__}


def is_labelled(source: Any) -> bool:
    return type(source) not in PLAIN_TYPES and bool(packages_of(source) & {"pandas", "xarray"})


def is_masked(source: Any) -> bool:
    """Whether an array of NumPy's or astropy's has a masked element."""
    if not (isinstance(source, np.ndarray) and hasattr(source, "_mask")):
        return False
    return source._mask.dtype.kind == "b" and bool(source._mask.any())


def computed(source: Any) -> Any:
    """Of a Dask array with masks, its values. numpy.asarray would drop the masks."""
    has_masks = "dask" in packages_of(source) and hasattr(getattr(source, "_meta", None), "_mask")
    return source.compute() if has_masks else source


def _unit_of(source: Any) -> str:
    """Only a unit that takes part in arithmetic counts, and not a netCDF variable's attribute."""
    if getattr(type(source), "__array_ufunc__", None) in (None, np.ndarray.__array_ufunc__):
        return ""
    names = (name for name in ("unit", "units") if getattr(source, name, None) is not None)
    unit = next((str(getattr(source, name)) for name in names), "")
    return "" if unit == "dimensionless" else unit


def check_plain(source: Any, depth: int = 0) -> None:
    """Raises unless the numbers of this array, or of these nested lists, are all that it means."""
    kind = type(source)
    if kind in PLAIN_TYPES:
        return
    if isinstance(source, list | tuple):
        if depth > _MOST_AXES:
            raise ValueError(f"a list is nested more than {_MOST_AXES} deep.")
        if not PLAIN_TYPES.issuperset(map(type, source)):
            for item in source:
                check_plain(computed(item), depth + 1)
    elif is_labelled(source):
        if "xarray" in packages_of(source):  # it may wrap any other, and `data` would load a file
            check_plain(getattr(getattr(source, "variable", source), "_data", None))
    elif is_masked(source):
        raise NotPlainError(
            f"a {kind.__name__} has masked elements, and einfold has no masks. "
            "Give them a value, as in x.filled(0), or leave them out."
        )
    elif hasattr(kind, "todense"):
        raise NotPlainError(
            f"a sparse {kind.__name__} is not supported here. Those of SciPy, CuPy, pydata and "
            "torch are operands of einfold.einsum, linalg and decompose, beside arrays of other "
            "libraries. For a dense copy within the budgets, use einfold.numpy.asarray(x)."
        )
    elif unit := _unit_of(source):
        raise NotPlainError(
            f"a {kind.__name__} has the unit '{unit}', and einfold has no units. Pass its numbers, "
            "such as x.magnitude or x.value, and give the result its unit."
        )
