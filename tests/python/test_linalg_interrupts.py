"""Ctrl-C ends a factorization soon: long routines run in pieces, and LAPACK is watched."""

import json
import signal
import time

import matrices
import numpy as np
import pytest
from matrices import FLOATS, hermitian, normal
from numpy.linalg import LinAlgError
from support import KiB, MiB

import einfold
from einfold import linalg

ORDER = 290


@pytest.fixture
def slow_gpu(monkeypatch):
    """Its model is so slow that routines are cut as far as they can be."""
    monkeypatch.setenv("EINFOLD_SIM_SPEED", "1e-9")
    return {"devices": "sim:1", "device_memory": 512 * MiB}


@pytest.mark.parametrize("dtype", FLOATS)
def test_routines_in_pieces_give_the_same_factors(rng, slow_gpu, dtype):
    a, square = hermitian(rng, "random", ORDER, dtype, True), normal(rng, (ORDER, ORDER), dtype)
    matrices.check_cholesky(a, **slow_gpu)
    matrices.check_cholesky(np.stack([a, a + a]), upper=True, **slow_gpu)
    matrices.check_solve(square, normal(rng, (ORDER, 140), dtype), **slow_gpu)
    matrices.check_inv(square, **slow_gpu)
    for shape in ((ORDER, 200), (150, ORDER), (1100, 130)):
        matrices.check_qr(normal(rng, shape, dtype), **slow_gpu)
    tight = slow_gpu | {"device_memory": a.nbytes * 3 // 2}
    matrices.check_eigh(a, **tight)
    np.testing.assert_allclose(linalg.eigvalsh(a, **tight), np.linalg.eigvalsh(a), atol=1e-4)
    values = np.linalg.svd(square, compute_uv=False)
    tight = slow_gpu | {"device_memory": a.nbytes * 3 // 4}
    np.testing.assert_allclose(linalg.svdvals(square, **tight), values, atol=1e-4 * values[0])


def test_no_long_routine_stays_whole(rng, slow_gpu, tmp_path):
    a = hermitian(rng, "random", ORDER, definite=True)
    tight = {"device_memory": 500 * KiB}
    for name, more in (("cholesky", {}), ("inv", {}), ("qr", {}), ("eigvalsh", tight)):
        getattr(linalg, name)(a, trace=tmp_path / "trace.json", **slow_gpu | more)
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        routines = [event["name"].split()[0] for event in events]
        factors = sum(map(routines.count, ("potrf", "getrf", "geqrf", "chase")))
        assert factors >= 3, name


@pytest.mark.slow
@pytest.mark.parametrize(("devices", "fortran_order"), [("cpu", False), ("sim:1", True)])
def test_a_long_copy_goes_in_pieces(rng, tmp_path, devices, fortran_order):
    n, file = 5900, tmp_path / "a.npy"  # just over 256 MiB
    a = np.lib.format.open_memmap(file, "w+", np.float64, (n, n), fortran_order)
    a[0], a[:, -1] = normal(rng, (2, n))
    np.fill_diagonal(a, rng.uniform(1, 2, n))
    b = normal(rng, n)
    x = linalg.solve_triangular(file, b, devices=devices, threads=1)
    assert matrices.methods() == ["substitution"]
    np.testing.assert_allclose(a @ x, b, atol=1e-10)


@pytest.mark.parametrize("pivot", [3, 170, ORDER])
def test_a_piece_names_the_pivot_of_the_whole(rng, slow_gpu, pivot):
    a = hermitian(rng, "random", ORDER, definite=True)
    a[pivot - 1] = a[:, pivot - 1] = a[-1] = a[:, -1] = 0
    for function in (linalg.cholesky, linalg.inv):
        with pytest.raises(LinAlgError, match=f"pivot {pivot} of"):
            function(a, **slow_gpu)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *zip(("eigh", "svd", "eigvalsh", "svdvals"), FLOATS, strict=True),
        *((name, np.complex128) for name in ("qr", "inv", "cholesky")),
    ],
)
def test_ctrl_c_stops_a_matrix_that_fits_the_cpu(rng, name, dtype):
    """Each would take from 4 s to minutes."""
    n = 5000
    waves = np.lib.stride_tricks.sliding_window_view(normal(rng, 2 * n - 1, dtype), n)
    a = waves.copy() if name == "cholesky" else waves
    if name == "cholesky":
        np.fill_diagonal(a, 2 * n)
    sent = []

    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.7)
            sent.append(time.process_time() + 0.7)
            getattr(linalg, name)(a, devices="cpu", threads=1)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert time.process_time() - sent[0] < 3
    einfold.release_memory()
    matrices.check_svd(normal(rng, (450, 420), dtype), devices="cpu", threads=1)
