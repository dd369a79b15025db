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

from leakgauge.runs.storage import Location, write_parquet

WRITTEN_SCHEMA = "task long, file string, rows long"  # in which a task reports its file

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
    name = uuid.uuid4().hex
    rows = write_parquet(Path(folder) / name, (table for _, table in pieces), schema)
    yield pa.record_batch([[task], [name], [rows]], ["task", "file", "rows"])


def commit_parts(written: DataFrame, folder: Location, table: Location) -> None:
    """Run the tasks. Only the files of the attempts that Spark accepts become the table."""
    folder.make_folder()
    parts = sorted(written.collect())
    table.delete()
    for number, part in enumerate(parts):
        (folder / part.file).move_to(table.part(number))
    table.record_rows(sum(part.rows for part in parts))
    (table / "_SUCCESS").write_bytes(b"")
    folder.delete()
