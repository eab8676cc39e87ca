"""einfold's operators in torch.library, which stand for its calls in a graph that torch records.

An operator takes tensors, and all else as one text. Eager calls never pass through them, since
torch's dispatcher costs more than a small contraction.
"""

import functools
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch

from einfold import _core
from einfold._adapters import TORCH
from einfold._adapters.torch import example_of
from einfold._options import dtype_name
from einfold._paths import described


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> Any:
    return _frozen(json.loads(text))


def define(
    name: str, run: Callable[..., Sequence[Any]], describe: Callable[..., Sequence[Any]]
) -> Callable[..., list[Any]]:
    """Both functions take nested tuples of plain values, and then the tensors.

    `describe` gives empty tensors, with the strides of those that `run` gives.
    """

    def on(function: Callable[..., Sequence[Any]]) -> Callable[..., list[Any]]:
        return lambda call, tensors: list(function(_parsed(call), tensors))

    schema = "(str call, Tensor[] tensors) -> Tensor[]"
    operator = torch.library.custom_op(f"einfold::{name}", on(run), mutates_args=(), schema=schema)
    operator.register_fake(on(describe))
    return lambda call, tensors: list(operator(json.dumps(call), list(tensors)))


def define_into(name: str, run: Callable[..., object]) -> Callable[..., None]:
    """An operator that writes into one more tensor."""

    def fill(call: str, tensors: Sequence[Any], out: Any) -> None:
        run(_parsed(call), tensors, out)

    schema = "(str call, Tensor[] tensors, Tensor(a!) out) -> ()"
    operator = torch.library.custom_op(
        f"einfold::{name}", fill, mutates_args=["out"], schema=schema
    )
    return lambda call, tensors, out: operator(json.dumps(call), list(tensors), out)


def are_symbolic(operands: Sequence[Any]) -> bool:
    """Whether a call on them must be an operator."""
    if not any(torch.is_tensor(x) and TORCH.is_symbolic(x) for x in operands):
        return False
    if not all(torch.is_tensor(x) and x.layout is torch.strided for x in operands):
        raise TypeError("in a graph that torch records, all operands must be its dense tensors.")
    return True


def device_of(tensors: Sequence[Any]) -> Any:
    return next((x for x in tensors if x.is_cuda), tensors[0]).device


def examples_of(tensors: Sequence[Any]) -> _core.Operands:
    """Their types, and the shapes at which torch traces."""
    return _core.Operands([described(example_of(x.shape), dtype_name(x.dtype)) for x in tensors])


def symbols_for(extents: Sequence[Any]) -> dict[int, Any]:
    """Each by its example. The comparisons make torch trace anew if their order changes."""
    for first, second in itertools.combinations(extents, 2):
        _ = bool(first < second) or bool(first == second)
    return dict(zip(example_of(extents), extents, strict=True))
