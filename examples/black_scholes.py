"""Prices European options by the formula of Black and Scholes.

    python examples/black_scholes.py [OPTIONS]

With `import numpy as np` it is a NumPy program. Here its 70 or so operations are one pass.
"""

import math
import sys

import einfold.numpy as np

# Abramowitz and Stegun, 26.2.17. It is right to 7.5e-8.
SCALE = 0.2316419
COEFFICIENTS = (1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.319381530)


def normal_cdf(d):
    t = 1 / (1 + SCALE * np.abs(d))
    series = 0
    for coefficient in COEFFICIENTS:
        series = (series + coefficient) * t
    tail = np.exp(-0.5 * d * d) * (1 / math.sqrt(2 * math.pi)) * series
    return np.where(d > 0, 1 - tail, tail)


def price(spot, strike, years, rate=0.02, volatility=0.3):
    """The prices of the calls and of the puts."""
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    in_stock, exercised = normal_cdf(d1), normal_cdf(d1 - spread)
    discounted = strike * np.exp(-rate * years)
    call = spot * in_stock - discounted * exercised
    put = discounted * (1 - exercised) - spot * (1 - in_stock)
    return call, put


def main(options=1_000_000):
    rng = np.random.default_rng(0)
    ranges = (5, 30), (1, 100), (0.25, 10)
    call, put = price(*(rng.uniform(low, high, options) for low, high in ranges))
    print(f"mean call {call.mean():.6f}, mean put {put.mean():.6f}")
    return np.stack([call, put])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
