"""Sorts, gathers and transforms of einfold.numpy on one core: beside NumPy, and past the budget.

    python bench/array_algorithms.py [memory] [budget] [--budget-mib 2]

Times are the process's own, the least of several. Every result is checked against NumPy's.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from measure import require_close, table

import einfold
import einfold.numpy as enp

# `x` has normal numbers, `f` is that in float32, `z` is complex, `a` is `x` as a square, `p` is a
# permutation, `k` has integers below 1000, `s` has 1000 sorted numbers, and `b` is x > 0.
CALLS = """
m.sort(x); m.sort(f); m.sort(k); m.sort(a); m.sort(a, 0); m.argsort(x); m.lexsort((x, k))
m.partition(x, 1000)[1000]; m.argpartition(x, 1000)[1000]; m.median(x); m.percentile(x, [5, 95])
m.searchsorted(s, x); m.unique(x); m.unique(k); m.isin(p, k[:500]); x[p]; a[p[:1000] % 1000]
m.put(x.copy(), p, x); m.add.at(x.copy(), p, x); x[b]; m.nonzero(b)[0]; m.cumsum(x); m.bincount(k)
m.histogram(x, 100)[0]; m.convolve(x, s[:5]); m.convolve(x, s[:100]); m.fft.fft(z); m.fft.rfft(x)
m.fft.fft2(a)
""".strip().replace("\n", "; ").split("; ")  # fmt: skip


def least_seconds(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        result = None  # its memory is free for the next
        enp.synchronize()
        start = time.process_time()
        result = work()
        enp.synchronize()
        times.append(time.process_time() - start)
    return min(times), result


def check(name: str, found: Any, expected: Any) -> None:
    if expected is not None:
        error = np.abs(np.asarray(found) * 1 - expected).max() / np.abs(expected).max()
        require_close(name, error, 1e-12)


def in_memory(size: int = 10**6) -> str:
    rng = np.random.default_rng(0)
    x = rng.normal(size=size)
    theirs = {"x": x, "f": x.astype("f4"), "z": x + 1j * x[::-1], "a": x.reshape(1000, -1)}
    theirs |= {"p": rng.permutation(size), "k": rng.integers(0, 1000, size), "b": x > 0}
    theirs["s"] = np.sort(x[:1000])
    ours = {name: enp.array(array) for name, array in theirs.items()}
    rows = []
    for call in CALLS:
        (theirs_time, expected), (our_time, found) = (
            least_seconds(lambda names=names: eval(call, names), 5)  # noqa: B023
            for names in ({"m": np, **theirs}, {"m": enp, **ours})
        )
        check(call, found, expected)
        figures = (1e3 * our_time, 1e3 * theirs_time, our_time / theirs_time)
        rows.append([f"`{call.replace('m.', '')}`", *(f"{x:.2f}" for x in figures)])
    return table(["Call", "einfold, ms", "NumPy, ms", "Ratio"], rows)


def past_the_budget(budget: int) -> str:
    rng = np.random.default_rng(0)
    rows = []
    for call in ("m.sort(x)", "m.argsort(x)", "x[p]", "m.fft.fft(x)"):
        times = []
        for multiple in (4, 40):
            is_complex = "fft" in call
            x = rng.normal(size=multiple * budget // 8).view(complex if is_complex else float)
            theirs = {"x": x} | ({"p": rng.permutation(x.size)} if "[p]" in call else {})
            with einfold.options(host_memory=budget):
                ours = {"m": enp} | {name: enp.array(array) for name, array in theirs.items()}
                seconds, found = least_seconds(lambda: eval(call, ours), 3)  # noqa: B023
                check(call, found, eval(call, {"m": np, **theirs}))
            times.append(seconds)
        figures = (f"{times[0]:.3f}", f"{times[1]:.2f}", f"{times[1] / times[0]:.1f}")
        rows.append([f"`{call.replace('m.', '')}`", *figures])
    return table(["Call", "4 budgets, s", "40 budgets, s", "Growth"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["memory", "budget"])
    parser.add_argument("--budget-mib", type=int, default=2)
    arguments = parser.parse_args()
    with einfold.options(devices="cpu", threads=1):
        if "memory" in arguments.parts:
            print(in_memory())
        if "budget" in arguments.parts:
            print(past_the_budget(arguments.budget_mib << 20))


if __name__ == "__main__":
    main()
