"""Parquet tables that tasks read and write themselves, on a disk that they can open.

Arrow does either several times faster than the JVM, which would turn the table into rows and back.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyspark.sql import DataFrame

from leakgauge.runs.storage import Location

WRITTEN_SCHEMA = "task long, file string, rows long"  # in which a task reports its file
MIN_GROUP_ROWS = 1 << 16  # so that a file does not end up with many tiny row groups
DICTIONARY_BYTES = 1 << 16  # a column whose dictionary would be larger is written without one

RowGroup = tuple[str, int]  # a file, and the number of a row group in it


def row_groups(frame: DataFrame) -> list[RowGroup]:
    """The row groups of all the files that the frame reads."""
    from pyarrow import parquet

    files = sorted(unquote(urlsplit(uri).path) for uri in frame.inputFiles())
    return [
        (file, index)
        for file in files
        for index in range(parquet.read_metadata(file).num_row_groups)
    ]


def read_groups(groups: Sequence[RowGroup], columns: list[str]) -> Iterator[pa.RecordBatch]:
    """In a task: read the rows of these row groups, a batch at a time."""
    from pyarrow import parquet

    for path, index in groups:
        with parquet.ParquetFile(path) as file:
            yield from file.iter_batches(row_groups=[index], columns=columns, use_threads=False)


def write_part(
    folder: str, schema: pa.Schema, task: int, pieces: Iterable[tuple[int, Any]]
) -> Iterator[pa.RecordBatch]:
    """In a task: write a file that no other attempt shares, and report its name."""
    from pyarrow import parquet

    name, rows = uuid.uuid4().hex, 0
    options = {"dictionary_pagesize_limit": DICTIONARY_BYTES}
    with parquet.ParquetWriter(Path(folder) / name, schema, **options) as writer:
        for table in merge_small_tables(
            (table.cast(schema) for _, table in pieces), MIN_GROUP_ROWS
        ):
            writer.write_table(table)
            rows += len(table)
    yield pa.record_batch([[task], [name], [rows]], ["task", "file", "rows"])


def commit_parts(written: DataFrame, folder: Location, table: Location) -> None:
    """Run the tasks. Only the files of the attempts that Spark accepts become the table."""
    folder.make_folder()
    parts = sorted(written.collect())
    table.delete()
    for number, part in enumerate(parts):
        (folder / part.file).move_to(table / f"part-{number:05}.parquet")
    table.record_rows(sum(part.rows for part in parts))
    (table / "_SUCCESS").write_bytes(b"")
    folder.delete()


def merge_small_tables(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Concatenate tables that follow each other, until each has at least so many rows."""
    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        if sum(map(len, waiting)) >= rows:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)
