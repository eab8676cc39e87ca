"""CuPy's arrays."""

import sys
from types import SimpleNamespace
from typing import Any

from einfold._adapters.base import LEGACY_DEFAULT_STREAM, FlaggedAdapter


class _CuPy(FlaggedAdapter):
    def export(self, array: Any) -> object:
        with array.device:
            return array.__dlpack__(stream=-1)  # stream() and make_ready() keep the order

    def gpu(self, array: Any) -> int | None:
        return int(array.device.id)

    def stream(self, gpu: int) -> int:
        return sys.modules["cupy"].cuda.get_current_stream(gpu).ptr or LEGACY_DEFAULT_STREAM

    def in_stream(self, handle: int, gpu: int) -> Any:
        cuda = sys.modules["cupy"].cuda
        if hasattr(cuda.Stream, "from_external"):  # from CuPy 14 on
            return cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
        return cuda.ExternalStream(handle, gpu)

    def make_ready(self, array: Any) -> None:
        sys.modules["cupy"].cuda.get_current_stream(array.device.id).synchronize()

    def empty(self, shape: tuple[int, ...], dtype: str, like: Any) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)


CUPY = _CuPy()
