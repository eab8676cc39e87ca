"""Seeded random einsums: expressions, element types, layouts and budgets."""

import math
import string
from dataclasses import dataclass

import numpy as np
from support import DTYPES, KiB, budget, integers

# The naive oracle takes one step for each position of all labels.
MOST_POSITIONS = 400_000
LAYOUTS = ["plain", "plain", "fortran", "permuted", "strided", "unaligned", "swapped", "repeated"]


def pick(rng, items):
    return items[rng.integers(len(items))]


def relaid(rng, array, layout):
    """The same values in other memory. Only "repeated", which has a zero stride, changes them."""
    if array.ndim == 0 or array.size == 0 or layout == "plain":
        return array.copy()
    if layout == "repeated":
        return np.broadcast_to(array.take([0], axis=rng.integers(array.ndim)), array.shape)
    if layout == "swapped":
        return array.astype(array.dtype.newbyteorder())
    if layout == "fortran":
        return array.copy(order="F")
    if layout == "unaligned":
        view = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    else:
        order = rng.permutation(array.ndim)
        steps = [pick(rng, [1, 1, -1, 2, -2]) if layout == "strided" else 1 for _ in order]
        shape = [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
        view = np.zeros(shape, array.dtype)[tuple(slice(None, None, step) for step in steps)]
        view = view.transpose(np.argsort(order))
    view[...] = array
    return view


def _extents(rng, count):
    weights = rng.uniform(0.3, 1, count)
    positions = MOST_POSITIONS ** pick(rng, [0.4, 0.9, 1, 1])
    extents = [max(1, int(positions ** (weight / weights.sum()))) for weight in weights]
    if rng.random() < 0.15:
        extents[rng.integers(count)] = pick(rng, [0, 1, 1])
    return extents


def random_expression(rng):
    """The subscripts, and the operands' shapes."""
    count = int(rng.integers(1, 7))
    extents = _extents(rng, count)
    hidden = [extents.pop() for _ in range(min(pick(rng, [0, 0, 0, 1, 2]), count - 1))]
    letters = [str(x) for x in rng.choice(list(string.ascii_letters), len(extents), replace=False)]
    extent_of = dict(zip(letters, extents, strict=True))
    terms, shapes = [], []
    for _ in range(pick(rng, [1, 2, 2, 2, 3, 3, 4, 5])):
        term = [str(x) for x in rng.permutation(letters) if rng.random() < 0.65]
        own = {x: 1 if rng.random() < 0.05 else extent_of[x] for x in term}
        elements = math.prod([*own.values(), *hidden])
        if term and rng.random() < 0.3 and elements * own[term[0]] < MOST_POSITIONS:
            term.insert(rng.integers(len(term) + 1), term[0])
        shape = [own[x] for x in term]
        if hidden and rng.random() < 0.7:
            at = rng.integers(len(term) + 1)
            term.insert(at, "...")
            shape[at:at] = [pick(rng, [n, n, 1]) for n in hidden[rng.integers(len(hidden)) :]]
        terms.append(term)
        shapes.append(tuple(shape))
    subscripts = ",".join("".join(term) for term in terms)
    if rng.random() < 0.85:
        used = sorted({x for term in terms for x in term})
        kept = [x for x in rng.permutation(used) if x == "..." or rng.random() < 0.6]
        subscripts += "->" + "".join(kept)
    return subscripts, shapes


@dataclass
class Job:
    subscripts: str
    operands: list
    expected: np.ndarray
    options: dict

    def __str__(self):
        layouts = [(x.dtype.str, x.shape, x.strides) for x in self.operands]
        return f"{self.subscripts} of {layouts} with {self.options}"


def random_job(rng, devices):
    subscripts, shapes = random_expression(rng)
    common = pick(rng, [*DTYPES, *DTYPES[-4:] * 3])
    dtypes = [pick(rng, DTYPES) if rng.random() < 0.15 else common for _ in shapes]
    operands = [
        relaid(rng, integers(rng, shape, dtype, largest=1), pick(rng, LAYOUTS))
        for shape, dtype in zip(shapes, dtypes, strict=True)
    ]
    # NumPy rounds partial sums of float16, and einfold only the total.
    dtype = np.result_type(*operands).newbyteorder("=")
    wide = np.float32 if dtype == np.float16 else dtype
    with np.errstate(over="ignore"):
        expected = np.einsum(subscripts, *(x.astype(wide) for x in operands)).astype(dtype)
    options = {"devices": devices, "threads": pick(rng, [1, 2, 3])}
    if rng.random() < 0.85:
        options |= budget(devices, pick(rng, [32, 32, 32, 33, 50, 128, 1024]) * KiB)
    if devices != "cpu" and rng.random() < 0.4:
        options["host_memory"] = pick(rng, [32, 100, 4096]) * KiB
    return Job(subscripts, operands, np.asarray(expected), options)
