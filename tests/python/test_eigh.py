"""einfold's own eigensolver."""

import matrices
import numpy as np
import pytest
from matrices import FLOATS, KINDS, half_of, hermitian, methods
from support import budget, require_gpu

import einfold
from einfold import linalg

N = 131


@pytest.fixture(params=["cpu", "sim:2", "cuda", "cuda:0,0"])
def devices(request):
    if request.param.startswith("cuda"):
        require_gpu()
    return request.param


def wilkinson_glued(copies, glue):
    diagonal = np.tile(np.abs(np.arange(-10.0, 11)), copies)
    beside = np.tile([*[1.0] * 20, glue], copies)[:-1]
    return np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)


@pytest.mark.parametrize(("kind", "dtype"), list(zip(KINDS, FLOATS, strict=True)))
def test_eigh_under_half_the_matrix(rng, devices, kind, dtype):
    a = hermitian(rng, kind, N, dtype)
    matrices.check_eigh(a, **half_of(a, devices))
    assert methods() == ["two-stage eigh"]


@pytest.mark.parametrize(
    "a",
    [
        np.zeros((N, N)),
        np.eye(N),
        np.ones((N, N)),
        np.diag(np.arange(N) % 3.0),
        wilkinson_glued(6, 1e-14),
        np.outer(*[np.geomspace(1, 1e-150, N)] * 2) * (1 + np.eye(N)),
        1e300 * (np.eye(N, k=1) + np.eye(N, k=-1)),
        1e-300 * np.eye(N)[::-1],
    ],
    ids=["zero", "identity", "ones", "diagonal", "glued", "underflow", "huge", "tiny"],
)
@pytest.mark.parametrize("devices", ["sim:1", "cuda"], indirect=True)
def test_matrices_that_deflate_or_leave_the_range(devices, a):
    matrices.check_eigh(a, **half_of(a, devices))
    assert methods() == ["two-stage eigh"]


@pytest.mark.parametrize("devices", ["sim:1", "cuda"], indirect=True)
@pytest.mark.slow
def test_one_triangle_a_subset_and_values_alone(rng, devices):
    a = hermitian(rng, "random", N, np.complex128)
    expected = np.linalg.eigvalsh(a)
    upper = np.triu(a) + np.tril(np.full((N, N), np.nan), -1) + 1j * np.eye(N)
    options = {"UPLO": "U", **half_of(a, devices)}
    np.testing.assert_allclose(matrices.call("eigvalsh", upper, **options), expected, atol=1e-13)
    w, v = matrices.call("eigh", upper, subset_by_index=(100, 104), **options)
    np.testing.assert_allclose(w, expected[100:105], atol=1e-13)
    np.testing.assert_allclose(a @ v, v * w, atol=1e-13)
    matrices.assert_orthonormal(v)


def test_a_failed_member_spares_the_others(rng):
    a = np.stack([hermitian(rng, "random", 90)] * 2)
    a[0, 50, 3] = np.inf
    (w, v), status = linalg.eigh(a, on_failure="nan", **half_of(a[0], "sim:1"))
    assert status.tolist() == [-1, 0]
    assert np.isnan(w[0]).all()
    np.testing.assert_allclose(a[1] @ v[1], v[1] * w[1], atol=1e-13)


@pytest.mark.slow
def test_files_larger_than_both_budgets(rng, tmp_path):
    a = hermitian(rng, "random", 150)
    np.save(tmp_path / "a.npy", a)
    options = {**half_of(a, "sim:2"), "host_memory": a.nbytes // 2}
    w, _ = linalg.eigh(tmp_path / "a.npy", out=[np.empty(150), tmp_path / "v.npy"], **options)
    report = einfold.last_report()
    assert report["peak_host_bytes"] <= a.nbytes // 2 < report["scratch_bytes"]
    v = np.load(tmp_path / "v.npy")
    np.testing.assert_allclose(v * w @ v.T, a, atol=1e-13)


@pytest.mark.parametrize(("n", "gibibytes"), [(32768, 8), (50000, 75), (65536, 75)])
def test_large_plans_cross_the_link_only_a_few_times(n, gibibytes):
    options = {"devices": "cuda:0", "device_memory": f"{gibibytes}GiB", "host_memory": "120GiB"}
    report = linalg.dry_run("eigh", (n, n), **options).report
    assert report["peak_device_bytes"] <= gibibytes * 2**30
    assert report["bytes_to_device"] < 4 * 8 * n**2
    assert report["flops"] < 8 * n**3


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_gpu_kernels_for_a_full_band(rng, kind, dtype):
    require_gpu()
    a = hermitian(rng, kind, 777, dtype)
    matrices.check_eigh(a, **budget("cuda", 3 * a.nbytes))
    assert methods() == ["two-stage eigh"]


@pytest.mark.parametrize(("name", "method"), [("eigh", "two-stage eigh"), ("svd", "two-stage SVD")])
def test_a_gpu_prefers_it_for_large_matrices_only(name, method):
    for n, devices, is_chosen in (
        (8192, "sim:1", True),
        (999, "sim:1", False),
        (8192, "cpu", False),
    ):
        report = linalg.dry_run(name, (n, n), devices=devices, host_memory="64GiB").report
        assert (method in report["methods"]) == is_chosen


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "spread"), [("eigh", "f4", 1), ("eigh", "f8", 1e-9), ("svd", "f8", 1)]
)
def test_large_merges_interpolate_their_far_roots(rng, name, dtype, spread):
    """The matrix is near to a Toeplitz one, and so hardly deflates."""
    n, count = 2100, 400
    noise = rng.standard_normal((2, n)) / n**0.5
    beside = np.diag(np.linspace(1.4, 1, n - 1) + noise[1, 1:], -1)
    band = np.diag(noise[0]) + beside + (beside.T if name == "eigh" else 0)
    a = (3 * np.eye(n) + spread * band).astype(dtype)
    options = {
        "subset_by_index": (n - count, n - 1),
        "threads": 1,
        **budget("cpu", 3 * a.nbytes // 2),
    }
    results = getattr(linalg, name)(a, **options)
    flops = einfold.last_report()["flops"]
    u, s, v = (results[1], *results) if name == "eigh" else (*results[:2], results[2].T)
    limit = n * np.finfo(dtype).eps / 8
    assert np.abs(matrices.wide(a) @ v - u * s).max() < limit * s.max()
    for q in (u, v):
        assert np.abs(matrices.wide(q).T @ q - np.eye(count)).max() < limit
    saved = linalg.dry_run(name, a, **options).report["flops"] - flops
    assert saved > 0.4 * n**2 * count
