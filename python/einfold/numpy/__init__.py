"""NumPy's interface on arrays that keep to einfold's budgets: `import einfold.numpy as np`.

An array rests on a GPU, in host memory, in a scratch file or in blocks on the ranks. Chains of
elementwise operations and reductions run as one pass. What is not covered raises an error that
names it.
"""

import math as _math
import pickle as _pickle
import sys as _sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as _numpy

from einfold._overrides import OVERRIDES
from einfold.numpy import (
    _autoray,
    _calculus,
    _creation,
    _elementwise,
    _errstate,
    _extensions,
    _files,
    _index_helpers,
    _indexing,
    _joining,
    _numerics,
    _padding,
    _pieces,
    _products,
    _quantiles,
    _reductions,
    _sets,
    _shapes,
    _shortcuts,
    _sorting,
    _standard,
    _statistics,
    _windows,
    fft,
    lib,
    linalg,
    random,
)
from einfold.numpy._arguments import checked_axes
from einfold.numpy._array import as_array, ndarray
from einfold.numpy._coverage import NotCoveredError, covering, missing, not_covered
from einfold.numpy._labels import gated

_FUNCTIONS: dict[str, Any] = {
    name: getattr(module, name)
    for module in (
        *(_creation, _elementwise, _indexing, _products, _reductions, _shapes),
        *(_calculus, _files, _index_helpers, _joining, _numerics, _padding, _pieces, _windows),
        *(_quantiles, _sets, _sorting, _statistics),
        _extensions,  # the last, since it widens a function of the others
    )
    for name in module.__all__
} | _elementwise.UFUNCS
_FUNCTIONS |= {
    name: covering(gated(function), getattr(_numpy, name))
    for name, function in _FUNCTIONS.items()
    if isinstance(function, FunctionType) and hasattr(_numpy, name)
}

# What has nothing to do with the elements of an array is NumPy's own.
_SHARED = """
    e euler_gamma inf nan newaxis pi s_ index_exp
    bool bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64
    complex128 int_ intp uint uintp intc half single double csingle cdouble
    generic number integer signedinteger unsignedinteger inexact floating complexfloating
    dtype finfo iinfo isdtype issubdtype promote_types broadcast_shapes ndindex
    geterr get_printoptions printoptions set_printoptions exceptions
    byte ubyte short ushort uintc long ulong longlong ulonglong True_ False_ dtypes typecodes
    base_repr binary_repr format_float_positional format_float_scientific iterable
""".split()  # noqa: SIM905


__array_api_version__ = _standard.VERSIONS[-1]
__array_namespace_info__ = _standard.NamespaceInfo


def _on_types(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's own function, which looks only at the types and shapes of arrays."""

    def stand_in(x: Any) -> Any:
        is_own = isinstance(x, ndarray)
        return _numpy.broadcast_to(_numpy.empty((), x.dtype), x.shape) if is_own else x

    def call(*arguments: Any, **keywords: Any) -> Any:
        named = {name: stand_in(x) for name, x in keywords.items()}
        return function(*map(stand_in, arguments), **named)

    return call


def shape(a: Any) -> tuple[int, ...]:
    return tuple(a.shape if isinstance(a, ndarray) else _numpy.shape(a))


def ndim(a: Any) -> int:
    return len(shape(a))


def size(a: Any, axis: Any = None) -> int:
    extents = shape(a)
    axes = range(len(extents)) if axis is None else checked_axes(axis, len(extents))
    return _math.prod(extents[each] for each in axes)


def isscalar(element: Any) -> Any:
    if isinstance(element, ndarray):
        return element._is_scalar
    return _numpy.isscalar(element)


def may_share_memory(a: Any, b: Any) -> Any:
    if not (isinstance(a, ndarray) or isinstance(b, ndarray)):
        return _numpy.may_share_memory(a, b)
    if isinstance(a, _numpy.ndarray) or isinstance(b, _numpy.ndarray):
        a, b = _creation.from_dlpack(a), _creation.from_dlpack(b)
    return as_array(a)._handle.may_overlap(as_array(b)._handle)


def _counterpart(module: str, name: str) -> Any:
    found = getattr(_sys.modules.get(module), name, None)
    if found is None:
        raise not_covered(f"{module.partition('.')[2]}.{name}")
    return found


_ON_PLAIN = {own._numpys: own._on_plain for own in _elementwise.UFUNCS.values()}


def _ufunc(_: ndarray, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
    # An operator comes here if a scalar of NumPy's is on its left.
    if method == "__call__" and not keywords and ufunc in _ON_PLAIN:
        result = _ON_PLAIN[ufunc](inputs, None)
        if result is not None:
            return result
    own = _counterpart(__name__, ufunc.__name__)
    return (own if method == "__call__" else getattr(own, method))(*inputs, **keywords)


def _function(_: ndarray, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
    return _counterpart(f"einfold.{function.__module__}", function.__name__)(*arguments, **keywords)


def _add_methods() -> None:
    def one_or_many(arguments: tuple[Any, ...]) -> Any:
        return arguments[0] if len(arguments) == 1 else arguments

    def multiply_in_place(a: ndarray, b: Any) -> Any:
        return _products.matmul(a, b, a)

    def set_flags(a: ndarray, write: bool | None = None) -> None:
        if write is not None:
            a.flags.writeable = write

    def stencil_hint(a: ndarray, low_offsets: Any, high_offsets: Any) -> None:
        """cuPyNumeric's advice on halos. Each pass finds its own, so this is only checked."""
        if not len(low_offsets) == len(high_offsets) == a.ndim:
            raise ValueError(f"stencil_hint needs {a.ndim} offsets on each side.")

    names = """
        all any argmax argmin clip cumprod cumsum diagonal dot max mean min nonzero prod ravel
        repeat round squeeze std sum swapaxes take trace var
    """
    methods = {name: _FUNCTIONS[name] for name in names.split()} | {
        "reshape": lambda a, *shape, **more: _shapes.reshape(a, one_or_many(shape), **more),
        "transpose": lambda a, *axes: _shapes.transpose(a, one_or_many(axes) if axes else None),
        "flatten": lambda a, order="C": _shapes.ravel(a, order).copy(),
        "choose": _FUNCTIONS["choose"],
        "compress": lambda a, condition, axis=None: _FUNCTIONS["compress"](condition, a, axis),
        "flip": _shapes.flip,
        "unique": _sets.unique,
        "setflags": set_flags,
        "stencil_hint": stencil_hint,
        "dump": _files.dump,
        "dumps": lambda a: _pickle.dumps(a),
        "tofile": _files.tofile,
        "to_device": _standard.to_device,
        "__array_namespace__": _standard.namespace_of,
        "__array_ufunc__": _ufunc,
        "__array_function__": _function,
        "__matmul__": _products.matmul,
        "__rmatmul__": lambda a, b: _products.matmul(b, a),
        "__imatmul__": multiply_in_place,
    }
    for name, method in methods.items():
        setattr(ndarray, name, method)


_add_methods()
_shortcuts.add_shortcuts(_FUNCTIONS)
_autoray.register()
OVERRIDES[ndarray] = {
    "einsum": _products.einsum,
    "factorize": linalg._factorize,
    "decompose": linalg._decompose,
}
_FUNCTIONS |= {name: getattr(_numpy, name) for name in _SHARED if hasattr(_numpy, name)}
_FUNCTIONS |= {"errstate": _errstate.errstate, "seterr": _errstate.seterr}
_FUNCTIONS |= {
    name: _on_types(getattr(_numpy, name))
    for name in ("can_cast", "einsum_path", "iscomplexobj", "isrealobj", "result_type")
}

__all__ = ["NotCoveredError", "fft", "lib", "linalg", "ndarray", "random"]
__all__ += ["isscalar", "may_share_memory", "ndim", "shape", "size", *_FUNCTIONS]


def __getattr__(name: str) -> Any:
    if name in ("__version__", "testing", "typing"):
        return getattr(_numpy, name)
    raise missing("numpy", name, name in dir(_numpy))


globals().update(_FUNCTIONS)
