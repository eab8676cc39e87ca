"""A call on plain arrays takes a short way, which must notice whatever else has changed."""

import numpy as np
import pytest
from support import assert_same, check, integers
from test_frameworks import load_torch

import einfold
from einfold import _core

CHAIN = "ij,jk,kl->il"


@pytest.fixture
def operands(rng):
    return [integers(rng, (4, 4)) for _ in range(3)]


def forbid_the_general_way(monkeypatch):
    monkeypatch.setattr(_core, "Operands", None)


@pytest.mark.parametrize("options", [{}, {"order": "C", "threads": 1}, {"devices": "sim:2"}])
@pytest.mark.parametrize("subscripts", [CHAIN, "ij,jk,ki"])
def test_a_repeated_call_reads_its_own_operands(subscripts, options, operands, rng, monkeypatch):
    first = check(subscripts, *operands, **options)
    einfold.einsum("i", np.ones(1))
    forbid_the_general_way(monkeypatch)
    second = check(subscripts, *(integers(rng, (4, 4)) for _ in range(3)), **options)
    assert type(second) is type(first)
    assert len(einfold.last_report()["ssa_path"]) == 2
    assert_same(first, np.einsum(subscripts, *operands))


def test_a_plan_takes_the_short_way_only_for_its_own_layouts(operands, monkeypatch):
    plan = einfold.plan(CHAIN, *operands)
    others = [x.T for x in operands]
    assert_same(plan(*others), np.einsum(CHAIN, *others))
    forbid_the_general_way(monkeypatch)
    assert_same(plan(*operands[::-1]), np.einsum(CHAIN, *operands[::-1]))


def test_a_plan_takes_the_short_way_only_into_an_out_like_its_result(operands, monkeypatch):
    plan = einfold.plan(CHAIN, *operands)
    expected = np.einsum(CHAIN, *operands)
    for _ in range(2):
        for out in (np.empty((4, 4)), np.empty((4, 4)).T, np.empty((4, 4), complex)):
            assert plan(*operands, out=out) is out
            np.testing.assert_array_equal(out, expected)
    with pytest.raises(ValueError, match="read-only"):
        plan(*operands, out=np.frombuffer(bytes(128)).reshape(4, 4))
    forbid_the_general_way(monkeypatch)
    assert_same(plan(*operands, out=np.empty((4, 4))), expected)
    assert_same(plan(*operands, out=operands[0]), expected)


@pytest.mark.parametrize("subscripts", [CHAIN, "lpk,qkr->plrq", "iij,jk->k", "...j,...j->..."])
def test_new_shapes_take_the_short_way(subscripts, rng, monkeypatch):
    forbid_the_general_way(monkeypatch)
    terms = subscripts.partition("->")[0].split(",")
    for _ in range(300):  # more shapes than the cache of plans holds
        extents = {label: int(rng.integers(1, 8)) for label in subscripts}
        operands = [integers(rng, [extents[label] for label in term]) for term in terms]
        assert_same(einfold.einsum(subscripts, *operands), np.einsum(subscripts, *operands))


def test_a_known_pattern_still_checks_the_extents():
    einfold.einsum("iij,jk", np.ones((2, 2, 3)), np.ones((3, 4)))
    with pytest.raises(ValueError, match="'j' has extent 3 in operand 0 against 5 in operand 1"):
        einfold.einsum("iij,jk", np.ones((2, 2, 3)), np.ones((5, 4)))
    with pytest.raises(ValueError, match="A diagonal needs equal extents"):
        einfold.einsum("iij,jk", np.ones((2, 6, 3)), np.ones((3, 4)))


def test_a_small_call_reports_what_the_planner_would(rng):
    shapes = [(9, 30), (30, 17), (17, 40)]
    einfold.einsum(CHAIN, *(integers(rng, shape) for shape in shapes))
    report = einfold.last_report()
    assert report.pop("seconds") > 0
    planned = einfold.plan(CHAIN, *shapes, devices="cpu", host_memory="1g").report
    assert report.pop("estimated_seconds") == pytest.approx(planned.pop("estimated_seconds"))
    assert report == planned


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


CHANGES = {
    "shape": lambda x: x[:3],
    "empty": lambda x: x[:0],
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1],
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
    "type": lambda x: x.astype(np.int64),
    "byte order": lambda x: x.astype(">f8"),
    "unaligned": unaligned,
    "between elements": lambda x: np.rec.fromarrays([x + 0j, x])["f0"].view(np.ndarray),
    "list": lambda x: x.tolist(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_another_layout_is_noticed(change, operands):
    for first in [operands[0], change(operands[0])] * 2:
        check(CHAIN, first, *operands[1:])


def test_the_order_of_the_result_is_kept(operands):
    fortran = [x.T for x in operands]
    for order in "CKFCKF":
        assert check(CHAIN, *fortran, order=order).flags.c_contiguous == (order == "C")


def test_options_from_anywhere_are_noticed(operands, monkeypatch):
    single = {"dtype": "float32", "casting": "unsafe"}
    for _ in range(2):
        check(CHAIN, *operands)
        check(CHAIN, *operands, **single)
        with einfold.options(**single):
            assert einfold.einsum(CHAIN, *operands).dtype == np.float32
    monkeypatch.setenv("EINFOLD_CONFIG", "--no-such-option")
    with pytest.raises(ValueError, match="EINFOLD_CONFIG"):
        einfold.einsum(CHAIN, *operands)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torch_tensors_repeat_unless_their_flags_change(device, rng, monkeypatch):
    torch = load_torch(device == "cuda")

    def draw():
        return torch.tensor(integers(rng, (4, 4), np.complex64), device=device)

    def check_torch(*tensors):
        found = einfold.einsum(CHAIN, *tensors)
        assert found.device == tensors[0].device
        assert torch.equal(found.cpu(), torch.einsum(CHAIN, *(x.cpu() for x in tensors)))

    for _ in range(2):
        check_torch(draw(), draw(), draw())
        check_torch(draw().conj(), draw(), draw())
        check_torch(draw().T, draw(), draw())
        with torch.no_grad():
            check_torch(draw().requires_grad_(), draw(), draw())
    assert einfold.einsum(CHAIN, draw().requires_grad_(), draw(), draw()).requires_grad
    a, b = draw(), draw()
    plan = einfold.plan("ij,jk->ik", a, b)
    for out in (draw().conj(), draw().conj(), draw(), draw()):
        version = out._version
        assert torch.equal(plan(a, b, out=out), a @ b)
        assert out._version > version
    forbid_the_general_way(monkeypatch)
    assert torch.equal(plan(b, a, out=draw()), b @ a)
    check_torch(draw(), draw(), draw())
    if device == "cuda":
        with torch.cuda.stream(torch.cuda.Stream()):
            check_torch(draw(), draw(), draw())
