"""Tables and cells under the user's own headings and values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from leakgauge.microdata.cells import MISSING, shown_heading
from leakgauge.microdata.crosstabs.classes import Classes
from leakgauge.microdata.crosstabs.tables import Tables
from leakgauge.microdata.settings import ReconstructSettings, column_name

TOTAL, NO_VALUE = "grand total", "(missing)"
RELEASE_COLUMNS = ("table", "count")


@dataclass(frozen=True, eq=False)
class Naming:
    tables: Tables
    columns: Sequence[Sequence[str]]  # of each table
    classes: Classes
    settings: ReconstructSettings

    @cached_property
    def _headings(self) -> dict[str, str]:
        return {column_name(heading): heading for heading in self.settings.tabulated}

    @cached_property
    def _labels(self) -> pd.DataFrame:
        return self.classes.public.replace(MISSING, NO_VALUE)

    @cached_property
    def names(self) -> list[str]:
        """Of the tables."""
        return [" by ".join(self._headings[name] for name in own) or TOTAL for own in self.columns]

    def cell(self, number: int) -> str:
        names, sample = self.columns[self.tables.homes[number]], self.tables.samples[number]
        parts = (f"{self._headings[name]}={self._labels[name].iat[sample]}" for name in names)
        return ", ".join(parts) or TOTAL

    def exact_counts(self) -> Iterator[pa.Table]:
        """A row for each cell and value. A column that a table lacks is empty in its rows."""
        values, tables = self.classes.spellings, self.tables
        homes, samples = (np.repeat(own, len(values)) for own in (tables.homes, tables.samples))
        columns = {"table": pa.array(self.names).take(homes)}
        for name, heading in self._headings.items():
            cells = self._labels[name].to_numpy()[samples]
            is_lacking = np.array([name not in own for own in self.columns])[homes]
            shown = pa.array(cells, pa.string(), mask=is_lacking)
            columns[shown_heading(heading, RELEASE_COLUMNS)] = shown
        secret = shown_heading(self.settings.secret, RELEASE_COLUMNS)
        columns[secret] = pa.array(values * len(tables.sizes))
        yield pa.table(columns | {"count": tables.counts(self.classes.holders).ravel()})
