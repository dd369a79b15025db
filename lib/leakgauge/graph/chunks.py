"""Matrices with a row for each user, cut into chunks of users.

A dense matrix has an array for each chunk, and a sparse one has `Entries`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.engines.engine import Pieces, numbers
from leakgauge.engines.tables import scatter

Floats = NDArray[np.float32]
Ids = NDArray[np.int32]
Flags = NDArray[np.bool_]
Dense = Pieces[Floats]

KeyCounts = tuple[NDArray[np.int64], NDArray[np.int64]]

CHUNK_ROWS = 16_384  # a chunk's sums for 50 values take 3 MB, which stays in cache
CHUNK_ENTRIES = 4 << 20  # on average, at most
MOST_CHUNKS = 512


@dataclass(frozen=True)
class Cut:
    """How rows are shared among chunks. It follows from the data, and never from the cluster."""

    rows: int
    chunk_rows: int

    @classmethod
    def of(cls, rows: int, entries: int) -> Cut:
        chunk_rows = max(CHUNK_ROWS, ceil(rows / MOST_CHUNKS))
        return cls(rows, max(1, min(chunk_rows, CHUNK_ENTRIES * rows // max(1, entries))))

    @property
    def chunks(self) -> Pieces[int]:
        return numbers(max(1, ceil(self.rows / self.chunk_rows)))

    def span(self, chunk: int) -> range:
        return range(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.rows))

    def scatter(self, ids: NDArray[Any], table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        """Address each row of a table to the chunk that holds its id."""
        return scatter(ids // self.chunk_rows, table)


@dataclass(frozen=True, eq=False)
class Entries:
    """One chunk of a sparse matrix, in the order of its columns and then its rows."""

    span: range
    rows: Ids  # counted from the chunk's start
    columns: Ids
    weights: Floats | None = None  # None stands for ones

    @classmethod
    def of(
        cls, span: range, ids: NDArray[Any], columns: NDArray[Any], weights: Floats | None = None
    ) -> Entries:
        """From entries in any order. Of several in one place, the largest stays."""
        places = columns.astype(np.int64) << 32 | (ids - span.start)
        if weights is None:
            places.sort()
        else:
            order = np.argsort(places)
            places, weights = places[order], weights[order]
        firsts = np.flatnonzero(np.diff(places, prepend=-1))
        if weights is not None and len(firsts) < len(places):
            weights = np.maximum.reduceat(weights, firsts)
        places = places[firsts]
        return cls(span, places.astype(np.int32), (places >> 32).astype(np.int32), weights)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, kept: Flags | slice) -> Entries:
        weights = None if self.weights is None else self.weights[kept]
        return Entries(self.span, self.rows[kept], self.columns[kept], weights)

    @property
    def ids(self) -> Ids:
        return self.rows + np.int32(self.span.start)

    @property
    def places(self) -> NDArray[np.int64]:
        """One ascending number for each entry."""
        return self.columns.astype(np.int64) << 32 | self.rows

    @property
    def amounts(self) -> Floats:
        return np.ones(len(self), np.float32) if self.weights is None else self.weights

    def counts(self) -> NDArray[np.intp]:
        """The entries in each row."""
        return np.bincount(self.rows, minlength=len(self.span))

    def weighted(self, weights: NDArray[Any]) -> Entries:
        return replace(self, weights=weights.astype(np.float32))

    def among(self, columns: NDArray[Any]) -> Entries:
        """The entries in some ascending columns, which are numbered anew from 0."""
        places, found = find(columns, self.columns)
        return replace(self[found], columns=places[found].astype(np.int32))

    def matrix(self, width: int) -> Any:
        """As a SciPy array."""
        from scipy import sparse

        return sparse.coo_array((self.amounts, (self.rows, self.columns)), (len(self.span), width))


def find(ascending: NDArray[Any], wanted: NDArray[Any]) -> tuple[NDArray[np.intp], Flags]:
    """The place of each wanted number among the ascending ones, and whether it is there."""
    places = np.searchsorted(ascending, wanted)
    return places, np.append(ascending, -1)[places] == wanted


def starts_of(chunks: Sequence[Any]) -> NDArray[np.int64]:
    """The first row of each chunk, and then the number of rows."""
    return np.cumsum([0, *map(len, chunks)], dtype=np.int64)


def take_rows(chunks: Sequence[Any], ascending: NDArray[Any]) -> Any:
    """Some rows of a whole dense matrix, or of a whole table."""
    starts = starts_of(chunks)
    ends = np.searchsorted(ascending, starts)
    places = [ascending[ends[at] : ends[at + 1]] - starts[at] for at in range(len(chunks))]
    if isinstance(chunks[0], pa.Table):
        return pa.concat_tables(chunk.take(own) for chunk, own in zip(chunks, places, strict=True))
    return np.concatenate([chunk[own] for chunk, own in zip(chunks, places, strict=True)])


def names_at(chunks: Sequence[pa.Table], ids: NDArray[Any]) -> pa.ChunkedArray:
    """The names of users or items, in any order, from the whole table of them."""
    distinct, places = np.unique(ids, return_inverse=True)
    return take_rows(chunks, distinct).column(0).take(places)


def batches(count: int, width: int) -> Iterator[slice]:
    """Slices of rows whose temporary arrays, of so many numbers a row, stay small."""
    step = max(1, (1 << 20) // width)
    return (slice(start, start + step) for start in range(0, max(count, 1), step))


def add_counts(first: KeyCounts, second: KeyCounts) -> KeyCounts:
    keys, places = np.unique(np.append(first[0], second[0]), return_inverse=True)
    return keys, np.bincount(places, np.append(first[1], second[1])).astype(np.int64)


def commonest_keys(counted: KeyCounts, most: int) -> NDArray[np.int64]:
    """Up to so many of the keys that were counted twice or more, ascending."""
    keys, counts = counted
    return np.sort(keys[np.argsort(-counts, kind="stable")[: min(most, (counts > 1).sum())]])
