"""JAX's arrays that have values. A call on sharded ones is left to XLA, if that can make it."""

import sys
from typing import Any

import numpy as np

from einfold._adapters.base import Adapter
from einfold._errors import TracedError
from einfold._foreign import check_plain


class _ShardedArray:
    """A store that reads each box from the shards which have it."""

    def __init__(self, array: Any) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self._shards = [shard for shard in array.addressable_shards if shard.replica_id == 0]

    def __getitem__(self, box: tuple[slice, ...]) -> Any:
        found = np.empty([part.stop - part.start for part in box], self.dtype)
        for shard in self._shards:
            source, target = [], []
            for part, own, extent in zip(box, shard.index, self.shape, strict=True):
                begin, end, _ = own.indices(extent)
                start, stop = max(part.start, begin), min(part.stop, end)
                source.append(slice(start - begin, stop - begin))
                target.append(slice(start - part.start, stop - part.start))
            if all(part.start < part.stop for part in source):
                found[tuple(target)] = shard.data[tuple(source)]
        return found


class _Jax(Adapter):
    def store_if_sharded(self, operand: Any) -> Any:
        """For a call that XLA cannot make, since it has `out` or an operand that is no array."""
        jax = sys.modules["jax"]
        has_values = isinstance(operand, jax.Array) and not isinstance(operand, jax.core.Tracer)
        is_sharded = has_values and len(operand.devices()) > 1 and operand.is_fully_addressable
        return _ShardedArray(operand) if is_sharded else operand

    def prepare(self, array: Any) -> Any:
        if isinstance(array, sys.modules["jax"].core.Tracer):
            raise TracedError(
                "this needs values, so call it outside jax.jit, grad and vmap.",
                "jax",
            )
        check_plain(array)
        if (count := len(array.devices())) > 1:
            raise TracedError(
                f"a JAX array is sharded over {count} devices, which this does not support. Gather "
                "it with numpy.asarray(x) or jax.device_put(x, device).",
                "jax",
            )
        return array.block_until_ready()

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        # A new array that nothing else has seen yet, so it can still be written.
        jax = sys.modules["jax"]
        dtype = jax.dtypes.canonicalize_dtype(jax.numpy.dtype(dtype))
        with jax.default_device(like.device):
            zeros = jax.numpy.zeros(shape, dtype)
        return jax.device_put(zeros, like.device).block_until_ready()

    def is_writable(self, array: Any) -> bool:
        return False


JAX = _Jax()
