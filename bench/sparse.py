"""A sparse matrix times dense columns, beside SciPy on one core and cuSPARSE on the GPU.

python bench/sparse.py [cpu|gpu] [COLUMNS]

All operands are where the product runs, and each call makes a new result.
"""

import functools
import importlib.util
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
from measure import gpu_seconds, has_gpu, require_close, table, wall_seconds

import einfold

PRODUCT = "ij,jk->ik"
TOLERANCES = {np.float32: 1e-5, np.float64: 1e-13}

Row = list[object]


def pattern(name: str, rows: int, mean: int) -> Any:
    """A square CSR matrix with about `mean` entries in a row."""
    rng = np.random.default_rng()
    if name == "power law":  # in the lengths of both its rows and its columns
        weights = rng.permutation(np.arange(1, rows + 1) ** -0.8)
        counts = np.minimum(rng.poisson(weights * (rows * mean / weights.sum())), rows)
        columns = rng.permutation(rows)[(rows * rng.random(counts.sum()) ** 5).astype(int)]
    elif name == "banded":
        counts = np.full(rows, mean)
        columns = (np.arange(rows)[:, None] + np.arange(mean) - mean // 2).ravel() % rows
    else:
        counts = rng.poisson(mean, rows)
        columns = rng.integers(0, rows, counts.sum())
    starts = np.concatenate([[0], counts.cumsum()])
    vectors = rng.standard_normal(len(columns)), columns.astype("i4"), starts.astype("i4")
    matrix = scipy.sparse.csr_array(vectors, shape=(rows, rows))
    matrix.sum_duplicates()
    return matrix


def cases(rows: int) -> Iterator[tuple[str, Any]]:
    for name in ("uniform", "banded", "power law"):
        yield name, pattern(name, rows, 16)
    yield "uniform", pattern("uniform", rows // 50, 200)
    yield "uniform", pattern("uniform", rows // 50, 16)


def label(name: str, matrix: Any, dtype: Any) -> Row:
    return [name, matrix.shape[0], matrix.nnz, np.dtype(dtype).name]


def on_cpu(columns: int) -> Iterator[Row]:
    for name, given in cases(100_000):
        for dtype, tolerance in TOLERANCES.items():
            a = given.astype(dtype)
            b = np.random.default_rng().standard_normal((a.shape[1], columns), dtype)
            ours = functools.partial(einfold.einsum, PRODUCT, a, b, devices="cpu", threads=1)
            expected = a @ b
            error = np.linalg.norm(ours() - expected) / np.linalg.norm(expected)
            require_close(name, float(error), tolerance)
            works = ours, functools.partial(a.dot, b)
            times = [[wall_seconds(work)[0] for work in works] for _ in range(5)]
            mine, theirs = map(statistics.median, zip(*times, strict=True))
            yield [*label(name, a, dtype), mine * 1e3, theirs / mine]


def in_torch(a: Any, b: Any) -> tuple[Any, Any]:
    import torch

    vectors = (torch.from_numpy(x).cuda() for x in (a.indptr, a.indices, a.data))
    return torch.sparse_csr_tensor(*vectors, a.shape), torch.from_numpy(b).cuda()


def in_cupy(a: Any, b: Any) -> tuple[Any, Any]:
    import cupy
    import cupyx.scipy.sparse

    return cupyx.scipy.sparse.csr_matrix(a), cupy.asarray(b)


def on_gpu(columns: int) -> Iterator[Row]:
    libraries: list[Callable[[Any, Any], tuple[Any, Any]]] = [in_torch]
    if importlib.util.find_spec("cupy") is not None:
        libraries.append(in_cupy)
    for name, given in cases(1_000_000):
        dense = np.random.default_rng().standard_normal((given.shape[1], columns), np.float32)
        for dtype, tolerance in TOLERANCES.items():
            row = label(name, given, dtype)
            for move in libraries:
                a, b = move(given.astype(dtype), dense.astype(dtype))
                ours = functools.partial(einfold.einsum, PRODUCT, a, b)
                expected = a @ b
                error = (((ours() - expected) ** 2).sum() / (expected**2).sum()) ** 0.5
                require_close(name, float(error), tolerance)
                mine, theirs = gpu_seconds(ours), gpu_seconds(functools.partial(a.__matmul__, b))
                row += [mine * 1e3, theirs / mine]
            yield row


def main() -> None:
    places = [word for word in sys.argv[1:] if not word.isdigit()] or ["cpu", "gpu"]
    columns = next((int(word) for word in sys.argv[1:] if word.isdigit()), 64)
    header = ["pattern", "rows", "entries", "type"]
    if "cpu" in places:
        print(table([*header, "ms", "speed over SciPy"], on_cpu(columns)))
    if "gpu" in places and has_gpu():
        peers = ["ms in torch", "speed over torch", "ms in CuPy", "speed over CuPy"]
        print(table([*header, *peers], on_gpu(columns)))


main()
