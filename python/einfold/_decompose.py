"""QR and SVD of tensors, by subscripts."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from einfold import _core
from einfold._call_arrays import CallArrays, export_out
from einfold._dynamo import fits_graph, in_graph, is_compiling, uncompiled
from einfold._errors import TracedError
from einfold._factorize import DryRun, listed
from einfold._options import dtype_name, merged, to_core
from einfold._overrides import TRACING, override_of
from einfold._paths import extents_of, is_shape
from einfold._report import latest
from einfold._truncation import DecomposeInfo

_LEFT, _VALUES, _RIGHT = range(3)  # as in einfold_factor

Shape = tuple[int, ...]


def _count(value: Any) -> int:
    return max(min(operator.index(value), 2**62), -(2**62))


FIELDS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("method", "normalization", "partition"), str),
    **dict.fromkeys(("max_extent", "iterations"), _count),
    **dict.fromkeys(("abs_cutoff", "rel_cutoff", "discarded_weight_cutoff"), float),
}


def _decomposition(subscripts: Any, keywords: dict[str, Any]) -> _core.Decomposition:
    """Takes its fields out of `keywords`."""
    if not isinstance(subscripts, str):
        raise TypeError("the subscripts come first, as a string such as 'ijk->ix,xjk'.")
    how = _core.Decomposition()
    for name in tuple(keywords):
        if name in FIELDS and (value := keywords.pop(name)) is not None:
            setattr(how, name, FIELDS[name](value))
    return how


def _new_factor(call: CallArrays, shape: Shape, strides: list[int] | None, dtype: str) -> Any:
    """With its axes in the order of `strides`, where the array library has views."""
    if strides is None or not call.adapter.has_strides:
        return call.new_result(shape, dtype, "C")
    axes = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    stored = call.new_result(tuple(shape[axis] for axis in axes), dtype, "C")
    return call.adapter.transposed(stored, [axes.index(axis) for axis in range(len(shape))])


def _compiled(
    subscripts: str, operands: Sequence[Any], keywords: dict[str, Any], contracts: bool
) -> Any:
    own = {name: value for name, value in keywords.items() if name != "return_info"}
    if keywords.get("out") is not None or not fits_graph(operands, own):
        return uncompiled(factor)(subscripts, operands, keywords, contracts)
    results = in_graph("decompose", subscripts, contracts, *operands, **own)
    if not keywords.get("return_info"):
        return results[:-3]
    return *results[:-3], DecomposeInfo(*[field.item() for field in results[-3:]])


def factor(
    subscripts: str, operands: Sequence[Any], keywords: dict[str, Any], contracts: bool
) -> Any:
    if is_compiling():
        return _compiled(subscripts, operands, keywords, contracts)
    if override := override_of("decompose", operands):
        return override(lambda *given: split(subscripts, given, keywords, contracts), *operands)
    try:
        return split(subscripts, operands, dict(keywords), contracts)
    except TracedError as traced:
        library = traced.library
    return TRACING["decompose"](library, subscripts, operands, keywords, contracts)


def split(
    subscripts: str, operands: Sequence[Any], keywords: dict[str, Any], contracts: bool
) -> Any:
    how = _decomposition(subscripts, keywords)
    how.contracts = contracts
    return_info = keywords.pop("return_info", False)
    outs = listed(keywords.pop("out")) if "out" in keywords else []
    if len(outs) not in (0, 2, 3):
        raise ValueError("`out` must be (left, right) or (left, values, right), with None for any.")
    options = to_core(merged(keywords))
    call = CallArrays(operands, outs=outs)
    factors = [outs[0], None, outs[1]] if len(outs) == 2 else list(outs or (None,) * 3)
    obtained = []

    def allocate(factor: int, shape: Shape, strides: list[int] | None, dtype: str) -> object:
        obtained.append(factor)
        if factors[factor] is not None:
            return export_out(factors[factor])
        factors[factor] = made = _new_factor(call, shape, strides, dtype)
        return call.adapter.export(made)

    outcome = how.run(subscripts, call.operands, allocate, options, call.stream)
    latest.report = outcome[0]
    results = tuple(factors)
    if _VALUES not in obtained:
        if factors[_VALUES] is not None:
            raise ValueError("`out` has a place for singular values, but this call gives none.")
        if how.partition is None:
            results = factors[_LEFT], factors[_RIGHT]
    return (*results, DecomposeInfo(*outcome[1:])) if return_info else results


def decompose(subscripts: str, operand: Any, /, **keywords: Any) -> Any:
    """Split a tensor in two that share one new label, as in `"lpqr->lpx,xqr"`.

    `method` is "qr", which returns `(q, r)`, or "svd" or "randomized", which return `(u, s, v)`.
    The default is "qr", or "svd" if one of these is given:

    - `max_extent`: keep at most this many singular values. "randomized" needs it.
    - `abs_cutoff`, `rel_cutoff`: drop those below this, or below this times the largest.
    - `discarded_weight_cutoff`: drop the last while their squares' share stays below this.
    - `normalization`: scale those that are kept to an "L1", "L2" or "LInf" norm of 1.
    - `partition`: multiply them into "U", "V", or their roots into both, "UV". `s` is then None.

    One value is always kept. `iterations` makes "randomized" more exact; the default is 4.
    `return_info=True` appends a DecomposeInfo. Other keywords are options. `out` has an array, a
    store, a path or None for each factor. Only a path suits a factor whose extent is not known.

    In place of the operand, give its shape as a tuple for a dry run, as of `linalg.dry_run`.
    """
    if not (isinstance(operand, tuple) and is_shape(operand)):
        return factor(subscripts, [operand], keywords, contracts=False)
    how = _decomposition(subscripts, keywords)
    keywords.pop("return_info", None)
    values = merged(keywords)
    described = _core.Operands([(extents_of(operand), dtype_name(values.get("dtype", "float64")))])
    return DryRun(how.dry_run(subscripts, described, to_core(values)))


def contract_decompose(subscripts: str, /, *operands: Any, **keywords: Any) -> Any:
    """Contract tensors and split the result, as in `"lpk,kqr,PQpq->lPx,xQr"`.

    The keywords and results are those of `decompose`. The new label may reuse the name of one that
    is contracted. Where QR can shrink an operand first, it does, so the new extent is often below
    what the results' shapes alone would allow.
    """
    return factor(subscripts, operands, keywords, contracts=True)
