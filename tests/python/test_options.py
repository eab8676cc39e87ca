"""Where options come from, and how bad ones are refused."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_command

import einfold


def devices_used(**options):
    einfold.einsum("ij,jk", np.ones((100, 100)), np.ones((100, 100)), **options)
    return len(einfold.last_report()["devices"])


def test_the_most_specific_option_wins(monkeypatch):
    monkeypatch.setenv("EINFOLD_CONFIG", "--devices sim:2 --device-memory=32k")
    assert devices_used() == 2
    with einfold.options(devices="sim:3"):
        assert devices_used() == 3
        assert devices_used(devices="sim:4") == 4
        assert devices_used(devices=None) == 3
        with einfold.options(devices="sim:1"):
            assert devices_used() == 1
        assert einfold.last_report()["peak_device_bytes"] <= 32768
    assert devices_used() == 2
    monkeypatch.setenv("EINFOLD_CONFIG", "--devices sim:4 --device-memory=32k")
    assert devices_used() == 4


def test_a_block_of_options_does_not_reach_other_threads():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(devices_used).result() == 1
        with einfold.options(devices="sim:2", device_memory="32k"):
            assert (pool.submit(devices_used).result(), devices_used()) == (1, 2)


def test_a_small_job_stays_on_the_cpu():
    einfold.einsum("i,i", np.ones(9), np.ones(9))
    assert einfold.last_report()["devices"] == ["cpu"]


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"device_memory": "7500MiB"}, 7500 * 2**20),
        ({"device_memory": "7.5 GB"}, 7_500_000_000),
        ({"device_memory": "8g"}, 8 * 2**30),
        ({"device_memory": 2e9}, 2 * 10**9),
        ({"device_memory": np.int64(123_456)}, 123_456),
        ({"fbmem": 100}, 100 * 2**20),
    ],
)
def test_sizes_have_many_spellings(options, size, monkeypatch, nothing_kept):
    monkeypatch.setenv("EINFOLD_SIM_MEMORY", "1000")
    with pytest.raises(einfold.BudgetError) as refusal:
        devices_used(devices="sim:1", **options)
    assert refusal.value.needed == size


def test_a_share_is_of_what_is_free(monkeypatch, nothing_kept):
    monkeypatch.setenv("EINFOLD_SIM_MEMORY", "1000")
    with pytest.raises(einfold.BudgetError) as refusal:
        devices_used(devices="sim:1", device_memory="80%")
    assert refusal.value.available == 800


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device_memroy": 1}, r"Did you mean device_memory"),
        ({"device": "cpu"}, "Did you mean devices"),
        ({"device_memory": "lots"}, "device_memory is 'lots', but must be a size"),
        ({"host_memory": -1}, "must be a size"),
        ({"host_memory": "120%"}, "up to 100%"),
        ({"report": "a\0b"}, "null character"),
        ({"threads": 0}, "whole number from 1"),
        ({"devices": "sim:0"}, "sim:N"),
        ({"precision": "half"}, "full, tf32"),
    ],
)
def test_a_bad_option_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        devices_used(**options)
    with pytest.raises(ValueError, match=message), einfold.options(**options):
        pass


def test_an_error_in_the_variable_names_it(monkeypatch):
    monkeypatch.setenv("EINFOLD_CONFIG", "--thread 2")
    with pytest.raises(ValueError, match=r"EINFOLD_CONFIG.*--threads"):
        devices_used()


def test_what_the_machine_lacks_is_a_setup_error(tmp_path):
    with pytest.raises(einfold.SetupError, match="devices names cuda"):
        devices_used(devices="cuda:63")
    with pytest.raises(einfold.SetupError, match="is not a folder"):
        devices_used(scratch=tmp_path / "absent")


def test_the_report_goes_to_a_file(tmp_path, monkeypatch):
    path = tmp_path / "the report.json"
    monkeypatch.setenv("EINFOLD_CONFIG", f"--report '{path}'")
    devices_used()
    assert json.loads(path.read_text()) == einfold.last_report()


@pytest.mark.parametrize("option", ["report", "trace"])
def test_a_report_or_trace_replaces_no_other_file_of_the_call(option, tmp_path):
    a, out = tmp_path / "a.npy", tmp_path / "out.npy"
    np.save(a, np.eye(2))
    (tmp_path / "link").symlink_to(a)
    for function in (functools.partial(einfold.einsum, "ij"), einfold.linalg.inv):
        for path, role in ((a, "an input"), (tmp_path / "link", "an input"), (out, "an output")):
            with pytest.raises(ValueError, match=f"{option} .* is also {role}"):
                function(a, out=out, **{option: path})
        with pytest.raises(ValueError, match="is also the trace"):
            function(a, report=out, trace=out)
    np.testing.assert_array_equal(np.load(a), np.eye(2))
    assert not out.exists()


def test_the_variable_reaches_shapes_and_decoded_files(tmp_path, monkeypatch):
    words = ("cholesky", "--dry-run", "--shapes", "9x9")
    assert "float32" in run_command(*words, EINFOLD_CONFIG="--dtype float32").stdout
    (tmp_path / "a.txt").write_text("1 2\n3 4\n")
    monkeypatch.setenv("EINFOLD_CONFIG", f"--scratch {tmp_path}/absent")
    with pytest.raises(einfold.SetupError, match="absent"):
        einfold.decompose("ij->ix,xj", tmp_path / "a.txt")
