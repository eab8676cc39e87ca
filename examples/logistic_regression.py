"""Fits a logistic regression by gradient descent.

    python examples/logistic_regression.py [SAMPLES [FEATURES [STEPS]]]

With `import numpy as np` it is a NumPy program. As it is, it runs in any budget, and under mpirun.
"""

import sys

import einfold.numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def fit(x, labels, steps, rate=1.0):
    weights, bias = np.zeros(x.shape[1]), 0.0
    for _ in range(steps):
        error = sigmoid(x @ weights + bias) - labels
        weights -= rate * (x.T @ error) / len(x)
        bias -= rate * error.mean()
    return weights, bias


def main(samples=100_000, features=20, steps=100):
    rng = np.random.default_rng(0)
    x = rng.normal(3, 2, (samples, features))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    labels = rng.random(samples) < sigmoid(x @ rng.standard_normal(features))
    weights, bias = fit(x, labels, steps)
    scores = x @ weights + bias
    loss = np.mean(np.logaddexp(0, scores) - labels * scores)
    print(f"loss {loss:.6f}, accuracy {np.mean((scores > 0) == labels):.4f}")
    return weights


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
