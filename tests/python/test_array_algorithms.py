"""Sorts, gathers, scatters, scans and transforms: in memory, past the budget and on ranks."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import DTYPES, KiB, assert_same, assert_within_budgets, environment, require_gpu

import einfold
import einfold.numpy as enp
from ranks import run_on_ranks

MACHINES = {
    "cpu": {"devices": "cpu", "threads": 3},
    "scratch": {"devices": "cpu", "host_memory": 128 * KiB},
    "sims": {"devices": "sim:2", "device_memory": 512 * KiB, "host_memory": 1024 * KiB},
    "cuda": {"devices": "cuda"},
}


@pytest.fixture(params=MACHINES)
def machine(request):
    if request.param == "cuda":
        require_gpu()
    with einfold.options(**MACHINES[request.param]):
        yield MACHINES[request.param]


def compare(function, *arrays, tolerance=0, budgets=None):
    """`function` takes the module first. Its operands must end up the same too."""
    ours, theirs = [enp.array(x) for x in arrays], [x.copy() for x in arrays]
    found, expected = function(enp, *ours), function(np, *theirs)
    if not isinstance(expected, tuple):
        found, expected = ((), ()) if expected is None else ((found,), (expected,))
    for own, numpys in zip((*found, *ours), (*expected, *theirs), strict=True):
        if tolerance:
            slack = tolerance * np.nanmax(abs(numpys), initial=0)
            np.testing.assert_allclose(np.asarray(own), numpys, 0, slack, strict=True)
        else:
            assert_same(np.asarray(own), numpys)
        if budgets and einfold.last_report():
            assert_within_budgets(budgets)


def drawn(rng, size, dtype):
    """Any bits, with many repeats."""
    if dtype.kind == "b":
        return rng.random(size) < 0.5
    values = rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
    if dtype.kind in "fc":
        special = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1], size)
        values.real = np.where(rng.random(size) < 0.2, special, values.real)
    return np.where(rng.random(size) < 0.3, rng.permutation(values), values)


def check_kernels():
    rng = np.random.default_rng(0)
    for dtype in map(np.dtype, ("f8", "i4", "u8", "f4")):
        for size in (*range(1, 300, 7), 513, 5000):
            a = drawn(rng, size, dtype)
            assert_same(np.asarray(enp.sort(a)), np.sort(a))
            assert_same(np.asarray(enp.argsort(a)), np.argsort(a, stable=True))


@pytest.mark.parametrize("isa", ["baseline", "avx2", ""])
def test_each_instruction_set_sorts(isa):
    program = "import test_array_algorithms as t; t.check_kernels()"
    variables = environment(EINFOLD_CPU_ISA=isa, EINFOLD_CONFIG="--devices cpu")
    folder = __file__.rpartition("/")[0]
    done = subprocess.run(
        [sys.executable, "-c", program], env=variables, cwd=folder, capture_output=True, text=True
    )
    if "this processor runs only" in done.stderr:
        pytest.skip(f"needs {isa}")
    assert done.returncode == 0, done.stderr


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_sorts_stably(machine, dtype):
    a = drawn(np.random.default_rng(1), 24_000, dtype)
    ordered = np.sort(a, stable=True)
    compare(lambda m, x: (m.sort(x), m.argsort(x, stable=True)), a, budgets=machine)
    compare(lambda m, x, y: m.searchsorted(x, y, "right"), ordered, a[:5000], budgets=machine)
    compare(lambda m, x, y: m.searchsorted(x, y), ordered, a[:50])


def test_a_stable_sort_keeps_the_order_of_zeros():
    a = np.random.default_rng(0).choice([0.0, -0.0, 1, -1], 500)
    assert_same(
        np.signbit(np.asarray(enp.sort(a, stable=True))), np.signbit(np.sort(a, stable=True))
    )
    found = enp.argsort([1, np.nan, 3, 1], descending=True)
    assert found.tolist() == [2, 0, 3, 1]
    assert enp.sort(np.uint8([1, 255, 0]), descending=True).tolist() == [255, 1, 0]


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_among_almost_even_edges(side):
    edges = np.linspace(-1, 3, 81)
    edges[2:8] = edges[3]
    values = [*edges, *np.nextafter(edges, 9), *np.nextafter(edges, -9), np.nan, np.inf, -np.inf]
    for dtype in ("f4", "f8"):
        compare(
            lambda m, *x: m.searchsorted(*x, side), edges.astype(dtype), np.array(values, dtype)
        )


def test_long_lines_in_any_order(machine):
    n = 150_000
    rising = np.arange(n)
    close = 2**62 * (rising % 3 - 1) + np.random.default_rng(2).integers(0, 2**12, n)
    for a in (rising[::-1], np.minimum(rising, n - rising), np.full(n, 2**63 - 1), close):
        compare(lambda m, x: (m.sort(x), m.argsort(x, stable=True)), a, budgets=machine)
    for kth in (n // 2, [5, -1, 70_000]):
        for found in (enp.partition(close, kth), enp.take(close, enp.argpartition(close, kth))):
            found = np.asarray(found)
            assert_same(np.sort(found), np.sort(close))
            for k in np.ravel(kth):
                assert found[:k].max() <= found[k] == found[k:].min()


def along_axes(budgets=None):
    rng = np.random.default_rng(3)
    for shape in ((30, 20, 25), (6000, 2), (4, 5)):
        a = rng.integers(-50, 50, shape).astype(float)
        for axis in range(a.ndim):
            for function in (
                lambda m, x, axis=axis: (m.sort(x[::-1], axis), m.argsort(x, axis, stable=True)),
                lambda m, x, axis=axis: (m.cumsum(x, axis), m.maximum.accumulate(x.T, axis)),
                lambda m, x, axis=axis: (m.median(x, axis), m.lexsort((x % 3, x // 20), axis)),
            ):
                compare(function, a, budgets=budgets)
            compare(lambda m, x, axis=axis: m.fft.rfft(x, axis=axis), a, tolerance=1e-13)


def test_along_each_axis(machine):
    along_axes(machine)


def assign(m, x, indices, values):
    x[indices] = values


def gathers_and_scatters(shape, count, budgets=None):
    rng = np.random.default_rng(4)
    a = rng.integers(-99, 99, shape).astype(float)
    indices = rng.integers(-len(a), len(a), count).astype("i4")
    values = rng.integers(-99, 99, (count, *shape[1:])).astype(float)
    for function in (
        lambda m, x, i, v: (x[i], x[::-1][abs(i) // 2], x[x > 30], m.flatnonzero(x < -90)),
        lambda m, x, i, v: x.T.copy()[..., i],
        assign,
        lambda m, x, i, v: m.add.at(x, i, v),
        lambda m, x, i, v: m.maximum.at(x, i, 5),
    ):
        compare(function, a, indices, values, budgets=budgets)


@pytest.mark.parametrize(
    ("shape", "count"), [((120_000,), 50_000), ((120_000,), 2), ((4000, 5), 6000), ((6, 9000), 9)]
)
def test_gathers_and_scatters(machine, shape, count):
    gathers_and_scatters(shape, count, machine)


def test_a_bad_index_changes_nothing(machine):
    x, indices = enp.zeros(50_000), enp.arange(1, 50_001)
    for function in (enp.add.at, enp.hypot.at, enp.put):
        with pytest.raises(IndexError, match="index 50000 is out of bounds"):
            function(x, indices, 1)
    assert not x.any()


def test_an_interrupted_sort_leaves_its_input():
    def interrupt(*_):
        raise KeyboardInterrupt

    with einfold.options(devices="cpu", host_memory=64 * KiB):
        x = enp.arange(3_000_000)[::-1]
        enp.synchronize()
        before = signal.signal(signal.SIGALRM, interrupt)
        try:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.02)
                x.sort()
        finally:
            signal.signal(signal.SIGALRM, before)
        assert x[:2].tolist() == [2_999_999, 2_999_998]


def test_threads_scatter_into_each_others_sources():
    x, y, indices = enp.ones(5000), enp.ones(5000), enp.arange(5000)

    def work(pair):
        for _ in range(50):
            enp.maximum.at(pair[0], indices, pair[1])

    y[::2] = 7
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [(x, y), (y, x)]))
    assert float(x.sum()) == float(y.sum()) == 20_000


def test_a_scatter_may_read_what_it_writes(machine):
    a = np.random.default_rng(5).permutation(30_000)
    x = enp.array(a)
    x[x] = x[::-1]
    expected = np.empty_like(a)
    expected[a] = a[::-1]
    assert_same(np.asarray(x), expected)


def test_files_are_sorted_and_gathered_where_they_are(tmp_path):
    a = np.random.default_rng(6).permutation(40_000)
    np.save(path := tmp_path / "a.npy", a)
    with einfold.options(**MACHINES["scratch"]):
        x = enp.load(path, "r")
        assert_same(np.asarray(x[enp.argsort(x)]), np.arange(a.size))
        enp.add.at(enp.load(path, "r+"), a, a)
    assert_same(np.load(path), a + np.arange(a.size))


def transforms(length, budgets=None):
    a = np.random.default_rng(7).normal(size=(2, length))
    for function in (
        lambda m, x: (m.fft.fft(x[0] + 1j * x[1]), m.fft.ifft(x.T, axis=0, norm="ortho")),
        lambda m, x: (m.fft.rfft(x[0]), m.fft.irfft(x[0] + 1j * x[1], length)),
    ):
        compare(function, a, tolerance=1e-13, budgets=budgets)


@pytest.mark.parametrize("length", [1, 12, 2 * 4001, 10_007, 12_000])
def test_transforms_of_any_length(machine, length):
    transforms(length, machine)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_every_transform(dtype, norm):
    a = (9 * np.random.default_rng(8).normal(size=(5, 6, 7))).astype(dtype)
    for name in enp.fft.__all__:
        if "freq" in name or "shift" in name:
            continue
        for more in ((), ((8, 3), (2, 0)) if name[-1] in "2n" else (9, 1)):
            expected = getattr(np.fft, name)(a, *more, norm=norm)
            found = np.asarray(getattr(np.fft, name)(enp.array(a), *more, norm=norm))
            slack = 20 * np.finfo(expected.dtype).eps * abs(expected).max()
            np.testing.assert_allclose(found, expected, 0, slack, err_msg=name, strict=True)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_correlations(machine, mode):
    rng = np.random.default_rng(9)
    for sizes in ((9000, 4), (700, 600), (6, 100), (5, 5)):
        a, v = (rng.integers(-9, 9, n) for n in sizes)
        holed = np.where(np.arange(a.size) == 3, np.nan, a)
        for x, y in ((a.astype("i1"), v.astype("i1")), (holed, v), (a + 1j * a[::-1], v * 1j + 1)):
            compare(lambda m, x, y: (m.convolve(x, y, mode), m.correlate(x, y, mode)), x, y)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_method_of_quantiles():
    rng = np.random.default_rng(10)
    a = rng.normal(size=(4, 10))
    holed = np.where(rng.random(a.shape) < [[0], [0.3], [0.6], [1]], np.nan, a)
    q = [0, 0.05, 0.1, 0.25, 0.35, 0.5, 0.77, 1]
    methods = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf
        hazen weibull linear median_unbiased normal_unbiased lower higher midpoint nearest"""
    for method in methods.split():
        for name in ("quantile", "nanquantile"):
            found = getattr(enp, name)(holed, q, 1, method=method)
            expected = getattr(np, name)(holed, q, 1, method=method)
            np.testing.assert_allclose(np.asarray(found), expected, 1e-14, err_msg=method)
    compare(lambda m, x: (m.median(x, 1), m.nanmedian(x, 1), m.nanmedian(x)), holed)
    compare(lambda m, x: m.percentile(x, 30), a.astype("f4"), tolerance=1e-6)


def test_sets_and_histograms(machine):
    rng = np.random.default_rng(11)
    a, x = rng.integers(0, 9000, 20_000), rng.normal(size=20_000)
    compare(lambda m, a: (*m.unique(a, True, True, True), m.isin(a, a[:99]), m.bincount(a)), a)
    compare(lambda m, a: m.unique(a.reshape(-1, 2) % 9, True, True, True, 0), a)
    compare(lambda m, x: (m.isin(x, x[::3]), m.histogram(x, 50)[0]), x)
    for rule in ("auto", "doane", "fd", "rice", "scott", "sqrt", "sturges"):
        compare(lambda m, x, rule=rule: m.histogram(x, rule, (-2, 3)), x[:2000], tolerance=1e-15)


@pytest.mark.parametrize("seed", range(6))
def test_random_views_under_random_budgets(seed):
    rng = np.random.default_rng(seed)
    for _ in range(6):
        shape = rng.permutation([*rng.integers(1, 9, rng.integers(3)), rng.integers(1, 900)])
        a = rng.integers(-9, 99, shape).astype(rng.choice(["i1", "f4", "i8", "c16"]))
        key = tuple(slice(None, None, rng.choice([1, -1, 2])) for _ in shape)
        axis = int(rng.integers(a.ndim))
        indices = rng.integers(-(n := a[key].shape[axis]), n, rng.integers(200))
        chosen = (*[slice(None)] * axis, indices)
        devices = (
            {"devices": "sim:2", "device_memory": 64 * KiB} if seed % 2 else {"devices": "cpu"}
        )
        with einfold.options(**devices, host_memory=int(rng.integers(64, 400)) * KiB):
            check_view(a, key, axis, chosen)


def check_view(a, key, axis, chosen):
    compare(lambda m, x: (m.sort(x[key], axis), m.argsort(x[key], axis, stable=True)), a)
    compare(lambda m, x: (x[key][chosen], x[key][x[key].real > 50], x[key].cumsum(axis)), a)
    compare(lambda m, x: m.add.at(x[key], chosen, x[key][chosen]), a)
    compare(lambda m, x: m.fft.ifft(x[key], axis=axis), a, tolerance=1e-5)


def on_each_rank():
    a = np.random.default_rng(12).integers(0, 999, 20_000)
    compare(lambda m, x: (m.sort(x), m.argsort(x, stable=True), m.convolve(x, x[:3])), a)
    compare(lambda m, x: (m.searchsorted(m.sort(x), x), m.bincount(x)), a)
    compare(lambda m, x: (m.sort(x, 0), m.sort(x, 1), m.sort(x[:3, :4], 0)), a.reshape(200, 100))
    gathers_and_scatters((20_000,), 5000)
    transforms(6000)
    with pytest.raises(IndexError, match="index 998"):
        enp.ones(998)[a]


@pytest.mark.parametrize("flags", ["--devices sim", "--devices cpu --host-memory 1MiB"])
def test_on_ranks(flags):
    run_on_ranks(2, on_each_rank, EINFOLD_CONFIG=flags)
