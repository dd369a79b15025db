"""Tables in Parquet files, of which only the wanted columns are read."""

from __future__ import annotations

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from leakgauge.errors import InputError
from leakgauge.runs.spark import jvm_of
from leakgauge.runs.storage import Location
from leakgauge.sentences import quoted
from leakgauge.tables.columns import select_columns
from leakgauge.tables.files import TableFiles, folder_columns, folder_value
from leakgauge.tables.schema import Reading
from leakgauge.tables.table import TablePart

FOOTERS_AT_ONCE = 8
_DAY = 86_400 * 10**9  # in nanoseconds


def read(files: TableFiles, reading: Reading) -> list[TablePart]:
    """Files with the same columns are read together, as one part."""
    if empty := [entry.location for entry in files.entries if not entry.size]:
        raise InputError(f"{empty[0]} is empty, which a complete Parquet file never is; restore it")
    groups = defaultdict(list)
    with ThreadPoolExecutor(FOOTERS_AT_ONCE) as pool:
        file_schemas = list(pool.map(lambda file: file.parquet_schema().toString(), files.filled))
    for file, columns in zip(files.filled, file_schemas, strict=True):
        groups[columns, tuple(folder_columns(file, files.named).items())].append(file)
    parts = []
    for group in groups.values():
        of_group = files.reading_of(group[0], reading)
        source = reading.source if len(groups) == 1 else of_group.source
        parts.append(_read_group(group, replace(of_group, source=source)))
    return parts


def _read_group(files: list[Location], reading: Reading) -> TablePart:
    fields = list(files[0].parquet_schema().getFields())
    names = [field.getName() for field in fields]
    selection = select_columns(names, reading)
    further, parsed = selection.further, set(selection.parsed)
    stored, cells, unreadable = [], {}, []
    for position in selection.wanted:
        name = f"_{position}"
        if position >= len(fields):
            cells[name] = folder_value(reading.folder_columns[selection.headings[position]])
        elif kind := _spark_type(fields[position], files[0]):
            stored.append((name, T.StructField(names[position], kind)))
            if kind == T.LongType() and "TIMESTAMP(NANOS" in fields[position].toString():
                cells[name] = _time_as_text(name) if position in parsed else _time(name)
        elif position in further:
            unreadable.append(position)
        else:
            raise InputError(
                f"column {quoted([names[position]])} of {reading.source} has a type that Spark "
                f"cannot read ({fields[position].toString()}). Store it as text"
                + ("." if position in parsed else ", or name it in --drop.")
            )
    # Spark needs a column to read even if folders give all that are wanted.
    stored = stored or [("_absent", T.StructField("_absent", T.IntegerType()))]
    reader = files[0].spark.read.schema(T.StructType([field for _, field in stored]))
    frame = reader.parquet(*(file.pattern for file in files)).toDF(*(name for name, _ in stored))
    selection = replace(selection, unreadable=unreadable)
    part = TablePart.of_frame(selection, frame.withColumns(cells).drop("_absent"))
    return part if cells or not files[0].is_local else replace(part, parquet_file=files[0])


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
