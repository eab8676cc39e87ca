"""Arrays that rest on several GPUs: where they are, what crosses which link, and that all works."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from array_programs import EXAMPLES, check_example, check_programs
from support import KiB, MiB, assert_same, integers, require_gpu, several

import einfold
import einfold.numpy as enp

pytestmark = pytest.mark.usefixtures("nothing_kept")

# Devices, their budgets, and the link between them.
LARGE = {
    "sims": ("sim:4", [8 * MiB] * 4, "peer"),
    "unequal": ("sim:3", [6 * MiB, 16 * MiB, 10 * MiB], "peer"),
    "split": ("sim:0,0", [16 * MiB] * 2, "peer"),
    "no-peers": ("sim:4", [8 * MiB] * 4, "host"),
    "cuda": ("cuda:0,0,0,0", [8 * MiB] * 4, "peer"),
    "unequal-cuda": ("cuda:0,0", [8 * MiB, 24 * MiB], "peer"),
    "cuda-no-peers": ("cuda:0,0", [16 * MiB] * 2, "host"),
}
SMALL = {
    "sims": ("sim:4", [512 * KiB] * 4, "peer"),
    "unequal-no-peers": ("sim:3", [256 * KiB, MiB, 768 * KiB], "host"),
    "cuda": ("cuda:0,0,0", [256 * KiB, MiB, 768 * KiB], "peer"),
    "cuda-no-peers": ("cuda:0,0", [MiB] * 2, "host"),
}


def options_of(machine, monkeypatch):
    """A sim has no more memory than its budget, so it fails if that is exceeded."""
    devices, budgets, link = machine
    memories = [sum(budgets)] if "," in devices else budgets
    monkeypatch.setenv("EINFOLD_SIM_MEMORY", ",".join(map(str, memories)))
    listed = ",".join(f"{budget // KiB}KiB" for budget in budgets)
    return einfold.options(devices=several(devices, monkeypatch, link), device_memory=listed)


@pytest.fixture(params=SMALL)
def machine(request, monkeypatch):
    with options_of(SMALL[request.param], monkeypatch):
        yield SMALL[request.param]


@pytest.fixture
def sims(monkeypatch):
    with options_of(SMALL["sims"], monkeypatch):
        yield


def cost_of(work):
    enp.synchronize()
    result = work()
    enp.synchronize()
    report = einfold.last_report()
    return result, report | {"link": report["bytes_to_device"] + report["bytes_from_device"]}


def inside(u, axis=None, shift=0):
    moved = {axis: slice(1 + shift, u.shape[axis or 0] - 1 + shift)}
    return u[tuple(moved.get(each, slice(1, -1)) for each in range(u.ndim))]


def average(u):
    return sum(inside(u, axis, shift) for axis in range(u.ndim) for shift in (-1, 1)) / (2 * u.ndim)


def step_in_place(grids):
    inside(grids[0])[...] = average(grids[0])


def step_and_swap(grids):
    inside(grids[1])[...] = average(grids[0])
    grids.reverse()


def step_with_change(grids):
    new = average(grids[0])
    change = abs(new - inside(grids[0])).max()
    inside(grids[0])[...] = new
    return change


@pytest.mark.parametrize(
    ("step", "shape"),
    [
        (step_in_place, (2**21,)),
        (step_in_place, (2048, 1024)),
        (step_in_place, (128, 128, 128)),
        (step_and_swap, (2_000_000,)),
        (step_and_swap, (1414, 1414)),
        (step_and_swap, (126, 126, 126)),
        (step_with_change, (1414, 1414)),
    ],
)
@pytest.mark.parametrize("name", LARGE)
def test_a_stencil_over_16_mb_stays_on_the_devices(name, step, shape, rng, monkeypatch):
    _, budgets, link = LARGE[name]
    expected = [rng.random(shape)]
    expected += [expected[0].copy()] * (step is step_and_swap)
    with options_of(LARGE[name], monkeypatch):
        grids = [enp.asarray(grid) for grid in expected]
        for _ in range(2):
            change, report = cost_of(lambda: step(grids))
            assert change == step(expected)
            assert len(report["devices"]) == len(budgets)
            assert report["peak_device_bytes"] <= max(budgets)
            assert report["link"] + report["bytes_between_devices"] < expected[0].nbytes / 10
            assert (report["bytes_between_devices"] > 0) == (link == "peer")
        assert_same(np.asarray(grids[0]), expected[0])


def test_large_arrays_follow_the_budgets_and_small_ones_stay_whole(monkeypatch):
    with options_of(("sim:2", [MiB, 3 * MiB], "peer"), monkeypatch):
        small, large = enp.ones(1000), enp.ones((400, 250))
        assert (small.device, large.device, large[:3].device) == ("sim:0", "sim:0,1", "sim:0,1")
        assert enp.zeros_like(large, device=large.device).device == large.device
        _, report = cost_of(lambda: large.__iadd__(1))
        assert report["peak_device_bytes"] == pytest.approx(0.75 * large.nbytes, rel=0.01)
        assert (report["link"], report["bytes_between_devices"], report["tiles"]) == (0, 0, 2)
        assert cost_of(lambda: small + 1)[1]["devices"] == ["sim:0"]


def test_many_small_arrays_fill_every_device(sims):
    arrays = [enp.asarray(np.full((50, 50), n, float)) for n in range(100)]
    assert {x.device for x in arrays} == {"sim:0", "sim:1", "sim:2", "sim:3", "cpu"}
    assert_same(np.asarray(sum(arrays)), np.full((50, 50), 4950.0))
    assert_same(np.asarray(arrays[20] @ arrays[40]), np.full((50, 50), 40_000.0))


def test_a_transpose_goes_from_device_to_device(machine, rng):
    a = integers(rng, (220, 220))
    x = enp.asarray(a)
    y, report = cost_of(lambda: x + x.T)
    moved, unused = ("bytes_between_devices", "link")[:: 1 if machine[2] == "peer" else -1]
    assert report[moved] >= 0.45 * a.nbytes and report[unused] == 0
    assert_same(np.asarray(y), a + a.T)


def test_a_few_fields_in_one_array_stay_where_they_are(sims, rng):
    a = integers(rng, (3, 150, 150))
    x = enp.asarray(a)
    _, report = cost_of(lambda: x[:, 1:, 1:].__imul__(2))
    a[:, 1:, 1:] *= 2
    assert len(report["devices"]) == 4 and report["bytes_between_devices"] < a.nbytes / 100
    assert_same(np.asarray(x), a)


@pytest.mark.parametrize("shape", [(60_000,), (300, 200), (3, 20_000), (20_000, 3), (5, 110, 109)])
def test_reductions(machine, shape, rng):
    a = integers(rng, shape, largest=99)
    x = enp.asarray(a)
    for axis in (None, *range(a.ndim)):
        for view in (lambda z: z, lambda z: z[::-1].T):
            assert_same(np.asarray(view(x).sum(axis)), np.asarray(view(a).sum(axis)))
            assert_same(np.asarray(view(x).argmax(axis)), np.asarray(view(a).argmax(axis)))
    _, report = cost_of(lambda: (x * x).sum())
    assert report["link"] + report["bytes_between_devices"] < a.nbytes / 100


UPDATES = {
    "down": lambda u: u.__setitem__(slice(3, None), u[:-3] + 1),
    "up": lambda u: u[:-40].__iadd__(u[40:]),
    "backward": lambda u: u[::-1][1:].__isub__(u[::-1][:-1]),
    "sideways": lambda u: u[:, 1:].__iadd__(u[:, :-1]),
    "every other": lambda u: u[1:-1:2].__iadd__(u[:-2:2] + u[2::2]),
    "flipped": lambda u: u.__iadd__(u[::-1]),
    "transposed": lambda u: u.__iadd__(u.T),
    "a row of itself": lambda u: u.__isub__(u[200]),
    "stencil": lambda u: step_with_change([u]),
}


@pytest.mark.parametrize("order", ["012", "021", "102", "120", "201", "210"])
def test_an_update_with_no_room_for_a_copy_reads_the_old_values(machine, order, rng, monkeypatch):
    if "cuda" in machine[0] and order != "012":
        pytest.skip("only a sim takes an order")
    monkeypatch.setenv("EINFOLD_SIM_ORDER", order)
    for name, update in UPDATES.items():
        a = integers(rng, (350, 350), largest=99)
        x = enp.asarray(a)
        update(x)
        update(a)
        np.testing.assert_array_equal(np.asarray(x), a, name)
        del x


def test_random_programs(machine):
    check_programs(range(4), largest=40_000, steps=20)


@pytest.mark.slow
@pytest.mark.parametrize("link", ["peer", "host"])
@pytest.mark.parametrize("order", ["", "021", "120", "210"])
def test_random_programs_in_tight_budgets(order, link, monkeypatch):
    if order:
        monkeypatch.setenv("EINFOLD_SIM_ORDER", order)
    first = 300 + int(order or 0) + 5 * (link == "peer")
    with options_of(("sim:3", [96 * KiB, 256 * KiB, 160 * KiB], link), monkeypatch):
        check_programs(range(first, first + 5), largest=20_000)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_matches_numpy(machine, name):
    check_example(name)


def test_indexing_and_files(machine, rng, tmp_path):
    a = integers(rng, (300, 200), np.complex64, 99)
    np.save(tmp_path / "a.npy", a)
    np.savez(tmp_path / "a.npz", a=a)
    x, rows = enp.load(tmp_path / "a.npy"), rng.permutation(300)[:100]
    assert "," in x.device
    assert_same(np.asarray(enp.load(f"{tmp_path}/a.npz:a")), a)
    for z in (x, a):
        z[rows] = z[rows[::-1]] + z[299, 199]
        z.imag[z.real > 50] = 1
    assert_same(np.asarray(x[x.imag > 90]), a[a.imag > 90])
    assert repr(x) == repr(a)
    enp.save(tmp_path / "b.npy", x.T)
    assert_same(np.load(tmp_path / "b.npy"), a.T)
    with einfold.options(devices="cpu", device_memory=None):
        assert_same(np.asarray(x[::-7] * 2), a[::-7] * 2)


def test_products_and_factorizations_leave_their_results_on_the_devices(machine, rng):
    a = integers(rng, (130, 130))
    x = enp.asarray(a)
    square, report = cost_of(lambda: x @ x.T)
    assert square.device == x.device and "," in x.device
    assert report["link"] == 0 or machine[2] == "host"
    assert_same(np.asarray(square), a @ a.T)
    assert_same(np.asarray(x[::-1, 1:].T @ x[:, ::2]), a[::-1, 1:].T @ a[:, ::2])
    square += enp.eye(130)
    factor = enp.linalg.cholesky(square)
    assert factor.device == x.device
    np.testing.assert_allclose(factor @ factor.T, square, atol=1e-10)
    np.testing.assert_allclose(square @ enp.linalg.solve(square, x), a, atol=1e-9)
    # cuSOLVER's workspace for these is 6 MiB at the least.
    with einfold.options(**{"device_memory": 16 * MiB} if "cuda" in machine[0] else {}):
        np.testing.assert_allclose(enp.matmul(*enp.linalg.qr(x)), a, atol=1e-11)
        w, v = enp.linalg.eigh(square)
        np.testing.assert_allclose(v * w @ v.T, square, atol=1e-9)
        u, s, vh = enp.linalg.svd(x)
        np.testing.assert_allclose(u * s @ vh, a, atol=1e-10)


def test_decompose_reads_stripes_where_they_are(rng):
    a = integers(rng, (130, 130))
    with einfold.options(devices="sim:2", device_memory=MiB):
        x = enp.asarray(a)
        np.testing.assert_allclose(enp.matmul(*einfold.decompose("ij->ik,kj", x)), a, atol=1e-11)
        assert x.device == "sim:0,1"


def test_an_array_that_is_just_too_large_leaves_only_its_end_on_the_host(machine, rng):
    a = integers(rng, (2200, 130))
    x = enp.asarray(a)
    _, report = cost_of(lambda: x.__imul__(3))
    a *= 3
    assert 0 < report["bytes_to_device"] == report["bytes_from_device"] < a.nbytes / 5
    x[1:] -= x[:-1]
    a[1:] -= a[:-1]
    assert_same(np.asarray(x[::-9, 7]), a[::-9, 7])
    assert_same(np.asarray(x.sum(1)), a.sum(1))
    assert_same(np.asarray(x[::-5, :20].T @ x[::5, :9]), a[::-5, :20].T @ a[::5, :9])
    np.testing.assert_allclose(enp.linalg.svdvals(x[::8, :8]), np.linalg.svdvals(a[::8, :8]))
    assert "," in x.device
    with einfold.options(devices="cpu", device_memory=None):
        assert_same(np.asarray(x[::-1] + 1), a[::-1] + 1)


def test_arrays_leave_the_devices_when_work_needs_what_they_borrowed(sims, rng):
    a, b = integers(rng, (300, 300)), integers(rng, (400, 380))
    x, y = enp.asarray(a), enp.asarray(b)
    assert x.device == y.device == "sim:0,1,2,3"
    assert_same(np.asarray(x[:9] @ x[:, :9]), a[:9] @ a[:, :9])
    assert y.device == x.device
    np.testing.assert_allclose(enp.linalg.eigvalsh(x), np.linalg.eigvalsh(a), atol=1e-10)
    assert (x.device, y.device) == ("sim:0,1,2,3", "cpu")
    assert_same(np.asarray(y), b)


def test_threads_share_striped_arrays():
    with einfold.options(devices="sim:3", device_memory=MiB):
        x = enp.arange(30_000)

    def total(n):
        with einfold.options(devices="sim:3", device_memory=MiB):
            return int((x[1:] * n - x[:-1]).sum())

    with ThreadPoolExecutor(3) as pool:
        totals = list(pool.map(total, range(30)))
    assert totals == [n * 29_999 * 15_000 - 29_998 * 29_999 // 2 for n in range(30)]


def test_dlpack_moves_a_simulated_array_to_the_host(sims):
    x = enp.arange(50_000) * 2
    assert "," in x.device
    outside = np.from_dlpack(x)
    x += 1
    assert (x.device, outside[-1]) == ("cpu", 99_999)


def test_dlpack_gathers_on_one_gpu_or_says_what_to_do(monkeypatch):
    require_gpu()
    torch = pytest.importorskip("torch")
    with options_of(("cuda:0,0", [8 * MiB] * 2, "peer"), monkeypatch):
        x = enp.arange(200_000) * 2
        assert x.device == "cuda:0,0"
        outside = torch.from_dlpack(x)
        x += 1
        assert (x.device, outside[-1].item()) == ("cuda:0", 399_999)
        large = enp.ones(500_000)
        with pytest.raises(einfold.BudgetError, match="Share copies of its parts"):
            torch.from_dlpack(large)
        assert float(large.sum()) == 500_000


@pytest.mark.parametrize("action", ["copy", "launch", "allocate", "order"])
def test_a_fault_on_any_device_loses_no_input(sims, action, monkeypatch, rng):
    a = integers(rng, (200, 200))
    x = enp.asarray(a)
    failures = 0
    for number in range(1, 12):
        einfold.release_memory()
        monkeypatch.setenv("EINFOLD_SIM_FAIL", f"{action}:{number}")
        try:
            assert_same(np.asarray(average(x)), average(a))
        except (einfold.SetupError, einfold.BudgetError):
            failures += 1
        monkeypatch.delenv("EINFOLD_SIM_FAIL")
        assert_same(np.asarray(average(x)), average(a))
    assert failures >= 3


def test_a_half_done_stencil_is_never_read(sims, monkeypatch):
    x = enp.asarray(np.ones((350, 350)))
    step_in_place([x])
    monkeypatch.setenv("EINFOLD_SIM_FAIL", "launch:20")
    for _ in range(2):
        with pytest.raises(einfold.SetupError):
            float(x.sum())


@pytest.mark.parametrize("seconds", [0.01, 0.03, 0.05])
def test_a_signal_leaves_whole_steps_or_an_error(sims, seconds):
    def interrupt(*_):
        raise KeyboardInterrupt

    x, other = enp.zeros((350, 350)), enp.arange(20_000) * 2
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            while True:
                x[:, :-1] = x[:, :-1] + 0 * x[:, 1:] + 1
    finally:
        signal.signal(signal.SIGALRM, before)
    assert other[-1] == 39_998
    try:
        assert len(np.unique(np.asarray(x[:, :-1]))) == 1
    except ValueError as error:
        assert "partly old and partly new" in str(error)
