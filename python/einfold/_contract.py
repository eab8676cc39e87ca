"""einsum and plan under the names and keywords of opt_einsum and cuQuantum."""

import contextlib
import dataclasses
import functools
import math
import numbers
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, cast

from einfold import _core
from einfold._adapters import ADAPTER_OF_TYPE
from einfold._conjugated import conjugated
from einfold._dynamo import compiled_contraction, is_compiling
from einfold._einsum import Plan, einsum
from einfold._errors import shown
from einfold._options import merged, to_core
from einfold._paths import (
    OWN_OPTIONS,
    Path,
    cotengra_tree,
    described,
    fields_of,
    follow,
    linear_path,
    shape_of,
)
from einfold._report import last_report
from einfold._subscripts import split_arguments

# cuQuantum's NetworkOptions that only concern its own resources.
_FOREIGN_RESOURCES = ("blocking", "logger", "handle", "allocator")


@dataclasses.dataclass(frozen=True)
class PathInfo:
    """A path with its slices and cost. Pass it as `optimize` to follow both."""

    path: Path
    slices: tuple[tuple[str, int], ...]  # each sliced label with 1, as in cuQuantum
    num_slices: int
    opt_cost: float  # flops
    largest_intermediate: int  # elements, in one slice

    def _as_optimize(self) -> dict[str, Any]:
        return {"path": self.path, "slicing": self.slices}


def _info_of(report: Mapping[str, Any]) -> PathInfo:
    return PathInfo(
        linear_path(report["ssa_path"]),
        tuple((label, 1) for label in report["sliced"]),
        report["slices"],
        report["flops"],
        report["largest_intermediate"],
    )


def _element_limit(limit: Any, subscripts: _core.Subscripts, shapes: Iterable[Any]) -> Any:
    """opt_einsum's memory_limit, which the result is exempt from."""
    if limit is None or limit == -1:
        return None
    shapes = list(shapes)
    if limit == "max_input":
        limit = max(map(math.prod, shapes))
    if isinstance(limit, str) or not limit >= 0:
        raise ValueError(
            f"memory_limit is {shown(limit)}, but must be elements, 'max_input' or None."
        )
    operands = _core.Operands([described(shape, "float64") for shape in shapes])
    shape, _ = _core.describe_result(subscripts, operands, _core.Options())
    return None if limit == math.inf else max(limit, math.prod(shape), 1)


def _network_options(options: Any, execution: Any) -> dict[str, Any]:
    fields = {} if options is None else fields_of(options)
    if execution is not None:  # an ExecutionCUDA, its fields, or its name
        fields |= {"device_id": 0} | ({} if execution == "cuda" else fields_of(execution))
        fields.pop("name", None)
    ours = {"device_memory": fields.pop("memory_limit", None)}
    if "device_id" in fields:
        ours["devices"] = f"cuda:{fields.pop('device_id')}"
    for name in fields:
        if name not in _FOREIGN_RESOURCES:
            raise ValueError(
                f"options has no {name!r}. Use device_id or memory_limit there, "
                "or einfold's own options, such as precision, as keywords."
            )
    return ours


def _conjugated(arguments: Sequence[Any], qualifiers: Any) -> list[Any]:
    result = list(arguments)
    textual = isinstance(result[0], str | bytes)
    places = range(1, len(result)) if textual else range(0, len(result) - 1, 2)
    if len(qualifiers) != len(places):
        raise ValueError(f"there are {len(qualifiers)} qualifiers for {len(places)} operands.")
    for place, qualifier in zip(places, qualifiers, strict=True):
        if qualifier["is_conjugate"]:
            result[place] = conjugated(result[place])
    return result


def _made_current(stream: Any, arguments: Sequence[Any]) -> Any:
    """A context in which the operands' library works in that stream. Host arrays need none."""
    if hasattr(stream, "__enter__"):
        return stream
    handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
    if not isinstance(handle, numbers.Integral):
        raise TypeError(f"stream is {shown(stream)}, but must be a stream or its address.")
    for operand in split_arguments(arguments)[1]:
        adapter = ADAPTER_OF_TYPE[type(operand)]
        if (gpu := adapter.gpu(operand)) is not None:
            return adapter.in_stream(int(handle), gpu)
    return contextlib.nullcontext()


def contract(
    *arguments: Any,
    memory_limit: Any = None,
    use_blas: bool = True,
    backend: str = "auto",
    options: Any = None,
    qualifiers: Any = None,
    stream: Any = None,
    return_info: bool = False,
    **keywords: Any,
) -> Any:
    """einsum, with the further keywords of opt_einsum's and cuQuantum's `contract`.

    `memory_limit` bounds the elements of intermediates, by slicing. `options` may have `device_id`
    and `memory_limit`, which is in bytes there. `use_blas` and `backend` change nothing. With
    `return_info`, the result comes as `(result, (path, info))`.
    """
    if is_compiling():
        own = {"memory_limit": memory_limit, "options": options, "qualifiers": qualifiers}
        own = {**own, "stream": stream, "return_info": return_info}
        return compiled_contraction(
            contract, arguments, keywords.pop("out", None), {**own, **keywords}
        )
    ours = _network_options(options, keywords.pop("execution", None))
    if keywords.get("optimize") is False:
        del keywords["optimize"]  # which limits the labels in NumPy, but not in opt_einsum
    if memory_limit is not None:
        subscripts, operands = split_arguments(arguments)
        ours["max_intermediate"] = _element_limit(memory_limit, subscripts, map(shape_of, operands))
    with contextlib.nullcontext() if stream is None else _made_current(stream, arguments):
        given = arguments if qualifiers is None else _conjugated(arguments, qualifiers)
        result = einsum(*given, **(ours | keywords))
    if not return_info:
        return result
    info = _info_of(last_report() or {})
    return result, (info.path, info)


def contract_path(
    *arguments: Any,
    optimize: Any = True,
    shapes: bool = False,
    memory_limit: Any = None,
    use_blas: bool = True,
    options: Any = None,
    qualifiers: Any = None,
    **keywords: Any,
) -> tuple[Path, PathInfo]:
    """Find a path without contracting. The keywords are `contract`'s.

    With `shapes`, the operands are shapes. With no budget, the path minimises flops. A limit on
    memory is kept by `info.slices`, so pass `info`, and not the bare path, as `optimize`.
    """
    subscripts, operands = split_arguments(arguments)
    sizes = [tuple(operand) if shapes else shape_of(operand) for operand in operands]
    ours = _network_options(options, keywords.pop("execution", None)) | follow(
        subscripts, optimize, sizes
    )
    ours["max_intermediate"] = _element_limit(memory_limit, subscripts, sizes)
    dtypes = [getattr(operand, "dtype", None) for operand in operands]
    info = _info_of(Plan(subscripts, sizes, merged(ours | keywords), dtypes).report)
    return info.path, info


class Optimizer:
    """einfold's path search, for the `optimize` of opt_einsum, quimb and cotengra.

    The keywords are options, such as `search_seconds`, `seed` and `max_intermediate`. Slices only
    reach callers that take a cotengra tree, as quimb does.
    """

    def __new__(cls, **options: Any) -> "Optimizer":
        kind: Any = cls
        return cast(Optimizer, super().__new__(_accepted_by_opt_einsum(kind)))

    def __init__(self, **options: Any) -> None:
        to_core(merged(options))  # a bad option fails here
        self._options = options

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Optimizer, **self._options), ()

    def _as_optimize(self) -> dict[str, Any]:
        return {OWN_OPTIONS: self._options}

    def _plan(
        self, inputs: Sequence[Collection[Any]], output: Collection[Any], sizes: Mapping[Any, int]
    ) -> tuple[Plan, list[Hashable]]:
        numbers = {label: number for number, label in enumerate(sizes)}
        labels = list(numbers)
        # The order of a set differs from run to run, and a seed's tree must not.
        *terms, result = (
            (sorted if isinstance(term, set | frozenset) else list)(numbers[x] for x in term)
            for term in (*inputs, output)
        )
        shapes = [[sizes[labels[number]] for number in term] for term in terms]
        return Plan(_core.Subscripts(terms, result), shapes, merged(self._options)), labels

    def __call__(
        self,
        inputs: Sequence[Collection[Any]],
        output: Collection[Any],
        size_dict: Mapping[Any, int],
        memory_limit: int | None = None,
    ) -> Path:
        """The path, in NumPy's form."""
        plan, _ = self._plan(inputs, output, size_dict)
        if memory_limit is not None:
            report = plan.report
            allowed = max(memory_limit, math.prod(size_dict[label] for label in output))
            if report["sliced"] or report["largest_intermediate"] > allowed:
                raise ValueError(
                    f"the path has an intermediate of over {memory_limit} elements, and a path "
                    "cannot hold slices. Use einfold.contract with this memory_limit."
                )
        return plan.path

    def search(
        self,
        inputs: Sequence[Collection[Any]],
        output: Collection[Any],
        size_dict: Mapping[Any, int],
    ) -> Any:
        """The tree with its slices, as a cotengra.ContractionTree."""
        plan, labels = self._plan(inputs, output, size_dict)
        report = plan.report
        sliced = [labels[int(number)] for number in report["sliced"]]
        network = {"inputs": inputs, "output": output, "size_dict": dict(size_dict)}
        return cotengra_tree(network | {"ssa_path": report["ssa_path"], "sliced": sliced})


@functools.cache
def _accepted_by_opt_einsum(kind: type) -> Any:
    """opt_einsum only takes subclasses of its own class, and einfold does not depend on it."""
    try:
        from opt_einsum.paths import PathOptimizer
    except ImportError:
        return kind
    return (
        kind if issubclass(kind, PathOptimizer) else type(kind.__name__, (kind, PathOptimizer), {})
    )
