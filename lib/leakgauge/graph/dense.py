"""A dense matrix of users by values, kept in Parquet as one row per slice and chunk."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.graph.grid import Grid
from leakgauge.runs import blobs
from leakgauge.runs.storage import Location

Floats = NDArray[np.float32]
SCHEMA = "slice int, chunk int, data binary"
# A row group per row, so that a task reads its own slice and skips the others.
_PARQUET_OPTIONS = {**blobs.PARQUET_OPTIONS, "parquet.block.size": str(1 << 18)}


@dataclass(frozen=True)
class Dense:
    location: Location
    grid: Grid
    first_slice: int = 0

    def frame(self) -> DataFrame:
        table = self.location.read_table(SCHEMA)
        return table.where(F.col("slice") >= self.first_slice) if self.first_slice else table

    def ending(self, columns: int) -> Dense:
        """For `export`: only the slices that hold the last columns, which keeps its rows small."""
        grid = self.grid
        ends = (grid.slice_columns(index).stop for index in range(grid.slices))
        return replace(self, first_slice=sum(end <= grid.width - columns for end in ends))

    def collect(self) -> Floats:
        """The whole matrix on the driver: for tests and single-machine peers, never for jobs."""
        matrix = np.empty((self.grid.rows, self.grid.width), np.float32)
        with blobs.one_row_at_a_time(self.location.spark):
            for row in self.frame().toLocalIterator():
                rows = self.grid.chunk_range(row.chunk)
                part = np.frombuffer(row.data, np.float32).reshape(len(rows), -1)
                matrix[rows.start : rows.stop, self.grid.slice_columns(row.slice)] = part
        return matrix


def _slices(grid: Grid, chunk: int, matrix: Floats) -> Iterator[pa.RecordBatch]:
    for index in range(grid.slices):
        part = matrix[:, grid.slice_columns(index)].astype(np.float32)
        yield blobs.pack(slice=index, chunk=chunk, data=part)


def _save(frame: DataFrame, grid: Grid, location: Location) -> Dense:
    location.write_table(frame, **_PARQUET_OPTIONS)
    return Dense(location, grid)


def _tasks(grid: Grid) -> int:
    """Partitions of about 128 MB."""
    return min(grid.chunks, 1 + (grid.rows * grid.width * 4 >> 27))


def from_array(matrix: Floats, grid: Grid, location: Location) -> Dense:
    """Save a matrix that the driver holds, such as a model's coefficients."""
    rows = [
        row
        for chunk in range(grid.chunks)
        for batch in _slices(grid, chunk, matrix[chunk * grid.chunk_rows :][: grid.chunk_rows])
        for row in batch.to_pylist()
    ]
    spark = location.spark
    cells = spark.sparkContext.parallelize(
        [(row["slice"], row["chunk"], row["data"]) for row in rows], _tasks(grid)
    )
    return _save(spark.createDataFrame(cells, SCHEMA), grid, location)


def from_chunks(make: Callable[[int], Floats], grid: Grid, location: Location) -> Dense:
    """Save the matrix whose chunks a function makes from their numbers."""
    chunks = location.spark.range(grid.chunks, numPartitions=_tasks(grid)).toDF("chunk")
    return from_table(chunks, lambda row: make(row["chunk"].as_py()), grid, location)


def from_table(
    chunks: DataFrame,
    make: Callable[[dict[str, pa.Scalar]], Floats],
    grid: Grid,
    location: Location,
) -> Dense:
    """Save the matrix whose chunks a function makes from a table with one row for each `chunk`."""

    def build(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for row in blobs.rows_of(batches):
            yield from _slices(grid, row["chunk"].as_py(), make(row))

    with blobs.one_row_at_a_time(location.spark, partitions=_tasks(grid)):
        return _save(chunks.mapInArrow(build, SCHEMA), grid, location)


def from_rows(frame: DataFrame, grid: Grid, location: Location) -> Dense:
    """Save rows of `id` and `vector` (an array of floats) as a matrix; missing ids are zeros."""

    def make(row: dict[str, pa.Scalar]) -> Floats:
        rows = grid.chunk_range(row["chunk"].as_py())
        matrix = np.zeros((len(rows), grid.width), np.float32)
        if row["members"].is_valid:
            ids, vectors = row["members"].values.flatten()
            matrix[ids.to_numpy() - rows.start] = (
                vectors.flatten().to_numpy().reshape(-1, grid.width)
            )
        return matrix

    members = by_chunk(frame.select("id", "vector"), grid)
    chunks = location.spark.range(grid.chunks).select(F.col("id").cast("int").alias("chunk"))
    return from_table(chunks.join(members, "chunk", "left"), make, grid, location)


def by_chunk(frame: DataFrame, grid: Grid) -> DataFrame:
    """One row per `chunk`, whose `members` are the frame's rows with an `id` in it."""
    chunk = F.floor(F.col("id") / grid.chunk_rows).cast("int").alias("chunk")
    rows = frame.select(chunk, F.struct(*frame.columns).alias("member")).repartition("chunk")
    return rows.groupBy("chunk").agg(F.collect_list("member").alias("members"))


ChunkReader = Callable[[pa.StructArray, dict[str, Floats]], Iterable[pa.RecordBatch]]


def export(
    users: DataFrame,
    matrices: Mapping[str, Dense],
    grid: Grid,
    read: ChunkReader,
    schema: str,
    location: Location,
    **options: str,
) -> None:
    """Write the table that `read` makes of the given users and their rows of each matrix.

    `read` is called once per chunk, with the rows of `users` (which has an `id`) in that chunk.
    """
    grids = {name: matrix.grid for name, matrix in matrices.items()}

    def build(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for row in blobs.rows_of(batches):
            members = row["members"].values
            chunk = row["chunk"].as_py()
            wanted = members.field("id").to_numpy() - chunk * grid.chunk_rows
            parts = {}
            for name, own in grids.items():
                ordered = sorted(row[name].values, key=lambda part: part["slice"].as_py())
                floats = [blobs.unpack(part["data"], np.float32) for part in ordered]
                height = len(own.chunk_range(chunk))
                parts[name] = np.hstack([part.reshape(height, -1)[wanted] for part in floats])
            yield from read(members, parts)

    joined = by_chunk(users, grid)
    for name, matrix in matrices.items():
        slices = F.collect_list(F.struct("slice", "data")).alias(name)
        gathered = matrix.frame().repartition("chunk").groupBy("chunk").agg(slices)
        joined = joined.join(gathered, "chunk", "inner")
    partitions = min(grid.chunks, 2 * sum(map(_tasks, grids.values() or [grid])))
    with blobs.one_row_at_a_time(location.spark, partitions=partitions):
        location.write_table(joined.mapInArrow(build, schema), **options)


def combine(
    users: DataFrame,
    matrices: Mapping[str, Dense],
    make: Callable[[pa.StructArray, dict[str, Floats]], Floats],
    result: Dense,
) -> None:
    """Save the matrix that `make` gives for some users from their rows of others; the rest is zero.

    Every chunk must have one of the users.
    """
    grid = result.grid

    def read(members: pa.StructArray, parts: dict[str, Floats]) -> Iterator[pa.RecordBatch]:
        chunks, rows = np.divmod(members.field("id").to_numpy(), grid.chunk_rows)
        matrix = np.zeros((len(grid.chunk_range(chunks[0])), grid.width), np.float32)
        matrix[rows] = make(members, parts)
        return _slices(grid, int(chunks[0]), matrix)

    export(users, matrices, grid, read, SCHEMA, result.location, **_PARQUET_OPTIONS)
