"""An einsum with one letter for every axis, from which its gradients and batched forms follow."""

import dataclasses
import itertools
import os
import string
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from einfold import _core
from einfold._options import as_text
from einfold._paths import described

# Options that hold for one contraction only, and so not for its gradients.
_FORWARD_ONLY = ("dtype", "casting", "checkpoint", "max_intermediate")


def _letters() -> Iterator[str]:
    return itertools.chain(string.ascii_letters, map(chr, itertools.count(0x10000)))


def _with_ellipsis(term: Sequence[int], rank: int) -> list[Hashable]:
    """The axes under an ellipsis are labelled by their distance from its end."""
    if _core.ELLIPSIS not in term:
        return list(term)
    at = term.index(_core.ELLIPSIS)
    return [*term[:at], *((-n,) for n in range(rank - len(term) + 1, 0, -1)), *term[at + 1 :]]


def _names(subscripts: _core.Subscripts, label: Hashable) -> set[str]:
    """What a label may be called among those to slice."""
    if not isinstance(label, int):
        return set()
    if subscripts.names:
        return {subscripts.names[label]}
    return {str(label), chr(label)} if ord("A") <= label < 0x110000 else {str(label)}


@dataclasses.dataclass(frozen=True)
class Terms:
    """An axis of extent 1 that broadcasts has a letter of its own, and so is summed."""

    inputs: tuple[str, ...]
    output: str
    path: tuple[tuple[int, ...], ...] = ()
    sliced: tuple[str, ...] = ()
    options: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def of(
        subscripts: _core.Subscripts, shapes: Sequence[Sequence[int]], values: Mapping[str, Any]
    ) -> "Terms":
        for name in ("slices", "strip_exponent"):
            if values.get(name) not in (None, False):
                raise TypeError(f"{name} cannot be used on arrays that torch or JAX is tracing.")
        values = {name: value for name, value in values.items() if name != "overwrite"}
        operands = _core.Operands([described(shape, "float64") for shape in shapes])
        rank = len(_core.describe_result(subscripts, operands, _core.Options())[0])
        given = subscripts.inputs
        inputs = [_with_ellipsis(t, len(shape)) for t, shape in zip(given, shapes, strict=True)]
        output = subscripts.output
        if output is None:
            named = sorted(label for term in given for label in term if label != _core.ELLIPSIS)
            once = [label for label, uses in itertools.groupby(named) if len(list(uses)) == 1]
            output = [_core.ELLIPSIS, *once]
        axes = [list(zip(t, shape, strict=True)) for t, shape in zip(inputs, shapes, strict=True)]
        wide = {label for term in axes for label, extent in term if extent != 1}
        unused = _letters()
        letter: dict[Hashable, str] = defaultdict(unused.__next__)
        return Terms(
            tuple(
                "".join(next(unused) if n == 1 and x in wide else letter[x] for x, n in term)
                for term in axes
            ),
            "".join(letter[label] for label in _with_ellipsis(output, rank)),
            tuple(map(tuple, subscripts.path)),
            tuple(letter[x] for n in subscripts.sliced for x in wide if n in _names(subscripts, x)),
            tuple((name, os.fsdecode(as_text(name, value))) for name, value in values.items()),
        )

    def __str__(self) -> str:
        return f"{','.join(self.inputs)}->{self.output}"

    def result_shape(self, shapes: Iterable[Sequence[int]]) -> tuple[int, ...]:
        pairs = zip(self.inputs, shapes, strict=True)
        extents = {x: n for term, shape in pairs for x, n in zip(term, shape, strict=True)}
        return tuple(extents[letter] for letter in self.output)

    def keywords(self) -> dict[str, Any]:
        """The options, path and slices as keywords of einsum."""
        keywords: dict[str, Any] = dict(self.options)
        if self.path or self.sliced:
            keywords["optimize"] = {"path": self.path, "slicing": self.sliced}
        return keywords

    def order_after_fortran(self, shapes: Sequence[Sequence[int]]) -> list[int]:
        """NumPy's order "K" for operands in Fortran order: the result's axes, the slowest first.

        From C order, an axis passes those that it precedes in every operand that has both.
        """
        pairs = zip(self.inputs, shapes, strict=True)
        terms = [[x for x, n in zip(term, shape, strict=True) if n != 1] for term, shape in pairs]
        summed = sorted(set("".join(self.inputs)) - set(self.output))
        fastest_first: list[str] = []
        for x in reversed([*self.output, *summed]):
            place = len(fastest_first)
            for at, y in reversed(list(enumerate(fastest_first))):
                precedes = [t.index(x) < t.index(y) for t in terms if x in t and y in t]
                if not all(precedes):
                    break
                place = at if precedes else place
            fastest_first.insert(place, x)
        return [self.output.index(x) for x in reversed(fastest_first) if x in self.output]

    def transposed(self, number: int) -> "Terms":
        """The einsum for that operand's gradient, before `spread`. It is given the result's."""
        inputs = (*self.inputs[:number], self.output, *self.inputs[number + 1 :])
        present = set("".join(inputs))
        output = "".join(
            letter for letter in dict.fromkeys(self.inputs[number]) if letter in present
        )
        options = tuple(option for option in self.options if option[0] not in _FORWARD_ONLY)
        return Terms(inputs, output, options=(*options, ("casting", "unsafe")))

    def batched(self, axes: Sequence[int | None]) -> "Terms":
        """With one more axis in some operands, which comes first in the result."""
        used = set("".join(self.inputs))
        new = next(letter for letter in _letters() if letter not in used)
        inputs = tuple(
            term if axis is None else term[:axis] + new + term[axis:]
            for term, axis in zip(self.inputs, axes, strict=True)
        )
        return dataclasses.replace(self, inputs=inputs, output=new + self.output)


def spread(
    library: Any,
    arange: Callable[[int], Any],
    array: Any,
    own: str,
    term: str,
    shape: Sequence[int],
) -> Any:
    """From the letters `own` to `term`: constant along new ones, and 0 off any diagonal."""
    if own == term:
        return array

    def along(axes: Sequence[int], values: Any) -> Any:
        return values.reshape([n if axis in axes else 1 for axis, n in enumerate(shape)])

    array = along([term.index(letter) for letter in own], array)
    for axis, letter in enumerate(term):
        if (first := term.index(letter)) != axis:
            positions = arange(shape[axis])
            array = library.where(along([first], positions) == along([axis], positions), array, 0)
    return library.broadcast_to(array, shape)
