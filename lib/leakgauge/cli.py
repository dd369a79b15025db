"""The two ways in: the `leakgauge` command, and the entry files that spark-submit runs."""

from __future__ import annotations

import gc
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
from typing import Any

import click

from leakgauge import __version__
from leakgauge.commands import JOBS, load_job
from leakgauge.commands.options.parsing import parse
from leakgauge.commands.running.launch import submit_command
from leakgauge.commands.running.runner import execute
from leakgauge.errors import InputError
from leakgauge.runs import scratch
from leakgauge.runs.launch import submission
from leakgauge.runs.progress import Progress
from leakgauge.runs.session import start_session, to_stderr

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


def main() -> None:
    """Check the options and local inputs, which needs no Java, and become spark-submit."""
    _outlive_closed_pipes()
    spark_options, rest = submission.split_arguments(sys.argv[1:])
    with _bad_input_exits():
        if rest == ["--version"]:
            print(f"leakgauge {__version__}")
        elif not sys.argv[1:] or (rest and rest[0] in ("--help", "-h")):
            print(
                USAGE.format(jobs="\n".join(f"  {name:<13}{text}" for name, text in JOBS.items()))
            )
        elif not rest or rest[0] not in JOBS:
            problem = f"there is no job '{rest[0]}'" if rest else "no job is named"
            raise InputError(
                f"{problem}; the jobs are {', '.join(JOBS)}. A job's options follow its name."
            )
        else:
            arguments, environment = submit_command(spark_options, rest[0], rest[1:])
            os.execve(arguments[0], arguments, environment)


def run_job(name: str) -> None:
    """Run a job in the driver that spark-submit started, and exit with its code."""
    _outlive_closed_pipes()
    with _bad_input_exits():
        job = load_job(name)
        options = parse(job, sys.argv[1:])
        log_file = scratch.new_folder() / "run.log"
        try:
            with _importing(job.slow_imports):
                spark = start_session(name, log_file)
            progress = Progress(to_stderr, live=bool(os.environ.get(submission.TERMINAL_VARIABLE)))
            code = execute(job, options, spark, progress, log_file)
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
