"""Warnings about the user's or the site's Spark settings that may surprise them or harm a job."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from leakgauge.runs.jvm import is_local_master
from leakgauge.runs.launch import installation
from leakgauge.runs.launch.defaults import missing_properties, our_properties
from leakgauge.runs.launch.settings import SparkSettings
from leakgauge.runs.tasks.slots import TASK_SHARE_OF_HEAP, mebibytes

_MIN_OVERHEAD_MB = 384  # Spark's default minimum


def about_settings(settings: SparkSettings) -> Iterator[str]:
    """What the user of the command should know before a job starts."""
    if "spark.master" not in settings.user and not is_local_master(settings.master):
        yield (
            f"Your site's Spark settings send this job to {settings.master}. To run it on this "
            "machine instead, put --master 'local[*]' before the job's name."
        )
    if not settings.runs_here and "spark.submit.deployMode" not in settings.user:
        yield (
            "warning: Your site's Spark settings choose cluster mode, where the exit code comes "
            "from the cluster manager and does not show the verdict. To gate on the exit code, "
            "put --deploy-mode client before the job's name."
        )
    memory = about_memory(settings.master, settings.properties, settings.runs_here)
    for text in (*_about_connectors(settings.properties), *memory):
        yield f"warning: {text}"


def _about_connectors(configured: Mapping[str, str]) -> Iterator[str]:
    """Warn of a storage connector for another Hadoop version, whose failure is late and obscure."""
    named = ",".join(configured.get(key, "") for key in ("spark.jars", "spark.jars.packages"))
    hadoop = installation.hadoop_version()
    for connector, version in re.findall(r"(hadoop-(?:aws|azure))[-:](\d+\.\d+\.\d+)", named):
        if hadoop and version != hadoop:
            yield (
                f"{connector} {version} does not match this Spark's Hadoop, which is {hadoop}, and "
                f"may fail. Use org.apache.hadoop:{connector}:{hadoop} in its place."
            )


def about_memory(
    master: str, configured: Mapping[str, str], runs_here: bool = True
) -> Iterator[str]:
    """Warn if too little memory is set aside for Python, beside Java's heap.

    YARN and Kubernetes kill a container whose Python outgrows that overhead. `runs_here` says that
    the driver is on this machine, and so in no container.
    """
    if not master.startswith(("yarn", "k8s")):
        return
    recommended, properties = (
        our_properties(master),
        {**missing_properties(master, configured, {}), **configured},
    )
    with suppress(ValueError):  # Spark refuses a malformed size in its own words
        heap = mebibytes(properties.get("spark.executor.memory", "1g"))
        wanted = int(float(recommended["spark.executor.memoryOverheadFactor"]) * heap)
        if task_memory := properties.get("spark.leakgauge.taskMemory"):
            arrays = mebibytes(task_memory, "b") * int(properties.get("spark.executor.cores", "1"))
            wanted += arrays - int(TASK_SHARE_OF_HEAP * heap)  # in place of the default
        wanted -= mebibytes(properties.get("spark.executor.pyspark.memory", "0"))
        yield from _about_overhead("executor", wanted, properties)
        if not runs_here:
            wanted = mebibytes(recommended["spark.driver.memoryOverhead"])
            yield from _about_overhead("driver", wanted, properties)


def _about_overhead(role: str, wanted: int, properties: Mapping[str, str]) -> Iterator[str]:
    setting, overhead = _overhead(role, properties)
    if overhead < wanted:
        yield (
            f"{setting}={properties[setting]} leaves {overhead:,} MB beside the {role}'s heap, "
            f"where Python may need {wanted:,} MB, so the cluster may kill the {role}. Submit with "
            f"--conf spark.{role}.memoryOverhead={wanted}m."
        )


def _overhead(role: str, properties: Mapping[str, str]) -> tuple[str, int]:
    """The setting that decides the memory overhead, and the overhead in MB.

    A size beats a factor.
    """
    sizes = [f"spark.{role}.memoryOverhead", f"spark.yarn.{role}.memoryOverhead"]
    factors = [f"spark.{role}.memoryOverheadFactor", "spark.kubernetes.memoryOverheadFactor"]
    setting = next(key for key in sizes + factors if key in properties)
    if setting in sizes:
        return setting, mebibytes(properties[setting])
    heap = mebibytes(properties.get(f"spark.{role}.memory", "1g"))
    least = mebibytes(properties.get(f"spark.{role}.minMemoryOverhead", f"{_MIN_OVERHEAD_MB}m"))
    return setting, max(least, int(float(properties[setting]) * heap))
