"""What the benchmarks share: their result, a stopwatch, and how they call a job."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import leakgauge
from benchmarks.settings import BenchmarkSettings
from leakgauge.jobs.running import run_within
from leakgauge.outcome import Run
from leakgauge.report.page import Lines, TextTable
from leakgauge.runs.storage import Location

Answer = TypeVar("Answer")
Figures = dict[str, Any]

# The command, in local mode whatever the site's settings say.
LOCAL = ("--master", "local[*]")
COMMAND = (sys.executable, "-P", "-m", "leakgauge", *LOCAL)
GRAPH_TABLES = ("edges", "behaviors", "attributes")


@dataclass(frozen=True)
class Measured:
    """A benchmark's result: figures for the summary, and tables and charts for the report."""

    figures: Figures
    tables: Sequence[TextTable]
    charts: Sequence[Lines] = ()


def tabulate(
    title: str, heading: str, runs: Mapping[str, Figures], formats: Mapping[str, str]
) -> TextTable:
    """A row for each named run, and a column for each figure that has a format."""
    header = [heading, *(name.replace("_mb", " (MB)").replace("_", " ") for name in formats)]
    rows = [
        [
            label,
            *(format(run[name], spec) if name in run else "-" for name, spec in formats.items()),
        ]
        for label, run in runs.items()
    ]
    return TextTable(title, header, rows)


def timed(action: Callable[[], Answer]) -> tuple[Answer, float]:
    """What the action returns, and the seconds that it took."""
    started = time.perf_counter()
    answer = action()
    return answer, time.perf_counter() - started


def plain_environment() -> dict[str, str]:
    """The environment for a new command, without what spark-submit set for this run."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SPARK_", "PYSPARK_", "PYTHONPATH")) or name == "SPARK_HOME"
    }


def run_command(
    command: Sequence[object], environment: Mapping[str, str], codes: Sequence[int] = (0,)
) -> str:
    """Run a new process, which must end with one of the exit codes. Returns what it printed."""
    done = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, check=False
    )
    if done.returncode not in codes:
        raise RuntimeError(f"a timed command exited with {done.returncode}: {done.stderr[-300:]}")
    return done.stdout


def call(
    run: Run, stage: str, job: Callable[..., leakgauge.Result[Any]], **keywords: Any
) -> leakgauge.Result[Any]:
    """Call a job's function, by default with the benchmark's seed. The caller closes the result.

    It never resumes, since a ratio only means something between times of the same run.
    """
    shared = {"seed": run.settings.seed, "scratch": (run.workspace / "scratch").uri}
    with run.workspace.progress.stage(stage):
        return job(**shared | keywords)


def cost_of(summary: Figures) -> Figures:
    """A job's time and memory, as it measured them. They leave out drawing its report."""
    stages = dict(summary["timings"])
    peak = summary["peak_memory_mb"]["all_processes"]
    return {"seconds": stages.pop("total"), "stages": stages, "peak_memory_mb": peak}


def ingest_generated(run: Run, folder: Location, users: int, values: int, engine: str) -> Figures:
    """Run `generate` and `ingest` into subfolders of those names. Returns ingest's summary."""
    run_within(run, folder / "generate", "generate", preset="paper", users=users, values=values)
    tables = {name: (folder / "generate" / name).uri for name in GRAPH_TABLES}
    return run_within(run, folder / "ingest", "ingest", engine=engine, **tables)


def open_store(settings: BenchmarkSettings, run: Run) -> leakgauge.GraphStore:
    """The store of --graph, or else a generated one of the size that --scale gives."""
    if not settings.graph:
        folder = run.workspace / "graph"
        ingest_generated(run, folder, settings.network_size().users, settings.values, "auto")
    store = leakgauge.open_graph(run.workspace.spark, settings.graph or (folder / "ingest").uri)
    if not store.counts["edges"]:
        raise leakgauge.InputError("the graph has no edges to propagate along")
    return store
