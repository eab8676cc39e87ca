"""einsum as an operation of torch's autograd. It is imported for the first tensor that needs it.

A gradient is another einsum under the same budgets, so nothing is kept but the operands.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from einfold._paths import shape_of
from einfold._sparse import is_sparse
from einfold._terms import Terms, spread


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    device: Any


def _gradient(context: Any, operands: list[Any], number: int, incoming: Any) -> Any:
    terms, like = context.terms, context.layouts[number]
    # Conjugating the two ends spares conjugating the others, which need not be torch's.
    transposed = terms.transposed(number)
    factors = [*operands[:number], incoming.conj(), *operands[number + 1 :]]
    gradient = _Einsum.apply(context.einsum, transposed, like, *factors)
    if gradient.is_complex():
        gradient.imag.neg_()
    arange = functools.partial(torch.arange, device=like.device)
    return spread(torch, arange, gradient, transposed.output, terms.inputs[number], like.shape)


class _Einsum(torch.autograd.Function):  # type: ignore[misc]
    """The result has the type and device of `like`, or else einsum's own."""

    @staticmethod
    def forward(
        einsum: Callable[..., Any], terms: Terms, like: _Layout | None, *operands: Any
    ) -> Any:
        plain = [x.detach() if torch.is_tensor(x) else x for x in operands]
        out = None
        if like and not all(torch.is_tensor(x) and (x.dtype, x.device) == like[1:] for x in plain):
            shape = terms.result_shape(map(shape_of, operands))
            out = torch.empty(shape, dtype=like.dtype, device=like.device)
        return einsum(str(terms), *plain, out=out, order="C", **terms.keywords())

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.einsum, context.terms, context.like, *operands = inputs
        tensors = [x if torch.is_tensor(x) else None for x in operands]
        context.constants = [None if torch.is_tensor(x) else x for x in operands]
        context.layouts = [x is None or _Layout(x.shape, x.dtype, x.device) for x in tensors]
        context.set_materialize_grads(False)
        needed = tensors if len(tensors) > 1 else [None]
        context.save_for_backward(*needed)
        context.save_for_forward(*needed)

    @staticmethod
    def _operands(context: Any) -> list[Any]:
        pairs = zip(context.saved_tensors, context.constants, strict=True)
        return [constant if tensor is None else tensor for tensor, constant in pairs]

    @staticmethod
    def backward(context: Any, incoming: Any) -> tuple[Any, ...]:
        operands = _Einsum._operands(context)
        gradients = (
            _gradient(context, operands, number, incoming)
            if is_wanted and incoming is not None
            else None
            for number, is_wanted in enumerate(context.needs_input_grad[3:])
        )
        return None, None, None, *gradients

    @staticmethod
    def jvp(context: Any, _einsum: None, _terms: None, _like: Any, *tangents: Any) -> Any:
        # torch turns forward mode off here, which would lose the tangents of outer transforms.
        forward_ad = torch.autograd.forward_ad
        with forward_ad._set_fwd_grad_enabled(True):
            operands = [
                forward_ad.unpack_dual(x).primal if torch.is_tensor(x) else x
                for x in _Einsum._operands(context)
            ]
            fixed = context.einsum, context.terms, context.like
            parts = (
                _Einsum.apply(*fixed, *operands[:n], tangent, *operands[n + 1 :])
                for n, tangent in enumerate(tangents)
                if tangent is not None
            )
            return functools.reduce(operator.add, parts)

    @staticmethod
    def vmap(_info: Any, axes: Any, einsum: Any, terms: Terms, like: Any, *operands: Any) -> Any:
        return _Einsum.apply(einsum, terms.batched(axes[3:]), like, *operands), 0


def record(einsum: Callable[..., Any], terms: Terms, operands: Any) -> Any:
    if any(is_sparse(x) and getattr(x, "requires_grad", False) for x in operands):
        raise TypeError("a sparse operand can have no gradient. Detach it, or pass x.to_dense().")
    result = _Einsum.apply(einsum, terms, None, *operands)
    if not result.is_complex() and any(torch.is_tensor(x) and x.is_complex() for x in operands):
        raise TypeError("a real dtype for complex operands has no gradient. Pass their real parts.")
    return result
