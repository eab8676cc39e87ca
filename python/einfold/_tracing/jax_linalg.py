"""Factorizations as primitives of JAX, with their derivatives, batching and sharding."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from einfold import _core, _xla
from einfold._factorize import _check_matrices, _problem
from einfold._jax_einsum import record
from einfold._options import dtype_name, to_core
from einfold._terms import Terms
from einfold._tracing import batches, jax_sharding, splitting
from einfold._tracing.derivatives import Pullback, check_rule, saved_for, widened, without_status
from einfold._tracing.step import Pairs, Step

_factorization = Primitive("einfold_factorization")
_factorization.multiple_results = True

# The tangents of a factorization's results. It takes what the pullback reads, and then the tangents
# of the operands that are `wanted`. Reverse mode transposes it, and so runs the pullback itself.
_tangents = Primitive("einfold_tangents")
_tangents.multiple_results = True


class _Jax:
    xp = jnp

    def einsum(self, subscripts: str, operands: Sequence[Any], options: Pairs) -> Any:
        shapes = [x.shape for x in operands]
        return record(Terms.of(_core.Subscripts(subscripts), shapes, dict(options)), operands)

    def factorize(self, step: Step, operands: Sequence[Any]) -> list[Any]:
        if step.name != "truncate" and step.get("on_failure") != "nan":
            return self.factorize(step.changed(on_failure="nan"), operands)[:-1]
        return list(_factorization.bind(*_xla.varying_like(operands, operands), step=step))

    def arange(self, count: int, like: Any) -> Any:
        return jnp.arange(count)

    def cast(self, array: Any, dtype: Any) -> Any:
        return (array if jnp.issubdtype(dtype, jnp.complexfloating) else array.real).astype(dtype)

    def detached(self, array: Any) -> Any:
        return jax.lax.stop_gradient(array)

    def may_hold(self, flags: Any) -> bool:
        return isinstance(flags, jax.core.Tracer) or bool(flags.any())

    def count(self, array: Any, most: int) -> int:
        if isinstance(array, jax.core.Tracer):
            raise TypeError(
                "a cutoff makes the shapes depend on the values, which jax.jit and vmap do not "
                "allow. Truncate by max_extent alone, or call it outside them."
            )
        return int(array)


JAX = _Jax()


def _for_core(step: Step, operands: Sequence[Any]) -> tuple[_core.Problem, Mapping[str, Any]]:
    """Types are promoted by JAX's rules."""
    values = dict(step.options)
    promoted = jnp.result_type(float, *(x.dtype for x in operands))
    dtype = jax.dtypes.canonicalize_dtype(values.get("dtype", promoted))
    values |= {"dtype": dtype_name(dtype), "casting": values.get("casting", "same_kind")}
    return _problem(step.name, dict(step.keywords)), values


def _results(*operands: Any, step: Step) -> list[Any]:
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
    if step.name == "truncate":
        return list(jax.eval_shape(lambda *arrays: splitting.truncated(step, arrays), *shapes))
    problem, values = _for_core(step, operands)
    described = problem.describe(_xla.shapes_of(operands), to_core(values))
    return [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype, _ in described]


def _compute(*operands: Any, step: Step) -> list[Any]:
    if step.name == "truncate":
        return splitting.truncated(step, operands)
    problem, values = _for_core(step, operands)
    results = _results(*operands, step=step)
    function = [name] if (name := step.get("function")) else []
    attributes = {"problem": _core.xla_words(problem), "function": function}
    return batches.failing_by_column(
        jnp, step, lambda given: list(_xla.call(results, given, values, **attributes)), operands
    )


def _labels(step: Step, operands: Sequence[Any], results: Sequence[Any]) -> tuple[Any, Any]:
    """A batch may be sharded, and the columns of a right-hand side."""
    rank = operands[0].ndim - 2
    inputs, outputs = (
        [[*range(rank), *[None] * (x.ndim - rank)] for x in arrays]
        for arrays in (operands, results)
    )
    if step.name in batches.SOLVES:
        inputs[1][-1] = rank
    for number, labels in enumerate(outputs):
        if batches.has_columns(step, number):
            labels[-1] = rank
    return inputs, outputs


def _compute_sharded(*operands: Any, step: Step) -> list[Any]:
    if step.name == "truncate":
        return _compute(*operands, step=step)
    labels = _labels(step, operands, _results(*operands, step=step))
    return list(
        jax_sharding.partitioned(functools.partial(_compute, step=step), *labels)(*operands)
    )


def _describe(*operands: Any, step: Step) -> list[Any]:
    results = _results(*operands, step=step)
    inputs, outputs = _labels(step, operands, results)
    return jax_sharding.typed(operands, inputs, results, outputs)


def _batch(operands: Sequence[Any], axes: Any, step: Step) -> tuple[list[Any], list[int]]:
    results = batches.mapped(JAX, step, operands, axes)
    return results, [0] * len(results)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], step: Step) -> tuple[Any, Any]:
    if wider := widened(step):
        results, found = _jvp(operands, tangents, wider[0])
        return wider[1](*results), [*wider[1](*found[:-1]), found[-1]]
    check_rule(step)
    results = JAX.factorize(step, operands)
    if step.name == "truncate":  # whose factors change only with their matrix
        tangents = tangents[:1]
    given = [tangent for tangent in tangents if not isinstance(tangent, ad.Zero)]
    saved = saved_for(step, operands, results)
    found = _tangents.bind(
        *saved,
        *given,
        step=step,
        wanted=tuple(not isinstance(tangent, ad.Zero) for tangent in tangents),
        results=tuple(jax.typeof(x) for x in without_status(step, results)),
    )
    statuses = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results[len(found) :]]
    return results, [*found, *statuses]


def _pulled_back(
    back: Pullback, saved: Sequence[Any], gradients: Sequence[Any], likes: Sequence[Any]
) -> list[Any]:
    """For the wanted operands, whose types are `likes`. JAX's gradients are torch's, conjugated."""
    given = [None if x is None or isinstance(x, ad.Zero) else x.conj() for x in gradients]
    found = (x for x, is_wanted in zip(back(saved, given), back.wanted, strict=True) if is_wanted)
    return [
        None if x is None else _xla.sharded_like(JAX.cast(x.conj(), like.dtype), like)
        for x, like in zip(found, likes, strict=True)
    ]


def _transpose_solve(gradients: Any, a: Any, b: Any, step: Step) -> list[Any]:
    back = Pullback(JAX, step, (False, True))
    return [None, *_pulled_back(back, [a, None], gradients[:1], [b.aval])]


def _transpose_tangents(
    gradients: Any, *arguments: Any, step: Step, wanted: tuple[bool, ...], results: Any
) -> list[Any]:
    saved, tangents = arguments[: -sum(wanted)], arguments[-sum(wanted) :]
    likes = [x.aval if ad.is_undefined_primal(x) else jax.typeof(x) for x in tangents]
    found = _pulled_back(Pullback(JAX, step, wanted), saved, gradients, likes)
    pairs = zip(found, tangents, strict=True)
    return [None] * len(saved) + [x if ad.is_undefined_primal(y) else None for x, y in pairs]


def _push_forward(*arguments: Any, step: Step, wanted: tuple[bool, ...], results: Any) -> Any:
    saved, tangents = arguments[: -sum(wanted)], list(arguments[-sum(wanted) :])
    back, likes = Pullback(JAX, step, wanted, is_linear=True), list(map(jax.typeof, tangents))
    transposed = jax.linear_transpose(lambda *x: _pulled_back(back, saved, x, likes), *results)
    return list(transposed(tangents))


def _jvp_of_tangents(arguments: Any, tangents: Any, **parameters: Any) -> Any:
    given = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(lambda *x: _push_forward(*x, **parameters), tuple(arguments), given)


def _batch_tangents(arguments: Any, axes: Any, **parameters: Any) -> tuple[Any, list[int]]:
    results = jax.vmap(lambda *x: _push_forward(*x, **parameters), tuple(axes))(*arguments)
    return results, [0] * len(results)


_factorization.def_abstract_eval(_describe)
jax_sharding.define(_factorization, _compute, _compute_sharded)
ad.primitive_jvps[_factorization] = _jvp
ad.primitive_transposes[_factorization] = _transpose_solve
batching.primitive_batchers[_factorization] = _batch

_tangents.def_abstract_eval(lambda *_, results, **__: list(results))
jax_sharding.define(_tangents, _push_forward)
ad.primitive_jvps[_tangents] = _jvp_of_tangents
ad.primitive_transposes[_tangents] = _transpose_tangents
batching.primitive_batchers[_tangents] = _batch_tangents


def factorize(step: Step, operands: Sequence[Any]) -> list[Any]:
    """Bad arguments raise here, while tracing. A failure in the run gives NaN."""
    arrays = _xla.arrays_of(operands)
    _check_matrices(step.name, *arrays)
    problem, values = _for_core(step, arrays)
    shapes, options = _xla.shapes_of(arrays), to_core(values)
    problem.describe(shapes, options)
    if _xla.can_foresee(values):
        problem.dry_run(shapes, options)
    _xla.follow_reports()
    return batches.factorize(JAX, step, arrays)


def results_of(name: str, operands: Sequence[Any], **keywords: Any) -> list[Any]:
    """As jax.numpy: a failure gives NaN, and there is no status."""
    return factorize(Step.of(name, keywords | {"on_failure": "nan"}), operands)[:-1]


def checked_factorize(step: Step, operands: Sequence[Any]) -> list[Any]:
    """As einfold.linalg: where the values are known, a failure raises."""
    if step.get("on_failure") == "nan":
        return factorize(step, operands)
    *results, status = factorize(step.changed(on_failure="nan"), operands)
    if not isinstance(status, jax.core.Tracer) and status.any():
        raise np.linalg.LinAlgError(
            f"{step.name} failed for {(status != 0).sum()} of {status.size} matrices. "
            'To see which and why, pass on_failure="nan".'
        )
    return results


def decompose(how: splitting.Splitting, operands: Sequence[Any]) -> splitting.Factors:
    _xla.follow_reports()
    factors = splitting.factors_of(JAX, how, _xla.arrays_of(operands))
    if isinstance(factors.discarded_weight, jax.core.Tracer):
        return factors
    return factors._replace(discarded_weight=float(factors.discarded_weight))
