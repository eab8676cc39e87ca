"""Keeps torch.compile out of einfold's own code, whose calls of the core it would garble."""

import sys
from collections.abc import Callable
from typing import Any


def is_compiling() -> bool:
    """Whether torch.compile is reading this call, or would read those that it makes."""
    if "torch._dynamo" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    if torch.compiler.is_compiling():
        return True
    reader = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)
    return bool(reader and reader())


def uncompiled(function: Callable[..., Any]) -> Any:
    return sys.modules["torch"].compiler.disable(function)
