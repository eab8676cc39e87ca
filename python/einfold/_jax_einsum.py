"""einsum as a primitive of JAX, with two more for its derivatives.

The tangent is one primitive for all operands, so that its transpose is one sweep of the core for
all gradients. einsum is linear in each operand, so higher derivatives are made of the same three.
"""

import dataclasses
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from einfold import _core, _xla
from einfold._gradient import firsts, numbered
from einfold._options import dtype_name, to_core
from einfold._terms import Terms
from einfold._tracing import jax_sharding, jax_stages

Places = tuple[int, ...]  # of each operand's tangent or gradient among all, or -1

_einsum = Primitive("einfold_einsum")
_tangent = Primitive("einfold_tangent")  # of the operands, and then their tangents
_gradients = Primitive("einfold_gradients")  # of the operands, and then the cotangent
_gradients.multiple_results = True


def _replaced(items: Sequence[Any], position: int, item: Any) -> list[Any]:
    return [*items[:position], item, *items[position + 1 :]]


def _call(results: Any, inputs: Sequence[Any], terms: Terms, dtype: Any, **attributes: Any) -> Any:
    # The core reads and writes each array in its own type, so XLA need make no converted copy.
    work = jnp.result_type(dtype, *(x.dtype for x in inputs))
    return _xla.call(
        results,
        inputs,
        dict(terms.options) | {"dtype": work.name, "casting": "unsafe"},
        subscripts=[terms],
        path=[word for step in terms.path for word in ("step", *step)],
        sliced=terms.sliced,
        **attributes,
    )


def _describe(*inputs: Any, terms: Terms, dtype: Any, places: Places = ()) -> Any:
    operands = inputs[: len(terms.inputs)]
    result = jax.ShapeDtypeStruct(terms.result_shape([x.shape for x in operands]), dtype)
    return jax_sharding.typed(operands, terms.inputs, [result], [terms.output])[0]


def _contract(*operands: Any, terms: Terms, dtype: Any) -> Any:
    result = jax.ShapeDtypeStruct(terms.result_shape([x.shape for x in operands]), dtype)
    return _call(result, operands, terms, dtype)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> tuple[Any, Any]:
    places = numbered(None if isinstance(x, ad.Zero) else id(x) for x in tangents)
    distinct = [tangents[first] for first in firsts(places)]
    tangent = _tangent.bind(*operands, *distinct, places=places, **parameters)
    return _einsum.bind(*operands, **parameters), tangent


def _sweep(
    operands: Sequence[Any], cotangent: Any, keys: Sequence[int], **parameters: Any
) -> Iterator[tuple[int, Any]]:
    """For each key but -1, the summed gradient of the operands that have it."""
    places = numbered(None if key < 0 else key for key in keys)
    if max(places) >= 0:
        found = _gradients.bind(*operands, cotangent, places=places, **parameters)
        yield from zip((keys[first] for first in firsts(places)), found, strict=True)


def _transpose(incoming: Any, *operands: Any, **parameters: Any) -> list[Any]:
    gradients: list[Any] = [None] * len(operands)
    if not isinstance(incoming, ad.Zero):
        [n] = [n for n, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
        like = operands[n].aval
        [unread] = _xla.varying_like([ad.zeros_like_aval(like)], [incoming])
        keys = _replaced([-1] * len(operands), n, 0)
        [(_, gradient)] = _sweep(_replaced(operands, n, unread), incoming, keys, **parameters)
        gradients[n] = _xla.sharded_like(gradient, like)
    return gradients


def _batch(operands: Sequence[Any], axes: Any, terms: Terms, dtype: Any) -> tuple[Any, int]:
    return _einsum.bind(*operands, terms=terms.batched(axes), dtype=dtype), 0


def _sum_of_terms(*inputs: Any, places: Places, **parameters: Any) -> Any:
    """The tangent: an einsum for each operand that has one."""
    operands, tangents = inputs[: len(places)], inputs[len(places) :]
    parts = (
        _einsum.bind(*_replaced(operands, n, tangents[place]), **parameters)
        for n, place in enumerate(places)
        if place >= 0
    )
    return functools.reduce(operator.add, parts)


def _tangent_jvp(inputs: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> Any:
    varied = [n for n, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def of_varied(*values: Any) -> Any:
        given = dict(zip(varied, values, strict=True))
        return _sum_of_terms(*(given.get(n, x) for n, x in enumerate(inputs)), **parameters)

    return jax.jvp(of_varied, [inputs[n] for n in varied], [tangents[n] for n in varied])


def _tangent_transpose(incoming: Any, *inputs: Any, places: Places, **parameters: Any) -> list[Any]:
    operands, tangents = inputs[: len(places)], inputs[len(places) :]
    gradients: list[Any] = [None] * len(tangents)
    if not isinstance(incoming, ad.Zero):
        keys = [p if p >= 0 and ad.is_undefined_primal(tangents[p]) else -1 for p in places]
        for place, gradient in _sweep(operands, incoming, keys, **parameters):
            gradients[place] = _xla.sharded_like(gradient, tangents[place].aval)
    return [*[None] * len(operands), *gradients]


def _tangent_batch(inputs: Sequence[Any], axes: Any, **parameters: Any) -> tuple[Any, int]:
    return jax.vmap(functools.partial(_sum_of_terms, **parameters), tuple(axes))(*inputs), 0


def _describe_gradients(*inputs: Any, terms: Terms, dtype: Any, places: Places) -> list[Any]:
    return [jax_sharding.typed_like(inputs[n], inputs) for n in firsts(places)]


def _differentiate(*inputs: Any, terms: Terms, dtype: Any, places: Places) -> Any:
    results = [jax.ShapeDtypeStruct(inputs[n].shape, inputs[n].dtype) for n in firsts(places)]
    return _call(results, inputs, terms, dtype, gradient_of=places)


def _gradients_jvp(
    inputs: Sequence[Any], tangents: Sequence[Any], places: Places, **parameters: Any
) -> tuple[Any, Any]:
    gradients = _gradients.bind(*inputs, places=places, **parameters)
    parts: list[list[Any]] = [[] for _ in gradients]
    for n, tangent in enumerate(tangents):
        if isinstance(tangent, ad.Zero):
            continue
        *operands, cotangent = _replaced(inputs, n, tangent)
        others = _replaced([*places, -1], n, -1)[:-1]
        for place, part in _sweep(operands, cotangent, others, **parameters):
            parts[place].append(part)
    return gradients, [
        functools.reduce(operator.add, terms) if terms else jnp.zeros_like(gradient)
        for terms, gradient in zip(parts, gradients, strict=True)
    ]


def _gradients_transpose(
    incoming: Sequence[Any], *inputs: Any, places: Places, **parameters: Any
) -> list[Any]:
    """A gradient times `u` is the cotangent times the einsum that has `u` for that operand."""
    [linear] = [n for n, x in enumerate(inputs) if ad.is_undefined_primal(x)]
    parts = []
    for n, place in enumerate(places):
        if place < 0 or n == linear or isinstance(incoming[place], ad.Zero):
            continue
        *operands, cotangent = _replaced(inputs, n, incoming[place])
        if linear == len(places):
            parts.append(_xla.sharded_like(_einsum.bind(*operands, **parameters), cotangent.aval))
        else:
            parts.append(_transpose(cotangent, *operands, **parameters)[linear])
    total = functools.reduce(operator.add, parts) if parts else None
    return _replaced([None] * len(inputs), linear, total)


def _gradients_batch(
    inputs: Sequence[Any], axes: Any, terms: Terms, dtype: Any, places: Places
) -> tuple[Any, Any]:
    """Each member has gradients of its own, also of an operand that all members share."""
    size = next(x.shape[axis] for x, axis in zip(inputs, axes, strict=True) if axis is not None)
    moved, fronts = [], []
    for x, axis, place in zip(inputs, axes, (*places, 0), strict=True):
        if axis is not None:
            moved.append(jnp.moveaxis(x, axis, 0))
        else:
            moved.append(x if place < 0 else jnp.broadcast_to(x, (size, *x.shape)))
        fronts.append(None if axis is None and place < 0 else 0)
    found = _gradients.bind(*moved, terms=terms.batched(fronts[:-1]), dtype=dtype, places=places)
    return found, [0] * len(found)


def _define(
    primitive: Primitive, describe: Any, compute: Any, *rules: Any, sharded: Any = None
) -> None:
    primitive.def_abstract_eval(describe)
    jax_sharding.define(primitive, compute, sharded)
    jvp, transpose, batch = rules
    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose
    batching.primitive_batchers[primitive] = batch


_on_shards = jax_stages.Sharded(_contract, _differentiate)
_define(_einsum, _describe, _contract, _jvp, _transpose, _batch, sharded=_on_shards.value)
_define(_tangent, _describe, _sum_of_terms, _tangent_jvp, _tangent_transpose, _tangent_batch)
_define(
    _gradients,
    _describe_gradients,
    _differentiate,
    _gradients_jvp,
    _gradients_transpose,
    _gradients_batch,
    sharded=_on_shards.gradients,
)


def record(terms: Terms, operands: Sequence[Any]) -> Any:
    """Types are promoted by JAX's rules."""
    arrays = _xla.arrays_of(operands)
    values = dict(terms.options)
    dtype = promoted = jnp.result_type(*arrays)
    if "dtype" in values:
        dtype = jax.dtypes.canonicalize_dtype(jnp.dtype(values["dtype"]))
    for kind in (jnp.inexact, jnp.complexfloating):
        if jnp.issubdtype(promoted, kind) and not jnp.issubdtype(dtype, kind):
            raise TypeError(f"{promoted} operands cannot give {dtype}. Convert them beforehand.")
    options = to_core(values | {"dtype": dtype_name(dtype), "casting": "unsafe"})
    shapes = _xla.shapes_of(arrays)
    terms = dataclasses.replace(terms, plan=None)  # which JAX's caches would keep alive
    subscripts, _ = terms.in_core()
    _core.describe_result(subscripts, shapes, options)
    if terms.path or _xla.can_foresee(values):
        options.set("search-trials", b"0")
        _core.plan(subscripts, shapes, options, None)
    _xla.follow_reports()
    return _einsum.bind(*_xla.varying_like(arrays, arrays), terms=terms, dtype=dtype)
