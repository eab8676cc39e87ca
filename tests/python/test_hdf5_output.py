"""Results as datasets of HDF5 files, named like "a.h5:/x"."""

import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import COMMAND, DTYPES, TINY, assert_same, environment, integers, run_command

import einfold
import einfold.numpy as enp

h5py = pytest.importorskip("h5py")


def contents(path):
    found = {}

    def note(name, item):
        if isinstance(item, h5py.Dataset):
            found[name] = item[()]

    with h5py.File(path) as file:
        file.visititems(note)
    return found


def assert_holds(path, expected):
    found = contents(path)
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert_same(found[name], array)


@pytest.fixture(params=["earliest", "latest"])
def older(request, rng, tmp_path):
    """A file, and the datasets that it has."""
    path, a = tmp_path / "a.h5", integers(rng, (70, 70))
    with h5py.File(path, "w", userblock_size=512, libver=request.param) as file:
        file["a"] = a
        file.create_dataset("g/packed", data=a.T, compression="gzip")
    return path, {"a": a, "g/packed": a.T}


def test_every_type_and_any_shape_is_written_as_h5py_has_it(rng, tmp_path):
    arrays = {f"types/{dtype}": integers(rng, (3, 5), dtype) for dtype in DTYPES}
    arrays |= {"scalar": np.array(2.5), "empty": np.zeros((0, 2)), "größe": np.ones(1)}
    for name, array in arrays.items():
        einfold.einsum("...", array, out=f"{tmp_path}/new.h5:{name}")
    assert_holds(tmp_path / "new.h5", arrays)
    einfold.einsum(
        "i", np.arange(3.0), out=f"{tmp_path}/b.h5:x", dtype="bfloat16", casting="unsafe"
    )
    assert_same(contents(tmp_path / "b.h5")["x"].astype("f8"), np.arange(3.0))


def test_operands_and_results_share_a_file(older):
    path, held = older
    product = held["a"] @ held["g/packed"]
    for name in ("new/group/x", "g/packed"):
        einfold.einsum("ij,jk", f"{path}:a", f"{path}:g/packed", out=f"{path}:/{name}", **TINY)
        assert_holds(path, held := held | {name: product})
    einfold.einsum("ij->ji", f"{path}:a", out=f"{path}:a", overwrite=True, **TINY)
    assert_holds(path, held | {"a": held["a"].T})


def test_each_engine_and_the_command_write_datasets(rng, tmp_path):
    a, path = rng.standard_normal((40, 30)), tmp_path / "a.h5"
    enp.save(f"{path}:a", enp.asarray(a))
    enp.matmul(enp.asarray(a).T, a, out=f"{path}:gram")
    einfold.linalg.qr(f"{path}:a", out=(f"{path}:q", f"{path}:r"))
    run_command("eigh", f"{path}:gram", "-o", f"{path}:/modes")
    run_command("contract", "ij,jk", f"{path}:q", f"{path}:r", "-o", f"{path}:/again")
    found = contents(path)
    assert found.keys() == {"a", "gram", "q", "r", "modes/w", "modes/v", "again"}
    np.testing.assert_allclose(found["again"], a, atol=1e-12)
    np.testing.assert_allclose(found["modes/w"], np.linalg.eigvalsh(a.T @ a))
    assert [file.name for file in tmp_path.iterdir()] == ["a.h5"]


def test_a_failure_leaves_the_file_as_it_was(older, monkeypatch):
    path, held = older
    size = path.stat().st_size
    for number, out in enumerate((f"{path}:a", f"{path}:h/x", f"{path.parent}/new.h5:x")):
        monkeypatch.setenv("EINFOLD_SIM_FAIL", f"launch:{2 + number}")
        with pytest.raises(einfold.SetupError, match="sim:"):
            einfold.einsum("ij,kl", held["a"], np.ones((9, 9)), out=out, **TINY)
    monkeypatch.delenv("EINFOLD_SIM_FAIL")
    with pytest.raises(np.linalg.LinAlgError):
        einfold.linalg.eigh(held["a"] * np.nan, out=[f"{path.parent}/new.h5:{x}" for x in "wv"])
    assert_holds(path, held)
    assert path.stat().st_size < size + 8192
    assert list(path.parent.iterdir()) == [path]


def test_a_limit_on_file_size_harms_no_dataset(older):
    path, held = older
    size = path.stat().st_size
    done = subprocess.run(
        [*COMMAND, "contract", "ij,kl", f"{path}:a", f"{path}:a", "-o", f"{path}:a"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)),
        env=environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 4 and "ulimit -f" in done.stderr
    assert_holds(path, held)
    assert path.stat().st_size == size


def test_names_that_cannot_be_given_are_refused(older):
    path, held = older
    with h5py.File(path, "a") as file:
        file["elsewhere"] = h5py.ExternalLink("other.h5", "/")
    h5py.File(path.parent / "other.h5", "w").close()
    (path.parent / "text.h5").write_text("words")
    for out, message in [
        (path, "needs a name"),
        (f"{path}:/", "needs a name"),
        (f"{path}:g", "/g is a group"),
        (f"{path}:a/x", "/a is no group"),
        (f"{path}:elsewhere/x", "/elsewhere is no group of that file"),
        (f"{path.parent}/text.h5:x", "HDF5 cannot write"),
        (f"{path.parent}/absent/a.h5:x", "No such file"),
    ]:
        with pytest.raises(ValueError, match=message):
            einfold.einsum("i", np.ones(3), out=out)
    with pytest.raises(ValueError, match="HDF5 allows 32"):
        einfold.einsum("...", np.ones((1,) * 33), out=f"{path}:x")
    assert_holds(path, held)
    assert (path.parent / "text.h5").read_text() == "words"


@pytest.mark.slow
def test_a_file_that_is_open_elsewhere_is_refused(older):
    path, held = older
    with h5py.File(path):
        done = run_command("contract", "ij", f"{path}:a", "-o", f"{path}:x", status=4)
    assert "Close it where it is open" in done.stderr
    assert_holds(path, held)


@pytest.mark.slow
def test_processes_add_results_to_one_new_file(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(5.0))
    words = [*COMMAND, "contract", "i", tmp_path / "a.npy", "-o"]
    runs = [subprocess.Popen([*words, f"{tmp_path}/a.h5:{n}"], env=environment()) for n in range(4)]
    assert [run.wait() for run in runs] == [0] * 4
    assert_holds(tmp_path / "a.h5", {str(n): np.arange(5.0) for n in range(4)})


KILLED = """
import os, signal, sys, threading, time
import numpy as np, einfold
def kill_once_the_space_is_claimed(size=os.path.getsize(sys.argv[1])):
    while os.path.getsize(sys.argv[1]) == size:
        time.sleep(0.01)
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGKILL)
threading.Thread(target=kill_once_the_space_is_claimed, daemon=True).start()
long = np.broadcast_to(np.ones(300), (10**8, 300))
einfold.einsum("ki,kj", long, long, out=sys.argv[1] + ":a", devices="sim:1", device_memory="4MiB")
"""


@pytest.mark.slow
def test_a_killed_process_leaves_every_dataset(older):
    path, held = older
    done = subprocess.run([sys.executable, "-c", KILLED, path], env=environment(), timeout=120)
    assert done.returncode == -signal.SIGKILL
    assert_holds(path, held)
    einfold.einsum("ij->i", f"{path}:a", out=f"{path}:sums")
    assert_holds(path, held | {"sums": held["a"].sum(1)})


FORKS = """
import os, signal, sys, threading, einfold
def read():
    while not done:
        einfold.einsum("ij->", sys.argv[1] + ":large")
done = False
(thread := threading.Thread(target=read)).start()
statuses = []
for _ in range(10):
    if (child := os.fork()) == 0:
        signal.alarm(10)
        os._exit(int(einfold.einsum("ij->", sys.argv[1] + ":small")))
    statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    if statuses[-1] < 0:
        break
done = True
print(set(statuses))
"""


@pytest.mark.slow
def test_a_child_reads_though_another_thread_was_reading_at_the_fork(rng, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("large", data=integers(rng, (1000, 1000)), compression="gzip")
        file.create_dataset("small", data=np.ones((2, 3)), compression="gzip")
    words = [sys.executable, "-W", "ignore", "-c", FORKS, tmp_path / "a.h5"]
    assert subprocess.check_output(words, env=environment(), text=True, timeout=120) == "{6}\n"
