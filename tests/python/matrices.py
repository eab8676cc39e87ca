"""Matrices for the tests of einfold.linalg, and checks of their factors to 30 n epsilon."""

import numpy as np
from support import assert_within_budgets, budget

import einfold
from einfold import linalg

FLOATS = [np.float32, np.float64, np.complex64, np.complex128]
KINDS = ("random", "graded", "clustered", "deficient")


def normal(rng, shape, dtype=np.float64):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def spectrum(rng, kind, count, dtype):
    if kind == "graded":
        return np.geomspace(1, np.finfo(dtype).eps, count)
    if kind == "clustered":
        return rng.choice([1.0, 2.0], count) + np.finfo(dtype).eps * rng.integers(0, 4, count)
    values = rng.uniform(0.1, 1, count)
    return values * (np.arange(count) < count // 3) if kind == "deficient" else values


def _orthonormal(rng, rows, columns, dtype):
    if columns > 1000:  # a shuffled Hartley or Fourier transform, since a QR would take seconds
        waves = np.fft.fft(np.eye(rows)[:, rng.permutation(rows)[:columns]], axis=0, norm="ortho")
        waves = waves[rng.permutation(rows)] * rng.choice([-1, 1], (rows, 1))
        return waves if np.dtype(dtype).kind == "c" else waves.real - waves.imag
    return np.linalg.qr(normal(rng, (rows, columns), np.result_type(dtype, np.float64)))[0]


def general(rng, kind, shape, dtype=np.float64):
    k = min(shape)
    left, right = (_orthonormal(rng, rows, k, dtype) for rows in shape)
    return (left * spectrum(rng, kind, k, dtype) @ adjoint(right)).astype(dtype)


def hermitian(rng, kind, n, dtype=np.float64, definite=False):
    q = _orthonormal(rng, n, n, dtype)
    values = spectrum(rng, kind, n, dtype)
    values = values + 4 * n * np.finfo(dtype).eps if definite else values * rng.choice([-1, 1], n)
    a = q * values @ adjoint(q)
    return ((a + adjoint(a)) / 2).astype(dtype)


def half_of(a, devices):
    """Options that leave each device half the matrix."""
    return budget(devices, a.nbytes // 2)


def methods():
    return einfold.last_report()["methods"]


def wide(a):
    return np.asarray(a).astype(np.result_type(a.dtype, np.float64))


def _norm(a):
    return np.abs(a).sum(axis=-2).max(axis=-1, initial=0)


def assert_small(error, scale, like):
    limit = 30 * max(*like.shape[-2:], 1) * np.finfo(like.dtype).eps * scale
    assert np.all(_norm(error) <= limit), (_norm(error), limit)


def assert_orthonormal(q):
    assert_small(adjoint(wide(q)) @ wide(q) - np.eye(q.shape[-1]), 1, q)


def call(name, *operands, **keywords):
    """Also checks that the operands stay as they are, and that the dry run's memory holds."""
    before = [x.copy() for x in operands]
    planned = linalg.dry_run(name, *operands, **keywords).report
    result = getattr(linalg, name)(*operands, **keywords)
    assert_within_budgets(keywords)
    for key in ("peak_device_bytes", "peak_host_bytes", "scratch_bytes"):
        assert einfold.last_report()[key] <= planned[key]
    for x, old in zip(operands, before, strict=True):
        np.testing.assert_array_equal(x, old)
    return result


def check_cholesky(a, **keywords):
    factor = call("cholesky", a, **keywords)
    lower = adjoint(factor) if keywords.get("upper") else factor
    assert factor.dtype == a.dtype
    assert not np.triu(lower, 1).any()
    assert_small(wide(lower) @ adjoint(wide(lower)) - a, _norm(a), a)


def check_solve(a, b, **keywords):
    x = call("solve", a, b, **keywords)
    assert (x.dtype, x.shape) == (a.dtype, np.linalg.solve(a, b).shape)
    assert_solves(a, x, b)


def check_least_squares_at_any_scale(rng, shape, dtype, **keywords):
    """Powers of two change nothing but exponents, even where a product of them would overflow."""
    a, b = normal(rng, shape, dtype), normal(rng, (shape[0], 2), dtype)
    x, residuals, _, s = np.linalg.lstsq(wide(a), wide(b))
    limits = np.finfo(dtype)
    close = {"rtol": 0, "atol": 300 * max(shape) * limits.eps}
    huge, tiny, mild = (2.0**n for n in (limits.maxexp - 7, limits.minexp + 7, limits.maxexp // 4))
    for of_a, of_b in ((huge, huge), (tiny, tiny), (1, huge), (mild, 1 / mild)):
        found = call("lstsq", a * of_a, b * of_b, **keywords)
        assert found[2] == min(shape)
        np.testing.assert_allclose(wide(found[0]) * (of_a / of_b), x, **close)
        np.testing.assert_allclose(wide(found[3]) / of_a, s, **close)
    np.testing.assert_allclose(wide(found[1]) / of_b**2, residuals, rtol=close["atol"])
    inverse = call("pinv", a * tiny, **keywords)
    np.testing.assert_allclose(wide(inverse) * tiny, np.linalg.pinv(wide(a)), **close)


def check_least_squares(a, b, **keywords):
    """The error of a fit grows as the square of the condition number, and that of a x does not."""
    x, residuals, rank, s = call("lstsq", a, b, **keywords)
    rcond = 8 * np.finfo(a.dtype).eps if a.real.dtype == np.float32 else None
    fit, squares, expected_rank, values = np.linalg.lstsq(wide(a), wide(b), rcond)
    assert (x.dtype, s.dtype, rank) == (a.dtype, a.real.dtype, expected_rank)
    condition = values[0] / values[rank - 1]
    assert_small((s - values)[None], values[0], a)
    assert_small(wide(a) @ (x - fit), condition * _norm(b), a)
    assert_small((x - fit) / condition, _norm(fit), a)
    assert_small((residuals - squares)[None], condition * _norm(b) ** 2, a)


def with_condition(rng, shape, condition, dtype):
    left, right = (_orthonormal(rng, rows, shape[1], dtype) for rows in shape)
    return (left * np.geomspace(1, 1 / condition, shape[1]) @ right).astype(dtype)


def check_inv(a, **keywords):
    x = call("inv", a, **keywords)
    assert_small(wide(a) @ x - np.eye(a.shape[-1]), _norm(a) * _norm(x), a)


def check_qr(a, mode="reduced", **keywords):
    q, r = call("qr", a, mode=mode, **keywords)
    m, n = a.shape[-2:]
    assert q.shape[-1] == r.shape[-2] == (m if mode == "complete" else min(m, n))
    assert q.dtype == r.dtype == a.dtype
    assert not np.tril(r, -1).any()
    assert_orthonormal(q)
    assert_small(wide(q) @ r - a, _norm(a), a)


def check_eigh(a, **keywords):
    w, v = call("eigh", a, **keywords)
    assert (w.dtype, v.dtype) == (a.real.dtype, a.dtype)
    assert np.all(np.diff(w) >= 0)
    assert_orthonormal(v)
    assert_small(wide(a) @ v - wide(v) * w[..., None, :], _norm(a), a)


def check_svd(a, full_matrices=False, **keywords):
    u, s, vh = call("svd", a, full_matrices=full_matrices, **keywords)
    m, n = a.shape[-2:]
    k = min(m, n)
    assert (u.shape[-1], vh.shape[-2]) == ((m, n) if full_matrices else (k, k))
    assert (u.dtype, s.dtype, vh.dtype) == (a.dtype, a.real.dtype, a.dtype)
    assert np.all(np.diff(s) <= 0)
    assert np.all(s >= 0)
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))
    assert_small(wide(u[..., :k]) * s[..., None, :] @ vh[..., :k, :] - a, _norm(a), a)


def check_svd_range(a, first, last, **keywords):
    keywords["subset_by_index"] = (first, last)
    u, s, vh = call("svd", a, **keywords)
    expected = np.linalg.svdvals(wide(a))[..., first : last + 1]
    assert (u.shape[-1], s.shape, vh.shape[-2]) == (last - first + 1, expected.shape, u.shape[-1])
    assert_orthonormal(u)
    assert_orthonormal(adjoint(vh))
    assert_small(wide(a) @ adjoint(vh) - wide(u) * s[..., None, :], _norm(a), a)
    assert_small(adjoint(wide(a)) @ u - adjoint(wide(vh)) * s[..., None, :], _norm(a), a)
    for found in (s, call("svdvals", a, **keywords)):
        assert_small((found - expected)[..., None, :], _norm(a), a)


def one_triangle(a, lower, diagonal=True):
    """With NaN in what is not to be read."""
    kept = np.tri(a.shape[-1], k=0 if diagonal else -1, dtype=bool)
    half = a.copy("K")
    half[..., ~(kept if lower else kept.T)] = np.nan
    return half


def assert_solves(a, x, b):
    assert x.dtype == a.dtype
    x, b = (x[..., None], b[..., None]) if b.ndim == 1 else (x, b)
    assert_small(wide(a) @ x - b, _norm(a) * _norm(x), a)


def check_solve_positive(a, b, lower, **keywords):
    x = call("solve", one_triangle(a, lower), b, assume_a="pos", lower=lower, **keywords)
    assert_solves(a, x, b)


def check_solve_triangular(a, b, lower, trans, unit_diagonal, **keywords):
    half = one_triangle(a, lower, not unit_diagonal)
    form = {"lower": lower, "trans": trans, "unit_diagonal": unit_diagonal}
    x = call("solve_triangular", half, b, **form, **keywords)
    t = np.nan_to_num(half) + unit_diagonal * np.eye(a.shape[-1], dtype=a.dtype)
    assert_solves({0: t, 1: t.swapaxes(-1, -2)}.get(trans, adjoint(t)), x, b)


def check_determinants(rng, n, dtype, **keywords):
    close = {"rtol": 0, "atol": 300 * n * np.finfo(dtype).eps}
    a = general(rng, "random", (n, n), dtype)
    sign, logarithm = np.linalg.slogdet(wide(a))
    # NumPy's own sum of n large logarithms would be the larger error.
    for each, expected in (
        (a, (sign, logarithm)),
        (a[[1, 0, *range(2, n)]] * 1e20, (-sign, logarithm + n * np.log(1e20))),
    ):
        found = call("slogdet", each, **keywords)
        assert (found[0].dtype, found[1].dtype) == (a.dtype, a.real.dtype)
        np.testing.assert_allclose(found, expected, **close)
    # The product of the first pivots overflows, and the determinant does not.
    sizes = np.repeat([2.0**40, 1, 2.0**-40], [n // 2, n % 2, n // 2])
    exchange = np.eye(n)[rng.permutation(n)]
    found = call("det", (exchange * sizes).astype(dtype), **keywords)
    assert found == np.linalg.det(exchange)
    a[:, n // 2] = 0
    assert call("det", a, **keywords) == 0
    assert tuple(call("slogdet", a, **keywords)) == (0, -np.inf)


def check_generalized_eigh(a, b, uplo, **keywords):
    """Its errors grow with the inverse of b."""
    of_a, of_b = (one_triangle(each, uplo == "L") for each in (a, b))
    operands = [of_a, of_b] if uplo == "L" else [of_a]
    keywords |= {} if uplo == "L" else {"b": of_b, "UPLO": uplo}
    n, inverse = a.shape[-1], _norm(np.linalg.inv(wide(b)))
    some = {"subset_by_index": (n // 3, n // 2)}
    every, part = (call("eigh", *operands, **keywords, **each) for each in ({}, some))
    for w, v in (every, part):
        assert (w.dtype, v.dtype) == (a.real.dtype, a.dtype)
        assert np.all(np.diff(w) >= 0)
        one = np.eye(w.shape[-1])
        assert_small(adjoint(wide(v)) @ b @ v - one, _norm(b) * inverse, a)
        assert_small(adjoint(wide(v)) @ a @ v - w[..., None] * one, _norm(a) * inverse, a)
    for found in (part[0], call("eigvalsh", *operands, **keywords, **some)):
        error = found - every[0][..., n // 3 : n // 2 + 1]
        assert_small(error[..., None, :], _norm(a) * inverse, a)


def check_eigh_apply(a, b, f, uplo="L", **keywords):
    """For a function whose slope and size are at most about 1."""
    x, w = call("eigh_apply", one_triangle(a, uplo == "L"), b, f=f, UPLO=uplo, **keywords)
    assert (x.dtype, w.dtype) == (b.dtype, a.real.dtype)
    values, v = np.linalg.eigh(wide(a))
    x, b = (x[..., None], b[..., None]) if b.ndim == 1 else (x, b)
    assert_small((w - values)[..., None, :], _norm(a), a)
    weights = np.apply_along_axis(f, -1, values)[..., None]
    assert_small(x - v @ (weights * (adjoint(v) @ b)), _norm(b), a)


def check_elimination_at_any_scale(rng, n, dtype, **keywords):
    """Small integers stay exact among the subnormal numbers."""
    limits = np.finfo(dtype)
    close = {"rtol": 0, "atol": 30 * n * limits.eps}
    half = np.tril(np.round(normal(rng, (n, n), dtype)), -1)
    a = half + adjoint(half) + 2 ** int(np.log2(8 * n)) * np.eye(n, dtype=dtype)
    b = np.round(normal(rng, (n, 2), dtype) * a[0, 0].real / 8)
    x, factor = np.linalg.solve(wide(a), b), np.linalg.cholesky(wide(a))
    top = limits.maxexp - 2 - int(np.log2(8 * n)) // 2 * 2
    for exponent in (top, limits.minexp - limits.nmant // 2 * 2):
        root = 2.0 ** (exponent // 2)
        of_a, of_b = a * root * root, b * root * root
        np.testing.assert_allclose(call("solve", of_a, of_b, **keywords), x, **close)
        found = call("solve", of_a, of_b, assume_a="pos", **keywords)
        np.testing.assert_allclose(found, x, **close)
        np.testing.assert_allclose(wide(call("cholesky", of_a, **keywords)) / root, factor, **close)
        expected = np.linalg.slogdet(wide(a))[1] + n * exponent * np.log(2)
        found = call("slogdet", of_a, **keywords)[1]
        np.testing.assert_allclose(found, expected, rtol=30 * limits.eps)
        found = call("eigvalsh", of_a, of_a, **keywords)
        np.testing.assert_allclose(found, np.ones(n), **close)
    tiny = 2.0**limits.minexp / 2
    found = call("inv", a * tiny, **keywords)
    np.testing.assert_allclose(wide(found) * tiny, np.linalg.inv(wide(a)), **close)
