"""Warnings about the user's or the site's Spark settings that may surprise them or harm a job."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from leakgauge.runs.jvm import is_local_master
from leakgauge.runs.launch import installation
from leakgauge.runs.launch.defaults import missing_properties, our_properties
from leakgauge.runs.launch.settings import SparkSettings

_MIN_OVERHEAD_MB = 384  # Spark's default minimum
# Unless spark.leakgauge.taskMemory is set, tasks' arrays take this much of the heap's size again.
_ARRAYS_SHARE = 0.6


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
        heap = _mebibytes(properties.get("spark.executor.memory", "1g"))
        wanted = int(float(recommended["spark.executor.memoryOverheadFactor"]) * heap)
        if task_memory := properties.get("spark.leakgauge.taskMemory"):
            arrays = _mebibytes(task_memory, "b") * int(properties.get("spark.executor.cores", "1"))
            wanted += arrays - int(_ARRAYS_SHARE * heap)
        wanted -= _mebibytes(properties.get("spark.executor.pyspark.memory", "0"))
        yield from _about_overhead("executor", wanted, properties)
        if not runs_here:
            wanted = _mebibytes(recommended["spark.driver.memoryOverhead"])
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
        return setting, _mebibytes(properties[setting])
    heap = _mebibytes(properties.get(f"spark.{role}.memory", "1g"))
    least = _mebibytes(properties.get(f"spark.{role}.minMemoryOverhead", f"{_MIN_OVERHEAD_MB}m"))
    return setting, max(least, int(float(properties[setting]) * heap))


def _mebibytes(size: str, bare_unit: str = "m") -> int:
    """A size as Spark writes it, such as 512m or 8gb."""
    parts = re.fullmatch(r"(\d+)([kmgtp]b?|b)?", size.strip().lower())
    if parts is None:
        raise ValueError(size)
    unit = (parts[2] or bare_unit)[0]
    size_in_bytes = int(parts[1]) << (10 * "bkmgtp".index(unit))
    return size_in_bytes >> 20
