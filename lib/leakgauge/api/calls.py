"""What the functions share: a session, settings from keywords, scratch space and a result."""

from __future__ import annotations

import os
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Generic, Self, TypeVar

from pyspark.sql import DataFrame, SparkSession

from leakgauge.errors import InputError
from leakgauge.levels import Judged
from leakgauge.runs.installation import check_java, graphframes_jars
from leakgauge.runs.session import check_workers
from leakgauge.runs.storage import Location, is_local_master, skip_local_checksums
from leakgauge.runs.submission import default_properties
from leakgauge.runs.workspace import Workspace
from leakgauge.statistics import Estimate

Path = str | PathLike[str]
Findings = TypeVar("Findings", covariant=True)


@dataclass(frozen=True)
class Result(Generic[Findings]):
    """A job's figures and tables. The tables lie in scratch files until `close` or exit."""

    findings: Findings
    tables: dict[str, DataFrame]
    _scratch: Location = field(repr=False)

    @property
    def _judged(self) -> Judged:
        if not isinstance(self.findings, Judged):
            raise AttributeError("only an audit's result has a risk, trust and warnings")
        return self.findings

    @property
    def risk(self) -> Estimate | None:
        return self._judged.risk

    @property
    def trusted(self) -> bool:
        """Whether a low risk may be believed. If not, the warnings say why."""
        return self._judged.trusted

    @property
    def warnings(self) -> list[str]:
        return self._judged.warnings

    def close(self) -> None:
        self._scratch.delete()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def local_session() -> SparkSession:
    """A local session with the GraphFrames jars and the jobs' Spark properties."""
    check_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    jars = ",".join(jar.as_uri() for jar in graphframes_jars())
    properties: dict[str, Any] = default_properties("local")
    # Spark would warn of every CSV header and every large row group.
    properties |= {"spark.jars": jars, "spark.log.level": "ERROR"}
    spark = SparkSession.builder.master("local[*]").config(map=properties).getOrCreate()
    skip_local_checksums(spark)
    return spark


def call(
    spark: SparkSession, scratch: Path | None, job: Callable[[Location, Workspace], Findings]
) -> Result[Findings]:
    """Run a job that writes its tables into the folder that it is given."""
    check_workers(spark)
    if scratch is None and not is_local_master(spark.sparkContext.master):
        raise InputError("on a cluster, give scratch: a folder that every executor can reach")
    base = f"file:{tempfile.gettempdir()}" if scratch is None else str(scratch)
    with private_folder(Location.of(spark, base) / f"leakgauge-{uuid.uuid4().hex}") as folder:
        folder.delete_at_exit()
        findings = job(folder, Workspace(folder / "_work"))
        (folder / "_work").delete()
        tables = {entry.location.name: entry.location.read_table() for entry in folder.entries()}
    return Result(findings, tables, folder)


@contextmanager
def private_folder(location: Location) -> Iterator[Location]:
    """A folder for per-person data, which goes again if the work in it fails."""
    location.make_folder()
    location.keep_private()
    try:
        yield location
    except BaseException:
        location.delete()
        raise
