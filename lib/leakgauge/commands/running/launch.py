"""Checking a job before Java starts, and making its spark-submit command."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence

from leakgauge.commands import load_job
from leakgauge.commands.job import Job
from leakgauge.commands.options.declaring import Options
from leakgauge.commands.options.parsing import parse
from leakgauge.commands.options.tables import read_options
from leakgauge.commands.running.runner import WIDTH_VARIABLE
from leakgauge.runs.launch import cautions, installation, submission, versions
from leakgauge.runs.launch.settings import SparkSettings
from leakgauge.tables import local

WIDEST_TEXT = 100  # Longer lines are hard to read.


def submit_command(
    spark_options: Sequence[str], name: str, arguments: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    job = load_job(name)
    options = parse(job, list(arguments))
    settings = SparkSettings.read(spark_options)
    is_small = _check_local_inputs(job, options, settings) or name == "demo"
    versions.check(settings)
    for caution in cautions.about_settings(settings):
        print(caution, file=sys.stderr, flush=True)
    entry = installation.bundled("jobs") / f"{name}.py"
    command, environment = submission.command(
        spark_options, entry, arguments, is_small, settings=settings
    )
    if sys.stdout is not None and sys.stdout.isatty():
        environment[WIDTH_VARIABLE] = str(min(WIDEST_TEXT, shutil.get_terminal_size().columns))
    return command, environment


def _check_local_inputs(job: Job, options: Options, settings: SparkSettings) -> bool:
    """Refuse a missing file or a wrong header. Tells whether all inputs are local and small."""
    if not settings.runs_here:
        return False
    is_disk_default, schemas = submission.is_disk_default(settings), job.tables(options)
    paths = {
        name: local.local_path(text, is_disk_default) for name, text in job.inputs(options).items()
    }
    for schema in schemas:
        if path := paths.get(schema.name):
            local.check_headers(path, schema, read_options(options, schemas))
    found = [path for path in paths.values() if path]
    return 0 < len(found) == len(paths) and local.is_small(found)
