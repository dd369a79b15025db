"""The jobs on tables of people: `reidentify`, `anonymize`, and `reconstruct --crosstab`."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd
from pyspark.sql import Column
from pyspark.sql import functions as F

import leakgauge
from benchmarks.measuring import Figures, Measured, call, cost_of, tabulate, timed
from benchmarks.peers.suppression import fewest_suppressed_cells
from benchmarks.settings import BenchmarkSettings
from leakgauge.outcome import Run
from leakgauge.runs.storage import Location

REIDENTIFY_KEYS = {"postcode": 2_000, "age": 80, "sex": 2, "job": 12}  # with their values' numbers

K = 5
RECODINGS = ("local", "global")
EIGHT_KEYS = {"postcode": 500, "age": 80, "sex": 2, "job": 12}
EIGHT_KEYS |= {"education": 16, "marriage": 6, "race": 5, "country": 40}
TWENTY_KEYS = {f"answer{number}": 2 + number % 7 for number in range(20)}
ORDERED_KEYS = ("postcode", "age", "education")
SURVEY_KEYS = ("urbrur", "water", "sex", "age", "relat")
# Names a Python that has the peer anjana, whose pinned dependencies conflict with ours.
ANJANA_PYTHON = "LEAKGAUGE_ANJANA_PYTHON"

CROSSTABS = (
    ("region", "sex"),
    ("age", "sex"),
    ("region", "job"),
    ("age", "job"),
    ("region", "age"),
)
CROSSTAB_DEFENSES = ("suppress:5", "laplace:1")
CROSSTAB_TRIALS = 10  # of the random defense


def write_people(run: Run, rows: int, keys: Mapping[str, int], diagnoses: int = 20) -> Location:
    """Independent columns, each with its number of values, of which the first are the commonest.

    The keys hold integers, and the further column `diagnosis` holds text.
    """

    def skewed(name: str, values: int) -> Column:
        # A hash of the row's number, unlike Spark's rand(), does not depend on the partitioning.
        hashed = F.xxhash64(F.lit(run.settings.seed), F.lit(name), "id")
        return F.floor(values * (F.pmod(hashed, F.lit(2**30)) / 2**30) ** 2)

    people = run.workspace.spark.range(rows).select(
        *(skewed(name, values).alias(name) for name, values in keys.items()),
        F.concat(F.lit("D"), skewed("diagnosis", diagnoses)).alias("diagnosis"),
    )
    (run.workspace / "people").write_table(people)
    return run.workspace / "people"


def reidentify(settings: BenchmarkSettings, run: Run) -> Measured:
    results, rows = {}, settings.scaled(20_000_000, least=1_000)
    columns = {"keys": list(REIDENTIFY_KEYS), "sensitive": "diagnosis"}
    for name, size in {
        "reidentify, large": rows,
        "reidentify, small": max(100, rows // 200),
    }.items():
        people = write_people(run, size, REIDENTIFY_KEYS)
        with call(run, name, leakgauge.reidentify, table=people.uri, **columns) as result:
            summary = result.summary
        results[name] = {"rows": size, "classes": summary["classes"], **cost_of(summary)}
    title = "Generated people. pyCANON is not installed, so it was not run"
    if find_spec("pycanon"):
        seconds = _time_pycanon(people.read_table().toPandas(), summary)
        results["pyCANON: k, l and t only"] = {"rows": size, "seconds": seconds}
        ratio = seconds / results["reidentify, small"]["seconds"]
        title = f"Generated people. pyCANON agrees, in {ratio:.1f} times our time"
    formats = {"rows": ",", "classes": ",", "seconds": ".1f", "peak_memory_mb": ","}
    return Measured({"results": results}, [tabulate(title, "", results, formats)])


def _time_pycanon(people: pd.DataFrame, ours: Figures) -> float:
    """Time pyCANON's k-anonymity, l-diversity and t-closeness, and check that they equal ours."""
    from pycanon import anonymity

    keys, diversity = list(REIDENTIFY_KEYS), ours["sensitive"]["diagnosis"]
    (k, distinct_l, t), seconds = timed(
        lambda: (
            anonymity.k_anonymity(people, keys),
            anonymity.l_diversity(people, keys, ["diagnosis"]),
            anonymity.t_closeness(people, keys, ["diagnosis"]),
        )
    )
    has_our_counts = (k, distinct_l) == (ours["k_anonymity"], diversity["distinct_l"])
    if not has_our_counts or abs(t - diversity["t_closeness"]) > 1e-6:
        raise RuntimeError(f"pyCANON finds k = {k}, l = {distinct_l}, t = {t}, and we do not")
    return seconds


def anonymize(settings: BenchmarkSettings, run: Run) -> Measured:
    def generated(name: str, rows: int, keys: Mapping[str, int]) -> dict[str, Figures]:
        table, ordered = write_people(run, rows, keys), set(ORDERED_KEYS) & set(keys)
        return _time_recodings(
            run, name, table=table.uri, keys=list(keys), ordered=ordered, keep="diagnosis"
        )

    rows = settings.scaled(5_000_000, least=1_000)
    generated("warming up", 200, EIGHT_KEYS)  # so that no timed run compiles the search
    runs = generated("generated, a tenth", rows // 10, EIGHT_KEYS)
    runs |= generated("generated, full", rows, EIGHT_KEYS)
    runs |= generated("generated, twenty keys", rows // 100, TWENTY_KEYS)
    growth = {
        recoding: runs[f"generated, full, {recoding}"]["seconds"]
        / runs[f"generated, a tenth, {recoding}"]["seconds"]
        for recoding in RECODINGS
    }
    grown = " and ".join(f"{times:.1f} ({name})" for name, times in growth.items())
    title = f"Reaching k = {K}. Ten times the rows take {grown} times as long"
    if settings.data:
        data = Path(settings.data).resolve()
        runs |= _survey(run, data / "household_survey/survey.csv") | _adult(run, data / "adult")
        if not any("anjana" in name for name in runs):
            title += f". anjana was not run, since neither this Python nor ${ANJANA_PYTHON} has it"
    formats = {"rows": ",", "information_loss": ".4f", "suppressed_cells": ",", "dropped_rows": ","}
    formats |= {"seconds": ".1f", "peak_memory_mb": ","}
    return Measured({"results": runs, "growth": growth}, [tabulate(title, "", runs, formats)])


def _time_recodings(run: Run, name: str, **keywords: Any) -> dict[str, Figures]:
    runs = {}
    for recoding in RECODINGS:
        label = f"{name}, {recoding}"
        keywords["ledger"] = (run.workspace.within(label) / "ledger").uri  # none is published
        with call(run, label, leakgauge.anonymize, k=K, recoding=recoding, **keywords) as result:
            summary = result.summary
        if not all(summary["rules"].values()):
            raise RuntimeError(f"the table misses its target: {summary['obstacles']}")
        kept = ("rows", "information_loss", "suppressed_cells", "dropped_rows")
        runs[label] = {key: summary[key] for key in kept} | cost_of(summary)
        # Only a small table is also written as CSV, so that would distort the growth.
        runs[label]["seconds"] -= runs[label]["stages"].pop("write CSV", 0)
        runs[label]["is_optimal"] = (summary["global_levels"] or {}).get("is_optimal")
    return runs


def _adult(run: Run, folder: Path) -> dict[str, Figures]:
    table, hierarchies = folder / "adult.csv", folder / "hierarchies"
    keys = sorted(file.stem for file in hierarchies.glob("*.csv"))
    runs = _time_recodings(
        run,
        "Adult",
        table=f"file:{table}",
        keys=keys,
        hierarchies=f"file:{hierarchies}",
        drop="salary-class",
    )
    script = Path(__file__).with_name("peers") / "anjana_script.py"
    command = [os.environ.get(ANJANA_PYTHON, sys.executable), "-I", script, table, hierarchies, K]
    peer = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return runs | dict(json.loads(peer.stdout.splitlines()[-1]))


def _survey(run: Run, table: Path) -> dict[str, Figures]:
    others = [name for name in pd.read_csv(table, nrows=0) if name not in SURVEY_KEYS]
    runs = _time_recodings(run, "survey", table=f"file:{table}", keys=SURVEY_KEYS, drop=others)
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


def crosstabs(settings: BenchmarkSettings, run: Run) -> Measured:
    """First the rows grow, and then the cells. The peer is Spark, which only counts the tables."""
    rows = settings.scaled(1_000_000, least=10_000)
    _time_crosstabs(run, 1_000, regions=2)  # so that no timed run starts the Python workers
    runs = [_time_crosstabs(run, *size) for size in [(rows // 10, 12), (rows, 12), (rows, 48)]]
    for figures in runs:
        figures["times_the_first"] = figures["seconds"] / runs[0]["seconds"]
        figures["times_tabulating"] = figures["seconds"] / figures["tabulating_seconds"]
    title = f"Five tables of generated people, under {' and '.join(CROSSTAB_DEFENSES)}"
    named = dict(zip(["first", "more rows", "more cells"], runs, strict=True))
    formats = {"rows": ",", "cells": ",", "classes": ",", "seconds": ".1f"}
    formats |= {"times_the_first": ".2f", "times_tabulating": ".0f", "peak_memory_mb": ","}
    return Measured({"results": runs}, [tabulate(title, "", named, formats)])


def _time_crosstabs(run: Run, rows: int, regions: int) -> Figures:
    keys = {"region": regions, "age": 80, "sex": 2, "job": 12}
    people = write_people(run, rows, keys, diagnoses=3)
    options: dict[str, Any] = {"secret": "diagnosis", "crosstab": CROSSTABS}
    options |= {"defense": CROSSTAB_DEFENSES, "trials": CROSSTAB_TRIALS}
    stage = f"audit {rows:,} rows in {regions} regions"
    with call(run, stage, leakgauge.reconstruct, table=people.uri, **options) as result:
        summary = result.summary
    counts = [people.read_table().groupBy(*columns, "diagnosis").count() for columns in CROSSTABS]
    return {
        "rows": rows,
        "cells": sum(table["cells"] for table in summary["tables"]),
        "classes": summary["classes"],
        "certain": summary["certain"],
        "tabulating_seconds": timed(lambda: [query.collect() for query in counts])[1],
        **cost_of(summary),
    }
