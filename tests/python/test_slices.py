"""Ranges of slices, and results with their exponent apart."""

import math
from fractions import Fraction

import numpy as np
import opt_einsum
import pytest
from networks import filled, lattice
from support import KiB, assert_same, assert_within_budgets, budget, run_command, save_all

import einfold

BATCHED = "sij,stjk,utkl->ilu"


def sum_of_slices(operands, sliced, numbers):
    """The same einsum with one more operand, which is 1 in those slices and 0 in the others."""
    inputs, output = BATCHED.split("->")
    extents = dict(zip(inputs.replace(",", ""), sum((x.shape for x in operands), ()), strict=True))
    mask = np.zeros([extents[label] for label in sliced])
    mask.flat[list(numbers)] = 1
    return opt_einsum.contract(f"{inputs},{sliced}->{output}", *operands, mask)


@pytest.mark.parametrize("sliced", ["st", "u", "ust"])
@pytest.mark.parametrize(("extent", "memory"), [(2, 1024 * KiB), (48, 32 * KiB)])
def test_a_range_sums_its_slices_alone(devices, rng, sliced, extent, memory):
    operands = filled(rng, [(3, extent, extent), (3, 2, extent, extent), (2, 2, extent, extent)])
    options = budget(devices, memory)
    plan = einfold.plan(BATCHED, *operands, optimize={"slicing": sliced}, **options)
    count = plan.report["slices"]
    for numbers in (range(1, count), range(count // 3, count - 1), range(1), range(1, 1)):
        out = np.full((extent, extent, 2), np.nan)
        plan(*operands, out=out, slices=numbers)
        assert_same(out, sum_of_slices(operands, sliced, numbers))
        assert_within_budgets(options)


def test_a_range_does_only_its_share_of_the_work(rng):
    subscripts, shapes = lattice(4, 4, extent=3)
    operands = filled(rng, shapes)
    plan = einfold.plan(subscripts, *shapes, max_intermediate=9)
    plan(*operands, slices=3)
    assert einfold.last_report()["flops"] < plan.report["flops"] / 4


def test_the_command_runs_ranges_of_a_saved_plan(rng, tmp_path):
    operands = filled(rng, [(3, 2, 2), (3, 2, 2, 2), (2, 2, 2, 2)])
    saved, out = tmp_path / "plan.json", tmp_path / "out.npy"
    einfold.plan(BATCHED, *operands, optimize={"slicing": "ust"}).save(saved)
    # Further slices do not change how the saved ones are numbered.
    words = ["contract", saved, *save_all(tmp_path, operands), "-o", out, "--max-intermediate", 2]
    run_command(*words, "--slices", "5:")
    assert_same(np.load(out), sum_of_slices(operands, "ust", range(5, 12)))
    assert "the plan has 12 slices" in run_command(*words, "--slices", "5:13", status=2).stderr


@pytest.mark.parametrize("slices", ["3:1", "-1:2", "1:2:3", "", "a", 1.5, range(0, 4, 2), "0:2"])
def test_a_bad_range_is_refused(slices):
    with pytest.raises(ValueError, match="slices is"):
        einfold.einsum("i,i", np.ones(4), np.ones(4), slices=slices)


@pytest.mark.parametrize("flag", ["--slices 0", "--strip-exponent"])
def test_what_changes_a_results_meaning_is_not_configured(flag, monkeypatch):
    monkeypatch.setenv("EINFOLD_CONFIG", flag)
    with pytest.raises(ValueError, match="Give it to the call"):
        einfold.einsum("i,i", np.ones(4), np.ones(4))


def exactly(array):
    return np.vectorize(Fraction, otypes=[object])(array)


def assert_value(found, expected, tolerance):
    mantissa, exponent = found
    assert 1 <= np.abs(mantissa).max() <= 10
    scaled = np.asarray(expected / Fraction(10) ** exponent).astype(float)
    np.testing.assert_allclose(mantissa, scaled, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("scale", "limit"), [(2.0**100, 2), (2.0**-100, None)])
def test_a_value_beyond_the_range_of_its_type(devices, rng, scale, limit):
    subscripts, shapes = lattice(2, 3, open_sites=2)
    plain = [rng.integers(1, 9, shape).astype("f8") for shape in shapes]
    expected = exactly(opt_einsum.contract(subscripts, *plain)) * Fraction(scale) ** 6
    operands = [(array * scale).astype("f4") for array in plain]
    found = einfold.einsum(
        subscripts, *operands, strip_exponent=True, max_intermediate=limit, devices=devices
    )
    assert found[0].dtype == "f4"
    assert_value(found, expected, 1e-5)


def test_a_partition_function_that_overflows_by_itself():
    count = 3000
    arguments = [x for i in range(count) for x in (np.ones((3, 3)), [i, (i + 1) % count])]
    assert_value(einfold.einsum(*arguments, [], strip_exponent=True), Fraction(3) ** count, 1e-11)


def test_slices_of_very_different_sizes(rng):
    a = rng.random((4, 3, 3)) * np.array([0, 5e-324, 1e300, 1e299])[:, None, None]
    expected = exactly(a) @ exactly(a) @ exactly(a)
    for output, value in (("il", expected.sum(0)), ("sil", expected)):
        plan = einfold.plan(
            f"sij,sjk,skl->{output}", a, a, a, optimize={"slicing": "s"}, strip_exponent=True
        )
        assert_value(plan(a, a, a), value, 1e-11)
    assert_value(plan(a, a, a, slices=1), expected * np.array([0, 1, 0, 0])[:, None, None], 1e-11)
    assert plan(a, a, a, slices=0)[1] == 0
    assert not plan(a, a, a, slices=0)[0].any()


def test_nan_and_complex_numbers_keep_their_meaning():
    a = np.array([[1e200j, 0], [np.nan, 0]])
    mantissa, exponent = einfold.einsum("ij,j->i", a, a[0] * 2, strip_exponent=True)
    assert (mantissa[0], exponent) == (pytest.approx(-2), 400)
    assert np.isnan(mantissa[1])


def test_an_exponent_apart_keeps_the_budgets(devices, rng):
    a, b = filled(rng, [(6, 200), (200, 60)])
    options = budget(devices, 32 * KiB) | {"host_memory": 96 * KiB}
    found = einfold.einsum("ij,jk", a, b, strip_exponent=True, **options)
    assert_value(found, exactly(a @ b), 1e-13)
    assert_within_budgets(options)


def test_the_command_prints_the_exponent(tmp_path):
    (file,) = save_all(tmp_path, [np.full(2, 1e200)])
    out = tmp_path / "out.npy"
    printed = run_command("contract", "i,i,i", *[file] * 3, "-o", out, "--strip-exponent").stdout
    assert printed == "600\n"
    assert math.isclose(np.load(out), 2)


def test_integers_have_no_exponent():
    with pytest.raises(TypeError, match="needs floating point, not int64"):
        einfold.einsum("i,i", [1], [2], strip_exponent=True)
