"""einfold.linalg under budgets smaller than the matrix, on files, and as a command."""

import json
import os
import signal
import sys
from pathlib import Path

import matrices
import numpy as np
import pytest
from matrices import FLOATS, KINDS, general, half_of, hermitian, methods, normal
from support import KiB, budget, require_gpu, run_command
from test_long_runs import PATIENCE, showing_progress

import einfold
from einfold import linalg


@pytest.fixture(params=["cpu", "sim:2", "cuda", "cuda:0,0"])
def devices(request):
    if request.param.startswith("cuda"):
        require_gpu()
    return request.param


@pytest.fixture
def n(devices):
    """The order. Half of a small matrix is less than the least workspace of cuSOLVER."""
    return 1537 if devices.startswith("cuda") else 101


@pytest.mark.parametrize(("kind", "dtype", "order"), list(zip(KINDS, FLOATS, "CFCF", strict=True)))
def test_half_the_matrix_is_budget_enough(rng, devices, n, kind, dtype, order):
    a = np.array(hermitian(rng, kind, n, dtype, definite=True), order=order)
    options = half_of(a, devices)
    # Two halves hold a large triangle, with room for their panels.
    cholesky = "Cholesky over GPUs" if devices == "cuda:0,0" else "streamed Cholesky"
    for upper in (False, True):
        matrices.check_cholesky(a, upper=upper, **options)
        assert methods() == [cholesky] or devices == "cpu"
    a = np.array(
        general(rng, "random" if kind == "deficient" else kind, (n, n), dtype), order=order
    )
    matrices.check_solve(a, normal(rng, (n, 3), dtype), **options)
    assert methods() == ["streamed LU"]
    matrices.check_inv(a, **options)
    a = np.array(general(rng, kind, (n * 5 // 4, n * 3 // 4), dtype), order=order)
    for x, mode in ((a, "reduced"), (a, "complete"), (a.T, "reduced")):
        matrices.check_qr(x, mode, **options)
        assert methods() == ["streamed Householder QR"] or devices == "cpu"
    assert len(einfold.last_report()["devices"]) == (1 if devices in ("cpu", "cuda") else 2)


@pytest.mark.parametrize("device", ["sim:1", "cuda"])
def test_factors_stay_on_a_device_that_holds_them_but_not_the_inverse(rng, device):
    if device == "cuda":
        require_gpu()
    a = normal(rng, (1537, 1537) if device == "cuda" else (101, 101))
    matrices.check_inv(a, devices=device, device_memory=a.nbytes * 3 // 2)
    assert methods() == ["streamed LU"]
    assert einfold.last_report()["bytes_to_device"] < 1.2 * a.nbytes


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_narrow_matrix_goes_by_blocks_of_rows(rng, devices, n, dtype):
    a = general(rng, "graded", (6001 if n < 1000 else 2000001, 9), dtype) * dtype(1e30)
    options = half_of(a[: len(a) // 3], devices)
    matrices.check_qr(a, **options)
    assert methods()[0] == "TSQR" or devices == "cpu"
    r = matrices.wide(linalg.qr(a, "r", **options)) / 1e30
    assert methods()[0] == "TSQR"
    gram = matrices.adjoint(matrices.wide(a)) @ a / 1e60
    np.testing.assert_allclose(matrices.adjoint(r) @ r, gram, atol=300 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "order",
    [
        "012",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("021", "102", "120", "201", "210")),
    ],
)
def test_any_order_of_the_queues_will_do(rng, monkeypatch, order):
    monkeypatch.setenv("EINFOLD_SIM_ORDER", order)
    a = hermitian(rng, "random", 90, definite=True)
    for devices in ("sim:1", "sim:3"):
        options = half_of(a, devices)
        matrices.check_cholesky(a, **options)
        matrices.check_inv(normal(rng, a.shape), **options)
        matrices.check_qr(a, **options)
        matrices.check_qr(normal(rng, (2000, 5)), **options)
        matrices.check_eigh(np.stack([a[i : i + 9, i : i + 9] for i in range(60)]), **options)


@pytest.mark.parametrize("share", [0.2, 0.35, 0.55, 0.9])
@pytest.mark.slow
def test_cholesky_is_right_whatever_share_of_it_the_first_corner_is(rng, devices, n, share):
    a = hermitian(rng, "random", n, np.complex128, definite=True)
    expected = np.linalg.cholesky(a)
    a[np.triu_indices(n, 1)] = np.nan
    options = budget(devices, int(share * a.nbytes))
    for order in "CF":
        for keywords in ({"out": np.full_like(a, np.nan, order=order)}, {"overwrite": True}):
            found = linalg.cholesky(np.array(a, order=order), **keywords, **options)
            np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("place", [(0, 0), (0.2, 0.1), (0.95, 0.1), (0.95, 0.9), (1, 1)])
def test_streamed_cholesky_finds_a_fault_anywhere(rng, devices, n, place):
    a = hermitian(rng, "random", n, definite=True)
    options = half_of(a, devices)
    i, j = (int(share * (n - 1)) for share in place)
    a[i, i] = -1
    with pytest.raises(np.linalg.LinAlgError, match=f"pivot {i + 1} of {n}"):
        linalg.cholesky(a, **options)
    a[i, j] = np.inf
    kept = a.copy()
    for overwrite in (False, True):
        with pytest.raises(np.linalg.LinAlgError, match="not finite"):
            linalg.cholesky(a, overwrite=overwrite, **options)
        np.testing.assert_array_equal(a, kept)


def test_streamed_failures_are_those_in_core(rng, devices, n):
    a = np.stack([hermitian(rng, "random", n, definite=True)] * 3)
    options = half_of(a[0], devices)
    a[0, 100, 3] = np.inf
    a[1, 77], a[1, :, 77] = 0, 0
    for function in (linalg.cholesky, linalg.inv):
        with pytest.raises(np.linalg.LinAlgError, match="not finite"):
            function(a[0], **options)
        with pytest.raises(np.linalg.LinAlgError, match=f"pivot 78 of {n}"):
            function(a[1], **options)
        result, status = function(a, on_failure="nan", **options)
        assert status.tolist() == [-1, 78, 0]
        assert np.isnan(result[:2]).all()
        np.testing.assert_allclose(
            result[2], getattr(np.linalg, function.__name__)(a[2]), atol=1e-12
        )


@pytest.mark.slow
@pytest.mark.parametrize("devices", ["cpu", "sim:2", "cuda"])
@pytest.mark.parametrize(("shape", "dtype"), [((130, 90), np.complex128), ((90, 130), np.float64)])
def test_least_squares_stream(rng, devices, shape, dtype):
    if devices == "cuda":
        require_gpu()
        shape = (12 * shape[0], 12 * shape[1])
    a, b = general(rng, "deficient", shape, dtype), normal(rng, (shape[0], 3), dtype)
    options = budget(devices, 2 * a.nbytes)  # too little for the factors beside the matrix
    x, _, rank, s = matrices.call("lstsq", a, b, rcond=1e-9, **options)
    expected = np.linalg.lstsq(a, b, 1e-9)
    assert rank == min(shape) // 3
    np.testing.assert_allclose(x, expected[0], atol=1e-10)
    np.testing.assert_allclose(s, expected[3], atol=1e-12)
    residuals = linalg.lstsq(a[None], b, 1e-9, **options)[1]
    np.testing.assert_allclose(residuals[0], (abs(a @ x - b) ** 2).sum(axis=0))
    np.testing.assert_allclose(linalg.pinv(a, 1e-9, **options) @ b, x, atol=1e-10)


@pytest.mark.slow
def test_lu_past_2_to_the_31_elements_on_a_gpu():
    require_gpu()
    torch = pytest.importorskip("torch")
    n = 46400
    if torch.cuda.mem_get_info()[0] < 43 * 2**30:
        pytest.skip("needs 43 GiB on the GPU")
    a, b = (torch.randn(n, columns, dtype=torch.float64, device="cuda") for columns in (n, 2))
    x = linalg.solve(a, b)
    assert methods() == ["streamed LU"]
    assert (a @ x - b).norm() < n * 2.0**-52 * a.norm() * x.norm() / 30


def test_cholesky_streams_in_place(rng, devices, n):
    a = hermitian(rng, "random", n, np.complex128, definite=True)
    expected = np.linalg.cholesky(a)
    linalg.cholesky(a, overwrite=True, **half_of(a, devices))
    np.testing.assert_allclose(a, expected, atol=1e-13)


@pytest.mark.parametrize("name", ["cholesky", "inv", "qr", "eigh", "svd", "pinv"])
def test_a_refusal_names_a_budget_that_works(rng, name):
    a = hermitian(rng, "random", 24, definite=True)
    with pytest.raises(
        einfold.BudgetError, match=rf"{name} of float64 .*\s+Use device_memory"
    ) as caught:
        getattr(linalg, name)(a, devices="sim:1", device_memory=KiB)
    assert caught.value.available == KiB
    matrices.call(name, a, devices="sim:1", device_memory=caught.value.needed)


@pytest.mark.parametrize("fault", ["allocate:1", "pin:1", "copy:9", "launch:9"])
def test_the_call_after_a_failed_one_works(rng, monkeypatch, nothing_kept, fault):
    a = normal(rng, (90, 90))
    monkeypatch.setenv("EINFOLD_SIM_FAIL", fault)
    with pytest.raises((einfold.SetupError, einfold.BudgetError)):
        linalg.inv(a, **half_of(a, "sim:2"))
    matrices.check_inv(a, **half_of(a, "sim:2"))


@pytest.mark.parametrize("devices", ["cpu", "sim:2"])
def test_files_larger_than_both_budgets(rng, tmp_path, devices):
    a = hermitian(rng, "random", 150, definite=True)
    np.save(tmp_path / "a.npy", a.astype(">f8"))
    options = {**half_of(a, devices), "host_memory": a.nbytes // 2}
    out = [tmp_path / f"{name}.npy" for name in "lxqr"]
    linalg.cholesky(tmp_path / "a.npy", out=out[0], **options)
    linalg.inv(tmp_path / "a.npy", out=out[1], **options)
    linalg.qr(tmp_path / "a.npy", out=out[2:], **options)
    report = einfold.last_report()
    assert report["peak_host_bytes"] <= a.nbytes // 2 < report["scratch_bytes"]
    lower, x, q, r = map(np.load, out)
    for found, expected in ((lower, np.linalg.cholesky(a)), (x @ a, np.eye(150)), (q @ r, a)):
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.slow
def test_the_commands(rng, tmp_path):
    a, b = hermitian(rng, "random", 20, np.complex128, definite=True), normal(rng, 20)
    source, folder = tmp_path / "a.npy", tmp_path / "new" / "folder"
    np.save(source, a)
    np.save(tmp_path / "b.npy", b)
    for name in ("eigh", "svd", "qr"):
        run_command(name, source, "-o", folder, "--devices", "sim:2")
    run_command("cholesky", source, "-o", folder / "l.npy", "--report", folder / "report.json")
    run_command("solve", source, tmp_path / "b.npy", "-o", folder / "x.npy")
    w, v, u, s, vh, q, r, lower, x = (
        np.load(folder / f"{n}.npy") for n in [*"wvus", "vh", *"qrlx"]
    )
    for product in (v * w @ v.conj().T, u * s @ vh, q @ r, lower @ lower.conj().T):
        np.testing.assert_allclose(product, a, atol=1e-13)
    np.testing.assert_allclose(a @ x, b, atol=1e-13)
    assert json.loads((folder / "report.json").read_text())["methods"] == ["Cholesky"]

    run_command("eigh", source, "-o", tmp_path / "few", "--values-only", "--subset", "2,4")
    assert os.listdir(tmp_path / "few") == ["w.npy"]
    np.testing.assert_allclose(np.load(tmp_path / "few" / "w.npy"), w[2:5])
    run_command("svd", source, "-o", tmp_path / "top", "--subset", "0,1")
    u, s, vh = (np.load(tmp_path / "top" / f"{name}.npy") for name in ("u", "s", "vh"))
    np.testing.assert_allclose(s, w[:-3:-1])
    np.testing.assert_allclose(a @ vh.conj().T, u * s, atol=1e-13)
    words = "cholesky --dry-run --shapes 60000x60000 --device-memory 8g --json"
    assert json.loads(run_command(*words.split()).stdout)["methods"] == ["streamed Cholesky"]


@pytest.mark.slow
def test_a_failed_command_leaves_nothing_and_loses_nothing(tmp_path):
    source, earlier = tmp_path / "a.npy", tmp_path / "l.npy"
    np.save(source, -np.eye(40))
    earlier.write_text("earlier")
    assert "pivot 1 of 40" in run_command("cholesky", source, "-o", earlier, status=5).stderr
    small = ("--devices", "sim:1", "--device-memory", "100")
    run_command("qr", source, "-o", tmp_path / "new" / "folder", *small, status=3)
    assert "not a folder" in run_command("qr", source, "-o", earlier, status=2).stderr
    assert "a.npy b.npy" in run_command("solve", source, "-o", earlier, status=2).stderr
    assert sorted(os.listdir(tmp_path)) == ["a.npy", "l.npy"]
    assert earlier.read_text() == "earlier"


INTERRUPTED = """
import sys, numpy as np
from einfold import linalg
_, devices, out = sys.argv
a = np.broadcast_to(np.random.rand(1500, 1500), (400, 1500, 1500))
options = {"devices": devices, "host_memory" if devices == "cpu" else "device_memory": "16MiB"}
try:
    linalg.solve(a, np.ones(1500), out=out, **options)
except KeyboardInterrupt:
    print("interrupted, then", linalg.inv([[4.0]], **options))
"""


@pytest.mark.slow
@pytest.mark.parametrize("devices", ["cpu", "sim:2", "cuda"])
def test_a_long_run_shows_progress_and_ctrl_c_stops_it(tmp_path, devices):
    if devices == "cuda":
        require_gpu()
    with showing_progress(
        [sys.executable, "-c", INTERRUPTED, devices, tmp_path / "x.npy"]
    ) as child:
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=PATIENCE)[0] == "interrupted, then [[0.25]]\n"
    assert not os.listdir(tmp_path)


def read_matrix_market(path):
    with path.open() as lines:
        *_, field, symmetry = next(lines).split()
        rows = (line.split() for line in lines if line.strip() and not line.startswith("%"))
        a = np.zeros([int(n) for n in next(rows)[:2]], complex if field == "complex" else float)
        for i, j, *value in rows:
            a[int(i) - 1, int(j) - 1] = (
                complex(*map(float, value)) if field == "complex" else value[0]
            )
    return a if symmetry == "general" else a + np.tril(a, -1).T


def collection():
    """The Matrix Market files in the folder that EINFOLD_MATRICES names."""
    folder = os.environ.get("EINFOLD_MATRICES")
    paths = sorted(Path(folder).glob("*.mtx")) if folder else []
    return [pytest.param(path, id=path.stem) for path in paths if ".eig" not in path.name]


@pytest.mark.slow
@pytest.mark.parametrize("path", collection())
@pytest.mark.parametrize("devices", ["cpu", "sim:2", "cuda"])
def test_a_collection_of_matrices(rng, path, devices):
    if devices == "cuda":
        require_gpu()
    a = read_matrix_market(path)
    options = half_of(a, devices) if devices == "sim:2" else {"devices": devices}
    matrices.check_qr(a, **options)
    if a.shape[0] == a.shape[1] and np.linalg.slogdet(a).sign:
        matrices.check_solve(a, normal(rng, len(a), a.dtype), **options)
    if a.shape[0] == a.shape[1] and np.array_equal(a, a.conj().T):
        w = np.linalg.eigvalsh(a)
        if w[0] > 1e-12 * w[-1]:
            matrices.check_cholesky(a, **options)
        matrices.check_eigh(a, **options)
    matrices.check_svd(a, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.slow
def test_least_squares_stream_at_the_ends_of_the_range(rng, dtype):
    options = {"devices": "sim:2", "device_memory": 5 * KiB * np.dtype(dtype).itemsize}
    for shape in ((90, 70), (900, 9)):
        matrices.check_least_squares_at_any_scale(rng, shape, dtype, **options)


@pytest.mark.parametrize(
    ("name", "shape", "devices"),
    [
        *(("svd", shape, "sim:1") for shape in ((4, 119), (16, 2000))),
        ("inv", (13, 13), "sim:1"),
        ("pinv", (70, 7), "cpu"),
        *(("qr", shape, "cpu") for shape in ((0, 3), (3, 0), (0, 0))),
    ],
)
def test_any_budget_above_the_one_that_is_named_will_do(name, shape, devices):
    least = 200
    try:
        linalg.dry_run(name, np.ones(shape), **budget(devices, least))
    except einfold.BudgetError as refusal:
        least = refusal.needed
    for size in np.geomspace(least, 2e6, 150):
        linalg.dry_run(name, np.ones(shape), **budget(devices, round(size)))
    getattr(linalg, name)(np.eye(*shape), **budget(devices, least))


def test_staging_counts_against_a_tiny_host_budget():
    with pytest.raises(einfold.BudgetError, match="fit host_memory") as refusal:
        linalg.inv(np.eye(8), devices="sim:1", host_memory=100)
    matrices.check_inv(np.eye(8), devices="sim:1", host_memory=refusal.value.needed)


def test_no_column_of_a_tall_least_squares_problem_need_fit(rng):
    options = {"devices": "cpu", "host_memory": 256 * KiB}
    a, b = normal(rng, (100_000, 2), np.float64), normal(rng, 100_000, np.float64)
    found = matrices.call("lstsq", a, b * 2.0**900, **options)[0]
    np.testing.assert_allclose(found / 2.0**900, np.linalg.lstsq(a, b)[0], rtol=1e-10)


def test_members_of_a_batch_have_scales_of_their_own(rng):
    a, b = normal(rng, (3, 9, 4), np.float64), normal(rng, (3, 9, 2), np.float64)
    of_a, of_b = (2.0 ** np.reshape(n, (3, 1, 1)) for n in ([0, 900, -900], [500, 0, -800]))
    found = matrices.call("lstsq", a * of_a, b * of_b, devices="sim:2")[0]
    np.testing.assert_allclose(found * of_a / of_b, np.linalg.pinv(a) @ b, rtol=1e-9)
