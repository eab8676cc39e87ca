"""A GPU reads float16 and bfloat16 as they are, sums them in float32, and rounds once."""

import numpy as np
import pytest
from support import KiB, MiB, assert_same, assert_within_budgets, budget

import einfold

SHAPES = {
    "ij,jk->ik": [(70, 900), (900, 50)],
    "ik,jk->ji": [(300, 40), (210, 40)],
    "kbi,jbk->ibj": [(500, 3, 21), (19, 3, 500)],
    "ij,j->i": [(3, 70_000), (70_000,)],
    "ij->j": [(3000, 30)],
    "ijk->kij": [(30, 40, 50)],
    "ijl,jk->ik": [(20, 30, 9), (30, 40)],
    "ij,jk,kl->il": [(40, 90), (90, 5), (5, 40)],
}


def draw(rng, *shapes):
    """Sums of these are exact in float32, and many have more digits than float16."""
    return [rng.integers(-2, 3 if max(s) > 10**4 else 8, s).astype(np.float16) for s in shapes]


def exact(subscripts, operands):
    return np.einsum(subscripts, *(x.astype(np.float64) for x in operands), optimize=True)


@pytest.mark.parametrize("size", [48 * KiB, 64 * MiB])
@pytest.mark.parametrize("subscripts", SHAPES)
def test_the_result_is_rounded_once(devices, rng, subscripts, size):
    operands = draw(rng, *SHAPES[subscripts])
    operands[0] /= 16
    options = budget(devices, size)
    found = einfold.einsum(subscripts, *operands, **options)
    assert_same(found, exact(subscripts, operands).astype(np.float16))
    assert_within_budgets(options)


def test_a_float32_result_keeps_every_digit(devices, rng):
    operands = draw(rng, (70, 900), (900, 50))
    found = einfold.einsum("ij,jk", *operands, dtype=np.float32, devices=devices)
    assert_same(found, exact("ij,jk", operands).astype(np.float32))


def test_the_result_may_overwrite_an_operand(devices, rng):
    a, b = draw(rng, (600, 300), (300, 300))
    expected = exact("ij,jk", [a, b]).astype(np.float16)
    einfold.einsum("ij,jk", a, b, out=a, overwrite=True, **budget(devices, 256 * KiB))
    assert_same(a, expected)


def test_tiles_cross_the_link_in_16_bits(rng):
    a, b = draw(rng, (300, 200), (200, 100))
    result = einfold.einsum("ij,jk", a, b, devices="sim:1")
    report = einfold.last_report()
    assert report["bytes_to_device"] == a.nbytes + b.nbytes
    assert report["bytes_from_device"] == result.nbytes
