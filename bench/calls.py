"""What a repeated call with four tiny operands costs from Python, beside NumPy and jitted JAX."""

import importlib.util
import os
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from measure import has_gpu, require_close, table

import einfold

CHAIN = "ij,jk,kl,lm->im"
CALLS = 500


def race(name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> list[Any]:
    """The best of several turns, which alternate so that both meet the same noise."""
    turns = [
        [timeit.timeit(call, number=CALLS) / CALLS for call in (ours, theirs)] for _ in range(9)
    ]
    our_seconds, their_seconds = np.min(turns, axis=0)
    return [name, 1e6 * our_seconds, 1e6 * their_seconds, their_seconds / our_seconds]


def on_gpu(arrays: list[Any], expected: Any) -> list[Any]:
    """Each call waits for its result."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import torch

    tensors = [torch.from_numpy(array).cuda() for array in arrays]
    jax_arrays = [jax.numpy.asarray(array) for array in arrays]
    jitted = jax.jit(lambda *operands: jax.numpy.einsum(CHAIN, *operands))
    stream = torch.cuda.current_stream()
    result = einfold.einsum(CHAIN, *tensors).cpu().numpy()
    require_close("GPU", float(np.abs(result / expected - 1).max()), 1e-5)
    return race(
        "GPU, torch tensors; jitted JAX",
        lambda: (einfold.einsum(CHAIN, *tensors), stream.synchronize()),
        lambda: jitted(*jax_arrays).block_until_ready(),
    )


def run_suite() -> str:
    arrays = list(np.random.default_rng(0).random((4, 4, 4), dtype=np.float32))
    expected = np.einsum(CHAIN, *arrays)
    require_close("CPU", float(np.abs(einfold.einsum(CHAIN, *arrays) / expected - 1).max()), 1e-5)
    rows = [
        race(
            "CPU; numpy.einsum(optimize=True)",
            lambda: einfold.einsum(CHAIN, *arrays),
            lambda: np.einsum(CHAIN, *arrays, optimize=True),
        )
    ]
    if importlib.util.find_spec("jax") and has_gpu():
        rows.append(on_gpu(arrays, expected))
    return table(["where; peer", "einfold, us", "peer, us", "speed-up"], rows)
