"""Element types: NumPy's promotion and casting, and the accuracy of long sums."""

import itertools
import warnings

import numpy as np
import pytest
from support import DTYPES, TINY, KiB, assert_same, budget, check, integers

import einfold


@pytest.mark.parametrize("devices", ["cpu", "sim:2", "cuda"], indirect=True)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_is_exact_when_tiled(devices, dtype, rng):
    a, b = integers(rng, (3, 70, 110), dtype), integers(rng, (110, 50, 3), dtype)
    check("bij,jkb->kbi", a, b, **budget(devices, 32 * KiB))


@pytest.mark.parametrize("devices", ["cpu", "sim:1", "cuda"], indirect=True)
def test_every_pair_of_types_promotes_as_in_numpy(devices, rng):
    for first, second in itertools.product(DTYPES, DTYPES):
        check("ij,jk", integers(rng, (3, 4), first), integers(rng, (4, 2), second), devices=devices)


def test_every_triple_of_types_promotes_as_in_numpy():
    for dtypes in itertools.combinations(DTYPES, 3):
        check("i,i,i->i", *(np.ones(1, dtype) for dtype in dtypes))


def outcome(einsum, *arguments, **keywords):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = einsum(*arguments, **keywords)
    except TypeError:
        return "refused"
    return result.dtype, result.tolist()


@pytest.mark.parametrize("casting", ["no", "equiv", "safe", "same_kind", "unsafe"])
def test_casts_to_dtype_and_to_out_are_numpys(casting):
    for source, target in itertools.product(DTYPES, DTYPES):
        a = np.array([[0, 1.75], [3, 2]]).astype(source)
        found, expected = (
            (
                outcome(einsum, "ij,jk", a, a, dtype=target, casting=casting),
                outcome(einsum, "ij,ij->ji", a, a, out=np.ones((2, 2), target), casting=casting),
            )
            for einsum in (einfold.einsum, np.einsum)
        )
        assert found == expected, (source, target)


@pytest.mark.parametrize("options", [{}, TINY], ids=["default", "tiny"])
def test_any_byte_that_is_not_zero_is_true(rng, options):
    a = (rng.choice([0] * 30 + [2, 128], (200, 200))).astype(np.uint8).view(bool)
    truth = a.view(np.uint8) != 0
    assert_same(einfold.einsum("ij,jk", a, a, **options), truth @ truth)
    assert_same(einfold.einsum("ij->i", a, dtype=int, **options), truth.sum(axis=1))


def test_wide_integers_wrap(devices, rng):
    a = rng.integers(-(2**63), 2**63, (70, 70))
    check("ij,jk", a, a, **budget(devices, 32 * KiB))


def test_float16_sums_are_rounded_once(devices):
    assert einfold.einsum("i->", np.ones(20_000, np.float16), devices=devices) == 20_000


@pytest.mark.parametrize("size", [64 * KiB, 2**26])
@pytest.mark.parametrize(
    "types", [("f8", "c16"), ("c8", "f4"), ("i1", "c8"), ("c8", "f8"), ("f4", "f4")], ids="-".join
)
def test_a_real_factor_halves_the_flops_of_a_complex_product(devices, rng, types, size):
    a, b = integers(rng, (70, 2, 80), types[0]), integers(rng, (2, 80, 65), types[1])
    dtype = np.result_type(*types, np.complex64)
    for subscripts in ("ibj,bjk->ik", "ibj,bjk->kib"):
        result = check(subscripts, a, b[:, ::-1], dtype=dtype, **budget(devices, size))
        # Up to four devices may share the sum, and their parts are then added.
        assert 0 <= einfold.last_report()["flops"] - 4 * a.size * 65 <= 4 * 2 * result.size


def test_float32_counts_past_two_to_the_24():
    assert einfold.einsum("i->", np.broadcast_to(np.float32(1), 2**25)) == 2**25


@pytest.mark.parametrize("shape", [(10**6, 1), (10**5, 10), (10**6, 3)])
def test_the_error_of_a_long_sum_stays_small(shape):
    value = 1 + 8196 * np.finfo(float).eps
    mean = einfold.einsum("ij->j", np.full(shape, value)) / shape[0]
    np.testing.assert_allclose(mean, value, rtol=1.5e-15)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("rows", "terms"), [(2, 20_000), (2, 65_000), (3, 25_000)])
def test_a_small_product_with_a_long_sum_keeps_its_digits(rows, terms, threads):
    a = np.full((rows, terms), 1 / 3, "f4")
    found = einfold.einsum("ip,jp->ij", a, a.copy(), devices="cpu", threads=threads)
    np.testing.assert_allclose(found, terms * float(a[0, 0]) ** 2, rtol=20 * np.finfo("f4").eps)


def test_nan_and_infinity_propagate(devices, rng):
    a, b = integers(rng, (90, 90)), integers(rng, (90, 90))
    a[3, 4], b[5, 6] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        check("ij,jk", a, b, **budget(devices, 32 * KiB))


@pytest.mark.parametrize("dtype", [object, "U1", "M8[s]", np.longdouble, [("x", "f8")]], ids=str)
def test_other_types_are_refused(dtype):
    with pytest.raises(TypeError, match="not supported"):
        einfold.einsum("i", np.zeros(2, dtype))
