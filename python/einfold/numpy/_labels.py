"""Where NumPy's functions heed the labels of pandas and xarray, or the habits of numpy.matrix.

einfold.numpy goes by position alone. So it refuses the calls in which that gives another result.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from einfold._foreign import PLAIN_TYPES, check_plain, is_labelled, packages_of
from einfold._sparse import is_sparse
from einfold.numpy._array import ndarray

ORDINARY_TYPES = PLAIN_TYPES | {ndarray, list, tuple, type}

# NumPy leaves these to the operand's own method, which in pandas and xarray passes over NaN.
_COPYING = {"array", "asarray", "ascontiguousarray"}  # which are asked to make a sparse array dense
_SKIPPING_NAN = frozenset(
    "all amax amin any argmax argmin cumprod cumsum max mean min prod std sum var".split()  # noqa: SIM905
)
# Of a numpy.matrix, these give a row or a column, and never a vector.
_KEEPING_MATRICES = _SKIPPING_NAN | {"dot", "inner", "matmul", "ptp", "reshape", "squeeze", "take"}


def _axes_of(source: Any) -> list[tuple[Any, Any]]:
    """The name and the labels of each axis. Either may be None."""
    if "xarray" in packages_of(source):
        indexes = getattr(source, "indexes", {})
        return [(name, indexes.get(name)) for name in source.dims]
    return [(None, labels) for labels in getattr(source, "axes", ())]


def _agree(first: tuple[Any, Any], second: tuple[Any, Any]) -> bool:
    (name, labels), (other_name, other_labels) = first, second
    names_agree = name is None or other_name is None or name == other_name
    return names_agree and (labels is None or other_labels is None or labels.equals(other_labels))


def _check_aligned(name: str, operands: Iterable[Any]) -> None:
    all_axes = list(map(_axes_of, operands))
    if name == "matmul":  # only the summed axes must agree
        all_axes = [all_axes[0][-1:], all_axes[1][-2:][:1]]
    pairs = itertools.combinations(all_axes, 2)
    if not all(all(map(_agree, first[::-1], second[::-1])) for first, second in pairs):
        raise ValueError(
            f"the operands of {name} have different labels, and einfold.numpy goes by position. "
            "Align them first, or pass x.to_numpy()."
        )


def _lacks_values(source: Any) -> bool:
    find = getattr(source, "isnull", None) or getattr(source, "isna", None)  # pandas.array's
    return find is not None and bool(np.asarray(find().any()).any())


def check_arguments(name: str, arguments: Iterable[Any]) -> None:
    """For a call of the function `name`. Lists are checked later, as they become arrays."""
    foreign = [x for x in arguments if type(x) not in ORDINARY_TYPES]
    for each in foreign:
        if not (name in _COPYING and is_sparse(each)):
            check_plain(each)
    labelled = list(filter(is_labelled, foreign))
    if len(labelled) > 1 and (name == "clip" or isinstance(getattr(np, name, None), np.ufunc)):
        _check_aligned(name, labelled)
    if name in _SKIPPING_NAN and any(map(_lacks_values, labelled)):
        raise ValueError(
            f"a {type(labelled[0]).__name__} has missing values, which its own {name} passes over "
            "and einfold.numpy's does not. Drop or fill them, or use a function such as nanmean."
        )


def refuse_matrix(habit: str) -> NoReturn:
    raise TypeError(f"a numpy.matrix is no ordinary array: {habit}. Pass numpy.asarray(x).")


def gated(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, for arguments that mean the same to it as to NumPy's of its name."""
    name = function.__name__

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        given = (*arguments, *keywords.values()) if keywords else arguments
        if ORDINARY_TYPES.issuperset(map(type, given)):
            return function(*arguments, **keywords)
        check_arguments(name, given)
        result = function(*arguments, **keywords)
        has_matrix = name in _KEEPING_MATRICES and any(isinstance(x, np.matrix) for x in given)
        if has_matrix and np.ndim(result) == 1:
            refuse_matrix(f"its {name} has two axes")
        return result

    return call
