"""A job's SparkSession, its log, and the check that it has the GraphFrames jar."""

from __future__ import annotations

import logging
import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from leakgauge.errors import InputError
from leakgauge.runs import scratch
from leakgauge.runs.executors import check_packages
from leakgauge.runs.jvm import jvm_of, skip_local_checksums
from leakgauge.runs.launch import installation
from leakgauge.runs.launch.cautions import about_memory
from leakgauge.runs.launch.defaults import missing_properties
from leakgauge.runs.launch.submission import TERMINAL_VARIABLE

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
    if TERMINAL_VARIABLE not in os.environ and installation.bundled("conf").is_dir():
        configured = dict(SparkConf().getAll())
        for caution in about_memory(configured.get("spark.master", "local"), configured):
            to_stderr(f"warning: {caution}\n")
    spark = open_session(f"leakgauge {job}")
    check_session(spark)
    return spark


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
    skip_local_checksums(spark)
    return spark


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


def to_stderr(text: str) -> None:
    """Write to the real standard error, by way of the JVM.

    spark-submit merges Python's standard error into its standard output.
    """
    if _Console.stream is not None:
        with suppress(Py4JError, OSError):
            _Console.stream.write(text.encode())
            return
    print(text, end="", file=sys.stderr, flush=True)
