"""`reconstruct --crosstab` on generated tables, as first the rows and then the cells grow."""

from __future__ import annotations

from functools import partial

from pyspark.sql import functions as F

from benchmarks.people import generated_people
from benchmarks.timing import BenchmarkResult, empty_workspace, timed
from leakgauge.microdata.crosstabs.audit import audit_crosstabs
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.report.page import TextTable
from leakgauge.runs.monitoring import MemoryWatch
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.tables.reader import open_frame

FULL_ROWS = 1_000_000
REGIONS = 12  # and then four times as many
SETTINGS = ReconstructSettings(
    secret="diagnosis",
    crosstab=(
        ("region", "sex"),
        ("age", "sex"),
        ("region", "job"),
        ("age", "job"),
        ("region", "age"),
    ),
    defense=("suppress:5", "laplace:1"),
)


def _time_audit(rows: int, regions: int, seed: int, outer: Workspace) -> Record:
    workspace = empty_workspace(outer, f"{rows}-{regions}")
    values = {"region": regions, "age": 80, "sex": 2, "job": 12, "diagnosis": 3}
    (workspace / "people").write_table(generated_people(workspace.spark, rows, seed, values))
    people = (workspace / "people").read_table()
    table, out = open_frame(people, SETTINGS.schemas[0]), workspace / "out"
    with MemoryWatch(workspace.spark) as memory:
        found, seconds = timed(
            partial(audit_crosstabs, table, None, SETTINGS, out, out / "estimates", workspace)
        )
    counts = [
        people.groupBy(*columns, "diagnosis").agg(F.count("*")) for columns in SETTINGS.crosstab
    ]
    return {
        "rows": rows,
        "cells": sum(crosstab.cells for crosstab in found.tables),
        "classes": found.classes,
        "certain": found.certain,
        "seconds": seconds,
        "tabulating_seconds": timed(lambda: [query.collect() for query in counts])[1],
        "stages": workspace.seconds,
        "peak_memory_mb": memory.peaks_mb["all_processes"],
    }


def compare(rows: int, seed: int, workspace: Workspace) -> BenchmarkResult:
    _time_audit(1_000, 2, seed, workspace)  # so that no timed run starts the Python workers
    sizes = [(rows // 10, REGIONS), (rows, REGIONS), (rows, 4 * REGIONS)]
    runs = [_time_audit(*size, seed, workspace) for size in sizes]
    lines = [
        [
            *(f"{run[name]:,}" for name in ("rows", "cells", "classes")),
            f"{run['seconds']:.1f}",
            f"{run['seconds'] / runs[0]['seconds']:.2f}",
            f"{run['seconds'] / run['tabulating_seconds']:.0f}",
            str(run["peak_memory_mb"]),
        ]
        for run in runs
    ]
    header = [
        "rows",
        "cells",
        "classes",
        "seconds",
        "times the first",
        "times tabulating",
        "peak MB",
    ]
    title = f"Five tables of generated people, under {' and '.join(SETTINGS.defense)}"
    return BenchmarkResult({"results": runs}, [TextTable(title, header, lines)])
