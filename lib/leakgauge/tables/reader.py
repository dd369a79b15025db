"""The one reader of input tables: from a file, a folder or a pattern, or from a DataFrame."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, SparkSession

from leakgauge.errors import InputError
from leakgauge.runs.storage import Entry, Location
from leakgauge.runs.workspace import sql_settings
from leakgauge.tables.assembly import Piece, assemble
from leakgauge.tables.columns.selection import Selection
from leakgauge.tables.columns.typed import sample_of
from leakgauge.tables.doubts import about_columns
from leakgauge.tables.failures import naming_failures
from leakgauge.tables.folders import lakes, parts
from leakgauge.tables.folders.listing import files_of
from leakgauge.tables.formats import detection
from leakgauge.tables.formats.parquet import open_parquet
from leakgauge.tables.schema import ReadOptions, Schema
from leakgauge.tables.table import SQL_SETTINGS, Table
from leakgauge.tables.text.head import decode
from leakgauge.tables.text.text_tables import open_text

if TYPE_CHECKING:
    import pandas as pd

MAX_LINES_BYTES = 16 << 20


def data_files(spark: SparkSession, path: str) -> list[Entry]:
    """The files that a path stands for."""
    location = Location.of(spark, path)
    with naming_failures(str(location)):
        return files_of(location)


def open_table(spark: SparkSession, path: str, schema: Schema, options: ReadOptions) -> Table:
    """Check a table's files and headers, without heavy work."""
    location, entries = Location.of(spark, path), data_files(spark, path)
    files, source = [entry.location for entry in entries if entry.size], str(location)
    options = options.of(schema)
    with sql_settings(spark, SQL_SETTINGS), naming_failures(source):
        if (frame := lakes.open_lake(location, files)) is not None:
            return _of_spark(frame, schema, options, source)
        kind = _format_of(files[0]) if files else None
        if kind is detection.PARQUET:
            table = open_parquet(location, entries, schema, options)
        elif kind in detection.READ_WHOLE and len(entries) == 1:
            table = _read_whole(entries[0], kind, schema, options)
        else:
            table = open_text(location, entries, schema, options)
        doubts = *table.doubts, *parts.doubts_about(location, entries, schema, table.headings)
        return replace(table, doubts=doubts)


def open_frame(frame: DataFrame, schema: Schema, options: ReadOptions | None = None) -> Table:
    """A caller's own DataFrame, which gets the same checks as a file."""
    table = _of_spark(frame, schema, (options or ReadOptions()).of(schema), _source(schema))
    return replace(table, may_be_empty=schema.dispensable)


def open_pandas(
    spark: SparkSession, frame: pd.DataFrame, schema: Schema, options: ReadOptions
) -> Table:
    """The same for a DataFrame of pandas."""
    from leakgauge.tables.formats.frames import of_pandas

    source, options = _source(schema), options.of(schema)
    table = assemble([of_pandas(spark, frame, schema, options, source)], options, source)
    return replace(table, may_be_empty=schema.dispensable, is_slow=True)


def read_lines(spark: SparkSession, path: str, options: ReadOptions) -> list[str]:
    """The lines of a small text file that is no table."""
    lines = []
    for entry in data_files(spark, path):
        content, source = _content(entry, MAX_LINES_BYTES, ""), str(entry.location)
        if kind := detection.format_of(content, source):
            raise InputError(f"{source} is {kind.name}; save it as text, and give that file")
        lines += decode(content, options, source)[0].splitlines()
    return lines


def _format_of(file: Location) -> detection.Format | None:
    return detection.format_of(file.read_bytes(detection.START_BYTES), file.name)


def _source(schema: Schema) -> str:
    return "the table" if schema.name == "table" else f"the {schema.name} table"


def _of_spark(frame: DataFrame, schema: Schema, options: ReadOptions, source: str) -> Table:
    selection = Selection.among(frame.columns, schema, options, source)
    numbered = frame.toDF(*(f"_{at}" for at in range(len(frame.columns))))
    doubts = list(about_columns(selection, options, sample_of(numbered)))
    return assemble([Piece(selection, numbered, doubts)], options, source)


def _read_whole(
    entry: Entry, kind: detection.Format, schema: Schema, options: ReadOptions
) -> Table:
    """A file that Spark cannot read, and the driver does. Few runs need these libraries."""
    from leakgauge.tables.formats import matrix_market, statistical, workbooks

    read: Callable[[SparkSession, bytes, Schema, ReadOptions, str], Piece]
    if kind is detection.WORKBOOK:
        read, limit = workbooks.read, workbooks.MAX_BYTES
    elif kind is detection.MATRIX_MARKET:
        read, limit = matrix_market.read, matrix_market.MAX_BYTES
    else:
        read, limit = partial(statistical.read, kind=kind), statistical.MAX_BYTES
    remedy = f" for {kind.name}. Export it as CSV or Parquet, which have no such limit."
    content, source = _content(entry, limit, remedy), str(entry.location)
    piece = read(entry.location.spark, content, schema, options, source)
    return replace(assemble([piece], options, source), is_slow=True)


def _content(entry: Entry, limit: int, remedy: str) -> bytes:
    content = entry.location.read_large(limit + 1) if entry.size <= limit else b""
    if max(entry.size, len(content)) > limit:
        raise InputError(f"{entry.location} is past the limit of {limit >> 20} MB{remedy}")
    return content
