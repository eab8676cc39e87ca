"""What einfold needs of an array library, and how any that speaks DLPack provides it."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from einfold._foreign import check_plain
from einfold._sparse import entries_of

_HOST_DLPACK_TYPES = (1, 3, 11)
_ROCM_DLPACK_TYPE = 10
LEGACY_DEFAULT_STREAM = 1


class Adapter:
    """Any library that speaks DLPack. Subclasses know more about theirs."""

    has_strides = False  # whether transposed() gives a view

    def prepare(self, array: Any) -> Any:
        """The array, or a copy if the core cannot use it as it is."""
        check_plain(array)
        return array

    def prepare_operand(self, array: Any) -> Any:
        """The same for an array that is only read."""
        return self.prepare(array)

    def prepare_out(self, array: Any) -> Any:
        """The same for an array that is written."""
        return self.prepare(array)

    def export(self, array: Any) -> object:
        """What the core takes for a prepared array. einfold's streams wait for the default one."""
        if self.gpu(array) is None:
            return array.__dlpack__()
        is_amd = array.__dlpack_device__()[0] == _ROCM_DLPACK_TYPE  # whose default stream is 0
        return array.__dlpack__(stream=0 if is_amd else LEGACY_DEFAULT_STREAM)

    def export_sparse(self, array: Any) -> object:
        """The same for a sparse array whose vectors are this library's."""
        values, indices, axis = entries_of(array)
        vectors = [self.export(self.prepare(vector)) for vector in (values, *indices)]
        return {"shape": tuple(array.shape), "vectors": vectors, "compressed_axis": axis}

    def copy_back(self, prepared: Any, out: Any) -> None:
        """Move a result from what prepare() made of `out` into `out`."""
        out[...] = prepared

    def layouts(self, arrays: Sequence[Any]) -> tuple[Hashable, ...]:
        """Keys that are equal for arrays which differ only in address and values, or else None."""
        return (None,)

    def addresses(self, arrays: Sequence[Any]) -> Sequence[object]:
        """Integers or NumPy's arrays, for arrays that have layouts."""
        return arrays

    def export_plain(self, arrays: Sequence[Any]) -> Sequence[object] | None:
        """What `Operands.of_plain` takes, if all arrays are this library's and none is special."""
        return None

    def plain_result(self, shape: tuple[int, ...], dtype: str, like: Any) -> tuple[Any, Any, int]:
        """For such arrays: a new result, the same as in addresses(), and the stream."""
        raise NotImplementedError

    def gpu(self, array: Any) -> int | None:
        kind, ordinal = array.__dlpack_device__()
        return None if kind in _HOST_DLPACK_TYPES else int(ordinal)

    def stream(self, gpu: int) -> int:
        """The stream in which the library now works on that GPU, or 0 if it does not say."""
        return 0

    def in_stream(self, handle: int, gpu: int) -> AbstractContextManager[Any]:
        """Makes the stream with that address the one in which the library works."""
        return nullcontext()

    def make_ready(self, array: Any) -> None:
        """Wait until the array's values are there."""

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        if not hasattr(like, "__array_namespace__"):
            raise TypeError(f"einfold cannot make a {type(like).__name__}. Pass one as `out`.")
        module = like.__array_namespace__()
        return module.empty(shape, dtype=getattr(module, dtype), device=like.device)

    def transposed(self, array: Any, axes: Sequence[int]) -> Any:
        return array.transpose(axes)

    def is_contiguous(self, array: Any, order: str) -> bool:
        return False

    def is_writable(self, array: Any) -> bool:
        return True

    def mark_written(self, array: Any) -> None:
        """Tell the library that the caller's array is about to change."""

    def finish(self, result: Any) -> Any:
        return result


class FlaggedAdapter(Adapter):
    """Arrays with NumPy's `flags`."""

    has_strides = True

    def is_contiguous(self, array: Any, order: str) -> bool:
        return bool(array.flags.c_contiguous if order == "C" else array.flags.f_contiguous)
