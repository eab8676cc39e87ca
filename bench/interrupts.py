"""The longest that Ctrl-C would wait during a factorization, and the time beside NumPy's.

    python bench/interrupts.py [--devices DEVICES] [--no-peer] FUNCTION,ORDER ...

A timer's signal is always pending, so the longest time between two calls of its handler is the
longest that a signal waits. On a GPU, add the time that the work in its queues then takes, which
--stop-after SECONDS includes: it interrupts the call, and times the return.
"""

import argparse
import signal
import time
from typing import Any

import numpy as np
from measure import require_close, table, wall_seconds

from einfold import linalg


def error_of(name: str, a: Any, result: Any) -> float:
    x = np.random.default_rng(1).standard_normal(len(a))
    products = {
        "eigh": lambda: result[1] @ (result[0] * (x @ result[1])),
        "svd": lambda: result[0] @ (result[1] * (result[2] @ x)),
        "qr": lambda: result[0] @ (result[1] @ x),
        "cholesky": lambda: result @ (x @ result),
        "inv": lambda: a @ (result @ (a @ x)),
    }
    return float(np.linalg.norm(products[name]() - a @ x) / np.linalg.norm(a @ x))


def matrix_for(name: str, n: int) -> Any:
    a = np.random.default_rng(n).random((n, n))
    a -= 0.5
    if name in ("eigh", "cholesky"):
        a += a.T.copy()
    if name in ("cholesky", "inv"):
        a[np.diag_indices(n)] += np.sqrt(n) * (1 if name == "cholesky" else 0.4)
    return a


def run_case(case: str, arguments: argparse.Namespace) -> tuple[Any, ...]:
    name, order = case.split(",")
    a, times = matrix_for(name, int(order)), []
    signal.signal(signal.SIGALRM, lambda *_: times.append(time.perf_counter()))
    times.append(time.perf_counter())
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    seconds, result = wall_seconds(lambda: getattr(linalg, name)(a, devices=arguments.devices))
    signal.setitimer(signal.ITIMER_REAL, 0)
    waits = np.diff([*times, time.perf_counter()])
    require_close(case, error_of(name, a, result), 30 * len(a) * np.finfo(float).eps)
    theirs = "" if arguments.no_peer else wall_seconds(lambda: getattr(np.linalg, name)(a))[0]
    return case, float(waits.max()), seconds, theirs


def stop_case(case: str, arguments: argparse.Namespace) -> tuple[Any, ...]:
    name, order = case.split(",")
    a = matrix_for(name, int(order))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, arguments.stop_after)
    due = time.perf_counter() + arguments.stop_after
    try:
        getattr(linalg, name)(a, devices=arguments.devices)
    except KeyboardInterrupt:
        return case, time.perf_counter() - due, "", ""
    signal.setitimer(signal.ITIMER_REAL, 0)
    return case, "ended first", "", ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", metavar="FUNCTION,ORDER")
    parser.add_argument("--devices", default="cpu")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--stop-after", type=float)
    given = parser.parse_args()
    header = ("case", "longest wait", "seconds", "NumPy")
    print(table(header, []))
    for each in given.cases:
        row = (stop_case if given.stop_after else run_case)(each, given)
        print(table(header, [row]).splitlines()[-1], flush=True)
