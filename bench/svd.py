"""einfold's SVD on a GPU beside cuSOLVER's gesvdp and gesvd, with the time of each stage.

    python bench/svd.py [--gesvd] [--no-peer] [CASE ...]

A case is an order, then any of: complex, single, graded, deficient, host, and `keepK` for a
`decompose` that keeps K values; and last a budget in GiB, as in 8192,keep256 and 8192,host,0.25.
The peers make the whole SVD, with the whole card and their data on it. gesvd runs only with
--gesvd, since it takes ten times as long. Errors are in units of n epsilon, where 30 is the limit.
"""

import argparse
import ctypes
import functools
from pathlib import Path
from typing import Any

import torch
from eigh import STAGES, stage_seconds, timed
from measure import require_close, table

import einfold
from einfold import linalg

CASES = ("4096", "8192", "16384", "8192,complex", "8192,graded", "8192,keep256", "8192,host,0.25")
CUDA_TYPES = {torch.float32: 0, torch.float64: 1, torch.complex64: 4, torch.complex128: 5}


@functools.cache
def solver() -> tuple[Any, Any]:
    """The cuSOLVER that torch uses, and a handle."""
    torch.linalg.svd(torch.eye(2, device="cuda"))
    paths = Path("/proc/self/maps").read_text().split()
    library = ctypes.CDLL(next(path for path in paths if "libcusolver.so" in path))
    handle = ctypes.c_void_p()
    library.cusolverDnCreate(ctypes.byref(handle))
    return library, handle


def gesvdp_seconds(a: Any) -> float:
    """Without its allocations and the copy of `a`. Infinite if it fails, or its result is wrong."""
    library, handle = solver()
    n, dtype = ctypes.c_int64(len(a)), CUDA_TYPES[a.dtype]
    work, s = a.mT.contiguous(), torch.empty(len(a), dtype=a.real.dtype, device="cuda")
    u, v, info = torch.empty_like(work), torch.empty_like(work), torch.zeros(1).int().cuda()

    def at(tensor: Any) -> Any:
        return ctypes.c_void_p(tensor.data_ptr())

    given = (handle, None, 1, 1, n, n, dtype, at(work), n, CUDA_TYPES[s.dtype], at(s))
    vectors = (dtype, at(u), n, dtype, at(v), n, dtype)
    sizes = ctypes.c_size_t(), ctypes.c_size_t()
    if library.cusolverDnXgesvdp_bufferSize(*given, *vectors, *map(ctypes.byref, sizes)):
        return float("inf")
    on_device = torch.empty(sizes[0].value, dtype=torch.uint8, device="cuda")
    on_host = torch.empty(sizes[1].value + 1, dtype=torch.uint8)
    rest = (at(on_device), sizes[0], at(on_host), sizes[1], at(info), (ctypes.c_double * 1)())
    seconds, status = timed(lambda: library.cusolverDnXgesvdp(*given, *vectors, *rest))
    return seconds if status == 0 and error_of(a, u.mT, s, v.conj()) < 30 else float("inf")


def error_of(a: Any, u: Any, s: Any, vh: Any) -> float:
    """The worst residual or loss of orthogonality, in the Frobenius norm, by random vectors."""
    x = torch.randn(len(s), 16, dtype=a.dtype, device=a.device) / 4
    left, right, weighted = u @ x, vh.mH @ x, s[:, None] * x
    residuals = [a @ right - u @ weighted, a.mH @ left - vh.mH @ weighted]
    errors = [each / a.norm() for each in residuals] + [u.mH @ left - x, vh @ right - x]
    worst = torch.stack([each.norm() for each in errors]).max().nan_to_num(float("inf"))
    return float(worst) / len(a) / torch.finfo(a.dtype).eps


def matrix_for(n: int, dtype: Any, words: list[str]) -> Any:
    def random(rows: int, columns: int) -> Any:
        return torch.randn(rows, columns, dtype=dtype, device="cuda")

    if "graded" in words:
        left, right = (torch.linalg.qr(random(n, n)).Q for _ in range(2))
        return left * torch.logspace(0, -16, n, dtype=dtype.to_real(), device="cuda") @ right
    return random(n, n // 4) @ random(n // 4, n) if "deficient" in words else random(n, n)


def run_case(case: str, peer: bool, with_gesvd: bool) -> tuple[Any, ...]:
    order, *words = case.split(",")
    real = torch.float32 if "single" in words else torch.float64
    on_gpu = matrix_for(int(order), real.to_complex() if "complex" in words else real, words)
    a = on_gpu.cpu() if "host" in words else on_gpu
    options = {"device_memory": f"{words[-1]}GiB"} if words and words[-1][0].isdigit() else {}
    kept = [int(word.removeprefix("keep")) for word in words if word.startswith("keep")]

    def work() -> Any:
        if kept:
            return einfold.decompose("ij->ix,xj", a, max_extent=kept[0], devices="cuda", **options)
        return linalg.svd(a, devices="cuda:0", **options)

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        timed(work)
    seconds, factors = timed(work)
    method = einfold.last_report()["methods"][0]
    error = error_of(on_gpu, *(each.cuda() for each in factors))
    require_close(case, error, 30)
    del factors
    polar = min(gesvdp_seconds(on_gpu) for _ in range(1 + (len(a) <= 8192))) if peer else None
    safe = timed(lambda: torch.linalg.svd(on_gpu, driver="gesvd"))[0] if with_gesvd else None
    best = min((each for each in (polar, safe) if each is not None), default=None)
    figures = [seconds, polar, safe, best and best / seconds, error]
    return case, method, *("" if x is None else x for x in figures), *stage_seconds(profile)


def run_suite(cases: Any = CASES, peer: bool = True, with_gesvd: bool = False) -> str:
    header = ("case", "method", "seconds", "gesvdp", "gesvd", "ratio", "error", *STAGES)
    rows = []
    for case in cases:
        rows.append(run_case(case, peer, with_gesvd))
        print(table(header, rows[-1:]).splitlines()[-1], flush=True)
    return table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--gesvd", action="store_true")
    arguments = parser.parse_args()
    print(f"\n{run_suite(arguments.cases, not arguments.no_peer, arguments.gesvd)}")
