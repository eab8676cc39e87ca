"""Pairwise contractions on the GPU, drawn anew in each run so that nothing can be tuned to them."""

import math
import random

import torch
from measure import table
from pairwise import COLUMNS, CONTENDERS, Case, summary, time_cases

EXTENTS = (2, 3, 4, 5, 7, 8, 10, 12, 16, 17, 24, 30, 32, 45, 64, 77, 100, 128, 150, 256, 500, 1000)
DTYPES = ("float64", "float32", "complex128", "complex64", "bfloat16")
PAIRS = 60


def draw_pair(generator: random.Random, batched: bool) -> Case:
    """M, N and K have 1 to 3 labels each, in a random order in every tensor.

    The largest tensor has 2e7 to 1.2e8 elements, and there are at most 2e11 multiplications.
    """
    while True:
        letters = iter("abcdefghij")
        sizes = [*(generator.randint(1, 3) for _ in range(3)), int(batched)]
        m, n, k, batch = ([next(letters) for _ in range(size)] for size in sizes)
        terms = [m + k + batch, n + k + batch, m + n + batch]
        extents = {label: generator.choice(EXTENTS) for label in m + n + k + batch}
        largest = max(math.prod(extents[label] for label in term) for term in terms)
        if 2e7 <= largest <= 1.2e8 and math.prod(extents.values()) <= 2e11:
            break
    subscripts = "{},{}->{}".format(*("".join(generator.sample(t, len(t))) for t in terms))
    name = " ".join([f"`{subscripts}`", *(f"{label}={n}" for label, n in extents.items())])
    return Case(name, "batch" if batched else "no batch", subscripts, extents)


def run_suite(seed: int | None) -> str:
    seed = random.randrange(2**32) if seed is None else seed
    generator = random.Random(seed)
    cases = [draw_pair(generator, batched=number % 3 == 2) for number in range(PAIRS)]
    results = {name: time_cases(name, cases) for name in DTYPES}
    means = []
    for name, rows in results.items():
        means.append([*summary(name, rows, 3), ""])
        for column, peer in enumerate(CONTENDERS[1:], 4):
            losses = sum(row[3] > 1.1 * row[column] for row in rows)
            means.append([*summary(peer, rows, column), losses])
    parts = [
        f"Time over floor on {torch.cuda.get_device_name()}, with `--seed {seed}`.",
        table(["", "all", "no batch", "batch", "worst", "einfold over 10% slower"], means),
    ]
    for name, rows in results.items():
        parts += [name, table(COLUMNS, rows)]
    return "\n\n".join(parts)
