"""Prints what each operation does with each option, for test_option_rules.py.

Every trial is a child of fork, since a warning comes only once in a process.
"""

import hashlib
import json
import os
import pickle
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import einfold
import einfold.numpy as enp
from einfold import linalg

rng = np.random.default_rng(0)
MATRIX = rng.random((200, 200))

# A ring with random chords, uneven bonds and two open ones, on which a search has real choices.
COUNT = 40
BONDS = [(i, (i + 1) % COUNT) for i in range(COUNT)] + rng.permutation(COUNT).reshape(
    -1, 2
).tolist()
BONDS += [(0,), (COUNT // 2,)]
LETTERS = [chr(0x4E00 + i) for i in range(len(BONDS) - 2)] + ["O", "P"]
EXTENTS = dict(zip(LETTERS, rng.integers(3, 7, len(BONDS)), strict=True))
TERMS = [
    "".join(c for c, ends in zip(LETTERS, BONDS, strict=True) if i in ends) for i in range(COUNT)
]
SITES = [rng.random([EXTENTS[c] for c in term]) for term in TERMS]
NETWORK = ",".join(TERMS)


def product_of_arrays():
    return np.asarray(enp.einsum(NETWORK + "->OP", *map(enp.asarray, SITES)))


def gradients():
    return einfold.plan(NETWORK + "->", *SITES).value_and_grad(*SITES)


def formula():
    x = enp.asarray(MATRIX)
    return np.asarray(enp.exp(x[:, :, None] * x[0, :8]).sum(axis=2))


OPERATIONS = {
    "einsum": lambda: einfold.einsum(NETWORK + "->OP", *SITES),
    "factorization": lambda: linalg.qr(MATRIX)[1],
    "decompose": lambda: einfold.contract_decompose(NETWORK + "->OX,XP", *SITES)[1],
    "formula": formula,
    "product of arrays": product_of_arrays,
    "factorization of arrays": lambda: np.asarray(enp.linalg.qr(enp.asarray(MATRIX))[1]),
    "gradients": gradients,
}

SEARCH = {"search_trials": 1}
SMALL = {"devices": "cpu", "host_memory": "48KiB"}

VARYING = {"seconds", "host_budget_bytes"}

# For each option: other options that make it matter, and its value.
TRIALS = {
    "devices": ({}, "sim:2"),
    "device_memory": ({"devices": "sim:1"}, "64KiB"),
    "host_memory": ({}, "128KiB"),
    "scratch": (SMALL, "missing"),
    "threads": ({"threads": 1}, 3),
    "on_pin_failure": (SMALL | {"devices": "sim:1", "device_memory": "64KiB"}, "warn"),
    "dtype": ({"casting": "same_kind"}, "float32"),
    "casting": ({"dtype": "float32"}, "same_kind"),
    "search_seconds": ({"search_trials": 8}, 0),
    "search_trials": ({"search_trials": 0}, 4),
    "seed": ({}, 7),
    "max_intermediate": ({}, 1000),
    "slices": ({}, "0:0"),
    "checkpoint": ({}, "taken/folder"),
    "strip_exponent": ({}, True),
    "comm": ({}, 12345),
    "ranks": ({}, 4),
    "report": ({}, "report.json"),
    "trace": ({}, "trace.json"),
}


def observe(operation, options, fails_to_pin):
    """All that a caller can see of three runs."""
    seen = {}
    Path("taken").touch()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with einfold.options(**SEARCH | options):
                for run in (1, 2, 3):
                    if fails_to_pin:
                        einfold.release_memory()
                        os.environ["EINFOLD_SIM_FAIL"] = f"pin:{run}"
                    seen["result"] = hashlib.sha256(pickle.dumps(operation())).hexdigest()
            seen["report"] = {k: v for k, v in einfold.last_report().items() if k not in VARYING}
        except (ValueError, TypeError, einfold.SetupError, einfold.BudgetError) as error:
            seen["error"] = str(error)
    return seen | {
        "warnings": [str(warning.message) for warning in caught],
        "files": sorted(os.listdir()),
        "threads": len(os.listdir("/proc/self/task")),
    }


def in_child(operation, options, name):
    reader, writer = os.pipe()
    with tempfile.TemporaryDirectory() as folder:
        if (child := os.fork()) == 0:
            os.chdir(folder)
            with open(writer, "w") as pipe:
                json.dump(observe(operation, options, name == "on_pin_failure"), pipe)
            os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            text = pipe.read()
        os.waitpid(child, 0)
    return json.loads(text)


if __name__ == "__main__":
    chosen = OPERATIONS[sys.argv[1]]
    outcomes = {
        name: [in_child(chosen, each, name) for each in (base, base, base | {name: value})]
        for name, (base, value) in TRIALS.items()
    }
    print(json.dumps(outcomes))
