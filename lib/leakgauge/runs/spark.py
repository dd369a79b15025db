"""Working with a running Spark: its Java side, its settings, and planning and running tasks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from math import ceil
from typing import Any, TypeVar

from pyspark.sql import SparkSession

from leakgauge.runs.workers import speed_up_worker

Item = TypeVar("Item")
Answer = TypeVar("Answer")


# Sites set maxExecutors to thousands, or not at all. Every block of a sparse product reads the
# whole dense matrix, so planning for that many would cost more than it saves.
MAX_DYNAMIC_EXECUTORS = 32
RESERVED_MEBIBYTES = 300  # the part of a heap that Spark keeps for itself
TASK_SHARE_OF_HEAP = 0.6  # the default of spark.memory.fraction
ROWS_PER_TASK = 1_500_000  # of a shuffle
TASKS_PER_CORE = 4


def is_local_master(master: str | None) -> bool:
    """Whether Spark runs in local mode, where tasks run inside the driver and share its disk."""
    return str(master).partition("[")[0] == "local"


def jvm_of(spark: SparkSession) -> Any:
    """The driver's Java virtual machine."""
    return spark.sparkContext._jvm


def hadoop_path(spark: SparkSession, text: str) -> Any:
    """A path as a Hadoop object.

    One `getattr` saves py4j a call to Java for each dot in the name.
    """
    return getattr(jvm_of(spark), "org.apache.hadoop.fs.Path")(text)


def hadoop_settings(spark: SparkSession) -> Any:
    return spark._jsparkSession.sessionState().newHadoopConf()


@contextmanager
def sql_settings(spark: SparkSession, settings: dict[str, str]) -> Iterator[None]:
    """Change SQL settings for a while, and leave the session as it was found."""
    before = {key: spark.conf.get(key, None) for key in settings}
    try:
        for key, value in settings.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, earlier in before.items():
            if earlier is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, earlier)


def task_slots(spark: SparkSession) -> int:
    """How many tasks could run at once, counting the executors that the cluster may still give.

    Spark asks for more executors only when tasks wait, so there must be tasks for them all.
    """
    context = spark.sparkContext
    if is_local_master(context.master):
        return context.defaultParallelism
    if (settings := context.getConf()).contains("spark.default.parallelism"):
        return context.defaultParallelism
    if settings.get("spark.dynamicAllocation.enabled", "false").strip().lower() == "true":
        most = int(settings.get("spark.dynamicAllocation.maxExecutors", "") or 2**31)
        return min(most, MAX_DYNAMIC_EXECUTORS) * slots_per_executor(spark)
    if _has_containers(spark):
        asked = int(settings.get("spark.executor.instances", "0")) * slots_per_executor(spark)
    else:
        asked = int(settings.get("spark.cores.max", "0"))
    return max(asked, context.defaultParallelism)


def slots_per_executor(spark: SparkSession) -> int:
    """How many tasks one executor runs at once. They share its heap."""
    context = spark.sparkContext
    if is_local_master(context.master):
        return context.defaultParallelism
    settings = context.getConf()
    if settings.contains("spark.executor.cores") or _has_containers(spark):
        cores = int(settings.get("spark.executor.cores", "1"))
    else:  # a standalone executor takes all of its worker's cores
        executors = context._jsc.sc().getExecutorMemoryStatus().size() - 1  # less the driver
        cores = ceil(context.defaultParallelism / max(1, int(executors)))
    return max(1, cores // int(settings.get("spark.task.cpus", "1")))


def task_memory(spark: SparkSession) -> int:
    """The bytes that a task's arrays may take. By default, as much as it may have of the heap."""
    if chosen := spark.conf.get("spark.leakgauge.taskMemory", None):
        return mebibytes(chosen, "b") << 20
    owner = "driver" if is_local_master(spark.sparkContext.master) else "executor"
    heap = mebibytes(spark.conf.get(f"spark.{owner}.memory", None) or "1g") - RESERVED_MEBIBYTES
    return int(TASK_SHARE_OF_HEAP * (heap << 20) / slots_per_executor(spark))


def mebibytes(size: str, bare_unit: str = "m") -> int:
    """A size as Spark writes it, such as 512m or 8gb."""
    parts = re.fullmatch(r"(\d+)([kmgtp]b?|b)?", size.strip().lower())
    if parts is None:
        raise ValueError(f"'{size}' is not a size such as 512m or 8g")
    unit = (parts[2] or bare_unit)[0]
    size_in_bytes = int(parts[1]) << (10 * "bkmgtp".index(unit))
    return size_in_bytes >> 20


def _has_containers(spark: SparkSession) -> bool:
    return str(spark.sparkContext.master).startswith(("yarn", "k8s"))


def shuffles_for(spark: SparkSession, rows: int) -> AbstractContextManager[None]:
    """Set the number of shuffle partitions to suit this many rows, in place of Spark's fixed 200.

    Beyond small data it is a multiple of the task slots, so that no core idles in the last round.
    """
    slots = task_slots(spark)
    partitions = 1 if rows < 200_000 else slots * ceil(rows / ROWS_PER_TASK / slots)
    return sql_settings(spark, {"spark.sql.shuffle.partitions": str(partitions)})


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
