"""An einsum with one letter for every axis, from which its gradients and batched forms follow."""

import dataclasses
import functools
import itertools
import os
import string
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from einfold import _core
from einfold._options import as_text, to_core
from einfold._paths import described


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


@functools.lru_cache(maxsize=256)
def _in_core(
    text: str, path: tuple[tuple[int, ...], ...], sliced: tuple[str, ...], options: Any
) -> tuple[_core.Subscripts, _core.Options]:
    subscripts = _core.Subscripts(text)
    subscripts.path, subscripts.sliced = [list(step) for step in path], list(sliced)
    return subscripts, to_core(dict(options))


@dataclasses.dataclass(frozen=True)
class Terms:
    """An axis of extent 1 that broadcasts has a letter of its own, and so is summed."""

    inputs: tuple[str, ...]
    output: str
    path: tuple[tuple[int, ...], ...] = ()
    sliced: tuple[str, ...] = ()
    options: tuple[tuple[str, str], ...] = ()
    plan: Any = dataclasses.field(default=None, compare=False, repr=False)  # a Plan that runs it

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

    def in_core(self) -> tuple[_core.Subscripts, _core.Options]:
        return _in_core(str(self), self.path, self.sliced, self.options)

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

    def batched(self, axes: Sequence[int | None]) -> "Terms":
        """With one more axis in some operands, which comes first in the result."""
        used = set("".join(self.inputs))
        new = next(letter for letter in _letters() if letter not in used)
        inputs = tuple(
            term if axis is None else term[:axis] + new + term[axis:]
            for term, axis in zip(self.inputs, axes, strict=True)
        )
        return dataclasses.replace(self, inputs=inputs, output=new + self.output, plan=None)
