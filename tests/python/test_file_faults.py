"""Limits, full disks, files that shrink and missing libraries, all provoked for real."""

import contextlib
import gzip
import io
import json
import os
import re
import subprocess
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, GiB, MiB, assert_same, environment

import einfold

pytestmark = pytest.mark.slow

OLDER = b"an older result"


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_2_0(
        file, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def deflated(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy_header((1,) * 65) + bytes(8), "65 dimensions; the limit is 64"),
        (npy_header((2**40, 2**40)), r"larger than 2\^61"),
        (npy_header((2**40,)), "truncated: its header promises 8796093022208 bytes"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "claims 4294967295 bytes.*limit is 1024 KiB"),
        (deflated(npy_header((2**40,))), "truncated: its header promises"),
        (gzip.compress(npy_header((2**40,))), "truncated: its header promises"),
        (b"%%MatrixMarket matrix array real general\n9999999 9999999\n1\n", "truncated"),
        (b"%%MatrixMarket matrix coordinate real general\n9 9 99999999999\n", "truncated"),
    ],
    ids=range(8),
)
def test_a_header_past_the_limits_is_refused_while_planning(content, message, tmp_path):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        einfold.plan("...->...", tmp_path / "a")


def test_a_dataset_that_no_disk_holds_is_refused(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a", "w") as file:
        file.create_dataset("empty", (2**26, 2**26), "f8", chunks=(64, 64))
    with pytest.raises(einfold.SetupError, match=r"decodes to 32 PiB, but .* free"):
        einfold.einsum("ij->", tmp_path / "a")


def test_the_limits_on_networks_and_subscripts(tmp_path):
    def load(text):
        (tmp_path / "a.json").write_text(text)
        return einfold.load_plan(tmp_path / "a.json")

    with pytest.raises(ValueError, match="at most 64 levels"):
        load("[" * 100_000)
    with pytest.raises(ValueError, match="items; the limit is 20000000"):
        load("," * 20_000_001)
    with pytest.raises(ValueError, match=r"inputs\[0\] has 65 dimensions; the limit is 64"):
        load(json.dumps({"inputs": ["a" * 65], "output": "", "size_dict": {"a": 1}}))
    with pytest.raises(ValueError, match="more than 1000000 operands"):
        einfold.einsum("," * 1_000_000, 1)
    os.truncate(tmp_path / "a.json", GiB)
    with pytest.raises(ValueError, match="the limit for a network or plan is 256 MiB"):
        einfold.load_plan(tmp_path / "a.json")


def run_script(script, folder, private_mounts=True):
    """A shell script in which `einfold` is the command. Its mounts are seen by nothing else."""
    prefix = ["unshare", "--map-root-user", "--mount"] if private_mounts else []
    if private_mounts:
        probe = ["sh", "-c", f"{' '.join(prefix)} mount -t tmpfs none ."]
        if subprocess.run(probe, cwd=folder, capture_output=True).returncode != 0:
            pytest.skip("this system allows no private mounts")
    script = f'einfold() {{ "{COMMAND[0]}" -m einfold "$@"; }}\n{script}'
    return subprocess.run(
        [*prefix, "sh", "-c", script], cwd=folder, env=environment(), capture_output=True, text=True
    )


@pytest.fixture
def inputs(rng, tmp_path):
    """A matrix of 2 MiB as a.npy and a.npz, which must still be that after the test."""
    a = rng.integers(0, 2, (512, 512)).astype(float)
    np.save(tmp_path / "a.npy", a)
    np.savez_compressed(tmp_path / "a.npz", a)
    (tmp_path / "disk").mkdir()
    yield
    assert_same(np.load(tmp_path / "a.npy"), a)
    assert_same(np.load(tmp_path / "a.npz")["arr_0"], a)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("contract ij,jk a.npy a.npy -o disk/q.npy", "reserve 2048 KiB for disk/q.npy: No space"),
        ("qr a.npy -o disk", r"for disk/q.npy: No space left on device \(1020 KiB are free\)"),
        ("contract ij a.npz -o out.npy --scratch disk", "decodes to 2048 KiB, but disk has 1020"),
    ],
)
def test_a_full_disk_leaves_the_older_output(line, message, inputs, tmp_path):
    done = run_script(
        f"""mount -t tmpfs -o size=1m none disk && echo older > disk/q.npy
        einfold {line}; echo $?; ls -A disk; cat disk/q.npy""",
        tmp_path,
    )
    assert done.stdout.split() == ["4", "q.npy", "older"]
    assert re.search(message, done.stderr)
    assert "Free some space" in done.stderr
    assert not (tmp_path / "out.npy").exists()


@pytest.mark.parametrize("line", ["ij,jk a.npy a.npy", "'ij->' a.npz"])
def test_a_limit_on_file_size_leaves_the_older_output(line, inputs, tmp_path):
    (tmp_path / "disk" / "out.npy").write_bytes(OLDER)
    done = run_script(f"ulimit -f 100; einfold contract {line} -o disk/out.npy", tmp_path, False)
    assert done.returncode == 4
    assert re.search(r"(?s)File too large.*ulimit -f", done.stderr)
    assert [path.read_bytes() for path in (tmp_path / "disk").iterdir()] == [OLDER]


def test_an_input_that_shrinks_in_mid_run_is_named(tmp_path):
    path, out = tmp_path / "a.npy", tmp_path / "out.npy"
    path.write_bytes(npy_header((2**34,)))
    os.truncate(path, 129 * GiB)  # a hole, which takes far longer to read than we take to act
    out.write_bytes(OLDER)
    words = [*COMMAND, "contract", "i->", path, "-o", out, "--host-memory", "8MiB"]
    with subprocess.Popen(words, env=environment(), stderr=subprocess.PIPE, text=True) as child:
        counters = Path(f"/proc/{child.pid}/io")
        with contextlib.suppress(OSError):
            while child.poll() is None and int(counters.read_text().split()[1]) < 64 * MiB:
                time.sleep(0.01)
        os.truncate(path, 1000)
        message = child.communicate()[1]
    assert child.returncode == 4
    assert re.search(r"a\.npy shrank to 1000 bytes while it was read\. Run again", message)
    assert sorted(tmp_path.iterdir()) == [path, out]
    assert out.read_bytes() == OLDER


def test_a_missing_library_is_named_and_other_formats_still_work(inputs, tmp_path):
    (tmp_path / "a.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    np.savez(tmp_path / "stored.npz", [1.0])
    package = Path(einfold.__file__).absolute().parent
    done = run_script(
        f"""for library in /usr/lib*/libhdf5*.so* /usr/lib/*/libhdf5*.so.*; do
          [ ! -e $library ] || mount --bind a.h5 $library
        done
        mount -t tmpfs none "{package.parent}/h5py.libs"
        unset CONDA_PREFIX LD_LIBRARY_PATH
        for name in stored.npz a.h5; do
          "{package}/bin/einfold" contract ... $name -o out.npy; echo $?
        done""",
        tmp_path,
    )
    assert done.stdout.split() == ["0", "4"], done.stderr
    assert re.search(r"(?s)a\.h5 is an HDF5 file, but .* did not load.*Install hdf5", done.stderr)
    assert_same(np.load(tmp_path / "out.npy"), np.ones(1))
