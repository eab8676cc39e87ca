"""The GPUs' SVDs past one multiprocessor: by block Jacobi, and by deflation."""

from concurrent.futures import ThreadPoolExecutor

import matrices
import numpy as np
import pytest
from matrices import FLOATS, KINDS, adjoint, call, general, methods, normal
from support import MiB, require_gpu

import einfold
from einfold import linalg

JACOBI, DEFLATED = "block Jacobi SVD", "deflated SVD"


def cases(simulated, real):
    return [("sim:1", each) for each in simulated] + [("cuda", each) for each in real]


def on(devices):
    if devices == "cuda":
        require_gpu()
    return {"devices": devices}


def fitted(shape, devices, dtype):
    """A simulated GPU's shared memory holds shorter columns of the widest type."""
    is_cut = devices != "cuda" and dtype == np.complex128
    return tuple(2 * n // 3 if is_cut else n for n in shape)


def hard_matrices(rng, shape, dtype):
    limits = np.finfo(dtype)
    rows, columns = (rng.permutation(np.geomspace(1, limits.eps**0.5, n)) for n in shape)
    yield from (general(rng, kind, shape, dtype) for kind in KINDS)
    for a in (
        rows[:, None] * normal(rng, shape, dtype) * columns,  # as two sites of an MPS
        normal(rng, shape, dtype) * np.geomspace(limits.tiny, 1, shape[1]),
        normal(rng, shape, dtype) * (limits.max / 1e5),
        normal(rng, shape, dtype) * (limits.tiny * 1e5),
        *(np.zeros(shape), np.ones(shape), np.eye(*shape, k=1), np.tri(*shape)),
    ):
        yield a.astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("devices", "shape"),
    [
        *cases([(47, 47), (48, 61)], [(81, 81), (140, 129), (257, 300), (530, 515)]),
        pytest.param("cuda", (1000, 1000), marks=pytest.mark.slow),
    ],
)
def test_block_jacobi_takes_any_matrix(rng, devices, shape, dtype):
    where = on(devices)
    for a in hard_matrices(rng, fitted(shape, devices, dtype), dtype):
        matrices.check_svd(a, **where)
        assert JACOBI in methods()
        assert set(methods()) <= {JACOBI, DEFLATED}


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(
    ("devices", "shape"), cases([(4, 50, 45), (2, 200, 45)], [(5, 260, 260), (50, 310, 300)])
)
def test_block_jacobi_takes_batches(rng, devices, shape, dtype):
    """The largest has more blocks of threads than a GPU runs at once."""
    where = on(devices)
    member = fitted(shape[1:], devices, dtype)
    a = np.stack([general(rng, kind, member, dtype) for kind in KINDS])[np.arange(shape[0]) % 4]
    matrices.check_svd(a, True, **where)
    assert JACOBI in methods()
    values = call("svdvals", a, **where)
    limit = 30 * shape[-1] * np.finfo(dtype).eps
    np.testing.assert_allclose(values, np.linalg.svd(a, compute_uv=False), rtol=0, atol=limit)

    a[1, 3, 4] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match=r"member \(1,\) has an entry that is not fin"):
        linalg.svd(a, **where)
    found, status = linalg.svdvals(a, on_failure="nan", **where)
    assert status.tolist() == [0, -1] + [0] * (len(a) - 2)
    np.testing.assert_allclose(found[0], values[0], rtol=0, atol=limit)


def test_a_small_budget_on_a_gpu_keeps_to_one_multiprocessor(rng):
    matrices.check_svd(normal(rng, (110, 100)), device_memory=2 * MiB, **on("cuda"))
    assert methods() == ["Jacobi SVD"]


def test_rotations_that_do_not_end_are_an_error(rng, monkeypatch):
    a = normal(rng, (45, 45))
    linalg.svd(a, devices="sim:1")
    monkeypatch.setenv("EINFOLD_SIM_FAIL", "svd:1")
    with pytest.raises(np.linalg.LinAlgError, match="fail to converge"):
        linalg.svd(a, devices="sim:1")


def test_block_jacobi_ends_while_the_gpu_is_shared(rng):
    require_gpu()
    a = general(rng, "graded", (900, 900), np.complex128)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: linalg.svd(a, devices="cuda"), range(8)))
    for u, s, vh in results:
        matrices.assert_small(u * s @ vh - a, matrices._norm(a), a)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("devices", "n"), cases([320], [450, 1100]))
def test_deflation_keeps_small_singular_values(rng, devices, n, dtype):
    where = on(devices)
    epsilon = np.finfo(dtype).eps
    values = np.r_[np.ones(n // 2), np.linspace(0.9, 0.2, n // 2 - 20), np.zeros(20)]
    values[-20:-4] = np.geomspace(0.1, epsilon, 16)
    left, right = (np.linalg.qr(normal(rng, (rows, n), dtype))[0] for rows in (n + 9, n))
    a = (matrices.wide(left) * values @ adjoint(right)).astype(dtype)
    matrices.check_svd(a, **where)
    assert methods()[-1] == DEFLATED
    # Those of A^H A would be off by the root of epsilon.
    found = call("svdvals", a, **where)
    np.testing.assert_allclose(found[-20:], values[-20:], rtol=0, atol=16 * epsilon)


def test_each_member_is_deflated_only_if_it_suits(rng):
    a = np.stack([general(rng, kind, (320, 320), np.float32) for kind in ("random", "deficient")])
    matrices.check_svd(a[1], devices="sim:1")
    assert not any(method.startswith(DEFLATED) for method in methods())
    matrices.check_svd(a, devices="sim:1")
    assert DEFLATED in methods()


def test_a_deflated_svd_that_fails_is_replaced(rng, monkeypatch):
    a = normal(rng, (320, 320), np.float32)
    linalg.svd(a[:2], devices="sim:1")
    monkeypatch.setenv("EINFOLD_SIM_FAIL", "svd:1")
    matrices.check_svd(a, devices="sim:1")
    assert methods()[-2:] == [f"{DEFLATED}, rejected", "polar SVD"]


@pytest.mark.parametrize(("devices", "bond"), cases([15], [17, 64, 200]))
def test_a_gate_is_truncated_as_by_numpy(rng, devices, bond):
    left, right = (normal(rng, (n, 2, bond), np.complex128) for n in (bond + 1, bond))
    gate = normal(rng, (2, 2, 2, 2), np.complex128)
    u, s, v = einfold.contract_decompose(
        "lpk,kqr,PQpq->lPx,xQr", left, right, gate, max_extent=bond, **on(devices)
    )
    pair = np.einsum("lpk,kqr,PQpq->lPQr", left, right, gate, optimize=True).reshape(-1, 2 * bond)
    x, y, z = np.linalg.svd(pair)
    np.testing.assert_allclose(
        (u * s).reshape(-1, bond) @ v.reshape(bond, -1),
        x[:, :bond] * y[:bond] @ z[:bond],
        atol=1e-11 * y[0],
    )
