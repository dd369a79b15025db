"""The spark-submit command for a job: its properties, jars and code."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import psutil

from leakgauge.errors import InputError
from leakgauge.runs import installation
from leakgauge.runs.storage import is_local_master

TERMINAL_VARIABLE = "LEAKGAUGE_TERMINAL"  # spark-submit gives Python a pipe, whatever it has itself
_SWITCHES = ("--verbose", "-v", "--supervise", "--load-spark-defaults")
_SITE_VARIABLES = ("HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_CONF_DIR", "SPARK_DIST_CLASSPATH")
_SITE_FILES = ("spark-defaults.conf", "spark-env.sh", "core-site.xml")
# On little data, a run is over before the JVM's optimising compiler has paid for itself.
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"
_PROFILES = {"local": "local", "spark": "standalone", "yarn": "yarn", "k8s": "kubernetes"}
_FLAG_PROPERTIES = {
    "--master": "spark.master",
    "--jars": "spark.jars",
    "--packages": "spark.jars.packages",
    "--py-files": "spark.submit.pyFiles",
    "--archives": "spark.archives",
    "--driver-class-path": "spark.driver.extraClassPath",
    "--deploy-mode": "spark.submit.deployMode",
}


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Part spark-submit's options from the job's name and all that follows it."""
    at = 0
    while (
        at < len(arguments)
        and arguments[at].startswith("-")
        and arguments[at] not in ("--help", "-h", "--version")
    ):
        at += 1 if arguments[at] in _SWITCHES or "=" in arguments[at] else 2
    return list(arguments[:at]), list(arguments[at:])


def read_properties(path: Path) -> dict[str, str]:
    try:
        text = path.read_text()
    except OSError as error:
        raise InputError(f"cannot read the Spark properties {path}: {error.strerror}") from error
    return dict(re.findall(r"^[ \t]*([^#!\s=]+)[ \t]*[= \t][ \t]*(.*?)\s*$", text, re.MULTILINE))


def _given_properties(options: Sequence[str]) -> dict[str, str]:
    """The properties that the user's own spark-submit options set."""
    words = [
        part
        for option in options
        for part in (option.split("=", 1) if option.startswith("--") else [option])
    ]
    filed: dict[str, str] = {}
    flagged: dict[str, str] = {}
    for flag, value in pairwise(words):
        if flag == "--properties-file":
            filed = read_properties(Path(value))
        elif flag in ("--conf", "-c"):
            key, _, setting = value.partition("=")
            flagged[key] = setting
        elif flag in _FLAG_PROPERTIES:
            flagged[_FLAG_PROPERTIES[flag]] = value
    return filed | flagged


def is_disk_default(options: Sequence[str]) -> bool:
    """Whether a path without a scheme surely means this machine's disk, and not HDFS, say."""
    given, site = _given_properties(options), installation.spark_home() / "conf"
    return not (
        any(name in os.environ for name in _SITE_VARIABLES)
        or any((site / name).exists() for name in _SITE_FILES)
        or any("fs.default" in key or "extraClassPath" in key for key in given)
    )


def runs_here(options: Sequence[str]) -> bool:
    """Whether the driver starts on this machine."""
    return _given_properties(options).get("spark.submit.deployMode") != "cluster"


def local_heap_mb() -> int:
    """A quarter of the memory of the machine or container; Python workers need as much again."""
    total = psutil.virtual_memory().total
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        total = min(total, int(limit.read_text()))
    return max(1024, total // 4 >> 20)


def default_properties(master: str) -> dict[str, str]:
    """Those of conf/, for the kind of master."""
    kind = _PROFILES.get(re.split(r"[\[:]", master)[0], "standalone")
    conf = installation.bundled("conf")
    properties = read_properties(conf / "common.properties") | read_properties(
        conf / f"{kind}.properties"
    )
    if kind == "local":
        properties["spark.driver.memory"] = f"{local_heap_mb()}m"
    return properties


def command(
    options: Sequence[str],
    entry: Path,
    job_options: Sequence[str],
    is_small: bool = False,
    variables: Mapping[str, str] = os.environ,
) -> tuple[list[str], dict[str, str]]:
    """The arguments and environment of spark-submit. Whatever the user set wins."""
    given = _given_properties(options)
    master = given.get("spark.master", "local[*]")
    is_local = is_local_master(master)
    defaults = {"spark.master": master} | default_properties(master)
    added = [
        part
        for key, value in defaults.items()
        if key not in given
        for part in ("--conf", f"{key}={value}")
    ]

    def extend(flag: str, paths: list[Path]) -> list[str]:
        theirs = given.get(_FLAG_PROPERTIES[flag])
        return [flag, ",".join([*filter(None, [theirs]), *(path.as_uri() for path in paths)])]

    shipped = []
    if "graphframes" not in given.get("spark.jars", "") + given.get("spark.jars.packages", ""):
        shipped += extend("--jars", installation.graphframes_jars())
    if not is_local:
        shipped += extend("--py-files", [installation.package_archive()])

    environment = {
        "PYSPARK_PYTHON": sys.executable,
        **variables,
        "SPARK_HOME": str(installation.spark_home()),
    }
    if runs_here(options):
        environment["PYSPARK_DRIVER_PYTHON"] = sys.executable
    if is_local:
        environment["PYSPARK_PYTHON"] = sys.executable
    if re.match(r"local|spark://(localhost|127\.0\.0\.1):", master):
        environment["SPARK_LOCAL_IP"] = "127.0.0.1"
    environment[TERMINAL_VARIABLE] = "1" if sys.stderr.isatty() else ""
    # Until the job opens its own log, Spark may only speak of errors.
    quiet = (installation.bundled("conf") / "log4j2.properties").as_uri()
    java = [f"-Dlog4j2.configurationFile={quiet}", variables.get("SPARK_SUBMIT_OPTS", "")]
    if is_small:
        java.insert(0, QUICK_JAVA)
    environment["SPARK_SUBMIT_OPTS"] = " ".join(java)
    return [
        str(installation.spark_submit()),
        *added,
        *options,
        *shipped,
        str(entry),
        *job_options,
    ], environment
