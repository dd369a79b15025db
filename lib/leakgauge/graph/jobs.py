"""The jobs `generate` and `ingest`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict

from leakgauge.caveats import Caveat
from leakgauge.graph.generator import write_network
from leakgauge.graph.ingest import GraphTables
from leakgauge.graph.settings import GenerateSettings, GraphTableSettings, IngestSettings
from leakgauge.graph.store import build_store
from leakgauge.outcome import Outcome, Run
from leakgauge.sentences import counted
from leakgauge.tables.table import Table


def run_generate(settings: GenerateSettings, run: Run) -> Outcome:
    size = settings.size()
    tables = write_network(size, settings.seed, run.result, run.workspace)
    counts = {f"{table.name.removesuffix('s')}_rows": table.count for table in tables}
    line = (
        f"Generated {size.users:,} users in {size.values} cities, with "
        f"{counts['edge_rows']:,} edges, "
        f"{counts['behavior_rows']:,} behaviors and {counts['attribute_rows']:,} disclosed cities."
    )
    return Outcome({"size": asdict(size), "counts": counts}, lines=[line], is_generated=True)


def sources_of(tables: Mapping[str, Table], settings: GraphTableSettings) -> GraphTables:
    return GraphTables(
        tables.get("edges"),
        tables.get("behaviors"),
        tables.get("attributes"),
        settings.like_value,
        tables.get("profiles"),
        settings.directed,
    )


def run_ingest(settings: IngestSettings, run: Run) -> Outcome:
    sources, workspace = sources_of(run.open_tables(), settings), run.workspace
    tables, wanted = sources.save(workspace), settings.engine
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
    caveats = [Caveat.from_stored(text, text in store.doubts) for text in store.warnings]
    return Outcome(figures, lines=lines, caveats=caveats)
