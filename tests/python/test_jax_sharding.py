"""einfold.jax on arrays that are sharded over four of JAX's CPU devices."""

import functools
import math
import re

import numpy as np
import pytest
from gradients import normal
from support import TINY, assert_within_budgets

import einfold
import einfold.numpy as enp

jax = pytest.importorskip("jax")
ours = pytest.importorskip("einfold.jax")
jnp, P = jax.numpy, jax.sharding.PartitionSpec

jax.config.update("jax_num_cpu_devices", 4)  # before any test starts JAX's back end

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(jax.__version_info__ < (0, 7, 1), reason="needs JAX's partitioner Shardy"),
]


@pytest.fixture(autouse=True)
def _double_precision():
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def mesh_of(kind="Auto"):
    kinds = (getattr(jax.sharding.AxisType, kind),) * 2
    return jax.sharding.Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("x", "y"), axis_types=kinds)


def sharded(array, cuts, kind="Auto"):
    """`cuts` has a letter for each axis: x or y of the mesh, b for both, or a dash."""
    spec = P(*({"-": None, "b": ("x", "y")}.get(cut, cut) for cut in cuts))
    return jax.device_put(array, jax.sharding.NamedSharding(mesh_of(kind), spec))


def assert_close(found, expected):
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(x), np.asarray(y), atol=1e-9, strict=True)


def run(function, *operands):
    """The results, and the compiled program."""
    compiled = jax.jit(function).lower(*operands).compile()
    return compiled(*operands), compiled.as_text()


def gathered(program):
    """The elements that its largest gather gives each device."""
    shapes = re.findall(r"= \w+\[([\d,]+)\]\S* all-gather(?:-start)?\(", program)
    return max((math.prod(map(int, shape.split(","))) for shape in shapes), default=0)


def with_gradients(einsum, subscripts):
    def function(*operands):
        result, backward = jax.vjp(functools.partial(einsum, subscripts), *operands)
        return result, backward(jnp.sin(result))

    return function


EINSUMS = {
    "batch": ("bij,bjk->bik", "b--", "b--"),
    "free": ("ij,jk->ik", "x-", "-y"),
    "summed": ("ij,jk->ik", "-b", "b-"),
    "summed in one": ("ij,jk->ki", "xy", "--"),
    "all three": ("bij,bjk,kl->bil", "x-y", "xy-", "--"),
    "scalar": ("ij,ij,->", "xy", "xy", ""),
    "diagonal": ("iij,j->i", "x-y", "y"),
    "one axis on two sums": ("abi,i,abj,j->ab", "--x", "x", "--x", "x"),
    "one axis on a result and a sum": ("ijl,jk->il", "x--", "x-"),
    "one axis on two results": ("ijl,jk->ikl", "x--", "-x"),
}


@pytest.mark.filterwarnings("ignore:Input type is incompatible")  # jnp.einsum's
@pytest.mark.parametrize("case", EINSUMS)
def test_an_einsum_and_its_gradients_gather_no_more_than_jaxs(case, rng):
    subscripts, *cuts = EINSUMS[case]
    operands = [sharded(normal(rng, (8,) * len(c), n == 0), c) for n, c in enumerate(cuts)]
    (found, program), (expected, theirs) = (
        run(with_gradients(einsum, subscripts), *operands) for einsum in (ours.einsum, jnp.einsum)
    )
    assert_close(found, expected)
    assert gathered(program) <= gathered(theirs)
    assert (gathered(program) > 0) == ("result" in case)
    for gradient, operand in zip(found[1], operands, strict=True):
        assert gradient.addressable_shards[0].data.size <= operand.addressable_shards[0].data.size


@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ii,jk->k"])
def test_uneven_shards_are_not_gathered(subscripts, rng):
    a, b = (
        sharded(normal(rng, (8, 8)), "xy" if "ij" in subscripts else "x-"),
        sharded(normal(rng, (8, 8)), "y-"),
    )

    def function(einsum, a, b):
        a, b = jnp.log(abs(a[:7, :7])), 1 / b[:7]  # which make their padding infinite
        return jnp.sin(einsum(subscripts, a, b)).sum()

    (found, program), (expected, theirs) = (
        run(jax.value_and_grad(functools.partial(function, f), (0, 1)), a, b)
        for f in (ours.einsum, jnp.einsum)
    )
    assert_close(found, expected)
    assert gathered(program) <= gathered(theirs)


def test_the_types_of_an_explicit_mesh_keep_the_sharding(rng):
    a, w = normal(rng, (4, 4, 4)), normal(rng, (4, 4))

    def loss(library, einsum, a, w):
        gram = einsum("bij,jk,blk->bil", a, w @ w.T, a)
        return jnp.sin(library.cholesky(gram)).sum(), gram

    expected = jax.jit(jax.grad(functools.partial(loss, jnp.linalg, jnp.einsum), (0, 1), True))(
        a, w
    )
    with jax.set_mesh(mesh_of("Explicit")):
        operands = sharded(a, "b--", "Explicit"), sharded(w, "--", "Explicit")
        gradient = jax.grad(functools.partial(loss, ours, ours.einsum), (0, 1), True)
        found, program = run(gradient, *operands)
        assert jax.typeof(found[1]).sharding.spec == P(("x", "y"), None, None)
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-6), found, expected)
    assert gathered(program) == 0


def test_a_gradient_is_summed_over_the_devices_of_shard_map():
    def part(x, w):
        return jax.lax.psum(ours.einsum("ij,j->", x, w), "x")

    for manual in ({"x", "y"}, {"x"}):
        total = jax.shard_map(
            part, mesh=mesh_of(), in_specs=(P("x"), P()), out_specs=P(), axis_names=manual
        )
        found = jax.jit(jax.grad(total, 1))(np.arange(4.0).reshape(2, 2), np.ones(2))
        assert found.tolist() == [2, 4]


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_batch_of_factorizations_and_its_gradient_stay_sharded(kind, rng):
    a, b = normal(rng, (4, 3, 3), True), normal(rng, (4, 3, 1))

    def loss(library, a, b):
        h = a + a.mT.conj() + 20 * jnp.eye(3)
        results = (*library.eigh(h), *library.svd(a, False), *library.qr(a), library.cholesky(h))
        results = [abs(x) ** 2 for x in (*results, library.solve(a, b))]
        return sum(jnp.sin(x).sum() for x in results), results

    with jax.set_mesh(mesh_of(kind)):
        gradient = jax.grad(functools.partial(loss, ours), (0, 1), True)
        found, program = run(gradient, sharded(a, "b", kind), sharded(b, "b", kind))
    assert_close(found, jax.jit(jax.grad(functools.partial(loss, jnp.linalg), (0, 1), True))(a, b))
    assert gathered(program) == 0
    assert {x.addressable_shards[0].data.shape[0] for x in jax.tree.leaves(found)} == {1}


def test_right_hand_sides_stay_sharded_and_a_matrix_is_gathered(rng):
    a, b = normal(rng, (4, 4)), normal(rng, (8, 4))
    found, program = run(jax.vmap(ours.solve, (None, 0)), sharded(a, "--"), sharded(b, "b-"))
    assert_close(found, np.linalg.solve(a, b.T).T)
    assert gathered(program) == 0
    found, _ = run(lambda a, b: ours.solve(a, 1 / b[:7].T), sharded(a, "xy"), sharded(b, "b-"))
    assert_close(found, np.linalg.solve(a, 1 / b[:7].T))


def test_sharded_arrays_work_outside_jit(rng):
    a = normal(rng, (4, 4, 4))
    x = sharded(a, "b--")
    for found, expected in (
        (einfold.einsum("bij,bjk->bik", x, x, alpha=2), 2 * a @ a),
        (einfold.plan("bij,jk->bik", x, a[0])(x, a[0]), a @ a[0]),
        (einfold.linalg.inv(x), np.linalg.inv(a)),
        (ours.svd(x, compute_uv=False), np.linalg.svdvals(a)),
    ):
        assert_close(found, expected)
        assert found.sharding.is_equivalent_to(x.sharding, found.ndim)
    q, r = einfold.decompose("bij->bix,xj", x)
    assert_close(np.asarray(q) @ np.asarray(r), a)
    with pytest.raises(np.linalg.LinAlgError, match="4 of 4"):
        einfold.linalg.inv(0 * x)


def test_a_sharded_array_streams_beside_files_and_into_out(rng, tmp_path):
    a, path = normal(rng, (80, 80)), tmp_path / "a.npy"
    x = sharded(a, "yx")
    einfold.einsum("ij->ji", x, out=path, **TINY)
    assert_within_budgets(TINY)
    assert_close(einfold.einsum("ij,kj->ik", sharded(a, "x-"), path), a @ a)
    assert_close(einfold.linalg.solve(x, x, out=np.empty_like(a)), np.eye(80))
    assert_close(np.asarray(enp.asarray(x)), a)
