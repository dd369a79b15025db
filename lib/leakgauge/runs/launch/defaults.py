"""leakgauge's own Spark properties, which fill in only what the site and the user left open."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

import psutil

from leakgauge.runs.launch import installation
from leakgauge.runs.launch.properties import read_properties

_PROFILES = {"local": "local", "spark": "standalone", "yarn": "yarn", "k8s": "kubernetes"}
# Each of these properties of ours would defeat the others named, so it yields to them as well.
_YIELDS_TO = {
    "spark.driver.host": {"spark.driver.bindAddress"},
    "spark.driver.bindAddress": {"spark.driver.host"},
    "spark.driver.memoryOverhead": {
        "spark.driver.memoryOverheadFactor",
        "spark.yarn.driver.memoryOverhead",
    },
}
# The work is throughput, in rows of megabytes, which the parallel collector handles best.
_COLLECTOR = "-XX:+UseParallelGC"
_LARGE_PAGES = "-XX:+UseTransparentHugePages"
# Java stops if it is given two collectors. A file of options may name one too.
_NAMES_COLLECTOR = re.compile(
    r"-XX:[+-]Use(Serial|Parallel|ParallelOld|ConcMarkSweep|G1|Z|Shenandoah|Epsilon)GC"
    r"|-XX:(VMOptionsFile|Flags)=|(^|\s)[\"']?@"
)
_JAVA_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")


def local_heap_mb() -> int:
    """A quarter of the memory of the machine or container; Python workers need as much again."""
    total = psutil.virtual_memory().total
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        total = min(total, int(limit.read_text()))
    return max(1024, total // 4 >> 20)


def our_properties(master: str) -> dict[str, str]:
    """Those of conf/, for the kind of master."""
    kind = _PROFILES.get(re.split(r"[\[:]", master)[0], "standalone")
    conf = installation.bundled("conf")
    ours = read_properties(conf / "common.properties")
    ours |= read_properties(conf / f"{kind}.properties")
    if kind == "local":
        ours["spark.driver.memory"] = f"{local_heap_mb()}m"
    return ours


def missing_properties(
    master: str, theirs: Mapping[str, str], variables: Mapping[str, str]
) -> dict[str, str]:
    """Ours for this kind of master, less whatever would override their properties or variables."""
    ours = our_properties(master)
    if master.startswith("k8s") and "spark.kubernetes.memoryOverheadFactor" in theirs:
        ours.pop("spark.executor.memoryOverheadFactor", None)  # the newer name would defeat it
    for role in ("driver", "executor"):
        is_chosen = any(map(_NAMES_COLLECTOR.search, _java_options(role, theirs, variables)))
        ours[f"spark.{role}.defaultJavaOptions"] = (
            _LARGE_PAGES if is_chosen else f"{_COLLECTOR} {_LARGE_PAGES}"
        )
    return {
        key: value
        for key, value in ours.items()
        if theirs.keys().isdisjoint({key, *_YIELDS_TO.get(key, ())})
    }


def _java_options(role: str, theirs: Mapping[str, str], variables: Mapping[str, str]) -> list[str]:
    """All the options that may reach the Java of the driver, or of an executor."""
    found = [theirs.get(f"spark.{role}.extraJavaOptions", "")]
    # Executors may well inherit the variables that are set here.
    found += [variables.get(name, "") for name in _JAVA_VARIABLES]
    if role == "driver":
        found.append(variables.get("SPARK_SUBMIT_OPTS", ""))
        prefixes = ["spark.yarn.appMasterEnv", "spark.kubernetes.driverEnv"]
    else:
        prefixes = ["spark.executorEnv"]
    return found + [
        theirs.get(f"{prefix}.{name}", "") for prefix in prefixes for name in _JAVA_VARIABLES
    ]
