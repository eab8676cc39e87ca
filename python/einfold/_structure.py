"""Symmetric tensors: whole, or packed to their distinct elements."""

import copy
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from einfold import _core
from einfold._errors import shown

Axes = Literal["s8"] | list[tuple[int, ...]]
_Self = TypeVar("_Self", bound="Structured")


def _checked_axes(axes: Any) -> Axes:
    if isinstance(axes, str) and axes == "s8":
        return "s8"
    try:
        groups = sorted(tuple(sorted(map(operator.index, group))) for group in axes)
    except TypeError:
        groups = None
    if groups is None or isinstance(axes, str) or not all(groups):
        raise ValueError(
            f"axes is {shown(axes)}, but must be a list of groups such as [(0, 1, 2)], or 's8'."
        )
    return groups


def axes_from_text(text: str) -> Axes:
    if text == "s8":
        return "s8"
    return [tuple(map(int, group.split(","))) for group in text.split(";") if group]


def _described_file(path: str | os.PathLike[str]) -> tuple[tuple[int, ...], str]:
    return _core.Operands([os.fsencode(path)]).describe()[0]


class Structured:
    """An operand that wraps another: Symmetric, Packed or Conjugated."""

    data: Any
    shape: tuple[int, ...]
    axes: Axes

    def _declare(self, data: Any, shape: Sequence[int], axes: Any) -> tuple[int, ...]:
        """Returns the shape of the distinct elements."""
        self.data, self.axes = data, _checked_axes(axes)
        self.shape = tuple(map(operator.index, shape))
        if any(abs(n) >= 2**63 for n in self.shape):
            raise ValueError(f"the shape {self.shape} has an extent that exceeds 64 bits.")
        if self.axes == "s8":
            if len(self.shape) != 4:
                raise ValueError(f"'s8' needs four axes, but the shape is {self.shape}.")
        else:  # the core never sees a group of one
            named = [axis for group in self.axes for axis in group]
            if len(set(named)) != len(named) or not set(named) <= set(range(self.ndim)):
                raise ValueError(
                    f"axes is {self.axes}, but must name different ones among the {self.ndim} "
                    f"axes of shape {self.shape}."
                )
        return tuple(_core.packed_shape(self.shape, self._text()))

    def _text(self) -> str:
        if self.axes == "s8":
            return "s8"
        return ";".join(",".join(map(str, group)) for group in self.axes if len(group) > 1)

    def _with(self: _Self, data: Any) -> _Self:
        """The same structure over other data, such as a prepared copy."""
        if data is self.data:
            return self
        made = copy.copy(self)
        made.data = data
        return made

    def _export(self, source: object) -> object:
        """What the core takes, given what it takes for the data."""
        shape = self.shape if isinstance(self, Packed) else None
        return {"symmetry": self._text(), "source": source, "unpacked_shape": shape}

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        """That of the data, and None for a tensor that is only described."""
        if isinstance(self.data, str | os.PathLike):
            return np.dtype(_described_file(self.data)[1])
        return getattr(self.data, "dtype", None)

    def __array__(self, *_arguments: Any, **_keywords: Any) -> Any:
        remedy = "dense()" if isinstance(self, Packed) else "data"
        raise TypeError(f"an einfold.{type(self).__name__} is no array. Take its .{remedy}.")

    def __repr__(self) -> str:
        return f"<einfold.{type(self).__name__} of shape {self.shape} with axes {self.axes!r}>"


class Symmetric(Structured):
    """An operand that is promised to be symmetric, so that only distinct results are computed.

    `x` is whole, and may be anything that is an operand, or for `plan` a shape as a tuple. `axes`
    lists groups of adjacent axes that may be exchanged, such as `[(0, 1, 2)]`, or is "s8". Each
    call checks the promise on a sample.
    """

    def __init__(self, x: Any, axes: Any) -> None:
        if isinstance(x, str | os.PathLike):
            shape = _described_file(x)[0]
        elif isinstance(x, tuple) and all(hasattr(n, "__index__") for n in x):
            shape, x = x, None
        else:
            x = x if hasattr(x, "shape") else np.asarray(x)
            shape = x.shape
        self._declare(x, shape, axes)


class Packed(Structured):
    """A symmetric tensor of that `shape`, of which `data` holds only the distinct elements.

    `axes` is as for Symmetric. In `data` a group is one axis, which holds i >= j >= k in C order,
    and "s8" packs its two axes again: these are PySCF's layouts. `data` is an array, a path or a
    store, or None for `plan`. A Packed is an operand, or the `out` of an einsum.
    """

    _einsum: ClassVar[Callable[..., Any]]  # set by its module, which imports this one

    def __init__(self, data: Any, shape: Sequence[int], axes: Any) -> None:
        if isinstance(data, Symmetric | Packed):
            raise TypeError(f"data is {data!r}, but must be an array, a path or a store.")
        is_named = data is None or isinstance(data, str | os.PathLike)
        data = data if is_named or hasattr(data, "shape") else np.asarray(data)
        wanted = self._declare(data, shape, axes)
        if not is_named and tuple(data.shape) != wanted:
            raise ValueError(
                f"a tensor of shape {self.shape} that is packed by {self.axes!r} needs data of "
                f"shape {wanted}, not {tuple(data.shape)}."
            )

    def dense(self, **keywords: Any) -> Any:
        """All the elements, as an array of the data's library. The keywords are einsum's."""
        return Packed._einsum("...->...", self, **keywords)


def innermost(operand: Any) -> Any:
    """The array, path or store that holds an operand's elements."""
    return innermost(operand.data) if isinstance(operand, Structured) else operand
