"""The groupings of a table's rows in which `patterns.py` looks for a pattern.

A grouping splits the rows into cells: by a column's values, by bands of those values, or by a pair
of columns. A single value, set against all the rest, is a grouping with one cell.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.microdata.arrays import Reals

CellNumbers = NDArray[np.intp]  # for each row, the number of its cell in one grouping

BANDS = (4, 8, 2, 16, 32)  # the numbers of bands to try, the most useful first
MAX_PAIRS = 100
MAX_PAIRED_VALUES = 30  # a column with more values is put in four bands before it is paired
MAX_ENTRIES = 20_000_000  # rows times groupings; past it pairs are left out, and then some bands
# All the columns together get at most as many cells as this many columns with the most cells each.
# All the pairs together get the same.
FULL_COLUMNS = 10
MIN_MEAN_PEOPLE = 3  # on average, in a cell of bands or of a pair
# The prior chance that a pattern lies in one column, in a single value of one, or in two columns.
COLUMN_PRIOR, VALUE_PRIOR, PAIR_PRIOR = 0.55, 0.25, 0.2


@dataclass(frozen=True, eq=False)
class Groupings:
    """All the groupings side by side: each is a run of the columns of `cells`."""

    cells: Any  # a sparse matrix of rows by cells, with a 1 where a row lies in a cell
    starts: NDArray[np.intp]  # the first column of each grouping
    chances: Reals  # for each grouping, the prior chance that the pattern lies in it


def find_groupings(
    public: pd.DataFrame,
    numbers: Collection[str],
    people: NDArray[Any],
    most_cells: int,
    least_people: int = 2,
) -> Groupings:
    """Group the rows by each column's values, by bands of them in order, and by pairs of columns.

    `people` says how many people each row stands for. Text is put in bands too, since codes that
    start alike are often related. A column gets about `most_cells` cells at most. A value needs
    `least_people` for a cell of its own, and the cells of bands and pairs need as many on average.
    """
    ranked = (ranks_of(texts, name in numbers) for name, texts in public.items())
    columns = [ranks for ranks in ranked if ranks.any()] or [np.zeros(len(public), np.intp)]
    most_groupings = MAX_ENTRIES // len(public)
    most_values = most_cells * FULL_COLUMNS // max(FULL_COLUMNS, len(columns))
    fillable_cells = people.sum() / max(MIN_MEAN_PEOPLE, least_people)
    most_bands = max(1, most_groupings // len(columns) - 2)

    # Each with its prior chance, and whether each of its cells is a grouping by itself.
    groupings: list[tuple[CellNumbers, float, bool]] = []
    for ranks in columns:
        values = _common_value_cells(ranks, people, most_values, least_people)
        usable = [
            count for count in BANDS if 2 * count <= ranks.max() + 1 and count <= fillable_cells
        ]
        band_counts = usable[:most_bands]
        of_column = [values, *(bands_of(ranks, people, count) for count in band_counts)]
        of_column = [codes for codes in of_column if codes.any()] or [values]
        groupings += [(codes, COLUMN_PRIOR / len(of_column), False) for codes in of_column]
        if values.max() > 1:
            groupings.append((values, VALUE_PRIOR / (values.max() + 1), True))
    most_pairs = min(MAX_PAIRS, max(0, most_groupings - len(groupings)))
    all_pairs = _pair_groupings(columns, people, fillable_cells, most_cells * FULL_COLUMNS)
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


def ranks_of(texts: pd.Series, holds_numbers: bool) -> CellNumbers:
    """Each cell's rank among the column's distinct values.

    Text without letters, such as 20,500 or a date, sorts by its length first, as numbers would.
    """
    codes, distinct = pd.factorize(texts, sort=True)
    keys: Any = np.zeros(len(distinct))
    if holds_numbers:
        keys = pd.to_numeric(distinct, errors="coerce")
    elif not distinct.str.contains(r"[^\W\d_]").any():
        keys = distinct.str.len()
    return np.asarray(np.argsort(np.argsort(np.asarray(keys), kind="stable"))[codes])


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
