"""The ingest job."""

from __future__ import annotations

from collections.abc import Mapping

import click

from leakgauge.commands.job import Job, Outcome, Run
from leakgauge.commands.options.declaring import Options, option, switch
from leakgauge.commands.options.kinds import Number
from leakgauge.commands.options.tables import EDGES_HEADER, READ_OPTIONS, read_options, table_option
from leakgauge.commands.running.inputs import open_tables
from leakgauge.engines.choice import ENGINES
from leakgauge.errors import require
from leakgauge.graph.ingest import LIKE_VALUE, GraphTables
from leakgauge.graph.store import build_store
from leakgauge.sentences import counted
from leakgauge.tables.schema import ATTRIBUTES, BEHAVIORS, EDGES, PROFILES
from leakgauge.tables.table import Table

SCHEMAS = (EDGES, BEHAVIORS, ATTRIBUTES, PROFILES)

SOURCE_OPTIONS: tuple[click.Option, ...] = (
    table_option(EDGES, "Friendships, undirected unless --directed."),
    table_option(BEHAVIORS, "Likes, ratings or counts."),
    table_option(ATTRIBUTES, "What users have disclosed, with a row for each value."),
    table_option(PROFILES, "The same with a row for each user; beside --attributes or instead."),
    switch("directed", "In the edges, src follows dst. A store remembers it."),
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
            "give --attributes, --profiles or both": bool(
                options["attributes"] or options["profiles"]
            ),
            "--directed needs --edges": bool(options["edges"] or not options["directed"]),
        }
    )


def sources_of(tables: Mapping[str, Table], options: Options) -> GraphTables:
    return GraphTables(
        tables.get("edges"),
        tables.get("behaviors"),
        tables.get("attributes"),
        options["like_value"],
        tables.get("profiles"),
        options["directed"],
    )


def _check(options: Options) -> None:
    check_sources(options)
    read_options(options, SCHEMAS)


def _run(run: Run) -> Outcome:
    sources, workspace = sources_of(open_tables(run, SCHEMAS), run.options), run.workspace
    tables, wanted = sources.save(workspace), run.options["engine"]
    store, engine = build_store(
        tables, sources.like_value, wanted, run.result, workspace, sources.directed
    )
    shape, counts = store.shape, store.counts
    lines = [
        f"The store holds {counted(shape.users, 'user')}, {counted(shape.edges, 'edge')}, and "
        f"{counted(shape.behaviors, 'behavior')} on {counted(shape.items, 'item')}.",
        f"Repeated rows that were merged: edges {counts['repeated_edges']:,}, behaviors "
        f"{counts['repeated_behaviors']:,}, attributes {counts['repeated_attributes']:,}.",
        f"Rows that were dropped: edges from a user to themselves {counts['self_loops']:,}, empty "
        f"attribute values {counts['empty_attribute_values']:,}.",
    ]
    if store.directed:
        mutual = f"{counts['mutual_edges']:,} of the edges go both ways"
        lines.insert(1, f"Directed: {counts['follows']:,} follows; {mutual}.")
    figures = {"counts": counts, "graph": shape.describe(), "engine": engine}
    return Outcome(figures, lines, list(store.warnings))


JOB = Job(
    name="ingest",
    help="Turn edges, behaviors and attributes into a graph store.",
    example="--edges friends.csv --behaviors likes.csv --profiles profiles.csv --out store",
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
