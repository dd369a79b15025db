"""`reidentify --released`: how its time grows, and what it finds beside Anonymeter."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from pyspark.sql import functions as F

import leakgauge
from benchmarks.measuring import Figures, Measured, call, cost_of, tabulate
from benchmarks.microdata import REIDENTIFY_KEYS, write_people
from benchmarks.settings import BenchmarkSettings
from leakgauge.engines.choice import ENGINES
from leakgauge.errors import InputError
from leakgauge.outcome import Run
from leakgauge.statistics import Estimate

COPIED_SHARES = (0, 0.1, 0.5, 1)
ADULT_SECRET = "salary-class"
# Names a Python that has the peer, whose pinned dependencies conflict with ours.
ANONYMETER_PYTHON = "LEAKGAUGE_ANONYMETER_PYTHON"


def released(settings: BenchmarkSettings, run: Run) -> Measured:
    """The release has ages and postcodes in ranges, and a tenth of its jobs suppressed."""
    rows, runs = settings.scaled(5_000_000, least=1_000), {}
    for label, size in {"warming up": 1_000, "a tenth": rows // 10, "full": rows}.items():
        people, release = write_people(run, size, REIDENTIFY_KEYS), run.workspace / "release"
        decade = F.floor(F.col("age") / 10) * 10
        is_hidden = F.pmod(F.xxhash64(*REIDENTIFY_KEYS), F.lit(10)) == 0
        labels = {
            "age": F.format_string("[%d, %d[", decade, decade + 10),
            "postcode": F.format_string(
                "%d-%d", *(F.floor(F.col("postcode") / 10) * 10 + end for end in (0, 9))
            ),
            "job": F.when(is_hidden, "*").otherwise(F.col("job").cast("string")),
        }
        release.write_table(people.read_table().withColumns(labels))
        for engine in ENGINES:
            name = f"{label}, {engine}"
            tables = {"table": people.uri, "released": release.uri, "summary_only": True}
            columns = {"keys": list(REIDENTIFY_KEYS), "sensitive": "diagnosis"}
            with call(
                run, name, leakgauge.reidentify, engine=engine, **tables, **columns
            ) as result:
                runs[name] = {
                    "rows": size,
                    "risk": result.summary["risk"]["estimate"],
                    **cost_of(result.summary),
                }
    runs = {name: figures for name, figures in runs.items() if not name.startswith("warming up")}
    growth = {
        engine: runs[f"full, {engine}"]["seconds"] / runs[f"a tenth, {engine}"]["seconds"]
        for engine in ENGINES
    }
    grown = " and ".join(f"{times:.1f} ({name})" for name, times in growth.items())
    title = f"Generated people. Ten times the rows take {grown} times as long"
    formats = {"rows": ",", "risk": ".3f", "seconds": ".1f", "peak_memory_mb": ","}
    return Measured({"results": runs, "growth": growth}, [tabulate(title, "", runs, formats)])


def synthetic(settings: BenchmarkSettings, run: Run) -> Measured:
    """Adult is cut into thirds: the table, the control, and others who fill up each release."""
    if not settings.data:
        raise InputError("this benchmark needs --data, a folder that has adult/adult.csv")
    adult = pd.read_csv(Path(settings.data) / "adult/adult.csv", sep=";")
    adult, size = adult.sample(frac=1, random_state=settings.seed), len(adult) // 3
    table, control, others = (adult[start : start + size] for start in (0, size, 2 * size))
    frames = {"table": table, "control": control}
    for share in COPIED_SHARES:
        copied = round(share * size)
        release = pd.concat([table[:copied], others[copied:]])
        frames[f"{share:.0%} copied"] = release.sample(frac=1, random_state=settings.seed)

    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{number}.csv") for number, name in enumerate(frames)}
        for name, frame in frames.items():
            frame.to_csv(paths[name], index=False)
        names, keys = list(frames)[2:], [name for name in adult if name != ADULT_SECRET]

        def audited(stage: str, name: str) -> Figures:
            tables = {"table": "table", "control": "control", "released": name}
            tables = {option: paths[own].as_uri() for option, own in tables.items()}
            with call(
                run, stage, leakgauge.reidentify, keys=keys, sensitive=ADULT_SECRET, **tables
            ) as result:
                summary = result.summary
            risks = {"risk": summary["risk"], "singled_out": summary["risks"]["singled_out"]}
            shown = {own: str(Estimate(**risk)) for own, risk in risks.items()}
            return {**shown, "finds_leak": summary["risk"]["low"] > 0, **cost_of(summary)}

        audited("warming up", names[0])
        runs = {name: audited(name, name) for name in names}
        script = Path(__file__).with_name("peers") / "anonymeter_script.py"
        command = [
            os.environ.get(ANONYMETER_PYTHON, sys.executable),
            "-I",
            script,
            ADULT_SECRET,
            *paths.values(),
        ]
        peer = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)

    title = (
        f"Adult. Anonymeter was not run, since neither this Python nor ${ANONYMETER_PYTHON} has it"
    )
    for name, theirs in zip(names, json.loads(peer.stdout.splitlines()[-1]), strict=False):
        worst = max(theirs["risks"], key=lambda attack: theirs["risks"][attack][1::-1])
        runs[name] |= {
            "anonymeter_risk": f"{Estimate(*theirs['risks'][worst])}, {worst}",
            "anonymeter_finds_leak": theirs["risks"][worst][1] > 0,
            "anonymeter_seconds": theirs["seconds"],
            "times_anonymeter": runs[name]["seconds"] / theirs["seconds"],
        }
        title = "Adult, beside Anonymeter. A leak is found if the interval lies above 0"
    formats = dict.fromkeys(["singled_out", "risk", "anonymeter_risk"], "")
    formats |= {"seconds": ".1f", "anonymeter_seconds": ".1f", "times_anonymeter": ".2f"}
    return Measured({"results": runs}, [tabulate(title, "", runs, formats)])
