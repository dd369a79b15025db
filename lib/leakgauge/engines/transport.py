"""How pieces reach Spark's tasks: encoded as bytes, and then by reference or inside Spark's rows.

Either way, a task's input is a join of its block with rows that stand for pieces, and the task
ends up with the pieces mapped from files. So it gets their arrays without a copy.
"""

from __future__ import annotations

import io
import mmap
import pickle
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from leakgauge.engines.engine import DRIVER, Addressed, Pieces
from leakgauge.runs.storage import Location

if TYPE_CHECKING:
    import pandas as pd

PART_BYTES = 2 << 20  # the most of a piece in one Spark row
EVERY_BLOCK = -1
CANDIDATES_PER_TASK = 40  # numbers to hash, so that some number all but surely lands on each task

_known_tokens: dict[int, list[int]] = {}  # `_partition_tokens`, by the number of tasks

# Each task reports one row: its number, and the encoded keys, offsets, file and answers.
_REPORT = pa.schema({"task": pa.int64(), "report": pa.binary()})
# A row of `AsBytes` is a report, or else the bytes of a piece from `start` on.
_REPORT_OR_PART = pa.schema(
    [*_REPORT, *((name, pa.int64()) for name in ("offset", "size", "start")), ("data", pa.binary())]
)
# A cell is megabytes of floats: dictionaries, statistics and compression only cost time.
_PARQUET_OPTIONS = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "1",
    "parquet.block.size": str(16 << 20),
    "parquet.page.write-checksum.enabled": "false",
    "parquet.column.statistics.enabled#data": "false",
}

Received = dict[int, dict[int, list[Any]]]  # pieces by input and key

ALIGNMENT = 64

# Work folders may lie on shared storage, so reading one must not be able to run any other code.
# A pickle may name only these, by package, and leakgauge's own dataclasses.
_CONSTRUCTORS = {
    "builtins": ("range",),
    "collections": ("Counter",),
    "numpy": ("dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer"),
    "scipy": ("csr_array",),
    "leakgauge": ("_open_table",),
}


def encode(piece: Any) -> list[memoryview]:
    """The buffers to write, one after another.

    A header gives the number of parts and their sizes. The first part is a pickle, and the others
    are the arrays in it. Each is padded to a multiple of `ALIGNMENT` bytes.
    """
    pickled, arrays = io.BytesIO(), list[pickle.PickleBuffer]()
    _Writer(pickled, protocol=5, buffer_callback=arrays.append).dump(piece)
    parts: list[Any] = [pickled.getbuffer(), *(array.raw() for array in arrays)]
    header = np.array([len(parts), *map(len, parts)], "<i8").tobytes()
    buffers = []
    for part in [header, *parts]:
        buffers += [memoryview(part), memoryview(bytes(-len(part) % ALIGNMENT))]
    return buffers


def decode(content: Any) -> Any:
    """The piece at the start of a buffer. Its arrays are read-only views of the buffer."""
    view = memoryview(content).cast("B").toreadonly()
    count = int(np.frombuffer(view, "<i8", 1)[0])
    start, parts = 0, []
    for size in [8 + 8 * count, *np.frombuffer(view, "<i8", count, 8).tolist()]:
        if start + size > len(view):
            raise OSError("a file of the work folder is cut short; delete the folder")
        parts.append(view[start : start + size])
        start += size + -size % ALIGNMENT
    return _Reader(io.BytesIO(parts[1]), buffers=parts[2:]).load()


class _Writer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, pa.Table):
            return NotImplemented
        # Arrow's own pickle of a slice would hold the whole table that it was sliced from.
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, value.schema) as writer:
            writer.write_table(value)
        return _open_table, (pickle.PickleBuffer(sink.getvalue()),)


def _open_table(content: memoryview) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(content)).read_all()


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if name in _CONSTRUCTORS.get(package, ()):
            return super().find_class(module, name)
        is_ours = package == "leakgauge" and "__" not in module and "." not in name
        if is_ours and is_dataclass(found := super().find_class(module, name)):
            return found
        raise pickle.UnpicklingError(f"a file of the work folder holds {module}.{name}")


class Transport(Protocol):
    """How the tiled engine moves pieces to its tasks, and keeps the pieces that they make."""

    schema: StructType  # of the rows that `keep` yields
    settings: Mapping[str, str]  # the SQL settings under which the rows of `join` are read

    def join(
        self, spark: SparkSession, inputs: Sequence[Pieces[Any]], blocks: Sequence[Sequence[int]]
    ) -> DataFrame:
        """A partition for each block, with a row for each piece that the block needs.

        A block that needs no piece still gets one row, so that its task runs.
        """

    def receive(self, rows: Iterable[pa.RecordBatch]) -> tuple[list[int], Received]:
        """In a task: from those rows, the numbers of its blocks and the pieces that they need."""

    def keep(self, task: int, pieces: Addressed, folder: str) -> Iterator[pa.RecordBatch]:
        """In a task: store the pieces that it made, and report where they are."""

    def finish(self, output: DataFrame, folder: Location) -> list[Any]:
        """Run the tasks, and return their reports in order."""


def _routes(inputs: Sequence[Pieces[Any]], blocks: Sequence[Sequence[int]]) -> pd.DataFrame:
    """A row for each piece that is needed: its `input`, the block it is `for`, and its file."""
    import pandas as pd  # late, so that the checks of options need not wait for it

    owners = {key: block for block, keys in enumerate(blocks) for key in keys}
    for_all = ("whole", "shared")
    rows = [
        (index, EVERY_BLOCK if given.passed_as in for_all else owners[key], key, task, file, offset)
        for index, given in enumerate(inputs)
        if given.passed_as != "key"
        for task, file, keys, offsets in given.stored.files
        for key, offset in zip(keys.tolist(), offsets.tolist(), strict=True)
        if given.passed_as in for_all or key in owners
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

    schema = from_arrow_schema(_REPORT)
    settings: Mapping[str, str] = {}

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

    def keep(self, task: int, pieces: Addressed, folder: str) -> Iterator[pa.RecordBatch]:
        # Each attempt at a task has a file of its own, and only the one that Spark accepts is read.
        name, positions, answers = uuid.uuid4().hex, [], []
        with (Path(folder) / name).open("xb") as file:
            for key, piece in pieces:
                if key == DRIVER:
                    answers.append(piece)
                else:
                    positions.append((key, file.tell()))
                    file.writelines(encode(piece))
        yield pa.record_batch([[task], [_report(task, name, positions, answers)]], schema=_REPORT)

    def finish(self, output: DataFrame, folder: Location) -> list[Any]:
        folder.make_folder()
        return [decode(row.report) for row in sorted(output.collect())]


class AsBytes:
    """For hdfs://, s3a:// and the like. Pieces are rows of Parquet, which tasks copy to disk."""

    schema = from_arrow_schema(_REPORT_OR_PART)
    # Spark's batches of thousands of such rows would not fit in memory.
    settings: Mapping[str, str] = {
        "spark.sql.execution.arrow.maxRecordsPerBatch": "1",
        "spark.sql.parquet.columnarReaderBatchSize": "1",
    }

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
            for row in _cells(rows):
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

    def keep(self, task: int, pieces: Addressed, folder: str) -> Iterator[pa.RecordBatch]:
        def row(**cells: Any) -> pa.RecordBatch:
            return pa.RecordBatch.from_pylist([{"task": task, **cells}], _REPORT_OR_PART)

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
        folder.write_table(output, **_PARQUET_OPTIONS)
        reports = folder.read_table(ByReference.schema).where("report is not null")
        return [decode(row.report) for row in sorted(reports.collect())]


def spread_by_key(frame: DataFrame, key: Column, tasks: int) -> DataFrame:
    """Send the rows of key k to task k mod `tasks`.

    Spark partitions by a hash, which would put several of a few keys in one task and leave others
    idle. So each key is replaced by a number that Spark's hash is known to send to the right task.
    """
    tokens = F.lit(_partition_tokens(frame.sparkSession, tasks))
    return frame.repartition(tasks, F.get(tokens, F.pmod(key, F.lit(tasks)).cast("int")))


def _partition_tokens(spark: SparkSession, tasks: int) -> list[int]:
    """For each task, a number that `repartition(tasks, number)` sends to it."""
    if tasks not in _known_tokens:
        # Spark works out a query on VALUES in the driver, without starting a job.
        (task_of_number,) = spark.sql(
            f"select transform(sequence(0, {CANDIDATES_PER_TASK * tasks - 1}), "
            f"n -> pmod(hash(n), {tasks})) from values (0)"
        ).collect()[0]
        tokens = {task: number for number, task in enumerate(task_of_number)}
        _known_tokens[tasks] = [tokens[task] for task in range(tasks)]
    return _known_tokens[tasks]


def _cells(batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, pa.Scalar]]:
    """Each row by its columns' names. Unlike `to_pylist`, this copies no bytes."""
    for batch in batches:
        for index in range(batch.num_rows):
            yield {name: batch.column(name)[index] for name in batch.schema.names}
