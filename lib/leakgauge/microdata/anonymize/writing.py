"""Writing recoded rows in an order that nobody can undo, and reading a written table back."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_type

from leakgauge.engines.engine import BATCH_ROWS, Engine, Pieces
from leakgauge.engines.tables import Tables, scatter
from leakgauge.microdata.anonymize.hierarchies import Hierarchy
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.cells import TidyTable, output_cells, with_cells
from leakgauge.microdata.headings import is_among
from leakgauge.runs.storage import Location
from leakgauge.tables.reader import open_frame
from leakgauge.tables.schema import ReadOptions
from leakgauge.tables.table import Table


def written_columns(
    table: Table, tidy: TidyTable, hierarchies: Mapping[str, Hierarchy]
) -> dict[str, pa.Field]:
    """The heading and type of each column to write, in the input's order.

    Keys become text, and the other columns keep their types.
    """
    types, columns = tidy.saved.frame.schema, {}
    for column in table.columns:
        if column.copy:
            kind = to_arrow_type(types[column.copy].dataType)
            columns[column.copy] = pa.field(column.heading, kind)
        elif column.role and column.role in hierarchies:
            columns[column.role] = pa.field(column.heading, pa.string())
    return columns


def shuffle(engine: Engine, rows: Tables, parts: int) -> Pieces[list[pa.Table]]:
    """Repeat each row as often as its `size` says, and send each copy to a random part."""

    def send(distinct_rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        ends, cells = distinct_rows["size"].to_numpy().cumsum(), distinct_rows.drop_columns("size")
        for start in range(0, ends[-1] if len(ends) else 0, BATCH_ROWS):
            places = np.arange(start, min(start + BATCH_ROWS, ends[-1]))
            batch = cells.take(np.searchsorted(ends, places, side="right"))
            yield from scatter((_unseeded(len(batch)) % np.uint64(parts)).astype(np.intp), batch)

    return engine.send(send, rows)


def written_rows(
    hierarchies: Mapping[str, Hierarchy], columns: Mapping[str, pa.Field], mail: list[pa.Table]
) -> pa.Table:
    """One part's rows in a random order, each column under the heading and type in `columns`."""
    table, schema = pa.concat_tables(mail).select(list(columns)), pa.schema(columns.values())
    table = table.take(np.argsort(_unseeded(len(table))))
    labels = {name: output_cells(key.labels.take(table[name])) for name, key in hierarchies.items()}
    return with_cells(table, labels).rename_columns(schema.names).cast(schema)


def write_rows(
    engine: Engine,
    shuffled: Pieces[list[pa.Table]],
    hierarchies: Mapping[str, Hierarchy],
    columns: Mapping[str, pa.Field],
    location: Location,
) -> None:
    rows, schema = partial(written_rows, hierarchies, columns), pa.schema(columns.values())
    engine.save(lambda mail: [rows(mail)], shuffled, schema=schema, location=location)


def _unseeded(count: int) -> NDArray[np.uint64]:
    """Random numbers from the operating system.

    The seed is in the summary, so anyone could undo a shuffle that came from it.
    """
    return np.frombuffer(os.urandom(8 * count), np.uint64)


def open_written(frame: DataFrame, source: Table, settings: AnonymizeSettings) -> Table:
    """Open a written table as `reidentify --released` would, under the headings of its source."""
    schema, given = settings.schema_like_table("released"), source.options
    headings = {column.role: column.heading for column in source.columns}
    columns = {
        column.label: headings[column.name]
        for column in schema.columns
        if is_among(headings[column.name], frame.columns)
    }
    options = ReadOptions(
        columns, decimal=given.decimal, missing=given.missing, missing_codes=given.missing_codes
    )
    return open_frame(frame, schema, options)
