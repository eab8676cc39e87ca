"""Random programs of operations, views and assignments, run on NumPy and einfold.numpy in step.

All values are small whole numbers or wrap, so the two must agree exactly.
"""

import operator
import random
import warnings
from pathlib import Path

import numpy as np

import einfold.numpy as enp

DTYPES = ["?", "i1", "u2", "i4", "i8", "f4", "f8", "f8", "c16"]
BINARY = ["add", "subtract", "multiply", "maximum", "minimum", "less", "not_equal"]
IN_PLACE = [operator.iadd, operator.isub, operator.imul]
REDUCTIONS = ["sum", "max", "min", "any", "all", "argmax", "argmin"]


class Program:
    def __init__(self, seed, largest):
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.largest = largest
        self.pairs = []
        self.log = []

    def values(self, shape, dtype=None):
        values = self.rng.integers(-3, 4, shape).astype(dtype or self.random.choice(DTYPES))
        if values.dtype.kind == "c":
            values.imag = self.rng.integers(-3, 4, shape)
        return values, enp.asarray(values)

    def new(self):
        rank = self.random.randint(1, 4)
        side = max(int(self.largest ** (1 / rank)), 2)
        return self.values([self.random.randint(max(side // 2, 1), side) for _ in range(rank)])

    def pick(self):
        return self.random.choice(self.pairs)

    def key(self, shape):
        entries = []
        for extent in shape:
            ends = [
                self.random.choice([None, None, self.random.randint(-extent, extent)]) for _ in "ab"
            ]
            step = self.random.choice([1, 1, 1, 2, -1, -3])
            is_integer = extent and self.random.random() < 0.15
            entries.append(
                self.random.randrange(-extent, extent) if is_integer else slice(*ends, step)
            )
            entries += [None] * (self.random.random() < 0.05)
        return (*entries, ...)

    def partner(self, pair):
        """Something that broadcasts to its shape, and often shares its memory."""
        shape = pair[0].shape
        alike = [other for other in self.pairs if other[0].shape == shape]
        kind = self.random.randrange(5)
        if kind == 0:
            return (self.random.choice([2, 1, True, 3.0]),) * 2
        if kind == 1 and shape:
            return tuple(np.flip(x, 0) if x is pair[0] else enp.flip(x, 0) for x in pair)
        if kind == 2 or not alike:
            return self.values(
                [self.random.choice([x, x, 1]) for x in shape[self.random.randint(0, 1) :]]
            )
        return self.random.choice(alike)

    def choose(self):
        """A function of the module and some arrays, and those arrays."""
        choice, a = self.random, self.pick()
        shape, rank = a[0].shape, a[0].ndim
        kind = choice.randrange(15)
        if kind < 3:
            name, other = choice.choice(BINARY), choice.choice(BINARY[:2])
            return (
                lambda m, x, y, z: getattr(m, other)(getattr(m, name)(x, y), z),
                [a, self.partner(a), self.partner(a)],
            )
        if kind == 3:
            key = self.key(shape)
            return lambda m, x: x[key], [a]
        if kind == 4:
            axes = choice.sample(range(rank), rank)
            return lambda m, x: x.transpose(axes), [a]
        if kind == 5:
            # Whether a reshape is a view depends on the layout, which NumPy's results inherit.
            first = choice.choice([x for x in range(1, 7) if a[0].size % x == 0])
            return lambda m, x: x.copy().reshape(first, x.size // first), [a]
        if kind == 6:
            name = choice.choice(REDUCTIONS)
            axis = tuple(choice.sample(range(rank), choice.randint(0, rank)))
            axis = choice.choice([None, *range(rank)]) if name.startswith("arg") else axis
            keep = choice.random() < 0.5
            return lambda m, x, y: getattr(x * y, name)(axis, keepdims=keep), [a, self.partner(a)]
        if kind == 7:
            update = choice.choice(IN_PLACE)
            return lambda m, x, y: update(x, y), [a, self.partner(a)]
        if kind == 8:
            key = self.key(shape)
            return lambda m, x, y: x.__setitem__(key, y), [a, self.partner((a[0][key], a[1][key]))]
        if kind == 9 and rank:
            shift = choice.randint(1, 3)
            low, high = choice.sample([slice(shift, None), slice(-shift)], 2)
            return lambda m, x: x.__setitem__(low, x[high] + x[low]), [a]
        if kind == 10:
            return lambda m, x: x.__setitem__(x != 2, 1), [a]
        if kind == 11:
            return lambda m, x: x.__setitem__(x != 0, x[x != 0][::-1]), [a]
        if kind == 12:
            return lambda m, x, y, z: m.where(y, x, z), [a, self.partner(a), self.partner(a)]
        if kind == 13 and a[0].size < self.largest:
            axis = choice.randint(0, rank)
            return lambda m, x: m.stack([x, x + x], axis), [a]
        dtype = choice.choice(["?", "i8", "c16"] if a[0].dtype.kind != "c" else ["?", "c16"])
        return lambda m, x: x.astype(dtype), [a]

    def step(self):
        function, arguments = self.choose()
        self.log.append((function.__code__.co_firstlineno, [np.shape(x) for x, _ in arguments]))
        try:
            expected = function(np, *(x for x, _ in arguments))
        except (TypeError, ValueError) as error:
            try:
                function(enp, *(x for _, x in arguments))
            except (TypeError, ValueError):
                return
            raise AssertionError(f"NumPy raises {error!r}: {self.log}") from error
        found = function(enp, *(x for _, x in arguments))
        if isinstance(expected, np.generic):
            self.check((expected, found))
        elif expected is not None:
            self.pairs.append((expected, found))

    def check(self, pair):
        np.testing.assert_array_equal(np.asarray(pair[1]), pair[0], str(self.log), strict=True)

    def tame(self):
        """Floats that have grown would be rounded, and so differently in each order of a sum."""
        for pair in self.pairs:
            if pair[0].dtype.kind in "fc" and pair[0].size and abs(pair[0]).max() > 20:
                for x in pair:
                    x[...] = x != 0

    def run(self, steps):
        self.pairs = [self.new() for _ in range(2)]
        for _ in range(steps):
            if self.random.random() < 0.1:
                self.pairs.append(self.new())
            self.step()
            self.tame()
            # Dropping an array lets it be fused away, and reading one runs all that is waiting.
            if len(self.pairs) > 5:
                self.pairs.pop(self.random.randrange(len(self.pairs)))
            if self.random.random() < 0.08:
                self.check(self.pick())
        for pair in self.pairs:
            self.check(pair)


def check_programs(seeds, largest, steps=30):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        for seed in seeds:
            Program(seed, largest).run(steps)


EXAMPLES = {
    "jacobi": (150, 6),
    "conjugate_gradients": (200,),
    "black_scholes": (30_000,),
    "logistic_regression": (5000, 7, 5),
}


def check_example(name):
    """Runs its very text twice: as it is, and with the import changed to NumPy's."""
    text = (Path(__file__).parents[2] / "examples" / f"{name}.py").read_text()
    results = []
    for module in ("einfold.numpy", "numpy"):
        names = {"__name__": name}
        exec(text.replace("\nimport einfold.numpy as np", f"\nimport {module} as np"), names)
        results.append(names["main"](*EXAMPLES[name]))
    assert list(map(type, results)) == [enp.ndarray, np.ndarray]
    np.testing.assert_allclose(np.asarray(results[0]), results[1], 1e-9, 1e-10, strict=True)
