"""Contractions from host memory under a device budget, beside a peer or the floor. Needs torch."""

import argparse
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import pynvml
import torch
from measure import gpu_seconds, product_rate, require_close, wall_seconds

import einfold

TRANSFORM = "ijk,il,jm,kn->lmn"
BUDGET = "7500MiB"
MIB = 2**20
THREADS = len(os.sched_getaffinity(0))


def random_array(shape: tuple[int, ...], dtype: Any, seed: int) -> Any:
    array = np.empty(shape, dtype)
    parts = np.array_split(array.reshape(-1), 256)

    def fill(index: int) -> None:
        np.random.default_rng([seed, index]).random(dtype=dtype, out=parts[index])
        parts[index] -= 0.5

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(fill, range(len(parts))))
    return array


def touched(shape: tuple[int, ...], dtype: Any) -> Any:
    array = np.empty(shape, dtype)
    torch.from_numpy(array).fill_(float("nan"))
    return array


@contextmanager
def pinned(*arrays: Any) -> Iterator[None]:
    runtime = torch.cuda.cudart()
    for array in arrays:
        torch.cuda.check_error(runtime.cudaHostRegister(array.ctypes.data, array.nbytes, 0))
    yield
    for array in arrays:
        runtime.cudaHostUnregister(array.ctypes.data)


@contextmanager
def card_memory() -> Iterator[None]:
    """Prints how far the card's own count of free memory fell."""
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    samples = [pynvml.nvmlDeviceGetMemoryInfo(card).free]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            samples.append(pynvml.nvmlDeviceGetMemoryInfo(card).free)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    print(f"  the card's free memory fell by {(samples[0] - min(samples)) / MIB:.0f} MiB")


def applied(tensor: Any, vector: Any) -> Any:
    """The last dimension contracted with a vector, on the host."""
    flat = torch.from_numpy(tensor.reshape(-1, len(vector)))
    result = flat @ torch.from_numpy(vector.astype(tensor.dtype))
    return result.numpy().astype(np.float64).reshape(tensor.shape[:-1])


class Probe:
    """Checks a transform through a random vector, so that every element of it takes part."""

    def __init__(self, k: Any, u: Any) -> None:
        self.vector = np.random.default_rng(0).standard_normal(len(u))
        u = u.astype(np.float64)
        self.expected = u.T @ applied(k, u @ self.vector) @ u

    def check(self, name: str, result: Any) -> None:
        difference = applied(result, self.vector) - self.expected
        error = float(np.abs(difference).max() / np.abs(self.expected).max())
        require_close(name, error, 2e-5)


def torch_slab_loop(k: Any, u: Any, slab: int = 150) -> Any:
    source, matrix = torch.from_numpy(k), torch.from_numpy(u).cuda()
    out = torch.from_numpy(np.empty_like(k))
    for i in range(0, len(k), slab):
        out[i : i + slab].copy_(matrix.T @ (source[i : i + slab].cuda() @ matrix))
    for m in range(0, len(k), slab):
        out[:, m : m + slab].copy_(torch.tensordot(matrix, out[:, m : m + slab].cuda(), ([0], [0])))
    return out.numpy()


def link_rates(first: Any, second: Any) -> tuple[float, float, float]:
    """Bytes a second in, out, and both at once, with two pinned arrays. The second is changed."""
    source, target = (torch.from_numpy(a.reshape(-1)[: 2**29]) for a in (first, second))
    inbox, outbox = source.cuda(), source.cuda()
    side = torch.cuda.Stream()

    def both() -> None:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            target.copy_(outbox, non_blocking=True)
        inbox.copy_(source, non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)

    return (
        source.nbytes / gpu_seconds(lambda: inbox.copy_(source, non_blocking=True)),
        source.nbytes / gpu_seconds(lambda: target.copy_(outbox, non_blocking=True)),
        2 * source.nbytes / gpu_seconds(both),
    )


def transform(n: int) -> None:
    k, u = random_array((n, n, n), np.float32, 1), random_array((n, n), np.float32, 2)
    probe = Probe(k, u)
    # A virtual machine's first use of a page is slow, and would burden only the first contender.
    touched((2 * n, n, n), np.float32)

    def run(out: Any = None) -> Any:
        return einfold.einsum(
            TRANSFORM, k, u, u, u, out=out, devices="cuda:0", device_memory=BUDGET
        )

    print(f"{TRANSFORM}, float32, extent {n}, --device-memory {BUDGET}")
    times = []
    for name in ("first call, which starts CUDA", "second call"):
        with card_memory():
            seconds, result = wall_seconds(run)
            print(f"NumPy arrays, {name}: {seconds:.2f} s")
        probe.check(name, result)
        times.append(seconds)
        del result
    floor = 6 * n**4 / product_rate(torch.float32)
    peer, out = wall_seconds(lambda: torch_slab_loop(k, u))
    probe.check("torch", out)
    print(f"torch slab loop: {peer:.2f} s, {peer / times[0]:.1f} times einfold's first call")

    with pinned(k, out):
        into, back, both = link_rates(k, out)
        floor = max(floor, 2 * k.nbytes / into, 2 * k.nbytes / back, 4 * k.nbytes / both)
        print(
            f"link: {into / 1e9:.0f} GB/s in, {back / 1e9:.0f} out, {both / 1e9:.0f} both at once"
        )
        runs = sorted(wall_seconds(lambda: run(out))[0] for _ in range(3))
    probe.check("pinned", out)
    print(f"pinned arrays: {runs[1]:.3f} s, {runs[1] / floor:.2f} times the floor of {floor:.3f} s")


def product(n: int) -> None:
    a, b = random_array((n, n), np.float64, 1), random_array((n, n), np.float64, 2)
    c = touched((n, n), np.float64)
    print(f"ij,jk->ik, float64, n = {n}, pinned, --device-memory 8GiB")

    def run() -> None:
        einfold.einsum("ij,jk->ik", a, b, out=c, devices="cuda:0", device_memory="8GiB")

    with pinned(a, b, c):
        with card_memory():
            seconds = sorted(wall_seconds(run)[0] for _ in range(3))[1]
        left, right = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
    vector = np.random.default_rng(0).standard_normal(n)
    expected = applied(a, applied(b, vector))
    error = np.abs(applied(c, vector) - expected).max() / np.abs(expected).max()
    require_close("product", float(error), 1e-12)

    short = 2 * n**3 / product_rate(torch.float64)
    whole = left @ right
    torch.cuda.synchronize()
    peer, _ = wall_seconds(lambda: (torch.mm(left, right, out=whole), torch.cuda.synchronize()))
    print(f"einfold: {seconds:.3f} s, {2 * n**3 / seconds / 1e12:.1f} TFLOP/s")
    print(f"cuBLAS on the same, in device memory: {peer:.3f} s; einfold has {peer / seconds:.0%}")
    print(f"at cuBLAS's rate for n = 8192: {short:.3f} s; einfold has {short / seconds:.0%}")


def overwrite(n: int) -> None:
    k, u = random_array((n, n, n), np.float32, 1), random_array((n, n), np.float32, 2)
    probe = Probe(k, u)
    print(f"{TRANSFORM}, float32, extent {n} ({k.nbytes / 1e9:.0f} GB), overwriting its input")
    with card_memory():
        seconds, result = wall_seconds(
            lambda: einfold.einsum(TRANSFORM, k, u, u, u, overwrite=True, device_memory=BUDGET)
        )
    if result.ctypes.data != k.ctypes.data:
        raise SystemExit("the result is not in the input's memory")
    probe.check("overwrite", k)
    report = einfold.last_report() or {}
    print(
        f"einfold: {seconds:.2f} s, with {report['peak_host_bytes'] / MIB:.0f} MiB of host memory"
    )


CASES = {
    "transform": (transform, 1500),
    "product": (product, 40000),
    "overwrite": (overwrite, 2800),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="+", choices=CASES, help="transform first, for its first call"
    )
    parser.add_argument("--extent", type=int, help="in place of each case's own")
    arguments = parser.parse_args()
    for name in arguments.cases:
        case, extent = CASES[name]
        start = time.perf_counter()
        case(arguments.extent or extent)
        einfold.release_memory()
        torch.cuda.empty_cache()
        print(f"({torch.cuda.get_device_name()}, {time.perf_counter() - start:.0f} s in all)\n")


if __name__ == "__main__":
    main()
