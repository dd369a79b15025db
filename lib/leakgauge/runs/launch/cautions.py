"""Warnings about settings that win over ours, and may surprise or harm a job."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from leakgauge.runs.launch import installation
from leakgauge.runs.launch.defaults import missing_properties, our_properties
from leakgauge.runs.launch.settings import Settings
from leakgauge.runs.storage import is_local_master

_LEAST_OVERHEAD_MB = 384  # Spark's own
_ARRAYS_SHARE = 0.6  # of the heap's size, which tasks' arrays take unless they are given a size


def about_settings(settings: Settings) -> Iterator[str]:
    """What the user of the command should know before a job starts."""
    if "spark.master" not in settings.user and not is_local_master(settings.master):
        yield (
            f"Your site's Spark settings send this job to {settings.master}. To run it on this "
            "machine instead, put --master 'local[*]' before the job's name."
        )
    if not settings.runs_here and "spark.submit.deployMode" not in settings.user:
        yield (
            "warning: Your site's Spark settings choose cluster mode, where the exit code is the "
            "cluster manager's and not the gate's. To gate on the exit code, put --deploy-mode "
            "client before the job's name."
        )
    memory = about_memory(settings.master, settings.properties, settings.runs_here)
    for text in (*_about_connectors(settings.properties), *memory):
        yield f"warning: {text}"


def _about_connectors(theirs: Mapping[str, str]) -> Iterator[str]:
    """A connector for another Hadoop fails late, for want of some class or method."""
    named = ",".join(theirs.get(key, "") for key in ("spark.jars", "spark.jars.packages"))
    hadoop = installation.hadoop_version()
    for connector, version in re.findall(r"(hadoop-(?:aws|azure))[-:](\d+\.\d+\.\d+)", named):
        if hadoop and version != hadoop:
            yield (
                f"{connector} {version} does not match this Spark's Hadoop, which is {hadoop}, and "
                f"may fail. Use org.apache.hadoop:{connector}:{hadoop} in its place."
            )


def about_memory(master: str, theirs: Mapping[str, str], runs_here: bool = True) -> Iterator[str]:
    """YARN and Kubernetes kill a container whose Python outgrows the room beside the heap."""
    if not master.startswith(("yarn", "k8s")):
        return
    ours, properties = our_properties(master), {**missing_properties(master, theirs, {}), **theirs}
    with suppress(ValueError):  # Spark refuses a malformed size in its own words
        heap = _mebibytes(properties.get("spark.executor.memory", "1g"))
        wanted = int(float(ours["spark.executor.memoryOverheadFactor"]) * heap)
        if per_task := properties.get("spark.leakgauge.taskMemory"):
            arrays = _mebibytes(per_task, "b") * int(properties.get("spark.executor.cores", "1"))
            wanted += arrays - int(_ARRAYS_SHARE * heap)
        wanted -= _mebibytes(properties.get("spark.executor.pyspark.memory", "0"))
        yield from _if_too_small("executor", wanted, properties)
        if not runs_here:
            wanted = _mebibytes(ours["spark.driver.memoryOverhead"])
            yield from _if_too_small("driver", wanted, properties)


def _if_too_small(role: str, wanted: int, properties: Mapping[str, str]) -> Iterator[str]:
    setting, room = _overhead(role, properties)
    if room < wanted:
        yield (
            f"{setting}={properties[setting]} leaves {room:,} MB beside the {role}'s heap, where "
            f"Python may need {wanted:,} MB, so the cluster may kill the {role}. Submit with "
            f"--conf spark.{role}.memoryOverhead={wanted}m."
        )


def _overhead(role: str, properties: Mapping[str, str]) -> tuple[str, int]:
    """The setting that decides the room beside the heap, and that room. A size beats a factor."""
    sizes = [f"spark.{role}.memoryOverhead", f"spark.yarn.{role}.memoryOverhead"]
    factors = [f"spark.{role}.memoryOverheadFactor", "spark.kubernetes.memoryOverheadFactor"]
    setting = next(key for key in sizes + factors if key in properties)
    if setting in sizes:
        return setting, _mebibytes(properties[setting])
    heap = _mebibytes(properties.get(f"spark.{role}.memory", "1g"))
    least = _mebibytes(properties.get(f"spark.{role}.minMemoryOverhead", f"{_LEAST_OVERHEAD_MB}m"))
    return setting, max(least, int(float(properties[setting]) * heap))


def _mebibytes(size: str, bare_unit: str = "m") -> int:
    """A size as Spark writes it, such as 512m or 8gb."""
    parts = re.fullmatch(r"(\d+)([kmgtp]b?|b)?", size.strip().lower())
    if parts is None:
        raise ValueError(size)
    return int(parts[1]) << 10 * "bkmgtp".index((parts[2] or bare_unit)[0]) >> 20
