"""einfold.linalg on a GPU beside torch.linalg, in float64 unless it says otherwise.

    python bench/factorizations.py [PART ...]

Every result is checked. Errors are in units of n epsilon, where 30 is the limit.
"""

import argparse
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from measure import require_close, table, wall_seconds
from streaming import pinned, touched

import einfold
from einfold import linalg

NAMES = ("cholesky", "solve", "inv", "qr", "eigh", "svd")
Rows = Iterator[tuple[Any, ...]]


def timed(work: Callable[[], Any], seconds: float = 0.03) -> tuple[float, Any]:
    """The best of 3 to 100 runs, as `seconds` allow. One of over a second is not repeated."""

    def finished() -> Any:
        result = work()
        torch.cuda.synchronize()
        return result

    times: list[float] = []
    while not times or (
        times[0] < 1 and len(times) < 100 and (len(times) < 3 or sum(times[1:]) < seconds)
    ):
        result = None
        torch.cuda.synchronize()
        taken, result = wall_seconds(finished)
        times.append(taken)
    return min(times), result


def random(*shape: int, dtype: Any = torch.float64) -> Any:
    return torch.randn(shape, dtype=dtype, device="cuda")


def definite(*shape: int, dtype: Any = torch.float64) -> Any:
    a = random(*shape, dtype=dtype)
    a = a + a.mH
    a.diagonal(dim1=-2, dim2=-1).add_(4 * math.sqrt(shape[-1]) + 8)
    return a


def relative(found: Any, expected: Any) -> float:
    return float((found - expected).norm() / expected.norm())


def error_of(name: str, a: Any, result: Any, *sides: Any) -> float:
    """The worst of the residual and the loss of orthogonality, through random vectors."""
    x = random(*a.shape[:-2], a.shape[-1], 4).to(a)

    def loss(q: Any) -> float:
        return relative(q.mH @ (q @ x), x)

    if name == "eigh":
        w, v = result
        errors = [relative(v @ (w[..., None] * (v.mH @ x)), a @ x), loss(v)]
    elif name == "svd":
        u, s, vh = result
        errors = [relative(u @ (s[..., None] * (vh @ x)), a @ x), loss(u), loss(vh)]
    elif name == "qr":
        errors = [relative(result[0] @ (result[1] @ x), a @ x), loss(result[0])]
    elif name == "cholesky":
        errors = [relative(result @ (result.mH @ x), a @ x)]
    else:
        x, b = (result, sides[0]) if sides else (result @ x, x)
        norm = torch.linalg.matrix_norm
        errors = [float((norm(a @ x - b) / (norm(a) * norm(x))).max())]
    return float(max(errors) / (a.shape[-1] * torch.finfo(a.dtype).eps))


def checked(name: str, a: Any, result: Any, *sides: Any) -> float:
    error = error_of(name, a, result, *sides)
    require_close(f"{name} of {tuple(a.shape)}", error, 30)
    return error


def compare(name: str, a: Any, note: str = "", driver: str | None = "gesvd") -> tuple[Any, ...]:
    sides = [random(*a.shape[:-1], 4, dtype=a.dtype)] if name == "solve" else []
    keywords = {"full_matrices": False} if name == "svd" else {}
    chosen = {"driver": driver} if name == "svd" and a.ndim == 2 else {}
    peer, function = getattr(torch.linalg, name), getattr(linalg, name)
    theirs, result = timed(lambda: peer(a, *sides, **keywords, **chosen))
    their_error = error_of(name, a, result, *sides)
    del result
    ours, result = timed(lambda: function(a, *sides, **keywords))
    work = f"{name}, {'x'.join(map(str, a.shape))}{note}"
    methods = "; ".join(einfold.last_report()["methods"])
    return work, ours, theirs, theirs / ours, checked(name, a, result, *sides), their_error, methods


def operand(name: str, *shape: int, dtype: Any = torch.float64) -> Any:
    return (definite if name in ("cholesky", "eigh") else random)(*shape, dtype=dtype)


def most_members(name: str, order: int) -> int:
    """Beyond these torch fails, or takes the members one by one for seconds."""
    if name in ("eigh", "svd") and order > 32:
        return 20
    return {"qr": 500, "eigh": 10000}.get(name, 100000)


def sizes() -> Rows:
    """Small and medium matrices, alone and in batches. torch's SVDs are by its default, gesvdj."""
    alone = [(1, n) for n in (4, 16, 32, 64, 100, 128, 200, 512, 1024)]
    many = [(100000, 4), (10000, 16), (20, 32), (5000, 32), (500, 64), (50, 200)]
    types = (torch.float32, torch.float64, torch.complex64, torch.complex128)
    for name, (count, n), dtype in itertools.product(NAMES, alone + many, types):
        batch = [min(count, most_members(name, n))] if count > 1 else []
        note = ", " + str(dtype).removeprefix("torch.")
        yield compare(name, operand(name, *batch, n, n, dtype=dtype), note, None)


def in_core() -> Rows:
    for name, orders in (
        ("cholesky", (1024, 8192, 32768)),
        ("inv", (1024, 8192)),
        ("qr", (1024, 4096, 16384)),
        ("eigh", (1024, 4096)),
    ):
        for n in orders:
            yield compare(name, operand(name, n, n))


def tall() -> Rows:
    for shape in ((262144, 2048), (2097152, 256)):
        yield compare("qr", random(*shape))


def svd() -> Rows:
    for n in (1024, 8192):
        yield compare("svd", random(n, n))


def deficient() -> Rows:
    yield compare("svd", random(8192, 2048) @ random(2048, 8192), ", rank 2048")
    n = 4096
    graded = torch.logspace(0, -16, n, dtype=torch.float64, device="cuda")
    left, right = (torch.linalg.qr(random(n, n)).Q for _ in range(2))
    yield compare("svd", left * graded @ right, ", graded to 1e-16")


def large_svd() -> Rows:
    """Where gesvd has given negative singular values. It would take minutes, and is not run."""
    a = random(19000, 19000)
    seconds, result = timed(lambda: linalg.svd(a))
    require_close("the least singular value", -float(result.S.min()), 0)
    methods = "; ".join(einfold.last_report()["methods"])
    yield "svd, 19000x19000", seconds, "", "", checked("svd", a, result), "", methods


def batches() -> Rows:
    for name in ("cholesky", "inv", "qr", "eigh"):
        yield compare(name, definite(500, 64, 64))
    a = torch.complex(random(10000, 16, 16), random(10000, 16, 16))
    on_host = a.cpu().numpy()
    # In both orders, so that neither of the first two always runs after the other.
    best = dict.fromkeys(("cpu", "auto", "cuda"), math.inf)
    for devices in ["cpu", "auto", "cuda", "auto", "cpu", "cuda"] * 2:
        seconds = timed(functools.partial(linalg.svd, on_host, devices=devices))[0]
        best[devices] = min(best[devices], seconds)
    times = ", ".join(f"{seconds:.3g} s on {devices}" for devices, seconds in best.items())
    print(f"10^4 SVDs of complex128 16x16 from host memory: {times}")
    yield compare("svd", a, ", complex128")


def streamed() -> Rows:
    """Here the peer is the faster of einfold and torch with the matrix in device memory."""
    n = 60000
    a = definite(n, n)
    row = compare("cholesky", a)
    yield row
    in_memory = min(row[1:3])
    source, target = touched((n, n), np.float64), touched((n, n), np.float64)

    def measure(note: str, **keywords: Any) -> tuple[Any, ...]:
        seconds, factor = wall_seconds(
            lambda: linalg.cholesky(source, devices="cuda", device_memory="8GiB", **keywords)
        )
        error = checked("cholesky", a, torch.from_numpy(factor).cuda())
        return (
            f"the same under 8 GiB, {note}",
            seconds,
            in_memory,
            in_memory / seconds,
            error,
            "",
            "streamed",
        )

    with pinned(source):
        torch.from_numpy(source).copy_(a)
        torch.cuda.empty_cache()
        with pinned(target):
            yield measure("pinned to pinned", out=target)
        del target
        yield measure("pinned to a new array")
        yield measure("pinned, in place", overwrite=True)


PARTS = {
    part.__name__: part
    for part in (sizes, in_core, tall, svd, deficient, large_svd, batches, streamed)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    for name in NAMES:
        compare(name, definite(256, 256))  # the libraries load their code on first use
    print(table(("work", "einfold, s", "torch, s", "speed-up", "error", "torch's", "methods"), []))
    for part in parts:
        for row in PARTS[part]():
            print(table(row, [row]).splitlines()[-1], flush=True)
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
