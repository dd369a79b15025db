"""The spark-submit command for a job: its properties, jars and code."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from leakgauge.runs import class_archive, installation
from leakgauge.runs.packing import package_archive
from leakgauge.runs.spark import is_local_master
from leakgauge.runs.spark_settings import (
    SWITCHES,
    SparkSettings,
    find_site_file,
    missing_properties,
)

# Tells the job whether the user has a terminal, since spark-submit always gives Python a pipe.
TERMINAL_VARIABLE = "LEAKGAUGE_TERMINAL"
_SITE_VARIABLES = ("HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_CONF_DIR", "SPARK_DIST_CLASSPATH")
_SITE_FILES = ("spark-defaults.conf", "spark-env.sh", "core-site.xml")
# On little data, a run is over before the JVM's optimising compiler has paid for itself. And
# collecting a small space for new objects often is cheaper than getting a gigabyte of fresh memory.
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -Xmn96m"
# On more data, that compiler is kept for the hottest code, and that space to a sixth of the heap.
# Java starts with room enough, since it collects everything each time that it needs more.
STEADY_JAVA = (
    "-XX:Tier4InvocationThreshold=50000 -XX:Tier4MinInvocationThreshold=6000 "
    "-XX:Tier4CompileThreshold=150000 -XX:NewRatio=5 -XX:InitialRAMPercentage=8 "
    "-XX:MetaspaceSize=256m"
)


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split a command line into spark-submit's options, and the job's name with all after it."""
    at = 0
    while (
        at < len(arguments)
        and arguments[at].startswith("-")
        and arguments[at] not in ("--help", "-h", "--version")
    ):
        at += 1 if arguments[at] in SWITCHES or "=" in arguments[at] else 2
    return list(arguments[:at]), list(arguments[at:])


def is_disk_default(settings: SparkSettings) -> bool:
    """Whether a path without a scheme surely means this machine's disk, and not HDFS, say."""
    return not (
        any(name in settings.variables for name in _SITE_VARIABLES)
        or any(find_site_file(name, settings.variables) for name in _SITE_FILES)
        or any("fs.default" in key or "extraClassPath" in key for key in settings.properties)
    )


def command(
    options: Sequence[str],
    entry: Path,
    job_options: Sequence[str],
    is_small: bool = False,
    variables: Mapping[str, str] = os.environ,
    settings: SparkSettings | None = None,
) -> tuple[list[str], dict[str, str]]:
    """The arguments and environment of spark-submit. Pass `settings` if they are already read."""
    settings = settings or SparkSettings.read(options, variables)
    environment = {**variables, **added_variables(settings, variables, is_small)}
    environment[TERMINAL_VARIABLE] = "1" if sys.stderr.isatty() else ""
    if sys.stderr.isatty():  # a line of progress that wrapped could not be cleared
        environment["COLUMNS"] = str(os.get_terminal_size(sys.stderr.fileno()).columns)
    program = str(installation.spark_submit())
    return [program, *full_options(options, settings), str(entry), *job_options], environment


def full_options(options: Sequence[str], settings: SparkSettings) -> list[str]:
    """The user's options for spark-submit, with ours around them.

    spark-submit reads the site's settings itself, so none of them shows on a command line.
    """
    configured = settings.properties
    ours = missing_properties(settings.master, configured, settings.variables)
    ours = {"spark.master": settings.master} | ours | _required_properties(settings)
    words = [word for key, value in ours.items() for word in ("--conf", f"{key}={value}")]
    words += options
    if settings.site_file and settings.user_file:
        words += [
            "--properties-file",
            _joined_properties_file([settings.site_file, settings.user_file]),
        ]
    if not _has_graphframes(settings):
        jars = [jar.as_uri() for jar in installation.graphframes_jars(configured)]
        words += ["--jars", ",".join(filter(None, [*jars, configured.get("spark.jars")]))]
    if not is_local_master(settings.master):
        code = [configured.get("spark.submit.pyFiles"), package_archive().as_uri()]
        words += ["--py-files", ",".join(filter(None, code))]
    return words


def added_variables(
    settings: SparkSettings, variables: Mapping[str, str], is_small: bool = False
) -> dict[str, str]:
    """What spark-submit needs in its environment, beside `variables`."""
    added = {"SPARK_HOME": str(installation.spark_home())}
    if is_local_master(settings.master) or "PYSPARK_PYTHON" not in variables:
        added["PYSPARK_PYTHON"] = sys.executable
    if settings.runs_here:
        added["PYSPARK_DRIVER_PYTHON"] = sys.executable
    if re.match(r"local|spark://(localhost|127\.0\.0\.1):", settings.master):
        added["SPARK_LOCAL_IP"] = "127.0.0.1"
    # Until the job opens its own log, Spark should print nothing but errors.
    quiet = (installation.bundled("conf") / "log4j2.properties").as_uri()
    java = [f"-Dlog4j2.configurationFile={quiet}", variables.get("SPARK_SUBMIT_OPTS", "")]
    if is_local_master(settings.master):
        java = [*class_archive.java_options(), *java]
    added["SPARK_SUBMIT_OPTS"] = " ".join([QUICK_JAVA if is_small else STEADY_JAVA, *java])
    return added


def workers_python(settings: SparkSettings) -> str:
    """The Python that the executors will be asked for."""
    named = (settings.properties | _required_properties(settings)).get("spark.pyspark.python")
    return named or settings.variables.get("PYSPARK_PYTHON") or sys.executable


def _required_properties(settings: SparkSettings) -> dict[str, str]:
    """The few properties that override the site's, with which the job could not run.

    The user's own options still win over them.
    """
    needed = {}
    if settings.runs_here:
        needed["spark.submit.deployMode"] = "client"
        if "spark.pyspark.python" not in settings.user:  # which would name the driver's too
            needed["spark.pyspark.driver.python"] = sys.executable  # the one that has leakgauge
    if is_local_master(settings.master):
        needed["spark.pyspark.python"] = sys.executable
    return {key: value for key, value in needed.items() if key not in settings.user}


def _has_graphframes(settings: SparkSettings) -> bool:
    """Whether the user names a GraphFrames jar, or the site has one that may suit our Python."""

    def named(properties: Mapping[str, str]) -> list[str]:
        paths = ",".join(properties.get(key, "") for key in ("spark.jars", "spark.jars.packages"))
        return [path for path in paths.split(",") if "graphframes" in path]

    if named(settings.user):
        return True
    installed = (installation.spark_home() / "jars").glob("*graphframes*.jar")
    names = [Path(path).name for path in [*named(settings.properties), *map(str, installed)]]
    return any(map(installation.may_be_our_graphframes, names))


def _joined_properties_file(files: Sequence[Path]) -> str:
    """Several properties files as one, since --properties-file hides spark-defaults.conf.

    They may hold secrets, so the file has no name on disk, and lasts as long as this process.
    """
    with tempfile.TemporaryFile() as joined:
        joined.write(b"\n\n".join(file.read_bytes() for file in files))
        descriptor = os.dup(joined.fileno())
    os.set_inheritable(descriptor, True)  # this process becomes spark-submit
    return f"/proc/{os.getpid()}/fd/{descriptor}"
