"""einsum as an operator in torch's graphs. _autograd's derivatives come to it too."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from einfold import _core
from einfold._einsum import einsum
from einfold._options import to_core
from einfold._terms import Terms
from einfold._tracing import torch_operators
from einfold._update import Update


def _run(call: Any, operands: Sequence[Any], out: Any = None) -> Any:
    terms, (alpha, beta) = Terms(*call[0]), (complex(*parts) for parts in call[1:])
    keywords: dict[str, Any] = terms.keywords() | {"alpha": alpha, "beta": beta}
    return einsum(str(terms), *operands, out=out, order="C", **keywords)


def _empty_result(call: Any, operands: Sequence[Any]) -> list[Any]:
    terms = Terms(*call[0])
    examples, options = torch_operators.examples_of(operands), to_core(dict(terms.options))
    dtype = getattr(
        torch, _core.describe_result(_core.Subscripts(str(terms)), examples, options)[1]
    )
    shape = terms.result_shape([x.shape for x in operands])
    return [torch.empty(shape, dtype=dtype, device=torch_operators.device_of(operands))]


_einsum = torch_operators.define("einsum", lambda *given: [_run(*given)], _empty_result)
_einsum_into = torch_operators.define_into("einsum_into", _run)


def record(terms: Terms, operands: Sequence[Any], out: Any, update: Update) -> Any:
    torch_operators.are_symbolic([*operands, *([] if out is None else [out])])
    call = [dataclasses.astuple(terms), *((factor.real, factor.imag) for factor in update)]
    if out is None:
        return _einsum(call, operands)[0]
    _einsum_into(call, operands, out)
    return out
