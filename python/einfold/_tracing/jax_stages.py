"""An einsum and its gradients on shards: each device contracts its own, and the devices add up.

That needs one label for each axis of the mesh. If operands have an axis on different labels, some
of them are first contracted in a stage of their own, unless that takes more memory than gathering.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from einfold._gradient import numbered
from einfold._terms import Terms
from einfold._tracing.jax_sharding import Cuts, OnShards, Placed, common_cuts, partitioned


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
        """The stage that sums over it, after the elements that it adds or leaves to gather."""
        members = [n for n in live if label in live[n].term]
        inside, others = [live[n] for n in members], [live[n] for n in live if n not in members]
        needed = {*terms.output, *(x for other in others for x in other.term)}
        output = "".join(dict.fromkeys(str(x) for y in inside for x in y.term if x in needed))
        cuts = common_cuts(inside)
        size = math.prod(extents[x] for x in output)
        result = Placed(output, size, {x: cuts[x] for x in output if x in cuts})
        growth = max(size - max(member.size for member in inside), 0)
        cost = growth + _gathered(inside) + _gathered([*others, result])
        return cost, _Stage(members, part(members, output), cuts), result

    while cost := _gathered(list(live.values())):
        summed = dict.fromkeys(
            str(x) for y in live.values() for x in y.term if str(x) not in terms.output
        )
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
    """The last devices' parts are padded with zeros."""
    count, widths = jax.lax.psum(1, axes), [(0, 0)] * array.ndim
    widths[axis] = 0, -array.shape[axis] % count
    padded = jnp.pad(array, widths)
    extent = padded.shape[axis] // count
    return jax.lax.dynamic_slice_in_dim(padded, jax.lax.axis_index(axes) * extent, extent, axis)


def _in_place(part: Any, axis: int, axes: Any, extent: int) -> Any:
    """The transpose of _own_part."""
    shape = list(part.shape)
    shape[axis] *= jax.lax.psum(1, axes)
    start = jax.lax.axis_index(axes) * part.shape[axis]
    whole = jax.lax.dynamic_update_slice_in_dim(jnp.zeros(shape, part.dtype), part, start, axis)
    return jax.lax.slice_in_dim(whole, 0, extent, axis=axis)


def _repeats(term: str, cuts: Cuts) -> list[tuple[int, Any]]:
    """The later axes of a diagonal, which XLA leaves whole."""
    return [(axis, cuts[x]) for axis, x in enumerate(term) if x in cuts and x in term[:axis]]


def _added_up(array: Any, term: str, cuts: Cuts) -> Any:
    axes = tuple(axis for label in cuts if label not in term for axis in cuts[label])
    return jax.lax.psum(array, axes).astype(array.dtype) if axes else array


class _Sweep:
    """The stages of one einsum. Each tensor is cut as the stage that reads it needs."""

    def __init__(
        self, calls: "Sharded", dtype: Any, extents: Mapping[str, int], stages: Sequence[_Stage]
    ) -> None:
        self.calls, self.dtype, self.extents, self.stages = calls, dtype, extents, stages
        self.cuts = {member: stage.cuts for stage in stages for member in stage.members}

    def value(self, *shards: Any) -> list[Any]:
        return [self._result(self.stages[-1], self._tensors(shards))]

    def gradients(self, wanted: Sequence[bool], *shards: Any) -> list[Any]:
        """The cotangent's shard comes last."""
        tensors, needed = self._tensors(shards[:-1]), list(wanted)
        for stage in self.stages:
            needed.append(any(needed[member] for member in stage.members))
        found = {len(needed) - 1: shards[-1]}
        for number, stage in reversed(list(enumerate(self.stages, len(wanted)))):
            if not needed[number]:
                continue
            cuts = self.cuts.get(number, stage.cuts)
            incoming = self._recut(found[number], stage.terms.output, cuts, stage.cuts)
            places = numbered(member if needed[member] else None for member in stage.members)
            inputs = *self._inputs(stage, tensors), incoming
            parts = self.calls.differentiate(
                *inputs, terms=stage.terms, dtype=self.dtype, places=places
            )
            for member, term, place in zip(stage.members, stage.terms.inputs, places, strict=True):
                if place >= 0:
                    found[member] = _added_up(parts[place], term, stage.cuts)
                    for axis, axes in _repeats(term, stage.cuts):
                        extent = self.extents[term[axis]]
                        found[member] = _in_place(found[member], axis, axes, extent)
        return [found[member] for member, is_wanted in enumerate(wanted) if is_wanted]

    def _tensors(self, shards: Sequence[Any]) -> list[Any]:
        """The operands, and the results of all stages but the last."""
        tensors = list(shards)
        for stage in self.stages[:-1]:
            result, cuts = self._result(stage, tensors), self.cuts[len(tensors)]
            tensors.append(self._recut(result, stage.terms.output, stage.cuts, cuts))
        return tensors

    def _inputs(self, stage: _Stage, tensors: Sequence[Any]) -> list[Any]:
        found = []
        for member, term in zip(stage.members, stage.terms.inputs, strict=True):
            array = tensors[member]
            for axis, axes in _repeats(term, stage.cuts):
                array = _own_part(array, axis, axes)
            found.append(array)
        return found

    def _result(self, stage: _Stage, tensors: Sequence[Any]) -> Any:
        inputs = self._inputs(stage, tensors)
        part = self.calls.contract(*inputs, terms=stage.terms, dtype=self.dtype)
        return _added_up(part, stage.terms.output, stage.cuts)

    def _recut(self, array: Any, term: str, before: Cuts, after: Cuts) -> Any:
        changed = [(axis, x) for axis, x in enumerate(term) if before.get(x) != after.get(x)]
        for axis, label in changed:
            if label in before:
                array = jax.lax.all_gather(array, before[label], axis=axis, tiled=True)
                array = jax.lax.slice_in_dim(array, 0, self.extents[label], axis=axis)
        for axis, label in changed:
            array = _own_part(array, axis, after[label]) if label in after else array
        return array


class Sharded(NamedTuple):
    """The two lowerings of _jax_einsum.py for one device, and from them those for several."""

    contract: Callable[..., Any]
    differentiate: Callable[..., Sequence[Any]]

    def _sweep(self, terms: Terms, dtype: Any, operands: Sequence[Any], *placed: Any) -> _Sweep:
        pairs = zip(terms.inputs, operands, strict=True)
        extents = {x: n for term, array in pairs for x, n in zip(term, array.shape, strict=True)}
        return _Sweep(self, dtype, extents, _stages(terms, extents, *placed))

    def value(self, *operands: Any, terms: Terms, dtype: Any) -> Any:
        types = list(map(jax.typeof, operands))

        def whole(*arrays: Any) -> list[Any]:
            return [self.contract(*arrays, terms=terms, dtype=dtype)]

        def plan(given: list[Placed], results: list[Placed]) -> OnShards:
            sweep = self._sweep(terms, dtype, types, given, results)
            cuts = [sweep.cuts[member] for member in range(len(given))]
            return OnShards(sweep.value, cuts, [sweep.stages[-1].cuts])

        return partitioned(whole, terms.inputs, [terms.output], plan)(*operands)[0]

    def gradients(self, *inputs: Any, terms: Terms, dtype: Any, places: Sequence[int]) -> list[Any]:
        """Operands that share a gradient may be cut differently, so XLA adds theirs up."""
        types = list(map(jax.typeof, inputs[:-1]))
        wanted = [place >= 0 for place in places]

        def whole(*arrays: Any) -> list[Any]:
            apart = numbered(n if is_wanted else None for n, is_wanted in enumerate(wanted))
            return list(self.differentiate(*arrays, terms=terms, dtype=dtype, places=apart))

        def plan(given: list[Placed], _results: list[Placed]) -> OnShards:
            sweep = self._sweep(terms, dtype, types, given[:-1], given[-1:])
            cuts = [sweep.cuts[member] for member in range(len(wanted))]
            return OnShards(
                functools.partial(sweep.gradients, wanted),
                [*cuts, sweep.stages[-1].cuts],
                list(itertools.compress(cuts, wanted)),
            )

        outputs = list(itertools.compress(terms.inputs, wanted))
        parts = partitioned(whole, [*terms.inputs, terms.output], outputs, plan)(*inputs)
        sums: dict[int, Any] = {}
        for place, part in zip(itertools.compress(places, wanted), parts, strict=True):
            sums[place] = sums[place] + part if place in sums else part
        return [sums[place] for place in range(len(sums))]
