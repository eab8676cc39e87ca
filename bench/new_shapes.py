"""What a call costs on small shapes that it has not seen before, as in a tensor-network code.

    python bench/new_shapes.py [SEED]

The bonds are drawn anew for every call, and each library meets each case once.
"""

import secrets
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from measure import has_gpu, require_close, table

import einfold

PAIR = "lpk,kqr->lpqr"
PERMUTED_PAIR = "lpk,qkr->plrq"
FOUR = "awb,apc,wpqv,bqd->cvd"
GATE = "lpk,kqr,PQpq->lPx,xQr"
FIXED_EXTENTS = {**dict.fromkeys("pqPQ", 2), **dict.fromkeys("wv", 5)}
KEPT = 12  # singular values

TURNS = 20
CALLS = 50  # in a turn

Work = Callable[..., Any]


def drawn_operands(subscripts: str, bonds: range, random: np.random.Generator) -> list[Any]:
    terms = subscripts.partition("->")[0].split(",")
    labels = sorted({*"".join(terms)})
    extents = {label: int(random.integers(bonds.start, bonds.stop)) for label in labels}
    extents |= FIXED_EXTENTS
    return [random.standard_normal([extents[label] for label in term]) for term in terms]


def numpy_gate(left: Any, right: Any, gate: Any) -> tuple[Any, Any, Any]:
    pair = np.tensordot(np.tensordot(left, right, 1), gate, ((1, 2), (2, 3))).transpose(0, 2, 3, 1)
    u, s, v = np.linalg.svd(pair.reshape(2 * len(left), -1), full_matrices=False)
    kept = min(KEPT, len(s))
    return u[:, :kept].reshape(len(left), 2, kept), s[:kept], v[:kept].reshape(kept, 2, -1)


def comparable(result: Any) -> Any:
    """As a NumPy array. Factors are multiplied, since their signs are arbitrary."""
    if isinstance(result, tuple):
        return np.einsum("lPx,x,xQr->lPQr", *result)
    return result if isinstance(result, np.ndarray) else result.cpu().numpy()


def race(
    name: str, draw: Callable[[], Sequence[Any]], ours: Work, theirs: Work, wait: Callable[[], Any]
) -> list[Any]:
    """The median of several turns, after one that warms both up."""
    turns = []
    for _ in range(TURNS + 1):
        cases = [draw() for _ in range(CALLS)]
        seconds = []
        for work in (ours, theirs):
            wait()
            start = time.perf_counter()
            for operands in cases:
                work(*operands)
                wait()
            seconds.append((time.perf_counter() - start) / CALLS)
        turns.append(seconds)
        found, expected = comparable(ours(*cases[0])), comparable(theirs(*cases[0]))
        require_close(name, float(np.abs(found - expected).max() / np.abs(expected).max()), 1e-9)
    our_seconds, their_seconds = np.median(turns[1:], axis=0)
    return [name, 1e6 * our_seconds, 1e6 * their_seconds, our_seconds / their_seconds]


def einsum_of(subscripts: str, einsum: Work = einfold.einsum) -> Work:
    return lambda *operands: einsum(subscripts, *operands)


def on_cpu(random: np.random.Generator) -> list[list[Any]]:
    def row(peer: str, subscripts: str, ours: Work, theirs: Work) -> list[Any]:
        name = f"`{subscripts}`, CPU; {peer}"
        return race(
            name, lambda: drawn_operands(subscripts, range(2, 17), random), ours, theirs, int
        )

    return [
        row("`tensordot`", PAIR, einsum_of(PAIR), lambda *pair: np.tensordot(*pair, 1)),
        row(
            "`tensordot` and a copy",
            PERMUTED_PAIR,
            einsum_of(PERMUTED_PAIR),
            lambda *pair: np.tensordot(*pair, (2, 1)).transpose(1, 0, 3, 2).copy(),
        ),
        row("NumPy", FOUR, einsum_of(FOUR), lambda *four: np.einsum(FOUR, *four, optimize=True)),
        row(
            "NumPy by hand",
            GATE,
            lambda *operands: einfold.contract_decompose(GATE, *operands, max_extent=KEPT),
            numpy_gate,
        ),
    ]


def on_gpu(random: np.random.Generator) -> list[list[Any]]:
    """Each call waits for its result."""
    import torch

    def row(subscripts: str) -> list[Any]:
        def draw() -> list[Any]:
            arrays = drawn_operands(subscripts, range(20, 101), random)
            return [torch.from_numpy(array).cuda() for array in arrays]

        ours, theirs = einsum_of(subscripts), einsum_of(subscripts, torch.einsum)
        wait = torch.cuda.current_stream().synchronize
        return race(f"`{subscripts}`, GPU; torch", draw, ours, theirs, wait)

    return [row(PAIR), row(PERMUTED_PAIR), row(FOUR)]


def run_suite(seed: int | None = None) -> str:
    seed = secrets.randbits(32) if seed is None else seed
    random = np.random.default_rng(seed)
    rows = on_cpu(random) + (on_gpu(random) if has_gpu() else [])
    header = ["call, where; peer", "einfold, us", "peer, us", "over the peer's time"]
    return f"{table(header, rows)}\n\nSeed {seed}."


if __name__ == "__main__":
    print(run_suite(*map(int, sys.argv[1:])))
