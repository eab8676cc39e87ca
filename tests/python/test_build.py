"""Which GPUs a build compiles for, with stand-ins for the vendors' tools."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def choose(tmp_path):
    """Calls a function of cmake/gpus.cmake, with these shell scripts first on the PATH."""
    if not shutil.which("cmake"):
        pytest.skip("needs cmake")

    def call(function, argument, gpus="all", **tools):
        for name, text in tools.items():
            tool = tmp_path / name.replace("nvidia_", "nvidia-")
            tool.write_text(f"#!/bin/sh\n{text}\n")
            tool.chmod(0o755)
        script = tmp_path / "choose.cmake"
        script.write_text(
            f"cmake_minimum_required(VERSION 3.22)\ninclude({ROOT}/cmake/gpus.cmake)\n"
            f'einfold_{function}(found {argument})\nmessage("${{found}}")'
        )
        done = subprocess.run(
            ["cmake", f"-DEINFOLD_GPUS={gpus}", "-P", script],
            env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=True,
        )
        return done.stderr.strip().replace(";", " ")

    return call


def test_a_full_build_has_machine_code_for_every_generation_that_nvcc_knows(choose):
    assert choose("cuda_architectures", 12.5) == "75-real 80-real 90a-real 90-virtual"
    assert "75-real 80-real 90a-real 100-real 120-real" in choose("cuda_architectures", 12.8)


@pytest.mark.parametrize(
    ("cards", "nvcc", "expected"),
    [
        ("8.6 8.9", 13.0, "80-real"),
        ("7.5 9.0", 13.0, "75-real 90a-real"),
        ("12.0", 13.0, "120-real"),
        ("12.0", 12.5, "90-virtual"),
    ],
)
def test_the_demo_compiles_only_for_what_is_present(choose, cards, nvcc, expected):
    assert choose("cuda_architectures", nvcc, "present", nvidia_smi=f"echo {cards}") == expected


def test_a_driver_that_fails_shows_no_card(choose):
    assert choose("present_nvidia_gpus", "", nvidia_smi="echo Version 580.1; exit 9") == ""


def test_gfx942_is_built_where_the_compiler_knows_it(choose, tmp_path):
    hipcc = tmp_path / "hipcc"
    assert choose("hip_architectures", hipcc, hipcc="true") == "gfx90a gfx942"
    assert choose("hip_architectures", hipcc, hipcc='[ "$1" != --offload-arch=gfx942 ]') == "gfx90a"
    for listed, expected in (("gfx000", ""), ("gfx000 gfx1100", "gfx1100")):
        tools = {"hipcc": "true", "rocm_agent_enumerator": f"echo {listed}"}
        assert choose("hip_architectures", hipcc, "present", **tools) == expected
