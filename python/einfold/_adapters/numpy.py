"""NumPy's arrays, and the operands whose results are NumPy's: files, stores and sparse arrays."""

import os
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from einfold._adapters.base import FlaggedAdapter
from einfold._foreign import check_plain
from einfold._stores import Store, operand_store, output_store


class _NumPy(FlaggedAdapter):
    def prepare(self, array: Any) -> Any:
        if type(array) is not np.ndarray:
            check_plain(array)
            array = np.asarray(array)
        dtype = array.dtype
        if dtype.kind not in "fciub" or dtype.char in "gG":
            raise TypeError(
                f"the element type {dtype} is not supported. "
                "Use bool, integers, or real or complex floats up to double precision."
            )
        between_elements = dtype.kind == "c" and any(s % dtype.itemsize for s in array.strides)
        if between_elements or not (dtype.isnative and array.flags.aligned):
            return array.astype(dtype.newbyteorder("="))
        return array

    def export(self, array: Any) -> object:
        return array

    def copy_back(self, prepared: Any, out: Any) -> None:
        if prepared.base is not None:  # of a subclass, prepare() makes only a view
            return
        if not np.can_cast(prepared.dtype, out.dtype):
            with np.errstate(all="ignore"):
                cast = (prepared if out.dtype.kind == "c" else prepared.real).astype(out.dtype)
            if not np.array_equal(cast, prepared, equal_nan=True):
                raise TypeError(
                    f"cannot cast the result {prepared} from {prepared.dtype} to {out.dtype} under "
                    "the casting rule 'safe'. To allow it, use the rule 'unsafe'."
                )
            prepared = cast
        out[...] = prepared

    def layouts(self, arrays: Sequence[Any]) -> tuple[Hashable, ...]:
        layouts = [
            (x.shape, x.strides, x.dtype, x.flags.aligned) if type(x) is np.ndarray else None
            for x in arrays
        ]
        return tuple(layouts)

    def export_plain(self, arrays: Sequence[Any]) -> Sequence[object] | None:
        for array in arrays:
            if type(array) is not np.ndarray:
                return None
        return arrays

    def plain_result(self, shape: tuple[int, ...], dtype: str, like: Any) -> tuple[Any, Any, int]:
        result = np.empty(shape, dtype)
        return result, result, 0

    def gpu(self, array: Any) -> int | None:
        return None

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        return np.empty(shape, dtype)

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)

    def finish(self, result: Any) -> Any:
        return result if result.ndim else result[()]


class _File(_NumPy):
    def prepare(self, array: Any) -> Any:
        return array

    def export(self, array: Any) -> object:
        path = os.fsencode(array)
        if not path:
            raise ValueError("a file's path is empty.")
        return path

    def is_contiguous(self, array: Any, order: str) -> bool:
        return False

    def is_writable(self, array: Any) -> bool:
        return True


class _Store(_File):
    """Whatever else can be indexed. An operand may still turn out to be for numpy.asarray."""

    def prepare(self, array: Any) -> Any:
        found = operand_store(array)
        return self._checked(found) if isinstance(found, Store) else NUMPY.prepare(found)

    def prepare_out(self, array: Any) -> Any:
        return self._checked(output_store(array))

    @staticmethod
    def _checked(store: Store) -> Store:
        NUMPY.prepare(np.empty(0, store.dtype))
        return store

    def export(self, array: Any) -> object:
        return array.export() if isinstance(array, Store) else array

    def copy_back(self, prepared: Any, out: Any) -> None:
        """The core has written into it."""

    def is_writable(self, array: Any) -> bool:
        return hasattr(array, "__setitem__")


class _Sparse(_File):
    """SciPy's and pydata's."""

    def export(self, array: Any) -> object:
        return NUMPY.export_sparse(array)


NUMPY = _NumPy()
FILE = _File()
STORE = _Store()
SPARSE = _Sparse()
