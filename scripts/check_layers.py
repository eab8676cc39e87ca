"""Checks that every #include follows the layers of docs/architecture.md, that no two of the
library's headers define one type, and that the Python modules import each other in no cycle."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SUFFIXES = {".c", ".h", ".cpp", ".hpp", ".cu", ".cuh"}
PUBLIC = "include/einfold"

# Each may include itself and those before it.
CORE = [
    "base",
    "expr",
    "path",
    "device",
    "ranks",
    "machine",
    "store",
    "runtime",
    "contract",
    "linalg",
    "decompose",
    "array",
    "doctor",
    "api",
]
LAYERS = [PUBLIC, *(f"src/{name}" for name in CORE)]

# These are linked into the plug-ins, so they may see no more than the plug-ins do.
KERNELS = [PUBLIC, "src/base", "src/device/cpu", "src/device/gpu"]

# The first folder that holds a file decides what it may include.
ALLOWED = {
    "src/device/cpu": KERNELS,
    "src/device/gpu": KERNELS,
    **{layer: LAYERS[: number + 1] for number, layer in enumerate(LAYERS)},
    "plugins": [*KERNELS, "plugins"],
    "cli": [PUBLIC, "cli"],
    "python": [PUBLIC, "python"],
}


def is_inside(path: Path, folder: str) -> bool:
    return path.is_relative_to(ROOT / folder)


def faults_in(source: Path) -> Iterator[str]:
    shown = source.relative_to(ROOT)
    layer = next((folder for folder in ALLOWED if is_inside(source, folder)), None)
    if layer is None:
        yield f"{shown}: its folder is in no layer. Add it to {Path(__file__).name}."
        return
    search = [source.parent, ROOT / "include", ROOT / "src", ROOT / "plugins"]
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', source.read_text(), re.MULTILINE):
        header = next((p.resolve() for folder in search if (p := folder / name).is_file()), None)
        if header and not any(is_inside(header, folder) for folder in ALLOWED[layer]):
            yield f"{shown}: includes {name}, but {layer} may see only {', '.join(ALLOWED[layer])}."


def types_defined_twice(sources: list[Path]) -> Iterator[str]:
    """No compiler sees both, and the linker silently takes one's inline members for the other's."""
    first_in: dict[tuple[str, str], Path] = {}
    pattern = r"^namespace ([\w:]+)|^(?:struct|class|enum class) (?:EINFOLD_API )?(\w+) [{:f]"
    for header in sources:
        if header.suffix not in (".h", ".hpp") or is_inside(header, "plugins"):
            continue
        namespace = ""
        for opened, name in re.findall(pattern, header.read_text(), re.MULTILINE):
            namespace = opened or namespace
            if name and (other := first_in.setdefault((namespace, name), header)) != header:
                shown = header.relative_to(ROOT), other.relative_to(ROOT)
                yield f"{shown[0]}: {namespace}::{name} is also defined in {shown[1]}."


def modules_named_in(source: Path) -> Iterator[str]:
    """At any depth, and also by a string, as importlib and sys.modules take it."""
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call | ast.Subscript):
            texts = (x.value for x in ast.iter_child_nodes(node) if isinstance(x, ast.Constant))
            yield from (text for text in map(str, texts) if text.startswith("einfold."))


def import_cycle() -> Iterator[str]:
    sources = {
        ".".join(path.relative_to(ROOT / "python").with_suffix("").parts): path
        for path in (ROOT / "python").rglob("*.py*")
        if path.suffix in (".py", ".pyi")
    }
    sources = {name.removesuffix(".__init__"): path for name, path in sources.items()}
    imports = {
        name: {x if x in sources else x.rpartition(".")[0] for x in modules_named_in(path)} - {name}
        for name, path in sources.items()
    }
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        yield f"python: an import cycle: {' -> '.join(reversed(error.args[1]))}."


def main() -> int:
    folders = ("include", "src", "plugins", "cli", "python")
    sources = sorted(p for top in folders for p in (ROOT / top).rglob("*") if p.suffix in SUFFIXES)
    faults = [fault for source in sources for fault in faults_in(source)]
    faults += types_defined_twice(sources)
    faults += import_cycle()
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
