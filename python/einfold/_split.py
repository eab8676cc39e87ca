"""The subscripts of a decomposition, and the matrices that tensors are viewed as."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Labels = list[str]


@dataclass(frozen=True)
class Split:
    """`inputs->left,right`, where the two results have only the new label in common."""

    inputs: list[Labels]
    left: Labels
    right: Labels
    new: str

    @classmethod
    def parse(cls, subscripts: str) -> "Split":
        if not isinstance(subscripts, str):
            raise TypeError("the subscripts come first, as a string such as 'ijk->ix,xjk'.")
        sides = [side.split(",") for side in "".join(subscripts.split()).split("->")]
        if len(sides) != 2 or len(sides[1]) != 2 or set(".->") & set("".join(sides[0] + sides[1])):
            raise ValueError(
                f"the subscripts {subscripts!r} must have two results and no ellipsis, "
                "as in 'ijk->ix,xjk'."
            )
        left, right = sides[1]
        shared = [label for label in left if label in right]
        if len(shared) != 1:
            raise ValueError(
                f"the results {left!r} and {right!r} have {len(shared)} labels in common, "
                "but must have exactly one: the new label between them."
            )
        for term in sides[1]:
            for label in term:
                if term.count(label) > 1:
                    raise ValueError(f"the result {term!r} has the label {label!r} twice.")
                if label != shared[0] and label not in "".join(sides[0]):
                    raise ValueError(f"the result {term!r} has {label!r}, which no operand has.")
        return cls([list(term) for term in sides[0]], list(left), list(right), shared[0])

    def require_rearrangement(self) -> None:
        kept = [label for label in self.left + self.right if label != self.new]
        if len(self.inputs) != 1 or sorted(self.inputs[0]) != sorted(kept):
            raise ValueError(
                f"decompose takes one operand, whose labels must be {''.join(kept)!r} in some "
                "order. To contract or sum first, use contract_decompose."
            )

    def extents(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        if len(shapes) != len(self.inputs):
            raise ValueError(f"the subscripts name {len(self.inputs)} operands, not {len(shapes)}.")
        extents: dict[str, int] = {}
        for number, (term, shape) in enumerate(zip(self.inputs, shapes, strict=True)):
            if len(term) != len(shape):
                raise ValueError(
                    f"operand {number} has {len(shape)} dimensions, but {len(term)} labels."
                )
            for label, extent in zip(term, shape, strict=True):
                known = extents.get(label, 1)
                if known != 1 and extent not in (1, known):
                    raise ValueError(
                        f"label {label!r} has extent {extent} in operand {number}, "
                        f"against {known} before."
                    )
                extents[label] = extent if known == 1 else known
        return extents


def volume(labels: Labels, extents: Mapping[str, int]) -> int:
    return math.prod(extents[label] for label in labels)


def rearranged(array: Any, labels: Labels, wanted: Labels) -> Any:
    """A view."""
    order = tuple(labels.index(label) for label in wanted)
    return array.permute(order) if hasattr(array, "permute") else array.transpose(order)
