"""Runs a call on each device's shards, as far as its labels allow, through XLA's partitioner."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
from jax._src import dispatch
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

Term = Sequence[Hashable]  # an array's labels, with None for an axis that must stay whole
Cuts = dict[Any, tuple[Any, ...]]  # the axes of the mesh over which each label is sharded

# JAX types a shard as an array on the caller's mesh. On an explicit mesh it would then annotate the
# code that is already partitioned, which XLA refuses. So each shard is first taken off the mesh.
_NO_MESH = jax.sharding.AbstractMesh((), ())
_off_mesh = Primitive("einfold_off_mesh")
_off_mesh.def_abstract_eval(lambda x: x.update(sharding=NamedSharding(_NO_MESH, PartitionSpec())))
mlir.register_lowering(_off_mesh, lambda _context, x: [x])


class Placed(NamedTuple):
    """An array as XLA would have it. Of a label that it has twice, only one axis can be sharded."""

    term: Term
    size: int
    cuts: Cuts


def placed(array: Any, term: Term) -> Placed:
    cuts = {}
    for label, entry in zip(term, array.sharding.spec, strict=False):
        axes = entry if isinstance(entry, tuple) else () if entry is None else (entry,)
        if label is not None and math.prod(array.sharding.mesh.shape[axis] for axis in axes) > 1:
            cuts[label] = axes
    return Placed(term, math.prod(array.shape), cuts)


def common_cuts(operands: Sequence[Placed], results: Sequence[Placed] = ()) -> Cuts:
    """One label for each axis of the mesh. The largest operands keep theirs, and so stay put."""
    cuts: Cuts = {}
    for array in [*sorted(operands, key=lambda operand: -operand.size), *results]:
        for label, axes in array.cuts.items():
            own = cuts.get(label, ())
            taken = {axis for other in cuts if other != label for axis in cuts[other]}
            if axes[: len(own)] == own and taken.isdisjoint(axes):
                cuts[label] = axes
    return cuts


def spec_of(term: Term, cuts: Cuts) -> Any:
    """A label's first axis is the one that is sharded."""
    return PartitionSpec(*(None if x in term[:n] else cuts.get(x) for n, x in enumerate(term)))


class OnShards(NamedTuple):
    """A function of one device's shards, and how each of its operands and results is cut."""

    compute: Callable[..., list[Any]]
    inputs: Sequence[Cuts]
    outputs: Sequence[Cuts]


def _with_zeros_for_padding(shard: Any, shape: Sequence[int], spec: Any) -> Any:
    """XLA pads uneven shards with anything, which would spoil a sum or fail a solve."""
    for axis, (extent, axes) in enumerate(zip(shape, spec, strict=False)):
        if axes and extent % jax.lax.psum(1, axes):
            start = jax.lax.axis_index(axes) * shard.shape[axis]
            is_inside = start + jax.lax.broadcasted_iota(start.dtype, shard.shape, axis) < extent
            shard = jax.lax.select(is_inside, shard, jax.numpy.zeros_like(shard))
    return shard


def _rule(inputs: Sequence[Term], outputs: Sequence[Term]) -> str:
    """In Shardy's notation, where no array has a label twice."""
    numbers: dict[Hashable, int] = {}

    def text(term: Term) -> str:
        keys = (object() if x is None or x in term[:n] else x for n, x in enumerate(term))
        return " ".join(f"f{numbers.setdefault(key, len(numbers))}" for key in keys)

    return " -> ".join(", ".join(map(text, terms)) for terms in (inputs, outputs))


def partitioned(
    compute: Callable[..., list[Any]],
    inputs: Sequence[Term],
    outputs: Sequence[Term],
    plan: Callable[[list[Placed], list[Placed]], OnShards] | None = None,
) -> Any:
    """`compute` for sharded arrays. With no `plan`, it is called on each device's own shards."""

    def independently(operands: list[Placed], results: list[Placed]) -> OnShards:
        cuts = common_cuts(operands, results)
        return OnShards(compute, [cuts] * len(operands), [cuts] * len(results))

    def partition(mesh: Any, operands: Any, results: Any) -> tuple[Any, ...]:
        if mesh.empty:  # the devices have no names, so each gets everything
            mesh = jax.sharding.Mesh(operands[0].sharding._device_assignment, "all")
            found = OnShards(compute, [{}] * len(operands), [{}] * len(results))
        else:
            given = list(map(placed, operands, inputs)), list(map(placed, results, outputs))
            found = (plan or independently)(*given)
        before, after = (
            [NamedSharding(mesh, spec) for spec in map(spec_of, terms, cuts)]
            for terms, cuts in ((inputs, found.inputs), (outputs, found.outputs))
        )
        shapes, specs = [x.shape for x in operands], [x.spec for x in before]

        def on_shards(*shards: Any) -> list[Any]:
            with jax.sharding.use_abstract_mesh(_NO_MESH):
                plain = map(_off_mesh.bind, shards)
                return found.compute(*map(_with_zeros_for_padding, plain, shapes, specs))

        return mesh, on_shards, after, tuple(before)

    call = custom_partitioning(lambda *arrays: compute(*arrays))
    call.def_partition(partition, sharding_rule=_rule(inputs, outputs))
    return call


def _first_on_a_mesh(operands: Sequence[Any]) -> Any:
    return next((x for x in operands if not x.sharding.mesh.empty), operands[0])


def typed_like(array: Any, operands: Sequence[Any]) -> Any:
    """The type of a result with the shape, elements and sharding of one of the operands."""
    like = _first_on_a_mesh([array, *operands])
    sharding = NamedSharding(like.sharding.mesh, array.sharding.spec)
    return like.update(shape=array.shape, dtype=array.dtype, weak_type=False, sharding=sharding)


def typed(
    operands: Sequence[Any], inputs: Sequence[Term], results: Sequence[Any], outputs: Sequence[Term]
) -> list[Any]:
    """The results' types, which on an explicit mesh include their shardings."""
    kept = {label for term in outputs for label in term}
    terms = [[label if label in kept else None for label in term] for term in inputs]
    cuts = common_cuts(list(map(placed, operands, terms)))
    like = _first_on_a_mesh(operands)
    shardings = (NamedSharding(like.sharding.mesh, spec_of(term, cuts)) for term in outputs)
    return [
        like.update(shape=result.shape, dtype=result.dtype, weak_type=False, sharding=sharding)
        for result, sharding in zip(results, shardings, strict=True)
    ]


def _is_partitioned(context: Any) -> bool:
    """Whether the program is for several devices, other than by a shard_map over all of them."""
    if not getattr(jax.config, "jax_use_shardy_partitioner", True):
        return False  # the older partitioner knows no labels, and gathers the operands
    axes = context.module_context.axis_context
    if hasattr(axes, "num_devices"):
        return bool(axes.num_devices > 1)
    return hasattr(axes, "mesh") and set(axes.manual_axes) != set(axes.mesh.axis_names)


def define(primitive: Any, compute: Callable[..., Any], sharded: Any = None) -> None:
    """Implements a primitive. On several devices, `sharded` takes the place of `compute`."""

    def lower(context: Any, *values: Any, **parameters: Any) -> Any:
        is_sharded = sharded is not None and _is_partitioned(context)
        call = functools.partial(sharded if is_sharded else compute, **parameters)
        if is_sharded and any(x.sharding.mesh.explicit_axes for x in context.avals_out):
            shardings = [x.sharding for x in context.avals_out]
            wanted = shardings if primitive.multiple_results else shardings[0]
            call = jax.sharding.auto_axes(call, out_sharding=wanted)
        return mlir.lower_fun(call, multiple_results=primitive.multiple_results)(context, *values)

    mlir.register_lowering(primitive, lower)
    # JAX has no public way to say that a lowering may have a partitioned call.
    dispatch.prim_requires_devices_during_lowering.add(primitive)
    dispatch.simple_impl(primitive)
