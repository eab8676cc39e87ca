"""PySCF's coupled cluster with its own `lib.einsum`, and with `lib.einsum = einfold.einsum`.

    OMP_NUM_THREADS=1 python bench/pyscf_ccsd.py [BASIS]

The times are the mean CPU seconds of an iteration, on the water dimer or its cation.
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from measure import require_close, table
from pyscf import cc, gto, lib, scf
from pyscf.cc import rccsd

import einfold

WATER_DIMER = """
    O -1.49 -0.11 0;  H -1.87 0.77 0;  H -0.53 0.03 0
    O 1.41 0.10 0;  H 1.75 -0.37 -0.77;  H 1.75 -0.37 0.77
"""
ITERATIONS = 10


def iterations(solver: Any, integrals: Any, einsum: Callable[..., Any]) -> Iterator[list[float]]:
    """Each one's seconds, of those the seconds in einsum, and the energy."""
    calls = []

    def timed(*arguments: Any, **keywords: Any) -> Any:
        start = time.process_time()
        result = einsum(*arguments, **keywords)
        calls.append(time.process_time() - start)
        return result

    _, *amplitudes = solver.init_amps(integrals)
    for _ in range(ITERATIONS):
        calls.clear()
        with lib.temporary_env(lib, einsum=timed), einfold.options(threads=lib.num_threads()):
            start = time.process_time()
            amplitudes = solver.update_amps(*amplitudes, integrals)
            seconds = time.process_time() - start
        yield [seconds, sum(calls), solver.energy(*amplitudes, integrals)]


def race(name: str, solver: Any) -> list[Any]:
    """The two take turns, so that a busy machine slows both alike."""
    integrals = solver.ao2mo()
    runs = [iterations(solver, integrals, einsum) for einsum in (lib.einsum, einfold.einsum)]
    turns = np.array(list(zip(*runs, strict=True)))
    require_close(name, np.abs(turns[:, 1, 2] / turns[:, 0, 2] - 1).max(), 1e-11)
    theirs, ours = turns.mean(axis=0)
    return [name, theirs[0], ours[0], theirs[0] / ours[0], theirs[1], ours[1], theirs[1] / ours[1]]


def run_suite(basis: str = "cc-pvdz") -> str:
    closed = scf.RHF(gto.M(atom=WATER_DIMER, basis=basis, verbose=0)).run()
    cation = scf.UHF(gto.M(atom=WATER_DIMER, basis=basis, verbose=0, charge=1, spin=1)).run()
    rows = [
        race("`cc.CCSD`", cc.CCSD(closed)),
        race("`cc.rccsd.RCCSD`", rccsd.RCCSD(closed)),
        race("`cc.UCCSD`", cc.UCCSD(cation)),
    ]
    header = ["solver", "PySCF, s", "swapped, s", "speed-up", "in einsum, s", "swapped", "speed-up"]
    return f"{table(header, rows)}\n\n{basis}, {closed.mol.nao} orbitals."


if __name__ == "__main__":
    print(run_suite(*sys.argv[1:]))
