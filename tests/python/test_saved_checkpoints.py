"""Checkpoints that earlier releases left behind. Each resumes with all its intact progress."""

import shutil
from pathlib import Path

import pytest
from killed_runs import RUNS, kill_when_due, progress_in, state_in
from support import KiB, assert_same, save_all

import einfold
from ranks import run_on_ranks

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]

FIXTURES = Path(__file__).parent / "fixtures"
SAVED = [(name, version) for name, run in RUNS.items() for version in run.versions]


def copy_of(version, name, tmp_path):
    return shutil.copytree(FIXTURES / f"killed_v{version}" / name, tmp_path / "saved")


def flops_of(name, folder, **options):
    run = RUNS[name]
    assert_same(run.contract(folder, **options), run.expected)
    return einfold.last_report()["flops"]


def planned_flops(name, folder):
    """Those of a fresh run along the checkpoint's tree."""
    run = RUNS[name]
    options = {"dtype": "float64", "threads": 1, "checkpoint": folder} | run.options
    return einfold.plan(run.subscripts, *run.operands, **options).report["flops"]


@pytest.mark.parametrize(("name", "version"), SAVED)
def test_a_saved_run_resumes_with_its_progress(name, version, tmp_path, nothing_kept):
    folder = copy_of(version, name, tmp_path)
    assert progress_in(state_in(folder)) > (0, 0)
    whole = planned_flops(name, folder)
    assert flops_of(name, folder) < 0.97 * whole
    assert not list(folder.iterdir())


def each_resumption(name, folder, whole):
    assert flops_of(name, folder, comm="world") < 0.97 * whole


@pytest.mark.parametrize(("name", "version"), [each for each in SAVED if RUNS[each[0]].ranks > 1])
def test_ranks_resume_a_saved_run_with_its_progress(name, version, tmp_path):
    folder = copy_of(version, name, tmp_path)
    done = run_on_ranks(2, each_resumption, name, folder, planned_flops(name, folder))
    assert done.stderr == ""
    assert not list(folder.iterdir())


def zero_page(offset):
    return lambda old: old[:offset] + bytes(4 * KiB) + old[offset + 4 * KiB :]


def flip_last_bit(old):
    return old[:-1] + bytes([old[-1] ^ 1])


def damaged_copy(name, file, damage, tmp_path):
    folder = copy_of(2, name, tmp_path)
    (path,) = folder.glob(f"*.{file}")
    old = path.read_bytes()
    assert damage(old) != old
    path.write_bytes(damage(old))
    return folder


# In stages_sim1, each of the first two stages has half of the work, and a result of this size.
RESULT = 56 * 56 * 8


@pytest.mark.parametrize(
    ("name", "file", "damage", "message", "least", "most"),
    [
        ("stages_sim1", "data", zero_page(4 * KiB), "from stage 1 on", 1, 1),
        ("stages_sim1", "data", zero_page(RESULT), "from stage 2 on", 0.5, 0.51),
        ("stages_sim1", "data", lambda old: old[: RESULT + 999], "from stage 2 on", 0.5, 0.51),
        ("stages_sim1", "data", lambda old: b"", "from stage 1 on", 1, 1),
        ("stages_sim1", "state", flip_last_bit, "damaged sum", 0.37, 0.38),
        ("stages_sim1", "state", lambda old: old[:-99], "damaged sum", 0.37, 0.38),
        ("stages_sim1", "state", lambda old: old[:999], "is damaged", 1, 1),
        ("stages_sim1", "state", zero_page(0), "is damaged", 1, 1),
        ("shared_sum_sim2", "state", flip_last_bit, "damaged sum", 0.51, 0.99),
        ("transform_sim2", "data", zero_page(8 * KiB), "from stage 1 on", 1, 1),
        ("ranks_sums", "data", zero_page(RESULT), "from pass 1 on", 1, 1),
        ("ranks_tiles", "data", lambda old: old[:99], "from pass 1 on", 1, 1),
        ("ranks_slices", "data", flip_last_bit, "from pass 1 on", 1, 1),
        ("ranks_sums", "state", lambda old: old[:-9], "is damaged", 1, 1),
    ],
)
def test_damaged_work_is_redone(name, file, damage, message, least, most, tmp_path, nothing_kept):
    folder = damaged_copy(name, file, damage, tmp_path)
    whole = planned_flops(name, folder)
    with pytest.warns(Warning, match=message) as caught:
        share = flops_of(name, folder) / whole
    assert len(caught) == 1
    assert least - 1e-9 < share < most + 1e-9
    assert not list(folder.iterdir())


def test_damage_to_what_is_not_yet_saved_costs_nothing(tmp_path, nothing_kept):
    folder = damaged_copy("stages_sim1", "data", flip_last_bit, tmp_path)
    whole = planned_flops("stages_sim1", folder)
    assert flops_of("stages_sim1", folder) < 0.37 * whole


def each_redo(name, folder):
    flops_of(name, folder, comm="world")


def test_ranks_redo_damaged_work_with_one_warning(tmp_path):
    folder = damaged_copy("ranks_tiles", "data", zero_page(0), tmp_path)
    assert run_on_ranks(2, each_redo, "ranks_tiles", folder).stderr.count("from pass 1 on") == 1


@pytest.mark.parametrize("name", ["stages_sim2", "ranks_sums"])
def test_version_1_goes_on_in_the_latest_with_its_progress(name, tmp_path, monkeypatch):
    folder = copy_of(1, name, tmp_path)
    monkeypatch.setattr(RUNS[name], "is_due", lambda state: "checksums" in state)
    assert kill_when_due(name, folder)
    whole = planned_flops(name, folder)
    assert flops_of(name, folder) < 0.55 * whole


def loops_of(report):
    return [stage["loops"] for stage in report["stages"]]


def test_version_2_keeps_its_loops_where_the_planner_would_choose_others(tmp_path, nothing_kept):
    folder = copy_of(2, "stages_cpu", tmp_path)
    run, other = RUNS["stages_cpu"], {"threads": 2, "host_memory": "64MiB"}
    options = {"dtype": "float64", "threads": 1} | run.options
    saved, fresh = (
        loops_of(einfold.plan(run.subscripts, *run.operands, checkpoint=tmp_path, **chosen).report)
        for chosen in (options, options | other)
    )
    assert saved != fresh
    assert flops_of("stages_cpu", folder, **other) < 0.5 * planned_flops("stages_cpu", tmp_path)
    assert loops_of(einfold.last_report()) == saved


@pytest.mark.parametrize("version", [1, 2])
def test_a_plan_that_no_longer_fits_is_redone(version, tmp_path, nothing_kept):
    """Operands in memory are used in place, but the same loops over files need large buffers."""
    run, folder = RUNS["in_place_cpu"], copy_of(version, "in_place_cpu", tmp_path)
    files = save_all(tmp_path, run.operands)
    with pytest.warns(Warning, match="operands in other places"):
        found = einfold.einsum(run.subscripts, *files, checkpoint=folder, **run.options)
    assert_same(found, run.expected)
