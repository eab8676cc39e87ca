"""The fast path for a plan or a factorization whose call differs only in its addresses."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from einfold import _core
from einfold._adapters import ADAPTER_OF_TYPE
from einfold._call_arrays import CallArrays
from einfold._collective import is_collective
from einfold._options import as_text, dtype_name


def signature(operands: Sequence[Any], values: Mapping[str, Any]) -> Hashable:
    """A key that is equal for calls which get the same plan, or None if the call has no key."""
    layouts = ADAPTER_OF_TYPE[type(operands[0])].layouts(operands) if operands else (None,)
    if None in layouts:
        return None
    options = tuple((name, as_text(name, values[name])) for name in values) if values else ()
    return layouts, options, _core.configuration()


class Repeat:
    """Runs a plan on new operands of one signature, into a result in C order."""

    __slots__ = ("_adapter", "_dtype", "_gpu", "_plan", "_shape")

    def __init__(self, plan: _core.Plan, call: CallArrays) -> None:
        self._plan = plan
        self._adapter = call.adapter
        self._gpu = call.adapter.gpu(call.arrays[0])
        self._shape, self._dtype = plan.result()

    @staticmethod
    def suits(call: CallArrays, operands: Sequence[Any]) -> bool:
        """Whether the call on these operands, which have a signature, may be cached."""
        uncopied = all(x is y for x, y in zip(operands, call.arrays, strict=True))
        in_one_stream = bool(call.stream) or all(call.adapter.gpu(x) is None for x in operands)
        # In a collective call, one rank might take the fast path and another not.
        return uncopied and in_one_stream and not is_collective()

    def __call__(self, operands: Sequence[Any]) -> tuple[Any, _core.Report]:
        adapter = self._adapter
        result = adapter.empty(self._shape, self._dtype, operands[0])
        stream = 0 if self._gpu is None else adapter.stream(self._gpu)
        report = self._plan.run_at(adapter.addresses((*operands, result)), stream)
        return adapter.finish(result), report

    def can_fill(self, out: Any) -> bool:
        """Whether `out`, which has a layout, is like the results that this makes."""
        adapter = self._adapter
        return (
            (out.shape, dtype_name(out.dtype)) == (self._shape, self._dtype)
            and adapter.gpu(out) == self._gpu
            and adapter.is_contiguous(out, "C")
            and adapter.prepare_out(out) is out
        )

    def fill(self, arrays: Sequence[Any]) -> _core.Report:
        """Runs into the last of the arrays."""
        adapter = self._adapter
        adapter.mark_written(arrays[-1])
        stream = 0 if self._gpu is None else adapter.stream(self._gpu)
        return self._plan.run_at(adapter.addresses(arrays), stream)
