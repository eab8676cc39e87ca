"""The runs whose checkpoints are in fixtures/killed_v1 and so on.

`killed_runs.py FOLDER` makes such a set, with the einfold that is on the path.
"""

import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import opt_einsum
import scipy.sparse
from networks import lattice
from support import TRANSFORM, KiB, MiB

import einfold
from ranks import launcher, program_for, rank_environment


def scrambled(shape, seed):
    """Whole numbers from -2 to 2, which unlike a generator's are the same with every NumPy."""
    numbers = np.arange(np.prod(shape), dtype=np.uint32) + np.uint32(seed)
    numbers *= np.uint32(2654435761)
    numbers ^= numbers >> 15
    return ((numbers * np.uint32(2246822519) >> 16) % 5).astype(np.int8).reshape(shape) - 2


@dataclass
class Run:
    subscripts: str
    shapes: list
    options: dict
    is_due: Callable  # whether to kill it in this state
    ranks: int = 1
    dtype: str = "int8"  # of the operands
    structure: Callable = lambda *arrays: (arrays, arrays)  # gives operands, and their dense forms
    versions: tuple = (1, 2)  # of which it has fixtures

    @functools.cached_property
    def forms(self):
        return self.structure(
            *(scrambled(shape, 1000 * i).astype(self.dtype) for i, shape in enumerate(self.shapes))
        )

    @property
    def operands(self):
        return self.forms[0]

    def contract(self, folder, **options):
        options = {"dtype": "float64", "threads": 1, "checkpoint": folder} | self.options | options
        return einfold.einsum(self.subscripts, *self.operands, **options)

    @functools.cached_property
    def expected(self):
        return opt_einsum.contract(self.subscripts, *(x.astype(float) for x in self.forms[1]))


def chain(outer, inner):
    """Two long sums with small results, and their product."""
    return "ia,aj,jb,bk->ik", [(outer, inner), (inner, outer)] * 2


def each_twice(a, b):
    return (a, a, b, b), (a, a, b, b)


def sparse(tensor, *others):
    tensor = tensor * (np.arange(tensor.size).reshape(tensor.shape) % 997 == 0)
    return (scipy.sparse.coo_array(tensor), *others), (tensor, *others)


def on_sim(count):
    return {"devices": f"sim:{count}", "device_memory": 32 * KiB, "host_memory": MiB}


def inside(stage, least):
    """In that stage or pass, with so many iterations or cells done."""
    return lambda state: progress_in(state) >= (stage, least) and progress_in(state)[0] == stage


def with_sums(stage, least):
    return lambda state: inside(stage, least)(state) and all(state["sum_bytes"])


PAIRS = {"optimize": [(0, 1)] * 3}
CPU = {"devices": "cpu", "host_memory": 32 * KiB}
LATTICE = lattice(4, 5, extent=3, open_sites=2)
SLICED = {"max_intermediate": 9, "search_trials": 1}
RANKS = {"devices": "cpu", "host_memory": 4 * MiB}
RUNS = {
    "stages_cpu": Run(*chain(64, 24_000), PAIRS | CPU, inside(1, 1)),
    "in_place_cpu": Run(*chain(64, 20_000), PAIRS | CPU, inside(1, 0), dtype="float64"),
    "stages_sim1": Run(*chain(56, 16_000), PAIRS | on_sim(1), with_sums(1, 1000)),
    "stages_sim2": Run(*chain(56, 32_000), PAIRS | on_sim(2), with_sums(1, 3000)),
    "transform_sim2": Run(TRANSFORM, [(18,) * 3, *[(18, 18)] * 3], on_sim(2), inside(1, 0)),
    "shared_sum_sim2": Run(
        "ij,j", [(2, 6000), (6000,)], {"optimize": {"slicing": "j"}} | on_sim(2), with_sums(0, 1)
    ),
    "sliced_cpu": Run(*LATTICE, SLICED | {"devices": "cpu", "host_memory": MiB}, inside(0, 1)),
    "ranks_slices": Run(*LATTICE, SLICED | RANKS, inside(0, 1), ranks=2),
    "ranks_sums": Run(*chain(56, 40_000), PAIRS | RANKS, inside(1, 0), ranks=2),
    "ranks_tiles": Run(
        "ia,ab,ib,ic,cd,id->i",
        [(4000, 600), (600, 600), (4000, 600)] * 2,
        {"optimize": [(0, 1), (0, 4), (0, 1), (0, 2), (0, 1)]} | RANKS,
        inside(0, 1),
        ranks=2,
    ),
    "packed_cpu": Run(
        "ia,ja,jb,kb->ik",
        [(96, 40_000)] * 2,
        PAIRS | CPU,
        inside(1, 1),
        structure=each_twice,
        versions=(3,),
    ),
    "chain_sim2": Run(
        "ijk,jr,kr->ir",
        [(60, 700, 600), (700, 48), (600, 48)],
        on_sim(2) | {"optimize": [(0, 2), (0, 1)]},
        inside(0, 2),
        structure=sparse,
        versions=(3,),
    ),
}


def state_in(folder):
    for name in ("einfold.ranks.state", "einfold.state"):
        try:
            return json.loads((folder / name).read_bytes().split(b"\n")[1])
        except FileNotFoundError:
            continue
    return None


def progress_in(state):
    return state.get("pass", state.get("stage")), int(np.sum(state["done"]))


def each_run(name, folder):
    RUNS[name].contract(folder, comm="world" if RUNS[name].ranks > 1 else None)


def kill_when_due(name, folder):
    run = RUNS[name]
    words = program_for(run.ranks, each_run, name, folder)
    prefix = launcher(run.ranks) if run.ranks > 1 else []
    with subprocess.Popen([*prefix, *words], env=rank_environment()) as child:
        while child.poll() is None:
            if (state := state_in(folder)) and run.is_due(state):
                ranks = Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text().split()
                for process in ranks or [child.pid]:
                    os.kill(int(process), signal.SIGKILL)
                break
            time.sleep(0.0005)
    return (state := state_in(folder)) and run.is_due(state)


if __name__ == "__main__":
    for name in sys.argv[2:] or RUNS:
        folder = Path(sys.argv[1]) / name
        for _ in range(5):
            shutil.rmtree(folder, ignore_errors=True)
            if kill_when_due(name, folder):
                break
        else:
            print(f"{name} was never caught in the state that is wanted")
