"""NumPy's and opt_einsum's own tests, from the installed packages, and what they have taught."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import KiB, assert_same, assert_within_budgets, environment, integers

import einfold
from einfold import linalg

EINSUM, LINALG = "numpy._core.tests.test_einsum", "numpy.linalg.tests.test_linalg"
TINY = {"devices": "sim:2", "device_memory": 32 * KiB}

# All that fail, and why.
EXCEPTIONS = {
    EINSUM: {
        "TestEinsum::test_einsum_views": "writable views",
        "TestEinsum::test_einsum_sums_longdouble": "long double",
        "TestEinsum::test_einsum_sums_clongdouble": "long double",
        "TestEinsum::test_different_paths[g]": "long double",
        "TestEinsum::test_different_paths[G]": "long double",
        "TestEinsum::test_einsum_object_errors": "object arrays",
        "TestEinsum::test_einsum_sums_object": "object arrays",
        "TestEinsum::test_object_loop": "object arrays",
        "TestEinsum::test_einsum_writeback_error": "object arrays",
        "TestEinsum::test_einsum_string_out[U10]": "strings",
        "TestEinsum::test_einsum_string_out[T]": "strings",
        "TestEinsum::test_einsum_view_out": "strings",
        "TestEinsum::test_einsum_view_dtype": "strings",
        "TestEinsum::test_einsum_view_dtype_na_object": "strings",
        "TestEinsum::test_einsum_unsupported_dtype": "the words of NumPy's error for time spans",
    },
    LINALG: {},
}
LEAST_REACHED = {EINSUM: 60, LINALG: 180}


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--devices cpu", "--devices sim:2 --device-memory 32KiB"])
@pytest.mark.parametrize("module", [EINSUM, LINALG])
def test_numpys_own_tests_pass(module, flags, tmp_path):
    variables = environment(EINFOLD_CONFIG=flags)
    variables["PYTHONPATH"] += f":{Path(__file__).parent}"
    words = "-m pytest --noconftest -p swapped_numpy -p no:cacheprovider --tb=short --pyargs"
    # NumPy's slow tests of linalg repeat the others for thousands of layouts of a batch.
    marks = [] if os.environ.get("EINFOLD_ALL_NUMPY_TESTS") else ["-m", "not slow"]
    done = subprocess.run(
        [sys.executable, *words.split(), module, *marks, "--outcomes=outcomes.json"],
        cwd=tmp_path,
        env=variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stdout + done.stderr
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    assert len(outcomes) >= LEAST_REACHED[module]
    failures = {name: text for name, text in outcomes.items() if text is not None}
    assert {name: failures[name] for name in failures.keys() - EXCEPTIONS[module]} == {}
    assert failures.keys() == EXCEPTIONS[module].keys() & outcomes.keys()


@pytest.mark.parametrize("options", [{"devices": "cpu"}, TINY], ids=["cpu", "tiny"])
def test_opt_einsums_contractions_agree_with_numpy(options):
    cases = pytest.importorskip("opt_einsum.tests.test_contract")
    assert len(cases.tests) > 50
    for subscripts in cases.tests:
        operands = cases.build_views(subscripts)
        expected = np.einsum(subscripts, *operands, optimize=True)
        greek = "".join(chr(ord(c) + 848) if c.isalpha() else c for c in subscripts)
        path = cases.contract_path(subscripts, *operands, optimize="greedy")[0]
        with einfold.options(**options):
            for found in (
                einfold.contract(subscripts, *operands),
                einfold.contract(greek, *operands, optimize=path),
                cases.contract(subscripts, *operands, optimize=path, backend="einfold"),
            ):
                np.testing.assert_allclose(found, expected, rtol=1e-12, strict=True)
        assert_within_budgets(options)


@pytest.mark.parametrize(
    "subscripts", ["ij,jk", "ij,kj", "ij->ji", "aft,mf->amt", "ijk,il,jm,kn->lmn", "ab,cd->cadb"]
)
def test_order_k_is_numpys_for_fortran_operands(subscripts, rng):
    terms = subscripts.partition("->")[0].split(",")
    operands = [np.asfortranarray(integers(rng, (3,) * len(term))) for term in terms]
    found, expected = einfold.einsum(subscripts, *operands), np.einsum(subscripts, *operands)
    assert_same(found, expected)
    assert found.strides == expected.strides


@pytest.mark.parametrize("optimize", [True, False, "greedy", [(0,)]])
def test_a_scalar_is_stored_in_a_narrower_type_only_if_it_keeps_its_value(optimize):
    out = np.array(0)
    assert einfold.einsum("i->", [1.5, 1.5], out=out, optimize=optimize) == out == 3
    with pytest.raises(TypeError, match="rule 'safe'"):
        einfold.einsum("i->", [1.5, 1.0], out=out, optimize=optimize)
    assert out == 3
    assert einfold.einsum("i->", [1.5, 1.0], out=out, optimize=optimize, casting="unsafe") == 2
    planned = einfold.plan("i->", (2,), optimize=optimize)
    assert planned(np.array([2.5, 2.5]), out=out) == out == 5
    with pytest.raises(TypeError, match="rule 'safe'"):
        planned(np.array([2.5, 1.0]), out=out)


def test_an_output_is_refused_exactly_if_it_overlaps_itself(rng):
    refused = 0
    for _ in range(300):
        shape, steps = rng.integers(1, 4, 3), rng.integers(-7, 8, 3)
        memory = np.zeros(101)
        out = np.lib.stride_tricks.as_strided(memory[50:], shape, steps * 8)
        a = rng.random(shape)
        if len({np.dot(index, steps) for index in np.ndindex(*shape)}) == a.size:
            assert_same(einfold.einsum("ijk", a, out=out), a)
            continue
        refused += 1
        with pytest.raises(ValueError, match="share memory"):
            einfold.einsum("ijk", a, out=out)
        assert not memory.any()
    assert 50 < refused < 250
    window = np.lib.stride_tricks.sliding_window_view(np.zeros(5), 3, writeable=True)
    with pytest.raises(ValueError, match="share memory"):
        linalg.inv(np.eye(3), out=window)


@pytest.mark.parametrize("shape", [(9, 5), (5, 9), (6, 6), (2, 3, 7, 4), (1, 1)])
@pytest.mark.parametrize("kind", [1, 1j])
def test_raw_qr_has_lapacks_reflectors(shape, kind, rng):
    a = rng.normal(size=shape) + kind * rng.normal(size=shape)
    for found, expected in zip(linalg.qr(a, "raw"), np.linalg.qr(a, "raw"), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-13, strict=True)


def test_tiny_single_precision_is_computed_in_double(rng):
    a = rng.normal(size=(6, 6)).astype("f4")
    bound = linalg.dry_run("inv", a.shape, dtype="float32", **TINY).report["peak_device_bytes"]
    assert_same(linalg.inv(a, **TINY), np.linalg.inv(a))
    assert einfold.last_report()["peak_device_bytes"] <= bound
    assert_same(linalg.inv(a), np.linalg.inv(a))
    assert linalg.lstsq(np.outer(a[0], a[1]), a[2])[2] == 1


def test_factors_keep_a_subclass():
    class Marked(np.ndarray):
        pass

    u, s, vh = linalg.svd(np.eye(2).view(Marked))
    assert (type(u), type(s), type(vh)) == (Marked, np.ndarray, Marked)
    assert type(linalg.solve(np.eye(2), np.ones(2).view(Marked))) is Marked
