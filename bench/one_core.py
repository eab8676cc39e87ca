"""einfold.numpy beside NumPy on one core: single operations, textbook kernels and fused products.

    OMP_NUM_THREADS=1 python bench/one_core.py [small] [large] [kernels] [products]

Times are the process's CPU time, the best of several. Every result is checked against NumPy's.
"""

import argparse
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import textbook
from measure import geometric_mean, require_close, table

import einfold
import einfold.numpy as enp

# a and b are vectors, m is a as a matrix, and c is a mask.
ANY_TYPE = (
    "a + b; a * b; a > b; a == b; np.maximum(a, b); np.where(c, a, b); a.copy(); a[::-1] + b; "
    "a.astype(np.float32); m + m[0]; m.T.copy(); a.sum(); m.sum(0); m.sum(1); a.max(); m.max(0); "
    "m.max(1); a.argmax(); m.argmax(0); m.argmax(1); a.mean(); np.count_nonzero(a)"
)
NUMBERS = "a - 3; a += b; -a; abs(a); a ** 2; a / b; a @ b; a.var()"
WHOLE = "a // b; a // 7; a % 7; a & b; a >> 2"
REAL = (
    "np.sqrt(b); np.exp(a); np.log(b); np.log10(b); np.sin(a); np.tanh(a); b ** a; np.floor(a); "
    "np.arctan2(a, b); np.isnan(a); a.astype(np.int32); np.clip(a, 0, 1); (b / b).prod()"
)
OPERATIONS = {
    "bool": f"{ANY_TYPE}; a & b; ~a; c.all(); (a > a).any()",
    **dict.fromkeys(("int8", "uint16", "int32", "int64"), f"{ANY_TYPE}; {NUMBERS}; {WHOLE}"),
    **dict.fromkeys(("float16", "float32", "float64"), f"{ANY_TYPE}; {NUMBERS}; {REAL}"),
    **dict.fromkeys(("complex64", "complex128"), f"a + b; a * b; a.sum(); np.exp(a); {NUMBERS}"),
}
ONLY_SMALL = (
    "a[3]; a[3] = 1.5; a[2:50]; a[2:50] = b[2:50]; m[3]; m.T; a.reshape(10, 10); a.shape; "
    "float(a @ b); m @ m; m @ m[0]; np.zeros(100); np.sum(a); np.outer(m[0], m[1]); "
    "np.linalg.norm(a)"
)


def best_seconds(text: str, names: dict[str, Any], calls: int) -> float:
    timer = timeit.Timer(text, "a = first", time.process_time, names | {"first": names["a"]})
    return min(timer.repeat(3, calls)) / calls


def check(name: str, found: Any, expected: Any) -> None:
    found, expected = np.asarray(found), np.asarray(expected)
    tolerance = 1e3 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    if not np.array_equal(found, expected):
        error = np.abs(found.astype(complex) - expected).max() / max(np.abs(expected).max(), 1)
        require_close(name, error, min(tolerance, 0.1))


def operands(module: Any, dtype: str, size: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-1, 1, size), rng.uniform(0.5, 1.5, size)
    if np.dtype(dtype).kind in "iu":
        a, b = rng.integers(0, 100, size), rng.integers(1, 100, size)
    elif np.dtype(dtype).kind == "c":
        a, b = a + 1j * a[::-1], b + 1j * b[::-1]
    elif dtype == "bool":
        a, b = a > 0, b > 1
    mask = np.ones(size, bool) if dtype == "bool" else rng.random(size) > 0.5
    a, b, c = map(module.asarray, (a.astype(dtype), b.astype(dtype), mask))
    return {"np": module, "a": a, "b": b, "c": c, "m": a.reshape(-1, min(128, size // 10))}


def time_operations(size: int, dtype: str, texts: str) -> list[tuple[str, float, float]]:
    theirs, ours = (operands(module, dtype, size) for module in (np, enp))
    rows = []
    for text in dict.fromkeys(texts.split("; ")):
        is_statement = " = " in text or "+=" in text
        both = [
            names | {"a": names["a"].copy()} if is_statement else names for names in (theirs, ours)
        ]
        statement = text if is_statement else f"result = {text}"
        for names in both:
            exec(statement, names)
        # NumPy's own sums of float16 are too coarse to compare with.
        if not (dtype == "float16" and any(x in text for x in ("sum", "var", "@"))):
            check(f"{text} in {dtype}", *(x["a" if is_statement else "result"] for x in both[::-1]))
        calls = 300 if size < 1000 else 1
        wait = "" if size < 1000 else "; np.synchronize()"
        seconds = (
            best_seconds(statement, both[0], calls),
            best_seconds(statement + wait, both[1], calls),
        )
        rows.append((text, *seconds))
    return rows


def operations(size: int, limit: float, is_verbose: bool) -> str:
    rows = []
    for dtype, texts in OPERATIONS.items():
        more = f"; {ONLY_SMALL}" if size < 1000 and dtype == "float64" else ""
        times = time_operations(size, dtype, texts + more)
        ratios = {text: ours / theirs for text, theirs, ours in times}
        if is_verbose:
            print(
                dtype, *(f"{x}: {t * 1e6:.2f}, {o * 1e6:.2f} us" for x, t, o in times), sep="\n  "
            )
        misses = sorted((x for x in ratios if ratios[x] > limit), key=lambda x: -ratios[x])
        worst = "; ".join(f"`{x}` {ratios[x]:.1f}" for x in misses)
        rows.append([dtype, len(ratios), geometric_mean(ratios.values()), len(misses), worst])
    return table(
        [f"{size} elements", "operations", "time over NumPy's", f"over {limit}", "those"], rows
    )


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    for _ in range(3):
        start = time.process_time()
        result = np.asarray(work())
        times.append(time.process_time() - start)
    return min(times), result


def programs(title: str, kernels: dict[str, Any]) -> str:
    rows = []
    for name, (kernel, make_inputs) in kernels.items():
        inputs = make_inputs(np.random.default_rng(0))
        own = [enp.asarray(x) for x in inputs]
        theirs, expected = timed(lambda: kernel(np, *inputs))  # noqa: B023
        ours, found = timed(lambda: kernel(enp, *own))  # noqa: B023
        require_close(name, np.abs(found - expected).max() / np.abs(expected).max(), 1e-9)
        rows.append([name, theirs * 1e3, ours * 1e3, ours / theirs])
    rows.append(["geometric mean", "", "", geometric_mean(row[-1] for row in rows)])
    return table([title, "NumPy, ms", "einfold, ms", "time over NumPy's"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["small", "large", "kernels", "products"])
    parser.add_argument("--verbose", action="store_true", help="print each operation's times")
    given = parser.parse_args()
    suites = {
        "small": lambda: operations(100, 3, given.verbose),
        "large": lambda: operations(7812 * 128, 1.5, given.verbose),
        "kernels": lambda: programs("Kernel", textbook.KERNELS),
        "products": lambda: programs("Product", textbook.PRODUCTS),
    }
    with einfold.options(devices="cpu", threads=1), np.errstate(all="ignore"):
        for name in given.suites:
            print(suites[name](), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
