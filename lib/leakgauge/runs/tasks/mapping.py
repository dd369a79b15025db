"""Running numpy code as Spark tasks: on independent items, or on the groups of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from leakgauge.runs.hashing import murmur3
from leakgauge.runs.tasks.slots import task_slots
from leakgauge.runs.tasks.workers import keep_quick

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Columns = dict[str, NDArray[Any]]

TASKS_PER_CORE = 4


def run_tasks(
    spark: SparkSession, work: Callable[[Item], Answer], items: Sequence[Item]
) -> list[Answer]:
    """The small answer for each item. Items are dealt out in turn, as neighbours cost alike."""
    context = spark.sparkContext
    tasks = max(1, min(len(items), TASKS_PER_CORE * task_slots(spark)))
    hands = context.parallelize([items[first::tasks] for first in range(tasks)], tasks)

    def run(hand: Sequence[Item]) -> list[Answer]:
        keep_quick()
        return [work(item) for item in hand]

    answers = hands.map(run).collect()
    return [answers[place % tasks][place // tasks] for place in range(len(items))]


def spread_by_key(frame: DataFrame, key: Column, tasks: int) -> DataFrame:
    """Send the rows of key k to task k mod `tasks`. Hashed, a few keys would crowd together."""
    # Numbers that Spark's own hash sends to each task. Were it to differ, tasks would be uneven.
    tokens = dict(zip((murmur3(np.arange(40 * tasks)) % tasks).tolist(), count(), strict=False))
    chosen = F.lit([tokens[task] for task in range(tasks)])
    return frame.repartition(tasks, F.get(chosen, F.pmod(key, F.lit(tasks)).cast("int")))


def map_groups(
    frame: DataFrame,
    key: Column,
    tasks: int,
    work: Callable[[int, Columns], Iterable[pa.RecordBatch]],
    schema: str,
) -> DataFrame:
    """Call `work` on each key and its rows, which are numbers and come in no set order."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        keep_quick()
        if not (received := list(batches)):
            return
        table = pa.Table.from_batches(received)
        columns = {name: table[name].to_numpy() for name in table.column_names}
        del table, received
        keys = columns.pop("_key")
        order = np.argsort(keys, kind="stable")
        present, starts = np.unique(keys[order], return_index=True)
        for number, rows in zip(present, np.split(order, starts[1:]), strict=True):
            yield from work(int(number), {name: cells[rows] for name, cells in columns.items()})

    keyed = frame.withColumn("_key", key.cast("int"))
    return spread_by_key(keyed, F.col("_key"), tasks).mapInArrow(run, schema)
