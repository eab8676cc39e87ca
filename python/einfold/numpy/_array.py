"""The array type, and the ways into and out of it."""

import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from einfold import _core
from einfold._adapters import ADAPTER_OF_TYPE, FILE, JAX, NUMPY, STORE, exported
from einfold._conjugated import Conjugated
from einfold._foreign import check_plain
from einfold._options import _in_force, to_core
from einfold._report import latest
from einfold._sparse import is_sparse
from einfold._stores import Store, operand_store
from einfold.numpy._arguments import (
    DTYPES,
    NUMBERS,
    Shape,
    checked_order,
    note_lost_parts,
    number_of,
    shape_of,
)
from einfold.numpy._coverage import missing, not_covered

native: Any = _core.arrays
native.follow_options(_in_force, to_core)

# By the numbers of einfold_place, each with the DLPack device type of an export from there.
_HOMES = (("cpu", 1), ("file", 1), ("cuda", 2), ("sim", 1), ("hip", 10))


class _LatestCost:
    """Stands for the report of brief work, which is made only if it is asked for."""

    report: Any = None

    @classmethod
    def json(cls) -> str:
        note_report()
        return cls.report.json() if cls.report else "{}"


def note_report() -> None:
    if report := native.take_report():
        latest.report = _LatestCost.report = report


def _allocated(
    shape: Any,
    dtype: Any = None,
    buffer: Any = None,
    offset: int = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    if buffer is not None or strides is not None:
        raise not_covered("ndarray with a buffer or strides")
    if checked_order(order) == "F":
        return ndarray(shape_of(shape)[::-1], dtype).T._handle
    return native.empty(shape_of(shape), number_of(dtype))


class _Flags(SimpleNamespace):
    def __getitem__(self, name: str) -> Any:
        return getattr(self, {"C": "c_contiguous", "F": "f_contiguous"}.get(name, name.lower()))

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "writeable" or (value and not self.writeable):
            raise not_covered(f"setting the flag {name} to {value}")
        if not value:  # a view that is broadcast is read-only
            self._owner._handle = self._owner._handle.broadcast_to(self._owner.shape)
        super().__setattr__(name, bool(value))


if TYPE_CHECKING:

    class _Object:
        _handle: Any
        _is_result: bool
        _is_scalar: bool
        _value: Callable[[], Any]
        shape: Shape
        dtype: np.dtype[Any]
        ndim: int
        size: int
        T: "ndarray"
        __getitem__: Callable[..., Any]
        __setitem__: Callable[..., None]
        __mul__: Callable[..., Any]

        def __len__(self) -> int: ...

else:
    # It has the operators and indexing. For operands that are not plain, those call the methods
    # _binary and _in_place of _elementwise, and _get and _set of _indexing.
    _Object = native.Object


class ndarray(_Object):
    """An array within einfold's budgets. Its operators and methods are numpy.ndarray's.

    A result with no axes stands for a NumPy scalar: it can be hashed, and `+=` makes a new one.
    """

    __slots__ = ("__weakref__",)
    __module__ = "einfold.numpy"
    __array_priority__ = 100

    def __init__(self, shape: Any, dtype: Any = None, *more: Any, **named: Any) -> None:
        """NumPy's arguments. This package passes the core's array, and whether it is a result."""
        if type(shape) is not native.Array:
            shape, dtype = _allocated(shape, dtype, *more, **named), False
        self._handle = shape
        self._is_result = dtype is True

    def _viewed(self, handle: Any) -> "ndarray":
        """The array for a view of this one. A scalar never changes, so its views are copies."""
        if self._is_scalar:
            return ndarray(handle.astype(handle.dtype), True)
        return ndarray(handle)

    def _set_shape(self, shape: Any) -> None:
        handle = self._handle.reshape(shape_of(shape))
        if self.size and not handle.may_overlap(self._handle):
            raise AttributeError("this shape takes a copy. Use reshape().")
        self._handle = handle

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        return tuple(stride * self.itemsize for stride in self._handle.strides)

    @property
    def flags(self) -> _Flags:
        return _Flags(
            _owner=self,
            c_contiguous=_is_dense(self.shape[::-1], self._handle.strides[::-1]),
            f_contiguous=_is_dense(self.shape, self._handle.strides),
            writeable=self._handle.is_writable,
        )

    @property
    def device(self) -> str:
        """Where it is stored: "cpu", "file", or GPUs such as "cuda:0" and "cuda:0,1"."""
        place, _ = self._handle.home()
        gpus = ",".join(map(str, self._handle.gpus()))
        return _HOMES[place][0] + (f":{gpus}" if gpus else "")

    @property
    def flat(self) -> "ndarray":
        if not self.flags.c_contiguous:
            raise not_covered("flat of an array that is not contiguous")
        return _Flat(self.reshape(self.size)._handle)

    @flat.setter
    def flat(self, values: Any) -> None:
        given = as_array(values, self.dtype)
        if given.size not in (1, self.size):
            raise not_covered("repeating values through flat")
        self[...] = given.reshape(self.shape if given.size > 1 else ())

    @property
    def mT(self) -> "ndarray":
        return self.swapaxes(-1, -2)  # type: ignore[no-any-return]

    @property
    def real(self) -> "ndarray":
        return ndarray(self._handle.real(), self._is_result)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> "ndarray":
        return ndarray(self._handle.imag(), self._is_result)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"an array of {self.dtype} has no imaginary part to set.")
        self.imag[...] = value

    def astype(
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
    ) -> "ndarray":
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"cannot cast {self.dtype} to {np.dtype(dtype)} under {casting!r}.")
        if order != "K":
            order = checked_order(order, self)
        if not copy and self.dtype == dtype and (order == "K" or self.flags[order]):
            return self
        if order == "F":
            return self.T.astype(dtype).T
        note_lost_parts(self.dtype, dtype)
        return ndarray(self._handle.astype(number_of(dtype)), self._is_result)

    def copy(self, order: str = "C") -> "ndarray":
        return self.astype(self.dtype, order)

    def view(self, dtype: Any = None) -> "ndarray":
        if dtype is not None and dtype != self.dtype:
            raise not_covered("a view with another element type")
        return self._viewed(self._handle)

    def fill(self, value: Any) -> None:
        if not self._is_scalar:
            self._handle.assign(operand(element(value, self.dtype)))

    def item(self, *index: Any) -> Any:
        if not index:
            if self.size != 1:
                raise ValueError("can only convert an array of size 1 to a Python scalar")
            return self._value().item()
        key = index[0] if len(index) == 1 else index
        if not isinstance(key, tuple):
            if not -self.size <= key < self.size:
                raise IndexError(f"index {key} is out of bounds for size {self.size}")
            key = np.unravel_index(key % self.size, self.shape)
        return self[key].item()

    def tolist(self) -> Any:
        return self.__array__().tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        return (self.T if checked_order(order, self) == "F" else self).__array__().tobytes()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("this takes a copy. To share the memory, use numpy.from_dlpack.")
        self._handle.check_gather()
        result = np.empty(self.shape, self.dtype)
        self._handle.read(result)
        note_report()
        return result if dtype is None else result.astype(dtype, copy=False)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The values are computed before this returns, so any stream may use them."""
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if copy is False or dl_device[0] != 1:
                raise BufferError(f"this array is on {self.device}, not on {tuple(dl_device)}.")
            return self.__array__().__dlpack__()
        is_versioned = max_version is not None and max_version[0] >= 1
        source = self.copy() if copy or not self._handle.is_writable else self
        if copy is False and source is not self:
            raise BufferError("a read-only array is only exported as a copy.")
        capsule = source._handle.to_dlpack(is_versioned)
        note_report()
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        place, ordinal = (self if self._handle.is_writable else self.copy())._handle.home()
        kind = _HOMES[place][1]
        return kind, 0 if kind == 1 else ordinal

    def __getattr__(self, name: str) -> Any:
        raise missing("ndarray", name, hasattr(np.ndarray, name))

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(self.__eq__(value).any())  # type: ignore[attr-defined]

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"The truth value of an array with {self.size} elements is ambiguous. "
                "Use a.any() or a.all()"
            )
        return bool(self._value())

    def __float__(self) -> float:
        return float(self._value())

    def __int__(self) -> int:
        return int(self._value())

    def __complex__(self) -> complex:
        return complex(self._value())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._value(), digits)

    def __trunc__(self) -> int:
        return int(self)

    def __hash__(self) -> int:
        if self.ndim:
            raise TypeError("unhashable type: 'einfold.numpy.ndarray'")
        return hash(self._value())

    def __copy__(self) -> "ndarray":
        return self.copy()

    def __deepcopy__(self, memo: Any) -> "ndarray":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return as_array, (self.__array__(),)

    def __format__(self, specification: str) -> str:
        return format(self._shown(), specification) if specification else str(self)

    def __str__(self) -> str:
        return self._text(str)

    def __repr__(self) -> str:
        return self._text(repr)

    def _shown(self) -> Any:
        """Of a large array, only what NumPy would print, and one more along each axis."""
        options = np.get_printoptions()
        edge = options["edgeitems"]
        part = self
        for axis, extent in enumerate(self.shape if self.size > options["threshold"] else ()):
            if extent > 2 * edge + 1:
                ends = (slice(edge + 1), slice(extent - edge, None))
                handles = [part[(slice(None),) * axis + (end,)]._handle for end in ends]
                part = ndarray(native.concatenate(handles, axis))
        return part._value() if self._is_scalar else part.__array__()

    def _text(self, show: Callable[[Any], str]) -> str:
        shown = self._shown()
        if shown.shape == self.shape:
            return show(shown)
        with np.printoptions(threshold=0):
            return show(shown).replace(f"shape={shown.shape}", f"shape={self.shape}")

    _get: Callable[..., Any]
    _set: Callable[..., None]
    _binary: Callable[..., Any]
    _in_place: Callable[..., Any]


native.adopt(
    ndarray,
    {number: np.empty(1, dtype) for number, dtype in DTYPES.items()},
    {name: NUMBERS[np.dtype(name)] for name in (bool, int, float, complex)}
    | {name: number for dtype, number in NUMBERS.items() for name in (dtype, dtype.type)},
    note_report,
    functools.partial(setattr, latest, "report", _LatestCost),
)


class _Flat(ndarray):
    """`array.flat`: assignment changes the array, while indexing gives a copy."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        return ndarray.__getitem__(self, key).copy()


def _is_dense(shape: Shape, strides: Shape) -> bool:
    expected = 1
    for extent, stride in zip(shape, strides, strict=True):
        if extent != 1 and stride != expected:
            return 0 in shape
        expected *= extent
    return True


def _holds_arrays(source: Any) -> bool:
    if not isinstance(source, list | tuple):
        return isinstance(source, ndarray) and source.ndim > 0
    return bool(source) and (_holds_arrays(source[0]) or _holds_arrays(source[-1]))


def export(source: Any) -> object:
    """What the core takes for another library's array, once that library has computed it."""
    adapter = ADAPTER_OF_TYPE[type(source)]
    if adapter.gpu(source) is not None:
        adapter.make_ready(source)
    return exported(source)


def as_array(source: Any, dtype: Any = None, takes_sparse: bool = False) -> ndarray:
    """The array itself if it is one of that type, and otherwise a copy."""
    if isinstance(source, ndarray):
        array = source
    elif isinstance(source, Conjugated):
        array = as_array(source.data, takes_sparse=takes_sparse).conj()
    elif _holds_arrays(source):
        rows = [as_array(row, dtype)[None]._handle for row in source]
        array = ndarray(native.concatenate(rows, 0))
    elif ADAPTER_OF_TYPE[type(source)] is STORE:
        found = operand_store(source)
        if not isinstance(found, Store):
            return as_array(found, dtype)
        number_of(found.dtype)
        array = ndarray(native.copy_of(found.export()))
    elif ADAPTER_OF_TYPE[type(source)] in (NUMPY, FILE):
        check_plain(source)
        values = np.asarray(source, dtype)
        number_of(values.dtype.newbyteorder("="))
        return ndarray(native.copy_of(export(values)))
    elif is_sparse(source) and not takes_sparse:
        raise TypeError(
            f"a sparse {type(source).__name__} is not supported with einfold.numpy's arrays, which "
            "are dense. For a dense copy within the budgets, use einfold.numpy.asarray(x)."
        )
    elif (
        ADAPTER_OF_TYPE[type(source)] is JAX
        and (store := JAX.store_if_sharded(source)) is not source
    ):
        return as_array(store, dtype)
    else:
        handle = native.copy_of(export(source))
        array = ndarray(handle if handle.dtype in DTYPES else handle.astype(number_of("f4")))
    return array if dtype is None else array.astype(dtype, copy=False)


def operand(source: Any) -> Any:
    """The core's array, or else a Python number, which takes the other operands' type."""
    kind = type(source)
    if kind is ndarray:
        return source._handle
    if kind is float or kind is bool or kind is complex:
        return source
    if kind is int:
        return source if -(2**63) <= source < 2**64 else float(source)
    if isinstance(source, np.generic) and source.dtype in NUMBERS:
        return native.constant(np.asarray(source))
    return as_array(source)._handle


def element(value: Any, dtype: np.dtype[Any]) -> Any:
    """One value as an element of this type, with NumPy's errors for one that does not fit."""
    if isinstance(value, ndarray):
        if value.ndim:
            raise ValueError(f"one value is needed, not an array of shape {value.shape}.")
        if np.can_cast(value.dtype, dtype, "safe" if dtype.kind in "iu" else "same_kind"):
            return value.astype(dtype, copy=False)  # it fits, so it need not be computed yet
        value = value._value()
    check_plain(value)
    cell = np.empty(1, dtype)
    cell.fill(value)
    return cell[0]
