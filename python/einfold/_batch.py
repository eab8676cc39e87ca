"""The arrays of one call, lent to the core, and the result that belongs with them."""

import math
from collections.abc import Sequence
from typing import Any

from einfold import _core
from einfold._families import FAMILY_OF_TYPE, FILE, NUMPY, SHARDED, Family
from einfold._options import dtype_name
from einfold._terms import Terms


class Batch:
    """The result takes after `lead`: the first Shard, array on a GPU, or array not NumPy's."""

    __slots__ = ("arrays", "families", "family", "lead", "operands", "stream")

    def __init__(self, operands: Sequence[Any], out: Any = None) -> None:
        self.families = [FAMILY_OF_TYPE[type(operand)] for operand in operands]
        pairs = zip(self.families, operands, strict=True)
        self.arrays = [family.adopt_operand(operand) for family, operand in pairs]
        self.family: Family = NUMPY
        self.lead = None
        self.stream = 0
        if self.families.count(NUMPY) == len(operands) and out is None:
            self.operands = _core.Operands(self.arrays)
            return
        members = list(zip(self.families, self.arrays, strict=True))
        self.operands = _core.Operands([family.lend(array) for family, array in members])
        self._choose_lead(members if out is None else [*members, (output_family(out), out)])

    def _choose_lead(self, members: list[tuple[Family, Any]]) -> None:
        gpus = [family.gpu(array) for family, array in members]
        on_gpu = [member for member, gpu in zip(members, gpus, strict=True) if gpu is not None]
        foreign = (
            [member for member in members[: len(self.arrays)] if member[0] is SHARDED]
            or on_gpu
            or [member for member in members if member[0] not in (NUMPY, FILE)]
        )
        if foreign:
            self.family, self.lead = foreign[0]
        # One library's allocator keeps memory alive for work in its own stream, and for no other.
        if gpus[0] is not None and len(set(gpus)) == 1 == len({family for family, _ in members}):
            self.stream = self.family.stream(gpus[0])
        if not self.stream:
            for family, array in on_gpu:
                family.make_ready(array)

    def new_result(
        self, shape: tuple[int, ...], dtype: str, order: str, subscripts: Any = None
    ) -> Any:
        """The order "K" needs the subscripts."""
        may_transpose = len(shape) > 1 and order != "C" and self.family.has_strides
        if may_transpose and (order == "F" or self._all_fortran()):
            axes = list(range(len(shape)))[::-1]
            if order == "K":
                shapes = [array.shape for array in self.arrays]
                axes = Terms.of(subscripts, shapes, {}).order_after_fortran(shapes)
            stored = self.family.empty(tuple(shape[axis] for axis in axes), dtype, self.lead)
            result = self.family.transposed(stored, sorted(range(len(axes)), key=axes.__getitem__))
        else:
            result = self.family.empty(shape, dtype, self.lead)
        if not self.stream and self.family.gpu(result) is not None:
            self.family.make_ready(result)  # its memory may still serve earlier work in that stream
        return result

    def _all_fortran(self) -> bool:
        only_fortran = False
        for family, array in zip(self.families, self.arrays, strict=True):
            if not family.is_contiguous(array, "F"):
                return False
            only_fortran = only_fortran or not family.is_contiguous(array, "C")
        return only_fortran

    def result_in_operand(self, shape: tuple[int, ...], dtype: str) -> Any:
        """A view with this shape on the largest operand that can hold it, or None."""
        size = math.prod(shape)
        hosts = [
            array
            for family, array in zip(self.families, self.arrays, strict=True)
            if family is self.family
            and family.is_contiguous(array, "C")
            and family.is_writable(array)
            and dtype_name(array.dtype) == dtype
            and math.prod(array.shape) >= size
        ]
        if not hosts:
            return None
        return (
            max(hosts, key=lambda array: math.prod(array.shape)).reshape(-1)[:size].reshape(shape)
        )


def output_family(out: Any) -> Family:
    family = FAMILY_OF_TYPE[type(out)]
    if family not in (FILE, SHARDED) and not hasattr(out, "__dlpack__"):
        raise TypeError(f"`out` is a {type(out).__name__}, but must be an array or a file's path.")
    if isinstance(out, str) and out.isidentifier():
        raise TypeError(f"`out` is {out!r}, but must be an array or a path such as '{out}.npy'.")
    if not family.is_writable(out):
        raise ValueError("`out` is read-only. Pass a writable array, or leave it out.")
    return family
