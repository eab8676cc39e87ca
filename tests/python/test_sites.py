"""Ranks under a real one-node Slurm, and over TCP between two network namespaces.

Both need root, and so run only by `make test-slurm` and `make test-network`.
"""

import json
import os
import pty
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from support import TRANSFORM, assert_same, save_all, transform_operands, transformed
from test_ranks import each_random_job

from ranks import command_on_ranks, rank_environment, run_on_ranks

pytestmark = pytest.mark.slow


def require_site(name):
    if name not in os.environ.get("EINFOLD_TEST_SITES", ""):
        pytest.skip(f"needs root: run `make test-{name}`")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def await_success(words, expected):
    deadline = time.monotonic() + 60
    while expected not in subprocess.run(words, capture_output=True, text=True).stdout:
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    require_site("slurm")
    folder, node = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    (folder / "key").write_bytes(os.urandom(64))
    (folder / "key").chmod(0o600)
    settings = f"""ClusterName=einfold SlurmctldHost={node}(127.0.0.1) SlurmUser=root
        SlurmctldPort={free_port()} SlurmdPort={free_port()} AuthInfo=socket={folder}/munge
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny SlurmdParameters=config_overrides
        ProctrackType=proctrack/linuxproc TaskPlugin=task/none SelectType=select/cons_tres
        StateSaveLocation={folder} SlurmdSpoolDir={folder} SlurmctldPidFile={folder}/c.pid
        SlurmdPidFile={folder}/d.pid ReturnToService=2 MailProg=/bin/true""".split()
    settings += [
        f"NodeName={node} NodeAddr=127.0.0.1 CPUs=8",
        "PartitionName=p Nodes=ALL Default=YES",
    ]
    (folder / "slurm.conf").write_text("\n".join(settings) + "\n")
    files = {"socket": "munge", "key-file": "key", "pid-file": "m.pid", "seed-file": "seed"}
    munge = ["munged", "-F", "-f", *(f"--{name}={folder / file}" for name, file in files.items())]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        daemons = [subprocess.Popen(munge)]
        try:
            await_success(["munge", "-n", "-S", folder / "munge"], "MUNGE")
            daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
            await_success(["sinfo"], "idle")
            yield
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def check_command(folder, rng, size, **keywords):
    operands = transform_operands(rng, 48)
    words = ["contract", TRANSFORM, *save_all(folder, operands), "-o", folder / "out.npy"]
    words += ["--devices", "sim:2", "--device-memory", "256KiB", "--report", folder / "r.json"]
    command_on_ranks(size, *words, **keywords)
    assert_same(np.load(folder / "out.npy"), transformed(operands))
    report = json.loads((folder / "r.json").read_text())
    assert report["ranks"] == size
    return report


@pytest.mark.parametrize(("size", "kind"), [(4, "pmix"), (2, "pmi2")])
def test_srun_starts_one_job(slurm, size, kind, tmp_path, rng):
    prefix = ["srun", "-n", str(size), f"--mpi={kind}"]
    report = check_command(tmp_path, rng, size, prefix=prefix)
    assert [rank["devices"] for rank in report["per_rank"]] == [["sim:0"], ["sim:1"]] * (size // 2)
    run_on_ranks(size, each_random_job, tmp_path, list(range(10)), prefix=prefix)


def test_srun_without_a_process_manager_is_an_error(slurm, tmp_path):
    words = ["contract", "i->", *save_all(tmp_path, [np.ones(3)]), "-o", tmp_path / "c.npy"]
    done = command_on_ranks(2, *words, prefix=["srun", "-n", "2", "--mpi=none"], status=4)
    assert "srun --mpi=pmix" in done.stderr
    assert not (tmp_path / "c.npy").exists()


def test_the_shell_of_srun_is_one_process_and_starts_real_steps(slurm, tmp_path):
    (tmp_path / "job.py").write_text(
        "import sys, einfold, einfold.numpy as np\n"
        "assert float(np.ones(9).sum()) == 9\n"
        "print(einfold.Ranks().size, file=open(sys.argv[1], 'a'))\n"
    )
    job = f"{sys.executable} {tmp_path}/job.py {tmp_path}"
    typed = f"{job}/shell; srun --overlap -n2 --mpi=pmix {job}/step </dev/null; exit\n"
    for command, keys in (("bash --norc", typed), (f"{job}/program", "")):
        manager, terminal = pty.openpty()
        words = ["srun", "-n4", "--mpi=pmix", "--pty", *command.split()]
        with subprocess.Popen(
            words, env=rank_environment(), stdin=terminal, stdout=terminal
        ) as srun:
            if keys:
                os.read(manager, 1)  # the prompt
                os.write(manager, keys.encode())
            assert srun.wait(120) == 0
        os.close(manager)
        os.close(terminal)
    sizes = [(tmp_path / name).read_text().split() for name in ("shell", "step", "program")]
    assert sizes == [["1"], ["2"] * 2, ["4"] * 4]


@pytest.fixture
def two_nodes(tmp_path_factory):
    """A script that runs a command on one of two nodes with their own names, boots and networks."""
    require_site("network")
    folder = tmp_path_factory.mktemp("nodes")
    names = [f"einfold{os.getpid()}-{number}" for number in (1, 2)]
    script = folder / "on"
    script.write_text(f"""#!/bin/sh
        number=${{1##*.}}; shift
        exec ip netns exec einfold{os.getpid()}-$number unshare --uts sh -c "hostname node$number &&
          mount --bind {folder}/boot$number /proc/sys/kernel/random/boot_id && $*"
    """)
    script.chmod(0o755)
    steps = [f"netns add {name}" for name in names]
    steps += [f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}"]
    for number, name in enumerate(names, 1):
        (folder / f"boot{number}").write_text(f"boot {number}\n")
        steps += [f"-n {name} address add 10.77.0.{number}/24 dev wire"]
        steps += [f"-n {name} link set {link} up" for link in ("wire", "lo")]
    try:
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield script, names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_ranks_on_two_nodes_talk_over_tcp(two_nodes, tmp_path, rng):
    script, names = two_nodes
    prefix = [
        "ip",
        "netns",
        "exec",
        names[0],
        "mpiexec.openmpi",
        "-n",
        "4",
        "--mca",
        "plm_rsh_agent",
    ]
    prefix += [str(script), "--host", "10.77.0.1:2,10.77.0.2:2", "--mca", "btl", "self,vader,tcp"]
    report = check_command(tmp_path, rng, 4, prefix=prefix)
    assert len({rank["host"] for rank in report["per_rank"]}) == 2
    assert [rank["device_budget_bytes"] for rank in report["per_rank"]] == [256 * 1024] * 4
    run_on_ranks(4, each_random_job, tmp_path, list(range(30)), prefix=prefix)
    link = subprocess.check_output(["ip", "-n", names[1], "-s", "-json", "link", "show", "wire"])
    assert json.loads(link)[0]["stats64"]["rx"]["bytes"] > 10**6
