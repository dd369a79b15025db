"""Arrays as binary cells ("blobs") of Spark rows, moved with as few copies as Spark allows."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
from pyspark.sql import SparkSession

from leakgauge.runs.spark import sql_settings

# A cell is megabytes of floats: dictionaries, statistics and compression only cost time.
PARQUET_OPTIONS = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "1",
    "parquet.block.size": str(16 << 20),
    "parquet.page.write-checksum.enabled": "false",
    **{
        f"parquet.column.statistics.enabled#{column}": "false"
        for column in ("data", "rows", "columns", "weights")
    },
}

ONE_ROW_AT_A_TIME = {
    "spark.sql.execution.arrow.maxRecordsPerBatch": "1",
    "spark.sql.parquet.columnarReaderBatchSize": "1",
}


def one_row_at_a_time(spark: SparkSession, partitions: int = 1) -> AbstractContextManager[None]:
    """Settings for reading such rows: Spark's batches of thousands would not fit in memory."""
    return sql_settings(
        spark,
        {
            **ONE_ROW_AT_A_TIME,
            "spark.sql.codegen.wholeStage": "false",  # its buffers would copy each row again
            "spark.sql.autoBroadcastJoinThreshold": "-1",
            # Keeps Spark from shuffling a join whose sides we have already put in one task.
            "spark.sql.maxSinglePartitionBytes": str(2**62),
            "spark.sql.adaptive.enabled": "false",
            # Spark 4.1 would run a union of one-task tables as a single task.
            "spark.sql.unionOutputPartitioning": "false",
            "spark.sql.shuffle.partitions": str(partitions),
        },
    )


def pack(**cells: int | str | NDArray[Any]) -> pa.RecordBatch:
    """One row, whose numbers become int cells and whose arrays become binary cells."""
    return pa.RecordBatch.from_pydict({name: _cell(value) for name, value in cells.items()})


def _cell(value: int | str | NDArray[Any]) -> pa.Array:
    if not isinstance(value, np.ndarray):
        return pa.array([value], pa.string() if isinstance(value, str) else pa.int32())
    ends = np.array([0, value.nbytes], np.int32)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(np.ascontiguousarray(value).reshape(-1))]
    return pa.Array.from_buffers(pa.binary(), 1, buffers)


def unpack(cell: pa.Scalar, dtype: DTypeLike) -> NDArray[Any]:
    """A read-only view of a binary cell; a null is an empty array."""
    return np.frombuffer(cell.as_buffer() if cell.is_valid else b"", dtype)


def rows_of(batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, pa.Scalar]]:
    for batch in batches:
        for index in range(batch.num_rows):
            yield {name: batch.column(name)[index] for name in batch.schema.names}
