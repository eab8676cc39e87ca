"""The factors of `out = alpha * result + beta * out`."""

import contextlib
import numbers
from typing import Any, NamedTuple

from einfold._errors import shown


class Update(NamedTuple):
    alpha: complex = 1
    beta: complex = 0


PLAIN = Update()


def _factor(name: str, value: Any) -> complex:
    """A real one stays real, so that it leaves the type of an array that it multiplies."""
    if getattr(value, "ndim", None) == 0 and not getattr(value, "requires_grad", False):
        with contextlib.suppress(TypeError):  # of a tracer
            value = value.item()
    if isinstance(value, numbers.Integral):
        if abs(whole := int(value)) > 2**53:
            raise ValueError(f"{name} is {whole}, but as an integer it must be at most 2^53.")
        return whole
    if not isinstance(value, numbers.Complex):
        raise TypeError(
            f"{name} is {shown(value)}, but must be a number. "
            "To trace a factor or differentiate by it, pass it as an operand with no axes."
        )
    number = complex(value)
    return number if number.imag else number.real


def update_of(alpha: Any, beta: Any, out: Any) -> Update:
    if type(alpha) is int and type(beta) is int and alpha == 1 and beta == 0:
        return PLAIN
    update = Update(_factor("alpha", alpha), _factor("beta", beta))
    if update.beta and out is None:
        raise ValueError(f"beta is {update.beta}, but there is no `out` to add to. Pass one.")
    return PLAIN if update == PLAIN else update
