"""The exceptions that einfold adds to Python's own."""

import re
import reprlib
from typing import Any

import numpy as np

AxisError = getattr(np, "exceptions", np).AxisError
ComplexWarning = getattr(np, "exceptions", np).ComplexWarning


class BudgetError(MemoryError):
    """The job does not fit. `needed` and `available` are in bytes."""

    def __init__(self, message: str, needed: int = 0, available: int = 0) -> None:
        super().__init__(message)
        self.needed = needed
        self.available = available


class SetupError(RuntimeError):
    """The environment is at fault: a device, a library, a disk or a limit."""


class TracedError(TypeError):
    """An operand is being traced or differentiated by `library`, which is "torch" or "jax"."""

    def __init__(self, message: str, library: str) -> None:
        super().__init__(message)
        self.library = library

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return TracedError, (str(self), self.library)


class UnknownOptionError(ValueError, TypeError):
    """Python has TypeError for an unknown keyword."""


class UnfinishedPathError(ValueError, RuntimeError):
    """NumPy has RuntimeError for a path that leaves several tensors."""


BudgetError.__module__ = SetupError.__module__ = "einfold"

# By the numbers of einfold_status.
_BUDGET_STATUS = 3
_CLASSES: dict[int, type[Exception]] = {
    2: ValueError,
    _BUDGET_STATUS: BudgetError,
    4: SetupError,
    5: np.linalg.LinAlgError,
    6: TypeError,
}


# A flag of einfold's, and perhaps its value. Other programs' flags have "=" or stand in backquotes.
_FLAG = re.compile(
    r"`[^`]*`|(?<![^\s(])--(\w[-\w]*)(?![-\w=/])"
    r"(?: (\d+(?:\.\d+)? ?[KMGTPE]iB|\d+ bytes|\d+(?![\w:%]|\.\d)|cpu|warn|float\d+))?"
)


def in_keywords(text: str) -> str:
    """The core's text, which names options by the command's flags, with Python's keywords."""

    def keyword(flag: re.Match[str]) -> str:
        if flag[1] is None:
            return flag[0]
        name, value = flag[1].replace("-", "_"), (flag[2] or "").removesuffix(" bytes")
        return f"{name}={value}" if value.isdigit() else f'{name}="{value}"' if value else name

    return text if text.startswith("in EINFOLD_CONFIG") else _FLAG.sub(keyword, text)


def shown(value: Any) -> str:
    """A wrong argument for a message, in a few words however large it is."""
    if getattr(value, "shape", ()) != ():
        return f"an array of shape {tuple(value.shape)}"
    return reprlib.repr(value)


def from_status(status: int, message: str) -> Exception:
    return _CLASSES.get(status, RuntimeError)(message)


def to_status(error: BaseException) -> tuple[int, bytes, int, int]:
    """The status, text, and bytes needed and available of an error that other ranks are to get."""
    text = str(error).encode(errors="replace")
    if isinstance(error, MemoryError):
        needed, available = getattr(error, "needed", 0), getattr(error, "available", 0)
        return _BUDGET_STATUS, text or b"out of memory.", needed, available
    # LinAlgError is a ValueError, so the order matters.
    for status in (5, 4, 2, 6):
        if isinstance(error, _CLASSES[status]):
            return status, text, 0, 0
    status = 4 if isinstance(error, OSError) else 1
    return status, f"{type(error).__name__}: ".encode() + text, 0, 0
