"""The engine for data of any size: pieces lie in the work folder, and Spark tasks compute them.

Every call is a join and an aggregate. Spark joins each block of keys to the pieces that it needs,
and a Python worker turns the joined rows into new pieces. The calls of a stage are numbered, and
each leaves a record. A run that resumes makes the same calls, and the finished ones return at once.

On a disk that they can open, tasks read and write Parquet themselves. Arrow does either several
times faster than the JVM, which would turn the table into rows and back.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from math import ceil
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from leakgauge.engines.engine import (
    BATCH_ROWS,
    Addressed,
    Batch,
    BlockWork,
    Engine,
    Input,
    Pieces,
    RowGroup,
    SavedTable,
    split_evenly,
)
from leakgauge.engines.transport import AsBytes, ByReference, Transport, decode, encode
from leakgauge.runs.spark import sql_settings, task_memory, task_slots
from leakgauge.runs.storage import DATES_AS_ARROW, Location, merge_small_tables, write_parquet
from leakgauge.runs.workers import speed_up_worker

MAX_BLOCK_KEYS = 64  # so that little work is lost with an executor
MAX_TASK_ROWS = 8 * BATCH_ROWS  # of a table that one task reads, for the same reason
ARROW_ROWS = 1 << 16  # of a table, in one message between the JVM and a worker
# A batch's key joins its table's number, its partition, and its position in that partition. The
# last two get so many bits each.
PARTITION_BITS = 20

# Turns a task's number and the pieces that it made into the rows that it returns to Spark.
TaskOutput = Callable[[int, Addressed], Iterator[pa.RecordBatch]]
BatchWork = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class StoredPieces:
    """Where the pieces of one call lie."""

    folder: Location
    files: list[Any]  # for each task: its number, its file, and its pieces' keys and offsets


@dataclass(frozen=True)
class TiledEngine(Engine):
    # For each call so far: whether an earlier try of this run had finished it.
    _was_resumed: list[bool] = field(default_factory=list, init=False)

    @property
    def _transport(self) -> Transport:
        return ByReference() if self.workspace.root.is_local else AsBytes()

    def blocks(self, keys: int, key_bytes: int = 0) -> int:
        slots, memory = task_slots(self.workspace.spark), task_memory(self.workspace.spark)
        needed = max(keys / MAX_BLOCK_KEYS, keys * key_bytes / memory)
        return max(1, min(keys, slots * ceil(needed / slots)))

    def run(self, work: BlockWork, inputs: Sequence[Input], key_bytes: int = 0) -> Pieces[Any]:
        transport = self._transport

        def compute(folder: Location) -> list[Any]:
            keep = partial(transport.keep, folder=str(folder))
            with self._settings(inputs):
                output = self._tasks(work, inputs, key_bytes, keep, transport.schema)
                return transport.finish(output, folder)

        folder, reports, seconds = self.run_once(compute)
        files = [file for file, _ in reports]
        keys = sorted({key for _, _, file_keys, _ in files for key in file_keys.tolist()})
        answers = [answer for _, task_answers in reports for answer in task_answers]
        return Pieces(keys, "piece", StoredPieces(folder, files), answers, seconds)

    def write(
        self, work: BlockWork, inputs: Sequence[Input], schema: pa.Schema, location: Location
    ) -> None:
        def compute(folder: Location) -> None:
            with self._settings(inputs):
                if folder.is_local and location.is_local:
                    part = partial(write_part, str(folder), schema)
                    written = self._tasks(
                        work, inputs, 0, part, "task long, file string, rows long"
                    )
                    commit_parts(written, folder, location)
                else:
                    columns = from_arrow_schema(schema)
                    location.write_table(self._tasks(work, inputs, 0, _as_rows, columns))

        self.run_once(compute)

    def drop(self, *unwanted: Pieces[Any]) -> None:
        for pieces in unwanted:
            pieces.stored.folder.delete()

    def run_once(self, compute: Callable[[Location], Any]) -> tuple[Location, Any, float]:
        """Have `compute` fill a new folder, unless an earlier try finished doing so.

        Returns the folder, what `compute` returned, and the seconds that it took.
        """
        workspace, name = self.workspace, f"call-{len(self._was_resumed) + 1}"
        folder, marker, answers = (workspace / f"{name}{end}" for end in ("", ".json", ".answer"))
        record = marker.read_json()
        self._was_resumed.append(record is not None)
        if record is not None:
            return folder, decode(answers.read_bytes()), record["seconds"]
        started = time.perf_counter()
        workspace.guard()
        folder.delete()
        answer = compute(folder)
        answers.write_bytes(b"".join(encode(answer)))
        seconds = time.perf_counter() - started
        workspace.record(marker, {"seconds": seconds})
        return folder, answer, seconds

    @contextmanager
    def stage(self, name: str) -> Iterator[Self]:
        with super().stage(name) as engine:
            yield engine
        if kept := sum(engine._was_resumed):
            name = self.workspace.prefix + name
            part = name if all(engine._was_resumed) else f"{name}, to step {kept}"
            self.workspace.resumed.append(part)
            self.workspace.progress.keep(part)

    def _settings(self, inputs: Sequence[Input]) -> AbstractContextManager[None]:
        settings = {
            "spark.sql.execution.arrow.maxRecordsPerBatch": str(ARROW_ROWS),
            "spark.sql.execution.arrow.pyspark.enabled": "true",
            "spark.sql.adaptive.enabled": "false",
            # Spark 4.1 would run a union of one-task tables as a single task.
            "spark.sql.unionOutputPartitioning": "false",
            **DATES_AS_ARROW,
        }
        if isinstance(inputs[0], Pieces):
            # The rows only stand for pieces. They are too few to repay compiling the query.
            settings["spark.sql.codegen.wholeStage"] = "false"
            settings |= self._transport.settings
        return sql_settings(self.workspace.spark, settings)

    def _tasks(
        self,
        work: BlockWork,
        inputs: Sequence[Input],
        key_bytes: int,
        output: TaskOutput,
        schema: Any,
    ) -> DataFrame:
        """The query whose tasks do the work, on saved tables or on blocks of pieces."""
        if not isinstance(inputs[0], Pieces):
            frames = [
                self._read(rows, partial(_on_batches, work, output, index, rows.name), schema)
                for index, rows in enumerate(inputs[0])
            ]
            return reduce(DataFrame.union, frames)
        given = [pieces for pieces in inputs if isinstance(pieces, Pieces)]
        blocks = split_evenly(given[0].keys, self.blocks(len(given[0].keys), key_bytes))
        joined = self._transport.join(self.workspace.spark, given, blocks)
        aggregate = partial(_on_blocks, work, output, self._transport, blocks, len(given))
        return joined.mapInArrow(aggregate, schema)

    def _read(self, rows: SavedTable, batch_work: BatchWork, schema: Any) -> DataFrame:
        """Run `batch_work` on a saved table. Tasks open its files themselves if they can."""
        if not rows.location.is_local:
            return rows.frame.mapInArrow(batch_work, schema)
        spark, groups = self.workspace.spark, rows.row_groups()
        slots = task_slots(spark)
        tasks = max(1, min(len(groups), slots * ceil(rows.count / MAX_TASK_ROWS / slots)))
        read = partial(_on_groups, batch_work, groups)
        return spark.range(len(groups), numPartitions=tasks).mapInArrow(read, schema)


def _on_blocks(
    work: BlockWork,
    output: TaskOutput,
    transport: Transport,
    blocks: Sequence[Sequence[int]],
    inputs: int,
    rows: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """In a task: find the pieces that the joined rows stand for, and do the work on them."""
    speed_up_worker()
    task_blocks, received = transport.receive(rows)
    for block in task_blocks:
        pieces = [received.get(index, {}) for index in range(inputs)]
        yield from output(block, work(blocks[block], pieces) if blocks[block] else ())


def _on_groups(
    batch_work: BatchWork,
    groups: Sequence[RowGroup],
    positions: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """In a task: read the row groups at these positions, and do the work on their rows."""
    task_groups = [groups[position] for batch in positions for position in batch["id"].to_pylist()]
    return batch_work(batch for group in task_groups for batch in group.batches())


def _on_batches(
    work: BlockWork, output: TaskOutput, table: int, name: str, rows: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """In a task: do the work on a saved table's rows, a `Batch` at a time."""
    speed_up_worker()
    context = TaskContext.get()
    task = table << PARTITION_BITS | (context.partitionId() if context else 0)

    def pieces() -> Iterator[tuple[int, Any]]:
        tables = merge_small_tables((pa.table(batch) for batch in rows), BATCH_ROWS)
        for key, batch in enumerate(tables, task << PARTITION_BITS):
            yield from work([key], [{key: [Batch(name, batch)]}])

    yield from output(task, pieces())


def _as_rows(task: int, pieces: Addressed) -> Iterator[pa.RecordBatch]:
    for _, table in pieces:
        yield from table.to_batches(ARROW_ROWS)


def write_part(
    folder: str, schema: pa.Schema, task: int, pieces: Addressed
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
