"""Every function of einfold.numpy against NumPy's, on seeded arguments of every type and range."""

import itertools
import re
import warnings

import numpy as np
import pytest
from numpy_calls import CALLS, RANGES, arguments
from support import DTYPES, TINY, assert_same, require_gpu, several

import einfold
import einfold.numpy as enp
from einfold.numpy._elementwise import UFUNCS

pytestmark = pytest.mark.filterwarnings("ignore")

MACHINES = {"cpu": {"devices": "cpu"}, "sim": TINY, "cuda": {"devices": "cuda"}}
ERRORS = (TypeError, ValueError, OverflowError, IndexError, ZeroDivisionError)

# Whether their overflow gives an infinity or NaN depends on the BLAS, also in NumPy.
SUMS_OF_PRODUCTS = re.compile("dot|inner|matmul|matvec|vecmat|einsum|cov|matrix_power|@")


@pytest.fixture(params=MACHINES)
def machine(request):
    if request.param == "cuda":
        require_gpu()
    with einfold.options(**MACHINES[request.param]):
        yield


def is_array(x):
    return isinstance(x, np.ndarray | enp.ndarray)


def outcome(m, call, names):
    """The call's results, and then the arrays that it may have changed. Or its error."""
    used = {name: names[name] for name in call.co_names if name in names}
    given = {name: m.array(x) if is_array(x) else x for name, x in used.items()}
    if m is enp and "r" in given:
        given["r"] = enp.array([given["r"]]).max()
    try:
        result = eval(call, {"m": m, **given})
    except ERRORS as error:
        return error, []
    inputs = [x for name, x in given.items() if name in "abqrtuvw"]
    return list(result) if isinstance(result, tuple | list) else [result], inputs


def widest(x):
    if isinstance(x, np.dtype) and x.kind in "fc":
        return np.result_type(x, np.longdouble)
    is_inexact = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fc"
    return x.astype(np.result_type(x, np.longdouble)) if is_inexact else x


def are_close(found, expected, slack=0):
    """Infinities and NaN must match, but a complex product may have either in either part."""
    scale = np.abs(widest(expected[np.isfinite(expected)])).max(initial=0)
    limits = np.finfo(found.dtype)
    tolerance = 8 * (limits.eps * scale + limits.smallest_subnormal) + slack
    if found.dtype.kind == "c":
        same = ~np.isfinite(found) & ~np.isfinite(expected)
    else:
        same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return same | (np.abs(widest(found) - expected) <= tolerance)


def difference(found, expected, exact):
    """A float may differ from NumPy's only if it is no further from the exact result."""
    if not isinstance(expected, np.ndarray | np.generic | float | complex | list):
        return None if found == expected else "values"
    if isinstance(expected, np.ndarray) and enp.isscalar(found):
        return "a scalar for an array"
    if isinstance(expected, np.generic) and not enp.isscalar(found):
        return "an array for a scalar"
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return "types or shapes"
    is_right = are_close(found, expected) if found.dtype.kind in "fc" else found == expected
    if not is_right.all() and found.dtype.kind in "fc" and (best := exact()) is not None:
        best = np.asarray(best).astype(found.dtype)
        numpys_error = np.nan_to_num(np.abs(widest(expected) - best), nan=np.inf, posinf=np.inf)
        is_right |= are_close(found, best)
        is_right |= ~are_close(expected, best) & (
            np.isinf(numpys_error) | are_close(found, best, numpys_error)
        )
    return None if is_right.all() else "values"


def check_call(text, names):
    """A description of how the call differs from NumPy's, or None."""
    call = compile(text, "<call>", "eval")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        expected, numpys_inputs = outcome(np, call, names)
    if any("invalid value encountered in cast" in str(x.message) for x in caught):
        return None  # the result is undefined
    found, inputs = outcome(enp, call, names)
    if isinstance(expected, Exception) or isinstance(found, Exception):
        agrees = any(isinstance(expected, x) and isinstance(found, x) for x in ERRORS)
        return None if agrees else f"{found!r}, not {expected!r}"
    if len(found) != len(expected):
        return f"{len(found)} results, not {len(expected)}"

    def exact(place):
        results, changed = outcome(np, call, {name: widest(x) for name, x in names.items()})
        return None if isinstance(results, Exception) else [*results, *changed][place]

    for place, (x, y) in enumerate(zip(found + inputs, expected + numpys_inputs, strict=True)):
        if why := difference(x, y, lambda place=place: exact(place)):
            return f"{why}: {x!r}, not {y!r}"
    for (x, y), (source, numpys) in itertools.product(
        zip(found, expected, strict=True), zip(inputs, numpys_inputs, strict=True)
    ):
        is_writable = isinstance(x, enp.ndarray) and isinstance(y, np.ndarray) and y.flags.writeable
        if is_writable and enp.may_share_memory(x, source) != np.may_share_memory(y, numpys):
            return "a view for a copy, or a copy for a view"
    return None


def check_calls(kind, seed, dtypes=DTYPES):
    """Six seeds in a row give each type each range of values."""
    faults = {}
    for number, dtype in enumerate(dtypes):
        rng = np.random.default_rng([seed, number])
        extent = RANGES[(seed + number) % len(RANGES)]
        names = arguments(rng, dtype, extent, kind == "long")
        names["f8"] = np.dtype("f8")  # a name, so that the exact result widens it
        for text in CALLS[kind]:
            if extent == "huge" and dtype.kind in "fc" and SUMS_OF_PRODUCTS.search(text):
                continue
            if why := check_call(text, names):
                note = f"{dtype}, {extent}, T={names['T']}, n={names['n']}, s={names['s']}: {why}"
                faults.setdefault(text, note)
    assert not faults, "\n".join(f"{text} with {note}" for text, note in faults.items())


@pytest.mark.parametrize("kind", CALLS)
def test_calls_match_numpy(kind):
    with einfold.options(devices="cpu"):
        check_calls(kind, 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, len(RANGES)))
def test_calls_match_numpy_in_every_range(seed):
    with einfold.options(devices="cpu"):
        for kind in CALLS:
            check_calls(kind, seed, [x for x in DTYPES if x.kind in "fc"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["elementwise", "reductions", "products"])
@pytest.mark.parametrize("machine", ["sim", "cuda"], indirect=True)
def test_calls_match_numpy_on_devices(machine, kind):
    check_calls(kind, 1, [np.dtype(code) for code in ("c8", "i1", "f8", "f2")])


@pytest.mark.slow
@pytest.mark.parametrize(("link", "order"), [("peer", "120"), ("host", "201")])
@pytest.mark.parametrize("devices", ["sim:3", "cuda:0,0,0"])
def test_calls_match_numpy_on_stripes(devices, link, order, monkeypatch, nothing_kept):
    monkeypatch.setenv("EINFOLD_SIM_ORDER", order)
    several(devices, monkeypatch, link)
    with einfold.options(devices=devices, device_memory="64KiB,1MiB,256KiB"):
        check_calls("long", len(link), [np.dtype("f8" if link == "peer" else "c8")])


def extremes(dtype):
    """Both signs of the numbers at which a function, or a naive formula for it, changes."""
    limits = np.finfo(dtype)
    ends = np.array([limits.smallest_subnormal, limits.tiny, limits.max])
    edge = np.log(limits.max)
    sizes = [0, limits.eps, 0.5, 1 - limits.eps, 1, 2, 3, 25, edge + 0.25, 2 * edge, np.inf]
    parts = np.array([*sizes, *ends, *np.sqrt(ends) * 2], limits.dtype)
    parts = np.array([*parts, *-parts, np.nan], limits.dtype)
    if dtype.kind == "f":
        return parts
    return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()


def precisely(name, *operands):
    """NumPy's function, but for the complex arguments at which its formula is naive."""
    z, result = operands[0], getattr(np, name)(*operands)
    if z.dtype.kind != "c":
        return result
    if name == "log1p":
        return np.where(abs(z) < 1e-6, z - z**2 / 2 + z**3 / 3, np.log(1 + z))
    if name == "expm1":
        return np.where(np.isfinite(result), result, np.exp(z) - 1)
    if name == "reciprocal":  # before NumPy 2.6, that of 0 is NaN
        return np.where(z == 0, 1 / z, result)
    if name == "power":
        return np.where(operands[1] == -1, np.reciprocal(z), result)
    return result


def parts_agree(found, expected):
    """Each part on its own. C leaves the sign of an infinity open if the other part is NaN."""
    limits = np.finfo(found.dtype)
    agree = np.ones(found.shape, bool)
    for x, y in ((found.real, expected.real), (found.imag, expected.imag)):
        x, y = (np.where(np.isnan(expected), np.abs(z), z) for z in (x, y))
        agree &= np.isclose(widest(x), y, 8 * limits.eps, 4 * limits.smallest_subnormal, True)
    return agree


@pytest.mark.parametrize("dtype", [x for x in DTYPES if x.kind in "fc"], ids=str)
@pytest.mark.parametrize("machine", ["cpu", "cuda"], indirect=True)
def test_elementwise_functions_of_extreme_values(machine, dtype):
    x = extremes(dtype)
    others = x if dtype.kind == "f" else np.array([0, 1, -1, 2, 3, 0.5, 1j, 2 - 1j], dtype)
    faults = []
    for name in sorted({f.__name__ for f in UFUNCS.values()} & {*dir(np)}):
        numpys = getattr(np, name)
        operands = np.broadcast_arrays(x, others[:, None]) if numpys.nin == 2 else [x]
        try:
            expected = numpys(*operands)
        except TypeError:
            with pytest.raises(TypeError):
                UFUNCS[name](*operands)
            continue
        found = np.asarray(UFUNCS[name](*operands))
        assert found.dtype == expected.dtype, name
        is_right = found == expected
        if found.dtype.kind in "fc":
            exact = precisely(name, *map(widest, operands)).astype(found.dtype)
            is_right = parts_agree(found, expected) | parts_agree(found, exact)
        if dtype.kind == "c" and name in ("multiply", "square", "power"):
            # Which part of a product overflows depends on the processor's fused multiply-add.
            is_right |= ~np.isfinite(found) & ~np.isfinite(expected)
        if dtype.kind == "c" and name == "power":  # the error of exp(w) grows with w
            growth = 1 + abs(operands[1] * np.log(widest(operands[0])))
            is_right |= abs(found - widest(exact)) < np.finfo(dtype).eps * growth * abs(
                widest(exact)
            )
        for at in map(tuple, np.argwhere(~is_right)[:5]):
            faults.append(
                f"{name}{[z[at].item() for z in operands]} is {found[at]}, not {expected[at]}"
            )
    assert not faults, "\n".join(faults)


DRAWS = """
random((2, 3)); random(3, 'f4'); random(None, 'f4', m.empty(3, 'f4')); uniform(p, 9)
normal(p, p[:, None]); normal(0, p, (2, 3)); normal(0, p, 2); normal(0, -p)
integers(p, 300, dtype='u2'); integers(p, 9, 3, 'i1', True); standard_gamma(p, out=m.empty(3))
poisson(p); binomial(p, 0.5, (2, 3)); choice(p, 5, True, p / 6); choice(m.diag(p), 2, False, axis=1)
permutation(m.diag(p), 1); permuted(m.diag(p), axis=0); multivariate_normal(p, m.diag(p), 2)
dirichlet(p)
""".strip().replace("\n", "; ").split("; ")  # fmt: skip


def test_draws_match_numpy():
    for text in DRAWS:
        assert not check_call(f"m.random.default_rng(7).{text}", {"p": np.array([1, 2, 3])}), text


def test_every_public_function_is_compared():
    calls = " ".join(itertools.chain(*CALLS.values()))
    # These move data and compute nothing, or are types. test_arrays.py has their tests.
    exempt = {"asnumpy", "load", "save", "synchronize", "to_shard", "ndarray", "ufunc"}
    exempt |= {"NotCoveredError", "linalg", "random", "errstate", "seterr", "lib", "fft"}
    # test_array_files.py and test_array_composed.py have these. NumPy lacks the second row.
    exempt |= {"fromfile", "loadtxt", "savetxt", "savez", "savez_compressed"}
    exempt |= {"cho_factor", "cho_solve", "expm", "in1d", "row_stack", "solve_triangular", "tssvd"}
    for module, numpys, prefix in ((enp, np, "m."), (enp.linalg, np.linalg, "m.linalg.")):
        own = {x for x in module.__all__ if getattr(module, x) is not getattr(numpys, x, 0)}
        compared = {*re.findall(rf"\b{re.escape(prefix)}(\w+)", calls), *UFUNCS}
        assert not own - compared - exempt
    members = {name for name in vars(enp.ndarray) if not name.startswith("_")}
    members -= {"dump", "dumps", "flip", "stencil_hint", "to_device", "tofile", "unique"}
    assert not members - {*re.findall(r"\b[a-w]\.(\w+)", calls)} - {"device", "flags", "strides"}


def test_an_average_does_not_overflow_in_the_type_of_its_weights(machine):
    assert enp.average(np.full(70_000, 0.5, "f4"), weights=np.ones(70_000, "f2")) == 0.5


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16"])
def test_products_overflow_only_where_running_products_do(machine, dtype):
    x = np.tile(np.array([256, 1 / 256], dtype), 20_000)
    assert_same(np.asarray(enp.prod(x)), np.prod(x))
    assert_same(np.asarray(enp.prod(np.stack([x, x[::-1]], 1), 0)), np.ones(2, dtype))
    large = 2.0 ** (np.finfo(dtype).maxexp - 2)
    x = np.array([1 / large, 1, large, large, 1 / large, 1 / large, 1, 0, large], dtype)
    assert_same(np.asarray(enp.cumprod(x)), np.cumprod(x))
    x = np.array([0, *[2] * 3000], dtype)
    assert_same(np.asarray(enp.cumprod(x)), np.cumprod(x))
    assert enp.prod(x) == 0


def test_linspace_keeps_the_shape_of_its_ends(machine):
    found = enp.linspace(enp.array([0.0]), enp.array([1.0]), 3)
    assert_same(np.asarray(found), np.array([[0], [0.5], [1]]))


def test_integers_cannot_be_filled_with_nan():
    a = enp.zeros(2, int)
    for value in (np.nan, np.float32("nan"), enp.log(enp.array([-1.0])).max()):
        with pytest.raises(ValueError, match="NaN"):
            a.fill(value)
    assert a.tolist() == [0, 0]


@pytest.mark.parametrize("view", [enp.squeeze, enp.transpose, enp.ravel, enp.asarray, enp.flip])
def test_a_scalar_never_changes(machine, view):
    largest = enp.arange(3.0).max()
    first = second = view(largest)
    second += 1
    assert largest == 2
    assert first == (3 if view in (enp.ravel, enp.asarray) else 2)  # these two give arrays


def test_complex_arctanh_at_infinity_and_beside_its_pole(machine):
    found = np.asarray(enp.arctanh(enp.array([complex(0, np.inf), 1 - 1e-300j])))
    np.testing.assert_allclose(found, [np.pi / 2 * 1j, 345.7343375393868 - np.pi / 4 * 1j], 1e-15)


def test_an_error_state_warns_once_that_it_has_no_effect():
    warning = pytest.warns(RuntimeWarning, match="divide='raise' has no effect")
    with warning as caught, enp.errstate(divide="raise", over="ignore"):
        assert (1 / enp.zeros(2)).tolist() == [np.inf] * 2
    assert [x.filename for x in caught] == [__file__]
    with pytest.warns(RuntimeWarning, match="all='raise' has no effect"):
        before = enp.seterr(all="raise")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        enp.seterr(**before)
        with enp.errstate(all="ignore"):
            assert np.float64(1) / 0 == np.inf


def test_a_device_that_is_not_in_use_warns():
    with einfold.options(devices="cpu"), warnings.catch_warnings():
        warnings.simplefilter("error")
        x = enp.ones(2, device="cpu")
        enp.zeros_like(x, device=x.device)
        for make in (enp.asarray, enp.zeros, enp.ones_like, enp.arange, enp.eye):
            with pytest.raises(RuntimeWarning, match="device='cuda' has no effect"):
                make(2, device="cuda")


def test_the_array_type_can_be_called():
    made = enp.ndarray(shape=(2, 3), dtype="i2", order="F")
    assert (made.shape, made.dtype, made.strides) == ((2, 3), np.int16, (2, 4))
    assert enp.ndarray(3).dtype == np.float64
    with pytest.raises(enp.NotCoveredError, match="a buffer"):
        enp.ndarray(1, buffer=bytes(8))


def test_numpys_arrays_are_changed_in_place():
    a = np.zeros((2, 2))
    enp.fill_diagonal(a, 1)
    assert_same(a, np.eye(2))
    with pytest.raises(TypeError, match="`a` is written to, so it must be an array"):
        enp.fill_diagonal([[0]], 1)


def test_i0_of_infinity_is_infinite():
    """Before NumPy 2.6, its own is NaN."""
    assert_same(np.asarray(enp.i0(enp.array([np.inf, -np.inf]))), np.full(2, np.inf))


def test_calls_that_only_numpy_refuses_keep_their_released_meaning():
    a = np.arange(6, dtype="f4").reshape(2, 3)
    assert_same(np.asarray(enp.select([a], [a + 1], 9)), np.select([a != 0], [a + 1], 9))
    assert_same(np.asarray(enp.cumulative_sum(a)), np.cumsum(a))
    assert_same(np.asarray(enp.clip(a, 1, max=3)), np.clip(a, 1, 3))
    assert_same(np.asarray(enp.compress(a > 3, a)), a[a > 3])
    assert_same(np.asarray(enp.cov(a[0], ddof=0.5)), np.array(2 / 2.5))
    enp.putmask(x := enp.array(a), a > 3, np.array([0.5]))
    assert_same(np.asarray(x), np.where(a > 3, np.float32(0.5), a))
