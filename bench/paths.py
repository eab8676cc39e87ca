"""Measures the path search on a folder of networks, and rescores each tree with its own code.

    python bench/paths.py build/bin/einfold NETWORKS [COSTS.csv] --seconds 10 --threads 1

A cost is log10 of the sum, over the pairwise steps, of the product of all extents in the step,
times the number of slices. COSTS.csv has the columns `network` and `best`.
"""

from __future__ import annotations

import argparse
import csv
import json
import math
import os
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Network:
    inputs: list[set[str]]
    output: set[str]
    extents: dict[str, int]

    def volume(self, labels: set[str]) -> int:
        return math.prod(self.extents[label] for label in labels)


@dataclass(frozen=True)
class Score:
    cost: float
    largest: int  # the elements of the largest result in one slice


def read_network(path: Path) -> Network:
    document = json.loads(path.read_text(encoding="utf-8"))
    return Network(
        [set(map(str, term)) for term in document["inputs"]],
        set(map(str, document["output"])),
        {label: int(extent) for label, extent in document["size_dict"].items()},
    )


def rescore(network: Network, ssa_path: list[list[int]], sliced: set[str]) -> Score:
    """Uses exact integers, and fails unless the path contracts every tensor exactly once."""
    live = {number: term - sliced for number, term in enumerate(network.inputs)}
    volumes = {number: network.volume(term) for number, term in live.items()}
    holders = Counter(label for term in (*live.values(), network.output) for label in term)
    total, largest = 0, 1
    for number, pair in enumerate(ssa_path, start=len(live)):
        # The smaller set goes into the larger, since one may have thousands of labels.
        small, large = sorted(pair, key=lambda tensor: len(live[tensor]))
        added, labels = live.pop(small), live.pop(large)
        products = volumes.pop(large) * network.volume(added - labels)
        holders.subtract(added & labels)
        labels |= added
        touched = labels if large < len(network.inputs) else added
        summed = {label for label in touched if holders[label] == 1}
        labels -= summed
        live[number], volumes[number] = labels, products // network.volume(summed)
        total += products
        largest = max(largest, volumes[number])
    if len(live) != 1:
        raise ValueError(f"the path leaves {len(live)} tensors")
    return Score(math.log10(max(total * network.volume(sliced), 1)), largest)


def run(command: list[str]) -> tuple[bytes, float, float, float]:
    """The output, the wall and CPU seconds, and the peak of resident memory in MiB."""
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed.")
    return output, time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(path: Path, seed: int, best: float | None, arguments: argparse.Namespace) -> bool:
    """Prints one row, and returns whether the tree keeps the limit on intermediates."""
    command = [arguments.einfold, "plan", path, "--json", "--seed", seed]
    command += ["--search-seconds", arguments.seconds, "--threads", arguments.threads]
    if arguments.max_intermediate is not None:
        command += ["--max-intermediate", arguments.max_intermediate]
    output, wall, cpu, memory = run(list(map(str, command)))

    plan = json.loads(output)
    score = rescore(read_network(path), plan["ssa_path"], set(map(str, plan["sliced"])))
    fits: bool = arguments.max_intermediate is None or score.largest <= arguments.max_intermediate
    versus = f"{'':15}" if best is None else f"{best:7.3f} {score.cost - best:+7.3f}"
    print(
        f"{path.stem:24} {seed:4} {score.cost:7.3f} {versus} {math.log2(score.largest):6.1f}"
        f" {len(plan['sliced']):6} {wall:7.2f} {cpu:7.2f} {memory:6.0f}"
        f"{'' if fits else '  OVER THE LIMIT'}",
        flush=True,
    )
    return fits


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("einfold", type=Path, help="the einfold command")
    parser.add_argument("networks", type=Path, help="a folder of JSON networks")
    parser.add_argument("costs", type=Path, nargs="?", help="a CSV file of costs to compare with")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the networks to run")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--max-intermediate", type=int, metavar="ELEMENTS")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    best: dict[str, float] = {}
    if arguments.costs is not None:
        with arguments.costs.open(newline="", encoding="utf-8") as file:
            best = {row["network"]: float(row["best"]) for row in csv.DictReader(file)}
    names = arguments.only or sorted(path.stem for path in arguments.networks.glob("*.json"))
    if not names:
        sys.exit(f"{arguments.networks} has no .json file.")

    print(f"{'network':24} seed    cost    best     gap  width sliced  wall s   cpu s    MiB")
    fits = [
        measure(arguments.networks / f"{name}.json", seed, best.get(name), arguments)
        for name in names
        for seed in arguments.seeds
    ]
    return 0 if all(fits) else 1


if __name__ == "__main__":
    sys.exit(main())
