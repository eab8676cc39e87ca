"""The path search and slicing, as options reach them."""

import json
import signal
import subprocess
import sys

import numpy as np
import opt_einsum
import pytest
from networks import filled, lattice, rescore, write_network
from support import (
    KiB,
    assert_same,
    assert_within_budgets,
    budget,
    environment,
    run_command,
)

import einfold


def test_a_search_beats_the_greedy_tree():
    subscripts, shapes = lattice(12, 12)
    costs = [
        rescore(subscripts, shapes, einfold.plan(subscripts, *shapes, search_trials=n).report)[0]
        for n in (0, 4)
    ]
    assert costs[1] < costs[0]


def test_a_seed_with_a_count_of_trials_repeats_its_tree(tmp_path):
    network = write_network(tmp_path / "lattice.json", *lattice(7, 7))

    def tree(*flags):
        output = run_command("plan", network, "--json", "--search-trials", 3, *flags).stdout
        return json.loads(output)["ssa_path"]

    assert tree("--seed", 1, "--threads", 1) == tree("--seed", 1, "--threads", 2)
    assert tree("--seed", 1) != tree("--seed", 2**64 - 1)


def test_shapes_with_no_budget_are_not_sliced():
    subscripts, shapes = lattice(8, 8, extent=64)
    report = einfold.plan(subscripts, *shapes, search_trials=1).report
    assert report["sliced"] == []
    assert report["flops"] == pytest.approx(2 * rescore(subscripts, shapes, report)[0])


@pytest.mark.parametrize("open_sites", [0, 6])
def test_slices_keep_the_limit_and_the_value(devices, rng, open_sites):
    subscripts, shapes = lattice(4, 5, open_sites=open_sites)
    operands = filled(rng, shapes)
    found = einfold.einsum(subscripts, *operands, max_intermediate=16, devices=devices)
    assert_same(found, opt_einsum.contract(subscripts, *operands)[()])
    report = einfold.last_report()
    multiplications, largest = rescore(subscripts, shapes, report)
    assert report["sliced"]
    assert largest <= 16
    if devices == "cpu":
        assert len(report["stages"]) == 1
        assert report["flops"] < 2 * multiplications  # steps without a sliced label are hoisted


def test_a_network_too_costly_to_run_still_has_its_slices():
    subscripts, shapes = lattice(14, 14, extent=4)
    report = einfold.plan(subscripts, *shapes, max_intermediate="2^8", search_trials=1).report
    assert 4 ** len(report["sliced"]) > 2**64
    assert rescore(subscripts, shapes, report)[1] <= 2**8


def test_a_hopeless_job_is_refused_but_can_be_planned():
    subscripts, shapes = lattice(7, 7, extent=2**15)
    operands = [np.broadcast_to(np.int8(1), shape) for shape in shapes]
    for options in ({}, {"search_trials": 0}):
        with pytest.raises(einfold.BudgetError, match="no machine would finish"):
            einfold.einsum(subscripts, *operands, **options)
    report = einfold.plan(subscripts, *shapes, dtype="i1", search_trials=0, host_memory="1g").report
    assert report["slices"] > 2**61
    assert rescore(subscripts, shapes, report)[1] == report["largest_intermediate"] < 2**30


def test_a_sketch_agrees_with_the_compiled_plan():
    subscripts, shapes = lattice(3, 400)
    options = {"search_trials": 0, "max_intermediate": 64}
    sketched = einfold.plan(subscripts, *shapes, optimize={"slicing": "abc"}, **options)
    compiled = einfold.plan(subscripts, *shapes, optimize=sketched, host_memory="1g", **options)
    assert sketched.report["sliced"] == compiled.report["sliced"]
    assert sketched.report["flops"] == compiled.report["flops"]


def test_a_budget_adds_loops_to_the_slices(devices, rng):
    a, b, c = filled(rng, [(3, 90, 90)] * 3)
    options = budget(devices, 32 * KiB)
    found = einfold.einsum("sij,sjk,skl->il", a, b, c, max_intermediate=90 * 90, **options)
    assert_same(found, (a @ b @ c).sum(0))
    assert "s" in einfold.last_report()["sliced"]
    assert_within_budgets(options)


def test_hoisted_values_that_do_not_fit_are_made_again(devices, rng):
    """Six outer products, each of which lacks the inner loops, would be alive together."""
    vectors = filled(rng, [(2, 48)] * 12 + [(48, 48, 2)])
    terms = [f"{label}{end}" for label in "abcdef" for end in "xy"]
    subscripts = ",".join(terms) + ",xyg->"
    path = [(0, 1)] * 6 + [(0, 6)] + [(last - 1, last) for last in range(5, 0, -1)]
    options = budget(devices, 96 * KiB) | {"optimize": {"path": path, "slicing": "abcdefg"}}
    found = einfold.einsum(subscripts, *vectors, **options)
    assert_same(found, opt_einsum.contract(subscripts, *vectors)[()])
    assert_within_budgets(options)


def test_a_budget_alone_slices_what_would_not_fit(devices, rng):
    subscripts, shapes = lattice(6, 6, extent=4)
    operands = filled(rng, shapes, "i8")
    options = budget(devices, 64 * KiB)
    found = einfold.einsum(subscripts, *operands, **options)
    assert_same(found, opt_einsum.contract(subscripts, *operands)[()])
    assert_within_budgets(options)


@pytest.mark.parametrize(
    "option", [{"search_seconds": -1}, {"seed": -1}, {"max_intermediate": 0}, {"seed": 1.5}]
)
def test_a_bad_value_names_its_option(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        einfold.plan("i", (2,), **option)


def test_ctrl_c_stops_a_search():
    subscripts, shapes = lattice(12, 12)
    program = f"""
import os, signal, threading, einfold
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
einfold.plan({subscripts!r}, *{shapes}, search_seconds=1000)
"""
    done = subprocess.run(
        [sys.executable, "-"],
        input=program.encode(),
        env=environment(),
        capture_output=True,
        timeout=100,
    )
    assert done.returncode == -signal.SIGINT
    assert b"KeyboardInterrupt" in done.stderr
