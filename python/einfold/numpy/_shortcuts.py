"""Lets the commonest calls skip their Python, which takes longer than work on a few elements."""

import functools
from collections.abc import Callable
from typing import Any

from einfold.numpy._array import native, ndarray


def _trying(shortcut: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        result = shortcut(arguments, keywords)
        return function(*arguments, **keywords) if result is None else result

    return call


def add_shortcuts(functions: dict[str, Any]) -> None:
    """To these functions, and to the methods of the same names."""
    for name, shortcut in native.shortcuts.items():
        functions[name] = _trying(shortcut, functions[name])
    special = {"__matmul__": native.shortcuts["matmul"], "reshape": native.reshape_shortcut}
    for name, shortcut in (native.shortcuts | special).items():
        if name in vars(ndarray):
            setattr(ndarray, name, _trying(shortcut, vars(ndarray)[name]))
