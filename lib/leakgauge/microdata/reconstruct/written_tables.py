"""The rows of a release of tables, and reading the file of --values that says which to list."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.arrays import Reals
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import Noise
from leakgauge.counts.publishing import with_counts
from leakgauge.engines.engine import SavedTable
from leakgauge.errors import InputError
from leakgauge.microdata.cells import MISSING, collect_distinct_rows, output_heading, typed_name
from leakgauge.microdata.crosstabs.fitting import margin_of, round_counts
from leakgauge.microdata.crosstabs.layout import Layout
from leakgauge.microdata.crosstabs.listing import NO_VALUE, ListedValues
from leakgauge.microdata.crosstabs.noisy import MAX_COUNTS, NoisyTables
from leakgauge.microdata.crosstabs.tables import Margin
from leakgauge.microdata.headings import column_name
from leakgauge.microdata.reconstruct.secrets import MAX_DISTINCT_ROWS, TOO_LARGE_ADVICE
from leakgauge.sentences import quoted

TOTAL = "grand total"
RELEASE_COLUMNS = ("table", "count")


@dataclass(frozen=True)
class TableWriter:
    """Gives a row for each cell and value. A column that a table lacks is empty in its rows."""

    headings: Mapping[str, str]  # of the public columns and then of the secret, by name
    margins: Sequence[Margin]

    def name_of(self, margin: Margin) -> str:
        return " by ".join(self.headings[name] for name in margin) or TOTAL

    def _part(
        self, margin: Margin, labels: Sequence[NDArray[Any]], counts: NDArray[Any]
    ) -> pa.Table:
        """`labels` are those of the margin's columns, and then of the secret."""
        shown = dict(zip((*margin, [*self.headings][-1]), labels, strict=True))
        columns = {"table": pa.repeat(self.name_of(margin), len(counts))}
        for name, heading in self.headings.items():
            cells = shown.get(name, [None] * len(counts))
            columns[output_heading(heading, RELEASE_COLUMNS)] = pa.array(cells, pa.string())
        return pa.table(columns | {"count": counts})

    def occupied_cells(
        self,
        layout: Layout,
        cells: pd.DataFrame,
        values: Sequence[str],
        counts: Reals,
        are_whole: bool = True,
    ) -> pa.Table:
        """From counts by the layout's cells and the values. NaN is a hidden count.

        A cell or a value that has only zeros is left out. Rounding gives such zeros, and their row
        would show that somebody is there.
        """
        is_named, parts = (counts != 0).any(axis=0), []
        for margin, (own, _) in zip(layout.margins, layout.tables, strict=True):
            places, columns = np.nonzero((counts[own] != 0).any(axis=1, keepdims=True) & is_named)
            classes = layout.tables.example_classes[own][places]
            labels = [cells[name].replace(MISSING, NO_VALUE).to_numpy()[classes] for name in margin]
            shown = counts[own][places, columns]
            part = self._part(margin, [*labels, np.array(values, object)[columns]], shown)
            parts.append(with_counts(part, shown * 1.0, are_whole))
        return pa.concat_tables(parts)

    def noisy_cells(self, request: NoisyTables, rows: pd.DataFrame, defense: Defense) -> pa.Table:
        """Every combination of the listed values, drawn in earnest from the `typed_rows`."""
        values = request.list_values(rows, defense, Noise.draw_for_publication)
        if (size := request.size(values, defense)) > MAX_COUNTS:
            raise InputError(
                f"a release with noise lists every combination of the values, and these {size:,} "
                f"counts are past the limit of {MAX_COUNTS:,}; {TOO_LARGE_ADVICE}"
            )
        listed = request.draw(rows, values, defense, Noise.draw_for_publication)
        tables, parts = round_counts(listed.tables), []
        for margin in self.margins:
            counts = margin_of(tables, margin)
            axes = zip((*margin, request.secret), np.indices(counts.shape), strict=True)
            labels = [np.array(listed.labels[name], object)[at.ravel()] for name, at in axes]
            parts.append(self._part(margin, labels, counts.ravel()))
        return pa.concat_tables(parts)


def typed_rows(frame: DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The distinct rows of these columns as they were typed, with their `count`."""
    typed = frame.select(*(F.col(typed_name(name)).alias(name) for name in names))
    return collect_distinct_rows(typed, names, MAX_DISTINCT_ROWS, "the table", TOO_LARGE_ADVICE)


def read_values(saved: SavedTable, headings: Mapping[str, str]) -> dict[str, ListedValues]:
    """The listed values of those columns that the file names. The secret's heading is last.

    It may have other columns too, so that one file serves all the releases of a table.
    """
    if saved.count > MAX_COUNTS:
        raise InputError(f"--values has {saved.count:,} rows, past the limit of {MAX_COUNTS:,}")
    rows = saved.location.read_arrow(["column", "value"]).to_pandas().fillna(MISSING)
    by_name = rows["value"].groupby(rows["column"].map(column_name))
    given = {
        str(name): ListedValues.of(sorted(texts), name == [*headings][-1])
        for name, texts in by_name
        if name in headings
    }
    if not given:
        raise InputError(
            f"--values lists the columns {quoted(rows['column'].unique().tolist(), most=5)}, but "
            f"the tables have {quoted([*headings.values()])}"
        )
    return given
