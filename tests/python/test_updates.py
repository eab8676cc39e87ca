"""`alpha`, `beta` and `einfold.conjugated`."""

import tracemalloc

import numpy as np
import pytest
from support import TINY, assert_same, assert_within_budgets, integers

import einfold
import einfold.numpy as enp


class Store:
    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, box):
        return self.array[box].copy()

    def __setitem__(self, box, values):
        self.array[box] = values


@pytest.fixture(params=[{}, TINY], ids=["cpu", "sim"])
def options(request):
    return request.param


@pytest.fixture
def z(rng):
    return integers(rng, (70, 70)) + 1j * integers(rng, (70, 70))


@pytest.mark.parametrize("kind", ["array", "store", "mapped", "swapped", "einfold"])
def test_out_is_updated(kind, z, options, tmp_path):
    np.save(path := tmp_path / "z.npy", z)
    out = {
        "array": z.copy,
        "store": lambda: Store(z.copy()),
        "mapped": lambda: np.load(path, mmap_mode="r+"),
        "swapped": lambda: z.astype(z.dtype.newbyteorder()),
        "einfold": lambda: enp.array(z),
    }[kind]()
    operand = enp.asarray(z) if kind == "einfold" else z
    assert einfold.einsum("ij,jk", operand, z, out=out, alpha=0.5j, beta=-2, **options) is out
    np.testing.assert_array_equal(np.asarray(out[:, :]), 0.5j * z @ z - 2 * z)


def test_a_plan_takes_new_factors_between_plain_calls(z, options):
    plan, out = einfold.plan("ij,jk", z, z, **options), np.full_like(z, np.nan)
    for alpha, beta, times in ((2, 0, 2), (1, 0, 1), (1, 0, 1), (1, 1, 2), (3, -1, 1), (4, 0, 4)):
        assert_same(plan(z, z, out=out, alpha=alpha, beta=beta), times * z @ z)
    assert_same(plan(z, z, alpha=np.float32(3)), 3 * z @ z)
    assert_same(plan(z, z), z @ z)


def test_every_kind_of_result_is_scaled(z, options, tmp_path):
    with einfold.options(**options):
        assert_same(einfold.tensordot(z, z, 1, alpha=2), 2 * z @ z)
        einfold.contract("ij->ji", z, out=tmp_path / "r.npy", alpha=-1)
        assert_same(np.load(tmp_path / "r.npy"), -z.T)
        packed = einfold.einsum("ik,jk", z, z, packed=True, alpha=2)
        einfold.einsum("ik,jk", z, z, out=packed, beta=1)
        assert_same(packed.dense(), 3 * z @ z.T)
        total = np.array(5, "i4")
        assert einfold.einsum("i,i", [1, 2], [3, 4], out=total, alpha=2, beta=3) == 37
        a = z.copy()
        assert_same(einfold.einsum("ij->ji", a, out=a, beta=1), z + z.T)


def test_bad_factors_are_refused(tmp_path):
    a = np.ones(3)
    for x in (a, enp.asarray(a)):
        for kind, message, keywords in (
            (ValueError, "no `out`", {"beta": 1}),
            (ValueError, "beta must be 0", {"beta": 1, "out": tmp_path / "r.npy"}),
            (TypeError, "must be a number", {"alpha": "2"}),
            (TypeError, "must be a number", {"alpha": a}),
            (ValueError, r"2\^53", {"alpha": 2**53 + 1}),
            (TypeError, "must be real|cannot cast", {"alpha": 1j, "out": np.zeros(3)}),
        ):
            with pytest.raises(kind, match=message):
                einfold.einsum("i", x, **keywords)


def test_any_operand_is_conjugated(z, options, tmp_path):
    sparse = pytest.importorskip("scipy.sparse")
    z = z + z.T + 500 * np.eye(70)
    np.save(path := tmp_path / "z.npy", z)
    packed = einfold.Packed(z[np.tril_indices(70)], z.shape, [(0, 1)])
    kinds = z, path, Store(z), sparse.csr_array(z), einfold.Symmetric(z, [(0, 1)]), packed
    for x in (*kinds, z.tolist(), enp.asarray(z)):
        bar = einfold.conjugated(x)
        assert_same(np.asarray(einfold.einsum("ki,kj", bar, x, **options)), z.conj().T @ z)
        assert_same(np.asarray(einfold.einsum("ij", einfold.conjugated(bar))), z)
        np.testing.assert_allclose(einfold.linalg.solve(bar, z.conj()), np.eye(70), atol=1e-12)
    for x in kinds:
        q, r = einfold.decompose("ij->ix,xj", einfold.conjugated(x))
        np.testing.assert_allclose(q @ r, z.conj(), atol=1e-10)
    assert_same(einfold.plan("ij", einfold.conjugated(z))(einfold.conjugated(z)), z.conj())
    assert_same(np.asarray(enp.asarray(einfold.conjugated(Store(z)))), z.conj())
    with pytest.raises(TypeError, match="`out` is a Conjugated"):
        einfold.einsum("ij", z, out=einfold.conjugated(z))


def test_a_conjugate_is_no_copy(rng):
    z = integers(rng, (300, 300), "c16") * (1 + 2j)
    tracemalloc.start()
    norm = einfold.einsum("ij,ij", einfold.conjugated(z), z, **TINY)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert norm == np.vdot(z, z)
    assert peak < z.nbytes / 8
    assert_within_budgets(TINY)
