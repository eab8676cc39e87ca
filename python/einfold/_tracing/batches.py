"""Gives a factorization's operands one batch shape, with no matrix factored twice."""

import math
from collections.abc import Sequence
from typing import Any

from einfold._tracing.step import Framework, Step

# Their second operand is a right-hand side, whose columns are those of the first result.
SOLVES = ("solve", "solve_triangular", "eigh_apply", "lstsq")


def has_columns(step: Step, result: int) -> bool:
    """Whether the last axis of the result with that number is that of the right-hand side."""
    return step.name in SOLVES and result <= (step.name == "lstsq")


def _with_rank(array: Any, rank: int) -> Any:
    return array[(None,) * (rank - array.ndim)] if array.ndim < rank else array


def _solve(framework: Framework, step: Step, a: Any, b: Any) -> list[Any]:
    """The right-hand sides that share a matrix become the columns of one."""
    xp, rank = framework.xp, a.ndim - 2
    shared = tuple(axis for axis in range(rank) if a.shape[axis] == 1 and b.shape[axis] != 1)
    if not shared:
        return framework.factorize(step, [a, b])
    # They come before the columns, so that an array which is sharded along them stays so.
    places = tuple(range(rank + 1 - len(shared), rank + 1))
    moved = xp.moveaxis(b, shared, places)
    columns = moved.reshape(*moved.shape[: places[0]], math.prod(moved.shape[places[0] :]))
    own_rank = rank - len(shared)

    def restored(number: int, result: Any) -> Any:
        if not has_columns(step, number):
            core = result.shape[own_rank:]
            return xp.broadcast_to(result.reshape((*a.shape[:-2], *core)), (*b.shape[:-2], *core))
        apart = result.reshape(*result.shape[:-1], *moved.shape[places[0] :])
        return xp.moveaxis(apart, tuple(range(-1 - len(shared), -1)), shared)

    results = framework.factorize(step, [xp.squeeze(a, shared), columns])
    return [restored(number, result) for number, result in enumerate(results)]


def factorize(framework: Framework, step: Step, operands: Sequence[Any]) -> list[Any]:
    """The operands' batches broadcast, as in einfold.linalg."""
    if len(operands) == 1:
        return framework.factorize(step, operands)
    xp, (a, b) = framework.xp, operands
    if b.ndim == 1 and step.name in SOLVES:
        x, *others = factorize(framework, step, [a, b[:, None]])
        return [x[..., 0], *others]
    a, b = _with_rank(a, b.ndim), _with_rank(b, a.ndim)
    pairs = list(zip(a.shape[:-2], b.shape[:-2], strict=True))
    if all(m == n for m, n in pairs):
        return framework.factorize(step, [a, b])
    batch = [n if m == 1 else m for m, n in pairs]
    b = xp.broadcast_to(b, (*batch, *b.shape[-2:]))
    if step.name in SOLVES:
        return _solve(framework, step, a, b)
    return framework.factorize(step, [xp.broadcast_to(a, (*batch, *a.shape[-2:])), b])


def mapped(
    framework: Framework, step: Step, operands: Sequence[Any], axes: Sequence[int | None]
) -> list[Any]:
    """The rule for vmap. The mapped axis comes first in every result."""
    moved = [
        x[None] if axis is None else framework.xp.moveaxis(x, axis, 0)
        for x, axis in zip(operands, axes, strict=True)
    ]
    if len(moved) > 2:  # a matrix and its factors, which are mapped alike
        return framework.factorize(step, moved)
    return factorize(framework, step, moved)
