"""A factorization as a hashable value, and the little that its rules ask of torch or JAX."""

import dataclasses
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from einfold._factorize import _problem, factorize
from einfold._options import as_text, merged

# Options that hold for one call only, and so not for the work that its derivatives do.
_FORWARD_ONLY = ("dtype", "casting", "checkpoint", "max_intermediate", "overwrite")

Pairs = tuple[tuple[str, Any], ...]


def as_pairs(values: Mapping[str, Any]) -> Pairs:
    """Options as texts. No result may take the place of an array that is traced."""
    kept = (name for name in values if name != "overwrite")
    return tuple((name, os.fsdecode(as_text(name, values[name]))) for name in kept)


def _plain(value: Any) -> Any:
    if getattr(value, "ndim", None) == 0:
        return value.item()
    is_sequence = isinstance(value, list | tuple) or hasattr(value, "ndim")
    return tuple(map(operator.index, value)) if is_sequence else value


@dataclasses.dataclass(frozen=True)
class Step:
    """A call of `factorize`. With on_failure="nan", a status follows its results."""

    name: str
    keywords: Pairs = ()  # the function's own
    options: Pairs = ()
    has_merged_columns: bool = False  # those of right-hand sides that must fail one by one

    @staticmethod
    def of(name: str, keywords: Mapping[str, Any]) -> "Step":
        options = dict(keywords)
        if "f" in options:
            raise TypeError(
                f"{name} calls a function on values, so its operands cannot be traced, need a "
                "gradient or be sharded by JAX. Use eigh, or einfold.jax.pinv_smooth."
            )
        options.pop("function", None)  # the name of one that the core has
        _problem(name, options)
        own = tuple((key, _plain(keywords[key])) for key in keywords if key not in options)
        return Step(name, own, as_pairs(merged(options)))

    def get(self, keyword: str, default: Any = None) -> Any:
        return dict(self.keywords).get(keyword, default)

    def changed(self, name: str | None = None, **keywords: Any) -> "Step":
        """With other keywords, of which None removes one."""
        pairs = (dict(self.keywords) | keywords).items()
        kept = tuple(pair for pair in pairs if pair[1] is not None)
        return dataclasses.replace(self, name=name or self.name, keywords=kept)

    def nested(self, name: str, **keywords: Any) -> "Step":
        """Another factorization, within the same budgets."""
        keywords["on_failure"] = self.get("on_failure", "raise")
        options = tuple(option for option in self.options if option[0] not in _FORWARD_ONLY)
        return Step(name, tuple(keywords.items()), options, self.has_merged_columns)

    def run(self, operands: Sequence[Any], out: Any = None) -> list[Any]:
        """On operands that have values."""
        keywords = dict(self.options + self.keywords)
        found = factorize(self.name, operands, out, lambda *results: results, **keywords)
        return [*found[0], found[1]] if self.get("on_failure") == "nan" else list(found)


class Framework(Protocol):
    """torch or JAX. All of its functions have derivatives."""

    xp: Any  # its namespace, of which the rules use only what both have alike

    def einsum(self, subscripts: str, operands: Sequence[Any], options: Pairs) -> Any: ...

    def factorize(self, step: Step, operands: Sequence[Any]) -> list[Any]:
        """All operands have one batch shape, and a right-hand side is a matrix."""

    def arange(self, count: int, like: Any) -> Any: ...

    def cast(self, array: Any, dtype: Any) -> Any:
        """To a real type, the real part."""

    def detached(self, array: Any) -> Any: ...

    def may_hold(self, flags: Any) -> bool:
        """False only if their values are known, and none is set."""

    def count(self, array: Any, most: int) -> Any:
        """The value of an integer with no axes, from 1 to `most`, to slice by."""
