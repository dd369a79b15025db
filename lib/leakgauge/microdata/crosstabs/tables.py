"""Which class of people is in which cell of each table."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.errors import InputError
from leakgauge.microdata.groupings import bands_of, ranks_of
from leakgauge.microdata.settings import names_of

Counts = NDArray[np.int64]
Flags = NDArray[np.bool_]

MAX_ENTRIES = 20_000_000  # tables times classes
BANDS = (4, 16)


@dataclass(frozen=True, eq=False)
class Tables:
    """Each table parts all the classes into cells. Cells are numbered through all the tables."""

    cells: NDArray[np.int32]  # of each table (rows) and class
    starts: Counts  # each table's first cell, and the end of the last
    people: Counts  # in each class

    @classmethod
    def of(cls, codes: Sequence[NDArray[Any]], people: Counts) -> Tables:
        """From each table's cell for each class, numbered from 0."""
        starts = np.cumsum([0, *(int(own.max()) + 1 for own in codes)])
        return cls(np.array(codes, np.int32) + starts[:-1, None].astype(np.int32), starts, people)

    def __iter__(self) -> Iterator[tuple[slice, NDArray[np.int32]]]:
        """Each table's run of cells, and each class's place within it."""
        for (first, end), cells in zip(pairwise(self.starts), self.cells, strict=True):
            yield slice(first, end), cells - np.int32(first)

    def split(self, homes: NDArray[np.intp], people: Counts) -> Tables:
        """The same tables over parts of the classes, given each part's class."""
        return replace(self, cells=self.cells[:, homes], people=people)

    def matrix(self) -> Any:
        """Cells by classes."""
        tables, classes = self.cells.shape
        parts = np.ones(self.cells.size), self.cells.T.ravel(), tables * np.arange(classes + 1)
        return sparse.csc_array(parts, (self.starts[-1], classes))

    def counts(self, holders: Counts) -> Counts:
        """From the holders of each value (columns) in each class, those in each cell."""
        return np.vstack([sums(places, holders) for _, places in self]).astype(np.int64)

    @cached_property
    def sizes(self) -> Counts:
        return self.counts(self.people[:, None])[:, 0]

    @cached_property
    def homes(self) -> NDArray[np.intp]:
        """Each cell's table."""
        return np.repeat(np.arange(len(self.cells)), np.diff(self.starts))

    def of_proof(self, cells: Sequence[int]) -> list[int]:
        """The tables of a proof's cells. One that is too long to list may use any."""
        return list(np.unique(self.homes[cells]).tolist() if cells else range(len(self.cells)))

    @cached_property
    def samples(self) -> NDArray[np.intp]:
        """One class of each cell."""
        found = np.empty(self.starts[-1], np.intp)
        found[self.cells] = np.arange(len(self.people))
        return found


def sums(places: NDArray[Any], amounts: NDArray[Any]) -> NDArray[np.float64]:
    """The rows of `amounts`, added up by their places."""
    return np.column_stack([np.bincount(places, column) for column in amounts.T])


def with_margins(crosstabs: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    """The columns of each table and of each margin, once. The total, which has none, is first."""
    found: dict[frozenset[str], tuple[str, ...]] = {}
    for names in map(names_of, crosstabs):
        for count in range(len(names) + 1):
            for chosen in combinations(names, count):
                found.setdefault(frozenset(chosen), chosen)
    return sorted(found.values(), key=len) or [()]


def check_size(tables: int, classes: int) -> None:
    if tables * classes > MAX_ENTRIES:
        raise InputError(
            f"{tables:,} tables, margins and predicates times {classes:,} distinct rows are past "
            f"the limit of {MAX_ENTRIES:,}; put a column with many values into bands"
        )


@dataclass(frozen=True, eq=False)
class Columns:
    """The classes' public columns, each as ranks in its own order."""

    ranks: pd.DataFrame
    numbers: Collection[str]
    people: Counts

    @classmethod
    def of(cls, classes: pd.DataFrame, numbers: Collection[str], people: Counts) -> Columns:
        ranks = {name: ranks_of(texts, name in numbers) for name, texts in classes.items()}
        return cls(pd.DataFrame(ranks), numbers, people)

    def cells(self, names: Sequence[str], bands: int | None = None) -> NDArray[np.intp]:
        """Each class's cell in the table of these columns, with numbers perhaps in bands."""
        codes = np.zeros(len(self.people), np.intp)
        for name in names:
            ranks = self.ranks[name].to_numpy()
            if bands and name in self.numbers and ranks.max() >= 2 * bands:
                ranks = bands_of(ranks, self.people, bands)
            codes = np.unique(codes * (ranks.max() + 1) + ranks, return_inverse=True)[1]
        return codes

    def pools(self, columns: Sequence[Sequence[str]], tables: Tables) -> list[Pool]:
        """Each table as it is and with its numbers in bands, the coarsest first."""
        found = []
        for table, (cells, _) in enumerate(tables):
            count, samples = cells.stop - cells.start, tables.samples[cells]
            found.append(Pool(table, np.arange(count)))
            for bands in BANDS if table < len(columns) else ():
                if (groups := self.cells(columns[table], bands)[samples]).max() + 1 < count:
                    found.append(Pool(table, groups))
        return sorted(found, key=lambda pool: pool.groups.max())


@dataclass(frozen=True, eq=False)
class Pool:
    """One table's cells in groups, whose noisy counts say more when they are added up."""

    table: int
    groups: NDArray[np.intp]  # of each cell
