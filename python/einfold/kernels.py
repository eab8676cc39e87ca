"""Your own kernels, launched over the tiles of arrays on all devices and ranks.

    module = kernels.Module("heat.so", "heat.fatbin")
    kernels.launch(module["diffuse"], kernels.read(u, halo=1), kernels.write(v), 0.2)

docs/user-kernels.md has the whole story.
"""

import numbers
import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from einfold import _core, _options
from einfold.numpy._array import as_array, ndarray, note_report
from einfold.numpy._creation import from_dlpack

__all__ = [
    "Kernel",
    "Module",
    "Operand",
    "Tile",
    "get_include",
    "launch",
    "read",
    "update",
    "write",
]

_native: Any = _core.kernels
_Widths = int | Sequence[int]


def get_include() -> str:
    """The folder that a compiler needs for `#include <einfold/tile.h>`."""
    return str(Path(__file__).with_name("include"))


class Module:
    """Builds of the same kernels: shared libraries, cubins, fatbins, PTX or AMD code objects.

    Each device of a launch loads the first that suits it, and only once. `module["name"]` is one of
    its kernels.
    """

    def __init__(self, *paths: str | os.PathLike[str]) -> None:
        self._handle = _native.Module([_options.file_name(path) for path in paths])

    def __getitem__(self, name: str) -> "Kernel":
        if not isinstance(name, str):
            raise TypeError(f"a kernel's name must be a string, not {name!r}.")
        return Kernel(self, name)

    @property
    def devices(self) -> list[str]:
        """Those that have loaded it so far."""
        return list(self._handle.devices())


@dataclass(frozen=True)
class Kernel:
    """A compiled function, for `launch`."""

    module: Module
    name: str


@dataclass(frozen=True, eq=False)
class Operand:
    """An array and what a kernel does with it, from `read`, `write` or `update`."""

    array: Any
    is_read: bool
    is_written: bool
    halo: tuple[int, ...] = ()


def read(array: Any, halo: _Widths = 0) -> Operand:
    """The kernel reads its tile, and `halo` neighbours on each side, for all axes or for each."""
    return Operand(array, True, False, tuple(map(operator.index, _each(halo))))


def write(array: Any) -> Operand:
    """The kernel sets every element of its tile, and reads none before that."""
    return Operand(array, False, True)


def update(array: Any) -> Operand:
    """The kernel reads and writes its tile."""
    return Operand(array, True, True)


@dataclass(frozen=True)
class Tile:
    """Where a host function's arrays lie in the whole ones, leaving their halos aside."""

    origin: tuple[int, ...]
    shape: tuple[int, ...]
    whole_shape: tuple[int, ...]

    @property
    def index(self) -> tuple[slice, ...]:
        return tuple(slice(at, at + n) for at, n in zip(self.origin, self.shape, strict=True))

    def padding(self, halo: _Widths) -> list[tuple[int, int]]:
        """How much of a halo lies beyond the arrays' edges, as numpy.pad takes it."""
        widths = np.broadcast_to(halo, len(self.shape)).tolist()
        return [
            (max(width - span.start, 0), max(span.stop + width - end, 0))
            for width, span, end in zip(widths, self.index, self.whole_shape, strict=True)
        ]


def launch(
    kernel: Kernel | Callable[..., object],
    *arguments: Any,
    tile: int | Sequence[int | None] | None = None,
    threads: int = 256,
    blocks: int | None = None,
    shared_bytes: int = 0,
    **options: Any,
) -> None:
    """Run a kernel on every tile of some arrays, and return when all are done.

    The arguments are real numbers, and arrays inside `read`, `write` or `update`. `tile` is a whole
    tile's shape, with None for all of an axis. `threads`, `blocks` and `shared_bytes` are for a
    GPU's launch. Other keywords are options, such as `devices="cuda"`.

    A Python function runs on the CPU, as `kernel(tile, *arguments)`, with a `Tile` and with a NumPy
    array of each operand's tile and halo.
    """
    block = [] if tile is None else [_extent(n) for n in _each(tile)]
    parameters = [_number(x) for x in arguments if not isinstance(x, Operand)]
    with _options.options(**options):
        in_force = _options.to_core(_options.merged({}))
        arrays = [(x, _array_of(x)) for x in arguments if isinstance(x, Operand)]
        operands = [(array._handle, x.is_read, x.is_written, x.halo) for x, array in arrays]
        if isinstance(kernel, Kernel):
            geometry = block, threads, blocks or 0, shared_bytes
            _native.launch(
                kernel.module._handle, kernel.name, operands, parameters, *geometry, in_force
            )
        elif callable(kernel):
            call = _host_call(kernel, arguments, [array.dtype for _, array in arrays])
            _native.launch_on_host(call, operands, block, in_force)
        else:
            raise TypeError(f"a kernel is a function or module['name'], not {kernel!r}.")
    note_report()


def _each(given: Any) -> Any:
    return given if np.ndim(given) else [given]


def _extent(given: Any) -> int:
    if given is not None and operator.index(given) < 1:
        raise ValueError(f"a tile's extent must be positive or None, not {given}.")
    return operator.index(given or 0)


def _number(given: Any) -> int | float:
    if isinstance(given, numbers.Integral | np.bool_):
        if not -(2**63) <= int(given) < 2**63:
            raise ValueError(
                f"a kernel's integers have 64 bits and a sign, and {given} does not fit."
            )
        return int(given)
    if isinstance(given, numbers.Real):
        return float(given)
    raise TypeError(
        f"a kernel's argument is a {type(given).__name__}. "
        "Give a real number, or an array inside read(), write() or update()."
    )


def _array_of(operand: Operand) -> ndarray:
    """Another library's array is used where it lies, and is copied only if it cannot be."""
    try:
        return from_dlpack(operand.array)
    except ValueError as error:
        if operand.is_written:
            raise TypeError(f"a kernel cannot write to it: {error}") from None
        return as_array(operand.array)


# What the core gives for each array: its first element's address, a shape and strides in elements.
_Patch = tuple[int, Sequence[int], Sequence[int]]


def _borrowed(patch: _Patch, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    address, shape, strides = patch
    interface = {
        "data": (address, False),
        "shape": tuple(shape),
        "strides": tuple(stride * dtype.itemsize for stride in strides),
        "typestr": dtype.str,
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _host_call(
    function: Callable[..., object], arguments: Sequence[Any], dtypes: Sequence[np.dtype[Any]]
) -> Callable[..., None]:
    """The function gets copies: it or a traceback may keep them after the tile's memory is gone."""
    places = [i for i, x in enumerate(arguments) if isinstance(x, Operand)]

    def call(region: Sequence[Sequence[int]], patches: Sequence[_Patch]) -> None:
        given = list(arguments)
        for i, patch, dtype in zip(places, patches, dtypes, strict=True):
            is_read = arguments[i].is_read
            given[i] = _borrowed(patch, dtype).copy() if is_read else np.zeros(patch[1], dtype)
            given[i].flags.writeable = arguments[i].is_written
        function(Tile(*map(tuple, region)), *given)
        for i, patch, dtype in zip(places, patches, dtypes, strict=True):
            if arguments[i].is_written:
                _borrowed(patch, dtype)[...] = given[i]

    return call
