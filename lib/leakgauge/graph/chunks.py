"""Matrices with a row for each user, split into chunks of users with consecutive ids.

A dense matrix has an array for each chunk, and a sparse one has `Entries`. A chunk's `span` is the
range of ids that it holds. Matrices with a row for each item are split in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats, Ids
from leakgauge.engines.engine import Pieces, numbers
from leakgauge.engines.tables import scatter

Dense = Pieces[Floats]

CHUNK_ROWS = 16_384  # a chunk's sums for 50 values take 3 MB, which stays in cache
CHUNK_ENTRIES = 4 << 20  # the most that an average chunk of a sparse matrix may hold
MAX_CHUNKS = 512

AS_SRC, AS_DST = 1, 2  # the ways in which a user stands in an edge's rows; both add up to 3


@dataclass(frozen=True)
class Chunking:
    """How rows are split into chunks. It follows from the data, and never from the cluster."""

    rows: int
    chunk_rows: int

    @classmethod
    def of(cls, rows: int, entries: int) -> Chunking:
        """For a sparse matrix with so many rows and entries."""
        chunk_rows = max(CHUNK_ROWS, ceil(rows / MAX_CHUNKS))
        return cls(rows, max(1, min(chunk_rows, CHUNK_ENTRIES * rows // max(1, entries))))

    @property
    def chunks(self) -> Pieces[int]:
        """An input that runs a function once for each chunk, and gives it the chunk's number."""
        return numbers(max(1, ceil(self.rows / self.chunk_rows)))

    def span(self, chunk: int) -> range:
        return range(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.rows))

    def scatter(self, ids: NDArray[Any], table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        """Address each row of a table to the chunk that holds its id."""
        return scatter(ids // self.chunk_rows, table)


@dataclass(frozen=True, eq=False)
class Entries:
    """The entries of one chunk of a sparse matrix, sorted by column and then by row."""

    span: range  # the ids of the chunk's rows
    rows: Ids  # counted from the chunk's start
    columns: Ids
    weights: Floats | None = None  # None stands for ones
    ways: NDArray[np.int8] | None = None  # of friendships: how the row's user stood in each

    @classmethod
    def of(
        cls, span: range, ids: NDArray[Any], columns: NDArray[Any], weights: Floats | None = None
    ) -> Entries:
        """From entries in any order. Of several for the same cell, the largest stays."""
        cells = columns.astype(np.int64) << 32 | (ids - span.start)
        if weights is None:
            cells.sort()
        else:
            order = np.argsort(cells)
            cells, weights = cells[order], weights[order]
        firsts = np.flatnonzero(np.diff(cells, prepend=-1))
        if weights is not None and len(firsts) < len(cells):
            weights = np.maximum.reduceat(weights, firsts)
        cells = cells[firsts]
        return cls(span, cells.astype(np.int32), (cells >> 32).astype(np.int32), weights)

    @classmethod
    def of_edges(cls, span: range, ids: Ids, friends: Ids, ways: NDArray[np.int8]) -> Entries:
        """As `of`. A friendship with several entries gets the ways of them all."""
        cells = np.sort(friends.astype(np.int64) << 32 | (ids - span.start) << 2 | ways)
        firsts = np.flatnonzero(np.diff(cells >> 2, prepend=-1))
        ways = np.bitwise_or.reduceat(cells.astype(np.int8) & 3, firsts) if len(cells) else ways
        cells = cells[firsts]
        return cls(span, cells.astype(np.int32) >> 2, (cells >> 32).astype(np.int32), None, ways)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, kept: Flags | NDArray[np.intp] | slice) -> Entries:
        if isinstance(kept, np.ndarray) and kept.dtype == bool:
            kept = np.flatnonzero(kept)  # once, for all the arrays
        weights = None if self.weights is None else self.weights[kept]
        ways = None if self.ways is None else self.ways[kept]
        return Entries(self.span, self.rows[kept], self.columns[kept], weights, ways)

    def as_src(self) -> Entries:
        """Of friendships, those in which the row's user came first: whom they follow."""
        assert self.ways is not None
        return self[self.ways & AS_SRC > 0]

    @property
    def ids(self) -> Ids:
        """Each entry's row in the whole matrix."""
        return self.rows + np.int32(self.span.start)

    @property
    def cell_keys(self) -> NDArray[np.int64]:
        """A number for each entry that stands for its column and row. These ascend."""
        return self.columns.astype(np.int64) << 32 | self.rows

    @property
    def weights_or_ones(self) -> Floats:
        return np.ones(len(self), np.float32) if self.weights is None else self.weights

    def row_counts(self) -> NDArray[np.intp]:
        """The number of entries in each row, such as each user's number of friends."""
        return np.bincount(self.rows, minlength=len(self.span))

    def weighted(self, weights: NDArray[Any]) -> Entries:
        return replace(self, weights=weights.astype(np.float32))

    def in_columns(self, columns: NDArray[Any]) -> Entries:
        """Only the entries in these ascending columns, which are renumbered from 0."""
        if len(columns) and max(columns[-1], self.columns[-1:].sum()) < 8 * len(self):
            table = np.full(max(columns[-1], self.columns[-1]) + 1, -1, np.int32)
            table[columns] = np.arange(len(columns))  # which is faster than a search
            positions = table[self.columns]
            found = positions >= 0
        else:
            positions, found = find_sorted(columns, self.columns)
        return replace(self[found], columns=positions[found].astype(np.int32))

    def matrix(self, width: int) -> Any:
        """As a SciPy sparse array with so many columns."""
        from scipy import sparse

        return sparse.coo_array(
            (self.weights_or_ones, (self.rows, self.columns)), (len(self.span), width)
        )


class UserRows:
    """For a dataclass of arrays that all have a row for each of the same users.

    A field may also be a SciPy array, a list or dict of arrays, or another such dataclass.
    """

    def __getitem__(self, rows: Any) -> Self:
        """The same for only some of the users."""
        selected: Self = _for_each_array(lambda array: array[rows], self)
        return selected

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        """The users of all the parts, one part after another."""
        whole: Self = _for_each_array(_stacked, *parts)
        return whole


def _for_each_array(combine: Callable[..., Any], *parts: Any) -> Any:
    """Like one of the parts, with each array made by `combine` from that array of every part."""
    first = parts[0]
    if isinstance(first, UserRows):
        return type(first)(**_for_each_array(combine, *map(vars, parts)))
    if isinstance(first, dict):
        return {name: _for_each_array(combine, *(part[name] for part in parts)) for name in first}
    if isinstance(first, list | tuple):
        return [_for_each_array(combine, *arrays) for arrays in zip(*parts, strict=True)]
    return combine(*parts)


def _stacked(*arrays: Any) -> Any:
    from scipy import sparse

    return sparse.vstack(arrays, "csr") if sparse.issparse(arrays[0]) else np.concatenate(arrays)


def find_sorted(ascending: NDArray[Any], wanted: NDArray[Any]) -> tuple[NDArray[np.intp], Flags]:
    """The position of each wanted number among the ascending ones, and whether it is there.

    The wanted numbers must not be negative. The position of one that is missing means nothing.
    """
    positions = np.searchsorted(ascending, wanted)
    return positions, np.append(ascending, -1)[positions] == wanted


def ids_in(span: range) -> Ids:
    return np.arange(span.start, span.stop, dtype=np.int32)


def flags_at(span: range, ids: NDArray[Any] | pa.ChunkedArray) -> Flags:
    """Whether each id of a span is among these."""
    ids, flags = np.asarray(ids), np.zeros(len(span), bool)
    flags[ids[(span.start <= ids) & (ids < span.stop)] - span.start] = True
    return flags


def row_maxima(matrix: NDArray[Any]) -> NDArray[Any]:
    """As one column. Along rows of some dozen numbers, `argmax` is three times as fast as `max`."""
    return np.take_along_axis(matrix, matrix.argmax(axis=1, keepdims=True), axis=1)


def chunk_starts(chunks: Sequence[Any]) -> NDArray[np.int64]:
    """The first row of each chunk, and then the number of rows."""
    return np.cumsum([0, *map(len, chunks)], dtype=np.int64)


def take_rows(chunks: Sequence[Any], ascending: NDArray[Any]) -> Any:
    """The rows with these ascending ids, from all the chunks of a dense matrix or of a table."""
    starts = chunk_starts(chunks)
    ends = np.searchsorted(ascending, starts)
    positions = [
        ascending[ends[index] : ends[index + 1]] - starts[index] for index in range(len(chunks))
    ]
    if isinstance(chunks[0], pa.Table):
        return pa.concat_tables(
            chunk.take(rows) for chunk, rows in zip(chunks, positions, strict=True)
        )
    return np.concatenate([chunk[rows] for chunk, rows in zip(chunks, positions, strict=True)])


def rows_at(chunks: Sequence[Any], ids: NDArray[Any]) -> Any:
    """As `take_rows`, for ids in any order."""
    distinct, positions = np.unique(ids, return_inverse=True)
    rows = take_rows(chunks, distinct)
    return rows.take(positions) if isinstance(rows, pa.Table) else rows[positions]


def names_at(chunks: Sequence[pa.Table], ids: NDArray[Any]) -> pa.ChunkedArray:
    """The names of the users or items with these ids, from all the chunks of their names."""
    return rows_at(chunks, ids).column(0)


def row_batches(count: int, width: int) -> Iterator[slice]:
    """Slices of `count` rows, so short that arrays with `width` numbers for a row stay small."""
    step = max(1, (1 << 20) // width)
    return (slice(start, start + step) for start in range(0, max(count, 1), step))


def lowest_rows(most: int, *parts: NDArray[np.float64]) -> NDArray[np.float64]:
    """The `most` lowest rows of all parts: by the last column, and in a tie by those before."""
    rows = np.vstack(parts)
    return rows[np.lexsort(rows.T)[:most]]
