"""The library's warnings as Python's, and its log lines for the logger "einfold"."""

import sys
import warnings
from types import FrameType

from einfold._errors import in_keywords

# By the numbers of einfold_log_level.
_WARNING = 1
_INFO = 2


def _levels_to_caller() -> int:
    """The stack level, seen from `warn`, of the first frame outside the package."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "einfold":
        frame = frame.f_back
        level += 1
    return level


def warn(text: str, category: type[Warning] = RuntimeWarning) -> None:
    warnings.warn(text, category, stacklevel=_levels_to_caller())


def handle(level: int, text: str) -> None:
    text = in_keywords(text)
    if level == _WARNING:
        warn(text)
        return
    import logging  # it takes 10 ms, and few runs log

    logger = logging.getLogger("einfold")
    severity = logging.INFO if level == _INFO else logging.DEBUG
    if logger.hasHandlers():
        # EINFOLD_LOG has asked for the line, whatever the logger's own level is.
        logger.handle(logger.makeRecord(logger.name, severity, "", 0, text, (), None))
    else:
        print(f"einfold: {logging.getLevelName(severity).lower()}: {text}", file=sys.stderr)
