"""Tables and cells under the user's own headings and values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.microdata.cells import MISSING, output_heading
from leakgauge.microdata.crosstabs.classes import ClassTable
from leakgauge.microdata.crosstabs.tables import Crosstabs
from leakgauge.microdata.headings import column_name
from leakgauge.microdata.reconstruct.settings import ReconstructSettings

TOTAL, NO_VALUE = "grand total", "(missing)"
RELEASE_COLUMNS = ("table", "count")


@dataclass(frozen=True, eq=False)
class TableLabels:
    tables: Crosstabs
    columns: Sequence[Sequence[str]]  # of each table
    classes: ClassTable
    settings: ReconstructSettings

    @cached_property
    def _headings(self) -> dict[str, str]:
        return {column_name(heading): heading for heading in self.settings.tabulated}

    @cached_property
    def _labels(self) -> pd.DataFrame:
        return self.classes.public.replace(MISSING, NO_VALUE)

    @cached_property
    def names(self) -> list[str]:
        """Each table's name, such as `sex by age`."""
        return [
            " by ".join(self._headings[name] for name in names) or TOTAL for names in self.columns
        ]

    def cell(self, number: int) -> str:
        """A cell's name, such as `sex=F, age=34`."""
        names = self.columns[self.tables.cell_tables[number]]
        example_class = self.tables.example_classes[number]
        parts = (
            f"{self._headings[name]}={self._labels[name].iat[example_class]}" for name in names
        )
        return ", ".join(parts) or TOTAL

    def exact_counts(self) -> Iterator[pa.Table]:
        """The counts to release, before any defense: a row for each cell and value.

        A column that a table lacks is empty in that table's rows.
        """
        values, tables = self.classes.spellings, self.tables
        cell_tables, example_classes = (
            np.repeat(per_cell, len(values))
            for per_cell in (tables.cell_tables, tables.example_classes)
        )
        columns = {"table": pa.array(self.names).take(cell_tables)}
        for name, heading in self._headings.items():
            cells = self._labels[name].to_numpy()[example_classes]
            is_lacking = np.array([name not in names for names in self.columns])[cell_tables]
            shown = pa.array(cells, pa.string(), mask=is_lacking)
            columns[output_heading(heading, RELEASE_COLUMNS)] = shown
        secret = output_heading(self.settings.secret, RELEASE_COLUMNS)
        columns[secret] = pa.array(values * len(tables.sizes))
        yield pa.table(columns | {"count": tables.counts(self.classes.holders).ravel()})
