"""The benchmark job."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from leakgauge.attributes.settings import MAX_VALUES, InferSettings
from leakgauge.benchmarks import scaling, small
from leakgauge.benchmarks.timing import BenchmarkResult
from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options.declaring import Options, option
from leakgauge.commands.options.kinds import InputPath, Names, Number, Numbers
from leakgauge.commands.running.runner import run_within
from leakgauge.errors import InputError, require
from leakgauge.graph.generator import PRESETS, NetworkSize, write_network
from leakgauge.graph.ingest import LIKE_VALUE
from leakgauge.graph.store import GraphStore, build_store, open_graph
from leakgauge.report.page import Page, Section
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.reader import open_table
from leakgauge.tables.schema import TARGETS, ReadOptions
from leakgauge.tables.table import Table

PEER_NAMES = ("scipy", "pregel-per-value", "pregel-columns")
ON_A_GRAPH = ("propagation", "targets", "accuracy", "engines", "shuffled")
FULL_RECONSTRUCTED_ROWS = 2_000


def _size(options: Options) -> NetworkSize:
    paper = PRESETS["paper"]
    return paper.resized(users=round(paper.users * options["scale"]), values=options["values"])


def _check(options: Options) -> None:
    name = options["name"]
    require(
        {
            f"--peers takes some of {', '.join(PEER_NAMES)}": set(options["peers"])
            <= set(PEER_NAMES),
            f"only {', '.join(ON_A_GRAPH)} take --graph": not options["graph"]
            or name in ON_A_GRAPH,
            "only accuracy and engines take --targets": not options["targets"]
            or name in ("accuracy", "engines"),
            "--scored needs a number": bool(options["scored"]),
            f"--cases takes some of {', '.join(small.CASES)}": set(options["cases"])
            <= set(small.CASES),
            "this benchmark takes a --scale of at most 2": name in (*ON_A_GRAPH, "scaling")
            or options["scale"] <= 2,
        }
    )
    if not options["graph"] and name in (*ON_A_GRAPH, "scaling"):
        _size(options)


def _store(run: Run) -> GraphStore:
    options, workspace = run.options, run.workspace
    if options["graph"]:
        store = open_graph(workspace.spark, options["graph"])
    else:
        tables = write_network(_size(options), options["seed"], workspace / "network", workspace)
        store, _ = build_store(tables, LIKE_VALUE, "auto", workspace / "store", workspace)
    if not store.shape.edges:
        raise InputError("the graph has no edges to propagate along")
    return store


def _settings(options: Options) -> InferSettings:
    return InferSettings(
        attribute=options["attribute"], top_values=options["values"], seed=options["seed"]
    )


def _propagation(run: Run) -> BenchmarkResult:
    from leakgauge.benchmarks.propagation import compare_steps

    values, steps, peers, seed = (
        run.options[name] for name in ("values", "steps", "peers", "seed")
    )
    return compare_steps(_store(run), values, steps, peers, seed, run.workspace)


def _targets(run: Run) -> BenchmarkResult:
    from leakgauge.benchmarks import targets

    return targets.compare(_store(run), _settings(run.options), run.workspace)


def _scored(run: Run) -> tuple[GraphStore, Table | None, InferSettings, Workspace]:
    path, spark = run.options["targets"], run.workspace.spark
    targets = open_table(spark, path, TARGETS, ReadOptions()) if path else None
    return _store(run), targets, _settings(run.options), run.workspace


def _accuracy(run: Run) -> BenchmarkResult:
    from leakgauge.benchmarks import accuracy

    return accuracy.compare(*_scored(run))


def _engines(run: Run) -> BenchmarkResult:
    from leakgauge.benchmarks import agreement

    return agreement.compare(*_scored(run))


def _shuffled(run: Run) -> BenchmarkResult:
    from leakgauge.benchmarks.shuffled import count_verdicts

    sizes, seeds = run.options["scored"], run.options["seeds"]
    return count_verdicts(_store(run), _settings(run.options), sizes, seeds, run.workspace)


def _small(run: Run) -> BenchmarkResult:
    options = run.options
    data = Path(options["data"]).resolve() if options["data"] else None
    return small.compare(options["cases"], data, options["seed"], run.workspace)


def _recover(run: Run) -> BenchmarkResult:
    from leakgauge.benchmarks import decoding

    users = max(1_000, round(decoding.FULL_USERS * run.options["scale"]))
    return decoding.recovery(users, run.options["seed"], run.workspace)


def _reidentify(run: Run) -> BenchmarkResult:
    from leakgauge.benchmarks import reidentify

    rows = max(1_000, round(reidentify.FULL_ROWS * run.options["scale"]))
    return reidentify.compare(rows, run.options["seed"], run.workspace)


def _anonymize(run: Run) -> BenchmarkResult:
    from leakgauge.benchmarks import anonymize

    options = run.options
    rows = max(1_000, round(anonymize.FULL_ROWS * options["scale"]))
    data = Path(options["data"]).resolve() if options["data"] else None
    return anonymize.compare(rows, data, options["seed"], run.workspace)


def _reconstruct(run: Run) -> BenchmarkResult:
    from leakgauge.benchmarks import decoding

    rows = max(10, round(FULL_RECONSTRUCTED_ROWS * run.options["scale"]))
    return decoding.box_beside_highs(rows, run.options["seed"])


def _crosstabs(run: Run) -> BenchmarkResult:
    from leakgauge.benchmarks import crosstabs

    rows = max(10_000, round(crosstabs.FULL_ROWS * run.options["scale"]))
    return crosstabs.compare(rows, run.options["seed"], run.workspace)


def _scaling(run: Run) -> BenchmarkResult:
    users, values = _size(run.options).users, run.options["values"]
    return scaling.compare(partial(run_within, run), users, values, run.workspace)


BENCHMARKS = {
    "small": (_small, "whole commands on small data, beside starting Spark and counting"),
    "engines": (_engines, "the task engine's guesses beside the tiled one's"),
    "propagation": (_propagation, "one step beside SciPy and GraphFrames' Pregel"),
    "scaling": (_scaling, "every stage of ingest and infer, at two sizes, beside a script"),
    "targets": (_targets, "VIAL's walk for each target beside basic and attriinfer"),
    "accuracy": (_accuracy, "stacked beside Correct and Smooth, and boosted trees"),
    "shuffled": (_shuffled, "the gate's verdicts on a graph whose values are shuffled"),
    "recover": (_recover, "bounds beside HiGHS, and sweeps on Spark at two sizes"),
    "reidentify": (_reidentify, "a large table, and a small one beside pyCANON"),
    "anonymize": (_anonymize, "growth and many keys; Adult beside anjana, a survey beside HiGHS"),
    "reconstruct": (_reconstruct, "box beside HiGHS"),
    "crosstabs": (_crosstabs, "five tables, as the rows and then the cells grow"),
}


def _run(run: Run) -> Outcome:
    measure, about = BENCHMARKS[run.options["name"]]
    found, is_generated = measure(run), not run.options["graph"]
    is_generated &= not (measure in (_small, _anonymize) and run.options["data"])
    tables = [replace(table, printed=True) for table in found.tables]
    page = Page(
        title=f"Benchmark{' on generated data' if is_generated else ''}: {about}",
        main=Section("Results", ["Times compare only within one run."], found.charts, tables),
    )
    return Outcome({"generated": is_generated, **found.figures}, page=page)


JOB = Job(
    name="benchmark",
    help="Measure leakgauge beside its peers.\n\n\b\n"
    + "\n".join(f"{name:<13}{about}" for name, (_, about) in BENCHMARKS.items()),
    example="propagation --scale 0.1 --out timings",
    options=(
        click.Argument(
            ["name"], type=click.Choice(list(BENCHMARKS)), default="propagation", metavar="[NAME]"
        ),
        option(
            "--scale",
            "The generated data's size. 1 is the paper's graph, 10 million users for recover, 20 "
            "million rows for reidentify, 5 million for anonymize, 2,000 for reconstruct, and a "
            "million for crosstabs.",
            type=Number(0, min_open=True),
            default=0.1,
        ),
        option("--graph", "A graph store to use in its place.", type=InputPath()),
        option("--attribute", "The attribute to infer.", default="city", metavar="NAME"),
        option("--targets", "For accuracy and engines, the users to score on.", type=InputPath()),
        option("--values", "Values to propagate.", type=click.IntRange(2, MAX_VALUES), default=50),
        option(
            "--scored",
            "For shuffled, the numbers of users to score.",
            type=Numbers(click.IntRange(1)),
            default="100,500,2000",
        ),
        option("--seeds", "For shuffled, the shuffles.", type=click.IntRange(1), default=20),
        option("--steps", "Steps to time.", type=click.IntRange(1), default=5),
        option("--cases", "What small times.", type=Names(), default=",".join(small.CASES)),
        option(
            "--data",
            "For small and anonymize, a local folder of the public data sets.",
            metavar="DIR",
        ),
        option("--peers", "propagation's peers.", type=Names(), default=",".join(PEER_NAMES)),
    ),
    check=_check,
    run=_run,
)
