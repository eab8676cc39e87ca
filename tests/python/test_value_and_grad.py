"""Reverse mode in the core. Functions whose names start with `each_` run on every rank."""

import importlib.util
import itertools
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import opt_einsum
import pytest
from gradients import CASES
from killed_runs import scrambled
from networks import filled, lattice
from random_jobs import LAYOUTS, pick, random_expression, relaid
from support import (
    TINY,
    TRANSFORM,
    KiB,
    assert_same,
    assert_within_budgets,
    budget,
    environment,
    integers,
    save_all,
    transform_operands,
)

import einfold
from ranks import barrier, program_for, rank_environment, run_on_ranks, shard_of

SWEEP, STEPS = ["one sweep in core"], ["separate steps"]


def assert_gradients(subscripts, operands, cotangent, found, contract=opt_einsum.contract):
    """An einsum is linear in each operand, so a random direction tests all of a gradient."""
    value, gradients = found
    wide = [np.asarray(x, np.result_type(x, float)) for x in operands]
    np.testing.assert_array_equal(value, contract(subscripts, *wide))
    rng = np.random.default_rng(1)
    for operand, gradient in zip(operands, gradients, strict=True):
        if gradient is None:
            continue
        assert gradient.shape == operand.shape
        direction = rng.integers(-999, 1000, operand.shape).astype(float)
        varied = (
            contract(subscripts, *wide[:n], direction, *wide[n + 1 :])
            for n, other in enumerate(operands)
            if other is operand
        )
        expected = np.sum(sum(varied) * (1 if cotangent is None else cotangent))
        expected = expected.real if operand.dtype.kind == "f" else expected
        assert np.sum(gradient * direction) == expected


def checked(subscripts, operands, cotangent=None, wrt=None, **options):
    plan = einfold.plan(subscripts, *operands, **options)
    value, gradients = plan.value_and_grad(*operands, cotangent=cotangent, wrt=wrt)
    if wrt is not None:
        by_position = dict(zip(wrt, gradients, strict=True))
        gradients = [by_position.get(n) for n in range(len(operands))]
    report = einfold.last_report()
    assert_within_budgets(options)
    assert_gradients(subscripts, operands, cotangent, (value, gradients))
    return report | {"ratio": report["flops"] / max(plan.report["flops"], 1)}


def signs(rng, shapes, dtype=np.float64):
    return [np.sign(x).astype(dtype) for x in filled(rng, shapes)]


def chain(rng, length, rows, columns):
    """A block of rows times signed permutations, one at a time, so that its sums stay small."""
    letters = [opt_einsum.get_symbol(n) for n in range(length + 2)]
    terms = [letters[0] + letters[1], *map("".join, itertools.pairwise(letters[1:]))]
    matrices = [
        np.diag(rng.choice([-1.0, 1], columns))[rng.permutation(columns)] for _ in terms[1:]
    ]
    operands = [integers(rng, (rows, columns)), *matrices]
    path = [(0, 1), *((0, length - n) for n in range(1, length))]
    return ",".join(terms) + "->" + letters[0] + letters[-1], operands, path


def random_case(rng, devices):
    subscripts, shapes = random_expression(rng)
    common = pick(rng, ["f8", "c16", "f4", "c8", "i8"])
    dtypes = [pick(rng, ["f8", "c8", "f4", "i2"]) if rng.random() < 0.2 else common for _ in shapes]
    operands = []
    for shape, dtype in zip(shapes, dtypes, strict=True):
        equals = [x for x in operands if x.shape == shape]
        made = relaid(rng, integers(rng, shape, dtype, largest=1), pick(rng, LAYOUTS))
        operands.append(equals[0] if equals and rng.random() < 0.7 else made)
    result = np.einsum(subscripts, *operands)
    cotangent = relaid(rng, integers(rng, result.shape, result.dtype, 1), pick(rng, LAYOUTS))
    options = {"devices": devices}
    if rng.random() < 0.8:
        options |= budget(devices, pick(rng, [32, 40, 64, 256, 4096]) * KiB)
    labels = sorted(set(subscripts) - set(",.->"))
    if labels and rng.random() < 0.3:
        options["optimize"] = {"slicing": [pick(rng, labels)]}
    return subscripts, operands, cotangent, options


def check_random_case(rng, devices, place=lambda x: x, **more):
    subscripts, operands, cotangent, options = random_case(rng, devices)
    is_conjugated = {id(x): rng.random() < 0.2 for x in operands}
    stored = {id(x): place(np.asarray(x.conj()) if is_conjugated[id(x)] else x) for x in operands}
    stored = {key: einfold.conjugated(x) if is_conjugated[key] else x for key, x in stored.items()}
    given = [stored[id(x)] for x in operands]
    wrt = [n for n in range(len(operands)) if rng.random() < 0.7]
    for name in ("device_memory", "host_memory"):
        options |= (
            {name: options[name] * 4 * einfold.Ranks().size} if more and name in options else {}
        )
    plan = einfold.plan(subscripts, *given, **options, **more)
    value, found = plan.value_and_grad(*given, cotangent=place(cotangent), wrt=wrt)
    assert_within_budgets(options)
    value, *found = (x.gather() if isinstance(x, einfold.Shard) else x for x in (value, *found))
    gradients = [found[wrt.index(n)] if n in wrt else None for n in range(len(operands))]
    assert_gradients(subscripts, operands, cotangent, (value, gradients), np.einsum)


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions(seed, devices):
    for case in range(10):
        check_random_case(
            np.random.default_rng([seed, case, len(devices), ord(devices[-1])]), devices
        )


@pytest.mark.parametrize("subscripts", CASES)
def test_diagonals_broadcasts_and_lone_labels_in_both_ways(subscripts, rng, tmp_path):
    operands = [integers(rng, shape, complex) for shape in CASES[subscripts]]
    cotangent = integers(rng, np.einsum(subscripts, *operands).shape, complex)
    for scalars, options in itertools.product((0, 2), ({}, TINY, {"checkpoint": tmp_path})):
        terms, more = "," * scalars + subscripts, [np.array(n + 2.0) for n in range(scalars)]
        plan = einfold.plan(terms, *more, *operands, **options)
        found = plan.value_and_grad(*more, *operands, cotangent=cotangent)
        assert_gradients(terms, more + operands, cotangent, found, np.einsum)


def test_a_conjugated_operand_may_have_a_narrower_type(rng, devices):
    a, b, c = (integers(rng, (4, 4), dtype) for dtype in ("c8", "c16", "f4"))
    given = einfold.conjugated(a.conj()), b, c
    plan = einfold.plan("ij,jk,kl", *given, devices=devices)
    found = plan.value_and_grad(*given, cotangent=einfold.conjugated(a))
    assert einfold.last_report()["methods"] == SWEEP
    assert_gradients("ij,jk,kl", [a, b, c], a.conj(), found)


def test_a_sum_over_nothing_has_zero_gradients():
    operands = np.ones((2, 0)), np.ones((0, 3)), np.ones(3)
    value, gradients = einfold.plan("ij,jk,k->", *operands).value_and_grad(*operands)
    assert value == 0
    for gradient, operand in zip(gradients, operands, strict=True):
        assert_same(gradient, 0 * operand)


def test_all_gradients_cost_three_values(rng, devices):
    subscripts, shapes = lattice(4, 4, 3)
    operands = signs(rng, shapes)
    for _ in range(3):  # the last is a graph
        report = checked(subscripts, operands, devices=devices)
    assert (report["methods"], report["recomputed_steps"]) == (SWEEP, 0)
    assert report["ratio"] <= 3


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_slices_are_dealt_to_all_devices(dtype, rng, devices):
    subscripts, shapes = lattice(3, 4, 3, open_sites=2)
    options = {"devices": devices, "max_intermediate": 9}
    report = checked(subscripts, signs(rng, shapes, dtype), integers(rng, (3, 3), dtype), **options)
    assert len(report["devices"]) == (
        int(devices[4:]) if devices.startswith("sim") else 1 + ("," in devices)
    )
    assert report["sliced"]
    assert report["ratio"] <= 3.5


def test_a_long_sum_of_slices_keeps_its_digits():
    x, y = np.full(40_000, 0.1, np.float32), np.ones((), np.float32)
    plan = einfold.plan("i,i,->", x, x, y, optimize={"path": [(0, 1), (0, 1)], "slicing": "i"})
    np.testing.assert_allclose(plan.value_and_grad(x, x, y, wrt=2)[1], 400, rtol=2e-5)


@pytest.mark.parametrize("where", ["cpu", "sim:1"])
def test_a_quarter_of_the_kept_values_costs_under_six_values(where, rng):
    subscripts, shapes = lattice(5, 8, 3)
    operands = signs(rng, shapes, complex)
    operands = [x * (rng.random(x.shape) < 0.4) for x in operands]
    path = [(0, 1), *((0, len(shapes) - n) for n in range(2, len(shapes)))]
    ample = checked(subscripts, operands, optimize=path, devices=where)
    kept = ample["peak_host_bytes" if where == "cpu" else "peak_device_bytes"]
    report = checked(subscripts, operands, optimize=path, **budget(where, kept // 4))
    assert report["recomputed_steps"] > 0
    assert 3 < report["ratio"] <= 6


def test_a_wide_label_is_cut_into_uneven_blocks(rng, devices):
    operands = [integers(rng, (extent, 2)) for extent in (211, 197, 211, 197)]
    options = budget(devices, 96 * KiB) | {"optimize": {"path": [(0, 1)] * 3, "slicing": "a"}}
    report = checked("ia,ja,ib,jb->", operands, **options)
    assert any(loop["extent"] % loop["block"] for loop in report["loops"])
    assert report["scratch_bytes"] == 0


def test_operands_and_intermediates_past_the_budgets(rng, devices, tmp_path):
    k, u, *_ = transform_operands(rng, 24, complex)
    options = budget(devices, 48 * KiB) | {"host_memory": 48 * KiB, "scratch": tmp_path}
    report = checked(TRANSFORM, [k, u, u, u], integers(rng, k.shape, complex), **options)
    assert report["methods"] == STEPS or devices == "cpu"  # which reads operands in place
    assert report["ratio"] <= 6


def test_values_spill_to_scratch(rng, tmp_path):
    subscripts, operands, path = chain(rng, 7, 300, 40)
    options = budget("sim:1", 64 * KiB) | {
        "host_memory": 64 * KiB,
        "scratch": tmp_path,
        "optimize": path,
    }
    report = checked(subscripts, operands, integers(rng, (300, 40)), **options)
    assert report["scratch_bytes"] > 0
    assert report["ratio"] <= 6


def test_a_value_that_may_not_rest_is_a_part_of_its_readers(rng):
    operands = [integers(rng, (extent, 30)) for extent in (200, 190, 200, 190)]
    options = budget("sim:1", 64 * KiB) | {"max_intermediate": 9000, "optimize": [(0, 1)] * 3}
    report = checked("ia,ja,ib,jb->", operands, **options)
    assert (report["methods"], report["scratch_bytes"]) == (STEPS, 0)


@pytest.mark.parametrize("options", [{}, TINY | {"host_memory": 64 * KiB}], ids=["ample", "tiny"])
def test_files_and_stores_in_and_out(options, rng, tmp_path):
    h5py = pytest.importorskip("h5py")
    k, u, v, _ = transform_operands(rng, 20)
    cotangent = integers(rng, k.shape)
    paths = save_all(tmp_path, [k, u, cotangent])
    with h5py.File(tmp_path / "all.h5", "w") as file:
        stored = file.create_dataset("v", data=v, chunks=(7, 7))
        given = paths[0], paths[1], stored, str(paths[1])
        out = [tmp_path / "k.npy", file.create_dataset("u", u.shape, float), None]
        plan = einfold.plan(TRANSFORM, *given, **options)
        value, found = plan.value_and_grad(*given, cotangent=paths[2], wrt=[0, 3, 2], out=out)
        assert_within_budgets(options)
        gradients = [np.load(found[0]), found[1][...], found[2], None]
    assert_gradients(TRANSFORM, [k, u, v, u], cotangent, (value, gradients))


@pytest.mark.parametrize("options", [{}, TINY], ids=["ample", "tiny"])
def test_dense_operands_beside_structured_ones(options, rng):
    sparse = pytest.importorskip("scipy.sparse")
    u, k = integers(rng, (30, 20)), integers(rng, (30, 30)) * (rng.random((30, 30)) < 0.1)
    k, cotangent = k + k.T, integers(rng, (20, 20))
    packed = einfold.Packed(k[np.tril_indices(30)], k.shape, [(0, 1)])
    for given in (sparse.csr_array(k), packed, einfold.Symmetric(k, [(0, 1)])):
        plan = einfold.plan("ij,ia,jb->ab", given, u, u, **options)
        found = plan.value_and_grad(given, u, u, cotangent=cotangent)
        assert (found[1][0] is None) != isinstance(given, einfold.Symmetric)
        assert_gradients("ij,ia,jb->ab", [k, u, u], cotangent, found)
        if found[1][0] is None:
            with pytest.raises(TypeError, match="can have no gradient"):
                plan.value_and_grad(given, u, u, cotangent=cotangent, wrt=[0])


@pytest.mark.parametrize("subscripts", ["ijk,ir,jr,kr->", "ijk,ia,jb,kc->abc", "ijk,jr,kr,is->rs"])
def test_gradients_follow_the_fibres_of_a_sparse_operand(subscripts, rng, devices):
    pytest.importorskip("scipy", minversion="1.15")
    from scipy import sparse

    side, entries = 3000, 500
    values, where = integers(rng, entries), rng.integers(0, side, (3, entries))
    operands = [sparse.coo_array((values, where), shape=(side,) * 3)]
    operands += [integers(rng, (side, 4)) for _ in range(3)]

    def by_entries(_, *wide):
        terms, output = subscripts.split("->")
        terms = terms.split(",")[1:]
        rows = [x[where["ijk".index(term[0])]] for x, term in zip(wide, terms, strict=True)]
        return np.einsum(f"e,{','.join('e' + term[1] for term in terms)}->{output}", values, *rows)

    cotangent = integers(rng, np.shape(by_entries(None, *operands[1:])))
    plan = einfold.plan(subscripts, *operands, devices=devices)
    value, gradients = plan.value_and_grad(*operands, cotangent=cotangent)
    assert_gradients(subscripts, operands[1:], cotangent, (value, gradients[1:]), by_entries)
    report = einfold.last_report()
    assert report["flops"] < 6 * plan.report["flops"]
    assert report["peak_host_bytes"] + report["peak_device_bytes"] < side**2
    assert report["scratch_bytes"] == 0


def test_a_small_sparse_operand_leaves_a_network_its_sweep(rng, devices):
    sparse = pytest.importorskip("scipy.sparse")
    subscripts, shapes = lattice(4, 4, 3)
    operands = signs(rng, shapes)
    given = [sparse.csr_array(operands[0]), *operands[1:]]
    found = einfold.plan(subscripts, *given, devices=devices).value_and_grad(*given)
    assert einfold.last_report()["methods"] == SWEEP
    assert_gradients(subscripts, operands, None, found)


def test_wrt_and_the_types_of_gradients(rng):
    a, b, c = integers(rng, (3, 3), "f2"), integers(rng, (3, 3), "c8"), integers(rng, 3, "i1")
    plan = einfold.plan("ij,jk,k,i->", a.shape, b.shape, c.shape, c.shape)
    value, gradients = plan.value_and_grad(a, b, c, c)
    assert [x.dtype for x in (value, *gradients)] == ["c8", "f2", "c8", "c8", "c8"]
    assert gradients[2] is gradients[3]
    assert_same(plan.value_and_grad(a, b, c, c, wrt=-1)[1], gradients[2])
    assert_same(plan.value_and_grad(a, b, c, c, wrt=[b], cotangent=2)[1][0], 2 * gradients[1])
    assert plan.value_and_grad(a, b, c, c, wrt=[]) == (value, [])


def test_the_cost_is_known_beforehand(rng):
    subscripts, shapes = lattice(5, 6, 4)
    options = budget("cpu", 200 * KiB) | {"search_trials": 1}
    planned = einfold.plan(subscripts, *shapes, **options).gradient_report()
    operands = [x * (rng.random(x.shape) < 0.3) for x in signs(rng, shapes)]
    report = checked(subscripts, operands, **options)
    for key in ("flops", "peak_host_bytes", "loops", "recomputed_steps"):
        assert planned[key] == report[key]
    assert (
        einfold.plan(subscripts, *shapes, **options).gradient_report([0])["flops"] < report["flops"]
    )


def test_bad_requests_say_what_is_wrong(rng):
    a, b, c = (integers(rng, (3, 3)) for _ in range(3))
    plan = einfold.plan("ij,jk,kl", a, b, c)
    for kind, message, keywords in (
        (ValueError, r"need a cotangent of that shape", {"cotangent": None}),
        (ValueError, r"cotangent has shape \(3,\)", {"cotangent": a[0]}),
        (TypeError, "cannot cast the cotangent", {"cotangent": 1j * a}),
        (ValueError, "only 3 operands", {"wrt": [3]}),
        (TypeError, "must list positions", {"wrt": ["a"]}),
        (ValueError, "for each of 3 gradients", {"out": [a]}),
        (ValueError, "shares memory with operand 1", {"wrt": 0, "out": b}),
        (ValueError, r"must have \(3, 3\)", {"wrt": 0, "out": np.empty(3)}),
        (
            TypeError,
            "cannot cast the gradient of operand 0",
            {"wrt": 0, "out": np.empty((3, 3), int)},
        ),
    ):
        with pytest.raises(kind, match=message):
            plan.value_and_grad(a, b, c, **{"cotangent": a} | keywords)
    with pytest.raises(ValueError, match="the plan is for"):
        plan.value_and_grad(a, b, c[:, :2], cotangent=a[:, :2])
    with pytest.raises(ValueError, match="strip_exponent cannot be used for gradients"):
        einfold.plan("ij,ij", a, b, strip_exponent=True).value_and_grad(a, b)
    with pytest.raises(TypeError, match="not bool"):
        einfold.plan("ij,ij", a > 0, b > 0).value_and_grad(a > 0, b > 0)


@pytest.mark.slow
def test_the_example_lowers_the_energy_within_its_budget():
    example = Path(__file__).parents[2] / "examples" / "variational_circuit.py"
    words = [sys.executable, example, "--steps=20"]
    output = subprocess.check_output(words, env=environment(), text=True)
    errors = [float(x) for x in re.findall(r"(\S+)% above", output)]
    assert 0 < errors[2] < errors[1] < errors[0] / 3
    used, kept = map(float, re.findall(r"(\S+) MiB", output))
    assert used <= 1 < kept / 2


def test_threads_share_a_plan(rng):
    subscripts, shapes = lattice(3, 4, 3)
    plan, results = einfold.plan(subscripts, *shapes, devices="sim:1"), []

    def work(operands):
        results.extend((operands, plan.value_and_grad(*operands)) for _ in range(4))

    threads = [threading.Thread(target=work, args=[signs(rng, shapes)]) for _ in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(results) == 12
    for operands, found in results:
        assert_gradients(subscripts, operands, None, found)


def saved_run(name):
    """Those of fixtures/gradient_v1, which the command at the end of this file makes."""
    if name == "sweep":
        subscripts, shapes = lattice(3, 3, 3, open_sites=1)
        operands = [
            np.sign(scrambled(shape, 99 * n)).astype(float) for n, shape in enumerate(shapes)
        ]
        return subscripts, operands, {"optimize": {"slicing": list("bcdefg")}, "search_trials": 1}
    operands = [scrambled((4, 200)[:: (-1) ** n], n).astype(float) for n in range(4)]
    return "ia,aj,jb,bk->ik", operands, {"optimize": [(0, 1)] * 3, "device_memory": 32 * KiB}


def each_saved_run(name, folder, devices="sim:1", comm=None):
    subscripts, operands, options = saved_run(name)
    shape = opt_einsum.contract_path(subscripts, *operands)[1].size_dict
    cotangent = scrambled([shape[label] for label in subscripts.split("->")[1]], 5).astype(float)
    return checked(
        subscripts, operands, cotangent, devices=devices, checkpoint=folder, comm=comm, **options
    )


def kill_once_saved(name, folder):
    def progress():
        words = (folder / "gradient-0.state").read_text().split()
        return len(words) > 23 if name == "steps" else int(words[-4]) > 2

    with subprocess.Popen(
        program_for(1, each_saved_run, name, folder), env=rank_environment()
    ) as child:
        while child.poll() is None:
            if (folder / "gradient-0.state").exists() and progress():
                child.send_signal(signal.SIGKILL)
            time.sleep(0.0002)


def saved_copy(name, tmp_path):
    return shutil.copytree(Path(__file__).parent / "fixtures/gradient_v1" / name, tmp_path / name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "devices"), [("sweep", "cpu"), ("sweep", "sim:2"), ("steps", "sim:1")]
)
def test_a_checkpoint_resumes_with_its_progress(name, devices, tmp_path):
    whole = each_saved_run(name, tmp_path / "fresh", devices)
    folder = saved_copy(name, tmp_path)
    resumed = each_saved_run(name, folder, devices)
    assert resumed["methods"] == whole["methods"] == (SWEEP if name == "sweep" else STEPS)
    assert resumed["flops"] < 0.97 * whole["flops"]
    assert not [*folder.iterdir(), *(tmp_path / "fresh").iterdir()]


@pytest.mark.parametrize("name", ["sweep", "steps"])
@pytest.mark.parametrize("damaged", ["data", "state"])
def test_a_damaged_checkpoint_is_redone(name, damaged, tmp_path):
    file = saved_copy(name, tmp_path) / f"gradient-0.{damaged}"
    file.write_bytes(file.read_bytes()[:-9] if damaged == "state" else b"\1" * file.stat().st_size)
    with pytest.warns(Warning, match="damaged"):
        each_saved_run(name, file.parent)


def test_a_checkpoint_of_other_work_is_refused(tmp_path):
    subscripts, operands, options = saved_run("sweep")
    plan = einfold.plan(subscripts, *operands, checkpoint=saved_copy("sweep", tmp_path), **options)
    with pytest.raises(ValueError, match="is of other inputs"):
        plan.value_and_grad(*operands, cotangent=np.full(3, 7.0))
    with pytest.raises(ValueError, match="is of other gradients"):
        plan.value_and_grad(*operands, cotangent=np.ones(3), wrt=[0])


def each_gradient_on_ranks(folder):
    world = einfold.Ranks()
    for seed in range(12):
        rng = np.random.default_rng(seed)

        def place(array, rng=rng, seed=seed):
            return shard_of(array, rng) if array.ndim and seed % 2 and rng.random() < 0.5 else array

        check_random_case(rng, pick(rng, ["cpu", "sim:1"]), place, comm="world")

    rng = np.random.default_rng(0)
    subscripts, shapes = lattice(3, 4, 3)
    report = checked(subscripts, signs(rng, shapes), max_intermediate=9, comm="world")
    assert (report["methods"], report["ranks"]) == (SWEEP, world.size)
    assert report["ratio"] <= 3.5
    assert all(rank["flops"] > 0 for rank in report["per_rank"])

    subscripts, operands, path = chain(rng, 5, 900, 40)
    for more in ({}, {"checkpoint": folder + "/steps"}):
        options = {"host_memory": 192 * KiB * world.size, "optimize": path, "comm": "world"} | more
        report = checked(
            subscripts,
            operands,
            integers(rng, (900, 40)),
            devices="sim:1",
            device_memory=64 * KiB * world.size,
            **options,
        )
        assert report["methods"] == STEPS
        assert report["scratch_bytes"] > 0

    if importlib.util.find_spec("scipy"):
        from scipy.sparse import csr_array

        k, u = integers(rng, (60, 60)) * (rng.random((60, 60)) < 0.02), integers(rng, (60, 5))
        given, cotangent = (csr_array(k), u, u), integers(rng, (5, 5))
        for more in ({}, {"checkpoint": folder + "/sparse"}):
            plan = einfold.plan("ij,ia,jb->ab", *given, comm="world", **more)
            found = plan.value_and_grad(*given, cotangent=cotangent)
            assert_gradients("ij,ia,jb->ab", [k, u, u], cotangent, found)

    whole = each_saved_run("sweep", folder + "/fresh", comm="world")["flops"]
    assert each_saved_run("sweep", folder + "/sweep", comm="world")["flops"] < 0.97 * whole
    barrier()
    assert not list(Path(folder).glob("*/*"))


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 3])
def test_ranks_share_gradients(size, tmp_path):
    saved_copy("sweep", tmp_path)
    run_on_ranks(size, each_gradient_on_ranks, tmp_path)


if __name__ == "__main__":
    for each in ("sweep", "steps"):
        kill_once_saved(each, Path(sys.argv[1]) / each)
