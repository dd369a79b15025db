"""The jobs as Python functions.

Each is written here as a function of its job's settings. Its decorator gives it the job's options
as keywords. Its docstring says what it returns and has examples, and the job's help is put before.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame, SparkSession

from leakgauge.attributes.defend.settings import DefendSettings
from leakgauge.attributes.settings import InferSettings
from leakgauge.counts.design import design_pushes
from leakgauge.counts.settings import DesignSettings, RecoverSettings, ThresholdSettings
from leakgauge.graph import store
from leakgauge.graph.generate import Network, generate_network
from leakgauge.graph.settings import GenerateSettings, IngestSettings
from leakgauge.graph.store import GraphStore
from leakgauge.jobs.catalog import load_job
from leakgauge.jobs.python_calls import function_of, path_in, session_for, session_function_of
from leakgauge.jobs.result import Result
from leakgauge.jobs.running import finish
from leakgauge.microdata.anonymize.settings import AnonymizeSettings
from leakgauge.microdata.membership.settings import MembershipSettings
from leakgauge.microdata.reconstruct.settings import ReconstructSettings
from leakgauge.microdata.reidentify.settings import ReidentifySettings
from leakgauge.options import OptionError
from leakgauge.runs.monitoring import Progress
from leakgauge.runs.session import check_session, session
from leakgauge.settings import Destination, Folder

if TYPE_CHECKING:  # a job's attacks load only when it is called
    from leakgauge.attributes.defend.findings import DefendFindings
    from leakgauge.attributes.infer.findings import InferFindings  # noqa: F401
    from leakgauge.counts.recover.page import Recovery
    from leakgauge.counts.thresholds import Thresholds
    from leakgauge.graph.finding.page import GraphFindings
    from leakgauge.microdata.anonymize.findings import Anonymization
    from leakgauge.microdata.membership.scoring import Membership
    from leakgauge.microdata.reconstruct.scoring import Reconstruction
    from leakgauge.microdata.reidentify.audit import Reidentification


def local_session() -> SparkSession:
    """A local session with the GraphFrames jars and the jobs' Spark properties."""
    return session(master="local[*]")


def _finding(name: str) -> Any:
    """A property that gives the field of this name of a result's findings."""
    return property(lambda result: getattr(result.findings, name))


class Inference(Result["InferFindings"]):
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


class _IngestKeywords(IngestSettings, Destination):
    """Save a network as a graph store, which many audits can then use."""


@session_function_of(GenerateSettings)
def generate(settings: GenerateSettings, spark: SparkSession) -> Network:
    """The Spark DataFrames `edges`, `behaviors` and `attributes`, as a named tuple.

    >>> edges, behaviors, attributes = leakgauge.generate(users=2000, values=4)
    """
    return generate_network(spark, settings.size(), settings.seed)


@function_of(_IngestKeywords)
def ingest(settings: _IngestKeywords, spark: SparkSession) -> GraphStore:
    """The `GraphStore`. Its folder is the same as the command's.

    >>> store = leakgauge.ingest(edges=friends, profiles="profiles.csv", out="store")
    """
    check_session(spark)
    own = IngestSettings(**{name: getattr(settings, name) for name in IngestSettings.options})
    finish(load_job("ingest"), own, settings, spark, Progress())
    return store.open_graph(spark, str(settings.out))


def open_graph(
    spark: SparkSession | Folder | None = None, path: Folder | None = None
) -> GraphStore:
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
        raise OptionError("open_graph() takes a store's path, which a SparkSession may precede")
    spark = session_for(spark)
    return store.open_graph(spark, path_in(spark, path))


@function_of(InferSettings)
def infer(settings: InferSettings, spark: SparkSession) -> Inference:
    """An `Inference`, whose `predictions` are a Spark DataFrame.

    >>> result = leakgauge.infer(edges=friends, profiles=people, attribute="city", max_risk=0.2)
    """
    check_session(spark)
    return Inference(settings, spark)


@function_of(DefendSettings)
def defend(settings: DefendSettings, spark: SparkSession) -> Result[DefendFindings]:
    """A `Result` with the table `trials`, and with `write_tables` the release's tables. Its verdict
    is that of the best remedy, and not of the network as it is.

    >>> result = leakgauge.defend(graph="store", attribute="city", max_risk=0.2)
    """
    check_session(spark)
    return Result(settings, spark)


@session_function_of(DesignSettings)
def design(settings: DesignSettings, spark: SparkSession) -> DataFrame:
    """A Spark DataFrame of `article` and `user`, as text.

    >>> pushes = leakgauge.design(users=2000, beta=0.3, degree=8)
    """
    pushes = design_pushes(spark, settings)
    return pushes.select(*(pushes[name].cast("string") for name in pushes.columns))


@function_of(RecoverSettings)
def recover(settings: RecoverSettings, spark: SparkSession) -> Result[Recovery]:
    """A `Result` with the table `estimates`, and with `write_release` any `release` that passes.

    >>> result = leakgauge.recover(pushes=pushes, truth=readers, defense="noise:1,4", max_risk=0.2)
    """
    return Result(settings, spark)


@session_function_of(ThresholdSettings)
def thresholds(settings: ThresholdSettings, spark: SparkSession) -> Result[Thresholds]:
    """A `Result` with the table `trials`. This is no audit, so it has no risk and no verdict.

    >>> result = leakgauge.thresholds(degrees=8, betas=[0.24, 0.25], decoders="bayes")
    """
    return Result(settings, spark)


@function_of(ReidentifySettings)
def reidentify(
    settings: ReidentifySettings, spark: SparkSession
) -> Result[Reidentification | GraphFindings]:
    """A `Result` with the table `records`, and with `auxiliary` also `links`. For a graph, the
    table is `found`.

    >>> result = leakgauge.reidentify(table=people, keys=["zip", "sex", "age"], max_risk=0.05)
    >>> result = leakgauge.reidentify(behaviors=ratings, known=8, max_risk=0.05)
    """
    if settings.graph:
        check_session(spark)
    return Result(settings, spark)


@function_of(AnonymizeSettings)
def anonymize(settings: AnonymizeSettings, spark: SparkSession) -> Result[Anonymization]:
    """A `Result` whose `tables["table"]` is the new table, and whose risk is that table's. If `k`
    and `l` cannot be met, the verdict is "fail" and there is no table.

    >>> result = leakgauge.anonymize(table=people, keys=["zip", "age"], ordered="age", k=5)
    """
    return Result(settings, spark)


@function_of(ReconstructSettings)
def reconstruct(settings: ReconstructSettings, spark: SparkSession) -> Result[Reconstruction]:
    """A `Result` with the tables `trials` and `estimates`, and with `write_release` a `release`
    if a level passes. Its verdict is that of the worst level.

    >>> result = leakgauge.reconstruct(
    ...     table=people, secret="smoker", crosstab=[["sex", "age"], ["zip"]], max_risk=0.1
    ... )
    """
    return Result(settings, spark)


@function_of(MembershipSettings)
def membership(settings: MembershipSettings, spark: SparkSession) -> Result[Membership]:
    """A `Result` with the table `trials`. Its verdict is that of the worst level.

    >>> result = leakgauge.membership(
    ...     table=study, population=town, public=["sex", "age", "zip"], queries=[100, 200]
    ... )
    """
    return Result(settings, spark)
