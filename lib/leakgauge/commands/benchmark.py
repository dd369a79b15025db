"""The benchmark job."""

from __future__ import annotations

from typing import Any

import click

from leakgauge.attributes.settings import MAX_VALUES
from leakgauge.benchmarks.propagation import PEERS, compare_steps
from leakgauge.commands import load_job
from leakgauge.commands.job import InputPath, Job, Names, Number, Options, Outcome, Run, option
from leakgauge.commands.runner import finish, parse
from leakgauge.errors import InputError, require
from leakgauge.graph.generator import PRESETS, NetworkSize, write_network
from leakgauge.graph.ingest import build_store, parquet_sources
from leakgauge.graph.store import open_graph
from leakgauge.report.page import TextTable


def _size(options: Options) -> NetworkSize:
    paper = PRESETS["paper"]
    return paper.resized(users=round(paper.users * options["scale"]), values=options["values"])


def _check(options: Options) -> None:
    require(
        {
            f"--peers takes some of {', '.join(PEERS)}": set(options["peers"]) <= set(PEERS),
            "only the propagation benchmark takes --graph": not options["graph"]
            or options["name"] == "propagation",
        }
    )
    if not options["graph"]:
        _size(options)


def _propagation(run: Run) -> Outcome:
    options, workspace = run.options, run.workspace
    if options["graph"]:
        store = open_graph(workspace.spark, options["graph"])
    else:
        write_network(_size(options), options["seed"], workspace / "network", workspace)
        store = build_store(parquet_sources(workspace / "network"), workspace / "store", workspace)
    if not store.shape.edges:
        raise InputError("the graph has no edges to propagate along")
    results = compare_steps(
        store, options["values"], options["steps"], options["peers"], options["seed"], workspace
    )
    origin = "" if options["graph"] else " (generated)"
    table = TextTable(
        f"One step of {options['values']} values on {store.shape.users:,} users and "
        f"{store.shape.edges:,} edges{origin}. The results agree.",
        ["contender", "seconds", "times tiled", "peak MB", "measured as"],
        [
            [
                name,
                f"{result['step_seconds']:.2f}",
                f"{result['ratio_to_tiled']:.2f}",
                str(result["peak_memory_mb"]),
                result["basis"],
            ]
            for name, result in results.items()
        ],
    )
    return Outcome(
        {"graph": store.shape.describe(), "results": results}, [table.title, *table.as_text()]
    )


def _time_jobs(run: Run, users: int, values: int) -> dict[str, Any]:
    """Run generate, ingest and infer as a user would, and gather what their summaries measured."""
    folder, workspace = run.workspace / str(users), run.workspace

    def job(name: str, *arguments: object) -> dict[str, Any]:
        words = [*arguments, "--seed", run.options["seed"], "--out", folder / name]
        options = parse(load_job(name), list(map(str, words)))
        return finish(load_job(name), options, workspace.spark, workspace.progress)

    job("generate", "--preset", "paper", "--users", users, "--values", values)
    tables = ("edges", "behaviors", "attributes")
    ingested = job("ingest", *(f"--{table}={folder / 'generate' / table}" for table in tables))
    inferred = job(
        "infer", "--graph", folder / "ingest", "--attribute=city", "--methods=attriinfer"
    )
    total = ingested["timings"]["total"] + inferred["timings"]["total"]
    stages = {**ingested["timings"], **inferred["timings"]}
    del stages["total"]
    return {
        **{key: inferred[key] for key in ("graph", "counts", "propagation", "priors", "risk")},
        "seconds": {**stages, "ingest and infer": round(total, 3)},
        "peak_memory_mb": {
            key: max(peak, inferred["peak_memory_mb"][key])
            for key, peak in ingested["peak_memory_mb"].items()
        },
    }


def _scaling(run: Run) -> Outcome:
    users = _size(run.options).users
    _time_jobs(run, users // 20, values=2)  # so that neither size pays for warming the JVM
    full, tenth = (_time_jobs(run, size, run.options["values"]) for size in (users, users // 10))
    results = {"full": full, "tenth": tenth}
    growth = {
        name: full["seconds"][name] / seconds
        for name, seconds in tenth["seconds"].items()
        if name in full["seconds"]
    }
    rows = [
        [name, f"{tenth['seconds'][name]:.1f}", f"{full['seconds'][name]:.1f}", f"{ratio:.1f}"]
        for name, ratio in growth.items()
    ]
    header = ["seconds", *(f"{size['graph']['users']:,} users" for size in (tenth, full)), "growth"]
    table = TextTable("ingest and infer --methods attriinfer, on generated networks.", header, rows)
    memory = f"Peak memory at the full size: {full['peak_memory_mb']['all_processes']:,} MB."
    return Outcome({"results": results, "growth": growth}, [table.title, *table.as_text(), memory])


BENCHMARKS = {"propagation": _propagation, "scaling": _scaling}

JOB = Job(
    name="benchmark",
    help="Time one propagation step beside its peers (propagation), or every stage of ingest and "
    "infer at two sizes (scaling).",
    example="propagation --scale 0.1 --out timings",
    options=(
        click.Argument(["name"], type=click.Choice(list(BENCHMARKS)), default="propagation"),
        option(
            "--scale",
            "The generated network's size, as a share of the paper's.",
            type=Number(0, min_open=True),
            default=0.1,
        ),
        option("--graph", "A graph store to use in its place.", type=InputPath()),
        option("--values", "Values to propagate.", type=click.IntRange(2, MAX_VALUES), default=50),
        option("--steps", "Steps to time.", type=click.IntRange(1), default=5),
        option("--peers", "The peers to run.", type=Names(), default=",".join(PEERS)),
    ),
    check=_check,
    run=lambda run: BENCHMARKS[run.options["name"]](run),
)
