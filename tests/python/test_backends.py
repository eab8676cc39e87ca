"""`backend="einfold"` in opt_einsum, cotengra and quimb."""

import importlib.util

import numpy as np
import pytest
from support import TINY, assert_same, assert_within_budgets, integers

import einfold
import einfold.numpy as enp

RING = "abx,bc,cdx,de,eaz->zx"


@pytest.fixture
def operands(rng):
    return [integers(rng, (12,) * len(term), "c16") for term in RING[:-4].split(",")]


@pytest.fixture(autouse=True)
def _reaches_einfold():
    einfold.einsum("i", [1], devices="cpu")
    with einfold.options(**TINY):
        yield
    assert einfold.last_report()["devices"][0].startswith("sim")
    assert_within_budgets(TINY)


@pytest.mark.parametrize("axes", [0, 1, np.int64(1), (0, -1), ([2, 0], [0, 2]), ((), ())])
def test_tensordot_and_transpose_are_numpys(axes, rng):
    a, b = integers(rng, (3, 4, 5)), integers(rng, (5, 2, 3))
    assert_same(einfold.tensordot(a, b, axes), np.tensordot(a, b, axes))
    assert_same(einfold.transpose(a), a.T)
    assert_same(einfold.transpose(a, (1, -1, 0)), a.transpose(1, 2, 0))
    for bad in (2, 4, -1, ([0, 0], [2, 2]), ([0], [1]), ([0], [])):
        with pytest.raises(ValueError, match="axes"):
            einfold.tensordot(a, b, bad)


def test_opt_einsum(operands):
    opt_einsum = pytest.importorskip("opt_einsum")
    expected = np.einsum(RING, *operands, optimize=True)
    assert_same(opt_einsum.contract(RING, *operands, backend="einfold"), expected)
    out = np.empty_like(expected)
    expression = opt_einsum.contract_expression(RING, *(x.shape for x in operands))
    expression(*operands, out=out, backend="einfold")
    assert_same(out, expected)


def test_cotengra_with_slices_and_exponents(operands):
    cotengra = pytest.importorskip("cotengra")
    expected = np.einsum(RING, *operands, optimize=True)
    assert_same(cotengra.einsum(RING, *operands, backend="einfold"), expected)
    for unary, term in (("ab->ab", 1), ("ab->ba", 1), ("aab->b", 0)):
        found = cotengra.einsum(unary, operands[term], backend="einfold")
        assert_same(found, np.einsum(unary, operands[term]))
    tree = cotengra.einsum_tree(RING, *(x.shape for x in operands), optimize="greedy")
    tree.remove_ind_(tree.output[0])
    assert_same(tree.contract(operands, backend="einfold"), expected)
    mantissa, exponent = tree.contract(operands, backend="einfold", strip_exponent=True)
    np.testing.assert_allclose(mantissa * 10**exponent, expected, rtol=1e-12, atol=1e-9)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("quimb"), reason="needs quimb")
def test_quimb():
    tensor = importlib.import_module("quimb.tensor")
    network = tensor.TN2D_rand(3, 3, 3, seed=0, dtype="complex128")
    expected = network.contract(optimize="greedy")
    assert network.contract(backend="einfold", optimize="greedy") == pytest.approx(expected)
    found = network.contract(backend="einfold", optimize=einfold.Optimizer())
    assert found == pytest.approx(expected)
    mantissa, exponent = network.contract(backend="einfold", optimize="greedy", strip_exponent=True)
    assert mantissa * 10**exponent == pytest.approx(expected)
    state = tensor.MPS_rand_state(6, 4, seed=0)
    with tensor.contract_backend("einfold"):
        assert state.H @ state == pytest.approx(1)
        assert np.linalg.norm(state.to_dense()) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("quimb"), reason="needs quimb")
def test_quimb_works_on_einfolds_arrays(rng):
    tensor = importlib.import_module("quimb.tensor")
    theirs = tensor.MPS_rand_state(5, 4, seed=0, dtype="complex128")
    ours, gate = theirs.copy(), rng.normal(size=(4, 4))
    ours.apply_to_arrays(enp.asarray)
    for state in (theirs, ours):
        state.gate_split_(gate, (1, 2), max_bond=3)
        state.canonicalize_(3)
        state.compress(max_bond=2)
    assert {type(site.data) for site in ours} == {enp.ndarray}
    np.testing.assert_allclose(np.asarray(ours.to_dense()), theirs.to_dense(), atol=1e-12)
    assert complex(ours.norm()) == pytest.approx(theirs.norm())
