"""JAX's arrays that have their values on one device."""

import sys
from typing import Any

from einfold._adapters.base import Adapter
from einfold._errors import TracedError
from einfold._foreign import check_plain


class _Jax(Adapter):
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
