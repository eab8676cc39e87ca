"""What the functions of einfold.linalg share: operands in, results out, and dry runs."""

import functools
import json
import math
import random
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from einfold import _core
from einfold._adapters import FILE, exported
from einfold._call_arrays import CallArrays, export_out
from einfold._collective import collectively, comm_of
from einfold._dynamo import fits_graph, in_graph, is_compiling, uncompiled
from einfold._errors import TracedError, shown
from einfold._like_numpy import in_subclass, reflectors
from einfold._options import dtype_name, may_overwrite, merged, to_core
from einfold._overrides import TRACING, override_of
from einfold._paths import described_operand, extents_of, is_described
from einfold._repeat import Repeat, signature
from einfold._report import latest

# By the numbers of einfold_linalg_operation.
_OPERATIONS = (
    *("eigh", "eigvalsh", "svd", "svdvals", "qr", "qr_r"),
    *("cholesky", "solve", "lstsq", "inv", "pinv"),
    *("solve_positive", "solve_triangular", "det", "slogdet", "eigh_apply"),
)
_MOST_REPEATED = 256
_OF_ANY_SHAPE = ("svd", "svdvals", "qr", "lstsq", "pinv")
_GENERAL, _POSITIVE = ("gen", "general"), ("pos", "positive definite")
_TRANSPOSES = (0, 1, 2, "N", "T", "C")


class DryRun:
    """What a factorization would cost. `print` shows it. Make one with `einfold.linalg.dry_run`."""

    def __init__(self, report: _core.Report) -> None:
        self._report = report

    @property
    def report(self) -> dict[str, Any]:
        """The planned figures, with the keys of `einfold.last_report()`."""
        return dict(json.loads(self._report.json()))

    def __str__(self) -> str:
        return self._report.text().decode(errors="replace").rstrip()


def _single(name: str, value: Any) -> Any:
    if getattr(value, "ndim", 0) > 0 and math.prod(value.shape) != 1:
        raise ValueError(f"{name} is {shown(value)}, but must be a single value.")
    return value


def _by_triangle(uplo: Any) -> bool:
    if not isinstance(uplo, str) or uplo.upper() not in ("L", "U"):
        raise ValueError(f"UPLO is {shown(uplo)}, but must be 'L' or 'U'.")
    return uplo.upper() == "U"


def _problem(name: str, keywords: dict[str, Any]) -> _core.Problem:
    """Takes the function's own arguments out of `keywords`, which leaves the options."""

    def take(keyword: str, default: Any) -> Any:
        return _single(keyword, keywords.pop(keyword, default))

    on_failure = take("on_failure", "raise")
    if on_failure not in ("raise", "nan"):
        raise ValueError(f"on_failure is {shown(on_failure)}, but must be 'raise' or 'nan'.")
    fields: dict[str, Any] = {"with_status": on_failure == "nan"}
    has_range = name in ("eigh", "eigvalsh", "svd", "svdvals")
    if has_range and (subset := keywords.pop("subset_by_index", None)) is not None:
        if not hasattr(subset, "__len__") or len(subset) != 2:
            raise ValueError(f"subset_by_index is {shown(subset)}, but must be (first, last).")
        fields["subset"] = tuple(extents_of(subset))
    if name in ("eigh", "eigvalsh"):
        fields["upper"] = _by_triangle(keywords.pop("UPLO", "L"))
    elif name == "eigh_apply":
        fields["upper"] = _by_triangle(keywords.pop("UPLO", "L"))
        fields["function"] = keywords.pop("f", None)
    elif name == "solve":
        kind, lower = keywords.pop("assume_a", None), take("lower", False)
        if not isinstance(kind, str | None) or kind not in (None, *_GENERAL, *_POSITIVE):
            raise ValueError(
                f"assume_a is {shown(kind)}, but must be 'gen' or 'pos'. For a triangular matrix, "
                "use solve_triangular."
            )
        if kind in _POSITIVE:
            name, fields["upper"] = "solve_positive", not lower
    elif name == "solve_triangular":
        if (trans := take("trans", 0)) not in _TRANSPOSES:
            raise ValueError(f"trans is {shown(trans)}, but must be 0, 1, 2, 'N', 'T' or 'C'.")
        fields["transpose"] = _TRANSPOSES.index(trans) % 3
        fields["upper"] = not take("lower", False)
        fields["unit_diagonal"] = bool(take("unit_diagonal", False))
    elif name == "cholesky":
        fields["upper"] = bool(take("upper", False))
    elif name == "svd":
        full = bool(take("full_matrices", True))
        name = "svd" if take("compute_uv", True) else "svdvals"
        fields["full"] = full and name == "svd" and "subset" not in fields
    elif name == "qr":
        mode = take("mode", "reduced")
        if mode not in ("reduced", "complete", "r"):
            raise ValueError(f"mode is {shown(mode)}, but must be 'reduced', 'complete' or 'r'.")
        name = "qr_r" if mode == "r" else "qr"
        fields["full"] = mode == "complete"
    elif name in ("lstsq", "pinv") and (rcond := take("rcond", None)) is not None:
        fields["rcond"] = float(rcond)
    return _core.Problem(_OPERATIONS.index(name), **fields)


def _check_matrices(name: str, a: Any, b: Any = None) -> None:
    """The core checks the same, but NumPy has this class of error for it."""
    shape = tuple(getattr(a, "shape", (0, 0)))
    if len(shape) < 2 or (name not in _OF_ANY_SHAPE and shape[-1] != shape[-2]):
        kind = "matrices" if name in _OF_ANY_SHAPE else "square matrices"
        raise np.linalg.LinAlgError(f"{name} needs {kind}, but a has shape {shape}.")
    if name == "lstsq" and hasattr(a, "shape") and len(getattr(b, "shape", ())) > 0:
        rows = b.shape[-min(len(b.shape), 2)]
        if rows != shape[-2]:
            raise np.linalg.LinAlgError(
                f"Incompatible dimensions: a has shape {shape}, so b needs {shape[-2]} rows, "
                f"but it has shape {tuple(b.shape)}."
            )


def _new_result(call: CallArrays, shape: tuple[int, ...], dtype: str, by_columns: bool) -> Any:
    if not (by_columns and call.adapter.has_strides):
        return call.new_result(shape, dtype, "C")
    return call.new_result((*shape[:-2], shape[-1], shape[-2]), dtype, "C").swapaxes(-1, -2)


def _may_replace(call: CallArrays, dtype: str, values: Mapping[str, Any]) -> bool:
    adapter, a = call.adapters[0], call.arrays[0]
    return (
        may_overwrite(values)
        and adapter is not FILE
        and adapter.is_writable(a)
        and dtype_name(a.dtype) == dtype
        and (adapter.is_contiguous(a, "C") or adapter.is_contiguous(a, "F"))
    )


def listed(out: Any) -> list[Any]:
    return list(out) if isinstance(out, tuple | list) else [] if out is None else [out]


def _outs(name: str, out: Any, count: int) -> list[Any]:
    if out is None:
        return [None] * count
    outs = listed(out)
    if len(outs) != count:
        raise ValueError(f"this {name} has {count} results, but `out` has {len(outs)}.")
    return outs


def _comm_for(operands: Sequence[Any], out: Any, keywords: Mapping[str, Any]) -> Any:
    return comm_of(merged({"comm": keywords.get("comm")}), (*operands, *listed(out)))


def _maker_of(result: Any) -> Callable[[], Any]:
    """Makes new arrays like one of NumPy's or torch's that is dense, in a single step."""
    if isinstance(result, np.ndarray):
        shape, dtype, strides = result.shape, result.dtype, result.strides
        return lambda: np.ndarray(shape, dtype, strides=strides)
    empty, layout = sys.modules["torch"].empty_strided, (tuple(result.shape), result.stride())
    return functools.partial(empty, *layout, dtype=result.dtype, device=result.device)


class _Repeated:
    """Runs an earlier call again on operands of the same layouts, into new results."""

    __slots__ = ("_adapter", "_gpu", "_makers", "_problem")

    def __init__(
        self, problem: _core.RepeatedProblem, call: CallArrays, results: Sequence[Any]
    ) -> None:
        self._problem = problem
        self._adapter = call.adapter
        self._gpu = call.adapter.gpu(call.arrays[0])
        self._makers = [_maker_of(result) for result in results]

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        adapter = self._adapter
        results = [make() for make in self._makers]
        stream = 0 if self._gpu is None else adapter.stream(self._gpu)
        latest.report = self._problem.run_at(adapter.addresses((*operands, *results)), stream)
        return results if stream else [adapter.finish(result) for result in results]


_repeated: dict[Hashable, _Repeated] = {}
_evictions = random.Random(0)


def _find_repeated(
    name: str, operands: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Hashable, _Repeated | None]:
    """The call's key in the cache, or None if it cannot have one, and the cached call."""
    if "f" in keywords or (layouts := signature(operands, merged({}))) is None:
        return None, None
    key = name, layouts, *keywords.items(), *map(type, keywords.values())
    try:
        return key, _repeated.get(key)
    except TypeError:  # a list among the keywords
        return None, None


def estimate(name: str, operands: Sequence[Any], keywords: dict[str, Any]) -> DryRun:
    if (comm := _comm_for(operands, None, keywords)) is not None:
        return collectively(comm, lambda: estimate(name, operands, keywords))
    for without_cost in ("out", "hermitian", "rtol", "f"):
        keywords.pop(without_cost, None)
    if name == "qr" and keywords.get("mode") == "raw":
        del keywords["mode"]
    problem = _problem(name, keywords)
    values = merged(keywords)
    dtype = dtype_name(values.get("dtype", "float64"))
    handles = [described_operand(x, dtype) if is_described(x) else exported(x) for x in operands]
    return DryRun(problem.dry_run(_core.Operands(handles), to_core(values)))


def _compiled(
    name: str, operands: Sequence[Any], out: Any, finish: Callable[..., Any], keywords: Any
) -> Any:
    if out is not None or finish is reflectors or not fits_graph(operands, keywords):
        return uncompiled(factorize)(name, operands, out, finish, **keywords)
    found = in_graph("factorize", name, *operands, **keywords)
    return (finish(*found[0]), found[1]) if keywords.get("on_failure") == "nan" else finish(*found)


def factorize(
    name: str, operands: Sequence[Any], out: Any, finish: Callable[..., Any], **keywords: Any
) -> Any:
    """Runs the factorization `name`. `finish` packs its results, which any status then follows."""
    if is_compiling():
        return _compiled(name, operands, out, finish, keywords)
    with_status = keywords.get("on_failure") == "nan"
    key, repeated = _find_repeated(name, operands, keywords) if out is None else (None, None)
    if repeated:
        results = repeated(operands)
    elif override := override_of("factorize", operands):
        results = override(name, operands, out, keywords)
    elif (comm := _comm_for(operands, out, keywords)) is not None:
        return collectively(comm, lambda: factorize(name, operands, out, finish, **keywords))
    else:
        try:
            results = _run(name, operands, out, dict(keywords), key)
        except TracedError as traced:
            results = TRACING["factorize"](traced.library, name, operands, out, keywords)
    return (finish(*results[:-1]), results[-1]) if with_status else finish(*results)


def _run(
    name: str, operands: Sequence[Any], out: Any, keywords: dict[str, Any], key: Hashable
) -> list[Any]:
    with_status = keywords.get("on_failure") == "nan"
    like, function = operands[-1], keywords.get("f")
    problem = _problem(name, keywords)
    values = merged(keywords)
    core_options = to_core(values)
    call = CallArrays(operands, outs=listed(out))
    _check_matrices(name, *call.arrays)
    described = problem.describe(call.operands, core_options)
    results = _outs(name, out, len(described) - with_status) + [None] * with_status
    if name == "cholesky" and out is None and _may_replace(call, described[0][1], values):
        results[0] = call.arrays[0]
    if function is not None:
        function.prepare(call.prototype, described[0][1], described[1][1])

    handles = []
    for number, given in enumerate(results):
        if given is None:
            results[number] = _new_result(call, *described[number])
        handles.append(call.adapter.export(results[number]) if given is None else export_out(given))
    latest.report = problem.run(call.operands, handles, core_options, call.stream)
    if out is None and type(like) is not np.ndarray and isinstance(like, np.ndarray):
        results = in_subclass(name, results, like)
    is_plain = not {"overwrite", "comm"} & {*values} and b"--comm" not in _core.configuration()
    may_repeat = key is not None and is_plain and all(0 not in x.shape for x in results)
    if may_repeat and Repeat.suits(call, operands):
        if len(_repeated) >= _MOST_REPEATED:
            # A random one, so that a loop over a few more shapes still finds most of them.
            _repeated.pop(_evictions.choice([*_repeated]), None)
        cached = problem.repeated(call.operands, handles, core_options)
        _repeated[key] = _Repeated(cached, call, results)
    return [x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in results]
