"""NumPy's floating-point error state, with a warning that these arrays do not follow it.

Operations run later, fused and perhaps on a GPU, which has no flags for such errors.
"""

from typing import Any

import numpy as np

from einfold._log import warn


def _warn_unless_among(silent: tuple[Any, ...], modes: dict[str, Any]) -> None:
    asked = [f"{name}={mode!r}" for name, mode in modes.items() if mode not in silent]
    if asked:
        warn(
            f"einfold.numpy's arrays report no floating-point errors, so {', '.join(asked)} has no "
            "effect on them. Check a result with isfinite(x).all()."
        )


class errstate(np.errstate):
    def __init__(self, **modes: Any) -> None:
        super().__init__(**modes)
        modes.pop("call", None)
        _warn_unless_among((None, "ignore"), modes)


def seterr(
    all: Any = None, divide: Any = None, over: Any = None, under: Any = None, invalid: Any = None
) -> Any:
    modes = {"all": all, "divide": divide, "over": over, "under": under, "invalid": invalid}
    before = np.seterr(**modes)
    _warn_unless_among((None, "ignore", "warn"), modes)  # "warn" is how the default is restored
    return before
