"""Starts real ranks. `run_on_ranks(3, function)` calls a module's function on each."""

import functools
import inspect
import json
import os
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, environment

import einfold

# Ranks outnumber the cores here, and the tests may run as root.
OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",  # probing for other networks takes most of the start
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # a container may forbid it
}


@functools.cache
def _find_launcher(mpi):
    if not (Path(einfold.__file__).parent / f"lib/einfold/{mpi}.so").exists():
        return None
    for name in (f"mpiexec.{mpi}", "mpiexec"):
        if shutil.which(name):
            text = subprocess.run([name, "--version"], capture_output=True, text=True).stdout
            if ("HYDRA" in text) == (mpi == "mpich"):
                return name
    return None


def launcher(size, mpi="openmpi"):
    if not (name := _find_launcher(mpi)):
        pytest.skip(f"needs {mpi}, and a build with its plug-in")
    return [name, "-n", str(size)]


def rank_environment(**variables):
    found = environment(**OPEN_MPI_SETTINGS)
    found["PYTHONPATH"] += os.pathsep + str(Path(__file__).parent)
    return found | {"OPENBLAS_NUM_THREADS": "1"} | variables


def launch(size, words, *, mpi="openmpi", status=0, prefix=None, timeout=300, **variables):
    """With a status of None, any but 0 will do. `prefix` stands in for the launcher's words."""
    done = subprocess.run(
        [*(launcher(size, mpi) if prefix is None else prefix), *map(str, words)],
        env=rank_environment(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
        stdin=subprocess.DEVNULL,
    )
    is_expected = done.returncode != 0 if status is None else done.returncode == status
    assert is_expected, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def command_on_ranks(size, *words, **keywords):
    return launch(size, [*COMMAND, *words], **keywords)


def program_for(size, function, *arguments):
    module = Path(inspect.getfile(function)).stem
    call = f"import ranks, {module}; ranks.main({size}, {module}.{function.__name__})"
    return [sys.executable, "-c", call, json.dumps(arguments, default=str)]


def run_on_ranks(size, function, *arguments, **keywords):
    """The arguments must be JSON's, or paths, which arrive as text."""
    return launch(size, program_for(size, function, *arguments), **keywords)


def main(size, function):
    try:
        assert einfold.Ranks().size == size
        function(*json.loads(sys.argv[1]))
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # which makes the launcher end the others


def random_boxes(rng, shape, count):
    """(origin, extents) of boxes that cover the shape, in any order. Some may be empty."""
    boxes = [([0] * len(shape), list(shape))]
    while len(boxes) < count:
        origin, extents = boxes.pop(rng.integers(len(boxes)))
        axis = rng.integers(len(shape))
        cut = int(rng.integers(extents[axis] + 1))
        later, first, rest = list(origin), list(extents), list(extents)
        later[axis] += cut
        first[axis], rest[axis] = cut, extents[axis] - cut
        boxes += [(origin, first), (later, rest)]
    return [boxes[i] for i in rng.permutation(count)]


def shard_of(whole, rng=None, axis=0):
    """With an `rng`, which must be alike on all ranks, in random boxes."""
    world = einfold.Ranks()
    if rng is None:
        return einfold.Shard(np.array_split(whole, world.size, axis)[world.rank].copy(), axis)
    origin, extents = random_boxes(rng, whole.shape, world.size)[world.rank]
    index = tuple(slice(start, start + n) for start, n in zip(origin, extents, strict=True))
    return einfold.Shard(
        whole[index].copy(rng.choice(["C", "F"])), shape=whole.shape, origin=origin
    )


def barrier():
    einfold.Shard(np.zeros(1))
