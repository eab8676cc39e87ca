"""einfold.numpy beside NumPy and CuPy, each running the same program, and beside the link.

    python bench/arrays.py [cpu] [gpu] [streamed]

Every result is checked against the peer's.
"""

import argparse
import functools
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from measure import SPIN_SECONDS, require_close, table, wall_seconds

import einfold
import einfold.numpy as enp


@functools.cache
def example(name: str, module: Any) -> dict[str, Any]:
    """The example's functions, on that module's arrays."""
    names: dict[str, Any] = {"__name__": name}
    exec((Path(__file__).parents[1] / "examples" / f"{name}.py").read_text(), names)
    names["np"] = module
    return names


def median_seconds(work: Any, wait: Any, repeats: int = 5) -> tuple[float, Any]:
    time.sleep(SPIN_SECONDS)
    times = []
    for _ in range(repeats + 1):
        result = None  # its memory is free for the next
        wait()
        seconds, (result, _) = wall_seconds(lambda: (work(), wait()))
        times.append(seconds)
    return statistics.median(times[1:]), result


def programs(size: int) -> dict[str, tuple[Any, list[tuple[tuple[int, ...], float, float]]]]:
    """Each takes the module and arrays of these shapes, uniform between these bounds."""
    side = int(size**0.5)
    options = [((size,), 5, 30), ((size,), 1, 100), ((size,), 0.25, 10)]
    square = [((side, side), 0, 1)]

    def jacobi(m: Any, grid: Any) -> Any:
        grid = grid.copy()
        example("jacobi", m)["relax"](grid, 4)
        return (grid,)

    return {
        "Black-Scholes": (lambda m, *x: example("black_scholes", m)["price"](*x), options),
        "4 steps of Jacobi": (jacobi, square),
        "x + y": (lambda m, x, y: (x + y,), options[:2]),
        "sum((x - y)**2)": (lambda m, x, y: (m.sum((x - y) ** 2),), options[:2]),
        "sum over rows": (lambda m, a: (a.sum(0),), square),
        "matrix @ vector": (lambda m, a, v: (a @ v,), [*square, ((side,), 0, 1)]),
    }


def compare(peer: Any, wait: Any, size: int, repeats: int) -> str:
    rows = []
    rng = peer.random.default_rng(0)
    for name, (program, inputs) in programs(size).items():
        for dtype in ("float64", "float32"):
            theirs = [rng.uniform(low, high, shape).astype(dtype) for shape, low, high in inputs]
            ours = [enp.asarray(x) for x in theirs]
            their_time, expected = median_seconds(lambda: program(peer, *theirs), wait, repeats)  # noqa: B023
            our_time, found = median_seconds(lambda: program(enp, *ours), enp.synchronize, repeats)  # noqa: B023
            for x, y in zip(found, expected, strict=True):
                error = abs(peer.from_dlpack(x) - y).max() / abs(y).max()
                require_close(name, float(error), 1e-12 if dtype == "float64" else 1e-4)
            rows.append([name, dtype, their_time * 1e3, our_time * 1e3, their_time / our_time])
    return table(
        [f"{size:.0e} elements", "type", f"{peer.__name__}, ms", "einfold, ms", "speed-up"], rows
    )


def on_cpu() -> str:
    with einfold.options(devices="cpu"):
        return compare(np, lambda: None, 10**7, 3)


def on_gpu() -> str:
    import cupy

    with einfold.options(devices="cuda:0"):
        text = compare(cupy, cupy.cuda.Device().synchronize, 10**8, 5)
    cupy.get_default_memory_pool().free_all_blocks()
    einfold.release_memory()
    return text


def link_seconds(bytes_in: float, bytes_out: float) -> float:
    """What plain copies of so much pinned memory take, in both directions at once."""
    import torch

    piece = 2**28
    host = [torch.rand(piece // 4).pin_memory() for _ in range(2)]
    device = [x.cuda() for x in host]
    streams = [torch.cuda.Stream() for _ in range(2)]

    def copy() -> None:
        for stream, source, target, total in zip(
            streams, (host[0], device[1]), (device[0], host[1]), (bytes_in, bytes_out), strict=True
        ):
            with torch.cuda.stream(stream):
                for _ in range(round(total / piece)):
                    target.copy_(source, non_blocking=True)

    return median_seconds(copy, torch.cuda.synchronize, 3)[0]


def streamed(budget: int = 2**30) -> str:
    """Each array alone is twice the device's budget."""
    rng = np.random.default_rng(0)
    a, b = (rng.random(2 * budget // 8) for _ in range(2))
    chains = {
        "sum(exp(x) * y + sqrt(x))": (lambda m, x, y: m.sum(m.exp(x) * y + m.sqrt(x)), 0),
        "exp(x) * y + sqrt(x)": (lambda m, x, y: m.exp(x) * y + m.sqrt(x), a.nbytes),
    }
    rows = []
    with einfold.options(devices="cuda:0", device_memory=budget):
        x, y = enp.asarray(a), enp.asarray(b)
        for name, (chain, written) in chains.items():
            seconds, found = median_seconds(lambda: chain(enp, x, y), enp.synchronize, 3)  # noqa: B023
            expected = chain(np, a, b)
            require_close(name, np.max(abs(np.asarray(found) - expected) / expected), 1e-12)
            link = link_seconds(a.nbytes + b.nbytes, written)
            moved = (a.nbytes + b.nbytes + written) / 1e9
            rows.append([name, moved / link, moved / seconds, f"{link / seconds:.0%}"])
    return table(
        ["4 GiB of host arrays, 1 GiB budget", "link, GB/s", "einfold, GB/s", "share"], rows
    )


def main() -> None:
    suites = {"cpu": on_cpu, "gpu": on_gpu, "streamed": streamed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["cpu"], help=", ".join(suites))
    for name in parser.parse_args().suites:
        print(suites[name](), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
