"""Running numpy code as Spark tasks: on independent items, or on the groups of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from leakgauge.runs.tasks.slots import task_slots
from leakgauge.runs.tasks.workers import speed_up_worker

Item = TypeVar("Item")
Answer = TypeVar("Answer")
GroupColumns = dict[str, NDArray[Any]]  # one group's rows, as an array for each column

TASKS_PER_CORE = 4
CANDIDATES_PER_TASK = 40  # numbers to hash, so that some number all but surely lands on each task

_known_tokens: dict[int, list[int]] = {}  # `_partition_tokens`, by the number of tasks


def run_tasks(
    spark: SparkSession, work: Callable[[Item], Answer], items: Sequence[Item]
) -> list[Answer]:
    """Call `work` on each item in Spark tasks, and return its small answers in the items' order.

    Items go to the tasks in turn, because neighbouring items tend to take equally long.
    """
    context = spark.sparkContext
    tasks = max(1, min(len(items), TASKS_PER_CORE * task_slots(spark)))
    items_by_task = context.parallelize([items[first::tasks] for first in range(tasks)], tasks)

    def run(task_items: Sequence[Item]) -> list[Answer]:
        speed_up_worker()
        return [work(item) for item in task_items]

    answers = items_by_task.map(run).collect()
    return [answers[position % tasks][position // tasks] for position in range(len(items))]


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


def map_groups(
    frame: DataFrame,
    key: Column,
    tasks: int,
    work: Callable[[int, GroupColumns], Iterable[pa.RecordBatch]],
    schema: str,
) -> DataFrame:
    """Call `work` on each key and its rows. All columns hold numbers; the rows have no order."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        speed_up_worker()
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
