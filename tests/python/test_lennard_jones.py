"""The example of a crystal's mode coupling."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import environment


@pytest.mark.slow
def test_the_modes_and_their_coupling_match_finite_differences():
    pytest.importorskip("scipy", minversion="1.15")
    example = Path(__file__).parents[2] / "examples" / "lennard_jones.py"
    output = subprocess.check_output([sys.executable, example], env=environment(), text=True)
    errors = [float(x) for x in re.findall(r"relative error (\S+)", output)]
    assert len(errors) == 2 and 0 < max(errors) < 1e-4
    assert float(re.search(r"in (\S+) MiB", output)[1]) <= 2
