"""Lists what is public, for test_release.py.

To record a release, run `surface.py INCLUDE_FOLDER FIXTURE.json` with its package on the path. That
needs clang++, and Open MPI.
"""

import importlib
import inspect
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from support import TRANSFORM, KiB, run_command, save_all

import einfold
import einfold.numpy as enp
from ranks import command_on_ranks, run_on_ranks

MODULES = ["", ".linalg", ".numpy", ".numpy.linalg", ".numpy.random", ".kernels", ".jax"]
MADE_BY_EINFOLD = {"DryRun", "Kernel", "Plan", "ndarray", "ufunc"}  # no program constructs these
PLUMBING = {"__init__", "__new__", "__getattr__", "__setattr__", "__delattr__", "__getnewargs__"}

# einfold.numpy.random has no list of its names.
RANDOM = ["Generator", "ParallelGenerator", "RandomState", "default_rng", "SeedSequence"]
RANDOM += ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64", "seed", "rand", "randn", "randint"]
RANDOM += ["random", "normal", "uniform", "standard_normal", "choice", "permutation", "shuffle"]

# Whether these have a value depends on the machine and on the build.
VARYING = re.compile(
    r"_limit_bytes|_version|reason|launcher|plugins\[\]\.(arch|lib|path|dev)|mpi\.pl"
)

PLACES = {"cpu": {"devices": "cpu"}, "sim": {"devices": "sim:2", "device_memory": 64 * KiB}}


def parameters_of(function):
    """Those that may be given by position, those that may be named, and those that are needed."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    named = [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {
        "positions": [p.name for p in named if p.kind != p.KEYWORD_ONLY]
        + ["*" for p in found if p.kind == p.VAR_POSITIONAL],
        "keywords": [p.name for p in named if p.kind != p.POSITIONAL_ONLY]
        + ["**" for p in found if p.kind == p.VAR_KEYWORD],
        "needed": [p.name for p in named if p.default is p.empty],
    }


def python_names(module_name):
    module = importlib.import_module(module_name)
    names = {}
    for name in RANDOM if module is enp.random else module.__all__:
        value = getattr(module, name)
        is_numpys = any(value is getattr(own, name, None) for own in (np, np.linalg, np.random))
        names[name] = None if is_numpys or name in MADE_BY_EINFOLD else parameters_of(value)
        if not inspect.isclass(value) or is_numpys:
            continue
        for base in (base for base in value.__mro__ if base.__module__.startswith("einfold")):
            for member in [*vars(base), *getattr(base, "__dataclass_fields__", ())]:
                is_method = inspect.isroutine(found := getattr(value, member, None))
                if not member.startswith("_"):
                    names[f"{name}.{member}"] = parameters_of(found) if is_method else None
                elif is_method and member.endswith("__") and member not in PLUMBING:
                    names[f"{name}.{member}"] = parameters_of(found) if "call" in member else None
    return names


def keys_of(value, path=""):
    """Each path into a JSON value, with the type at its end. JSON has one type of number."""
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
    keys = {f"{path}: {next((kinds[k] for k in kinds if isinstance(value, k)), 'number')}"}
    if isinstance(value, dict):
        keys = keys.union(*(keys_of(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        keys = keys.union(*(keys_of(item, f"{path}[]") for item in value))
    return keys


def reports(**options):
    operands = [np.ones((24,) * rank) for rank in (3, 2, 2, 2)]
    a = np.eye(120) + 1
    runs = {
        "einsum": lambda: einfold.einsum(TRANSFORM, *operands),
        "sliced": lambda: einfold.einsum("ij,j", a, a[0], optimize={"slicing": "j"}),
        "exponent": lambda: einfold.einsum("ij,j", a, a[0], strip_exponent=True),
        "eigh": lambda: einfold.linalg.eigh(a[:20, :20]),
        "cholesky": lambda: einfold.linalg.cholesky(a),
        "decompose": lambda: einfold.decompose("ij->ix,xj", a[:20, :20], max_extent=2),
        "arrays": lambda: float(enp.exp(enp.asarray(a)).sum()),
    }
    found = {}
    with einfold.options(**options):
        for kind, run in runs.items():
            run()
            found[kind] = einfold.last_report()
        found["plan"] = einfold.plan(TRANSFORM, *operands).report
        found["dry run"] = einfold.linalg.dry_run("qr", a.shape).report
    return {kind: sorted(keys_of(report)) for kind, report in found.items()}


def each_report(file):
    found = reports(devices="cpu", comm="world")
    if einfold.Ranks().rank == 0:
        Path(file).write_text(json.dumps(found))


def report_keys(place, folder):
    if place in PLACES:
        return reports(**PLACES[place])
    if place == "doctor":
        keys = keys_of(einfold.doctor(devices="sim:1"))
        return {"doctor": sorted(key for key in keys if not VARYING.search(key))}
    if place == "forecast":
        plan = einfold.plan("ij,jk", (999, 999), (999, 999), devices="cpu", ranks=4)
        return {"plan": sorted(keys_of(plan.report))}
    run_on_ranks(2, each_report, folder / "keys.json")
    words = [*save_all(folder, [np.ones((9, 9))] * 2), "-o", folder / "c.npy", "--devices", "cpu"]
    command_on_ranks(2, "contract", "ij,jk", *words, "--report", folder / "report.json")
    written = sorted(keys_of(json.loads((folder / "report.json").read_text())))
    return json.loads((folder / "keys.json").read_text()) | {"command": written}


def declarations(include, suffix, language):
    source = "".join(f'#include "{file}"\n' for file in sorted(include.glob(f"einfold/*{suffix}")))
    words = ["clang++", *language, "-I", include, "-fsyntax-only", "-Xclang", "-ast-dump=json"]
    words += ["-Xclang", "-ast-dump-filter=einfold"] if suffix == ".hpp" else []
    text = subprocess.check_output([*words, "-"], input=source, text=True)
    return json.loads("[" + text.replace("\n}\n{", "\n},\n{") + "]")


def c_abi(include, folder):
    """The values of enumerators and of fields' offsets, and the types of functions and fields."""
    numbers, types = [], {}
    for node in declarations(include, ".h", ["-x", "c"])[0]["inner"]:
        name, inner = node.get("name", ""), node.get("inner", [])
        if node["kind"] == "EnumDecl":
            numbers += [x["name"] for x in inner if x.get("name", "").startswith("EINFOLD")]
        elif node["kind"] == "RecordDecl" and name.startswith("einfold"):
            for field in (x for x in inner if x["kind"] == "FieldDecl"):
                numbers.append(f"offsetof({name}, {field['name']})")
                types[f"(({name}*)0)->{field['name']}"] = field["type"]["qualType"]
        elif node["kind"] in ("FunctionDecl", "TypedefDecl") and name.startswith("einfold"):
            types[name] = node["type"]["qualType"]
    source = "".join(f'#include "{file}"\n' for file in sorted(include.glob("einfold/*.h")))
    source += "int main() {" + "".join(f'printf("%ld ", (long){x});' for x in numbers) + "}"
    words = ["cc", "-x", "c", "-I", include, "-o", folder / "abi", "-"]
    subprocess.run(words, input=source, text=True, check=True)
    values = map(int, subprocess.check_output(folder / "abi").split())
    return {"numbers": dict(zip(numbers, values, strict=True)), "types": types}


def cpp_names(nodes, scope, found):
    """For each namespace, class and enum, its public members in their order."""
    for node in nodes:
        kind, name = node["kind"], node.get("name", "").split("::")[-1]
        if kind == "AccessSpecDecl" and node["access"] != "public":
            break
        is_opaque = kind == "CXXRecordDecl" and "inner" not in node
        is_special = kind in ("CXXConstructorDecl", "CXXDestructorDecl") or node.get("isImplicit")
        if not name or is_opaque or is_special or name in ("operator=", scope.split("::")[-1]):
            continue
        group = "fields" if kind == "FieldDecl" else "names"
        if scope and kind != "NamespaceDecl" and name not in found[scope].setdefault(group, []):
            found[scope][group].append(name)
        if kind in ("NamespaceDecl", "CXXRecordDecl", "EnumDecl") and (scope or name == "einfold"):
            found.setdefault(f"{scope}::{name}", {"kind": node.get("tagUsed", kind)})
            cpp_names(node.get("inner", []), f"{scope}::{name}", found)
    return found


def exported_symbols():
    library = Path(einfold.__file__).parent / "lib" / "libeinfold.so.0"
    text = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return re.findall(r" T (einfold_\w+)", text)


def help_words():
    text = run_command("--help").stdout
    words = re.findall(r"^  (einfold [\w-]+)|[ \[](--?[a-z][\w-]*)", text, re.MULTILINE)
    return sorted({command or flag for command, flag in words})


def formatted(value):
    """JSON with a line for each name."""
    if not isinstance(value, dict) or "needed" in value or "kind" in value:
        return json.dumps(value)
    lines = (f"{json.dumps(key)}: {formatted(item)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + "\n}"


def record(include, folder):
    places = [*PLACES, "doctor", "forecast", "ranks"]
    return {
        "python": {f"einfold{name}": python_names(f"einfold{name}") for name in MODULES},
        "help": help_words(),
        "reports": {place: report_keys(place, folder) for place in places},
        "headers": sorted(file.name for file in include.glob("einfold/*")),
        "symbols": exported_symbols(),
        "c": c_abi(include, folder),
        "c++": cpp_names(declarations(include, ".hpp", ["-x", "c++", "-std=c++20"]), "", {}),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(sys.argv[2]).write_text(formatted(record(Path(sys.argv[1]), Path(scratch))) + "\n")
