"""Sparse operands in files: FROSTT's text, Matrix Market's coordinates, and save_npz."""

import gzip

import numpy as np
import pytest
from support import TINY, KiB, assert_same, integers, run_command

import einfold

ENTRIES = "1 1 2 1.5\n2 3 1 -2\n1 1 2 1e0\n"
TENSOR = np.array([[[0, 2.5], [0, 0], [0, 0]], [[0, 0], [0, 0], [-2, 0]]])


def read(path, **options):
    return einfold.einsum("...", path, **options)


@pytest.fixture
def matrix(rng):
    return integers(rng, (12, 18), "c8") * (rng.random((12, 18)) < 0.2)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (ENTRIES, TENSOR),
        ("# a note\r\n\r\n 1\t1\t2.0\t2.5 # more\r\n2 3 1 -2D0 ", TENSOR),
        (ENTRIES.encode("utf-16"), TENSOR),
        (gzip.compress(ENTRIES.encode(), mtime=0), TENSOR),
        ("# extended\n3 3\n2 3 3\n" + ENTRIES, np.pad(TENSOR, [(0, 0), (0, 0), (0, 1)])),
        ("3\n2 3 2\n" + ENTRIES, TENSOR),
        ("2 1\n2 2\n1 2 7\n", [[0, 7.0], [0, 0]]),
        ("2 1\n2 2\n1 7\n", [7.0, 3]),
        ("1 1\n3\n2 7\n", [0, 7.0, 0]),
        ("3 0\n1 1 2\n", [[[0.0, 0]]]),
        ("2 5\n", [0, 5.0]),
    ],
)
def test_frostt_is_read(content, expected, tmp_path):
    path = tmp_path / ("a.TNS.gz" if content[0] == 0x1F else "a.tns")
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    assert_same(read(path), np.array(expected))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "no entries"),
        ("1 1 2\n0 1 2\n", "line 2: an index is 0.*add 1 to each"),
        ("1 1 2\n1.5 1 2\n", "line 2: expected an index, found '1.5'"),
        ("1 1 2\n1 1\n", "line 2: expected a value after 2 indices, found nothing"),
        ("1 1 2\n1 1 1 2\n", "line 2: expected the end of the line"),
        ("1 1 2,5\n", "line 1: .*'2,5'"),
        ("1,1,2\n", "line 1: expected numbers with blanks between them"),
        ("i j value\n1 1 2\n", "line 1: expected an index, found 'i'"),
        ("3 3\n2 2 2\n" + ENTRIES, "line 4: expected an index, from 1 to 2, found '3'"),
        ("3 4\n2 3 2\n" + ENTRIES, "has 3 entries, but its header promises 4"),
        (f"{2**40} {2**40} 1\n", r"2\^63 bytes or more"),
        ("1 " * 66, "65 dimensions"),
    ],
)
def test_faults_in_frostt_are_named(text, message, tmp_path):
    (tmp_path / "a.tns").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.tns.*{message}"):
        read(tmp_path / "a.tns")


def test_a_first_line_like_the_sizes_of_matrix_market_gets_a_warning(tmp_path):
    (tmp_path / "a.tns").write_text("2 3 2 3\n" + ENTRIES)
    with pytest.warns(RuntimeWarning, match="could also be the shape"):
        assert read(tmp_path / "a.tns")[1, 2, 1] == 3


def test_the_command_plans_contracts_and_factors(tmp_path):
    (tmp_path / "t.tns").write_text(ENTRIES)
    (tmp_path / "v.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 1 1\n2 1 4\n")
    words = "ijk,k", tmp_path / "t.tns", tmp_path / "v.mtx"
    run_command("plan", *words)
    run_command("contract", *words, "-o", tmp_path / "out.npy")
    assert_same(np.load(tmp_path / "out.npy"), TENSOR @ [0, 4])
    run_command("svd", tmp_path / "t.tns", "--values-only", "-o", tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "s.npy"), np.linalg.svdvals(TENSOR))
    done = run_command("contract", *words, "-o", tmp_path / "out.tns", status=2)
    assert "only as .npy" in done.stderr


def test_coordinates_of_matrix_market_need_no_scratch(tmp_path, monkeypatch):
    n = 2**20
    path = tmp_path / "a.mtx"
    path.write_text(f"%%MatrixMarket matrix coordinate real symmetric\n{n} {n} 2\n9 1 3\n{n} {n} 2")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    assert einfold.einsum("ii", path) == 2


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("name", ["coo", "csr", "csc", "bsr", "dia"])
def test_what_scipy_saves_is_read(name, compressed, matrix, tmp_path):
    pytest.importorskip("scipy", minversion="1.16")
    sp = pytest.importorskip("scipy.sparse")
    arrays = [getattr(sp, f"{name}_{kind}")(matrix) for kind in ("array", "matrix")]
    arrays.append(getattr(sp, f"{name}_array")((3, 4)))
    if name in ("coo", "csr"):
        arrays.append(getattr(sp, f"{name}_array")(matrix[0]))
    if name == "coo":
        arrays.append(sp.coo_array(matrix.reshape(3, 4, 2, 9).real.astype("i2")))
    if name == "bsr":
        arrays.append(sp.bsr_array(matrix, blocksize=(2, 3)))
    for x in arrays:
        sp.save_npz(tmp_path / "a.npz", x, compressed)
        assert_same(read(tmp_path / "a.npz", **TINY), x.toarray())
        with np.load(tmp_path / "a.npz") as saved:
            turned = {
                key: x.astype(x.dtype.newbyteorder(), order="F") for key, x in dict(saved).items()
            }
        np.savez(tmp_path / "b.npz", **turned)
        assert_same(read(tmp_path / "b.npz"), x.toarray())
        assert_same(read(f"{tmp_path}/a.npz:data"), x.data)


def test_what_pydata_saves_is_read(matrix, tmp_path):
    sparse = pytest.importorskip("sparse")
    a = matrix.reshape(3, 4, 18)
    for x in (
        sparse.COO(a),
        sparse.GCXS(a, compressed_axes=(0, 2)),
        sparse.GCXS(matrix, compressed_axes=(1,)),
    ):
        sparse.save_npz(tmp_path / "a.npz", x)
        assert_same(read(tmp_path / "a.npz"), x.todense())


GCXS = {"data": [5.0, 7], "indices": [1, 2], "indptr": [0, 0, 1, 2], "compressed_axes": [1]}
GCXS |= {"shape": [2, 3, 2], "fill_value": 0.0}


def test_pydatas_members_are_read_without_it(tmp_path):
    expected = np.zeros((2, 3, 2))
    expected[0, 1, 1], expected[1, 2, 0] = 5, 7
    coo = {"coords": np.nonzero(expected), "data": [5.0, 7], "shape": [2, 3, 2], "fill_value": 0.0}
    for members in (GCXS, coo):
        np.savez(tmp_path / "a.npz", **members)
        assert_same(read(tmp_path / "a.npz", host_memory=32 * KiB), expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fill_value": np.nan}, "fill_value other than 0"),
        ({"indices": [1, 4]}, r"entry at \(2, 2, 0\), outside its shape"),
        ({"indices": [1, -1]}, "the index -1 must be from 0 to 1"),
        ({"indices": [1.0, 2]}, "must hold integers"),
        ({"indptr": [0, 2, 1, 2]}, "bad index pointer"),
        ({"indptr": [0, 2]}, r"'indptr', of shape \(2,\)"),
        ({"compressed_axes": [3]}, "'compressed_axes'"),
        ({"indptr": None}, "lacks its member 'indptr'"),
        ({"fill_value": None, "format": "ell"}, "sparse format 'ell'"),
    ],
)
def test_faults_in_an_archive_are_named(changes, message, tmp_path):
    np.savez(tmp_path / "a.npz", **{k: x for k, x in (GCXS | changes).items() if x is not None})
    with pytest.raises((TypeError, ValueError), match=rf"a\.npz.*{message}"):
        read(tmp_path / "a.npz")
