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
    done = _core.einsum_plain(
        _parsed(text), sources, to_core(values), order != "C", adapter.plain_result, operands[0]
    )
    if done is None:
        return None
    result, latest.report = done
    return result if result.ndim else adapter.finish(result)
