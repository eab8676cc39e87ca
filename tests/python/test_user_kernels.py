"""Users' kernels: host functions, and modules that the tests build apart from einfold."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import KiB, assert_same, assert_within_budgets, budget, integers, require_gpu, several

import einfold
import einfold.numpy as enp
import ranks
from einfold import kernels
from einfold.kernels import launch, read, update, write

PROBES = Path(__file__).with_name("probe_kernels.c")
EXAMPLE = Path(__file__).parents[2] / "examples" / "user_kernel"
COMMANDS = {
    "so": "cc -O1 -Wall -Wextra -Werror -shared -fPIC",
    "o": "cc -c",
    "fatbin": "nvcc -x cu -fatbin -arch=native",
    "cubin": "nvcc -x cu -cubin -arch=native",
    "ptx": "nvcc -x cu -ptx -arch=compute_75",
    "75.cubin": "nvcc -x cu -cubin -arch=sm_75",
    "80.cubin": "nvcc -x cu -cubin -arch=sm_80",
    "hsaco": "hipcc -x hip --genco --offload-arch=gfx90a",
}


def compile_module(source, kind, target):
    words = COMMANDS[kind].split()
    if not shutil.which(words[0]):
        pytest.skip(f"needs {words[0]}")
    subprocess.run([*words, "-I", kernels.get_include(), source, "-o", target], check=True)
    return target


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    return functools.cache(
        lambda source, kind: compile_module(source, kind, folder / f"{source.stem}.{kind}")
    )


@pytest.fixture(params=["cpu", "sim:2", "cuda", "cuda:0,0"])
def devices(request):
    if request.param.startswith("cuda"):
        require_gpu()
    return request.param


@pytest.fixture
def load(build, devices):
    kinds = ["so", "fatbin"] if devices.startswith("cuda") else ["so"]
    return lambda source: kernels.Module(*(build(source, kind) for kind in kinds))


def diffused(u, rate):
    padded = np.pad(u, 1, mode="edge")
    inner = (slice(1, -1),) * u.ndim
    rolls = (np.roll(padded, shift, axis)[inner] for axis in range(u.ndim) for shift in (-1, 1))
    return u + rate * sum(neighbours - u for neighbours in rolls)


def test_ten_tiles_go_to_the_devices_in_turn_and_each_loads_the_module_once(load, devices):
    module = load(PROBES)
    assert module.devices == []
    with einfold.options(devices=devices):
        origins, ordinals = enp.empty((95, 7), "int64"), enp.empty((95, 7), "int32")
        for _ in range(2):
            launch(module["stamp"], write(origins), write(ordinals), tile=(10, None))
        tiles = np.arange(95)[:, None] // 10 + np.zeros(7, int)
        assert_same(np.asarray(origins), 10 * tiles)
        expected = {"cpu": -1, "sim:2": tiles % 2}.get(devices, 0)
        assert (np.asarray(ordinals) == expected).all()
    assert module.devices == {"cpu": ["cpu"], "sim:2": ["sim:0", "sim:1"]}.get(devices, ["cuda:0"])


@pytest.mark.parametrize(
    ("shape", "tile"),
    [
        ((1000,), 100),
        ((33, 41), (8, 5)),
        ((9, 8, 7), (2, None, 3)),
        ((230, 190), None),
        ((2, 40000), None),
        ((1, 1), None),
        ((), None),
    ],
)
@pytest.mark.parametrize("is_ours", [True, False])
def test_a_stencil_sees_its_halo_within_the_budget(rng, load, devices, shape, tile, is_ours):
    start = integers(rng, shape, largest=99)
    options = budget(devices, 128 * KiB)
    with einfold.options(**options):
        old, new = (enp.asarray(start), enp.empty(shape)) if is_ours else (start, np.empty(shape))
        launch(load(EXAMPLE / "heat.c")["diffuse"], read(old, halo=1), write(new), 0.25, tile=tile)
        assert_within_budgets(options)
        assert_same(np.asarray(new), diffused(start, 0.25) if shape else start)


@pytest.mark.parametrize("tile", [None, (25, None), (16, 30)])
@pytest.mark.parametrize("devices", ["sim:4", "cuda:0,0,0,0"], indirect=True)
def test_tiles_go_to_the_devices_that_hold_them(
    rng, load, devices, tile, monkeypatch, nothing_kept
):
    start = integers(rng, (800, 100), largest=99)
    with einfold.options(devices=several(devices, monkeypatch), device_memory=1024 * KiB):
        old, new = enp.asarray(start), enp.empty(start.shape)
        enp.synchronize()
        launch(load(EXAMPLE / "heat.c")["diffuse"], read(old, halo=1), write(new), 0.25, tile=tile)
        report = einfold.last_report()
        assert (report["bytes_to_device"], len(report["devices"])) == (0, 4)
        assert 0 < report["bytes_between_devices"] < start.nbytes / 10
        assert_same(np.asarray(new), diffused(start, 0.25))


def test_a_stencil_in_place_on_a_view_reads_the_old_values(rng, load, devices):
    expected = integers(rng, (40, 30), largest=99)
    with einfold.options(devices=devices):
        whole = enp.asarray(expected.copy())
        view = whole[::-2, 3:].T
        launch(load(EXAMPLE / "heat.c")["diffuse"], read(view, 1), write(view), 0.5, tile=(4, 6))
        expected[::-2, 3:] = diffused(expected[::-2, 3:], 0.5)
        assert_same(np.asarray(whole), expected)


def test_types_broadcasting_and_numbers_reach_the_kernel(rng, load, devices):
    row, column = integers(rng, 50, np.float32), integers(rng, (20, 1), np.int8)
    with einfold.options(devices=devices):
        sums = enp.ones((20, 50), "int64")
        operands = read(enp.asarray(row) * 2), read(column), update(sums)
        launch(load(PROBES)["mix"], *operands, 2**60 + 1, np.float32(1.5), tile=(7, 16))
        assert_same(np.asarray(sums), 2**60 + 2 + (3 * row * column).astype(np.int64))


def test_files_stream_through_a_kernel(rng, tmp_path, load, devices):
    start = integers(rng, (300, 200), largest=99)
    np.save(tmp_path / "u.npy", start)
    with einfold.options(**budget(devices, 128 * KiB) | {"host_memory": 256 * KiB}):
        old, new = enp.load(tmp_path / "u.npy", mmap_mode="r"), enp.empty(start.shape)
        launch(load(EXAMPLE / "heat.c")["diffuse"], read(old, halo=1), write(new), 0.25)
        enp.save(tmp_path / "v.npy", new)
    assert_same(np.load(tmp_path / "v.npy"), diffused(start, 0.25))


def test_a_host_function_gets_each_tile_with_its_halo(rng, devices):
    start = integers(rng, (25, 12), np.complex64)
    seen = []

    def shift(tile, factor, old, even, odd):
        seen.append((tile, old))
        padded = np.pad(old, tile.padding((2, 0)))
        even[...] = factor * padded[:-4]
        odd += padded[4:] + start[tile.index]

    with einfold.options(devices=devices):
        both = enp.ones((25, 24), "complex64")
        halves = write(both[:, ::2]), update(both[:, 1::2])
        launch(shift, 3, read(enp.asarray(start), halo=(2, 0)), *halves, tile=(10, 6))
        found = np.asarray(both)
    einfold.release_memory()
    padded = np.pad(start, ((2, 2), (0, 0)))
    assert_same(found[:, ::2], 3 * padded[:-4])
    assert_same(found[:, 1::2], 1 + padded[4:] + start)
    assert [tile.origin for tile, _ in seen] == [(i, j) for i in (0, 10, 20) for j in (0, 6)]
    assert seen[-1][0] == kernels.Tile((20, 6), (5, 6), (25, 12))
    assert_same(seen[-1][1], start[18:, 6:])


def test_a_host_function_gets_a_large_array_in_pieces_and_an_empty_one_not_at_all():
    sizes = []
    for shape in ((3, 300000), (0, 4)):
        launch(lambda tile, x: sizes.append(x.size), read(enp.zeros(shape, "int8")), devices="cpu")
    assert sum(sizes) == 900000
    assert 0 < min(sizes) <= max(sizes) <= 2**18


def test_a_host_functions_error_reaches_the_caller_and_the_next_launch_works():
    x = enp.zeros(10)
    with pytest.raises(ZeroDivisionError):
        launch(lambda tile, x: 1 / 0, update(x))
    with pytest.raises(ValueError, match="read-only"):
        launch(lambda tile, x: x.fill(1), read(x))
    with pytest.raises(ValueError, match="cannot be used from"):
        launch(lambda tile, _: float(x.sum()), read(x))
    launch(lambda tile, x: x.fill(4), write(x))
    assert float(x.sum()) == 40


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "text"),
    [
        (lambda x: [], {}, ValueError, "needs an array"),
        (lambda x: [x], {}, TypeError, "read.*write.*update"),
        (lambda x: [write(x), 1j], {}, TypeError, "real number"),
        (lambda x: [write(x), 2**63], {}, ValueError, "64"),
        (lambda x: [write([1.0])], {}, TypeError, "list"),
        (lambda x: [write(x[0]), read(x)], {}, ValueError, "Only what is read can be broadcast"),
        (lambda x: [write(x), read(x[:3])], {}, ValueError, "broadcast"),
        (lambda x: [write(np.broadcast_to(0.0, (2, 2)))], {}, ValueError, "read-only"),
        (lambda x: [read(x, halo=(1, 1, 1))], {}, ValueError, "halo"),
        (lambda x: [read(x, halo=-1)], {}, ValueError, "negative"),
        (lambda x: [read(x)] * 17, {}, ValueError, "at most 16 arrays"),
        (lambda x: [read(x), *range(17)], {}, ValueError, "at most 16 numbers"),
        (lambda x: [read(np.ones((1,) * 9))], {}, ValueError, "at most 8 axes"),
        (lambda x: [write(x)], {"tile": 5}, ValueError, "an extent for each axis"),
        (lambda x: [write(x)], {"tile": (0, 5)}, ValueError, "positive"),
        (lambda x: [write(x)], {"threads": 2000}, ValueError, "1024 threads"),
        (lambda x: [write(x)], {"tlie": 5}, (TypeError, ValueError), "tlie"),
        (
            lambda x: [write(x)],
            {"tile": (None, None), **budget("sim:1", 32 * KiB)},
            einfold.BudgetError,
            "larger device_memory",
        ),
    ],
)
def test_bad_arguments_are_refused_before_any_write(build, arguments, keywords, error, text):
    x = np.ones((100, 100))
    with pytest.raises(error, match=text):
        launch(kernels.Module(build(PROBES, "so"))["stamp"], *arguments(x), **keywords)
    assert (x == 1).all()


@pytest.mark.parametrize("name", ["stmap", "not_a_function", "__cxa_finalize", ""])
def test_only_a_modules_own_functions_are_kernels(load, devices, name):
    with pytest.raises(ValueError, match="is not a kernel of"):
        launch(load(PROBES)[name], write(np.ones(3)), devices=devices)


@pytest.mark.parametrize(
    ("kind", "title"),
    [
        ("o", "an object file"),
        pytest.param("80.cubin", "a cubin for sm_80", marks=pytest.mark.slow),
        pytest.param("ptx", "PTX for sm_75", marks=pytest.mark.slow),
        pytest.param("hsaco", "an AMD code object for gfx90a", marks=pytest.mark.slow),
    ],
)
def test_sim_rejects_a_module_for_another_kind_of_device(build, tmp_path, kind, title):
    path = build(EXAMPLE / "heat.c", kind)
    with pytest.raises(einfold.SetupError, match=f"(?s)sim:0 cannot load.*{title}.*cc -shared"):
        launch(kernels.Module(path)["diffuse"], write(np.ones(3)), devices="sim:2")
    if kind != "ptx":
        (tmp_path / "half").write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        with pytest.raises(ValueError, match="cut short"):
            kernels.Module(tmp_path / "half")


def test_files_that_are_no_module_for_this_processor(build, tmp_path):
    for path, text in ((tmp_path / "absent", "cannot open"), (PROBES, "not a compiled module")):
        with pytest.raises(ValueError, match=text):
            kernels.Module(path)
    image = bytearray(build(PROBES, "so").read_bytes())
    image[18] = 21  # e_machine: 64-bit PowerPC
    (tmp_path / "foreign.so").write_bytes(image)
    with pytest.raises(einfold.SetupError, match="for another processor"):
        launch(kernels.Module(tmp_path / "foreign.so")["stamp"], write(np.ones(3)), devices="cpu")


def test_a_library_that_is_built_again_is_loaded_again(tmp_path):
    x, modules = np.zeros(3), []
    for value in (1, 2):
        body = f"EINFOLD_FOR_EACH(i) *EINFOLD_AT(double, 0, i) = {value};"
        (tmp_path / "k.c").write_text(f"#include <einfold/tile.h>\nEINFOLD_KERNEL(k) {{ {body} }}")
        modules.append(kernels.Module(compile_module(tmp_path / "k.c", "so", tmp_path / "k.so")))
        launch(modules[-1]["k"], write(x), devices="cpu")
        assert (x == value).all()


def on_each_rank(devices, heat, probes, unusable):
    rank = einfold.Ranks().rank
    start = integers(np.random.default_rng(0), (600, 300), largest=99)
    diffuse = kernels.Module(heat)["diffuse"]
    with einfold.options(**budget(devices, 4096 * KiB)):
        u = enp.asarray(start)
        launch(diffuse, read(u, halo=1), write(u), 0.25, tile=(60, None))
        assert einfold.last_report()["ranks"] == 3
        assert_same(np.asarray(u), diffused(start, 0.25))
        whole = np.empty((300, 600))
        launch(diffuse, read(u.T, halo=1), write(whole), 0.5)
        assert_same(whole.T, diffused(diffused(start, 0.25), 0.5))

        launch(lambda tile, x: x.fill(rank), write(u), tile=(50, None))
        assert_same(np.asarray(u)[:, 0], np.arange(600.0) // 200)
        with pytest.raises(Exception, match=r"(?s)rank 2.*division by zero"):
            launch(lambda tile, x: 1 / (2 - rank), read(u))
        with pytest.raises(einfold.SetupError, match=r"(?s)rank 1.*cannot load"):
            launch(kernels.Module(unusable if rank == 1 else probes)["stamp"], write(u))
        assert float(u.sum()) == 180000


@pytest.mark.slow
@pytest.mark.parametrize("devices", ["sim:2", "cuda"], indirect=True)
def test_three_ranks_share_the_tiles_exchange_halos_and_fail_together(build, devices):
    kind = "fatbin" if devices == "cuda" else "so"
    paths = build(EXAMPLE / "heat.c", kind), build(PROBES, kind), build(PROBES, "o")
    ranks.run_on_ranks(3, on_each_rank, devices, *paths)


@pytest.mark.parametrize("devices", ["sim:2", "cuda:0,0"], indirect=True)
def test_the_example(build, devices):
    path = build(EXAMPLE / "heat.c", "so" if devices == "sim:2" else "fatbin")
    words = [sys.executable, EXAMPLE / "heat.py", path]
    done = ranks.launch(1, words, prefix=[], EINFOLD_CONFIG=f"--devices {devices}")
    assert f"10 tiles on {'sim:0, sim:1' if devices == 'sim:2' else 'cuda:0'}:" in done.stdout


@pytest.mark.parametrize("kind", ["cubin", "fatbin", "ptx"])
def test_every_kind_of_module_runs_on_cuda_with_shared_memory(build, kind):
    require_gpu()
    x = np.arange(80000.0)
    geometry = {"tile": 8000, "blocks": 1, "threads": 96, "shared_bytes": 64000}
    module = kernels.Module(build(PROBES, kind))
    launch(module["reverse"], update(x), devices="cuda:0,0", **geometry)
    assert_same(x, np.arange(80000.0).reshape(10, -1)[:, ::-1].ravel())
    with pytest.raises(ValueError, match="must be an einfold_tile"):
        launch(module["plain"], update(x), devices="cuda")
    with pytest.raises(einfold.SetupError, match="999999 bytes of shared memory"):
        launch(module["reverse"], update(x), devices="cuda", shared_bytes=999999)


def test_cuda_names_the_architecture_that_it_needs(build):
    require_gpu()
    # No GPU runs the cubins of two generations.
    wrong = []
    for kind in ("75.cubin", "80.cubin", "so"):
        try:
            kernel = kernels.Module(build(PROBES, kind))["stamp"]
            launch(kernel, write(np.ones(3, "int64")), write(np.ones(3, "int32")), devices="cuda")
        except einfold.SetupError as error:
            wrong.append(str(error))
    assert "a cubin for sm_" in wrong[0]
    assert "no code for this GPU, which is sm_" in wrong[0]
    assert "nvcc -fatbin" in wrong[-1]
    both = kernels.Module(*(build(PROBES, kind) for kind in ("75.cubin", "80.cubin", "ptx")))
    launch(both["stamp"], write(np.ones(3, "int64")), write(np.ones(3, "int32")), devices="cuda")
    assert both.devices == ["cuda:0"]
