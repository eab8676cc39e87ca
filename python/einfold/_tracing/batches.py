"""Gives a factorization's operands one batch shape, with no matrix factored twice."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

from einfold._tracing.step import Framework, Step

# Their second operand is a right-hand side, whose columns are those of the first result.
SOLVES = ("solve", "solve_triangular", "eigh_apply", "lstsq")
_NOT_FINITE = -1  # a status


def has_columns(step: Step, result: int) -> bool:
    """Whether the last axis of the result with that number is that of the right-hand side."""
    return step.name in SOLVES and result <= (step.name == "lstsq")


def failing_by_column(
    xp: Any, step: Step, run: Callable[[Sequence[Any]], list[Any]], operands: Sequence[Any]
) -> list[Any]:
    """The results of `run`. The core would fail all merged columns if one were not finite."""
    if not step.has_merged_columns:
        return run(operands)
    a, b = operands
    is_finite = xp.isfinite(b).all(-2)
    results = run([a, xp.where(is_finite[..., None, :], b, 0)])
    for number, result in enumerate(results):
        if has_columns(step, number):
            results[number] = xp.where(
                is_finite[..., None, :] if number == 0 else is_finite, result, math.nan
            )
    return results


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

    has_status = step.get("on_failure") == "nan"
    merged = dataclasses.replace(step, has_merged_columns=has_status)
    results = framework.factorize(merged, [xp.squeeze(a, shared), columns])
    results = [restored(number, result) for number, result in enumerate(results)]
    if has_status:
        results[-1] = xp.where(xp.isfinite(b).all((-2, -1)), results[-1], _NOT_FINITE)
    return results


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
