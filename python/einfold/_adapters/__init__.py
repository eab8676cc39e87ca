"""An adapter for each array library, to export its arrays, make new ones and order work on a GPU.

No library is imported here: one that has made an array is already in sys.modules.
"""

import os
from typing import Any, ClassVar

from einfold._adapters.base import Adapter
from einfold._adapters.cupy import CUPY
from einfold._adapters.jax import JAX
from einfold._adapters.numpy import FILE, NUMPY, SPARSE, STORE
from einfold._adapters.torch import TORCH
from einfold._blocks import Block, BlockShape
from einfold._stores import Store
from einfold._structure import Structured

__all__ = ["FILE", "JAX", "NUMPY", "SHARDED", "SPARSE", "STORE", "TORCH"]
__all__ += ["ADAPTER_OF_TYPE", "Adapter", "exported"]

# Their objects look like stores, but are indexed by labels or in ways of their own.
_NO_STORES = {"pandas", "scipy", "sparse"}


class _Sharded(Adapter):
    """Shards, and the whole results of calls that have them. The local array's adapter acts."""

    @staticmethod
    def _inner(array: Any) -> tuple[Adapter, Any]:
        local = array.local if isinstance(array, Block) else array
        adapter = ADAPTER_OF_TYPE[type(local)]
        return NUMPY if adapter is STORE else adapter, local

    def prepare(self, array: Any) -> Any:
        adapter, local = self._inner(array)
        prepared = adapter.prepare(local)
        return array if prepared is local else array._replace(prepared, array.shape, array.origin)

    def copy_back(self, prepared: Any, out: Any) -> None:
        out.local[...] = prepared.local

    def export(self, array: Any) -> object:
        adapter, local = self._inner(array)
        handle = adapter.export(local)
        return [handle, array.shape, array.origin] if isinstance(array, Block) else handle

    def gpu(self, array: Any) -> int | None:
        adapter, local = self._inner(array)
        return adapter.gpu(local)

    def make_ready(self, array: Any) -> None:
        adapter, local = self._inner(array)
        adapter.make_ready(local)

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        adapter, local = self._inner(like)
        made = adapter.empty(tuple(shape), dtype, local)
        if not isinstance(shape, BlockShape):
            return made
        return like._replace(made, shape.whole, shape.origin)

    def is_writable(self, array: Any) -> bool:
        adapter, local = self._inner(array)
        return adapter.is_writable(local)

    def mark_written(self, array: Any) -> None:
        adapter, local = self._inner(array)
        adapter.mark_written(local)

    def finish(self, result: Any) -> Any:
        return result if isinstance(result, Block) else ADAPTER_OF_TYPE[type(result)].finish(result)


class _Structured(Adapter):
    """Symmetric, Packed and Conjugated. The data's adapter acts."""

    def prepare(self, array: Any) -> Any:
        if array.data is None:
            raise ValueError(f"{array!r} has no data, and serves only for a plan.")
        return array._with(ADAPTER_OF_TYPE[type(array.data)].prepare_operand(array.data))

    def prepare_out(self, array: Any) -> Any:
        return array._with(ADAPTER_OF_TYPE[type(array.data)].prepare_out(array.data))

    def export(self, array: Any) -> object:
        return array._export(ADAPTER_OF_TYPE[type(array.data)].export(array.data))

    def copy_back(self, prepared: Any, out: Any) -> None:
        ADAPTER_OF_TYPE[type(out.data)].copy_back(prepared.data, out.data)

    def gpu(self, array: Any) -> int | None:
        return ADAPTER_OF_TYPE[type(array.data)].gpu(array.data)

    def make_ready(self, array: Any) -> None:
        ADAPTER_OF_TYPE[type(array.data)].make_ready(array.data)

    def is_writable(self, array: Any) -> bool:
        """False, since no result may take an operand's place. For `out`, the data is asked."""
        return False

    def mark_written(self, array: Any) -> None:
        ADAPTER_OF_TYPE[type(array.data)].mark_written(array.data)


STRUCTURED = _Structured()
SHARDED = _Sharded()


class _ByType(dict[type, Adapter]):
    _BY_PACKAGE: ClassVar[dict[str, Adapter]] = {
        "numpy": NUMPY,
        "torch": TORCH,
        "cupy": CUPY,
        **dict.fromkeys(("jax", "jaxlib"), JAX),
    }

    def __missing__(self, kind: type) -> Adapter:
        packages = [base.__module__.partition(".")[0] for base in kind.__mro__]
        known = [self._BY_PACKAGE[name] for name in packages if name in self._BY_PACKAGE]
        if issubclass(kind, str | os.PathLike):
            adapter: Adapter = FILE
        elif issubclass(kind, Block):
            adapter = SHARDED
        elif issubclass(kind, Structured):
            adapter = STRUCTURED
        elif {"scipy", "sparse"} & {*packages} and hasattr(kind, "todense"):
            adapter = SPARSE
        elif "cupyx" in packages and hasattr(kind, "todense"):
            adapter = CUPY
        elif known:
            adapter = known[0]
        elif hasattr(kind, "__dlpack__"):
            adapter = Adapter()
        elif (
            packages[0] == "builtins"
            or _NO_STORES & {*packages}
            or hasattr(kind, "__array_interface__")
        ):
            adapter = NUMPY
        else:
            adapter = (
                STORE if hasattr(kind, "__getitem__") or hasattr(kind, "__setitem__") else NUMPY
            )
        self[kind] = adapter
        return adapter


ADAPTER_OF_TYPE = _ByType({Store: STORE})


def exported(array: Any) -> object:
    """What the core takes for the array, or for a copy if the core cannot use it as it is."""
    adapter = ADAPTER_OF_TYPE[type(array)]
    return adapter.export(adapter.prepare(array))
