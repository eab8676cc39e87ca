"""No operation ignores an option in silence: it honours it, refuses it, or warns once."""

import functools
import json
import re
import subprocess
import sys

import option_probe
import pytest
from support import environment, run_command

# These only permit something, so that exact work out of place honours them too.
PERMISSIONS = {"precision", "overwrite"}


# For each of option_probe.OPERATIONS: h if it honours the option, r refuses, w warns.
RULES = {
    "devices": "hhhhhhh",
    "device_memory": "hhhhhhh",
    "host_memory": "hhhhhhh",
    "scratch": "hhhhhhh",
    "threads": "hhhhhhh",
    "on_pin_failure": "hhhhhhh",
    "dtype": "hhhwhhh",
    "casting": "hhhwhhh",
    "search_seconds": "hwhwhwh",
    "search_trials": "hwhwhwh",
    "seed": "hwhwhwh",
    "max_intermediate": "hwhwhwh",
    "slices": "hrrwhrr",
    "checkpoint": "hhrwhhh",
    "strip_exponent": "hrrwrrr",
    "comm": "hhhhhhh",
    "ranks": "rrrwrrr",
    "report": "hhhhhhh",
    "trace": "hhhwhhh",
}


@functools.cache
def outcomes_of(operation):
    command = [sys.executable, option_probe.__file__, operation]
    variables = environment(OPENBLAS_NUM_THREADS="1")
    return json.loads(subprocess.check_output(command, env=variables))


def test_the_table_has_every_option():
    flags = re.findall(r"^  --([\w-]+)", run_command("help").stdout, re.MULTILINE)
    assert {flag.replace("-", "_") for flag in flags} == {*RULES} | PERMISSIONS


@pytest.mark.parametrize("option", RULES)
@pytest.mark.parametrize("operation", option_probe.OPERATIONS)
def test_an_option_is_honoured_refused_or_warned_of(operation, option):
    without, again, given = outcomes_of(operation)[option]
    ignored = [text for text in given["warnings"] if text.startswith(f"{option} has no effect")]
    rule = RULES[option][list(option_probe.OPERATIONS).index(operation)]
    if rule == "r":
        assert given["error"].startswith(option)
    elif rule == "w":
        assert len(ignored) == 1
        assert given["result"] == without["result"]
    else:
        for outcome in (without, again, given):
            del outcome["warnings"]
        assert without == again != given
