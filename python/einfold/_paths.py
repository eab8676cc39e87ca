"""Orders of contraction in other libraries' forms. None of them is imported to read one."""

import bisect
import dataclasses
import json
import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from einfold import _core
from einfold._adapters import FILE
from einfold._errors import shown
from einfold._options import merged, to_core
from einfold._structure import Packed, Structured, innermost

Path = list[tuple[int, ...]]

# cuQuantum's OptimizerOptions: those that are options here too, and those that tune its own search.
_SEARCH_OPTIONS = {"samples": "search_trials", "threads": "threads", "seed": "seed"}
_FOREIGN_TUNING = ("partition", "reconfiguration", "cost_function", "smart", "gpu_arch")
_SLICER_TUNING = ("disable_slicing", "memory_model", "memory_factor", "slice_factor")

# The field in which an einfold.Optimizer hands over its options.
OWN_OPTIONS = "einfold options"


def linear_path(ssa_path: Sequence[Sequence[int]]) -> Path:
    """From pairs of tensor numbers to pairs of positions in the list of the tensors left."""
    live = list(range(len(ssa_path) + 1))
    path: Path = []
    for pair in ssa_path:
        first, second = sorted(bisect.bisect_left(live, number) for number in pair)
        live.append(live[-1] + 1)
        del live[second], live[first]
        path.append((first, second))
    return path or [(0,)]


def is_shape(argument: Any) -> bool:
    return isinstance(argument, tuple | list) and all(hasattr(n, "__index__") for n in argument)


def extents_of(shape: Sequence[Any]) -> list[int]:
    extents = [operator.index(n) for n in shape]
    if any(abs(n) >= 2**63 for n in extents):
        raise ValueError(f"the shape {tuple(extents)} has an extent that exceeds 64 bits.")
    return extents


def described(shape: Sequence[Any], dtype: str) -> tuple[list[int], str]:
    """What the core takes for an operand that has only a shape."""
    return extents_of(shape), dtype


def is_described(operand: Any) -> bool:
    """Whether it is a shape, perhaps with a symmetry."""
    return innermost(operand) is None if isinstance(operand, Structured) else is_shape(operand)


def described_operand(operand: Any, dtype: str) -> object:
    """What the core takes for such an operand."""
    if not isinstance(operand, Structured):
        return described(operand, dtype)
    data = operand.shape if operand.data is None else operand.data
    if isinstance(operand, Packed):
        data = _core.packed_shape(operand.shape, operand._text())
    return operand._export(described_operand(data, dtype))


def shape_of(array: Any) -> tuple[int, ...]:
    if isinstance(array, str | os.PathLike):
        return _core.Operands([FILE.export(array)]).describe()[0][0]
    return tuple(array.shape if hasattr(array, "shape") else np.shape(array))


def fields_of(options: Any) -> dict[str, Any]:
    """What is set in a dict, or in one of cuQuantum's classes of options."""
    if not isinstance(options, Mapping):
        options = {
            field.name: getattr(options, field.name) for field in dataclasses.fields(options)
        }
    return {name: value for name, value in options.items() if value is not None}


def _steps(path: Iterable[Any]) -> list[list[int]]:
    steps = []
    for number, step in enumerate(path):
        try:
            steps.append([operator.index(position) for position in step])
        except TypeError:
            raise TypeError(
                f"step {number} of the path is {shown(step)}, but must be positions such as (0, 1)."
            ) from None
        if any(abs(position) >= 2**62 for position in steps[-1]):
            raise ValueError(f"step {number} of the path is {shown(step)}, which is out of range.")
    return steps


def _spelled_out(subscripts: _core.Subscripts, shapes: Iterable[Sequence[int]]) -> dict[str, Any]:
    """The network's inputs, output and size_dict, with no ellipsis or broadcast left."""
    options = _core.Options()
    options.set("search-trials", b"0")
    operands = _core.Operands([described(shape, "float64") for shape in shapes])
    return dict(json.loads(_core.plan(subscripts, operands, options, None).json()))


def _follow_tree(subscripts: _core.Subscripts, tree: Any, shapes: Iterable[Sequence[int]]) -> None:
    """A tree of cotengra's. Its labels need not be ours, so they are matched by their places."""
    subscripts.path = _steps(tree.get_path())
    if not tree.sliced_inds:
        return
    inputs = _spelled_out(subscripts, shapes)["inputs"]
    if [len(term) for term in inputs] != [len(term) for term in tree.inputs]:
        raise ValueError("the tree is for operands with other numbers of dimensions.")
    sliced = []
    for label, info in tree.sliced_inds.items():
        if info.project is not None:
            raise ValueError(f"the tree projects {label!r}. Index the operands instead.")
        places = zip(tree.inputs, inputs, strict=True)
        ours = next(own[list(term).index(label)] for term, own in places if label in term)
        if tree.size_dict[label] > 1:
            sliced.append(ours)
    subscripts.sliced = sliced


def _ask(subscripts: _core.Subscripts, optimizer: Any, shapes: Sequence[Sequence[int]]) -> None:
    network = _spelled_out(subscripts, shapes)
    # opt_einsum's optimizers want labels of one character.
    letters = {name: chr(0x10000 + i) for i, name in enumerate(network["size_dict"])}
    inputs = [tuple(letters[name] for name in term) for term in network["inputs"]]
    output = tuple(letters[name] for name in network["output"])
    sizes = {letters[name]: extent for name, extent in network["size_dict"].items()}
    if hasattr(optimizer, "search"):
        _follow_tree(subscripts, optimizer.search(inputs, output, sizes), shapes)
    else:
        subscripts.path = _steps(optimizer(list(map(set, inputs)), set(output), sizes))


def _sliced_label(entry: Any) -> str:
    label, extent = entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, 1)
    if extent != 1:
        raise ValueError(f"the slices of {label!r} have extent {extent}, but must have extent 1.")
    return str(label)


def _slice_at_least(
    count: int, subscripts: _core.Subscripts, shapes: Iterable[Sequence[int]], own: dict[str, Any]
) -> None:
    """Finds a path, and halves its largest intermediate until it has that many slices."""
    operands = _core.Operands([described(shape, "float64") for shape in shapes])
    limit = None
    while True:
        options = to_core(merged(own | {"max_intermediate": limit}))
        report = json.loads(_core.plan(subscripts, operands, options, None).report().json())
        subscripts.path = _steps(linear_path(report["ssa_path"]))
        limit = min(report["largest_intermediate"], limit or math.inf) // 2
        if report["slices"] >= count or limit < 1:
            subscripts.sliced = report["sliced"]
            return


def _is_options(value: Any) -> bool:
    return isinstance(value, Mapping) or dataclasses.is_dataclass(value)


def _follow_fields(
    subscripts: _core.Subscripts, fields: dict[str, Any], shapes: Iterable[Sequence[int]]
) -> dict[str, Any]:
    """In cuQuantum, `path` and `slicing` may each be the options of the search for it."""
    path, slicing = fields.pop("path", ()), fields.pop("slicing", ())
    subscripts.path = [] if _is_options(path) else _steps(path)
    subscripts.sliced = [] if _is_options(slicing) else list(map(_sliced_label, slicing))
    slicer = fields_of(slicing) if _is_options(slicing) else {}
    for name in slicer.keys() - {"min_slices", *_SLICER_TUNING}:
        raise ValueError(f"slicing has no {name!r}. Give labels or min_slices.")
    own = dict(fields.pop(OWN_OPTIONS, {}))
    for name in fields.keys() - {*_SEARCH_OPTIONS, *_FOREIGN_TUNING}:
        raise ValueError(f"optimize has no {name!r}. Use path, slicing, samples or seed.")
    own |= {option: fields[name] for name, option in _SEARCH_OPTIONS.items() if name in fields}
    if slicer.get("min_slices", 1) > 1:
        _slice_at_least(slicer["min_slices"], subscripts, shapes, own)
    return own


def follow(
    subscripts: _core.Subscripts, optimize: Any, shapes: Iterable[Sequence[int]]
) -> dict[str, Any]:
    """Put any path and slices of `optimize` into the subscripts. Returns the options it sets."""
    if optimize is None or isinstance(optimize, bool | str):
        return {}
    if hasattr(optimize, "_as_optimize"):
        optimize = optimize._as_optimize()
    if isinstance(optimize, Mapping) or hasattr(optimize, "slicing"):
        return _follow_fields(subscripts, fields_of(optimize), shapes)
    if hasattr(optimize, "get_path") and hasattr(optimize, "sliced_inds"):
        _follow_tree(subscripts, optimize, shapes)
    elif callable(optimize):
        _ask(subscripts, optimize, list(shapes))
    elif isinstance(steps := getattr(optimize, "path", optimize), Iterable):
        steps = list(steps)
        named = bool(steps) and isinstance(steps[0], str)
        if not named or steps[0] == "einsum_path":  # else a strategy with a memory limit
            subscripts.path = _steps(steps[named:])
    else:
        raise TypeError(
            f"optimize is {shown(optimize)}, but must be True or a path such as [(0, 1), (0, 1)]."
        )
    return {}


def cotengra_tree(network: Mapping[str, Any]) -> Any:
    """From a saved plan's contents."""
    import cotengra

    inputs = [tuple(term) for term in network["inputs"]]
    path = linear_path(network["ssa_path"]) if len(inputs) > 1 else []
    tree = cotengra.ContractionTree.from_path(
        inputs, tuple(network["output"]), network["size_dict"], path=path
    )
    for label in network["sliced"]:
        tree.remove_ind_(label)
    return tree
