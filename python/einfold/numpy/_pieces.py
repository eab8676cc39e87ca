"""Arrays to and from the host's own code, a small piece at a time."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from einfold.numpy._array import ndarray
from einfold.numpy._coverage import not_covered
from einfold.numpy._shapes import broadcast_arrays

__all__ = ["fromiter", "vectorize"]

Piece = np.ndarray[Any, Any]

PIECE = 2**16  # elements; at most 1 MiB, which no budget counts


def row_blocks(array: ndarray) -> Iterator[Any]:
    """Views of as many rows as a piece holds, but of at least one."""
    count = max(PIECE * len(array) // max(array.size, 1), 1)
    return (array[first : first + count] for first in range(0, len(array), count))


def pieces_of(array: ndarray) -> Iterator[Piece]:
    """Copies that hold the elements in C order."""
    if array.size <= PIECE:
        yield np.asarray(array).ravel()
        return
    for block in row_blocks(array):
        yield from pieces_of(block if len(block) > 1 else block[0, ...])


def collected(pieces: Iterable[Piece], dtype: Any, expected: int = 0) -> ndarray:
    """A vector of their elements. Its room doubles, so each is copied a few times at most."""
    result, size = ndarray(expected, dtype), 0
    for piece in pieces:
        if size + piece.size > result.size:
            earlier, result = result, ndarray(2 * size + piece.size, dtype)
            result[:size] = earlier[:size]
            del earlier
        result[size : size + piece.size] = piece.ravel()
        size += piece.size
    return result if size == result.size else result[:size].copy()


def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1) -> ndarray:
    source = itertools.islice(iter, None if count < 0 else count)

    def pieces() -> Iterator[Piece]:
        while (piece := np.fromiter(itertools.islice(source, PIECE), dtype)).size:
            yield piece

    result = collected(pieces(), dtype, max(count, 0))
    if result.size < count:
        raise ValueError(f"the iterator ended after {result.size} of {count} elements.")
    return result


def vectorize(pyfunc: Callable[..., Any], otypes: Any = None) -> Callable[..., Any]:
    """The host calls `pyfunc` on each element. It takes numbers by position, and gives one."""

    @functools.wraps(pyfunc)
    def call(*arguments: Any) -> Any:
        arrays = broadcast_arrays(*arguments)
        groups = zip(*map(pieces_of, arrays), strict=True)
        first = np.vectorize(pyfunc, otypes)(*next(groups))
        if isinstance(first, tuple):
            raise not_covered("vectorize of a function with several results")
        others = (np.vectorize(pyfunc, [first.dtype])(*group) for group in groups)
        values = collected(itertools.chain([first], others), first.dtype, arrays[0].size)
        return values.reshape(arrays[0].shape)

    return call
