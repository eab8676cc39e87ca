"""Keeps torch.compile out of einfold's own code, whose calls of the core it would garble.

torch.compile reads these functions itself, so they use only what it can follow.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from einfold._overrides import TRACING

# What these ask for is more than new tensors, so a call with one of them runs between two graphs.
_BEYOND_GRAPHS = (
    "checkpoint",
    "comm",
    "overwrite",
    "packed",
    "return_info",
    "slices",
    "stream",
    "strip_exponent",
)


def is_compiling() -> bool:
    """Whether torch.compile is reading this call, or would read those that it makes."""
    if "torch._dynamo" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    reader = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)
    return bool(reader and reader())


def uncompiled(function: Callable[..., Any]) -> Any:
    return sys.modules["torch"].compiler.disable(function)


def _is_constant(value: Any) -> bool:
    if type(value) is dict:
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return all(_is_constant(item) for item in value)
    kinds = (str, int, float, complex, sys.modules["torch"].dtype)
    return value is None or value is Ellipsis or isinstance(value, kinds)


def is_beyond_graphs(keywords: Mapping[str, Any]) -> bool:
    return any(keywords.get(name) not in (None, False) for name in _BEYOND_GRAPHS)


def fits_graph(tensors: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """Whether torch.compile is reading a call that can be an operator in its graph."""
    torch = sys.modules["torch"]
    return bool(
        torch.compiler.is_dynamo_compiling()
        and len(tensors) > 0
        and all(isinstance(x, torch.Tensor) and x.layout == torch.strided for x in tensors)
        and _is_constant(list(keywords.values()))
        and not is_beyond_graphs(keywords)
    )


def in_graph(name: str, *arguments: Any, **keywords: Any) -> Any:
    """Such a call, by its name in _tracing/torch_compile.py."""
    return TRACING["in_graph"](name, arguments, keywords)


def compiled_contraction(
    function: Callable[..., Any], arguments: Sequence[Any], out: Any, keywords: Mapping[str, Any]
) -> Any:
    """A call with einsum's arguments, while `is_compiling`."""
    is_textual = len(arguments) > 0 and isinstance(arguments[0], str)
    tensors = [
        *(arguments[1:] if is_textual else arguments[:-1:2]),
        *([] if out is None else [out]),
    ]
    if fits_graph(tensors, keywords) and (is_textual or _is_constant(arguments[1::2])):
        return in_graph(function.__name__, *arguments, out=out, **keywords)
    return uncompiled(function)(*arguments, out=out, **keywords)
