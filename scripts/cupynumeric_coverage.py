"""How much of cuPyNumeric works with one import changed. The argument is its source's folder.

Lists the names of its reference that einfold.numpy lacks, and runs each of its examples.
"""

import contextlib
import functools
import io
import re
import runpy
import sys
import time
import types
from pathlib import Path
from unittest.mock import MagicMock

import einfold.numpy as enp

# Of the examples' options, those that make a run short, and the one that checks its result.
OPTIONS = {"--check": [], "--max-iters": ["30"], "--iterations": ["20"], "--vol-steps": ["4"]}


def documented_names(source: Path) -> list[str]:
    """The entries of the reference's tables, without Python's special methods."""
    names = set()
    for page in (source / "docs/cupynumeric/source/api").glob("*.rst"):
        module, is_table = "", False
        for line in page.read_text().splitlines():
            if named := re.match(r"\.\. (?:current)?module:: cupynumeric\.?(\S*)", line):
                module = named[1] and f"{named[1]}."
            if line[:1].strip():
                is_table = line.startswith(".. autosummary::")
            elif is_table and re.fullmatch(r"[\w.]+", name := line.strip()) and ".__" not in name:
                names.add(name if name.startswith(module) else module + name)
    return sorted(names)


def is_covered(name: str) -> bool:
    try:
        functools.reduce(getattr, name.split("."), enp)
    except AttributeError:
        return False
    return True


def stand_in_for_legate(examples: Path) -> None:
    """The examples' harness imports Legate for its logs and its clock, and no array goes there."""
    for path in (examples / "_benchmark").glob("*.py"):
        for module in re.findall(r"from ((?:legate|cupynumeric\.)[\w.]*) import", path.read_text()):
            sys.modules[module] = MagicMock()

    def microseconds(*_: object) -> float:
        enp.synchronize()
        return time.perf_counter() * 1e6

    sys.modules["legate"] = MagicMock()
    sys.modules["legate.util.settings"] = MagicMock(SettingBase=types.SimpleNamespace)
    sys.modules["legate.util.benchmark"] = MagicMock(BenchmarkLog=object)
    sys.modules["legate.timing"] = MagicMock(time=microseconds)
    sys.modules["cupynumeric"] = renamed = types.ModuleType("cupynumeric")
    vars(renamed).update(vars(enp) | {"__name__": "cupynumeric"})


def failure_of(example: Path) -> str | None:
    text = example.read_text()
    options = [x for flag, more in OPTIONS.items() if f'"{flag}"' in text for x in (flag, *more)]
    sys.argv = [str(example), *options]
    try:
        with contextlib.redirect_stdout(output := io.StringIO()):
            runpy.run_path(str(example), run_name="__main__")
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "its check failed" if "FAIL" in output.getvalue() else None


def main(source: Path) -> None:
    names = documented_names(source)
    absent = [name for name in names if not is_covered(name)]
    print(f"{len(names) - len(absent)} of {len(names)} names. Absent:", *absent)
    sys.path.insert(0, str(folder := source / "examples"))
    stand_in_for_legate(folder)
    examples = [path for path in sorted(folder.glob("*.py")) if path.name != "benchmark.py"]
    failures = {path.name: why for path in examples if (why := failure_of(path))}
    print(f"{len(examples) - len(failures)} of {len(examples)} examples.")
    for name, why in failures.items():
        print(f"{name}: {why}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
