"""Small tensor networks, and the cost of a tree by code that the library does not share."""

import json
import math
from collections import Counter

import numpy as np
import opt_einsum
from support import integers


def lattice(rows, columns, extent=2, open_sites=0):
    """Subscripts and shapes of a square lattice. Its first `open_sites` have an output label."""
    bonds = {}

    def bond(*key):
        return bonds.setdefault(key, opt_einsum.get_symbol(len(bonds)))

    output = [bond("open", site) for site in range(open_sites)]
    terms = []
    for row, column in np.ndindex(rows, columns):
        term = [bond("down", r, column) for r in (row - 1, row) if 0 <= r < rows - 1]
        term += [bond("right", row, c) for c in (column - 1, column) if 0 <= c < columns - 1]
        terms.append("".join(term + output[len(terms) : len(terms) + 1]))
    return ",".join(terms) + "->" + "".join(output), [(extent,) * len(term) for term in terms]


def filled(rng, shapes, dtype=np.float64):
    """Ones and twos, of either sign, so that few slices vanish and all sums are exact."""
    arrays = [integers(rng, shape, dtype) for shape in shapes]
    return [np.where(array == 0, 1, array) for array in arrays]


def as_network(subscripts, shapes):
    inputs, output = subscripts.split("->")
    sizes = dict(zip(inputs.replace(",", ""), sum(shapes, ()), strict=True))
    terms = [list(term) for term in inputs.split(",")]
    return {"inputs": terms, "output": list(output), "size_dict": sizes}


def write_network(path, subscripts, shapes, **more):
    path.write_text(json.dumps(as_network(subscripts, shapes) | more))
    return path


def rescore(subscripts, shapes, report):
    """The multiplications of all slices, and the elements of the largest result in one."""
    network = as_network(subscripts, shapes)
    sliced = set(report["sliced"])

    def volume(labels):
        return math.prod(network["size_dict"][label] for label in labels)

    live = {number: set(term) - sliced for number, term in enumerate(network["inputs"])}
    holders = Counter(label for term in (*live.values(), network["output"]) for label in term)
    total = largest = 0
    for number, pair in enumerate(report["ssa_path"], len(live)):
        left, right = map(live.pop, pair)
        holders.subtract([*left, *right])
        live[number] = {label for label in left | right if holders[label]}
        holders.update(live[number])
        total += volume(left | right)
        largest = max(largest, volume(live[number]))
    assert len(live) == 1
    return total * volume(sliced), largest
