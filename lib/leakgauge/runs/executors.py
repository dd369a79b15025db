"""Checking before the work that a cluster's executors have our packages, and share our folder."""

from __future__ import annotations

import re
import socket
import uuid
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from leakgauge.errors import InputError
from leakgauge.runs.jvm import is_local_master
from leakgauge.runs.storage import Location
from leakgauge.runs.tasks.mapping import TASKS_PER_CORE

WORKER_PACKAGES = (
    "leakgauge",
    "numpy",
    "pandas",
    "pyarrow",
    "numba",
    "scipy",
    "sklearn",
    "xgboost",
    "psutil",
    "xxhash",
    "threadpoolctl",
    "graphframes",
)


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
