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
from leakgauge.runs.storage import Entry, Location, jvm_of
from leakgauge.tables import doubts
from leakgauge.tables.assembly import Piece, assemble
from leakgauge.tables.columns.selection import Selection
from leakgauge.tables.columns.typed import sample_of
from leakgauge.tables.folders.listing import partition_value, partitions_of
from leakgauge.tables.schema import ReadOptions, Schema, quoted
from leakgauge.tables.table import Table

FOOTERS_AT_ONCE = 8
_DAY = 86_400 * 10**9  # in nanoseconds


def open_parquet(
    named: Location, entries: Sequence[Entry], schema: Schema, options: ReadOptions
) -> Table:
    """Files with the same columns are read together, and columns go by name in each."""
    if empty := [entry.location for entry in entries if not entry.size]:
        raise InputError(f"{empty[0]} is empty, and so not whole Parquet; restore it")
    files, together = [entry.location for entry in entries], defaultdict(list)
    with ThreadPoolExecutor(FOOTERS_AT_ONCE) as pool:
        described = list(pool.map(lambda file: file.parquet_schema().toString(), files))
    for file, columns in zip(files, described, strict=True):
        together[columns, tuple(partitions_of(file, named).items())].append(file)
    pieces = [
        _read(own, named, schema, options, str(named if len(together) == 1 else own[0]))
        for own in together.values()
    ]
    # Spark reads nanoseconds only under the reader's own settings, and so only once.
    has_nanoseconds = any("NANOS" in columns for columns in described)
    return replace(assemble(pieces, options, str(named)), is_slow=has_nanoseconds)


def _read(
    files: list[Location], named: Location, schema: Schema, options: ReadOptions, source: str
) -> Piece:
    fields, heights = list(files[0].parquet_schema().getFields()), partitions_of(files[0], named)
    names = [field.getName() for field in fields]
    selection = Selection.among(names, schema, options, source, heights)
    looked_at = doubts.looked_at(selection, options)
    kinds = {at: _spark_type(fields[at], named) for at in looked_at if at < len(fields)}
    for at in selection.wanted:
        if at in kinds and kinds[at] is None:
            raise InputError(
                f"column {quoted([names[at]])} of {source} has a type that Spark cannot read "
                f"({fields[at].toString()}). Store it as text"
                + (", or name it in --drop." if at not in selection.parsed else ".")
            )
    readable = {at: T.StructField(names[at], kind) for at, kind in kinds.items() if kind}
    # Spark needs a column to read even if folders give all that are wanted.
    stored = T.StructType([*readable.values()] or [T.StructField("_absent", T.IntegerType())])
    frame = named.spark.read.schema(stored).parquet(*(file.pattern for file in files))
    frame = frame.toDF(*(f"_{at}" for at in readable)) if readable else frame

    cells, parsed = {}, set(selection.parsed)
    for at in looked_at:
        if at >= len(fields):
            cells[f"_{at}"] = partition_value(heights[selection.headings[at]])
        elif kinds[at] == T.LongType() and "TIMESTAMP(NANOS" in fields[at].toString():
            cells[f"_{at}"] = (_time_as_text if at in parsed else _time)(f"_{at}")
    frame = frame.withColumns(cells)
    return Piece(selection, frame, list(doubts.about_columns(selection, options, sample_of(frame))))


def _spark_type(field: Any, location: Location) -> T.DataType | None:
    """By Spark's own rules, which would refuse a whole file for one column that it cannot read."""
    spark = location.spark
    name = "org.apache.spark.sql.execution.datasources.parquet.ParquetToSparkSchemaConverter"
    converter = getattr(jvm_of(spark), name)(spark._jsparkSession.sessionState().conf())
    message = getattr(jvm_of(spark), "org.apache.parquet.schema.MessageType")("table", [field])
    try:
        return T.StructType.fromJson(json.loads(converter.convert(message).json()))[0].dataType
    except AnalysisException:
        return None


def _time(nanoseconds: str) -> Column:
    """To the microsecond, which is all that Spark's times hold."""
    day = f"date_from_unix_date(int(({nanoseconds} - pmod({nanoseconds}, {_DAY})) div {_DAY}))"
    seconds = f"(pmod({nanoseconds}, {_DAY}) div 1000) * 0.000001"
    return F.expr(f"cast({day} as timestamp_ntz) + make_dt_interval(0, 0, 0, {seconds})")


def _time_as_text(nanoseconds: str) -> Column:
    """With all its digits, so that no two times merge. pandas stores a date as its midnight."""
    fraction = F.expr(f"lpad(string(pmod({nanoseconds}, {10**9})), 9, '0')")
    seconds = F.substring(_time(nanoseconds).cast("string"), 1, len("2000-01-01 00:00:00"))
    return F.regexp_replace(F.concat(seconds, F.lit("."), fraction), r"( 00:00:00)?\.0+$|0+$", "")
