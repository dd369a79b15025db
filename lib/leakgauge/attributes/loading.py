"""Getting a graph onto the engine that suits its size, from tables or from a store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.attributes.engine_setups import ENGINE_SETUPS
from leakgauge.engines.choice import choose_engine, fits_one_task
from leakgauge.engines.engine import Engine, SavedTable
from leakgauge.errors import InputError
from leakgauge.graph.ingest import GraphTables, build_graph
from leakgauge.graph.network import Graph, GraphShape
from leakgauge.graph.store import GraphStore, load_graph, save_graph
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.schema import quoted
from leakgauge.tables.table import Table, doubts_of, other_warnings_of

if TYPE_CHECKING:
    from leakgauge.attributes.settings import InferSettings

LISTED_ATTRIBUTES = 50  # the most that a message names

# Where a graph comes from: a store, the user's tables, or generated tables that need no checks.
GraphSource = GraphStore | GraphTables | Sequence[SavedTable]


@dataclass(frozen=True)
class LoadedGraph:
    """A graph and any targets, ready for an audit."""

    engine_name: str
    engine: Engine
    graph: Graph
    targets: SavedTable | None

    @property
    def doubts(self) -> list[str]:
        """Signs that the files were misread. With any of them, the gate cannot pass."""
        return [*self.graph.doubts, *doubts_of(self.targets)]

    @property
    def warnings(self) -> list[str]:
        return [*self.graph.warnings, *doubts_of(self.targets), *other_warnings_of(self.targets)]


def load(
    source: GraphSource, targets: Table | None, settings: InferSettings, workspace: Workspace
) -> LoadedGraph:
    """Tables that fit one task stay in memory. All others are saved as a store and loaded again.

    The engine is chosen twice: by the number of rows, and again once the graph's shape is known.
    """
    saved_targets = targets.save(workspace) if targets else None
    if isinstance(source, GraphStore):
        store, attributes = source, source.table("attributes")
        rows = sum(store.counts[f"{name}_rows"] for name in ("edge", "behavior", "attribute"))
    else:
        tables = source.save(workspace) if isinstance(source, GraphTables) else source
        attributes = next(table.frame for table in tables if table.name == "attributes")
        rows = sum(table.count for table in tables)
    rows += saved_targets.count if saved_targets else 0
    name = choose_engine(settings.engine, rows)
    if name != "task":
        _count_values(attributes, settings)  # to refuse a wrong name before the long work

    if isinstance(source, GraphStore):
        name = _engine_for_shape(store.shape, rows, attributes, settings)
    else:
        engine = ENGINE_SETUPS[name].engine(workspace)
        if isinstance(source, GraphTables):
            graph = build_graph(engine, tables, source.like_value, source.directed)
        else:
            graph = build_graph(engine, tables)
        name = _engine_for_shape(graph.links.shape, rows, attributes, settings)
        if name == "task":
            return LoadedGraph(name, engine, graph, saved_targets)
        store = save_graph(engine, graph, workspace / "store")
        engine.drop(graph.links.friends, graph.links.behaviors, graph.users, graph.attributes)
        engine.drop(*graph.direction_pieces)
    engine = ENGINE_SETUPS[name].engine(workspace)
    return LoadedGraph(name, engine, load_graph(engine, store), saved_targets)


def _engine_for_shape(
    shape: GraphShape, rows: int, attributes: DataFrame, settings: InferSettings
) -> str:
    """Choose by the input's rows, and by the largest dense matrix: `height` rows by the values."""
    height = shape.users + shape.items
    if "by messages" in settings.propagates:
        height += shape.edges
    values = settings.top_values
    may_be_task = settings.engine == "task" or (
        settings.engine == "auto" and fits_one_task(rows, height)
    )
    # Counting the values takes a query, so it is done only where their number decides.
    if may_be_task and not fits_one_task(rows, height * values):
        values = _count_values(attributes, settings)
    return choose_engine(settings.engine, rows, height * values)


def _count_values(attributes: DataFrame, settings: InferSettings) -> int:
    """The most values that any audited attribute could have modelled. Refuses an unknown one."""
    rows, counts = attributes.where(F.col("value").isNotNull()), []
    for name in settings.attribute:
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
