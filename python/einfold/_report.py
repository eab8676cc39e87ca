"""The report of each thread's latest run."""

import json
import threading
from typing import Any

latest = threading.local()


def last_report() -> dict[str, Any] | None:
    """What this thread's latest run cost: its path, flops, peak memory, traffic and seconds."""
    report = getattr(latest, "report", None)
    return None if report is None else dict(json.loads(report.json()))
