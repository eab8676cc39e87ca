"""Runs the suites that this machine can, and writes their tables and a plot.

    python bench --out DIR [--networks FOLDER] [--seed N] [SUITE ...]

Every result is checked. The other scripts here take minutes, and are run alone.
"""

import argparse
import importlib.util
from pathlib import Path

from measure import has_gpu

GPU_SUITES = ("drawn", "pairwise", "products", "networks", "gate")
SUITES = (*GPU_SUITES, "calls", "new_shapes", "cpu")


def run(name: str, arguments: argparse.Namespace) -> str:
    if name in GPU_SUITES and not has_gpu():
        return "Skipped: it needs torch and a GPU."
    if name == "cpu" and importlib.util.find_spec("pytblis") is None:
        return "Skipped: it needs pytblis."
    if name == "networks" and arguments.networks is None:
        return "Skipped: give --networks."
    inputs = {
        "drawn": [arguments.seed],
        "gate": [arguments.seed],
        "pairwise": [arguments.out / "pairwise.png"],
        "networks": [arguments.networks],
    }
    return str(importlib.import_module(name).run_suite(*inputs.get(name, [])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    parser.add_argument("--networks", type=Path, help="folder of networks in cotengra's JSON form")
    parser.add_argument("--seed", type=int, help="repeats an earlier run's drawn pairs")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    with (arguments.out / "results.md").open("w") as results:
        for name in arguments.suites or SUITES:
            section = f"## {name}\n\n{run(name, arguments)}\n"
            print(section, flush=True)
            print(section, file=results, flush=True)


main()
