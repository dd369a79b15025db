"""The two ways in: the `leakgauge` command, and the entry files that spark-submit runs."""

from __future__ import annotations

import gc
import inspect
import io
import logging
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import click
from pyspark.sql import SparkSession

from leakgauge.errors import InputError
from leakgauge.jobs.catalog import JOBS, Job, load_job
from leakgauge.jobs.command_line import parse
from leakgauge.jobs.gate import EXIT_CODES
from leakgauge.jobs.running import finish
from leakgauge.report.render import other_warnings, wrapped
from leakgauge.runs import installation, scratch, spark_settings, submission
from leakgauge.runs.monitoring import Progress
from leakgauge.runs.result_folder import INDEX, REPORT
from leakgauge.runs.session import start_session, to_stderr
from leakgauge.runs.spark_settings import SparkSettings
from leakgauge.runs.storage import Location
from leakgauge.settings import AuditSettings, Destination, Settings
from leakgauge.tables import reader
from leakgauge.tables.options import ReadSettings
from leakgauge.version import __version__

# spark-submit gives Python a pipe, so the command passes on the width of any terminal.
WIDTH_VARIABLE = "LEAKGAUGE_WIDTH"
WIDEST_TEXT = 100  # Longer lines are hard to read.
USAGE = """\
Usage: leakgauge [spark-submit options] JOB [job options]

Runs published privacy attacks on your own data. It runs on this machine, unless --master or your
site's Spark settings name a cluster.

Jobs:
{jobs}

Run `leakgauge JOB --help` for a job's options.
Exit codes: 0 done, 2 bad input or options, 3 the gate failed, 4 it was inconclusive, 1 other."""

# The causes that lie outside the job. After any other, the same command would stop again.
_CURABLE_CAUSES = {
    "No space left on device|DiskOutOfSpace|QuotaExceeded": "the disk is full",
    "Permission denied|AccessControlException|Mkdirs failed": "a path may not be written or read",
    "OutOfMemoryError|MemoryError": "it ran out of memory",
    "KeyboardInterrupt|ExecutorLostFailure|FetchFailed|Py4JNetworkError|ConnectionRefusedError": (
        "one of its processes was interrupted or lost"
    ),
}


def main(*more_jobs: Job) -> None:
    """Check the options and local inputs, which needs no Java, and become spark-submit.

    `more_jobs` lie outside the package, as the benchmarks do.
    """
    _outlive_closed_pipes()
    spark_options, rest = submission.split_arguments(sys.argv[1:])
    more = {job.name: job for job in more_jobs}
    name = rest[0] if rest else None
    with _bad_input_exits():
        if rest == ["--version"]:
            print(f"leakgauge {__version__}")
        elif not sys.argv[1:] or name in ("--help", "-h"):
            print(USAGE.format(jobs="\n".join(map(_job_line, [*map(load_job, JOBS), *more_jobs]))))
        elif name is not None and (name in JOBS or name in more):
            job = more.get(name) or load_job(name)
            arguments, environment = submit_command(spark_options, job, rest[1:])
            os.execve(arguments[0], arguments, environment)
        elif name == "benchmark":
            raise InputError(
                "the benchmarks are not installed; run ./submit.sh benchmark in a checkout"
            )
        else:
            problem = f"there is no job '{name}'" if name else "no job is named"
            raise InputError(
                f"{problem}; the jobs are {', '.join([*JOBS, *more])}. "
                "A job's options follow its name."
            )


def _job_line(job: Job) -> str:
    return f"  {job.name:<13}{(inspect.getdoc(job.settings) or '').splitlines()[0]}"


def submit_command(
    spark_options: Sequence[str], job: Job, arguments: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """The spark-submit command and its environment, once all is checked that can be."""
    settings, _ = parse(job, arguments)
    site = SparkSettings.read(spark_options)
    is_small = _check_local_inputs(settings, site) or job.name == "demo"
    installation.check_versions(site.variables)
    for caution in spark_settings.about_settings(site):
        print(caution, file=sys.stderr, flush=True)
    entry = installation.bundled("jobs") / f"{job.name}.py"
    command, environment = submission.command(
        spark_options, entry, arguments, is_small, settings=site
    )
    if sys.stdout is not None and sys.stdout.isatty():
        environment[WIDTH_VARIABLE] = str(min(WIDEST_TEXT, shutil.get_terminal_size().columns))
    return command, environment


def _check_local_inputs(settings: Settings, site: SparkSettings) -> bool:
    """Refuse a missing file or a wrong header. Tells whether all inputs are local and small."""
    if not site.runs_here:
        return False
    is_disk_default = submission.is_disk_default(site)
    paths = [(name, reader.local_path(text, is_disk_default)) for name, text in settings.paths()]
    if isinstance(settings, ReadSettings):
        for schema in settings.schemas:
            for path in (path for name, path in paths if path and name == schema.name):
                reader.check_headers(path, schema, settings.read_options())
    found = [path for _, path in paths if path]
    return 0 < len(found) == len(paths) and reader.is_small(found)


def run_job(job: Job | str) -> None:
    """Run a job in the driver that spark-submit started, and exit with its code."""
    _outlive_closed_pipes()
    with _bad_input_exits():
        job = load_job(job) if isinstance(job, str) else job
        settings, destination = parse(job, sys.argv[1:])
        log_file = scratch.new_folder() / "run.log"
        try:
            with _importing(job.modules):
                spark = start_session(job.name, log_file)
            progress = Progress(to_stderr, live=bool(os.environ.get(submission.TERMINAL_VARIABLE)))
            code = execute(job, settings, destination, spark, progress, log_file)
        except InputError:
            shutil.rmtree(log_file.parent)
            raise
        except (Exception, KeyboardInterrupt) as error:
            logging.getLogger("leakgauge").exception("the run stopped")
            scratch.keep(log_file.parent)
            to_stderr(f"error: the run stopped: {_explained(error)}. The log is {log_file}\n")
            sys.exit(1)
        spark.stop()
        shutil.rmtree(log_file.parent)
        gc.freeze()  # or Python spends half a second on freeing its modules
        sys.exit(code)


def execute(
    job: Job,
    settings: Settings,
    destination: Destination,
    spark: SparkSession,
    progress: Progress,
    log_file: Path | None = None,
) -> int:
    """Run a job, tell what its result holds, and return the exit code."""
    with progress.shown():
        summary = finish(job, settings, destination, spark, progress, log_file)
    for line in other_warnings(summary):
        progress.say(line)
    verdict, lines = summary.get("verdict"), summary["text"]
    if (
        isinstance(settings, AuditSettings)
        and (version := summary["leakgauge_version"]) != __version__
    ):
        stale = (
            f"This result is stale: leakgauge {version} judged it, and {__version__} may find "
            "leaks that it did not. Add --overwrite to judge it again."
        )
        progress.say(f"warning: {stale}")
        if verdict == "pass":
            verdict, lines = "inconclusive", [f"Verdict: inconclusive. {stale}"]
    out = Location.of(spark, str(destination.out))
    pages = [out / name for name in (INDEX, REPORT) if (out / name).exists()]
    shown = f"Report: {pages[0]}" if pages else f"Result: {out}"
    if width := int(os.environ.get(WIDTH_VARIABLE) or 0):
        lines = wrapped(lines, width)
    click.echo("\n".join(["", *lines, "", shown]))
    return EXIT_CODES[verdict]


class _Pipe(io.FileIO):
    """An output whose reader may leave early, as `head` does."""

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def _outlive_closed_pipes() -> None:
    """Drop the lines that nobody reads, so that the run ends with its own exit code."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__"):
            stream.flush()
            pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, text)


@contextmanager
def _importing(modules: Sequence[str]) -> Iterator[None]:
    """Load modules on another core, while this thread only waits for Java."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(usual / 20)  # or each of the many calls to Java would wait its turn
    gc.disable()  # modules leave no garbage, and looking for it takes a fifth of their time
    with ThreadPoolExecutor(1) as pool:
        pool.map(import_module, modules)
        yield
    gc.freeze()
    gc.enable()
    sys.setswitchinterval(usual)


def _explained(error: BaseException) -> str:
    try:
        text = f"{type(error).__name__}: {error}"
    except Exception:  # py4j asks the JVM for an error's text, and the JVM may be what died
        text = type(error).__name__
    for signs, meaning in _CURABLE_CAUSES.items():
        if re.search(signs, text):
            return f"{meaning}. Once that is put right, the same command resumes it"
    return " ".join(text.split())[:300].rstrip(".: ")


@contextmanager
def _bad_input_exits() -> Iterator[None]:
    try:
        yield
    except click.exceptions.Exit as done:  # --help
        sys.exit(done.exit_code)
    except (InputError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else error
        to_stderr(f"error: {message}\n")
        sys.exit(2)
