"""The ways to put people in groups by their public columns, in which a pattern may show.

A *grouping* splits the rows into cells: by a column's values, by a feature that several of its
values share (see `tables/features.py`), or by a pair of columns. A single value, set against all
the rest, is a grouping with one cell. A pattern that shows only in three columns together is
missed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice, takewhile, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.arrays import Reals
from leakgauge.tables.features import Cells, ColumnFeatures

CellNumbers = NDArray[np.intp]  # for each row, the number of its cell in one grouping

BANDS = (4, 8, 2, 16, 32)  # the numbers of bands to try, the most useful first
FORMS = ("start", "clock", "end", "words", "places", "order", "shape", "remainders")  # likewise
MAX_PARTITIONS = 30  # of one column
MAX_PAIRS = 100
MAX_PAIRED_VALUES = 30  # a column with more values is put in four bands before it is paired
MAX_ENTRIES = 20_000_000  # rows times groupings; past it pairs are left out, and then partitions
# All the columns together get at most as many cells as this many columns with the most cells each.
# All the pairs together get the same.
FULL_COLUMNS = 10
MIN_MEAN_PEOPLE = 3  # on average, in a cell of a partition or of a pair
# The prior chance that a pattern lies in one column, in a single value of one, or in two columns.
COLUMN_PRIOR, VALUE_PRIOR, PAIR_PRIOR = 0.55, 0.25, 0.2
MEANINGFUL_FORMS = ("bands", "start", "clock", "words")
RARE_FORM_WEIGHT = 0.2  # the prior weight of any other form, beside each of those


@dataclass(frozen=True, eq=False)
class Partition:
    """A column's values in groups that share a feature."""

    form: str  # "bands" of values in order, or a form of `tables/features.py`
    groups: CellNumbers  # of each value

    @property
    def count(self) -> int:
        return int(self.groups.max()) + 1

    def describe(self, group: int, texts: Sequence[str]) -> str:
        """Words that complete "whose column is", given what the values may be called."""
        members = [texts[place] for place in np.flatnonzero(self.groups == group).tolist()]
        if len(members) == 1:
            return repr(members[0])
        if self.form == "bands":
            return f"from {members[0]!r} to {members[-1]!r}"
        shared = takewhile(lambda own: len(set(own)) == 1, zip(*members, strict=False))
        if self.form == "start" and (start := "".join(own[0] for own in shared)):
            return f"a text that starts with {start!r}"
        return f"{members[0]!r} or one of {len(members) - 1:,} like it"


@dataclass(frozen=True, eq=False)
class OrderedColumn:
    """A column's distinct values in their order: as numbers, as times, or else as text."""

    texts: list[str]
    ranks: CellNumbers  # each row's place among the texts
    features: ColumnFeatures

    @classmethod
    def of(cls, cells: pd.Series) -> OrderedColumn:
        """Other text without letters, such as 5-9, sorts by its length first, as numbers would."""
        codes, distinct = pd.factorize(cells, sort=True)
        texts, each = pa.array(distinct, pa.string()), np.arange(len(distinct), dtype=np.int32)
        features = ColumnFeatures.of(Cells(len(texts), each, texts, each), only=FORMS)
        keys: Any = np.zeros(len(distinct))
        if features.is_ordered:
            keys = features.numbers(texts)
        elif not distinct.str.contains(r"[^\W\d_]").any():
            keys = distinct.str.len()
        order = np.argsort(np.asarray(keys), kind="stable")
        return cls(list(distinct[order]), np.argsort(order)[codes], features)

    def partitions(self, people: NDArray[Any], most_groups: float) -> list[Partition]:
        """Those that merge at least half of the values, with the forms taking turns.

        `people` says how many people each row stands for. Text is put in bands too, since codes
        that start alike are often related.
        """
        values, sizes = np.arange(len(self.texts)), np.bincount(self.ranks, people)
        texts = pa.array(self.texts, pa.string())
        by_form = [
            [Partition("bands", bands_of(values, sizes, n)) for n in BANDS if 2 * n <= len(values)],
            *(
                [Partition(form, groups) for groups in self.features.partitions(form, texts)]
                for form in FORMS
                if form in self.features.forms
            ),
        ]
        most_groups = min(most_groups, len(values) / 2)
        distinct: dict[bytes, Partition] = {}
        usable = ([each for each in own if 1 < each.count <= most_groups] for own in by_form)
        for partition in filter(None, (each for turn in zip_longest(*usable) for each in turn)):
            distinct.setdefault(pd.factorize(partition.groups)[0].tobytes(), partition)
        return list(distinct.values())[:MAX_PARTITIONS]


@dataclass(frozen=True, eq=False)
class Groupings:
    """All the groupings side by side: each is a run of the columns of `cells`."""

    # A sparse matrix of rows by cells, with the share of a row's people who lie in a cell.
    cells: Any
    starts: NDArray[np.intp]  # the first column of each grouping
    chances: Reals  # for each grouping, the prior chance that the pattern lies in it
    splits_rows: bool = False  # a row's people may lie in several cells of one grouping


def find_groupings(
    public: pd.DataFrame,
    people: NDArray[Any],
    most_cells: int,
    least_people: int = 2,
    most_entries: int = MAX_ENTRIES,
) -> Groupings:
    """Group the rows by each column's values, by partitions of them, and by pairs of columns.

    `people` says how many people each row stands for. A column gets about `most_cells` cells at
    most. A value needs `least_people` for a cell of its own, and the cells of partitions and pairs
    need as many on average.
    """
    ordered = [OrderedColumn.of(texts) for _, texts in public.items()]
    columns = [column for column in ordered if column.ranks.any()] or ordered[:1]
    most_groupings = most_entries // len(public)
    most_values = most_cells * FULL_COLUMNS // max(FULL_COLUMNS, len(columns))
    fillable_cells = people.sum() / max(MIN_MEAN_PEOPLE, least_people)
    most_partitions = max(2, most_groupings // len(columns) - 2)

    # Each with its prior chance, and whether each of its cells is a grouping by itself.
    groupings: list[tuple[CellNumbers, float, bool]] = []
    for column in columns:
        values = _common_value_cells(column.ranks, people, most_values, least_people)
        partitions = column.partitions(people, min(fillable_cells, most_values))
        if least_people > MIN_MEAN_PEOPLE and len(column.texts) > fillable_cells:
            # Many chance features together would tell single values apart after all.
            partitions = [each for each in partitions if each.form in MEANINGFUL_FORMS]
        partitions = partitions[:most_partitions]
        weighted = [(values, 1.0)] if values.any() or not partitions else []
        for each in partitions:
            weight = 1 if each.form in MEANINGFUL_FORMS else RARE_FORM_WEIGHT
            weighted.append((each.groups[column.ranks], weight))
        total = sum(weight for _, weight in weighted)
        groupings += [(codes, COLUMN_PRIOR * weight / total, False) for codes, weight in weighted]
        if values.max() > 1:
            groupings.append((values, VALUE_PRIOR / (values.max() + 1), True))
    most_pairs = min(MAX_PAIRS, max(0, most_groupings - len(groupings)))
    ranks = [column.ranks for column in columns]
    all_pairs = _pair_groupings(ranks, people, fillable_cells, most_cells * FULL_COLUMNS)
    pairs = list(islice(all_pairs, most_pairs))
    groupings += [(codes, PAIR_PRIOR * len(columns) / len(pairs), False) for codes in pairs]

    widths, chances = [], []
    for codes, chance, is_each_alone in groupings:
        cells = int(codes.max()) + 1
        widths += [1] * cells if is_each_alone else [cells]
        chances += [chance] * (cells if is_each_alone else 1)
    matrix = sparse.hstack([_indicators(codes) for codes, _, _ in groupings], "csr")
    return Groupings(matrix, np.cumsum([0, *widths[:-1]]), np.divide(chances, sum(chances)))


def _pair_groupings(
    columns: Sequence[CellNumbers], people: NDArray[Any], fillable_cells: float, cells_left: int
) -> Iterator[CellNumbers]:
    """Groupings by two columns, those with the fewest cells first, until `cells_left` are used.

    A pair is skipped if it has more cells than the people can fill.
    """
    coarse = [
        ranks if ranks.max() < MAX_PAIRED_VALUES else bands_of(ranks, people, 4)
        for ranks in columns
    ]
    sized = [(int(ranks.max()) + 1, ranks) for ranks in coarse]
    for (_, one), (size, other) in sorted(
        combinations(sized, 2), key=lambda two: two[0][0] * two[1][0]
    ):
        codes = _renumbered(one * size + other)
        if codes.max() < fillable_cells:
            if (cells_left := cells_left - codes.max() - 1) < 0:
                return
            yield codes


def _common_value_cells(
    ranks: CellNumbers, people: NDArray[Any], most: int, least: int
) -> CellNumbers:
    """A cell for each of the `most` commonest values with `least` people, and one for the rest."""
    sizes = np.bincount(ranks, people)
    places = np.argsort(np.argsort(-sizes, kind="stable"))
    return _renumbered(np.where((places < most) & (sizes >= least), places, most)[ranks])


def bands_of(ranks: CellNumbers, people: NDArray[Any], count: int) -> CellNumbers:
    """Merge neighbouring ranks into up to `count` bands, with about as many people in each."""
    sizes = np.bincount(ranks, people)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return _renumbered((middles * count).astype(np.intp)[ranks])


def _renumbered(codes: CellNumbers) -> CellNumbers:
    """The same cells, numbered from 0 without gaps."""
    return np.unique(codes, return_inverse=True)[1]


def _indicators(codes: CellNumbers) -> Any:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
