"""Which singular values a decomposition keeps, and where they go."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

_NORM_ORDERS = {"L1": 1, "L2": 2, "LInf": np.inf}

# The power of the singular values that the left factor takes, and the right one.
_POWERS = {None: (0, 0), "U": (1, 0), "V": (0, 1), "UV": (0.5, 0.5)}


@dataclass(frozen=True)
class DecomposeInfo:
    """The new label's extent before and after truncation, and the share of the squared singular
    values that was dropped. `info["full_extent"]` works too."""

    full_extent: int
    reduced_extent: int
    discarded_weight: float

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


@dataclass(frozen=True)
class Truncation:
    max_extent: int | None = None
    abs_cutoff: float | None = None
    rel_cutoff: float | None = None
    discarded_weight_cutoff: float | None = None
    partition: str | None = None
    normalization: str | None = None

    def __post_init__(self) -> None:
        if self.max_extent is not None and operator.index(self.max_extent) < 1:
            raise ValueError(f"max_extent is {self.max_extent}, but must be at least 1.")
        for name in ("abs_cutoff", "rel_cutoff", "discarded_weight_cutoff"):
            if not (cutoff := getattr(self, name) or 0) >= 0:
                raise ValueError(f"{name} is {cutoff}, but must be 0 or more.")
        if self.partition not in _POWERS:
            raise ValueError(f"partition is {self.partition!r}, but must be 'U', 'V' or 'UV'.")
        if self.normalization not in (None, *_NORM_ORDERS):
            raise ValueError(
                f"normalization is {self.normalization!r}, but must be 'L1', 'L2' or 'LInf'."
            )

    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value]

    def apply(
        self, u: Any, s: Any, vh: Any, full_extent: int, norm: float | None = None
    ) -> tuple[Any, Any, Any, DecomposeInfo]:
        """If `s` has only the leading values, `norm` is the 2-norm of them all."""
        values = np.array(s.tolist(), np.float64)
        if not values.any():
            kept, discarded = min(len(values), self._most_zeros(len(values))), 0.0
        else:
            relative = values / values[0]  # whose squares cannot overflow
            found = float(relative @ relative)
            unseen = 0 if norm is None else max((norm / values[0]) ** 2 - found, 0)
            tails = np.append(np.cumsum(relative[::-1] ** 2)[::-1], 0)
            weights = (tails + unseen) / (found + unseen)
            kept = self._extent(values, weights)
            discarded = float(weights[kept])
            if self.normalization:
                size = np.linalg.norm(relative[:kept], _NORM_ORDERS[self.normalization])
                s = s / float(values[0]) / float(size)
        s = s[:kept]
        left, right = _POWERS[self.partition]
        # A product is also a copy, which lets go of the columns that are dropped.
        if left or kept < len(values):
            u = u[:, :kept] * s**left
        if right or kept < len(values):
            vh = s[:, None] ** right * vh[:kept]
        return u, None if self.partition else s, vh, DecomposeInfo(full_extent, kept, discarded)

    def _most_zeros(self, count: int) -> int:
        cuts = self.abs_cutoff or self.rel_cutoff or self.discarded_weight_cutoff
        return 1 if cuts else self.max_extent or count

    def _extent(self, values: Any, weights: Any) -> int:
        """`weights[k]` is what keeping k values discards."""
        least_value = max(self.abs_cutoff or 0, (self.rel_cutoff or 0) * values[0])
        limits = [self.max_extent or len(values), int(np.sum(values >= least_value))]
        if self.discarded_weight_cutoff:
            limits.append(int(np.sum(weights >= self.discarded_weight_cutoff)))
        return max(min(limits), 1)
