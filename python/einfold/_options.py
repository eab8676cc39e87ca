"""Options from keywords and from `with einfold.options(...)`."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from einfold import _core
from einfold._errors import shown

_in_force: ContextVar[Mapping[str, Any] | None] = ContextVar("einfold_options", default=None)
_DEFAULTS = _core.Options()


class _Entered(threading.local):
    """The options in force as a text, for torch.compile, which cannot read a ContextVar."""

    text = ""


entered = _Entered()


def dtype_name(dtype: Any) -> str:
    """The name of a NumPy or torch type, or of anything that numpy.dtype accepts."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return dtype if isinstance(dtype, str) and dtype == "bfloat16" else str(np.dtype(dtype).name)


def as_text(name: str, value: Any) -> bytes:
    if name == "dtype":
        return dtype_name(value).encode()
    if getattr(value, "ndim", 0) > 0 and value.shape != (1,):
        raise ValueError(f"{name} is {shown(value)}, but no option takes an array.")
    if name == "comm" and hasattr(value, "py2f"):
        value = value.py2f()
    if isinstance(value, range | slice) and value.step in (None, 1):
        value = ":".join("" if end is None else str(end) for end in (value.start, value.stop))
    if isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    text = os.fsencode(value if isinstance(value, bytes | os.PathLike) else str(value))
    if b"\0" in text:
        raise ValueError(f"the value of {name} has a null character.")
    return text


def file_name(file: str | os.PathLike[str]) -> bytes:
    return as_text("a file's name", os.fspath(file))


def merged(keywords: Mapping[str, Any]) -> Mapping[str, Any]:
    """The options in force with these on top. A value of None sets nothing."""
    outer = _in_force.get() or {}
    if not keywords:
        return outer
    given = {name: value for name, value in keywords.items() if value is not None}
    # The latest comes last, so that it also wins over another spelling of the same option.
    return {name: value for name, value in outer.items() if name not in given} | given


def may_overwrite(values: Mapping[str, Any]) -> bool:
    return str(values.get("overwrite")).lower() in ("true", "1", "yes")


def to_core(values: Mapping[str, Any]) -> _core.Options:
    if not values:
        return _DEFAULTS
    result = _core.Options()
    for name, value in values.items():
        result.set(name, as_text(name, value))
    return result


@contextmanager
def options(**values: Any) -> Iterator[None]:
    """Set options for the calls in a `with` block, in this thread or task.

    They are the command's flags with underscores, such as `device_memory="7500MiB"`. A call's own
    keywords win over them, and they win over the variable EINFOLD_CONFIG.
    """
    combined = merged(values)
    to_core(combined)  # a bad option fails here, not at some later call
    token = _in_force.set(combined)
    outer, entered.text = entered.text, repr(combined)
    try:
        yield
    finally:
        _in_force.reset(token)
        entered.text = outer
