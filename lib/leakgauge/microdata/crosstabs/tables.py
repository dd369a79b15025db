"""Which class of people is in which cell of each table, and what is known of each cell's counts."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.counts.mechanisms import CountEvidence
from leakgauge.errors import InputError
from leakgauge.microdata.groupings import OrderedColumn, bands_of
from leakgauge.microdata.headings import column_names

MAX_ENTRIES = 20_000_000  # tables times classes
BANDS = (4, 16)  # the numbers of bands in which a pattern is also looked for

UNSEEN = 1e10  # the variance of a count that is not published

Margin = tuple[str, ...]  # the public columns of a table


@dataclass(frozen=True, eq=False)
class Crosstabs:
    """All the published tables. Each splits all the classes into cells.

    The cells are numbered from 0, running on from one table to the next.
    """

    cells: NDArray[np.int32]  # tables by classes: the cell that each class lies in
    starts: Counts  # each table's first cell, and the end of the last
    people: Counts  # in each class

    @classmethod
    def of(cls, codes: Sequence[NDArray[Any]], people: Counts) -> Crosstabs:
        """`codes` has, for each table, each class's cell in it, numbered from 0."""
        starts = np.cumsum([0, *(int(table_codes.max()) + 1 for table_codes in codes)])
        return cls(np.array(codes, np.int32) + starts[:-1, None].astype(np.int32), starts, people)

    def __iter__(self) -> Iterator[tuple[slice, NDArray[np.int32]]]:
        """For each table: the slice of its cells, and each class's cell counted from its start."""
        for (first, end), cells in zip(pairwise(self.starts), self.cells, strict=True):
            yield slice(first, end), cells - np.int32(first)

    def split(self, part_classes: NDArray[np.intp], people: Counts) -> Crosstabs:
        """The same tables over parts of the classes, given each part's class."""
        return replace(self, cells=self.cells[:, part_classes], people=people)

    def matrix(self) -> Any:
        """A sparse matrix of cells by classes, with a 1 where a class lies in a cell."""
        tables, classes = self.cells.shape
        parts = np.ones(self.cells.size), self.cells.T.ravel(), tables * np.arange(classes + 1)
        return sparse.csc_array(parts, (self.starts[-1], classes))

    def counts(self, holders: Counts) -> Counts:
        """Add up the holders of each value (columns) from classes (rows) into cells."""
        return np.vstack([sum_by_place(places, holders) for _, places in self]).astype(np.int64)

    @cached_property
    def sizes(self) -> Counts:
        return self.counts(self.people[:, None])[:, 0]

    @cached_property
    def cell_tables(self) -> NDArray[np.intp]:
        """Each cell's table."""
        return np.repeat(np.arange(len(self.cells)), np.diff(self.starts))

    def tables_of_proof(self, cells: Sequence[int]) -> list[int]:
        """The tables that a proof's cells lie in. A proof too long to list may use any table."""
        return list(
            np.unique(self.cell_tables[cells]).tolist() if cells else range(len(self.cells))
        )

    @cached_property
    def example_classes(self) -> NDArray[np.intp]:
        """For each cell, one of the classes in it."""
        examples = np.empty(self.starts[-1], np.intp)
        examples[self.cells] = np.arange(len(self.people))
        return examples


def sum_by_place(places: NDArray[Any], amounts: NDArray[Any]) -> NDArray[np.float64]:
    """Add up the rows of `amounts` that have the same number in `places`."""
    return np.column_stack([np.bincount(places, column) for column in amounts.T])


def with_margins(crosstabs: Sequence[Sequence[str]]) -> list[Margin]:
    """The columns of each table and of each margin, once. The total, which has none, is first."""
    return margins_of(list(map(column_names, crosstabs)))


def margins_of(tables: Sequence[Sequence[str]]) -> list[Margin]:
    """As `with_margins`, from the columns' names."""
    by_columns: dict[frozenset[str], Margin] = {}
    for names in tables:
        for count in range(len(names) + 1):
            for chosen in combinations(names, count):
                by_columns.setdefault(frozenset(chosen), chosen)
    return sorted(by_columns.values(), key=len) or [()]


def finest(margins: Sequence[Margin]) -> list[Margin]:
    """The tables that are not sums of others."""
    columns = list(map(frozenset, margins))
    return [own for own in margins if not any(set(own) < other for other in columns)]


def check_size(tables: int, classes: int) -> None:
    if tables * classes > MAX_ENTRIES:
        raise InputError(
            f"{tables:,} tables, margins and predicates times {classes:,} distinct rows are past "
            f"the limit of {MAX_ENTRIES:,}; put a column with many values into bands"
        )


@dataclass(frozen=True, eq=False)
class RankedColumns:
    """The classes' public columns, each as ranks in its own order."""

    ranks: Mapping[str, NDArray[np.intp]]
    ordered: Collection[str]  # the columns of numbers or times
    people: Counts

    @classmethod
    def of(cls, classes: pd.DataFrame, people: Counts) -> RankedColumns:
        columns = {str(name): OrderedColumn.of(texts) for name, texts in classes.items()}
        ordered = {name for name, column in columns.items() if column.features.is_ordered}
        return cls({name: column.ranks for name, column in columns.items()}, ordered, people)

    def pooling(self, name: str, is_pooled: Flags, new_name: str) -> RankedColumns:
        """With a copy of one column, or that itself, in which these classes share one value."""
        ranks = np.where(is_pooled, self.ranks[name].max() + 1, self.ranks[name])
        ordered = {*self.ordered, new_name} if name in self.ordered else self.ordered
        return replace(self, ranks={**self.ranks, new_name: ranks}, ordered=ordered)

    def cells(self, names: Sequence[str], bands: int | None = None) -> NDArray[np.intp]:
        """Each class's cell in the table of these columns, with those in order perhaps in bands."""
        codes = np.zeros(len(self.people), np.intp)
        for name in names:
            ranks = self.ranks[name]
            if bands and name in self.ordered and ranks.max() >= 2 * bands:
                ranks = bands_of(ranks, self.people, bands)
            codes = np.unique(codes * (ranks.max() + 1) + ranks, return_inverse=True)[1]
        return codes

    def pools(self, columns: Sequence[Margin], tables: Crosstabs) -> list[CellPooling]:
        """Each table as it is, and with its numbers in bands, the coarsest first.

        `columns` are those of the first tables. A margin that is not among them is added up from
        the smallest table that has it.
        """
        counts = np.diff(tables.starts)
        poolings = [CellPooling(table, np.arange(count)) for table, count in enumerate(counts)]
        for margin in margins_of(columns):
            hosts = [table for table, names in enumerate(columns) if {*margin} <= {*names}]
            table = min(hosts, key=lambda host: (len(columns[host]), counts[host]))
            example_classes = tables.example_classes[slice(*tables.starts[table : table + 2])]
            seen = {counts[table]}
            for bands in (None, *BANDS):
                groups = self.cells(margin, bands)[example_classes]
                if (count := groups.max() + 1) not in seen:
                    poolings.append(CellPooling(table, groups))
                    seen.add(count)
        return sorted(poolings, key=lambda pool: pool.groups.max())


@dataclass(frozen=True, eq=False)
class CellPooling:
    """One table's cells in groups. A pattern that noise hides in a cell can show in a group."""

    table: int
    groups: NDArray[np.intp]  # of each cell


@dataclass(frozen=True, eq=False)
class CellEvidence:
    """What is known of each true count, in arrays of cells by values.

    A count surely lies from `low` to `high`. `mean` and `variance` are a normal approximation.
    """

    low: Counts
    high: Counts
    mean: Reals
    variance: Reals
    places: NDArray[np.intp]  # each count's position in `evidence`, or -1 if it is not published
    evidence: CountEvidence

    @classmethod
    def of(
        cls,
        evidence: CountEvidence,
        is_published: Flags,
        sizes: Counts,
        totals: Counts | None = None,
    ) -> CellEvidence:
        """Lay the evidence out by cell and value.

        `totals` are the counts of the first cell, if the attacker knows them exactly. Every cell's
        size is known, so the limits of each count are tightened by those of the cell's other
        counts.
        """
        places = np.where(is_published, is_published.cumsum().reshape(is_published.shape) - 1, -1)
        low = np.where(is_published, evidence.low[places], 0)
        high = np.where(is_published, evidence.high[places], sizes[:, None])
        mean = np.where(is_published, evidence.mean[places], 0.0)
        variance = np.where(is_published, evidence.variance[places], UNSEEN)
        if totals is not None:
            low[0], high[0], mean[0], variance[0] = totals, totals, totals, 0
        spare = (sizes - low.sum(axis=1))[:, None]
        excess = (high.sum(axis=1) - sizes)[:, None]
        low, high = np.maximum(low, high - excess), np.minimum(high, low + spare)
        return cls(low, high, mean, variance, places, evidence)

    def log_likelihood(self, cells: slice, value: int, counts: Reals) -> Reals:
        """The log-likelihood of what was published, if the cells (rows) had these true counts.

        The counts must lie within their cell's limits.
        """
        if self.evidence.likelihood is None:
            return np.zeros(counts.shape)
        places = self.places[cells, value]
        logs = np.zeros(counts.shape)
        seen = places >= 0
        logs[seen] = self.evidence.likelihood(places[seen, None], counts[seen])  # type: ignore[arg-type]
        return logs

    def balanced(self, sizes: Counts) -> tuple[Reals, Reals]:
        """The means and variances, once each cell's counts are made to add up to its size."""
        shares = self.variance / np.maximum(self.variance.sum(axis=1, keepdims=True), 1e-12)
        lacking = (sizes - self.mean.sum(axis=1))[:, None]
        return self.mean + shares * lacking, self.variance * (1 - shares)
