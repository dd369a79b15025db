"""leakgauge's own Spark properties, which fill in only what the site and the user left open."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import psutil

from leakgauge.runs.launch import installation
from leakgauge.runs.launch.properties import read_properties

_FILE_BY_MASTER = {"local": "local", "spark": "standalone", "yarn": "yarn", "k8s": "kubernetes"}
# Each of these properties of ours would override or break the others listed, so it is left out if
# one of those is set.
_YIELDS_TO = {
    "spark.driver.host": {"spark.driver.bindAddress"},
    "spark.driver.bindAddress": {"spark.driver.host"},
    "spark.driver.memoryOverhead": {
        "spark.driver.memoryOverheadFactor",
        "spark.yarn.driver.memoryOverhead",
    },
}
# Jobs need throughput on rows of megabytes, at which Java's parallel garbage collector is best.
_COLLECTOR = "-XX:+UseParallelGC"
_LARGE_PAGES = "-XX:+UseTransparentHugePages"
# Java stops if it is given two collectors. A file of options may name one too.
_NAMES_COLLECTOR = re.compile(
    r"-XX:[+-]Use(Serial|Parallel|ParallelOld|ConcMarkSweep|G1|Z|Shenandoah|Epsilon)GC"
    r"|-XX:(VMOptionsFile|Flags)=|(^|\s)[\"']?@"
)
_JAVA_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")


def local_heap_mb() -> int:
    """Java's heap in local mode: a quarter of the memory of the machine or container.

    Python's workers need as much again.
    """
    total = psutil.virtual_memory().total
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        total = min(total, int(limit.read_text()))
    return max(1024, total // 4 >> 20)


def our_properties(master: str) -> dict[str, str]:
    """leakgauge's properties for this kind of master, from the files in conf/."""
    kind = _FILE_BY_MASTER.get(re.split(r"[\[:]", master)[0], "standalone")
    conf = installation.bundled("conf")
    ours = read_properties(conf / "common.properties")
    ours |= read_properties(conf / f"{kind}.properties")
    if kind == "local":
        ours["spark.driver.memory"] = f"{local_heap_mb()}m"
    return ours


def missing_properties(
    master: str, configured: Mapping[str, str], variables: Mapping[str, str]
) -> dict[str, str]:
    """Those of leakgauge's properties that override nothing of the user's or the site's.

    `configured` holds their Spark properties, and `variables` their environment.
    """
    ours = our_properties(master)
    if master.startswith("k8s") and "spark.kubernetes.memoryOverheadFactor" in configured:
        ours.pop("spark.executor.memoryOverheadFactor", None)  # it would override theirs
    for role in ("driver", "executor"):
        has_collector = any(
            map(_NAMES_COLLECTOR.search, _java_options(role, configured, variables))
        )
        ours[f"spark.{role}.defaultJavaOptions"] = (
            _LARGE_PAGES if has_collector else f"{_COLLECTOR} {_LARGE_PAGES}"
        )
    return {
        key: value
        for key, value in ours.items()
        if configured.keys().isdisjoint({key, *_YIELDS_TO.get(key, ())})
    }


def _java_options(
    role: str, configured: Mapping[str, str], variables: Mapping[str, str]
) -> list[str]:
    """All the options that may reach the Java of the driver, or of an executor."""
    found = [configured.get(f"spark.{role}.extraJavaOptions", "")]
    # Executors may well inherit the variables that are set here.
    found += [variables.get(name, "") for name in _JAVA_VARIABLES]
    if role == "driver":
        found.append(variables.get("SPARK_SUBMIT_OPTS", ""))
        prefixes = ["spark.yarn.appMasterEnv", "spark.kubernetes.driverEnv"]
    else:
        prefixes = ["spark.executorEnv"]
    return found + [
        configured.get(f"{prefix}.{name}", "") for prefix in prefixes for name in _JAVA_VARIABLES
    ]
