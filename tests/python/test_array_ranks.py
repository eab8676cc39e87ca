"""einfold.numpy on several ranks, where a large array is a block of rows on each."""

import numpy as np
import pytest
from array_programs import EXAMPLES, check_example, check_programs
from support import KiB, MiB, assert_same, require_gpu

import einfold
import einfold.numpy as enp
from ranks import run_on_ranks


def examples_and_programs(seeds):
    for name in EXAMPLES:
        check_example(name)
    assert einfold.last_report()["ranks"] == 3
    check_programs(range(seeds), largest=40_000, steps=20)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--devices cpu",
        "--devices sim --device-memory 128KiB",
        "--devices sim:6 --device-memory 512KiB",
        "--devices cuda",
    ],
)
def test_examples_and_random_programs(flags):
    if "cuda" in flags:
        require_gpu()
    run_on_ranks(3, examples_and_programs, 6, EINFOLD_CONFIG=flags)


def striped_blocks():
    a = np.random.default_rng(0).integers(-9, 9, (300, 150)).astype(float)
    x = enp.asarray(a)
    assert x.device.count(",") == 1, x.device
    for z in (x, a):
        z[1:-1] += z[2:] - z[:-2]
    assert_same(np.asarray(x.sum(0)), a.sum(0))
    square = x.T @ x
    assert_same(np.asarray(square), a.T @ a)
    np.testing.assert_allclose(square @ enp.linalg.solve(square, x[0]), a[0], atol=1e-8)
    np.testing.assert_allclose(enp.linalg.eigvalsh(square), np.linalg.eigvalsh(a.T @ a), 1e-9)
    np.testing.assert_allclose(enp.matmul(*enp.linalg.qr(x)), a, atol=1e-10)


def test_a_ranks_block_rests_on_all_of_its_devices():
    run_on_ranks(2, striped_blocks, EINFOLD_CONFIG="--devices sim:4 --device-memory 1MiB")


def everything_else(folder):
    rng = np.random.default_rng(0)
    a = rng.integers(-9, 9, (200, 150)).astype(float)
    x = enp.asarray(a)

    # Rows that stay where they are cost no messages, and a rank holds only its own.
    with einfold.options(host_memory=3 * MiB, scratch="/proc"):
        wide = enp.ones((3, 50_000))
        enp.synchronize()
        wide += 1
        enp.synchronize()
        assert einfold.last_report()["bytes_sent"] == 0
        assert einfold.last_report()["peak_host_bytes"] < 500 * KiB
        assert float(wide.sum()) == 300_000

    for function in (
        lambda z: z.reshape(-1)[7::-1] + z.reshape(30, 1000)[1:, ::125],
        lambda z: z[::199].argmin(0),
        lambda z: z[:2].max(0),
        lambda z: z.T.argmax(),
        lambda z: z[z > 7],
        lambda z: z.cumsum(0),
        lambda z: z @ z.T,
        lambda z: z[5:, ::-1].T @ z[:-5, :3],
        lambda z: z[:3, :3] @ z[-3:, :3],
    ):
        assert_same(np.asarray(function(x)), np.asarray(function(a)))
    square = x.T @ x
    np.testing.assert_allclose(enp.linalg.eigvalsh(square), np.linalg.eigvalsh(a.T @ a), 1e-9)
    np.testing.assert_allclose(square @ enp.linalg.solve(square, x[0]), a[0], atol=1e-8)

    x[150, 3] = a[150, 3] = 77
    enp.save(f"{folder}/x.npy", x.T)
    assert_same(np.load(f"{folder}/x.npy"), a.T)
    assert_same(np.asarray(enp.load(f"{folder}/x.npy") + enp.load(f"{folder}/x.npy", "r")), 2 * a.T)

    columns = enp.asarray(einfold.Shard(np.array_split(a, 3, 1)[einfold.Ranks().rank], 1))
    for whole, expected in ((columns.T, a.T), (columns[0] + 0, a[0])):
        shard = enp.to_shard(whole)
        assert_same(shard.local, expected[shard.index])

    # Unseeded numbers are the same on all ranks, and seeded ones are those of one process.
    drawn = enp.random.rand(5)
    assert np.asarray(drawn).sum() == pytest.approx(float(drawn.sum()))
    shared = np.asarray(enp.random.ParallelGenerator(1).random((300, 100)))
    with einfold.options(comm="none"):
        assert_same(np.asarray(enp.random.ParallelGenerator(1).random((300, 100))), shared)
        with pytest.raises(ValueError, match="in blocks on 3 ranks"):
            x + 1

    # One rank keeps a temporary that the others drop.
    doubled = x * 2
    total = doubled.sum()
    if einfold.Ranks().rank:
        del doubled
    assert float(total) == 2 * a.sum()

    with pytest.raises(einfold.BudgetError):
        enp.ones(2**55)[5]
    assert float(x.sum()) == a.sum()


@pytest.mark.slow
def test_views_products_files_and_failures(tmp_path):
    run_on_ranks(3, everything_else, tmp_path, EINFOLD_CONFIG="--devices cpu")


def selection_under_unequal_budgets():
    a = np.random.default_rng(0).random(20_000)
    with einfold.options(host_memory=(1 + 3 * einfold.Ranks().rank) * MiB):
        x = enp.asarray(a)
        assert_same(np.asarray(x[x > 0.5]), a[a > 0.5])
        x[x > 0.5] *= 2
        assert_same(np.asarray(x), np.where(a > 0.5, 2 * a, a))


@pytest.mark.slow
def test_ranks_with_unequal_budgets_select_alike():
    run_on_ranks(2, selection_under_unequal_budgets, EINFOLD_CONFIG="--devices cpu")


def composed_functions(folder):
    a = np.random.default_rng(0).integers(-9, 9, (200, 150)).astype(float)
    x = enp.asarray(a)
    for function in (
        lambda m, z: m.lib.stride_tricks.sliding_window_view(z, 9, 0).sum(-1),
        lambda m, z: m.lib.stride_tricks.sliding_window_view(z.ravel(), 4).T + 1,
        lambda m, z: m.insert(m.pad(z, 3, "reflect"), [150, 2], 7, 0),
    ):
        assert_same(np.asarray(function(enp, x)), function(np, a))
    enp.savez(f"{folder}/a", x=x)
    assert_same(np.asarray(enp.load(f"{folder}/a.npz")["x"]), a)
    enp.savetxt(f"{folder}/a.txt", x, "%d")
    assert_same(np.asarray(enp.loadtxt(f"{folder}/a.txt", skiprows=1)), a[1:])
    with pytest.raises((FileNotFoundError, RuntimeError), match="absent"):
        enp.savez(f"{folder}/absent/a", x)
    assert float(x.sum()) == a.sum()


def test_composed_functions_and_one_writer(tmp_path):
    run_on_ranks(2, composed_functions, str(tmp_path), EINFOLD_CONFIG="--devices cpu")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npz", "a.txt"]
