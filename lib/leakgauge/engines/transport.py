"""The two ways in which pieces reach Spark's tasks: by reference, or as bytes.

Either way, a task's input is a join of its block with rows that stand for pieces, and the task
ends up with the pieces mapped from files.
"""

from __future__ import annotations

import mmap
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from leakgauge.engines.encoding import decode, encode
from leakgauge.engines.engine import DRIVER, Pieces
from leakgauge.runs.storage import Location
from leakgauge.runs.tasks import blobs
from leakgauge.runs.tasks.mapping import spread_by_key

if TYPE_CHECKING:
    import pandas as pd

PART_BYTES = 2 << 20  # the most of a piece in one Spark row
EVERY_BLOCK = -1

# Each task reports one row: its number, and the encoded keys, offsets, file and answers.
REPORT_SCHEMA = "task long, report binary"
Received = dict[int, dict[int, list[Any]]]  # pieces by input and key


class Transport(Protocol):
    """How the tiled engine moves pieces to its tasks, and keeps the pieces that they make."""

    schema: str  # of the rows that `keep` yields

    def join(
        self, spark: SparkSession, inputs: Sequence[Pieces[Any]], blocks: Sequence[Sequence[int]]
    ) -> DataFrame:
        """A partition for each block, with a row for each piece that the block needs.

        A block that needs no piece still gets one row, so that its task runs.
        """

    def receive(self, rows: Iterable[pa.RecordBatch]) -> tuple[list[int], Received]:
        """In a task: from those rows, the numbers of its blocks and the pieces that they need."""

    def keep(
        self, task: int, pieces: Iterable[tuple[int, Any]], folder: str
    ) -> Iterator[pa.RecordBatch]:
        """In a task: store the pieces that it made, and report where they are."""

    def finish(self, output: DataFrame, folder: Location) -> list[Any]:
        """Run the tasks, and return their reports in order."""


def _routes(inputs: Sequence[Pieces[Any]], blocks: Sequence[Sequence[int]]) -> pd.DataFrame:
    """A row for each piece that is needed: its `input`, the block it is `for`, and its file."""
    import pandas as pd  # late, so that the checks of options need not wait for it

    owners = {key: block for block, keys in enumerate(blocks) for key in keys}
    rows = [
        (index, EVERY_BLOCK if given.passed_as == "whole" else owners[key], key, task, file, offset)
        for index, given in enumerate(inputs)
        if given.passed_as != "key"
        for task, file, keys, offsets in given.stored.files
        for key, offset in zip(keys.tolist(), offsets.tolist(), strict=True)
        if given.passed_as == "whole" or key in owners
    ]
    return pd.DataFrame(rows, columns=["input", "for", "key", "task", "file", "offset"])


def _join_blocks_to_routes(spark: SparkSession, routes: pd.DataFrame, blocks: int) -> DataFrame:
    columns = "input long, for long, key long, task long, file string, offset long"
    pieces = F.broadcast(spark.createDataFrame(routes, columns))
    tasks = spark.range(blocks, numPartitions=blocks).toDF("block")
    return tasks.join(pieces, F.expr(f"`for` in (block, {EVERY_BLOCK})"), "left")


def _report(task: int, file: str, positions: list[tuple[int, int]], answers: list[Any]) -> bytes:
    keys, offsets = np.array(positions, np.int64).reshape(-1, 2).T.copy()
    return b"".join(encode(((task, file, keys, offsets), answers)))


def _memory_map(file: Any) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


class ByReference:
    """For a work folder that tasks can open themselves. No array passes through the JVM."""

    schema = REPORT_SCHEMA

    def join(
        self, spark: SparkSession, inputs: Sequence[Pieces[Any]], blocks: Sequence[Sequence[int]]
    ) -> DataFrame:
        routes = _routes(inputs, blocks)
        folders = {
            index: str(given.stored.folder) for index, given in enumerate(inputs) if given.stored
        }
        routes["file"] = routes.input.map(folders).astype(str) + "/" + routes.file
        return _join_blocks_to_routes(spark, routes, len(blocks))

    def receive(self, rows: Iterable[pa.RecordBatch]) -> tuple[list[int], Received]:
        @cache
        def content(path: str) -> memoryview:
            with Path(path).open("rb") as file:
                return _memory_map(file)

        blocks = set()
        received: Received = {}
        for batch in rows:
            for row in batch.to_pylist():
                blocks.add(row["block"])
                if row["file"] is not None:
                    piece = decode(content(row["file"])[row["offset"] :])
                    received.setdefault(row["input"], {}).setdefault(row["key"], []).append(piece)
        return sorted(blocks), received

    def keep(
        self, task: int, pieces: Iterable[tuple[int, Any]], folder: str
    ) -> Iterator[pa.RecordBatch]:
        # Each attempt at a task has a file of its own, and only the one that Spark accepts is read.
        name, positions, answers = uuid.uuid4().hex, [], []
        with (Path(folder) / name).open("xb") as file:
            for key, piece in pieces:
                if key == DRIVER:
                    answers.append(piece)
                else:
                    positions.append((key, file.tell()))
                    file.writelines(encode(piece))
        yield pa.record_batch(
            [[task], [_report(task, name, positions, answers)]], ["task", "report"]
        )

    def finish(self, output: DataFrame, folder: Location) -> list[Any]:
        folder.make_folder()
        return [decode(row.report) for row in sorted(output.collect())]


class AsBytes:
    """For hdfs://, s3a:// and the like. Pieces are rows of Parquet, which tasks copy to disk."""

    schema = f"{REPORT_SCHEMA}, offset long, size long, start long, data binary"

    def join(
        self, spark: SparkSession, inputs: Sequence[Pieces[Any]], blocks: Sequence[Sequence[int]]
    ) -> DataFrame:
        needs = _join_blocks_to_routes(spark, _routes(inputs, blocks), len(blocks))
        parts = [
            given.stored.folder.read_table(self.schema)
            .drop("report")
            .withColumn("input", F.lit(index))
            for index, given in enumerate(inputs)
            if given.passed_as != "key"
        ]
        rows = spark.range(len(blocks)).toDF("block")
        if parts:
            stored = reduce(DataFrame.union, parts)
            joined = stored.join(F.broadcast(needs), ["input", "task", "offset"], "inner")
            rows = joined.unionByName(rows, allowMissingColumns=True)
        return spread_by_key(rows, F.col("block"), len(blocks))

    def receive(self, rows: Iterable[pa.RecordBatch]) -> tuple[list[int], Received]:
        blocks, end = set(), 0
        positions: dict[tuple[int, ...], int] = {}
        with tempfile.TemporaryFile() as spool:
            for row in blobs.rows_of(rows):
                blocks.add(row["block"].as_py())
                if "data" in row and row["data"].is_valid:
                    piece = tuple(row[name].as_py() for name in ("input", "key", "task", "offset"))
                    if piece not in positions:
                        positions[piece], end = end, end + row["size"].as_py()
                    spool.seek(positions[piece] + row["start"].as_py())
                    spool.write(row["data"].as_buffer())
            spool.flush()
            content = _memory_map(spool) if positions else memoryview(b"")
        received: Received = {}
        for (index, key, *_), position in positions.items():
            received.setdefault(index, {}).setdefault(key, []).append(decode(content[position:]))
        return sorted(blocks), received

    def keep(
        self, task: int, pieces: Iterable[tuple[int, Any]], folder: str
    ) -> Iterator[pa.RecordBatch]:
        def row(**cells: Any) -> pa.RecordBatch:
            return pa.RecordBatch.from_pylist([{"task": task, **cells}], _PARTS)

        positions: list[tuple[int, int]] = []
        answers = []
        for key, piece in pieces:
            if key == DRIVER:
                answers.append(piece)
                continue
            content = b"".join(encode(piece))
            for start in range(0, len(content), PART_BYTES):
                part = content[start : start + PART_BYTES]
                yield row(offset=len(positions), size=len(content), start=start, data=part)
            positions.append((key, len(positions)))
        yield row(report=_report(task, "", positions, answers))

    def finish(self, output: DataFrame, folder: Location) -> list[Any]:
        folder.write_table(output, **blobs.PARQUET_OPTIONS)
        reports = folder.read_table(REPORT_SCHEMA).where("report is not null")
        return [decode(row.report) for row in sorted(reports.collect())]


_PARTS = pa.schema(
    {
        "task": pa.int64(),
        "report": pa.binary(),
        "offset": pa.int64(),
        "size": pa.int64(),
        "start": pa.int64(),
        "data": pa.binary(),
    }
)
