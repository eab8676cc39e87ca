"""Calls on arrays that torch or JAX is tracing, differentiating or sharding.

A module for a library imports it, and so is imported only for the first such call.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from einfold._options import entered
from einfold._overrides import TRACING
from einfold._paths import shape_of
from einfold._tracing.splitting import Splitting
from einfold._tracing.step import Step
from einfold._truncation import DecomposeInfo


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise TypeError("`out` can have no gradient. Leave it out, or detach the operands.")


def _factorize(
    library: str, name: str, operands: Sequence[Any], out: Any, keywords: Mapping[str, Any]
) -> list[Any]:
    _refuse_out(out)
    step = Step.of(name, keywords)
    if library == "jax":
        from einfold._tracing import jax_linalg

        return jax_linalg.checked_factorize(step, operands)
    from einfold._tracing import torch_linalg

    return torch_linalg.factorize(step, operands)


def _decompose(
    library: str,
    subscripts: str,
    operands: Sequence[Any],
    keywords: dict[str, Any],
    contracts: bool,
) -> tuple[Any, ...]:
    _refuse_out(keywords.pop("out", None))
    return_info = keywords.pop("return_info", False)
    how = Splitting.of(subscripts, [len(shape_of(x)) for x in operands], keywords, contracts)
    if library == "jax":
        from einfold._tracing import jax_linalg

        arrays, full_extent, weight = jax_linalg.decompose(how, operands)
    else:
        from einfold._tracing import torch_linalg

        arrays, full_extent, weight = torch_linalg.decompose(how, operands)
    results = (arrays[0], None, arrays[1]) if how.get("partition") else tuple(arrays)
    if not return_info:
        return results
    return *results, DecomposeInfo(full_extent, arrays[0].shape[how.new_axis], weight)


def _einsum_operator(*arguments: Any) -> Any:
    from einfold._tracing import torch_einsum

    return torch_einsum.record(*arguments)


def _in_graph(name: str, arguments: Any, keywords: Any) -> Any:
    from einfold._tracing import torch_compile

    return torch_compile.call(name, entered.text, arguments, keywords)


TRACING.update(
    factorize=_factorize, decompose=_decompose, einsum_operator=_einsum_operator, in_graph=_in_graph
)
