"""einfold's own SVD for large matrices, ranges of singular values, and what truncation saves."""

import os

import matrices
import numpy as np
import pytest
from matrices import FLOATS, KINDS, general, half_of, methods, normal
from support import GiB, budget, require_gpu

import einfold
from einfold import linalg

N = 131
METHOD = "two-stage SVD"
SEEDS = int(os.environ.get("EINFOLD_SVD_SEEDS", 24))


def needing(devices):
    if devices.startswith("cuda"):
        require_gpu()
    return devices


def bidiagonal(diagonal, beside):
    return np.diag(np.asarray(diagonal, float)) + np.diag(np.resize(beside, len(diagonal) - 1), -1)


@pytest.mark.parametrize(("kind", "dtype"), list(zip(KINDS, FLOATS, strict=True)))
@pytest.mark.parametrize("devices", ["cpu", "sim:2", "cuda", "cuda:0,0"])
def test_a_square_larger_than_the_budget(rng, devices, kind, dtype):
    a = general(rng, kind, (N, N), dtype)
    matrices.check_svd(a, **budget(needing(devices), 2 * a.nbytes // 3))
    assert methods() == [METHOD]


HARD = {
    "zero": np.zeros((N, N)),
    "identity": np.eye(N),
    "ones": np.ones((N, N)),
    "diagonal": np.diag(np.arange(N) % 3.0),
    "shift": np.eye(N, k=-1),
    "toeplitz": bidiagonal(np.ones(N), 2),
    "glued": bidiagonal(np.tile(np.abs(np.arange(-10, 11)), 6), [*[1] * 20, 1e-14]),
    "underflow": np.outer(*[np.geomspace(1, 1e-160, N)] * 2) * (1 + np.eye(N)),
    "huge": 1e300 * (np.eye(N, k=1) + np.eye(N, k=-1)),
    "tiny": 1e-300 * np.eye(N)[::-1],
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("devices", ["sim:1", "cuda"])
def test_matrices_that_deflate_or_leave_the_range(devices, name):
    matrices.check_svd(HARD[name], **half_of(HARD[name], needing(devices)))
    assert methods() == [METHOD]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_bidiagonals_with_zeros_repeats_and_entries_near_rounding(seed):
    """The first two stages leave these as they are, so each kind of deflation occurs."""
    rng = np.random.default_rng(seed)
    n, dtype = rng.integers(48, 80), FLOATS[seed % 2]
    eps = np.finfo(dtype).eps
    sizes = rng.choice([0, eps**2, eps, 8 * eps, eps**0.5, 0.01, 1, 1, 1 + 4 * eps, -1, 2], 4)
    entries = rng.choice([*sizes, 1], (2, n)) * rng.uniform(1 - seed % 3 / 2, 1, (2, n))
    a = bidiagonal(*entries).astype(dtype)
    matrices.check_svd(a, **budget("cpu", 2 * a.nbytes))
    assert methods() == [METHOD]


@pytest.mark.parametrize(
    ("kind", "dtype", "shape", "full"),
    [
        ("deficient", np.complex128, (70, 70), False),
        ("graded", np.float64, (100, 60), True),
        ("clustered", np.float32, (70, 90), False),
    ],
)
@pytest.mark.parametrize("devices", ["cpu", pytest.param("sim:2", marks=pytest.mark.slow)])
def test_any_shape_that_does_not_fit(rng, devices, kind, dtype, shape, full):
    a = general(rng, kind, shape, dtype)
    matrices.check_svd(a, full, **budget(devices, 3 * a.nbytes))
    assert methods()[0] == METHOD


@pytest.mark.slow
def test_svd_under_half_the_matrix(rng):
    a = general(rng, "deficient", (200, 180))
    matrices.check_svd(a, **half_of(a, "sim:2"))
    assert methods()[0] == METHOD


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "dtype"), [("cuda", np.float64), ("cuda:0,0", np.complex64)])
def test_svd_under_half_the_matrix_on_a_gpu(rng, devices, dtype):
    """Larger, since cuSOLVER's QR wants megabytes of workspace for any panel."""
    require_gpu()
    a = general(rng, "deficient", (1700, 1500), dtype)
    matrices.check_svd(a, **half_of(a, devices))
    assert methods()[0] == METHOD


def test_small_singular_values_survive(rng):
    """Through a^H a, those below 1e-8 would be lost."""
    a = general(rng, "graded", (70, 50)) * 1e200
    values = matrices.call("svdvals", a, **budget("sim:1", 2 * a.nbytes))
    assert methods()[0] == METHOD
    np.testing.assert_allclose(values / 1e200, np.geomspace(1, 2.0**-52, 50), rtol=0, atol=2e-14)
    matrices.check_svd(np.zeros((50, 50)), **budget("sim:1", 2 * a.nbytes))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_gpu_kernels_for_a_full_band(rng, kind, dtype):
    require_gpu()
    a = general(rng, kind, (777, 777), dtype)
    matrices.check_svd(a, **budget("cuda", 3 * a.nbytes))
    assert methods() == [METHOD]


@pytest.mark.parametrize("shape", [(90, 90), (100, 60), (50, 130)])
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("devices", ["cpu", "sim:1"])
def test_a_range_of_values_and_their_vectors(rng, devices, streams, shape):
    a = general(rng, "random", shape, np.complex128)
    options = budget(devices, 3 * a.nbytes // 2) if streams else {"devices": devices}
    matrices.check_svd_range(a, 11, 17, **options)
    assert (METHOD in methods()) == streams


@pytest.mark.parametrize("devices", ["cpu", "sim:2", "cuda"])
def test_a_range_in_a_batch_of_small_matrices(rng, devices):
    for shape, last in (((3, 9, 5), 4), ((2, 4, 7), 2)):
        a = normal(rng, shape, np.float32)
        matrices.check_svd_range(a, 2, last, devices=needing(devices))


def test_a_range_past_the_shorter_side_is_refused():
    with pytest.raises(ValueError, match=r"singular values 1 to 3 .* from 0 to 2"):
        linalg.svd(np.ones((3, 8)), subset_by_index=(1, 3))


@pytest.mark.parametrize(
    ("shape", "dtype", "scale", "keywords"),
    [
        ((260, 260), np.float64, 1, {"max_extent": 20}),
        ((260, 260), np.float32, 2.0**70, {"abs_cutoff": 0.1 * 2.0**70}),
        ((257, 270), np.complex64, 1, {"rel_cutoff": 0.1, "max_extent": 100}),
    ],
)
@pytest.mark.parametrize("devices", ["cpu", "cuda"])
def test_a_truncation_makes_only_its_vectors(rng, devices, shape, dtype, scale, keywords):
    a = general(rng, "graded", shape, dtype) * scale
    options = budget(needing(devices), 3 * a.nbytes)
    if devices == "cuda":
        a = a[:, : shape[0]]  # cuSOLVER's QR wants more workspace than that budget
    u, s, v, info = einfold.decompose("ij->ix,xj", a, return_info=True, **keywords, **options)
    report = einfold.last_report()
    assert METHOD in report["methods"]
    left, values, right = np.linalg.svd(matrices.wide(a) / scale)
    k = 20 if keywords == {"max_extent": 20} else np.count_nonzero(values >= 0.1 * values[0])
    assert info.reduced_extent == k
    assert info.discarded_weight == pytest.approx(sum(values[k:] ** 2) / sum(values**2), rel=1e-4)
    matrices.assert_small(u * (s / scale) @ v - left[:, :k] * values[:k] @ right[:k], 1, a)
    whole = linalg.dry_run("svd", a, full_matrices=False, **options).report
    assert report["flops"] < 0.6 * whole["flops"]


@pytest.mark.parametrize(
    ("order", "keywords", "is_chosen"),
    [
        (1024, {"max_extent": 512}, True),
        (1024, {"max_extent": 513}, False),
        (1000, {"max_extent": 8}, False),
        (2048, {"rel_cutoff": 0.1}, True),
        (2048, {"method": "svd"}, False),
    ],
)
def test_the_cpu_prefers_it_for_large_truncations(order, keywords, is_chosen):
    plan = einfold.decompose("ij->ix,xj", (order, order), devices="cpu", **keywords)
    assert (METHOD in plan.report["methods"]) == is_chosen


@pytest.mark.parametrize(
    ("order", "devices", "dtype"),
    [
        (3000, "sim:1", "complex64"),
        (20000, "cuda", "float64"),
        (16384, "cpu", "float64"),
        (300000, "cpu", "float64"),
    ],
)
def test_a_tenth_of_the_matrix_is_enough(order, devices, dtype):
    options = {"host_memory": 1000 * GiB} | budget(devices, 8 * order**2 // 10)
    report = linalg.dry_run("svd", (order, order), dtype=dtype, **options).report
    assert report["flops"] < 16 * order**3 * (4 if dtype == "complex64" else 1)
