"""einsum as an operation of torch's autograd. It is imported for the first tensor that needs it.

Nothing is kept but the operands. The backward pass is one sweep of the core for all gradients, and
since that is linear in each of its inputs, its own derivatives are sweeps too.
"""

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from einfold import _core
from einfold._adapters import TORCH
from einfold._call_arrays import CallArrays
from einfold._collective import collectively, comm_of
from einfold._errors import TracedError
from einfold._gradient import firsts, numbered
from einfold._report import latest
from einfold._sparse import is_sparse
from einfold._terms import Terms
from einfold._tracing import torch_operators

Places = tuple[int, ...]  # of each operand's gradient among all, or -1


def _plain(operands: Sequence[Any]) -> Sequence[Any]:
    """For a forward method, in which autograd is off."""
    if TORCH.are_ordinary(operands):
        return operands
    return [x.detach() if isinstance(x, torch.Tensor) else x for x in operands]


def _value(einsum: Callable[..., Any], terms: Terms, operands: Sequence[Any]) -> Any:
    if terms.plan is not None:
        return terms.plan(*operands)
    return einsum(str(terms), *operands, order="C", **terms.keywords())


def _empty_gradients(places: Places, operands: Sequence[Any]) -> list[Any]:
    in_c_order = torch.contiguous_format
    return [torch.empty_like(operands[n], memory_format=in_c_order) for n in firsts(places)]


def _gradients(terms: Terms, places: Places, cotangent: Any, operands: Sequence[Any]) -> list[Any]:
    """By torch's convention, which conjugates the cotangent and the gradients."""
    if (comm := comm_of(dict(terms.options), ())) is not None:
        return collectively(comm, lambda: _gradients(terms, places, cotangent, operands))
    try:
        call = CallArrays(operands)
        incoming = TORCH.export(TORCH.prepare_operand(cotangent.conj()))
    except TracedError:
        if not torch_operators.are_symbolic([cotangent, *operands]):
            raise
        words = dataclasses.astuple(dataclasses.replace(terms, plan=None))
        return _gradients_operator([words, places], [cotangent, *operands])
    gradients = _empty_gradients(places, operands)
    handles = [
        handle if operands[first].is_conj() else [handle]
        for handle, first in zip(map(to_dlpack, gradients), firsts(places), strict=True)
    ]
    derivatives = _core.Derivatives(incoming, None, handles, places)
    if not call.stream:
        # The cotangent may be unfinished, and new memory may still serve earlier work.
        for x in {x.device: x for x in (cotangent, *gradients) if x.is_cuda}.values():
            TORCH.make_ready(x)
    if terms.plan is not None:
        latest.report = _core.value_and_grad(
            terms.plan._plan, call.operands, derivatives, call.stream
        )
    else:
        latest.report = _core.differentiate(
            *terms.in_core(), call.operands, derivatives, call.stream
        )
    return gradients


_gradients_operator = torch_operators.define(
    "einsum_gradients",
    lambda call, inputs: _gradients(Terms(*call[0]), call[1], inputs[0], inputs[1:]),
    lambda call, inputs: _empty_gradients(call[1], inputs[1:]),
)


def _save(context: Any, inputs: Sequence[Any], unread: int | None = None) -> None:
    """The input that is `unread` is not kept alive."""
    tensors = [x if isinstance(x, torch.Tensor) else None for x in inputs]
    context.constants = [None if isinstance(x, torch.Tensor) else x for x in inputs]
    context.identities = list(map(id, inputs))
    if unread is not None:
        like, tensors[unread] = inputs[unread], None
        context.constants[unread] = torch.zeros((), dtype=like.dtype, device=like.device).expand(
            like.shape
        )
    context.set_materialize_grads(False)
    context.save_for_backward(*tensors)
    context.save_for_forward(*tensors)


def _saved(context: Any) -> list[Any]:
    pairs = zip(context.saved_tensors, context.constants, strict=True)
    return [constant if tensor is None else tensor for tensor, constant in pairs]


def _primals(context: Any) -> list[Any]:
    unpack = torch.autograd.forward_ad.unpack_dual
    return [unpack(x).primal if isinstance(x, torch.Tensor) else x for x in _saved(context)]


def _replaced(items: Sequence[Any], position: int, item: Any) -> list[Any]:
    return [*items[:position], item, *items[position + 1 :]]


def _sweep(
    context: Any, keys: Sequence[int | None], cotangent: Any, operands: Sequence[Any]
) -> Iterable[tuple[int, Any]]:
    """The gradients of the operands that have keys, summed by key, each with its first position."""
    places = numbered(keys)
    if max(places) < 0:
        return ()
    if not torch.is_grad_enabled() and TORCH.are_ordinary([cotangent, *operands]):
        found = _gradients(context.terms, places, cotangent, operands)
    else:
        found = _Gradients.apply(context.einsum, context.terms, places, cotangent, *operands)
    return zip(firsts(places), found, strict=True)


def _add(sums: list[Any], position: int, term: Any) -> None:
    sums[position] = term if sums[position] is None else sums[position] + term


class _Einsum(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(einsum: Callable[..., Any], terms: Terms, *operands: Any) -> Any:
        return _value(einsum, terms, _plain(operands))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.einsum, context.terms, *operands = inputs
        _save(context, operands, 0 if len(operands) == 1 else None)

    @staticmethod
    def backward(context: Any, incoming: Any) -> tuple[Any, ...]:
        gradients: list[Any] = [None] * len(context.identities)
        if incoming is not None:
            pairs = zip(context.identities, context.needs_input_grad[2:], strict=True)
            keys = [key if is_wanted else None for key, is_wanted in pairs]
            for position, gradient in _sweep(context, keys, incoming, _saved(context)):
                gradients[position] = gradient
        return None, None, *gradients

    @staticmethod
    def jvp(context: Any, _einsum: None, _terms: None, *tangents: Any) -> Any:
        # torch turns forward mode off here, which would lose the tangents of outer transforms.
        with torch.autograd.forward_ad._set_fwd_grad_enabled(True):
            operands = _primals(context)
            parts = (
                _Einsum.apply(context.einsum, context.terms, *_replaced(operands, n, tangent))
                for n, tangent in enumerate(tangents)
                if tangent is not None
            )
            return functools.reduce(operator.add, parts)

    @staticmethod
    def vmap(_info: Any, axes: Any, einsum: Any, terms: Terms, *operands: Any) -> Any:
        return _Einsum.apply(einsum, terms.batched(axes[2:]), *operands), 0


class _Gradients(torch.autograd.Function):  # type: ignore[misc]
    """Its inputs are the cotangent and then the operands."""

    @staticmethod
    def forward(_einsum: Any, terms: Terms, places: Places, *inputs: Any) -> tuple[Any, ...]:
        cotangent, *operands = _plain(inputs)
        return tuple(_gradients(terms, places, cotangent, operands))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.einsum, context.terms, context.places, *rest = inputs
        _save(context, rest)

    @staticmethod
    def backward(context: Any, *incoming: Any) -> tuple[Any, ...]:
        """A gradient times `u` is the cotangent times the einsum that has `u` for that operand."""
        cotangent, *operands = _saved(context)
        wants_cotangent, *wanted = context.needs_input_grad[3:]
        keys = [k if w else None for k, w in zip(context.identities[1:], wanted, strict=True)]
        sums: list[Any] = [None] * (1 + len(operands))
        for n, place in enumerate(context.places):
            if place < 0 or incoming[place] is None:
                continue
            varied = _replaced(operands, n, incoming[place])
            if wants_cotangent:
                _add(sums, 0, _Einsum.apply(context.einsum, context.terms, *varied))
            for position, part in _sweep(context, _replaced(keys, n, None), cotangent, varied):
                _add(sums, 1 + position, part)
        return None, None, None, *sums

    @staticmethod
    def jvp(context: Any, _einsum: None, _terms: None, _places: Any, *tangents: Any) -> Any:
        with torch.autograd.forward_ad._set_fwd_grad_enabled(True):
            inputs = _primals(context)
            keys = [None, *(None if place < 0 else place for place in context.places)]
            sums: list[Any] = [None] * (max(context.places) + 1)
            for n, tangent in enumerate(tangents):
                if tangent is None:
                    continue
                cotangent, *operands = _replaced(inputs, n, tangent)
                others = _replaced(keys, n, None)[1:]
                for position, part in _sweep(context, others, cotangent, operands):
                    _add(sums, context.places[position], part)
            return tuple(
                torch.zeros_like(inputs[1 + first]) if total is None else total
                for total, first in zip(sums, firsts(context.places), strict=True)
            )

    @staticmethod
    def vmap(info: Any, axes: Any, einsum: Any, terms: Terms, places: Places, *inputs: Any) -> Any:
        """Each member has gradients of its own, also of an operand that all members share."""
        moved, fronts = [], []
        for x, axis, place in zip(inputs, axes[3:], (0, *places), strict=True):
            if axis is not None:
                moved.append(x.movedim(axis, 0))
            else:
                moved.append(x if place < 0 else x.expand(info.batch_size, *x.shape))
            fronts.append(None if axis is None and place < 0 else 0)
        gradients = _Gradients.apply(einsum, terms.batched(fronts[1:]), places, *moved)
        return gradients, (0,) * len(gradients)


# torch asks for the signature in each call, which takes as long as a small contraction.
for _forward in (_Einsum.forward, _Gradients.forward):
    vars(_forward)["__signature__"] = inspect.signature(_forward)


def record(einsum: Callable[..., Any], terms: Terms, operands: Any) -> Any:
    if not TORCH.are_ordinary(operands) and any(
        is_sparse(x) and getattr(x, "requires_grad", False) for x in operands
    ):
        raise TypeError("a sparse operand can have no gradient. Detach it, or pass x.to_dense().")
    result = _Einsum.apply(einsum, terms, *operands)
    if not result.is_complex() and any(torch.is_tensor(x) and x.is_complex() for x in operands):
        raise TypeError("a real dtype for complex operands has no gradient. Pass their real parts.")
    return result
