"""The coupling of a Lennard-Jones crystal's normal modes, checked against the energy itself.

For N atoms the third-order force constants and the coupling have (3 N)^3 elements each: 27 GB for
five cells a side. Both are symmetric. So the constants are given as their nonzeros, and a sixth of
the coupling is computed, into a file. Masses, epsilon and sigma are 1.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse

import einfold

LATTICE_CONSTANT = 1.55
CUTOFF = 2.0  # three shells of neighbours
STEP = 2e-3  # of the finite differences


def find_bonds(cells):
    """Of a periodic fcc crystal: each bond's vector, and a row with -1 and 1 at its two atoms."""
    basis = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2
    corners = np.array(list(itertools.product(range(cells), repeat=3)))
    atoms = (corners[:, None] + basis).reshape(-1, 3) * LATTICE_CONSTANT
    vectors, incidence = [], []
    identity = np.eye(len(atoms))
    for image in itertools.product(range(-2, 3), repeat=3):
        between = atoms - atoms[:, None] + np.array(image) * cells * LATTICE_CONSTANT
        first, second = np.nonzero(np.triu(np.linalg.norm(between, axis=2) < CUTOFF, 1))
        vectors.append(between[first, second])
        incidence.append(identity[second] - identity[first])
    return np.concatenate(vectors), np.concatenate(incidence)


def energy(vectors, incidence, displacement):
    s = ((vectors + incidence @ displacement.reshape(-1, 3)) ** 2).sum(axis=1)
    return (4 * (s**-6 - s**-3)).sum()


def bond_derivatives(d):
    """The second and third of each bond's energy by its vector, through s = |d|^2."""
    s = (d**2).sum(axis=1)
    by_s = [4 * (-6 * s**-7 + 3 * s**-4), 4 * (42 * s**-8 - 12 * s**-5)]
    by_s.append(4 * (-336 * s**-9 + 60 * s**-6))
    delta = np.eye(3)
    second = einfold.einsum("p,pa,pb->pab", 4 * by_s[1], d, d)
    second += einfold.einsum("p,ab->pab", 2 * by_s[0], delta)
    third = einfold.einsum("p,pa,pb,pc->pabc", 8 * by_s[2], d, d, d)
    for terms in ("ab,pc", "bc,pa", "ca,pb"):
        third += einfold.einsum(f"p,{terms}->pabc", 4 * by_s[1], delta, d)
    return second, third


def force_constants(incidence, third):
    """Each bond gives a block to each of the eight triples of its two atoms."""
    ends = np.array([incidence.argmin(axis=1), incidence.argmax(axis=1)])
    corners = np.array(list(itertools.product((0, 1), repeat=3))).T
    coords = 3 * ends[corners][..., None] + np.indices((3, 3, 3)).reshape(3, 1, 1, 27)
    values = np.multiply.outer((2 * corners - 1).prod(axis=0), third)
    shape = (3 * incidence.shape[1],) * 3
    constants = scipy.sparse.coo_array((values.ravel(), coords.reshape(3, -1)), shape)
    return einfold.Symmetric(constants, [(0, 1, 2)])


def packed_place(*indices):
    k, j, i = np.sort(np.broadcast_arrays(*indices), axis=0)
    return i * (i + 1) * (i + 2) // 6 + j * (j + 1) // 2 + k


def derivative_along(crystal, *directions):
    """Of the energy, by central differences."""
    total = 0
    for signs in itertools.product((1, -1), repeat=len(directions)):
        total += np.prod(signs) * energy(*crystal, STEP * np.dot(signs, directions))
    return total / (2 * STEP) ** len(directions)


def relative_error(found, expected):
    return np.abs(np.subtract(found, expected)).max() / np.abs(expected).max()


def main(cells, host_memory, folder):
    crystal = vectors, bonds = find_bonds(cells)
    atoms = bonds.shape[1]
    n = 3 * atoms
    second, third = bond_derivatives(vectors)

    hessian = einfold.einsum("pi,pj,pab->iajb", bonds, bonds, second).reshape(n, n)
    squares, modes = einfold.linalg.eigh(hessian)
    frequencies = np.sqrt(squares[3:])  # the first three modes move the whole crystal
    print(f"{atoms} atoms, frequencies from {frequencies[0]:.3f} to {frequencies[-1]:.3f}")

    constants, result = force_constants(bonds, third), folder / "coupling.npy"
    with einfold.options(host_memory=host_memory, scratch=folder):
        einfold.einsum("ijk,il,jm,kn->lmn", constants, modes, modes, modes, packed=True, out=result)
    used = einfold.last_report()["peak_host_bytes"]
    coupling = np.load(result, mmap_mode="r")
    print(f"{coupling.nbytes / 2**20:.1f} MiB of coupling, computed in {used / 2**20:.1f} MiB")

    # Symmetry makes most entries vanish, so each pair of modes gets its strongest partner.
    pairs = np.random.default_rng(0).integers(3, n, (8, 2))
    triples = [(i, j, np.abs(coupling[packed_place(i, j, range(n))]).argmax()) for i, j in pairs]
    curvatures = [derivative_along(crystal, modes[:, i], modes[:, i]) for i in pairs[:, 0]]
    print(f"curvature: relative error {relative_error(squares[pairs[:, 0]], curvatures):.1e}")
    found = [coupling[packed_place(*triple)] for triple in triples]
    expected = [derivative_along(crystal, *modes[:, triple].T) for triple in triples]
    print(f"coupling: relative error {relative_error(found, expected):.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=2, help="cubic cells of 4 atoms, along a side")
    parser.add_argument("--host-memory", default="2MiB")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.cells, arguments.host_memory, Path(scratch))
