"""The one function of einfold's that torch.compile puts into its graph without reading it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from einfold._backend import tensordot
from einfold._contract import contract
from einfold._decompose import factor
from einfold._einsum import PLANS, einsum
from einfold._factorize import factorize


def _factorize(name: str, *operands: Any, **keywords: Any) -> Any:
    return factorize(name, operands, None, lambda *results: results, **keywords)


def _decompose(subscripts: str, contracts: bool, *operands: Any, **keywords: Any) -> Any:
    """The factors, and then the fields of the DecomposeInfo as tensors."""
    *factors, info = factor(subscripts, operands, keywords | {"return_info": True}, contracts)
    extents = (torch.full((), n) for n in (info.full_extent, info.reduced_extent))
    return *factors, *extents, torch.as_tensor(info.discarded_weight, dtype=torch.float64)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "contract": contract,
    "decompose": _decompose,
    "einsum": einsum,
    "factorize": _factorize,
    "plan": lambda key, *operands, **keywords: PLANS[key](*operands, **keywords),
    "tensordot": tensordot,
}


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call(name: str, _options: str, arguments: Any, keywords: Any) -> Any:
    """torch runs this on tensors with no values, and records the operators that it comes to.

    Those hold the options in force, so torch must compile anew when their text changes.
    """
    for symbol, number in ((torch.SymInt, int), (torch.SymFloat, float)):
        arguments, keywords = tree_map_only(symbol, number, (arguments, keywords))
    return _FUNCTIONS[name](*arguments, **keywords)
