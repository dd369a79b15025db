"""`anonymize` on generated tables that are long or have many keys, and on public ones."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks.peers.suppression import fewest_suppressed_cells
from benchmarks.people import generated_people
from benchmarks.timing import BenchmarkResult, empty_workspace, timed
from leakgauge.microdata.anonymize.anonymization import anonymize
from leakgauge.microdata.anonymize.hierarchy_files import HierarchyFiles, read_hierarchies
from leakgauge.microdata.anonymize.settings import RECODINGS, AnonymizeSettings
from leakgauge.report.page import TextTable
from leakgauge.runs.monitoring import MemoryWatch
from leakgauge.runs.workspace import Record, Workspace
from leakgauge.tables.reader import open_table
from leakgauge.tables.schema import ReadOptions

FULL_ROWS = 5_000_000
K = 5
EIGHT_KEYS = {
    "postcode": 500,
    "age": 80,
    "sex": 2,
    "job": 12,
    "education": 16,
    "marriage": 6,
    "race": 5,
    "country": 40,
}
TWENTY_KEYS = {f"answer{number}": 2 + number % 7 for number in range(20)}
SURVEY_KEYS = ("urbrur", "water", "sex", "age", "relat")
ORDERED = ("postcode", "age", "education")
# Names a Python that has the peer anjana, whose pinned dependencies conflict with ours.
PEER_PYTHON = "LEAKGAUGE_ANJANA_PYTHON"


def _time_anonymize(
    path: str, files: HierarchyFiles, settings: AnonymizeSettings, workspace: Workspace
) -> Record:
    def run() -> Record:
        table = open_table(workspace.spark, path, settings.schemas[0], ReadOptions())
        found = anonymize(table, files, settings, workspace / "table", workspace)
        if not found.is_met:
            raise RuntimeError(f"the table misses its target: {found.obstacles}")
        return {
            "rows": found.rows,
            "information_loss": found.information_loss,
            "suppressed_cells": found.suppressed_cells,
            "dropped_rows": found.dropped_rows,
            "is_optimal": found.global_levels and found.global_levels.is_optimal,
        }

    with MemoryWatch(workspace.spark) as memory:
        figures, seconds = timed(run)
    workspace.root.delete()
    peak = memory.peaks_mb["all_processes"]
    return figures | {"seconds": seconds, "stages": workspace.seconds, "peak_memory_mb": peak}


def _time_both_recodings(
    name: str, path: str, files: HierarchyFiles, settings: AnonymizeSettings, outer: Workspace
) -> dict[str, Record]:
    runs = {}
    for recoding in RECODINGS:
        workspace = empty_workspace(outer, recoding)
        runs[f"{name}, {recoding}"] = _time_anonymize(
            path, files, replace(settings, recoding=recoding), workspace
        )
    return runs


def _generated(
    name: str, rows: int, keys: dict[str, int], seed: int, workspace: Workspace
) -> dict[str, Record]:
    people = generated_people(workspace.spark, rows, seed, keys | {"diagnosis": 20})
    (workspace / "people").write_table(people)
    ordered = tuple(key for key in ORDERED if key in keys)
    settings = AnonymizeSettings(keys=tuple(keys), k=K, ordered=ordered, seed=seed)
    return _time_both_recodings(
        name, (workspace / "people").uri, HierarchyFiles({}), settings, workspace
    )


def _adult(folder: Path, seed: int, workspace: Workspace) -> dict[str, Record]:
    table, hierarchies = folder / "adult.csv", folder / "hierarchies"
    keys = tuple(sorted(file.stem for file in hierarchies.glob("*.csv")))
    files = read_hierarchies(workspace.spark, f"file:{hierarchies}", keys, ReadOptions())
    settings = AnonymizeSettings(keys=keys, k=K, seed=seed)
    runs = _time_both_recodings("Adult", f"file:{table}", files, settings, workspace)

    script = Path(__file__).with_name("peers") / "anjana_script.py"
    command = [os.environ.get(PEER_PYTHON, sys.executable), "-I", script, table, hierarchies, K]
    peer = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    runs.update(json.loads(peer.stdout.splitlines()[-1]))
    return runs


def _survey(table: Path, seed: int, workspace: Workspace) -> dict[str, Record]:
    settings = AnonymizeSettings(keys=SURVEY_KEYS, k=K, seed=seed)
    runs = _time_both_recodings("survey", f"file:{table}", HierarchyFiles({}), settings, workspace)
    people = pd.read_csv(table, dtype=str, usecols=SURVEY_KEYS)
    cells, seconds = timed(lambda: fewest_suppressed_cells(people, K))
    runs["survey, HiGHS's optimum"] = {
        "rows": len(people),
        "information_loss": cells / people.size,
        "suppressed_cells": cells,
        "dropped_rows": 0,
        "seconds": seconds,
    }
    return runs


def compare(rows: int, data: Path | None, seed: int, workspace: Workspace) -> BenchmarkResult:
    _generated("", 200, EIGHT_KEYS, seed, workspace)  # so that no timed run compiles the search
    runs = _generated("generated, a tenth", rows // 10, EIGHT_KEYS, seed, workspace)
    runs |= _generated("generated, full", rows, EIGHT_KEYS, seed, workspace)
    runs |= _generated("generated, twenty keys", rows // 100, TWENTY_KEYS, seed, workspace)
    growth = {
        recoding: runs[f"generated, full, {recoding}"]["seconds"]
        / runs[f"generated, a tenth, {recoding}"]["seconds"]
        for recoding in RECODINGS
    }
    grown = " and ".join(f"{times:.1f} ({name})" for name, times in growth.items())
    title = f"Reaching k = {K}. Ten times the rows take {grown} times as long"
    if data:
        runs |= _survey(data / "household_survey/survey.csv", seed, workspace)
        runs |= _adult(data / "adult", seed, workspace)
        if not any("anjana" in name for name in runs):
            title += f". anjana was not run, since neither this Python nor ${PEER_PYTHON} has it"
    lines = [
        [
            name,
            f"{run['rows']:,}",
            f"{run['information_loss']:.4f}",
            f"{run['suppressed_cells']:,}",
            f"{run['dropped_rows']:,}",
            f"{run['seconds']:.1f}",
            str(run.get("peak_memory_mb", "-")),
        ]
        for name, run in runs.items()
    ]
    header = [
        "",
        "rows",
        "information loss",
        "suppressed cells",
        "dropped rows",
        "seconds",
        "peak MB",
    ]
    return BenchmarkResult({"results": runs, "growth": growth}, [TextTable(title, header, lines)])
