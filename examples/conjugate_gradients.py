"""Solves a dense positive definite system by conjugate gradients.

    python examples/conjugate_gradients.py [ORDER]

With `import numpy as np` it is a NumPy program. As it is, it runs in any budget, and under mpirun.
"""

import sys

import einfold.numpy as np


def solve(a, b, tolerance=1e-12):
    x = np.zeros_like(b)
    residual = b.copy()
    direction = b.copy()
    square = residual @ residual
    for iteration in range(1, len(b) + 1):
        image = a @ direction
        step = square / (direction @ image)
        x += step * direction
        residual -= step * image
        square, previous = residual @ residual, square
        if np.sqrt(square) < tolerance * np.linalg.norm(b):
            return x, iteration
        direction = residual + (square / previous) * direction
    raise np.linalg.LinAlgError("conjugate gradients did not converge")


def main(order=2000):
    rng = np.random.default_rng(0)
    points = rng.uniform(0, order, order)
    covariance = np.exp(-np.abs(points[:, None] - points)) + np.eye(order)
    b = rng.standard_normal(order)
    x, iterations = solve(covariance, b)
    print(f"{iterations} iterations, residual {np.linalg.norm(covariance @ x - b):.1e}")
    return x


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
