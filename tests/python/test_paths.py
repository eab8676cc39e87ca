"""Paths and slices in and out: other libraries' forms, saved plans, network files and the page."""

import json
import pickle
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import opt_einsum
import pytest
from networks import as_network, filled, lattice, rescore, write_network
from support import assert_same, environment, run_command, save_all

import einfold

FIXTURES = Path(__file__).parent / "fixtures"
SUBSCRIPTS, SHAPES = lattice(3, 4, extent=3, open_sites=2)


@pytest.fixture
def operands(rng):
    return filled(rng, SHAPES)


@pytest.fixture
def expected(operands):
    return opt_einsum.contract(SUBSCRIPTS, *operands)


def steps_of(path):
    return [tuple(sorted(step)) for step in path]


def test_our_path_serves_numpy_and_opt_einsum(operands, expected):
    path, info = einfold.contract_path(SUBSCRIPTS, *operands)
    assert_same(np.einsum(SUBSCRIPTS, *operands, optimize=["einsum_path", *path]), expected)
    _, theirs = opt_einsum.contract_path(SUBSCRIPTS, *operands, optimize=path)
    assert (info.opt_cost, info.largest_intermediate) == (
        theirs.opt_cost,
        theirs.largest_intermediate,
    )
    assert einfold.contract_path(SUBSCRIPTS, *SHAPES, shapes=True)[0] == path


def test_the_paths_of_opt_einsum_are_followed(operands, expected):
    path, info = opt_einsum.contract_path(SUBSCRIPTS, *operands, optimize="greedy")
    for optimize in (path, info, {"path": path}, opt_einsum.paths.greedy):
        result, (followed, _) = einfold.contract(
            SUBSCRIPTS, *operands, optimize=optimize, return_info=True
        )
        assert_same(result, expected)
        if not callable(optimize):
            assert followed == steps_of(path)


def test_an_optimizer_sees_no_ellipsis_or_broadcast(rng):
    a, b, c = filled(rng, [(5, 1, 2, 3), (4, 3, 3), (1, 3, 2)])
    optimizer = opt_einsum.DynamicProgramming()
    assert_same(einfold.einsum("...ij,...jk,...kl", a, b, c, optimize=optimizer), a @ b @ c)


@pytest.mark.parametrize("limit", [27, "max_input"])
def test_a_memory_limit_is_kept_by_slices(operands, expected, limit):
    _, info = einfold.contract_path(SUBSCRIPTS, *operands, memory_limit=limit)
    for keywords in ({"memory_limit": limit}, {"optimize": info}):
        assert_same(einfold.contract(SUBSCRIPTS, *operands, **keywords), expected)
        largest = rescore(SUBSCRIPTS, SHAPES, einfold.last_report())[1]
        assert largest == einfold.last_report()["largest_intermediate"]
        assert largest <= (81 if limit == "max_input" else limit)
    assert [(label, 1) for label in einfold.last_report()["sliced"]] == list(info.slices)


def test_the_keywords_of_cuquantum(rng):
    a, b = filled(rng, [(3, 4), (4, 5)], complex)
    qualifiers = np.array([(1, 0), (0, 0)], [("is_conjugate", "i4"), ("requires_grad", "i4")])
    result, (path, info) = einfold.contract(
        *(a, ["row", "inner"], b, ["inner", "column"], ["row", "column"]),
        options={"memory_limit": "1 MiB", "blocking": "auto"},
        optimize={"slicing": [("inner", 1)], "samples": 2, "seed": 7},
        qualifiers=qualifiers,
        return_info=True,
        devices="sim:1",
    )
    assert_same(result, a.conj() @ b)
    assert (path, info.slices, info.num_slices) == ([(0, 1)], (("inner", 1),), 4)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"optimize": [(0, 1), (0, 2)]}, r"step 1 of the path is \(0, 2\)"),
        ({"optimize": [(0, 1), 7]}, "step 1 of the path is 7"),
        ({"optimize": [(0, 1)]}, "leaves 2 tensors"),
        ({"optimize": {"slicing": "q"}}, "'q' is to be sliced, but is in no operand"),
        ({"optimize": {"slicing": "jj"}}, "'j' is to be sliced twice"),
        ({"optimize": {"slicing": [("j", 2)]}}, "must have extent 1"),
        ({"optimize": {"pth": []}}, "no 'pth'"),
        ({"options": {"compute_type": 4}}, "no 'compute_type'"),
        ({"memory_limit": "8g"}, "memory_limit is '8g'"),
    ],
)
def test_a_bad_path_or_keyword_is_named(keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        einfold.contract("ij,jk,kl", *[np.ones((2, 2))] * 3, **keywords)


def test_opt_einsum_takes_our_optimizer(operands, expected):
    optimizer = pickle.loads(pickle.dumps(einfold.Optimizer(search_trials=1, seed=3)))
    assert_same(opt_einsum.contract(SUBSCRIPTS, *operands, optimize=optimizer), expected)
    assert_same(einfold.contract(SUBSCRIPTS, *operands, optimize=optimizer), expected)
    with pytest.raises(ValueError, match="cannot hold slices"):
        opt_einsum.contract(SUBSCRIPTS, *operands, optimize=optimizer, memory_limit=10)


def test_trees_go_to_and_from_cotengra_with_their_slices(operands, expected):
    cotengra = pytest.importorskip("cotengra")
    plan = einfold.plan(SUBSCRIPTS, *SHAPES, max_intermediate=9)
    ours = plan.to_cotengra()
    assert (ours.nslices, ours.max_size()) == (plan.report["slices"], 9)
    assert_same(ours.contract(operands), expected)

    network = as_network(SUBSCRIPTS.swapcase(), SHAPES)  # the tree has labels of its own
    theirs = cotengra.array_contract_tree(**network, optimize="greedy", canonicalize=False)
    theirs.slice_(target_size=9)
    assert_same(einfold.einsum(SUBSCRIPTS, *operands, optimize=theirs), expected)
    report = einfold.last_report()
    assert {label.swapcase() for label in report["sliced"]} == set(theirs.sliced_inds)
    assert rescore(SUBSCRIPTS, SHAPES, report)[0] == theirs.contraction_cost()


@pytest.mark.slow
def test_quimb_takes_our_optimizer():
    tensors = pytest.importorskip("quimb.tensor")
    network = tensors.TN2D_rand(4, 4, 3, seed=0)
    optimizer = einfold.Optimizer(max_intermediate=27)
    assert network.contract(all, optimize=optimizer) == pytest.approx(network.contract(all))
    tree = network.contraction_tree(optimizer)
    assert tree.nslices > 1
    assert tree.max_size() <= 27


def test_a_saved_plan_keeps_its_tree_and_slices(operands, expected, tmp_path):
    network = write_network(tmp_path / "network.json", SUBSCRIPTS, SHAPES)
    saved, out = tmp_path / "plan.json", tmp_path / "out.npy"
    printed = run_command(
        "plan", network, "--max-intermediate", 9, "--json", "--save", saved
    ).stdout
    loaded = einfold.load_plan(saved, devices="sim:2")
    assert_same(loaded(*operands), expected)
    for key in ("ssa_path", "sliced"):
        assert einfold.last_report()[key] == json.loads(printed)[key]
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == saved.read_text()

    files = save_all(tmp_path, operands)
    run_command("contract", saved, *files, "-o", out)
    assert_same(np.load(out), expected)
    refusal = run_command("contract", saved, *files[::-1], "-o", out, status=2).stderr
    assert "operand 0 has shape (3, 3), but" in refusal


def test_a_saved_plan_keeps_diagonals_and_broadcasts(rng, tmp_path):
    arrays = filled(rng, [(1, 4, 1, 3, 3), (5, 1, 1, 3, 2), ()], "f4")
    einfold.plan("...ii,...ij,->j...", *arrays).save(tmp_path / "plan.json")
    found = einfold.load_plan(tmp_path / "plan.json")(*arrays)
    assert_same(found, np.einsum("...ii,...ij,->j...", *arrays))


def test_version_1_of_saved_plans_still_loads(rng):
    plan = einfold.load_plan(FIXTURES / "plan_v1.json")
    a, b, c = filled(rng, [(2, 3), (3, 4), (4, 5)], "f4")
    assert_same(plan(a, b, c), a @ b @ c)
    assert (plan.path, plan.report["sliced"]) == ([(1, 2), (0, 1)], ["i", "k"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"einfold_plan": 2}, "einfold_plan is 2, but this einfold reads version 1"),
        (
            {"ssa_path": [[1, 2], [0, 1]]},
            r"ssa_path\[1\]\[1\] is 1, which an earlier step has used",
        ),
        ({"ssa_path": [[1, 2], [0, 4]]}, r"ssa_path\[1\]\[1\] is 4, but must be .* 0 to 3"),
        ({"ssa_path": [[1, 1]]}, r"ssa_path\[0\] names 1 twice"),
        ({"ssa_path": [[1, 2], "x"]}, r"ssa_path\[1\] must be a list"),
        ({"ssa_path": [[1, 2]]}, "ssa_path leaves 2 tensors"),
        ({"ssa_path": None, "path": [[0, 1], [0.5, 1]]}, r"path\[1\]\[0\] is 0.5"),
        ({"sliced": ["i", "q"]}, r'sliced\[1\] has the label "q"'),
        ({"dtype": "float31"}, "dtype: .*float31"),
        ({"inputs": [["i", "j"], ["j", None], ["k", "l"]]}, r"inputs\[1\]\[1\] must be"),
    ],
)
def test_a_fault_in_a_file_is_named_with_its_place(change, message, tmp_path):
    file = tmp_path / "bad.json"
    file.write_text(json.dumps(json.loads((FIXTURES / "plan_v1.json").read_text()) | change))
    with pytest.raises(ValueError, match=f"bad.json: {message}"):
        einfold.load_plan(file)


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_labels_and_file_names_stay_text_in_the_page(tmp_path):
    label = "</title></svg><script src='x'>&amp;\""
    network = {"inputs": [[label, "j"], ["j"]], "output": [label], "size_dict": {label: 2, "j": 3}}
    (tmp_path / "network.json").write_text(json.dumps(network))
    files = [tmp_path / "<img src=x>.npy", tmp_path / "b.npy"]
    np.save(files[0], np.ones((2, 3)))
    np.save(files[1], np.ones(3))
    run_command("plan", tmp_path / "network.json", *files, "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert label in page.text
    assert str(files[0]) in page.text
    assert page.tags.count("svg") == 3
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes


@pytest.mark.parametrize(
    ("subscripts", "shapes", "options"),
    [
        (SUBSCRIPTS, SHAPES, {"max_intermediate": 9, "devices": "sim:3"}),
        (SUBSCRIPTS, SHAPES, {"strip_exponent": True}),
        (SUBSCRIPTS, SHAPES, {"checkpoint": "folder", "devices": "sim:2"}),
        (*lattice(6, 6, extent=2**12), {"search_trials": 0}),
        ("ijk,il,jm,kn->lmn", [(99,) * 3, *[(99, 99)] * 3], {"host_memory": "1MiB"}),
    ],
)
def test_the_page_has_every_step(subscripts, shapes, options, tmp_path):
    einfold.plan(subscripts, *shapes, **options).save_html(tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert (page.tags.count("circle"), page.tags.count("tr")) == (2 * len(shapes) - 1, len(shapes))
    assert not re.search(r"\bnan\b", (tmp_path / "page.html").read_text(encoding="utf-8"))


@pytest.mark.slow
def test_the_circuit_example_matches_its_state_vector():
    example = Path(__file__).parents[2] / "examples" / "circuit_amplitudes.py"
    done = subprocess.run(
        [sys.executable, example], env=environment(), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("20 qubits")
    assert "\n1 slices" not in done.stdout
