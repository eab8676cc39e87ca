"""einfold.linalg in core: accuracy, NumPy's conventions, batches and failures."""

import matrices
import numpy as np
import pytest
from matrices import FLOATS, KINDS, adjoint, call, general, hermitian, methods, normal
from support import GiB, MiB, require_gpu, require_memory

import einfold
from einfold import linalg

LinAlgError = np.linalg.LinAlgError
UNARY = ("eigh", "eigvalsh", "svd", "svdvals", "qr", "cholesky", "inv", "pinv")


@pytest.fixture(params=["cpu", "sim:2", "cuda"])
def on(request):
    if request.param == "cuda":
        require_gpu()
    return {"devices": request.param}


def parts(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", KINDS)
def test_factors_are_accurate(rng, on, kind, dtype):
    matrices.check_eigh(hermitian(rng, kind, 33, dtype), **on)
    matrices.check_cholesky(hermitian(rng, kind, 33, dtype, definite=True), **on)
    for shape in ((33, 33), (50, 35), (13, 34)):
        a = general(rng, kind, shape, dtype)
        for full in (False, True):
            matrices.check_svd(a, full, **on)
            matrices.check_qr(a, "complete" if full else "reduced", **on)
    if kind != "deficient":
        a = general(rng, kind, (33, 33), dtype)
        matrices.check_solve(a, normal(rng, (33, 3), dtype), **on)
        matrices.check_inv(a, **on)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_batches_in_any_strides(rng, on, dtype):
    a = normal(rng, (3, 9, 7, 5), dtype)[::-1, 1::2].transpose(1, 0, 3, 2)
    gram = a @ adjoint(a)
    matrices.check_svd(a, **on)
    matrices.check_qr(a, **on)
    matrices.check_qr(adjoint(a), **on)
    matrices.check_eigh(gram, **on)
    for upper in (False, True):
        matrices.check_cholesky(gram, upper=upper, **on)
    matrices.check_inv(gram, **on)
    matrices.check_solve(gram, normal(rng, 5, dtype), **on)
    matrices.check_solve(gram[:, :1], normal(rng, (8, 5, 2), dtype), **on)


@pytest.mark.parametrize("shape", [(30, 12), (12, 30), (6, 9, 4)])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_least_squares_match_numpy(rng, on, shape, dtype):
    m, n = shape[-2:]
    for rank in (min(m, n), 3):
        a = normal(rng, (*shape[:-1], rank), dtype) @ normal(rng, (rank, n), dtype)
        np.testing.assert_allclose(
            call("pinv", a, rcond=1e-10, **on), np.linalg.pinv(a, 1e-10), atol=1e-9
        )
        for b in (normal(rng, m, dtype), normal(rng, (m, 2), dtype)):
            found = call("lstsq", a, b, rcond=1e-10, **on)
            last = a[-1] if a.ndim == 3 else a
            for ours, theirs in zip(found, np.linalg.lstsq(last, b, 1e-10), strict=True):
                if a.ndim == 2 or np.size(theirs):
                    ours = ours[-1] if a.ndim == 3 else ours
                    np.testing.assert_allclose(ours, theirs, atol=1e-9, strict=True)


@pytest.mark.parametrize("rcond", [-1, 0, 1, 2, 1e-30, 1e-16])
def test_an_rcond_out_of_range_means_what_it_does_to_numpy(on, rcond):
    a, b = np.diag([1, 1.3e-16, 8e-17, 1e-20]), np.ones(4)
    assert linalg.lstsq(a, b, rcond, **on)[2] == np.linalg.lstsq(a, b, rcond)[2]


def test_only_the_named_triangle_is_read(rng, on):
    a = hermitian(rng, "random", 20, np.complex128, definite=True)
    lower = np.where(np.tri(20, dtype=bool), a, np.nan)
    for uplo, half in (("L", lower), ("U", adjoint(lower))):
        w, v = linalg.eigh(half, uplo, **on)
        np.testing.assert_allclose(v * w @ adjoint(v), a, atol=1e-13)
        upper = uplo == "U"
        found = linalg.cholesky(half, upper=upper, **on)
        np.testing.assert_allclose(found, np.linalg.cholesky(a, upper=upper), atol=1e-13)


def test_values_alone_and_a_range_of_them(rng, on):
    a = hermitian(rng, "random", 30)
    w = np.linalg.eigvalsh(a)
    np.testing.assert_allclose(call("eigvalsh", a, **on), w, atol=1e-13)
    some = call("eigh", a, subset_by_index=(3, 7), **on)
    np.testing.assert_allclose(some.eigenvalues, w[3:8], atol=1e-13)
    np.testing.assert_allclose(a @ some.eigenvectors, some.eigenvectors * w[3:8], atol=1e-13)
    for b in (normal(rng, (9, 30)), normal(rng, (1100, 6), np.complex128)):
        s = np.linalg.svd(b, compute_uv=False)
        np.testing.assert_allclose(call("svdvals", b, **on), s)
        np.testing.assert_allclose(linalg.svd(b, compute_uv=False, **on), s)
        r = call("qr", b, mode="r", **on)
        np.testing.assert_allclose(abs(r), abs(np.linalg.qr(b, "r")), atol=1e-11)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (0, 2, 2), (2, 0, 0), (1, 1)])
def test_empty_and_single_entries_are_as_in_numpy(on, shape):
    a = np.full(shape, 4.0)
    for name in UNARY if shape[-1] == shape[-2] else ("svd", "svdvals", "qr", "pinv"):
        expected = parts(getattr(np.linalg, name)(a))
        for ours, theirs in zip(parts(call(name, a, **on)), expected, strict=True):
            np.testing.assert_allclose(abs(ours), abs(theirs), strict=True)
    if len(shape) == 2:
        b = np.ones((shape[0], 2))
        for ours, theirs in zip(linalg.lstsq(a, b, **on), np.linalg.lstsq(a, b), strict=True):
            np.testing.assert_allclose(ours, theirs, strict=True)


@pytest.mark.parametrize(
    ("dtype", "size"), [("f8", 1e300), ("c16", 1e-300), ("f4", 1e35), ("c8", 1e-35)]
)
def test_huge_and_tiny_entries(rng, on, dtype, size):
    matrices.check_eigh(hermitian(rng, "random", 12, dtype) * size, **on)
    for shape in ((2, 12, 9), (1100, 5)):
        matrices.check_svd(normal(rng, shape, dtype) * size, **on)
        matrices.check_qr(normal(rng, shape, dtype) * size, **on)


def test_types_follow_numpy(on):
    a = np.array([[2, 1], [1, 3]], np.int8)
    assert linalg.inv(a, **on).dtype == np.float64
    assert linalg.eigvalsh(a.tolist(), **on).dtype == np.float64
    assert linalg.solve(a.astype("f4"), np.ones(2, "c8"), **on).dtype == np.complex64
    np.testing.assert_allclose(linalg.inv(a.astype("f2"), dtype="f4", **on), np.linalg.inv(a), 1e-6)
    with pytest.raises(TypeError, match="cannot work in float16"):
        linalg.inv(a.astype("f2"), **on)
    with pytest.raises(TypeError, match="cannot cast a from complex128"):
        linalg.inv(a + 1j, dtype="f8", **on)


@pytest.mark.parametrize("dtype", FLOATS)
def test_tall_qr_is_by_cholesky_unless_its_check_fails(rng, on, dtype):
    matrices.check_qr(normal(rng, (9000, 20), dtype), **on)
    assert methods() == ["Cholesky QR"]
    digits = -np.log10(np.finfo(dtype).eps)
    for share in (0.2, 0.4, 0.5, 0.55, 0.6, 1):
        left, right = np.linalg.qr(normal(rng, (2100, 8)))[0], np.linalg.qr(normal(rng, (8, 8)))[0]
        matrices.check_qr((left * np.logspace(0, -share * digits, 8) @ right).astype(dtype), **on)
        assert share > 0.2 or methods() == ["Cholesky QR"]
    assert methods() == ["Cholesky QR, rejected", "Householder QR"]


@pytest.mark.parametrize("fault", ["svd:1", "polar:1"])
@pytest.mark.parametrize("n", [70, pytest.param(300, marks=pytest.mark.slow)])
def test_the_safe_svd_takes_over_and_the_report_says_so(rng, monkeypatch, fault, n):
    a = general(rng, "clustered", (n, n), np.complex128)
    linalg.svd(normal(rng, (70, 70)), devices="sim:1")
    assert methods() == ["polar SVD"]
    monkeypatch.setenv("EINFOLD_SIM_FAIL", fault)
    matrices.check_svd(a, devices="sim:1")
    assert methods() == ["polar SVD, rejected", "QR iteration SVD" if n < 128 else "QDWH SVD"]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "dtype"), list(zip(KINDS, FLOATS, strict=True)))
def test_our_polar_svd_takes_singular_matrices(rng, monkeypatch, kind, dtype):
    a = np.stack(
        [general(rng, k, (140, 128), dtype) for k in (kind, "deficient")]
        + [np.zeros((140, 128), dtype)]
    )
    linalg.svd(a[0, :2], devices="sim:1")
    monkeypatch.setenv("EINFOLD_SIM_FAIL", "polar:1")
    matrices.check_svd(a, devices="sim:1")
    assert methods() == ["polar SVD, rejected", "QDWH SVD"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", KINDS)
def test_larger_matrices_on_a_gpu(rng, kind, dtype):
    require_gpu()
    for shape in ((600, 600), (3000, 300)):
        a = general(rng, kind, shape, dtype)
        matrices.check_svd(a, devices="cuda")
        assert "QR iteration SVD" not in methods()
        matrices.check_qr(a, devices="cuda")


@pytest.mark.parametrize("kind", ["graded", "deficient"])
def test_a_gpu_spares_large_singular_matrices_the_vendors_svd(rng, kind):
    require_gpu()
    matrices.check_svd(general(rng, kind, (2048, 2048)), devices="cuda")
    assert methods() in (["two-stage SVD"], ["QDWH SVD"])  # the second where float64 is slow


@pytest.mark.parametrize("bad", [np.nan, np.inf, complex(0, -np.inf)])
def test_input_that_is_not_finite_is_refused(on, bad):
    a = np.tile(np.eye(3, dtype=type(bad)), (2, 3, 1, 1))
    a[1, 2, 2, 0] = bad
    for name in UNARY:
        with pytest.raises(
            LinAlgError, match=rf"{name}: a of batch member \(1, 2\) has .* not finite"
        ):
            getattr(linalg, name)(a, **on)
    for function in (linalg.solve, linalg.lstsq):
        with pytest.raises(LinAlgError, match="b has an entry that is not finite"):
            function(a[0, 0], a[1, 2], **on)
    with pytest.raises(
        LinAlgError, match=r"^cholesky: a has an entry that is not finite in float64\.$"
    ):
        linalg.cholesky(np.full((2, 2), np.nan), **on)


def test_a_failure_names_the_member_and_the_pivot(on, monkeypatch):
    a = np.tile(np.eye(4), (9, 1, 1))
    a[7, 2, 2] = 0
    with pytest.raises(LinAlgError, match=r"member \(7,\) is not positive definite: pivot 3 of 4"):
        linalg.cholesky(a, **on)
    with pytest.raises(LinAlgError, match=r"member \(7,\) is singular: pivot 3 of 4"):
        linalg.inv(a, **on)
    monkeypatch.setenv("EINFOLD_SIM_FAIL", "eigh:1")
    with pytest.raises(LinAlgError, match="fail to converge"):
        linalg.eigh(a[0], devices="sim:1")


@pytest.mark.parametrize("name", UNARY)
def test_failed_members_can_give_nan_and_a_status(on, name):
    a = np.tile(np.diag([4.0, 2, 1]), (9, 1, 1))
    a[1, 1, 0], a[3, 1, 1] = np.nan, 0
    result, status = call(name, a, on_failure="nan", **on)
    assert status.tolist() == [0, -1, 0, 2 * (name in ("cholesky", "inv")), 0, 0, 0, 0, 0]
    for ours, theirs in zip(parts(result), parts(getattr(np.linalg, name)(a[0])), strict=True):
        assert np.isnan(ours[status != 0]).all()
        np.testing.assert_allclose(abs(ours[8]), abs(theirs), atol=1e-14)


def test_bad_arguments_get_clear_errors():
    a = np.eye(3)
    for error, message, action in (
        (LinAlgError, r"square matrices, but a has shape \(3, 2\)", lambda: linalg.eigh(a[:, :2])),
        (LinAlgError, "needs matrices", lambda: linalg.svd(a[0])),
        (ValueError, "b needs 3 rows", lambda: linalg.solve(a, np.ones(4))),
        (ValueError, "at least 1 dimension", lambda: linalg.solve(a, 1.0)),
        (ValueError, "do not broadcast", lambda: linalg.solve([a, a], [a, a, a])),
        (ValueError, "count from 0 to 2", lambda: linalg.eigh(a, subset_by_index=(1, 3))),
        (ValueError, "first, last", lambda: linalg.eigh(a, subset_by_index=(1,))),
        (ValueError, "UPLO", lambda: linalg.eigh(a, "X")),
        (ValueError, "mode is 'thin'", lambda: linalg.qr(a, "thin")),
        (ValueError, "on_failure", lambda: linalg.qr(a, on_failure="ignore")),
        (ValueError, "rcond is not a number", lambda: linalg.pinv(a, np.nan)),
        (ValueError, "no option device_memry", lambda: linalg.qr(a, device_memry=1)),
        (ValueError, "has 2 results", lambda: linalg.qr(a, out=a.copy())),
        (ValueError, r"result x has shape \(2, 2\)", lambda: linalg.inv(a, out=np.eye(2))),
        (TypeError, "must be float64", lambda: linalg.inv(a, out=a.astype("f4"))),
        (ValueError, "x overlaps a", lambda: linalg.inv(a, out=a)),
        (ValueError, "set the option overwrite", lambda: linalg.cholesky(a, out=a)),
        (ValueError, "q and r overlap", lambda: linalg.qr(a, out=(a.copy(),) * 2)),
        (ValueError, "no factorization 'eig'", lambda: linalg.dry_run("eig", a)),
    ):
        with pytest.raises(error, match=message):
            action()


def test_results_go_where_they_are_asked_to(rng, on):
    a = hermitian(rng, "random", 10, definite=True)
    v = np.zeros((20, 20))[::2, ::-2]
    w, same = linalg.eigh(a, out=(None, v), **on)
    assert same is v
    np.testing.assert_allclose(v * w @ v.T, a, atol=1e-13)
    copy = a.copy()
    assert linalg.cholesky(copy, overwrite=True, **on) is copy
    np.testing.assert_allclose(copy, np.linalg.cholesky(a), atol=1e-13)


def test_a_reduced_svd_takes_memory_in_proportion_to_the_matrix(rng, on):
    a = normal(rng, (50000, 10), np.float32)
    matrices.check_svd(a, **on)
    report = einfold.last_report()
    assert max(report["peak_device_bytes"], report["peak_host_bytes"]) < 8 * a.nbytes


def test_a_dry_run_needs_only_shapes():
    options = {"devices": "cuda", "device_memory": "75GiB", "host_memory": "100GiB"}
    planned = linalg.dry_run("svd", (8192, 8192), dtype=complex, **options)
    assert 4 * GiB < planned.report["peak_device_bytes"] < 20 * GiB
    assert "svd of complex128 of shape (8192, 8192), on cuda:0" in str(planned)


@pytest.mark.parametrize("name", ["eigvalsh", "eigh"])
@pytest.mark.parametrize(("n", "dtype"), [(32767, "f8"), (32767, "c16"), (40000, "f4")])
def test_lapack_workspaces_are_sized_in_64_bits(name, n, dtype):
    report = linalg.dry_run(name, (n, n), dtype=dtype, devices="cpu", host_memory="100GiB").report
    assert report["methods"] == ["divide and conquer"]
    copies = 2 if name == "eigh" else 1
    assert report["peak_host_bytes"] >= copies * np.dtype(dtype).itemsize * n * n > 2**32


def test_many_small_matrices_stay_on_the_cpu(rng):
    linalg.svd(normal(rng, (300, 16, 16), np.complex128))
    assert einfold.last_report()["devices"] == ["cpu"]


@pytest.mark.slow
@pytest.mark.parametrize("devices", ["cpu", "cuda"])
def test_qr_of_2_to_the_25_rows(rng, devices):
    require_memory(8 * GiB)
    if devices == "cuda":
        require_gpu()
    a = rng.random((2**25, 8), np.float32)
    a[:, 7] = a[:, 6]  # so that it comes to Householder's route
    q, r = linalg.qr(a, devices=devices)
    assert "Householder QR" in methods()
    gram = sum(block.T @ block for block in map(np.float64, np.split(q, 32)))
    np.testing.assert_allclose(gram, np.eye(8), atol=1e-3)
    np.testing.assert_allclose(q[-MiB:] @ r, a[-MiB:], atol=1e-3)


@pytest.mark.parametrize("package", ["torch", "cupy", "jax"])
@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_results_have_the_operands_type_and_device(rng, package, place):
    module = pytest.importorskip(package)
    if place == "cuda":
        require_gpu()
    elif package == "cupy":
        pytest.skip("CuPy has no arrays on the host")
    for shape in ((40, 40), (12, 6, 6)):
        a = normal(rng, shape, np.float32)
        if package == "jax":
            x = module.device_put(a, module.devices(place)[0])
        else:
            x = module.asarray(a, **({"device": place} if package == "torch" else {}))
        results = (*linalg.svd(x), *linalg.qr(x))
        assert all(type(y) is type(x) and y.device == x.device for y in results)
        u, s, vh, q, r = (np.array(y.tolist()) for y in results)
        np.testing.assert_allclose(u * s[..., None, :] @ vh, a, atol=1e-4)
        np.testing.assert_allclose(q @ r, a, atol=1e-4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_least_squares_at_the_ends_of_the_range(rng, on, dtype):
    matrices.check_least_squares_at_any_scale(rng, (70, 20), dtype, **on)
    a = np.full((60, 20), np.finfo(dtype).max / 2, dtype)  # whose singular value overflows
    np.testing.assert_allclose(call("lstsq", a, a[:, 0], **on)[0], 1 / 20, rtol=1e-5)
    a = np.diag([1e-300, 1e-309])
    np.testing.assert_allclose(call("lstsq", a, a.diagonal(), **on)[0], 1, rtol=1e-12)


def test_a_dry_run_takes_all_arguments_of_its_function():
    def cost(*arguments, **keywords):
        return linalg.dry_run(*arguments, devices="cpu", **keywords).report["flops"]

    shape = (90, 40)
    assert cost("qr", shape, "r") == cost("qr", shape, mode="r") < cost("qr", shape, "raw")
    assert cost("svd", shape, hermitian=True, out=None) == cost("svd", shape)
    assert cost("pinv", shape, rtol=0.1) == cost("pinv", shape)
