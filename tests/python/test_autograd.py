"""einsum in torch's autograd."""

import functools

import numpy as np
import pytest
from gradients import CASES, normal
from networks import lattice
from support import TINY, TRANSFORM, KiB, assert_within_budgets, require_gpu

import einfold

torch = pytest.importorskip("torch")
# torch's forward mode still loads its own deprecated jit.script.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(params=["cpu", "cuda"])
def leaf(request, rng):
    if request.param == "cuda":
        require_gpu()
    return lambda shape, is_complex=False: torch.tensor(
        normal(rng, shape, is_complex), device=request.param, requires_grad=True
    )


@pytest.mark.parametrize("kinds", ["real", "complex", "mixed"])
@pytest.mark.parametrize("subscripts", CASES)
def test_gradients_match_finite_differences(subscripts, kinds, leaf):
    operands = [
        leaf(shape, kinds == "complex" or (kinds == "mixed" and number == 0))
        for number, shape in enumerate(CASES[subscripts])
    ]
    function = functools.partial(einfold.einsum, subscripts)
    expected = np.einsum(subscripts, *(x.detach().cpu().numpy() for x in operands))
    np.testing.assert_allclose(function(*operands).detach().cpu().numpy(), expected)
    assert torch.autograd.gradcheck(function, operands, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, operands, fast_mode=True)


@pytest.mark.parametrize("is_complex", [False, True])
def test_gradients_keep_to_the_budgets_of_their_contraction(is_complex, leaf, tmp_path):
    operands = [leaf((32,) * rank, is_complex) for rank in (3, 2, 2, 2)]
    options = {"devices": "cuda", "device_memory": 64 * KiB} if operands[0].is_cuda else TINY
    with einfold.options(**options):
        result = einfold.einsum(TRANSFORM, *operands)
    incoming = leaf(result.shape, is_complex).detach()
    expected = torch.autograd.grad(torch.einsum(TRANSFORM, *operands), operands, incoming)
    for operand, gradient in zip(operands, expected, strict=True):
        einfold.einsum("i", [1], devices="cpu")
        with torch.autograd.set_multithreading_enabled(False):  # for the report
            found = torch.autograd.grad(result, operand, incoming, retain_graph=True)[0]
        torch.testing.assert_close(found, gradient)
        assert einfold.last_report()["peak_device_bytes"] > 0
        assert_within_budgets(options)


def test_a_complex_gradient_copies_nothing_of_the_results_size(leaf):
    x, y = leaf((300,), True), leaf((300,), True)
    result = einfold.einsum("i,j", x, y)
    incoming = leaf(result.shape, True).detach()
    on_cpu = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=on_cpu, profile_memory=True) as profile:
        result.backward(incoming)
    sizes = [event.cpu_memory_usage + event.device_memory_usage for event in profile.events()]
    assert x.nbytes <= max(sizes) < result.nbytes


def test_constants_may_be_arrays_or_files(leaf, rng, tmp_path):
    x, a = leaf((3, 3)), normal(rng, (3, 3), True)
    np.save(tmp_path / "a.npy", a)
    assert torch.autograd.gradcheck(
        lambda x: einfold.einsum(a, "pq", x, "qr", tmp_path / "a.npy", "rs", 2, ""), [x]
    )


def test_a_gradient_has_its_operands_type_and_device(leaf):
    x, y = leaf((3, 3)), torch.ones(3, dtype=torch.float32, requires_grad=True)
    einfold.einsum("ij,j->", x, y).backward()
    torch.testing.assert_close(y.grad, x.sum(0).float().cpu())
    torch.testing.assert_close(x.grad, torch.ones_like(x))


def test_plans_paths_and_tensordot_record_too(leaf):
    x, y = leaf((3, 3)), leaf((3, 3))
    expected = torch.autograd.grad((x @ y @ x).sum(), x)
    plan = einfold.plan("ij,jk,kl", x, y, x, optimize={"path": [(1, 2), (0, 1)], "slicing": "j"})
    for function in (plan, lambda *z: einfold.tensordot(einfold.tensordot(*z[:2], 1), z[2], 1)):
        torch.testing.assert_close(torch.autograd.grad(function(x, y, x).sum(), x), expected)
    plan(x, y, x)
    assert einfold.last_report()["ssa_path"] == [[1, 2], [0, 3]]
    assert len(einfold.last_report()["sliced"]) == 1


def test_the_transforms_of_torch_func(leaf):
    x, y = leaf((4, 3, 3), True).detach(), leaf((3, 3), True).detach()

    def results(einsum):
        def loss(x, y):
            return einsum("ij,jk,kk->i", x, y, x).abs().sum()

        return (
            torch.func.vmap(torch.func.grad(loss, 1), (0, None))(x, y),
            torch.func.vmap(functools.partial(einsum, "ij,jk"), (1, None))(x, y),
            torch.func.hessian(loss)(x[0].real, y.real),
        )

    torch.testing.assert_close(results(einfold.einsum), results(torch.einsum))


def test_what_has_no_gradient_is_refused(leaf):
    x = leaf((2, 2), True)
    for keywords, message in (
        ({"out": x.detach().clone()}, "`out` can have no gradient"),
        ({"strip_exponent": True}, "strip_exponent cannot be used"),
        ({"dtype": "float64", "casting": "unsafe"}, "real parts"),
    ):
        with pytest.raises(TypeError, match=message):
            einfold.einsum("ij,jk", x, x, **keywords)
    with pytest.raises(TypeError, match="no derivative of pinv"):
        einfold.linalg.pinv(x)
    with pytest.raises(TypeError, match="`out` can have no gradient"):
        einfold.linalg.inv(x, out=x.detach().clone())
    before = x.detach().clone()
    einfold.einsum("ij,jk", x, x, overwrite=True)
    assert torch.equal(x, before)


def test_forward_mode_nests(leaf):
    x = leaf((3,)).detach()

    def derivatives(einsum):
        first = torch.func.jacfwd(lambda x: einsum("i,i,j->j", x, x, x.sin()))
        return first(x), torch.func.jacfwd(first)(x), torch.func.jacrev(first)(x)

    torch.testing.assert_close(derivatives(einfold.einsum), derivatives(torch.einsum))


@pytest.mark.filterwarnings("ignore")
def test_no_graph_is_recorded_without_the_work(leaf):
    from torch.fx.experimental.proxy_tensor import make_fx

    x = leaf((2, 2)).detach()
    for function in (lambda x: einfold.einsum("ij,jk", x, x), lambda x: einfold.linalg.inv(x)):
        function(x)  # which is then remembered
        torch.testing.assert_close(make_fx(function)(x)(x + 1), function(x + 1))
        with pytest.raises(TypeError, match=r"torch\.jit\.trace records"):
            torch.jit.trace(function, x)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_gradient", [False, True])
def test_a_compiled_function_is_one_graph(leaf, has_gradient):
    plan = einfold.plan("ij,jk", (2, 2), (2, 2))

    def all_kinds(x):
        u, _, v = einfold.decompose("ij->ix,xj", x + 1, rel_cutoff=0.3, partition="V")
        product = einfold.einsum("ij,jk,kl", u, v, x) + einfold.contract("ij,jk", x + 1, x)
        total = x.detach() + 1
        einfold.einsum("ij->ji", x.detach(), out=total, alpha=0.5, beta=2)
        solved = einfold.linalg.solve(einfold.tensordot(x, x, 1) + total, product)
        return plan(solved[:2, :2], x[:2, :2])

    torch._dynamo.reset()
    compiled = torch.compile(all_kinds, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for extent in (4, 5):
            x = leaf((extent, extent)).detach().requires_grad_(has_gradient)
            results = [[function(x)] for function in (compiled, all_kinds)]
            for result in results if has_gradient else ():
                result += torch.autograd.grad(result[0].sum(), x)
            torch.testing.assert_close(*results)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_compiled_function_follows_the_options_and_takes_files(tmp_path):
    x = torch.eye(3, dtype=torch.float64)
    np.save(path := str(tmp_path / "x.npy"), x.numpy())
    square = torch.compile(lambda x: einfold.einsum("ij,jk", x, x), backend="aot_eager")
    for devices in ("sim:1", "cpu"):
        with einfold.options(devices=devices):
            assert torch.equal(square(x), x)
        assert einfold.last_report()["devices"][0].startswith(devices[:3])
    with_file = torch.compile(lambda x: einfold.einsum("ij,jk", x + x, path), backend="eager")
    assert torch.equal(with_file(x), 2 * x)


def test_autograd_notices_a_write_to_a_tensor_that_it_saved(leaf):
    x = leaf((2, 2))
    for write in (
        lambda y: einfold.einsum("ij", y.T.clone(), out=y),
        lambda y: einfold.einsum("ij,jk", y, y, overwrite=True),
        lambda y: einfold.linalg.inv(y.clone(), out=y),
        lambda y: einfold.linalg.cholesky(y, overwrite=True),
    ):
        saved = 4 * torch.eye(2, dtype=x.dtype, device=x.device)
        loss = (x * saved).sum()
        write(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("is_planned", [False, True])
def test_the_backward_pass_of_a_network_is_one_sweep(is_planned, leaf):
    subscripts, shapes = lattice(3, 4, 3)
    operands = [leaf(shape, True) for shape in shapes]
    plan = einfold.plan(subscripts, *operands)
    value = plan(*operands) if is_planned else einfold.einsum(subscripts, *operands)
    flops = einfold.last_report()["flops"]
    with torch.autograd.set_multithreading_enabled(False):  # for the report
        found = torch.autograd.grad(value.abs(), operands)
    assert 2 * flops < einfold.last_report()["flops"] <= 3 * flops
    expected = torch.autograd.grad(torch.einsum(subscripts, *operands).abs(), operands)
    torch.testing.assert_close(found, expected)
    detached = [x.detach() for x in operands]
    torch.testing.assert_close(
        plan.value_and_grad(*operands, cotangent=value.detach().sgn().conj()),
        (plan(*detached), [x.conj().resolve_conj() for x in expected]),
    )


def test_an_operand_that_repeats_has_derivatives_of_any_order(leaf):
    def function(x, w):
        return einfold.einsum("ij,jk,kl,l,li->i", x, x.conj(), x, w, x)

    operands = [leaf((2, 2), True), leaf((2,))]
    assert torch.autograd.gradcheck(function, operands, check_batched_grad=False)
    assert torch.autograd.gradgradcheck(function, operands, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_planned", [False, True])
def test_a_compiled_backward_pass_is_one_operator(is_planned, leaf):
    from torch._dynamo.backends.common import aot_autograd

    subscripts, x, w = "ij,jk,kl,l,li->i", leaf((3, 3), True), leaf((3,))
    plan = einfold.plan(subscripts, x, x, x, w, x)
    ours = plan if is_planned else functools.partial(einfold.einsum, subscripts)
    operators = []

    def note(graph, _inputs):
        operators.extend(name for n in graph.graph.nodes if "einfold" in (name := str(n.target)))
        return graph

    def loss(x, w):
        return ours(x, x.conj(), x, w, x).abs().sum()

    torch._dynamo.reset()
    compiled = torch.compile(loss, backend=aot_autograd(fw_compiler=note), fullgraph=True)
    expected = torch.einsum(subscripts, x, x.conj(), x, w + 0j, x).abs().sum()
    torch.testing.assert_close(
        *(torch.autograd.grad(y, (x, w)) for y in (compiled(x, w), expected))
    )
    assert operators == ["einfold.einsum.default", "einfold.einsum_gradients.default"]


@pytest.mark.parametrize("bond", [2, 6])
def test_a_repeated_backward_pass_gives_the_bits_of_the_first(bond, leaf):
    """On a GPU the later ones are a graph, with small steps merged and branches side by side."""
    subscripts, shapes = lattice(5, 6, bond)
    operands = [leaf(shape, True) for shape in shapes]
    operands[8] = operands[7]
    plan = einfold.plan(subscripts, *operands)
    value, incoming = plan(*operands), leaf((), True).detach()

    def gradients():
        found = torch.autograd.grad(value, operands, incoming, retain_graph=True)
        return [x.cpu().numpy().tobytes() for x in found]

    first = gradients()
    assert all(gradients() == first for _ in range(4))


def test_a_pullback_works_after_its_transform_has_ended(leaf):
    x, y = leaf((3, 3)).detach(), leaf((3, 3)).detach()
    _, pull = torch.func.vjp(lambda x: einfold.einsum("ij,jk,kl", x, y, y), x)
    with torch.no_grad():
        torch.testing.assert_close(pull(x)[0], x @ (y @ y).T)


def test_dense_operands_get_gradients_beside_structured_ones(leaf):
    u, k = leaf((6, 2)), leaf((6, 6)).detach().cpu().relu()
    k = k + k.T
    expected = torch.autograd.grad((u.T @ k.to(u.device) @ u).square().sum(), u)
    packed = einfold.Packed(k.numpy()[np.tril_indices(6)], k.shape, [(0, 1)])
    for given in (k.to_sparse(), packed, einfold.Symmetric(k, [(0, 1)])):
        loss = einfold.einsum("ij,ia,jb->ab", given, u, u).square().sum()
        torch.testing.assert_close(torch.autograd.grad(loss, u), expected)
