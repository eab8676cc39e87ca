"""The product of a matrix with its own transpose, which needs half the flops of a general one.

python bench/symmetric.py [ORDER]
"""

import statistics
import sys
import time

import numpy as np
from measure import SPIN_SECONDS, gpu_seconds, has_gpu, require_close, table, wall_seconds

import einfold

GRAM = "ip,jp->ij"


def on_cpu(n: int) -> list[object]:
    """NumPy notices the one matrix too, and calls syrk."""
    a = np.random.default_rng().standard_normal((n, n))
    works = (lambda: a @ a.T), (lambda: einfold.einsum(GRAM, a, a, devices="cpu"))
    times: tuple[list[float], ...] = [], []
    results = {}
    for turn in (0, 1, 1, 0, 0, 1):
        time.sleep(SPIN_SECONDS)
        seconds, results[turn] = wall_seconds(works[turn])
        times[turn].append(seconds)
    error = np.linalg.norm(results[1] - results[0]) / np.linalg.norm(results[0])
    require_close(GRAM, float(error), 1e-13)
    theirs, ours = map(statistics.median, times)
    return ["NumPy's a @ a.T", n, einfold.last_report()["flops"] / (2 * n**3), ours, theirs / ours]


def on_gpu(n: int) -> list[object]:
    import torch

    a, found, expected = (torch.randn(n, n, dtype=torch.float64, device="cuda") for _ in range(3))
    theirs = gpu_seconds(lambda: torch.mm(a, a.T, out=expected))
    ours = gpu_seconds(lambda: einfold.einsum(GRAM, a, a, out=found))
    require_close(GRAM, float((found - expected).norm() / expected.norm()), 1e-13)
    return ["cuBLAS's gemm", n, einfold.last_report()["flops"] / (2 * n**3), ours, theirs / ours]


def main() -> None:
    order = int(sys.argv[1]) if len(sys.argv) > 1 else None
    rows = [on_cpu(order or 3000), *([on_gpu(order or 16384)] if has_gpu() else [])]
    print(table(["beside", "n", "share of the flops", "seconds", "speed-up"], rows))


main()
