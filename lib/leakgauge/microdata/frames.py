"""Tidy tables as DataFrames, for the audits that query them with Spark SQL."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.caveats import Caveat
from leakgauge.engines.engine import SavedTable
from leakgauge.errors import InputError
from leakgauge.microdata import misreads
from leakgauge.microdata.cells import MISSING, SUPPRESSED, tidy_tables
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.table import Table, caveats_of


@dataclass(frozen=True)
class TidyFrame:
    """A `TidyTable` as a DataFrame, in which every column is text."""

    frame: DataFrame
    rows: int
    numbers: frozenset[str]  # the columns that hold numbers
    saved: SavedTable  # as the table was read

    @property
    def caveats(self) -> list[Caveat]:
        """All that reading and tidying the table gave cause to say."""
        return caveats_of(self.saved)


def load_tidy_frames(tables: Sequence[Table], workspace: Workspace) -> list[TidyFrame]:
    """Tidy the tables together, and save each so that Spark can query it."""
    engine, tidied = tidy_tables(tables, workspace)
    loaded = []
    with engine.stage("write equal cells alike") as stage:
        for given, table in zip(tables, tidied, strict=True):
            location = workspace / f"{table.saved.name}-cells"
            typed = table.saved.frame
            schema = pa.schema(dict.fromkeys(typed.columns, pa.string()))
            stage.save(lambda batch: [batch], table.batches, schema=schema, location=location)
            headings = [column.label for column in given.schema.columns]
            other_warnings = (
                *table.saved.other_warnings,
                *misreads.merged_number_warnings(stage, table, headings),
            )
            frame = location.read_table(typed.schema)
            saved = replace(table.saved, other_warnings=other_warnings)
            loaded.append(TidyFrame(frame, table.rows, table.numbers, saved))
    return loaded


def as_number(name: str) -> Column:
    """A tidy column of numbers as doubles; null where a cell is missing or suppressed."""
    return F.when(~F.col(name).isin(MISSING, SUPPRESSED), F.col(name).cast("double"))


def as_text(name: str) -> Column:
    """A tidy column with null for its missing cells."""
    return F.when(F.col(name) != MISSING, F.col(name))


def collect_distinct_rows(
    frame: DataFrame,
    names: Sequence[str],
    limit: int,
    what: str,
    remedy: str = "give a random sample of it",
) -> pd.DataFrame:
    """Bring each distinct row of these columns to the driver with its `count`, in sorted order.

    Past `limit` rows it raises an error, which calls the table `what` and advises the `remedy`.
    """
    classes: pd.DataFrame = frame.groupBy(*names).count().limit(limit + 1).toPandas()
    if len(classes) > limit:
        raise InputError(
            f"{what} has more distinct rows in these columns than the limit of {limit:,}; {remedy}"
        )
    return classes.sort_values(list(names), ignore_index=True)
