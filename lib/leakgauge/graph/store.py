"""The graph store: a versioned folder of Parquet tables, which opens as a GraphFrame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from leakgauge.engines.choice import ENGINES, choose_engine
from leakgauge.engines.engine import DRIVER, Batch, Engine, Pieces, Rows
from leakgauge.errors import InputError, require
from leakgauge.graph import assembly
from leakgauge.graph.chunks import Cut, Entries
from leakgauge.graph.ingest import build_graph
from leakgauge.graph.network import Graph, GraphShape, Links, describe_engine
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace

if TYPE_CHECKING:
    from graphframes import GraphFrame

FORMAT_VERSION = 2  # format 1 also had the adjacency matrix as `tiles`, which is not read
MANIFEST = "graph.json"

# Ids are dense, and follow the order of the users' and items' own text.
TABLES = {
    "vertices": pa.schema(
        {"id": pa.int32(), "user": pa.string(), "degree": pa.int32(), "behaviors": pa.int32()}
    ),
    "edges": pa.schema({"src": pa.int32(), "dst": pa.int32()}),  # each once, with src < dst
    "items": pa.schema({"id": pa.int32(), "item": pa.string()}),
    "behaviors": assembly.BEHAVIORS,
    "attributes": assembly.ATTRIBUTES,
}


@dataclass(frozen=True)
class GraphStore:
    """An ingested graph. `counts` tells what was read, merged and dropped on the way in."""

    location: Location
    shape: GraphShape
    counts: dict[str, int]
    warnings: tuple[str, ...]

    def table(self, name: str) -> DataFrame:
        """One of vertices, edges, items, behaviors and attributes."""
        return (self.location / name).read_table(from_arrow_schema(TABLES[name]))

    def graphframe(self) -> GraphFrame:
        """The users and their friendships, each friendship once."""
        from graphframes import GraphFrame

        return GraphFrame(self.table("vertices"), self.table("edges"))

    def describe(self) -> dict[str, object]:
        return {
            "format_version": FORMAT_VERSION,
            "shape": asdict(self.shape),
            "counts": self.counts,
            "warnings": list(self.warnings),
        }


def open_graph(spark: SparkSession, path: str) -> GraphStore:
    """Open the store that `ingest` wrote at a path."""
    location = Location.of(spark, str(path))
    if not location.exists():
        raise InputError(f"the graph store {location} does not exist; make it with the ingest job")
    if not (location / "_SUCCESS").exists():
        raise InputError(f"{location} is not a finished graph store; run ingest to its end")
    manifest = (location / MANIFEST).read_json()
    if manifest is None or "format_version" not in manifest:
        raise InputError(f"{location} is not a graph store; give a folder that ingest wrote")
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{location} has store format {manifest['format_version']}, and this leakgauge reads "
            f"up to {FORMAT_VERSION}; upgrade leakgauge"
        )
    if missing := [name for name in TABLES if not (location / name).exists()]:
        raise InputError(f"the graph store {location} has lost {', '.join(missing)}; ingest again")
    shape = GraphShape(**manifest["shape"])
    return GraphStore(location, shape, manifest["counts"], tuple(manifest["warnings"]))


def build_store(
    tables: Sequence[Rows],
    like_value: float,
    engine_name: str,
    location: Location,
    workspace: Workspace,
) -> tuple[GraphStore, dict[str, Any]]:
    """The store, which is the same from either engine, and a description of the one that ran."""
    require({f"--engine takes auto, {', '.join(ENGINES)}": engine_name in ("auto", *ENGINES)})
    name = choose_engine(engine_name, sum(table.count for table in tables))
    engine = ENGINES[name](workspace)
    store = save_graph(engine, build_graph(engine, tables, like_value), location)
    return store, describe_engine(name, engine, store.shape)


def save_graph(engine: Engine, graph: Graph, location: Location) -> GraphStore:
    """Write the store's tables and manifest into a folder."""
    links, by_item = graph.links, Cut.of(graph.links.shape.items, 0)

    def vertices(users: pa.Table, friends: Entries, behaviors: Entries) -> Iterator[pa.Table]:
        columns = [np.array(friends.span), users["user"], friends.counts(), behaviors.counts()]
        yield pa.table(columns, schema=TABLES["vertices"])

    def edges(friends: Entries) -> Iterator[pa.Table]:
        once = friends[friends.ids < friends.columns]
        yield pa.table([once.ids, once.columns], schema=TABLES["edges"])

    def items(chunk: int, names: pa.Table) -> Iterator[pa.Table]:
        yield pa.table([np.array(by_item.span(chunk), int), names["item"]], schema=TABLES["items"])

    def behaviors(own: Entries) -> Iterator[pa.Table]:
        yield pa.table([own.ids, own.columns, own.amounts], schema=TABLES["behaviors"])

    with engine.stage("save store") as stage:

        def save(name: str, rows: Callable[..., Iterable[pa.Table]], *inputs: Pieces[Any]) -> None:
            stage.save(rows, *inputs, schema=TABLES[name], location=location / name)

        save("vertices", vertices, graph.users, links.friends, links.behaviors)
        save("edges", edges, links.friends)
        save("items", items, by_item.chunks, graph.items)
        save("behaviors", behaviors, links.behaviors)
        save("attributes", lambda own: [own], graph.attributes)
    store = GraphStore(location, links.shape, graph.counts, graph.warnings)
    (location / MANIFEST).write_json(store.describe())
    return store


def load_graph(engine: Engine, store: GraphStore) -> Graph:
    """Cut the store's GraphFrame, and the tables beside it, into chunks."""
    shape, frame = store.shape, store.graphframe()
    cut, by_item = shape.cut, Cut.of(shape.items, 0)
    frames = {"vertices": frame.vertices.select("id", "user"), "edges": frame.edges}
    frames |= {name: store.table(name) for name in TABLES if name not in frames}

    def address(batch: Batch) -> Iterator[tuple[int, object]]:
        yield DRIVER, len(batch.table)
        yield from assembly.address(by_item if batch.name == "items" else cut, batch.table)

    def send(name: str) -> Pieces[Any]:
        expected = store.counts["users" if name == "vertices" else name]
        mail = stage.send(address, [Rows(name, store.location / name, frames[name], expected)])
        if (found := sum(mail.answers)) != expected:
            raise InputError(
                f"the graph store {store.location} is damaged: its table {name} has {found:,} "
                f"rows in place of {expected:,}; ingest again"
            )
        return mail

    with engine.stage("load store") as stage:
        mail = {name: send(name) for name in TABLES}
        friends = assembly.gather_links(stage, cut, mail["edges"], assembly.FRIENDS)
        behaviors = assembly.gather_links(stage, cut, mail["behaviors"], assembly.BEHAVIORS)
        users = assembly.gather_names(stage, cut, mail["vertices"], "user")
        items = assembly.gather_names(stage, by_item, mail["items"], "item")
        attributes = assembly.gather_attributes(stage, cut, mail["attributes"])
        stage.drop(*mail.values())
    links = Links(shape, friends, behaviors)
    return Graph(links, users, items, attributes, store.counts, store.warnings)
