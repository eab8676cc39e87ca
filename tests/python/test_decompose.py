"""decompose and contract_decompose."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import GiB, KiB, MiB, environment, require_gpu

import einfold
from ranks import run_on_ranks

TYPES = ["float32", "float64", "complex64", "complex128"]
VALUES = [8, 4, 2, 1, 0.5, 0.25]


def normal(rng, shape, dtype="complex128"):
    values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return (values if "complex" in dtype else values.real).astype(dtype)


def with_values(rng, m, n, values, dtype="complex128"):
    u, v = (np.linalg.qr(normal(rng, (rows, len(values)), dtype)).Q for rows in (m, n))
    return ((u * values) @ v.T).astype(dtype)


def assert_close(found, expected):
    assert found.shape == expected.shape
    error = np.linalg.norm(np.ravel(found - expected))
    assert error <= 100 * np.finfo(found.dtype).eps * np.linalg.norm(np.ravel(expected))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("results", ["ijx,xkl", "xlk,jxi", "ikx,lxj", "x,xlkji", "jxlki,x"])
def test_factors_multiply_back_and_the_left_one_is_an_isometry(rng, results, dtype):
    tensor = normal(rng, (3, 4, 5, 2), dtype)
    left, right = results.split(",")
    q, r = einfold.decompose(f"ijkl->{results}", tensor)
    u, s, v = einfold.decompose(f"ijkl->{results}", tensor, method="svd")
    assert q.dtype == r.dtype == u.dtype == v.dtype == dtype
    assert_close(np.einsum(f"{results}->ijkl", q, r), tensor)
    assert_close(np.einsum(f"{left},x,{right}->ijkl", u, s, v), tensor)
    for isometry in (q, u):
        gram = np.einsum(f"{left},{left.replace('x', 'y')}->xy", isometry.conj(), isometry)
        assert_close(gram, np.eye(len(s)))


@pytest.mark.parametrize(
    ("keywords", "kept"),
    [
        ({"method": "svd"}, 6),
        ({"max_extent": 4}, 4),
        ({"max_extent": 40}, 6),
        ({"abs_cutoff": 0.7}, 4),
        ({"abs_cutoff": 100}, 1),
        ({"rel_cutoff": 0.2}, 3),
        ({"discarded_weight_cutoff": 0.02}, 3),
        ({"discarded_weight_cutoff": 0.015}, 4),
        ({"discarded_weight_cutoff": 2}, 1),
        ({"max_extent": 5, "abs_cutoff": 0.7, "rel_cutoff": 0.3}, 2),
    ],
)
def test_the_strictest_truncation_wins(rng, keywords, kept):
    matrix = with_values(rng, 9, 6, VALUES)
    u, s, v, info = einfold.decompose("ij->ix,xj", matrix, return_info=True, **keywords)
    assert_close(s, np.array(VALUES[:kept]))
    assert (info.full_extent, info["reduced_extent"]) == (6, kept)
    lost = np.linalg.norm(matrix - (u * s) @ v) ** 2 / np.linalg.norm(matrix) ** 2
    assert info.discarded_weight == pytest.approx(lost, abs=1e-14)


@pytest.mark.parametrize(("normalization", "norm"), [("L1", 14), ("L2", 84**0.5), ("LInf", 8)])
@pytest.mark.parametrize(("partition", "power"), [("U", 1), ("V", 0), ("UV", 0.5)])
def test_values_are_normalized_after_truncation_and_then_partitioned(
    rng, partition, power, normalization, norm
):
    u, s, v = einfold.decompose(
        "ij->ix,xj",
        with_values(rng, 9, 6, VALUES, "float32"),
        max_extent=3,
        partition=partition,
        normalization=normalization,
    )
    values = np.array(VALUES[:3]) / norm
    assert s is None and u.dtype == v.dtype == np.float32
    assert_close(np.linalg.norm(u, axis=0), values**power)
    assert_close(np.linalg.norm(v, axis=1), values ** (1 - power))


def test_zeros_huge_values_integers_views_and_files(rng, tmp_path):
    u, s, _, info = einfold.decompose(
        "ij->ix,xj", np.zeros((4, 3)), rel_cutoff=0.1, normalization="L2", return_info=True
    )
    assert (u.shape, s.tolist(), info.discarded_weight) == ((4, 1), [0], 0)
    huge = np.diag([4e200, 3e200])
    assert einfold.decompose("ij->ix,xj", huge, max_extent=1, return_info=True)[3][
        "discarded_weight"
    ] == pytest.approx(0.36)
    tensor = rng.integers(-5, 5, (4, 6, 5))[::-1, ::2]
    np.save(tmp_path / "t.npy", tensor)
    for operand in (tensor, tensor.tolist(), tmp_path / "t.npy"):
        assert_close(np.tensordot(*einfold.decompose("ijk->ix,xjk", operand), 1), tensor)
    q, r = einfold.decompose("ij->ix,xj", np.zeros((0, 3)))
    assert (q.shape, r.shape) == ((0, 0), (0, 3))


@pytest.mark.parametrize("dtype", TYPES)
def test_randomized_svd_is_near_the_best_of_its_rank(rng, dtype):
    values = 1 / np.arange(1, 91)
    matrix = with_values(rng, 120, 90, values, dtype)
    u, s, v, info = einfold.decompose(
        "ij->ix,xj", matrix, method="randomized", max_extent=10, return_info=True
    )
    assert u.dtype == dtype and (info.full_extent, info.reduced_extent) == (90, 10)
    np.testing.assert_allclose(s, values[:10], rtol=1e-3)
    error = np.linalg.norm(matrix - (u * s) @ v)
    assert error <= 1.001 * np.linalg.norm(values[10:])
    assert info.discarded_weight == pytest.approx(error**2 / (values @ values), rel=1e-3)


@pytest.mark.parametrize("bonds", [(1, 1, 1), (2, 5, 3), (20, 2, 30), (20, 3, 1)])
def test_a_gate_split_matches_the_svd_of_the_contraction(rng, bonds):
    first, middle, last = bonds
    operands = [normal(rng, shape) for shape in ((first, 2, middle), (middle, 2, last), (2,) * 4)]
    whole = np.einsum("lpk,kqr,PQpq->lPQr", *operands)
    u, s, v = einfold.contract_decompose("lpk,kqr,PQpq->Plk,rkQ", *operands, method="svd")
    assert len(s) <= 4 * middle
    assert_close(np.einsum("Plk,k,rkQ->lPQr", u, s, v), whole)
    assert_close(s, np.linalg.svdvals(whole.reshape(2 * first, -1))[: len(s)])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("method", ["qr", "svd"])
def test_small_matrices_split_as_they_do_under_a_tight_budget(rng, method, dtype):
    for scale in (1, 1, 1, 1, 1, 1, 1e-30, 1e30):
        matrix = (scale * normal(rng, rng.integers(1, 70, 2), dtype))[::-1, ::2]
        found, expected = (
            einfold.decompose("ij->ix,xj", matrix, method=method, host_memory=budget)
            for budget in (None, 8 * MiB)
        )
        assert_close(found[1] / scale, expected[1] / scale)
        left = found[0] if method == "qr" else found[0] * found[1]
        assert_close(left @ found[-1] / scale, matrix / scale)


def test_blanks_in_the_subscripts_are_ignored():
    q, r = einfold.decompose(" i j -> i x , x j ", np.eye(3)[:, :2])
    assert (q.shape, r.shape) == ((3, 2), (2, 2))


def test_moving_the_centre_keeps_the_bond(rng):
    a, b = normal(rng, (4, 2, 3)), normal(rng, (3, 2, 4), "float32")
    q, r = einfold.contract_decompose("ijk,klm->ijk,klm", a, b)
    assert (q.shape, r.shape) == (a.shape, b.shape)
    assert_close(np.tensordot(q, r, 1), np.tensordot(a, b, 1))
    assert_close(np.tensordot(q.conj(), q, ((0, 1), (0, 1))), np.eye(3))


@pytest.mark.parametrize("subscripts", ["lpqr->lpx,xqr", "lpqr->lqx,xpr"])
@pytest.mark.parametrize("keywords", [{"method": "qr"}, {"max_extent": 5}])
def test_a_real_run_keeps_the_bounds_of_its_dry_run(rng, subscripts, keywords):
    tensor = normal(rng, (24, 2, 2, 24))
    keywords = keywords | {"devices": "sim:1", "device_memory": 8 * MiB, "host_memory": 4 * MiB}
    bound = einfold.decompose(subscripts, tensor.shape, dtype=tensor.dtype, **keywords).report
    einfold.decompose(subscripts, tensor, **keywords)
    report = einfold.last_report()
    assert 0 < report["peak_device_bytes"] <= bound["peak_device_bytes"] <= 8 * MiB
    assert report["peak_host_bytes"] <= bound["peak_host_bytes"] <= 4 * MiB


def test_a_dry_run_of_a_large_split_counts_the_factors_that_it_may_cut():
    on = {"dtype": complex, "devices": "cuda", "device_memory": "8GiB", "host_memory": "64GiB"}
    whole, by_value, by_count = (
        einfold.decompose("lpqr->lpx,xqr", (4096, 2, 2, 4096), **on, **keywords).report
        for keywords in ({"method": "svd"}, {"rel_cutoff": 0.1}, {"max_extent": 64})
    )
    assert 2 * GiB <= by_value["peak_host_bytes"] - whole["peak_host_bytes"] < 2.01 * GiB
    assert by_count["peak_host_bytes"] - whole["peak_host_bytes"] < 0.02 * GiB
    assert by_count["flops"] < whole["flops"] / 3


def test_arrays_between_the_steps_count_against_the_budget(rng):
    tensor = normal(rng, (40, 40, 40), "float64")
    options = {"max_extent": 3, "devices": "cpu"}
    einfold.decompose("ijk->jx,xik", tensor, host_memory=8 * MiB, **options)
    assert 2 * tensor.nbytes < einfold.last_report()["peak_host_bytes"] <= 8 * MiB
    einfold.decompose("ijk->jx,xik", tensor, host_memory=1000 * KiB, **options)
    report = einfold.last_report()
    assert report["peak_host_bytes"] <= 1000 * KiB and report["scratch_bytes"] >= tensor.nbytes


@pytest.mark.parametrize(
    ("subscripts", "keywords", "message"),
    [
        ("ij->ij", {}, "two results"),
        ("...j->...x,xj", {}, "no ellipsis"),
        ("ij->i,j", {}, "0 labels in common"),
        ("ij->ixy,xyj", {}, "2 labels in common"),
        ("ij->iix,xj", {}, "twice"),
        ("ij->ix,xk", {}, "'k', which no operand has"),
        ("ij->ix,x", {}, "contract_decompose"),
        ("ijk->ix,xjk", {}, "2 dimensions, but 3 labels"),
        ("ij->ix,xj", {"method": "lu"}, "'qr', 'svd' or 'randomized'"),
        ("ij->ix,xj", {"method": "qr", "max_extent": 2}, "max_extent"),
        ("ij->ix,xj", {"method": "randomized"}, "needs max_extent"),
        ("ij->ix,xj", {"max_extent": 0}, "at least 1"),
        ("ij->ix,xj", {"rel_cutoff": float("nan")}, "rel_cutoff"),
        ("ij->ix,xj", {"partition": "S"}, "partition"),
        ("ij->ix,xj", {"normalization": "L3"}, "normalization"),
        ("ij->ix,xj", {"iterations": 2}, "randomized"),
        ("ij->ix,xj", {"device_memroy": "1g"}, "device.memory"),
    ],
)
def test_bad_arguments_are_named(subscripts, keywords, message):
    with pytest.raises(ValueError, match=message):
        einfold.decompose(subscripts, np.eye(3), **keywords)


@pytest.mark.parametrize("method", ["svd", "randomized"])
def test_input_that_is_not_finite_is_an_error(method):
    with pytest.raises(np.linalg.LinAlgError):
        einfold.decompose("ij->ix,xj", np.full((30, 30), np.inf), method=method, max_extent=2)


def test_only_a_whole_call_writes_the_report(tmp_path):
    path = tmp_path / "report.json"
    path.write_text("earlier")
    with pytest.raises(np.linalg.LinAlgError):  # after the step that copies it into a matrix
        einfold.decompose("ijk->jx,xik", np.full((3, 4, 5), np.nan), report=path)
    assert path.read_text() == "earlier"
    einfold.decompose("ijk->jx,xik", np.ones((3, 4, 5)), report=path)
    assert json.loads(path.read_text())["operation"] == "decompose"


def splits_together():
    rank, tensor = einfold.Ranks().rank, normal(np.random.default_rng(0), (4, 5, 6))
    with einfold.options(comm="world", devices="cpu"):
        with pytest.raises(ValueError, match=r"rank 1 of 2.*at least 1"):
            einfold.decompose("ijk->jx,xik", tensor, max_extent=1 - rank)
        budget = {"host_memory": 8 * MiB} if rank == 1 else {}
        q, r = einfold.decompose("ijk->jx,xik", tensor, **budget)
        assert_close(np.einsum("jx,xik->ijk", q, r), tensor)
        values = np.geomspace(1, 1e-9, 260)
        matrix = with_values(np.random.default_rng(0), 260, 275, values)
        u, s, v = einfold.decompose("ij->ix,xj", matrix, rel_cutoff=0.1, threads=1)
        assert einfold.last_report()["methods"][0] == "two-stage SVD"
        assert_close(s, values[values >= 0.1])
        assert_close(u.conj().T @ matrix, s[:, None] * v)
        assert_close(matrix @ v.conj().T, u * s)


@pytest.mark.slow
def test_ranks_fail_together_and_may_differ_in_their_budgets():
    run_on_ranks(2, splits_together)


@pytest.mark.parametrize("library", ["torch", "cupy"])
@pytest.mark.parametrize("method", ["svd", "randomized"])
def test_gpu_tensors_stay_on_the_gpu(rng, library, method):
    require_gpu()
    module = pytest.importorskip(library)
    upload = module.asarray if library == "cupy" else lambda x: module.from_numpy(x).cuda()
    operands = [normal(rng, shape) for shape in ((60, 2, 30), (30, 2, 70), (2,) * 4)]
    operands[0][:, :, 3:] = 0
    found = einfold.contract_decompose(
        "lpk,kqr,PQpq->lPk,kQr",
        *map(upload, operands),
        method=method,
        max_extent=12,
        partition="UV",
    )
    u, v = (x.get() if library == "cupy" else x.cpu().numpy() for x in found[::2])
    assert_close(np.tensordot(u, v, 1), np.einsum("lpk,kqr,PQpq->lPQr", *operands, optimize=True))


@pytest.mark.parametrize("partition", [None, "U", "UV"])
@pytest.mark.parametrize("bonds", [(9, 7, 12), (40, 3, 50)])
def test_steps_on_a_gpu_follow_the_stream_and_are_done_on_return(rng, bonds, partition):
    require_gpu()
    torch = pytest.importorskip("torch")
    left, middle, right = bonds
    operands = [normal(rng, shape) for shape in ((left, 2, middle), (middle, 2, right), (2,) * 4)]
    gate = "lpk,kqr,PQpq->lPx,xQr"
    keywords = {"max_extent": 5, "partition": partition, "normalization": "L2"}
    uploaded = [torch.from_numpy(operand).cuda() for operand in operands]
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        found = einfold.contract_decompose(gate, *(x.clone() for x in uploaded), **keywords)

    def product(u, s, v):
        return np.tensordot(u if s is None else u * s, v, 1)

    expected = product(*einfold.contract_decompose(gate, *operands, **keywords))
    found = product(*(x if x is None else x.cpu().numpy() for x in found))
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_the_example_matches_a_state_vector_unless_it_truncates():
    example = Path(__file__).parents[2] / "examples" / "mps_evolution.py"
    words = [sys.executable, example, "--sites=8", "--steps=6", "--max-extent=4"]
    done = subprocess.run(words, env=environment(), capture_output=True, text=True, check=True)
    whole, truncated = map(float, re.findall(r"error (\S+)", done.stdout))
    assert whole < 1e-12 and 1e-6 < truncated < 0.5


@pytest.mark.parametrize("option", ["host_memory", "device_memory"])
def test_a_refusal_names_a_budget_that_works(rng, option):
    tensor = normal(rng, (20, 20, 20), "float64")
    options = {"max_extent": 3, "devices": "cpu" if option == "host_memory" else "sim:1"}
    with pytest.raises(einfold.BudgetError) as refusal:
        einfold.decompose("ijk->jx,xik", tensor, **options, **{option: 1000})
    assert refusal.value.available == 1000
    einfold.decompose("ijk->jx,xik", tensor, **options, **{option: refusal.value.needed})


def test_a_singular_value_that_overflows_is_an_error():
    with pytest.raises(np.linalg.LinAlgError, match="overflows float32"):
        einfold.decompose("ij->ix,xj", np.full((40, 40), 2.5e37, "f4"), normalization="L2")
