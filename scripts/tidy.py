"""Runs clang-tidy on the C and C++ sources of a build: tidy.py BUILD_FOLDER [PATH_PREFIX ...].

Nearly all of its time goes into the standard headers, so sources that are near each other and have
the same flags are checked as one translation unit.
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


def find_units(build: Path, prefixes: list[str]) -> list[tuple[Flags, list[Path]]]:
    units: dict[tuple[Flags, tuple[str, ...]], list[Path]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        for source in sources_in(Path(entry["file"])):
            ours = source.is_relative_to(ROOT) and not source.is_relative_to(ROOT / "build")
            if not ours or source.suffix not in (".c", ".cpp"):
                continue
            path = source.relative_to(ROOT)
            if str(path).startswith(tuple(prefixes or [""])):
                folder = path.parts[: 2 if path.parts[0] == "src" else 1]
                units[parser_flags(entry["command"]), (*folder, path.suffix)].append(source)
    found = [(flags, sources) for (flags, _), sources in units.items()]
    return sorted(found, key=lambda unit: -sum(source.stat().st_size for source in unit[1]))


def tidy(flags: Flags, sources: list[Path], *options: str) -> str:
    """What it complains of."""
    with tempfile.NamedTemporaryFile("w", suffix=sources[0].suffix) as unit:
        unit.writelines(f'#include "{source}"\n' for source in sources)
        unit.flush()
        command = ["clang-tidy-19", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", *options]
        done = subprocess.run([*command, unit.name, "--", *flags], capture_output=True, text=True)
    return (done.stdout or done.stderr or "clang-tidy died.\n") if done.returncode else ""


def check(flags: Flags, sources: list[Path]) -> str:
    # Two sources may use one private name. A single cheap check tells whether they compile as one.
    if len(sources) == 1 or not tidy(flags, sources, "--checks=-*,misc-unused-alias-decls"):
        return tidy(flags, sources)
    half = len(sources) // 2
    return check(flags, sources[:half]) + check(flags, sources[half:])


def main() -> int:
    units = find_units(Path(sys.argv[1]), sys.argv[2:])
    if not units:
        sys.exit("There are no sources to check.")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = "".join(pool.map(lambda unit: check(*unit), units))
    print(complaints or f"clang-tidy: {sum(len(unit[1]) for unit in units)} sources are clean.")
    return 1 if complaints else 0


if __name__ == "__main__":
    sys.exit(main())
