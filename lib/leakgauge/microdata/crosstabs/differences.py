"""What is left of a cell once the cells of another table that lie inside it are taken away.

This is the classic attack on two sets of age bands or of regions. A linear program proves all that
it does and more, but this takes time only in proportion to the classes.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import permutations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leakgauge.microdata.crosstabs.reading import Reading
from leakgauge.microdata.crosstabs.tables import Flags, Tables

# In visits to one class: for all the pairs of tables, and what each costs beside its classes.
MOST_WORK, PAIR_WORK = 1e9, 5_000


class Differences:
    """What stays `possible`, and for each class that lost a value, the cells that took it."""

    def __init__(self, tables: Tables, reading: Reading, possible: Flags) -> None:
        self._tables, self._reading = tables, reading
        self.possible = possible.copy()
        self.reasons: dict[int, list[frozenset[int]]] = defaultdict(list)
        count, classes = tables.cells.shape
        if count**2 * (classes + PAIR_WORK) <= MOST_WORK:
            for outer, inner in permutations(range(count), 2):
                self._subtract(tables.cells[outer], inner)

    def _subtract(self, outer: NDArray[np.int32], inner_table: int) -> None:
        """`outer` is each class's cell in the table that is subtracted from."""
        tables, reading = self._tables, self._reading
        inner = tables.cells[inner_table]
        straddling = inner[outer != outer[tables.samples[inner]]]
        inside = np.setdiff1d(np.arange(*tables.starts[inner_table : inner_table + 2]), straddling)
        if not (len(inside) and len(straddling)):
            return
        around = outer[tables.samples[inside]]
        sizes, low, high = tables.sizes.copy(), reading.low.copy(), reading.high.copy()
        np.subtract.at(sizes, around, tables.sizes[inside])
        np.subtract.at(low, around, reading.high[inside])
        np.subtract.at(high, around, reading.low[inside])
        needs_all = low >= sizes[:, None]
        is_out = (high <= 0) | (~needs_all & needs_all.any(axis=1, keepdims=True))

        left = np.flatnonzero(np.isin(inner, straddling))
        losers = left[(self.possible[left] & is_out[outer[left]]).any(axis=1)]
        self.possible[losers] &= ~is_out[outer[losers]]
        taken = pd.Series(inside).groupby(around).agg(frozenset) if len(losers) else {}
        cells = {
            cell: taken.get(cell, frozenset()) | {cell} for cell in set(outer[losers].tolist())
        }
        for own, cell in zip(losers.tolist(), outer[losers].tolist(), strict=True):
            self.reasons[own].append(cells[cell])
