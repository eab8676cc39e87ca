"""MPI ranks, and the blocks of tensors that each holds."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from einfold import _core
from einfold._adapters import ADAPTER_OF_TYPE
from einfold._blocks import Block, slices_of
from einfold._collective import collectively
from einfold._einsum import einsum
from einfold._foreign import check_plain
from einfold._options import dtype_name, merged, to_core


class Ranks:
    """The ranks of an mpi4py communicator, or with "world" all of the job, even without mpi4py.

    Outside an MPI job the world is this process alone. A communicator's first use is collective.
    """

    def __init__(self, comm: Any = "world") -> None:
        self._core = _core.Ranks(to_core({"comm": comm}))
        self.rank = self._core.rank()
        self.size = self._core.size()

    def block(self, shape: Sequence[int]) -> tuple[slice, ...]:
        """The index of this rank's block, when a tensor of that shape is cut into even ones."""
        extents, origin = self._core.block_of(_extents(shape))
        return slices_of(origin, extents)

    def __repr__(self) -> str:
        return f"<einfold.Ranks: rank {self.rank} of {self.size}>"


class Shard(Block):
    """This rank's block of a tensor that no rank holds whole. `local` is used as it is.

    `Shard(local, axis=0)` is collective: the blocks follow each other along that axis, in the order
    of the ranks. `Shard(local, shape=..., origin=...)` places any box; together the ranks must hold
    each element once. A call that has a Shard and no `comm` takes the Shard's, which by default is
    that of the options in force, or else "world".
    """

    def __init__(
        self,
        local: Any,
        axis: int | None = None,
        *,
        shape: Sequence[int] | None = None,
        origin: Sequence[int] | None = None,
        comm: Any = None,
    ) -> None:
        check_plain(local)
        self.local = local if hasattr(local, "shape") else np.asarray(local)
        self.comm = merged({"comm": comm}).get("comm", "world")
        if shape is None and origin is None:
            shape, origin = collectively(self.comm, lambda: self._stacked(axis or 0))
        elif shape is None or origin is None or axis is not None:
            raise TypeError("a Shard takes either an axis, or both a shape and an origin.")
        self.shape = tuple(_extents(shape))
        self.origin = tuple(_extents(origin))
        if not self.shape:
            raise ValueError("a scalar has no blocks. Pass it as it is, on every rank.")

    def _stacked(self, axis: int) -> tuple[list[int], list[int]]:
        return Ranks(self.comm)._core.stack(_extents(self.local.shape), operator.index(axis))

    @property
    def dtype(self) -> Any:
        return self.local.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def index(self) -> tuple[slice, ...]:
        """Where `local` is in the whole: `whole[shard.index]`."""
        return slices_of(self.origin, self.local.shape)

    def gather(self, **keywords: Any) -> Any:
        """Collective: the whole tensor, on every rank. The keywords are options."""

        def whole() -> Any:
            adapter = ADAPTER_OF_TYPE[type(self.local)]
            made = adapter.empty(self.shape, dtype_name(self.dtype), self.local)
            return self._copy_to(made, keywords)

        return collectively(self.comm, whole)

    def save(self, file: str | os.PathLike[str], **keywords: Any) -> None:
        """Collective: each rank writes its block into one .npy file."""
        self._copy_to(file, keywords)

    def _copy_to(self, out: Any, keywords: Mapping[str, Any]) -> Any:
        given = {"strip_exponent": False, **keywords}  # whatever the options in force
        return einsum("...->...", self, out=out, comm=self.comm, **given)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a Shard is one rank's block. Use its `local`, or gather() on every rank.")

    def __repr__(self) -> str:
        block = ", ".join(f"{part.start}:{part.stop}" for part in self.index)
        return f"<einfold.Shard [{block}] of {self.dtype} of shape {self.shape}>"


def _extents(shape: Sequence[int]) -> list[int]:
    return [operator.index(extent) for extent in shape]
