"""What each `--engine` stands for, and getting a graph onto the right one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.attributes.methods.priors import Solver
from leakgauge.attributes.methods.priors_mllib import fit_with_mllib
from leakgauge.attributes.methods.priors_sklearn import fit_in_memory
from leakgauge.engines.choice import choose_engine, fits_one_task
from leakgauge.engines.engine import Engine, Rows
from leakgauge.engines.task import TaskEngine
from leakgauge.engines.tiled import TiledEngine
from leakgauge.errors import InputError
from leakgauge.graph.ingest import Sources, build_graph
from leakgauge.graph.network import Graph, GraphShape
from leakgauge.graph.pregel import pregel_step
from leakgauge.graph.propagation import Step, product_step
from leakgauge.graph.store import GraphStore, load_graph, save_graph
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.schema import quoted
from leakgauge.tables.table import Table, doubts_of, notes_of

if TYPE_CHECKING:
    from leakgauge.attributes.settings import InferSettings

LISTED_ATTRIBUTES = 50

Source = GraphStore | Sources | Sequence[Rows]  # the last are generated, and need no checks


@dataclass(frozen=True)
class Setup:
    engine: type[Engine]
    solve: Solver  # for the priors
    step: Callable[..., Step]  # of Equation 8


SETUPS = {
    "task": Setup(TaskEngine, fit_in_memory, product_step),
    "tiled": Setup(TiledEngine, fit_with_mllib, product_step),
    "pregel": Setup(TiledEngine, fit_with_mllib, pregel_step),
}


@dataclass(frozen=True)
class Loaded:
    """A graph and any targets, ready for an audit."""

    engine_name: str
    engine: Engine
    graph: Graph
    targets: Rows | None

    @property
    def doubts(self) -> list[str]:
        """About the files that were read. With any, the gate cannot pass."""
        return [*self.graph.doubts, *doubts_of(self.targets)]

    @property
    def warnings(self) -> list[str]:
        return [*self.graph.warnings, *doubts_of(self.targets), *notes_of(self.targets)]


def load(
    source: Source, targets: Table | None, settings: InferSettings, workspace: Workspace
) -> Loaded:
    """Tables that fit one task stay in memory. All others go by way of a store."""
    wanted = targets.save(workspace) if targets else None
    if isinstance(source, GraphStore):
        store, attributes = source, source.table("attributes")
        rows = sum(store.counts[f"{name}_rows"] for name in ("edge", "behavior", "attribute"))
    else:
        tables = source.save(workspace) if isinstance(source, Sources) else source
        attributes = next(table.frame for table in tables if table.name == "attributes")
        rows = sum(table.count for table in tables)
    rows += wanted.count if wanted else 0
    name = choose_engine(settings.engine, rows)
    if name != "task":
        _count_values(attributes, settings)  # to refuse a wrong name before the long work

    if isinstance(source, GraphStore):
        name = _choose(store.shape, rows, attributes, settings)
    else:
        engine = SETUPS[name].engine(workspace)
        if isinstance(source, Sources):
            graph = build_graph(engine, tables, source.like_value, source.directed)
        else:
            graph = build_graph(engine, tables)
        name = _choose(graph.links.shape, rows, attributes, settings)
        if name == "task":
            return Loaded(name, engine, graph, wanted)
        store = save_graph(engine, graph, workspace / "store")
        engine.drop(graph.links.friends, graph.links.behaviors, graph.users, graph.attributes)
        engine.drop(*graph.order_of_ends)
    engine = SETUPS[name].engine(workspace)
    return Loaded(name, engine, load_graph(engine, store), wanted)


def _choose(shape: GraphShape, rows: int, attributes: DataFrame, settings: InferSettings) -> str:
    height = (
        shape.users + shape.items + (shape.edges if "by messages" in settings.propagates else 0)
    )
    values = settings.top_values
    is_open = settings.engine == "task" or (
        settings.engine == "auto" and fits_one_task(rows, height)
    )
    if is_open and not fits_one_task(rows, height * values):
        values = _count_values(
            attributes, settings
        )  # which takes a query, so only where it decides
    return choose_engine(settings.engine, rows, height * values)


def _count_values(attributes: DataFrame, settings: InferSettings) -> int:
    """The most values that could be modelled."""
    rows, counts = attributes.where(F.col("value").isNotNull()), []
    for name in settings.attributes:
        values = rows.where(F.col("attribute") == F.lit(name)).select("value").distinct()
        counts.append(values.limit(settings.top_values).count())
        if not counts[-1]:
            names = rows.select("attribute").distinct().orderBy("attribute")
            raise unknown_attribute(name, [row[0] for row in names.head(LISTED_ATTRIBUTES + 1)])
    return max(counts)


def unknown_attribute(name: str, known: Sequence[str], flag: str = "--attribute") -> InputError:
    return InputError(
        f"no user has the attribute {quoted([name])}; {flag} can be "
        f"{quoted(sorted(known), most=LISTED_ATTRIBUTES)}"
    )
