"""The jobs as functions on a caller's own DataFrames."""

from __future__ import annotations

import os
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from leakgauge.attributes import ranking
from leakgauge.attributes.audit import audit
from leakgauge.attributes.caveats import caveats, doubts
from leakgauge.attributes.evaluation import MethodScore
from leakgauge.attributes.settings import InferSettings
from leakgauge.errors import InputError
from leakgauge.graph.generator import Network, NetworkSize, generate_network
from leakgauge.graph.ingest import LIKE_VALUE, Sources, build_store
from leakgauge.graph.propagation import Trace
from leakgauge.graph.store import GraphStore
from leakgauge.runs.installation import check_java, graphframes_jars
from leakgauge.runs.session import check_session
from leakgauge.runs.storage import Location, is_local_master, skip_local_checksums
from leakgauge.runs.submission import default_properties
from leakgauge.runs.workspace import Workspace
from leakgauge.statistics import Estimate
from leakgauge.tables.reader import Table
from leakgauge.tables.schema import ATTRIBUTES, BEHAVIORS, EDGES, TARGETS

Path = str | PathLike[str]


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
    predictions: DataFrame
    _scratch: Location = field(repr=False)

    def close(self) -> None:
        self._scratch.delete()

    def __enter__(self) -> Inference:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def local_session() -> SparkSession:
    """A local session with the GraphFrames jars and the jobs' Spark properties."""
    check_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    jars = ",".join(jar.as_uri() for jar in graphframes_jars())
    properties: dict[str, Any] = default_properties("local") | {"spark.jars": jars}
    spark = SparkSession.builder.master("local[*]").config(map=properties).getOrCreate()
    skip_local_checksums(spark)
    return spark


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
    with _private_folder(location):
        store = build_store(sources, location, Workspace(location / "_work"))
        (location / "_work").delete()
        (location / "_SUCCESS").write_bytes(b"")
    return store


def infer(
    *,
    attribute: str,
    graph: GraphStore | None = None,
    edges: DataFrame | None = None,
    behaviors: DataFrame | None = None,
    attributes: DataFrame | None = None,
    targets: DataFrame | None = None,
    methods: str | Sequence[str] = InferSettings.methods,
    like_value: float = LIKE_VALUE,
    scratch: Path | None = None,
    **options: Any,
) -> Inference:
    """Audit an attribute of a stored graph, or of DataFrames. Takes the infer job's options.

    On a cluster, `scratch` must be a folder that every executor can reach.
    """
    names = tuple(methods.split(",") if isinstance(methods, str) else methods)
    settings = InferSettings(attribute=attribute, methods=names, **options)
    source: GraphStore | Sources
    if graph is None and attributes is not None:
        source, spark = _sources(edges, behaviors, attributes, like_value), attributes.sparkSession
    elif graph is not None and all(table is None for table in (edges, behaviors, attributes)):
        source, spark = graph, graph.location.spark
    else:
        raise InputError("give either graph, or attributes with edges, behaviors or both")
    check_session(spark)
    with _private_folder(_scratch_folder(spark, scratch)) as folder:
        workspace = Workspace(folder / "work")
        wanted = None if targets is None else Table.of(targets, TARGETS).load(workspace)[0]
        store = (
            source
            if isinstance(source, GraphStore)
            else build_store(source, workspace / "store", workspace)
        )
        findings = audit(store, wanted, settings, folder / "predictions", workspace)
        workspace.root.delete()
    return Inference(
        findings.risk,
        not doubts(findings),
        findings.strongest_method,
        findings.methods,
        findings.propagation,
        findings.counts,
        [*store.warnings, *caveats(findings)],
        (folder / "predictions").read_table(ranking.SCHEMA),
        folder,
    )


def _sources(
    edges: DataFrame | None, behaviors: DataFrame | None, attributes: DataFrame, like_value: float
) -> Sources:
    return Sources(
        None if edges is None else Table.of(edges, EDGES),
        None if behaviors is None else Table.of(behaviors, BEHAVIORS),
        Table.of(attributes, ATTRIBUTES),
        like_value,
    )


def _scratch_folder(spark: SparkSession, parent: Path | None) -> Location:
    if parent is None and not is_local_master(spark.sparkContext.master):
        raise InputError("on a cluster, give scratch: a folder that every executor can reach")
    base = f"file:{tempfile.gettempdir()}" if parent is None else str(parent)
    folder = Location.of(spark, base) / f"leakgauge-{uuid.uuid4().hex}"
    folder.make_folder()
    folder.delete_at_exit()
    return folder


@contextmanager
def _private_folder(location: Location) -> Iterator[Location]:
    """A folder for per-person data, which goes again if the work in it fails."""
    location.make_folder()
    location.keep_private()
    try:
        yield location
    except BaseException:
        location.delete()
        raise
