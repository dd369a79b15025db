"""The SparkSession of a notebook or a script: the one that it has, or else a new one."""

from __future__ import annotations

import os
import shlex
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pyspark import SparkContext
from pyspark.sql import SparkSession

from leakgauge.runs.daemon import daemon_properties
from leakgauge.runs.jvm import is_local_master
from leakgauge.runs.launch import cautions, submission, versions
from leakgauge.runs.launch.settings import SparkSettings
from leakgauge.runs.session import open_session

_SHELL = "pyspark-shell"  # what pyspark submits in place of a script
_starting = threading.Lock()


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
    versions.check(settings)
    versions.check_imported_pyspark()
    for caution in cautions.about_memory(settings.master, settings.properties):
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
