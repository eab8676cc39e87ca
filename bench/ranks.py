"""Several CPU ranks against one: python bench/ranks.py [--launcher 'mpiexec --bind-to core'].

Each rank has one thread. Times are the best of a few runs of a plan, and every result is checked.
With `predict`, it prints the model's figures for many GPUs instead, which measures nothing.
"""

import argparse
import json
import resource
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import einfold

OPTIONS: dict[str, Any] = {"comm": "world", "devices": "cpu", "threads": 1}
RUNS = 3


def best_of(run: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    for _ in range(RUNS):
        result = None  # the earlier one must not count towards the peak
        einfold.Shard(np.zeros(1))  # the ranks start together
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return min(times), result


def lattice(side: int, extent: int) -> tuple[list[list[int]], list[tuple[int, ...]]]:
    bonds: dict[tuple[int, int], int] = {}
    terms: list[list[int]] = [[] for _ in range(side * side)]
    for site in range(side * side):
        for other in (site + 1, site + side):
            if other < side * side and (other == site + side or other % side):
                for end in (site, other):
                    terms[end].append(bonds.setdefault((site, other), len(bonds)))
    return terms, [(extent,) * len(term) for term in terms]


def sliced() -> dict[str, float]:
    terms, shapes = lattice(12, 4)
    rng = np.random.default_rng(0)
    pairs = [
        x for term, shape in zip(terms, shapes, strict=True) for x in (rng.random(shape), term)
    ]
    # The same tree on any number of ranks.
    alone = OPTIONS | {"comm": "none"}
    tree = einfold.plan(*pairs, [], max_intermediate=4**10, search_trials=4, **alone)
    plan = einfold.plan(*pairs, [], optimize=tree, **OPTIONS)
    seconds, value = best_of(lambda: plan(*pairs[::2]))
    error = abs(value / einfold.einsum(*pairs, [], search_trials=1, **alone) - 1)
    return {"seconds": seconds, "error": float(error)}


def product(n: int = 5000) -> dict[str, float]:
    world = einfold.Ranks()
    rows = world.block((n, n))[0]
    rng = np.random.default_rng(world.rank)
    a, b = (einfold.Shard(rng.random((rows.stop - rows.start, n))) for _ in range(2))
    seconds, c = best_of(lambda: einfold.einsum("ik,kj", a, b, **OPTIONS))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    x = np.random.default_rng(0).random(n)
    expected = a.local @ einfold.Shard(b.local @ x).gather()
    error = np.abs(c.local @ x / expected - 1).max()
    error, peak = einfold.Shard(np.array([[error, peak]])).gather().max(axis=0)
    return {"seconds": seconds, "error": error, "peak_mib": peak}


def on_ranks(launcher: str, size: int, case: str) -> dict[str, float]:
    words = [*shlex.split(launcher), "-n", str(size), sys.executable, __file__, "--inside", case]
    figures: dict[str, float] = json.loads(subprocess.check_output(words))
    if not figures["error"] < 1e-10:
        sys.exit(f"{case} on {size} ranks is wrong: {figures}")
    return figures


def compare(launcher: str) -> None:
    for case in ("sliced", "product"):
        one, two = (on_ranks(launcher, size, case) for size in (1, 2))
        ratio = one["seconds"] / two["seconds"]
        print(
            f"{case}: {one['seconds']:.2f} s on 1 rank, {two['seconds']:.2f} s on 2: {ratio:.2f}x"
        )
    peak, alone = on_ranks(launcher, 4, "product")["peak_mib"], one["peak_mib"]
    print(
        f"product: {alone:.0f} MiB resident on 1 rank, {peak:.0f} on each of 4: {peak / alone:.0%}"
    )


def predict() -> None:
    terms, shapes = lattice(18, 4)
    network = [x for pair in zip(shapes, terms, strict=True) for x in pair]
    cases: dict[str, list[Any]] = {
        "product": ["ik,kj", (200_000, 200_000), (200_000, 200_000)],
        "transform": ["ijk,il,jm,kn->lmn", (4096,) * 3, *[(4096, 4096)] * 3],
        "network": [*network, []],
    }
    options = {
        "devices": "cuda:0",
        "device_memory": "70g",
        "host_memory": "200g",
        "search_trials": 4,
    }
    for name, arguments in cases.items():
        for ranks in (8, 32, 128, 512, 1024):
            report = einfold.plan(*arguments, ranks=ranks, **options).report
            print(
                name,
                ranks,
                f"{report['estimated_seconds']:.3g} s",
                f"{report['bytes_sent'] / ranks:.3g} B",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", nargs="?", choices=["compare", "predict"], default="compare")
    parser.add_argument("--launcher", default="mpiexec")
    parser.add_argument("--inside", choices=["sliced", "product"], help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.inside:
        found = sliced() if given.inside == "sliced" else product()
        if einfold.Ranks().rank == 0:
            print(json.dumps(found))
    elif given.what == "predict":
        predict()
    else:
        compare(given.launcher)
