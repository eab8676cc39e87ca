"""einfold's eigh on a GPU beside torch.linalg.eigh, with the time of each stage.

    python bench/eigh.py [--no-peer] [CASE ...]

A case is an order, then any of: complex, single, values, host, and last a budget in GiB, as in
16384, 16384,complex and 32768,host,8. The peer always has the whole card, and its data on it.
Every result is checked. Errors are in units of n epsilon, where 30 is the limit. The stages come
from the profiler's timeline of the timed run.
"""

import argparse
import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from measure import require_close, table, wall_seconds

import einfold
from einfold import linalg

CASES = ("8192", "16384", "16384,complex", "32768", "32768,values", "32768,host,8", "50000")
SLAB = 4096

# The kernel that opens each stage. Whatever runs until the next of these belongs to it.
OPENERS = {
    "factor": "to band",
    "sweep": "chase",
    "solve": "secular",
    "write_vectors": "merges",
    "prepare": "undo chase",
}
STAGES = ("load", *OPENERS.values(), "undo band")


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    torch.cuda.empty_cache()
    torch.cuda.synchronize()
    return wall_seconds(lambda: (work(), torch.cuda.synchronize())[0])


def random_hermitian(n: int, dtype: Any) -> Any:
    """By slabs, so that it takes the memory of one matrix."""
    a = torch.randn(n, n, dtype=dtype, device="cuda")
    for i in range(0, n, SLAB):
        both = a[i : i + SLAB, i:] + a[i:, i : i + SLAB].mH
        a[i : i + SLAB, i:], a[i:, i : i + SLAB] = both, both.mH
    return a


def error_of(a: Any, w: Any, v: Any) -> float:
    """The worst of the residual and the loss of orthogonality, in the Frobenius norm.

    Random vectors estimate both. Values alone must give the traces of a and a^2.
    """
    n = len(a)
    size = float(torch.linalg.norm(a))
    if v is None:
        errors = [abs(float(w.norm()) / size - 1), float((w.sum() - a.trace()).abs()) / size]
    else:
        x = torch.randn(n, 16, dtype=a.dtype, device=a.device) / 4
        y = v @ x
        errors = [float((a @ y - v @ (w[:, None] * x)).norm()) / size, float((v.mH @ y - x).norm())]
    return float(
        (max(errors) if math.isfinite(sum(errors)) else math.inf) / n / torch.finfo(a.dtype).eps
    )


def stage_seconds(profile: Any) -> list[float]:
    events = [e for e in profile.profiler.kineto_results.events() if "CUDA" in str(e.device_type())]
    events.sort(key=lambda event: event.start_ns())
    seconds: dict[str, float] = defaultdict(float)
    stage, clock = "load", events[0].start_ns()
    for event in events:
        name = event.name()
        opened = [s for k, s in OPENERS.items() if "gpu::eigh::" in name and f"::{k}" in name]
        if stage == "undo chase" and "gemm" in name:
            opened = ["undo band"]
        stage = opened[0] if opened else stage
        end = max(clock, event.start_ns() + event.duration_ns())
        seconds[stage] += (end - clock) / 1e9
        clock = end
    return [seconds[stage] for stage in STAGES]


@functools.cache
def peer_seconds(n: int, dtype: Any, values: bool) -> float | str:
    a = random_hermitian(n, dtype)
    try:
        return timed(lambda: (torch.linalg.eigvalsh if values else torch.linalg.eigh)(a))[0]
    except RuntimeError as error:
        return "out of memory" if "memory" in str(error) else "fails"


def run_case(case: str, peer: bool) -> tuple[Any, ...]:
    order, *words = case.split(",")
    n, values = int(order), "values" in words
    real = torch.float32 if "single" in words else torch.float64
    dtype = real.to_complex() if "complex" in words else real
    options = {"device_memory": f"{words[-1]}GiB"} if words and words[-1].isdigit() else {}
    a = random_hermitian(n, dtype)
    a = torch.zeros(n, n, dtype=dtype).copy_(a) if "host" in words else a

    def work() -> Any:
        if values:
            return linalg.eigvalsh(a, devices="cuda:0", **options), None
        return linalg.eigh(a, devices="cuda:0", **options)

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds, (w, v) = timed(work)
    report = einfold.last_report()
    held = 0 if "host" in words else 1 if values else 2
    matrices = held + report["peak_device_bytes"] / a.nbytes
    error = error_of(a, w, v)
    require_close(case, error, 30)
    a = w = v = None
    other = peer_seconds(n, dtype, values) if peer else "not run"
    ratio = other / seconds if isinstance(other, float) else ""
    return (
        case,
        report["methods"][-1],
        seconds,
        other,
        ratio,
        matrices,
        error,
        *stage_seconds(profile),
    )


def run_suite(cases: Any = CASES, peer: bool = True) -> str:
    # Loads both libraries' kernels.
    for dtype in {torch.complex128 if "complex" in case else torch.float64 for case in cases}:
        small = random_hermitian(2048, dtype)
        linalg.eigh(small, device_memory=3 * small.nbytes)
        if peer:
            torch.linalg.eigh(small)
    header = ("case", "method", "seconds", "torch", "ratio", "matrices on device", "error", *STAGES)
    rows = []
    for case in cases:
        rows.append(run_case(case, peer))
        print(table(header, rows[-1:]).splitlines()[-1], flush=True)
    return table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES)
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    print(f"\n{run_suite(arguments.cases, not arguments.no_peer)}")
