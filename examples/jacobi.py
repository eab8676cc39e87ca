"""Heat in a square plate with one hot edge, by Jacobi's stencil.

    python examples/jacobi.py [SIDE [ITERATIONS]]

With `import numpy as np` it is a NumPy program. As it is, it runs in any budget, and under mpirun.
"""

import sys

import einfold.numpy as np


def relax(grid, iterations):
    """Updates the inside of the grid, and returns the largest change in the last step."""
    inside = grid[1:-1, 1:-1]
    for _ in range(iterations):
        average = 0.25 * (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:])
        change = np.max(np.abs(average - inside))
        inside[:] = average
    return change


def main(side=500, iterations=200):
    grid = np.zeros((side + 2, side + 2))
    grid[0, :] = 100
    grid[:, 0] = np.linspace(100, 0, side + 2)
    change = relax(grid, iterations)
    print(f"mean temperature {grid.mean():.6f}, last change {change:.6f}")
    return grid


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
