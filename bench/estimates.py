"""A plan's `estimated_seconds` beside the time of its run, for jobs that stream from NumPy arrays.

    python bench/estimates.py [--seed N] [--devices cuda:0]

The largest tensor of each job has 2 to 5 GB. Sizes and budgets are drawn anew in each run.
"""

import argparse
import math
import random
from typing import Any

import numpy as np
from measure import require_close, table, wall_seconds
from streaming import random_array, touched

import einfold

# The extents are relative. Those of capital letters are kept as they are.
JOBS = (
    ("pqrs,pi,qj,rk,sl->ijkl", dict.fromkeys("pqrsijkl", 1)),
    ("ik,kj->ij", dict.fromkeys("ijk", 1)),
    ("ijk->kji", dict.fromkeys("ijk", 1)),
    ("Pia,Pjb->iajb", {"P": 2000, "i": 1, "j": 1, "a": 8, "b": 8}),
    ("ijk,il,jm,kn->lmn", dict.fromkeys("ijklmn", 1)),
    ("abcd,cdIJ->abIJ", {**dict.fromkeys("abcd", 1), "I": 20, "J": 20}),
    ("pI,pJ->IJ", {"p": 1, "I": 1000, "J": 1000}),
    ("bIK,bKJ->bIJ", {"b": 1, "I": 200, "J": 200, "K": 200}),
    ("ij,ji->ij", dict.fromkeys("ij", 1)),
    ("pqrs,qs->pr", dict.fromkeys("pqrs", 1)),
)


def scaled(terms: list[str], extents: dict[str, int], elements: float) -> dict[str, int]:
    """The extents with which the largest tensor has about this many elements."""

    def factor_for(term: str) -> float:
        volume = math.prod(extents[label] for label in term)
        free = sum(map(str.islower, term))
        return float((elements / volume) ** (1 / free)) if free else math.inf

    factor = min(map(factor_for, terms))
    return {label: round(n * factor) if label.islower() else n for label, n in extents.items()}


def check(subscripts: str, operands: list[Any], result: Any, generator: random.Random) -> None:
    """Three elements, each by NumPy in double precision."""
    inputs, output = subscripts.split("->")
    errors, sizes = [], []
    for _ in range(3):
        at = dict(zip(output, map(generator.randrange, result.shape), strict=True))
        arguments: list[Any] = []
        for term, operand in zip(inputs.split(","), operands, strict=True):
            part = operand[tuple(at.get(label, slice(None)) for label in term)]
            arguments += [part, [ord(label) % 52 for label in term if label not in at]]
        expected = np.einsum(*arguments, [], optimize=True)
        errors.append(abs(result[tuple(at.values())] - expected))
        sizes.append(abs(expected))
    require_close(subscripts, max(errors) / max(sizes), 3000 * np.finfo(result.dtype).eps)


def run_job(
    subscripts: str, extents: dict[str, int], generator: random.Random, devices: str
) -> Any:
    dtype = np.dtype(generator.choice(["float32", "float64"]))
    *terms, output = subscripts.replace("->", ",").split(",")
    extents = scaled([*terms, output], extents, generator.uniform(2e9, 5e9) / dtype.itemsize)
    shapes = [tuple(extents[label] for label in term) for term in terms]
    operands = [random_array(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    options = {"devices": devices, "device_memory": generator.choice(["1GiB", "2GiB"])}
    row: list[Any] = [f"`{subscripts}`", dtype.name, options["device_memory"]]
    result = einfold.einsum(subscripts, *operands, **options)  # loads the kernels
    for out in (result, None):
        seconds, result = wall_seconds(
            lambda out=out: einfold.einsum(subscripts, *operands, out=out, **options)
        )
        row += [seconds, (einfold.last_report() or {})["estimated_seconds"] / seconds]
    check(subscripts, operands, result, generator)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(2**32))
    parser.add_argument("--devices", default="cuda:0")
    arguments = parser.parse_args()
    generator = random.Random(arguments.seed)
    # A virtual machine's first use of a page is slower than any later first touch.
    touched((20, 2**27), np.float64)
    rows = [run_job(*job, generator, arguments.devices) for job in JOBS]
    times = ["into `out`, s", "estimate over that", "into a new array, s", "estimate over that"]
    print(f"With --seed {arguments.seed}:\n\n{table(['job', 'type', 'budget', *times], rows)}")


if __name__ == "__main__":
    main()
