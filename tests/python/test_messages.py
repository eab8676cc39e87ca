"""Errors are short, and speak of keywords where the command's speak of flags."""

import numpy as np
import pytest
from support import KiB, assert_same

import einfold
import einfold.numpy as enp
from einfold import linalg

A = np.eye(30)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: enp.linalg.eigvalsh(A, enp.asarray(A[0])), "UPLO is an array"),
        (lambda: linalg.eigh(A, subset_by_index=3), r"subset_by_index is 3, but must be \(first"),
        (lambda: linalg.qr(A, A), r"mode is an array of shape \(30, 30\)"),
        (lambda: linalg.svd(A, A), "full_matrices is an array"),
        (lambda: linalg.pinv(A, A), "rcond is an array"),
        (lambda: einfold.einsum("ij", A, order=A), "order is an array"),
        (lambda: einfold.einsum("ij", A, weights=A), "weights is an array"),
        (lambda: einfold.einsum("ij", A, optimize=A), "step 0 of the path is an array"),
        (lambda: einfold.einsum("ij", A, gamma=2), r"no option gamma\. The commonest are devices,"),
        (lambda: linalg.inv(A, check_finite=False), r"no option check_finite\. The"),
        (lambda: linalg.inv(A, host_memroy=1), r"no option host_memroy\. Did you mean host_memory"),
        (lambda: linalg.inv(A, threads="many"), "^threads is 'many'"),
        (lambda: einfold.einsum("i", [1], strip_exponent=True), 'Use dtype="float64"'),
    ],
)
def test_a_wrong_argument_gets_a_short_answer(call, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        call()
    assert len(str(caught.value)) < 200
    assert "--" not in str(caught.value)


def test_a_refusal_advises_a_keyword_that_can_be_pasted():
    with pytest.raises(einfold.BudgetError, match="does not fit device_memory=1024:") as caught:
        linalg.inv(A, devices="sim:1", device_memory=KiB)
    assert f"Use device_memory={caught.value.needed} or more" in str(caught.value)
    with pytest.raises(einfold.BudgetError, match=r'Use host_memory="\d+MiB" or more'):
        linalg.dry_run("inv", (50000, 50000), devices="cpu", host_memory="1MiB")


def test_a_path_that_looks_like_a_flag_is_left_alone():
    with pytest.raises((ValueError, einfold.SetupError), match=r"runs/--my-run/a--b\.npy"):
        einfold.einsum("i", "runs/--my-run/a--b.npy")


@pytest.mark.parametrize("options", [{}, {"devices": "sim:2", "device_memory": 32 * KiB}])
def test_qualifiers_conjugate_any_operand(rng, tmp_path, options):
    a = rng.integers(-3, 4, (60, 50)) + 1j * rng.integers(-3, 4, (60, 50))
    np.save(path := tmp_path / "a.npy", a)
    store = pytest.importorskip("zarr").create_array({}, data=a, chunks=(16, 16))
    qualifiers = [{"is_conjugate": 1}, {"is_conjugate": 0}]
    for pair in ((path, path), (str(path), enp.asarray(a)), (store, store), (a.tolist(), a)):
        found = einfold.contract("ij,ik", *pair, qualifiers=qualifiers, **options)
        assert_same(np.asarray(found), a.conj().T @ a)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("function", [linalg.svd, linalg.pinv])
def test_a_triangle_that_is_called_hermitian_gets_a_warning(function):
    whole = np.array([[2, 1j], [-1j, 2]])
    function(whole, hermitian=True)
    with pytest.warns(RuntimeWarning, match="both of its triangles are read"):
        function(np.tril(whole), hermitian=True)
