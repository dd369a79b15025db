"""The ways to part a table's rows by their public columns, in which a pattern is looked for."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.counts.mechanisms import Reals

Codes = NDArray[np.intp]  # each row's cell

BANDS = (2, 4, 8, 16, 32)
MOST_PAIRS = 100
MOST_PAIRED_VALUES = 30  # a column with more is paired by its quarters
LEAST_PAIRED_PEOPLE = 4  # in a pair's average cell
# How likely a pattern is taken to be in one column, in a single value of one, and in two columns.
OF_COLUMN, OF_VALUE, OF_PAIR = 0.55, 0.25, 0.2


@dataclass(frozen=True, eq=False)
class Groupings:
    """Each grouping is a run of cells. That of a single value has just one."""

    cells: Any  # a sparse matrix of rows by cells
    starts: NDArray[np.intp]  # of each grouping's run
    chances: Reals  # beforehand, that a pattern lies in each


def find_groupings(
    public: pd.DataFrame, numbers: Collection[str], people: NDArray[Any], most_cells: int
) -> Groupings:
    """By each column's values, by bands of them in order, and by pairs of columns.

    Each row stands for so many `people`. Text is put in bands too, for codes that share a start.
    """
    parts: list[tuple[Any, float, bool]] = []  # cells, their chance, and whether each stands alone
    coarse = []
    for name, texts in public.items():
        ranks = _ranks(texts, name in numbers)
        if not ranks.any():
            continue
        values, bands = _commonest(ranks, people, most_cells), dict(_bands(ranks, people))
        own = [codes for codes in (values, *bands.values()) if codes.any()]
        parts += [(_indicators(codes), OF_COLUMN / len(own), False) for codes in own]
        if values.max() > 1:
            parts.append((_indicators(values), OF_VALUE / (values.max() + 1), True))
        coarse.append(ranks if ranks.max() < MOST_PAIRED_VALUES else bands[4])

    paired = sorted(
        combinations(coarse, 2), key=lambda two: (two[0].max() + 1) * (two[1].max() + 1)
    )
    pairs = [_dense(one * (other.max() + 1) + other) for one, other in paired[:MOST_PAIRS]]
    pairs = [codes for codes in pairs if codes.max() < people.sum() / LEAST_PAIRED_PEOPLE]
    parts += [(_indicators(codes), OF_PAIR * len(coarse) / len(pairs), False) for codes in pairs]
    if not parts:
        parts = [(_indicators(np.zeros(len(public), np.intp)), 1.0, False)]

    widths, chances = [], []
    for cells, chance, is_apart in parts:
        widths += [1] * cells.shape[1] if is_apart else [cells.shape[1]]
        chances += [chance] * (cells.shape[1] if is_apart else 1)
    matrix = sparse.hstack([cells for cells, _, _ in parts], "csr")
    return Groupings(matrix, np.cumsum([0, *widths[:-1]]), np.divide(chances, sum(chances)))


def _ranks(texts: pd.Series, holds_numbers: bool) -> Codes:
    """Text without letters, such as 20,500 or a date, sorts by its length first."""
    codes, distinct = pd.factorize(texts, sort=True)
    keys: Any = np.zeros(len(distinct))
    if holds_numbers:
        keys = pd.to_numeric(distinct, errors="coerce")
    elif not distinct.str.contains(r"[^\W\d_]").any():
        keys = distinct.str.len()
    return np.asarray(np.argsort(np.argsort(np.asarray(keys), kind="stable"))[codes])


def _commonest(ranks: Codes, people: NDArray[Any], most: int) -> Codes:
    """A cell for each of the commonest values that people share, and one for the rest."""
    sizes = np.bincount(ranks, people)
    places = np.argsort(np.argsort(-sizes, kind="stable"))
    return _dense(np.where((places < most) & (sizes > 1), places, most)[ranks])


def _bands(ranks: Codes, people: NDArray[Any]) -> Iterator[tuple[int, Codes]]:
    sizes = np.bincount(ranks, people)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    for count in BANDS:
        if 2 * count <= len(sizes):
            yield count, _dense((middles * count).astype(np.intp)[ranks])


def _dense(codes: Codes) -> Codes:
    return np.unique(codes, return_inverse=True)[1]


def _indicators(codes: Codes) -> Any:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
