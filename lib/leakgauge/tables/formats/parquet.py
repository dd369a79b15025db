"""A table in Parquet files, of which only the wanted columns are read."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from leakgauge.errors import InputError
from leakgauge.runs.spark import jvm_of
from leakgauge.runs.storage import Entry, Location
from leakgauge.tables import doubts
from leakgauge.tables.assembly import TablePart, assemble
from leakgauge.tables.columns.selection import ColumnSelection
from leakgauge.tables.columns.typed import column_sampler
from leakgauge.tables.folders.listing import partition_columns, partition_value
from leakgauge.tables.schema import ReadOptions, Schema, quoted
from leakgauge.tables.table import Table

FOOTERS_AT_ONCE = 8
_DAY = 86_400 * 10**9  # in nanoseconds


def open_parquet(
    named: Location, entries: Sequence[Entry], schema: Schema, options: ReadOptions
) -> Table:
    """Open Parquet files. Those with the same columns form a group, which is read as one part."""
    if empty := [entry.location for entry in entries if not entry.size]:
        raise InputError(f"{empty[0]} is empty, which a complete Parquet file never is; restore it")
    files, groups = [entry.location for entry in entries], defaultdict(list)
    with ThreadPoolExecutor(FOOTERS_AT_ONCE) as pool:
        file_schemas = list(pool.map(lambda file: file.parquet_schema().toString(), files))
    for file, columns in zip(files, file_schemas, strict=True):
        groups[columns, tuple(partition_columns(file, named).items())].append(file)
    parts = [
        _read_group(group, named, schema, options, str(named if len(groups) == 1 else group[0]))
        for group in groups.values()
    ]
    # Spark reads nanoseconds only while the reader's SQL settings hold, so copy such a table.
    has_nanoseconds = any("NANOS" in columns for columns in file_schemas)
    return replace(assemble(parts, options, str(named)), is_slow_to_read=has_nanoseconds)


def _read_group(
    files: list[Location], named: Location, schema: Schema, options: ReadOptions, source: str
) -> TablePart:
    fields = list(files[0].parquet_schema().getFields())
    levels_up = partition_columns(files[0], named)
    names = [field.getName() for field in fields]
    selection = ColumnSelection.from_names(names, schema, options, source, levels_up)
    loaded = doubts.columns_to_load(selection, options)
    kinds = {
        position: _spark_type(fields[position], named)
        for position in loaded
        if position < len(fields)
    }
    for position in selection.wanted:
        if position in kinds and kinds[position] is None:
            raise InputError(
                f"column {quoted([names[position]])} of {source} has a type that Spark cannot read "
                f"({fields[position].toString()}). Store it as text"
                + (", or name it in --drop." if position not in selection.parsed else ".")
            )
    readable = {
        position: T.StructField(names[position], kind) for position, kind in kinds.items() if kind
    }
    # Spark needs a column to read even if folders give all that are wanted.
    stored = T.StructType([*readable.values()] or [T.StructField("_absent", T.IntegerType())])
    frame = named.spark.read.schema(stored).parquet(*(file.pattern for file in files))
    frame = frame.toDF(*(f"_{position}" for position in readable)) if readable else frame

    cells, parsed = {}, set(selection.parsed)
    for position in loaded:
        if position >= len(fields):
            cells[f"_{position}"] = partition_value(levels_up[selection.headings[position]])
        elif kinds[position] == T.LongType() and "TIMESTAMP(NANOS" in fields[position].toString():
            cells[f"_{position}"] = (_time_as_text if position in parsed else _time)(f"_{position}")
    frame = frame.withColumns(cells)
    return TablePart(
        selection,
        frame,
        list(doubts.about_rating_columns(selection, options, column_sampler(frame))),
    )


def _spark_type(field: Any, location: Location) -> T.DataType | None:
    """Spark's type for one Parquet column, or None if Spark cannot read it.

    Asking for each column by itself matters, because Spark refuses a whole file's schema for one
    such column.
    """
    spark = location.spark
    name = "org.apache.spark.sql.execution.datasources.parquet.ParquetToSparkSchemaConverter"
    converter = getattr(jvm_of(spark), name)(spark._jsparkSession.sessionState().conf())
    message = getattr(jvm_of(spark), "org.apache.parquet.schema.MessageType")("table", [field])
    try:
        kind = T.StructType.fromJson(json.loads(converter.convert(message).json()))[0].dataType
    except AnalysisException:
        return None
    return None if kind.typeName() == "time" else kind  # which Spark 4.1 names but cannot use


def _time(nanoseconds: str) -> Column:
    """A column of nanoseconds as times, cut to the microseconds that Spark's times hold."""
    day = f"date_from_unix_date(int(({nanoseconds} - pmod({nanoseconds}, {_DAY})) div {_DAY}))"
    seconds = f"(pmod({nanoseconds}, {_DAY}) div 1000) * 0.000001"
    return F.expr(f"cast({day} as timestamp_ntz) + make_dt_interval(0, 0, 0, {seconds})")


def _time_as_text(nanoseconds: str) -> Column:
    """A column of nanoseconds as text with all its digits, so that no two times merge.

    Midnight is written as the date alone, because that is how pandas stores a date.
    """
    fraction = F.expr(f"lpad(string(pmod({nanoseconds}, {10**9})), 9, '0')")
    seconds = F.substring(_time(nanoseconds).cast("string"), 1, len("2000-01-01 00:00:00"))
    return F.regexp_replace(F.concat(seconds, F.lit("."), fraction), r"( 00:00:00)?\.0+$|0+$", "")
