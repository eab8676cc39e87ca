"""einsum and plan."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from einfold import _core
from einfold._adapters import ADAPTER_OF_TYPE, NUMPY, SHARDED, TORCH, exported
from einfold._adapters.torch import example_of
from einfold._call_arrays import CallArrays
from einfold._collective import collectively, comm_of, is_collective
from einfold._conjugated import Conjugated
from einfold._dynamo import (
    compiled_contraction,
    fits_graph,
    in_graph,
    is_beyond_graphs,
    is_compiling,
    uncompiled,
)
from einfold._errors import TracedError, in_keywords, shown
from einfold._gradient import value_and_grad, wanted
from einfold._options import dtype_name, file_name, may_overwrite, merged, to_core
from einfold._overrides import TRACING, override_of
from einfold._paths import (
    Path,
    cotengra_tree,
    described_operand,
    follow,
    is_described,
    is_shape,
    linear_path,
    shape_of,
)
from einfold._plain import plain_einsum
from einfold._repeat import Repeat, signature
from einfold._report import latest
from einfold._structure import Packed, Structured, axes_from_text
from einfold._subscripts import check_numpy_range, split_arguments
from einfold._terms import Terms
from einfold._update import PLAIN, Update, update_of


def _checked_order(order: str | None) -> str:
    if order is None:
        return "K"
    if not isinstance(order, str) or order.upper() not in ("C", "F", "A", "K"):
        raise ValueError(f"order is {shown(order)}, but must be 'C', 'F', 'A' or 'K'.")
    return order.upper()


def _run_into(
    plan_for: Callable[[object], _core.Plan],
    call: CallArrays,
    out: Any,
    subscripts: _core.Subscripts,
    values: Mapping[str, Any],
    update: Update,
) -> Any:
    """`plan_for` gets the exported output."""
    adapter = ADAPTER_OF_TYPE[type(out)]
    target = adapter.prepare_out(out)
    if adapter is NUMPY and not target.ndim and "casting" not in values:
        # The cast of one number goes by its value, which copy_back checks.
        dtype = _core.describe_result(subscripts, call.operands, to_core(values))[1]
        if dtype != "bfloat16" and not np.can_cast(dtype, target.dtype):
            target = target.astype(dtype) if update.beta else np.empty((), dtype)
    handle = adapter.export(target)
    planned = plan_for(handle)
    adapter.mark_written(out)
    latest.report = planned.run(call.operands, handle, call.stream, *update)
    if target is not out:
        adapter.copy_back(target, out)
    return out


def _run_into_new(
    planned: _core.Plan,
    call: CallArrays,
    description: tuple[tuple[int, ...], str],
    order: str,
    update: Update,
    subscripts: _core.Subscripts | None = None,
) -> Any:
    result = call.new_result(*description, order, subscripts)
    latest.report = planned.run(call.operands, call.adapter.export(result), call.stream, *update)
    return call.adapter.finish(result)


def _packed_result(
    subscripts: _core.Subscripts, operands: _core.Operands, options: _core.Options
) -> tuple[Packed, str]:
    """With all the symmetry that follows and no data, and its type."""
    shape, dtype = _core.describe_result(subscripts, operands, options)
    return Packed(None, shape, axes_from_text(_core.result_symmetry(subscripts, operands))), dtype


def _run_packed(
    plan_for: Callable[[object], _core.Plan],
    call: CallArrays,
    out: Any,
    subscripts: _core.Subscripts,
    values: Mapping[str, Any],
    update: Update,
) -> Any:
    """A Packed whose data is new, or else `out`."""
    if call.adapter is SHARDED:
        raise TypeError("a result of Shards is a Shard, and cannot be packed.")
    result, dtype = _packed_result(subscripts, call.operands, to_core(values))
    if out is not None:
        given = out if isinstance(out, Packed) else Packed(out, result.shape, result.axes)
        return _run_into(plan_for, call, given, subscripts, values, update)
    shape = tuple(_core.packed_shape(result.shape, result._text()))
    result.data = call.new_result(shape, dtype, "C")
    handle = result._export(call.adapter.export(result.data))
    latest.report = plan_for(handle).run(call.operands, handle, call.stream, *update)
    return result


def _overwritten(
    call: CallArrays,
    subscripts: _core.Subscripts,
    values: Mapping[str, Any],
    options: _core.Options,
) -> Any:
    """The operand's memory that the result is to take, or None."""
    if not may_overwrite(values):
        return None
    shape, dtype = _core.describe_result(subscripts, call.operands, options)
    return call.result_in_operand(shape, dtype) if shape else None


def _traceable(operand: Any, library: str) -> Any:
    """To torch, a structured operand is a constant. One that is traced loses its symmetry."""
    if not isinstance(operand, Structured):
        return operand
    with contextlib.suppress(TracedError):
        if library == "torch" and exported(operand):
            return operand
    if isinstance(operand, Packed):
        raise TypeError(
            "a Packed operand can have no gradient, nor be traced by JAX. Detach its data."
        )
    data = _traceable(operand.data, library)
    if not isinstance(operand, Conjugated):
        return data
    return data.conj() if hasattr(data, "conj") else np.conj(data)


def _traced(
    traced: TracedError,
    terms_for: Callable[[list[tuple[int, ...]]], Terms],
    operands: Sequence[Any],
    out: Any,
    packed: bool,
    update: Update,
) -> Any:
    """The contraction as an operation of torch or JAX."""
    is_ordinary = traced.library == "torch" and out is None and TORCH.are_ordinary(operands)
    is_operator = (
        traced.library == "torch" and not is_ordinary and TORCH.need_only_operator([*operands, out])
    )
    if out is not None and not is_operator:
        raise TypeError("`out` can have no gradient. Leave it out, or detach the operands.")
    if packed:
        raise TypeError("a packed result can have no gradient. Leave `packed` out, or detach.")
    if is_ordinary:  # the usual case, for which a network's many operands are passed over quickly
        terms = terms_for([tuple(x.shape) for x in operands])
    else:
        operands = [_traceable(operand, traced.library) for operand in operands]
        terms = terms_for([example_of(shape_of(x)) for x in operands])
    if is_operator:
        terms = dataclasses.replace(terms, plan=None)
        return TRACING["einsum_operator"](terms, operands, out, update)
    if traced.library == "jax":  # each of these two modules imports its library
        from einfold import _jax_einsum

        return _scaled(_jax_einsum.record(terms, operands), update)
    from einfold import _autograd

    return _scaled(_autograd.record(einsum, terms, operands), update)


def _scaled(traced: Any, update: Update) -> Any:
    return traced if update is PLAIN else update.alpha * traced


def _castable(operand: Any, values: Mapping[str, Any]) -> Any:
    """Objects and long doubles are converted here, if `dtype` and `casting` ask for that."""
    if not isinstance(operand, np.ndarray) or operand.dtype.char not in "OgG":
        return operand
    return operand.astype(dtype_name(values["dtype"]), casting=values.get("casting", "safe"))


def _with_exponent(result: Any) -> Any:
    exponent = latest.report.exponent
    return result if exponent is None else (result, exponent)


def einsum(
    *arguments: Any,
    out: Any = None,
    order: str | None = "K",
    optimize: Any = True,
    packed: bool = False,
    alpha: complex = 1,
    beta: complex = 0,
    **options: Any,
) -> Any:
    """Contract tensors of any size, within memory budgets. The arguments are numpy.einsum's.

    Operands are arrays of NumPy, torch, CuPy or JAX, paths of files, or stores: objects with
    `shape`, `dtype` and indexing by slices, such as h5py's datasets. Sparse arrays of SciPy, pydata
    and torch are operands too. The result is dense, has the arrays' type and device, and is never a
    view. With `out`, which may be a path or a store, it goes there.
    With `alpha` and `beta`, `out = alpha * result + beta * out`. A beta of 0 leaves `out` unread.
    It takes part in torch's autograd, and gradients keep to the same budgets.

    An operand may be Symmetric or Packed. With `packed=True` the result is a Packed with all the
    symmetry that follows from the operands. `out` may be a Packed with that symmetry, or less.

    `dtype` and `casting` are as in NumPy. `optimize` may give a path, a Plan, a cotengra tree or
    an optimizer; otherwise einfold finds a path.
    Other keywords are options, such as `devices="cuda"`, `device_memory="7500MiB"`,
    `host_memory="16g"`, `scratch="/fast/disk"` and `threads=8`. With `overwrite=True` the result
    may take an operand's memory: that of `out`, or else of the largest that can hold it. With
    `strip_exponent=True` it comes as `(mantissa, exponent)`, for mantissa * 10**exponent.
    With `comm`, an mpi4py communicator or "world", all its ranks make the call and share the work.
    Operands and `out` may then be Shards; if an operand is one, so is a new result.

    Raises BudgetError, before anything is allocated, if the job cannot fit.
    """
    if is_compiling():
        keywords = {"order": order, "optimize": optimize, "packed": packed, **options}
        return compiled_contraction(
            einsum, arguments, out, {"alpha": alpha, "beta": beta, **keywords}
        )
    order = "K" if type(order) is str and order == "K" else _checked_order(order)
    values = merged(options)
    is_plain = out is None and not packed and type(optimize) in (bool, str) and order != "F"
    update = update_of(alpha, beta, out)
    if is_plain and update is PLAIN and len(arguments) > 1 and type(arguments[0]) is str:
        result = plain_einsum(arguments[0], arguments[1:], order, values)
        if result is not None:
            return _with_exponent(result) if values else result
    packs = packed or isinstance(out, Packed)
    if not packs and (override := override_of("einsum", arguments)):
        keywords = {"out": out, "order": order, "optimize": optimize} | options
        return override(*arguments, **keywords, **update._asdict())
    if (comm := comm_of(values, (*arguments, out))) is not None:
        keywords = {"out": out, "order": order, "optimize": optimize, "packed": packed} | options
        return collectively(
            comm, functools.partial(einsum, *arguments, **keywords, **update._asdict())
        )
    subscripts, operands = split_arguments(arguments)
    if optimize is False:
        check_numpy_range(arguments, subscripts)
    elif optimize is not True:
        values = merged(follow(subscripts, optimize, map(shape_of, operands)) | options)
    core_options = to_core(values)
    if "dtype" in values:
        operands = [_castable(operand, values) for operand in operands]
    try:
        call = CallArrays(operands, out)
    except TracedError as traced:
        terms_for = functools.partial(Terms.of, subscripts, values=values)
        return _traced(traced, terms_for, operands, out, packed, update)

    def plan_for(target: object) -> _core.Plan:
        return _core.plan(subscripts, call.operands, core_options, target, *update)

    if packed:
        return _with_exponent(_run_packed(plan_for, call, out, subscripts, values, update))
    if out is None and "overwrite" in values:
        out = _overwritten(call, subscripts, values, core_options)
    if out is None:
        planned = plan_for(None)
        result = _run_into_new(planned, call, planned.result(), order, update, subscripts)
    else:
        result = _run_into(plan_for, call, out, subscripts, values, update)
    return _with_exponent(result) if values else result


Packed._einsum = einsum


# By their keys, since a graph of torch.compile holds only tensors and constants.
PLANS: weakref.WeakValueDictionary[str, "Plan"] = weakref.WeakValueDictionary()
_plan_numbers = itertools.count()


class Plan:
    """A contraction that is known to fit. Call it with operands of the planned shapes.

    `print(plan)` shows its stages, memory and cost. Make one with `einfold.plan`.
    """

    def __init__(
        self,
        subscripts: _core.Subscripts,
        operands: Sequence[Any],
        values: Mapping[str, Any],
        dtypes: Sequence[Any] = (),
        packed: bool = False,
    ) -> None:
        self._subscripts = subscripts
        self._values = values
        self._packed = packed
        self._options = to_core(values)
        arrays = [operand for operand in operands if not is_described(operand)]
        out = None
        if len(arrays) == len(operands):
            call = CallArrays(arrays)
            inputs = call.operands
            out = _overwritten(call, subscripts, values, self._options)
        else:
            default = values.get("dtype", "float64")
            names = [dtype_name(default if dtype is None else dtype) for dtype in dtypes]
            typed = zip(operands, names or [dtype_name(default)] * len(operands), strict=True)
            inputs = _core.Operands(
                [
                    described_operand(x, dtype) if is_described(x) else exported(x)
                    for x, dtype in typed
                ]
            )
        self._types = inputs.types()
        self._layouts = inputs.describe()
        handle = None if out is None else exported(out)
        if packed:
            handle = described_operand(*_packed_result(subscripts, inputs, self._options))
        self._plan = _core.plan(subscripts, inputs, self._options, handle)
        self._result = self._plan.result()
        is_plain = out is None and not packed and "strip_exponent" not in values
        key = signature(operands, {}) if is_plain else None
        is_repeated = key and Repeat.suits(call, operands)
        self._repeats = {key: Repeat(self._plan, call)} if is_repeated else {}
        self._repeats_into: dict[Hashable, Repeat] = {}  # by the signature with `out`
        self._key = "" if packed or is_beyond_graphs(values) else f"plan {next(_plan_numbers)}"
        PLANS[self._key] = self
        self._terms: Terms | None = None

    @property
    def report(self) -> dict[str, Any]:
        """The planned figures, with the keys of `einfold.last_report()`."""
        return dict(json.loads(self._plan.report().json()))

    @property
    def path(self) -> Path:
        """The order of contraction, in the form that NumPy and opt_einsum take."""
        return linear_path(self.report["ssa_path"])

    def to_cotengra(self) -> Any:
        """The tree with its slices, as a cotengra.ContractionTree."""
        return cotengra_tree(json.loads(self._plan.json()))

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the network, its tree and its slices as JSON, for `einfold.load_plan`."""
        self._plan.save(file_name(file))

    def save_html(self, file: str | os.PathLike[str]) -> None:
        """Write one page with the tree, the cost of each step and memory over time."""
        self._plan.save_html(file_name(file))

    def _as_optimize(self) -> dict[str, Any]:
        report = self.report
        slicing = [(label, 1) for label in report["sliced"]]
        return {"path": linear_path(report["ssa_path"]), "slicing": slicing}

    def __str__(self) -> str:
        return in_keywords(self._plan.report().text().decode(errors="replace").rstrip())

    def __repr__(self) -> str:
        return f"<einfold.Plan for {self._result[1]} of shape {self._result[0]}>"

    def __call__(
        self,
        *operands: Any,
        out: Any = None,
        slices: Any = None,
        alpha: complex = 1,
        beta: complex = 0,
    ) -> Any:
        """With `slices`, such as `range(4, 8)`, the sum of only those of `report["slices"]`.

        `out`, `alpha` and `beta` are einsum's.
        """
        if is_compiling():
            keywords = {"slices": slices, "alpha": alpha, "beta": beta}
            if self._key and fits_graph([*operands, *([] if out is None else [out])], keywords):
                return in_graph("plan", self._key, *operands, out=out, **keywords)
            return uncompiled(Plan.__call__)(self, *operands, out=out, **keywords)
        update = update_of(alpha, beta, out)
        if slices is not None:
            return self._restricted_to(slices)(*operands, out=out, alpha=alpha, beta=beta)
        may_repeat = self._repeats and update is PLAIN
        if out is None and may_repeat and (repeat := self._repeats.get(signature(operands, {}))):
            made, latest.report = repeat(operands)
            return made
        key = signature((*operands, out), {}) if out is not None and may_repeat else None
        if (repeat := self._repeats_into.get(key)) and ADAPTER_OF_TYPE[type(out)].is_writable(out):
            latest.report = repeat.fill((*operands, out))
            return out
        if (comm := comm_of(self._values, (*operands, out))) is not None:
            return collectively(comm, lambda: self(*operands, out=out, alpha=alpha, beta=beta))
        try:
            call = CallArrays(operands, out)
        except TracedError as traced:
            return _traced(traced, self._terms_for, operands, out, self._packed, update)
        if self._packed:
            result = _run_packed(
                lambda _: self._plan, call, out, self._subscripts, self._values, update
            )
            return _with_exponent(result)
        if out is None and "overwrite" in self._values:
            out = _overwritten(call, self._subscripts, self._values, self._options)
        if out is not None:
            result = _run_into(
                lambda _: self._plan, call, out, self._subscripts, self._values, update
            )
            repeat = self._repeats.get(signature(operands, {})) if key else None
            if repeat and repeat.can_fill(out):
                self._repeats_into = {key: repeat}
        else:
            result = _run_into_new(self._plan, call, self._kind_for(call.operands), "C", update)
        return _with_exponent(result) if self._values else result

    def value_and_grad(
        self, *operands: Any, cotangent: Any = None, wrt: Any = None, out: Any = None
    ) -> tuple[Any, Any]:
        """The result, and a list with the gradient of each operand whose position `wrt` lists.

        A gradient is the derivative of `sum(cotangent * result)`, with no conjugate taken. The
        cotangent of a scalar result is 1 unless given, and `wrt` is all operands. One backward
        sweep gives all gradients, within the plan's budgets. An operand that appears several times
        gets their sum, at each of its positions. A sparse or Packed operand gets None.
        `out` lists an array, a path, a store or None for each gradient.
        """
        keywords = {"cotangent": cotangent, "wrt": wrt, "out": out}
        if is_compiling():
            return tuple(uncompiled(Plan.value_and_grad)(self, *operands, **keywords))
        if (comm := comm_of(self._values, (*operands, cotangent))) is not None:
            return collectively(comm, lambda: self.value_and_grad(*operands, **keywords))
        if self._packed:
            raise TypeError("a packed result can have no gradient. Leave `packed` out.")
        return value_and_grad(self._plan, self._kind_for, operands, cotangent, wrt, out)

    def gradient_report(self, wrt: Sequence[int] | None = None) -> dict[str, Any]:
        """What `value_and_grad` would cost, with the keys of `einfold.last_report()`."""
        if (comm := comm_of(self._values, ())) is not None:
            return collectively(comm, lambda: self.gradient_report(wrt))
        gradient_of, _ = wanted([object() for _ in self._layouts], wrt)
        return dict(json.loads(_core.estimate_gradients(self._plan, gradient_of).json()))

    def _kind_for(self, operands: _core.Operands) -> tuple[tuple[int, ...], str]:
        if operands.types() == self._types and not is_collective():
            return self._result
        return _core.describe_result(self._subscripts, operands, self._options)

    def _terms_for(self, given: list[tuple[int, ...]]) -> Terms:
        if given != (shapes := [shape for shape, _ in self._layouts]):
            raise ValueError(f"the shapes are {given}, but the plan is for {shapes}.")
        self._terms = self._terms or Terms.of(self._followed(), shapes, self._values)
        return dataclasses.replace(self._terms, plan=None if may_overwrite(self._values) else self)

    def _followed(self) -> _core.Subscripts:
        """The subscripts with this plan's tree."""
        subscripts = self._subscripts.copy()
        follow(subscripts, self, ())
        return subscripts

    def _restricted_to(self, slices: Any) -> "Plan":
        subscripts = self._followed()
        shapes, dtypes = zip(*self._layouts, strict=True)
        return Plan(subscripts, shapes, {**self._values, "slices": slices}, dtypes, self._packed)


def plan(
    *arguments: Any, dtype: Any = None, optimize: Any = True, packed: bool = False, **options: Any
) -> Plan:
    """Plan an einsum without running it, or allocating for it. The keywords are einsum's.

    In place of an operand, give its shape as a tuple; its type is then `dtype`, or float64. Such a
    plan may be for devices and budgets that this machine lacks. With no budget, it is for the job
    in core. When it is called, it is made anew for this machine.
    """
    if (comm := comm_of(merged(options), arguments)) is not None:
        keywords = {"dtype": dtype, "optimize": optimize, "packed": packed} | options
        return collectively(comm, lambda: plan(*arguments, **keywords))
    subscripts, operands = split_arguments(arguments)
    shapes = (x if is_shape(x) else shape_of(x) for x in operands)
    options = follow(subscripts, optimize, shapes) | options
    values = merged({**options, "dtype": dtype})
    try:
        return Plan(subscripts, operands, values, packed=packed)
    except TracedError:
        sizes = [x if is_shape(x) else shape_of(x) for x in operands]
        dtypes = [getattr(x, "dtype", None) for x in operands]
        return Plan(subscripts, sizes, values, dtypes, packed)


def load_plan(file: str | os.PathLike[str], **options: Any) -> Plan:
    """Read a plan that `Plan.save` or `einfold plan --save` wrote, or plan a network file.

    The tree and its slices are the file's. Devices and budgets are not saved: give them here.
    """
    if (comm := comm_of(merged(options), ())) is not None:
        return collectively(comm, lambda: load_plan(file, **options))
    subscripts, shapes, dtype = _core.read_network(file_name(file))
    values = merged(options)
    return Plan(subscripts, shapes, values, [values.get("dtype", dtype)] * len(shapes))


def release_memory() -> None:
    """Free the device memory, pinned memory and plans that are kept between calls."""
    _core.release_memory()
