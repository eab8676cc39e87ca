"""The two ways to write an einsum's arguments."""

import operator
from collections.abc import Sequence
from typing import Any

from einfold import _core

_LARGEST_LABEL = 2**62


def _integer_label(label: Any) -> int:
    number = operator.index(label)
    if abs(number) > _LARGEST_LABEL:
        raise ValueError(f"the label {number} is out of range.")
    return number


def _from_lists(lists: list[Any], has_output: bool) -> _core.Subscripts:
    try:
        terms = [list(labels) for labels in lists]
    except TypeError:
        raise TypeError(
            "einsum takes a string of subscripts first, or a list of labels after each operand."
        ) from None
    labels = {label for term in terms for label in term if label is not Ellipsis}
    names: list[Any] = []
    if all(hasattr(label, "__index__") for label in labels):
        numbers = {label: _integer_label(label) for label in labels}
    else:
        if any(isinstance(label, float) for label in labels):
            raise TypeError("a label is a float. Use integers, strings or Ellipsis.")
        try:
            names = sorted(labels)
        except TypeError:
            if not has_output:
                raise TypeError("these labels have no order, so give the output's too.") from None
            names = sorted(labels, key=repr)
        numbers = {label: number for number, label in enumerate(names)}
    numbers[Ellipsis] = _core.ELLIPSIS
    numbered = [[numbers[label] for label in term] for term in terms]
    output = numbered.pop() if has_output else None
    subscripts = _core.Subscripts(numbered, output)
    subscripts.names = [str(name) for name in names]
    return subscripts


def from_text(text: str) -> _core.Subscripts:
    try:
        return _core.Subscripts(text)
    except TypeError:
        raise ValueError("the subscripts have a lone surrogate, which is no character.") from None


def check_numpy_range(arguments: Sequence[Any], subscripts: _core.Subscripts) -> None:
    """`optimize=False` asks for NumPy's plain einsum, whose integer labels stand for 52 letters."""
    if isinstance(arguments[0], str | bytes) or subscripts.names:
        return
    for label in (label for term in subscripts.inputs for label in term):
        if label != _core.ELLIPSIS and not 0 <= label < 52:
            raise ValueError(
                f"the label {label} is not from 0 to 51, as it must be in NumPy. "
                "For any labels, leave out optimize=False."
            )


def split_arguments(arguments: Sequence[Any]) -> tuple[_core.Subscripts, Sequence[Any]]:
    """The subscripts and the operands, from either `"ij,jk", a, b` or `a, [0, 1], b, [1, 2]`."""
    if len(arguments) < 2:
        raise ValueError("einsum needs subscripts and at least one operand.")
    first = arguments[0]
    if isinstance(first, str):
        return from_text(first), arguments[1:]
    if isinstance(first, bytes):
        return from_text(first.decode()), arguments[1:]
    has_output = len(arguments) % 2 == 1
    lists = [*arguments[1::2], *([arguments[-1]] if has_output else [])]
    return _from_lists(lists, has_output), arguments[:-1:2]
