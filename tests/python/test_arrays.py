"""Arrays as a whole: programs, fusion, budgets, files, other libraries and failures."""

import json
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from array_programs import EXAMPLES, check_example, check_programs
from support import KiB, MiB, assert_same, assert_within_budgets, require_gpu

import einfold
import einfold.numpy as enp

MACHINES = {
    "cpu": {"devices": "cpu"},
    "cpu-and-scratch": {"devices": "cpu", "host_memory": 128 * KiB},
    "sim": {"devices": "sim:1"},
    "two-small-sims": {"devices": "sim:2", "device_memory": 128 * KiB},
    "all-homes": {"devices": "sim:1", "device_memory": 128 * KiB, "host_memory": 256 * KiB},
    "cuda": {"devices": "cuda"},
    "two-small-cudas": {"devices": "cuda:0,0", "device_memory": 128 * KiB},
}
SMALL = MACHINES["two-small-sims"]


@pytest.fixture(params=MACHINES)
def machine(request):
    if "cuda" in request.param:
        require_gpu()
    with einfold.options(**MACHINES[request.param]):
        yield MACHINES[request.param]


def cost_of(work):
    enp.synchronize()
    result = work()
    enp.synchronize()
    return result, einfold.last_report()


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_matches_numpy(machine, name):
    check_example(name)
    assert_within_budgets(machine)


def test_random_programs(machine):
    check_programs(range(6), largest=60)
    check_programs(range(2), largest=40_000, steps=20)


@pytest.mark.slow
def test_many_random_programs(machine):
    check_programs(range(100, 200), largest=100, steps=40)
    check_programs(range(100, 112), largest=40_000)


@pytest.mark.parametrize("order", ["012", "021", "102", "120", "201", "210"])
def test_queues_may_run_in_any_order(order, monkeypatch, rng):
    monkeypatch.setenv("EINFOLD_SIM_ORDER", order)
    a, v = rng.integers(0, 9, (300, 200)), rng.integers(0, 9, 200)
    with einfold.options(**SMALL):
        x = enp.asarray(a)
        x += x[::-1] * v
        assert_same(np.asarray(x.sum(0)), (a + a[::-1] * v).sum(0))
        assert_same(np.asarray(x), a + a[::-1] * v)


def test_a_chain_is_one_pass(rng):
    a, b = rng.random((2, 100_000))
    with einfold.options(**SMALL):
        x, y = enp.asarray(a), enp.asarray(b)
        (z, total), report = cost_of(lambda: (enp.exp(x) * y + 1, enp.sum(enp.sqrt(x + y) * 2)))
        assert report["bytes_to_device"] == pytest.approx(a.nbytes + b.nbytes, rel=0.05)
        assert report["bytes_from_device"] == pytest.approx(a.nbytes, rel=0.05)
        assert report["devices"] == ["sim:0", "sim:1"]
        assert_within_budgets(SMALL)
        np.testing.assert_allclose(z, np.exp(a) * b + 1, 1e-14)
        assert float(total) == pytest.approx(np.sum(np.sqrt(a + b) * 2), rel=1e-13)


def test_a_temporary_takes_no_memory():
    with einfold.options(devices="cpu", host_memory=MiB, scratch="/proc"):
        x = enp.arange(3000)
        count = (x[:, None] < x).sum()  # an assert would hold on to the temporary
        assert int(count) == 3000 * 2999 // 2


def test_arrays_stay_on_the_device():
    with einfold.options(devices="sim:1"):
        x = enp.asarray(np.ones((300, 300)))
        y, report = cost_of(lambda: (x @ x).T * 2)
        assert (y.device, report["bytes_to_device"], report["bytes_from_device"]) == ("sim:0", 0, 0)


def test_arrays_take_the_first_home_with_room():
    with einfold.options(devices="sim:1", device_memory=MiB + 1, host_memory=2 * MiB + 1):
        arrays = [enp.asarray(np.full((200, 200), n, float)) for n in range(5)]
        assert [x.device for x in arrays] == ["sim:0", "cpu", "cpu", "file", "file"]
        assert_same(np.asarray(sum(arrays)), np.full((200, 200), 10.0))
        assert_same(np.asarray(arrays[3] @ arrays[4].T), np.full((200, 200), 2400.0))
        np.testing.assert_allclose(enp.linalg.eigvalsh(arrays[4])[-1], 800)
        assert_within_budgets({"device_memory": MiB, "host_memory": 2 * MiB})
        del arrays[0]
        assert enp.ones((200, 200)).device == "sim:0"


def test_arrays_outlive_their_options():
    with einfold.options(devices="sim:1"):
        x = enp.arange(5.0) + 1
    with einfold.options(devices="sim:2", device_memory=64 * KiB):
        x *= 2
    assert (x + 1).tolist() == [3, 5, 7, 9, 11]


def test_a_later_write_is_not_seen():
    source = np.ones(4)
    x = enp.asarray(source)
    y = x * 2
    x[:] = source[:] = 5
    assert y.tolist() == [2] * 4


def test_a_long_loop_takes_bounded_memory():
    with einfold.options(devices="cpu", host_memory=MiB, scratch="/proc"):
        x, total = enp.zeros(5000), 0
        for number in range(1500):
            x = x[::-1] + number
            total = total + x[:1].sum()
        assert float(total) == sum(n * (n + 1) // 2 for n in range(1500))


def test_a_formula_too_long_for_one_kernel(machine, rng):
    rows = rng.integers(0, 9, (60, 50))

    def long_sum(terms):
        scaled = [term * (number + 1) for number, term in enumerate(terms)]
        return sum(scaled) + sum(reversed(scaled))

    assert_same(np.asarray(long_sum([enp.asarray(row) for row in rows])), long_sum(rows))


def test_threads_share_arrays():
    x = enp.arange(20_000)
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda n: int((x * n).sum()), range(100)))
    assert totals == [n * 19_999 * 10_000 for n in range(100)]


def test_a_seed_gives_numpys_numbers():
    def draw(m):
        rng = m.random.default_rng(5)
        m.random.seed(6)
        order = m.arange(9)
        rng.shuffle(order)
        return [
            *(rng.random((600, 500), np.float32), rng.normal(1, 2, 300_000), rng.random()),
            *(rng.integers(7, size=270_000), rng.choice(order, 4), rng.normal(order), order),
            *(m.random.rand(3, 2), m.random.randn(270_000), m.random.randint(1, 9, 5)),
        ]

    for found, expected in zip(draw(enp), draw(np), strict=True):
        assert_same(np.asarray(found), np.asarray(expected))


def test_parallel_numbers_ignore_the_partition(machine):
    def draw():
        rng = enp.random.ParallelGenerator(3)
        return [np.asarray(x) for x in (rng.random((300, 200)), rng.integers(-3, 4, 50_000))]

    uniform, whole = draw()
    with einfold.options(devices="cpu", host_memory="1g", threads=1):
        for found, expected in zip((uniform, whole), draw(), strict=True):
            assert_same(found, expected)
    assert abs(uniform.mean() - 0.5) < 0.005 and len(np.unique(uniform)) == uniform.size
    assert np.unique(whole).tolist() == list(range(-3, 4))
    normal = enp.random.ParallelGenerator(4).normal(2, 3, 50_000)
    assert (float(normal.mean()), float(normal.std())) == pytest.approx((2, 3), abs=0.05)


def test_parallel_numbers_are_philox():
    # The published answer of Philox4x32-10 for a counter and a key of zeros begins with these.
    bits = enp.random.ParallelGenerator(0).integers(2**64, size=1, dtype="u8")
    assert bits.tolist() == [0xE169C58D_6627E8D5]


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda x: x.astype(">f4")])
def test_files(machine, form, tmp_path, rng):
    a = form(rng.random((300, 200), np.float32))
    np.save(tmp_path / "a.npy", a)
    x = enp.load(tmp_path / "a.npy")
    x[1:] += x[:-1]
    assert_same(np.load(tmp_path / "a.npy"), a)
    enp.save(tmp_path / "a", x.T)
    a[1:] += a[:-1]
    assert_same(np.load(tmp_path / "a.npy"), a.T.astype("f4"))
    assert_same(np.asarray(x), a.astype("f4"))


def test_an_array_in_its_file(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.arange(4))
    enp.load(path, "r+")[::2] *= -5
    x = enp.load(path, "r")
    assert (x.device, x.tolist()) == ("file", [0, 1, -10, 3])
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    os.utime(path, (0, 0))
    with pytest.raises(ValueError, match="changed since it was loaded"):
        float(x.sum())
    with pytest.raises(FileNotFoundError):
        enp.load(tmp_path / "none.npy")


def test_numpy_hands_its_functions_over():
    x, a = enp.arange(4.0), np.arange(4.0)
    for result in (np.exp(x), a + x, np.sum(x), np.add.reduce(x), np.linalg.norm(x), a @ x):
        assert isinstance(result, enp.ndarray)
    a += x
    assert a.tolist() == [0, 2, 4, 6]
    assert pickle.loads(pickle.dumps(x)).tolist() == [0, 1, 2, 3]


def test_einfolds_own_functions_take_them(tmp_path):
    a = np.arange(10_000.0).reshape(100, 100) % 7 + 500 * np.eye(100)
    with einfold.options(devices="sim:1", report=tmp_path / "report.json"):
        x = enp.asarray(a)
        square, inverse = einfold.einsum("ij,jk", x, a), einfold.linalg.inv(x)
        assert [y.device for y in (x, square, inverse)] == ["sim:0"] * 3
        np.testing.assert_allclose(square @ inverse, a, atol=1e-9)
        einfold.einsum("ij->ji", x, out=tmp_path / "t.npy")
        assert_same(np.load(tmp_path / "t.npy"), a.T)
        assert float(x.max()) == a.max()
        assert json.loads((tmp_path / "report.json").read_text()) == einfold.last_report()


def test_other_formats_are_loaded(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=np.arange(5), y=np.ones(2))
    assert_same(np.asarray(enp.load(f"{tmp_path}/a.npz:x")), np.arange(5))
    with pytest.raises(ValueError, match="cannot be used in place"):
        enp.load(f"{tmp_path}/a.npz:x", "r")
    np.savez(tmp_path / "one.npz", np.arange(5))
    assert int(einfold.einsum("i,i", enp.arange(5), tmp_path / "one.npz")) == 30


@pytest.mark.parametrize("a", [np.array([100.1, 300.7]), np.array([True, False])])
@pytest.mark.parametrize(
    "options", [{"strip_exponent": True}, {"dtype": "float32", "casting": "unsafe"}]
)
def test_options_change_no_loaded_value(a, options, tmp_path):
    np.savez(tmp_path / "a.npz", x=a)
    with einfold.options(**options):
        assert_same(np.asarray(enp.load(f"{tmp_path}/a.npz:x")), a)


def test_no_exponent_is_lost():
    x = enp.full((2, 2), 100.0)
    with pytest.raises(ValueError, match="strip_exponent"):
        einfold.einsum("ij,jk", x, x, strip_exponent=True)


def test_flat_indices_are_checked():
    x = enp.arange(6).reshape(2, 3)
    assert (x.item(-6), x.item(4), x.item(1, 2)) == (0, 4, 5)
    assert [y.tolist() for y in enp.unravel_index(x[1], x.shape)] == [[1, 1, 1], [0, 1, 2]]
    for index in (-7, 6):
        with pytest.raises(IndexError, match="out of bounds"):
            x.item(index)
        with pytest.raises(ValueError, match="out of bounds"):
            enp.unravel_index(enp.array([index]), x.shape)


def test_rarer_keywords_mean_what_they_do_in_numpy():
    x = enp.full((40, 50), 100, np.float16)
    assert float(x.mean(where=x > 0)) == 100
    assert einfold.einsum("ij->ij", x, order="F").flags.f_contiguous
    assert enp.linalg.matrix_rank(enp.stack([enp.eye(2)] * 2), [0.5, 2]).tolist() == [2, 0]
    assert enp.random.ParallelGenerator(0).random(None).shape == ()


def test_what_is_not_covered_is_named():
    x = enp.ones(3)
    for name, call in {
        "numpy.busday_count": lambda: np.busday_count(x, x),
        "numpy.ma": lambda: enp.ma,
        "stride_tricks.as_strided": lambda: enp.lib.stride_tricks.as_strided,
        "numpy.isnat": lambda: np.isnat(x),
        "ndarray.getfield": lambda: x.getfield(float),
        "<U1": lambda: enp.asarray(["a"]),
    }.items():
        with pytest.raises(NotImplementedError, match=name):
            call()


def test_a_huge_array_is_not_gathered():
    huge = enp.broadcast_to(enp.ones(1), (2**22, 2**22))
    with pytest.raises(einfold.BudgetError, match="a copy of this array"):
        np.asarray(huge)
    assert "..." in repr(huge)


@pytest.mark.parametrize("name", ["cpu", "sim"])
def test_dlpack_shares_memory_both_ways(name):
    with einfold.options(devices=name):
        x = enp.arange(6.0).reshape(2, 3)
        doubled = x * 2
        outside = np.from_dlpack(x.T)
        outside[0, 1] = 50
        x += 1
        assert (doubled[1, 0], x[1, 0], outside[0, 1]) == (6, 51, 51)
        inside = enp.from_dlpack(outside)
        before = inside + 0
        outside[:] = 0
        inside[1:] = x.T[:-1] + 1
        assert (before[0, 1], outside[:, 0].tolist()) == (51, [0, 1, 1])


def test_dlpack_on_the_gpu():
    require_gpu()
    torch = pytest.importorskip("torch")
    x = enp.arange(1e6) * 2
    outside = torch.from_dlpack(x)
    assert outside.is_cuda and outside[-1].item() == 1_999_998
    outside += 1
    inside = enp.from_dlpack(outside[::2])
    inside *= 3
    assert (x[2], x[3], float(enp.asarray(outside)[4])) == (15, 7, 27)


def test_an_array_that_fits_nowhere_fails_alone():
    with pytest.raises(einfold.BudgetError, match="fits neither"):
        enp.zeros(2**55)
    x = enp.arange(2**20)
    huge, small = x[:, None, None] + x[:, None] + x[:8], x + 1
    assert small[5] == 6
    with pytest.raises(einfold.BudgetError, match="fits neither"):
        int((huge + 1).max())


@pytest.mark.parametrize("fault", ["copy:3", "launch:2", "allocate:1"])
def test_a_device_that_fails_loses_no_input(fault, monkeypatch, nothing_kept):
    with einfold.options(**SMALL):
        x = enp.asarray(np.arange(50_000))
        monkeypatch.setenv("EINFOLD_SIM_FAIL", fault)
        with pytest.raises((einfold.SetupError, einfold.BudgetError)):
            np.asarray(x * 2)
        monkeypatch.delenv("EINFOLD_SIM_FAIL")
        assert_same(np.asarray(x * 2), np.arange(50_000) * 2)


def test_a_half_done_update_is_never_read(monkeypatch):
    with einfold.options(**SMALL):
        x = enp.asarray(np.arange(50_000))
        monkeypatch.setenv("EINFOLD_SIM_FAIL", "launch:4")
        x += 1
        for _ in range(2):
            with pytest.raises(einfold.SetupError):
                int(x.sum())


@pytest.mark.parametrize("name", ["cpu", "two-small-sims"])
def test_a_signal_ends_a_long_pass(name):
    def interrupt(*_):
        raise KeyboardInterrupt

    x = enp.asarray(np.arange(2**20, dtype="f4"))
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        with einfold.options(**MACHINES[name]), pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            float((x[:, None] * x).sum())
    finally:
        signal.signal(signal.SIGALRM, before)
    assert x[7] == 7


def test_an_argument_that_only_numpy_takes_is_named():
    with pytest.raises(enp.NotCoveredError, match=r"std with these arguments.*'where'"):
        enp.std(enp.ones(3), where=True)
    with pytest.raises(TypeError, match="unexpected keyword argument 'wehre'") as typo:
        enp.std(enp.ones(3), wehre=True)
    assert not isinstance(typo.value, enp.NotCoveredError)


def test_draws_from_large_arrays_gather_none(rng, monkeypatch):
    means = rng.normal(size=(3, 100_000))

    def draws(m):
        source, x = m.random.default_rng(5), m.asarray(means)
        return [
            source.normal(x, scale=abs(x[0])),
            source.integers(0, (x > 0) + 5, (2, 3, 100_000)),
            source.choice(x.ravel(), 7, replace=False),
            source.permuted(x[0, :9], out=x[1, :9]),
        ]

    gather = enp.ndarray.__array__
    with monkeypatch.context() as patch:
        sizes = []
        patch.setattr(
            enp.ndarray, "__array__", lambda x, *a, **k: sizes.append(x.size) or gather(x, *a, **k)
        )
        found = draws(enp)
    assert max(sizes) < means.size
    for own, expected in zip(found, draws(np), strict=True):
        assert_same(np.asarray(own), expected)


@pytest.mark.parametrize("step", [2, -3, 100, 1000])
def test_strided_writes_to_a_scratch_file_keep_the_gaps(machine, step):
    expected = np.arange(300_001.0)
    x = enp.asarray(expected)
    x[::step] = expected[::step] = -np.arange(expected[::step].size)
    assert_same(np.asarray(x), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_cannot_change_an_array_in_a_scratch_file():
    with einfold.options(**MACHINES["cpu-and-scratch"]):
        x = enp.ones(100_000)
        assert x.device == "file"
        x += 1  # which both processes have yet to do
        if (child := os.fork()) == 0:
            try:
                float(x.sum())
            except ValueError as error:
                os._exit(0 if "parent process" in str(error) else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert float(x.sum()) == 200_000


@pytest.mark.slow
def test_a_refusal_counts_what_arrays_keep(rng):
    a = rng.normal(size=(300, 300))
    refused = pytest.raises(einfold.BudgetError, match="Arrays keep the rest")
    with einfold.options(devices="cpu", host_memory=20 * KiB), refused as refusal:
        enp.linalg.svd(a)
    with einfold.options(devices="cpu", host_memory=refusal.value.needed):
        enp.linalg.svd(a)
