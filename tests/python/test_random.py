"""Random jobs match NumPy's naive einsum exactly, on every device."""

import contextlib
import math
import zlib

import numpy as np
import pytest
from random_jobs import LAYOUTS, pick, random_job, relaid
from support import KiB, assert_same, assert_within_budgets, budget, save_all

import einfold

JOBS = 40


def in_memory(job, rng, folder):
    return einfold.einsum(job.subscripts, *job.operands, **job.options)


def into_out(job, rng, folder):
    out = relaid(rng, np.ones_like(job.expected), pick(rng, LAYOUTS[:-1]))
    assert einfold.einsum(job.subscripts, *job.operands, out=out, **job.options) is out
    return out.astype(job.expected.dtype)


def over_an_operand(job, rng, folder):
    """One operand and the output lie in the same bytes, from one address or from two."""
    number = rng.integers(len(job.operands))
    operand = job.operands[number]
    memory = np.zeros(max(operand.nbytes, job.expected.nbytes) + 64, np.uint8)

    def view(like, offset):
        order = pick(rng, "CCCF")
        return np.ndarray(like.shape, like.dtype, memory, offset, order=order)

    operands = list(job.operands)
    operands[number] = view(operand, 0)
    operands[number][...] = operand
    out = view(job.expected, pick(rng, [0, 0, 0, 64]))
    overwrite = bool(rng.random() < 0.7)
    return einfold.einsum(job.subscripts, *operands, out=out, overwrite=overwrite, **job.options)


def through_files(job, rng, folder):
    paths = save_all(folder, job.operands)
    operands = [pick(rng, [path, path, x]) for path, x in zip(paths, job.operands, strict=True)]
    out = pick(rng, [folder / "out.npy", pick(rng, paths)])
    options = {**job.options, "scratch": folder, "overwrite": bool(rng.random() < 0.5)}
    einfold.einsum(job.subscripts, *operands, out=out, **options)
    return np.load(out)


def as_planned(job, rng, folder):
    plan = einfold.plan(job.subscripts, *job.operands, **job.options)
    result = plan(*job.operands)
    planned, counted = plan.report, einfold.last_report()
    for key in ("flops", "bytes_to_device", "bytes_from_device"):
        # Where devices share a loop, each repeats what is hoisted above it.
        slack = 0 if len(counted["devices"]) == 1 else len(counted["devices"]) - 1
        assert planned[key] <= counted[key] <= planned[key] * (1 + slack), key
    for key in ("peak_device_bytes", "peak_host_bytes"):
        assert counted[key] <= planned[key], key
    return result


@contextlib.contextmanager
def named(job):
    try:
        yield
    except Exception as error:
        raise AssertionError(f"in {job}") from error


def run_random_job(seed, devices, way, folder):
    rng = np.random.default_rng([seed, zlib.crc32(f"{devices} {way.__name__}".encode())])
    job = random_job(rng, devices)
    with named(job):
        assert_same(np.asarray(way(job, rng, folder)), job.expected)
        assert_within_budgets(job.options)
    return math.prod(stage["iterations"] for stage in einfold.last_report()["stages"])


@pytest.mark.parametrize("way", [in_memory, into_out, over_an_operand, through_files, as_planned])
def test_random_jobs_match_numpy_exactly(devices, way, tmp_path):
    iterations = [run_random_job(seed, devices, way, tmp_path) for seed in range(JOBS)]
    assert max(iterations) > 1, "no job was tiled"


def run_random_network(seed, devices, folder):
    """More steps than the planner weighs one by one, with labels that up to three tensors share."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(8, 22))
    terms = [[] for _ in range(count)]
    extents = rng.integers(2, 6, int(count * 1.6))
    for label in range(len(extents)):
        emptiest = np.argsort([len(term) + 3 * rng.random() for term in terms])
        for tensor in emptiest[: pick(rng, [1, 2, 2, 2, 2, 3])]:
            terms[tensor].append(label)
    output = rng.permutation(len(extents))[: rng.integers(7)].tolist()
    # Integers wrap, so that every order of contraction gives the same bits.
    operands = [rng.integers(-9, 9, extents[term]) for term in terms]
    arguments = [*(x for pair in zip(operands, terms, strict=True) for x in pair), output]
    options = {"host_memory": pick(rng, [32, 64, 4096]) * KiB, **budget(devices, 32 * KiB)}
    with named(f"network {seed} with {options}"):
        found = einfold.einsum(*arguments, scratch=folder, **options)
        assert_same(found, np.einsum(*arguments, optimize=("greedy", 2**30)))
        assert_within_budgets(options)
    return len(einfold.last_report()["stages"])


def test_random_networks_match_numpy_exactly(devices, tmp_path):
    stages = [run_random_network(seed, devices, tmp_path) for seed in range(12)]
    assert max(stages) > 1, "no network was cut"
