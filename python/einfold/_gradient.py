"""The arrays of value_and_grad: which gradients are wanted, and where they go."""

import functools
import numbers
import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from einfold import _core
from einfold._adapters import ADAPTER_OF_TYPE, FILE, NUMPY, STORE, TORCH
from einfold._blocks import Block, BlockShape
from einfold._call_arrays import CallArrays, export_out
from einfold._conjugated import Conjugated
from einfold._errors import shown
from einfold._report import latest
from einfold._sparse import is_sparse
from einfold._structure import Packed, Structured, innermost

Kind = tuple[tuple[int, ...], str]  # a shape, and the name of a type


def numbered(keys: Iterable[Hashable | None]) -> tuple[int, ...]:
    """Each operand's place among the gradients, where equal keys share one and None has -1."""
    places: dict[Hashable, int] = {}
    return tuple([-1 if key is None else places.setdefault(key, len(places)) for key in keys])


@functools.lru_cache(maxsize=256)
def firsts(gradient_of: tuple[int, ...]) -> tuple[int, ...]:
    """For each gradient, the first operand that has it."""
    found = {place: i for i, place in reversed(list(enumerate(gradient_of))) if place >= 0}
    return tuple(found[place] for place in range(len(found)))


def is_conjugated(operand: Any) -> bool:
    if isinstance(operand, Structured):
        return isinstance(operand, Conjugated) or is_conjugated(operand.data)
    return ADAPTER_OF_TYPE[type(operand)] is TORCH and bool(operand.is_conj())


def _identity(position: int, operand: Any) -> Hashable:
    """Equal for two appearances of one operand. Python may keep equal numbers as one object."""
    data = innermost(operand)
    if isinstance(data, numbers.Number):
        return position
    return os.fspath(data) if isinstance(data, str | os.PathLike) else id(data), is_conjugated(
        operand
    )


def _is_dense(operand: Any) -> bool:
    if isinstance(operand, Structured):
        return not isinstance(operand, Packed) and _is_dense(operand.data)
    return not is_sparse(operand)


def _position(entry: Any, operands: Sequence[Any]) -> int:
    if isinstance(entry, numbers.Integral):
        if not -len(operands) <= int(entry) < len(operands):
            raise ValueError(f"wrt has {entry}, but there are only {len(operands)} operands.")
        return int(entry) % len(operands)
    for position, operand in enumerate(operands):
        if operand is entry:
            return position
    raise TypeError(f"wrt has {shown(entry)}, but must list positions of operands, such as [0, 2].")


def wanted(operands: Sequence[Any], wrt: Any) -> tuple[tuple[int, ...], list[int]]:
    """The places of each operand's gradient, and of those that `wrt` asks for."""
    keys = [_identity(*each) for each in enumerate(operands)]
    if wrt is None:
        gradient_of = numbered(
            k if _is_dense(x) else None for k, x in zip(keys, operands, strict=True)
        )
        return gradient_of, list(gradient_of)
    entries = wrt if isinstance(wrt, list | tuple | range) else [wrt]
    positions = [_position(entry, operands) for entry in entries]
    chosen = {keys[position] for position in positions}
    gradient_of = numbered(key if key in chosen else None for key in keys)
    return gradient_of, [gradient_of[position] for position in positions]


def _detached(operand: Any) -> Any:
    if isinstance(operand, Structured):
        return operand._with(_detached(operand.data))
    return operand.detach() if getattr(operand, "requires_grad", False) else operand


def _new_gradient(array: Any, kind: Kind, result_type: str, stream: int) -> Any:
    """Like the operand, or for a file or a store an array of NumPy's."""
    (shape, dtype), like = kind, innermost(array)
    adapter = ADAPTER_OF_TYPE[type(like)]
    if adapter in (FILE, STORE) or is_sparse(like):
        adapter = NUMPY
    if isinstance(like, Block):
        shape = BlockShape(like.local.shape)
        shape.whole, shape.origin = like.shape, like.origin
    made = adapter.empty(shape, dtype if dtype[:3] in ("flo", "com", "bfl") else result_type, like)
    if not stream and adapter.gpu(made) is not None:
        adapter.make_ready(made)  # its memory may still serve earlier work
    return made


def _exported_cotangent(cotangent: Any, call: CallArrays) -> object:
    if cotangent is None:
        return None
    prepared = ADAPTER_OF_TYPE[type(cotangent)].prepare_operand(cotangent)
    handle = ADAPTER_OF_TYPE[type(prepared)].export(prepared)
    data = innermost(prepared)
    adapter = ADAPTER_OF_TYPE[type(data)]
    if (gpu := adapter.gpu(data)) is not None and not (
        call.stream and adapter is call.adapter and gpu == adapter.gpu(call.prototype)
    ):
        adapter.make_ready(data)
    return handle


def value_and_grad(
    plan: _core.Plan,
    describe: Callable[[_core.Operands], Kind],
    operands: Sequence[Any],
    cotangent: Any,
    wrt: Any,
    out: Any,
) -> tuple[Any, Any]:
    """`describe` gives the shape and type of the result."""
    gradient_of, asked = wanted(operands, wrt)
    is_one = wrt is not None and not isinstance(wrt, list | tuple | range)
    outs = [None] * len(asked) if out is None else [out] if is_one else out
    if not isinstance(outs, list | tuple) or len(outs) != len(asked):
        raise ValueError(
            f"`out` must list an array, a path or None for each of {len(asked)} gradients."
        )
    given: dict[int, Any] = {}
    for place, target in zip(asked, outs, strict=True):
        if target is not None and (place < 0 or given.setdefault(place, target) is not target):
            raise ValueError("`out` has a gradient for a sparse or packed operand, or two for one.")

    call = CallArrays([_detached(x) for x in operands], outs=list(given.values()))
    kind, kinds = describe(call.operands), call.operands.describe()
    value = call.new_result(*kind, "C")
    gradients, handles = [], []
    for place, first in enumerate(firsts(gradient_of)):
        array = call.arrays[first]
        if place in given:
            gradients.append(given[place])
            handle = export_out(given[place])
        else:
            gradients.append(_new_gradient(array, kinds[first], kind[1], call.stream))
            handle = ADAPTER_OF_TYPE[type(gradients[-1])].export(gradients[-1])
        handles.append([handle] if is_conjugated(array) else handle)
    incoming = _exported_cotangent(_detached(cotangent), call)
    derivatives = _core.Derivatives(incoming, call.adapter.export(value), handles, gradient_of)
    latest.report = _core.value_and_grad(plan, call.operands, derivatives, call.stream)
    for place, gradient in enumerate(gradients):
        if place not in given:
            gradients[place] = ADAPTER_OF_TYPE[type(gradient)].finish(gradient)
    found = [None if place < 0 else gradients[place] for place in asked]
    return call.adapter.finish(value), found[0] if is_one else found
