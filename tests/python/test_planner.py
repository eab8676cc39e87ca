"""What a budget may cost: stages against slices, refusals, and the time that planning takes."""

import re
import signal
import time

import numpy as np
import opt_einsum
import pytest
from networks import filled, lattice
from random_jobs import pick
from support import GiB, KiB, MiB, assert_within_budgets, budget

import einfold

# No measure of speed: a slow machine stays below it, and a plan with no deadline far above.
PROMPT_SECONDS = 4


def random_network(rng):
    """A ring with chords, mixed extents, a few open labels and a label on three tensors."""
    count = int(rng.integers(3, 19))
    holders = [(i, (i + 1) % count) for i in range(count)]
    holders += [rng.choice(count, 2, replace=False) for _ in range(rng.integers(count // 2, count))]
    holders.append(rng.choice(count, 3, replace=False))
    holders += [(i,) for i in rng.integers(count, size=rng.integers(3))]
    labels = {opt_einsum.get_symbol(i): tensors for i, tensors in enumerate(holders)}
    choices = pick(rng, [[2, 3, 4], [4], [2, 3, 7]])
    extents = {label: pick(rng, choices) for label in labels}
    terms = ["".join(x for x in labels if i in labels[x]) for i in range(count)]
    output = "".join(x for x in labels if len(labels[x]) == 1)
    return f"{','.join(terms)}->{output}", [tuple(extents[x] for x in term) for term in terms]


def path_of(plan):
    return opt_einsum.paths.ssa_to_linear(plan.report["ssa_path"])


@pytest.mark.slow
def test_a_long_lattice_costs_about_the_same_with_a_budget():
    subscripts, shapes = lattice(10, 50, extent=8)
    free = einfold.plan(subscripts, *shapes, search_trials=2).report
    found = einfold.plan(subscripts, *shapes, search_trials=2, host_memory=16 * GiB).report
    assert found["flops"] <= 10 * free["flops"]
    assert found["peak_host_bytes"] <= 16 * GiB
    assert found["scratch_bytes"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("path_is_given", [False, True])
def test_a_long_lattice_runs_in_stages(rng, path_is_given):
    subscripts, shapes = lattice(8, 50, extent=4)
    operands = [rng.uniform(0, 0.125, shape) for shape in shapes]
    free = einfold.plan(subscripts, *shapes, search_trials=2)
    expected = opt_einsum.contract(subscripts, *operands, optimize=path_of(free))
    options = budget("cpu", MiB) | ({"optimize": path_of(free)} if path_is_given else {})
    assert einfold.einsum(subscripts, *operands, **options) == pytest.approx(expected, 1e-10, 0)
    assert einfold.last_report()["flops"] <= 10 * free.report["flops"]
    assert_within_budgets(options)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"strip_exponent": True}])
def test_a_long_lattice_that_no_disk_holds_is_told_what_it_needs(options):
    subscripts, shapes = lattice(11, 40, extent=13)
    operands = [np.broadcast_to(1.0, shape) for shape in shapes]
    column_by_column = np.arange(11 * 40).reshape(11, 40).T.ravel().tolist()
    pairs = zip([0, *range(440, 878)], column_by_column[1:], strict=True)
    path = opt_einsum.paths.ssa_to_linear(list(pairs))
    with pytest.raises(einfold.BudgetError, match=r"(?s)in stages it needs.*scratch"):
        einfold.plan(subscripts, *operands, optimize=path, **budget("cpu", MiB) | options)


def test_a_tiny_budget_is_refused_and_not_sliced_without_end():
    subscripts, shapes = lattice(6, 20, extent=4)
    with pytest.raises(einfold.BudgetError, match="least budget that would do is 32"):
        einfold.plan(subscripts, *shapes, **budget("cpu", KiB))


@pytest.mark.parametrize(("where", "dtype"), [("cpu", "f4"), ("sim:2", "c16")])
def test_a_long_lattice_with_a_stripped_exponent_runs_through_scratch(rng, where, dtype):
    subscripts, shapes = lattice(7, 24, extent=4)
    operands = [rng.uniform(0, 0.125, shape).astype(dtype) for shape in shapes]
    path = path_of(einfold.plan(subscripts, *shapes, search_trials=1))
    expected = opt_einsum.contract(
        subscripts, *(x.real.astype(float) for x in operands), optimize=path
    )
    options = budget(where, 128 * KiB) | {"host_memory": 128 * KiB, "optimize": path}
    scaled = [x * 2**30 for x in operands]
    mantissa, exponent = einfold.einsum(subscripts, *scaled, strip_exponent=True, **options)
    digits = np.log10(expected) + 30 * len(operands) * np.log10(2)
    assert np.log10(float(mantissa.real)) + exponent == pytest.approx(digits, abs=1e-5)
    assert einfold.last_report()["scratch_bytes"] > 0
    assert_within_budgets(options)


@pytest.mark.parametrize("seed", range(12))
def test_a_larger_budget_is_never_refused(seed):
    rng = np.random.default_rng(seed)
    subscripts, shapes = random_network(rng)
    where, dtype = pick(rng, ["cpu", "sim:1", "sim:3"]), pick(rng, ["f4", "c16"])
    operands = [np.ones(shape, dtype) for shape in shapes]
    fits = []
    for size in np.sort(2 ** rng.uniform(11, 21, 8)).astype(int).tolist():
        try:
            plan = einfold.plan(subscripts, *operands, **budget(where, size))
        except einfold.BudgetError:
            assert size < 32 * KiB
            fits.append(False)
        else:
            assert plan.report["peak_host_bytes" if where == "cpu" else "peak_device_bytes"] <= size
            fits.append(True)
    assert fits == sorted(fits)


@pytest.mark.parametrize("seed", range(12))
def test_the_least_budget_that_an_error_names_runs(seed):
    rng = np.random.default_rng(seed)
    subscripts, shapes = random_network(rng)
    operands = filled(rng, shapes, "i8")
    where = pick(rng, ["cpu", "sim:1", "sim:3"])
    options = {"host_memory": 64} | budget(where, 64)
    for _ in range(1 if where == "cpu" else 2):  # an error names one budget
        with pytest.raises(einfold.BudgetError) as refusal:
            einfold.einsum(subscripts, *operands, **options)
        name, size = re.search(r"Use (?:--)?(\w+).memory[ =](\d+)", str(refusal.value)).groups()
        options[f"{name}_memory"] = int(size)
    found = einfold.einsum(subscripts, *operands, **options)
    assert_within_budgets(options)
    path = path_of(einfold.plan(subscripts, *shapes))
    np.testing.assert_array_equal(found, opt_einsum.contract(subscripts, *operands, optimize=path))


@pytest.mark.parametrize("where", ["cpu", "sim:1"])
def test_the_budget_named_for_a_stripped_exponent_does_for_every_step(where):
    subscripts, shapes = lattice(4, 4, extent=5)
    operands = [np.ones(shape) for shape in shapes]
    with pytest.raises(einfold.BudgetError) as refusal:
        einfold.einsum(subscripts, *operands, strip_exponent=True, **budget(where, 64))
    size = int(re.search(r"Use \S+memory[ =](\d+)", str(refusal.value))[1])
    found = einfold.einsum(subscripts, *operands, strip_exponent=True, **budget(where, size))
    assert found[0] * 10.0 ** found[1] == pytest.approx(5.0**24, 1e-13)


@pytest.mark.parametrize("seed", range(12))
def test_a_budgeted_plan_is_no_slower_than_the_free_tree_under_that_budget(seed):
    rng = np.random.default_rng(seed)
    if seed % 2:
        subscripts, shapes = random_network(rng)
    else:
        subscripts, shapes = lattice(rng.integers(4, 7), rng.integers(6, 11), pick(rng, [3, 4, 6]))
    search = {"seed": seed} | ({"search_trials": 1} if seed % 3 == 0 else {})
    free = einfold.plan(subscripts, *shapes, **search)
    size = max(int(free.report["largest_intermediate"] * 8 / 2 ** rng.uniform(-2, 6)), 32 * KiB)
    options = search | budget(pick(rng, ["cpu", "sim:1"]), size)
    found = einfold.plan(subscripts, *shapes, **options).report
    staged = einfold.plan(subscripts, *shapes, optimize=path_of(free), **options).report
    assert found["estimated_seconds"] <= 1.001 * staged["estimated_seconds"]
    assert staged["flops"] <= 10 * free.report["flops"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "extent", "size"), [(1, 8, GiB), (1, 64, 64 * KiB), (4, 8, MiB), (100, 2, GiB)]
)
def test_planning_20000_operands_keeps_its_time_limit(rows, extent, size):
    subscripts, shapes = lattice(rows, 20_000 // rows, extent)
    start = time.thread_time()  # which other load on the machine does not lengthen
    plan = einfold.plan(subscripts, *shapes, search_seconds=1, threads=1, **budget("cpu", size))
    assert time.thread_time() - start < PROMPT_SECONDS
    assert len(plan.report["ssa_path"]) == 19_999


@pytest.mark.slow
def test_ctrl_c_stops_compiling():
    """With no trials there is no search, and compiling this strip would take many seconds."""
    subscripts, shapes = lattice(4, 5000, extent=16)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        start = time.thread_time()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.7)
        with pytest.raises(KeyboardInterrupt):
            einfold.plan(subscripts, *shapes, search_trials=0, **budget("cpu", 64 * KiB))
        assert time.thread_time() - start < PROMPT_SECONDS
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
