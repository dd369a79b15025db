"""What a Spark session's tasks can take on."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

from pyspark.sql import SparkSession

from leakgauge.runs.storage import is_local_master, jvm_of

TASK_MEMORY_SETTING = "spark.leakgauge.taskMemory"
RESERVED_MEBIBYTES = 300  # of a heap, by Spark itself


@dataclass(frozen=True)
class Capacity:
    """How many tasks run at once, and the bytes that each may hold."""

    slots: int
    task_bytes: int

    @classmethod
    def of(cls, spark: SparkSession) -> Capacity:
        """By default a task's arrays may take as much as Spark lets a task have of the heap."""
        context = spark.sparkContext
        settings = spark.conf
        slots = context.defaultParallelism
        if is_local_master(context.master):
            heap, cores = settings.get("spark.driver.memory", "1g"), slots
        else:
            heap = settings.get("spark.executor.memory", "1g")
            cores = int(settings.get("spark.executor.cores", None) or 0) or _cores_per_executor(
                spark
            )
        in_mebibytes = jvm_of(spark).org.apache.spark.util.Utils.memoryStringToMb
        if chosen := spark.conf.get(TASK_MEMORY_SETTING, None):
            return cls(slots, in_mebibytes(chosen) << 20)
        return cls(slots, int(0.6 * ((in_mebibytes(heap) - RESERVED_MEBIBYTES) << 20) / cores))


def _cores_per_executor(spark: SparkSession) -> int:
    context = spark.sparkContext
    executors = context._jsc.sc().getExecutorMemoryStatus().size() - 1  # the driver is listed too
    return ceil(context.defaultParallelism / max(1, int(executors)))
