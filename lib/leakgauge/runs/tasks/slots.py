"""How many tasks to plan for. Executors that are there now are a poor guide if more can come."""

from math import ceil

from pyspark.sql import SparkSession

from leakgauge.runs.jvm import is_local_master

# Sites set maxExecutors to thousands, or not at all. Every block of a sparse product reads the
# whole dense matrix, so planning for that many would cost more than it saves.
MAX_DYNAMIC_EXECUTORS = 32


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


def _has_containers(spark: SparkSession) -> bool:
    return str(spark.sparkContext.master).startswith(("yarn", "k8s"))
