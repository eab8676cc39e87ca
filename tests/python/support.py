"""Data, the oracle and the command, for all tests."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import einfold

KiB, MiB, GiB = 2**10, 2**20, 2**30
TINY = {"devices": "sim:3", "device_memory": 32 * KiB}
TRANSFORM = "ijk,il,jm,kn->lmn"
DTYPES = [np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()]  # noqa: SIM905
COMMAND = [sys.executable, "-m", "einfold"]


@functools.cache
def _why_no_gpu():
    try:
        einfold.einsum("i,i", np.ones(2), np.ones(2), devices="cuda")
    except einfold.SetupError as error:
        # A GPU that is there but fails must fail the tests, and not skip them.
        if "not usable" not in str(error):
            raise
        return str(error).splitlines()[0]
    return None


def require_gpu():
    if reason := _why_no_gpu():
        pytest.skip(reason)


def several(devices, monkeypatch, link="peer"):
    """Makes the parts of a GPU foreign to each other, and gives or takes away peer access."""
    if devices.startswith("cuda"):
        require_gpu()
    monkeypatch.setenv("EINFOLD_SPLIT_GPU", link)
    monkeypatch.setenv("EINFOLD_SIM_PEERS", "1" if link == "peer" else "0")
    return devices


def require_memory(size):
    lines = Path("/proc/meminfo").read_text().splitlines()
    free = next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable")) * KiB
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        free = min(free, int(limit.read_text()))
    if free < size:
        pytest.skip(f"needs {size / GiB:.0f} GiB of memory, and {free / GiB:.0f} GiB are free")


def budget(devices, size):
    """Options that leave `size` bytes for the tiles on these devices."""
    return {"devices": devices, "host_memory" if devices == "cpu" else "device_memory": size}


def integers(rng, shape, dtype=np.float64, largest=2):
    """Small whole numbers, whose sums are exact in any order."""
    dtype = np.dtype(dtype)
    least, most = {"b": (0, 1), "u": (0, largest)}.get(dtype.kind, (-largest, largest))
    values = np.asarray(rng.integers(least, most + 1, shape, dtype=np.int8)).astype(dtype)
    if dtype.kind == "c":
        values.imag = rng.integers(least, most + 1, shape, dtype=np.int8)
    return values


def transform_operands(rng, extent, dtype=np.float64):
    return [integers(rng, (extent,) * rank, dtype) for rank in (3, 2, 2, 2)]


def transformed(operands):
    """The naive sum takes N^6 steps. On whole numbers, this gives the same."""
    return np.einsum(TRANSFORM, *operands, optimize=True)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def assert_within_budgets(options):
    report = einfold.last_report()
    assert report["peak_device_bytes"] <= options.get("device_memory", np.inf)
    assert report["peak_host_bytes"] <= options.get("host_memory", np.inf)


def check(*arguments, **options):
    """Compares one einsum with NumPy's, and returns its result."""
    keywords = {name: options[name] for name in ("dtype", "casting") if name in options}
    found = einfold.einsum(*arguments, **options)
    assert_same(found, np.einsum(*arguments, optimize=False, **keywords))
    assert_within_budgets(options)
    return found


def save_all(folder, arrays):
    paths = [folder / f"operand{number}.npy" for number in range(len(arrays))]
    for path, array in zip(paths, arrays, strict=True):
        np.save(path, array)
    return paths


def environment(**variables):
    """For a child that must find this very package, from whatever folder."""
    return {
        **os.environ,
        "PYTHONPATH": str(Path(einfold.__file__).absolute().parents[1]),
    } | variables


def run_command(*words, status=0, **variables):
    done = subprocess.run(
        [*COMMAND, *map(str, words)], env=environment(**variables), capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    return done
