"""The one reader of input tables: from a file, a folder or a pattern, or from a DataFrame."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, SparkSession

from leakgauge.errors import InputError
from leakgauge.runs.spark import sql_settings
from leakgauge.runs.storage import Entry, Location
from leakgauge.tables.assembly import TablePart, assemble
from leakgauge.tables.columns.selection import ColumnSelection
from leakgauge.tables.columns.typed import column_sampler
from leakgauge.tables.doubts import about_rating_columns
from leakgauge.tables.failures import explaining_read_failures
from leakgauge.tables.folders import completeness, lakes
from leakgauge.tables.folders.listing import files_of
from leakgauge.tables.formats import detection
from leakgauge.tables.formats.parquet import open_parquet
from leakgauge.tables.schema import ReadOptions, Schema
from leakgauge.tables.table import SQL_SETTINGS, Table
from leakgauge.tables.text.file_start import decode
from leakgauge.tables.text.text_tables import open_text

if TYPE_CHECKING:
    import pandas as pd

MAX_LINES_BYTES = 16 << 20


def data_files(spark: SparkSession, path: str) -> list[Entry]:
    """The files that a path stands for, whether it names a file, a folder or a wildcard pattern."""
    location = Location.of(spark, path)
    with explaining_read_failures(str(location)):
        return files_of(location)


def open_table(spark: SparkSession, path: str, schema: Schema, options: ReadOptions) -> Table:
    """Open a table in files. This checks its format and headers, but does not read its rows yet."""
    location, entries = Location.of(spark, path), data_files(spark, path)
    files, source = [entry.location for entry in entries if entry.size], str(location)
    options = options.of(schema)
    with sql_settings(spark, SQL_SETTINGS), explaining_read_failures(source):
        if (frame := lakes.open_lake(location, files)) is not None:
            return _open_spark_frame(frame, schema, options, source)
        kind = _format_of(files[0]) if files else None
        if kind is detection.PARQUET:
            table = open_parquet(location, entries, schema, options)
        elif kind in detection.READ_BY_DRIVER and len(entries) == 1:
            table = _read_in_driver(entries[0], kind, schema, options)
        else:
            table = open_text(location, entries, schema, options)
        doubts = (
            *table.doubts,
            *completeness.doubts_about(location, entries, schema, table.headings),
        )
        return replace(table, doubts=doubts)


def open_frame(frame: DataFrame, schema: Schema, options: ReadOptions | None = None) -> Table:
    """Open a caller's Spark DataFrame, which gets the same checks as a file."""
    table = _open_spark_frame(
        frame, schema, (options or ReadOptions()).of(schema), _frame_name(schema)
    )
    return replace(table, may_be_empty=schema.dispensable)


def open_pandas(
    spark: SparkSession, frame: pd.DataFrame, schema: Schema, options: ReadOptions
) -> Table:
    """Open a caller's pandas DataFrame, which gets the same checks as a file."""
    from leakgauge.tables.formats.frames import part_from_pandas

    source, options = _frame_name(schema), options.of(schema)
    table = assemble([part_from_pandas(spark, frame, schema, options, source)], options, source)
    return replace(table, may_be_empty=schema.dispensable, is_slow_to_read=True)


def read_lines(spark: SparkSession, path: str, options: ReadOptions) -> list[str]:
    """The lines of a small text file that is not a table, such as a list of SQL conditions."""
    lines = []
    for entry in data_files(spark, path):
        content, source = _read_within_limit(entry, MAX_LINES_BYTES, ""), str(entry.location)
        if kind := detection.format_of(content, source):
            raise InputError(f"{source} is {kind.name}; save it as text, and give that file")
        lines += decode(content, options, source)[0].splitlines()
    return lines


def _format_of(file: Location) -> detection.FileFormat | None:
    return detection.format_of(file.read_bytes(detection.START_BYTES), file.name)


def _frame_name(schema: Schema) -> str:
    """What messages call a DataFrame, which has no path."""
    return "the table" if schema.name == "table" else f"the {schema.name} table"


def _open_spark_frame(frame: DataFrame, schema: Schema, options: ReadOptions, source: str) -> Table:
    selection = ColumnSelection.from_names(frame.columns, schema, options, source)
    numbered = frame.toDF(*(f"_{position}" for position in range(len(frame.columns))))
    doubts = list(about_rating_columns(selection, options, column_sampler(numbered)))
    part = TablePart(selection, numbered, doubts, missing_codes=options.missing_codes)
    return assemble([part], options, source)


def _read_in_driver(
    entry: Entry, kind: detection.FileFormat, schema: Schema, options: ReadOptions
) -> Table:
    """Open a file in a format that Spark cannot read, by loading all of it in the driver."""
    # Imported here, since few runs need these formats' libraries.
    from leakgauge.tables.formats import matrix_market, statistical, workbooks

    read: Callable[[SparkSession, bytes, Schema, ReadOptions, str], TablePart]
    if kind is detection.WORKBOOK:
        read, limit = workbooks.read, workbooks.MAX_BYTES
    elif kind is detection.MATRIX_MARKET:
        read, limit = matrix_market.read, matrix_market.MAX_BYTES
    else:
        read, limit = partial(statistical.read, kind=kind), statistical.MAX_BYTES
    remedy = f" for {kind.name}. Export it as CSV or Parquet, which have no such limit."
    content, source = _read_within_limit(entry, limit, remedy), str(entry.location)
    part = read(entry.location.spark, content, schema, options, source)
    return replace(assemble([part], options, source), is_slow_to_read=True)


def _read_within_limit(entry: Entry, limit: int, remedy: str) -> bytes:
    content = entry.location.read_large(limit + 1) if entry.size <= limit else b""
    if max(entry.size, len(content)) > limit:
        raise InputError(f"{entry.location} is past the limit of {limit >> 20} MB{remedy}")
    return content
