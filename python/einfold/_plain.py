"""The short way into the core, for an einsum of arrays that need no preparation."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from einfold import _core
from einfold._adapters import ADAPTER_OF_TYPE
from einfold._options import may_overwrite, to_core
from einfold._report import latest
from einfold._subscripts import from_text

_parsed = functools.lru_cache(maxsize=1024)(from_text)


def plain_einsum(text: str, operands: Sequence[Any], order: str, values: Mapping[str, Any]) -> Any:
    """A new result in C order, or None if the call needs more than that."""
    adapter = ADAPTER_OF_TYPE[type(operands[0])]
    sources = adapter.export_plain(operands)
    if sources is None:
        return None
    if values and (values.get("comm", "none") != "none" or may_overwrite(values)):
        return None
    planned = _core.plan_plain(_parsed(text), sources, to_core(values), order != "C")
    if planned is None:
        return None
    call, shape, dtype = planned
    result, address, stream = adapter.plain_result(shape, dtype, operands[0])
    latest.report = call.run(address, stream)
    return result if shape else adapter.finish(result)
