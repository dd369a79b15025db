"""The differencing attack: subtract from a cell the cells of another table that lie inside it.

This is the classic attack on two sets of age bands or of regions. A linear program proves all that
it does and more, but this takes time only in proportion to the classes.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import permutations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from leakgauge.microdata.arrays import Flags
from leakgauge.microdata.crosstabs.evidence import CellEvidence
from leakgauge.microdata.crosstabs.tables import Crosstabs

# Work is counted in classes looked at.
MAX_WORK = 1e9  # for all the pairs of tables; past it, none is tried
PAIR_WORK = 5_000  # the overhead of one pair


class TableDifferences:
    """Tries every pair of tables.

    `possible` has the values that each class could still hold, and `reasons` the sets of cells that
    ruled the others out.
    """

    def __init__(self, tables: Crosstabs, cell_evidence: CellEvidence, possible: Flags) -> None:
        self._tables, self._cell_evidence = tables, cell_evidence
        self.possible = possible.copy()
        self.reasons: dict[int, list[frozenset[int]]] = defaultdict(list)
        count, classes = tables.cells.shape
        if count**2 * (classes + PAIR_WORK) <= MAX_WORK:
            for outer, inner in permutations(range(count), 2):
                self._subtract(tables.cells[outer], inner)

    def _subtract(self, outer: NDArray[np.int32], inner_table: int) -> None:
        """`outer` is each class's cell in the table that is subtracted from."""
        tables, cell_evidence = self._tables, self._cell_evidence
        inner = tables.cells[inner_table]
        straddling = inner[outer != outer[tables.example_classes[inner]]]
        inside = np.setdiff1d(np.arange(*tables.starts[inner_table : inner_table + 2]), straddling)
        if not (len(inside) and len(straddling)):
            return
        enclosing = outer[tables.example_classes[inside]]
        sizes = tables.sizes.copy()
        low = cell_evidence.low.copy()
        high = cell_evidence.high.copy()
        np.subtract.at(sizes, enclosing, tables.sizes[inside])
        np.subtract.at(low, enclosing, cell_evidence.high[inside])
        np.subtract.at(high, enclosing, cell_evidence.low[inside])
        needs_all = low >= sizes[:, None]
        is_out = (high <= 0) | (~needs_all & needs_all.any(axis=1, keepdims=True))

        remaining = np.flatnonzero(np.isin(inner, straddling))
        narrowed = remaining[(self.possible[remaining] & is_out[outer[remaining]]).any(axis=1)]
        self.possible[narrowed] &= ~is_out[outer[narrowed]]
        subtracted = pd.Series(inside).groupby(enclosing).agg(frozenset) if len(narrowed) else {}
        cells = {
            cell: subtracted.get(cell, frozenset()) | {cell}
            for cell in set(outer[narrowed].tolist())
        }
        for class_index, cell in zip(narrowed.tolist(), outer[narrowed].tolist(), strict=True):
            self.reasons[class_index].append(cells[cell])
