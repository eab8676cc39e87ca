"""einsum for tensors that do not fit: one call plans its memory, then streams through GPUs."""

from einfold import _core, linalg
from einfold._einsum import Plan, einsum, last_report, plan, release_memory
from einfold._errors import BudgetError, SetupError
from einfold._options import options

__version__: str = _core.version()

__all__ = [
    "BudgetError",
    "Plan",
    "SetupError",
    "einsum",
    "last_report",
    "linalg",
    "options",
    "plan",
    "release_memory",
]
