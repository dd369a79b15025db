"""The ingest job."""

from __future__ import annotations

from collections.abc import Mapping

import click

from leakgauge.commands.job import Job, Number, Options, Outcome, Run, option
from leakgauge.commands.tables import (
    EDGES_HEADER,
    READ_OPTIONS,
    open_given,
    read_options,
    table_option,
)
from leakgauge.engines.choice import ENGINES
from leakgauge.errors import require
from leakgauge.graph.ingest import LIKE_VALUE, Sources
from leakgauge.graph.store import build_store
from leakgauge.tables.reader import Table
from leakgauge.tables.schema import ATTRIBUTES, BEHAVIORS, EDGES

SCHEMAS = (EDGES, BEHAVIORS, ATTRIBUTES)

SOURCE_OPTIONS: tuple[click.Option, ...] = (
    table_option(EDGES, "Friendships, undirected."),
    table_option(BEHAVIORS, "Likes, ratings or counts."),
    table_option(ATTRIBUTES, "What users have disclosed."),
    option(
        "--like-value", "The value of a behavior that has none.", type=Number(), default=LIKE_VALUE
    ),
    *READ_OPTIONS,
    EDGES_HEADER,
)


def check_sources(options: Options) -> None:
    require(
        {
            "give --edges, --behaviors or both": bool(options["edges"] or options["behaviors"]),
            "give --attributes": bool(options["attributes"]),
        }
    )


def sources_of(tables: Mapping[str, Table], options: Options) -> Sources:
    return Sources(
        tables.get("edges"), tables.get("behaviors"), tables["attributes"], options["like_value"]
    )


def _check(options: Options) -> None:
    check_sources(options)
    read_options(options, SCHEMAS)


def _run(run: Run) -> Outcome:
    sources, workspace = sources_of(open_given(run, SCHEMAS), run.options), run.workspace
    store, engine = build_store(
        sources.save(workspace), sources.like_value, run.options["engine"], run.result, workspace
    )
    shape, counts = store.shape, store.counts
    lines = [
        f"{shape.users:,} users, {shape.edges:,} edges, and {shape.behaviors:,} behaviors on "
        f"{shape.items:,} items.",
        f"Merged repeats: {counts['repeated_edges']:,} edges, {counts['repeated_behaviors']:,} "
        f"behaviors, {counts['repeated_attributes']:,} attributes.",
        f"Dropped: {counts['self_loops']:,} self-loops, {counts['empty_attribute_values']:,} "
        "empty attribute values.",
    ]
    figures = {"counts": counts, "graph": shape.describe(), "engine": engine}
    return Outcome(figures, lines, list(store.warnings))


JOB = Job(
    name="ingest",
    help="Turn edges, behaviors and attributes (CSV, TSV or Parquet) into a graph store.",
    example="--edges friends.csv --behaviors likes.csv --attributes profiles.csv --out store",
    options=(
        *SOURCE_OPTIONS,
        option(
            "--engine",
            "Run in one task, or tiled on Spark; auto goes by size. The store is the same.",
            type=click.Choice(["auto", *ENGINES]),
            default="auto",
        ),
    ),
    check=_check,
    run=_run,
    tables=lambda _: SCHEMAS,
)
