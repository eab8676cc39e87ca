"""numpy.random. A seed gives NumPy's own numbers, whatever the devices, budgets and ranks.

NumPy's generators are sequential, so the host draws those, a piece at a time. `ParallelGenerator`
has other numbers, which every device draws for itself.
"""

import functools
import math
import operator
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from einfold.numpy._arguments import number_of, shape_of
from einfold.numpy._array import as_array, native, ndarray
from einfold.numpy._coverage import missing, not_covered
from einfold.numpy._creation import empty
from einfold.numpy._outputs import deliver
from einfold.numpy._shapes import broadcast_to

_PIECE = 2**18

# For each distribution whose numbers are drawn one by one: how many parameters precede `size`.
_PARAMETERS = {
    **dict.fromkeys(("random", "random_sample", "standard_normal", "standard_cauchy"), 0),
    **dict.fromkeys(("standard_exponential", "ranf", "sample"), 0),
    **dict.fromkeys(("exponential", "poisson", "chisquare", "geometric", "rayleigh"), 1),
    **dict.fromkeys(("standard_gamma", "standard_t", "weibull", "pareto"), 1),
    **dict.fromkeys(("uniform", "normal", "lognormal", "integers", "randint", "binomial"), 2),
    **dict.fromkeys(("gamma", "beta", "laplace", "logistic", "gumbel"), 2),
}


_OUT_PLACES = {"random": 2, "standard_normal": 2, "standard_exponential": 3, "standard_gamma": 3}


def _for_numpy(value: Any) -> Any:
    return np.asarray(value)[()] if isinstance(value, ndarray) else value


def _draw(method: Callable[..., Any], name: str, *given: Any, **named: Any) -> Any:
    if len(given) == _OUT_PLACES.get(name, -2) + 1:
        given, named["out"] = given[:-1], given[-1]
    if (out := named.pop("out", None)) is not None:
        if name in _PARAMETERS:
            place = _PARAMETERS[name]
            if len(given) <= place and named.get("size") is None:
                named["size"] = out.shape
            elif len(given) > place and given[place] is None:
                given = (*given[:place], out.shape, *given[place + 1 :])
        return deliver(as_array(_draw(method, name, *given, **named)), out)
    if (
        name in _PARAMETERS
        and (result := _in_pieces(method, _PARAMETERS[name], given, named)) is not None
    ):
        return result
    values = method(*map(_for_numpy, given), **{key: _for_numpy(x) for key, x in named.items()})
    return as_array(values) if isinstance(values, np.ndarray) else values


def _in_pieces(
    method: Callable[..., Any], place: int, given: Sequence[Any], named: dict[str, Any]
) -> Any:
    """None for a draw that is small, or whose pieces would give other numbers."""
    values: dict[Any, Any] = dict(enumerate(given)) | named
    size_key = place if place in values else "size"
    arrays = {
        key: x
        for key, x in values.items()
        if key not in (size_key, place + 1, "dtype") and np.ndim(x)
    }
    shape = _shape(values.get(size_key), *arrays.values())
    if math.prod(shape) <= _PIECE:
        return None
    lines = {key: broadcast_to(x, shape).reshape(-1) for key, x in arrays.items()}

    def draw(first: int, count: int) -> Any:
        own = (
            values | {key: x[first : first + count] for key, x in lines.items()} | {size_key: count}
        )
        plain: dict[Any, Any] = {key: _for_numpy(x) for key, x in own.items()}
        return method(*[plain.pop(number) for number in range(len(given))], **plain)

    dtype = draw(0, 0).dtype
    if dtype.itemsize < 4:  # narrow integers share one draw of the generator
        return None
    result = empty(shape, dtype)
    flat = result.reshape(-1)
    for first in range(0, flat.size, _PIECE):
        flat[first : first + _PIECE] = draw(first, min(_PIECE, flat.size - first))
    return result


class _Stream:
    def __init__(self, source: Any) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._source, name)
        return functools.partial(_draw, found, name) if callable(found) else found

    def choice(self, a: Any, *arguments: Any, **keywords: Any) -> Any:
        if not (isinstance(a, ndarray) and a.ndim == 1):
            return _draw(self._source.choice, "choice", a, *arguments, **keywords)
        return a[self.choice(len(a), *arguments, **keywords)]

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if not isinstance(x, ndarray):
            self._source.shuffle(x, *[axis][: bool(axis)])
            return
        x[...] = x.take(self._source.permutation(x.shape[axis]), axis)


def _fresh_seed() -> int:
    """Unpredictable, and the same on all ranks."""
    return int(as_array(np.uint64(secrets.randbits(64))).sum())  # one rank finishes a reduction


class Generator(_Stream):
    """numpy.random.Generator, for these arrays."""

    def __init__(self, bit_generator: Any) -> None:
        super().__init__(np.random.Generator(bit_generator))

    def spawn(self, n_children: int) -> list["Generator"]:
        return [Generator(child.bit_generator) for child in self._source.spawn(n_children)]


class RandomState(_Stream):
    """numpy.random.RandomState, for these arrays."""

    def __init__(self, seed: Any = None) -> None:
        is_generator = isinstance(seed, np.random.BitGenerator)
        super().__init__(np.random.RandomState(seed if is_generator else 0))
        if not is_generator:
            self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        self._source.seed(divmod(_fresh_seed(), 2**32) if seed is None else _for_numpy(seed))

    def rand(self, *shape: Any) -> Any:
        return self.random_sample(shape or None)

    def randn(self, *shape: Any) -> Any:
        return self.standard_normal(shape or None)


def default_rng(seed: Any = None) -> Generator:
    if isinstance(seed, Generator):
        return seed
    source = np.random.default_rng(_fresh_seed() if seed is None else _for_numpy(seed))
    return Generator(source.bit_generator)


class ParallelGenerator:
    """Philox numbers that depend only on the seed, the number of the call and their position.

    They are computed where they are used, and fuse with what uses them.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._source = native.Random(
            _fresh_seed() if seed is None else operator.index(seed) % 2**64
        )

    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        return ndarray(self._source.uniform(_shape(size), number_of(dtype)), True)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Any:
        return ndarray(self._source.normal(_shape(size), number_of(dtype)), True)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        low, high = _reals(low, high)
        return low + (high - low) * self.random(_shape(size, low, high))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        loc, scale = _reals(loc, scale)
        if np.any(scale < 0):
            raise ValueError("scale must not be negative.")
        return loc + scale * self.standard_normal(_shape(size, loc, scale))

    def integers(
        self, low: int, high: int | None = None, size: Any = None, dtype: Any = np.int64
    ) -> Any:
        """Each is 64 random bits modulo the range, so its bias is below the range over 2**64."""
        if np.ndim(low) or (high is not None and np.ndim(high)):
            raise not_covered("ParallelGenerator.integers between arrays")
        low, high = (0, int(low)) if high is None else (int(low), int(high))
        limits = np.iinfo(dtype)
        if not limits.min <= low < high <= limits.max + 1:
            raise ValueError(
                f"the range from {low} to {high} is empty, or not within {limits.dtype}."
            )
        bits: Any = ndarray(self._source.bits(_shape(size)), True)
        return ((bits % (high - low) if high - low < 2**64 else bits) + low % 2**64).astype(dtype)


def _reals(*parameters: Any) -> list[Any]:
    return [float(x) if isinstance(x, int | float) else as_array(x, float) for x in parameters]


def _shape(size: Any, *parameters: Any) -> tuple[int, ...]:
    given = () if size is None else shape_of(size)
    shape = np.broadcast_shapes(given, *map(np.shape, parameters))
    if size is not None and shape != given:
        raise ValueError(f"size is {given}, but the parameters need the shape {shape}.")
    return shape


@functools.cache
def _global_state() -> RandomState:
    return RandomState()


def __getattr__(name: str) -> Any:
    if not name.startswith("_") and hasattr(np.random.RandomState, name):
        return lambda *arguments, **keywords: getattr(_global_state(), name)(*arguments, **keywords)
    if name in ("ranf", "sample"):
        return __getattr__("random_sample")
    if name in ("BitGenerator", "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64", "SeedSequence"):
        return getattr(np.random, name)
    raise missing("numpy.random", name, hasattr(np.random, name))
