"""Derivatives of factorizations and of decompose in torch and JAX, against finite differences."""

import functools
import os

import numpy as np
import pytest
from gradients import normal
from support import KiB, assert_within_budgets, require_gpu

import einfold
from einfold import linalg

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class Torch:
    def __init__(self, device):
        self.torch, self.device = pytest.importorskip("torch"), device

    def array(self, x):
        return self.torch.tensor(x, device=self.device)

    def gradients(self, loss, operands):
        leaves = [self.array(x).requires_grad_() for x in operands]
        found = self.torch.autograd.grad(loss(self, *leaves), leaves)
        return [x.resolve_conj().cpu().numpy() for x in found]

    def slope(self, loss, operands, directions):
        given = (tuple(map(self.array, each)) for each in (operands, directions))
        return float(self.torch.func.jvp(functools.partial(loss, self), *given)[1])

    def curvature(self, loss, operands, directions):
        leaves = [self.array(x).requires_grad_() for x in operands]
        value = loss(self, *leaves)
        for _ in range(2):
            found = self.torch.autograd.grad(value, leaves, create_graph=True)
            pairs = zip(found, directions, strict=True)
            value = sum((x.conj() * self.array(d)).real.sum() for x, d in pairs)
        return float(value.detach())


class Jax:
    def __init__(self, device):
        self.jax = pytest.importorskip("jax")
        self.array = functools.partial(self.jax.device_put, device=self.jax.devices(device)[0])

    def gradients(self, loss, operands):
        gradient = self.jax.jit(self.jax.grad(lambda x: loss(self, *x)))
        return [np.conj(x) for x in gradient(self.array(operands))]

    def slope(self, loss, operands, directions):
        slope = self.jax.jit(functools.partial(self.jax.jvp, functools.partial(loss, self)))
        return float(slope(self.array(operands), self.array(directions))[1])

    def curvature(self, loss, operands, directions):
        gradient = self.jax.grad(lambda *x: loss(self, *x), range(len(operands)))
        found = self.jax.jit(functools.partial(self.jax.jvp, gradient))(operands, directions)[1]
        return float(sum((x * d).real.sum() for x, d in zip(found, directions, strict=True)))


class NumPy:
    array = staticmethod(np.asarray)


def runs(cases, for_jax):
    """The formulas are the same, and JAX takes seconds to compile each, so it gets only some."""
    return [
        pytest.param(f"{name}-{device}", *case, marks=[pytest.mark.slow] * (name == "jax"))
        for name, chosen in (("torch", cases), ("jax", for_jax))
        for device in ("cpu", "cuda")
        for case in chosen
    ]


@pytest.fixture
def library(request):
    name, device = request.param.split("-")
    if device == "cuda":
        require_gpu()
    if name == "torch":
        yield Torch(device)
        return
    library = Jax(device)
    before = library.jax.config.jax_enable_x64
    library.jax.config.update("jax_enable_x64", True)
    yield library
    library.jax.config.update("jax_enable_x64", before)


def weighed(library, *arrays):
    """A loss that depends on every element."""
    rng = np.random.default_rng(1)
    weights = [library.array(normal(rng, tuple(x.shape), True)) for x in arrays]
    return sum((x * weight).real.sum() for x, weight in zip(arrays, weights, strict=True))


def adjoint(x):
    return x.mT.conj()


def gram(x):
    return x @ adjoint(x)


def of_eigh(a, b=None, **keywords):
    w, v = linalg.eigh(a + adjoint(a), **keywords, **({} if b is None else {"b": gram(b)}))
    return w, v[..., :, None, :] * v[..., None, :, :].conj()


def of_svd(a, full):
    u, s, vh = linalg.svd(a, full)
    k = s.shape[-1]
    pairs = u[..., :, :k, None] * vh[..., None, :k, :]
    return s, pairs, gram(u[..., k:]), gram(adjoint(vh)[..., k:])


def of_svd_subset(a):
    u, s, vh = linalg.svd(a, subset_by_index=(1, 2))
    return s, u[:, :, None] * vh, linalg.svdvals(a, subset_by_index=(0, 1))


def of_qr(a, mode):
    q, r = linalg.qr(a, mode)
    k = min(a.shape[-2:])
    pairs = q[..., :, :k, None] * r[..., None, :k, :]
    return pairs, gram(q[..., k:])


def of_decompose(t, **keywords):
    u, s, v = einfold.decompose("pql->lxp,qx", t, **keywords)
    pairs = u[..., None] * v.mT[:, None, :]
    return (pairs, abs(u) ** 2) if s is None else (pairs, s)


def of_gate(*operands, **keywords):
    left, *_, right = einfold.contract_decompose("lpk,kqr,PQpq->lPk,kQr", *operands, **keywords)
    return (left.reshape(-1, left.shape[-1]) @ right.reshape(right.shape[0], -1),)


GATE = [(5, 2, 2), (2, 2, 5), (2, 2, 2, 2)]

# Results that do not depend on the phases of vectors, and the operands' shapes.
CASES = {
    "solve": (lambda a, b: [linalg.solve(a, b)], [(2, 1, 3, 3), (2, 3, 2)]),
    "solve a vector": (lambda a, b: [linalg.solve(a.real, b)], [(2, 3, 3), (3,)]),
    "solve pos": (lambda a, b: [linalg.solve(gram(a), b, assume_a="pos")], [(3, 3), (3, 2)]),
    "triangular": (
        lambda a, b: [
            linalg.solve_triangular(a, b, trans == 1, trans, trans == 2) for trans in range(3)
        ],
        [(3, 3), (3, 2)],
    ),
    "inv and det": (lambda a: [linalg.inv(a), linalg.det(a), *linalg.slogdet(a)], [(2, 3, 3)]),
    "cholesky": (lambda a: [linalg.cholesky(gram(a), upper=u) for u in (0, 1)], [(2, 3, 4)]),
    "eigh": (of_eigh, [(2, 4, 4)]),
    "eigh subset": (functools.partial(of_eigh, UPLO="U", subset_by_index=(1, 2)), [(4, 4)]),
    "eigh generalized": (of_eigh, [(2, 3, 3), (3, 5)]),
    "values": (
        lambda a: [linalg.eigvalsh(gram(a)), linalg.svdvals(a), abs(linalg.qr(a, "r")) ** 2],
        [(3, 4)],
    ),
    "svd tall": (lambda a: [*of_svd(a, True), *of_svd(a, False)], [(2, 5, 3)]),
    "svd wide": (lambda a: [*of_svd(a, True), *of_svd(a, False)], [(3, 5)]),
    "svd subset": (of_svd_subset, [(5, 4)]),
    "qr tall": (lambda a: [*of_qr(a, "complete"), *of_qr(a, "reduced")], [(2, 5, 3)]),
    "qr wide": (lambda a: of_qr(a, "reduced"), [(3, 5)]),
    "truncated tall": (functools.partial(of_decompose, max_extent=2), [(2, 4, 3)]),
    "truncated wide": (
        functools.partial(of_decompose, max_extent=2, partition="UV", normalization="L2"),
        [(2, 6, 2)],
    ),
    "truncated left": (
        functools.partial(of_decompose, max_extent=3, partition="U", normalization="LInf"),
        [(2, 4, 3)],
    ),
    "gate": (functools.partial(of_gate, max_extent=3, partition="V", normalization="L1"), GATE),
    "gate whole": (functools.partial(of_gate, max_extent=5), [(5, 2, 1), (1, 2, 5), GATE[2]]),
    "gate by qr": (of_gate, GATE),
}


def along(loss, operands, directions):
    return lambda t: loss(NumPy, *(x + t * d for x, d in zip(operands, directions, strict=True)))


def check_gradient(library, loss, operands, rng):
    directions = [normal(rng, x.shape, np.iscomplexobj(x)) for x in operands]
    line = along(loss, operands, directions)
    expected = pytest.approx((line(1e-6) - line(-1e-6)) / 2e-6, rel=1e-6, abs=1e-7)
    pairs = zip(library.gradients(loss, operands), directions, strict=True)
    assert sum(np.vdot(x, d).real for x, d in pairs) == expected
    return directions, expected


@pytest.mark.parametrize(
    ("library", "case", "dtype"),
    runs(
        [(case, dtype) for case in CASES for dtype in ("real", "complex")],
        [(case, "complex") for case in ("solve", "cholesky", "eigh subset", "truncated left")],
    ),
    indirect=["library"],
)
def test_derivatives_are_those_of_finite_differences(library, case, dtype, rng):
    results, shapes = CASES[case]
    operands = [normal(rng, shape, dtype == "complex") for shape in shapes]

    def loss(library, *operands):
        return weighed(library, *results(*operands))

    directions, expected = check_gradient(library, loss, operands, rng)
    assert library.slope(loss, operands, directions) == expected
    line = along(loss, operands, directions)
    curvature = (line(1e-4) - 2 * line(0) + line(-1e-4)) / 1e-8
    assert library.curvature(loss, operands, directions) == pytest.approx(curvature, 1e-4, 1e-4)


def with_values(rng, values, rows):
    u, v = (np.linalg.qr(normal(rng, (n, len(values)), True))[0] for n in (rows, len(values)))
    return u * values @ adjoint(v if rows > len(values) else u)


def function_of(a, f):
    w, v = linalg.eigh(a + adjoint(a))
    return v * f(w) @ adjoint(v), (w**3).sum()


def product_of(a, **keywords):
    u, s, v = einfold.decompose("ij->ix,xj", a, **keywords)
    return (u @ v, gram(u)) if s is None else (u * s @ v, (s**3).sum())


TIES = {
    "projector": (lambda a: [gram(linalg.eigh(a + adjoint(a))[1][:, :5])], 6),
    "function": (functools.partial(function_of, f=lambda w: 1 / (w + 3)), 6),
    "function with a zero": (functools.partial(function_of, f=lambda w: w**2 + w), 6),
    "svd": (functools.partial(product_of, method="svd"), 8),
    "truncated": (functools.partial(product_of, max_extent=4, normalization="L2"), 8),
    "partitioned": (functools.partial(product_of, max_extent=4, partition="UV"), 8),
}


@pytest.mark.parametrize(
    ("library", "case"), runs([[case] for case in TIES], [["function"]]), indirect=["library"]
)
def test_equal_values_leave_the_gradient_right(library, case, rng):
    results, rows = TIES[case]
    matrix = with_values(rng, np.array([3.0, 1, 1, 1, 0, 0]), rows)
    check_gradient(library, lambda library, a: weighed(library, *results(a)), [matrix], rng)


@pytest.mark.parametrize("library", runs([()], []), indirect=True)
def test_a_plain_sum_at_a_diagonal_matrix_has_its_gradient(library, rng):
    def loss(_library, a):
        w, v = linalg.eigh(a + a.mT)
        projected = gram(v[:, 1:]).sum() + (w**2).sum()
        return product_of(a, max_extent=2)[0].sum() + function_of(a, abs)[0].sum() + projected

    check_gradient(library, loss, [np.diag([2.0, 2, 1])], rng)


@pytest.mark.parametrize("library", runs([()], []), indirect=True)
def test_zeros_have_a_finite_gradient(library):
    def loss(library, a):
        u, s, v = einfold.decompose("ij->ix,xj", a, max_extent=2, normalization="L2")
        return weighed(library, u * s @ v, *function_of(a[:3], abs), *of_svd(a, True))

    assert np.isfinite(library.gradients(loss, [np.zeros((4, 3))])[0]).all()


@pytest.mark.parametrize("library", runs([()], [()]), indirect=True)
def test_a_gradient_keeps_to_the_budget(library, rng):
    options = {"devices": "sim:1", "device_memory": 700 * KiB}
    if "cuda" in str(library.array(np.ones(1)).device):
        options["devices"] = "cuda"

    def loss(library, a):
        return weighed(library, linalg.cholesky(a + a.mT, **options))

    check_gradient(library, loss, [normal(rng, (400, 400)) + 100 * np.eye(400)], rng)
    assert einfold.last_report()["peak_device_bytes"] > 0
    assert_within_budgets(options)


@pytest.mark.parametrize(
    ("library", "case"), runs([[case] for case in CASES | TIES], []), indirect=["library"]
)
def test_a_budget_leaves_a_gradient_as_it_is(library, case, rng):
    results, shapes = (CASES | TIES)[case]
    if case in TIES:
        operands = [with_values(rng, np.array([3.0, 1, 1, 1, 0, 0]), shapes)]
    else:
        operands = [normal(rng, shape, True) for shape in shapes]

    def loss(library, *operands):
        return weighed(library, *results(*operands))

    expected = library.gradients(loss, operands)
    with einfold.options(host_memory="8MiB"):
        for x, y in zip(library.gradients(loss, operands), expected, strict=True):
            np.testing.assert_allclose(x, y, atol=1e-9)


@pytest.mark.parametrize(
    ("library", "name"),
    runs([[x] for x in ("eigh", "svd", "qr", "cholesky")], []),
    indirect=["library"],
)
def test_under_a_budget_torch_holds_only_the_gradient(library, name, rng):
    torch, n = library.torch, 300
    budget = {"devices": "sim:1", "device_memory": 700 * KiB}
    if library.device == "cuda":  # where a routine's workspace takes 6 MiB
        budget = {"devices": "cuda", "device_memory": "7MiB"}
    a = library.array(normal(rng, (n, n)) + 60 * np.eye(n)).requires_grad_()
    cotangent = library.array(normal(rng, (n, n)))

    def gradient(**options):
        results = getattr(linalg, name)(a, **options)
        matrix = results if name == "cholesky" else results[name == "eigh"]
        cotangents = cotangent * matrix[:1].detach().sign()  # whatever the vectors' signs
        with torch.profiler.profile(profile_memory=True) as profile:
            [found] = torch.autograd.grad(matrix, a, cotangents)
        events = profile.events()
        sizes = [max(x.self_cpu_memory_usage, x.self_device_memory_usage, 0) for x in events]
        return found, sum(sizes)

    found, allocated = gradient(**budget, host_memory="4MiB")
    assert allocated == pytest.approx(a.nbytes, rel=0.01)
    torch.testing.assert_close(found, gradient()[0], rtol=1e-6, atol=1e-7)
