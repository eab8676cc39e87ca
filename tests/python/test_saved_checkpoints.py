"""Checkpoints that earlier releases left behind: each resumes with its progress."""

import shutil
from pathlib import Path

import pytest
from killed_runs import RUNS, progress_in, state_in
from support import assert_same

import einfold
from ranks import run_on_ranks

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = [1]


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


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", RUNS)
def test_a_saved_run_resumes_with_its_progress(name, version, tmp_path, nothing_kept):
    folder = copy_of(version, name, tmp_path)
    assert progress_in(state_in(folder)) > (0, 0)
    whole = planned_flops(name, folder)
    assert flops_of(name, folder) < 0.97 * whole
    assert not list(folder.iterdir())


def each_resumption(name, folder, whole):
    assert flops_of(name, folder, comm="world") < 0.97 * whole


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", [name for name in RUNS if RUNS[name].ranks > 1])
def test_ranks_resume_a_saved_run_with_its_progress(name, version, tmp_path):
    folder = copy_of(version, name, tmp_path)
    done = run_on_ranks(2, each_resumption, name, folder, planned_flops(name, folder))
    assert done.stderr == ""
    assert not list(folder.iterdir())
