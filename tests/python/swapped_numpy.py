"""A pytest plug-in that runs NumPy's own tests with einfold's functions in place of NumPy's.

EINFOLD_CONFIG gives the options. The outcome of each test that reached einfold goes, as JSON, into
the file that --outcomes names.
"""

import functools
import json
from pathlib import Path

import numpy as np

import einfold

FACTORIZATIONS = "eigh eigvalsh svd svdvals qr cholesky solve lstsq inv pinv".split()  # noqa: SIM905

_calls = 0
_outcomes = {}


def _counted(function):
    @functools.wraps(function)
    def counted(*arguments, **keywords):
        global _calls
        _calls += 1
        return function(*arguments, **keywords)

    return counted


def pytest_addoption(parser):
    parser.addoption("--outcomes", type=Path, required=True)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: NumPy's mark")
    np.einsum = _counted(einfold.einsum)
    for name in FACTORIZATIONS:
        # In the second, norm, cond, matrix_rank and others find them too.
        for module in (np.linalg, np.linalg._linalg):
            setattr(module, name, _counted(getattr(einfold.linalg, name)))


def pytest_runtest_logreport(report):
    global _calls
    if report.when == "call" and _calls:
        failure = report.longreprtext if report.failed else None
        _outcomes[report.nodeid.partition("::")[2]] = failure
    _calls = 0


def pytest_sessionfinish(session):
    session.config.getoption("outcomes").write_text(json.dumps(_outcomes))
