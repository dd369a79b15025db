"""Running a job's own code for a Python caller, into a scratch folder."""

from __future__ import annotations

import logging
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pyspark.sql import SparkSession

from leakgauge.api.keywords import check_keywords, with_paths_for
from leakgauge.api.results import Result
from leakgauge.api.saving import UnsavedRun
from leakgauge.api.sessions import path_in, session_for
from leakgauge.commands.job import Job, Run
from leakgauge.commands.running.identity import identify
from leakgauge.commands.running.summaries import run_and_judge
from leakgauge.errors import InputError
from leakgauge.runs import scratch
from leakgauge.runs.executors import check_packages
from leakgauge.runs.jvm import is_local_master
from leakgauge.runs.progress import Progress
from leakgauge.runs.results.inventory import take_inventory
from leakgauge.runs.results.result_folder import WORK
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace

ResultType = TypeVar("ResultType", bound=Result[Any])


def call(
    job: Job,
    keywords: Mapping[str, Any],
    result_class: type[ResultType],
    check_spark: Callable[[SparkSession], None] = check_packages,
) -> ResultType:
    """Check the keywords and the session, run the job, and wrap its outcome in `result_class`."""
    options = check_keywords(job, keywords)
    spark = session_for(*keywords.values())
    check_spark(spark)
    options = with_paths_for(spark, job, options, keywords)
    identity, input_files = identify(job, options, spark)
    with _scratch_folder(spark, keywords["scratch"]) as folder, _captured_log() as log:
        workspace = Workspace(folder / WORK, Progress(log.append))
        run = Run({**options, "out": None}, workspace, folder)  # `save` names the folder later
        summary, outcome = run_and_judge(job, run, identity)
        workspace.root.delete()
        tables = {
            entry.location.name: entry.location.read_table()
            for entry in folder.entries()
            if entry.is_folder
        }
        files = take_inventory(folder)
    unsaved = UnsavedRun(job, identity, input_files, summary, outcome, folder, files, "".join(log))
    return result_class(outcome.findings, tables, unsaved)


@contextmanager
def _scratch_folder(spark: SparkSession, base: object) -> Iterator[Location]:
    """A private folder for per-person data. It is deleted at exit, or at once if the job fails."""
    if base is None and not is_local_master(spark.sparkContext.master):
        raise InputError("on a cluster, give scratch: a folder that every executor can reach")
    path = f"file:{tempfile.gettempdir()}" if base is None else path_in(spark, base)
    folder = Location.of(spark, path) / f"leakgauge-{uuid.uuid4().hex}"
    folder.make_folder()
    try:
        folder.keep_private()
        if folder.is_local:
            scratch.claim(Path(str(folder)))
        folder.delete_at_exit()
        yield folder
    except BaseException:
        folder.delete()
        raise


@contextmanager
def _captured_log() -> Iterator[list[str]]:
    """Collect the lines for run.log.

    A filter, unlike a handler, leaves the caller's logging alone.
    """
    lines: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            lines.append(f"{record.getMessage()}\n")
        return True

    logger = logging.getLogger("leakgauge")
    logger.addFilter(keep)
    try:
        yield lines
    finally:
        logger.removeFilter(keep)
