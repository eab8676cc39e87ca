"""Fixtures. The id of every test that needs a GPU has "cuda" or "gpu" in it."""

import numpy as np
import pytest

import einfold

pytest.register_assert_rewrite("matrices", "support")

from support import require_gpu  # noqa: E402


@pytest.fixture(params=["cpu", "sim:1", "sim:2", "sim:3", "sim:4", "cuda", "cuda:0,0"])
def devices(request):
    if request.param.startswith("cuda"):
        require_gpu()
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in ("CONFIG", "LOG", "SIM_FAIL", "SIM_LOCK", "SIM_MEMORY", "SIM_ORDER"):
        monkeypatch.delenv(f"EINFOLD_{name}", raising=False)


@pytest.fixture
def nothing_kept():
    """No plans or memory from earlier tests, and none left for later ones."""
    einfold.release_memory()
    yield
    einfold.release_memory()
