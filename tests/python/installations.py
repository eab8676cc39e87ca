"""Ways to run the command on a machine that is really broken, for that one process."""

import functools
import shutil
import subprocess
from pathlib import Path

import pytest
from support import environment

import einfold

PACKAGE = Path(einfold.__file__).absolute().parent
NATIVE = (PACKAGE / "bin" / "einfold",)  # which starts sooner than by way of Python

# Root may lock any amount, unless it gives that up.
LOCKING_LIMITED = ("prlimit", "--memlock=4096", "setpriv", "--bounding-set=-ipc_lock")

# In a mount namespace of its own, the PCI bus has one of NVIDIA's cards.
FAKE_GPU = (
    *("unshare", "--map-root-user", "--mount", "sh", "-ec"),
    "cd /sys/bus/pci; mount -t tmpfs none devices; mkdir devices/0000:3b:00.0; "
    'cd devices/0*; echo 0x10de >vendor; echo 0x030200 >class; cd /; exec "$@"',
    "sh",
)


@functools.cache
def _why_not(prefix):
    if not shutil.which(prefix[0]):
        return f"{prefix[0]} is not installed"
    done = subprocess.run([*prefix, "true"], capture_output=True, text=True)
    return done.stderr.strip() or "it failed" if done.returncode else None


def require_prefix(prefix):
    if reason := _why_not(prefix):
        pytest.skip(f"cannot run under {prefix[0]}: {reason}")
    return prefix


def run(*words, status=0, **variables):
    done = subprocess.run(
        list(map(str, words)),
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def hiding(library, folder):
    """Variables with which the loader finds a damaged file in place of any version of a library."""
    hidden = folder / "hidden"
    hidden.mkdir()
    for version in range(11, 16):
        (hidden / f"lib{library}.so.{version}").write_text("damaged")
    return {"LD_LIBRARY_PATH": f"{hidden}:{environment().get('LD_LIBRARY_PATH', '')}"}


class Installation:
    """A copy of the command and the library, whose plug-ins can be replaced."""

    def __init__(self, folder):
        self.command = folder / "bin" / "einfold"
        self.plugins = folder / "lib" / "einfold"
        self.plugins.mkdir(parents=True)
        self.command.parent.mkdir()
        shutil.copy(PACKAGE / "bin" / "einfold", self.command)
        for library in (PACKAGE / "lib").glob("libeinfold.so*"):
            shutil.copy(library, self.plugins.parent)
        for file in (PACKAGE / "lib" / "einfold").iterdir():
            (self.plugins / file.name).symlink_to(file)

    def replace(self, name, content):
        path = self.plugins / f"{name}.so"
        path.unlink(missing_ok=True)
        if content is not None:
            path.write_bytes(content)
