"""Finds the ground state of an Ising chain with a variational circuit, by gradient descent.

    python examples/variational_circuit.py [--qubits 20] [--layers 6] [--memory 1MiB]

The energy <0| U^T H U |0> is one network, in which each gate appears twice. One sweep gives the
energy and the gradient of every gate, in less memory than the network's intermediates would take.
"""

import argparse
import itertools

import numpy as np

import einfold

X, Z, IDENTITY = np.array([[0.0, 1], [1, 0]]), np.diag([1.0, -1]), np.eye(2)


def hamiltonian(qubits: int, field: float) -> list[np.ndarray]:
    """-sum X X - field * sum Z, as a matrix product operator with axes (left, right, out, in)."""
    site = np.zeros((3, 3, 2, 2))
    site[0, 0] = site[2, 2] = IDENTITY
    site[0, 1], site[1, 2], site[0, 2] = X, -X, -field * Z
    return [site[:1], *[site] * (qubits - 2), site[:, 2:]]


def exact_energy(qubits: int, field: float) -> float:
    """The chain is one of free fermions."""
    return float(-np.linalg.svdvals(field * np.eye(qubits) + np.eye(qubits, k=1)).sum())


def network(qubits: int, pairs: list[int]) -> list[list[int]]:
    """The labels of the gates of both circuits, of their qubits at the start, and of H."""
    labels = itertools.count()
    starts = [[next(labels) for _ in range(qubits)] for _ in range(2)]
    ends, terms = [list(wires) for wires in starts], []
    for wires in ends:
        for left in pairs:
            before = wires[left : left + 2]
            wires[left : left + 2] = next(labels), next(labels)
            terms.append(wires[left : left + 2] + before)
    bonds = [next(labels) for _ in range(qubits + 1)]
    terms += [[wire] for wires in starts for wire in wires]
    return terms + [[*bonds[q : q + 2], ends[0][q], ends[1][q]] for q in range(qubits)]


def nearest_orthogonal(matrices: np.ndarray) -> np.ndarray:
    u, _, vh = np.linalg.svd(matrices)
    return np.asarray(u @ vh)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qubits", type=int, default=20)
    parser.add_argument("--layers", type=int, default=6)
    parser.add_argument("--field", type=float, default=1.0)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--memory", default="1MiB")
    given = parser.parse_args()
    qubits = given.qubits
    pairs = [q for layer in range(given.layers) for q in range(layer % 2, qubits - 1, 2)]
    terms = network(qubits, pairs)
    constants = [IDENTITY[0]] * (2 * qubits) + hamiltonian(qubits, given.field)
    noise = np.random.default_rng(0).normal(size=(len(pairs), 4, 4))
    gates = nearest_orthogonal(np.eye(4) + 0.02 * noise)

    def operands() -> list[np.ndarray]:
        return 2 * list(gates.reshape(-1, 2, 2, 2, 2)) + constants

    arguments = [x for pair in zip(operands(), terms, strict=True) for x in pair]
    ample = einfold.plan(*arguments, [], devices="cpu")
    plan = einfold.plan(*arguments, [], optimize=ample, devices="cpu", host_memory=given.memory)
    wrt, exact = range(len(pairs)), exact_energy(qubits, given.field)

    velocity = np.zeros_like(gates)
    for step in range(given.steps + 1):
        energy, gradients = plan.value_and_grad(*operands(), wrt=wrt)
        if step % 10 == 0:
            print(f"step {step:3}: energy {energy:.5f}, {1 - energy / exact:.2%} above the exact")
        # A step along the skew part of this keeps the gates orthogonal.
        turn = np.reshape(gradients, gates.shape) @ gates.mT
        velocity = 0.8 * velocity - 0.02 * (turn - turn.mT)
        gates = nearest_orthogonal(gates + velocity @ gates)

    report, kept = einfold.last_report() or {}, ample.gradient_report(wrt)["peak_host_bytes"]
    print(
        f"A sweep takes {report['peak_host_bytes'] / 2**20:.2f} MiB, where keeping everything "
        f"would take {kept / 2**20:.2f} MiB,\nand {report['flops'] / ample.report['flops']:.1f} "
        "times the flops of the energy alone."
    )


if __name__ == "__main__":
    main()
