"""The short way for a small call that differs from an earlier one only in its addresses."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from einfold import _core
from einfold._batch import Batch
from einfold._families import FAMILY_OF_TYPE
from einfold._options import as_text
from einfold._ranks import is_collective

_CAPACITY = 256

# einsum keeps no larger plan alive, since nobody would ask again whether its memory is free.
MOST_REMEMBERED_BYTES = 64 * 2**20


def signature(operands: Sequence[Any], values: Mapping[str, Any]) -> Hashable:
    """Equal for calls that the general way would treat alike. None if it cannot tell."""
    layouts = FAMILY_OF_TYPE[type(operands[0])].layouts(operands) if operands else (None,)
    if None in layouts:
        return None
    options = tuple((name, as_text(name, values[name])) for name in values) if values else ()
    return layouts, options, _core.configuration()


class Repeat:
    """Runs a plan on new operands of one signature, into a new result in C order."""

    __slots__ = ("_dtype", "_family", "_gpu", "_plan", "_shape")

    def __init__(self, plan: _core.Plan, batch: Batch) -> None:
        self._plan = plan
        self._family = batch.family
        self._gpu = batch.family.gpu(batch.arrays[0])
        self._shape, self._dtype = plan.result()

    @staticmethod
    def suits(batch: Batch, operands: Sequence[Any]) -> bool:
        """`batch` was made of `operands`, which have a signature."""
        uncopied = all(x is y for x, y in zip(operands, batch.arrays, strict=True))
        in_one_stream = bool(batch.stream) or all(batch.family.gpu(x) is None for x in operands)
        # One rank might take the short way, and another not.
        return uncopied and in_one_stream and not is_collective()

    def __call__(self, operands: Sequence[Any]) -> tuple[Any, _core.Report]:
        family = self._family
        result = family.empty(self._shape, self._dtype, operands[0])
        stream = 0 if self._gpu is None else family.stream(self._gpu)
        report = self._plan.run_at(family.addresses((*operands, result)), stream)
        return family.finish(result), report


class Repeats(dict[Hashable, Repeat]):
    def remember(self, key: Hashable, repeat: Repeat) -> None:
        if len(self) >= _CAPACITY:
            self.clear()
        self[key] = repeat
