"""The rows of a release, and reading the file of --values that says which to list.

A release of tables has a row for each cell and value. A column that a table lacks is empty in its
rows. The `headings` are those of the public columns and then of the secret, by name.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.arrays import Counts, Reals
from leakgauge.counts.defenses import Defense
from leakgauge.counts.mechanisms import Noise
from leakgauge.engines.engine import SavedTable
from leakgauge.errors import InputError
from leakgauge.microdata.cells import MISSING, collect_distinct_rows, output_heading, typed_name
from leakgauge.microdata.crosstabs.fitting import margin_of, round_counts
from leakgauge.microdata.crosstabs.layout import Layout
from leakgauge.microdata.crosstabs.listing import NO_VALUE, ListedValues, value_key
from leakgauge.microdata.crosstabs.noisy import MAX_COUNTS, NoisyTables
from leakgauge.microdata.crosstabs.tables import Margin
from leakgauge.microdata.headings import column_name
from leakgauge.microdata.reconstruct.secrets import MAX_DISTINCT_ROWS, TOO_LARGE_ADVICE
from leakgauge.microdata.reconstruct.table_trials import CountedRows
from leakgauge.sentences import quoted

TOTAL = "grand total"
RELEASE_COLUMNS = ("table", "count")


def table_name(headings: Mapping[str, str], columns: Sequence[str]) -> str:
    return " by ".join(headings[name] for name in columns) or TOTAL


def _part(
    headings: Mapping[str, str],
    margin: Margin,
    labels: Sequence[NDArray[Any]],
    counts: Counts | Reals,
) -> pa.Table:
    """`labels` are those of the margin's columns, and then of the secret."""
    shown = dict(zip((*margin, [*headings][-1]), labels, strict=True))
    columns = {"table": pa.repeat(table_name(headings, margin), len(counts))}
    for name, heading in headings.items():
        cells = shown.get(name, [None] * len(counts))
        columns[output_heading(heading, RELEASE_COLUMNS)] = pa.array(cells, pa.string())
    return pa.table(columns | {"count": counts})


def occupied_cells(
    headings: Mapping[str, str], layout: Layout, counted: CountedRows, counts: Reals
) -> pa.Table:
    """From counts by the layout's cells and the values. NaN is a hidden count.

    A cell or a value that has only zeros is left out. Rounding gives such zeros, and their row
    would show that somebody is there.
    """
    cells, values = (
        counted.cells.replace(MISSING, NO_VALUE),
        np.array(counted.table.spellings, object),
    )
    is_named, parts = (counts != 0).any(axis=0), []
    for margin, (own, _) in zip(layout.margins, layout.tables, strict=True):
        places, columns = np.nonzero((counts[own] != 0).any(axis=1, keepdims=True) & is_named)
        classes = layout.tables.example_classes[own][places]
        labels = [*(cells[name].to_numpy()[classes] for name in margin), values[columns]]
        parts.append(_part(headings, margin, labels, counts[own][places, columns]))
    return pa.concat_tables(parts)


def noisy_cells(
    headings: Mapping[str, str], request: NoisyTables, rows: pd.DataFrame, defense: Defense
) -> pa.Table:
    """Every combination of the listed values, drawn in earnest from the `typed_rows`."""
    values = request.list_values(rows, defense, Noise.draw_for_publication)
    if (size := request.size(values, defense)) > MAX_COUNTS:
        raise InputError(
            f"a release with noise lists every combination of the values, and these {size:,} "
            f"counts are past the limit of {MAX_COUNTS:,}; {TOO_LARGE_ADVICE}"
        )
    listed = request.draw(rows, values, defense, Noise.draw_for_publication)
    tables, parts = round_counts(listed.tables), []
    for margin in request.margins:
        counts = margin_of(tables, margin)
        axes = zip((*margin, request.secret), np.indices(counts.shape), strict=True)
        labels = [np.array(listed.labels[name], object)[at.ravel()] for name, at in axes]
        parts.append(_part(headings, margin, labels, counts.ravel()))
    return pa.concat_tables(parts)


def counts_as_written(every_row: pa.Table, written: pa.Table) -> Reals:
    """For every row that a release could have, the count that it has, or 0 if it has no such row.

    The ledger may give back a draw whose tables and columns were named in another order, or whose
    secret was spelled in another way.
    """

    def by_labels(release: pa.Table) -> pd.Series:
        rows = release.to_pandas().drop(columns="table", errors="ignore")
        counts, secret = rows.pop("count"), rows.columns[-1]
        rows[secret] = rows[secret].map(lambda text: value_key(text, is_secret=True))
        labels = rows.rename(columns=column_name).sort_index(axis=1).fillna(MISSING)
        labels["copy"] = labels.groupby(list(labels)).cumcount()  # a predicate may be asked twice
        return counts.set_axis(pd.MultiIndex.from_frame(labels))

    counts = by_labels(written).reindex(by_labels(every_row).index, fill_value=0)
    return np.asarray(counts, float)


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
