"""The GPUs' own kernels for small matrices, and the short ways that brief calls take."""

import matrices
import numpy as np
import pytest
from matrices import FLOATS, KINDS, adjoint, call, general, hermitian, methods, normal
from support import require_gpu

import einfold
from einfold import linalg

LinAlgError = np.linalg.LinAlgError


@pytest.fixture(params=["sim:1", "cuda"])
def on(request):
    if request.param == "cuda":
        require_gpu()
    return {"devices": request.param}


def check_all(rng, n, count, dtype, on):
    """Each kind of matrix has other numbers of sweeps and other pivots than its neighbours."""

    def batch(make, kinds=KINDS):
        distinct = np.stack([make(kind) for kind in kinds])
        return distinct[rng.integers(0, len(kinds), count) if count > 4 else slice(-count, None)]

    matrices.check_eigh(batch(lambda kind: hermitian(rng, kind, n, dtype)), **on)
    definite = batch(lambda kind: hermitian(rng, kind, n, dtype, definite=True))
    matrices.check_cholesky(definite, upper=n % 2 == 1, **on)
    regular = batch(lambda _: normal(rng, (n, n), dtype))
    matrices.check_inv(regular, **on)
    matrices.check_solve(regular, normal(rng, (n, 3), dtype), **on)
    for shape, full in (((n, n), False), ((n + 3, n), True), ((n // 2 + 1, n + 1), n % 2 == 1)):
        a = batch(lambda kind, shape=shape: general(rng, kind, shape, dtype))
        matrices.check_qr(a, "complete" if full else "reduced", **on)
        matrices.check_svd(a, full, **on)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_least_orders(rng, on, dtype):
    for n in (1, 2, 3, 8, 13):
        check_all(rng, n, 4, dtype, on)
        assert methods() == ["Jacobi SVD"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("n", "count"),
    [
        (2, 5001),
        (5, 9001),
        (16, 1),
        (16, 3001),
        (31, 2),
        (33, 301),
        (64, 3),
        (90, 9),
        (128, 1),
        (150, 8),
        (200, 4),
    ],
)
def test_every_size_of_team_on_a_gpu(rng, n, count, dtype):
    require_gpu()
    check_all(rng, n, count, dtype, {"devices": "cuda"})


def test_many_svds_too_large_for_the_chip(rng, on):
    shape = (190, 180) if on["devices"] == "cuda" else (40, 33)
    matrices.check_svd(np.stack([general(rng, kind, shape) for kind in KINDS * 6]), True, **on)
    assert methods() == ["Jacobi SVD"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_matrices_with_exact_structure(rng, on, dtype):
    n = 12
    tiny = np.finfo(dtype).tiny
    columns = np.geomspace(1, np.sqrt(tiny), n)
    special = [
        *(np.zeros((n, n)), np.ones((n, n)), np.eye(n), np.eye(n, k=1), np.eye(n)[::-1]),
        *(np.tri(n), np.outer(range(n), range(n)), np.diag(columns)),
        *(normal(rng, (n, n)) * columns, columns[:, None] * normal(rng, (n, n))),
    ]
    a = np.stack(special).astype(dtype)
    matrices.check_svd(a, **on)
    matrices.check_qr(a, **on)
    matrices.check_eigh(a + adjoint(a), **on)
    np.testing.assert_array_equal(linalg.svdvals(a[7], **on), columns.astype(a.real.dtype))
    twice = normal(rng, (n, n), dtype)
    twice[7] = twice[2]
    with pytest.raises(LinAlgError, match=f"is singular: pivot {n} of {n}"):
        linalg.inv(twice, **on)


def test_a_members_result_does_not_depend_on_its_neighbours(rng, on):
    easy, hard = (hermitian(rng, kind, 6) for kind in ("clustered", "graded"))
    for function in (linalg.eigh, linalg.svd):
        alone = function(np.stack([easy] * 4), **on)
        among = function(np.stack([easy, hard, hard, hard]), **on)
        for first, second in zip(alone, among, strict=True):
            np.testing.assert_array_equal(first[0], second[0])


def test_one_failure_among_very_many_is_found(on):
    a = np.tile(np.eye(2), (20000, 1, 1))
    matrices.check_cholesky(a, **on)
    a[12345, 1, 1] = -1
    with pytest.raises(LinAlgError, match=r"member \(12345,\) is not positive definite: pivot 2"):
        linalg.cholesky(a, **on)


def on_gpu(a):
    require_gpu()
    return pytest.importorskip("torch").asarray(a, device="cuda")


@pytest.mark.parametrize(("n", "count"), [(9, 5), (300, 1), (300, 5), (2100, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_operands_on_a_gpu_are_checked_as_they_are_loaded(rng, n, count, dtype):
    require_gpu()
    a, b = normal(rng, (count, n, n), dtype), normal(rng, (count, n, 2), dtype)
    for rows in (on_gpu(a), on_gpu(a.swapaxes(1, 2).copy()).mT):
        for x, sides in ((linalg.solve(rows, on_gpu(b)), b), (linalg.inv(rows), np.eye(n))):
            x = x.cpu().numpy()
            matrices.assert_small(a @ x - sides, matrices._norm(a) * matrices._norm(x), a)
    a = a + adjoint(a) + 9 * n**0.5 * np.eye(n, dtype=dtype)
    lower = linalg.cholesky(on_gpu(np.where(np.tri(n, dtype=bool), a, np.nan))).cpu().numpy()
    matrices.assert_small(lower @ adjoint(lower) - a, matrices._norm(a), a)

    b[-1, n // 2, 1] = np.inf
    with pytest.raises(LinAlgError, match=rf"b of batch member \({count - 1},\) has an entry"):
        linalg.solve(on_gpu(a), on_gpu(b))
    a[-1, n - 1, 1] = np.nan
    for function in (linalg.cholesky, linalg.inv):
        with pytest.raises(LinAlgError, match=rf"a of batch member \({count - 1},\) has an entry"):
            function(on_gpu(a))
        result, status = function(on_gpu(a), on_failure="nan")
        assert status.tolist() == [0] * (count - 1) + [-1]
        assert result[-1].isnan().all()
        assert result[:-1].isfinite().all()


@pytest.mark.parametrize(("dtype", "size"), [("f8", 1), ("c16", 1e-300), ("f4", 1e35)])
def test_a_brief_qr_on_a_gpu_is_screened_afterwards(rng, dtype, size):
    for shape in ((200, 170), (2000, 70)):
        a = normal(rng, shape, dtype) * size
        q, r = (x.cpu().numpy() for x in linalg.qr(on_gpu(a)))
        matrices.assert_orthonormal(q)
        matrices.assert_small(matrices.wide(q) @ r - a, matrices._norm(a), a)
        a[5, 5] = np.inf
        with pytest.raises(LinAlgError, match="not finite"):
            linalg.qr(on_gpu(a))


@pytest.mark.parametrize("devices", ["cpu", "sim:1", "cuda"])
def test_a_repeated_call_takes_its_own_data_and_arguments(rng, devices):
    if devices == "cuda":
        require_gpu()
    with einfold.options(devices=devices):
        for n in (5, 40):
            for _ in range(3):
                a = hermitian(rng, "random", n, definite=True)
                for upper in (False, True):
                    matrices.check_cholesky(a, upper=upper)
                matrices.check_svd(a[:, 1:], True)
                matrices.check_svd(a[:, 1:], False)
                assert einfold.last_report()["seconds"] > 0
                w = call("eigvalsh", a, subset_by_index=[1, 2])
                np.testing.assert_allclose(w, np.linalg.eigvalsh(a)[1:3])
                assert linalg.lstsq(a, a[0])[2] == n
            with pytest.raises(LinAlgError, match="pivot 1 of"):
                linalg.cholesky(-a)
            einfold.release_memory()
            matrices.check_cholesky(a)
    linalg.cholesky(a, devices="sim:2")
    assert einfold.last_report()["devices"][0] == "sim:0"
