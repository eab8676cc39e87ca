"""Programs as NumPy's users write them, for one_core.py. Each takes the module and its arrays."""

from typing import Any

import numpy


def heat(np: Any, u: Any) -> Any:
    u = u.copy()
    for _ in range(200):
        u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u


def jacobi(np: Any, u: Any) -> Any:
    u = u.copy()
    for _ in range(20):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def gauss_seidel(np: Any, a: Any, b: Any) -> Any:
    x = np.zeros_like(b)
    for _ in range(4):
        for i in range(len(b)):
            x[i] += (b[i] - np.dot(a[i], x)) / a[i, i]
    return x


def substitution(np: Any, a: Any, b: Any) -> Any:
    x = np.zeros(len(b))
    for i in range(len(b)):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]
    return x


def elimination(np: Any, a: Any, _: Any) -> Any:
    a = a.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def cholesky(np: Any, a: Any, _: Any) -> Any:
    low = np.zeros_like(a)
    for j in range(len(a)):
        low[j, j] = np.sqrt(a[j, j] - np.sum(low[j, :j] ** 2))
        low[j + 1 :, j] = (a[j + 1 :, j] - low[j + 1 :, :j] @ low[j, :j]) / low[j, j]
    return low


def conjugate_gradients(np: Any, a: Any, b: Any) -> Any:
    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    for _ in range(10):
        q, squares = a @ p, r @ r
        step = squares / (p @ q)
        x += step * p
        r -= step * q
        p = r + (r @ r) / squares * p
    return x


def n_body(np: Any, places: Any, masses: Any) -> Any:
    speeds = np.zeros_like(places)
    for _ in range(3):
        apart = places[None, :, :] - places[:, None, :]
        pull = masses / (np.sum(apart**2, axis=2) + 0.01) ** 1.5
        speeds += 0.01 * np.sum(apart * pull[:, :, None], axis=1)
        places = places + 0.01 * speeds
    return places


def sparse_product(np: Any, starts: Any, columns: Any, values: Any, x: Any) -> Any:
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        row = slice(starts[i], starts[i + 1])
        y[i] = values[row] @ x[columns[row]]
    return y


def shortest_paths(np: Any, lengths: Any) -> Any:
    for k in range(len(lengths)):
        lengths = np.minimum(lengths, lengths[:, k, None] + lengths[k])
    return lengths


def mandelbrot(np: Any, c: Any) -> Any:
    z, counts = np.zeros_like(c), np.zeros(c.shape, int)
    for _ in range(20):
        stays = abs(z) < 2
        z = np.where(stays, z * z + c, z)
        counts += stays
    return counts


def runge_kutta(np: Any, y: Any) -> Any:
    for _ in range(200):
        k1 = np.sin(y) - y
        middle = y + 0.005 * k1
        y = y + 0.01 * (np.sin(middle) - middle)
    return y


def pair_energy(np: Any, b: Any, gaps: Any) -> Any:
    integrals = lambda: np.einsum("Lia,Ljb->iajb", b, b, optimize=True)  # noqa: E731
    return (integrals() ** 2 / (gaps[:, :, None, None] + gaps)).sum()


def nearest(np: Any, points: Any, centres: Any) -> Any:
    return ((centres**2).sum(1) - 2 * (points @ centres.T)).argmin(1)


def system(n: int) -> Any:
    def make(rng: Any) -> Any:
        a = rng.random((n, n))
        return a + a.T + n * numpy.eye(n), rng.random(n)

    return make


def uniform(*shapes: Any) -> Any:
    return lambda rng: [rng.uniform(0.5, 1.5, shape) for shape in shapes]


def sparse_rows(rng: Any) -> Any:
    starts = numpy.cumsum([0, *rng.integers(5, 40, 1000)])
    return starts, rng.integers(0, 1000, starts[-1]), rng.random(starts[-1]), rng.random(1000)


KERNELS = {
    "heat equation, 1000 points": (heat, uniform(1000)),
    "Jacobi, 100 x 100": (jacobi, uniform((100, 100))),
    "Jacobi, 400 x 400": (jacobi, uniform((400, 400))),
    "Gauss-Seidel by rows, n = 200": (gauss_seidel, system(200)),
    "substitution by rows, n = 500": (substitution, system(500)),
    "LU by rank-1 updates, n = 200": (elimination, system(200)),
    "Cholesky by columns, n = 200": (cholesky, system(200)),
    "conjugate gradients, n = 500": (conjugate_gradients, system(500)),
    "N-body, 200 bodies": (n_body, uniform((200, 3), 200)),
    "CSR product by rows, n = 1000": (sparse_product, sparse_rows),
    "Floyd-Warshall, n = 150": (shortest_paths, uniform((150, 150))),
    "Mandelbrot, 200 x 200": (mandelbrot, lambda rng: [rng.normal(size=(200, 200, 2)) @ [1, 1j]]),
    "Runge-Kutta, 100 unknowns": (runge_kutta, uniform(100)),
}
PRODUCTS = {
    "pair energy, L = 64, 20 x 300": (pair_energy, uniform((64, 20, 300), (20, 300))),
    "nearest of 2000 to 20,000 points in 32 dimensions": (
        nearest,
        uniform((20000, 32), (2000, 32)),
    ),
}
