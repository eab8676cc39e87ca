"""Amplitudes of a random quantum circuit, from its gates, checked against a state vector.

    python examples/circuit_amplitudes.py --rows 4 --columns 5 --depth 12

Each gate is a tensor, and each stretch of a qubit's wire between two gates is a label. Most qubits
end in a fixed bit. The others stay open, so one contraction gives a batch of amplitudes.
"""

import argparse
import itertools
import sys

import numpy as np

import einfold

Gate = tuple[np.ndarray, tuple[int, ...]]  # a unitary as [outputs..., inputs...], and its qubits


def random_gate(rng: np.random.Generator, qubits: tuple[int, ...]) -> Gate:
    size = 2 ** len(qubits)
    unitary, _ = np.linalg.qr(rng.normal(size=(size, size)) + 1j * rng.normal(size=(size, size)))
    return unitary.reshape((2,) * (2 * len(qubits))), qubits


def random_circuit(rng: np.random.Generator, rows: int, columns: int, depth: int) -> list[Gate]:
    """Layers of gates on neighbours in a grid, in four patterns that take turns."""
    grid = np.arange(rows * columns).reshape(rows, columns)
    gates = [random_gate(rng, (qubit,)) for qubit in range(grid.size)]
    for layer in range(depth):
        for line in grid if layer % 2 == 0 else grid.T:
            neighbours = list(itertools.pairwise(line.tolist()))
            gates += [random_gate(rng, pair) for pair in neighbours[layer // 2 % 2 :: 2]]
    return gates


def as_network(gates: list[Gate], bits: list[int | None]) -> list[object]:
    """einsum's arguments, interleaved. A qubit whose bit is None stays open."""
    basis = np.eye(2, dtype=complex)
    fresh = itertools.count()
    wires = [next(fresh) for _ in bits]
    arguments: list[object] = []
    for wire in wires:
        arguments += [basis[0], [wire]]
    for tensor, qubits in gates:
        before = [wires[qubit] for qubit in qubits]
        for qubit in qubits:
            wires[qubit] = next(fresh)
        arguments += [tensor, [wires[qubit] for qubit in qubits] + before]
    for wire, bit in zip(wires, bits, strict=True):
        if bit is not None:
            arguments += [basis[bit], [wire]]
    return [*arguments, [wire for wire, bit in zip(wires, bits, strict=True) if bit is None]]


def state_vector(gates: list[Gate], count: int) -> np.ndarray:
    """With NumPy alone, a gate at a time."""
    state = np.zeros((2,) * count, complex)
    state[(0,) * count] = 1
    for tensor, qubits in gates:
        state = np.tensordot(tensor, state, (range(len(qubits), tensor.ndim), qubits))
        state = np.moveaxis(state, range(len(qubits)), qubits)
    return state


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"rows": 4, "columns": 5, "depth": 12, "open": 4, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    settings = parser.parse_args()

    rng = np.random.default_rng(settings.seed)
    count = settings.rows * settings.columns
    gates = random_circuit(rng, settings.rows, settings.columns, settings.depth)
    bits = [None if qubit < settings.open else int(rng.integers(2)) for qubit in range(count)]
    network = as_network(gates, bits)
    operands = network[:-1:2]

    whole = einfold.plan(*network)
    limit = max(whole.report["largest_intermediate"] // 16, 1)
    sliced = einfold.plan(*network, max_intermediate=limit)
    half = sliced.report["slices"] // 2
    amplitudes = {
        "unsliced": whole(*operands),
        f"{sliced.report['slices']} slices": sliced(*operands),
        "two ranges of slices": sliced(*operands, slices=range(half))
        + sliced(*operands, slices=slice(half, None)),
    }

    expected = state_vector(gates, count)[tuple(slice(None) if b is None else b for b in bits)]
    print(f"{count} qubits, {len(gates)} gates, {expected.size} amplitudes")
    errors = [np.linalg.norm(a - expected) / np.linalg.norm(expected) for a in amplitudes.values()]
    for name, error in zip(amplitudes, errors, strict=True):
        print(f"{name}: relative error {error:.1e}")
    return 0 if np.max(errors) < 1e-12 else 1


if __name__ == "__main__":
    sys.exit(main())
