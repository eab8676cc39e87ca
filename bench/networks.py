"""Tensor networks in complex64 on the GPU: a prepared plan beside its peers.

torch follows the same path, and cuTensorNet finds its own.
"""

import json
import math
import string
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from measure import copy_rate, geometric_mean, gpu_seconds, product_rate, require_close, table
from nvidia_peers import HAS_CUTENSORNET, cutensornet_run

import einfold

NARROW_NAMES = """ccsd_t1x4 lm_sentence_3_12d mps_mpo_L100 peps_cluster_r2_D10 str_nw_mera_open_26
sycamore_n53_m10 uai_dbn_13""".split()  # noqa: SIM905

# Along most paths the last two have tensors with more dimensions than torch takes.
NAMES = [*NARROW_NAMES, "indset_reg3_220", "qft_27"]

Step = tuple[int, int, list[str], list[str], list[str]]


class Network:
    def __init__(self, path: Path) -> None:
        document = json.loads(path.read_text())
        self.inputs: list[list[str]] = document["inputs"]
        self.output: list[str] = document["output"]
        self.extents: dict[str, int] = document["size_dict"]

    def volume(self, labels: Any) -> int:
        return math.prod(self.extents[label] for label in labels)

    def random_operands(self) -> list[Any]:
        """Entries of random phase, scaled so that every partial result stays near 1."""
        holders = Counter(label for term in self.inputs for label in set(term))
        operands = []
        for term in self.inputs:
            summed = set(term) - set(self.output)
            scale = math.prod(self.extents[label] ** (-0.5 / holders[label]) for label in summed)
            phases = 2 * math.pi * torch.rand([self.extents[label] for label in term])
            operands.append(torch.polar(torch.full_like(phases, scale), phases).cuda())
        return operands

    def arguments(self, operands: list[Any]) -> list[Any]:
        return [*(x for pair in zip(operands, self.inputs, strict=True) for x in pair), self.output]

    def steps(self, ssa_path: list[list[int]]) -> list[Step]:
        terms = list(self.inputs)
        holders = Counter(label for term in [*terms, self.output] for label in set(term))
        steps = []
        for left, right in ssa_path:
            holders.subtract([*set(terms[left]), *set(terms[right])])
            kept = [label for label in dict.fromkeys(terms[left] + terms[right]) if holders[label]]
            holders.update(kept)
            terms.append(self.output if len(steps) + 1 == len(ssa_path) else kept)
            steps.append((left, right, terms[left], terms[right], terms[-1]))
        return steps

    def floor(self, steps: list[Step], flops_rate: float, bytes_rate: float) -> float:
        return sum(
            max(
                8 * self.volume({*a, *b}) / flops_rate,
                8 * sum(map(self.volume, (a, b, c))) / bytes_rate,
            )
            for _, _, a, b, c in steps
        )


def equations(steps: list[Step]) -> list[tuple[int, int, str]]:
    result = []
    for left, right, *terms in steps:
        letters = dict(zip(dict.fromkeys(terms[0] + terms[1]), string.ascii_letters, strict=False))
        a, b, c = ("".join(letters[label] for label in term) for term in terms)
        result.append((left, right, f"{a},{b}->{c}"))
    return result


def pair_by_pair(einsum: Any, program: list[tuple[int, int, str]], operands: list[Any]) -> Any:
    tensors = list(operands)
    for left, right, equation in program:
        tensors.append(einsum(equation, tensors[left], tensors[right]))
        tensors[left] = tensors[right] = None
    return tensors[-1]


def reference(program: list[tuple[int, int, str]], operands: list[Any]) -> Any:
    """In double precision. CuPy takes the tensors that have too many dimensions for torch."""
    wide = [operand.to(torch.complex128) for operand in operands]
    try:
        return pair_by_pair(torch.einsum, program, wide)
    except RuntimeError:
        import cupy

        return torch.from_dlpack(
            pair_by_pair(cupy.einsum, program, list(map(cupy.from_dlpack, wide)))
        )


def run_network(path: Path, rates: tuple[float, float], **options: Any) -> list[Any]:
    network = Network(path)
    operands = network.random_operands()
    plan = einfold.plan(*network.arguments(operands), **options)
    steps = network.steps(plan.report["ssa_path"])
    program = equations(steps)
    ours = gpu_seconds(lambda: plan(*operands))
    expected = reference(program, operands)

    def check(name: str, result: Any) -> None:
        error = (result.flatten() - expected.flatten()).norm() / expected.flatten().norm()
        require_close(name, float(error), 1e-3)

    check(path.stem, plan(*operands))
    row = [path.stem, 1e3 * network.floor(steps, *rates), 1e3 * ours]
    try:
        theirs = gpu_seconds(lambda: pair_by_pair(torch.einsum, program, operands))
        row += [1e3 * theirs, theirs / ours]
    except RuntimeError:
        row += ["fails", ""]
    if HAS_CUTENSORNET and path.stem in NARROW_NAMES:
        theirs, result = cutensornet_run(network.arguments(operands))
        check(f"cuTensorNet's {path.stem}", result)
        row += [1e3 * theirs, theirs / ours]
    return row


def run_suite(folder: Path) -> str:
    rates = product_rate(torch.complex64), copy_rate()
    rows = [run_network(folder / f"{name}.json", rates, search_seconds=1) for name in NAMES]
    header = ["network", "floor, ms", "einfold, ms"]
    means: list[Any] = [f"geometric mean of the first {len(NARROW_NAMES)}", "", ""]
    for peer in ("torch", *(["cuTensorNet"] if HAS_CUTENSORNET else [])):
        header += [f"{peer}, ms", "speed-up"]
        means += ["", geometric_mean(row[len(header) - 1] for row in rows[: len(NARROW_NAMES)])]
    return table(header, [*rows, means])
