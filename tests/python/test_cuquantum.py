"""cuQuantum's own classes of options, which need no GPU. `make test-frameworks` installs them."""

import numpy as np
import pytest
from support import assert_same, integers

import einfold

tensornet = pytest.importorskip("cuquantum.tensornet")

RING = "ab,bc,cd,da->"
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture
def operands(rng):
    return [integers(rng, (6, 6), complex) for _ in range(4)]


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"samples": 8},
        {"samples": 0, "threads": 2, "seed": 3, "gpu_arch": 9, "smart": False, "cost_function": 0},
        {"path": {"num_partitions": 4}, "reconfiguration": {"num_iterations": 0}},
        {"path": [(0, 1), (0, 1), (0, 1)], "slicing": [("a", 1)]},
        {"slicing": {"disable_slicing": 1, "memory_factor": 50}},
        {"slicing": {"min_slices": 8}},
    ],
    ids=str,
)
def test_optimizer_options_are_taken(operands, fields):
    # In some releases, NetworkOptions names the first GPU by default.
    common = {"options": tensornet.NetworkOptions(), "stream": 0, "devices": "cpu"}
    for optimize in (fields, tensornet.OptimizerOptions(**fields)):
        found = einfold.contract(RING, *operands, optimize=optimize, **common)
        assert_same(found, np.einsum(RING, *operands))


@pytest.mark.parametrize("least", [2, 7, 30])
def test_min_slices_is_honoured(operands, least):
    optimize = tensornet.OptimizerOptions(slicing=tensornet.SlicerOptions(min_slices=least))
    assert einfold.contract_path(RING, *operands, optimize=optimize)[1].num_slices >= least


def test_its_qualifiers_conjugate(operands):
    qualifiers = np.zeros(4, tensornet.tensor_qualifiers_dtype)
    qualifiers[1]["is_conjugate"] = True
    found = einfold.contract(RING, *operands, qualifiers=qualifiers)
    operands[1] = operands[1].conj()
    assert_same(found, np.einsum(RING, *operands))


@pytest.mark.skipif(not hasattr(tensornet, "ExecutionCUDA"), reason="this cuQuantum lacks it")
def test_execution_names_the_device(operands):
    execution = tensornet.ExecutionCUDA(device_id=63)
    assert len(einfold.contract_path(RING, *operands, execution=execution)[0]) == 3
    with pytest.raises(einfold.SetupError, match="devices names cuda"):
        einfold.contract(RING, *operands, execution=execution)
