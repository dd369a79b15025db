"""The functions on a social network."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from leakgauge.api.calls import call
from leakgauge.api.functions import function_of
from leakgauge.api.keywords import check_keywords, with_paths_for
from leakgauge.api.kinds import (
    Data,
    Names,
    NumberByTable,
    Path,
    Renames,
    TextByTable,
    Values,
)
from leakgauge.api.messages import KeywordError, warn
from leakgauge.api.results import Result
from leakgauge.api.sessions import path_in, session_for
from leakgauge.attributes.audit import InferFindings
from leakgauge.attributes.defend.search import DefenseSearch
from leakgauge.commands import load_job
from leakgauge.commands.generate import size_of
from leakgauge.commands.running.runner import finish
from leakgauge.graph import store
from leakgauge.graph.generator import Network, generate_network
from leakgauge.graph.ingest import LIKE_VALUE
from leakgauge.graph.store import GraphStore
from leakgauge.runs.progress import Progress
from leakgauge.runs.session import check_session

_GENERATE, _INGEST, _INFER, _DEFEND = map(load_job, ("generate", "ingest", "infer", "defend"))


def _finding(name: str) -> Any:
    """A property that gives the field of this name of a result's findings."""
    return property(lambda result: getattr(result.findings, name))


class Inference(Result[InferFindings]):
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


@function_of(_GENERATE)
def generate(
    spark: SparkSession | None = None,
    *,
    preset: str | None = None,
    users: int | None = None,
    edges: int | None = None,
    behaviors: int | None = None,
    values: int | None = None,
    items: int | None = None,
    disclosed: float | None = None,
    seed: int = 0,
) -> Network:
    """Generate a social network, whose attribute `city` shapes friendships and likes.

    Returns
    -------
    The Spark DataFrames `edges`, `behaviors` and `attributes`, as a named tuple.

    Examples
    --------
    >>> edges, behaviors, attributes = leakgauge.generate(users=2000, values=4)
    """
    options = check_keywords(_GENERATE, locals())
    return generate_network(session_for(spark), size_of(options), options["seed"])


@function_of(_INGEST)
def ingest(
    *,
    out: Path,
    edges: Data | None = None,
    behaviors: Data | None = None,
    attributes: Data | None = None,
    profiles: Data | None = None,
    directed: bool = False,
    like_value: float = 5.0,
    engine: str = "auto",
    columns: Renames | None = None,
    no_header: Names | None = None,
    skip_rows: NumberByTable | None = None,
    sheet: TextByTable | None = None,
    encoding: TextByTable | None = None,
    delimiter: TextByTable | None = None,
    escape: TextByTable | None = None,
    missing: Values | None = None,
    decimal: str | None = None,
    edges_header: bool | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> GraphStore:
    """Save a network as a graph store, which many audits can then use.

    Returns
    -------
    The `GraphStore`. Its folder is the same as the command's.

    Examples
    --------
    >>> store = leakgauge.ingest(edges=friends, profiles="profiles.csv", out="store")
    """
    keywords = dict(locals())
    options = check_keywords(_INGEST, keywords)
    spark = session_for(*keywords.values())
    check_session(spark)
    options = with_paths_for(spark, _INGEST, options, keywords)
    finish(_INGEST, options, spark, Progress())
    return store.open_graph(spark, options["out"])


def open_graph(spark: SparkSession | Path | None = None, path: Path | None = None) -> GraphStore:
    """Open the graph store that `ingest` wrote.

    Parameters
    ----------
    spark
        The session to use. It may be left out, for the running one or else a new one.
    path
        The store's folder.

    Examples
    --------
    >>> store = leakgauge.open_graph("store")
    >>> store = leakgauge.open_graph(spark, "store")
    """
    if path is None and not isinstance(spark, SparkSession):
        spark, path = None, spark
    if path is None or not isinstance(spark, SparkSession | None):
        raise KeywordError("open_graph() takes a store's path, which a SparkSession may precede")
    session = session_for(spark)
    return store.open_graph(session, path_in(session, path))


@function_of(_INFER)
def infer(
    *,
    attribute: Names,
    graph: GraphStore | Path | None = None,
    edges: Data | None = None,
    behaviors: Data | None = None,
    attributes: Data | None = None,
    profiles: Data | None = None,
    targets: Data | None = None,
    directed: bool = False,
    like_value: float = 5.0,
    withheld: Names | None = None,
    risk: Names = "all",
    protect: Values | None = None,
    methods: Names = ("attriinfer", "stacked"),
    top_k: int = 3,
    top_values: int = 50,
    homophily: str | float = "spectral",
    clip: bool = False,
    as_published: bool = False,
    engine: str = "auto",
    holdout: float = 0.25,
    folds: int | None = None,
    min_behaviors: int = 0,
    tolerance: float = 0.001,
    max_steps: int = 50,
    prior_c: float = 1.0,
    prior_iterations: int = 1000,
    explain: Values | None = None,
    columns: Renames | None = None,
    no_header: Names | None = None,
    skip_rows: NumberByTable | None = None,
    sheet: TextByTable | None = None,
    encoding: TextByTable | None = None,
    delimiter: TextByTable | None = None,
    escape: TextByTable | None = None,
    missing: Values | None = None,
    decimal: str | None = None,
    edges_header: bool | None = None,
    max_risk: float | None = None,
    compare: Result[Any] | Path | None = None,
    summary_only: bool = False,
    seed: int = 0,
    scratch: Path | None = None,
) -> Inference:
    """Measure how well a hidden attribute can be inferred, and predict it for each user.

    Give either `graph`, or else `edges` or `behaviors` with `attributes` or `profiles`.

    Returns
    -------
    An `Inference`, whose `predictions` are a Spark DataFrame.

    Examples
    --------
    >>> result = leakgauge.infer(edges=friends, profiles=people, attribute="city", max_risk=0.2)
    """
    return call(_INFER, _without_unused_like_value(locals()), Inference, check_session)


@function_of(_DEFEND)
def defend(
    *,
    attribute: Names,
    graph: GraphStore | Path | None = None,
    edges: Data | None = None,
    behaviors: Data | None = None,
    attributes: Data | None = None,
    profiles: Data | None = None,
    targets: Data | None = None,
    directed: bool = False,
    like_value: float = 5.0,
    withheld: Names | None = None,
    defense: Names | None = None,
    write_tables: bool = False,
    risk: Names = "all",
    protect: Values | None = None,
    methods: Names = ("attriinfer", "stacked"),
    top_k: int = 3,
    top_values: int = 50,
    homophily: str | float = "spectral",
    clip: bool = False,
    as_published: bool = False,
    engine: str = "auto",
    holdout: float = 0.25,
    folds: int | None = None,
    min_behaviors: int = 0,
    tolerance: float = 0.001,
    max_steps: int = 50,
    prior_c: float = 1.0,
    prior_iterations: int = 1000,
    columns: Renames | None = None,
    no_header: Names | None = None,
    skip_rows: NumberByTable | None = None,
    sheet: TextByTable | None = None,
    encoding: TextByTable | None = None,
    delimiter: TextByTable | None = None,
    escape: TextByTable | None = None,
    missing: Values | None = None,
    decimal: str | None = None,
    edges_header: bool | None = None,
    max_risk: float | None = None,
    compare: Result[Any] | Path | None = None,
    summary_only: bool = False,
    seed: int = 0,
    scratch: Path | None = None,
) -> Result[DefenseSearch]:
    """Try remedies on a network, and name the cheapest that gets under `max_risk`.

    Give either `graph`, or else `edges` or `behaviors` with `attributes` or `profiles`.

    Returns
    -------
    A `Result` with the table `trials`, and with `write_tables` the defended tables. Its verdict is
    that of the best remedy, and not of the network as it is.

    Examples
    --------
    >>> result = leakgauge.defend(graph="store", attribute="city", max_risk=0.2)
    """
    return call(_DEFEND, _without_unused_like_value(locals()), Result, check_session)


def _without_unused_like_value(keywords: Mapping[str, Any]) -> Mapping[str, Any]:
    """Drop `like_value` with a warning if a `GraphStore` is given. The command would refuse it."""
    is_given = keywords["like_value"] not in (LIKE_VALUE, None)
    if isinstance(keywords["graph"], GraphStore) and is_given:
        warn("like_value= has no effect here, as the store holds the one that ingest was given.")
        return {**keywords, "like_value": None}
    return keywords
