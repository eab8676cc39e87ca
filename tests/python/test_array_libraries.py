"""Libraries that work on einfold.numpy's arrays through the Array API standard."""

import os
import subprocess
import sys

import numpy as np
import pytest

import einfold
import einfold.numpy as enp

XARRAY = """
d.sum('t'); d.mean(); d.std('x', ddof=1); d.var('t'); d.min('x'); d.max(); d.prod('x'); d.count('t')
d.sum('t', min_count=299); d.mean('t', skipna=False); d.argmax('t'); d.idxmin('x'); d.cumsum('t')
(d > 0).all('x'); d.rolling(t=5).mean(); d.rolling(t=4, center=True, min_periods=2).std()
d.rolling(t=3, x=2, min_periods=1).max(); d.rolling(x=3).sum(); d.rolling(t=3).count()
d.rolling(t=3).construct('w', stride=2); d.coarsen(t=7, boundary='pad').mean(); d.diff('t')
d.weighted(abs(d.fillna(0))).mean('t'); d.groupby(d.t % 3).mean(); d - d.mean('t'); d.shift(t=2)
d.differentiate('t'); d.integrate('x'); d.where(d > 0, 0); d.dot(d, dim='x'); d.sel(t=[4, 9])
d.pad(t=2, mode='reflect'); d.roll(x=3); d.clip(0, 1).round(1)
""".strip().replace("\n", "; ").split("; ")  # fmt: skip

# SciPy reads its switch when it is imported, so these run in a process of their own.
SCIPY = """
import sys, numpy as np, einfold, einfold.numpy as enp
from scipy import cluster, integrate, special, stats

values = np.random.default_rng(0).normal(size=(300, 60))
with einfold.options(devices="cpu", host_memory="128KiB", scratch=sys.argv[1]):
    x = enp.asarray(values)
    assert x.device == "file"
    for function in (
        stats.zscore, stats.skew, stats.sem, special.softmax, special.logsumexp,
        integrate.trapezoid, integrate.cumulative_simpson, cluster.vq.whiten,
        lambda a: stats.ttest_1samp(a, 0.1).statistic,
    ):
        found = function(x)
        assert isinstance(found, enp.ndarray | np.generic), function
        np.testing.assert_allclose(np.asarray(found), function(values), 1e-9, 1e-12)
"""


def test_the_namespace_describes_itself():
    info, x = enp.__array_namespace_info__(), enp.ones(2)
    assert x.__array_namespace__(api_version=enp.__array_api_version__) is enp
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="1999.12")
    assert info.dtypes(kind=("bool", "real floating")).keys() == {"bool", "float32", "float64"}
    assert info.default_dtypes()["real floating"] == x.dtype
    assert enp.zeros([1] * info.capabilities()["max dimensions"]).size == 1
    with einfold.options(devices="sim:2"):
        assert info.devices() == (info.default_device(),) == ("sim:0",)
    with einfold.options(devices="cpu"), pytest.warns(RuntimeWarning, match="no effect"):
        assert x.to_device("cuda:7") is x


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("devices", ["cpu", "sim:2"])
def test_xarray_keeps_the_arrays_within_the_budget(
    devices, rng, tmp_path, monkeypatch, nothing_kept
):
    xarray = pytest.importorskip("xarray")
    values = np.where(rng.random((300, 60)) < 0.01, np.nan, rng.normal(size=(300, 60)))
    coordinates = {"t": np.arange(300) ** 2, "x": np.arange(60) / 2}
    gather, sizes = enp.ndarray.__array__, []
    monkeypatch.setattr(
        enp.ndarray, "__array__", lambda a, *_, **__: sizes.append(a.size) or gather(a)
    )
    budgets = {"host_memory": "256KiB", "device_memory": "64KiB", "scratch": tmp_path}
    with einfold.options(devices=devices, **budgets):
        own, numpys = (xarray.DataArray(m.asarray(values), coordinates) for m in (enp, np))
        assert own.data.device == "file"
        for call in XARRAY:
            found, expected = (eval(call, {"d": d}).data for d in (own, numpys))
            assert max(sizes, default=0) <= 300, call
            np.testing.assert_allclose(np.asarray(found), expected, 1e-9, 1e-12, err_msg=call)
            sizes.clear()


def test_scipy_dispatches_to_these_arrays(tmp_path):
    pytest.importorskip("scipy", "1.16")
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    subprocess.run([sys.executable, "-c", SCIPY, tmp_path], env=environment, check=True)
