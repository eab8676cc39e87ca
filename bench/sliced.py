"""A network far too large for the GPU, in complex64 under a budget, beside the floor.

    python bench/sliced.py NETWORK.json

No peer can run it, so it runs along the trees of two seeds, whose results must agree.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from measure import copy_rate, product_rate, require_close, table, wall_seconds
from networks import Network
from streaming import card_memory

import einfold


def sliced_floor(network: Network, report: dict[str, Any], rates: tuple[float, float]) -> float:
    """Each step runs once for each position of the sliced labels that its operands depend on."""
    sliced = set(report["sliced"])
    depends = [sliced & set(term) for term in network.inputs]
    total = 0.0
    for left, right, *terms in network.steps(report["ssa_path"]):
        depends.append(depends[left] | depends[right])
        a, b, c = ([label for label in term if label not in sliced] for term in terms)
        total += network.volume(depends[-1]) * network.floor([(left, right, a, b, c)], *rates)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", type=Path, help="in cotengra's JSON form")
    parser.add_argument("--device-memory", default="8GiB")
    parser.add_argument("--search-seconds", type=float, default=5)
    options = vars(parser.parse_args())
    network = Network(options.pop("network"))
    operands = network.random_operands()
    rates = product_rate(torch.complex64), copy_rate()
    rows, results = [], []
    for seed in (1, 2):
        plan = einfold.plan(*network.arguments(operands), seed=seed, **options)
        report = plan.report
        with card_memory():
            seconds, result = wall_seconds(lambda plan=plan: plan(*operands).cpu())
            print(f"seed {seed}: {seconds:.1f} s", flush=True)
        floor = sliced_floor(network, report, rates)
        rows.append([seed, len(report["sliced"]), report["flops"], seconds, floor, seconds / floor])
        results.append(result)
        del plan
        einfold.release_memory()
    print(table(["seed", "sliced labels", "flops", "seconds", "floor", "time / floor"], rows))
    difference = float((results[0] - results[1]).norm() / results[0].norm())
    require_close("the two trees", difference, 1e-3)
    print(f"The results differ by {difference:.1e} of their size.")


if __name__ == "__main__":
    main()
