"""The job `reidentify` for a graph: load it as it will be published, and look for its users."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.caveats import note
from leakgauge.engines.choice import ENGINES, choose_engine
from leakgauge.engines.engine import Engine
from leakgauge.graph.finding.audit import FoundUsers, find_enough_users
from leakgauge.graph.finding.page import GraphFindings, page
from leakgauge.graph.finding.rows import searched_columns
from leakgauge.graph.ingest import build_graph, save_graph_tables, size_of
from leakgauge.graph.network import Graph, describe_engine, withhold
from leakgauge.graph.published import possible_attributes, sort_withheld
from leakgauge.graph.rows import without_attributes
from leakgauge.graph.settings import FindingSettings
from leakgauge.graph.store import load_graph, open_graph
from leakgauge.outcome import Outcome, Run
from leakgauge.runs.storage import Location

LISTED_ATTRIBUTES = 50  # of each chunk, for the message about an unknown name
FOUND = pa.schema(
    {
        **dict.fromkeys(["user", "attack"], pa.string()),
        **dict.fromkeys(["known", "best_rows"], pa.int64()),
        "found": pa.float64(),
    }
)


def run(settings: FindingSettings, run: Run) -> Outcome:
    if settings.graph:
        store = open_graph(run.workspace.spark, settings.graph)
        if settings.directed:
            store.require_direction()
        engine = ENGINES[name := choose_engine(settings.engine, store.size)](run.workspace)
        graph = load_graph(engine, store)
    else:
        tables = save_graph_tables(run.open_tables(), run.workspace)
        engine = ENGINES[name := choose_engine(settings.engine, size_of(tables))](run.workspace)
        graph = build_graph(engine, tables, settings.like_value, settings.directed)
    findings = audit(name, engine, graph, settings, run.per_person)
    return Outcome(findings, page(findings, settings))


def audit(
    engine_name: str, engine: Engine, graph: Graph, settings: FindingSettings, out: Location | None
) -> GraphFindings:
    """Save the table `found` in `out`, and return the figures."""
    with engine.stage("withhold") as stage:
        graph = _as_published(stage, replace(graph, decimal=settings.decimal), settings.withheld)
    found = find_enough_users(
        engine, graph, graph, settings.known, settings.seed, settings.max_risk
    )
    risk, attacks = found.risk, found.attacks
    if out is not None and found.people:
        with engine.stage("save found") as stage:
            _save(stage, graph, found, out / "found")
    caveats = list(graph.caveats)
    if "friends" in attacks and "spreading" not in attacks:
        caveats.append(
            note(
                "The graph is too large to be matched from seeds in one task, so every known "
                "friend counts as matched. That may overstate the risk."
            )
        )
    strongest = max(attacks, key=lambda name: attacks[name].found.estimate, default=None)
    names = (column.name for column in searched_columns(graph))
    return GraphFindings(
        risk=risk,
        caveats=caveats,
        known=settings.known,
        strongest_attack=strongest,
        baseline=attacks[strongest].baseline if strongest else None,
        attacks=attacks,
        columns=list(dict.fromkeys(filter(None, names))),
        counts=graph.counts,
        graph=graph.links.shape.describe(),
        engine=describe_engine(engine_name, engine, graph.links.shape),
    )


def _as_published(engine: Engine, graph: Graph, withheld: Sequence[str]) -> Graph:
    """Take out what --withheld names. New ids and shuffled rows are this audit's premise."""
    named = set(possible_attributes(withheld))

    def some_attributes(rows: pa.Table) -> list[str]:
        names = sorted(rows["attribute"].unique().to_pylist())
        return [*names[:LISTED_ATTRIBUTES], *named.intersection(names)]

    present = set().union(*engine.ask(some_attributes, graph.attributes)) if named else set()
    hidden, columns = sort_withheld(withheld, present)
    if hidden:
        left = engine.map(partial(without_attributes, hidden), graph.attributes)
        graph = replace(graph, attributes=left)
    return withhold(engine, graph, [*columns, "ids", "order"], sorted(present))


def _save(engine: Engine, graph: Graph, found: FoundUsers, location: Location) -> None:
    chunking = graph.links.shape.chunking
    people = [each.take(pc.sort_indices(each["id"])) for each in found.people]

    def named(chunk: int, users: pa.Table) -> Iterator[pa.Table]:
        span = chunking.span(chunk)
        for sample in people:
            start, end = sample["id"].to_numpy().searchsorted([span.start, span.stop])
            rows = sample.slice(start, end - start)
            names = users["user"].take(rows["id"].to_numpy() - span.start)
            yield pa.table([names, *rows.columns[1:]], FOUND.names).cast(FOUND)

    engine.save(named, chunking.chunks, graph.users, schema=FOUND, location=location)
