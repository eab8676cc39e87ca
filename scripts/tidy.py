"""Runs clang-tidy on the C and C++ sources of a build: tidy.py BUILD_FOLDER [PATH_PREFIX ...].

Much of its time goes into parsing the standard headers, so sources that are near each other and
have the same flags are checked as one translation unit.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLANG_TIDY = "clang-tidy-22"  # earlier ones spend most of their time in the standard headers
Flags = tuple[str, ...]


def parser_flags(command: str) -> Flags:
    """Without those for warnings and code generation, which are the other compiler's."""
    words = shlex.split(command)
    return tuple(
        word
        for previous, word in zip(["", *words], words, strict=False)
        if word.startswith(("-I", "-D", "-std=", "-isystem")) or previous == "-isystem"
    )


def sources_in(file: Path) -> list[Path]:
    """The build compiles most sources through a generated file that includes several."""
    if file.parent.name != "Unity":
        return [file.resolve()]
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', file.read_text())]


def find_units(build: Path, prefixes: list[str]) -> list[tuple[Flags, list[list[Path]]]]:
    """The largest first, each as the groups of sources that the build compiles together."""
    units: dict[tuple[Flags, tuple[str, ...]], list[list[Path]]] = defaultdict(list)
    seen: set[Path] = set()  # a plug-in that is built twice is checked once
    for entry in json.loads((build / "compile_commands.json").read_text()):
        group = [
            source
            for source in sources_in(Path(entry["file"]))
            if source.suffix in (".c", ".cpp") and source not in seen
            if source.is_relative_to(ROOT) and not source.is_relative_to(ROOT / "build")
            if str(source.relative_to(ROOT)).startswith(tuple(prefixes or [""]))
        ]
        if group:
            seen.update(group)
            path = group[0].relative_to(ROOT)
            folder = path.parts[: 2 if path.parts[0] == "src" else 1]
            units[parser_flags(entry["command"]), (*folder, path.suffix)].append(group)
    found = [(flags, groups) for (flags, _), groups in units.items()]
    return sorted(found, key=lambda unit: -sum(map(len, unit[1])))


def tidy(flags: Flags, sources: list[Path]) -> str:
    """What it complains of."""
    with tempfile.NamedTemporaryFile("w", suffix=sources[0].suffix) as unit:
        unit.writelines(f'#include "{source}"\n' for source in sources)
        unit.flush()
        command = [CLANG_TIDY, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", unit.name]
        done = subprocess.run([*command, "--", "-w", *flags], capture_output=True, text=True)
    return (done.stdout or done.stderr or "clang-tidy died.\n") if done.returncode else ""


def check(flags: Flags, groups: list[list[Path]]) -> str:
    """Two sources may use one private name, but not within a group that the build compiles."""
    complaints = tidy(flags, [source for group in groups for source in group])
    if len(groups) == 1 or "clang-diagnostic-error" not in complaints:
        return complaints
    half = len(groups) // 2
    return check(flags, groups[:half]) + check(flags, groups[half:])


def main() -> int:
    units = find_units(Path(sys.argv[1]), sys.argv[2:])
    if not units:
        sys.exit("There are no sources to check.")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = "".join(pool.map(lambda unit: check(*unit), units))
    count = sum(len(group) for _, groups in units for group in groups)
    print(complaints or f"clang-tidy: {count} sources are clean.")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
