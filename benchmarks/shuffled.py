"""How often the gate passes a graph that leaks nothing, because its values are shuffled."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa

import leakgauge
from benchmarks.measuring import Figures, Measured, open_store, tabulate
from benchmarks.peers.graph_attacks import read_rows
from benchmarks.settings import BenchmarkSettings
from leakgauge.attributes.infer.job import audit
from leakgauge.attributes.rounds import LoadedGraph, as_published
from leakgauge.attributes.settings import InferSettings
from leakgauge.engines.task import TaskEngine
from leakgauge.graph.network import ATTRIBUTES, Graph
from leakgauge.graph.store import load_graph
from leakgauge.outcome import Run
from leakgauge.runs.workspace import Workspace
from leakgauge.statistics import verdict

MAX_RISK = 0.2
VERDICTS = ("pass", "inconclusive", "fail")


def shuffled(settings: BenchmarkSettings, run: Run) -> Measured:
    """The graph is audited with only some labels, and then with all and with useless columns."""
    store = open_store(settings, run)
    graphs: dict[str, tuple[leakgauge.GraphStore, int | None]]
    graphs = {f"{count:,} labelled": (store, count) for count in settings.scored}
    graphs["all, with useless columns"] = _with_useless_columns(store, settings, run), None
    seeds, results = range(settings.seed, settings.seed + settings.seeds), {}
    for name, (stored, count) in graphs.items():
        engine = TaskEngine(Workspace(run.workspace.root))
        graph = load_graph(engine, stored)
        verdict_of = partial(_audit, engine, graph, settings, count)
        results[name] = [
            run.workspace.stage(f"{name}, seed {seed}", partial(verdict_of, seed)) for seed in seeds
        ]
    counted = {
        name: {kind: sum(one["verdict"] == kind for one in audits) for kind in VERDICTS}
        | {"median_upper_end": median(one["risk"]["high"] if one["risk"] else 1 for one in audits)}
        for name, audits in results.items()
    }
    title = f"Verdicts at --max-risk {MAX_RISK} on {len(seeds)} shuffles of {settings.attribute!r}"
    formats = dict.fromkeys(VERDICTS, "") | {"median_upper_end": ".3f"}
    return Measured({"results": results}, [tabulate(title, "users", counted, formats)])


def _with_useless_columns(
    store: leakgauge.GraphStore, settings: BenchmarkSettings, run: Run
) -> leakgauge.GraphStore:
    """A random weight on each edge, and a random hour and device on each behavior."""
    random = np.random.default_rng(settings.seed)
    edges = read_rows(store, "follows" if store.directed else "edges", "src", "dst")
    rows = read_rows(store, "attributes", "id", "attribute", "value")
    tables = {
        "edges": edges.assign(weight=random.exponential(size=len(edges)).round(2)),
        "attributes": rows.rename(columns={"id": "user"}),
    }
    if count := store.counts["behaviors"]:
        tables["behaviors"] = read_rows(store, "behaviors", "id", "item", "value").assign(
            time=3_600 * random.integers(460_000, 465_000, count),
            device=random.choice(["phone", "tablet", "desktop"], count),
        )
        tables["behaviors"] = tables["behaviors"].rename(columns={"id": "user"})
    out = (run.workspace / "with useless columns").uri
    return leakgauge.ingest(**tables, directed=store.directed, out=out, overwrite=True)


def _audit(
    engine: TaskEngine, graph: Graph, settings: BenchmarkSettings, labelled: int | None, seed: int
) -> Figures:
    """Each labelled user gets all the values of a random other one. So many keep them, or all."""
    random, chunking = np.random.default_rng(seed), graph.links.shape.chunking
    rows: pd.DataFrame = pa.concat_tables(engine.fetch(graph.attributes)).to_pandas()
    is_audited = rows.attribute == settings.attribute
    holders, places = np.unique(rows["id"][is_audited], return_inverse=True)
    if labelled and labelled > len(holders):
        raise leakgauge.InputError(f"--scored may be at most the {len(holders):,} labelled users")
    rows.loc[is_audited, "id"] = random.permutation(holders)[places]
    rows = rows[~is_audited | rows["id"].isin(random.permutation(holders)[:labelled])]

    def of_chunk(chunk: int) -> pa.Table:
        own = rows[rows["id"] // chunking.chunk_rows == chunk].sort_values(ATTRIBUTES.names)
        return pa.Table.from_pandas(own, ATTRIBUTES, preserve_index=False)

    options = InferSettings(
        attribute=settings.attribute, top_values=settings.values, max_risk=MAX_RISK, seed=seed
    )
    graph = replace(graph, attributes=engine.map(of_chunk, chunking.chunks))
    found = audit(as_published(LoadedGraph("task", engine, graph, None), options), options, None)
    return {
        "verdict": verdict(found.risk, MAX_RISK, found.trusted, found.risks),
        "risk": found.risk and vars(found.risk),
        "scored": found.counts["scored_users"],
        "warnings": found.warnings,
    }
