"""Opening an input table: from a file, a folder or a pattern, or from a DataFrame."""

from __future__ import annotations

import gzip
import os
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from leakgauge.errors import InputError
from leakgauge.runs.spark import sql_settings
from leakgauge.runs.storage import Location
from leakgauge.tables.columns import select_columns
from leakgauge.tables.files import (
    PARQUET,
    START_BYTES,
    TEXT,
    TableFiles,
    data_files,
    explaining_read_failures,
    folder_doubts,
    format_of,
    is_hidden,
    open_lake,
    read_within_limit,
)
from leakgauge.tables.frames import part_from_pandas, part_from_spark
from leakgauge.tables.layout import require_rows
from leakgauge.tables.schema import Reading, ReadOptions, Schema
from leakgauge.tables.table import SQL_SETTINGS, Table
from leakgauge.tables.text import decode, detect_layout

MAX_LINES_BYTES = 16 << 20
MAX_CHECKED_FILES = 200  # a larger folder is left to the job
SMALL_BYTES = 16 << 20
COMPRESSION_RATIO = 4  # assumed of any file that is not plain text
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_OTHER_CODECS = (".bz2", ".deflate", ".lz4", ".snappy", ".zst", ".zstd", ".gzip")


def open_table(spark: SparkSession, path: str, schema: Schema, options: ReadOptions) -> Table:
    """Open a table in files. This checks its format and headers, but does not read its rows yet."""
    reading = Reading(schema, options.of(schema), str(Location.of(spark, path)))
    with sql_settings(spark, SQL_SETTINGS), explaining_read_failures(reading.source):
        files = TableFiles.at(spark, path)
        if (frame := open_lake(files.named, files.filled)) is not None:
            return Table.of(reading, [part_from_spark(frame, reading)])
        # A format's module is imported only now, since few runs need its libraries.
        parts = import_module(f"leakgauge.tables.{files.format.module}").read(files, reading)
        table = Table.of(reading, parts)
        return replace(
            table, caveats=(*table.caveats, *folder_doubts(files, schema, table.headings))
        )


def open_frame(frame: DataFrame, schema: Schema, options: ReadOptions) -> Table:
    """Open a caller's Spark DataFrame, which gets the same checks as a file."""
    reading = _reading_of_frame(schema, options)
    return Table.of(reading, [part_from_spark(frame, reading)])


def open_pandas(
    spark: SparkSession, frame: pd.DataFrame, schema: Schema, options: ReadOptions
) -> Table:
    """Open a caller's pandas DataFrame, which gets the same checks as a file."""
    reading = _reading_of_frame(schema, options)
    return Table.of(reading, [part_from_pandas(spark, frame, reading)])


def _reading_of_frame(schema: Schema, options: ReadOptions) -> Reading:
    name = "the table" if schema.name == "table" else f"the {schema.name} table"
    return Reading(schema, options.of(schema), name, may_be_empty=schema.dispensable)


def read_lines(spark: SparkSession, path: str, options: ReadOptions) -> list[str]:
    """The lines of a small text file that is not a table, such as a list of SQL conditions."""
    lines = []
    for entry in data_files(spark, path):
        content, source = read_within_limit(entry, MAX_LINES_BYTES), str(entry.location)
        if (kind := format_of(content, source)) is not TEXT:
            raise InputError(f"{source} is {kind.name}; save it as text, and give that file")
        lines += decode(content, options, source)[0].splitlines()
    return lines


# The first checks on files of a local disk need no Java, and so answer at once. Whatever cannot be
# decided here is left to the job, which checks everything again.


def local_path(text: str, is_disk_default: bool) -> Path | None:
    """The path that an input names, or None unless it is surely on this disk.

    `is_disk_default` says that a path without a scheme means this disk. A missing file is refused.
    """
    named = re.fullmatch(r"(file:(?://)?(?=/))?(/?[^:/][^:]*|/)", text)
    if not named or not (named[1] or is_disk_default):
        return None
    path = Path(os.path.abspath(named[2]))  # noqa: PTH100 (Hadoop resolves .. before links)
    try:
        path.stat()
    except FileNotFoundError:
        if re.search(r"[*?\[{\\]", str(path)):  # a wildcard pattern, which Spark will expand
            return None
        raise InputError(f"{path} does not exist") from None
    except OSError:
        return None
    return path


def is_small(paths: Sequence[Path]) -> bool:
    """Whether Spark can read all these files and folders in a few seconds."""
    files = (file for path in paths for file in [path, *path.rglob("*")] if file.is_file())
    sizes = (
        file.stat().st_size * (1 if file.suffix in _TEXT_SUFFIXES else COMPRESSION_RATIO)
        for file in files
    )
    return sum(sizes) <= SMALL_BYTES


def check_headers(path: Path, schema: Schema, options: ReadOptions) -> None:
    """Refuse a file or folder whose format or header the job would refuse."""
    reading = Reading(schema, options.of(schema), str(path))
    with suppress(OSError, EOFError, zlib.error, pa.ArrowException):
        entries = sorted(path.iterdir()) if path.is_dir() else [path]
        files = [file for file in entries if not is_hidden(file.name, file.is_dir())]
        files = [file for file in files if file.stat().st_size]
        is_plain = all(file.is_file() and file.suffix not in _OTHER_CODECS for file in files)
        if not is_plain or not 0 < len(files) <= MAX_CHECKED_FILES:
            return
        kind = format_of(_first_bytes(files[0], START_BYTES), files[0].name)
        if kind is PARQUET:
            from pyarrow import parquet

            names = [parquet.read_schema(file).names for file in files]
            if all(file_names == names[0] for file_names in names):
                select_columns(names[0], reading)
        elif kind is TEXT:
            layouts = [
                detect_layout(partial(_first_bytes, file), replace(reading, source=str(file)))
                for file in files
            ]
            require_rows(layouts, reading)


def _first_bytes(path: Path, size: int) -> bytes:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        return file.read(size)
