"""Calls into einfold from a program that XLA has compiled. The other side is native/xla.cpp."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax

from einfold import _core
from einfold._conjugated import Conjugated
from einfold._errors import SetupError
from einfold._foreign import check_plain
from einfold._options import as_text
from einfold._paths import described
from einfold._report import latest

if not hasattr(_core, "XLA_HANDLERS"):
    raise SetupError(
        "this einfold was built without jaxlib, and so has no einfold.jax. "
        "Install it again with pip, or build it where jaxlib is installed."
    )
if jax.__version_info__ < (0, 6):
    raise SetupError(f"einfold.jax needs JAX 0.6 or later, and this is {jax.__version__}.")

for _platform, _handler in _core.XLA_HANDLERS.items():
    jax.ffi.register_ffi_target("einfold", _handler, platform=_platform)


class _LatestReport:
    """Stands for the report of the latest call that XLA has made, from whichever thread."""

    exponent = None

    def json(self) -> str:
        report = _core.xla_report()
        return "{}" if report is None else report.json()


def _joined(words: Iterable[Any]) -> bytes:
    return b"".join((w if isinstance(w, bytes) else os.fsencode(str(w))) + b"\0" for w in words)


def arrays_of(operands: Sequence[Any]) -> list[Any]:
    def array_of(x: Any) -> Any:
        return array_of(x.data).conj() if isinstance(x, Conjugated) else jax.numpy.asarray(x)

    check_plain(list(operands))
    return [array_of(operand) for operand in operands]


def shapes_of(operands: Sequence[Any]) -> _core.Operands:
    return _core.Operands([described(x.shape, x.dtype.name) for x in operands])


def can_foresee(values: Mapping[str, Any]) -> bool:
    """Whether a plan for bare shapes, which stand for host memory, shows that a budget is short."""
    return jax.default_backend() == "cpu" and bool({"device_memory", "host_memory"} & {*values})


def free_bytes(ordinal: int) -> int:
    """In XLA's pool on that GPU, which native/xla.cpp then borrows from."""
    devices = jax.local_devices(backend="gpu")
    stats = next(x for x in devices if x.local_hardware_id == ordinal).memory_stats() or {}
    free = stats.get("pool_bytes", 0) - stats.get("bytes_in_use", 0)
    return int(max(stats.get("largest_free_block_bytes") or free, 0))


def follow_reports() -> None:
    latest.report = _LatestReport()


def _varying_axes(array: Any) -> frozenset[Any]:
    kind = jax.typeof(array)
    return frozenset(kind.mat.varying if hasattr(kind, "mat") else kind.vma)


def varying_like(arrays: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """The arrays, marked to vary over the shard_map axes of `others`, as their gradients need."""
    axes = frozenset().union(*map(_varying_axes, others))

    def marked(array: Any) -> Any:
        if not (missing := tuple(axes - _varying_axes(array))):
            return array
        if hasattr(jax.lax, "pcast"):
            return jax.lax.pcast(array, missing, to="varying")
        return jax.lax.pvary(array, missing)

    return [marked(array) for array in arrays]


def sharded_like(gradient: Any, like: Any) -> Any:
    """On an explicit mesh, a gradient's type must have its operand's sharding."""
    is_alike = jax.typeof(gradient).sharding.spec == like.sharding.spec
    return gradient if is_alike else jax.sharding.reshard(gradient, like.sharding)


def call(
    results: Any, operands: Sequence[Any], values: Mapping[str, Any], **attributes: Iterable[Any]
) -> Any:
    """`results` has shapes and types. Under vmap, every array gets one more axis in front."""
    attributes["options"] = [x for name in values for x in (name, as_text(name, values[name]))]
    function = jax.ffi.ffi_call("einfold", results, vmap_method="expand_dims")
    return function(*operands, **{name: _joined(words) for name, words in attributes.items()})
