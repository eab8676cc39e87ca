"""What the lower layers know of a Shard, whose own methods are built on einsum."""

import copy
from collections.abc import Sequence
from typing import Any


class Block:
    """The array `local` lies at `origin` in a tensor of that `shape`, which `comm` holds."""

    local: Any
    shape: tuple[int, ...]
    origin: tuple[int, ...]
    comm: Any

    def _replace(self, local: Any, shape: Sequence[int], origin: Sequence[int]) -> "Block":
        block = copy.copy(self)
        block.local, block.shape, block.origin = local, tuple(shape), tuple(origin)
        return block


class BlockShape(tuple[int, ...]):
    """The shape of a result that is a block. The core makes these."""

    whole: Sequence[int]
    origin: Sequence[int]


def slices_of(origin: Sequence[int], extents: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + n) for start, n in zip(origin, extents, strict=True))
