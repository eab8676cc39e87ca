"""The entries of sparse arrays of SciPy, CuPy, pydata's sparse and torch.

No library is imported here. COO, CSR and CSC are read where they are. Any other format is first
made COO by its own library.
"""

import sys
from typing import Any, NamedTuple

from einfold._foreign import packages_of


class Entries(NamedTuple):
    values: Any
    indices: list[Any]  # a vector for each axis
    compressed_axis: int | None = None  # whose vector holds the index pointers


def is_sparse(source: Any) -> bool:
    if hasattr(type(source), "todense"):
        return bool(packages_of(source) & {"scipy", "cupyx", "sparse"})
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(source, torch.Tensor):
        return False
    return source.layout is not torch.strided and "sparse" in str(source.layout)


def _compressed(values: Any, pointers: Any, indices: Any, axis: int) -> Entries:
    return Entries(values, [pointers, indices] if axis == 0 else [indices, pointers], axis)


def _of_scipy(array: Any) -> Entries:
    if array.format in ("csr", "csc") and array.ndim == 2:
        return _compressed(array.data, array.indptr, array.indices, int(array.format == "csc"))
    array = array.tocoo(copy=False)
    return Entries(array.data, list(getattr(array, "coords", None) or (array.row, array.col)))


def _of_pydata(array: Any) -> Entries:
    if array.fill_value != 0:
        raise ValueError(
            f"a {type(array).__name__} has the fill_value {array.fill_value}, but absent entries "
            "must be 0. Subtract it first."
        )
    if array.ndim == 2 and hasattr(array, "indptr"):
        return _compressed(array.data, array.indptr, array.indices, int(array.compressed_axes[0]))
    array = array.asformat("coo")
    return Entries(array.data, list(array.coords) if array.ndim else [])


def _of_torch(tensor: Any) -> Entries:
    torch = sys.modules["torch"]
    if tensor.dense_dim():
        raise TypeError(
            "a hybrid sparse tensor, whose values have axes of their own, is not supported. "
            "Make all of its axes sparse, or pass x.to_dense()."
        )
    x = tensor.detach() if tensor.requires_grad else tensor
    if x.ndim > 2 or not (x.is_cpu or x.is_cuda):
        x = x.cpu()  # where the planner can count its fibres
    if x.layout is torch.sparse_csr and x.ndim == 2:
        return _compressed(x.values(), x.crow_indices(), x.col_indices(), 0)
    if x.layout is torch.sparse_csc and x.ndim == 2:
        return _compressed(x.values(), x.ccol_indices(), x.row_indices(), 1)
    x = x.to_sparse_coo()
    return Entries(x._values(), list(x._indices()))  # which need no coalescing


def entries_of(array: Any) -> Entries:
    packages = packages_of(array)
    if "torch" in packages:
        return _of_torch(array)
    return _of_scipy(array) if packages & {"scipy", "cupyx"} else _of_pydata(array)
