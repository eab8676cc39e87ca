"""Fixtures. The id of every test that needs a GPU has "cuda" or "gpu" in it."""

import os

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
    for name in list(os.environ):
        if name.startswith(("EINFOLD_CONFIG", "EINFOLD_LOG", "EINFOLD_SIM_", "EINFOLD_SPLIT_GPU")):
            monkeypatch.delenv(name)


@pytest.fixture
def nothing_kept():
    """No plans or memory from earlier tests, and none left for later ones."""
    einfold.release_memory()
    yield
    einfold.release_memory()
