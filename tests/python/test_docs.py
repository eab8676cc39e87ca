"""The examples of README.md and docs/.

A page's Python blocks run in order in one process. A shell block, fenced or indented, runs if it
calls einfold, without any [--optional parts]. Both find the files of `samples` in their folder.
Of other shell blocks, only the make targets and the scripts that they name are checked.

A block that cannot run here has a line before it such as: <!-- not run: it needs Slurm -->
"""

import gzip
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from support import environment

import einfold

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONAL = "torch jax cupy quimb cotengra opt_einsum mpi4py h5py scipy pyscf".split()  # noqa: SIM905

BLOCK = re.compile(
    r"(?:^<!-- not run: (?P<reason>.+) -->\n+)?"
    r"(?:^```(?P<language>\w*)\n(?P<fenced>(?:.*\n)*?)```|(?<=\n\n)(?P<indented>(?:    .*\n)+))",
    re.MULTILINE,
)
CALLS_EINFOLD = re.compile(r"^(\w+=\S+ |(mpirun|mpiexec|srun) .*)*einfold ", re.MULTILINE)
# These would install something, or reach a scheduler or another host.
NEVER_RUN = re.compile(
    r"\b(srun|sbatch|salloc|ssh|curl|wget|git|sudo|apt-get|pip|make)\b|\s(-H|--?host(file)?)\s"
)


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str
    reason: str | None  # why it is not run

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks_of(page):
    text = page.read_text()
    for found in BLOCK.finditer(text):
        body = "indented" if found["indented"] else "fenced"
        language = "sh" if found["language"] in (None, "bash") else found["language"]
        line = text.count("\n", 0, found.start(body)) + 1
        yield Block(page, line, language, textwrap.dedent(found[body]), found["reason"])


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
PYTHON = [block for block in BLOCKS if block.language == "python"]
SHELL = [block for block in BLOCKS if block.language == "sh"]


@pytest.fixture
def samples(tmp_path, rng):
    """A folder with the files that examples name."""
    a = rng.random((24, 24))
    arrays = {"k": rng.random((24, 24, 24)), "u": a, "a": a @ a.T + np.eye(24), "b": a[:, :3]}
    for name, array in (arrays | {"x": a}).items():
        np.save(tmp_path / name, array)
    np.savez(tmp_path / "data.npz", **arrays)
    for name, array in (("a.csv", a), ("v.csv", a[0])):
        np.savetxt(tmp_path / name, array, delimiter=",")
    matrix_market = b"%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 3\n2 1 1\n"
    (tmp_path / "stiffness.mtx.gz").write_bytes(gzip.compress(matrix_market))
    *inputs, output = map(list, ["ijk", "il", "jm", "kn", "lmn"])
    network = {"inputs": inputs, "output": output, "size_dict": dict.fromkeys("ijklmn", 24)}
    (tmp_path / "network.json").write_text(json.dumps(network))
    return tmp_path


def run(words, folder):
    folders = Path(einfold.__file__).parent / "bin", Path(sys.executable).parent, os.environ["PATH"]
    variables = environment(
        PATH=":".join(map(str, folders)),
        OMPI_ALLOW_RUN_AS_ROOT="1",
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
        OMPI_MCA_rmaps_base_oversubscribe="1",
        OMPI_MCA_mpi_yield_when_idle="1",
    )
    done = subprocess.run(
        words, cwd=folder, env=variables, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done


def test_the_examples_are_found():
    assert len(PYTHON) >= 10
    assert sum(bool(CALLS_EINFOLD.search(block.text)) for block in SHELL) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted({block.page for block in PYTHON}), ids=lambda p: p.name)
def test_python_examples_run(page, samples):
    sources, absent = [], set()
    for block in (block for block in PYTHON if block.page == page):
        source = "\n" * (block.line - 1) + block.text  # so that a traceback has the page's lines
        compile(source, page, "exec")
        imports = " ".join(re.findall(r"^(?:import|from) .*", block.text, re.MULTILINE))
        needed = set(re.findall(r"\w+", imports)).intersection(OPTIONAL)
        lacking = {name for name in needed if not importlib.util.find_spec(name)}
        absent |= lacking
        if not (block.reason or lacking):
            sources.append(source)
    program = f"for _source in {sources!r}: exec(compile(_source, {str(page)!r}, 'exec'))"
    run([sys.executable, "-c", program], samples)
    if absent:
        pytest.skip(f"{len(sources)} blocks ran, and the others need {', '.join(sorted(absent))}")


@pytest.mark.slow
@pytest.mark.parametrize("block", [b for b in SHELL if CALLS_EINFOLD.search(b.text)], ids=str)
def test_commands_run(block, samples):
    if block.reason:
        pytest.skip(block.reason)
    assert not NEVER_RUN.search(block.text), "mark it with <!-- not run: REASON -->"
    if "mpirun" in block.text and not shutil.which("mpirun"):
        pytest.skip("it needs mpirun")
    if ".h5" in block.text:
        with pytest.importorskip("h5py").File(samples / "run.h5", "w") as file:
            file["fields/b"] = np.load(samples / "a.npy")
    script = re.sub(r" \[(--[^]]*|options)]", "", block.text)
    run(["bash", "-e", "-o", "pipefail", "-c", script], samples)


def test_commands_name_targets_and_scripts_that_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for block in SHELL:
        for target in re.findall(r"^make ([a-z-]+)", block.text, re.MULTILINE):
            assert target in targets, str(block)
        for path in re.findall(r"(?<!\S)(?:bench|examples|scripts|\.ci)/[\w./-]+", block.text):
            assert (ROOT / path).exists(), str(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
