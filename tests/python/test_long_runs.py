"""Progress and signals. The job would take hours, so each test waits for a sign and ends it."""

import contextlib
import os
import pty
import re
import select
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import COMMAND, assert_same, environment, require_gpu, save_all

pytestmark = pytest.mark.slow

PATIENCE = 120  # seconds, after which a test fails instead of hanging
ENDLESS = "ab,ac,ad,bc,bd,cd->"  # every order of contraction takes N^4 steps

SCRIPT = """
import sys, einfold, numpy as np
a = np.ones((3000, 3000))
options = {"devices": sys.argv[2], "host_memory": "8MiB", "device_memory": "8MiB"}
try:
    einfold.einsum(sys.argv[1], *[a.copy() for _ in range(6)], **options)
except KeyboardInterrupt:
    print("interrupted, then", einfold.einsum("ij->", a, **options))
"""


@contextlib.contextmanager
def running(command, stderr):
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    with subprocess.Popen(
        command,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def showing_progress(command):
    """The child, once it has drawn a progress bar on its terminal."""
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "wb") as tty, running(command, tty) as child:
        shown = b""
        while not re.search(rb"einfold \[[#.]+\] \d+%", shown):
            assert select.select([screen, child.stdout], [], [], PATIENCE)[0] == [screen], shown
            shown += screen.read(1000)
        yield child


@pytest.fixture(scope="module")
def matrices(tmp_path_factory):
    """With one matrix six times, a packed intermediate would take 34 GiB of scratch."""
    return save_all(tmp_path_factory.mktemp("long"), [np.ones((3000, 3000), np.int8)] * 6)


def contract(matrices, out):
    options = ["--devices", "cpu", "--host-memory", "8MiB", "--dtype", "float64"]
    return [*COMMAND, "contract", ENDLESS, *matrices, "-o", out, *options]


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_leaves_the_earlier_output(number, status, matrices, tmp_path):
    (out,) = save_all(tmp_path, [np.arange(3)])
    with showing_progress(contract(matrices, out)) as child:
        child.send_signal(number)
        assert child.wait(PATIENCE) == status
    assert_same(np.load(out), np.arange(3))
    if number != signal.SIGKILL or has_unnamed_files(tmp_path):
        assert list(tmp_path.iterdir()) == [out]


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        return False
    return True


def test_no_progress_is_shown_without_a_terminal(matrices, tmp_path):
    command = contract(matrices, tmp_path / "out.npy")
    with running(command, subprocess.PIPE) as quiet:
        # Two runs in turn reach the point of drawing, so this one is well past it.
        for _ in range(2):
            with showing_progress(command):
                pass
        quiet.send_signal(signal.SIGINT)
        assert quiet.communicate(timeout=PATIENCE) == ("", "einfold: interrupted.\n")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("devices", ["cpu", "sim:2", "cuda"])
def test_ctrl_c_in_python_raises_and_the_next_call_works(devices):
    if devices == "cuda":
        require_gpu()
    with showing_progress([sys.executable, "-c", SCRIPT, ENDLESS, devices]) as child:
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=PATIENCE)[0] == "interrupted, then 9000000.0\n"
