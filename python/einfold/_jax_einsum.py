"""einsum as a primitive of JAX. It is linear in each operand, so its derivatives are einsums."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from einfold import _core, _xla
from einfold._options import dtype_name, to_core
from einfold._terms import Terms, spread

_einsum = Primitive("einfold_einsum")


def _describe(*operands: Any, terms: Terms, dtype: Any) -> Any:
    like = next((x for x in operands if not x.sharding.mesh.empty), operands[0])
    whole = jax.sharding.NamedSharding(like.sharding.mesh, jax.sharding.PartitionSpec())
    shape = terms.result_shape([x.shape for x in operands])
    return like.update(shape=shape, dtype=dtype, weak_type=False, sharding=whole)


def _contract(*operands: Any, terms: Terms, dtype: Any) -> Any:
    # The core reads and writes each array in its own type, so XLA need make no converted copy.
    work = jnp.result_type(dtype, *(x.dtype for x in operands))
    return _xla.call(
        jax.ShapeDtypeStruct(terms.result_shape([x.shape for x in operands]), dtype),
        operands,
        dict(terms.options) | {"dtype": work.name, "casting": "unsafe"},
        subscripts=[terms],
        path=[word for step in terms.path for word in ("step", *step)],
        sliced=terms.sliced,
    )


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> tuple[Any, Any]:
    parts = (
        _einsum.bind(*operands[:number], tangent, *operands[number + 1 :], **parameters)
        for number, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    )
    return _einsum.bind(*operands, **parameters), functools.reduce(operator.add, parts)


def _transpose(incoming: Any, *operands: Any, terms: Terms, dtype: Any) -> list[Any]:
    gradients: list[Any] = [None] * len(operands)
    if not isinstance(incoming, ad.Zero):
        [number] = [n for n, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
        like, transposed = operands[number].aval, terms.transposed(number)
        factors = [*operands[:number], incoming, *operands[number + 1 :]]
        gradient = _einsum.bind(*factors, terms=transposed, dtype=like.dtype)
        term = terms.inputs[number]
        gradient = spread(jnp, jnp.arange, gradient, transposed.output, term, like.shape)
        is_sharded = any(axis is not None for axis in like.sharding.spec)  # and says so in its type
        gradients[number] = (
            jax.sharding.reshard(gradient, like.sharding) if is_sharded else gradient
        )
    return gradients


def _batch(operands: Sequence[Any], axes: Any, terms: Terms, dtype: Any) -> tuple[Any, int]:
    return _einsum.bind(*operands, terms=terms.batched(axes), dtype=dtype), 0


_einsum.def_abstract_eval(_describe)
_einsum.def_impl(_contract)
mlir.register_lowering(_einsum, mlir.lower_fun(_contract, multiple_results=False))
ad.primitive_jvps[_einsum] = _jvp
ad.primitive_transposes[_einsum] = _transpose
batching.primitive_batchers[_einsum] = _batch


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
    subscripts = _core.Subscripts(str(terms))
    subscripts.path, subscripts.sliced = [list(step) for step in terms.path], list(terms.sliced)
    _core.describe_result(subscripts, shapes, options)
    if terms.path or _xla.can_foresee(values):
        options.set("search-trials", b"0")
        _core.plan(subscripts, shapes, options, None)
    _xla.follow_reports()
    return _einsum.bind(*_xla.varying_like(arrays, arrays), terms=terms, dtype=dtype)
