"""What only a real GPU shows: the split product's accuracy, huge tensors, and graphs."""

import itertools
import math
import random
import threading

import numpy as np
import pytest
from support import MiB, require_gpu

import einfold


@pytest.fixture
def torch(nothing_kept):
    require_gpu()
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    yield module
    module.cuda.empty_cache()


@pytest.fixture
def force(monkeypatch):
    return lambda kernel: monkeypatch.setenv("EINFOLD_GPU_KERNEL", kernel)


def shaped_operands(torch, kind, dtype, k):
    draw = torch.rand if kind == "positive" else torch.randn
    a, b = (draw(shape, dtype=dtype, device="cuda") for shape in ((1500, k), (k, 1300)))

    def scales(*shape):
        return 10 ** (16 * torch.rand(shape, device="cuda") - 8)

    if kind == "outer_scales":
        return a * scales(1500, 1), b * scales(1, 1300)
    if kind == "inner_scales":
        inner = scales(k)
        return a * inner, b / inner[:, None]
    if kind == "scattered_scales":
        return a * scales(1500, k), b * scales(k, 1300)
    if kind == "tiny_and_huge":
        return a * 1e-36, b * 1e33
    return a, b


@pytest.mark.parametrize("k", [256, 1000, 20000, 100000])
@pytest.mark.parametrize("dtype_name", ["float32", "complex64"])
@pytest.mark.parametrize(
    "kind",
    ["normal", "positive", "outer_scales", "inner_scales", "scattered_scales", "tiny_and_huge"],
)
def test_gpu_split_product_is_within_twice_the_plain_error(torch, force, kind, dtype_name, k):
    force("split")
    a, b = shaped_operands(torch, kind, getattr(torch, dtype_name), k)
    wide = torch.complex128 if a.is_complex() else torch.float64
    exact = a.to(wide) @ b.to(wide)
    scale = a.abs().double() @ b.abs().double()

    def error(result):
        return float(((result - exact).abs() / scale).square().mean().sqrt())

    ours, plain = error(einfold.einsum("ij,jk->ik", a, b)), error(a @ b)
    print(f"error {ours:.2e}, plain {plain:.2e}")
    assert ours <= 2 * plain


@pytest.mark.parametrize("special", [float("inf"), float("-inf"), float("nan"), 3.4e38])
def test_gpu_split_product_keeps_infinities_and_nans_in_their_rows(torch, force, special):
    force("split")
    a, b = (torch.randint(-3, 4, (700, 700), device="cuda").float() for _ in range(2))
    a[5, 9] = special
    b[9] = b[9].sign()
    torch.testing.assert_close(
        einfold.einsum("ij,jk->ik", a, b), a @ b, rtol=0, atol=0, equal_nan=True
    )


def test_gpu_split_product_by_the_identity_changes_nothing(torch, force):
    force("split")
    a = torch.randn(600, 600, device="cuda")
    assert torch.equal(einfold.einsum("ij,jk->ik", a, torch.eye(600, device="cuda")), a)


def small_integers(torch, *shape):
    return torch.empty(shape, device="cuda").random_(-2, 3)


@pytest.mark.parametrize("dtype_name", ["float32", "float64", "complex64", "complex128"])
def test_gpu_boxed_products_are_exact_at_sizes_that_pack_and_share(torch, force, dtype_name):
    force("boxed")
    generator = random.Random(dtype_name)
    dtype = getattr(torch, dtype_name)

    def draw(shape):
        """Half of these start off the alignment of a vector."""
        skip = generator.randrange(2)
        real, imaginary = small_integers(torch, 2, math.prod(shape) + skip)
        values = torch.complex(real, imaginary) if dtype.is_complex else real
        return values.to(dtype)[skip:].view(shape)

    for _ in range(30):
        terms = ["".join(generator.sample(term, 5)) for term in ("abefg", "cdefg", "abcdg")]
        while True:
            extents = {
                label: generator.choice([1, 3, 4, 8, 17, 30, 64, 100]) for label in "abcdefg"
            }
            shapes = [[extents[label] for label in term] for term in terms]
            if 1e9 < math.prod(extents.values()) < 2e10 and max(map(math.prod, shapes)) < 3e7:
                break
        subscripts = "{},{}->{}".format(*terms)
        a, b, out = map(draw, shapes)
        einfold.einsum(subscripts, a, b, out=out)
        assert torch.equal(out, torch.einsum(subscripts, a, b)), (subscripts, extents)


@pytest.mark.parametrize("kernel", ["dot", "skinny", "tiled", "boxed", "split", "blas"])
@pytest.mark.parametrize("large", ["operand", "result"])
def test_gpu_products_reach_past_two_to_the_31_elements(torch, force, kernel, large):
    force(kernel)
    rows = 2**23 + 77
    k, n = (257, 3) if large == "operand" else (256 if kernel == "split" else 3, 257)
    a, b = small_integers(torch, rows, k), small_integers(torch, k, n)
    result = einfold.einsum("ij,jk->ik", a, b)
    for begin in range(0, rows, 2**21):
        assert torch.equal(result[begin : begin + 2**21], a[begin : begin + 2**21] @ b)


def test_gpu_copies_and_sums_reach_past_two_to_the_31_elements(torch):
    a = torch.empty((46351, 46349), dtype=torch.int8, device="cuda").random_(-100, 100)
    assert torch.equal(einfold.einsum("ij->ji", a), a.T)
    assert torch.equal(einfold.einsum("ij->ij", a), a)
    assert torch.equal(einfold.einsum("ij->", a), a.sum(1, dtype=torch.int8).sum(dtype=torch.int8))
    assert torch.equal(einfold.einsum("ij->ij", a, dtype="int16"), a.short())


@pytest.mark.parametrize("summed", [0, 2])
def test_gpu_short_sums_over_many_scrambled_axes(torch, force, summed):
    force("dot")
    extents = [2, 3, 2, 2, 5, 2, 2, 2, 7, 2, 2, 3, 2, 2, 2, 2]
    for _ in range(10):
        left, right, kept = (torch.randperm(len(extents)).tolist() for _ in range(3))
        right = right[:12]
        kept = [label for label in kept if label >= summed]
        a, b = (small_integers(torch, *(extents[i] for i in term)) for term in (left, right))
        expected = torch.einsum(a, left, b, right, kept)
        assert torch.equal(einfold.einsum(a, left, b, right, kept), expected)


@pytest.mark.parametrize("dtype_name", ["float32", "complex64"])
def test_gpu_tiled_product_joins_the_stretches_of_a_long_sum(torch, force, dtype_name):
    force("tiled")
    dtype = getattr(torch, dtype_name)
    a, b = (small_integers(torch, *shape).to(dtype) for shape in ((3001, 4999), (4999, 2903)))
    assert torch.equal(einfold.einsum("ij,jk->ik", a, b), a @ b)


@pytest.mark.parametrize("dtype_name", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    ("subscripts", "extents"),
    [
        ("adef,decf->cfa", {"a": 301, "c": 5, "d": 77, "e": 45, "f": 7}),
        ("cab,dc->bda", {"a": 1001, "b": 333, "c": 3, "d": 17}),
        ("cad,dbc->ba", {"a": 17, "b": 9, "c": 1003, "d": 251}),
    ],
)
def test_gpu_boxed_product_keeps_a_nan_in_its_results(
    torch, force, subscripts, extents, dtype_name
):
    force("boxed")
    terms = subscripts.split("->")[0].split(",")
    a, b = (small_integers(torch, *(extents[label] for label in term)) for term in terms)
    a.view(-1)[-1] = float("nan")
    a, b = (x.to(getattr(torch, dtype_name)) for x in (a, b))
    result, expected = einfold.einsum(subscripts, a, b), torch.einsum(subscripts, a, b)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype_name", ["float16", "bfloat16"])
@pytest.mark.parametrize("kernel", ["dot", "tiled", "blas"])
@pytest.mark.parametrize("terms", [8192, 2**16, 2**16 + 8])
def test_gpu_long_sums_of_short_floats_are_rounded_once(torch, force, dtype_name, kernel, terms):
    """cuBLAS cuts such sums into parts, which by default it would round."""
    force(kernel)
    dtype = getattr(torch, dtype_name)
    for side in (8, 64, 200):
        a, b = (torch.randint(-15, 16, (side, terms), device="cuda").double() / 4 for _ in range(2))
        found = einfold.einsum("ik,jk->ij", a.to(dtype), b.to(dtype))
        assert torch.equal(found, (a @ b.T).to(dtype))


@pytest.mark.parametrize("dtype_name", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("subscripts", ["ik,jk->ij", "ki,kj->ij", "ik,kj->ij"])
def test_gpu_cublas_leaves_out_no_term_after_its_last_whole_step(
    torch, force, dtype_name, subscripts
):
    force("blas")
    dtype = getattr(torch, dtype_name)
    for steps, left_over, side in itertools.product(
        (135, 180, 360, 512, 900, 1024, 2112), (4, 8, 16, 40), (8, 32, 64, 128, 200)
    ):
        last = torch.zeros(side, 64 * steps + left_over, dtype=dtype, device="cuda")
        last[:, -left_over:] = 1
        a, b = (last.T.contiguous() if t[0] == "k" else last for t in subscripts[:5].split(","))
        found = einfold.einsum(subscripts, a, b, precision="tf32")
        assert torch.all(found == left_over), (steps, left_over, side)


@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ji,jk->ki", "ij,kj->ik", "bji,bkj->kbi"])
def test_gpu_padding_of_odd_short_float_matrices_reaches_no_result(torch, subscripts):
    extents = {"i": 3001, "j": 2999, "k": 2997, "b": 2}
    shapes = [[extents[label] for label in term] for term in subscripts.split("->")[0].split(",")]
    a, b = (torch.randint(-7, 8, shape, device="cuda").half() for shape in shapes)
    einfold.einsum(subscripts, a * torch.nan, b * torch.nan)  # leaves NaNs in the workspace
    expected = torch.einsum(subscripts, a.double(), b.double()).half()
    assert torch.equal(einfold.einsum(subscripts, a, b), expected)


@pytest.mark.parametrize("run", [2, 4, 7, 8, 24])
@pytest.mark.parametrize("start", [0, 1])
def test_gpu_short_float_permutations_move_runs_of_any_length_and_alignment(torch, run, start):
    a = torch.randn(start + 150 * 70 * run, device="cuda").bfloat16()[start:].view(150, 70, run)
    assert torch.equal(einfold.einsum("ijk->jik", a), a.transpose(0, 1))


def test_gpu_short_float_product_makes_no_widened_copy(torch):
    a, b = (torch.randn(4096, 4096, dtype=torch.bfloat16, device="cuda") for _ in range(2))
    einfold.einsum("ij,jk->ik", a, b)
    assert einfold.last_report()["peak_device_bytes"] <= 2 * a.nbytes


def test_gpu_short_float_product_is_packed_in_pieces_of_whole_sums(torch, force):
    force("blas")
    a, b = (torch.randint(-7, 8, (201, 1001, 299), device="cuda").bfloat16() for _ in range(2))
    found = einfold.einsum("kil,kjl->ij", a, b, device_memory=128 * MiB)
    assert torch.equal(found, torch.einsum("kil,kjl->ij", a.double(), b.double()).bfloat16())


def chain(torch):
    matrices = [small_integers(torch, 40, 40).double() for _ in range(8)]
    return matrices, [x for i, matrix in enumerate(matrices) for x in (matrix, [i, i + 1])]


def test_gpu_graph_replay_sees_new_values_and_new_operands(torch):
    matrices, arguments = chain(torch)
    plan = einfold.plan(*arguments)
    for turn in range(8):
        matrices[turn].random_(-2, 3)
        if turn == 4:
            matrices[0] = matrices[0] + 1
        assert torch.equal(plan(*matrices), torch.linalg.multi_dot(matrices))


@pytest.mark.parametrize("side", [3, 200, 700])
def test_gpu_graph_orders_the_branches_of_a_balanced_tree(torch, side):
    def shuffle():
        return torch.eye(side, device="cuda")[torch.randperm(side)]

    matrices = [shuffle() for _ in range(32)]
    arguments = [x for i, matrix in enumerate(matrices) for x in (matrix, [i, i + 1])]
    plan = einfold.plan(*arguments, optimize=[(0, 1)] * 31)
    for turn in range(12):
        matrices[turn].copy_(shuffle())
        assert torch.equal(plan(*matrices), torch.linalg.multi_dot(matrices))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("output", [[], [0, 77]])
def test_gpu_graph_of_many_small_steps_gives_the_bits_of_single_launches(torch, dtype, output):
    generator = np.random.default_rng(3)
    count = 300
    extents = [*generator.choice([2, 3, 5, 16, 33], count), *[2] * count]
    terms = [[i, (i + 1) % count, count + i] for i in range(count)]
    terms += [[count + i] for i in range(count)]
    operands = [
        torch.rand([extents[label] for label in term], dtype=getattr(torch, dtype), device="cuda")
        for term in terms
    ]
    for operand in operands[:count]:
        operand /= operand.abs().sum() / len(operand) / 2

    def arguments(arrays):
        return [*(x for pair in zip(arrays, terms, strict=True) for x in pair), output]

    plan = einfold.plan(*arguments(operands))
    first, *graphed = (plan(*operands) for _ in range(3))
    assert all(torch.equal(first, result) for result in graphed)
    wide = [operand.cpu().numpy().astype(np.complex128) for operand in operands]
    expected = einfold.einsum(*arguments(wide), devices="cpu")
    error = np.abs(first.cpu().numpy() - expected).max() / np.abs(expected).max()
    assert error < count * np.finfo(dtype).eps


def test_gpu_one_plan_runs_in_several_threads_and_streams(torch):
    plan = einfold.plan(*chain(torch)[1])
    verdicts = []

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            matrices, _ = chain(torch)
            results = [plan(*matrices) for _ in range(30)]
            expected = torch.linalg.multi_dot(matrices)
            verdicts.append(all(torch.equal(result, expected) for result in results))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert verdicts == [True] * 4
