"""QR and SVD of tensors, by subscripts."""

import dataclasses
import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from einfold import linalg
from einfold._einsum import _thread, einsum
from einfold._factorize import DryRun
from einfold._families import FAMILY_OF_TYPE
from einfold._ledger import Ledger
from einfold._mapped import mapped
from einfold._options import dtype_name, merged
from einfold._paths import extents_of, is_shape
from einfold._randomized import frobenius_norm, leading_svd, sketch_width
from einfold._split import Labels, Split, rearranged, volume
from einfold._truncation import DecomposeInfo, Truncation

_FLOATS = ("float32", "float64", "complex64", "complex128")
_DEFAULT_ITERATIONS = 4


def _as_array(operand: Any, keywords: dict[str, Any]) -> Any:
    if isinstance(operand, str | os.PathLike):
        operand = mapped(operand, keywords)
    return FAMILY_OF_TYPE[type(operand)].adopt(operand)


def _is_c_order(array: Any) -> bool:
    return FAMILY_OF_TYPE[type(array)].is_contiguous(array, "C")


class _Decomposition:
    def __init__(self, split: Split, operands: Sequence[Any], keywords: dict[str, Any]) -> None:
        """An operand is an array, or for a dry run a shape."""
        self.split = split
        names = [field.name for field in dataclasses.fields(Truncation)]
        self.truncation = Truncation(**{name: keywords.pop(name, None) for name in names})
        self.method = self._checked_method(keywords.pop("method", None))
        self.iterations = self._checked_iterations(keywords.pop("iterations", None))
        self.return_info = keywords.pop("return_info", False)

        arrays = [operand for operand in operands if not isinstance(operand, list)]
        gpus = [gpu for x in arrays if (gpu := FAMILY_OF_TYPE[type(x)].gpu(x)) is not None]
        self.ledger = Ledger(merged(keywords), gpus[0] if gpus else None)
        types = [dtype_name(array.dtype).replace("bfloat", "float") for array in arrays]
        self.dtype = dtype_name(self.ledger.options.get("dtype", np.result_type(*types or ["f8"])))
        if self.dtype not in _FLOATS:
            self.dtype = "float32" if "float" in self.dtype else "float64"
        self.ledger.options["dtype"] = self.dtype
        self.extents = split.extents([getattr(x, "shape", x) for x in operands])

        # In the order of the operands, so that a lone one needs no copy if it splits in the middle.
        order = list(dict.fromkeys(label for term in split.inputs for label in term))
        self.rows = [label for label in order if label in split.left and label != split.new]
        self.columns = [label for label in order if label in split.right and label != split.new]

    def _checked_method(self, method: Any) -> str:
        given = self.truncation.given()
        if method is None:
            return "svd" if given else "qr"
        if method not in ("qr", "svd", "randomized"):
            raise ValueError(f"method is {method!r}, but must be 'qr', 'svd' or 'randomized'.")
        if method == "qr" and given:
            raise ValueError(f"a QR has no singular values to apply {given[0]} to. Use 'svd'.")
        if method == "randomized" and "max_extent" not in given:
            raise ValueError("a randomized SVD needs max_extent: how many values to look for.")
        return str(method)

    def _checked_iterations(self, iterations: Any) -> int:
        if iterations is None:
            return _DEFAULT_ITERATIONS
        if self.method != "randomized" or operator.index(iterations) < 0:
            raise ValueError("iterations is for method='randomized', and must be 0 or more.")
        return int(iterations)

    def shape(self) -> tuple[int, int]:
        return volume(self.rows, self.extents), volume(self.columns, self.extents)

    def is_matrix_already(self, term: Labels, operand: Any) -> bool:
        fits = isinstance(operand, list) or (
            _is_c_order(operand) and dtype_name(operand.dtype) == self.dtype
        )
        return fits and term in (self.rows + self.columns, self.columns + self.rows)

    def width(self) -> int:
        return sketch_width(self.truncation.max_extent or 1, min(self.shape()))

    def forecast(self) -> DryRun:
        """Of the largest factorization."""
        m, n = self.shape()
        gpu = self.ledger.gpu
        options = ({} if gpu is None else {"devices": f"cuda:{gpu}"}) | self.ledger.options
        if self.method == "qr":
            return linalg.dry_run("qr", (m, n), **options)
        shape = (self.width(), max(m, n)) if self.method == "randomized" else (m, n)
        return linalg.dry_run("svd", shape, full_matrices=False, **options)

    def set_aside(self, matrix_elements: int) -> None:
        """Counts the arrays that are made on the way and are not results."""
        m, n = self.shape()
        elements = matrix_elements
        if self.method == "randomized":
            elements += 4 * (m + n) * self.width()
        elif self.truncation.given():
            elements += (m + n + 1) * min(m, n)
        if elements:
            size = elements * np.dtype(self.dtype).itemsize
            self.ledger.set_aside(size, self.forecast().report)

    def as_matrix(self, terms: list[Labels], arrays: list[Any], is_already: bool) -> Any:
        m, n = self.shape()
        wanted = self.rows + self.columns
        if is_already:
            return arrays[0].reshape(m, n) if terms[0] == wanted else arrays[0].reshape(n, m).T
        arguments = [x for pair in zip(arrays, terms, strict=True) for x in pair]
        return self.ledger.run(einsum, *arguments, wanted, order="C").reshape(m, n)

    def factor(self, matrix: Any) -> tuple[Any, Any, Any, DecomposeInfo]:
        full = min(self.shape())
        if self.method == "qr":
            q, r = self.ledger.run(linalg.qr, matrix)
            return q, None, r, DecomposeInfo(full, full, 0.0)
        if self.method == "svd" or self.width() == full:
            u, s, vh = self.ledger.run(linalg.svd, matrix, full_matrices=False)
            return self.truncation.apply(u, s, vh, full)
        u, s, vh = leading_svd(matrix, self.width(), self.iterations, self.ledger)
        return self.truncation.apply(u, s, vh, full, frobenius_norm(matrix, float(s[0]) or 1))

    def take_bases(self, terms: list[Labels], arrays: list[Any]) -> list[tuple[Any, Labels]]:
        """Replaces each operand whose own labels on one side outweigh its others by the R of its
        QR. That shrinks the matrix, and keeps the new label within the rank of the network.
        Returns each Q with its labels, the last of which now stands for the others."""
        bases: list[tuple[Any, Labels]] = []
        for number, term in enumerate(terms):
            everywhere = [label for other in terms for label in other]
            for side in (self.rows, self.columns):
                own = [label for label in term if label in side and everywhere.count(label) == 1]
                rest = [label for label in term if label not in own]
                shape = dict(zip(term, arrays[number].shape, strict=True))
                width = volume(rest, shape)
                if len(set(term)) < len(term) or not 0 < width < volume(own, shape):
                    continue
                tall = self.ledger.run(einsum, arrays[number], term, own + rest, order="C")
                q, r = self.ledger.run(linalg.qr, tall.reshape(-1, width))
                link = f"link{len(bases)}"
                bases.append((q.reshape(*(shape[x] for x in own), width), [*own, link]))
                arrays[number] = r.reshape(width, *(shape[x] for x in rest))
                terms[number] = [link, *rest]
                self.extents[link] = width
                side[:] = [label for label in side if label not in own] + [link]
                break
        return bases

    def as_tensor(
        self, factor: Any, labels: Labels, wanted: Labels, bases: list[tuple[Any, Labels]]
    ) -> Any:
        """`factor` has `labels` in its rows, and the new label in its columns."""
        tensor = factor.reshape(*(self.extents[label] for label in labels), factor.shape[1])
        labels = [*labels, self.split.new]
        others = [x for basis in bases if basis[1][-1] in labels for x in basis]
        if not others:
            return rearranged(tensor, labels, wanted)
        return self.ledger.run(einsum, tensor, labels, *others, wanted)

    def run(self, arrays: list[Any]) -> tuple[Any, ...]:
        terms = list(self.split.inputs)
        bases = self.take_bases(terms, arrays) if len(arrays) > 1 else []
        is_already = len(arrays) == 1 and self.is_matrix_already(terms[0], arrays[0])
        m, n = self.shape()
        kept = sum(3 * volume(labels, self.extents) for _, labels in bases)
        self.set_aside(kept + (0 if is_already else m * n))
        left, s, right, info = self.factor(self.as_matrix(terms, arrays, is_already))
        left = self.as_tensor(left, self.rows, self.split.left, bases)
        right = self.as_tensor(right.T, self.columns, self.split.right, bases)
        _thread.report = self.ledger
        results = (left, right) if self.method == "qr" else (left, s, right)
        return (*results, info) if self.return_info else results


def decompose(subscripts: str, operand: Any, /, **keywords: Any) -> Any:
    """Split a tensor in two that share one new label, as in `"lpqr->lpx,xqr"`.

    `method` is "qr", which returns `(q, r)`, or "svd" or "randomized", which return `(u, s, v)`.
    The default is "qr", or "svd" if one of these is given:

    - `max_extent`: keep at most this many singular values. "randomized" needs it.
    - `abs_cutoff`, `rel_cutoff`: drop those below this, or below this times the largest.
    - `discarded_weight_cutoff`: drop the last while their squares' share stays below this.
    - `normalization`: scale those that are kept to an "L1", "L2" or "LInf" norm of 1.
    - `partition`: multiply them into "U", "V", or their roots into both, "UV". `s` is then None.

    One value is always kept. `iterations` makes "randomized" more exact; the default is 4.
    `return_info=True` appends a DecomposeInfo. Other keywords are options.

    In place of the operand, give its shape as a tuple for a dry run, as of `linalg.dry_run`.
    """
    split = Split.parse(subscripts)
    split.require_rearrangement()
    if not (isinstance(operand, tuple) and is_shape(operand)):
        array = _as_array(operand, keywords)
        return _Decomposition(split, [array], keywords).run([array])
    shape = extents_of(operand)
    work = _Decomposition(split, [shape], keywords)
    m, n = work.shape()
    work.set_aside(0 if work.is_matrix_already(split.inputs[0], shape) else m * n)
    if work.method == "randomized":
        raise ValueError("a dry run is for the methods 'qr' and 'svd'.")
    work.ledger.run(lambda **_: work.forecast())
    return DryRun(work.ledger)


def contract_decompose(subscripts: str, /, *operands: Any, **keywords: Any) -> Any:
    """Contract tensors and split the result, as in `"lpk,kqr,PQpq->lPx,xQr"`.

    The keywords and results are those of `decompose`. The new label may reuse the name of one that
    is contracted. Where QR can shrink an operand first, it does, so the new extent is often below
    what the results' shapes alone would allow.
    """
    arrays = [_as_array(operand, keywords) for operand in operands]
    return _Decomposition(Split.parse(subscripts), arrays, keywords).run(arrays)
