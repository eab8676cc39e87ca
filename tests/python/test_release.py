"""All that release 0.1.0 made public still exists. julia/test/release.jl has Julia's names."""

import itertools
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import surface
from support import run_command, save_all

import einfold
from einfold import kernels

RELEASE = json.loads((Path(__file__).parent / "fixtures" / "release_0.1.0.json").read_text())

OPTIONS = {
    "devices": "cpu",
    "device-memory": "1MiB",
    "host-memory": "80%",
    "scratch": "folder",
    "threads": 1,
    "precision": "tf32",
    "on-pin-failure": "warn",
    "dtype": "float32",
    "casting": "unsafe",
    "overwrite": True,
    "search-seconds": 0.5,
    "search-trials": 2,
    "seed": 3,
    "max-intermediate": "2^30",
    "slices": "0:1",
    "checkpoint": "folder",
    "strip-exponent": True,
    "comm": "none",
    "ranks": 2,
    "report": "report.json",
    "trace": "trace.json",
    "gpus": 0,
    "fbmem": 100,
    "sysmem": 100,
}


def takes_every_call(now, released):
    """Whether a function with the parameters `now` takes all that the released one took."""
    named = [name for name in released["positions"] if name in released["keywords"]]
    keywords = set(released["keywords"]) - set(now["keywords"])
    return (
        all(now["positions"][released["positions"].index(name) :][:1] == [name] for name in named)
        and len(now["positions"]) >= len(released["positions"])
        and ("*" in now["positions"] or "*" not in released["positions"])
        and (not keywords or ("**" in now["keywords"] and not keywords & {*named}))
        and len(now["needed"]) <= len(released["needed"])
        and set(now["needed"]) & set(now["keywords"]) <= set(released["needed"])
    )


@pytest.mark.parametrize("module", RELEASE["python"])
def test_python_has_every_name_and_parameter(module):
    if module == "einfold.jax":
        pytest.importorskip("jax")
    now, released = surface.python_names(module), RELEASE["python"][module]
    gone = released.keys() - now.keys()
    # An older NumPy lacks some of the names that einfold.numpy passes on.
    assert gone <= {name for name in ("bool", "isdtype", "exceptions") if not hasattr(np, name)}
    changed = [n for n, old in released.items() if old and not takes_every_call(now[n], old)]
    assert changed == []


def test_the_help_has_every_command_and_flag():
    assert set(RELEASE["help"]) - set(surface.help_words()) == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "--version",
        "help",
        "-h",
        "demo --extent 32",
        "contract ij,jk A A --output OUT.npy",
        "plan ij,jk --shapes 5x4 4x3 --json --html OUT.html --save OUT.json",
        "eigh A -o OUT --values-only --subset 0,1",
        "svd A -o OUT --values-only",
        "qr A -o OUT",
        "cholesky A -o OUT.npy",
        "solve A A -o OUT.npy",
        "solve --shapes 9x9 9x2 --dry-run --json",
        "doctor --json",
    ],
)
def test_the_command_takes_every_word(line, tmp_path):
    (file,) = save_all(tmp_path, [np.eye(3)])
    words = [file if word == "A" else word.replace("OUT", f"{tmp_path}/o") for word in line.split()]
    done = run_command(*words, "--devices", "cpu")
    assert done.stdout or list(tmp_path.glob("o*"))


def test_every_option_is_taken_in_both_spellings():
    for name, value in OPTIONS.items():
        with einfold.options(**{name: value}), einfold.options(**{name.replace("-", "_"): value}):
            pass
    with pytest.raises(ValueError, match="no option"), einfold.options(absent=1):
        pass


@pytest.mark.parametrize(
    "place",
    [
        pytest.param(place, marks=[pytest.mark.slow] if place in ("ranks", "doctor") else [])
        for place in RELEASE["reports"]
    ],
)
def test_reports_have_every_key_with_its_type(place, tmp_path):
    now, released = surface.report_keys(place, tmp_path), RELEASE["reports"][place]
    lost = {kind: set(keys) - set(now[kind]) for kind, keys in released.items()}
    assert {kind: keys for kind, keys in lost.items() if keys} == {}


def test_the_library_exports_every_c_function():
    assert set(RELEASE["symbols"]) - set(surface.exported_symbols()) == set()


def assert_compiles(words, suffix, lines):
    if not shutil.which(words[0]):
        pytest.skip(f"needs {words[0]}")
    headers = [f"#include <einfold/{name}>" for name in RELEASE["headers"] if name.endswith(suffix)]
    words = [*words, "-I", kernels.get_include(), "-fsyntax-only", "-w", "-"]
    done = subprocess.run(words, input="\n".join(headers + lines), text=True, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_c_has_every_type_offset_and_value():
    facts = [f"{name} == {value}" for name, value in RELEASE["c"]["numbers"].items()]
    for name, kind in RELEASE["c"]["types"].items():
        facts.append(f"__builtin_types_compatible_p(__typeof__({name}), {kind})")
    assert_compiles(["cc", "-x", "c"], ".h", [f'_Static_assert({x}, "{x}");' for x in facts])


@pytest.mark.slow
def test_cpp_has_every_name_and_its_fields_in_their_order():
    lines = []
    for number, (scope, members) in enumerate(RELEASE["c++"].items()):
        fields = members.get("fields", [])
        uses = " ".join(f"using {scope}::{name};" for name in members.get("names", []) + fields)
        is_class = members["kind"] in ("class", "struct")
        lines.append(f"struct S{number} : {scope}" if is_class else f"namespace n{number}")
        lines.append(f"{{ {uses} }};")
        for first, second in itertools.pairwise(fields):
            lines.append(
                f"static_assert(offsetof({scope}, {first}) < offsetof({scope}, {second}));"
            )
    assert_compiles(["c++", "-x", "c++", "-std=c++20"], ".hpp", lines)
