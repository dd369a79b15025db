"""Starting Spark for a job or a notebook, and checking before the work that it can run ours."""

from __future__ import annotations

import logging
import os
import re
import shlex
import socket
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from leakgauge.errors import InputError
from leakgauge.runs import installation, scratch, submission
from leakgauge.runs.spark import TASKS_PER_CORE, hadoop_settings, is_local_master, jvm_of
from leakgauge.runs.spark_settings import SparkSettings, about_memory, missing_properties
from leakgauge.runs.storage import Location
from leakgauge.runs.workers import daemon_properties

_LOG_SETTINGS = """
rootLogger.level = warn
rootLogger.appenderRef.file.ref = file
logger.headers.name = org.apache.spark.sql.catalyst.csv.CSVHeaderChecker
logger.headers.level = error
logger.rowgroups.name = org.apache.parquet.hadoop.InternalParquetRecordWriter
logger.rowgroups.level = error
appender.file.type = File
appender.file.name = file
appender.file.fileName = {path}
appender.file.layout.type = PatternLayout
appender.file.layout.pattern = %d{{ISO8601}} %p %c{{1}}: %m%n%ex
"""

_SHELL = "pyspark-shell"  # what pyspark submits in place of a script
_starting = threading.Lock()

WORKER_PACKAGES = (
    "leakgauge",
    "numpy",
    "pandas",
    "pyarrow",
    "numba",
    "scipy",
    "sklearn",
    "sknetwork",
    "xgboost",
    "psutil",
    "threadpoolctl",
    "graphframes",
)


class _Console:
    stream: Any = None  # the JVM's true standard error, once a job has started


def start_session(job: str, log_file: Path) -> SparkSession:
    """Start Spark under spark-submit, with its log and ours going to one file."""
    handler = logging.FileHandler(log_file, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("leakgauge").setLevel(logging.INFO)
    logging.captureWarnings(True)
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        if find_spec("pyspark.logger"):  # Spark 4 prints every error of a query through these
            import_module("pyspark.logger").PySparkLogger.getLogger(name).handlers = [handler]

    SparkContext._ensure_initialized()
    jvm: Any = SparkContext._jvm
    log_settings = log_file.with_suffix(".properties")
    log_settings.write_text(_LOG_SETTINGS.format(path=log_file))
    jvm.org.apache.logging.log4j.core.config.Configurator.reconfigure(
        jvm.java.net.URI(log_settings.as_uri())
    )
    # What the workers print comes out of the JVM's standard error, and belongs in the log too.
    _Console.stream = jvm.java.lang.System.err
    jvm.java.lang.System.setErr(
        jvm.java.io.PrintStream(jvm.java.io.FileOutputStream(str(log_file), True))
    )
    # The leakgauge command warns about memory before Java starts. Plain spark-submit has not.
    if submission.TERMINAL_VARIABLE not in os.environ and installation.bundled("conf").is_dir():
        configured = dict(SparkConf().getAll())
        for caution in about_memory(configured.get("spark.master", "local"), configured):
            to_stderr(f"warning: {caution}\n")
    spark = open_session(f"leakgauge {job}")
    check_session(spark)
    return spark


def to_stderr(text: str) -> None:
    """Write to the real standard error, by way of the JVM.

    spark-submit merges Python's standard error into its standard output.
    """
    if _Console.stream is not None:
        with suppress(Py4JError, OSError):
            _Console.stream.write(text.encode())
            return
    print(text, end="", file=sys.stderr, flush=True)


def open_session(name: str, master: str | None = None) -> SparkSession:
    """Start a session, and add those of leakgauge's Spark properties that are still unset."""
    SparkContext._ensure_initialized()
    added: dict[str, Any] = {"spark.master": master} if master else {}
    configured = dict(SparkConf().getAll()) | added
    if installation.bundled("conf").is_dir():  # which a driver in cluster mode lacks
        added |= missing_properties(configured.get("spark.master", "local"), configured, os.environ)
        # Java is running already, so these two would have no effect.
        for too_late in ("spark.driver.memory", "spark.driver.defaultJavaOptions"):
            added.pop(too_late, None)
    spark = SparkSession.builder.appName(name).config(map=added).getOrCreate()
    scratch.claim_for_spark(spark)
    _skip_local_checksums(spark)
    return spark


def _skip_local_checksums(spark: SparkSession) -> None:
    """Stop Hadoop from keeping .crc files beside the files of a local disk.

    They cost an extra pass over all that a job saves, and litter the result folder. Naming
    RawLocalFileSystem in Spark's properties would do this too, but then writing to s3a:// fails.
    """
    local = jvm_of(spark).org.apache.hadoop.fs.FileSystem.getLocal(hadoop_settings(spark))
    local.setWriteChecksum(False)
    local.setVerifyChecksum(False)


def session(master: str | None = None) -> SparkSession:
    """The process's session, unchanged. If there is none, one is started as the command would.

    Without a `master` it is in local mode, unless the site or PYSPARK_SUBMIT_ARGS name another.
    """
    with _starting:
        if existing := _running_session():
            return existing
        uses_connect = {"SPARK_REMOTE", "SPARK_CONNECT_MODE_ENABLED"} & os.environ.keys()
        if SparkContext._active_spark_context or uses_connect:
            return SparkSession.builder.getOrCreate()
        if "PYSPARK_GATEWAY_PORT" in os.environ:  # spark-submit runs this script
            return open_session("leakgauge", master)
        with _variables_set(_launch_variables(master)):
            return open_session("leakgauge", master)


def _running_session() -> SparkSession | None:
    """The process's session, if it still runs. A stopped one can linger as the active session."""
    context = SparkContext._active_spark_context
    known = (SparkSession._activeSession, SparkSession._instantiatedSession)
    return next((spark for spark in known if spark and spark.sparkContext is context), None)


def _launch_variables(master: str | None) -> dict[str, str]:
    """The environment variables that make pyspark start Java as the leakgauge command would."""
    given = shlex.split(os.environ.get("PYSPARK_SUBMIT_ARGS", ""))
    options = [*(word for word in given if word != _SHELL), "--deploy-mode", "client"]
    options += ["--master", master] if master else []
    settings = SparkSettings.read(options)
    installation.check_versions(settings.variables)
    installation.check_imported_pyspark()
    for caution in about_memory(settings.master, settings.properties):
        warnings.warn(caution, stacklevel=2)
    variables = submission.added_variables(settings, os.environ)
    # Outside spark-submit, pyspark takes the workers' Python from this variable alone.
    variables["PYSPARK_PYTHON"] = submission.workers_python(settings)
    if is_local_master(settings.master):
        for key, value in daemon_properties(variables["PYSPARK_PYTHON"]).items():
            if key not in settings.properties:
                options += ["--conf", f"{key}={value}"]
    variables["PYSPARK_SUBMIT_ARGS"] = shlex.join(
        [*submission.full_options(options, settings), _SHELL]
    )
    return variables


@contextmanager
def _variables_set(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def check_session(spark: SparkSession) -> None:
    """Refuse a session without the GraphFrames jar, or whose workers lack our packages."""
    jvm = jvm_of(spark)
    try:
        jvm.java.lang.Thread.currentThread().getContextClassLoader().loadClass(
            "org.graphframes.GraphFrame"
        )
    except Py4JError:
        raise InputError(
            "Spark has no GraphFrames jar. Start it with --packages "
            f"{installation.graphframes_coordinate()} (the property spark.jars.packages), or with "
            "local jars in --jars."
        ) from None
    check_packages(spark)


def check_packages(spark: SparkSession) -> None:
    """Refuse a cluster whose executors lack a suitable Python, or a package that jobs need."""
    # Spark 3.5 needs distutils, which setuptools provides from Python 3.12 on.
    wanted = (*WORKER_PACKAGES, "distutils") if spark.version < "4" else WORKER_PACKAGES

    def missing_packages(_: object) -> Iterator[str]:
        return (name for name in wanted if find_spec(name) is None)

    try:
        missing = _ask_executors(spark, missing_packages)
    except (Py4JError, PySparkException) as error:
        cause = re.search(r"Cannot run program \"[^\"]*\"|PYTHON_VERSION_MISMATCH", str(error))
        if cause is None:
            raise
        missing = [f"a Python like the driver's ({cause[0]})"]
    if missing == ["distutils"]:
        raise InputError(
            "the executors lack distutils, which Spark 3.5 needs. Install setuptools in their "
            "Python, or use Python 3.11 on all machines."
        )
    if missing:
        raise InputError(
            f"the executors lack {', '.join(missing)}. Submit through the leakgauge command, which "
            "ships leakgauge itself, and give the rest with --archives: see docs/clusters.md."
        )


def check_shared(folder: Location) -> None:
    """Refuse a folder on the driver's disk in which an executor cannot write.

    Spark would make a folder of that name on the executor's own disk, and its rows would be lost.
    An executor that joins later is caught when `Location.write_table` counts the rows.
    """
    if not folder.is_local or is_local_master(folder.spark.sparkContext.master):
        return
    probe = folder / f"probe-{uuid.uuid4().hex}"
    path = str(probe)

    def host_without_it(_: object) -> Iterator[str]:
        try:
            Path(path, uuid.uuid4().hex).touch()
        except OSError:
            yield socket.gethostname()

    probe.make_folder()
    try:
        hosts = _ask_executors(folder.spark, host_without_it)
    finally:
        probe.delete()
    if hosts:
        raise InputError(
            f"an executor on {hosts[0]} does not share the folder {folder}, or may not write "
            "there. Choose a folder on a disk that all machines share, with executors that run as "
            "you, or one on hdfs:// or s3a://."
        )


def _ask_executors(spark: SparkSession, ask: Callable[[object], Iterable[str]]) -> list[str]:
    """The distinct answers of more tasks than there are cores, so that each executor gets one.

    `ask` must be a nested function. That is pickled whole, so it runs even without leakgauge.
    """
    context = spark.sparkContext
    if is_local_master(context.master):
        return []
    tasks = context.parallelize([None], TASKS_PER_CORE * context.defaultParallelism)
    return list(dict.fromkeys(tasks.mapPartitions(ask).collect()))
