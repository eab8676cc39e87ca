"""What a decomposition has kept."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class DecomposeInfo:
    """The new label's extent before and after truncation, and the share of the squared singular
    values that was dropped. `info["full_extent"]` works too."""

    full_extent: int
    reduced_extent: int
    discarded_weight: float

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]
