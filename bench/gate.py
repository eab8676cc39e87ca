"""A two-site gate with truncation on a GPU, in complex128, on shapes that never repeat.

    python bench/gate.py [SEED]

The peers are torch and, where `cuquantum-python` is installed, cuTensorNet. Each gets the fastest
of its SVD algorithms that is right. A graded state has Schmidt values that fall by a factor of 1e6.
"""

import importlib.util
import math
import secrets
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice, product
from typing import Any

import numpy as np
import torch
from measure import require_close, table, wall_seconds

import einfold

GATE = "lpk,kqr,PQpq->lPx,xQr"
CALLS = {16: 40, 64: 20, 256: 8, 1024: 3}  # by the bond, which is also how many values are kept
TOLERANCE = 1e-9

Gate = Callable[..., Any]


def drawn_cases(bond: int, is_graded: bool, random: np.random.Generator) -> Iterator[list[Any]]:
    """No two have matrices of the same shape."""

    def normal(*shape: int) -> Any:
        return torch.randn(shape, dtype=torch.complex128, device="cuda")

    def weights(extent: int) -> Any:
        return torch.logspace(0, -6 if is_graded else 0, extent, dtype=torch.float64, device="cuda")

    spread = max(4, bond // 8)
    extents = range(bond - spread, bond + spread + 1)
    for left, right in random.permutation(list(product(extents, extents))).tolist():
        middle = int(random.choice(extents))
        yield [
            weights(left)[:, None, None] * normal(left, 2, middle),
            normal(middle, 2, right) * weights(right),
            torch.linalg.qr(normal(4, 4)).Q.reshape(2, 2, 2, 2).contiguous(),
        ]


def einfold_gate(kept: int, *operands: Any) -> Any:
    return einfold.contract_decompose(GATE, *operands, max_extent=kept)


def torch_gate(driver: str, kept: int, left: Any, right: Any, gate: Any) -> Any:
    pair = torch.einsum("lpqr,PQpq->lPQr", torch.tensordot(left, right, 1), gate)
    u, s, v = torch.linalg.svd(pair.reshape(2 * len(left), -1), full_matrices=False, driver=driver)
    return u[:, :kept].reshape(len(left), 2, kept), s[:kept], v[:kept].reshape(kept, 2, -1)


@cache
def cutensornet_handle() -> Any:
    from cuquantum.bindings import cutensornet

    return cutensornet.create()


def cutensornet_gate(algorithm: str, kept: int, *operands: Any) -> Any:
    from cuquantum.tensornet.experimental import contract_decompose

    method = {"qr_method": False, "svd_method": {"max_extent": kept, "algorithm": algorithm}}
    options = {"handle": cutensornet_handle()}
    return contract_decompose(GATE, *operands, algorithm=method, options=options)


def peers() -> dict[str, dict[str, Gate]]:
    found: dict[str, dict[str, Gate]] = {
        "torch": {name: partial(torch_gate, name) for name in ("gesvd", "gesvdj")}
    }
    if importlib.util.find_spec("cuquantum") is not None:
        algorithms = ("gesvd", "gesvdj", "gesvdp")
        found["cuTensorNet"] = {name: partial(cutensornet_gate, name) for name in algorithms}
    return found


def timed(gate: Gate, kept: int, operands: list[Any]) -> tuple[float, Any]:
    """The seconds, and the product of the factors, since their phases are arbitrary."""
    torch.cuda.synchronize()
    seconds, ((u, s, v), _) = wall_seconds(
        lambda: (gate(kept, *operands), torch.cuda.synchronize())
    )
    return seconds, torch.tensordot(u * s, v, 1)


def error_of(found: Any, expected: Any) -> float:
    return float((found - expected).abs().max() / expected.abs().max())


def peer_seconds(gate: Gate, kept: int, operands: list[Any], expected: Any) -> float:
    """Infinite for no result or a wrong one, which `gesvdp` can give on a graded matrix."""
    try:
        seconds, found = timed(gate, kept, operands)
    except Exception as error:
        print(f"A peer failed at bond {kept}: {error}", file=sys.stderr)
        return math.inf
    return seconds if error_of(found, expected) <= TOLERANCE else math.inf


def fastest(gates: dict[str, Gate], *case: Any) -> tuple[str, Gate]:
    name = min(gates, key=lambda name: min(peer_seconds(gates[name], *case) for _ in range(2)))
    return name, gates[name]


def race(bond: int, is_graded: bool, random: np.random.Generator) -> list[Any]:
    cases = drawn_cases(bond, is_graded, random)
    first = next(cases)
    expected = timed(einfold_gate, bond, first)[1]
    chosen = [fastest(gates, bond, first, expected) for gates in peers().values()]
    (_, by_torch), *others = chosen
    turns = []
    for operands in islice(cases, CALLS[bond]):
        our_seconds, found = timed(einfold_gate, bond, operands)
        torch_seconds, expected = timed(by_torch, bond, operands)
        require_close(f"bond {bond}", error_of(found, expected), TOLERANCE)
        rest = [peer_seconds(gate, bond, operands, expected) for _, gate in others]
        turns.append([our_seconds, torch_seconds, *rest])
    ours, *theirs = (1e3 * statistics.median(each) for each in zip(*turns, strict=True))
    cells = [f"{ms:.3g}, `{name}`" for ms, (name, _) in zip(theirs, chosen, strict=True)]
    return [bond, "graded" if is_graded else "random", ours, *cells, min(theirs) / ours]


def run_suite(seed: int | None = None) -> str:
    seed = secrets.randbits(32) if seed is None else seed
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    rows = [race(bond, is_graded, random) for is_graded in (False, True) for bond in CALLS]
    header = [
        "bonds near",
        "state",
        "einfold, ms",
        *(f"{name}, ms" for name in peers()),
        "speed-up",
    ]
    return f"{table(header, rows)}\n\nSeed {seed}."


if __name__ == "__main__":
    print(run_suite(*map(int, sys.argv[1:])))
