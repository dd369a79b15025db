"""generate, ingest, infer and defend. Their keywords are the jobs' options."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from leakgauge.api.calls import Findings, Path, Result, call, private_folder, settings_of
from leakgauge.attributes.audit import audit
from leakgauge.attributes.breakdown import Breakdown
from leakgauge.attributes.caveats import caveats, doubts
from leakgauge.attributes.defending import Defence, try_remedies
from leakgauge.attributes.evaluation import MethodScore
from leakgauge.attributes.exposure import Exposure
from leakgauge.attributes.settings import DefendSettings, InferSettings
from leakgauge.errors import InputError
from leakgauge.graph.generator import Network, NetworkSize, generate_network
from leakgauge.graph.ingest import LIKE_VALUE, Sources, build_store
from leakgauge.graph.propagation import Trace
from leakgauge.graph.store import GraphStore
from leakgauge.runs.session import check_session
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.statistics import Estimate
from leakgauge.tables.reader import Table
from leakgauge.tables.schema import ATTRIBUTES, BEHAVIORS, EDGES, TARGETS


@dataclass(frozen=True)
class Inference:
    """The result of `infer`. Its predictions lie in scratch files until `close` or exit."""

    risk: Estimate | None
    trusted: bool
    strongest_method: str | None
    methods: dict[str, MethodScore]
    propagation: dict[str, Trace]
    counts: dict[str, int]
    warnings: list[str]
    breakdowns: dict[str, Breakdown]
    exposure: Exposure | None
    predictions: DataFrame
    explanations: DataFrame | None
    _scratch: Location = field(repr=False)

    def close(self) -> None:
        self._scratch.delete()

    def __enter__(self) -> Inference:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def generate(spark: SparkSession, *, seed: int = 0, **size: Any) -> Network:
    """A generated network's edges, behaviors and attributes. Takes the generate job's sizes."""
    return generate_network(spark, NetworkSize().resized(**size), seed)


def ingest(
    *,
    edges: DataFrame | None = None,
    behaviors: DataFrame | None = None,
    attributes: DataFrame,
    out: Path,
    like_value: float = LIKE_VALUE,
) -> GraphStore:
    """Save a graph store in a new folder, and return it."""
    spark = attributes.sparkSession
    check_session(spark)
    sources = _sources(edges, behaviors, attributes, like_value)
    location = Location.of(spark, str(out))
    if location.entries():
        raise InputError(f"{location} already holds something; choose a new folder")
    with private_folder(location):
        store = build_store(sources, location, Workspace(location / "_work"))
        (location / "_work").delete()
        (location / "_SUCCESS").write_bytes(b"")
    return store


def infer(
    *,
    graph: GraphStore | None = None,
    edges: DataFrame | None = None,
    behaviors: DataFrame | None = None,
    attributes: DataFrame | None = None,
    targets: DataFrame | None = None,
    like_value: float = LIKE_VALUE,
    scratch: Path | None = None,
    **options: Any,
) -> Inference:
    """Audit an attribute of a stored graph, or of DataFrames.

    On a cluster, `scratch` must be a folder that every executor can reach.
    """
    settings = settings_of(InferSettings, options)
    result = _on_graph(
        _source(graph, edges, behaviors, attributes, like_value),
        targets,
        scratch,
        lambda store, wanted, out, workspace: (
            audit(store, wanted, settings, out, workspace),
            store.warnings,
        ),
    )
    findings, warnings = result.findings
    return Inference(
        findings.risk,
        not doubts(findings),
        findings.strongest_method,
        findings.methods,
        findings.propagation,
        findings.counts,
        [*warnings, *caveats(findings)],
        findings.breakdowns,
        findings.exposure,
        result.tables["predictions"],
        result.tables.get("explanations"),
        result._scratch,
    )


def defend(
    *,
    graph: GraphStore | None = None,
    edges: DataFrame | None = None,
    behaviors: DataFrame | None = None,
    attributes: DataFrame | None = None,
    targets: DataFrame | None = None,
    like_value: float = LIKE_VALUE,
    scratch: Path | None = None,
    **options: Any,
) -> Result[Defence]:
    """Try remedies. Gives `trials`, and with `write_tables` the defended tables."""
    settings = settings_of(DefendSettings, options)
    return _on_graph(
        _source(graph, edges, behaviors, attributes, like_value),
        targets,
        scratch,
        lambda store, wanted, out, workspace: try_remedies(store, wanted, settings, out, workspace),
    )


def _on_graph(
    source: GraphStore | Sources,
    targets: DataFrame | None,
    scratch: Path | None,
    job: Callable[[GraphStore, DataFrame | None, Location, Workspace], Findings],
) -> Result[Findings]:
    def run(out: Location, workspace: Workspace) -> Findings:
        wanted = None if targets is None else Table.of(targets, TARGETS).load(workspace)[0]
        store = (
            source
            if isinstance(source, GraphStore)
            else build_store(source, workspace / "store", workspace)
        )
        return job(store, wanted, out, workspace)

    spark = (
        source.location.spark
        if isinstance(source, GraphStore)
        else source.attributes.raw.sparkSession
    )
    check_session(spark)
    return call(spark, scratch, run)


def _source(
    graph: GraphStore | None,
    edges: DataFrame | None,
    behaviors: DataFrame | None,
    attributes: DataFrame | None,
    like_value: float,
) -> GraphStore | Sources:
    if graph is None and attributes is not None:
        return _sources(edges, behaviors, attributes, like_value)
    if graph is not None and all(table is None for table in (edges, behaviors, attributes)):
        return graph
    raise InputError("give either graph, or attributes with edges, behaviors or both")


def _sources(
    edges: DataFrame | None, behaviors: DataFrame | None, attributes: DataFrame, like_value: float
) -> Sources:
    links = Table.if_given(edges, EDGES), Table.if_given(behaviors, BEHAVIORS)
    return Sources(*links, Table.of(attributes, ATTRIBUTES), like_value)
