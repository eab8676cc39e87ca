"""Writes the inputs from which the fuzzers start: seeds.py FOLDER."""

import gzip
import io
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).resolve().parents[1] / "python" / "fixtures"
REAL = np.arange(6.0).reshape(2, 3) - 1.5


def saved(save, *arguments, **keywords):
    file = io.BytesIO()
    save(file, *arguments, **keywords)
    return file.getvalue()


def zip64(save):
    """An archive with all the records that one of over 4 GiB has."""
    limit, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, 1
    try:
        return saved(save, b=REAL, a=REAL.T)
    finally:
        zipfile.ZIP64_LIMIT = limit


def checkpoint_seeds():
    """The fixtures' states: as they are, and in the form that is given its digests."""
    for file in sorted(FIXTURES.glob("killed_v*/*/*.state")):
        first, members = file.read_bytes().split(b"\n")[:2]
        _, kind, version, _ = first.split()
        yield first + b"\n" + members + b"\n"
        yield kind[:1] + version + members.partition(b",")[2] + b"\n"
    steps = (FIXTURES / "steps_v1/einfold.steps.state").read_bytes()
    yield from (steps, b"s" + steps.splitlines()[1])


def sparse_members(**arrays):
    """As sparse_npz_fuzz takes them."""
    return b"~".join(f"{key}:".encode() + saved(np.save, x) for key, x in arrays.items())


ROWS = {"indices": [1, 0], "indptr": [0, 1, 2]}
BANNER = "%%MatrixMarket matrix "
SEEDS = {
    "subscripts": [
        "ij,jk->ik",
        "\ufeff...ii, ... j\r\n- > j...\0\2\3\1\2\2\1\3",
        "aBé,é😀,->aé",
        "ij\u00a0,jk\u2192ik\u2026->z",
    ],
    "options": [
        "--devices cuda:0,2 --device-memory '7.5 GB' --host_memory=80% --threads 4 --overwrite",
        '\ufeff--devices=sim:3 --scratch "a b" --precision tf32 --dtype complex64 --casting safe',
        "--search-seconds 2.5 --search-trials 1e3 --seed 7 --max-intermediate 2^30 --report r",
        "--gpus 2 --fbmem 7500 --sysmem 100 --checkpoint c --strip-exponent=no --slices 3:8",
        "shape 400x30X2",
        "shape (4, 3,)",
        "shape scalar",
    ],
    "network": [
        (FIXTURES / "plan_v1.json").read_bytes(),
        '{"inputs": ["aé", "éc", [1]], "output": "a", "path": [[0, 2], [0, 1]], "x": [true, NaN],'
        ' "size_dict": {"a": 1, "\\u00e9": 4.0, "c": 0, "1": 2, "\\ud83d\\ude00\\n": 3e0}}',
    ],
    "checkpoint": list(checkpoint_seeds()),
    "npy": [
        saved(np.save, REAL),
        saved(np.save, REAL.T.astype(">c8")),
        saved(np.lib.format.write_array, REAL > 0, (3, 0)),
        saved(np.save, np.array([None])),
        saved(np.save, np.zeros(2, "i1,f4")),
        gzip.compress(saved(np.save, REAL)),
        pickle.dumps(1),
        *(saved(save, a=REAL) for save in (np.savez, np.savez_compressed)),
        *(zip64(save) for save in (np.savez, np.savez_compressed)),
    ],
    "text_matrix": [
        saved(np.savetxt, REAL, header="x y z"),
        saved(np.savetxt, REAL * (1 + 2j), fmt="%g", delimiter=","),
        "1.0 + 2.0im\tNaN - Inf*im\n1.0f0 + 0.0f0im\ttrue\n",
        "1+2i,-Inf,3 # note\r4,5e-400,6,\r",
        "  1.0D+00 (1.0, -2.5-100)\n% comment\n \u22123 1e999\n",
        'sep=;\r\n"a";"b"\r\n"1,5";2;\r\n;;\r\n1,234;4\r\n'.encode("utf-16"),
        '\ufeff"",a,b\n"r ""1""",1,"2,5"\n#N/A,3,4\n',
        "0,1,2\n0.5,1.5,2.5\n",
        gzip.compress(b"1|2\n3|4\n"),
    ],
    "frostt": [
        "# note\n1 1 2 1.5\n2 3 1 -2D0\r\n1 1 2.0 1\n",
        "2 2\n3 4\n1 1 1\n3 4 2 # note\n",
        "1\n90\n" + "".join(f"{i * 7 % 31 + 1} {i}\n" for i in range(90)),
        gzip.compress(b"2 5\n"),
    ],
    "sparse_npz": [
        sparse_members(format=b"csr", shape=[2, 2], data=[1.0, 2], **ROWS),
        sparse_members(format="csc", shape=[2, 2], data=[1j, 2], **ROWS),
        sparse_members(format=b"bsr", shape=[4, 6], data=np.ones((2, 2, 3), "f2", "F"), **ROWS),
        sparse_members(format=b"dia", shape=[4, 3], data=REAL, offsets=[-2, 1]),
        sparse_members(format=b"coo", shape=[2, 3], data=[True], row=[1], col=np.ones(1, ">u2")),
        sparse_members(fill_value=0, shape=[2, 3, 4], data=[1, 2], coords=np.ones((3, 2), "i4")),
        sparse_members(fill_value=0, shape=[3, 2, 4], data=[1, 2], compressed_axes=[1], **ROWS),
    ],
    "matrix_market": [
        BANNER + "coordinate real general\n% note\n2 3 3\n1 1 1.5\n2 3 -1D2\n1 1 2\n",
        BANNER + "coordinate complex hermitian\r\n2 2 2\r\n1 1 1 0\r\n2 1 3 -4\r\n",
        BANNER + "coordinate pattern symmetric\n3 3 2\n2 1\n3 3\n",
        BANNER + "array integer skew-symmetric\n3 3\n1\n-2\n3\n",
        (BANNER + "array unsigned-integer symmetric\n2 2\n1\n2\n3\n").encode("utf-16"),
        gzip.compress((BANNER + "array double general\n2 1\n1\n2\n").encode()),
    ],
}

if __name__ == "__main__":
    for target, seeds in SEEDS.items():
        folder = Path(sys.argv[1]) / target
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (folder / f"seed{number}").write_bytes(seed.encode() if isinstance(seed, str) else seed)
