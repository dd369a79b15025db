"""generate, ingest, infer and defend. Their keywords are the jobs' options."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from pyspark.sql import DataFrame, SparkSession

from leakgauge.api.calls import Path, Result, call, private_folder
from leakgauge.attributes.audit import Findings, audit
from leakgauge.attributes.defending import Defence, try_remedies
from leakgauge.attributes.settings import DefendSettings, InferSettings
from leakgauge.errors import InputError
from leakgauge.graph.generator import Network, NetworkSize, generate_network
from leakgauge.graph.ingest import LIKE_VALUE, Sources
from leakgauge.graph.store import GraphStore, build_store
from leakgauge.options import make_settings
from leakgauge.runs.session import check_session
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.reader import Table
from leakgauge.tables.schema import ATTRIBUTES, BEHAVIORS, EDGES, PROFILES, TARGETS

Found = TypeVar("Found")


def _finding(name: str) -> Any:
    return property(lambda result: getattr(result.findings, name))


class Inference(Result[Findings]):
    """The result of `infer`, with its main findings and its tables as attributes too."""

    strongest_method = _finding("strongest_method")
    methods = _finding("methods")
    propagation = _finding("propagation")
    counts = _finding("counts")
    breakdowns = _finding("breakdowns")
    exposure = _finding("exposure")
    risks = _finding("risks")
    headline = _finding("headline")
    attributes = _finding("attributes")

    @property
    def predictions(self) -> DataFrame:
        return self.tables["predictions"]

    @property
    def explanations(self) -> DataFrame | None:
        return self.tables.get("explanations")


def generate(spark: SparkSession, *, seed: int = 0, **size: Any) -> Network:
    """A generated network's edges, behaviors and attributes. Takes the generate job's sizes."""
    return generate_network(spark, NetworkSize().resized(**size), seed)


def ingest(
    *,
    edges: DataFrame | None = None,
    behaviors: DataFrame | None = None,
    attributes: DataFrame | None = None,
    profiles: DataFrame | None = None,
    out: Path,
    like_value: float = LIKE_VALUE,
    directed: bool = False,
    engine: str = "auto",
) -> GraphStore:
    """Save a graph store in a new folder, and return it."""
    sources = _sources(edges, behaviors, attributes, like_value, profiles, directed)
    check_session(sources.spark)
    location = Location.of(sources.spark, str(out))
    if location.entries():
        raise InputError(f"{location} already holds something; choose a new folder")
    with private_folder(location):
        workspace = Workspace(location / "_work")
        tables = sources.save(workspace)
        store, _ = build_store(tables, like_value, engine, location, workspace, directed)
        (location / "_work").delete()
        (location / "_SUCCESS").write_bytes(b"")
    return store


def infer(
    *,
    graph: GraphStore | None = None,
    edges: DataFrame | None = None,
    behaviors: DataFrame | None = None,
    attributes: DataFrame | None = None,
    profiles: DataFrame | None = None,
    targets: DataFrame | None = None,
    like_value: float = LIKE_VALUE,
    directed: bool = False,
    scratch: Path | None = None,
    **options: Any,
) -> Inference:
    """Audit one or more attributes of a stored graph, or of DataFrames.

    On a cluster, `scratch` must be a folder that every executor can reach.
    """
    settings = make_settings(InferSettings, options)
    source = _source(graph, edges, behaviors, attributes, like_value, profiles, directed)
    result = _on_graph(audit, source, targets, settings, scratch)
    return Inference(result.findings, result.tables, result._scratch)


def defend(
    *,
    graph: GraphStore | None = None,
    edges: DataFrame | None = None,
    behaviors: DataFrame | None = None,
    attributes: DataFrame | None = None,
    profiles: DataFrame | None = None,
    targets: DataFrame | None = None,
    like_value: float = LIKE_VALUE,
    directed: bool = False,
    scratch: Path | None = None,
    **options: Any,
) -> Result[Defence]:
    """Try remedies. Gives `trials`, and with `write_tables` the defended tables."""
    settings = make_settings(DefendSettings, options)
    source = _source(graph, edges, behaviors, attributes, like_value, profiles, directed)
    return _on_graph(try_remedies, source, targets, settings, scratch)


def _on_graph(
    job: Callable[..., Found],
    source: GraphStore | Sources,
    targets: DataFrame | None,
    settings: InferSettings,
    scratch: Path | None,
) -> Result[Found]:
    spark = source.location.spark if isinstance(source, GraphStore) else source.spark
    check_session(spark)
    return call(spark, scratch, partial(job, source, Table.if_given(targets, TARGETS), settings))


def _source(
    graph: GraphStore | None,
    edges: DataFrame | None,
    behaviors: DataFrame | None,
    attributes: DataFrame | None,
    like_value: float,
    profiles: DataFrame | None = None,
    directed: bool = False,
) -> GraphStore | Sources:
    if graph is None and (attributes is not None or profiles is not None):
        return _sources(edges, behaviors, attributes, like_value, profiles, directed)
    if graph is not None and all(
        table is None for table in (edges, behaviors, attributes, profiles)
    ):
        if directed:
            graph.require_direction()
        return graph
    raise InputError("give either graph, or attributes or profiles with edges, behaviors or both")


def _sources(
    edges: DataFrame | None,
    behaviors: DataFrame | None,
    attributes: DataFrame | None,
    like_value: float,
    profiles: DataFrame | None = None,
    directed: bool = False,
) -> Sources:
    links = Table.if_given(edges, EDGES), Table.if_given(behaviors, BEHAVIORS)
    long, wide = Table.if_given(attributes, ATTRIBUTES), Table.if_given(profiles, PROFILES)
    return Sources(*links, long, like_value, wide, directed)
