"""einfold.numpy's functions against NumPy's, in every type."""

import itertools
import math
import warnings

import numpy as np
import pytest
from support import DTYPES, require_gpu

import einfold
import einfold.numpy as enp
from einfold.numpy._elementwise import UFUNCS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAMES = sorted({f.__name__ for f in UFUNCS.values()} - {"erf", "erfc"})
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.5, 3.0, 1e-3, 100.0, math.inf, -math.inf, math.nan]


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        require_gpu()
    with einfold.options(devices=request.param):
        yield request.param


def samples(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        near_zero = np.array([0, 1, 2, 3, 7, 9, 64, 100, -1, -2, -7]).astype(dtype)
        return np.concatenate([near_zero, np.array([limits.min, limits.max], dtype)])
    rng = np.random.default_rng(0)
    if dtype.kind == "f":
        return np.array([*SPECIAL, *rng.normal(size=6)], dtype)
    return np.array([0, 1, -2, 0.5, 2j, *(rng.normal(size=(12, 2)) @ [2, 1j])], dtype)


def assert_matches(found, expected, note=""):
    """To a few roundings, and with the same type, shape and non-finite values."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), note
    if expected.dtype.kind not in "fc":
        return np.testing.assert_array_equal(found, expected, note)
    eps = np.finfo(expected.dtype).eps
    if expected.dtype.kind == "c":
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(np.isfinite(found), finite, note)
        return np.testing.assert_allclose(
            found[finite], expected[finite], 40 * eps, eps, err_msg=note
        )
    tiny = np.finfo(expected.dtype).smallest_subnormal
    np.testing.assert_allclose(found, expected, 6 * eps, tiny, err_msg=note)


def check(function, *arguments, note=""):
    """`function` takes the module first. It must give what NumPy does, or raise as NumPy does."""
    own = [enp.asarray(x) if isinstance(x, np.ndarray) else x for x in arguments]
    try:
        expected = function(np, *arguments)
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        kinds = (TypeError, ValueError, OverflowError, IndexError)
        with pytest.raises(tuple(kind for kind in kinds if isinstance(error, kind))):
            function(enp, *own)
        return
    found = function(enp, *own)
    for pair in (
        zip(found, expected, strict=True)
        if isinstance(expected, tuple | list)
        else [(found, expected)]
    ):
        assert_matches(*pair, note)


@pytest.mark.parametrize("name", NAMES)
def test_a_function_in_every_type(device, name):
    for dtype in DTYPES:
        x = samples(dtype)
        operands = [x] if UFUNCS[name].nin == 1 else [x[:, None], x]
        if name == "power" and dtype.kind == "i":
            operands[1] = x[x >= 0]
        if name == "reciprocal" and dtype.kind in "biu":
            operands = [x[x != 0]]  # NumPy converts an infinity
        if name == "positive" and dtype.kind == "b":  # NumPy refuses it before 2.6
            assert_matches(enp.positive(x), x)
            continue
        check(lambda m, *a: getattr(m, name)(*a), *operands, note=str(dtype))


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_the_narrower_instruction_sets(isa, monkeypatch):
    monkeypatch.setenv("EINFOLD_CPU_ISA", isa)
    try:
        enp.synchronize()
        float(enp.ones(1, "f4").sum())
    except ValueError:
        pytest.skip(f"this processor has no {isa}")
    for name in ("exp", "tanh", "floor", "sqrt", "less", "maximum", "right_shift"):
        test_a_function_in_every_type("cpu", name)


@pytest.mark.parametrize("name", ["add", "divide", "less", "equal", "arctan2", "floor_divide"])
def test_promotion(device, name):
    numbers = [True, 3, -3, 300, 2**63, 2.5, 1j, np.float32(2), np.int8(3), np.uint64(5)]
    for first, second in itertools.product(DTYPES, [*DTYPES, *numbers]):
        if first.kind == "b" and second is numbers[4]:
            continue  # NumPy cannot compare these
        other = samples(second)[:9] if isinstance(second, np.dtype) else second
        check(
            lambda m, x, y: getattr(m, name)(x, y),
            samples(first)[:9, None],
            other,
            note=f"{first} {second!r}",
        )


def test_casts(device):
    for source, target in itertools.product(DTYPES, DTYPES):
        x = samples(source)
        if source.kind in "fc" and target.kind in "iu":  # out of range, the result is undefined
            x = x[np.isfinite(x) & ((x.real >= 0) | (target.kind == "i"))]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            np.testing.assert_array_equal(
                np.asarray(enp.asarray(x).astype(target)), x.astype(target), strict=True
            )


def test_every_half_is_kept_and_rounded_to(device):
    halves = np.arange(2**16, dtype="u2").view("f2")
    between = (halves[:-1].astype("f8") + halves[1:]) / 2
    for values in (halves.astype("f4"), between, np.nextafter(between, 0)):
        np.testing.assert_array_equal(
            np.asarray(enp.asarray(values).astype("f2") * 1), values.astype("f2")
        )
    for goal in (np.inf, -np.inf):
        np.testing.assert_array_equal(
            np.asarray(enp.nextafter(halves, goal)), np.nextafter(halves, goal)
        )


def test_the_error_function(device):
    x = np.linspace(-5, 5, 101)
    assert_matches(enp.erf(x), [math.erf(each) for each in x])
    assert_matches(enp.erfc(x), [math.erfc(each) for each in x])


@pytest.mark.parametrize(
    "name", ["sum", "prod", "min", "max", "all", "any", "argmin", "argmax", "mean", "cumsum"]
)
def test_a_reduction_in_every_type(device, name, rng):
    for dtype, axis in itertools.product(DTYPES, [None, 0, -1, (0, 2), 3]):
        if not (name.startswith("arg") and axis == (0, 2)):
            x = rng.choice([1, 1, 1, -1, 2, 0 if name != "prod" else 1], (3, 2, 5)).astype(dtype)
            for values in (x, x[:, :, :0]):
                check(lambda m, a, k: getattr(m, name)(a, k), values, axis, note=f"{dtype} {axis}")


@pytest.mark.parametrize(
    "shape", [(1, 70001), (70001, 3), (3, 70001), (300, 517), (40, 33), (5000, 40)]
)
def test_reductions_of_every_proportion(device, shape, rng):
    x = rng.integers(-1000, 1000, shape).astype("f8")
    with_nan = np.where(x == 7, np.nan, x)
    for axis, name in itertools.product([None, 0, 1], ["sum", "min", "argmax"]):
        for values in (x, x.astype("i2"), with_nan):
            check(
                lambda m, a, n, k: (getattr(a, n)(k), getattr(a.T[::-1], n)(k)), values, name, axis
            )


def test_a_long_sum_of_singles_keeps_its_digits(device):
    assert float(enp.full(30_000_000, 0.1, "f4").sum()) == pytest.approx(3e6, rel=1e-7)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c16", "i1", "?"])
def test_a_large_matrix_and_a_vector(device, dtype, rng):
    a, v = (rng.integers(-1, 2, shape).astype(dtype) for shape in [(1030, 1030), 1030])
    check(lambda m, x, y: (x @ y, y @ x, x[::-2] @ y, y @ y), a, v)


def test_many_axes(device, rng):
    x = rng.integers(0, 9, (2,) * 11)
    check(lambda m, a: (a + a.T, (a * a.T).sum((0, 3, 5, 9)), a.T.argmax()), x)


EXPRESSIONS = """
m.zeros((2, 3), int); m.ones(3, 'f4'); m.full((2, 3), v[:3]); m.full(2, 7); m.ones(-1)
m.zeros_like(i); m.full_like(i, 2.5); m.ones_like(a, bool); m.full(2, 300, 'i1'); m.arange(5)
m.arange(2, 11, 3); m.arange(0.1, 1, 0.15); m.arange(9, 0, -2, 'f4'); m.arange(3, 1)
m.arange(250, 255, dtype='u1'); m.linspace(0, 1, 7); m.linspace(2, 3, 4, False); m.linspace(0, 1, 1)
m.linspace(0, 9, 4, dtype=int); m.logspace(0, 2, 3); m.eye(3, 4, 1); m.identity(2, int)
m.diag(v, -1); m.diag(a, 1); m.tril(a, 1); m.triu(i); m.meshgrid(v, v[:2]); m.indices((2, 3))
m.fromfunction(lambda p, q: p * q, (2, 3)); m.array([v, v]); m.array([v.sum(), 1])
m.array(3, ndmin=2); a.reshape(2, -1); a.T.reshape(-1); a.reshape(5, -1)
a.reshape((6, 2), order='F'); a.T.flatten(); m.moveaxis(t, 0, -1); t.swapaxes(0, 1)
m.expand_dims(a, (0, 2)); a[None].squeeze(); t.mT; m.broadcast_to(v, (2, 4)); m.flip(t)
m.roll(a, 5); m.roll(a, (1, -1), (0, 1)); m.tile(a, (2, 1, 2)); m.repeat(a, 2, 1)
m.repeat(v, [1, 0, 2, 1]); m.concatenate([a, i]); m.concatenate([a, v]); m.stack([v, v], 1)
m.vstack([a, v]); m.hstack([a, a]); m.column_stack([v, a.T]); m.append(a, v); m.split(v, 2)
m.split(v, 3); m.array_split(v, 3); m.split(a, [1, 3], 1); m.pad(a, 1)
m.pad(a, ((1, 0), (2, 3)), 'edge'); m.pad(v, 2, 'wrap'); m.pad(v, (1, 2), constant_values=(7, 8))
a[1]; a[1, -1]; a[3]; a[0, 0, 0]; a[::-1, 1:]; t[..., None, 1]; a[5:]; a[::0]; a[1.5]
a[i.argmax() % 3]; a[a > 0]; a[v[:3] > 0]; a[:, v > 0]; a[v > 0]; a[[2, 0]]; a[[0, 1], [3, -1]]
a[[0, 3]]; a[[]]; t[:, [0, 2], [1, 1]]; t[[0, 1], :, 1]; t[1, :, [0, 3]]; v[i % 4]
a[[0, 1], [0, 4]]; a[True]; m.take(a, [1, 5]); a.take([1, 0], 1)
m.take_along_axis(a, a.argmax(1)[:, None], 1); m.nonzero(i % 2); m.where(a > 0); m.argwhere(i > 0)
m.unravel_index(a.argmax(), a.shape); m.count_nonzero(i, 0); m.where(a > 0, a, 0)
m.where(i, 1, 2.5); m.select([a > 1, a < 0], [a, -a], 9); a.clip(-0.5, 0.5); m.clip(i, None, 2)
m.clip(i, 0.5, 2); a.round(2); m.round(i * 17, -1); m.round(z, 1); divmod(i, 4); a ** 2
abs(a) ** 0.5; 2 ** a; i ** 3; i ** -1; i ** i; ~i; 7 // i; i << 2; -z; z.real; z.imag; a.imag
z.conj(); m.angle(z); m.sinc(v); m.deg2rad(i); m.heaviside(i, 0.5); m.nan_to_num(i / 0); a + v[:3]
m.isclose(a, a + 1e-7); m.allclose(a, a); m.array_equal(a, i); m.add(i, 1, dtype='f4'); 2 in i
m.add(a, v, out=a.copy(), where=i > 0); m.add(a, 1, out=i.copy()); m.add.reduce(a)
m.add.outer(v, a); m.maximum.accumulate(a, 1); a.var(0); z.std(); i.std(1, ddof=1)
a.mean(1, keepdims=True); m.ptp(a, 0); a.sum(where=i > 0); a.max(initial=9); m.average(a, 1, abs(v))
m.trace(a); i.cumprod(1); m.diff(a, 2); m.diff(v, prepend=0); m.trapezoid(a, v); m.nansum(m.log(a))
m.nanmean(m.log(a), 1); m.nanmax(m.log(a)); m.nanstd(m.log(a)); a @ v; v @ a.T; v @ v; a @ a.T
t @ a.T; a @ a; i @ i.T; a @ v[:1]; m.dot(t, a.T); m.dot(2, v); m.vdot(z, z); m.inner(a, a)
m.outer(v, a); m.tensordot(t, a); m.tensordot(a, t, (0, 1)); m.kron(a, v); m.cross(a[:, :3], v[:3])
m.einsum('ij,kj->ik', a, i); m.einsum('ii', s); m.vecdot(z, z); m.linalg.norm(a)
m.linalg.norm(v, 1); m.linalg.norm(z, m.inf, 1); m.linalg.norm(a, 2); m.linalg.norm(a, 1)
m.linalg.norm(t, axis=(0, 2), keepdims=True); m.linalg.solve(s, v[:3]); m.linalg.inv(s)
m.linalg.inv(a); m.linalg.cholesky(s); m.linalg.eigvalsh(s); m.linalg.svd(a)[1]
m.linalg.lstsq(a.T, v)[:2]; m.linalg.pinv(a); m.linalg.matrix_power(s, 3); m.linalg.matrix_rank(a)
m.linalg.cond(s); abs(m.linalg.qr(a).R); m.result_type(i, 2.5).itemsize; m.shape(t); m.size(a)
len(a); float(v[:1].sum()); bool(a); a.item(5); list(a); a.tolist(); a.nbytes; t.T.strides
round(v.sum(), 2); m.isscalar(v.sum()); int(i.max())
m.gradient(a); m.gradient(v, 0.5); m.gradient(i, 2, 3); m.cov(a); m.cov(a, rowvar=False); m.cov(v)
m.corrcoef(v, a); m.polyval([1, -2, 3], v); m.float_power(i, 2); m.sqrt(2); m.tensordot(t, v, 1)
m.mgrid[0:2, 1:2:3j]; m.ogrid[:2, 1:7:2]; m.mgrid[:3]; a.flat[5]; a.T.flags['C_CONTIGUOUS']
m.sum(m.full(9, 100, 'i1'), out=m.empty((), 'f8')); m.prod(m.full(30, 9), out=m.empty(()))
m.cumsum(m.full(9, 1e38, 'f4'), out=m.empty(9)); m.cumsum(v, out=m.empty(4, int)); a == None
m.einsum('i,i', *[m.full(9, 100, 'i1')] * 2, out=m.empty((), int)); [1] * abs(i).max(); a != None
m.mean(m.arange(2.0**24, 2.0**24 + 7, 2, 'f4'), out=m.empty(())); a.ravel('f'); a.ravel('X')
a.T.flatten('A'); a.T.tobytes('A') == a.tobytes(); m.select([a > 0], [1], m.int8(2))
m.select([a > 1, a > 0], [a.astype('f4'), 2.5]); m.array([m.ones(1, 'u8'), [2**63 - 1]], 'u8') % 2
m.concatenate([v, v], dtype=int); m.take_along_axis(a, m.array([0]), 1); m.cov(a, ddof=9)
m.linalg.cond(0 * s); m.linalg.cond(0 * s, 1); m.linalg.cond(s, 1); m.linalg.cond(a, -2)
m.linalg.matrix_rank(s, rtol=0.9); m.atleast_2d(v, a); m.gradient(a, axis=[1])
m.tensordot(t, t, ([2, 0], [2, 0])); m.tensordot(v, a, 0); m.tensordot(a, a, ([0], [0, 1]))
"""


@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines(), ids=lambda line: line[:24])
def test_an_expression(device, line):
    rng = np.random.default_rng(1)
    a = rng.normal(size=(3, 4))
    values = {
        "a": a,
        "v": rng.normal(size=4),
        "t": rng.normal(size=(2, 3, 4)),
        "z": a + 1j * a[::-1],
    }
    values |= {"i": rng.integers(-4, 5, (3, 4)), "s": a @ a.T + 4 * np.eye(3)}
    for expression in line.split("; "):
        own = {name: enp.asarray(x) for name, x in values.items()}
        try:
            expected = eval(expression, {"m": np, **values})
        except (ValueError, IndexError, TypeError, OverflowError) as error:
            kinds = (ValueError, IndexError, TypeError, OverflowError)
            with pytest.raises(tuple(kind for kind in kinds if isinstance(error, kind))):
                eval(expression, {"m": enp, **own})
            continue
        found = eval(expression, {"m": enp, **own})
        if not isinstance(expected, tuple | list):
            found, expected = [found], [expected]
        for x, y in zip(map(np.asarray, found), map(np.asarray, expected), strict=True):
            np.testing.assert_allclose(x, y, 1e-12, 1e-14, err_msg=expression, strict=True)


ASSIGNMENTS = """
a[1:] = a[:-1]; a[::-1] = a; a[:, :3] += a[:, :3].T; a[0], a[1] = a[1], a[0]; a[1] = [1, 2, 3, 4]
a[a > 0] = 0; a[a > 0] *= 2; a[a > 0] = i[a > 0]; a[a > 0] = v; a[v[:3] > 0] = v; a[:, v > 0] = 7
a[[0, 2]] = v; a.T[[0, 3], [1, 1]] = 5, 6; a[:, [1, 1]] = a[:, :2]; a[::2, ::3][[0], [1]] = 9
a[[7]] = 0; i[...] = a; i += a; i //= 2; i[0] = 2.9; a[0] = a; a[0] = v[None]; a.fill(3)
a @= m.eye(4) * 2; m.fill_diagonal(a, 9); m.copyto(a, v, where=i > 0); m.putmask(a, i > 0, v)
m.exp(a[::-1], a); m.broadcast_to(v, (2, 4))[0] = 1; a.diagonal()[0] = 1; a.reshape(-1)[5] = 1
a.flat[:][0] = 9; a.flat[1:3] = 9; a.flat = 3; a.flags.writeable = False\\na[0] = 1; a[0] = 1j
i[0] = m.inf; i[0] = m.nan; i[0, 0] = 1e20; m.copyto(i, 2.5); m.fill_diagonal(a, [1, 2])
a.T.reshape(-1)[5] = 1; p = q = v.sum()\\nq += 1\\na[0] = p; p = a[0, 0]\\na[0] = 5\\na[1] = p
"""


@pytest.mark.parametrize("line", ASSIGNMENTS.strip().splitlines(), ids=lambda line: line[:24])
def test_an_assignment(device, line, rng):
    def run(m, statement, *arrays):
        names = {name: x.copy() for name, x in zip("aiv", arrays, strict=True)} | {"m": m}
        exec(statement.replace("\\n", "\n"), names)
        return names["a"], names["i"]

    for statement in line.split("; "):
        arrays = rng.normal(size=(3, 4)), rng.integers(-4, 5, (3, 4)), rng.normal(size=4)
        check(run, statement, *arrays, note=statement)


def test_printing(rng):
    for x in (
        rng.normal(size=(2, 3)),
        np.arange(5000).reshape(2, 50, 50),
        np.array(2.5),
        np.ones(0, "f4"),
    ):
        assert (str(enp.asarray(x)), repr(enp.asarray(x))) == (str(x), repr(x))
    total = enp.arange(4.0).sum()
    assert (str(total), repr(total), f"{total:.2f}") == ("6.0", repr(np.float64(6)), "6.00")
    assert {total: 1}[6.0] == 1
