"""All gradients of a network, beside its value and beside the frameworks' own reverse mode.

    python bench/gradients.py gpu NETWORKS      three networks through torch, and under budgets
    python bench/gradients.py sliced NETWORK    one that is far too large for the GPU
    python bench/gradients.py jax               a lattice on the CPU, beside jnp.einsum

The peers follow einfold's path, and each result is checked.
"""

import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from measure import gpu_seconds, require_close, table, wall_seconds

import einfold

NAMES = ["lm_sentence_3_12d", "peps_cluster_r2_D10", "sycamore_n53_m10"]


def check(name: str, found: Sequence[Any], expected: Sequence[Any], tolerance: float) -> None:
    for x, y in zip(found, expected, strict=True):
        require_close(name, float((abs(x - y) ** 2).sum() / (abs(y) ** 2).sum()) ** 0.5, tolerance)


def report() -> dict[str, Any]:
    return einfold.last_report() or {}


def run_network(path: Path) -> tuple[list[Any], list[Any]]:
    import torch
    from networks import Network, equations, pair_by_pair

    network = Network(path)
    operands = network.random_operands()
    leaves = [x.clone().requires_grad_() for x in operands]
    plan = einfold.plan(*network.arguments(operands), search_seconds=1)
    steps = network.steps(plan.report["ssa_path"])
    program = equations(steps)
    kept = operands[0].itemsize * sum(network.volume(labels) for *_, labels in steps[:-1])
    cotangent = torch.randn_like(plan(*operands))

    def ours() -> Any:
        return torch.autograd.grad(plan(*leaves), leaves, cotangent)

    def theirs() -> Any:
        return torch.autograd.grad(pair_by_pair(torch.einsum, program, leaves), leaves, cotangent)

    def direct(plan: Any = plan) -> Any:
        return plan.value_and_grad(*operands, cotangent=cotangent.conj())[1]

    for work in 3 * [ours] + 3 * [direct]:  # so that each has its graph
        work()
    times = [gpu_seconds(work, 0.1) for work in (lambda: plan(*operands), direct, ours)]
    found, expected = ours(), [x.conj() for x in direct()]
    check(f"{path.stem} through torch", found, expected, 1e-4)
    flops = [report()["flops"] / plan.report["flops"]]
    check(f"torch's {path.stem}", found, theirs(), 1e-3)
    times.append(gpu_seconds(theirs, 0.1))

    tree, largest = {"path": plan.path}, plan.report["largest_intermediate"]
    for options in ({"device_memory": kept // 4}, {"max_intermediate": largest // 8}):
        tight = einfold.plan(*network.arguments(operands), optimize=tree, **options)
        check(f"{path.stem} with {options}", [x.conj() for x in direct(tight)], expected, 1e-3)
        alone = tight if "max_intermediate" in options else plan
        flops.append(report()["flops"] / alone.report["flops"])
    value, *others = times
    return (
        [path.stem, 1e3 * value, *(t / value for t in others), times[3] / times[2]],
        [path.stem, kept / 2**20, *flops],
    )


def run_gpu(folder: Path) -> str:
    times, flops = zip(*(run_network(folder / f"{name}.json") for name in NAMES), strict=True)
    ratios = ["value_and_grad", "through torch", "torch's own"]
    budgets = ["flops", "under a quarter", "sliced"]
    return "\n\n".join(
        [
            table(["network", "value, ms", *(f"{x} / value" for x in ratios), "speed-up"], times),
            table(["network", "MiB kept", *(f"{x} / value's" for x in budgets)], flops),
        ]
    )


def run_sliced(path: Path, fixed: int, **options: Any) -> str:
    """A network is linear in each operand, so each times its gradient must give the value."""
    from networks import Network
    from streaming import card_memory

    network = Network(path)
    operands = network.random_operands()
    plan = einfold.plan(*network.arguments(operands), **options)
    if fixed:
        labels = plan.report["sliced"][:fixed]
        operands = [
            x[tuple(slice(1 if label in labels else None) for label in term)]
            for x, term in zip(operands, network.inputs, strict=True)
        ]
        plan = einfold.plan(*network.arguments(operands), optimize=plan.path, **options)
    with card_memory():
        seconds, value = wall_seconds(lambda: plan(*operands).cpu())
        print(f"the value takes {seconds:.1f} s", flush=True)
        both, (again, gradients) = wall_seconds(lambda: plan.value_and_grad(*operands))
    products = [(x * g).sum().cpu() for x, g in zip(operands, gradients, strict=True)]
    check("the gradients", [again.cpu(), *products], [value] * (1 + len(operands)), 1e-3)
    row = [seconds, both, both / seconds, report()["flops"] / plan.report["flops"]]
    header = ["value, s", "with all gradients, s", "time / value's", "flops / value's"]
    more = {"recomputed steps": report()["recomputed_steps"], "loops": len(report()["loops"])}
    return table([*header, *more], [[*row, *more.values()]])


def run_jax(side: int = 7, bond: int = 4) -> str:
    import jax
    import opt_einsum

    import einfold.jax

    jax.config.update("jax_enable_x64", True)
    labels: dict[Any, str] = {}
    terms = [
        "".join(
            labels.setdefault(frozenset([(i, j), other]), opt_einsum.get_symbol(len(labels)))
            for other in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1))
            if 0 <= min(other) <= max(other) < side
        )
        for i, j in np.ndindex(side, side)
    ]
    subscripts, rng, rows = ",".join(terms) + "->", np.random.default_rng(), []
    for dtype in ("float32", "float64"):
        arrays = [rng.normal(size=(bond,) * len(term)).astype(dtype) / bond for term in terms]
        path = einfold.plan(subscripts, *arrays, devices="cpu").path
        operands = jax.device_put(arrays, jax.devices("cpu")[0])
        ours, theirs = (
            jax.jit(jax.grad(lambda x, f=einsum, path=path: f(subscripts, *x, optimize=path)))
            for einsum in (einfold.jax.einsum, jax.numpy.einsum)
        )
        check(dtype, ours(operands), theirs(operands), 1e-3 if dtype == "float32" else 1e-10)
        times: list[list[float]] = [[], []]
        for _ in range(5):
            for function, own in zip((ours, theirs), times, strict=True):
                run = lambda f=function, x=operands: jax.block_until_ready(f(x))  # noqa: E731
                own += [wall_seconds(run)[0] for _ in range(20)]
        mine, peers = (statistics.median(each) for each in times)
        rows.append([dtype, 1e3 * mine, 1e3 * peers, mine / peers])
    return table(["type", "einfold, ms", "jnp.einsum, ms", "time / jnp.einsum's"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["gpu", "sliced", "jax"])
    parser.add_argument("path", type=Path, nargs="?", help="in cotengra's JSON form")
    parser.add_argument("--device-memory", default="8GiB", help="for sliced, as are the next")
    parser.add_argument("--search-seconds", type=float, default=5)
    parser.add_argument("--fixed", type=int, default=0, help="sliced labels to fix, for less work")
    options = vars(parser.parse_args())
    suite, path = options.pop("suite"), options.pop("path")
    if suite == "jax":
        print(run_jax())
    elif path is None:
        parser.error(f"{suite} needs a path")
    else:
        print(run_gpu(path) if suite == "gpu" else run_sliced(path, **options))


if __name__ == "__main__":
    main()
