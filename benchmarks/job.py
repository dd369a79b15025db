"""The job `benchmark`: from its command line to its report."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from pkgutil import resolve_name

from pyspark import cloudpickle

import benchmarks
from benchmarks.measuring import Measured
from benchmarks.settings import BENCHMARKS, BenchmarkSettings
from leakgauge import cli
from leakgauge.jobs.catalog import Job
from leakgauge.outcome import Outcome, Run
from leakgauge.report.page import Page, Section
from leakgauge.runs.submission import split_arguments

_FLAGS_WITHOUT_VALUE = ("--overwrite", "--no-overwrite", "--help", "-h")


def run_benchmark(settings: BenchmarkSettings, run: Run) -> Outcome:
    # Executors have only the package, so any function of ours must travel to them whole.
    cloudpickle.register_pickle_by_value(benchmarks)
    function, about = BENCHMARKS[settings.name]
    measured: Measured = resolve_name(f"benchmarks.{function}")(settings, run)
    tables = [replace(table, printed=True) for table in measured.tables]
    page = Page(
        title=f"Benchmark{' on generated data' if settings.is_generated else ''}: {about}",
        main=Section("Results", ["Times compare only within one run."], measured.charts, tables),
    )
    return Outcome({"generated": settings.is_generated, **measured.figures}, page)


JOB = Job(BenchmarkSettings, run_benchmark)


def with_name_flag(words: Sequence[str]) -> list[str]:
    """A job takes only options, so a word that is no flag and no flag's value is --name."""
    flagged, is_value = [], False
    for word in words:
        is_flag = not is_value and word.startswith("-")
        flagged.append(word if is_flag or is_value else f"--name={word}")
        is_value = is_flag and "=" not in word and word not in _FLAGS_WITHOUT_VALUE
    return flagged


def submit() -> None:
    """The `leakgauge` command, with this job among the others."""
    spark_options, rest = split_arguments(sys.argv[1:])
    if rest[:1] == [JOB.name]:
        in_checkout = ["--deploy-mode", "client"]  # a driver elsewhere would lack this code
        sys.argv[1:] = [*in_checkout, *spark_options, JOB.name, *with_name_flag(rest[1:])]
    cli.main(JOB)


def run_in_driver() -> None:
    sys.argv[1:] = with_name_flag(sys.argv[1:])
    cli.run_job(JOB)
