"""QR and SVD of tensors, by subscripts."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from einfold import _core
from einfold._call_arrays import CallArrays, export_out
from einfold._dynamo import is_compiling, uncompiled
from einfold._factorize import DryRun, listed
from einfold._options import dtype_name, merged, to_core
from einfold._overrides import override_of
from einfold._paths import extents_of, is_shape
from einfold._report import latest
from einfold._truncation import DecomposeInfo

_LEFT, _VALUES, _RIGHT = range(3)  # as in einfold_factor


def _count(value: Any) -> int:
    return max(min(operator.index(value), 2**62), -(2**62))


_FIELDS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("method", "normalization", "partition"), str),
    **dict.fromkeys(("max_extent", "iterations"), _count),
    **dict.fromkeys(("abs_cutoff", "rel_cutoff", "discarded_weight_cutoff"), float),
}


def _decomposition(subscripts: Any, keywords: dict[str, Any]) -> _core.Decomposition:
    """Takes its fields out of `keywords`."""
    if not isinstance(subscripts, str):
        raise TypeError("the subscripts come first, as a string such as 'ijk->ix,xjk'.")
    how = _core.Decomposition()
    for name, convert in _FIELDS.items():
        if (value := keywords.pop(name, None)) is not None:
            setattr(how, name, convert(value))
    return how


def _new_factor(call: CallArrays, shape: list[int], strides: list[int], dtype: str) -> Any:
    """With its axes in the order of `strides`, where the array library has views."""
    if not call.adapter.has_strides or strides == sorted(strides, reverse=True):
        return call.new_result(tuple(shape), dtype, "C")
    axes = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    stored = call.new_result(tuple(shape[axis] for axis in axes), dtype, "C")
    return call.adapter.transposed(stored, [axes.index(axis) for axis in range(len(shape))])


def _run(
    subscripts: str, operands: Sequence[Any], keywords: dict[str, Any], contracts: bool
) -> Any:
    if is_compiling():
        return uncompiled(_run)(subscripts, operands, keywords, contracts)
    if override := override_of("decompose", operands):
        return override(lambda *given: _split(subscripts, given, keywords, contracts), *operands)
    return _split(subscripts, operands, keywords, contracts)


def _split(
    subscripts: str, operands: Sequence[Any], keywords: dict[str, Any], contracts: bool
) -> Any:
    how = _decomposition(subscripts, keywords)
    how.contracts = contracts
    return_info = keywords.pop("return_info", False)
    outs = listed(keywords.pop("out", None))
    if len(outs) not in (0, 2, 3):
        raise ValueError("`out` must be (left, right) or (left, values, right), with None for any.")
    options = to_core(merged(keywords))
    call = CallArrays(operands, outs=outs)
    wanted = dict(zip((_LEFT, _RIGHT) if len(outs) == 2 else range(3), outs, strict=False))
    factors: dict[int, Any] = {}

    def allocate(factor: int, shape: list[int], strides: list[int], dtype: str) -> object:
        if (given := wanted.get(factor)) is None:
            factors[factor] = _new_factor(call, shape, strides, dtype)
            return call.adapter.export(factors[factor])
        factors[factor] = given
        return export_out(given)

    outcome = how.run(subscripts, call.operands, allocate, options, call.stream)
    latest.report = outcome[0]
    if wanted.get(_VALUES) is not None and _VALUES not in factors:
        raise ValueError("`out` has a place for singular values, but this call gives none.")
    is_qr = _VALUES not in factors and how.partition is None
    results = tuple(map(factors.get, (_LEFT, _RIGHT) if is_qr else (_LEFT, _VALUES, _RIGHT)))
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
        return _run(subscripts, [operand], keywords, contracts=False)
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
    return _run(subscripts, operands, keywords, contracts=True)
