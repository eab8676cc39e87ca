"""Pairwise contractions on the CPU, beside numpy.einsum and pytblis, with results in C order."""

import argparse
import math
import os
import random
import string
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import pytblis
from measure import SPIN_SECONDS, geometric_mean, require_close, table
from tccg import read_tccg

import einfold

TOLERANCES = {"float32": 1e-5, "float64": 1e-13, "complex64": 1e-5, "complex128": 1e-13}
RANDOM_FAMILIES = ("general", "batch", "bits", "skinny", "reduction")
DEFAULT_DTYPES = ("float64", "float32")

# A case is shrunk until it is within both.
MOST_ELEMENTS = 2**23
MOST_MULTIPLICATIONS = 2**30


@dataclass
class Contraction:
    family: str
    subscripts: str
    extents: dict[str, int]

    def shapes(self) -> list[list[int]]:
        return [[self.extents[x] for x in t] for t in self.subscripts.replace("->", ",").split(",")]

    def fits(self) -> bool:
        return (
            max(map(math.prod, self.shapes())) <= MOST_ELEMENTS
            and math.prod(self.extents.values()) <= MOST_MULTIPLICATIONS
        )


@dataclass
class Timing:
    case: Contraction
    einfold: float
    numpy: float
    pytblis: float


def tccg_cases() -> Iterator[Contraction]:
    """The longest extent is lowered by 4, until the case fits."""
    for _, family, subscripts, extents in read_tccg():
        case = Contraction(family, subscripts, extents)
        while not case.fits():
            extents[max(extents, key=extents.__getitem__)] -= 4
        yield case


def random_case(generator: random.Random, family: str) -> Contraction:
    uniform = generator.uniform
    # The base-2 logarithms of the volumes of the batch, m, n and k labels.
    bits: Sequence[float] = {
        "general": (0, uniform(6, 13), uniform(6, 11), uniform(4, 10)),
        "batch": (uniform(3, 12), uniform(2, 8), uniform(2, 8), uniform(2, 8)),
        "bits": (0, generator.randint(18, 20), generator.randint(1, 4), generator.randint(2, 4)),
        "skinny": (0, uniform(14, 19), uniform(1, 4), uniform(1, 6)),
        "reduction": (*(generator.choice((0, uniform(1, 5))) for _ in range(3)), uniform(14, 21)),
    }[family]
    names = iter(string.ascii_letters)
    groups: list[dict[str, int]] = []
    for total in bits:
        count = int(total) if family == "bits" else min(int(total), generator.randint(1, 3))
        weights = [1 if family == "bits" else uniform(1, 2) for _ in range(count)]
        groups.append(
            {next(names): max(2, round(2 ** (total * w / sum(weights)))) for w in weights}
        )
    batch, m, n, k = groups
    terms = [[*batch, *m, *k], [*batch, *n, *k], [*batch, *m, *n]]
    a, b, c = ("".join(generator.sample(term, len(term))) for term in terms)
    case = Contraction(family, f"{a},{b}->{c}", batch | m | n | k)
    return case if case.fits() else random_case(generator, family)


def random_cases(seed: int, each: int) -> Iterator[Contraction]:
    generator = random.Random(seed)
    for family in RANDOM_FAMILIES:
        for _ in range(each):
            yield random_case(generator, family)


def all_cases(seed: int = 0, each: int = 8) -> list[Contraction]:
    return [*tccg_cases(), *random_cases(seed, each)]


def time_case(case: Contraction, dtype: str, threads: int, turns: int) -> Timing:
    """The best call of each contender, in turns of two calls. Each call allocates its result."""
    generator = np.random.default_rng(0)
    # Positive terms keep the relative error of a single long sum meaningful.
    low = 0 if math.prod(case.shapes()[2]) < 16 else -1

    def operand(shape: list[int]) -> Any:
        values = generator.uniform(low, 1, shape)
        if "complex" in dtype:
            values = values + 1j * generator.uniform(low, 1, shape)
        return values.astype(dtype)

    a, b = map(operand, case.shapes()[:2])
    text = case.subscripts
    contenders: list[Callable[[], Any]] = [
        lambda: einfold.einsum(text, a, b, order="C", threads=threads),
        lambda: np.asarray(np.einsum(text, a, b, optimize=True), order="C"),
        lambda: pytblis.einsum(text, a, b, out=np.empty(case.shapes()[2], dtype)),
    ]
    wide = np.result_type(dtype, np.float64)
    expected = np.einsum(text, a.astype(wide), b.astype(wide), optimize=True)
    error = np.abs(contenders[0]() - expected).max() / np.abs(expected).max()
    require_close(text, float(error), TOLERANCES[dtype])
    # One thread's own time leaves out what other processes take of a shared machine.
    clock = time.thread_time if threads == 1 else time.perf_counter

    def turn(work: Callable[[], Any]) -> float:
        time.sleep(SPIN_SECONDS if threads > 1 else 0)
        return min(timeit.repeat(work, timer=clock, repeat=2, number=1))

    return Timing(case, *np.min([list(map(turn, contenders)) for _ in range(turns)], axis=0))


def summary_table(timings: Sequence[Timing]) -> str:
    groups = {
        t.case.family: [u for u in timings if u.case.family == t.case.family] for t in timings
    }
    totals = {
        "all of TCCG": [t for t in timings if t.case.family not in RANDOM_FAMILIES],
        "all random": [t for t in timings if t.case.family in RANDOM_FAMILIES],
        "all": list(timings),
    }
    rows = []
    for name, group in (groups | totals).items():
        if not group:
            continue
        peers = [t.numpy / t.einfold for t in group], [t.pytblis / t.einfold for t in group]
        rows.append([name, len(group), *(f(r) for r in peers for f in (geometric_mean, min))])
    return table(["family", "cases", "over NumPy", "worst", "over pytblis", "worst"], rows)


def case_table(timings: Sequence[Timing]) -> str:
    def row(t: Timing) -> list[Any]:
        extents = " ".join(f"{x}={n}" for x, n in t.case.extents.items() if n != 2)
        ratios = t.numpy / t.einfold, t.pytblis / t.einfold
        return [t.case.family, t.case.subscripts, extents, 1e3 * t.einfold, *ratios]

    header = ["family", "case", "extents other than 2", "ms", "over NumPy", "over pytblis"]
    return table(header, map(row, timings))


def run_suite(
    cases: Sequence[Contraction] = (),
    dtypes: Sequence[str] = DEFAULT_DTYPES,
    turns: int = 2,
    every_case: bool = False,
) -> str:
    """All take NumPy's count of threads, which the variable OPENBLAS_NUM_THREADS sets."""
    threads = int(os.environ.get("OPENBLAS_NUM_THREADS", len(os.sched_getaffinity(0))))
    pytblis.set_num_threads(threads)
    parts = [", ".join(f"{name} {version(name)}" for name in ("numpy", "pytblis"))]
    for dtype in dtypes:
        timings = [time_case(case, dtype, threads, turns) for case in cases or all_cases()]
        shown = [t for t in timings if every_case or t.einfold > min(t.numpy, t.pytblis)]
        parts += [
            f"{dtype}, threads: {threads}. The peer's time over einfold's, as geometric means:",
            summary_table(timings),
            "Every case:" if every_case else f"Losses: {len(shown)}",
            case_table(shown),
        ]
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtypes", nargs="+", choices=TOLERANCES, default=DEFAULT_DTYPES)
    parser.add_argument("--families", nargs="+", help="only these, such as ttm or bits")
    parser.add_argument("--seed", type=int, default=0, help="for the random cases")
    parser.add_argument("--each", type=int, default=8, help="random cases in each family")
    parser.add_argument("--turns", type=int, default=2, help="for each contender; the best counts")
    parser.add_argument("--cases", action="store_true", help="print every case, not only losses")
    arguments = parser.parse_args()
    cases = all_cases(arguments.seed, arguments.each)
    cases = [c for c in cases if not arguments.families or c.family in arguments.families]
    if not cases:
        parser.error("no case is of those families")
    print(run_suite(cases, arguments.dtypes, arguments.turns, arguments.cases))


if __name__ == "__main__":
    main()
