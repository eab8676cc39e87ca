"""A sparse matrix times a dense tensor, which reads a CSR, CSC or sorted COO in place."""

import json

import numpy as np
import pytest
from random_jobs import pick
from support import MiB, assert_same, integers, require_gpu

import einfold

sp = pytest.importorskip("scipy.sparse")

PRODUCT = "ij,jk->ik"
TYPES = ["?", "i1", "i4", "i8", "f4", "f4", "f8", "f8", "c8", "c16"]


def random_matrix(rng, shape, dtype="f8", density=0.2):
    """Its rows are in no order, and have duplicates."""
    counts = rng.poisson(density * shape[1], shape[0]) * (rng.random(shape[0]) < 0.8)
    counts[rng.integers(shape[0])] += 1
    index_type = pick(rng, ["i4", "i8"])
    matrix = sp.csr_array(shape, dtype=dtype)
    matrix.data = integers(rng, counts.sum(), np.dtype(dtype))
    matrix.indices = rng.integers(0, shape[1], counts.sum()).astype(index_type)
    matrix.indptr = np.concatenate([[0], counts.cumsum()]).astype(index_type)
    return matrix


def dense_of(matrix):
    """With einsum's arithmetic, and without sorting the matrix as SciPy would."""
    dense = np.zeros(matrix.shape, matrix.dtype)
    coo = matrix.tocoo()
    np.add.at(dense, (coo.row, coo.col), coo.data)
    return dense


def took_no_copy(matrix):
    """A sorted copy of the entries takes 24 bytes for each."""
    return einfold.last_report()["peak_host_bytes"] < 8 * matrix.nnz


def on_gpu(library, matrix, *arrays):
    require_gpu()
    module = pytest.importorskip(library)
    move = module.asarray if library == "cupy" else lambda x: module.from_numpy(x).cuda()
    if library == "cupy":
        sparse = pytest.importorskip("cupyx.scipy.sparse")
        moved = getattr(sparse, f"{matrix.format}_matrix")(matrix.shape, dtype=matrix.dtype)
        for name in (
            "data",
            *(("row", "col") if matrix.format == "coo" else ("indptr", "indices")),
        ):
            setattr(moved, name, move(getattr(matrix, name)))
    elif matrix.format == "coo":
        indices = move(np.stack([matrix.row, matrix.col]).astype("i8"))
        moved = module.sparse_coo_tensor(
            indices, move(matrix.data), matrix.shape, check_invariants=False
        )
    else:
        make = getattr(module, f"sparse_{matrix.format}_tensor")
        vectors = map(move, (matrix.indptr, matrix.indices, matrix.data))
        moved = make(*vectors, matrix.shape, check_invariants=False)
    return moved, *map(move, arrays)


def from_gpu(array):
    return array.get() if hasattr(array, "get") else array.cpu().numpy()


def random_product(rng, types):
    m, n = map(int, rng.integers(2, 60, 2))
    dtype = pick(rng, types)
    matrix, labels = random_matrix(rng, (m, n), dtype), "ij"
    if rng.random() < 0.3:
        matrix, labels = matrix.T, "ji"
    if rng.random() < 0.3:
        matrix = matrix.tocoo()
    own = pick(rng, ["", "k", "k", "k", "kl"])
    summed, kept = pick(rng, ["ji", "ji", "ji", "ij"])
    extents = {"i": m, "j": n, "k": pick(rng, [1, 3, 8, 37, 64]), "l": 5}
    term, result = ("".join(rng.permutation([x, *own])) for x in (summed, kept))
    other = dtype if rng.random() < 0.7 or dtype in ("?", "i1") else pick(rng, types[-4:])
    dense = integers(rng, [extents[x] for x in term], np.dtype(other))
    return f"{labels},{term}->{result}", matrix, dense


def test_random_products_match_the_dense_oracle():
    for seed in range(150):
        rng = np.random.default_rng([191, seed])
        subscripts, matrix, dense = random_product(rng, TYPES)
        dense = pick(rng, [dense, dense[::-1], np.asfortranarray(dense)])
        expected = np.einsum(subscripts, dense_of(matrix), dense)
        out = np.full_like(expected, 7, order="F") if seed % 3 == 0 else None
        found = einfold.einsum(subscripts, matrix, dense, out=out, devices="cpu")
        np.testing.assert_array_equal(found, expected, f"seed {seed}: {subscripts}", strict=True)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_random_products_on_a_gpu_match_the_dense_oracle(library):
    for seed in range(100):
        rng = np.random.default_rng([192, seed])
        subscripts, matrix, dense = random_product(rng, TYPES[4:])
        found = einfold.einsum(subscripts, *on_gpu(library, matrix, dense))
        expected = np.einsum(subscripts, dense_of(matrix), dense)
        np.testing.assert_array_equal(from_gpu(found), expected, f"seed {seed}", strict=True)


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_the_entries_are_not_copied(rng, form):
    matrix, dense = random_matrix(rng, (400, 500)), integers(rng, (500, 16))
    given = matrix.T if form == "csc" else matrix.asformat(form)
    subscripts = "jk,ji->ik" if form == "csc" else "jk,ij->ik"
    assert_same(einfold.einsum(subscripts, dense, given, devices="cpu"), dense_of(matrix) @ dense)
    assert took_no_copy(matrix)
    assert einfold.last_report()["flops"] == 2 * 16 * matrix.nnz


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("form", ["csr", "coo"])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_the_entries_stay_on_the_gpu_and_in_the_stream(rng, library, form):
    matrix, dense = random_matrix(rng, (2000, 500)).asformat(form), integers(rng, (500, 64))
    a, b = on_gpu(library, matrix, dense)
    cuda = pytest.importorskip(library).cuda
    stream = cuda.Stream(non_blocking=True) if library == "cupy" else cuda.Stream()
    (cuda.runtime.deviceSynchronize if library == "cupy" else cuda.synchronize)()
    with stream if library == "cupy" else cuda.stream(stream):
        found = from_gpu(einfold.einsum(PRODUCT, a, b + 1) - 1)
    assert_same(found, dense_of(matrix) @ (dense + 1) - 1)
    assert took_no_copy(matrix)
    assert einfold.last_report()["bytes_to_device"] == 0
    assert_same(from_gpu(einfold.einsum("ij,ij->", a, a)), np.sum(dense_of(matrix) ** 2))


def test_one_plan_serves_sorted_and_unsorted_lists_and_other_formats(rng, tmp_path):
    matrix, dense = random_matrix(rng, (400, 500)), integers(rng, (500, 16))
    coo = matrix.tocoo()
    order = rng.permutation(coo.nnz)
    shuffled = sp.coo_array((coo.data[order], (coo.row[order], coo.col[order])), shape=coo.shape)
    for first in (matrix, coo):
        plan = einfold.plan(PRODUCT, first, dense, devices="cpu")
        for given in (coo, shuffled, matrix, matrix.tocsc()):
            assert_same(plan(given, dense), dense_of(matrix) @ dense)
            assert took_no_copy(matrix) == (given is coo or given is matrix)
        assert "stage 1" in str(plan)
        plan.save_html(tmp_path / "plan.html")
        plan.save(tmp_path / "plan.json")
        assert_same(einfold.load_plan(tmp_path / "plan.json")(matrix, dense), matrix @ dense)


def test_a_report_and_a_trace_are_written(rng, tmp_path):
    matrix, dense = random_matrix(rng, (40, 50)), integers(rng, (50, 16))
    report, trace = tmp_path / "report.json", tmp_path / "trace.json"
    einfold.einsum(PRODUCT, matrix, dense, devices="cpu", report=report, trace=trace)
    assert json.loads(report.read_text())["flops"] == 2 * 16 * matrix.nnz
    assert "sparse product" in trace.read_text()


def test_a_copy_of_the_dense_operand_keeps_to_the_budget(rng):
    matrix = random_matrix(rng, (100, 4000), density=0.05)
    dense = np.asfortranarray(integers(rng, (4000, 80)))
    for operand in (dense, dense.astype("f4")):
        found = einfold.einsum(PRODUCT, matrix, operand, devices="cpu", host_memory=2 * MiB)
        assert_same(found, dense_of(matrix) @ dense)
        assert einfold.last_report()["peak_host_bytes"] <= 2 * MiB


def test_the_output_may_be_an_operand_or_the_values(rng):
    matrix, dense = random_matrix(rng, (50, 50), density=0.5), integers(rng, (50, 8))
    expected = dense_of(matrix) @ dense
    for out in (dense, matrix.data[:400].reshape(50, 8)):
        kept = out.copy()
        assert_same(einfold.einsum(PRODUCT, matrix, dense, out=out, devices="cpu"), expected)
        out[...] = kept


FAULTS = [
    ("csr", "indices", 5000, 300, r"an entry at \(\d+, 300\), outside its shape"),
    ("csr", "indices", -1, -1, r"an entry at \(\d+, -1\), outside its shape"),
    ("csr", "indptr", 0, 1, "bad index pointer"),
    ("csr", "indptr", 100, 0, "bad index pointer"),
    ("csr", "indptr", -1, 10**9, "bad index pointer"),
    ("coo", "col", 0, 2**31 - 1, r"an entry at \(\d+, 2147483647\), outside its shape"),
    ("coo", "row", -1, 200, r"an entry at \(200, \d+\), outside its shape"),
    ("coo", "row", 0, -1, r"an entry at \(-1, \d+\), outside its shape"),
]


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("place", ["host", "gpu"])
@pytest.mark.parametrize(("form", "vector", "position", "value", "message"), FAULTS)
def test_a_bad_index_is_named(rng, place, form, vector, position, value, message):
    matrix = random_matrix(rng, (200, 300)).asformat(form)
    getattr(matrix, vector)[position] = value
    given = matrix, integers(rng, (300, 8)), np.full((200, 8), 7.0)
    a, b, out = on_gpu("torch", *given) if place == "gpu" else given
    with pytest.raises(ValueError, match=message):
        einfold.einsum(PRODUCT, a, b, out=out)
    assert bool((out == 7).all())


def test_values_past_the_last_row_are_not_read(rng):
    matrix, dense = random_matrix(rng, (40, 50)), integers(rng, (50, 8))
    expected = dense_of(matrix) @ dense
    matrix.data = np.append(matrix.data, np.nan)
    matrix.indices = np.append(matrix.indices, -5).astype(matrix.indptr.dtype)
    assert_same(einfold.einsum(PRODUCT, matrix, dense), expected)
