"""The derivatives of factorizations, for torch and JAX alike.

Each is written as a pullback, from the gradients of the results to those of the operands. A
gradient g of x means that the loss changes by Re sum(conj(g) dx), as in torch, and None stands
for zeros. Forward mode is the transpose. Every product and solve is einfold's, within the budgets.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from einfold._tracing.step import Framework, Step

# Values that differ by less than epsilon to this power, times the largest, are equal. That is 54
# epsilons of float32, which is about what a solver leaves between them, and 8192 of float64.
_TIE_EXPONENT = 0.75


@dataclasses.dataclass(frozen=True)
class Pullback:
    """One backward step. With `is_linear`, it is linear in the gradients, and can be transposed."""

    framework: Framework
    step: Step
    wanted: Sequence[bool]  # for each operand
    is_linear: bool = False

    def __call__(self, saved: Sequence[Any], gradients: Sequence[Any]) -> list[Any]:
        """`saved` is what `saved_for` gave. A status has no place among the gradients."""
        if all(gradient is None for gradient in gradients):
            return [None] * len(self.wanted)
        found = _RULES[self.step.name](self, *saved, *gradients)
        found += [None] * (len(self.wanted) - len(found))
        return [x if is_wanted else None for x, is_wanted in zip(found, self.wanted, strict=True)]

    @property
    def xp(self) -> Any:
        return self.framework.xp

    def product(self, terms: str, *factors: Any) -> Any:
        """The matrix with the labels ij, for each member of the batch."""
        subscripts = ",".join(f"...{term}" for term in terms.split(",")) + "->...ij"
        return self.framework.einsum(subscripts, factors, self.step.nested("").options)

    def overlap(self, left: Any, right: Any) -> Any:
        """left^H right."""
        return self.product("ki,kj", left.conj(), right)

    def run(self, name: str, *operands: Any, **keywords: Any) -> Any:
        return self.framework.factorize(self.step.nested(name, **keywords), operands)[0]

    def is_diagonal(self, rows: int, columns: int, like: Any) -> Any:
        return self.framework.arange(rows, like)[:, None] == self.framework.arange(columns, like)

    def inverse(self, x: Any, is_zero: Any) -> Any:
        """1 / x, and 0 where it counts as zero. Its own derivative is finite there too."""
        return self.xp.where(is_zero, 0, 1 / self.xp.where(is_zero, 1, x))


def _adjoint(x: Any) -> Any:
    return x.mT.conj()


def _hermitian_part(x: Any) -> Any:
    return (x + _adjoint(x)) / 2


def _total(*terms: Any) -> Any:
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def _mirrored(back: Pullback, x: Any) -> Any:
    """The Hermitian matrix that has this lower triangle."""
    return _hermitian_part(back.xp.tril(x) + back.xp.tril(x, -1))


def _resolutions(back: Pullback, values: Any, turns: Sequence[Any]) -> Any:
    """For each column of the `turns`, how far another value must be from its own to differ.

    The turns are the vectors' gradients in their own basis. Where one shrinks with its value, as
    in U S V^H, so does its rounding, and then even the values that stand for zeros are told apart.
    """
    xp, sizes = back.xp, abs(back.framework.detached(values))
    if values.shape[-1] == 0:
        return sizes[..., None, :]
    epsilon = float(xp.finfo(values.dtype).eps)
    own, largest = sizes[..., : turns[0].shape[-1]], xp.amax(sizes, -1)[..., None]
    resolution = xp.broadcast_to(largest * epsilon**_TIE_EXPONENT, own.shape)
    are_zeros = own <= resolution
    if back.is_linear or not back.framework.may_hold(are_zeros):
        return resolution[..., None, :]
    turned = _total(*(xp.amax(abs(back.framework.detached(x)), -2) for x in turns))
    most = xp.amax(turned, -1)[..., None]
    share = turned * back.inverse(most, most == 0) + own * back.inverse(largest, largest == 0)
    return xp.where(are_zeros, resolution * (share + epsilon**2), resolution)[..., None, :]


def _of_values(
    back: Pullback, ties: Any, turning: Callable[[], Any], values: Any, of_values: Any
) -> Any:
    """The gradient by diag(values) as a Hermitian matrix, whose blocks of equal values are full.

    The values' own gradient is only its diagonal. But if the loss sees a block through one matrix
    function, such as U S V^H, then the rest is in proportion to `turning`, the Hermitian part of
    the vectors' gradient in their own basis. The slope of one diagonal by the other is the factor.
    Constant diagonals have no slope, and then only U S V^H itself is recognized.
    """
    xp, count = back.xp, values.shape[-1]
    is_diagonal = back.is_diagonal(count, count, values)
    diagonal = xp.where(is_diagonal, of_values[..., None, :], 0)
    if back.is_linear or not back.framework.may_hold(ties & ~is_diagonal):
        return diagonal
    block = xp.where(ties, turning(), 0)
    own = block.diagonal(0, -2, -1).real
    epsilon = float(xp.finfo(own.dtype).eps)
    steps = xp.where(ties, own[..., :, None] - own[..., None, :], 0)
    spread, size = (steps * steps).sum(-1), (block * block.conj()).real.sum(-1)
    is_flat = spread <= size * epsilon
    slope = (steps * (of_values[..., :, None] - of_values[..., None, :])).sum(-1)
    is_product = abs(2 * values * of_values - own) < abs(own) * epsilon**0.5
    factor = slope * back.inverse(spread, is_flat)
    factor = factor + back.inverse(2 * values, ~(is_flat & is_product))
    return xp.where(
        is_diagonal, diagonal, block * (factor[..., :, None] + factor[..., None, :]) / 2
    )


def _eigh(back: Pullback, w: Any, v: Any, of_w: Any, of_v: Any) -> list[Any]:
    """a = b V diag(w) V^H b, where b may be absent. Both gradients are Hermitian."""
    wants_b = any(back.wanted[1:])
    if of_v is None:
        scales = [of_w, *([-of_w * w] if wants_b else [])]
        return [back.product("ik,jk", v * scale[..., None, :], v.conj()) for scale in scales]
    overlap = back.overlap(v, of_v)
    gaps = w[..., None, :] - w[..., :, None]
    resolutions = _resolutions(back, w, [overlap])
    ties = abs(gaps) <= back.xp.maximum(resolutions, resolutions.mT)
    inner = _hermitian_part(overlap * back.inverse(gaps, ties))
    del gaps
    if of_w is not None:
        inner = inner + _of_values(back, ties, lambda: _hermitian_part(overlap), w, of_w)
    inners = [inner]
    if wants_b:
        inners.append(-(inner * (w[..., None, :] + w[..., :, None]) + _hermitian_part(overlap)) / 2)
    return [back.product("ik,kl,jl", v, each, v.conj()) for each in inners]


def _truncate(
    back: Pullback, u: Any, s: Any, vh: Any, of_left: Any, of_s: Any, of_right: Any
) -> list[Any]:
    """Of the leading part of a thin SVD, with left = U S^p and right = S^q V^H.

    It takes the gradients to the matrix. The discarded vectors enter as further rows of U^H dU
    and V^H dV, and the space that neither has as the terms with 1 / s.
    """
    xp, (p, q) = back.xp, back.step.get("powers", (0, 0))
    count, full = back.step.get("count", s.shape[-1]), s.shape[-1]
    kept, kept_u, kept_vh = s[..., None, :count], u[..., :count], vh[..., :count, :]
    if of_left is None and of_right is None:
        return [back.product("ik,kj", kept_u * of_s[..., None, :], kept_vh)]
    in_u = None if of_left is None else back.overlap(u, of_left)
    in_v = None if of_right is None else back.product("ik,jk", vh, of_right.conj())
    in_u, in_v = (xp.zeros_like(y) if x is None else x for x, y in ((in_u, in_v), (in_v, in_u)))
    left, right = (x * kept**power if power else x for x, power in ((in_u, p), (in_v, q)))

    gaps, sums = kept - s[..., :, None], kept + s[..., :, None]
    floor = _resolutions(back, s, [left, right])
    of_rows = xp.concatenate([floor.mT, xp.zeros_like(s[..., count:, None])], -2)
    floors = xp.maximum(floor, of_rows)
    ties = abs(gaps) <= floors
    even = (left + right) * back.inverse(2 * gaps, ties)
    zeros = sums <= floors
    odd = (left - right) * back.inverse(2 * sums, zeros)
    columns, rows = even + odd, even - odd
    del even, odd, gaps, sums, floors

    def lowered(power: float) -> Any:
        """s^(power - 1), as a row."""
        return 1 if power == 1 else back.inverse(kept ** (1 - power), kept <= floor)

    ties, top = ties[..., :count, :], (..., slice(count), slice(None))
    inner = columns[top] + _adjoint(rows[top])
    if p or q:  # within a block of equal values, S itself takes the change, as a full matrix
        changes = p * lowered(p) * in_u[top] + q * lowered(q) * _adjoint(in_v[top])
        inner = xp.where(zeros[top], changes, inner + xp.where(ties, _hermitian_part(changes), 0))
    if of_s is not None:
        among = back.is_diagonal(count, count, s) if p or q else ties
        inner = inner + _of_values(
            back, among, lambda: _hermitian_part(left[top] + right[top]), s[..., :count], of_s
        )
    columns = xp.concatenate([inner, columns[..., count:, :]], -2)
    rows = xp.concatenate([xp.zeros_like(inner), rows[..., count:, :]], -2)

    beyond_u = beyond_v = None
    if of_left is not None and u.shape[-2] > full:
        columns, beyond_u = columns - in_u * lowered(p), of_left * lowered(p)
    if of_right is not None and vh.shape[-1] > full:
        rows, beyond_v = rows - in_v * lowered(q), (of_right.mT * lowered(q)).mT
    found = back.product("ik,kj", _total(back.product("ik,kj", u, columns), beyond_u), kept_vh)
    if back.step.name == "truncate" or beyond_v is not None:
        found = found + back.product("ik,kj", kept_u, _total(back.overlap(rows, vh), beyond_v))
    return [found]


def _thin(back: Pullback, basis: Any, gradient: Any, count: int) -> tuple[Any, Any]:
    """The leading columns of a square basis, and their gradient. The others just make way."""
    if basis.shape[-1] == count:
        return basis, gradient
    thin = basis[..., :count]
    if gradient is None:
        return thin, None
    rest, of_rest = basis[..., count:], gradient[..., count:]
    return thin, gradient[..., :count] - back.product("ik,lk,lj", rest, of_rest.conj(), thin)


def _svd(back: Pullback, u: Any, s: Any, vh: Any, of_u: Any, of_s: Any, of_vh: Any) -> list[Any]:
    u, of_u = _thin(back, u, of_u, s.shape[-1])
    if vh.shape[-2] > s.shape[-1]:
        v, of_v = _thin(back, vh.mT, None if of_vh is None else of_vh.mT, s.shape[-1])
        vh, of_vh = v.mT, None if of_v is None else of_v.mT
    return _truncate(back, u, s, vh, of_u, of_s, of_vh)


def _qr(back: Pullback, q: Any, r: Any, of_q: Any, of_r: Any) -> list[Any]:
    """The leading square of R must be regular. The columns beyond it are Q^H a."""
    count = min(q.shape[-2], r.shape[-1])
    q, of_q = _thin(back, q, of_q, count)
    r, of_r = r[..., :count, :], None if of_r is None else of_r[..., :count, :]
    square = r[..., :count]
    of_square = None if of_r is None else of_r[..., :count]
    is_wide = r.shape[-1] > count
    if is_wide and of_r is not None:
        of_q = _total(of_q, back.product("ik,kl,jl", q, r[..., count:], of_r[..., count:].conj()))
    inner = _total(
        None if of_square is None else back.product("ik,jk", square, of_square.conj()),
        None if of_q is None else -back.overlap(of_q, q),
    )
    lifted = _total(of_q, back.product("ik,kj", q, _mirrored(back, inner)))
    found = _adjoint(back.run("solve_triangular", square, _adjoint(lifted), lower=False))
    if not is_wide:
        return [found]
    rest = back.xp.zeros_like(r[..., count:])
    rest = rest if of_r is None else back.product("ik,kj", q, of_r[..., count:])
    return [back.xp.concatenate([found, rest], -1)]


def _cholesky(back: Pullback, factor: Any, gradient: Any) -> list[Any]:
    """L^-H mirrored(L^H gradient) L^-1 / 2, which is Hermitian."""
    if back.step.get("upper"):
        factor, gradient = _adjoint(factor), _adjoint(gradient)
    inner = _mirrored(back, back.overlap(factor, gradient)) / 2
    half = back.run("solve_triangular", factor, inner, lower=True, trans=2)
    return [back.run("solve_triangular", factor, _adjoint(half), lower=True, trans=2)]


def _solve(back: Pullback, a: Any, x: Any, of_x: Any) -> list[Any]:
    is_hermitian = back.step.get("assume_a") in ("pos", "positive definite")
    own = {key: value for key, value in back.step.keywords if key != "on_failure"}
    of_b = back.run("solve", a if is_hermitian else _adjoint(a), of_x, **own)
    if not back.wanted[0]:
        return [None, of_b]
    of_a = back.product("ik,jk", -of_b, x.conj())
    return [_hermitian_part(of_a) if is_hermitian else of_a, of_b]


def _solve_triangular(back: Pullback, a: Any, x: Any, of_x: Any) -> list[Any]:
    lower, unit = back.step.get("lower", False), back.step.get("unit_diagonal", False)
    trans = {"N": 0, "T": 1, "C": 2}.get(trans := back.step.get("trans", 0), trans)
    own = {"lower": lower, "unit_diagonal": unit, "trans": 0 if trans else 2}
    if trans == 1:
        of_b = back.run("solve_triangular", a, of_x.conj(), **own).conj()
    else:
        of_b = back.run("solve_triangular", a, of_x, **own)
    if not back.wanted[0]:
        return [None, of_b]
    of_a = back.product("ik,jk", -of_b, x.conj())
    of_a = (of_a, of_a.mT, _adjoint(of_a))[trans]
    return [back.xp.tril(of_a, -int(unit)) if lower else back.xp.triu(of_a, int(unit)), of_b]


def _inv(back: Pullback, x: Any, of_x: Any) -> list[Any]:
    return [back.product("ki,kl,jl", x.conj(), -of_x, x.conj())]


def _det(back: Pullback, a: Any, det: Any, of_det: Any) -> list[Any]:
    return [(of_det * det.conj())[..., None, None] * _adjoint(back.run("inv", a))]


def _slogdet(back: Pullback, a: Any, sign: Any, _log: Any, of_sign: Any, of_log: Any) -> list[Any]:
    turn = None if of_sign is None else of_sign * sign.conj()
    factor = _total(of_log, None if turn is None else (turn - turn.conj()) / 2)
    return [factor[..., None, None] * _adjoint(back.run("inv", a))]


_RULES: dict[str, Callable[..., list[Any]]] = {
    "cholesky": _cholesky,
    "det": _det,
    "eigh": _eigh,
    "inv": _inv,
    "qr": _qr,
    "slogdet": _slogdet,
    "solve": _solve,
    "solve_triangular": _solve_triangular,
    "svd": _svd,
    "truncate": _truncate,
}


def without_status(step: Step, results: Sequence[Any]) -> list[Any]:
    return list(results[:-1] if step.get("on_failure") == "nan" else results)


def saved_for(step: Step, operands: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """What the step's pullback reads."""
    if step.name == "truncate":
        return list(operands[1:])
    reads_matrix = step.name in ("det", "slogdet", "solve", "solve_triangular")
    return [*operands[:reads_matrix], *without_status(step, results)]


def check_rule(step: Step) -> None:
    if step.name not in _RULES:
        raise TypeError(
            f"einfold has no derivative of {step.name}. "
            "Use its operand's detach() in torch, or jax.lax.stop_gradient."
        )


def widened(step: Step) -> tuple[Step, Callable[..., list[Any]]] | None:
    """A step that also gives the vectors which a pullback needs, and how to pick from its results.

    None if the step gives them itself.
    """
    if step.name == "eigvalsh":
        return step.changed("eigh"), lambda w, _v, *status: [w, *status]
    if step.name == "svdvals" or not step.get("compute_uv", True):
        wider = step.changed("svd", compute_uv=True, full_matrices=False)
        return wider, lambda _u, s, _vh, *status: [s, *status]
    if step.name == "qr" and step.get("mode") == "r":
        return step.changed(mode="reduced"), lambda _q, *others: list(others)
    if subset := step.get("subset_by_index"):
        part = slice(subset[0], subset[1] + 1)
        whole = step.changed(subset_by_index=None)
        if step.name == "svd":
            thin = whole.changed(full_matrices=False)
            return thin, lambda u, s, vh, *rest: [
                u[..., part],
                s[..., part],
                vh[..., part, :],
                *rest,
            ]
        return whole, lambda w, v, *status: [w[..., part], v[..., part], *status]
    return None
