"""An einsum and its gradients on shards: each device contracts its own, and the devices add up.

That needs one label for each axis of the mesh. If operands have an axis on different labels, some
of them are first contracted in a stage of their own, where its result is smaller than gathering.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from einfold._terms import Terms
from einfold._tracing.jax_sharding import Cuts, OnShards, Placed, common_cuts, partitioned

Contract = Callable[[Terms, Sequence[Any]], Any]
# Of the operands and the cotangent, for those operands that are marked.
Differentiate = Callable[[Terms, Sequence[Any], Sequence[bool]], Sequence[Any]]


class _Stage(NamedTuple):
    members: list[int]  # numbers of tensors: the operands, and then the stages' results
    terms: Terms
    cuts: Cuts


def _gathered(arrays: Sequence[Placed]) -> int:
    """The elements of those that would be sharded over fewer axes of the mesh than they are."""
    cuts = common_cuts(arrays)

    def loses(array: Placed) -> bool:
        kept = {axis for label in array.term for axis in cuts.get(label, ())}
        return not all(kept.issuperset(axes) for axes in array.cuts.values())

    return sum(array.size for array in filter(loses, arrays))


def _stages(
    terms: Terms, extents: Mapping[str, int], operands: Sequence[Placed], results: Sequence[Placed]
) -> list[_Stage]:
    live, stages = dict(enumerate(operands)), list[_Stage]()

    def part(members: Sequence[int], output: str) -> Terms:
        inputs = tuple("".join(map(str, live[n].term)) for n in members)
        sliced = tuple(label for label in terms.sliced if label in "".join(inputs))
        return dataclasses.replace(terms, inputs=inputs, output=output, path=(), sliced=sliced)

    def summing(label: str) -> tuple[int, _Stage, Placed]:
        """The stage that sums over it, after its cost in elements and that of what is left."""
        members = [n for n in live if label in live[n].term]
        inside, others = [live[n] for n in members], [live[n] for n in live if n not in members]
        needed = {*terms.output, *(x for other in others for x in other.term)}
        output = "".join(dict.fromkeys(str(x) for y in inside for x in y.term if x in needed))
        cuts = common_cuts(inside)
        size = math.prod(extents[x] for x in output)
        result = Placed(output, size, {x: cuts[x] for x in output if x in cuts})
        cost = size + _gathered(inside) + _gathered([*others, result])
        return cost, _Stage(members, part(members, output), cuts), result

    while cost := _gathered(list(live.values())):
        summed = dict.fromkeys(x for y in live.values() for x in y.cuts if x not in terms.output)
        best = min(map(summing, summed), key=lambda found: found[0], default=None)
        if best is None or best[0] >= cost:
            break
        for member in best[1].members:
            del live[member]
        live[len(operands) + len(stages)] = best[2]
        stages.append(best[1])
    last = part(list(live), terms.output) if stages else terms
    return [*stages, _Stage(list(live), last, common_cuts(list(live.values()), results))]


def _own_part(array: Any, axis: int, axes: Any) -> Any:
    extent = array.shape[axis] // jax.lax.psum(1, axes)
    return jax.lax.dynamic_slice_in_dim(array, jax.lax.axis_index(axes) * extent, extent, axis)


def _recut(array: Any, term: str, before: Cuts, after: Cuts) -> Any:
    changed = [(axis, x) for axis, x in enumerate(term) if before.get(x) != after.get(x)]
    for axis, label in changed:
        if label in before:
            array = jax.lax.all_gather(array, before[label], axis=axis, tiled=True)
    for axis, label in changed:
        array = _own_part(array, axis, after[label]) if label in after else array
    return array


def _repeats(term: str, cuts: Cuts) -> list[tuple[int, Any]]:
    """The later axes of a diagonal, which XLA leaves whole."""
    return [(axis, cuts[x]) for axis, x in enumerate(term) if x in cuts and x in term[:axis]]


def _added_up(array: Any, term: str, cuts: Cuts) -> Any:
    axes = tuple(axis for label in cuts if label not in term for axis in cuts[label])
    return jax.lax.psum(array, axes).astype(array.dtype) if axes else array


class _Sweep:
    """The stages on one device. Each tensor is cut as the stage that reads it needs."""

    def __init__(self, contract: Contract, stages: Sequence[_Stage], shards: Sequence[Any]) -> None:
        self.contract, self.stages, self.count = contract, stages, len(shards)
        self.cuts = _cuts_by_tensor(stages)
        self.tensors = list(shards)
        for stage in stages[:-1]:
            cuts = self.cuts[len(self.tensors)]
            self.tensors.append(_recut(self.value(stage), stage.terms.output, stage.cuts, cuts))

    def inputs(self, stage: _Stage) -> list[Any]:
        found = []
        for member, term in zip(stage.members, stage.terms.inputs, strict=True):
            array = self.tensors[member]
            for axis, axes in _repeats(term, stage.cuts):
                array = _own_part(array, axis, axes)
            found.append(array)
        return found

    def value(self, stage: _Stage) -> Any:
        part = self.contract(stage.terms, self.inputs(stage))
        return _added_up(part, stage.terms.output, stage.cuts)

    def gradients(
        self, differentiate: Differentiate, cotangent: Any, wanted: Sequence[bool]
    ) -> list[Any]:
        needed = list(wanted)
        for stage in self.stages:
            needed.append(any(needed[member] for member in stage.members))
        found = {len(needed) - 1: cotangent}
        for number, stage in reversed(list(enumerate(self.stages, self.count))):
            if not needed[number]:
                continue
            cuts = self.cuts.get(number, stage.cuts)
            incoming = _recut(found[number], stage.terms.output, cuts, stage.cuts)
            marks = [needed[member] for member in stage.members]
            parts = iter(differentiate(stage.terms, [*self.inputs(stage), incoming], marks))
            for member, term in zip(stage.members, stage.terms.inputs, strict=True):
                if needed[member]:
                    found[member] = self._widened(next(parts), member, term, stage.cuts)
        return [found[member] for member in range(self.count) if wanted[member]]

    def _widened(self, part: Any, member: int, term: str, cuts: Cuts) -> Any:
        """A tensor's gradient, with the shape of its shard."""
        part = _added_up(part, term, cuts)
        if not (repeats := dict(_repeats(term, cuts))):
            return part
        zero = 0 * jax.lax.axis_index(next(iter(repeats.values())))
        starts = [
            jax.lax.axis_index(repeats[axis]) * extent if axis in repeats else zero
            for axis, extent in enumerate(part.shape)
        ]
        zeros = jax.numpy.zeros(self.tensors[member].shape, part.dtype)
        return jax.lax.dynamic_update_slice(zeros, part, starts)


def _cuts_by_tensor(stages: Sequence[_Stage]) -> dict[int, Cuts]:
    return {member: stage.cuts for stage in stages for member in stage.members}


def _extents(terms: Terms, operands: Sequence[Any]) -> dict[str, int]:
    pairs = zip(terms.inputs, operands, strict=True)
    return {x: n for term, array in pairs for x, n in zip(term, array.shape, strict=True)}


def value(contract: Contract, terms: Terms, operands: Sequence[Any]) -> Any:
    stages_for = functools.partial(_stages, terms, _extents(terms, operands))

    def plan(given: list[Placed], results: list[Placed]) -> OnShards:
        stages = stages_for(given, results)
        cuts = _cuts_by_tensor(stages)
        return OnShards(
            lambda *shards: [_Sweep(contract, stages, shards).value(stages[-1])],
            [cuts[member] for member in range(len(given))],
            [stages[-1].cuts],
        )

    call = partitioned(
        lambda *arrays: [contract(terms, arrays)], terms.inputs, [terms.output], plan
    )
    return call(*operands)[0]


def gradients(
    contract: Contract,
    differentiate: Differentiate,
    terms: Terms,
    inputs: Sequence[Any],
    wanted: Sequence[bool],
) -> list[Any]:
    """The inputs are the operands and the cotangent. Each operand that is wanted gets its own."""
    stages_for = functools.partial(_stages, terms, _extents(terms, inputs[:-1]))

    def plan(given: list[Placed], _results: list[Placed]) -> OnShards:
        stages = stages_for(given[:-1], given[-1:])
        cuts = [_cuts_by_tensor(stages)[member] for member in range(len(wanted))]

        def compute(*shards: Any) -> list[Any]:
            return _Sweep(contract, stages, shards[:-1]).gradients(
                differentiate, shards[-1], wanted
            )

        outputs = [own for own, is_wanted in zip(cuts, wanted, strict=True) if is_wanted]
        return OnShards(compute, [*cuts, stages[-1].cuts], outputs)

    def whole(*arrays: Any) -> list[Any]:
        return list(differentiate(terms, arrays, wanted))

    outputs = [term for term, is_wanted in zip(terms.inputs, wanted, strict=True) if is_wanted]
    return list(partitioned(whole, [*terms.inputs, terms.output], outputs, plan)(*inputs))
