"""The arrays of one call, exported to the core, and new results of the matching library."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from einfold import _core
from einfold._adapters import ADAPTER_OF_TYPE, FILE, JAX, NUMPY, SHARDED, SPARSE, STORE, Adapter
from einfold._options import dtype_name
from einfold._sparse import is_sparse
from einfold._stores import Store, apart_from
from einfold._structure import Packed, Structured, innermost
from einfold._terms import Terms


def _once_each(convert: Callable[[Any], Any], operands: Sequence[Any]) -> list[Any]:
    """An operand that comes twice stays one object, which is how the core knows it."""
    converted = {key: convert(operand) for key, operand in {id(x): x for x in operands}.items()}
    return [converted[id(operand)] for operand in operands]


def _prepared(operand: Any) -> Any:
    return ADAPTER_OF_TYPE[type(operand)].prepare_operand(operand)


def _exported(array: Any) -> object:
    return ADAPTER_OF_TYPE[type(array)].export(array)


def _apart_from(out: Any, array: Any) -> Any:
    if isinstance(array, Structured):
        return array._with(_apart_from(out, array.data))
    return apart_from(array, out)


class CallArrays:
    """Results are like `prototype`: the first Shard, else GPU array, else array not NumPy's."""

    __slots__ = ("adapter", "adapters", "arrays", "operands", "prototype", "stream")

    adapter: Adapter

    def __init__(self, operands: Sequence[Any], out: Any = None, outs: Sequence[Any] = ()) -> None:
        """`out` has a say in the prototype. `outs` are further arrays that the call writes."""
        if operands and out is None and not outs and self._take_plain(operands):
            return
        self.adapters = [ADAPTER_OF_TYPE[type(operand)] for operand in operands]
        if JAX in self.adapters and (
            out is not None or outs or {FILE, SPARSE, STORE} & {*self.adapters}
        ):
            operands = _once_each(JAX.store_if_sharded, operands)
        self.arrays = _once_each(_prepared, operands)
        self.adapter = NUMPY
        self.prototype = None
        self.stream = 0
        if self.adapters.count(NUMPY) == len(operands) and out is None and not outs:
            self.operands = _core.Operands(self.arrays)
            return
        for target in (out, *outs):
            adapter = ADAPTER_OF_TYPE[type(target)]
            if adapter is STORE or any(type(innermost(x)) is Store for x in self.arrays):
                written = output_adapter(target).prepare_out(target) if adapter is STORE else target
                apart = functools.partial(_apart_from, innermost(written))
                self.arrays = _once_each(apart, self.arrays)
        self.adapters = [ADAPTER_OF_TYPE[type(array)] for array in self.arrays]
        self.operands = _core.Operands(_once_each(_exported, self.arrays))
        members = [(ADAPTER_OF_TYPE[type(x)], x) for x in map(innermost, self.arrays)]
        if out is not None:
            members.append((output_adapter(out), innermost(out)))
        self._choose_prototype(members)

    def _take_plain(self, operands: Sequence[Any]) -> bool:
        """False unless all are arrays of one library in one place, which need no preparation."""
        first = operands[0]
        adapter = ADAPTER_OF_TYPE[type(first)]
        sources = adapter.export_plain(operands)
        if sources is None or (exported := _core.Operands.of_plain(sources)) is None:
            return False
        self.operands = exported
        self.adapter, self.adapters = adapter, [adapter] * len(operands)
        self.arrays = list(operands)
        self.prototype = None if adapter is NUMPY else first
        gpu = adapter.gpu(first)
        self.stream = 0 if gpu is None else adapter.stream(gpu)
        return True

    def _choose_prototype(self, members: list[tuple[Adapter, Any]]) -> None:
        gpus = [adapter.gpu(array) for adapter, array in members]
        on_gpu = [member for member, gpu in zip(members, gpus, strict=True) if gpu is not None]
        foreign = (
            [member for member in members[: len(self.arrays)] if member[0] is SHARDED]
            or on_gpu
            or [member for member in members if member[0] not in (NUMPY, FILE, STORE, SPARSE)]
        )
        if foreign:
            self.adapter, self.prototype = foreign[0]
        # A library's allocator protects memory only for work in that library's own stream.
        if gpus[0] is not None and len(set(gpus)) == 1 == len({adapter for adapter, _ in members}):
            self.stream = self.adapter.stream(gpus[0])
        if not self.stream:
            for adapter, array in on_gpu:
                adapter.make_ready(array)

    def new_result(
        self, shape: tuple[int, ...], dtype: str, order: str, subscripts: Any = None
    ) -> Any:
        """An empty result in that memory order. The order "K" needs the subscripts."""
        may_transpose = len(shape) > 1 and order != "C" and self.adapter.has_strides
        if may_transpose and (order == "F" or self._all_fortran()):
            axes = list(range(len(shape)))[::-1]
            if order == "K":
                shapes = [array.shape for array in self.arrays]
                axes = Terms.of(subscripts, shapes, {}).order_after_fortran(shapes)
            stored = self.adapter.empty(tuple(shape[axis] for axis in axes), dtype, self.prototype)
            result = self.adapter.transposed(stored, sorted(range(len(axes)), key=axes.__getitem__))
        else:
            result = self.adapter.empty(shape, dtype, self.prototype)
        if not self.stream and self.adapter.gpu(result) is not None:
            self.adapter.make_ready(
                result
            )  # its memory may still serve earlier work in that stream
        return result

    def _all_fortran(self) -> bool:
        only_fortran = False
        for adapter, array in zip(self.adapters, self.arrays, strict=True):
            if not adapter.is_contiguous(array, "F"):
                return False
            only_fortran = only_fortran or not adapter.is_contiguous(array, "C")
        return only_fortran

    def result_in_operand(self, shape: tuple[int, ...], dtype: str) -> Any:
        """A view with this shape on the largest operand that can hold it, or None."""
        size = math.prod(shape)
        hosts = [
            array
            for adapter, array in zip(self.adapters, self.arrays, strict=True)
            if adapter is self.adapter
            and adapter.is_contiguous(array, "C")
            and adapter.is_writable(array)
            and dtype_name(array.dtype) == dtype
            and math.prod(array.shape) >= size
        ]
        if not hosts:
            return None
        return (
            max(hosts, key=lambda array: math.prod(array.shape)).reshape(-1)[:size].reshape(shape)
        )


def output_adapter(out: Any) -> Adapter:
    """That of a Packed's data."""
    out = out.data if isinstance(out, Packed) else out
    adapter = ADAPTER_OF_TYPE[type(out)]
    if adapter is not NUMPY and is_sparse(out):
        raise TypeError("`out` is sparse, but results are dense. Pass an array, store or path.")
    if adapter not in (FILE, SHARDED, STORE) and not hasattr(out, "__dlpack__"):
        raise TypeError(f"`out` is a {type(out).__name__}, but must be an array, store or path.")
    if isinstance(out, str) and out.isidentifier():
        raise TypeError(f"`out` is {out!r}, but must be an array or a path such as '{out}.npy'.")
    if not adapter.is_writable(out):
        raise ValueError("`out` is read-only. Pass a writable array, or leave it out.")
    return adapter


def export_out(out: Any) -> object:
    """For calls that write into `out` itself, and never into a copy."""
    if isinstance(out, Packed):
        raise TypeError("only the result of a contraction can be packed.")
    adapter = output_adapter(out)
    target = adapter.prepare_out(out)
    if adapter is not STORE and target is not out and getattr(target, "base", None) is None:
        raise ValueError("`out` is unaligned, byte-swapped or lazily conjugated.")
    if adapter.gpu(target) is not None:
        adapter.make_ready(target)
    adapter.mark_written(out)
    return adapter.export(target)
