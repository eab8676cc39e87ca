"""Elementwise functions, and the operators that stand for them."""

import math
import operator
from typing import Any

import numpy as np

from einfold.numpy._arguments import checked_order
from einfold.numpy._array import as_array, native, ndarray, operand
from einfold.numpy._coverage import missing, not_covered
from einfold.numpy._labels import ORDINARY_TYPES, check_arguments, refuse_matrix
from einfold.numpy._operands import common_type, inexact, number_or_array, widened
from einfold.numpy._outputs import check_target, deliver, dtype_beside

__all__ = [
    *("allclose", "angle", "around", "array_equal", "clip", "deg2rad", "degrees", "divmod"),
    *("heaviside", "imag", "isclose", "isneginf", "isposinf", "nan_to_num", "rad2deg", "radians"),
    *("float_power", "polyval", "real", "round", "select", "sinc", "ufunc", "where"),
]

_REDUCTIONS = {"add": "sum", "multiply": "prod", "minimum": "min", "maximum": "max"}
_REDUCTIONS |= {"logical_and": "all", "logical_or": "any"}


def call(name: str, *operands: Any) -> Any:
    if (result := native.apply_plain(name, operands, None)) is not None:
        return result
    return ndarray(native.apply(name, [operand(x) for x in operands]), True)


def _for_loop(name: str, *operands: Any, dtype: Any = None, casting: Any = "same_kind") -> Any:
    """The operands in the types that NumPy's function computes in, for a result of `dtype`."""
    values = [np.bool_(x) if type(x) is bool else number_or_array(x) for x in operands]
    *dtypes, result = getattr(np, name, np.cbrt).resolve_dtypes(  # erf has the loops of cbrt
        (*(getattr(x, "dtype", type(x)) for x in values), None),
        signature=(*[None] * len(values), None if dtype is None else np.dtype(dtype)),
        casting=casting,
    )
    if result.kind == "b" and all(each.kind != "b" for each in dtypes):
        return values  # integers are compared exactly, whatever their range
    return [
        x.astype(each, copy=False) if hasattr(x, "dtype") else each.type(x)
        for x, each in zip(values, dtypes, strict=True)
    ]


class ufunc:
    """An elementwise function, as numpy.ufunc."""

    nout = 1

    def __init__(self, name: str, arity: int) -> None:
        self.__name__ = name
        self.nin = arity
        self._numpys = getattr(np, name, None)  # for plain numbers
        self._on_plain = native.plain_function(name, arity)  # None for other operands

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ufunc, (self.__name__, self.nin)

    def __getattr__(self, name: str) -> Any:
        raise missing("ufunc", name, hasattr(np.add, name))

    def __call__(
        self,
        *operands: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: Any = "same_kind",
        order: str = "K",
    ) -> Any:
        if where is True and dtype is None and casting == "same_kind" and order == "K":
            result = self._on_plain(operands, out)
            if result is not None:
                return result
        if not ORDINARY_TYPES.issuperset(map(type, (*operands, out))):
            check_arguments(self.__name__, (*operands, out))
        if len(operands) == self.nin + 1 and out is None:
            operands, out = operands[:-1], operands[-1]
        if isinstance(out, tuple):
            (out,) = out
        if out is None and where is True and self._numpys and all(map(np.isscalar, operands)):
            return self._numpys(*operands, dtype=dtype, casting=casting)
        if dtype is not None or casting != "same_kind":
            operands = _for_loop(self.__name__, *operands, dtype=dtype, casting=casting)
        if isinstance(out, ndarray) and where is True and casting == "same_kind":
            native.apply_into(self.__name__, [operand(x) for x in operands], out._handle)
            return out
        result = call(self.__name__, *operands)
        if out is None:
            if where is not True:
                result = call("where", where, result, False)
            return result.copy("F") if order != "K" and checked_order(order) == "F" else result
        check_target(out, "out")
        result = result.astype(out.dtype, "K", casting)
        if where is not True:
            result = call("where", where, result, out)
        return deliver(ndarray(result._handle.broadcast_to(out.shape)), out)

    def reduce(self, array: Any, axis: Any = 0, **keywords: Any) -> Any:
        if self.__name__ not in _REDUCTIONS:
            raise not_covered(f"{self.__name__}.reduce")
        if keywords.get("dtype") is None:
            keywords.pop("dtype", None)
        return getattr(as_array(array), _REDUCTIONS[self.__name__])(axis, **keywords)

    def accumulate(self, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        source = as_array(array)
        if dtype is None and self.__name__ in ("add", "multiply"):
            dtype = dtype_beside(out, source) or np.zeros(0, source.dtype).sum().dtype
        handle = native.accumulate(self.__name__, as_array(source, dtype)._handle, axis)
        return deliver(ndarray(handle), out, "unsafe")

    def outer(self, a: Any, b: Any, **keywords: Any) -> Any:
        second = as_array(b)
        return self(as_array(a)[(..., *[None] * second.ndim)], second, **keywords)


UFUNCS = {name: ufunc(name, arity) for name, arity in native.functions() if name != "where"}
_OTHER_NAMES = {
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2")},
    **{f"bitwise_{name}": name for name in ("invert", "left_shift", "right_shift")},
    **{"abs": "absolute", "bitwise_not": "invert", "conj": "conjugate", "fix": "trunc"},
    **{"mod": "remainder", "pow": "power", "true_divide": "divide"},
}
UFUNCS |= {alias: UFUNCS[name] for alias, name in _OTHER_NAMES.items()}


def _yields_to(other: Any) -> bool:
    """Whether an operator must leave this operand to the operand's own class."""
    return other is None or isinstance(other, str) or getattr(other, "__array_ufunc__", 0) is None


def _binary(self: ndarray, name: str, other: Any, is_reflected: bool) -> Any:
    if type(other) is not ndarray:
        if isinstance(other, np.matrix) and name in ("multiply", "power"):
            refuse_matrix("its * and ** are matrix products")
        if other is None and name in ("equal", "not_equal"):
            return call("where", False, self.astype(bool), name == "not_equal")
        is_count = name == "multiply" and self._is_scalar
        if _yields_to(other) or (is_count and isinstance(other, list | tuple)):
            return NotImplemented
    pair = (operand(other), self._handle) if is_reflected else (self._handle, operand(other))
    return ndarray(native.apply(name, pair), True)


def _in_place(self: ndarray, name: str, other: Any) -> Any:
    native.apply_into(name, (self._handle, operand(other)), self._handle)
    return self


def _add_operators() -> None:
    ndarray._binary, ndarray._in_place = _binary, _in_place
    for name, method in (("__divmod__", divmod), ("__rdivmod__", lambda a, b: divmod(b, a))):
        setattr(ndarray, name, method)
    for name in ("conj", "conjugate"):
        setattr(ndarray, name, lambda a: call("conjugate", a) if a.dtype.kind == "c" else a)


def divmod(x1: Any, x2: Any) -> tuple[Any, Any]:
    return call("floor_divide", x1, x2), call("remainder", x1, x2)


_add_operators()


def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return as_array(condition).nonzero()
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    return ndarray(call("where", condition, *choices)._handle)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    choices = [number_or_array(x) for x in (*choicelist, default)]
    result = as_array(choices[-1], common_type(*choices))
    for condition, choice in reversed(list(zip(condlist, choices[:-1], strict=True))):
        result = where(condition, choice, result)
    return result


def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("clip got a bound twice: as `a_min` and `min`, or as `a_max` and `max`.")
    array = as_array(a)
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    given = (("maximum", low), ("minimum", high))
    bounds = {name: number_or_array(x) for name, x in given if x is not None}
    result = call("positive", array.astype(common_type(array, *bounds.values()), copy=False))
    for name, bound in bounds.items():
        result = call(name, result, bound)
    return deliver(result, out)


def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    x: Any = as_array(a)
    decimals = operator.index(decimals)
    scale = 10.0 ** abs(decimals) if abs(decimals) <= 308 else math.inf
    if x.dtype.kind in "iu" and decimals >= 0:
        result = +x
    elif decimals == 0:
        result = call("rint", x)
    elif x.dtype.kind == "c":
        result = +x
        result.real, result.imag = round(x.real, decimals), round(x.imag, decimals)
    else:
        result = (
            call("rint", x * scale) / scale if decimals > 0 else call("rint", x / scale) * scale
        )
    return deliver(result.astype(x.dtype) if x.dtype.kind in "iu" else result, out)


around = round


def real(val: Any) -> ndarray:
    return as_array(val).real


def imag(val: Any) -> ndarray:
    return as_array(val).imag


def _converted_angle(x: Any, factor: float) -> Any:
    angles = as_array(*_for_loop("deg2rad", x))
    return (widened(angles) * factor).astype(angles.dtype, copy=False)


def deg2rad(x: Any) -> Any:
    return _converted_angle(x, math.pi / 180)


def rad2deg(x: Any) -> Any:
    return _converted_angle(x, 180 / math.pi)


radians, degrees = deg2rad, rad2deg


def angle(z: Any, deg: bool = False) -> Any:
    array = as_array(z)
    result = call("arctan2", array.imag if array.dtype.kind == "c" else 0, array.real)
    return rad2deg(result) if deg else result


def sinc(x: Any) -> Any:
    y = call("multiply", x, math.pi)
    return call("where", y == 0, 1, call("sin", y) / y)


def heaviside(x1: Any, x2: Any) -> Any:
    x, at_zero = _for_loop("heaviside", x1, x2)
    return call("where", x == 0, at_zero, call("where", x < 0, 0, call("sign", x)))


def float_power(x1: Any, x2: Any) -> Any:
    return call("power", *_for_loop("float_power", x1, x2))


def polyval(p: Any, x: Any) -> Any:
    points = as_array(x)
    value = call("where", False, points, False)  # zeros
    for coefficient in np.asarray(p):
        value = value * points + coefficient
    return value


def isposinf(x: Any) -> Any:
    return call("isinf", x) & ~call("signbit", x)


def isneginf(x: Any) -> Any:
    return call("isinf", x) & call("signbit", x)


def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    if not copy and isinstance(x, np.ndarray):
        return deliver(nan_to_num(x, True, nan, posinf, neginf), x)
    result = as_array(x)
    if copy or result._is_scalar:
        result = call("positive", result)
    for part in {"f": [result], "c": [result.real, result.imag]}.get(result.dtype.kind, []):
        limits = np.finfo(part.dtype)
        part[...] = select(
            [call("isnan", part), isposinf(part), isneginf(part)],
            [
                nan,
                limits.max if posinf is None else posinf,
                limits.min if neginf is None else neginf,
            ],
            part,
        )
    return result


def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    x, y, rtol, atol = map(number_or_array, (a, b, rtol, atol))
    y = inexact(y) if hasattr(y, "dtype") else y if type(y) is complex else float(y)
    near = abs(call("subtract", x, y)) <= atol + rtol * abs(y)
    result = (near & call("isfinite", y)) | call("equal", x, y)
    return result | (call("isnan", x) & call("isnan", y)) if equal_nan else result


def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> bool:
    answer = isclose(a, b, rtol, atol, equal_nan).all()
    return bool(answer)


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    x, y = as_array(a1), as_array(a2)
    if x.shape != y.shape:
        return False
    answer = (call("equal", x, y) | (equal_nan and call("isnan", x) & call("isnan", y))).all()
    return bool(answer)
