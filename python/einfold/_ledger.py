"""One budget and one report for a call that is made of several, with arrays kept between them."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from einfold._einsum import _thread
from einfold._errors import BudgetError

_SUMS = ("flops", "bytes_to_device", "bytes_from_device", "seconds")
_PEAKS = ("peak_device_bytes", "peak_host_bytes", "scratch_bytes")


class Ledger:
    """The arrays are in the memory of `gpu`, or else the host's."""

    def __init__(self, options: Mapping[str, Any], gpu: int | None) -> None:
        self.options = dict(options)
        self.gpu = gpu
        self._memory = "host" if gpu is None else "device"
        self._held = 0
        self._reports: list[Any] = []

    def set_aside(self, size: int, forecast: Mapping[str, Any]) -> None:
        """Takes the arrays' bytes off the budget that `forecast`, a dry run's report, was given."""
        self._held = size
        budget = forecast.get(f"{self._memory}_budget_bytes")
        if budget is None:
            return
        if size >= budget:
            needed = size + budget  # the forecast shows that the factorization fits the latter
            raise BudgetError(
                f"the decomposition does not fit --{self._memory}-memory {budget}: its matrix and "
                f"untruncated factors take {size} bytes.\n  Use {needed} or more.",
                needed,
                budget,
            )
        self.options.pop(f"{self._memory}_memory", None)  # the last spelling wins
        self.options[f"{self._memory}_memory"] = budget - size

    def run(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            result = function(*arguments, **keywords, **self.options)
        except BudgetError as error:
            if not self._held or f"--{self._memory}-memory" not in str(error):
                raise
            raise BudgetError(
                f"{error}\n  Add {self._held} bytes to that, for the matrix and its untruncated "
                "factors.",
                error.needed + self._held,
                error.available + self._held,
            ) from None
        self._reports.append(getattr(result, "_report", None) or _thread.report)
        return result

    def json(self) -> str:
        """As a report of the core's."""
        steps = [json.loads(report.json()) for report in self._reports]
        total = {key: steps[-1][key] for key in ("ssa_path", "sliced", "ranks")}
        for key in ("methods", "devices"):
            total[key] = list(dict.fromkeys(item for step in steps for item in step.get(key, ())))
        total |= {key: sum(step[key] for step in steps) for key in _SUMS if key in steps[0]}
        total |= {key: max(step[key] for step in steps) for key in _PEAKS}
        total[f"peak_{self._memory}_bytes"] += self._held
        return json.dumps({"operation": "decompose", **total})

    def text(self) -> bytes:
        held = f"also            {self._held} bytes of {self._memory} memory between the steps"
        return b"\n".join([self._reports[-1].text().rstrip(), held.encode()])
