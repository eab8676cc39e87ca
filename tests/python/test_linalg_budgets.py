"""Seeded properties of the budgets of factorizations, and the time that their dry runs take."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from matrices import FLOATS, normal
from support import KiB, assert_within_budgets

import einfold
from einfold import linalg

SQUARE = ("eigh", "eigvalsh", "cholesky", "solve", "inv")
NAMES = (*SQUARE, "svd", "svdvals", "qr", "lstsq", "pinv")
SEEDS = int(os.environ.get("EINFOLD_BUDGET_SEEDS", 40))

# No measure of speed: a slow machine stays below it, and one that visits every step far above.
PROMPT_SECONDS = 4


def random_call(rng):
    """The name, the operands and the keywords of a factorization."""
    name, dtype = rng.choice(NAMES), FLOATS[rng.integers(4)]
    n = round(2 ** rng.uniform(0, 6.5))
    shape = (
        (n, n) if name in SQUARE else rng.permutation([n, round(2 ** rng.uniform(0, 14) / n) + 1])
    )
    operands = [normal(rng, (*[3] * (rng.random() < 0.2), *shape), dtype)]
    if name in SQUARE:
        operands[0] += 4 * n * np.eye(n, dtype=dtype)
    if name in ("solve", "lstsq"):
        operands.append(normal(rng, (shape[0], rng.choice([1, 5])), dtype))
    keywords = {"full_matrices": False} if name == "svd" else {}
    return name, operands, keywords


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_larger_budget_is_never_refused_and_the_least_runs(seed):
    rng = np.random.default_rng(seed)
    name, operands, keywords = random_call(rng)
    keywords["devices"] = ("cpu", "sim:1", "sim:2", "sim:3")[rng.integers(4)]
    varied, other = rng.permutation(["device_memory", "host_memory"]).tolist()
    if keywords["devices"] == "cpu":
        varied = "host_memory"
    elif rng.random() < 0.5:
        keywords[other] = 512 * KiB

    named, least_run = [], None
    for size in map(round, np.sort(2 ** rng.uniform(7, 21, 30))):
        try:
            linalg.dry_run(name, *operands, **keywords, **{varied: size})
            least_run = least_run or size
        except einfold.BudgetError as refusal:
            assert least_run is None, f"{name} of {operands[0].shape} ran with {least_run}"
            named.append(refusal.needed)
    assert least_run is not None
    for size in {*named, least_run}:
        options = keywords | {varied: size}
        linalg.dry_run(name, *operands, **options)
        if operands[0].size <= 2000:  # larger ones take seconds in their least budget
            getattr(linalg, name)(*operands, **options)
            assert_within_budgets(options)


@pytest.mark.parametrize("size", [32, 48, 64, 96])
def test_a_line_is_fitted_in_any_budget(size):
    a = np.c_[np.ones(5000), np.arange(5000)].astype("f4")
    x = linalg.lstsq(a, 5 + 2 * a[:, 1], devices="sim:2", device_memory=size * KiB)[0]
    np.testing.assert_allclose(x, [5, 2], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "order", "flops"),
    [
        ("eigh", 10**6, 22 / 3),
        ("svd", 10**5, 44 / 3),
        ("cholesky", 10**6, 1 / 3),
        ("inv", 10**6, 8 / 3),
    ],
)
def test_a_dry_run_of_a_huge_matrix_is_quick(name, order, flops):
    start = time.process_time()
    memory = max(order**2 // 2, 80 << 30)
    report = linalg.dry_run(name, (order, order), devices="cuda", device_memory=memory).report
    assert time.process_time() - start < PROMPT_SECONDS
    assert report["flops"] / order**3 == pytest.approx(flops, rel=0.05)
    assert report["peak_device_bytes"] <= memory


@pytest.mark.slow
@pytest.mark.parametrize(("name", "order"), [("eigh", 10**6), ("svd", 10**5)])
def test_so_is_its_refusal(name, order):
    start = time.process_time()
    with pytest.raises(einfold.BudgetError, match="least budget"):
        linalg.dry_run(name, (order, order), devices="cuda", device_memory="4GiB")
    assert time.process_time() - start < PROMPT_SECONDS


@pytest.mark.slow
def test_ctrl_c_stops_the_planning_of_a_factorization():
    # A forecast for ranks leaves out no step, and takes many seconds.
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        linalg.dry_run("eigh", (2 * 10**6,) * 2, devices="cuda", device_memory="2000GiB", ranks=2)
    assert time.process_time() - start < PROMPT_SECONDS
