"""einfold.jax: inside jit, grad and vmap, on JAX's CPU and GPU."""

import functools
import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest
from gradients import CASES, normal
from networks import lattice
from support import (
    TINY,
    TRANSFORM,
    KiB,
    assert_same,
    assert_within_budgets,
    environment,
    integers,
    require_gpu,
)

import einfold

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
ours = pytest.importorskip("einfold.jax")
jnp = jax.numpy

pytestmark = pytest.mark.slow


@pytest.fixture(params=["cpu", "cuda"], autouse=True)
def tiny(request):
    """Chooses JAX's device, and gives options for a tiny budget there."""
    if request.param == "cuda":
        require_gpu()
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("this JAX cannot use the GPU")
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    with jax.default_device(device):
        yield TINY if request.param == "cpu" else {"devices": "cuda", "device_memory": 64 * KiB}
    jax.config.update("jax_enable_x64", before)


def assert_close(found, expected):
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(x), np.asarray(y), atol=1e-9, strict=True)


@pytest.mark.parametrize("subscripts", CASES)
def test_derivatives_are_jaxs_own(subscripts, rng):
    operands = [normal(rng, shape, n == 0) for n, shape in enumerate(CASES[subscripts])]

    def derivatives(einsum, *operands):
        def loss(operands):
            return jnp.sum(jnp.abs(einsum(subscripts, *operands) + 1j) ** 2)

        return einsum(subscripts, *operands), jax.jvp(jax.grad(loss), [operands], [operands])

    def plain(subscripts, *operands):  # jnp.einsum cannot broadcast a diagonal
        if subscripts.startswith("iij"):
            return operands[0][0] * operands[1]
        return jnp.einsum(subscripts, *operands)

    found, expected = (
        jax.jit(derivatives, static_argnums=0)(f, *operands) for f in (ours.einsum, plain)
    )
    assert_close(found, expected)


def test_the_gradient_of_a_network_is_one_call(rng):
    subscripts, shapes = lattice(3, 3, 2)
    operands = [jnp.asarray(normal(rng, shape)) for shape in shapes]
    found, expected = (
        jax.jit(jax.grad(lambda x, f=f: f(subscripts, *x))) for f in (ours.einsum, jnp.einsum)
    )
    assert_close(found(operands), expected(operands))
    assert found.lower(operands).as_text().count("custom_call") == 1


def test_an_operand_that_repeats_has_derivatives_of_any_order(rng):
    x, w = jnp.asarray(normal(rng, (2, 2))), jnp.asarray(normal(rng, (3, 2)))

    def derivatives(einsum):
        def loss(x, w):
            return jnp.sum(jnp.sin(einsum("ij,jk,k,ki->i", x, x, w, x)))

        return (
            jax.vmap(jax.grad(loss, (0, 1)), (None, 0))(x, w),
            jax.jacrev(jax.jacrev(loss))(x, w[0]),
            jax.jacrev(jax.jacfwd(loss), 1)(x, w[0]),
            jax.jacfwd(jax.jacfwd(loss))(x, w[0]),
            jax.linear_transpose(lambda w: einsum("ij,j,ii->", x, w, x), w[0])(1.0),
        )

    assert_close(*(jax.jit(derivatives, static_argnums=0)(f) for f in (ours.einsum, jnp.einsum)))


def test_vmap_scan_and_eager_calls(rng):
    a, b = jnp.asarray(normal(rng, (3, 4, 3))), jnp.asarray(normal(rng, (3, 3)))
    expected = np.einsum("ibj,jk->bik", a, b)
    for einsum in (ours.einsum, einfold.einsum):
        product = functools.partial(einsum, "ij,jk")
        assert_close(jax.vmap(product, (1, None))(a, b), expected)
    assert_close(jax.lax.map(lambda x: ours.einsum(x, "ij", b, "jk"), a.swapaxes(0, 1)), expected)
    assert_close(jax.jacrev(lambda x: ours.einsum("ii", x))(b), np.eye(3))
    assert ours.einsum("ij,jk", jnp.ones((2, 0)), jnp.ones((0, 3))).tolist() == [[0] * 3] * 2


def test_types_follow_jaxs_rules(rng):
    a = integers(rng, (5, 5))
    for left, right in (("int32", "float32"), ("bfloat16", "bfloat16"), ("bool", "int8")):
        x, y = jnp.asarray(a, left), jnp.asarray(a, right)
        found = ours.einsum("ij,jk,", x, y, 2)
        assert_same(np.asarray(found), np.asarray(2 * (np.asarray(x, "f8") @ a), (x * y).dtype))
    assert ours.einsum("ij", x, preferred_element_type=jnp.float32).dtype == jnp.float32


def test_a_contraction_and_its_gradients_keep_to_the_budget(tiny, rng):
    operands = [jnp.asarray(normal(rng, (32,) * rank)) for rank in (3, 2, 2, 2)]
    with einfold.options(**tiny):
        result, backward = jax.vjp(functools.partial(ours.einsum, TRANSFORM), *operands)
    expected, reference = jax.vjp(functools.partial(jnp.einsum, TRANSFORM), *operands)
    assert_close(result, expected)
    for number, gradient in enumerate(reference(result)):
        found = jax.jit(lambda x, number=number: backward(x)[number])(result)
        np.testing.assert_allclose(found, gradient, rtol=1e-7, atol=1e-5)
        assert einfold.last_report()["peak_device_bytes"] > 0
        assert_within_budgets(tiny)


def test_a_path_is_followed_and_nothing_leaves_the_device(rng):
    a = jnp.asarray(integers(rng, (64, 64)))
    path = {"path": [(1, 2), (0, 1)]}
    found = jax.jit(lambda x: ours.einsum("ij,jk,kl", x + 1, x, x, optimize=path) - 1)(a)
    assert_close(found, (np.asarray(a) + 1) @ np.asarray(a) @ np.asarray(a) - 1)
    report = einfold.last_report()
    assert report["ssa_path"] == [[1, 2], [0, 3]]
    assert report["bytes_to_device"] == report["bytes_from_device"] == 0


def test_work_is_ordered_with_xlas_own(rng):
    shift = jnp.asarray(np.roll(np.eye(512), 1, axis=1))

    def step(_, x):
        return ours.einsum("ij,jk,kl", x + 1, shift, shift)

    a = integers(rng, (512, 512))
    found = jax.jit(lambda x: ours.solve(shift, jax.lax.fori_loop(0, 8, step, x)) + 1)(a)
    assert_close(found, np.roll(a + 9, (1, 16), axis=(0, 1)))


@pytest.mark.parametrize("is_complex", [False, True])
def test_factorizations_inside_jit_and_vmap(is_complex, rng):
    a, b = normal(rng, (2, 7, 5), is_complex), normal(rng, (5,))
    h = a.conj().mT @ a

    def factor(a, h):
        (w, v), (u, s, vh), (q, r) = ours.eigh(h), ours.svd(a, False), ours.qr(a, "complete")
        products = (v * w) @ v.conj().T, (u * s) @ vh, q @ r, ours.svd(a, compute_uv=False)
        return *products, ours.cholesky(h, upper=True), ours.solve(h, b), ours.solve(h, a.T)

    expected = (h, a, a, np.linalg.svdvals(a), np.linalg.cholesky(h, upper=True))
    expected += np.linalg.solve(h, b), np.linalg.solve(h, a.mT)
    assert_close(jax.jit(jax.vmap(factor))(a, h), expected)
    assert_close(
        jax.vmap(ours.solve, (None, 0))(h, a[0]), [np.linalg.solve(h, a[0].T).transpose(2, 0, 1)]
    )
    assert_close(ours.eigh(h, subset_by_index=(1, 2))[0], np.linalg.eigvalsh(h)[:, 1:3])


def test_vmap_over_right_hand_sides_factors_once(rng):
    a, b = normal(rng, (60, 60)), normal(rng, (2, 8, 60))
    h = a @ a.T + np.eye(60)
    for solve in (
        ours.solve,
        functools.partial(einfold.linalg.solve, assume_a="pos"),
        lambda a, b: ours.pinv_smooth(a, b)[0],
        lambda a, b: einfold.linalg.lstsq(a[None], b)[0][0],
    ):
        jax.jit(solve)(h, b[0, 0]).block_until_ready()
        flops = einfold.last_report()["flops"]
        found = jax.jit(jax.vmap(jax.vmap(solve, (None, 0)), (None, 0)))(h, b)
        assert_close(found, b @ np.linalg.inv(h))
        assert einfold.last_report()["flops"] < 4 * flops


def test_right_hand_sides_that_share_a_matrix_fail_alone_and_stay_linear(rng):
    a, b = normal(rng, (3, 3)), normal(rng, (2, 3))
    spoilt = b * [[1], [np.nan]]
    solve = functools.partial(einfold.linalg.solve, a, on_failure="nan")
    x, status = jax.jit(jax.vmap(solve))(spoilt)
    assert_close(x, np.stack([np.linalg.solve(a, b[0]), spoilt[1]]))
    assert status.tolist() == [0, -1]

    implicit = jax.custom_jvp(lambda b: ours.solve(a, b))
    implicit.defjvps(lambda tangent, *_: ours.solve(a, tangent))
    gradient = jax.jit(jax.grad(lambda b: (jax.vmap(implicit)(b) * spoilt).sum()))(b)
    assert_close(gradient, np.stack([np.linalg.solve(a.T, b[0]), spoilt[1]]))


def test_a_factorization_keeps_to_the_budget(tiny, rng):
    a = normal(rng, (400, 400))
    a = a @ a.T + np.eye(400)
    options = tiny | {"device_memory": 700 * KiB}
    assert_close(jax.jit(lambda x: ours.cholesky(x, **options))(a), np.linalg.cholesky(a))
    assert_within_budgets(options)


def test_a_failure_gives_nan_for_that_member_alone():
    batch = jnp.stack([jnp.eye(3), jnp.full((3, 3), jnp.inf), jnp.zeros((3, 3))])
    for function, failures in (
        *((f, [0, 1, 0]) for f in (ours.eigh, ours.svd, ours.qr)),
        *((f, [0, 1, 1]) for f in (ours.cholesky, lambda a: ours.solve(a, jnp.ones(3)))),
    ):
        for result in jax.tree.leaves(jax.jit(function)(batch)):
            assert np.isnan(result).reshape(3, -1).mean(axis=1).tolist() == failures


def test_errors_come_while_tracing_or_else_from_xla(tiny):
    a = jnp.ones((300, 300))
    for kind, message, function in (
        (ValueError, "has extent 300", lambda x: ours.einsum("ij,jk", x, x[:5])),
        (ValueError, "Did you mean", lambda x: ours.einsum("ij", x, devics="cpu")),
        (np.linalg.LinAlgError, "square", lambda x: ours.eigh(x[:5])),
        (TypeError, "no derivative", jax.grad(lambda x: einfold.linalg.pinv(x).sum())),
        (
            TypeError,
            "max_extent alone",
            lambda x: einfold.decompose("ij->ix,xj", x, rel_cutoff=0.1),
        ),
    ):
        with pytest.raises(kind, match=message):
            jax.jit(function)(a)
    with pytest.raises((einfold.BudgetError, jax.errors.JaxRuntimeError), match="least budget"):
        jax.block_until_ready(jax.jit(lambda x: ours.eigh(x, **tiny | {"device_memory": 999}))(a))
    with pytest.raises(jax.errors.JaxRuntimeError, match="is not a folder"):
        jax.jit(lambda x: ours.einsum("ij", x, scratch=__file__))(a).block_until_ready()
    assert ours.einsum("ij->", a) == 90000


@pytest.mark.parametrize("is_complex", [False, True])
def test_pinv_smooth_filters_a_singular_system(rng, tiny, is_complex):
    half = normal(rng, (70, 60), is_complex) * np.geomspace(1, 1e-3, 60)
    a, b = half @ half.conj().T, normal(rng, (70,), True)
    w, v = np.linalg.eigh(a)
    weights = np.where(w > 1e-8 * w[-1], 1 / w / (1 + (1e-4 * w[-1] / w) ** 6), 0)
    expected = v @ (weights * (v.conj().T @ b))
    parts = {"first": jnp.array(b[:10].reshape(2, 5)), "rest": jnp.array(b[10:])}
    solver = ours.pinv_smooth(rtol=1e-8, rtol_smooth=1e-4, **tiny)
    for x, info in (jax.jit(solver)(a, parts), jax.jit(ours.pinv_smooth)(a, parts, 1e-8, 1e-4)):
        assert_close(x, {"first": expected[:10].reshape(2, 5), "rest": expected[10:]})
        assert int(info["rank"]) == 60
        assert_close(info["eval_max"], w[-1])
    both = jax.vmap(solver, (0, None))(jnp.stack([a, 2 * a]), b)[0]
    assert_close(both, np.stack([expected, expected / 2]))


@pytest.mark.skipif(not importlib.util.find_spec("netket"), reason="needs NetKet")
@pytest.mark.parametrize("use_ntk", [False, True])
def test_netket_finds_its_own_energies_with_pinv_smooth(use_ntk):
    nk = importlib.import_module("netket")
    chain = nk.graph.Chain(6)
    spins = nk.hilbert.Spin(1 / 2, chain.n_nodes)
    ising = nk.operator.IsingJax(spins, chain, h=1.0)
    model = nk.models.RBM(param_dtype=complex)

    def energies(solver):
        sampler = nk.sampler.ExactSampler(spins)
        state = nk.vqs.MCState(sampler, model, n_samples=128, seed=0, sampler_seed=1)
        keywords = {"diag_shift": 1e-4, "linear_solver": solver, "use_ntk": use_ntk}
        driver = nk.driver.VMC_SR(
            ising, nk.optimizer.Sgd(0.02), variational_state=state, **keywords
        )
        driver.run(30, out=(log := nk.logging.RuntimeLog()), show_progress=False)
        return np.asarray(log.data["Energy"]["Mean"]).real

    filtered = {"rtol": 1e-12, "rtol_smooth": 1e-3}
    found = energies(ours.pinv_smooth(**filtered))
    np.testing.assert_allclose(found, energies(nk.optimizer.solver.pinv_smooth(**filtered)), 1e-8)
    assert found[-1] == pytest.approx(np.linalg.eigvalsh(ising.to_dense())[0], rel=0.02)


BESIDE_A_FULL_POOL = """if True:
    import sys, jax, jax.numpy as jnp, einfold, einfold.jax as ours

    def check(found, expected):
        assert jnp.linalg.norm(found - expected) < 1e-11 * jnp.linalg.norm(expected)
        report, pool = einfold.last_report(), jax.devices()[0].memory_stats()
        assert report["bytes_from_device"] < a.nbytes / 4, report  # so nothing was streamed
        assert pool["bytes_in_use"] < 2.5 * a.nbytes, pool
        print("checked", report["seconds"], report["peak_device_bytes"], file=sys.stderr)

    a = jax.random.normal(jax.random.key(0), (14000, 14000))
    a, x = (a + a.T) / 2, a[:, 0]
    w, v = jax.jit(ours.eigh)(a)
    check(v @ (w * (x @ v)), a @ x)

    def moment(a):  # by way of the matrix's powers
        path = {"path": [(0, 1), (0, 1), (2, 3), (0, 2), (0, 1)]}
        return ours.einsum("ij,jk,kl,lm,i,m", a, a, a, a, x, x, optimize=path)

    expected = (w**4 * (x @ v) ** 2).sum()
    for function in 2 * [jax.jit(moment), jax.jit(lambda a: (jax.grad(moment)(a) * a).sum() / 4)]:
        check(function(a), expected)
"""


def test_working_memory_comes_from_xla_when_it_holds_the_card(tiny):
    if tiny is TINY or "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("it needs a GPU to itself")
    variables = environment(
        EINFOLD_LOG="debug",
        JAX_ENABLE_X64="1",
        XLA_PYTHON_CLIENT_PREALLOCATE="true",
        XLA_PYTHON_CLIENT_MEM_FRACTION="0.97",
    )
    command = [sys.executable, "-c", BESIDE_A_FULL_POOL]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert ["borrows" in log for log in done.stderr.split("checked")[:-1]] == [True] * 5
