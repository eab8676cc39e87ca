"""Arrays of torch, CuPy and JAX, on the CPU and on a GPU."""

import os

import numpy as np
import pytest
from support import (
    TRANSFORM,
    KiB,
    assert_same,
    assert_within_budgets,
    integers,
    require_gpu,
    transform_operands,
    transformed,
)

import einfold

# JAX would otherwise take most of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def load_torch(gpu):
    torch = pytest.importorskip("torch")
    if gpu:
        require_gpu()
        if not torch.cuda.is_available():
            pytest.skip("this torch cannot use the GPU")
    return torch


def load_cupy():
    require_gpu()
    return pytest.importorskip("cupy")


def converter(name):
    """A function that copies a NumPy array into that library and place."""
    library, _, place = name.partition("-")
    if library == "torch":
        torch = load_torch(place == "cuda")
        return lambda array: torch.tensor(array, device=place)
    if library == "cupy":
        return load_cupy().array
    jax = pytest.importorskip("jax")
    if place == "cuda":
        require_gpu()
    try:
        device = jax.devices(place)[0]
    except RuntimeError:
        pytest.skip("this JAX cannot use the GPU")
    return lambda array: jax.device_put(array.copy(), device)


def to_numpy(array):
    if hasattr(array, "resolve_conj"):
        return array.resolve_conj().cpu().numpy()
    return array.get() if type(array).__module__.startswith("cupy") else np.asarray(array)


def assert_like(found, like, expected):
    assert type(found) is type(like)
    assert found.device == like.device
    assert_same(to_numpy(found), expected)


WRITABLE = ["torch-cpu", "torch-cuda", "cupy-cuda"]
ON_GPU = ["torch-cuda", "cupy-cuda", "jax-cuda"]


@pytest.fixture(params=[*WRITABLE, "jax-cpu", "jax-cuda"])
def convert(request):
    return converter(request.param)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "float16", "int32", "bool"])
def test_the_result_has_the_operands_type_and_device(convert, rng, dtype):
    a, b = integers(rng, (20, 30), dtype), integers(rng, (30, 10), dtype)
    x, y = convert(a), convert(b)
    assert_like(einfold.einsum("ij,jk", x, y), x, a @ b)
    assert_like(einfold.einsum("ij,ij", x, x), x, np.einsum("ij,ij", a, a))
    assert_like(einfold.einsum("ij,kj->ki", y.T, x, order="F"), x, a @ b)
    assert_like(einfold.plan("ij,jk", x, y)(x, y), x, a @ b)


def test_empty_arrays(convert):
    x = convert(np.ones((3, 0), np.float32))
    assert_like(einfold.einsum("ij,kj", x, x), x, np.zeros((3, 3), np.float32))
    assert_like(einfold.einsum("ji", x), x, np.zeros((0, 3), np.float32))


def test_numpy_operands_mix_with_others(convert, rng):
    a, b = integers(rng, (20, 30), "f4"), integers(rng, (30, 10), "f4")
    y = convert(b)
    assert_like(einfold.einsum("ij,jk", a, y), y, a @ b)
    assert_same(einfold.einsum("ij,jk", a, y, out=np.empty((20, 10), "f4")), a @ b)


def test_results_do_not_share_memory_with_each_other(convert):
    x, y = convert(np.full(4, 2, "f4")), convert(np.full(4, 3, "f4"))
    for subscripts in ("i,i->i", "i,i->"):
        first, second = einfold.einsum(subscripts, x, x), einfold.einsum(subscripts, y, y)
        assert (to_numpy(first).sum(), to_numpy(second).sum()) == (16, 36)


@pytest.mark.parametrize("name", ON_GPU)
@pytest.mark.parametrize(
    "options",
    [
        {"device_memory": 32 * KiB},
        {"devices": "cpu"},
        {"devices": "cuda:0,0", "device_memory": 64 * KiB},
    ],
    ids=["tiled", "cpu", "twice"],
)
def test_operands_on_a_gpu_obey_budgets_and_devices(name, options, rng):
    operands = transform_operands(rng, 32, np.float32)
    arrays = [converter(name)(x) for x in operands]
    assert_like(einfold.einsum(TRANSFORM, *arrays, **options), arrays[0], transformed(operands))
    assert_within_budgets(options)


@pytest.mark.parametrize("name", WRITABLE)
@pytest.mark.parametrize("overwrite", [False, True])
def test_out_may_be_strided_or_an_operand(name, overwrite, rng):
    convert = converter(name)
    a = integers(rng, (50, 50))
    x, memory = convert(a), convert(np.zeros((50, 100)))
    einfold.einsum("ij,jk", a, x, out=memory[:, 1::2].T)
    assert_same(to_numpy(memory)[:, 1::2].T, a @ a)
    assert not to_numpy(memory)[:, ::2].any()
    assert einfold.einsum("ij,jk", x, x, out=x, overwrite=overwrite) is x
    assert_same(to_numpy(x), a @ a)


def test_jax_arrays_are_never_written():
    x = converter("jax-cpu")(np.ones((2, 2), "f4"))
    with pytest.raises(ValueError, match="read-only"):
        einfold.einsum("ij", x, out=x)
    assert_like(einfold.einsum("ij,jk", x, x, overwrite=True), x, np.full((2, 2), 2, "f4"))
    assert_same(to_numpy(x), np.ones((2, 2), "f4"))


@pytest.mark.parametrize("name", ON_GPU)
@pytest.mark.parametrize("other", ["torch-cuda", "torch-cpu", "cupy-cuda"])
def test_the_first_operand_on_a_gpu_decides_among_libraries(name, other, rng):
    a = integers(rng, (20, 20), "f4")
    x = converter(name)(a)
    assert_like(einfold.einsum("ij,jk", x, converter(other)(a)), x, a @ a)


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
def test_negative_and_zero_strides_of_cupy_on_the_gpu(rng, dtype):
    cupy = load_cupy()
    a = integers(rng, (40, 60), dtype)
    x = cupy.array(a)
    found = einfold.einsum("ij,kj", x[::-1, ::-2], cupy.broadcast_to(x[0, :30], (7, 30)))
    assert_like(found, x, a[::-1, ::-2] @ np.broadcast_to(a[0, :30], (7, 30)).T)


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_torchs_lazy_conjugates_and_negations_count(place, rng):
    a = integers(rng, (9, 9), "c8")
    x = converter(f"torch-{place}")(a)
    assert_like(einfold.einsum("ij,jk", x.conj(), x), x, a.conj() @ a)
    assert_like(einfold.einsum("ji", x.conj().imag), x, -a.imag.T)
    for y, b in 2 * [(x.conj(), a.conj()), (x, a)]:  # the second time round, as repeats
        assert_like(einfold.einsum("ij,jk", y, x), x, b @ a)
    assert_like(
        einfold.einsum("ij,jk", x.clone().conj(), x.clone(), overwrite=True), x, a.conj() @ a
    )
    h = x @ x.mH + load_torch(gpu=False).eye(9, device=place)
    lower = einfold.linalg.cholesky(h.clone().conj(), overwrite=True)
    np.testing.assert_allclose(to_numpy(lower @ lower.mH), to_numpy(h.conj()), atol=1e-3)
    q, r = einfold.decompose("ij->ix,xj", x.conj())
    np.testing.assert_allclose(to_numpy(q @ r), a.conj(), atol=1e-4)
    out = x.clone().conj()
    assert_like(einfold.einsum("ij,jk", x, x, out=out), x, a @ a)


@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_torchs_bfloat16_and_gradients(place, rng):
    torch = load_torch(place == "cuda")
    x = torch.tensor(integers(rng, (9, 9)), device=place)
    found = einfold.einsum("ij,jk", x.bfloat16(), x.bfloat16())
    assert found.dtype == torch.bfloat16
    assert torch.equal(found.double(), x @ x)
    weights = torch.nn.Parameter(x)
    assert einfold.einsum("ji", weights).requires_grad
    with torch.no_grad():
        assert torch.equal(einfold.einsum("ji", weights), x.T)


@pytest.mark.parametrize("devices", ["cuda", "cuda:0,0"], indirect=True)
def test_pinned_tensors_stream_through_the_gpu(devices, rng):
    torch = load_torch(gpu=True)
    operands = transform_operands(rng, 96, np.float32)
    pinned = [torch.tensor(x).pin_memory() for x in operands]
    out = torch.empty_like(pinned[0]).pin_memory()
    einfold.einsum(TRANSFORM, *pinned, out=out, devices=devices, device_memory="2MiB")
    assert_same(out.numpy(), transformed(operands))


STREAM_OPTIONS = [{}, {"device_memory": 64 * KiB}, {"devices": "cpu"}]


@pytest.mark.parametrize("options", STREAM_OPTIONS, ids=["whole", "tiled", "cpu"])
@pytest.mark.parametrize("default", [False, True])
def test_work_is_ordered_in_torchs_cuda_stream(options, default, rng):
    torch = load_torch(gpu=True)
    a = integers(rng, (128, 128))
    values = torch.tensor(a, device="cuda")
    x = torch.zeros_like(values)
    einfold.einsum("ij,jk,kl", x, x, x, **options)  # a first call may wait for the whole GPU
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream() if default else torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.copy_(values)
        found = einfold.einsum("ij,jk,kl", x, x, x, **options).clone()
        x.zero_()
    torch.cuda.synchronize()
    assert_same(to_numpy(found), a @ a @ a)


@pytest.mark.parametrize("options", STREAM_OPTIONS, ids=["whole", "tiled", "cpu"])
def test_work_is_ordered_in_cupys_cuda_stream(options, rng):
    cupy = load_cupy()
    a = integers(rng, (128, 128))
    values, x, ballast = cupy.array(a), cupy.zeros(a.shape), cupy.empty(2**30, "u1")
    einfold.einsum("ij,jk,kl", x, x, x, **options)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(100):
            ballast.data.memset_async(1, ballast.nbytes, stream)
        x[...] = values
        found = einfold.einsum("ij,jk,kl", x, x, x, **options).copy()
        x.fill(0)
    stream.synchronize()
    assert_same(found.get(), a @ a @ a)


class Foreign:
    """An array of some library that einfold knows only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    __dlpack__ = None


def test_any_dlpack_array_is_an_operand_or_an_output(rng):
    a, out = integers(rng, (5, 5), "c8"), np.zeros((5, 5), "c8")
    einfold.einsum("ij,jk", Foreign(a[::-1]), a, out=Foreign(out))
    assert_same(out, a[::-1] @ a)
    with pytest.raises(TypeError, match="Pass one as `out`"):
        einfold.einsum("ij", Foreign(a))
