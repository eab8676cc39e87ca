"""What the benchmarks share: timing, the machine's own rates, and tables."""

import importlib.util
import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

# After a call, OpenBLAS's threads spin for about this long and would slow the next contender.
SPIN_SECONDS = 0.12


def has_gpu() -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    import torch

    return bool(torch.cuda.is_available())


def wall_seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def gpu_seconds(work: Callable[[], Any], budget: float = 0.03) -> float:
    """The median of three batches after a warm-up, timed with events in torch's stream."""
    import torch

    def batch(calls: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / calls

    work()
    calls = max(1, min(50, int(budget / 3 / batch(1))))
    return statistics.median(batch(calls) for _ in range(3))


def product_rate(dtype: Any, n: int = 8192) -> float:
    """cuBLAS's real operations a second, on random data in device memory."""
    import torch

    a, b, c = (torch.randn(n, n, dtype=dtype, device="cuda") for _ in range(3))
    return (8 if dtype.is_complex else 2) * n**3 / gpu_seconds(lambda: torch.mm(a, b, out=c))


def copy_rate() -> float:
    """Bytes read plus written a second, in a copy within device memory."""
    import torch

    source = torch.rand(2**28, device="cuda")
    target = torch.empty_like(source)
    return float(2 * source.nbytes / gpu_seconds(lambda: target.copy_(source)))


def geometric_mean(values: Iterable[float]) -> float:
    return math.exp(statistics.fmean(math.log(value) for value in values))


def require_close(name: str, error: float, tolerance: float) -> None:
    if not error <= tolerance:
        raise SystemExit(f"{name}: wrong result, relative error {error:.2e} > {tolerance:.0e}")


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """In Markdown."""

    def line(cells: Sequence[Any]) -> str:
        return (
            "| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |"
        )

    return "\n".join([line(header), line(["---"] * len(header)), *map(line, rows)])
