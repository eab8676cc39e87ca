"""Operands that stand for their complex conjugates."""

from typing import Any

import numpy as np

from einfold._adapters import ADAPTER_OF_TYPE, NUMPY, TORCH
from einfold._overrides import OVERRIDES
from einfold._paths import shape_of
from einfold._sparse import is_sparse
from einfold._structure import Structured


class Conjugated(Structured):
    """The conjugate of `data`. The core takes it a tile at a time."""

    def __init__(self, data: Any) -> None:
        self.data, self.shape, self.axes = data, shape_of(data), []

    def _export(self, source: object) -> object:
        return [source]

    def __array__(self, *_arguments: Any, **_keywords: Any) -> Any:
        raise TypeError(
            "einfold.conjugated(x) is no array, but an operand of einfold's functions. "
            'For its values, take einfold.einsum("...", einfold.conjugated(x)).'
        )

    def __repr__(self) -> str:
        return f"<einfold.conjugated of a {type(self.data).__name__} of shape {self.shape}>"


def conjugated(x: Any) -> Any:
    """An operand that stands for the complex conjugate of `x`, with no copy.

    `x` is anything that is an operand, such as an array, a store or a path. It is conjugated a
    tile at a time, within the budgets, in contractions, factorizations and `decompose`.
    """
    if isinstance(x, Conjugated):
        return x.data
    if isinstance(x, Structured):
        return x if x.data is None else x._with(conjugated(x.data))
    adapter = ADAPTER_OF_TYPE[type(x)]
    if (adapter is TORCH and not is_sparse(x)) or type(x) in OVERRIDES:
        return x.conj()  # which these libraries defer too
    if adapter is NUMPY or not hasattr(x, "shape"):
        x = adapter.prepare_operand(x)
    return x if isinstance(x, np.ndarray) and x.dtype.kind != "c" else Conjugated(x)
