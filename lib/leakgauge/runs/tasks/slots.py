"""How many tasks to plan for. Executors that are there now are a poor guide if more can come."""

import re
from math import ceil

from pyspark.sql import SparkSession

from leakgauge.runs.jvm import is_local_master

# Sites set maxExecutors to thousands, or not at all. Every block of a sparse product reads the
# whole dense matrix, so planning for that many would cost more than it saves.
MAX_DYNAMIC_EXECUTORS = 32
RESERVED_MEBIBYTES = 300  # the part of a heap that Spark keeps for itself
TASK_SHARE_OF_HEAP = 0.6  # the default of spark.memory.fraction


def task_slots(spark: SparkSession) -> int:
    """How many tasks could run at once, counting the executors that the cluster may still give.

    Spark asks for more executors only when tasks wait, so there must be tasks for them all.
    """
    context = spark.sparkContext
    settings = context.getConf()
    if is_local_master(context.master) or settings.contains("spark.default.parallelism"):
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
    settings = context.getConf()
    if is_local_master(context.master):
        return context.defaultParallelism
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
