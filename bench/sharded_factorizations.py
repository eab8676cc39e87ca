"""einfold.linalg on row shards, beside one of the same ranks alone. It is in float64.

    mpirun -n 2 python bench/sharded_factorizations.py [--order N] [--devices cpu] [--threads 1]

Every result is checked. Errors are in units of n epsilon, where 30 is the limit. A second table
has the matrices that a rank sends, by dry run, on more ranks than there are.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from measure import table

import einfold
from einfold import linalg

EPSILON = 2.0**-52


def cases(n: int) -> Iterator[tuple[str, str, list[Any], Callable[..., Any]]]:
    """Each with the function that makes the last operand again from the results."""
    rng = np.random.default_rng(0)
    a, tall = rng.standard_normal((n, n)), rng.standard_normal((32 * n, n // 8))
    yield "cholesky", "cholesky", [a + a.T + n * np.eye(n)], lambda low: low @ low.T
    shifted = a + 2 * n**0.5 * np.eye(n)
    yield "solve, n columns", "solve", [shifted, a], lambda x: shifted @ x
    yield "qr", "qr", [a], lambda q, r: q @ r
    yield "qr, 32 n by n / 8", "qr", [tall], lambda q, r: q @ r
    yield "svd, 32 n by n / 8", "svd", [tall], lambda u, s, vh: u * s @ vh
    yield "eigh", "eigh", [a + a.T], lambda w, v: v * w @ v.T


def best_of_two(work: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    for _ in range(2):
        einfold.Shard(np.zeros(1))  # it waits for all ranks
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def compare(name: str, operands: list[Any], remake: Callable[..., Any], **options: Any) -> Any:
    world, function = einfold.Ranks(), getattr(linalg, name)
    if name == "svd":
        options["full_matrices"] = False
    shards = [einfold.Shard(x[world.block(x.shape)]) for x in operands]
    alone, _ = best_of_two(lambda: world.rank == 0 and function(*operands, **options))
    together, found = best_of_two(lambda: function(*shards, **options))
    parts = found if isinstance(found, tuple) else [found]
    again = remake(*(x.gather() if isinstance(x, einfold.Shard) else x for x in parts))
    error = np.linalg.norm(again - operands[-1], 1) / np.linalg.norm(operands[-1], 1)
    error /= max(again.shape) * EPSILON
    if not error < 30:
        raise SystemExit(f"{name} is wrong: its error is {error:.3g} n epsilon")
    return alone, together, alone / together, error


def traffic(n: int, counts: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
    gpus = {"devices": "cuda", "device_memory": "70GiB", "host_memory": "1000GiB"}
    for title, name, shapes in (
        ("cholesky", "cholesky", [(n, n)]),
        ("solve, 1 column", "solve", [(n, n), (n, 1)]),
        ("solve, n columns", "solve", [(n, n), (n, n)]),
    ):
        reports = (linalg.dry_run(name, *shapes, ranks=count, **gpus).report for count in counts)
        yield title, *(each["bytes_sent"] / each["ranks"] / (8 * n * n) for each in reports)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--order", type=int, default=4096)
    parser.add_argument("--devices", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    options = {"devices": arguments.devices, "threads": arguments.threads}
    rows = [(title, *compare(*case, **options)) for title, *case in cases(arguments.order)]
    if (world := einfold.Ranks()).rank == 0:
        heads = f"n = {arguments.order}", "one, s", f"{world.size} ranks, s", "speed-up", "error"
        print(table(heads, rows), end="\n\n")
        n, counts = 40000, (4, 16, 61, 64)
        print(table((f"n = {n}", *(f"{x} ranks" for x in counts)), list(traffic(n, counts))))


if __name__ == "__main__":
    main()
