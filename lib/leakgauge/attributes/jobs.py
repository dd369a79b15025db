"""The jobs `infer` and `defend`."""

from __future__ import annotations

from leakgauge.attributes.audit import audit
from leakgauge.attributes.defend.search import try_remedies
from leakgauge.attributes.loading import GraphSource
from leakgauge.attributes.settings import DefendSettings, InferSettings
from leakgauge.graph.ingest import sources_of
from leakgauge.graph.store import open_graph
from leakgauge.outcome import Outcome, Run
from leakgauge.report.pages import defense, inference
from leakgauge.tables.table import Table


def open_inputs(settings: InferSettings, run: Run) -> tuple[GraphSource, Table | None]:
    """The given store or tables, and any targets."""
    tables = run.open_tables()
    if not settings.graph:
        return sources_of(tables, settings), tables.get("targets")
    store = open_graph(run.workspace.spark, settings.graph)
    if settings.directed:
        store.require_direction()
    return store, tables.get("targets")


def run_infer(settings: InferSettings, run: Run) -> Outcome:
    return infer_from(*open_inputs(settings, run), settings, run)


def infer_from(
    source: GraphSource,
    targets: Table | None,
    settings: InferSettings,
    run: Run,
    is_generated: bool = False,
) -> Outcome:
    found = audit(source, targets, settings, run.per_person, run.workspace)
    page = inference.page(found, settings, is_generated, settings.max_risk)
    return Outcome(found, page, is_generated=is_generated)


def run_defend(settings: DefendSettings, run: Run) -> Outcome:
    found = try_remedies(*open_inputs(settings, run), settings, run.result, run.workspace)
    return Outcome(found, defense.page(found, settings))
