"""Large matrix products in narrow and mixed types on the GPU, beside cuBLAS."""

import statistics
from typing import Any

import torch
from measure import gpu_seconds, require_close, table

import einfold

CASES = [("float32", 8192), ("float32", 16384), ("complex64", 8192), ("complex64", 12000)]
CASES += [(name, n) for name in ("float16", "bfloat16") for n in (1024, 2048, 4096, 8192, 16384)]
CASES += [("bfloat16", 8191)]
MIXED_CASES = [("ij,jk->ik", 8192), ("ij,kj->ki", 8192), ("ij,j->i", 16384)]
CHECKED_ROWS = 512


def run_case(dtype_name: str, n: int) -> list[Any]:
    dtype = getattr(torch, dtype_name)
    a, b, ours, theirs = (torch.randn(n, n, dtype=dtype, device="cuda") for _ in range(4))
    plan = einfold.plan("ij,jk->ik", a, b)
    # The GPU lowers its clock as it draws more power, so the two take turns, and each goes first.
    works = (lambda: torch.mm(a, b, out=theirs)), (lambda: plan(a, b, out=ours))
    times: tuple[list[float], ...] = [], []
    for turn in (0, 1, 1, 0, 1, 0, 0, 1):
        times[turn].append(gpu_seconds(works[turn]))
    their_seconds, our_seconds = map(statistics.median, times)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    rows = torch.randperm(n, device="cuda")[:CHECKED_ROWS]
    exact = a[rows].to(wide) @ b.to(wide)
    errors = [float((result[rows] - exact).norm() / exact.norm()) for result in (ours, theirs)]
    require_close(dtype_name, errors[0], 2 * errors[1])
    rate = (8 if dtype.is_complex else 2) * n**3 / our_seconds / 1e12
    return [dtype_name, n, rate, their_seconds / our_seconds, *errors]


def run_mixed_case(subscripts: str, n: int) -> list[Any]:
    """torch must convert the real operand, which is part of its time."""
    shapes = [[n] * len(term) for term in subscripts.replace("->", ",").split(",")]
    a = torch.randn(shapes[0], dtype=torch.float64, device="cuda")
    b, ours = (torch.randn(shape, dtype=torch.complex128, device="cuda") for shape in shapes[1:])

    def theirs() -> torch.Tensor:
        return torch.einsum(subscripts, a.to(b.dtype), b).contiguous()

    plan = einfold.plan(subscripts, a, b)
    speed = gpu_seconds(theirs) / gpu_seconds(lambda: plan(a, b, out=ours))
    require_close(subscripts, float((ours - theirs()).norm() / ours.norm()), 1e-13)
    return [f"`{subscripts}`", n, speed]


def run_suite() -> str:
    header = ["type", "n", "TFLOP/s", "speed-up over cuBLAS", "error", "cuBLAS's error"]
    narrow = table(header, [run_case(*case) for case in CASES])
    header = ["float64 by complex128", "n", "speed-up over torch"]
    return narrow + "\n\n" + table(header, [run_mixed_case(*case) for case in MIXED_CASES])
