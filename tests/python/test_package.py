"""The package as a guest in someone's process: imports, stubs, the GIL and fork."""

import ast
import inspect
import pickle
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support import environment

import einfold


def run(program):
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment(), capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_importing_loads_no_framework_gpu_or_mpi():
    printed = run(
        "import sys, einfold\n"
        "print(*{'torch', 'jax', 'cupy', 'mpi4py', 'opt_einsum'} & sys.modules.keys())\n"
        "print(open('/proc/self/maps').read())"
    )
    modules, *maps = printed.splitlines()
    assert modules == ""
    libraries = {Path(line.split()[-1]).name for line in maps if ".so" in line}
    assert not {name for name in libraries if name.startswith(("cuda", "libcu", "libmpi", "hip"))}


@pytest.mark.parametrize("module", [einfold, einfold.linalg], ids=["einfold", "linalg"])
def test_public_names_have_docstrings_and_types(module):
    for name in module.__all__:
        member = getattr(module, name)
        assert member.__doc__, name
        assert not member.__doc__.startswith(f"{name}("), f"{name} has only a generated docstring"
        if inspect.isfunction(member):
            assert {*inspect.signature(member).parameters, "return"} == {*member.__annotations__}


def test_the_stub_declares_what_the_extension_has():
    folder = Path(einfold.__file__).resolve().parent
    assert (folder / "py.typed").exists()

    def compare(statements, owner):
        declared = {getattr(node, "name", None) or node.target.id: node for node in statements}
        present = {name for name in vars(owner) if not name.startswith("_")}
        optional = {name for name in declared if name.lower().startswith(("_", "xla"))}
        assert declared.keys() - optional == present - optional
        for name, node in declared.items():
            if isinstance(node, ast.ClassDef):
                compare([n for n in node.body if not isinstance(n, ast.Expr)], getattr(owner, name))

    stub = ast.parse((folder / "_core.pyi").read_text())
    compare([n for n in stub.body if not isinstance(n, ast.Import | ast.ImportFrom)], einfold._core)


RING = [x for i in range(60) for x in ((2, 2, 2), [i, (i + 1) % 60, 60 + i % 30])]
LONG_CALLS = {
    "einsum": lambda a: einfold.einsum("ij,jk", a, a, devices="cpu", threads=1),
    "linalg": lambda a: einfold.linalg.qr(a, devices="cpu", threads=1),
    "plan": lambda a: einfold.plan(*RING, search_seconds=0.02, seed=time.time_ns() % 2**31),
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_other_threads_run_during_a_call(name, rng):
    a = rng.random((500, 500))
    ticks, stop = [], threading.Event()

    def tick():
        while not stop.wait(1e-4):
            ticks.append(None)

    # With so long an interval, the other thread runs only if this one lets go by itself.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    thread = threading.Thread(target=tick)
    thread.start()
    try:
        LONG_CALLS[name](a)  # a first call may import
        for _ in range(50):
            before = len(ticks)
            LONG_CALLS[name](a)
            if during := len(ticks) - before:
                break
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)
    assert during


@pytest.mark.slow
@pytest.mark.parametrize("parent", ["pass", "work()"], ids=["after import", "after use"])
def test_forked_children_work_and_so_does_their_parent(parent):
    printed = run(f"""
import multiprocessing, numpy as np, einfold

def work(_=None):
    a = np.random.default_rng(0).random((400, 400)) + 400 * np.eye(400)
    for devices in "cpu", "sim:2":
        with einfold.options(devices=devices, threads=2, device_memory="1MiB"):
            identity = einfold.einsum("ij,jk", a, einfold.linalg.inv(a))
        np.testing.assert_allclose(identity, np.eye(400), atol=1e-12)
    return "right"

{parent}
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map(work, range(2)), work())
""")
    assert printed == "right right right\n"


def test_errors_survive_pickling_between_processes():
    with pytest.raises(einfold.BudgetError) as refusal:
        einfold.einsum("ij,jk", *[np.ones((99, 99))] * 2, devices="sim:1", device_memory=64)
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert (str(copy), copy.needed) == (str(refusal.value), refusal.value.needed)
