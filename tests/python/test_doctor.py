"""einfold doctor, on machines that are healthy and on those that are really broken."""

import json
import re
import resource

import pytest
from installations import (
    FAKE_GPU,
    LOCKING_LIMITED,
    NATIVE,
    PACKAGE,
    Installation,
    hiding,
    require_prefix,
    run,
)
from support import GiB, require_gpu

import einfold
from ranks import OPEN_MPI_SETTINGS, launch, launcher

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def examine(*flags, command=NATIVE, status=0, **variables):
    facts = json.loads(run(*command, "doctor", "--json", *flags, status=status, **variables).stdout)
    assert facts["healthy"] == (status == 0)
    assert all(finding["problem"] and finding["remedy"] for finding in facts["findings"])
    return facts


def finding_on(subject, facts):
    (finding,) = (each for each in facts["findings"] if each["subject"] == subject)
    return f"{finding['severity']}: {finding['problem']} Remedy: {finding['remedy']}"


def outcomes(facts):
    return {(test["device"], test["test"]): test["passed"] for test in facts["tests"]}


def plugin(name, facts):
    return next(each for each in facts["plugins"] if each["name"] == name)


def test_a_machine_without_a_card_is_healthy():
    facts = examine(**NO_GPU)
    assert facts["build"]["version"] == einfold.__version__
    assert "OpenBLAS" in facts["cpu"]["blas"]
    assert 0 < facts["memory"]["free_bytes"] <= facts["memory"]["total_bytes"]
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    assert facts["memory"]["memlock_limit_bytes"] == (None if limit < 0 else limit)
    assert facts["gpus"] == []
    assert outcomes(facts) == {("cpu", "contraction"): True, ("cpu", "factorization"): True}
    text = run(*NATIVE, "doctor", **NO_GPU).stdout
    assert text.endswith("\nHealthy.\n")
    assert facts["cpu"]["model"] in text


def test_each_option_has_its_source(monkeypatch, tmp_path):
    monkeypatch.setenv("EINFOLD_CONFIG", f"--threads 1 --sysmem 99 --report {tmp_path / 'r.json'}")
    with einfold.options(devices="sim:2", host_memory="200MiB", seed=1):
        facts = einfold.doctor(seed=2)
    found = {name: (each["value"], each["source"]) for name, each in facts["options"].items()}
    assert found["threads"] == ("1", "EINFOLD_CONFIG")
    assert found["host-memory"] == ("200MiB", "einfold.options")
    assert found["seed"] == ("2", "call")
    assert found["precision"] == ("full", "default")
    assert [gpu["name"] for gpu in facts["gpus"]] == ["sim:0", "sim:1"]
    assert len(outcomes(facts)) == 5
    assert all(outcomes(facts).values())
    assert "--seed 2  (call)" in str(facts)
    assert json.loads(json.dumps(facts)) == facts
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "variables", "subject", "expected"),
    [
        ("", {"EINFOLD_CONFIG": "--thread 2"}, "options", "Did you mean --threads"),
        ("", {"EINFOLD_CPU_ISA": "z80"}, "cpu", "Remedy: Unset EINFOLD_CPU_ISA"),
        ("--host-memory 900t", {}, "options", "more than the host can give"),
        ("--scratch /no/such/folder", {}, "scratch", "/no/such/folder: No such file"),
        ("--devices cuda", {}, "cuda", "cuda"),
        ("--devices sim:1", {"EINFOLD_SIM_FAIL": "launch:1"}, "sim:1", "failed to run a kernel"),
        ("--devices sim:1", {"EINFOLD_SIM_FAIL": "pin:1"}, "sim:1", "--on-pin-failure warn"),
    ],
)
def test_a_fault_is_one_error_with_a_remedy(flags, variables, subject, expected):
    facts = examine(*flags.split(), status=4, **NO_GPU, **variables)
    assert [each["subject"] for each in facts["findings"] if each["severity"] == "error"] == [
        subject
    ]
    assert expected in finding_on(subject, facts)


@pytest.mark.slow
def test_real_limits_are_reported():
    prefix = ["prlimit", f"--as={64 * GiB}", *require_prefix(LOCKING_LIMITED)]
    facts = examine(command=[*prefix, *NATIVE], **NO_GPU)
    assert facts["memory"]["address_limit_bytes"] == 64 * GiB
    assert not facts["pinning"]["passed"]
    assert re.search(
        "warning: could not pin .* 4096 bytes.*ulimit -l", finding_on("pinning", facts)
    )


def test_it_starts_when_every_plugin_is_broken(tmp_path):
    installation = Installation(tmp_path)
    start = (installation.plugins / "sim.so").read_bytes()[:20000]
    for name in ("cuda", "hip", "sim", "openmpi", "mpich"):
        installation.replace(name, start)
    facts = examine(command=[installation.command], **NO_GPU)
    for name in ("cuda", "hip", "sim"):
        assert not plugin(name, facts)["loaded"]
        assert re.search(f"warning: .*{name}.so: the file is cut short", finding_on(name, facts))
    assert all(outcomes(facts).values())


@pytest.mark.slow
def test_a_card_without_a_driver_is_explained():
    if not (PACKAGE / "lib/einfold/cuda.so").exists():
        pytest.skip("needs the cuda plug-in")
    if plugin("cuda", examine("--devices", "cpu"))["driver_version"]:
        pytest.skip("this machine has a driver")
    facts = examine(command=[*require_prefix(FAKE_GPU), *NATIVE])
    assert re.search(
        r"PCI device 0000:3b:00.0.*runtime is 1\d\.\d.*no driver.*Remedy: Install",
        finding_on("cuda", facts),
    )


@pytest.mark.slow
def test_a_hidden_library_is_named_with_the_loaders_message(tmp_path):
    if not (PACKAGE / "lib/einfold/cuda.so").exists():
        pytest.skip("needs the cuda plug-in")
    facts = examine(**NO_GPU, **hiding("cusolver", tmp_path))
    assert re.search(r"note: .*file too short.\s+Searched: .*hidden", finding_on("cuSOLVER", facts))


def test_cuda_is_described_and_tested(tmp_path):
    require_gpu()
    facts = examine("--devices", "cuda:0")
    (gpu,) = facts["gpus"]
    assert gpu["usable"]
    assert re.fullmatch(r"sm_\d+", gpu["architecture"])
    assert 0 < gpu["free_bytes"] < gpu["total_bytes"]
    cuda = plugin("cuda", facts)
    assert int(float(cuda["driver_version"])) >= int(float(cuda["runtime_version"])) >= 12
    assert [each["name"] for each in cuda["libraries"] if each["loaded"]] == ["cuBLAS", "cuSOLVER"]
    assert len(outcomes(facts)) == 5

    facts = examine("--devices", "cuda:0", status=4, **hiding("cusolver", tmp_path))
    assert [test for test, passed in outcomes(facts).items() if not passed] == [
        ("cuda:0", "factorization")
    ]
    assert [each["subject"] for each in facts["findings"] if each["severity"] == "error"] == [
        "cuSOLVER"
    ]


@pytest.mark.slow
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_ranks_give_one_table(mpi):
    text = launch(2, [*NATIVE, "doctor", "--devices", "sim:2"], mpi=mpi).stdout
    assert text.count("Healthy.") == 1
    assert re.search(r"over 2 ranks on 1 node passed", text)
    assert re.search(r"rank +node +devices.*\n0 +(\S+) +sim:0 .*\n1 +\1 +sim:1 ", text)


@pytest.mark.slow
def test_the_first_rank_shows_the_fault_of_another():
    words = [*NATIVE, "doctor", "--json"]
    second = ["-n", "1", *words, "--scratch", "/no/such/folder"]
    done = run(*launcher(1, "mpich"), *words, ":", *second, status=4, **NO_GPU)
    (finding,) = (each for each in json.loads(done.stdout)["findings"] if "/no/" in each["problem"])
    assert finding["ranks"] == [1]


@pytest.mark.slow
def test_it_explains_an_mpi_that_cannot_be_loaded_or_matched(tmp_path):
    command = [*launcher(2, "mpich"), *NATIVE]
    facts = examine(command=command, status=4, EINFOLD_MPI_LIBRARY="/no/libmpi.so", **NO_GPU)
    assert "/no/libmpi.so: cannot open shared object file" in finding_on("mpi", facts)
    assert all(outcomes(facts).values())

    command = [*launcher(2, "openmpi"), *NATIVE]
    variables = OPEN_MPI_SETTINGS | NO_GPU | {"EINFOLD_MPI_LIBRARY": "libmpich.so.12"}
    facts = examine(command=command, status=4, **variables)
    assert "do not match" in finding_on("mpi", facts)

    installation = Installation(tmp_path)
    installation.replace("mpich", (installation.plugins / "mpich.so").read_bytes()[:5000])
    facts = examine(command=[*launcher(2, "mpich"), installation.command], status=4, **NO_GPU)
    assert "mpich.so: the file is cut short" in finding_on("mpi", facts)
