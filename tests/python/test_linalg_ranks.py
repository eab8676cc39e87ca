"""einfold.linalg on real ranks. A launch is slow, so each runs many cases."""

import hashlib
import itertools
import json
import os
from pathlib import Path

import matrices
import numpy as np
import pytest
from matrices import adjoint, general, hermitian, methods, normal
from numpy.linalg import LinAlgError
from support import KiB, MiB, assert_same, require_gpu

import einfold
from einfold import Shard, linalg
from ranks import barrier, command_on_ranks, launch, run_on_ranks, shard_of

pytestmark = pytest.mark.slow
PEAKS = ("peak_device_bytes", "peak_host_bytes", "scratch_bytes")
FORMS = ("rows", "boxes", "whole", "file", "columns")


def assert_alike_on_ranks(array):
    own = np.frombuffer(hashlib.sha256(np.ascontiguousarray(array).tobytes()).digest(), np.uint8)
    assert (Shard(own[None]).gather() == own).all()


def whole(result):
    if isinstance(result, Shard):
        return result.gather()
    assert_alike_on_ranks(result)
    return result


class Caller:
    """Stands in for `matrices.call`: the operands take each form in turn, and results are whole."""

    def __init__(self, folder, forms=FORMS):
        self.folder, self.forms = Path(folder), itertools.cycle(forms)
        self.rng = np.random.default_rng(1)
        self.numbers = itertools.count()
        self.report = self.planned = {}
        matrices.call = self

    def given(self, array):
        form = next(self.forms)
        if form == "file":
            path = self.folder / f"{next(self.numbers)}.npy"
            order = self.rng.choice(["C", "F"])
            if einfold.Ranks().rank == 0:
                np.save(path, array.copy(order))
            barrier()
            return path
        if form == "whole":
            return array.copy()
        if form == "boxes":
            return shard_of(array, self.rng)
        return shard_of(array, axis=-1 if form == "columns" or array.ndim == 1 else -2)

    def __call__(self, name, *operands, **keywords):
        given = [self.given(x) for x in operands]
        self.planned = planned = linalg.dry_run(name, *given, comm="world", **keywords).report
        result = getattr(linalg, name)(*given, comm="world", **keywords)
        self.report = report = einfold.last_report()
        assert report["ranks"] == planned["ranks"] == einfold.Ranks().size
        assert all(report[key] <= planned[key] for key in PEAKS)
        for own in report.get("per_rank", [report]):
            assert own["peak_host_bytes"] <= own["host_budget_bytes"]
            assert own["peak_device_bytes"] <= own.get("device_budget_bytes", 0)
        for x, old in zip(given, operands, strict=True):
            if not isinstance(x, Path):
                assert_same(*((x.local, old[x.index]) if isinstance(x, Shard) else (x, old)))
        return tuple(map(whole, result)) if isinstance(result, tuple) else whole(result)


def small_options(kind, share):
    """`share` bytes for each device, or for each rank's CPU."""
    world = einfold.Ranks()
    size = world.size
    if kind == "mixed":  # the ranks differ in their devices and budgets
        gpus = {"devices": f"sim:{2 + 4 * (world.rank % 2)}", "device_memory": share * world.rank}
        return gpus if world.rank else {"devices": "cpu"}
    return {
        "cpu": {"devices": "cpu", "host_memory": 3 * share * size},
        "cuda": {"devices": "cuda", "device_memory": share * size},
        "one each": {"devices": f"sim:{size}", "device_memory": share},
        "two each": {"devices": f"sim:{2 * size}", "device_memory": share},
        "shared": {"devices": "sim:1", "device_memory": share * size, "host_memory": share * size},
    }[kind]


def check_every_operation(call, rng, n, dtype, **on):
    square, kinds = normal(rng, (n, n), dtype), itertools.cycle(matrices.KINDS)
    for upper in (False, True):
        matrices.check_cholesky(hermitian(rng, "graded", n, dtype, True), upper=upper, **on)
        matrices.check_eigh(hermitian(rng, next(kinds), n, dtype), UPLO="LU"[upper], **on)
    matrices.check_solve(square, normal(rng, n, dtype), **on)
    matrices.check_solve(square, normal(rng, (n, n + 3), dtype), **on)
    matrices.check_inv(square, **on)
    k = n // 2 + 1
    for shape in ((n, k), (k, n), (8 * n, n // 5 + 1)):
        matrices.check_qr(general(rng, next(kinds), shape, dtype), **on)
        matrices.check_svd(general(rng, next(kinds), shape, dtype), **on)
    matrices.check_qr(square[:, :k], "complete", **on)
    matrices.check_svd(square[: k // 2 + 1], True, **on)
    matrices.check_svd(general(rng, "deficient", (k, k), dtype), **on)
    for shape in ((k, k + 2), (8 * n, n // 5 + 1)):
        count = min(shape)
        matrices.check_svd_range(general(rng, "random", shape, dtype), count // 3, count // 2, **on)

    close = {"atol": 300 * n * np.finfo(dtype).eps, "rtol": 0, "strict": True}
    a = hermitian(rng, "random", n, dtype)
    values = np.linalg.eigvalsh(a)
    np.testing.assert_allclose(call("eigvalsh", a, **on), values, **close)
    w, v = call("eigh", a, subset_by_index=(n // 3, n // 2), **on)
    np.testing.assert_allclose(w, values[n // 3 : n // 2 + 1], **close)
    matrices.assert_small(a @ v - v * w, 1, a)
    for kind, shape in (("random", (6 * n, n // 6 + 1)), ("deficient", (k // 2 + 1, k))):
        a, b = general(rng, kind, shape, dtype), normal(rng, (shape[0], 2), dtype) / shape[0] ** 0.5
        np.testing.assert_allclose(call("svdvals", a, **on), np.linalg.svdvals(a), **close)
        r = call("qr", a, mode="r", **on)
        np.testing.assert_allclose(adjoint(r) @ r, adjoint(a) @ a, **close)
        found = call("pinv", a, rcond=0.01, **on)
        np.testing.assert_allclose(found, np.linalg.pinv(a, 0.01), **close)
        found = call("lstsq", a, b, rcond=0.01, **on)
        for ours, theirs in zip(found, np.linalg.lstsq(a, b, 0.01), strict=True):
            np.testing.assert_allclose(ours, theirs, **close)


def check_solvers(rng, n, dtype, **on):
    a, s = hermitian(rng, "graded", n, dtype), hermitian(rng, "random", n, dtype, True)
    b = normal(rng, (n, n + 3), dtype)
    for lower, sides in ((False, b), (True, b[:, 0])):
        matrices.check_solve_positive(s, sides, lower, **on)
        matrices.check_solve_triangular(s, sides, lower, 2 * lower, lower, **on)
        matrices.check_solve_triangular(s, sides, lower, 1, False, **on)
        matrices.check_eigh_apply(a, sides, np.cos, "UL"[lower], **on)
    matrices.check_eigh_apply(a.real, b[:, :2] * 1j, lambda w: np.exp(1j * w), **on)
    matrices.check_generalized_eigh(a, s, "L", **on)
    matrices.check_determinants(rng, n, dtype, **on)


def every_operation(folder, kind, n, dtype, share):
    rng, call = np.random.default_rng(0), Caller(folder)
    check_every_operation(call, rng, n, np.dtype(dtype), **small_options(kind, share))
    check_solvers(rng, n, np.dtype(dtype), **small_options(kind, share))
    if einfold.Ranks().size > 1:
        assert any("over ranks" in method for method in call.report["methods"])


@pytest.mark.parametrize(
    ("size", "mpi", "kind", "n", "dtype", "share"),
    [
        (1, "openmpi", "one each", 24, "f8", 64 * KiB),
        (2, "mpich", "two each", 50, "c8", 20 * KiB),
        (3, "openmpi", "cpu", 67, "c16", 24 * KiB),
        (4, "openmpi", "shared", 46, "f8", 12 * KiB),
        (5, "openmpi", "mixed", 21, "f4", 40 * KiB),
    ],
)
def test_every_operation_on_every_form(tmp_path, size, mpi, kind, n, dtype, share):
    run_on_ranks(size, every_operation, tmp_path, kind, n, dtype, share, mpi=mpi)


def check_edges(call, rng):
    on = {"devices": "sim:3"}
    check_every_operation(call, rng, 1, np.dtype("c16"), **on)  # some ranks have nothing
    for shape in ((0, 0), (4, 0), (0, 5, 5)):
        found = call("qr", np.ones(shape), mode="complete", **on)
        for ours, theirs in zip(found, np.linalg.qr(np.ones(shape), "complete"), strict=True):
            assert_same(ours, theirs)
    for dtype, size in (("f8", 1e300), ("c8", 1e-35)):
        matrices.check_eigh(hermitian(rng, "random", 12, dtype) * size, **on)
        for shape in ((12, 9), (90, 5)):
            matrices.check_svd(normal(rng, shape, dtype) * size, **on)
            matrices.check_qr(normal(rng, shape, dtype) * size, **on)
    for rows in (12, 90):  # R and the largest singular value overflow, but nothing else does
        a = rng.uniform(1, 2, (rows, 5))
        np.testing.assert_allclose(
            call("svdvals", a * 2.0**1022, **on)[1:] / 2.0**1022, np.linalg.svdvals(a)[1:]
        )
        q = call("qr", a * 2.0**1022, **on)[0]
        np.testing.assert_allclose(q @ (q.T @ a), a)
    matrices.check_elimination_at_any_scale(rng, 12, np.complex64, **on)
    integers = rng.integers(-9, 9, (20, 20))
    np.testing.assert_allclose(call("inv", integers, **on), np.linalg.inv(integers), atol=1e-10)

    a = hermitian(rng, "random", 20, np.complex128, definite=True)
    lower = np.where(np.tri(20, dtype=bool), a, np.nan)
    for upper, half in ((False, lower), (True, adjoint(lower))):
        w, v = call("eigh", half, UPLO="LU"[upper], **on)
        np.testing.assert_allclose(v * w @ adjoint(v), a, atol=1e-13)
        found = call("cholesky", half, upper=upper, **on)
        np.testing.assert_allclose(found, np.linalg.cholesky(a, upper=upper), atol=1e-13)


def check_batches(call, rng):
    on = small_options("shared", 24 * KiB)
    for batch, is_dealt in (((2,), False), ((2, 2, 5), True), ((3, 1), True)):
        a = normal(rng, (*batch, 9, 9), np.complex128)
        matrices.check_solve(a, normal(rng, (*batch[-1:], 9, 2), a.dtype), **on)
        assert ("batch dealt to ranks" in call.report["methods"]) == is_dealt
        matrices.check_solve(a[0], normal(rng, (*batch, 9, 1), a.dtype), **on)
        matrices.check_solve(a, normal(rng, 9, a.dtype), **on)
        matrices.check_eigh(a + adjoint(a), **on)
        matrices.check_eigh_apply(a + adjoint(a), a, np.cos, **on)
        np.testing.assert_allclose(call("det", a, **on), np.linalg.det(a))
        matrices.check_svd(a[..., :4], **on)
    assert all(own["flops"] > 0 for own in call.report["per_rank"])


def check_results_that_are_given(folder, rng):
    a = hermitian(rng, "random", 45, definite=True)
    expected = np.linalg.cholesky(a)
    blocks = linalg.cholesky(shard_of(a))
    assert blocks.index == einfold.Ranks().block(a.shape)
    with einfold.options(comm="world"):
        assert isinstance(linalg.cholesky(a), np.ndarray)
        for out in (shard_of(np.full_like(a, np.nan), rng), np.full_like(a, np.nan)):
            assert linalg.cholesky(a, out=out) is out
            np.testing.assert_allclose(whole(out), expected, atol=1e-13)
        for operand in (a, np.stack([a] * 4)):
            paths = Path(folder, "w.npy"), Path(folder, "v.npy")
            linalg.eigh(shard_of(operand, rng), out=paths)
            w, v = map(np.load, paths)
            np.testing.assert_allclose(v * w[..., None, :] @ adjoint(v), operand, atol=1e-13)
            barrier()
    own = shard_of(a, rng)
    assert linalg.cholesky(own, out=own, overwrite=True) is own
    np.testing.assert_allclose(own.gather(), expected, atol=1e-13)


def check_failures(call, rng, folder):
    on, rank = {"devices": "sim:3"}, einfold.Ranks().rank
    good, b = hermitian(rng, "random", 14, definite=True), np.ones((14, 2))
    indefinite, singular, flawed, flawed_b = good.copy(), good.copy(), good.copy(), b.copy()
    indefinite[11, 11] = -1
    singular[:, 6] = 0
    flawed[13, 9], flawed_b[7, 1] = np.inf, np.nan
    cases = [("cholesky", [indefinite], 12), ("inv", [singular], 7)]
    cases += [(name, [flawed], -1) for name in ("cholesky", "eigh", "svd", "qr", "pinv")]
    cases += [(name, [good, flawed_b], -1) for name in ("solve", "lstsq")]
    singly = [(*case, None) for case in cases]
    in_batches = [(*case, before) for case, before in zip(cases, itertools.cycle((4, 1)))]
    for name, operands, code, before in singly + in_batches:
        if before:  # a batch of which only the last member fails
            fine = zip((good, b), operands, strict=False)
            given = [np.stack([*[x] * before, y]) for x, y in fine]
        else:
            given = operands
        with pytest.raises(LinAlgError) as alone:
            getattr(linalg, name)(*given)
        with pytest.raises(LinAlgError) as together:
            call(name, *given, **on)
        assert str(together.value) == str(alone.value)
        found, status = getattr(linalg, name)(*map(shard_of, given), on_failure="nan", **on)
        assert status.tolist() == ([*[0] * before, code] if before else code)
        first = whole(found[0] if isinstance(found, tuple) else found)
        assert np.isnan(first[-1] if before else first).all()
        assert not before or np.isfinite(first[:-1]).all()

    path = Path(folder, "never.npy")
    with pytest.raises(LinAlgError):
        linalg.cholesky(shard_of(indefinite), out=path)
    assert not path.exists()
    with pytest.raises(ValueError, match=r"rank 2 has a of float64 with shape \(13, 13\)"):
        linalg.eigh(good[1:, 1:] if rank == 2 else good, comm="world")
    with pytest.raises(ValueError, match="rank 1 has eigvalsh"):
        (linalg.eigvalsh if rank == 1 else linalg.eigh)(good, comm="world")
    with pytest.raises(ValueError, match="rank 1 has work in complex128"):
        linalg.eigvalsh(good, dtype="c16" if rank == 1 else "f8", comm="world")
    path = Path(folder, "operand.npy")
    if rank == 0:
        np.save(path, good)
    barrier()
    with pytest.raises(ValueError, match="no result may map an operand's file"):
        linalg.inv(path, out=np.load(path, mmap_mode="r+"), comm="world")
    assert_same(np.load(path), good)
    with pytest.raises(ValueError, match="hold 42 of the 196 elements"):
        linalg.qr(Shard(good[:1], shape=good.shape, origin=(rank, 0)))
    if rank == 1:
        os.environ["EINFOLD_SIM_FAIL"] = "launch:9"
    with pytest.raises(einfold.SetupError, match=r"^rank 1 of 3"):
        linalg.eigh(shard_of(good), **on)
    os.environ.pop("EINFOLD_SIM_FAIL", None)

    large = hermitian(rng, "random", 100, definite=True)
    for options, option in (
        ({"devices": "sim:1"}, "device_memory"),
        ({"devices": "cpu"}, "host_memory"),
    ):
        with pytest.raises(einfold.BudgetError, match="3 ranks share") as refusal:
            linalg.cholesky(shard_of(large), **options, **{option: 6 * KiB})
        matrices.check_cholesky(large, **options, **{option: refusal.value.needed})


def edges_batches_results_and_failures(folder):
    rng, call = np.random.default_rng(0), Caller(folder)
    check_edges(call, rng)
    check_batches(call, rng)
    check_results_that_are_given(folder, rng)
    check_failures(call, rng, folder)


def test_edges_batches_results_and_failures(tmp_path):
    run_on_ranks(3, edges_batches_results_and_failures, tmp_path)


def eigh_of_row_shards(n):
    """No rank ever has the matrix, or its vectors: it is checked with products of shards."""
    world = einfold.Ranks()
    rows = np.arange(n)[world.block((n,))][:, None]
    mixed = np.sin((rows + 1.0) * (np.arange(n) + 1.0) * 0.61803)
    a, total = Shard(mixed), n * n * 8
    w, v = linalg.eigh(a, devices="cpu", host_memory=2 * total)
    report = einfold.last_report()
    assert (report["ranks"], methods()) == (4, ["two-stage eigh over ranks"])
    for own in report["per_rank"]:
        assert own["peak_host_bytes"] <= total / 2
        assert own["peak_host_bytes"] + own["scratch_bytes"] < 0.8 * total
        assert 0.2 < own["flops"] / report["flops"] < 0.3
    assert v.local.shape == (n // 4, n)
    probes = np.random.default_rng(0).standard_normal((n, 4)) / n
    images = einfold.einsum("ij,jk->ik", v, probes).gather()
    limit = 30 * n * np.finfo(float).eps
    assert abs(mixed @ images - v.local * w @ probes).sum(0).max() < limit * abs(w).max()
    assert abs(einfold.einsum("ji,jk->ik", v, images).gather() - probes).sum(0).max() < limit


def test_eigh_of_2048_in_four_row_shards_is_never_gathered():
    run_on_ranks(4, eigh_of_row_shards, 2048)


def test_the_command_writes_each_result_once(tmp_path, rng):
    a, folder = normal(rng, (150, 20)), tmp_path / "out"
    np.save(tmp_path / "a.npy", a)
    flags = "--devices", "sim:3", "--device-memory", "32KiB", "--report", tmp_path / "report.json"
    command_on_ranks(3, "svd", tmp_path / "a.npy", "-o", folder, *flags)
    assert sorted(path.name for path in folder.iterdir()) == ["s.npy", "u.npy", "vh.npy"]
    u, s, vh = (np.load(folder / f"{name}.npy") for name in ("u", "s", "vh"))
    matrices.assert_small(u * s @ vh - a, s[0], a)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["ranks"], report["methods"][0]) == (3, "TSQR over ranks")

    np.save(tmp_path / "a.npy", -np.eye(40))
    done = command_on_ranks(3, "cholesky", tmp_path / "a.npy", "-o", tmp_path / "l.npy", status=5)
    assert done.stderr.count("is not positive definite") == 1


def test_blocks_on_simulated_gpus():
    program = Path(einfold.__file__).parents[2] / "lib/einfold_tests"
    if not program.exists():
        pytest.skip("needs einfold_tests, which only a build tree has")
    done = launch(
        3, [program, "--gtest_filter=Blocks.*", "--gtest_color=no"], EINFOLD_SIM_NETWORK="gpu-aware"
    )
    assert done.stdout.count("[  PASSED  ] 1 test") == 3


def test_a_dry_run_plans_for_ranks_that_are_not_there():
    shape, on = (40000, 40000), {"devices": "cuda", "device_memory": "8GiB", "host_memory": "1000g"}
    few, many = (linalg.dry_run("eigh", shape, ranks=n, **on).report for n in (2, 16))
    assert (few["ranks"], many["ranks"]) == (2, 16)
    assert many["peak_host_bytes"] < few["peak_host_bytes"] / 3


def sent_by_each(report):
    return [own["bytes_sent"] for own in report["per_rank"]]


def on_a_grid(folder, kind, n, dtype, share):
    """Cholesky and LU on every form, and with the traffic that the dry run gave each rank."""
    rng, call, on = np.random.default_rng(0), Caller(folder), small_options(kind, share)
    square, definite = normal(rng, (n, n), dtype), hermitian(rng, "graded", n, dtype, True)
    for check, operands in (
        (matrices.check_cholesky, [definite]),
        (matrices.check_solve, [square, normal(rng, n, dtype)]),
        (matrices.check_solve, [square, normal(rng, (n, n + 3), dtype)]),
        (matrices.check_solve, [np.roll(np.eye(n, dtype=dtype), 1, 1), square[:, :2]]),
        (matrices.check_inv, [square]),
        (matrices.check_cholesky, [definite[:2, :2]]),
        (matrices.check_inv, [square[:5, :5]]),
        (matrices.check_cholesky, [definite]),
    ):
        check(*operands, **on)
        assert sent_by_each(call.report) == sent_by_each(call.planned)
    if kind == "cpu" and einfold.Ranks().size <= 8:  # a forecast then leaves out no rank
        linalg.solve(square, square, comm="world", devices="cpu")
        sent = einfold.last_report()["bytes_sent"]
        ranks = einfold.Ranks().size
        forecast = linalg.dry_run("solve", (n, n), (n, n), ranks=ranks, devices="cpu")
        assert forecast.report["bytes_sent"] == pytest.approx(sent, rel=1e-12)
    definite[n - 2, n - 2], square[:, n // 2] = -1, 0
    for name, a, pivot in (("cholesky", definite, n - 1), ("inv", square, n // 2 + 1)):
        assert getattr(linalg, name)(shard_of(a), on_failure="nan", **on)[1] == pivot


@pytest.mark.parametrize(
    ("size", "kind", "n", "dtype", "share", "network"),
    [
        (4, "cpu", 150, "f8", 64 * KiB, ""),
        (6, "two each", 61, "c16", 20 * KiB, "gpu-aware"),
        (6, "mixed", 45, "f4", 40 * KiB, ""),
        (9, "cpu", 100, "f8", 64 * KiB, ""),
    ],
)
def test_a_grid_sends_what_its_dry_run_says(tmp_path, size, kind, n, dtype, share, network):
    run_on_ranks(size, on_a_grid, tmp_path, kind, n, dtype, share, EINFOLD_SIM_NETWORK=network)


@pytest.mark.parametrize("columns", [None, 1, 40000])
def test_the_traffic_of_a_rank_falls_as_ranks_are_added(columns):
    n, on = 40000, {"devices": "cuda", "device_memory": "70GiB", "host_memory": "1000g"}
    call = ("solve", (n, n), (n, columns)) if columns else ("cholesky", (n, n))
    few, *many = (
        linalg.dry_run(*call, ranks=p, **on).report["bytes_sent"] / p for p in (4, 61, 64)
    )
    assert max(many) <= few / 2


def test_an_svd_sends_about_twice_what_eigh_does():
    n, on = 20000, {"ranks": 2, "devices": "cuda", "device_memory": "70GiB", "host_memory": "1000g"}

    svd, eigh = (linalg.dry_run(name, (n, n), **on).report for name in ("svd", "eigh"))
    assert svd["bytes_sent"] < 2.2 * eigh["bytes_sent"]


def link_traffic_of_panels():
    a = hermitian(np.random.default_rng(0), "random", 192, definite=True)
    call = Caller("", forms=["rows"])
    for devices in ("sim:3", "sim:6"):
        matrices.check_cholesky(a, devices=devices)
        loaded = call.report["bytes_to_device"] / a.nbytes
        assert loaded < 0.6 if os.environ["EINFOLD_SIM_NETWORK"] else loaded > 1
        matrices.check_inv(a, devices=devices)
        matrices.check_svd(a[:70, :50], True, devices=devices)


@pytest.mark.parametrize("network", ["", "gpu-aware"])
def test_panels_pass_the_host_only_if_mpi_needs_that(network):
    run_on_ranks(3, link_traffic_of_panels, EINFOLD_SIM_NETWORK=network)


def tall_matrices(folder):
    rng, call = np.random.default_rng(0), Caller(folder)
    for devices, dtype in itertools.product(("cpu", "sim:3"), ("f4", "c16")):
        a = normal(rng, (1100, 9), dtype)
        for scaled in (a, a * 1e30, a * np.logspace(0, 3, 9, dtype="f4") @ a[:9]):
            matrices.check_qr(scaled, devices=devices)
            matrices.check_svd(scaled, devices=devices)
        matrices.check_svd(a.T, devices=devices)
        assert call.report["methods"][0] == "Cholesky QR over ranks"
        values = call("svdvals", a, devices=devices)
        np.testing.assert_allclose(values, np.linalg.svdvals(a), rtol=1e-5)
        a[:, 4] = 0
        matrices.check_qr(a, devices=devices)
        assert call.report["methods"][:2] == ["Cholesky QR over ranks, rejected", "TSQR over ranks"]

    a = shard_of(normal(rng, (3000, 20)))
    linalg.qr(a, devices="cpu")
    assert einfold.last_report()["bytes_sent"] < a.local.nbytes / 2


def test_tall_matrices_stay_on_their_ranks(tmp_path):
    run_on_ranks(3, tall_matrices, tmp_path)


def sharing_a_gpu(folder, devices, n):
    rng, call = np.random.default_rng(0), Caller(folder)
    on = {"devices": devices, "device_memory": 4 * 24 * MiB}
    for order, dtype in ((2, "f8"), (n // 8, "c8")):
        check_every_operation(call, rng, order, np.dtype(dtype), **on)
    # These take several rounds, and with an ample budget the kernels of the full band.
    square = normal(rng, (n, n))
    for options in (on, {"devices": devices}):
        matrices.check_cholesky(square @ square.T + n * np.eye(n), **options)
        matrices.check_solve(square, square[:, :300], **options)
        matrices.check_qr(square, **options)
        matrices.check_eigh(square + square.T, **options)
        matrices.check_svd(square.reshape(16 * n, -1), **options)
        assert call.report["bytes_to_device"] > 0


def with_blocks_on_a_gpu(folder, n):
    sharing_a_gpu(folder, "cuda", n)
    try:
        import torch
    except ImportError:
        return
    a = hermitian(np.random.default_rng(0), "random", 300, definite=True)
    factor = linalg.cholesky(Shard(torch.from_numpy(shard_of(a).local).cuda()))
    assert factor.local.is_cuda
    np.testing.assert_allclose(factor.local.cpu(), np.linalg.cholesky(a)[factor.index], atol=1e-12)


def test_four_ranks_share_a_cuda_gpu(tmp_path):
    require_gpu()
    run_on_ranks(4, with_blocks_on_a_gpu, tmp_path, 2048)


def test_a_grid_of_six_ranks_shares_a_cuda_gpu(tmp_path):
    require_gpu()
    run_on_ranks(6, on_a_grid, tmp_path, "cuda", 1500, "f8", 24 * MiB)


def each_scale_of_least_squares(folder):
    Caller(folder)
    for dtype in (np.float32, np.complex128):
        matrices.check_least_squares_at_any_scale(np.random.default_rng(0), (70, 20), dtype)


def test_least_squares_at_the_ends_of_the_range(tmp_path):
    run_on_ranks(2, each_scale_of_least_squares, tmp_path)
