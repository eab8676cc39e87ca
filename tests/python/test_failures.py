"""A failed call leaves inputs and files as they were, and the next call works."""

import contextlib

import numpy as np
import pytest
from support import TRANSFORM, KiB, assert_same, budget, save_all, transform_operands, transformed

import einfold

FAULTS = ["allocate:1", "pin:1", "pin:2", "copy:1", "copy:2", "copy:90", "launch:1", "launch:40"]


@pytest.fixture(params=FAULTS)
def failure(request, monkeypatch, nothing_kept):
    """A block in which a simulated GPU fails, and which has to raise for it."""

    @contextlib.contextmanager
    def block():
        error = einfold.BudgetError if "allocate" in request.param else einfold.SetupError
        with monkeypatch.context() as patch, pytest.raises(error, match="sim:"):
            patch.setenv("EINFOLD_SIM_FAIL", request.param)
            yield

    return block()


@pytest.mark.parametrize("devices", ["sim:1", "sim:3"], indirect=True)
def test_the_call_after_a_failure_works(devices, failure, rng):
    operands = transform_operands(rng, 32)
    expected = transformed(operands)
    with failure:
        einfold.einsum(TRANSFORM, *operands, **budget(devices, 32 * KiB))
    assert_same(einfold.einsum(TRANSFORM, *operands, **budget(devices, 32 * KiB)), expected)


def test_a_failure_leaves_an_input_file_that_was_to_be_replaced(failure, rng, tmp_path):
    operands = transform_operands(rng, 32)
    paths = save_all(tmp_path, operands)
    with failure:
        einfold.einsum(TRANSFORM, *paths, out=paths[0], **budget("sim:2", 32 * KiB))
    assert sorted(tmp_path.iterdir()) == paths
    assert_same(np.load(paths[0]), operands[0])
    einfold.einsum(TRANSFORM, *paths, out=paths[0], **budget("sim:2", 32 * KiB))
    assert_same(np.load(paths[0]), transformed(operands))
