"""Factorizations and `decompose` as operations of torch's autograd, vmap and graphs."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from einfold._adapters import TORCH
from einfold._decompose import split
from einfold._einsum import einsum
from einfold._factorize import _check_matrices, _problem
from einfold._options import to_core
from einfold._tracing import batches, splitting, torch_budgeted, torch_operators
from einfold._tracing.derivatives import Pullback, check_rule, saved_for, widened, without_status
from einfold._tracing.step import Pairs, Step
from einfold._tracing.torch_operators import are_symbolic, device_of, examples_of


def _empty_results(call: Any, operands: Sequence[Any]) -> list[Any]:
    step, rank = Step(*call), operands[0].ndim - 2
    problem = _problem(step.name, dict(step.keywords))
    extents = [extent for x in operands for extent in x.shape[-2:]]
    subset = step.get("subset_by_index")
    symbols = torch_operators.symbols_for(extents + ([subset[1] - subset[0] + 1] if subset else []))

    def empty(shape: Sequence[int], dtype: str, by_columns: bool) -> Any:
        core = [symbols[extent] for extent in shape[rank:]]
        stored = [*operands[0].shape[:rank], *(core[::-1] if by_columns else core)]
        made = torch.empty(stored, dtype=getattr(torch, dtype), device=device_of(operands))
        return made.mT if by_columns else made

    results = problem.describe(examples_of(operands), to_core(dict(step.options)))
    return [empty(*result) for result in results]


def _run_operator(call: Any, operands: Sequence[Any]) -> list[Any]:
    step = Step(*call)
    return step.run(operands, without_status(step, _empty_results(call, operands)))


_factorize = torch_operators.define("factorize", _run_operator, _empty_results)


def _pulled_back(
    context: Any, saved: Sequence[Any], gradients: Sequence[Any], wanted: Any, is_linear: bool
) -> list[Any]:
    back = Pullback(FRAMEWORK, context.step, wanted, is_linear)
    gradients = without_status(context.step, gradients)
    if not is_linear and torch_budgeted.suits(context.step, [*saved, *gradients]):
        return torch_budgeted.pulled_back(back, saved, gradients, context.kinds)
    found = back(saved, gradients)
    return [
        None if x is None else FRAMEWORK.cast(x, dtype).to(device)
        for x, (dtype, device) in zip(found, context.kinds, strict=True)
    ]


class _Factorization(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(step: Step, *operands: Any) -> tuple[Any, ...]:
        plain = [x.detach() for x in operands]
        if step.name == "truncate":
            return tuple(splitting.truncated(step, plain))
        as_operator = functools.partial(_factorize, dataclasses.astuple(step))
        run = as_operator if are_symbolic(plain) else step.run
        return tuple(batches.failing_by_column(torch, step, run, plain))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], results: Any) -> None:
        context.step, *operands = inputs
        context.kinds = [(x.dtype, x.device) for x in operands]
        context.results = [(x.shape, x.dtype, x.device) for x in results]
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*results[len(without_status(context.step, results)) :])
        saved = saved_for(context.step, operands, results)
        context.save_for_backward(*saved)
        context.save_for_forward(*saved)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        return None, *_pulled_back(
            context, context.saved_tensors, gradients, context.needs_input_grad[1:], False
        )

    @staticmethod
    def jvp(context: Any, _step: None, *tangents: Any) -> tuple[Any, ...]:
        """The pullback is linear, so its own pullback is the derivative."""
        step = context.step
        wanted = [
            x is not None and (n == 0 or step.name != "truncate") for n, x in enumerate(tangents)
        ]
        kinds = without_status(step, context.results)
        zeros = [torch.zeros(shape, dtype=dtype, device=device) for shape, dtype, device in kinds]
        statuses = [None] * (len(context.results) - len(zeros))
        # torch turns forward mode off here, which would lose the tangents of outer transforms.
        forward_ad = torch.autograd.forward_ad
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [forward_ad.unpack_dual(x).primal for x in context.saved_tensors]

            def pull(*gradients: Any) -> list[Any]:
                found = _pulled_back(context, saved, [*gradients, *statuses], wanted, True)
                return [x for x in found if x is not None]

            given = [x for x, is_wanted in zip(tangents, wanted, strict=True) if is_wanted]
            return *torch.func.vjp(pull, *zeros)[1](given), *statuses

    @staticmethod
    def vmap(_info: Any, axes: Any, step: Step, *operands: Any) -> tuple[Any, ...]:
        results = batches.mapped(FRAMEWORK, step, operands, axes[1:])
        return tuple(results), (0,) * len(results)


class _Torch:
    xp = torch

    def einsum(self, subscripts: str, operands: Sequence[Any], options: Pairs) -> Any:
        return einsum(subscripts, *operands, order="C", **dict(options))

    def factorize(self, step: Step, operands: Sequence[Any]) -> list[Any]:
        if TORCH.may_differentiate(operands):
            if wider := widened(step):
                return wider[1](*self.factorize(wider[0], operands))
            check_rule(step)
        return list(_Factorization.apply(step, *operands))

    def arange(self, count: int, like: Any) -> Any:
        return torch.arange(count, device=like.device)

    def cast(self, array: Any, dtype: Any) -> Any:
        return (array if dtype.is_complex else array.real).to(dtype)

    def detached(self, array: Any) -> Any:
        return array.detach()

    def may_hold(self, flags: Any) -> bool:
        return not TORCH.has_values(flags) or bool(flags.any())

    def count(self, array: Any, most: int) -> Any:
        count = array.item()
        torch._check(count >= 1)  # for a graph, where it is a symbol
        torch._check(count <= most)
        return count


FRAMEWORK = _Torch()


def _tensors(operands: Sequence[Any]) -> list[Any]:
    """Beside a tensor that is traced, NumPy's arrays and lists are constants."""
    tensors = []
    for x in operands:
        if isinstance(x, np.ndarray | list | tuple):
            x = torch.as_tensor(np.array(x))
        if not torch.is_tensor(x) or x.layout is not torch.strided:
            raise TypeError(
                f"a factorization with a gradient needs dense arrays, not a {type(x).__name__}. "
                "Load it, or detach the other operands."
            )
        tensors.append(x)
    device = device_of(tensors)
    return [x.to(device) for x in tensors]


def factorize(step: Step, operands: Sequence[Any]) -> list[Any]:
    tensors = _tensors(operands)
    _check_matrices(step.name, *tensors)
    problem = _problem(step.name, dict(step.keywords))
    problem.describe(examples_of(tensors), to_core(dict(step.options)))  # which checks them
    return batches.factorize(FRAMEWORK, step, tensors)


def _split(call: Any, operands: Sequence[Any]) -> list[Any]:
    how = splitting.Splitting(*call)
    keywords = dict(how.options + how.fields) | {"return_info": True}
    *factors, info = split(how.subscripts, operands, keywords, how.contracts)
    weight = torch.tensor(info.discarded_weight, dtype=torch.float64)
    return [*(x.contiguous() for x in factors if x is not None), weight]


def _empty_factors(call: Any, operands: Sequence[Any]) -> list[Any]:
    factors = splitting.factors_of(FRAMEWORK, splitting.Splitting(*call), operands).arrays
    return [*(x.new_empty(x.shape) for x in factors), torch.empty((), dtype=torch.float64)]


_decompose = torch_operators.define("decompose", _split, _empty_factors)


def decompose(how: splitting.Splitting, operands: Sequence[Any]) -> splitting.Factors:
    tensors = _tensors(operands)
    if TORCH.need_only_operator(tensors):
        *arrays, weight = _decompose(how, tensors)
        return splitting.Factors(arrays, splitting.full_extent(how, tensors), weight)
    factors = splitting.factors_of(FRAMEWORK, how, tensors)
    weight = factors.discarded_weight
    is_known = not torch.is_tensor(weight) or TORCH.has_values(weight)
    return factors._replace(discarded_weight=float(weight)) if is_known else factors
