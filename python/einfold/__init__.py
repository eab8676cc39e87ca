"""einsum for tensors that do not fit: one call plans its memory, then streams through GPUs."""

import typing as _typing

# Before the core, so that under conda both get conda's libstdc++, which its torch needs.
import numpy as _numpy  # noqa: F401

from einfold import _core, _tracing, linalg  # noqa: F401
from einfold._backend import for_autoray as _for_autoray
from einfold._backend import tensordot, transpose
from einfold._conjugated import conjugated
from einfold._contract import Optimizer, PathInfo, contract, contract_path
from einfold._decompose import contract_decompose, decompose
from einfold._doctor import doctor
from einfold._einsum import Plan, einsum, load_plan, plan, release_memory
from einfold._errors import BudgetError, SetupError
from einfold._options import options
from einfold._ranks import Ranks, Shard
from einfold._report import last_report
from einfold._structure import Packed, Symmetric
from einfold._truncation import DecomposeInfo

__version__: str = _core.version()

if not _typing.TYPE_CHECKING:
    __getattr__ = _for_autoray

__all__ = [
    "BudgetError",
    "DecomposeInfo",
    "Optimizer",
    "Packed",
    "PathInfo",
    "Plan",
    "Ranks",
    "SetupError",
    "Shard",
    "Symmetric",
    "conjugated",
    "contract",
    "contract_decompose",
    "contract_path",
    "decompose",
    "doctor",
    "einsum",
    "last_report",
    "linalg",
    "load_plan",
    "options",
    "plan",
    "release_memory",
    "tensordot",
    "transpose",
]
