"""How many tasks a Spark session runs at once, and how much memory each may use."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import SparkSession

from leakgauge.runs.jvm import is_local_master, jvm_of
from leakgauge.runs.tasks.slots import slots_per_executor, task_slots

TASK_MEMORY_SETTING = "spark.leakgauge.taskMemory"
RESERVED_MEBIBYTES = 300  # the part of a heap that Spark keeps for itself
TASK_SHARE_OF_HEAP = 0.6  # the default of spark.memory.fraction


@dataclass(frozen=True)
class Capacity:
    """How many tasks run at once, and the bytes that each may hold."""

    slots: int
    task_bytes: int

    @classmethod
    def of(cls, spark: SparkSession) -> Capacity:
        """By default a task's arrays may take as much as Spark lets a task have of the heap."""
        slots = task_slots(spark)
        in_mebibytes = jvm_of(spark).org.apache.spark.util.Utils.memoryStringToMb
        if chosen := spark.conf.get(TASK_MEMORY_SETTING, None):
            return cls(slots, in_mebibytes(chosen) << 20)
        owner = "driver" if is_local_master(spark.sparkContext.master) else "executor"
        heap = in_mebibytes(spark.conf.get(f"spark.{owner}.memory", "1g")) - RESERVED_MEBIBYTES
        return cls(slots, int(TASK_SHARE_OF_HEAP * (heap << 20) / slots_per_executor(spark)))
