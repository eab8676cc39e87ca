"""The 48 contractions of TCCG (Springer and Bientinesi) on the GPU, beside torch and the floor."""

import math
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from measure import copy_rate, geometric_mean, gpu_seconds, product_rate, require_close, table
from nvidia_peers import HAS_CUTENSOR, cutensor_seconds
from tccg import read_tccg

import einfold

TOLERANCES = {"float32": 1e-5, "float64": 1e-13, "complex64": 1e-5, "complex128": 1e-13}
TOLERANCES["bfloat16"] = 4e-3  # one rounding loses up to 2^-8
CONTENDERS = ("einfold", "torch", *(["cuTENSOR"] if HAS_CUTENSOR else []))
COLUMNS = ("case", "family", "floor, ms", *CONTENDERS)


@dataclass
class Case:
    name: str
    family: str
    subscripts: str
    extents: dict[str, int]

    def shapes(self) -> list[list[int]]:
        terms = self.subscripts.replace("->", ",").split(",")
        return [[self.extents[label] for label in term] for term in terms]

    def floor(self, dtype: torch.dtype, flops_rate: float, bytes_rate: float) -> float:
        moved = dtype.itemsize * sum(math.prod(shape) for shape in self.shapes())
        flops = (8 if dtype.is_complex else 2) * math.prod(self.extents.values())
        return max(flops / flops_rate, moved / bytes_rate)


def read_cases(ragged_seed: int | None = None) -> list[Case]:
    generator = random.Random(ragged_seed)
    cases = []
    for name, family, subscripts, extents in read_tccg():
        if ragged_seed is not None:
            extents = {label: n - generator.randint(0, 3) for label, n in extents.items()}
        cases.append(Case(name, family, subscripts, extents))
    return cases


def time_case(case: Case, dtype_name: str) -> list[float]:
    """The seconds of each contender, with a result in C order."""
    dtype = getattr(torch, dtype_name)
    a, b, out = (torch.randn(shape, dtype=dtype, device="cuda") for shape in case.shapes())
    wide = torch.promote_types(dtype, torch.float64)
    expected = torch.einsum(case.subscripts, a.to(wide), b.to(wide))

    def error() -> float:
        return float((out - expected).abs().max() / expected.abs().max())

    plan = einfold.plan(case.subscripts, a, b)
    times = [gpu_seconds(lambda: plan(a, b, out=out))]
    require_close(case.name, error(), TOLERANCES[dtype_name])
    times.append(gpu_seconds(lambda: torch.einsum(case.subscripts, a, b).contiguous()))
    if HAS_CUTENSOR:
        times.append(cutensor_seconds(case.subscripts, a, b, out.zero_()))
        # Loose enough for any order of sums: it only shows that the peer did the same job.
        require_close(f"cuTENSOR's {case.name}", error(), 100 * TOLERANCES[dtype_name])
    return times


def time_cases(dtype_name: str, cases: list[Case]) -> list[tuple[Any, ...]]:
    dtype = getattr(torch, dtype_name)
    rates = product_rate(dtype), copy_rate()
    rows = []
    for case in cases:
        floor = case.floor(dtype, *rates)
        ratios = [seconds / floor for seconds in time_case(case, dtype_name)]
        rows.append((case.name, case.family, 1e3 * floor, *ratios))
    return rows


def summary(name: str, rows: list[tuple[Any, ...]], column: int) -> list[Any]:
    families = dict.fromkeys(row[1] for row in rows)
    means = [geometric_mean(row[column] for row in rows if row[1] == f) for f in families]
    ratios = [row[column] for row in rows]
    return [name, geometric_mean(ratios), *means, max(ratios)]


def plot(results: dict[str, list[tuple[Any, ...]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.2 * len(results)), layout="constrained")
    for axes, (title, rows) in zip(figure.subplots(len(results)), results.items(), strict=True):
        families = [row[1] for row in rows]
        starts = [families.index(family) for family in dict.fromkeys(families)]
        axes.plot([row[4] for row in rows], "o", color="0.6", markersize=4, label="torch")
        axes.plot([row[3] for row in rows], "o", color="C0", markersize=4, label="einfold")
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(title=title, ylabel="time / floor", yscale="log")
        axes.set_yticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
        axes.set_xticks([start - 0.5 for start in starts], dict.fromkeys(families), ha="left")
        axes.minorticks_off()
        axes.grid(axis="x")
    figure.axes[0].legend(loc="upper center", ncols=2)
    figure.savefig(path, dpi=90)


def run_suite(plot_path: Path) -> str:
    results = {
        "float64": time_cases("float64", read_cases()),
        "float32": time_cases("float32", read_cases()),
        "float64, extents lowered by 0 to 3": time_cases(
            "float64", read_cases(random.randrange(2**32))
        ),
    }
    plot(results, plot_path)
    means = [
        summary(f"{title}: {name}", rows, column)
        for title, rows in results.items()
        for column, name in enumerate(CONTENDERS, 3)
    ]
    parts = [
        f"Time over floor on {torch.cuda.get_device_name()}: geometric means, and the worst case.",
        table(["", "all", "ttm", "ao2mo", "ccsd", "ccsd_t", "worst"], means),
    ]
    for title, rows in results.items():
        parts += [title, table(COLUMNS, rows)]
    return "\n\n".join(parts)
