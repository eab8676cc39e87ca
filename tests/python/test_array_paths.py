"""The three ways in which array work runs: at once, in the CPU's loops, and with tiled products."""

import threading

import numpy as np
import pytest
from support import DTYPES, KiB, MiB, assert_same, assert_within_budgets

import einfold
import einfold.numpy as enp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [x for x in DTYPES if x.kind in "iu"]
ISAS = ["", "baseline"]


@pytest.fixture(autouse=True)
def on_cpu():
    with einfold.options(devices="cpu"):
        yield


def test_small_work_keeps_its_order_among_waiting_steps():
    large, factor = enp.ones(100_000), enp.asarray(np.array([2.0]))
    scaled = large * factor
    factor[0] = 5
    large[3] = 7
    head = large[:5] + factor
    large += 1
    assert (scaled[:4].tolist(), head.tolist(), large[3]) == ([2] * 4, [6, 6, 6, 12, 6], 8)


def test_small_work_may_overlap_its_result():
    a = np.arange(36.0).reshape(6, 6)
    x = enp.asarray(a)
    for y in (a, x):
        y += y.T
        y[1:] -= y[:-1]
        y[:, 0] *= y[2, 0, ...]
        y[::-1] = y
    assert_same(np.asarray(x), a)


def test_sums_round_alike_at_once_and_in_a_pass(rng, tmp_path):
    x = enp.asarray(rng.normal(size=(70, 150)).astype("f4") * 1e3)
    y = x.astype(float) / 3

    def sums():
        totals = [z.sum(axis) for z in (x, y, y.T, y[::2, ::-1]) for axis in (None, 0, 1)]
        return [np.asarray(z) for z in (*totals, y @ y[0], y[0] @ y[1])]

    at_once = sums()
    with einfold.options(report=tmp_path / "report.json"):  # which puts off all work
        for found, expected in zip(sums(), at_once, strict=True):
            assert_same(found, expected)


def test_small_work_has_a_report():
    x = enp.asarray(np.ones(100))
    enp.synchronize()
    assert float((x * 2).sum()) == 200
    report = einfold.last_report()
    assert (report["passes"], report["devices"]) == (2, ["cpu"])


def test_small_arrays_count_against_the_budget():
    with einfold.options(host_memory=128 * KiB):
        x = enp.ones(200)
        kept = [x + number for number in range(60)]
        assert {y.device for y in kept} == {"cpu", "file"}
        assert [y[7] for y in kept] == list(range(1, 61))


def test_threads_lose_no_update_of_a_small_array():
    total = enp.zeros(10)

    def work():
        with einfold.options(devices="cpu"):
            large = enp.ones(50_000)
            for number in range(200):
                enp.add(total, large.max() if number % 50 == 0 else 1, out=total)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total.tolist() == [600] * 10


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_single_elements(dtype):
    a = np.arange(6).reshape(2, 3).astype(dtype)
    x = enp.asarray(a)
    for y in (a, x):
        y[0, np.int32(1)], y[-1, -1], y[1][0] = y[1, 1], True, 1
    assert [(type(y), y) for y in x[0]] == [(type(y), y) for y in a[0]]
    assert_same(np.asarray(x), a)
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        x[0, 3] = a[0, 0]
    with pytest.raises(IndexError, match="index -3 is out of bounds"):
        x[-3, 0]
    with pytest.raises(ValueError, match="read-only"):
        enp.broadcast_to(x, (2, 3))[0, 0] = a[0, 0]
    with pytest.raises(ValueError, match="cannot delete"):
        del x[0]


def test_a_scalar_refuses_what_it_cannot_add():
    total = enp.ones(2).sum()
    with pytest.raises(TypeError, match="unsupported operand"):
        total += None


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
def test_small_products_in_every_layout(dtype, rng):
    a = rng.integers(-4, 5, (12, 12)).astype(dtype)
    x = enp.asarray(a)
    views = [lambda y: y[:5, :7], lambda y: y.T[1:6, :7], lambda y: y[:10:2, 6::-1]]
    for first in views:
        for second in views:
            assert_same(np.asarray(first(x) @ second(x).T), first(a) @ second(a).T)
            assert_same(np.asarray(first(x) @ second(x)[0]), first(a) @ second(a)[0])


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap_in_their_own_width(dtype, isa, rng, monkeypatch):
    monkeypatch.setenv("EINFOLD_CPU_ISA", isa)
    limits = np.iinfo(dtype)
    a, b = rng.integers(limits.min, limits.max, (2, 33_000), dtype, True)
    for y in (a, b):
        y >>= rng.integers(0, limits.bits, y.size, dtype)
    a[:4], b[:4] = [limits.min, limits.max] * 2, np.array([-1, -1, 0, 1]).astype(dtype)
    x, y = enp.asarray(a), enp.asarray(b)
    texts = "a * b + a; a // b; a % b; a << b; a >> b; abs(a) - -b; (a < b) ^ (a == b); a + b & 127"
    texts += "; a // 7; a % 3; a // b[0]; a // b[9]; a // b[10]"
    texts += "; (a + b).astype('i1'); a.astype('u2') * b"
    for text in texts.split("; "):
        assert_same(np.asarray(eval(text, {"a": x, "b": y})), eval(text, {"a": a, "b": b}))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f4", "f8"])
def test_reductions_of_rows_of_any_length(dtype, isa, rng, monkeypatch):
    monkeypatch.setenv("EINFOLD_CPU_ISA", isa)
    for shape in ((1100, 33), (3, 16_411), (130, 128), (12_000, 3)):
        a = rng.integers(-100, 100, shape).astype(dtype)
        if a.dtype.kind == "f":
            a.flat[rng.integers(0, a.size, 3)] = np.nan
        x = enp.asarray(a)
        for name in ("sum", "min", "max", "argmin", "argmax", "all"):
            for axis in (None, 0, 1):
                assert_same(np.asarray(getattr(x, name)(axis)), np.asarray(getattr(a, name)(axis)))
        assert int(x.T.argmax()) == a.T.argmax()


def test_every_float16_survives_a_formula():
    a = np.arange(2**16, dtype="u2").view("f2")
    wide = enp.asarray(a).astype("f4")
    assert_same(np.asarray(wide), a.astype("f4"))
    assert_same(np.asarray(wide.astype("f2")), a)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_functions_are_exact_where_they_can_be(dtype):
    whole = np.arange(1, 11, dtype=dtype)
    tens = np.array([10**n for n in range(1, 11)], dtype)
    x = enp.asarray(whole)
    for found, expected in (
        (10**x, tens),
        (enp.log10(enp.asarray(tens)), whole),
        (enp.log2(enp.exp2(x)), whole),
        (x**5, whole * whole * whole * whole * whole),
        ((x * x * x * x) ** 0.25, whole),
        (enp.hypot(3 * x, 4 * x), 5 * whole),
    ):
        assert_same(np.asarray(found), expected)


# No product below fits these, and there is no scratch to spill to.
TIGHT = {
    "cpu": {"devices": "cpu", "host_memory": 512 * KiB},
    "sim": {"devices": "sim:1", "device_memory": 512 * KiB, "host_memory": 512 * KiB},
}


@pytest.fixture(params=TIGHT)
def tight(request):
    with einfold.options(**TIGHT[request.param], scratch="/proc"):
        yield
    assert_within_budgets(TIGHT[request.param])


def test_a_product_that_nothing_keeps_is_never_stored(tight, rng):
    def energy(m, b, gaps):
        return (m.einsum("Lia,Ljb->iajb", b, b) ** 2 / (gaps[:, :, None, None] + gaps)).sum()

    b, gaps = rng.normal(size=(5, 7, 41)), rng.uniform(1, 2, (7, 41))
    found = energy(enp, enp.asarray(b), enp.asarray(gaps))
    assert float(found) == pytest.approx(energy(np, b, gaps), rel=1e-13)


@pytest.mark.parametrize(
    "text",
    [
        "((b * b).sum(1) - 2 * (a @ b.T)).argmin(1)",
        "(a @ b.T).argmax(0)",
        "(a @ b.T).T.argmax()",
        "(a @ b.T * (b @ a.T).T).max(1)",
        "(lambda p: (p * p.T).sum(0))(b @ b[::-1].T)",
        "m.einsum('cik,cjk->jci', a.reshape(2, -1, 3), b.reshape(2, -1, 3)).sum((0, 1))",
        "(a @ b.T)[:, None].mean(2)",
    ],
)
def test_reductions_of_tiled_products(tight, text, rng):
    a, b = (rng.integers(-9, 9, (rows, 3)).astype(float) for rows in (410, 290))
    found = eval(text, {"m": enp, "a": enp.asarray(a), "b": enp.asarray(b)})
    assert_same(np.asarray(found), np.asarray(eval(text, {"m": np, "a": a, "b": b})))


@pytest.mark.parametrize("devices", ["cpu", "sim:1"])
def test_a_deferred_product_acts_as_if_it_had_run(devices, rng):
    def program(m, a):
        kept = a @ a.T
        before = a @ a.T
        a += 1
        total = before.sum(0)
        del before
        kept += a @ a.T
        return kept, total, (a @ a.T)[1:].max(0), (a @ a.T).reshape(-1).sum(), (a @ a.T) @ a

    a = rng.integers(-9, 9, (300, 3)).astype(float)
    with einfold.options(devices=devices, device_memory=MiB, host_memory=MiB):
        for found, expected in zip(program(enp, enp.asarray(a)), program(np, a), strict=True):
            assert_same(np.asarray(found), np.asarray(expected))


def test_a_product_that_fits_nowhere_fails_when_it_is_read():
    x = enp.ones((2**22, 1), "f4")
    huge = x @ x.T
    with pytest.raises(einfold.BudgetError, match="fits neither"):
        huge[0, 0]
    assert x[5, 0] == 1
