"""Operands that are one tensor: only the distinct blocks of a symmetric product are computed."""

import numpy as np
import pytest
from random_jobs import pick
from support import MiB, assert_same, budget, integers, require_gpu

import einfold


def flops(*arguments, **options):
    found = einfold.einsum(*arguments, **options)
    assert_same(found, np.einsum(*arguments, optimize=True))
    return einfold.last_report()["flops"]


@pytest.fixture
def slow_sim(monkeypatch, nothing_kept):
    """On GPUs this slow, splitting a small product pays."""
    monkeypatch.setenv("EINFOLD_SIM_SPEED", "1e-5")


@pytest.mark.parametrize(
    ("subscripts", "shape", "most"),
    [
        ("ip,jp->ij", (1001, 700), 0.65),
        ("pi,pj->ji", (700, 1001), 0.65),
        ("pij,pkl->ijkl", (400, 100, 12), 0.65),
        ("bip,bjp->ijb", (2, 600, 700), 0.7),
        ("ip,jp,kp->ijk", (120, 500), 0.4),
    ],
)
def test_a_product_of_one_tensor_takes_about_half_the_flops(subscripts, shape, most, rng):
    a = integers(rng, shape)
    count = subscripts.count(",") + 1
    options = {"devices": "cpu", "threads": 1}
    plain = flops(subscripts, *(a.copy() for _ in range(count)), **options)
    planned = einfold.plan(subscripts, *[a] * count, **options).report["flops"]
    assert flops(subscripts, *[a] * count, **options) == pytest.approx(planned, rel=1e-12)
    assert planned < most * plain


def test_a_large_product_of_one_matrix_on_a_gpu(rng):
    require_gpu()
    cupy = pytest.importorskip("cupy")
    a = cupy.asarray(integers(rng, (8001, 6000)))
    assert bool((einfold.einsum("ip,jp->ij", a, a) == a @ a.T.copy()).all())
    assert einfold.last_report()["flops"] < 0.6 * 2 * len(a) * a.size


def test_a_hermitian_product_in_torch(rng):
    torch = pytest.importorskip("torch")
    a = torch.from_numpy(integers(rng, (700, 500), np.complex128))
    found = einfold.einsum("ip,jp->ij", a, a.conj(), devices="cpu", threads=1)
    assert torch.equal(found, a @ a.conj().T)
    assert einfold.last_report()["flops"] < 0.65 * 8 * len(a) * a.numel()


def test_a_plan_for_equal_operands_takes_others(rng, tmp_path):
    a, b = integers(rng, (800, 600)), integers(rng, (800, 600))
    plan = einfold.plan("ip,jp->ij", a, a, devices="cpu", threads=1)
    assert plan.report["flops"] < 0.7 * 2 * len(a) * a.size
    plan.save(tmp_path / "plan.json")
    for each in (plan, einfold.load_plan(tmp_path / "plan.json", devices="cpu")):
        for x, y in [(a, a), (a, b), (b, b), (a, a[::-1]), (a, a)]:
            assert_same(each(x, y), x @ y.T)


def test_a_range_of_slices_is_not_taken_for_symmetric(rng, slow_sim):
    a, m = integers(rng, (90, 4)), integers(rng, (4, 4))
    arguments = ("ip,pq,qr,jr->ij", a, m, m, a)
    assert flops(*arguments, devices="sim")  # not symmetric: m m is not
    arguments = ("ip,pq,rq,jr->ij", a, m, m, a)
    optimize = {"path": [(0, 1), (0, 1), (0, 1)], "slicing": [("p", 1)]}
    plan = einfold.plan(*arguments, optimize=optimize, devices="sim")
    assert_same(plan(a, m, m, a, slices=range(1)), np.outer(a[:, 0], m[0] @ m.T @ a.T))
    assert_same(plan(a, m, m, a), a @ m @ m.T @ a.T)


def random_copies(rng):
    """Copies of one small network that share some labels, and sometimes have a flaw."""
    shared = {"p": int(rng.integers(2, 9)), "q": int(rng.integers(2, 5))}
    own = {"a": int(rng.integers(24, 60)), "b": pick(rng, [1, 2, 3]), "c": int(rng.integers(2, 9))}
    extents = shared | own
    terms = pick(rng, [["apq"], ["abp"], ["ac", "cpq"], ["acq", "cbp"]])
    dtype = pick(rng, ["f8", "f4", "c16", "i4", "?"])
    tensors = [integers(rng, [extents[x] for x in term], dtype, largest=1) for term in terms]
    names = ["abc", "def", "ghi"][: pick(rng, [2, 2, 3])]
    inputs = [term.translate(str.maketrans("abc", name)) for name in names for term in terms]
    operands = tensors * len(names)
    if rng.random() < 0.2:
        operands[-1] = integers(rng, operands[-1].shape, dtype, largest=1)
    used = "".join(inputs)
    kept = [
        x for name in names for x in name[:2] if x in used and (x in "adg" or rng.random() < 0.9)
    ]
    kept += [x for x in "q" if x in used and rng.random() < 0.3]
    return f"{','.join(inputs)}->{''.join(rng.permutation(kept))}", operands


@pytest.mark.parametrize("devices", ["sim:1", "sim:3"])
def test_random_networks_with_equal_operands(devices, slow_sim):
    saved = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        subscripts, operands = random_copies(rng)
        options = budget(devices, pick(rng, [MiB // 4, MiB, 64 * MiB]))
        found = flops(subscripts, *operands, **options)
        apart = [x.copy() for x in operands]
        saved += found < 0.85 * einfold.plan(subscripts, *apart, **options).report["flops"]
    assert saved >= 10
