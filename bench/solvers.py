"""The solvers of einfold.linalg on a GPU beside torch.linalg, in float64.

    python bench/solvers.py [--no-peer] [CASE ...]

A case is a function and its sizes, as in eigh_apply,32768 and lstsq,200000,2000. A further size of
lstsq is its condition number. eigh_apply_from_host keeps the lower triangle in host memory, has the
budget of an 80 GB card, and no peer.
Every result is checked. Errors are in units of n epsilon, where 30 is the limit.
"""

import argparse
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from eigh import random_hermitian
from factorizations import definite, random, relative, timed
from measure import require_close, table, wall_seconds

import einfold
from einfold import linalg

CASES = (
    *("eigh_apply,8192", "eigh_apply,32768", "eigh,8192", "pos,16384", "triangular,16384"),
    *("slogdet,16384", "lstsq,200000,2000", "lstsq,200000,2000,1000000"),
)
EPSILON = np.finfo(np.float64).eps

# Our call, the peer's, the relative error of our result, and the matrix.
Work = tuple[Callable[[], Any], Callable[[], Any], Callable[[Any], float], Any]


def eigh_apply(n: int) -> Work:
    """The inverse, shifted past the spectrum, so that a residual checks it."""
    a, b, shift = random_hermitian(n, torch.float64), random(n), 4 * math.sqrt(n)

    def peer() -> Any:
        w, v = torch.linalg.eigh(a)
        return v @ (v.T @ b / (w + shift))

    def ours() -> Any:
        return linalg.eigh_apply(a, b, lambda w: 1 / (w + shift))[0]

    return ours, peer, lambda x: relative(a @ x + shift * x, b), a


def eigh(n: int) -> Work:
    a, b, x = random_hermitian(n, torch.float64), definite(n, n), random(n, 4)

    def peer() -> Any:
        lower, solve = torch.linalg.cholesky(b), torch.linalg.solve_triangular
        w, v = torch.linalg.eigh(solve(lower, solve(lower, a, upper=False).T, upper=False))
        return w, solve(lower.T, v, upper=True)

    def error(result: Any) -> float:
        w, v = result
        residual = relative(b @ (v @ (w[:, None] * x)), a @ (v @ x))
        return max(residual, relative(v.T @ (b @ (v @ x)), x))

    return lambda: linalg.eigh(a, b=b), peer, error, a


def pos(n: int) -> Work:
    a, b = definite(n, n), random(n, 4)
    return (
        lambda: linalg.solve(a, b, assume_a="pos"),
        lambda: torch.cholesky_solve(b, torch.linalg.cholesky(a)),
        lambda x: relative(a @ x, b),
        a,
    )


def triangular(n: int) -> Work:
    a, b = definite(n, n).triu(), random(n, n)
    return (
        lambda: linalg.solve_triangular(a, b),
        lambda: torch.linalg.solve_triangular(a, b, upper=True),
        lambda x: relative(a @ x[:, :8], b[:, :8]),
        a,
    )


def slogdet(n: int) -> Work:
    a = random(n, n)
    sign, size = torch.linalg.slogdet(a)
    return (
        lambda: linalg.slogdet(a),
        lambda: torch.linalg.slogdet(a),
        lambda found: relative(found[0] * found[1], sign * size),
        a,
    )


def lstsq(m: int, n: int, condition: int = 1) -> Work:
    """The peer is LAPACK's gels, which gives neither the rank nor the singular values."""
    sizes = torch.logspace(0, -math.log10(condition), n, dtype=torch.float64, device="cuda")
    a, b = random(m, n) * sizes @ torch.linalg.qr(random(n, n)).Q, random(m, 1)

    def error(result: Any) -> float:
        x, _, _, s = result
        scale = s[0] * (s[0] * x.norm() + b.norm())
        return max(float((a.T @ (b - a @ x)).norm() / scale), relative(s.norm(), a.norm()))

    return lambda: linalg.lstsq(a, b), lambda: torch.linalg.lstsq(a, b), error, a


def eigh_apply_from_host(n: int) -> tuple[Any, ...]:
    a, shift, height = np.empty((n, n)), 2 * math.sqrt(n), 256
    b = np.random.default_rng(n).standard_normal(n)

    def fill(first: int) -> None:
        rng = np.random.default_rng(first)
        for i in range(first, min(first + height, n)):
            a[i, : i + 1] = rng.uniform(-1, 1, i + 1)

    def times_x(first: int) -> Any:
        own, y = slice(first, first + height), np.zeros(n)
        left, square = a[own, :first], np.tril(a[own, own])
        y[:first] = np.einsum("ij,i->j", left, x[own])
        y[own] = np.einsum("ij,j->i", left, x[:first]) + (square + np.tril(square, -1).T) @ x[own]
        return y

    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, range(0, n, height)))
        seconds, (x, _) = wall_seconds(
            lambda: linalg.eigh_apply(
                a, b, lambda w: 1 / (w + shift), devices="cuda:0", device_memory="70GiB"
            )
        )
        residual = sum(threads.map(times_x, range(0, n, height))) + shift * x - b
    return seconds, "", "", float(np.linalg.norm(residual) / np.linalg.norm(b)), a


def compare(name: str, sizes: list[int], has_peer: bool) -> tuple[Any, ...]:
    ours, peer, error, a = globals()[name](*sizes)
    theirs = timed(peer)[0] if has_peer else math.nan
    torch.cuda.empty_cache()
    seconds, result = timed(ours)
    return seconds, theirs, theirs / seconds, error(result), a


def run_case(case: str, has_peer: bool) -> tuple[Any, ...]:
    name, *words = case.split(",")
    sizes = [int(word) for word in words]
    is_alone = name == "eigh_apply_from_host"
    *times, error, a = eigh_apply_from_host(*sizes) if is_alone else compare(name, sizes, has_peer)
    report = einfold.last_report()
    error /= a.shape[-1] * EPSILON
    require_close(case, float(error), 30)
    matrices = report["peak_device_bytes"] / a.nbytes
    return case, *times, matrices, float(error), "; ".join(report["methods"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=CASES)
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    header = ("case", "seconds", "torch", "ratio", "working matrices", "error", "methods")
    run_case("eigh_apply,3072", not arguments.no_peer)  # loads both libraries' kernels
    print(table(header, []))
    for each in arguments.cases:
        print(table(header, [run_case(each, not arguments.no_peer)]).splitlines()[-1], flush=True)
        einfold.release_memory()
