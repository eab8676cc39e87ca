"""Which singular values lstsq and pinv keep by default, and single precision beside NumPy's."""

import numpy as np
import pytest
from matrices import adjoint, normal
from support import KiB

import einfold
import einfold.numpy as enp
from einfold import linalg

PLACES = {
    "cpu": {"devices": "cpu"},
    "streamed-cpu": {"devices": "cpu", "host_memory": 96 * KiB},
    "sim": {"devices": "sim:1"},
    "streamed-sim": {"devices": "sim:2", "device_memory": 32 * KiB},
}


@pytest.fixture(params=PLACES)
def options(request):
    return PLACES[request.param]


def powers(x, degree):
    return np.vander(x, degree + 1, increasing=True)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(
    ("x", "coefficients"),
    [
        (np.linspace(0, 1000, 8000), [5, 2]),
        (np.arange(2000, 2021), [-4000, 2]),
        (np.arange(0, 4000), [7, -3, 1]),  # the condition is beyond 1 / epsilon
        (2.0**24 + 4096 * np.arange(600), [-(2.0**23), 0.5]),
    ],
    ids=["line", "years", "parabola", "seconds"],
)
def test_a_fit_in_single_precision_is_numpys(x, coefficients, dtype, options):
    a = powers(x, len(coefficients) - 1).astype(dtype)
    b = (a.astype(complex) @ coefficients).real.astype(dtype)
    found, _, rank, s = linalg.lstsq(a, b, **options)
    expected = np.linalg.lstsq(a, b)
    assert rank == expected[2] == len(coefficients)
    np.testing.assert_allclose(found, expected[0], rtol=1e-5, strict=True)
    np.testing.assert_allclose(found, coefficients, rtol=1e-4)
    np.testing.assert_allclose(s, expected[3], rtol=1e-6, strict=True)
    for matrix in (a, a.T):
        inverse = np.linalg.pinv(matrix.astype(complex))
        error = linalg.pinv(matrix, **options) - inverse
        assert np.linalg.norm(error) <= 1e-6 * np.linalg.norm(inverse)


@pytest.mark.slow
def test_a_column_of_any_length_has_a_pseudoinverse():
    found = linalg.pinv(np.ones((2**23, 1), "f4"))
    assert found.dtype == np.float32
    np.testing.assert_allclose([found.min(), found.max()], 2.0**-23, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dependent_columns_get_the_least_solution(rng, dtype, options):
    groups = np.sort(rng.integers(0, 3, 20000))
    a = np.c_[np.ones(groups.size), np.eye(3)[groups]].astype(dtype)
    b = np.array([1, 2, 5], dtype)[groups]
    x, _, rank, _ = linalg.lstsq(a, b, **options)
    assert rank == 3
    for found in (x, linalg.pinv(a, **options).astype(float) @ b):
        np.testing.assert_allclose(found, [2, -1, 0, 3], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.float64])
@pytest.mark.parametrize("shape", [(2000, 6), (6, 2000), (40, 40), (5, 30, 12)], ids=str)
def test_the_rounding_of_a_low_rank_product_is_no_rank(rng, shape, dtype, options):
    left = normal(rng, (*shape[:-1], 3), dtype)
    right = normal(rng, (*shape[:-2], 3, shape[-1]), dtype)
    a = left @ right
    assert np.all(linalg.lstsq(a, a[..., :1], **options)[2] == 3)
    expected = np.linalg.pinv(right.astype(complex)) @ np.linalg.pinv(left.astype(complex))
    assert np.linalg.norm(linalg.pinv(a, **options) - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize(("dtype", "least"), [(np.float32, 3e-6), (np.float64, 2e-13)])
@pytest.mark.parametrize("shape", [(3000, 4), (4, 3000), (60, 60)], ids=str)
def test_what_the_type_resolves_is_kept(rng, shape, dtype, least, options):
    u, v = (np.linalg.qr(normal(rng, (rows, min(shape))))[0] for rows in shape)
    a = (u * np.geomspace(1, least, min(shape)) @ adjoint(v)).astype(dtype)
    assert np.linalg.norm(linalg.pinv(a, **options), 2) == pytest.approx(1 / least, rel=0.05)


def test_every_front_end_computes_tiny_single_precision_in_double(rng, options, tmp_path):
    u, v = (np.linalg.qr(normal(rng, (22, 22)))[0] for _ in range(2))
    a = (u * np.geomspace(1, 1e-5, 22) @ v).astype("f4")
    np.save(tmp_path / "a.npy", a)
    expected = np.linalg.inv(a.astype(float))
    for found in (
        linalg.inv(a, **options),
        linalg.inv(a, out=np.empty_like(a), **options),
        linalg.inv(tmp_path / "a.npy", **options),
        np.asarray(enp.linalg.inv(enp.asarray(a), **options)),
    ):
        assert found.dtype == np.float32
        assert np.linalg.norm(found - expected) < 1e-7 * np.linalg.norm(expected)


@pytest.mark.slow
def test_a_budget_for_only_single_precision_drops_nothing_without_a_word(rng):
    a = normal(rng, (90, 69), np.float32)
    options = {"devices": "sim:1", "device_memory": 16 * KiB}
    with pytest.warns(RuntimeWarning, match="only single precision"):
        assert linalg.lstsq(np.c_[a, a[:, 0]], a[:, 1], **options)[2] == 69
    assert "single precision" in einfold.last_report()["methods"]
