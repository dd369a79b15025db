"""The SparkSession in which a function runs."""

from __future__ import annotations

import os
import re
from os import PathLike
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from leakgauge.errors import InputError
from leakgauge.graph.store import GraphStore
from leakgauge.runs.notebook import session
from leakgauge.runs.storage import Location


def local_session() -> SparkSession:
    """A local session with the GraphFrames jars and the jobs' Spark properties."""
    return session(master="local[*]")


def session_for(*given: object) -> SparkSession:
    """The session of the first argument that has one, else the running one, else a new one."""
    spark = next(filter(None, map(_session_of, given)), None) or session()
    if type(spark).__module__.startswith("pyspark.sql.connect"):
        raise InputError("leakgauge needs a classic SparkSession, and this one is Spark Connect's")
    if spark.sparkContext._jsc is None:
        raise InputError(
            "the SparkSession of this data has been stopped; make the data again in a running one"
        )
    return spark


def _session_of(given: object) -> SparkSession | None:
    if isinstance(given, DataFrame):
        return given.sparkSession
    if isinstance(given, GraphStore):
        return given.location.spark
    return given if isinstance(given, SparkSession) else None


def path_in(spark: SparkSession, path: object) -> str:
    """A path as Spark needs it. Java does not expand ~, and does not follow Python's `chdir`."""
    text = os.path.expanduser(path if isinstance(path, PathLike) else str(path))  # noqa: PTH111
    is_relative = text and not re.match(r"/|[\w+.-]+:/|file:", text)
    if is_relative and Location.of(spark, ".").is_local:
        return str(Path.cwd() / text)
    return text
