"""Runs a call on all MPI ranks together, so that an error on one is raised on all."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from einfold import _core
from einfold._blocks import Block
from einfold._errors import to_status
from einfold._options import options, to_core
from einfold._structure import innermost

_Result = TypeVar("_Result")
_CONFIGURED = object()  # stands for the communicator that EINFOLD_CONFIG names
_inside: ContextVar[bool] = ContextVar("einfold_collective", default=False)
is_collective = _inside.get


def comm_of(values: Mapping[str, Any], arrays: Iterable[Any]) -> Any:
    """The `comm` with which a call must start again in collectively(), or else None."""
    if _inside.get():
        return None
    if "comm" in values:
        return None if values["comm"] == "none" else values["comm"]
    for array in map(innermost, arrays):
        if isinstance(array, Block):
            return array.comm
    return _CONFIGURED if b"--comm" in _core.configuration() else None


def collectively(comm: Any, work: Callable[[], _Result]) -> _Result:
    """Runs `work` with that `comm` in force. If it raises on any rank, this does on all."""
    values = {} if comm is _CONFIGURED else {"comm": comm}
    results: list[_Result] = []
    errors: list[BaseException] = []

    def guarded() -> tuple[int, bytes, int, int] | None:
        token = _inside.set(True)
        try:
            with options(**values):
                results.append(work())
        except BaseException as error:
            errors.append(error)
            return to_status(error)
        finally:
            _inside.reset(token)
        return None

    try:
        _core.Ranks(to_core(values)).together(guarded)
    except Exception as shared:
        own = errors.pop() if errors else None
        if own is None or (isinstance(own, Exception) and str(own) != str(shared)):
            raise shared from own
        raise own from own.__cause__
    return results.pop()
