"""The C ABI's control on a GPU: the caller's stream, and factors that change between replays."""

import ctypes
from ctypes import c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
from support import assert_same, integers, require_gpu

import einfold

COMPLEX128, HOST, CUDA = 14, 0, 2


class Tensor(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, c_void_p) for name in ("data", "shape", "strides")),
        *((name, c_int32) for name in ("rank", "dtype", "place", "device")),
        *((name, c_void_p) for name in ("path", "whole_shape", "origin")),
        ("conjugated", c_int64),
    )


class Control(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, c_void_p) for name in ("stream", "alpha", "beta", "should_stop", "user_data")),
    )


def update(addresses, place, alpha, beta, stream=None):
    """out = alpha conj(a) b c d + beta out, for matrices of order 24."""
    library = ctypes.CDLL(next((Path(einfold.__file__).parent / "lib").glob("libeinfold.so*")))
    shape, factors = np.array([24, 24]), np.array([alpha, beta], complex)
    *operands, out = (
        Tensor(ctypes.sizeof(Tensor), address, shape.ctypes.data, None, 2, COMPLEX128, place)
        for address in addresses
    )
    operands[0].conjugated = 1
    control = Control(ctypes.sizeof(Control), stream, factors.ctypes.data, factors[1:].ctypes.data)
    status = library.einfold_einsum_with(
        *(None, b"ij,jk,kl,lm->im", c_size_t(4), (Tensor * 4)(*operands)),
        *map(ctypes.byref, (out, control)),
    )
    assert status == 0


@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_each_replay_has_its_own_factors_and_waits_its_turn(rng, where):
    arrays = [integers(rng, (24, 24), complex) for _ in range(5)]
    factors = [(2, 1), (1j, -1), (-3, 2j), (1, 1)]
    expected = arrays[4].copy()
    for alpha, beta in factors:
        expected = alpha * np.linalg.multi_dot([arrays[0].conj(), *arrays[1:4]]) + beta * expected
    if where == "cpu":
        for alpha, beta in factors:
            update([x.ctypes.data for x in arrays], HOST, alpha, beta)
        return assert_same(arrays[4], expected)

    require_gpu()
    torch = pytest.importorskip("torch")
    ready = [torch.from_numpy(x).cuda() for x in arrays]
    tensors = [torch.zeros_like(x) for x in ready]
    addresses, stream = [x.data_ptr() for x in tensors], torch.cuda.Stream()
    torch.cuda.synchronize()
    update(addresses, CUDA, 2, 1)  # so that nothing is loaded or allocated below
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**9)
        for tensor, source in zip(tensors, ready, strict=True):
            tensor.copy_(source)
        for alpha, beta in factors:
            update(addresses, CUDA, alpha, beta, stream.cuda_stream)
        assert not stream.query()
        assert_same(tensors[4].cpu().numpy(), expected)
