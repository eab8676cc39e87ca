"""Symmetric and packed tensors, against the dense oracle."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest
from support import (
    DTYPES,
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
import einfold.numpy as enp
from einfold import Packed, Symmetric
from ranks import barrier, run_on_ranks

ALL_THREE, PAIR, PAIRS = [(0, 1, 2)], [(0, 1)], [(0, 1), (2, 3)]
FOUR_INDEX = "pqrs,pi,qj,rk,sl->ijkl"
SMALL = {"devices": "cpu", "host_memory": 128 * KiB}


@pytest.fixture(params=[{"devices": "cpu"}, SMALL, TINY], ids=["ample", "cpu", "sim"])
def place(request):
    return request.param


def _descending(extent, count):
    """The tuples i >= j >= k in C order, as an array for each index."""
    ascending = itertools.combinations_with_replacement(range(extent), count)
    return tuple(np.array(sorted(each[::-1] for each in ascending), int).reshape(-1, count).T)


def pack(dense, axes):
    if axes == "s8":
        return pack(pack(dense, PAIRS), PAIR)
    for group in reversed(axes):
        dense = dense[(slice(None),) * group[0] + _descending(dense.shape[group[0]], len(group))]
    return np.array(dense, order="C")


def symmetric(rng, shape, axes, dtype=np.float64):
    """Each element is that of a random tensor at its sorted indices."""
    index = np.indices(shape)
    for group in PAIRS if axes == "s8" else axes:
        index[list(group)] = np.sort(index[list(group)], axis=0)
    if axes == "s8":
        is_first = index[0] * shape[0] + index[1] < index[2] * shape[0] + index[3]
        index = np.where(is_first, index, index[[2, 3, 0, 1]])
    return integers(rng, shape, dtype, largest=3)[tuple(index)]


def packed(dense, axes):
    return Packed(pack(dense, axes), dense.shape, axes)


class Indexed:
    """A store."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, box):
        return self.values[box].copy()

    def __setitem__(self, box, values):
        self.values[box] = values


def test_the_layouts_are_pyscfs():
    assert_same(
        Packed(np.arange(6), (3, 3), PAIR).dense(), np.array([[0, 1, 3], [1, 2, 4], [3, 4, 5]])
    )
    assert Packed(np.arange(10), (3, 3, 3), ALL_THREE).dense()[1, 2, 0] == 5
    eightfold = Packed(np.arange(6), (2,) * 4, "s8").dense().reshape(4, 4)
    assert_same(eightfold, np.array([[0, 1, 1, 3], [1, 2, 2, 4], [1, 2, 2, 4], [3, 4, 4, 5]]))


def _random_structure(rng):
    if rng.random() < 0.2:
        return (int(rng.integers(1, 10)),) * 4, "s8"
    shape, axes, rank = [], [], rng.integers(2, 6)
    while len(shape) < rank:
        count = int(rng.integers(1, rank - len(shape) + 1))
        axes += [tuple(range(len(shape), len(shape) + count))] * (count > 1)
        shape += [int(rng.integers(1, round(30000 ** (1 / rank))))] * count
    return tuple(shape), axes


def _held(rng, data, path):
    """The array in one of the places where data may be."""
    kind = rng.integers(6)
    if kind < 2:
        np.save(path, np.asfortranarray(data) if kind and data.size < 2000 else data)
        return path
    backwards = (slice(None, None, -1),) * data.ndim
    return [data, np.asfortranarray(data), data[backwards].copy()[backwards], Indexed(data)][
        kind - 2
    ]


def _random_job(rng, folder):
    """Subscripts, operands, and the same operands as dense arrays."""
    shape, axes = _random_structure(rng)
    dtype = rng.choice(["f8", "f8", "c16", "i4", "i8"])
    dense = symmetric(rng, shape, axes, dtype)
    data = _held(
        rng, pack(dense, axes) if (is_packed := rng.random() < 0.75) else dense, folder / "in.npy"
    )
    operands = [Packed(data, shape, axes) if is_packed else Symmetric(data, axes)]
    terms, arrays, output, matrices = ["abcde"[: len(shape)]], [dense], [], {}
    is_uniform = rng.random() < 0.5
    for label, extent in zip(terms[0], shape, strict=True):
        fate = 0 if is_uniform else rng.integers(5)
        if fate < 2:
            matrix = matrices.setdefault(
                extent, integers(rng, (extent, rng.integers(1, extent + 2)))
            )
            arrays.append(matrix if fate == 0 else matrix.copy())
            operands.append(arrays[-1])
            terms.append(label + label.upper())
        if fate < 4:
            output.append(label.upper() if fate < 2 else label)
    if rng.random() < 0.25:
        rng.shuffle(output)
    subscripts = f"{','.join(terms)}->{''.join(output)}"
    if shape[0] == shape[-1] and rng.random() < 0.15:  # a diagonal
        last = terms[0][-1]
        terms = [term.replace(last, "a") for term in terms]
        output = dict.fromkeys("".join(output).replace(last, "a"))
        subscripts = f"{','.join(terms)}->{''.join(output)}"
    return subscripts, operands, arrays


@pytest.mark.parametrize("devices", ["cpu", "sim:3", "cuda"])
def test_random_expressions_match_the_dense_oracle(devices, tmp_path, seeds=range(60)):
    if devices == "cuda":
        require_gpu()
    symmetric_results = 0
    for seed in seeds:
        rng = np.random.default_rng(seed)
        subscripts, operands, arrays = _random_job(rng, tmp_path)
        expected = np.asarray(np.einsum(subscripts, *arrays, optimize=True))
        options = budget(devices, int(rng.choice([96 * KiB, 256 * KiB, 64 * MiB])))
        found = einfold.einsum(subscripts, *operands, **options)
        assert np.array_equal(found, expected), (seed, subscripts, operands[0])
        result = einfold.einsum(subscripts, *operands, packed=True, **options)
        assert_within_budgets(options)
        assert np.array_equal(result.data, pack(expected, result.axes)), (seed, subscripts)
        assert np.array_equal(result.dense(**options), expected), (seed, subscripts)
        if not result.axes:
            continue
        symmetric_results += 1
        data = _held(rng, np.full_like(result.data, 99), tmp_path / "out.npy")
        einfold.einsum(
            subscripts, *operands, out=Packed(data, result.shape, result.axes), **options
        )
        written = np.load(data) if isinstance(data, Path) else getattr(data, "values", data)
        assert np.array_equal(written, result.data), (seed, subscripts)
    assert symmetric_results > len(seeds) // 3


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((700, 700), PAIR), ((70,) * 3, ALL_THREE), ((24,) * 4, "s8"), ((3,) * 9, [tuple(range(9))])],
)
@pytest.mark.parametrize("devices", ["cpu", "sim:1"])
def test_large_tiles_are_cut_into_blocks_for_threads(shape, axes, devices, rng, tmp_path):
    dense = symmetric(rng, shape, axes) + 0.5
    np.save(tmp_path / "in.npy", pack(dense, axes))
    with einfold.options(devices=devices, threads=2):
        for data in (pack(dense, axes), tmp_path / "in.npy"):
            assert_same(Packed(data, shape, axes).dense(), dense)
        whole = Symmetric(np.asfortranarray(dense), axes)
        assert_same(einfold.einsum("...", whole, packed=True).data, pack(dense, axes))
        einfold.einsum("...", whole, out=tmp_path / "out.npy", packed=True)
    assert_same(np.load(tmp_path / "out.npy"), pack(dense, axes))


def test_a_gpu_sends_back_little_more_than_the_distinct_elements():
    vector = np.arange(400, dtype=np.float32) % 7
    result = einfold.einsum("i,j,k", vector, vector, vector, packed=True, devices="sim:1")
    assert einfold.last_report()["bytes_from_device"] < 400**3 * 4 / 2
    i, j = np.tril_indices(400)
    assert_same(
        result.data,
        np.concatenate(
            [x * vector[: n + 1] for x, n in zip(vector[i] * vector[j], j, strict=True)]
        ),
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_is_packed_and_checked(dtype, rng):
    dense = symmetric(rng, (9, 9, 4), PAIR, dtype)
    assert_same(packed(dense, PAIR).dense(), dense)
    assert_same(einfold.einsum("...", Symmetric(dense, PAIR), packed=True).data, pack(dense, PAIR))
    dense[5, 2, 1], dense[2, 5, 1] = 0, 1
    with pytest.raises(ValueError, match=r"element \[2, 5, 1\] is 1.*, but \[5, 2, 1\] is 0"):
        einfold.einsum("ijk->k", Symmetric(dense, PAIR))


def test_empty_scalar_and_conjugated_tensors(rng):
    assert Packed(np.empty((0, 3)), (0, 0, 3), PAIR).dense().shape == (0, 0, 3)
    assert einfold.einsum("i,i", np.ones(3), np.ones(3), packed=True).dense() == 3
    dense = symmetric(rng, (6, 6), PAIR, complex)
    for operand in (packed(dense, PAIR), Symmetric(dense, PAIR)):
        found = einfold.contract("ij->ij", operand, qualifiers=[{"is_conjugate": True}])
        assert_same(found, dense.conj())


@pytest.mark.parametrize(
    ("shape", "axes", "message"),
    [
        ((3, 3, 3), [(0, 2)], "not adjacent"),
        ((3, 4), PAIR, "differ in extent"),
        ((3, 3), [(1, 2)], "among the 2 axes"),
        ((3, 3), [(-1, 0)], "among the 2 axes"),
        ((3, 3, 3), [(0, 1), (1, 2)], "different ones"),
        ((3, 3), (0, 1), "list of groups"),
        ((3, 3), "s4", "list of groups"),
        ((3, 3), "s8", "needs four axes"),
        ((3, 3, 2, 2), "s8", "two groups of one shape"),
    ],
)
def test_wrong_axes_are_named(shape, axes, message):
    with pytest.raises(ValueError, match=message):
        Symmetric(np.zeros(shape), axes)
    with pytest.raises(ValueError, match=message):
        Packed(np.zeros(6), shape, axes)


def test_data_of_the_wrong_shape_is_named(tmp_path):
    message = r"needs data of shape \(6,\), not \(9,\)"
    with pytest.raises(ValueError, match=message):
        Packed(np.zeros(9), (3, 3), PAIR)
    np.save(tmp_path / "a.npy", np.zeros(9))
    with pytest.raises(ValueError, match=message):
        Packed(tmp_path / "a.npy", (3, 3), PAIR).dense()


def test_a_false_symmetry_is_an_error_wherever_the_data_is(rng, tmp_path):
    false = symmetric(rng, (40, 40, 40), PAIR)
    np.save(tmp_path / "a.npy", false)
    for data in (false, tmp_path / "a.npy", Indexed(false), packed(false, PAIR)):
        assert_same(einfold.einsum("ijk->k", Symmetric(data, PAIR)), false.sum((0, 1)))
        with pytest.raises(ValueError, match=r"operand 0 is not symmetric in .*\(0, 1, 2\)"):
            einfold.einsum("ijk->k", Symmetric(data, ALL_THREE))
    with pytest.raises(ValueError, match="not symmetric in the axes 's8'"):
        einfold.einsum("ijkl->", Symmetric(symmetric(rng, (14,) * 4, PAIRS), "s8"))
    matrix = Symmetric(false[0], PAIR)
    for call in (einfold.linalg.svdvals, lambda x: einfold.decompose("ij->ix,xj", x)):
        with pytest.raises(ValueError, match="not symmetric"):
            call(matrix)


def test_a_plan_checks_each_call(rng):
    matrix, vector = symmetric(rng, (4, 4), PAIR), np.ones(4)
    operand = Symmetric(matrix, PAIR)
    plan = einfold.plan("ij,j", operand, vector)
    assert_same(plan(operand, vector), matrix @ vector)
    matrix[0, 1] += 1
    assert_same(plan(matrix, vector), matrix @ vector)
    with pytest.raises(ValueError, match="not symmetric"):
        plan(operand, vector)


def test_rounding_and_nans_are_no_asymmetry(rng):
    for dtype, error in (("f8", 1e-14), ("f4", 1e-6)):
        matrix = (symmetric(rng, (30, 30), PAIR) + error * rng.random((30, 30))).astype(dtype)
        matrix[1, 2] = matrix[2, 1] = np.nan
        matrix[3, 4] = matrix[4, 3] = np.inf
        assert_same(einfold.einsum("ii->i", Symmetric(matrix, PAIR)), matrix.diagonal())
        for wrong in (np.nan, -np.inf, matrix[6, 5] + 1e5 * error):
            matrix[5, 6] = wrong
            with pytest.raises(ValueError, match=r"\[5, 6\]"):
                einfold.einsum("ii->i", Symmetric(matrix, PAIR))


def test_an_output_cannot_drop_elements_that_may_differ(rng):
    a, b = integers(rng, (5, 3)), integers(rng, (5, 3))
    out = Packed(np.full(15, 9.0), (5, 5), PAIR)
    plan = einfold.plan("ip,jp", a, a)
    for call in (lambda: einfold.einsum("ip,jp", a, b, out=out), lambda: plan(a, b, out=out)):
        with pytest.raises(ValueError, match="no symmetry follows"):
            call()
    fourfold = packed(symmetric(rng, (3,) * 4, PAIRS), PAIRS)
    with pytest.raises(ValueError, match=r"only the symmetry \[\(0, 1\), \(2, 3\)\] follows"):
        einfold.einsum("...", fourfold, out=Packed(np.zeros(21), (3,) * 4, "s8"))
    with pytest.raises(ValueError, match="slices"):
        einfold.einsum("ip,jp", a, a, out=out, slices=range(1))
    with pytest.raises(TypeError, match="only the result of a contraction"):
        einfold.linalg.inv(np.eye(5), out=out)
    assert (out.data == 9).all()
    assert plan(a, a, out=out) is out
    assert_same(out.dense(), a @ a.T)


def test_a_store_that_comes_twice_is_one_tensor(rng):
    store = Indexed(integers(rng, (5, 3)))
    assert einfold.einsum("ip,jp", store, store, packed=True).axes == PAIR


def test_an_output_may_be_its_operand(place, rng, tmp_path):
    dense, u = symmetric(rng, (30,) * 3, ALL_THREE), integers(rng, (30, 30))
    expected = pack(np.einsum(TRANSFORM, dense, u, u, u, optimize=True), ALL_THREE)
    np.save(tmp_path / "a.npy", pack(dense, ALL_THREE))
    for data in (pack(dense, ALL_THREE), tmp_path / "a.npy"):
        both = Packed(data, dense.shape, ALL_THREE)
        einfold.einsum(TRANSFORM, both, u, u, u, out=both, overwrite=True, **place)
        assert_same(data if isinstance(data, np.ndarray) else np.load(data), expected)
    memory, matrix = np.zeros(200 * 200), symmetric(rng, (200, 200), PAIR)
    memory[:20100] = pack(matrix, PAIR)
    Packed(memory[:20100], (200, 200), PAIR).dense(out=memory.reshape(200, 200), **place)
    assert_same(memory.reshape(200, 200), matrix)


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_integrals_go_from_hdf5_to_hdf5(compression, rng, tmp_path):
    h5py = pytest.importorskip("h5py")
    dense, c = symmetric(rng, (12,) * 4, "s8"), integers(rng, (12, 10))
    expected = np.einsum(FOUR_INDEX, dense, c, c, c, c, optimize=True)
    with h5py.File(tmp_path / "ao.h5", "w") as file:
        source = file.create_dataset("eri", data=pack(dense, "s8"), compression=compression)
        out = Packed(file.create_dataset("mo", (55, 55), "f8"), expected.shape, PAIRS)
        einfold.einsum(FOUR_INDEX, Packed(source, dense.shape, "s8"), c, c, c, c, out=out, **SMALL)
        assert_same(out.data[...], pack(expected, PAIRS))
    integrals = Packed(f"{tmp_path}/ao.h5:eri", dense.shape, "s8")
    out = Packed(f"{tmp_path}/mo.h5:eri", expected.shape, "s8")
    einfold.einsum(FOUR_INDEX, integrals, c, c, c, c, out=out, **SMALL)
    assert_same(out.dense(), expected)


def test_checkpoints_and_exponents_take_packed_tensors(place, rng, tmp_path):
    dense, u = symmetric(rng, (16,) * 3, ALL_THREE), integers(rng, (16, 12))
    expected = pack(np.einsum(TRANSFORM, dense, u, u, u, optimize=True), ALL_THREE)
    job = TRANSFORM, packed(dense, ALL_THREE), u, u, u
    assert_same(
        einfold.einsum(*job, packed=True, checkpoint=tmp_path / "c", **place).data, expected
    )
    mantissa, exponent = einfold.einsum(*job, packed=True, strip_exponent=True, **place)
    np.testing.assert_allclose(mantissa.data * 10.0**exponent, expected, atol=1e-9)


def test_plans_from_shapes_have_the_symmetry(rng):
    n = 600
    job = TRANSFORM, Packed(None, (n,) * 3, ALL_THREE), (n, n), (n, n), (n, n)
    assert (
        einfold.plan(*job, host_memory="64MiB", devices="cpu").report["peak_host_bytes"] <= 64 * MiB
    )
    plan = einfold.plan("ijk,kl->ijl", Symmetric((7, 7, 5), PAIR), (5, 3), packed=True)
    dense, u = symmetric(rng, (7, 7, 5), PAIR), integers(rng, (5, 3))
    assert_same(plan(packed(dense, PAIR), u).data, pack(dense @ u, PAIR))
    assert plan(dense, u).axes == []
    assert einfold.linalg.dry_run("eigh", Packed(None, (900, 900), PAIR)).report["flops"] > 900**3
    with pytest.raises(ValueError, match="serves only for a plan"):
        einfold.einsum(*job)


def test_factorizations_and_arrays_take_symmetric_tensors(place, rng):
    a, b = symmetric(rng, (60, 60), PAIR) + 200 * np.eye(60), symmetric(rng, (60, 60), PAIR)
    tensor = symmetric(rng, (10,) * 3, ALL_THREE)
    with einfold.options(**place):
        for wrap in (packed, Symmetric):
            found = einfold.linalg.solve(wrap(a, PAIR), wrap(b, PAIR))
            np.testing.assert_allclose(found, np.linalg.solve(a, b), atol=1e-12)
            factor = einfold.linalg.cholesky(wrap(a, PAIR), overwrite=True)
            np.testing.assert_allclose(factor, np.linalg.cholesky(a), atol=1e-12)
            q, r = einfold.decompose("ijk->kix,xj", wrap(tensor, ALL_THREE))
            np.testing.assert_allclose(np.einsum("kix,xj->ijk", q, r), tensor, atol=1e-12)
            assert_same(np.asarray(enp.asarray(wrap(b, PAIR))), b)
    assert_same(np.asarray(einfold.einsum("ij->i", Symmetric(enp.asarray(b), PAIR))), b.sum(1))


def test_the_dense_operands_get_gradients(rng):
    torch = pytest.importorskip("torch")
    dense = symmetric(rng, (6,) * 3, ALL_THREE)
    t, u = (torch.tensor(x, requires_grad=True) for x in (dense, integers(rng, (6, 4))))
    expected = torch.autograd.grad(torch.einsum(TRANSFORM, t, u, u, u).square().sum(), (u, t))
    in_torch = Packed(torch.tensor(pack(dense, ALL_THREE)), dense.shape, ALL_THREE)
    for operand in (
        packed(dense, ALL_THREE),
        in_torch,
        Symmetric(dense, ALL_THREE),
        Symmetric(t, ALL_THREE),
    ):
        wanted = (u, t) if operand.data is t else (u,)
        found = torch.autograd.grad(
            einfold.einsum(TRANSFORM, operand, u, u, u).square().sum(), wanted
        )
        assert all(map(torch.equal, found, expected))
    assert torch.equal(einfold.einsum("...", in_torch, packed=True).data, in_torch.data)
    with pytest.raises(TypeError, match="packed result can have no gradient"):
        einfold.einsum(TRANSFORM, in_torch, u, u, u, packed=True)
    in_torch.data.requires_grad_()
    with pytest.raises(TypeError, match="Packed operand can have no gradient"):
        in_torch.dense()


def test_packed_data_may_be_on_a_gpu(rng):
    require_gpu()
    torch = pytest.importorskip("torch")
    dense, u = symmetric(rng, (40,) * 3, ALL_THREE), integers(rng, (40, 30))
    expected = pack(np.einsum(TRANSFORM, dense, u, u, u, optimize=True), ALL_THREE)
    whole, data, u = (torch.tensor(x, device="cuda") for x in (dense, pack(dense, ALL_THREE), u))
    for operand in (Symmetric(whole, ALL_THREE), Packed(data, dense.shape, ALL_THREE)):
        result = einfold.einsum(TRANSFORM, operand, u, u, u, packed=True)
        assert result.data.is_cuda
        assert_same(result.data.cpu().numpy(), expected)


def _packed_on_ranks(folder):
    rng = np.random.default_rng(0)
    dense, u = symmetric(rng, (40,) * 3, ALL_THREE), integers(rng, (40, 30))
    expected = pack(np.einsum(TRANSFORM, dense, u, u, u, optimize=True), ALL_THREE)
    job = TRANSFORM, packed(dense, ALL_THREE), u, u, u
    tall = integers(rng, (20, 30000))
    with einfold.options(comm="world", devices="cpu"):
        for options in ({}, {"host_memory": MiB}, {"checkpoint": f"{folder}/progress"}):
            assert_same(einfold.einsum(*job, packed=True, **options).data, expected)
        einfold.einsum("ip,jp", tall, tall, out=f"{folder}/gram.npy", packed=True)
        assert_same(np.load(f"{folder}/gram.npy"), pack(tall @ tall.T, PAIR))
        barrier()
        found = einfold.linalg.eigvalsh(Packed(f"{folder}/gram.npy", (20, 20), PAIR))
        np.testing.assert_allclose(found, np.linalg.eigvalsh(tall @ tall.T))
        other = u if einfold.Ranks().rank == 0 else u + 1
        with pytest.raises((ValueError, einfold.SetupError), match="no symmetry follows"):
            einfold.einsum(
                "ip,jp", u, other, out=Packed(np.zeros(math.comb(41, 2)), (40, 40), PAIR)
            )


@pytest.mark.slow
def test_ranks_share_a_packed_job(tmp_path):
    run_on_ranks(2, _packed_on_ranks, tmp_path)


def _symmetric_on_ranks():
    from test_ordered_loops import random_job

    rng = np.random.default_rng(0)
    with einfold.options(comm="world", devices="cpu"):
        for turn in range(12):
            subscripts, operands, plain = random_job(rng)
            found = einfold.einsum(subscripts, *operands, host_memory=(2, 64)[turn % 2] * MiB)
            assert_same(found, np.einsum(subscripts, *plain, optimize=True))
        a = integers(rng, (700, 3000))
        assert_same(einfold.einsum("ip,jp->ij", a, a), a @ a.T)
        assert einfold.last_report()["flops"] < 0.7 * 2 * len(a) * a.size
        b = a if einfold.Ranks().rank == 0 else a.copy()
        assert_same(einfold.einsum("ip,jp->ij", a, b), a @ a.T)


@pytest.mark.slow
def test_ranks_use_the_symmetry_that_all_of_them_see():
    run_on_ranks(2, _symmetric_on_ranks, timeout=120)


def test_the_command_takes_symmetric_and_packed_files(rng, tmp_path):
    dense, c = symmetric(rng, (6,) * 4, "s8"), integers(rng, (6, 5))
    expected = np.einsum(FOUR_INDEX, dense, c, c, c, c, optimize=True)
    whole, data, matrix, out = (tmp_path / f"{name}.npy" for name in ("whole", "data", "c", "out"))
    for path, array in ((whole, dense), (data, pack(dense, "s8")), (matrix, c)):
        np.save(path, array)
    for source, flag in ((whole, "--symmetric"), (data, "--packed")):
        words = FOUR_INDEX, source, *[matrix] * 4, flag, "0=s8"
        run_command("contract", *words, "--packed", "out=0,1;2,3", "-o", out)
        assert_same(np.load(out), pack(expected, PAIRS))
    run_command("plan", "ijk->ij", "--shapes", "90x90x90", "--packed", "0=0,1,2")
    np.save(data, [2.0, 1, 2])
    run_command("eigh", data, "--packed", "0=0,1", "--values-only", "-o", tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "w.npy"), [1, 3])
    for flags, message in (
        (["--packed", "0"], "an input's number or out"),
        (["--symmetric", "1=0,1"], "numbered from 0"),
        (["--symmetric", "0=0-1"], "not a symmetry"),
        (["--symmetric", "0=0,1"], "differ in extent"),
        (["--packed", "0=2,3"], "has no axis"),
    ):
        assert message in run_command("contract", "ij", matrix, *flags, "-o", out, status=2).stderr
