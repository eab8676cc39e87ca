"""Symmetric work beside general: a matrix times its transpose, and on a GPU the transform.

python bench/symmetric.py [ORDER]
"""

import importlib
import statistics
import sys
import time

import numpy as np
from measure import SPIN_SECONDS, gpu_seconds, has_gpu, require_close, table, wall_seconds

import einfold

GRAM = "ip,jp->ij"
TRANSFORM = "ijk,il,jm,kn->lmn"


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


def transform_on_gpu(n: int, dtype: str) -> list[object]:
    import torch

    kind = {"dtype": getattr(torch, dtype), "device": "cuda"}
    terms, u = torch.randn(n, 32, **kind), torch.randn(n, n, **kind)
    tensor, out = torch.empty(n, n, n, **kind), torch.empty(n, n, n, **kind)
    for i in range(n):
        torch.mm(terms * terms[i], terms.T, out=tensor[i])
    plain = gpu_seconds(lambda: einfold.einsum(TRANSFORM, tensor, u, u.clone(), u.clone(), out=out))
    expected = out[::7, ::5, ::3].clone()
    out.fill_(np.nan)
    symmetric = einfold.Symmetric(tensor, [(0, 1, 2)])
    ours = gpu_seconds(lambda: einfold.einsum(TRANSFORM, symmetric, u, u, u, out=out))
    error = float((out[::7, ::5, ::3] - expected).norm() / expected.norm())
    require_close(TRANSFORM, error, 100 * float(np.finfo(dtype).eps))
    share = einfold.last_report()["flops"] / (6 * n**4)
    return [f"our plain transform, {dtype}", n, share, ours, plain / ours]


def transform_from_host(n: int, device_memory: str) -> list[object]:
    """Of NumPy arrays in float32, into a new packed array."""
    rng = np.random.default_rng()
    terms, u = rng.standard_normal((n, 32), "f4"), rng.standard_normal((n, n), "f4")
    tensor = einfold.einsum("ip,jp,kp->ijk", terms, terms, terms)
    symmetric = einfold.Symmetric(tensor, [(0, 1, 2)])
    with einfold.options(devices="cuda", device_memory=device_memory):
        plain, dense = wall_seconds(
            lambda: einfold.einsum(TRANSFORM, tensor, u, u.copy(), u.copy())
        )
        ours, found = wall_seconds(
            lambda: einfold.einsum(TRANSFORM, symmetric, u, u, u, packed=True)
        )
    k, j, i = np.sort(rng.integers(0, n, (3, 10**5)), axis=0)
    expected = dense[i, j, k]
    difference = found.data[i * (i + 1) * (i + 2) // 6 + j * (j + 1) // 2 + k] - expected
    error = np.linalg.norm(difference) / np.linalg.norm(expected)
    require_close(TRANSFORM, float(error), 100 * float(np.finfo("f4").eps))
    share = einfold.last_report()["flops"] / (6 * n**4)
    return [f"the same from the host, under {device_memory}", n, share, ours, plain / ours]


def main() -> None:
    order = int(sys.argv[1]) if len(sys.argv) > 1 else None
    rows = [on_cpu(order or 3000)]
    if has_gpu():
        rows.append(on_gpu(order or 16384))
        rows += [transform_on_gpu(order or 1500, dtype) for dtype in ("float64", "float32")]
        importlib.import_module("torch").cuda.empty_cache()
        rows += [transform_from_host(order or 1500, memory) for memory in ("60GiB", "7500MiB")]
    print(table(["beside", "n", "share of the flops", "seconds", "speed-up"], rows))


if __name__ == "__main__":
    main()
