"""The 48 contractions of TCCG (Springer and Bientinesi) on the GPU, beside torch and the floor."""

import argparse
import csv
import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from measure import copy_rate, geometric_mean, gpu_seconds, product_rate, require_close, table

import einfold

TOLERANCES = {"float32": 1e-5, "float64": 1e-13}


@dataclass
class Case:
    name: str
    family: str
    subscripts: str
    extents: dict[str, int]

    def shapes(self) -> list[list[int]]:
        terms = self.subscripts.replace("->", ",").split(",")
        return [[self.extents[label] for label in term] for term in terms]

    def floor(self, item_bytes: int, flops_rate: float, bytes_rate: float) -> float:
        moved = item_bytes * sum(math.prod(shape) for shape in self.shapes())
        return max(2 * math.prod(self.extents.values()) / flops_rate, moved / bytes_rate)


def read_cases(ragged_seed: int | None = None) -> list[Case]:
    generator = random.Random(ragged_seed)
    cases = []
    with (Path(__file__).parent / "tccg.csv").open() as file:
        for row in csv.DictReader(file):
            extents = {item[0]: int(item[2:]) for item in row["extents"].split()}
            if ragged_seed is not None:
                extents = {label: n - generator.randint(0, 3) for label, n in extents.items()}
            cases.append(Case(row["name"], row["family"], row["subscripts"], extents))
    return cases


def time_case(case: Case, dtype_name: str) -> tuple[float, float]:
    """The seconds of einfold and of torch, each with a result in C order."""
    dtype = getattr(torch, dtype_name)
    a, b, out = (torch.randn(shape, dtype=dtype, device="cuda") for shape in case.shapes())
    plan = einfold.plan(case.subscripts, a, b)
    ours = gpu_seconds(lambda: plan(a, b, out=out))
    theirs = gpu_seconds(lambda: torch.einsum(case.subscripts, a, b).contiguous())
    expected = torch.einsum(case.subscripts, a.double(), b.double())
    error = float((out - expected).abs().max() / expected.abs().max())
    require_close(case.name, error, TOLERANCES[dtype_name])
    return ours, theirs


def run_suite(dtype_name: str, ragged_seed: int | None) -> list[tuple[Any, ...]]:
    dtype = getattr(torch, dtype_name)
    rates = product_rate(dtype), copy_rate()
    rows = []
    for case in read_cases(ragged_seed):
        floor = case.floor(dtype.itemsize, *rates)
        ours, theirs = time_case(case, dtype_name)
        rows.append((case.name, case.family, 1e3 * floor, ours / floor, theirs / floor))
    return rows


def summary(name: str, rows: list[tuple[Any, ...]], column: int) -> list[Any]:
    families = dict.fromkeys(row[1] for row in rows)
    means = [geometric_mean(row[column] for row in rows if row[1] == f) for f in families]
    ratios = [row[column] for row in rows]
    return [name, geometric_mean(ratios), *means, max(ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", action="store_true", help="also print each case")
    parser.add_argument("--seed", type=int, default=0, help="for the lowered extents")
    arguments = parser.parse_args()
    summaries = []
    for dtype_name, seed in (("float64", None), ("float32", None), ("float64", arguments.seed)):
        title = dtype_name if seed is None else f"{dtype_name}, extents lowered by 0 to 3"
        rows = run_suite(dtype_name, seed)
        if arguments.cases:
            print(title, table(["case", "family", "floor, ms", "einfold", "torch"], rows), sep="\n")
        summaries += [summary(f"{title}: einfold", rows, 3), summary(f"{title}: torch", rows, 4)]
    print(f"Time over floor on {torch.cuda.get_device_name()}: geometric means, and the worst case")
    print(table(["", "all", "ttm", "ao2mo", "ccsd", "ccsd_t", "worst"], summaries))


if __name__ == "__main__":
    main()
