"""einfold.numpy's readers and writers beside NumPy's, on arrays that exceed the budgets."""

import io
import os
import pickle

import numpy as np
import pytest
from support import assert_same

import einfold
import einfold.numpy as enp
from einfold.numpy import _files, _pieces

PIECE = 1000


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch, tmp_path, nothing_kept):
    """No copy in NumPy's memory may be larger than a piece."""
    whole = enp.ndarray.__array__

    def at_most_a_piece(self, *arguments, **keywords):
        assert self.size <= PIECE
        return whole(self, *arguments, **keywords)

    monkeypatch.setattr(enp.ndarray, "__array__", at_most_a_piece)
    for module in (_files, _pieces):
        monkeypatch.setattr(module, "PIECE", PIECE)
    with einfold.options(devices="cpu", host_memory="128KiB", scratch=tmp_path):
        yield


def assert_holds(array, expected):
    assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
    assert enp.array_equal(array, expected)


@pytest.mark.parametrize("name", ["savez", "savez_compressed"])
def test_archives_are_numpys(name, rng, tmp_path):
    values = {"arr_0": rng.normal(size=(3, 9000)), "mask": rng.random((7, 500)).T < 0.5}
    values |= {"one": np.array(2j), "none": np.empty((0, 3), "i2")}
    first, *others = map(enp.asarray, values.values())
    assert first.device == "file"
    getattr(enp, name)(tmp_path / "a", first, **dict(zip([*values][1:], others, strict=True)))
    with np.load(tmp_path / "a.npz") as numpys, enp.load(tmp_path / "a.npz") as own:
        assert own.files == numpys.files
        assert len(own) == len(values)
        for key, expected in values.items():
            assert_same(numpys[key], expected)
            assert_holds(own[key], expected)
        with pytest.raises(KeyError, match="no array 'b'"):
            own["b"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    enp.savez(path := tmp_path / "a.npz", x=[1, 2])
    with pytest.raises(enp.NotCoveredError, match="<U1"):
        enp.savez(path, x=[3], y=["a"])
    with pytest.raises(ValueError, match="arr_0 names two"):
        enp.savez(path, [1], arr_0=[2])
    with pytest.raises(FileNotFoundError, match=r"b\.npz"):
        enp.savez(tmp_path / "absent" / "b", [1])
    assert os.listdir(tmp_path) == ["a.npz"]
    assert enp.load(path)["x"].tolist() == [1, 2]


def test_raw_bytes_and_open_files(rng, tmp_path):
    values = rng.normal(size=(150, 200))
    enp.asarray(values).T.tofile(path := tmp_path / "raw")
    assert path.read_bytes() == values.T.tobytes()
    for keywords in ({}, {"dtype": ">i2", "count": 2500, "offset": 6}, {"count": 10**9}):
        expected = np.fromfile(path, **keywords)
        assert_holds(enp.fromfile(path, **keywords), expected + 0)
    enp.save(stream := io.BytesIO(), enp.asarray(values)[::-1])
    assert_same(np.load(io.BytesIO(stream.getvalue())), values[::-1])
    enp.arange(3).dump(path)
    assert path.read_bytes() == enp.arange(3).dumps()
    assert pickle.loads(path.read_bytes()).tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.txt", "a.csv.gz"])
def test_text_there_and_back(name, rng, tmp_path):
    values = rng.normal(size=(4000, 5))
    form = {"delimiter": ",", "header": "five\ncolumns", "footer": "end"}
    enp.savetxt(path := tmp_path / name, enp.asarray(values), **form)
    assert_same(np.loadtxt(path, delimiter=","), values)
    for keywords in ({}, {"skiprows": 3, "usecols": (4, 0), "unpack": True}, {"max_rows": 777}):
        expected = np.loadtxt(path, delimiter=",", **keywords)
        assert_holds(enp.loadtxt(path, delimiter=",", **keywords), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ("7", {}),
        ("7", {"ndmin": 1}),
        ("1 2 3", {"ndmin": 2}),
        ("1\n2\n3", {"ndmin": 2}),
        ("", {}),
        ("0,1,2\n0.5,1.5,2.5", {"delimiter": ","}),
        ("1 2\n\n# three\n4 5", {"dtype": "f4"}),
        (f"{2**60 + 1} 2", {"dtype": int}),
        ("1+2j 3", {"dtype": complex}),
        ("a:1 ! note\nb:2", {"delimiter": ":", "comments": "!", "usecols": 1}),
        ("ff 1", {"converters": lambda cell: int(cell, 16)}),
    ],
    ids=range(11),
)
def test_loadtxt_reads_what_numpy_reads(text, keywords, tmp_path):
    (path := tmp_path / "a.txt").write_text(text)
    for source in (path, io.StringIO(text)):
        assert_holds(enp.loadtxt(source, **keywords), np.loadtxt(path, **keywords))


@pytest.mark.parametrize(
    ("text", "words"), [("1 2\n3", "row 2 has 1"), ("1 2\n3 x", "'x'"), ("1+2j", "1.2j")]
)
def test_loadtxt_refuses_what_is_no_table(text, words, tmp_path):
    (path := tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match=words):
        enp.loadtxt(path)
    with pytest.raises(FileNotFoundError):
        enp.loadtxt(tmp_path / "absent.txt")


def test_pythons_own_code_gets_pieces():
    x = enp.fromiter(range(20_000), float)
    assert_holds(x, np.arange(20_000.0))
    assert_holds(enp.vectorize(max)(x[:, None], [3.0, 7.0]), np.arange(2e4)[:, None].clip([3, 7]))
