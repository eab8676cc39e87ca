"""Contractions whose work follows a sparse operand's entries and fibres."""

import itertools
import string

import numpy as np
import pytest
from random_jobs import pick, relaid
from support import (
    TINY,
    TRANSFORM,
    KiB,
    MiB,
    assert_same,
    assert_within_budgets,
    budget,
    integers,
    require_gpu,
    run_command,
)

import einfold
from einfold import Symmetric
from ranks import run_on_ranks

pytest.importorskip("scipy", minversion="1.15")
sp = pytest.importorskip("scipy.sparse")

MTTKRP = "ijk,jr,kr->ir"


def scattered(rng, shape, count, dtype=np.float64):
    """Without duplicates or zeros."""
    coords = np.unique([rng.integers(0, extent, count) for extent in shape], axis=1)
    coords = rng.permutation(coords, axis=1)
    values = rng.choice([-2, -1, 1, 2], coords.shape[1]).astype(dtype)
    return sp.coo_array((values, tuple(coords)), shape=shape)


def fibres(x, *axes):
    return np.unique([x.coords[axis] for axis in axes], axis=1).shape[1]


def mttkrp(x, b, c):
    i, j, k = x.coords
    result = np.zeros((x.shape[0], b.shape[1]))
    np.add.at(result, i, x.data[:, None] * b[j] * c[k])
    return result


def flops():
    return einfold.last_report()["flops"]


def _random_pattern(rng, shape, group, dtype):
    """Whole numbers: scattered, in a few fibres or in a few slabs, and symmetric in `group`."""
    kept = rng.random(shape) < pick(rng, [0, 0.002, 0.02, 0.02, 0.2, 0.6])
    for _ in range(rng.integers(3)):
        kept &= rng.random([pick(rng, [n, n, 1]) for n in shape]) < 0.5
    kept |= rng.random([*shape[:-1], 1]) < pick(rng, [0, 0, 0.02])
    index = np.indices(shape)
    index[list(group)] = np.sort(index[list(group)], axis=0)
    return np.where(kept, integers(rng, shape, dtype, largest=1), 0).astype(dtype)[tuple(index)]


def _random_job(rng):
    """Subscripts, operands, the same as dense arrays, and which of them are conjugated."""
    rank = int(rng.integers(1, 5))
    extents = [int(rng.integers(2, min(40000 ** (1 / rank), 300) + 2)) for _ in range(rank)]
    group = range(rng.integers(rank), rank) if rng.random() < 0.5 else range(0)
    term = list("ijkl"[:rank])
    for axis in group:
        extents[axis] = extents[-1]
    if rank > 1 and rng.random() < 0.15:
        term[0], extents[0] = term[-1], extents[-1]
    if len({extents[axis] for axis in group}) != 1:
        group = range(0)
    dtype = pick(rng, ["f8", "f8", "f8", "f4", "c16", "c8", "i8", "i4", "?"])
    dense = _random_pattern(rng, extents, group, dtype if rng.random() < 0.8 else "i1")
    sparse = sp.coo_array(dense)
    if rank == 2:
        sparse = sparse.asformat(pick(rng, ["coo", "csr", "csc"]))
    operands = [Symmetric(sparse, [tuple(group)]) if len(group) > 1 else sparse]
    terms, arrays, extent_of = ["".join(term)], [dense], dict(zip(term, extents, strict=True))
    extent_of |= {label: int(rng.integers(2, 14)) for label in "abcd"}
    width = extent_of["a"]
    is_transform = rng.random() < 0.4
    same = {}
    for label, fresh in zip(dict.fromkeys(term), "abcd", strict=False):
        if is_transform:
            extent_of[fresh], labels = width, [label, fresh]
        elif rng.random() < 0.2:
            continue
        else:
            others = [pick(rng, term), pick(rng, "ab"), fresh]
            labels = [label, *(x for x in others if rng.random() < 0.45)]
            labels = [str(x) for x in rng.permutation(sorted(set(labels)))]
        shape = tuple(
            extent_of[x] if is_transform or x == label or rng.random() < 0.95 else 1 for x in labels
        )
        if np.prod(shape) > 50000:
            continue
        array = integers(rng, shape, dtype if rng.random() < 0.9 else "i1", largest=1)
        array = relaid(rng, array, pick(rng, ["plain", "plain", "fortran", "strided", "repeated"]))
        arrays.append(same.setdefault(shape, array) if is_transform else array)
        operands.append(sp.coo_array(arrays[-1]) if rng.random() < 0.1 else arrays[-1])
        terms.append("".join(labels))
    used = sorted(set("".join(terms)))
    output = [x for x in used if x in "abcd"]
    if not is_transform:
        output = [x for x in rng.permutation(used) if rng.random() < (0.7 if x in "abcd" else 0.3)]
    while np.prod([extent_of[x] for x in output]) > 50000:
        output.pop()
    conjugated = [rng.random() < 0.2 for _ in operands]
    return ",".join(terms) + "->" + "".join(output), operands, arrays, conjugated


@pytest.mark.parametrize("devices", ["cpu", "sim:3", "cuda"])
def test_random_structures_match_the_dense_oracle(devices):
    if devices == "cuda":
        require_gpu()
    for seed in range(120):
        check_random_job(seed, devices)


def check_random_job(seed, devices):
    rng = np.random.default_rng([1919, seed])
    subscripts, operands, arrays, conjugated = _random_job(rng)
    options = {"devices": devices, "threads": pick(rng, [1, 2, 3])}
    if rng.random() < 0.8:
        options |= budget(devices, pick(rng, [48, 48, 64, 128, 1024]) * KiB)
    dtype = np.result_type(*arrays)
    wide = [x.astype(dtype if dtype.kind in "ic" else float) for x in arrays]
    wide = [x.conj() if flag else x for x, flag in zip(wide, conjugated, strict=True)]
    expected = np.asarray(np.einsum(subscripts, *wide, optimize=("greedy", 2**24))).astype(dtype)
    qualifiers = [{"is_conjugate": int(flag)} for flag in conjugated]
    with einfold.options(**options):
        if any(conjugated):
            found = einfold.contract(subscripts, *operands, qualifiers=qualifiers)
        elif rng.random() < 0.3:
            found = einfold.einsum(subscripts, *operands, packed=True).dense()
        else:
            found = einfold.einsum(subscripts, *operands)
    job = f"seed {seed}: {subscripts} of {[(x.shape, x.dtype.str) for x in arrays]}, {options}"
    np.testing.assert_array_equal(found, expected, job, strict=True)
    assert_within_budgets(options)


@pytest.mark.parametrize("devices", ["cpu", "sim:1"])
def test_the_flops_are_those_of_the_entries_and_the_fibres(devices, rng):
    x, rank = scattered(rng, (300, 40, 5000), 3000), 16
    b, c = integers(rng, (40, rank)), integers(rng, (5000, rank))
    assert_same(einfold.einsum(MTTKRP, x, b, c, devices=devices), mttkrp(x, b, c))
    # A fibre that two chunks share counts in both.
    assert flops() == pytest.approx(2 * rank * (x.nnz + fibres(x, 0, 1)), rel=0.01)
    planned = einfold.plan(MTTKRP, x, b, c, devices=devices).report
    assert planned["flops"] == pytest.approx(flops(), rel=0.05)
    assert planned["largest_intermediate"] < 1.1 * rank * max(x.nnz, 300)


def test_fibres_are_counted_where_entries_cluster(rng):
    few = scattered(rng, (200, 200), 300)
    coords = [*(np.repeat(each, 100) for each in few.coords), np.tile(np.arange(100), few.nnz)]
    x = sp.coo_array((np.ones(few.nnz * 100), coords), shape=(200, 200, 100))
    factors = integers(rng, (200, 8)), integers(rng, (100, 8))
    planned = einfold.plan(MTTKRP, x, *factors, devices="cpu").report["flops"]
    assert planned == pytest.approx(16 * (x.nnz + few.nnz), rel=0.01)


def test_a_sampled_product_is_not_formed_whole(rng):
    x, a, b = scattered(rng, (400, 500), 900), integers(rng, (400, 64)), integers(rng, (500, 64))
    assert_same(einfold.einsum("ij,ik,jk->ij", x, a, b), x.toarray() * (a @ b.T))
    assert flops() == 4 * 64 * x.nnz


@pytest.mark.parametrize("options", [{}, budget("cpu", 4 * MiB), budget("sim:2", 4 * MiB)])
def test_a_tensor_of_ten_to_the_eighteenth_elements(options, rng):
    n = 10**6
    x = scattered(rng, (n, n, n), 20000)
    b, c = integers(rng, (n, 2), "i1"), integers(rng, (n, 2), "i1")
    assert_same(einfold.einsum(MTTKRP, x, b, c, **options), mttkrp(x, b, c))
    assert flops() <= 8 * x.nnz
    assert_within_budgets(options)
    assert einfold.einsum("ijk->", x, **options) == x.data.sum()


@pytest.mark.parametrize("options", [{"devices": "cpu"}, budget("cpu", 64 * KiB), TINY])
def test_more_axes_than_a_kernel_has_coordinates(options, rng):
    labels = string.ascii_lowercase[:10]
    x, factor = scattered(rng, (3,) * 10, 200), integers(rng, (*(3,) * 9, 2))
    for subscripts in (f"{labels},{labels[1:]}z->az", f"{labels},{labels[1:]}z->{labels[:9]}z"):
        expected = np.einsum(subscripts, x.toarray(), factor)
        assert_same(einfold.einsum(subscripts, x, factor, **options), expected)
        assert flops() < 5 * x.nnz  # devices may add their parts too


def test_a_plan_serves_any_pattern_within_its_budget(rng):
    options = budget("sim:2", 48 * KiB)
    b, c = integers(rng, (60, 40)), integers(rng, (60, 40))
    count = np.arange(1800)
    patterns = [
        (count % 60, count // 60, count % 7),
        (0 * count, count // 60, count % 60),
        (count // 60, 0 * count + 59, count % 60),
    ]
    tensors = [sp.coo_array((integers(rng, 1800), each), shape=(60,) * 3) for each in patterns]
    planned = einfold.plan(MTTKRP, tensors[2], b, c, **options)
    for x in tensors:
        assert_same(planned(x, b, c), mttkrp(x, b, c))
        assert_within_budgets(options)


def test_trees_cross_the_link_once(rng):
    x, b = scattered(rng, (200, 200), 2000), integers(rng, (200, 3000))
    assert_same(einfold.einsum("ij,jk", x, b, **budget("sim:1", 512 * KiB)), x @ b)
    report = einfold.last_report()
    assert report["stages"][0]["iterations"] > 20
    assert report["bytes_to_device"] < b.nbytes + 16 * x.nnz


def test_nan_times_an_absent_entry_is_left_out(rng):
    x, b = scattered(rng, (300, 300), 200), integers(rng, (300, 5))
    b[::7] = np.nan
    assert_same(einfold.einsum("ij,jk", x, b), x @ b)


def test_a_nearly_dense_operand_is_made_dense(rng):
    a, b = integers(rng, (200, 200)), integers(rng, (200, 400))
    assert_same(einfold.einsum("ij,jk", sp.csr_array(a), b, devices="cpu"), a @ b)
    assert flops() == 2 * 200 * 200 * 400


def test_two_operands_may_each_have_a_chain(rng):
    x, y = scattered(rng, (500, 600), 900), scattered(rng, (700, 500), 800)
    a, b = integers(rng, (600, 8)), integers(rng, (700, 8))
    assert_same(einfold.einsum("ij,jr,ki,kr->ir", x, a, y, b, **TINY), (x @ a) * (y.T @ b))
    assert flops() < 20 * (x.nnz + y.nnz) + 16 * 500


def test_a_large_network_does_not_price_an_operand_as_dense(rng):
    n, rank = 3000, 4
    x = scattered(rng, (n, n, n), 2000)
    b, c = integers(rng, (n, rank)), integers(rng, (n, rank))
    turns = [np.eye(rank)[rng.permutation(rank)] for _ in range(10)]
    subscripts = "ijk,ja,ka," + ",".join(map("".join, itertools.pairwise("abcdefghlmn"))) + "->in"
    found = einfold.einsum(subscripts, x, b, c, *turns)
    assert_same(found, np.linalg.multi_dot([mttkrp(x, b, c), *turns]))
    assert flops() < 100 * x.nnz


def test_the_search_counts_symmetry(rng):
    """Both trees of (a a^T) b take as many flops in full, and the first has a symmetric step."""
    a, b = np.empty((2000, 2000)), np.empty((2000, 1800))
    planned = einfold.plan("ip,jp,jk->ik", a, a, b, devices="cpu").report
    assert planned["flops"] < 0.9 * 4 * 2000**2 * 1800


def test_a_crystal_takes_a_tenth_of_the_flops(rng):
    n, reach = 3000, 39
    first = np.repeat(np.arange(n), 2 * reach)
    second = (first + np.tile(np.r_[-reach:0, 1 : reach + 1], n)) % n
    coords = np.hstack([(first, first, second), (first, second, first), (second, first, first)])
    x = Symmetric(sp.coo_array((np.ones(coords.shape[1], "f4"), coords), (n,) * 3), [(0, 1, 2)])
    u = np.empty((n, n), "f4")
    report = einfold.plan(TRANSFORM, x, u, u, u, packed=True, **budget("sim:1", 7000 * MiB)).report
    assert len(report["stages"]) == 1
    assert report["flops"] < 0.6 * n**4


def test_the_command_follows_the_entries_of_a_file(rng, tmp_path):
    n = 10**5
    x, b = scattered(rng, (n, n, n), 500), integers(rng, (n, 2))
    lines = [f"{i + 1} {j + 1} {k + 1} {v}" for i, j, k, v in zip(*x.coords, x.data, strict=True)]
    (tmp_path / "x.tns").write_text("\n".join([*lines, f"{n} {n} {n} 0\n"]))
    np.save(path := tmp_path / "b.npy", b)
    run_command("contract", MTTKRP, tmp_path / "x.tns", path, path, "-o", tmp_path / "out.npy")
    assert_same(np.load(tmp_path / "out.npy"), mttkrp(x, b, b))


def follow_entries_on_ranks(folder):
    rng = np.random.default_rng(0)
    n = 10**5
    x = scattered(rng, (n, n, n), 60000)
    b, c = integers(rng, (n, 8)), integers(rng, (n, 8))
    for more in ({}, {"host_memory": 16 * MiB}, {"checkpoint": f"{folder}/saved"}):
        assert_same(einfold.einsum(MTTKRP, x, b, c, comm="world", **more), mttkrp(x, b, c))
        assert flops() <= 32 * x.nnz
        assert_within_budgets(more)
    matrix = scattered(rng, (3000, n), 60000)
    own = [matrix.tocsr(), matrix.tocsc()][einfold.Ranks().rank]
    assert_same(einfold.einsum("ij,jr->ri", own, b, comm="world"), (matrix @ b).T)
    for seed in range(30):
        with einfold.options(comm="world"):
            subscripts, operands, arrays, _ = _random_job(np.random.default_rng([2, seed]))
            found = einfold.einsum(subscripts, *operands, dtype="c16")
        wide = [x.astype("c16") for x in arrays]
        assert_same(found, np.asarray(np.einsum(subscripts, *wide, optimize=("greedy", 2**24))))


@pytest.mark.slow
def test_ranks_follow_the_entries(tmp_path):
    run_on_ranks(2, follow_entries_on_ranks, tmp_path, timeout=120)
