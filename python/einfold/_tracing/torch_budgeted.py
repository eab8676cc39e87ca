"""A factorization's backward step on einfold's own arrays, which keep to the budgets.

On torch's tensors, a pullback's products keep to them, but it holds up to ten matrices in between.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

import einfold.numpy as enp
from einfold import _core
from einfold._adapters import TORCH
from einfold._options import options
from einfold._tracing.derivatives import Pullback
from einfold._tracing.step import Pairs, Step

_BUDGETS = ("device_memory", "host_memory")
_RESOURCES = (*_BUDGETS, "devices", "scratch", "threads")
_TYPES = (torch.float32, torch.float64, torch.complex64, torch.complex128)


class _Arrays:
    xp: Any = enp

    def einsum(self, subscripts: str, operands: Sequence[Any], options: Pairs) -> Any:
        return enp.einsum(subscripts, *operands, **dict(options))

    def factorize(self, step: Step, operands: Sequence[Any]) -> list[Any]:
        return step.run(operands)

    def arange(self, count: int, like: Any) -> Any:
        return enp.arange(count)

    def cast(self, array: Any, dtype: Any) -> Any:
        return (array if dtype.kind == "c" else array.real).astype(dtype, copy=False)

    def detached(self, array: Any) -> Any:
        return array

    def may_hold(self, flags: Any) -> bool:
        return bool(flags.any())

    def count(self, array: Any, most: int) -> int:
        return int(array)


_ARRAYS = _Arrays()


def suits(step: Step, tensors: Sequence[Any]) -> bool:
    """Whether there is a budget, and torch has no need to follow the step's own operations."""
    given, configured = dict(step.options), _core.configuration().decode(errors="replace")
    return (
        any(name in given or name.replace("_", "-") in configured for name in _BUDGETS)
        and "comm" not in given
        and not torch.is_grad_enabled()
        and all(x is None or (x.dtype in _TYPES and TORCH.has_values(x)) for x in tensors)
    )


def _shared(tensor: Any) -> Any:
    if tensor is None:
        return None
    plain = tensor.detach().resolve_neg()
    return enp.from_dlpack(plain.conj()).conj() if plain.is_conj() else enp.from_dlpack(plain)


def _new_tensor(array: Any, dtype: Any, device: Any) -> Any:
    tensor = torch.empty(array.shape, dtype=dtype if dtype in _TYPES else None, device=device)
    target = _shared(tensor)
    enp.copyto(target, _ARRAYS.cast(array, target.dtype))
    return tensor.to(dtype)


def pulled_back(
    back: Pullback, saved: Sequence[Any], gradients: Sequence[Any], kinds: Sequence[Any]
) -> list[Any]:
    """`kinds` has the type and the device of each operand."""
    resources = {name: value for name, value in back.step.options if name in _RESOURCES}
    if saved[0].is_cuda and b"--devices" not in _core.configuration():  # as in the forward step
        backend = "hip" if torch.version.hip else "cuda"
        resources.setdefault("devices", f"{backend}:{saved[0].get_device()}")
    with options(**resources, comm="none"):
        on_arrays = dataclasses.replace(back, framework=_ARRAYS)
        found = on_arrays(list(map(_shared, saved)), list(map(_shared, gradients)))
        pairs = zip(found, kinds, strict=True)
        tensors = [None if x is None else _new_tensor(x, *kind) for x, kind in pairs]
        enp.synchronize()
    return tensors
