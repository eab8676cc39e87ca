"""An array in a file of any format, as a memory map."""

import os
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from einfold import _core
from einfold._einsum import einsum
from einfold._options import merged
from einfold._paths import shape_of


def _is_npy(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(6) == b"\x93NUMPY"


def mapped(path: str | os.PathLike[str], keywords: Mapping[str, Any]) -> Any:
    """Any but a .npy file is first copied to a scratch file, which lasts as long as the map."""
    shape_of(path)  # for the errors that other calls give
    if _is_npy(path):
        return np.load(path, mmap_mode="r")
    options = {name: keywords[name] for name in ("scratch", "host_memory") if name in keywords}
    scratch = merged(options).get("scratch") or os.fsdecode(_core.Options.configured("scratch"))
    with tempfile.TemporaryDirectory(prefix="einfold-", dir=scratch or None) as folder:
        copy = os.path.join(folder, "copy.npy")
        einsum("...", path, out=copy, devices="cpu", **options)
        return np.load(copy, mmap_mode="r")
