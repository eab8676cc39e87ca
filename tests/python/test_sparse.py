"""Sparse operands in memory: every format, every engine, and the budgets."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from random_jobs import pick, random_job
from support import (
    TINY,
    TRANSFORM,
    KiB,
    MiB,
    assert_same,
    assert_within_budgets,
    budget,
    environment,
    integers,
    require_gpu,
    transform_operands,
    transformed,
)

import einfold
import einfold.numpy as enp
from einfold import linalg
from ranks import run_on_ranks

pytest.importorskip("scipy", minversion="1.15")
sp = pytest.importorskip("scipy.sparse")

FORMATS = ["coo", "csr", "csc", "bsr", "dia", "lil", "dok"]


def thinned(rng, array, density=0.1):
    return np.where(rng.random(array.shape) < density, array, 0).astype(array.dtype)


def scrambled(rng, dense):
    """In no order, with duplicates that cancel or repeat, and in any type, even one SciPy lacks."""
    coords = np.argwhere(dense)
    values = dense[tuple(coords.T)]
    more = np.array([rng.integers(0, max(n, 1), min(dense.size, 9)) for n in dense.shape]).T
    ones = dense[tuple(more.T)] if dense.dtype == bool else np.ones(len(more), dense.dtype)
    values = np.concatenate([values, ones, ones if dense.dtype == bool else -ones])
    order = rng.permutation(len(values))
    coords = np.concatenate([coords, more, more])[order].astype(pick(rng, ["i4", "i8"]))
    array = sp.coo_array((np.ones(len(values)), tuple(coords.T)), shape=dense.shape)
    array.data = values[order]
    return array


@pytest.mark.parametrize("devices", ["cpu", "sim:3", "cuda"])
def test_random_expressions_match_the_dense_oracle(devices):
    if devices == "cuda":
        require_gpu()
    for seed in range(60):
        rng = np.random.default_rng([19, seed])
        job = random_job(rng, devices)
        dense = [thinned(rng, x, pick(rng, [0, 0.01, 0.3, 0.3, 1, 1])) for x in job.operands]
        given = [scrambled(rng, x) if x.ndim and rng.random() < 0.7 else x for x in dense]
        wide = np.float32 if job.expected.dtype == np.float16 else job.expected.dtype
        with np.errstate(over="ignore"):
            expected = np.einsum(job.subscripts, *(x.astype(wide) for x in dense))
            expected = np.asarray(expected).astype(job.expected.dtype)
        found = einfold.einsum(job.subscripts, *given, **job.options)
        np.testing.assert_array_equal(found, expected, f"seed {seed}: {job}", strict=True)
        assert_within_budgets(job.options)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_of_scipy(name, kind, rng):
    a, b = thinned(rng, integers(rng, (40, 60), "c16")), integers(rng, (60, 9))
    x = getattr(sp, f"{name}_{kind}")(a)
    assert_same(einfold.einsum("ij,jk", x, b, **TINY), a @ b)
    conjugate = einfold.contract("ij", x, qualifiers=[{"is_conjugate": 1}])
    assert_same(conjugate, a.conj())
    if kind == "array" and name in ("coo", "csr", "dok"):
        assert_same(einfold.einsum("i", getattr(sp, f"{name}_array")(a[0])), a[0])


def test_pydatas_formats(rng):
    sparse = pytest.importorskip("sparse")
    a = thinned(rng, integers(rng, (6, 7, 8)))
    for x in (
        sparse.COO(a),
        sparse.DOK(a),
        sparse.GCXS(a, compressed_axes=(0, 2)),
        sparse.GCXS(a[0], compressed_axes=(1,)),
        sparse.GCXS(a[0, 0]),
    ):
        assert_same(einfold.einsum("...", x), x.todense())
    with pytest.raises(ValueError, match="fill_value 1"):
        einfold.einsum("...", sparse.COO(a) + 1)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torchs_layouts_and_the_gradients_of_dense_operands(device, rng):
    torch = pytest.importorskip("torch")
    if device == "cuda":
        require_gpu()
    a = torch.tensor(thinned(rng, integers(rng, (8, 6)), 0.4), device=device)
    coo = a.to_sparse()
    twice = torch.sparse_coo_tensor(coo.indices().repeat(1, 2), coo.values().repeat(2) / 2, a.shape)
    for x in (coo, twice, a.to_sparse_csr(), a.to_sparse_csc(), a.to_sparse_bsr((2, 3))):
        b = torch.tensor(integers(rng, (6, 3)), device=device, requires_grad=True)
        found = einfold.einsum("ij,jk", x, b)
        assert torch.equal(found, a @ b)
        (found**2).sum().backward()
        assert torch.equal(b.grad, 2 * a.T @ a @ b)
        assert torch.equal(einfold.plan("ij->ji", x)(x), a.T)
        assert torch.allclose(linalg.svdvals(x), torch.linalg.svdvals(a))
        assert_same(np.asarray(enp.asarray(x)), a.cpu().numpy())
    b.grad = None
    einfold.einsum("ij,jk->", sp.csr_array(a.cpu().numpy()), b).backward()
    assert torch.equal(b.grad, a.sum(0)[:, None].expand(6, 3))
    batch = torch.stack([a, -a])
    assert torch.equal(einfold.einsum("bij", batch.to_sparse_csr()), batch)
    assert torch.equal(einfold.einsum("ij", (a * 1j).to_sparse().conj()), a * -1j)

    for message, call in {
        "hybrid": lambda: einfold.einsum("ij", a.to_sparse(1)),
        "no gradient": lambda: einfold.einsum("ij,jk", coo.clone().requires_grad_(), b),
        "`out` is sparse": lambda: einfold.einsum("ij", a, out=coo),
        "results are dense": lambda: linalg.pinv(a.T, out=coo),
        "asarray": lambda: enp.sum(coo),
    }.items():
        with pytest.raises(TypeError, match=message):
            call()


@pytest.mark.parametrize("options", [{}, budget("cpu", 256 * KiB), budget("sim:2", 256 * KiB)])
@pytest.mark.parametrize("name", ["csr", "csc"])
def test_every_engine_takes_them(name, options, rng):
    a = thinned(rng, integers(rng, (120, 120)), 0.05) + 30 * np.eye(120)
    x, y = sp.coo_array(a).asformat(name), sp.coo_array(a @ a.T).asformat(name)
    for found, expected in (
        (lambda: linalg.solve(x, y, **options), a.T),
        (lambda: linalg.cholesky(y, **options), np.linalg.cholesky(a @ a.T)),
        (lambda: linalg.eigvalsh(y, **options), np.linalg.eigvalsh(a @ a.T)),
        (lambda: linalg.svdvals(x, **options), np.linalg.svdvals(a)),
        (lambda: np.matmul(*linalg.qr(x, **options)), a),
        (lambda: np.matmul(*einfold.decompose("ij->jx,xi", x, **options)), a.T),
        (lambda: np.matmul(*einfold.contract_decompose("ij,kj->ix,xk", x, x, **options)), a @ a.T),
    ):
        np.testing.assert_allclose(found(), expected, atol=1e-9)
        assert_within_budgets(options)
    with einfold.options(**options):
        assert_same(np.asarray(enp.asarray(x)), a)


def test_small_batches_and_tensors_are_factored(rng):
    a = thinned(rng, integers(rng, (5, 4, 4)), 0.3) + 9 * np.eye(4)
    np.testing.assert_allclose(linalg.inv(sp.coo_array(a)), np.linalg.inv(a), atol=1e-14)
    u, v = einfold.decompose("ijk->ikx,xj", sp.coo_array(a))
    np.testing.assert_allclose(np.einsum("ikx,xj", u, v), a, atol=1e-13)


def test_a_plan_takes_other_entries_and_dense_arrays(rng):
    first, second = (thinned(rng, integers(rng, (50, 50)), density) for density in (0.01, 0.9))
    planned = einfold.plan("ij,jk", sp.csr_array(first), second, **TINY)
    for a in (first, second):
        for kind in (sp.csr_array, sp.csc_array, np.array):
            assert_same(planned(kind(a), second), a @ second)


def test_a_symmetric_one_is_checked_and_gives_a_packed_result(rng):
    k, u = thinned(rng, integers(rng, (20, 20, 20)), 0.02), integers(rng, (20, 20))
    whole = sum(k.transpose(axes) for axes in itertools.permutations(range(3)))
    x = einfold.Symmetric(sp.coo_array(whole), [(0, 1, 2)])
    found = einfold.einsum(TRANSFORM, x, u, u, u, packed=True, **TINY)
    assert_same(found.dense(), transformed([whole, u, u, u]))
    with pytest.raises(ValueError, match="symmetric"):
        einfold.einsum("ijk", einfold.Symmetric(sp.coo_array(k), [(0, 1, 2)]))


def test_the_output_may_hold_the_values():
    x = sp.csr_array(np.array([[0, 1.0, 0], [0, 0, 2], [3, 0, 0]]))
    assert_same(einfold.einsum("ij->j", x, out=x.data), np.array([3.0, 1, 2]))


def test_duplicates_add_in_the_order_of_the_list(rng):
    values = rng.normal(size=30000) * 10.0 ** rng.integers(-8, 8, 30000)
    places, expected = rng.integers(0, 50, 30000), np.zeros(50)
    np.add.at(expected, places, values)
    for size in (64 * KiB, 64 * MiB):
        x = sp.coo_array((values, (places,)))
        assert_same(einfold.einsum("i", x, **budget("cpu", size)), expected)


@pytest.mark.parametrize("dtype", ["i1", "f4", "f8", "c16"])
@pytest.mark.parametrize("spread", [1, 6])
def test_long_lists_are_sorted_by_several_threads(dtype, spread, rng):
    rows, columns = (400 * rng.random((2, 70000)) ** spread).astype("i4")
    x = sp.coo_array((integers(rng, 70000, dtype), (rows, columns)), shape=(400, 400))
    for each in (x, x.tocsr(), x.tocsc(), x.tocsr().tocoo()):
        assert_same(einfold.einsum("ij", each, threads=2), x.toarray())
    x.coords[0][69000] = 400
    with pytest.raises(ValueError, match="index 400 must be from 0 to 399"):
        einfold.einsum("ij", x)


def test_faults_are_named():
    x = sp.coo_array(np.eye(3))
    for index in (3, -1):
        x.coords[1][2] = index
        with pytest.raises(ValueError, match=rf"\(2, {index}\).*index {index} must be from 0 to 2"):
            einfold.einsum("ij", x)
    x = sp.csr_array(np.eye(3))
    for call in (
        lambda: einfold.einsum("ij", np.eye(3), out=x),
        lambda: linalg.inv(np.eye(3), out=x),
        lambda: einfold.decompose("ij->ix,xj", np.eye(3), out=(x, None)),
    ):
        with pytest.raises(TypeError, match="`out` is sparse"):
            call()
    for call in (
        enp.sum,
        lambda x: enp.eye(3) * x,
        lambda x: einfold.einsum("ij,j", x, enp.ones(3)),
    ):
        with pytest.raises(TypeError, match=r"sparse csr_array.*asarray"):
            call(x)
    x.indptr[1] = 7
    with pytest.raises(ValueError, match=r"bad index pointer.*counts 7 entries"):
        einfold.einsum("ij", x)


def test_a_diagonal_of_a_matrix_that_no_disk_holds():
    n = 2**20
    x = sp.coo_array(([2.0, 5, 7], ([0, n - 1, 1], [0, n - 1, n - 1])))
    assert einfold.einsum("ii", x, **budget("cpu", MiB)) == 7


@pytest.mark.parametrize("more", ["checkpoint", "strip_exponent", "threads"])
def test_no_route_copies_them_and_the_entries_are_reported(more, rng, tmp_path):
    a = thinned(rng, integers(rng, (600, 600)), 0.1)
    x, b = sp.csc_array(a), integers(rng, 600)  # whose entries must be sorted
    options = budget("cpu", 2 * MiB) | {more: tmp_path if more == "checkpoint" else 1}
    # Without that folder, a copy in scratch would fail.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(tmp_path / "absent"))
        found = einfold.einsum("ij,j", x, b, **options)
    if more == "strip_exponent":
        np.testing.assert_allclose(found[0] * 10.0 ** found[1], a @ b, atol=1e-11)
    else:
        assert_same(found, a @ b)
    assert 24 * x.nnz < einfold.last_report()["peak_host_bytes"] <= 2 * MiB
    assert einfold.last_report()["scratch_bytes"] < a.nbytes / 10


def test_factorizations_report_the_entries_and_no_copy(rng):
    x = sp.csr_array(rng.normal(size=(20000, 2)))
    for call in (linalg.qr, lambda a, **more: einfold.decompose("ij->ix,xj", a, **more)):
        call(x, devices="cpu")
        assert einfold.last_report()["peak_host_bytes"] >= 24 * x.nnz
        assert einfold.last_report()["scratch_bytes"] == 0


MEASURE = """
import numpy as np, scipy.sparse as sp, einfold
def resident(field):
    return int(open("/proc/self/status").read().partition(field)[2].split()[0]) * 1024
n, count = 4000, 1_000_000
rng = np.random.default_rng(0)
x = sp.coo_array((np.ones(count), rng.integers(0, n, (2, count), "i4")), shape=(n, n))
einfold.einsum("ij->", sp.eye_array(300, format="coo"), devices="cpu")
before = resident("VmRSS:")
assert einfold.einsum("ij->", x, devices="cpu", host_memory="4MiB") == count
print(resident("VmHWM:") - before)
"""


@pytest.mark.slow
def test_entries_beyond_the_budget_stay_out_of_memory():
    growth = subprocess.check_output([sys.executable, "-c", MEASURE], env=environment())
    assert int(growth) < 6 * MiB  # they take 16 MB, and the matrix 128 MB


def contract_and_factor_on_ranks(folder):
    rng = np.random.default_rng(0)
    k, *us = transform_operands(rng, 40)
    k = thinned(rng, k)
    a = thinned(rng, integers(rng, (90, 90))) + 30 * np.eye(90)
    sp.save_npz(own := f"{folder}/{einfold.Ranks().rank}.npz", sp.csc_array(a))
    for more in ({}, {"host_memory": MiB}, {"host_memory": MiB, "checkpoint": f"{folder}/saved"}):
        found = einfold.einsum(TRANSFORM, scrambled(rng, k), *us, comm="world", **more)
        assert_same(found, transformed([k, *us]))
        assert_within_budgets(more)
        assert einfold.last_report()["peak_host_bytes"] > 24 * np.count_nonzero(k)
    for x in (sp.csr_array(a), own):
        found = linalg.inv(x, comm="world", host_memory=MiB)
        np.testing.assert_allclose(found, np.linalg.inv(a), atol=1e-13)
        q, r = einfold.decompose("ij->ix,xj", x, comm="world", host_memory=2 * MiB)
        np.testing.assert_allclose(q @ r, a, atol=1e-12)


@pytest.mark.slow
def test_ranks_take_them(tmp_path):
    run_on_ranks(2, contract_and_factor_on_ranks, tmp_path, timeout=120)
