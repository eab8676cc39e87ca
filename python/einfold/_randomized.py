"""The leading singular triplets by subspace iteration (Halko, Martinsson and Tropp, 2011)."""

import math
from typing import Any

import numpy as np

from einfold import linalg
from einfold._einsum import einsum
from einfold._ledger import Ledger
from einfold._options import dtype_name

_NORM_BLOCK_ELEMENTS = 2**18


def sketch_width(extent: int, full_extent: int) -> int:
    return min(extent + max(10, extent // 2), full_extent)


def frobenius_norm(matrix: Any, scale: float) -> float:
    """By blocks, so that no temporary is large. No entry may be much larger than `scale`."""
    rows = max(_NORM_BLOCK_ELEMENTS // max(matrix.shape[1], 1), 1)
    blocks = (abs(matrix[row : row + rows]) / scale for row in range(0, len(matrix), rows))
    return scale * math.sqrt(math.fsum(float((block * block).sum()) for block in blocks))


def leading_svd(matrix: Any, width: int, iterations: int, ledger: Ledger) -> tuple[Any, Any, Any]:
    """It reads the matrix 2 (iterations + 1) times, and only through einsum."""

    def basis(subscripts: str, other: Any) -> Any:
        return ledger.run(linalg.qr, ledger.run(einsum, subscripts, matrix, other)).Q

    is_single = dtype_name(matrix.dtype) in ("float32", "complex64")
    generator = np.random.default_rng(int(ledger.options.get("seed", 0)))
    probes = generator.standard_normal((matrix.shape[1], width))
    left = basis("mn,nk->mk", probes.astype(np.float32 if is_single else np.float64))
    for _ in range(iterations):
        left = basis("mn,nk->mk", basis("mn,mk->nk", left.conj()).conj())
    projected = ledger.run(einsum, "mn,mk->kn", matrix, left.conj())
    u, s, vh = ledger.run(linalg.svd, projected, full_matrices=False)
    return ledger.run(einsum, "mk,kx->mx", left, u), s, vh
