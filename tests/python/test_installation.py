"""What `cmake --install` gives: the programs of docs/c.md, the symbols, and the Julia package."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import einfold

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
BUILD = Path(einfold.__file__).absolute().parents[2]


def run(*words, **variables):
    done = subprocess.run(
        list(map(str, words)), env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def require(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It has been moved, so no path of the build or of the installation can be what works."""
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip("needs the package of a build folder")
    folder = tmp_path_factory.mktemp("installation")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def examples(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def write_program(folder, language, page="c.md"):
    """Returns its file, and what its comment says that it prints."""
    [text] = examples(page, language)
    source = folder / f"main.{language}"
    source.write_text(text)
    return source, re.search(r"/\* (.*) \*/", text)[1] + "\n"


@pytest.mark.parametrize(
    ("language", "name", "page"),
    [("c", "C", "c.md"), ("cpp", "CXX", "c.md"), ("cpp", "CXX", "gradients.md")],
)
def test_a_cmake_project_finds_the_package(prefix, tmp_path, language, name, page):
    source, expected = write_program(tmp_path, language, page)
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DLANGUAGE={name}", f"-DSOURCE={source}"]
    run("cmake", "-S", ROOT / "tests" / "installed", "-B", tmp_path / "build", "-GNinja", *settings)
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build" / "user") == expected


def test_pkg_config_has_the_flags_and_each_c_header_stands_alone(prefix, tmp_path):
    require("pkg-config")
    source, expected = write_program(tmp_path, "c")
    where = {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    assert run("pkg-config", "--modversion", "einfold", **where).strip() == einfold.__version__
    flags = run("pkg-config", "--cflags", "--libs", "einfold", **where).split()
    strict = ["cc", "-std=c99", "-Wall", "-Wpedantic", "-Werror"]
    run(*strict, source, "-o", tmp_path / "main", *flags, f"-Wl,-rpath,{prefix / 'lib'}")
    assert run(tmp_path / "main") == expected
    assert "[libeinfold.so.0]" in run("readelf", "--dynamic", tmp_path / "main")
    run(*strict, "-fsyntax-only", flags[0], "-xc", *(prefix / "include" / "einfold").glob("*.h"))


def test_the_library_exports_just_what_the_headers_declare(prefix):
    headers = sorted((prefix / "include" / "einfold").iterdir())
    assert not [header.name for header in headers if "plugin" in header.name]
    text = "".join(header.read_text() for header in headers)
    assert set(re.findall(r'#include "einfold/(.*)"', text)) <= {x.name for x in headers}
    lines = run("nm", "-DC", "--defined-only", prefix / "lib" / "libeinfold.so").splitlines()
    symbols = [line.split(maxsplit=2)[2] for line in lines]
    declared = set(re.findall(r"EINFOLD_API[^;(]*\b(einfold_\w+)\(", text))
    assert {name for name in symbols if name.startswith("einfold_")} == declared
    words = set(re.findall(r"\w+", text))
    for symbol in set(symbols) - declared:
        name = re.match(r"(?:[a-z ]+ for )?einfold::([\w:~]+)", symbol)
        assert name and set(re.findall(r"\w+", name[1])) <= words, symbol


def test_the_command_finds_its_plug_ins(prefix):
    assert "sim:0" in run(prefix / "bin" / "einfold", "demo", "--devices", "sim:1")


@pytest.fixture(scope="module")
def julia(prefix):
    """Runs Julia with a depot of its own, into which the package has been installed."""
    require("julia")
    variables = {"JULIA_DEPOT_PATH": f"{prefix.parent / 'depot'}:", "JULIA_PKG_OFFLINE": "true"}

    def run_julia(*words):
        # Compiling the tests with any care would take far longer than they do.
        return run("julia", "--startup-file=no", "-O0", *words, **variables)

    run_julia(prefix / "share" / "einfold" / "julia" / "install.jl")
    return run_julia


def test_julia_passes_its_own_tests(prefix, julia):
    assert "Pass" in julia("--threads=2", prefix / "share/einfold/julia/test/runtests.jl")


def test_julia_runs_the_manual_and_the_example(julia, tmp_path):
    script = tmp_path / "manual.jl"
    example = ROOT / "examples" / "lennard_jones.jl"
    blocks = [f'cd("{tmp_path}")', *examples("julia.md", "julia"), f'include("{example}")']
    script.write_text("\n".join(blocks))
    errors = [float(x) for x in re.findall(r"relative error (\S+)", julia(script))]
    assert len(errors) == 2 and 0 < max(errors) < 1e-4
