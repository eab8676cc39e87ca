"""The errors for what NumPy has and einfold.numpy does not."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


class NotCoveredError(NotImplementedError, TypeError):
    """NumPy has it, and einfold.numpy does not."""


class _MissingError(NotImplementedError, AttributeError):
    pass


def not_covered(what: str, kind: type[Exception] = NotCoveredError) -> Exception:
    return kind(
        f"{what} is not covered by einfold.numpy. "
        "If the array fits in memory, numpy.asarray(array) gives a copy that NumPy can work on."
    )


def missing(owner: str, name: str, in_numpy: bool) -> Exception:
    if in_numpy and not name.startswith("_"):
        return not_covered(f"{owner}.{name}", _MissingError)
    return AttributeError(f"{owner} has no attribute {name!r}")


def covering(function: Callable[..., Any], numpys: Any) -> Callable[..., Any]:
    """The function, with an error that says so for the arguments that only NumPy's takes."""

    def misfit(of: Any, arguments: Any, keywords: Any) -> Exception | None:
        try:
            inspect.signature(of).bind(*arguments, **keywords)
        except TypeError as error:
            return error
        except ValueError:  # older NumPy has no signatures for what is written in C
            pass
        return None

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except TypeError:
            error = misfit(function, arguments, keywords)
            if error is None or misfit(numpys, arguments, keywords):
                raise
        raise not_covered(f"{function.__name__} with these arguments ({error})")

    return call
