"""What a run was asked to do, and on which data: that by which a result folder knows it again."""

from __future__ import annotations

import hashlib
import json
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession

from leakgauge import __version__
from leakgauge.commands.job import InMemory, Job
from leakgauge.commands.options.declaring import Options
from leakgauge.commands.options.kinds import UserIds
from leakgauge.runs.results.run_identity import RunIdentity, fingerprint, unique_fingerprint
from leakgauge.runs.storage import Location
from leakgauge.tables.folders.lakes import log_files
from leakgauge.tables.reader import data_files

InputFiles = dict[str, list[Location]]  # by option; a result folder must keep clear of them


def identify(job: Job, options: Options, spark: SparkSession) -> tuple[RunIdentity, InputFiles]:
    settings = {name: value for name, value in options.items() if name not in ("out", "overwrite")}
    fingerprints: dict[str, str] = {}
    places: InputFiles = {}
    for name, path in job.inputs(options).items():
        location, files = Location.of(spark, path), data_files(spark, path)
        settings[name], places[name] = str(location), [location, *(file.location for file in files)]
        fingerprints[name] = fingerprint(files + log_files(location))
    for name, given in options.items():
        if isinstance(given, InMemory):
            settings[name], places[name] = given.description, _files_behind(given.content)
            fingerprints[name] = unique_fingerprint()
    for option in job.options:
        if isinstance(option.type, UserIds) and (people := options[str(option.name)]):
            digest = hashlib.sha256(repr([people, fingerprints]).encode()).hexdigest()
            settings[str(option.name)] = f"{len(people)} users ({digest[:6]})"
    settings = json.loads(json.dumps(settings, sort_keys=True))
    return RunIdentity(job.name, settings, fingerprints, __version__), places


def default_settings(job: Job) -> dict[str, Any]:
    blank = job.command().make_context(job.name, [], resilient_parsing=True)
    defaults: dict[str, Any] = json.loads(json.dumps(blank.params))
    return defaults


def _files_behind(content: object) -> list[Location]:
    """A file of each folder that a Spark DataFrame reads. One tells where the others lie."""
    if not isinstance(content, DataFrame):
        return []
    by_folder = {uri.rpartition("/")[0]: uri for uri in content.inputFiles()}
    return [Location.of(content.sparkSession, unquote(uri)) for uri in by_folder.values()]
