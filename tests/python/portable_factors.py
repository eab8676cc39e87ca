"""Factors matrices of sizes around every block of the portable routines: DEVICES SIZE ...

It is a program, since a process reads EINFOLD_GPU_PORTABLE only once.
"""

import sys
from pathlib import Path

import matrices
import numpy as np
import pytest
from matrices import FLOATS, KINDS, general, hermitian, methods, normal

from einfold import linalg


def check_size(rng, n, kind, dtype, **on):
    definite = hermitian(rng, kind, n, dtype, definite=True)
    matrices.check_cholesky(definite, **on)
    matrices.check_cholesky(np.stack([definite, 2 * definite]), upper=True, **on)
    definite[n - 1, n - 1] = -1
    with pytest.raises(np.linalg.LinAlgError, match=f"pivot {n}"):
        linalg.cholesky(definite, **on)
    matrices.check_solve(normal(rng, (2, n, n), dtype), normal(rng, (2, n, 5), dtype), **on)
    for shape in ((n + 9, n), (n, n + 40), (1100, min(n, 70))):
        matrices.check_qr(general(rng, kind, shape, dtype), **on)
    matrices.check_eigh(hermitian(rng, kind, n, dtype), **on)
    assert methods() == ["two-stage eigh" if n > 256 else "divide and conquer"]
    matrices.check_svd(general(rng, kind, (n + 3, n), dtype), **on)
    assert methods()[0] == ("two-stage SVD" if n > 256 else "divide and conquer SVD")


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    for turn, size in enumerate(map(int, sys.argv[2:])):
        check_size(generator, size, KINDS[turn // 4 % 4], FLOATS[turn % 4], devices=sys.argv[1])
    loaded = Path("/proc/self/maps").read_text()
    assert "libcublas" not in loaded
    assert "libcusolver" not in loaded
