"""Operands in .npz archives, HDF5 files and Matrix Market files."""

import bz2
import gzip
import io
import lzma
import pickle
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import DTYPES, KiB, MiB, assert_same, environment, integers, run_command

import einfold

SAVERS = [np.savez, np.savez_compressed]
BANNER = "%%MatrixMarket matrix "


def read(path, **options):
    return einfold.einsum("...", path, **options)


def refused(path, message, error=ValueError):
    with pytest.raises(error, match=message) as caught:
        read(path)
    assert str(path).partition(":")[0] in str(caught.value)


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize("zip64", [False, True])
def test_members_of_every_type_and_order_are_read(save, zip64, rng, tmp_path, monkeypatch):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    arrays = {dtype.name: integers(rng, (7, 5), dtype) for dtype in DTYPES}
    arrays |= {
        "a/b:é": np.asfortranarray(rng.random((150, 3, 90))).astype(">f8"),
        "scalar": np.array(3.5),
        "empty": np.zeros((0, 3)),
    }
    save(tmp_path / "x:y.npz", **arrays)
    for name, array in arrays.items():
        assert_same(read(f"{tmp_path}/x:y.npz:{name}"), array.astype(array.dtype.name))
    assert_same(read(f"{tmp_path}/x:y.npz:int8.npy"), arrays["int8"])


def test_a_member_must_be_named_unless_it_is_the_only_one(tmp_path):
    np.savez(tmp_path / "one.npz", np.arange(3))
    np.savez(tmp_path / "two.npz", a=1, b=[None])
    np.save(tmp_path / "a.npy", 1)
    assert_same(read(tmp_path / "one.npz"), np.arange(3))
    refused(tmp_path / "two.npz", r"(?s)2 arrays: 'a', 'b'.*two.npz:a")
    refused(tmp_path / "two.npz:c", "no array 'c'. It holds 2 arrays")
    refused(tmp_path / "absent.npz:c", "cannot open .*absent.npz: No such file")
    refused(tmp_path / "a.npy:c", "Leave out ':c'")
    refused(tmp_path / "two.npz:b", "pickled", TypeError)


@pytest.mark.slow
@pytest.mark.parametrize("save", SAVERS)
def test_no_damage_to_an_archive_gives_other_numbers(save, rng, tmp_path):
    array, path = rng.random(4), tmp_path / "a.npz"
    save(path, a=array)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        refused(f"{path}:a", "truncated|is not the .npz")
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        try:
            assert_same(read(f"{path}:a"), array)
        except (ValueError, TypeError) as error:
            assert "a.npz" in str(error)


def zipped(name, content, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (pickle.dumps(np.ones(2)), TypeError, "pickled"),
        (pickle.dumps(np.ones(2), 0), TypeError, "pickled"),
        (zipped("model/data.pkl", "x"), TypeError, "pickled"),
        (zipped("[Content_Types].xml", "x"), ValueError, "as CSV"),
        (zipped("a.npy", "x", zipfile.ZIP_BZIP2), ValueError, "method 12"),
        (b"MATLAB 5.0 MAT-file", ValueError, "-v7.3, which is read transposed"),
        (bz2.compress(b"1,2\n"), ValueError, "compressed with bzip2"),
        (lzma.compress(b"%%MatrixMarket"), ValueError, "compressed with xz"),
        (zipped("a.csv", "1,2"), ValueError, "unzip it"),
        (gzip.compress(tarfile.TarInfo("a.mtx").tobuf()), ValueError, "tar archive"),
        (b"CDF\1" + bytes(28), ValueError, "classic netCDF"),
        (np.ones(4).tobytes(), ValueError, "null bytes"),
        (gzip.compress(b"1 2\n" * 99)[:-5], ValueError, "truncated"),
    ],
    ids=range(13),
)
def test_other_formats_are_named(content, error, message, tmp_path):
    (tmp_path / "a").write_bytes(content)
    refused(tmp_path / "a", message, error)


@pytest.mark.parametrize(
    "storage",
    [{}, {"chunks": (4, 1, 3)}, {"chunks": (9, 5, 2), "compression": "gzip", "shuffle": True}],
    ids=str,
)
def test_datasets_of_every_type_and_storage_are_read(storage, h5py, rng, tmp_path):
    arrays = [integers(rng, (9, 5, 7), dtype) for dtype in [*DTYPES, ">i2", ">f4", ">c16"]]
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=1024) as file:
        for number, array in enumerate(arrays):
            file.create_dataset(f"group/{number}", data=array, **storage)
    for number, array in enumerate(arrays):
        assert_same(read(f"{tmp_path}/a.h5:/group/{number}"), array.astype(array.dtype.name))


@pytest.mark.parametrize("chunks", [(7, 11, 13), (1, 60, 1), (50, 60, 70)])
def test_datasets_are_decoded_in_blocks(chunks, h5py, rng, tmp_path):
    array = rng.random((50, 60, 70))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("a", data=array, chunks=chunks)
    assert_same(read(tmp_path / "a.h5", host_memory=256 * KiB), array)


def test_datasets_that_are_not_where_they_seem(h5py, rng, tmp_path):
    array = rng.random((3, 4))
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["a"] = array
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file["padding"] = np.zeros(2000)
        file["link"] = h5py.ExternalLink("other.h5", "a")
        file["scalar"] = 2.5
        file["empty"] = np.zeros((0, 2))
        file.create_dataset("unwritten", (3, 4), "f4", fillvalue=7)
        layout = h5py.VirtualLayout((3, 4), "f8")
        layout[:] = h5py.VirtualSource("other.h5", "a", (3, 4))
        file.create_virtual_dataset("virtual", layout)
    with h5py.File(tmp_path / "a.h5") as file:
        for name in file:
            assert_same(read(f"{tmp_path}/a.h5:{name}"), file[name][()])


def test_what_the_latest_release_of_hdf5_writes_is_read(h5py, tmp_path):
    array = np.array([1 + 2j, 3])
    native = getattr(h5py.h5t, "COMPLEX_IEEE_F64LE", "c16")  # since HDF5 2.0
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        file.create_dataset("a", data=array, dtype=native, compression="gzip")
        file["dangling"] = h5py.SoftLink("/absent")
    assert_same(read(tmp_path / "a.h5"), array)
    assert_same(read(tmp_path / "a.h5:a"), array)


@pytest.mark.slow
def test_a_mat_file_keeps_its_order_and_the_warning_gives_matlabs(h5py, tmp_path):
    a, b, path = np.array([[1.0, 2], [0, 4]]), np.array([1.0, 2]), tmp_path / "a.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, stored in {"A": a.T, "s": [[2.0]], "e": np.array([0, 3], "u8")}.items():
            file.create_dataset(name, data=stored).attrs["MATLAB_class"] = np.bytes_("double")
        file["e"].attrs["MATLAB_empty"] = np.uint8(1)
    with pytest.warns(RuntimeWarning, match=r"(?s)transpose of MATLAB's array.*'ji->ij'"):
        assert_same(einfold.linalg.solve(f"{path}:A", b), np.linalg.solve(a.T, b))
    assert_same(einfold.einsum("ji->ij", f"{path}:A"), a)
    refused(f"{path}:e", "empty array")


def test_octaves_hdf5_file_is_named_as_transposed(h5py):
    path = Path(__file__).parent / "fixtures" / "octave.h5"  # of [1 2 3; 4 5 6], by Octave 7.3
    with pytest.warns(RuntimeWarning, match="transpose of Octave's array"):
        assert_same(einfold.einsum("ji->ij", f"{path}:/a/value"), np.arange(1.0, 7).reshape(2, 3))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_netcdfs_packing_is_named_with_a_way_to_unpack(h5py, tmp_path):
    netcdf, path = pytest.importorskip("netCDF4"), tmp_path / "a.h5"
    raw = np.array([100, 200], "i2")
    with h5py.File(path, "w") as file:
        file.create_dataset("t", data=raw).attrs.update(scale_factor=0.01, add_offset=273.0)
        file.create_dataset("gaps", data=raw).attrs["_FillValue"] = raw[:1]
        file.create_dataset("plain", data=[1.5]).attrs.update(scale_factor=1, _FillValue=np.nan)
    advice = r"(?s)scale_factor=0.01, add_offset=273\..*netCDF4.Dataset\("
    with pytest.warns(RuntimeWarning, match=advice):
        assert_same(einfold.einsum("i", f"{path}:t"), raw)
    with pytest.warns(RuntimeWarning, match="_FillValue=100"):
        einfold.einsum("i", f"{path}:gaps")
    assert einfold.einsum("i->", f"{path}:plain") == 1.5
    with netcdf.Dataset(path) as file:
        assert_same(einfold.einsum("i", file["t"]), np.array([274.0, 275]))


def test_what_is_wrong_with_an_hdf5_file_is_named(h5py, tmp_path, capfd):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file["g/text"] = "words"
        file["records"] = np.zeros(2, "f8,f8")
        file.create_dataset("lzf", data=np.zeros(999), compression="lzf")
        file.create_dataset("big", (2**18,), "f8", chunks=2**18, compression="gzip")
    refused(path, "4 datasets: '/big', '/g/text'")
    for name in ("/g", "absent", "/absent/a"):
        refused(f"{path}:{name}", f"no dataset '{name}'")
    refused(f"{path}:/g/text", "element type", TypeError)
    refused(f"{path}:records", "element type", TypeError)
    with pytest.raises(einfold.BudgetError, match="smaller chunks"):
        read(f"{path}:big", host_memory=MiB)
    done = run_command("contract", "i", f"{path}:lzf", "-o", tmp_path / "o.npy", status=4)
    assert "HDF5_PLUGIN_PATH" in done.stderr
    path.write_bytes(path.read_bytes()[:-1])
    refused(f"{path}:big", "truncated")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("array real general\n2 3\n1\n2\n3\n4\n5\n6", [[1.0, 3, 5], [2, 4, 6]]),
        ("array integer symmetric\n2 2\n1\n2\n9007199254740993\n", [[1, 2], [2, 2**53 + 1]]),
        ("array real skew-symmetric\n3 3\n1\n2\n3\n", [[0.0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        ("array complex hermitian\n2 2\n1 0\n2 3\n4 0\n", [[1, 2 - 3j], [2 + 3j, 4]]),
        ("Coordinate Real General\r\n%\r\n\r\n 1 2 2\r\n1\t2 1D1\r\n1 2 .5 \r\n\r\n", [[0, 10.5]]),
        ("coordinate pattern symmetric\n2 2 2\n1 2\n2 2\n", [[0.0, 1], [1, 1]]),
        ("coordinate integer skew-symmetric\n2 2 1\n2.0 1 -4\n", [[0, 4], [-4, 0]]),
        ("coordinate complex skew-symmetric\n2 2 1\n2 1 1 2\n", [[0, -1 - 2j], [1 + 2j, 0]]),
        ("coordinate real general\n0 2 0\n", np.zeros((0, 2))),
    ],
)
def test_matrix_market_is_read(text, expected, tmp_path):
    (tmp_path / "a").write_bytes((BANNER + text).encode())
    assert_same(read(tmp_path / "a"), np.array(expected))


@pytest.mark.slow
def test_many_entries_in_any_order_add_up(rng, tmp_path):
    places, values = rng.integers(0, 400, (2, 40000)), integers(rng, 40000)
    expected = np.zeros((400, 400))
    np.add.at(expected, tuple(places), values)
    header = BANNER + "coordinate real general\n400 400 40000"
    np.savetxt(tmp_path / "a.mtx.gz", np.c_[places.T + 1, values], "%d", header=header, comments="")
    assert_same(read(tmp_path / "a.mtx.gz"), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 2 1\n1 1 1\n", "line 1: expected %%matrixmarket"),
        (BANNER + "coordinate real general\n2 2 1\n0 1 1\n", "line 3: .*row's number, from 1 to 2"),
        (BANNER + "coordinate real general\n2 2 1\n1 1 1,5\n", "line 3: .*'1,5'"),
        (BANNER + "coordinate real general\n2 2 1\n1 1 1 0\n", "line 3: expected the end"),
        (BANNER + "coordinate real general\n2 2 2\n1 1 1\n", "promises 2 entries, but .* only 1"),
        (BANNER + "coordinate real symmetric\n2 2 2\n1 2 1\n2 1 1\n", "line 4: .*both sides"),
        (BANNER + "array integer general\n1 1\n1.5\n", "line 3: expected a whole number"),
        (BANNER + "array real general\n1 1\n1\n2\n", "line 4: there is more"),
        (BANNER + "array real symmetric\n1 2\n1\n2\n", "must be square"),
        (BANNER + "array real general\n", "ends before"),
    ],
)
def test_faults_in_matrix_market_are_named(text, message, tmp_path):
    (tmp_path / "a.mtx").write_text(text)
    refused(tmp_path / "a.mtx", message)


@pytest.fixture(params=["stored", "deflated", "contiguous", "chunked", "text", "market"])
def save(request, tmp_path):
    """Writes a matrix of whole numbers in one of the formats, and returns the operand's name."""
    kind = request.param

    def write(name, matrix):
        path = tmp_path / name
        with path.open("w+b") as file:
            if kind in ("stored", "deflated"):
                SAVERS[kind == "deflated"](file, other=0, m=matrix)
            elif kind in ("contiguous", "chunked"):
                with pytest.importorskip("h5py").File(file, "w") as h5:
                    h5.create_dataset(
                        "m", data=matrix, compression=1 if kind == "chunked" else None
                    )
            else:
                if kind == "market":
                    file.write(f"{BANNER}array real general\n".encode())
                    file.write(b"%d %d\n" % matrix.shape)
                table = matrix.T if kind == "market" else matrix
                letters = np.full((*table.shape, 2), ord("\n" if kind == "market" else ","), "u1")
                letters[..., 0] = table + ord("0")
                letters[:, -1, 1] = ord("\n")
                file.write(letters)
                return str(path)
        return f"{path}:m"

    write.in_place = kind in ("stored", "contiguous")
    return write


@pytest.mark.slow
def test_every_entry_point_takes_every_format(save, rng, tmp_path):
    a = np.abs(integers(rng, (70, 70))) + 7 * np.eye(70)
    path = save("a", a)
    assert_same(einfold.einsum("ij,jk", path, path, devices="sim:2", device_memory=32 * KiB), a @ a)
    assert_same(einfold.plan("ij,kj", path, a)(path, a), a @ a.T)
    np.testing.assert_allclose(einfold.linalg.solve(path, a), np.eye(70), atol=1e-9)
    np.testing.assert_allclose(einfold.linalg.lstsq(path, a)[0], np.eye(70), atol=1e-9)
    np.testing.assert_allclose(np.matmul(*einfold.decompose("ij->ix,xj", path)), a, atol=1e-9)
    run_command("svd", path, "--values-only", "-o", tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "s.npy"), np.linalg.svdvals(a))


MEASURE = """
import sys, einfold
def peak():
    return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024
einfold.einsum("ij->", sys.argv[1], devices="cpu")
before = peak()
total = einfold.einsum("ij->", sys.argv[2], devices="cpu", host_memory="1MiB")
print(total, peak() - before)
"""


@pytest.mark.slow
def test_no_format_is_loaded_whole(save, rng):
    a = np.abs(integers(rng, (2, 2**21)))  # 32 MiB, in two lines
    words = [sys.executable, "-c", MEASURE, save("small", a[:, :9]), save("a", a)]
    total, growth = subprocess.check_output(words, env=environment(), text=True).split()
    assert float(total) == a.sum()
    assert int(growth) < 6 * MiB


def test_only_a_run_decodes_and_it_leaves_nothing(save, tmp_path, monkeypatch):
    path = save("a", np.ones((3, 4)))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    planned = einfold.plan("ij->", path)
    if save.in_place:
        assert planned(path) == 12
    else:
        with pytest.raises(einfold.SetupError, match=r"cannot create .*absent"):
            planned(path)
    assert einfold.einsum("ij->", path, scratch=tmp_path) == 12
    assert [file.name for file in tmp_path.iterdir()] == ["a"]


def test_a_result_replaces_an_input_of_another_format_whole(tmp_path):
    (tmp_path / "a").write_text("1 2\n3 4\n")
    einfold.einsum("ij->ji", tmp_path / "a", out=tmp_path / "a", overwrite=True)
    assert_same(np.load(tmp_path / "a"), np.array([[1.0, 3], [2, 4]]))


@pytest.mark.parametrize("name", ["a.npz", "a.npz:b", "b.CSV"])
def test_an_output_is_not_given_the_name_of_another_format(name, tmp_path):
    np.savez(tmp_path / "a.npz", a=[1])
    with pytest.raises(ValueError, match=r"only as \.npy"):
        einfold.einsum("i", tmp_path / "a.npz:a", out=tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]
    assert np.load(tmp_path / "a.npz")["a"] == [1]
