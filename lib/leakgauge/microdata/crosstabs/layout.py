"""The counts that one defense publishes, laid out for the attacks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags
from leakgauge.microdata.crosstabs.tables import (
    CellPooling,
    Crosstabs,
    Margin,
    RankedColumns,
    check_size,
    finest,
)


@dataclass(frozen=True, eq=False)
class Layout:
    margins: Sequence[Margin]  # of the first tables
    tables: Crosstabs
    pools: Sequence[CellPooling]

    @classmethod
    def of(
        cls, columns: RankedColumns, margins: Sequence[Margin], others: Sequence[NDArray[Any]] = ()
    ) -> Layout:
        """The `others` are further tables, such as predicates, given as each class's cell."""
        check_size(len(margins) + len(others), len(columns.people))
        tables = Crosstabs.of([*map(columns.cells, margins), *others], columns.people)
        return cls(margins, tables, columns.pools(margins, tables))

    @property
    def finest_cells(self) -> Flags:
        """Those that are not sums of another table's."""
        kept = set(finest(self.margins))
        is_margin = [margin not in kept for margin in self.margins]
        return ~np.isin(self.tables.cell_tables, np.flatnonzero(is_margin))

    def sums(self) -> list[NDArray[np.intp]]:
        """For each cell of a margin and each table with one more column: it, and its parts."""
        tables = self.tables
        found: list[NDArray[np.intp]] = []
        for (outer, margin), (inner, columns) in combinations(enumerate(self.margins), 2):
            if {*margin} < {*columns} and len(columns) == len(margin) + 1:
                parts = np.arange(*tables.starts[inner : inner + 2])
                totals = tables.cells[outer, tables.example_classes[parts]]
                order = np.argsort(totals, kind="stable")
                wholes, firsts = np.unique(totals[order], return_index=True)
                found += map(np.append, np.split(parts[order], firsts[1:]), wholes)
        return found
