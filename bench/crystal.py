"""The transform of a crystal's third-order force constants, which are sparse and symmetric.

python bench/crystal.py N [--dtype float32] [--devices cuda] [--memory 7500MiB] [--plan]
"""

import argparse
import itertools
import os
from typing import Any

import numpy as np
import scipy.sparse
from measure import require_close, table, wall_seconds

import einfold

TRANSFORM = "ijk,il,jm,kn->lmn"
SAMPLES = 12


def force_constants(n: int, dtype: str, rng: np.random.Generator) -> Any:
    """Of a Lennard-Jones fcc crystal with n / 3 displaced atoms, and five shells of neighbours.

    The crystal is wound up as a helix, so that it is periodic for any number of atoms.
    """
    atoms = n // 3
    cell = np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]]) * 0.775
    steps = np.array(list(itertools.product(range(-2, 3), repeat=3)))
    lengths = np.linalg.norm(steps @ cell, axis=1)
    steps = steps[(lengths > 0) & (lengths < 2.5)]
    assert len(steps) == 78
    side = max(5, int(atoms ** (1 / 3) + 1e-9))
    first = np.repeat(np.arange(atoms), len(steps))
    second = (first + np.tile(steps @ side ** np.arange(3), atoms)) % atoms
    displaced = rng.normal(0, 0.02, (atoms, 3))
    d = np.tile(steps @ cell, (atoms, 1)) + displaced[second] - displaced[first]

    s = (d**2).sum(axis=1)
    bonds = np.einsum("p,pa,pb,pc->pabc", 32 * (60 * s**-6 - 336 * s**-9), d, d, d)
    for terms in ("ab,pc", "bc,pa", "ca,pb"):
        bonds += np.einsum(f"p,{terms}->pabc", 16 * (42 * s**-8 - 12 * s**-5), np.eye(3), d)
    own = -bonds.reshape(atoms, -1, 3, 3, 3).sum(axis=1)
    each = np.arange(atoms)
    triples = [(first, first, second), (first, second, first), (second, first, first)]
    blocks = np.concatenate([*triples, (each, each, each)], axis=1)
    coords = 3 * blocks[:, :, None] + np.indices((3, 3, 3)).reshape(3, 1, 27)
    values = np.concatenate([bonds, bonds, bonds, own]).astype(dtype).ravel()
    return scipy.sparse.coo_array((values, coords.reshape(3, -1).astype("i4")), shape=(n, n, n))


def check(element: Any, constants: Any, modes: np.ndarray, rng: np.random.Generator) -> None:
    """`element` takes indices that do not rise."""
    n = len(modes)
    corners = [(0, 0, 0), (n - 1, 0, 0), (n - 1, n - 1, 0), (n - 1, n - 1, n - 1)]
    places = [*corners, *np.sort(rng.integers(0, n, (SAMPLES, 3)))[:, ::-1].tolist()]
    expected = []
    for place in places:
        terms = constants.data.astype(np.float64)
        for indices, column in zip(constants.coords, place, strict=True):
            terms *= modes[:, column].copy()[indices]
        expected.append(terms.sum())
    found = np.array([element(*place) for place in places])
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    require_close(TRANSFORM, float(error), 200 * float(np.finfo(modes.dtype).eps))


def main(n: int, dtype: str, only_plan: bool, options: dict[str, Any]) -> None:
    rng = np.random.default_rng()
    constants = force_constants(n, dtype, rng)
    modes = rng.standard_normal((n, n), dtype)
    operands = einfold.Symmetric(constants, [(0, 1, 2)]), modes, modes, modes
    if only_plan:
        planned = einfold.plan(TRANSFORM, *operands, packed=True, **options)
        print(planned, f"\n{planned.report['flops'] / n**4:.3f} N^4 flops")
        return

    rows: list[list[Any]] = []
    for call in ("first call", "second call"):
        seconds, result = wall_seconds(
            lambda: einfold.einsum(TRANSFORM, *operands, packed=True, **options)
        )
        rows.append([f"sparse and packed, {call}", einfold.last_report()["flops"] / n**4, seconds])
        check(
            lambda i, j, k, data=result.data: data[
                i * (i + 1) * (i + 2) // 6 + j * (j + 1) // 2 + k
            ],
            constants,
            modes,
            rng,
        )
        del result

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if 4 * n**3 * modes.itemsize < memory:
        plain = constants.toarray(), modes, modes.copy(), modes.copy()
        seconds, dense = wall_seconds(lambda: einfold.einsum(TRANSFORM, *plain, **options))
        rows.append(["plain", einfold.last_report()["flops"] / n**4, seconds])
        check(dense.item, constants, modes, rng)
    print(f"N = {n}, {dtype}, {constants.nnz} entries, on {einfold.last_report()['devices']}")
    rows = [[*row, row[2] / rows[0][2]] for row in rows]
    print(table(["transform", "flops / N^4", "seconds", "over the first call's"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("n", type=int, help="three times the number of atoms, and at least 375")
    parser.add_argument("--dtype", default="float64", choices=["float32", "float64"])
    parser.add_argument("--devices", default="cpu")
    parser.add_argument("--memory", help="the budget of those devices")
    parser.add_argument("--plan", action="store_true", help="only print the plan")
    given = parser.parse_args()
    if given.n % 3 != 0 or given.n < 375:
        parser.error("n must be a multiple of 3, and at least 375")
    chosen = {"devices": given.devices}
    if given.memory:
        chosen["host_memory" if given.devices == "cpu" else "device_memory"] = given.memory
    main(given.n, given.dtype, given.plan, chosen)
