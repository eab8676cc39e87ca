"""Evolves a spin chain in time as a matrix product state, and compares it with a state vector.

    python examples/mps_evolution.py --sites 12 --steps 20 --max-extent 16

The chain is Heisenberg's, and starts with its spins alternating. Each step sweeps a gate over all
pairs of neighbours and back. The gate is always at the state's centre, where truncation is optimal.
"""

import argparse
import functools
import sys
from collections.abc import Iterator

import numpy as np

import einfold


def pair_gate(time: float) -> np.ndarray:
    """exp(-i time S.S), as [outputs, inputs]."""
    pauli = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
    energies, states = einfold.linalg.eigh(sum(np.kron(s, s) for s in pauli) / 4)
    return ((states * np.exp(-1j * time * energies)) @ states.conj().T).reshape(2, 2, 2, 2)


def sweeps(sites: int, steps: int) -> Iterator[tuple[int, str]]:
    """Each pair's first site, and the side that the centre moves to."""
    for _ in range(steps):
        yield from ((site, "V") for site in range(sites - 1))
        yield from ((site, "U") for site in reversed(range(sites - 1)))


def evolve_mps(
    spins: list[np.ndarray], gate: np.ndarray, steps: int, max_extent: int | None
) -> tuple[list[np.ndarray], float]:
    tensors = [spin.reshape(1, 2, 1) for spin in spins]
    discarded = 0.0
    for site, side in sweeps(len(spins), steps):
        tensors[site], _, tensors[site + 1], info = einfold.contract_decompose(
            "lpk,kqr,PQpq->lPk,kQr",
            *tensors[site : site + 2],
            gate,
            max_extent=max_extent,
            partition=side,
            normalization="L2",
            return_info=True,
        )
        discarded += info.discarded_weight
    return tensors, discarded


def evolve_vector(spins: list[np.ndarray], gate: np.ndarray, steps: int) -> np.ndarray:
    state = functools.reduce(np.kron, spins)
    for site, _ in sweeps(len(spins), steps):
        state = (gate.reshape(4, 4) @ state.reshape(2**site, 4, -1)).ravel()
    return state


def as_vector(tensors: list[np.ndarray]) -> np.ndarray:
    spins = [f"spin{site}" for site in range(len(tensors))]
    terms = [[f"bond{site}", spin, f"bond{site + 1}"] for site, spin in enumerate(spins)]
    arguments = [x for pair in zip(tensors, terms, strict=True) for x in pair]
    return np.ravel(einfold.einsum(*arguments, spins))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=12)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--max-extent", type=int, default=16)
    arguments = parser.parse_args()
    spins = [np.eye(2, dtype=complex)[site % 2] for site in range(arguments.sites)]
    gate = pair_gate(0.1)
    exact = evolve_vector(spins, gate, arguments.steps)
    errors = []
    for max_extent in (None, arguments.max_extent):
        tensors, discarded = evolve_mps(spins, gate, arguments.steps, max_extent)
        errors.append(float(np.linalg.norm(as_vector(tensors) - exact)))
        largest = max(tensor.shape[0] for tensor in tensors)
        print(f"bonds up to {largest}: discarded weight {discarded:.2e}, error {errors[-1]:.2e}")
    return 0 if errors[0] < 1e-10 else 1


if __name__ == "__main__":
    sys.exit(main())
