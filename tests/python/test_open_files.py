"""More files, and more arrays in scratch, than the process may have open."""

import os
import resource

import numpy as np
import pytest
from support import KiB, assert_same, run_command, save_all

import einfold
import einfold.numpy as enp

COUNT = 1200


@pytest.fixture(autouse=True)
def _limit():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def signs(rng):
    return rng.choice([-1.0, 1.0], (COUNT, 5))


def test_more_operands_than_descriptors(rng, tmp_path):
    vectors = signs(rng)
    paths = save_all(tmp_path, vectors)
    for path, vector in zip(paths[::2], vectors[::2], strict=True):
        np.savetxt(path.with_suffix(".txt"), vector)
    subscripts = ",".join("i" * COUNT) + "->i"
    paths[::2] = [path.with_suffix(".txt") for path in paths[::2]]
    assert_same(einfold.einsum(subscripts, *paths, optimize="greedy"), vectors.prod(0))
    run_command("contract", subscripts, *paths, "-o", tmp_path / "out.npy", "--search-seconds", 0.1)
    assert_same(np.load(tmp_path / "out.npy"), vectors.prod(0))


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_more_loaded_arrays_than_descriptors(mode, rng, tmp_path):
    vectors = signs(rng)
    paths = save_all(tmp_path, vectors)
    arrays = [enp.load(path, mmap_mode=mode) for path in paths]
    assert_same(np.asarray(sum(arrays)), vectors.sum(0))
    if mode == "r+":
        arrays[-1] += 1
        assert_same(np.load(paths[-1]), vectors[-1] + 1)
    os.replace(paths[0], paths[-1])
    with pytest.raises(einfold.SetupError, match="replaced or removed"):
        np.asarray(arrays[-1])


def test_more_arrays_in_scratch_than_descriptors(tmp_path, nothing_kept):
    def made(number):
        return enp.asarray(np.full(1000 + number, float(number)))

    open_before = len(os.listdir("/proc/self/fd"))
    with einfold.options(devices="cpu", host_memory=128 * KiB, scratch=tmp_path):
        arrays = {number: made(number) for number in range(COUNT)}
        assert len(os.listdir("/proc/self/fd")) <= max(open_before, 512) + 8
        for number in range(0, COUNT, 3):  # later arrays fill the gaps
            del arrays[number]
        arrays |= {number: made(number) for number in range(COUNT, COUNT + 200)}
        for number, array in arrays.items():
            assert_same(np.asarray(array), np.full(1000 + number, float(number)))
        del arrays, array
    assert len(os.listdir("/proc/self/fd")) <= open_before


def test_a_few_descriptors_do_and_none_get_a_remedy(tmp_path, nothing_kept):
    def leave(spare):
        lowest = os.open(os.devnull, os.O_RDONLY)
        os.close(lowest)
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest + spare, hard))

    (path,) = save_all(tmp_path, [np.ones(2)])
    leave(9)
    with einfold.options(devices="cpu", host_memory=128 * KiB):
        arrays = [enp.ones(20_000) for _ in range(99)]
        assert float(sum(arrays).sum()) == 99 * 20_000
    leave(0)
    with pytest.raises(einfold.SetupError, match="ulimit -n"):
        einfold.einsum("i->", path)
