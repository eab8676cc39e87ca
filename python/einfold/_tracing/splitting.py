"""`decompose` as a sequence of operations that torch and JAX can trace.

It follows src/decompose, and has its results up to rounding and the choice of vectors.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from einfold._decompose import FIELDS, split
from einfold._options import merged, to_core
from einfold._report import latest
from einfold._tracing.step import Framework, Pairs, Step, as_pairs

_POWERS = {None: (0, 0), "U": (1, 0), "V": (0, 1), "UV": (0.5, 0.5)}
_CUTOFFS = ("abs_cutoff", "rel_cutoff", "discarded_weight_cutoff")
_FIRST_NEW_LABEL = 0xF0000  # of Unicode's private plane


class Splitting(NamedTuple):
    """A call of `decompose` or `contract_decompose`."""

    subscripts: str
    contracts: bool
    fields: Pairs
    options: Pairs

    @staticmethod
    def of(
        subscripts: str, ranks: Sequence[int], keywords: Mapping[str, Any], contracts: bool
    ) -> "Splitting":
        """The core checks the call, on operands of one element."""
        given = {name: value for name, value in keywords.items() if value is not None}
        fields = {
            name: convert(given.pop(name)) for name, convert in FIELDS.items() if name in given
        }
        to_core(options := merged(given))
        report = getattr(latest, "report", None)
        ones = [np.ones((1,) * rank) for rank in ranks]
        split(subscripts, ones, fields | {"devices": "cpu", "comm": "none"}, contracts)
        latest.report = report
        text = "".join(subscripts.split())
        return Splitting(text, contracts, tuple(fields.items()), as_pairs(options))

    def get(self, field: str) -> Any:
        return dict(self.fields).get(field)

    @property
    def new_axis(self) -> int:
        """Of the first result."""
        left, right = self.subscripts.partition("->")[2].split(",")
        return next(axis for axis, label in enumerate(left) if label in right)

    @property
    def is_qr(self) -> bool:
        method = self.get("method")
        return method == "qr" if method else not any(value for _, value in self.fields)


class Factors(NamedTuple):
    arrays: list[Any]  # q and r; u, s and v; or with a partition only u and v
    full_extent: int
    discarded_weight: Any


@dataclasses.dataclass
class _Operand:
    array: Any
    labels: str


class _Basis(NamedTuple):
    """An operand whose own labels on one side outweigh its others, which its QR can shrink."""

    operand: _Operand
    side: int
    own: str
    link: str


def truncated(step: Step, operands: Sequence[Any]) -> list[Any]:
    """The step "truncate", of a matrix and its SVD: U S^p, S and S^q V^H, of `count` values."""
    _, u, s, vh = operands
    (p, q), count = step.get("powers"), step.get("count")
    kept = s[..., :count]
    # Each is a new array, also where the power is 0.
    left, right = (
        u[..., :count] * kept[..., None, :] ** p,
        vh[..., :count, :] * kept[..., None] ** q,
    )
    return [left, kept * 1, right]


class _Network:
    """The operands, and the labels of the matrix's rows and of its columns."""

    def __init__(self, how: Splitting, arrays: Sequence[Any]) -> None:
        inputs, results = (side.split(",") for side in how.subscripts.split("->"))
        # The new label may have the name of one that is contracted.
        shared, self.bond = results[0][how.new_axis], chr(_FIRST_NEW_LABEL)
        self.results = [term.replace(shared, self.bond) for term in results]
        self.operands = [_Operand(*pair) for pair in zip(arrays, inputs, strict=True)]
        self.extents: dict[str, Any] = {}
        for operand in self.operands:
            for label, extent in zip(operand.labels, operand.array.shape, strict=True):
                if self.extents.get(label, 1) == 1:
                    self.extents[label] = extent
        self.sides = ["".join(x for x in self.extents if x in term) for term in self.results]

    def volume(self, labels: str) -> Any:
        return math.prod(self.extents[label] for label in labels)

    def bases(self) -> list[_Basis]:
        bases = []
        for number, operand in enumerate(self.operands if len(self.operands) > 1 else ()):
            term, shape = operand.labels, dict(zip(operand.labels, operand.array.shape))  # noqa: B905
            alone = [x for x in term if sum(x in other.labels for other in self.operands) == 1]
            for side in (0, 1) if len(shape) == len(term) else ():
                own = "".join(label for label in alone if label in self.sides[side])
                others = math.prod(shape[label] for label in term if label not in own)
                if 0 < others < self.volume(own):
                    link = chr(_FIRST_NEW_LABEL + 1 + number)
                    self.extents[link] = others
                    bases.append(_Basis(operand, side, own, link))
                    break
        return bases

    def sides_with(self, bases: Sequence[_Basis]) -> list[str]:
        sides = list(self.sides)
        for _, side, own, link in bases:
            sides[side] = "".join(label for label in sides[side] if label not in own) + link
        return sides


class _Splitter(_Network):
    def __init__(self, framework: Framework, how: Splitting, arrays: Sequence[Any]) -> None:
        super().__init__(how, arrays)
        self.framework, self.how = framework, how

    def joined(self, operands: Sequence[_Operand], labels: str) -> Any:
        if len(operands) == 1 and sorted(operands[0].labels) == sorted(labels):
            axes = tuple(map(operands[0].labels.index, labels))
            return self.framework.xp.moveaxis(operands[0].array, axes, tuple(range(len(axes))))
        subscripts = f"{','.join(operand.labels for operand in operands)}->{labels}"
        return self.framework.einsum(subscripts, [x.array for x in operands], self.how.options)

    def matrix(self, operands: Sequence[_Operand], rows: str, columns: str) -> Any:
        array = self.joined(operands, rows + columns)
        return array.reshape(
            math.prod(array.shape[: len(rows)]), math.prod(array.shape[len(rows) :])
        )

    def unfolded(self, matrix: Any, labels: str) -> _Operand:
        return _Operand(matrix.reshape([self.extents[label] for label in labels]), labels)

    def factor(self, name: str, matrix: Any, **keywords: Any) -> list[Any]:
        # The options of a search are for the contraction, and a factorization would warn of them.
        searching = ("search_seconds", "search_trials", "seed", "max_intermediate", "precision")
        options = tuple(option for option in self.how.options if option[0] not in searching)
        return self.framework.factorize(Step(name, tuple(keywords.items()), options), [matrix])

    def result(self, side: int, factor: Any, labels: str, *bases: _Operand) -> Any:
        own = self.unfolded(factor, self.bond + labels if side else labels + self.bond)
        return self.joined([own, *bases], self.results[side])

    def qr(self) -> Factors:
        bases = self.bases()
        sides = self.sides_with(bases)
        qs: tuple[list[_Operand], list[_Operand]] = [], []
        for operand, side, own, link in bases:
            rest = "".join(label for label in operand.labels if label not in own)
            shape = [operand.array.shape[operand.labels.index(label)] for label in rest]
            q, r = self.factor("qr", self.matrix([operand], own, rest))
            qs[side].append(self.unfolded(q, own + link))
            operand.array, operand.labels = r.reshape(r.shape[0], *shape), link + rest
        factors = self.factor("qr", self.matrix(self.operands, *sides))
        self.extents[self.bond] = extent = factors[0].shape[1]
        return Factors([self.result(n, factors[n], sides[n], *qs[n]) for n in (0, 1)], extent, 0.0)

    def truncation(self, s: Any) -> tuple[Any, Any]:
        """How many of the values are kept, and the share of their squares that is not."""
        xp, full, most = self.framework.xp, s.shape[0], self.how.get("max_extent")
        count = full if most is None or most >= full else most
        if full == 0:
            return 0, 0.0
        squares = (s / xp.where(s[0] > 0, s[0], 1)) ** 2
        weights = xp.flip(xp.cumsum(xp.flip(squares, (0,)), 0), (0,))  # what a cut there discards
        weights = weights / xp.where(s[0] > 0, weights[0], 1)
        absolute, relative, weight = (self.how.get(name) or 0 for name in _CUTOFFS)
        if absolute or relative or weight:
            passes = (s >= absolute) & (s >= relative * s[0]) & (weights >= weight) & (s[0] > 0)
            count = self.framework.count(xp.clip(passes[:count].sum(), 1, None), count)
        return count, xp.where(self.framework.arange(full, s) == count, weights, 0).sum()

    def svd(self) -> Factors:
        """Nothing is shrunk, since the QR of an operand of low rank has no derivative."""
        xp, how = self.framework.xp, self.how
        full = full_extent(how, [operand.array for operand in self.operands])
        matrix = self.matrix(self.operands, *self.sides)
        u, s, vh = self.factor("svd", matrix, full_matrices=False)
        count, discarded = self.truncation(self.framework.detached(s)[:full])
        p, q = powers = _POWERS[how.get("partition")]
        step = Step("truncate", (("count", count), ("powers", powers)), how.options)
        left, s, right = self.framework.factorize(step, [matrix, u, s, vh])
        if (kind := how.get("normalization")) and full:
            largest = xp.where(s[0] > 0, self.framework.detached(s)[0], 1)
            order = {"L1": 1, "L2": 2}.get(kind)
            total = ((s / largest) ** order).sum() if order else s[0] / largest
            norm = largest * xp.where(s[0] > 0, total, 1) ** (1 / (order or 1))
            left, s, right = left / norm**p, s / norm, right / norm**q
        self.extents[self.bond] = count
        left, right = self.result(0, left, self.sides[0]), self.result(1, right, self.sides[1])
        return Factors([left, right] if p or q else [left, s, right], full, discarded)


def full_extent(how: Splitting, operands: Sequence[Any]) -> Any:
    """The new label's extent before any truncation."""
    network = _Network(how, operands)
    return min(map(network.volume, network.sides_with(network.bases())))


def factors_of(framework: Framework, how: Splitting, operands: Sequence[Any]) -> Factors:
    """The method "randomized" is exact here: a gradient needs the part that is discarded."""
    splitter = _Splitter(framework, how, operands)
    return splitter.qr() if how.is_qr else splitter.svd()
