"""The functions that are composed of others, on arrays that exceed every budget."""

import numpy as np
import pytest
import scipy.linalg
import scipy.signal

import einfold
import einfold.numpy as enp

MACHINES = {
    "cpu": {"devices": "cpu", "host_memory": "128KiB"},
    "sim": {"devices": "sim:2", "device_memory": "64KiB", "host_memory": "256KiB"},
}

# `x` is a matrix of 320 KiB, `v` its elements, `n` those as integers, and `s` a square matrix.
CALLS = """
m.r_[v, 0:5, v]; m.c_[v, v]; m.block([[x, x], [x, x]]); m.delete(x, [3, 9], 1); m.delete(v, v > 1)
m.insert(x, [7, 3, 3], 1, 0); m.insert(v, 5, v); m.resize(x, (300, 300)); m.rot90(x) + 0
m.pad(x, 300, 'reflect'); m.pad(x, 2, 'mean'); m.trim_zeros(m.pad(v, 3)); m.repeat(v, n % 3)
m.choose(n % 2, [v, -v]); m.tril_indices(300)[1]; m.ravel_multi_index((n, n), (9, 5), 'wrap')
m.piecewise(v, [v > 0], [m.sqrt, 1]); m.gcd(n, n[::-1]); m.ldexp(*m.frexp(x)); m.kaiser(40000, 30)
m.unpackbits(m.packbits(x > 0, 0), 0); m.gradient(x, m.arange(200) ** 2, axis=0); m.unwrap(v * 3)
m.nancumsum(x, 0); m.nanargmax(x, 1); m.polyfit(v, v[::-1], 2); m.linalg.multi_dot([x, x.T, x])
m.lib.stride_tricks.sliding_window_view(v, 7).mean(1)
m.lib.stride_tricks.sliding_window_view(x, (3, 4)).max((2, 3))
m.lib.stride_tricks.sliding_window_view(x[::-1], 3, 0)[::2].copy()
m.lib.stride_tricks.sliding_window_view(v, 5) @ x[:5, :2]
m.linalg.eigvals(x.reshape(-1, 4, 4)).sum(1).real; m.interp(v, m.sort(v[::2]), v[1::2])
""".strip().replace("\n", "; ").split("; ")  # fmt: skip


@pytest.fixture(params=MACHINES)
def machine(request, tmp_path, nothing_kept):
    with einfold.options(**MACHINES[request.param], scratch=tmp_path):
        yield


def check_past_the_budget(calls, monkeypatch):
    x = np.random.default_rng(0).normal(size=(200, 200))
    given = {"x": x, "v": x.ravel(), "n": (x.ravel() * 1000).astype(int)}
    own = {name: enp.asarray(values) for name, values in given.items()}
    assert own["x"].device == "file"
    gather, sizes = enp.ndarray.__array__, []
    monkeypatch.setattr(
        enp.ndarray, "__array__", lambda a, *_, **__: sizes.append(a.size) or gather(a)
    )
    monkeypatch.setattr(enp._pieces, "PIECE", 4000)
    for call in calls:
        found, expected = eval(call, {"m": enp, **own}), eval(call, {"m": np, **given})
        assert max(sizes, default=0) <= 4000, call
        np.testing.assert_allclose(gather(found), expected, 1e-9, 1e-11, err_msg=call, strict=True)


def test_nothing_is_gathered(machine, monkeypatch):
    check_past_the_budget(CALLS, monkeypatch)


def test_a_window_takes_no_memory(machine):
    windows = enp.lib.stride_tricks.sliding_window_view(x := enp.zeros(10**5), 5 * 10**4)
    x[-1] = 3
    assert windows.nbytes > 10**10
    assert windows[-1, -1] == 3
    with pytest.raises(ValueError, match="read-only"):
        windows[0] = 1


def test_an_update_from_its_own_windows_reads_the_old_values(machine):
    def smoothed(m):
        x = m.arange(40_000.0) ** 2
        x[2:] += m.lib.stride_tricks.sliding_window_view(x, 3).sum(1)
        return np.asarray(x)

    np.testing.assert_array_equal(smoothed(enp), smoothed(np))


def test_eig_refuses_what_host_memory_cannot_hold(machine):
    for function in (enp.linalg.eig, enp.linalg.eigvals):
        with pytest.raises(
            einfold.BudgetError, match=r"only in host memory(.|\n)*use eigh"
        ) as error:
            function(enp.eye(200))
        assert error.value.needed > error.value.available
    values, vectors = enp.linalg.eig([[0, -2], [2, 0]])
    np.testing.assert_allclose(np.asarray(values), [2j, -2j])
    assert enp.allclose(enp.array([[0, -2], [2, 0]]) @ vectors, vectors * values)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_expm_scales_each_matrix_on_its_own(dtype, rng):
    stack = rng.normal(size=(4, 6, 6)) * np.array([0, 1e-3, 1, 12])[:, None, None]
    stack = (stack * (1 + 1j if dtype == "c16" else 1)).astype(dtype)
    found = np.asarray(enp.linalg.expm(stack))
    assert found.dtype == dtype
    for own, expected in zip(found, scipy.linalg.expm(stack.astype(complex)), strict=True):
        assert abs(own - expected).max() <= 500 * np.finfo(dtype).eps * abs(expected).max()
    with pytest.raises(ValueError, match="finite"):
        enp.linalg.expm([[np.inf]])


@pytest.mark.parametrize("lower", [False, True])
def test_cupynumerics_solvers(lower, rng):
    tall = rng.normal(size=(9, 4, 2)) @ [1, 1j]
    a, b = tall.conj().T @ tall, rng.normal(size=4)
    factor = enp.linalg.cho_factor(a, lower)
    np.testing.assert_allclose(a @ np.asarray(enp.linalg.cho_solve(factor, b)), b)
    found = enp.linalg.solve_triangular(a, b, "T", lower)
    np.testing.assert_allclose(np.asarray(found), scipy.linalg.solve_triangular(a, b, "T", lower))
    u, s, vh = enp.linalg.tssvd(tall)
    assert enp.allclose(u * s @ vh, tall)


def test_cupynumerics_other_names():
    assert enp.row_stack([[1, 2], [3, 4]]).flip(1).tolist() == [[2, 1], [4, 3]]
    assert enp.in1d([[1, 2], [3, 1]], [1], invert=True).tolist() == [False, True, True, False]
    assert enp.array([3, 1, 3]).unique().tolist() == [1, 3]


@pytest.mark.parametrize("method", ["direct", "fft"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_convolution_of_several_axes(mode, method, rng, machine):
    for shape, lengths, scale in (((150, 140), (4, 3), 1.0), ((5, 6, 7), (2, 5, 1), 1j)):
        x, kernel = rng.normal(size=shape), rng.normal(size=lengths) * scale
        found = np.asarray(enp.convolve(x, kernel, mode, method))
        np.testing.assert_allclose(found, scipy.signal.convolve(x, kernel, mode), 0, 1e-12)
    assert enp.convolve([[2**60 + 1]], [[3]], mode, method).item() == 3 * 2**60 + 3
    with pytest.raises(ValueError, match="equally many axes"):
        enp.convolve(x, [1], mode, method)


def test_a_stencil_hint_is_checked():
    enp.ones((3, 3)).stencil_hint((1, 1), (1, 1))
    with pytest.raises(ValueError, match="2 offsets"):
        enp.ones((3, 3)).stencil_hint((1,), (1,))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_frexp_and_ldexp_are_exact_around_every_power_of_two(dtype, rng, devices):
    powers = np.ldexp(np.ones(1, dtype), np.arange(-1080, 1030))
    x = np.r_[powers, np.nextafter(powers, 0), -np.nextafter(powers, np.inf), np.nan]
    shifts = rng.integers(-2200, 2200, x.size) // rng.integers(1, 99, x.size)
    with einfold.options(devices=devices):
        found = [*enp.frexp(x), enp.ldexp(x, shifts)]
    for own, expected in zip(found, [*np.frexp(x), np.ldexp(x, shifts)], strict=True):
        np.testing.assert_array_equal(np.asarray(own), expected, strict=True)
