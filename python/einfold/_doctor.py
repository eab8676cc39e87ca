"""`einfold doctor` from Python."""

import json
from typing import Any

from einfold import _core
from einfold._options import merged, to_core


class Diagnosis(dict[str, Any]):
    """What `einfold doctor --json` prints. Printed, it is the command's text."""

    def __init__(self, facts: dict[str, Any], text: str = "") -> None:
        super().__init__(facts)
        self._text = text

    def __str__(self) -> str:
        return self._text.rstrip("\n")

    __repr__ = __str__


def doctor(**options: Any) -> Diagnosis:
    """Examine this machine, and run small jobs on each of its devices with these options.

    A fault raises nothing: it is in `["findings"]` with its remedy, and `["healthy"]` says whether
    any is an error. With several ranks, all must call it.
    """
    given = {name: value for name, value in options.items() if value is not None}
    facts, text = _core.doctor(to_core(merged({})), to_core(given))
    return Diagnosis(json.loads(facts), text)
