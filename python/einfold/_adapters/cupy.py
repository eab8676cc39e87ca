"""CuPy's arrays, dense and sparse."""

import sys
from types import SimpleNamespace
from typing import Any

from einfold._adapters.base import LEGACY_DEFAULT_STREAM, FlaggedAdapter
from einfold._sparse import is_sparse


def _device_of(array: Any) -> Any:
    return (array.data if is_sparse(array) else array).device


class _CuPy(FlaggedAdapter):
    def prepare(self, array: Any) -> Any:
        return array if is_sparse(array) else super().prepare(array)

    def export(self, array: Any) -> object:
        if is_sparse(array):
            with _device_of(array):
                return self.export_sparse(array)
        with array.device:
            return array.__dlpack__(stream=-1)  # stream() and make_ready() keep the order

    def gpu(self, array: Any) -> int | None:
        return int(_device_of(array).id)

    def stream(self, gpu: int) -> int:
        return sys.modules["cupy"].cuda.get_current_stream(gpu).ptr or LEGACY_DEFAULT_STREAM

    def in_stream(self, handle: int, gpu: int) -> Any:
        cuda = sys.modules["cupy"].cuda
        if hasattr(cuda.Stream, "from_external"):  # from CuPy 14 on
            return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
        return cuda.ExternalStream(handle, gpu)

    def make_ready(self, array: Any) -> None:
        sys.modules["cupy"].cuda.get_current_stream(self.gpu(array)).synchronize()

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        with _device_of(like):
            return sys.modules["cupy"].empty(shape, dtype)

    def is_contiguous(self, array: Any, order: str) -> bool:
        return not is_sparse(array) and super().is_contiguous(array, order)


CUPY = _CuPy()
