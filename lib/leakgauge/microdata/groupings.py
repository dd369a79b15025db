"""The ways to part a table's rows by their public columns, in which a pattern is looked for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.counts.defenses.mechanisms import Reals

Codes = NDArray[np.intp]  # each row's cell

BANDS = (4, 8, 2, 16, 32)  # the most useful first
MOST_PAIRS = 100
MOST_PAIRED_VALUES = 30  # a column with more is paired by its quarters
MOST_ENTRIES = 20_000_000  # rows times groupings; past it the pairs go, and then some bands
FULL_COLUMNS = 10  # more columns than these, and all the pairs, share as many cells as they get
LEAST_MEAN_PEOPLE = 3  # in a cell of bands or of a pair
# How likely a pattern is taken to be in one column, in a single value of one, and in two columns.
OF_COLUMN, OF_VALUE, OF_PAIR = 0.55, 0.25, 0.2


@dataclass(frozen=True, eq=False)
class Groupings:
    """Each grouping is a run of cells. That of a single value has just one."""

    cells: Any  # a sparse matrix of rows by cells
    starts: NDArray[np.intp]  # of each grouping's run
    chances: Reals  # beforehand, that a pattern lies in each


def find_groupings(
    public: pd.DataFrame,
    numbers: Collection[str],
    people: NDArray[Any],
    most_cells: int,
    least_people: int = 2,
) -> Groupings:
    """By each column's values, by bands of them in order, and by pairs of columns.

    Each row stands for so many `people`. Text is put in bands too, for codes that share a start.
    A value needs `least_people` for a cell of its own, and bands and pairs as many on average.
    """
    ranked = (ranks_of(texts, name in numbers) for name, texts in public.items())
    columns = [ranks for ranks in ranked if ranks.any()] or [np.zeros(len(public), np.intp)]
    room = MOST_ENTRIES // len(public)
    most_values = most_cells * FULL_COLUMNS // max(FULL_COLUMNS, len(columns))
    fitting = people.sum() / max(LEAST_MEAN_PEOPLE, least_people)  # cells
    most_bands = max(1, room // len(columns) - 2)

    parts: list[tuple[Codes, float, bool]] = []  # with their chance, and whether cells stand alone
    for ranks in columns:
        values = _commonest(ranks, people, most_values, least_people)
        counts = [count for count in BANDS if 2 * count <= ranks.max() + 1 and count <= fitting][
            :most_bands
        ]
        own = [values, *(bands_of(ranks, people, count) for count in counts)]
        own = [codes for codes in own if codes.any()] or [values]
        parts += [(codes, OF_COLUMN / len(own), False) for codes in own]
        if values.max() > 1:
            parts.append((values, OF_VALUE / (values.max() + 1), True))
    most_pairs = min(MOST_PAIRS, max(0, room - len(parts)))
    pairs = list(islice(_pairs(columns, people, fitting, most_cells * FULL_COLUMNS), most_pairs))
    parts += [(codes, OF_PAIR * len(columns) / len(pairs), False) for codes in pairs]

    widths, chances = [], []
    for codes, chance, is_apart in parts:
        cells = int(codes.max()) + 1
        widths += [1] * cells if is_apart else [cells]
        chances += [chance] * (cells if is_apart else 1)
    matrix = sparse.hstack([_indicators(codes) for codes, _, _ in parts], "csr")
    return Groupings(matrix, np.cumsum([0, *widths[:-1]]), np.divide(chances, sum(chances)))


def _pairs(
    columns: Sequence[Codes], people: NDArray[Any], fitting: float, cells: int
) -> Iterator[Codes]:
    """Those with the fewest cells first, until they have so many in all."""
    coarse = [
        own if own.max() < MOST_PAIRED_VALUES else bands_of(own, people, 4) for own in columns
    ]
    sized = [(int(own.max()) + 1, own) for own in coarse]
    for (_, one), (size, other) in sorted(
        combinations(sized, 2), key=lambda two: two[0][0] * two[1][0]
    ):
        codes = _dense(one * size + other)
        if codes.max() < fitting:
            if (cells := cells - codes.max() - 1) < 0:
                return
            yield codes


def ranks_of(texts: pd.Series, holds_numbers: bool) -> Codes:
    """Text without letters, such as 20,500 or a date, sorts by its length first."""
    codes, distinct = pd.factorize(texts, sort=True)
    keys: Any = np.zeros(len(distinct))
    if holds_numbers:
        keys = pd.to_numeric(distinct, errors="coerce")
    elif not distinct.str.contains(r"[^\W\d_]").any():
        keys = distinct.str.len()
    return np.asarray(np.argsort(np.argsort(np.asarray(keys), kind="stable"))[codes])


def _commonest(ranks: Codes, people: NDArray[Any], most: int, least: int) -> Codes:
    """A cell for each of the commonest values that people share, and one for the rest."""
    sizes = np.bincount(ranks, people)
    places = np.argsort(np.argsort(-sizes, kind="stable"))
    return _dense(np.where((places < most) & (sizes >= least), places, most)[ranks])


def bands_of(ranks: Codes, people: NDArray[Any], count: int) -> Codes:
    sizes = np.bincount(ranks, people)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return _dense((middles * count).astype(np.intp)[ranks])


def _dense(codes: Codes) -> Codes:
    return np.unique(codes, return_inverse=True)[1]


def _indicators(codes: Codes) -> Any:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
