"""Diffuses heat with a kernel of one's own: heat.py MODULE ...

The modules are builds of heat.c, which has the commands. EINFOLD_CONFIG chooses the devices, and
the same line runs under mpirun.
"""

import sys

import numpy

import einfold.numpy as np
from einfold import kernels

ROWS, COLUMNS, STEPS, RATE = 200, 150, 8, 0.2


def diffuse(tile, old, new, rate):
    """The same kernel as a host function."""
    u = numpy.pad(old, tile.padding(1), mode="edge")
    new[...] = u[1:-1, 1:-1] * (1 - 4 * rate)
    new += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def evolve(kernel, **geometry):
    old, new = np.random.default_rng(0).random((ROWS, COLUMNS)), np.empty((ROWS, COLUMNS))
    for _ in range(STEPS):
        kernels.launch(kernel, kernels.read(old, halo=1), kernels.write(new), RATE, **geometry)
        old, new = new, old
    return old


if __name__ == "__main__":
    module = kernels.Module(*sys.argv[1:])
    compiled = evolve(module["diffuse"], tile=(ROWS // 10, None))
    difference = float(np.max(np.abs(compiled - evolve(diffuse))))
    print(f"10 tiles on {', '.join(module.devices)}: {difference:.1e} from the host function")
    sys.exit(difference > 1e-14)
