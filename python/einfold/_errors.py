"""The exceptions that einfold adds to Python's own."""

import numpy as np


class BudgetError(MemoryError):
    """The job does not fit. `needed` and `available` are in bytes."""

    def __init__(self, message: str, needed: int = 0, available: int = 0) -> None:
        super().__init__(message)
        self.needed = needed
        self.available = available


class SetupError(RuntimeError):
    """The environment is at fault: a device, a library, a disk or a limit."""


BudgetError.__module__ = SetupError.__module__ = "einfold"

# By the numbers of einfold_status.
_BUDGET_STATUS = 3
_CLASSES: dict[int, type[Exception]] = {
    2: ValueError,
    4: SetupError,
    5: np.linalg.LinAlgError,
    6: TypeError,
}


def from_status(status: int, message: str, needed: int, available: int) -> Exception:
    if status == _BUDGET_STATUS:
        return BudgetError(message, needed, available)
    return _CLASSES.get(status, RuntimeError)(message)
