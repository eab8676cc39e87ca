"""Runs a call on each device's shards, as far as its labels allow, through XLA's partitioner."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax._src import dispatch
from jax.experimental.custom_partitioning import custom_partitioning
from jax.interpreters import mlir
from jax.sharding import NamedSharding, PartitionSpec

Axes = tuple[Any, ...]  # of a mesh
Term = Sequence[Hashable]  # an array's labels, with None for an axis that must stay whole


@dataclasses.dataclass(frozen=True)
class Labelling:
    """A call gives the right shards of its results when all axes of a label are cut alike."""

    inputs: Sequence[Term]
    outputs: Sequence[Term]
    sums: bool = False  # over the labels that a result lacks

    def rule(self) -> str:
        """In Shardy's notation, where no array has a label twice."""
        numbers: dict[Hashable, int] = {}

        def text(term: Term) -> str:
            keys = (object() if x is None or x in term[:n] else x for n, x in enumerate(term))
            return " ".join(f"f{numbers.setdefault(key, len(numbers))}" for key in keys)

        return " -> ".join(", ".join(map(text, terms)) for terms in (self.inputs, self.outputs))


def _axes_of(array: Any) -> list[Axes]:
    """For each of its own axes."""
    spec = [*getattr(array.sharding, "spec", ()), *[None] * array.ndim][: array.ndim]
    return [each if isinstance(each, tuple) else () if each is None else (each,) for each in spec]


def _cuts(labelling: Labelling, operands: Sequence[Any], results: Sequence[Any]) -> dict[Any, Axes]:
    """The mesh axes of each label. The largest operands keep theirs, so the least data moves."""
    pairs = sorted(zip(operands, labelling.inputs, strict=True), key=lambda pair: -pair[0].size)
    on_diagonals = {x for term in labelling.outputs for x in term if list(term).count(x) > 1}
    cuts: dict[Any, Axes] = {}
    for array, term in [*pairs, *zip(results, labelling.outputs, strict=False)]:
        for label, axes, extent in zip(term, _axes_of(array), array.shape, strict=True):
            own = cuts.get(label, ())
            taken = {axis for other in cuts if other != label for axis in cuts[other]}
            if label is None or label in on_diagonals or taken & {*axes} or axes[: len(own)] != own:
                continue
            if axes and extent % math.prod(array.sharding.mesh.shape[x] for x in axes) == 0:
                cuts[label] = axes
    return cuts


def _spec(term: Term, cuts: dict[Any, Axes]) -> Any:
    return PartitionSpec(*(None if x in term[:n] else cuts.get(x) for n, x in enumerate(term)))


def _own_diagonals(shard: Any, term: Term, cuts: dict[Any, Axes]) -> Any:
    """Only the first axis of a label can be sharded. This cuts its others alike."""
    for axis, label in enumerate(term):
        if label in cuts and (first := term.index(label)) != axis:
            start = jax.lax.axis_index(cuts[label]) * shard.shape[first]
            shard = jax.lax.dynamic_slice_in_dim(shard, start, shard.shape[first], axis)
    return shard


def _partition(
    compute: Callable[..., list[Any]], labelling: Labelling, mesh: Any, operands: Any, results: Any
) -> tuple[Any, ...]:
    if mesh.empty:  # the devices have no names, so each gets everything
        whole = NamedSharding(
            jax.sharding.Mesh(operands[0].sharding._device_assignment, "all"), PartitionSpec()
        )
        return whole.mesh, compute, [whole] * len(results), (whole,) * len(operands)
    cuts = _cuts(labelling, operands, results)

    def summed(result: Any, term: Term) -> Any:
        axes = tuple(axis for label in cuts if label not in term for axis in cuts[label])
        return (
            jax.lax.psum(result, axes).astype(result.dtype) if axes and labelling.sums else result
        )

    def on_shards(*shards: Any) -> list[Any]:
        found = compute(
            *map(functools.partial(_own_diagonals, cuts=cuts), shards, labelling.inputs)
        )
        return list(map(summed, found, labelling.outputs))

    inputs, outputs = (
        [NamedSharding(mesh, _spec(term, cuts)) for term in terms]
        for terms in (labelling.inputs, labelling.outputs)
    )
    return mesh, on_shards, outputs, tuple(inputs)


def typed(labelling: Labelling, operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """The results' types, which on an explicit mesh include their shardings."""
    like = next((x for x in operands if not x.sharding.mesh.empty), operands[0])
    cuts = _cuts(labelling, operands, ())
    shardings = (NamedSharding(like.sharding.mesh, _spec(x, cuts)) for x in labelling.outputs)
    return [
        like.update(shape=result.shape, dtype=result.dtype, weak_type=False, sharding=sharding)
        for result, sharding in zip(results, shardings, strict=True)
    ]


def needs_devices(primitive: Any) -> None:
    """For one whose lowering has a partitioned call. JAX has no public way to say so."""
    dispatch.prim_requires_devices_during_lowering.add(primitive)


def define(
    primitive: Any,
    compute: Callable[..., list[Any]],
    labelling_of: Callable[..., Labelling],
) -> None:
    """Implements a primitive. Both functions take its arguments, and `compute` also its shards."""

    def lower(context: Any, *values: Any, **parameters: Any) -> Any:
        labelling = labelling_of(*context.avals_in, **parameters)
        on_arrays = functools.partial(compute, **parameters)
        call = custom_partitioning(lambda *arrays: on_arrays(*arrays))
        partition = functools.partial(_partition, on_arrays, labelling)
        call.def_partition(partition, sharding_rule=labelling.rule())
        if any(x.sharding.mesh.explicit_axes for x in context.avals_out):
            call = jax.sharding.auto_axes(
                call, out_sharding=[x.sharding for x in context.avals_out]
            )
        return mlir.lower_fun(call, multiple_results=True)(context, *values)

    mlir.register_lowering(primitive, lower)
    needs_devices(primitive)
    dispatch.simple_impl(primitive)
