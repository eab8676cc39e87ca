"""Systems that need no LU, least squares by QR, determinants, generalized eigh, and eigh_apply."""

import itertools

import matrices
import numpy as np
import pytest
from matrices import FLOATS, KINDS, hermitian, methods, normal, wide
from numpy.linalg import LinAlgError
from support import KiB, budget, require_gpu, run_command, save_all

import einfold
import einfold.numpy as enp
from einfold import linalg

HARD = list(zip(KINDS, FLOATS, strict=True))
ROUTES = ["cpu", "sim:1", "cpu tight", "sim:1 tight", "sim:3 tight", "cuda", "cuda:0,0 tight"]


@pytest.fixture(params=ROUTES)
def route(request):
    """The order, and the options for a type. A tight budget leaves tiles a third of the matrix."""
    devices, *is_tight = request.param.split()
    if devices.startswith("cuda"):
        require_gpu()
    n = 1100 if is_tight and devices.startswith("cuda") else 83

    def options(dtype):
        size = max(n * n * np.dtype(dtype).itemsize // 3, 11 * KiB) * (1 + (devices == "cpu"))
        return budget(devices, size) if is_tight else {"devices": devices}

    return n, options, bool(is_tight)


@pytest.mark.parametrize(("kind", "dtype"), HARD)
def test_positive_definite_systems(rng, route, kind, dtype):
    n, options, is_tight = route
    a = hermitian(rng, kind, n, dtype, definite=True)
    for lower, shape in ((False, n), (True, (n, n + 9))):
        matrices.check_solve_positive(a, normal(rng, shape, dtype), lower, **options(dtype))
        assert (
            methods() == ["streamed Cholesky" if is_tight else "Cholesky"] or "GPUs" in methods()[0]
        )


@pytest.mark.parametrize("dtype", FLOATS)
def test_triangular_systems_in_every_form(rng, route, dtype):
    n, options, _ = route
    a = np.linalg.cholesky(wide(hermitian(rng, "graded", n, dtype, definite=True)))
    a = (a + a.T).astype(dtype)
    forms = itertools.product((False, True), (0, 1, "C"), (False, True))
    for form, order, sides in zip(
        forms, itertools.cycle("CFF"), itertools.cycle([(), (40,), ()] * 2 + [(n,)])
    ):
        b = normal(rng, (n, *sides), dtype)
        matrices.check_solve_triangular(np.array(a, order=order), b, *form, **options(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_least_squares_takes_the_cheapest_method_that_is_safe(rng, route, dtype):
    n, options, is_tight = route
    shape, on = (max(1100, 4 * n), n // 2), options(dtype)
    on |= {name: 8 * size for name, size in on.items() if name != "devices"}
    b = normal(rng, (shape[0], 2), dtype)
    for condition in (50, 1e4):
        matrices.check_least_squares(matrices.with_condition(rng, shape, condition, dtype), b, **on)
        is_normal = condition < 64 and not is_tight
        assert ("refined normal equations" if is_normal else "least squares by QR") in methods()
    a = normal(rng, shape, dtype)
    a[:, 7] = a[:, 3]
    matrices.check_least_squares(a, b, **on)
    assert not {"refined normal equations", "least squares by QR"} & {*methods()}


def test_least_squares_trusts_no_diagonal_for_the_rank(rng):
    """This R has ones on its diagonal, and a singular value of about 2^-70."""
    r = np.eye(70) - np.tri(70, k=-1).T
    for rows in (70, 1100):
        a = np.linalg.qr(normal(rng, (rows, 70)))[0] @ r
        matrices.check_least_squares(a, normal(rng, (rows, 1)))
        assert linalg.lstsq(a, a[:, 0])[2] == 69


@pytest.mark.parametrize("dtype", FLOATS)
def test_determinants(rng, route, dtype):
    n, options, _ = route
    matrices.check_determinants(rng, n, dtype, **options(dtype))


@pytest.mark.parametrize(("kind", "dtype"), HARD)
def test_the_generalized_eigenproblem(rng, route, kind, dtype):
    n, options, is_tight = route
    a = hermitian(rng, kind, n, dtype)
    for of_b, uplo in (("random", "L"), ("graded", "U")):
        b = hermitian(rng, of_b, n, dtype, definite=True)
        matrices.check_generalized_eigh(a, b, uplo, **options(dtype))
        assert ("two-stage eigh" in methods()) == is_tight


@pytest.mark.parametrize(("kind", "dtype"), HARD)
def test_functions_of_a_matrix(rng, route, kind, dtype):
    n, options, is_tight = route
    a = hermitian(rng, kind, n, dtype)
    matrices.check_eigh_apply(a, normal(rng, n, dtype), np.cos, **options(dtype))
    b = normal(rng, (n, n // 2), np.result_type(dtype, np.complex64))
    matrices.check_eigh_apply(a, b, lambda w: np.exp(-1j * w), "U", **options(dtype))
    assert ("eigenvectors applied as factors" in methods()) == is_tight


@pytest.mark.parametrize("device", ["sim:1", "cuda"])
@pytest.mark.parametrize(("kind", "dtype"), HARD[::3])
def test_a_device_with_room_for_one_triangle_chases_twice(rng, device, kind, dtype):
    if device == "cuda":
        require_gpu()
    a = hermitian(rng, kind, 2600 if device == "cuda" else 420, dtype)
    b = normal(rng, (len(a), 3), np.result_type(dtype, np.complex64))
    matrices.check_eigh_apply(a, b, np.cos, devices=device, device_memory=a.nbytes * 5 // 4)
    assert "bulges chased twice" in methods()
    assert einfold.last_report()["bytes_from_device"] < a.nbytes // 2


def test_a_function_costs_about_as_much_as_the_eigenvalues():
    shape, on = (32768, 32768), {"devices": "cuda", "device_memory": "60GiB"}
    applied = linalg.dry_run("eigh_apply", shape, shape[:1], **on).report
    values = linalg.dry_run("eigvalsh", shape, **on).report
    assert values["flops"] < applied["flops"] < 1.05 * values["flops"]
    assert applied["peak_device_bytes"] < 0.7 * 8 * 32768**2


@pytest.mark.parametrize("device", ["cpu", "sim:2", "cuda"])
@pytest.mark.parametrize("dtype", FLOATS[1:3])
def test_batches_broadcast(rng, device, dtype):
    if device == "cuda":
        require_gpu()
    a = np.stack([hermitian(rng, "random", 9, dtype, definite=True) for _ in range(12)])
    b = normal(rng, (2, 1, 9, 3), dtype)
    matrices.check_solve_positive(a, b, False, devices=device)
    matrices.check_solve_triangular(a, b, True, 2, False, devices=device)
    matrices.check_generalized_eigh(a - np.eye(9, dtype=dtype), a[3], "L", devices=device)
    matrices.check_eigh_apply(a, b, lambda w: w / w[-1], devices=device)
    square = normal(rng, (3, 7, 6, 6), dtype)
    np.testing.assert_allclose(linalg.det(square, devices=device), np.linalg.det(square), rtol=1e-3)


def test_empty_operands():
    none, a = np.zeros((0, 0)), np.diag([1.0, 2])
    assert linalg.det(none) == 1
    assert linalg.slogdet(none) == (1, 0)
    assert linalg.det(np.zeros((0, 3, 3))).shape == (0,)
    assert linalg.eigh(none, b=none).eigenvectors.shape == (0, 0)
    assert linalg.solve_triangular(a, np.zeros((2, 0))).shape == (2, 0)
    assert linalg.solve(none, np.zeros(0), assume_a="pos").shape == (0,)
    assert linalg.eigh_apply(none, np.zeros(0), np.exp)[0].shape == (0,)
    assert linalg.eigh_apply(a, np.zeros((2, 0)), np.exp)[1].tolist() == [1, 2]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_extreme_entries_are_scaled(rng, route, dtype):
    n, options, _ = route
    matrices.check_elimination_at_any_scale(rng, n, dtype, **options(dtype))


@pytest.mark.parametrize("device", ["sim:1", "cuda"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_extreme_entries_are_scaled_on_a_gpu(rng, monkeypatch, device, dtype):
    """The small kernels scale for themselves, and larger matrices are checked on loading."""
    if device == "cuda":
        require_gpu()

    def on_device(name, *operands, **keywords):
        with einfold.options(devices=device):
            found = getattr(linalg, name)(*map(enp.asarray, operands), **keywords)
        return tuple(map(np.asarray, found)) if isinstance(found, tuple) else np.asarray(found)

    monkeypatch.setattr(matrices, "call", on_device)
    for n in (5, 24, 130):
        matrices.check_elimination_at_any_scale(rng, n, dtype)


def test_scaling_spares_small_entries_beside_huge_ones():
    d = np.array([1e305, 1, 1e-300])
    np.testing.assert_allclose(linalg.inv(np.diag(d)), np.diag(1 / d), rtol=1e-15)
    np.testing.assert_allclose(linalg.cholesky(np.diag(d)), np.diag(d**0.5), rtol=1e-15)
    np.testing.assert_allclose(linalg.det(np.diag(d)), 1e5, rtol=1e-15)


def test_failures_name_the_operand_and_the_pivot(rng, route):
    n, options, _ = route
    on = options(np.float64)
    good, b = hermitian(rng, "random", n, definite=True), normal(rng, n)
    bad, flawed = good.copy(), good.copy()
    bad[70, 70], flawed[70, 70] = 0, np.nan
    for message, work in {
        "a is not positive definite: pivot 71": lambda: linalg.solve(bad, b, assume_a="pos", **on),
        "a is singular: pivot 71": lambda: linalg.solve_triangular(bad, b, **on),
        "b is not positive definite: pivot 71": lambda: linalg.eigh(good, b=bad, **on),
        "b has an entry that is not": lambda: linalg.eigvalsh(good, b=flawed, **on),
        "a has an entry that is not": lambda: linalg.det(flawed, **on),
        "function is not finite": lambda: linalg.eigh_apply(good, b, lambda w: w * np.inf, **on),
    }.items():
        with pytest.raises(LinAlgError, match=message):
            work()
    three = np.stack([bad, good, flawed])
    for (found, status), expected in (
        (linalg.solve(three, b, assume_a="pos", on_failure="nan", **on), [71, 0, -1]),
        (linalg.solve_triangular(three, b, on_failure="nan", **on), [71, 0, -1]),
        (linalg.eigvalsh(good, b=three, on_failure="nan", **on), [71, 0, -1]),
    ):
        assert status.tolist() == expected
        assert np.isnan(found).all(axis=1).tolist() == [True, False, True]
    (x, _), status = linalg.eigh_apply(
        three, b, lambda w: np.where(w > 0, w, np.nan), on_failure="nan", **on
    )
    assert status.tolist() == [-4, 0, -1]
    np.testing.assert_allclose(x[1], good @ b, atol=1e-12)


def test_a_pencil_that_overflows_is_refused():
    with pytest.raises(LinAlgError, match="b is too near to singular"):
        linalg.eigh(np.ones((2, 2)), b=np.diag([1, 1e-320]))


def test_the_function_is_the_callers_own(rng):
    a, b = hermitian(rng, "random", 300, np.float32), normal(rng, 300, np.float32)
    seen = []
    x, w = linalg.eigh_apply(a, b, lambda w: seen.append(w) or 2)
    np.testing.assert_array_equal(seen, w[None], strict=True)
    np.testing.assert_allclose(x, 2 * b, atol=1e-4)

    x, _ = linalg.eigh_apply(a, b, lambda w: 1j * w)  # the same plan, and another function
    assert x.dtype == np.complex64
    np.testing.assert_allclose(x, 1j * a @ b, atol=1e-4)

    out = np.full_like(b, 7)
    for error, f in (
        (ZeroDivisionError, lambda w: 1 // 0),
        (ValueError, lambda w: w[1:]),
        (TypeError, lambda w: 1j * w),
        (TypeError, "exp"),
    ):
        with pytest.raises(error):
            linalg.eigh_apply(a, b, f, out=(out, None))
    assert (out == 7).all()


def test_bad_arguments():
    a = np.eye(3)
    for message, work in {
        "assume_a is 'sym'": lambda: linalg.solve(a, a, assume_a="sym"),
        "trans is 3": lambda: linalg.solve_triangular(a, a, trans=3),
        "as many columns": lambda: linalg.eigh(a, b=a[:, :2]),
        "needs square": lambda: linalg.slogdet(a[:2]),
        "b needs 3 rows": lambda: linalg.eigh_apply(a, np.ones(2), np.exp),
    }.items():
        with pytest.raises(ValueError, match=message):
            work()


def test_scipys_second_argument_and_einfolds_arrays():
    a, b = np.diag([2.0, 12]), np.diag([1.0, 4])
    assert linalg.eigvalsh(a, b).tolist() == [2, 3]
    assert linalg.dry_run("eigh", (90, 90), (90, 90)).report["methods"][0] == "Cholesky"
    assert float(enp.linalg.det(a)) == 24
    x, _ = linalg.eigh_apply(enp.asarray(a), enp.ones(2), np.square)
    assert np.asarray(x).tolist() == [4, 144]


def test_the_command(rng, tmp_path):
    a, b = hermitian(rng, "random", 60, definite=True), normal(rng, (60, 2))
    s = hermitian(rng, "random", 60, definite=True)
    files = dict(zip("ABS", save_all(tmp_path, [a, b, s]), strict=True))

    def run(line, result=""):
        target = tmp_path / ("o" if result else "o.npy")
        words = [files.get(word, word) for word in line.split()]
        run_command(*words, "-o", target, "--devices", "sim:2", "--device-memory", 24 * KiB)
        return np.load(target / f"{result}.npy" if result else target)

    for found, expected in (
        (run("solve A B --assume pos"), np.linalg.solve(a, b)),
        (run("solve A B --assume upper --trans T"), np.linalg.solve(np.tril(a), b)),
        (run("det A"), np.linalg.det(a)),
        (run("slogdet A", "logabsdet"), np.linalg.slogdet(a)[1]),
        (run("eigh A S", "w"), np.sort(np.linalg.eigvals(np.linalg.solve(s, a)).real)),
        (run("eigh-apply A B --function power:2", "x"), a @ a @ b),
        (run("eigh-apply A B --function pinv:1e-9,0", "x"), np.linalg.solve(a, b)),
        (
            run("eigh-apply A B --function exp:0,-2 --dtype complex128", "x"),
            linalg.eigh_apply(a, b, lambda w: np.exp(-2j * w))[0],
        ),
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-9)
