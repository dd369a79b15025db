"""Whole commands on small data, each beside a script that only starts Spark and counts the rows.

Every command is a new process in local mode. The counting script reads the same files, and gets the
same Spark properties and Java options as the job. It is timed with our archive of Java classes, and
also without it, as Spark itself would start.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import median

import pandas as pd

import leakgauge
from benchmarks.measuring import (
    COMMAND,
    GRAPH_TABLES,
    LOCAL,
    Figures,
    Measured,
    plain_environment,
    run_command,
    timed,
)
from benchmarks.settings import BenchmarkSettings
from leakgauge.engines.choice import MAX_TASK_ROWS
from leakgauge.graph.settings import DEMO_SIZE, NetworkSize
from leakgauge.outcome import Run
from leakgauge.report.page import TextTable
from leakgauge.runs import class_archive, ledger, submission
from leakgauge.tables.reader import is_small

MEDIUM = NetworkSize(users=200_000, edges=2_000_000, behaviors=1_200_000, values=10)
# The size at which --engine auto changes engines. A generated graph has about 11.4 rows a user.
LARGEST_FOR_ONE_TASK = NetworkSize().resized(users=int(MAX_TASK_ROWS / 11.4))
CENSUS_KEYS = "puma,sex,age,educ,married,divorced,latino,black,asian,children,employed"
CENSUS_KEYS += ",militaryservice,disability,englishability"
CENSUS_TABLES = ("puma,sex", "sex,age", "puma,educ", "age,educ", "puma,latino,asian")
REPEATS = 5  # of the quick cases
# The stages in which `infer` looks at all that the files show beside links and attributes.
COLUMN_STAGES = ("check ids and columns", "draw sample", "screen columns", "attack order")


@dataclass(frozen=True)
class TimedCommand:
    about: str
    words: str  # the job's name and its options, except those that name files
    data: NetworkSize | Mapping[str, str]  # a graph to generate, or a public file for each option
    repeats: int = 1
    exit_codes: Sequence[int] = (0,)


_BLOGCATALOG = {
    "edges": "blogcatalog/edges.csv",
    "behaviors": "blogcatalog/behaviors.csv.gz",
    "attributes": "blogcatalog/attributes.csv",
}

CASES = {
    "infer": TimedCommand("infer, BlogCatalog", "infer --attribute=group", _BLOGCATALOG, REPEATS),
    "demo": TimedCommand("demo", "demo", DEMO_SIZE, REPEATS),
    "reidentify": TimedCommand(
        "reidentify, census file",
        f"reidentify --keys={CENSUS_KEYS} --sensitive=income --sampling-fraction=0.05",
        {"table": "pums/FultonPUMS5full.csv"},
        REPEATS,
    ),
    "crosstabs": TimedCommand(
        "five tables, census file",
        "reconstruct --secret=uscitizen --defense=suppress:5 --defense=laplace:1 "
        + " ".join(f"--crosstab={columns}" for columns in CENSUS_TABLES),
        {"table": "pums/FultonPUMS5full.csv"},
        REPEATS,
    ),
    "suppress": TimedCommand(
        "five tables written with small counts hidden",
        "reconstruct --secret=uscitizen --defense=suppress:5 --write-release --max-risk=1 "
        "--max-certain=25766 " + " ".join(f"--crosstab={columns}" for columns in CENSUS_TABLES),
        {"table": "pums/FultonPUMS5full.csv"},
        REPEATS,
    ),
    "refusal": TimedCommand(
        "a wrong header",
        "infer --attribute=city --columns=behaviors.item=film",
        DEMO_SIZE,
        REPEATS,
        (2,),
    ),
    "medium": TimedCommand("infer, 200,000 generated users", "infer --attribute=city", MEDIUM),
    "defend": TimedCommand("defend, BlogCatalog", "defend --attribute=group", _BLOGCATALOG),
    "search": TimedCommand(
        "the search of defend, Twitch",
        "defend --attribute=mature --max-risk=0.2",
        {
            "edges": "twitch_en/edges.csv",
            "behaviors": "twitch_en/behaviors.csv.gz",
            "profiles": "twitch_en/profiles.csv",
        },
        3,
    ),
    **{
        f"switch-{engine}": TimedCommand(
            f"infer at the switch, {engine}",
            f"infer --attribute=city --engine={engine}",
            LARGEST_FOR_ONE_TASK,
        )
        for engine in ("task", "tiled")
    },
}


def _generated(size: NetworkSize, folder: Path, run: Run) -> dict[str, Path]:
    """A generated graph as CSV files, which the cases of one size share."""
    paths = {name: folder / f"{name}.csv" for name in GRAPH_TABLES}
    if not folder.exists():
        folder.mkdir()
        network = leakgauge.generate(run.workspace.spark, **asdict(size), seed=run.settings.seed)
        for path, table in zip(paths.values(), network, strict=True):
            rows: pd.DataFrame = table.toPandas()
            rows.to_csv(path, index=False)
    return paths


def _time(case: TimedCommand, files: Mapping[str, Path], scratch: Path) -> Figures:
    clean = plain_environment() | {ledger.VARIABLE: str(scratch / "ledger")}
    paths = list(map(str, files.values()))
    script = Path(__file__).with_name("peers") / "counting.py"
    counting = submission.command(LOCAL, script, paths, is_small(list(files.values())), clean)
    options = [] if case.words == "demo" else [f"--{name}={path}" for name, path in files.items()]
    job = [*COMMAND, *case.words.split(), *options, "--out"]
    seconds: dict[str, list[float]] = {"seconds": [], "counting_seconds": [], "plain_seconds": []}
    java = counting[1]["SPARK_SUBMIT_OPTS"].replace(" ".join(class_archive.java_options()), "")
    plain = counting[0], counting[1] | {"SPARK_SUBMIT_OPTS": java}
    for repeat in range(case.repeats):
        seconds["counting_seconds"].append(timed(partial(run_command, *counting))[1])
        seconds["plain_seconds"].append(timed(partial(run_command, *plain))[1])
        out = scratch / str(repeat)
        seconds["seconds"].append(
            timed(partial(run_command, [*job, out], clean, case.exit_codes))[1]
        )
    summary = json.loads((out / "summary.json").read_text()) if out.exists() else {}
    stages = summary.get("timings", {})
    on_columns = sum(time for name, time in stages.items() if name.endswith(COLUMN_STAGES))
    return {
        **seconds,
        "share_on_columns": on_columns / seconds["seconds"][-1],
        "ratio": median(seconds["seconds"]) / median(seconds["counting_seconds"]),
        "plain_ratio": median(seconds["seconds"]) / median(seconds["plain_seconds"]),
        **{name: summary.get(name) for name in ("engine", "timings", "peak_memory_mb", "risk")},
    }


def small(settings: BenchmarkSettings, run: Run) -> Measured:
    results, workspace = {}, run.workspace
    with tempfile.TemporaryDirectory() as scratch:
        for name in settings.cases:
            case = CASES[name]
            if isinstance(case.data, NetworkSize):
                files = _generated(case.data, Path(scratch) / str(case.data.users), run)
            elif settings.data is None:
                workspace.progress.say(f"{name} is left out, as --data names no public data")
                continue
            else:
                data = Path(settings.data).resolve()
                files = {option: data / path for option, path in case.data.items()}
            timing = partial(_time, case, files, Path(scratch) / name)
            results[name] = workspace.stage(f"time {name}", timing)
    rows = [
        [
            CASES[name].about,
            *(f"{median(found[key]):.1f}" for key in ("seconds", "counting_seconds")),
            *(f"{found[key]:.2f}" for key in ("ratio", "plain_ratio")),
            f"{found['share_on_columns']:.1%}",
        ]
        for name, found in results.items()
    ]
    header = ["command", "seconds", "starting and counting", "ratio"]
    header += ["to a start without the archive", "screening columns"]
    return Measured({"results": results}, [TextTable("From the files to the report", header, rows)])
