"""The four-index transform of packed integrals on the CPU, beside PySCF's ao2mo. Needs h5py too.

The input is packed eightfold, and the output fourfold, as ao2mo gives it.
"""

import argparse
import tempfile
from collections.abc import Callable
from typing import Any

import h5py
import numpy as np
from measure import require_close, table, wall_seconds
from pyscf import ao2mo
from pyscf.ao2mo import semi_incore

import einfold

FOUR_INDEX = "pqrs,pi,qj,rk,sl->ijkl"
PAIRS = [(0, 1), (2, 3)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orbitals", type=int, default=120)
    parser.add_argument("--repeats", type=int, default=3, help="of which the fastest counts")
    arguments = parser.parse_args()
    n, rng = arguments.orbitals, np.random.default_rng(0)
    shape, pairs = (n,) * 4, n * (n + 1) // 2
    integrals, c = rng.random(pairs * (pairs + 1) // 2), rng.standard_normal((n, n))
    expected = ao2mo.incore.full(integrals, c)

    def transform(source: Any, target: Any, **options: Any) -> Any:
        operand, out = einfold.Packed(source, shape, "s8"), einfold.Packed(target, shape, PAIRS)
        return einfold.einsum(
            FOUR_INDEX, operand, c, c, c, c, out=out, devices="cpu", **options
        ).data

    def semi_in_core(folder: str) -> str:
        """PySCF's only way from stored integrals to a file. It holds all of the input."""
        with h5py.File(f"{folder}/ao.h5") as file:
            semi_incore.general(file["eri"][...], [c] * 4, f"{folder}/mo.h5", "eri")
        return f"{folder}/mo.h5"

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(f"{folder}/ao.h5", "w") as file:
            file["eri"] = integrals
        contenders: dict[str, Callable[[], Any]] = {
            "ao2mo, in core": lambda: ao2mo.incore.full(integrals, c),
            "einfold, in core": lambda: transform(integrals, np.empty((pairs, pairs))),
            "ao2mo, HDF5 to HDF5": lambda: semi_in_core(folder),
            "einfold, HDF5 to HDF5 in a tenth of the input": lambda: transform(
                f"{folder}/ao.h5:eri", f"{folder}/mo.h5:eri", host_memory=integrals.nbytes // 10
            ),
        }
        for name, work in contenders.items():
            seconds, found = min(
                (wall_seconds(work) for _ in range(arguments.repeats)), key=lambda run: run[0]
            )
            if isinstance(found, str):
                with h5py.File(f"{folder}/mo.h5") as file:
                    found = file["eri"][...]
            require_close(name, np.abs(found - expected).max() / np.abs(expected).max(), 1e-12)
            rows.append([name, seconds])
    print(table(["By", "Seconds"], rows))


if __name__ == "__main__":
    main()
