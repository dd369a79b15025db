"""The graph store: a versioned folder of Parquet tables, which opens as a GraphFrame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from leakgauge.caveats import Caveat
from leakgauge.engines.choice import ENGINES, choose_engine
from leakgauge.engines.engine import DRIVER, Batch, Engine, Pieces, SavedTable
from leakgauge.errors import InputError, require
from leakgauge.graph import network
from leakgauge.graph.chunks import Chunking, Entries, Floats
from leakgauge.graph.ingest import build_graph
from leakgauge.graph.network import Graph, GraphShape, Links, describe_engine
from leakgauge.runs.result_folder import losses, take_inventory
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Workspace
from leakgauge.sentences import counted

if TYPE_CHECKING:
    from graphframes import GraphFrame

FORMAT_VERSION = 2  # format 1 also had the adjacency matrix as `tiles`, which is not read
MANIFEST = "graph.json"

# Ids count from 0, in the sorted order of the users' or items' names.
TABLES = {
    "vertices": pa.schema(
        {
            "id": pa.int32(),
            "user": pa.string(),
            "degree": pa.int32(),
            "behaviors": pa.int32(),
            "first_share": pa.float32(),  # null, unless the store `has_first_shares`
        }
    ),
    "edges": pa.schema({"src": pa.int32(), "dst": pa.int32()}),  # each once, with src < dst
    "items": pa.schema({"id": pa.int32(), "item": pa.string()}),
    "behaviors": network.BEHAVIORS,
    "attributes": network.ATTRIBUTES,
}
DIRECTED_TABLES = TABLES | {"follows": TABLES["edges"]}  # src follows dst


@dataclass(frozen=True)
class GraphStore:
    """An ingested graph. `counts` tells what was read, merged and dropped on the way in."""

    location: Location
    shape: GraphShape
    counts: dict[str, int]
    caveats: tuple[Caveat, ...]
    directed: bool = False
    has_first_shares: bool = False
    decimal: str | None = None  # the decimal mark in the attributes' values, if that is known

    @property
    def warnings(self) -> tuple[str, ...]:
        """The text of each caveat."""
        return tuple(map(str, self.caveats))

    @property
    def doubts(self) -> tuple[str, ...]:
        return tuple(caveat.text for caveat in self.caveats if caveat.severity == "doubt")

    def table(self, name: str) -> DataFrame:
        """One of vertices, edges, items, behaviors and attributes, or follows."""
        if name == "follows":
            self.require_direction()
        return (self.location / name).read_table(from_arrow_schema(DIRECTED_TABLES[name]))

    def require_direction(self) -> None:
        if not self.directed:
            raise InputError(
                f"the graph store {self.location} does not hold the direction of its edges; ingest "
                "again with --directed"
            )

    def graphframe(self) -> GraphFrame:
        """The users and their friendships, each friendship once."""
        from graphframes import GraphFrame

        return GraphFrame(self.table("vertices"), self.table("edges"))

    @property
    def _expected_rows(self) -> dict[str, int]:
        """How many rows each table should have."""
        names = DIRECTED_TABLES if self.directed else TABLES
        return {name: self.counts["users" if name == "vertices" else name] for name in names}

    def describe(self) -> dict[str, object]:
        return {
            "format_version": FORMAT_VERSION,
            "shape": asdict(self.shape),
            "counts": self.counts,
            "warnings": list(self.warnings),
            "directed": self.directed,
            "has_first_shares": self.has_first_shares,
            "doubts": list(self.doubts),
        }


def open_graph(spark: SparkSession, path: str) -> GraphStore:
    """Open the store that `ingest` wrote at a path."""
    location = Location.of(spark, str(path))
    if not location.exists():
        raise InputError(f"the graph store {location} does not exist; make it with the ingest job")
    if not (location / "_SUCCESS").exists():
        raise InputError(f"{location} is not a finished graph store; run ingest to its end")
    manifest = (location / MANIFEST).read_json()
    if manifest is None and (location / MANIFEST).exists():
        raise _damaged(location, f"{MANIFEST} was cut short")
    if manifest is None or "format_version" not in manifest:
        raise InputError(f"{location} is not a graph store; give a folder that ingest wrote")
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{location} has store format {manifest['format_version']}, and this leakgauge reads "
            f"up to {FORMAT_VERSION}; upgrade leakgauge"
        )
    doubts = manifest.get("doubts", ())
    texts = dict.fromkeys([*manifest.get("warnings", ()), *doubts])
    store = GraphStore(
        location,
        GraphShape(**manifest["shape"]),
        manifest["counts"],
        caveats=tuple(Caveat.from_stored(text, text in doubts) for text in texts),
        directed=manifest.get("directed", False),
        has_first_shares=manifest.get("has_first_shares", False),
        decimal=manifest.get("decimal"),
    )
    if missing := [name for name in store._expected_rows if not (location / name).exists()]:
        raise InputError(f"the graph store {location} has lost {', '.join(missing)}; ingest again")
    for name, rows in store._expected_rows.items():
        _check_table(location, name, rows, manifest.get("tables", {}).get(name))
    return store


def _check_table(store: Location, name: str, rows: int, record: dict[str, Any] | None) -> None:
    """Refuse a table whose files differ from the manifest's `record` of them.

    A store from before version 0.4 has no such record, so its rows are counted instead.
    """
    if record is not None:
        found = take_inventory(store / name)
        extra = (f"the file {path} was added" for path in found if path not in record["files"])
        if differences := [*losses(record["files"], found), *extra]:
            raise _damaged(store, f"in its table {name}, {differences[0]}")
    elif (found_rows := (store / name).count_rows()) is None:
        raise _damaged(store, f"its table {name} has a file that was cut short")
    else:
        _check_rows(store, name, found_rows, rows)


def _check_rows(store: Location, name: str, found: int, expected: int) -> None:
    if found != expected:
        raise _damaged(
            store, f"its table {name} has {counted(found, 'row')} in place of {expected:,}"
        )


def _damaged(store: Location, damage: str) -> InputError:
    return InputError(
        f"the graph store {store} is damaged: {damage}; ingest again, with --overwrite"
    )


def build_store(
    tables: Sequence[SavedTable],
    like_value: float,
    engine_name: str,
    location: Location,
    workspace: Workspace,
    directed: bool = False,
) -> tuple[GraphStore, dict[str, Any]]:
    """Ingest tables into a store, which is the same whichever engine builds it.

    Also returns a description of the engine that ran.
    """
    require({f"--engine takes auto, {', '.join(ENGINES)}": engine_name in ("auto", *ENGINES)})
    name = choose_engine(engine_name, sum(table.count for table in tables))
    engine = ENGINES[name](workspace)
    store = save_graph(engine, build_graph(engine, tables, like_value, directed), location)
    return store, describe_engine(name, engine, store.shape)


def save_graph(engine: Engine, graph: Graph, location: Location) -> GraphStore:
    """Write the store's tables and manifest into a folder."""
    links, item_chunking = graph.links, Chunking.of(graph.links.shape.items, 0)
    shares = [graph.first_shares] if graph.first_shares else []

    def vertices(
        users: pa.Table, friends: Entries, behaviors: Entries, firsts: Floats | None = None
    ) -> Iterator[pa.Table]:
        columns = [
            np.array(friends.span),
            users["user"],
            friends.row_counts(),
            behaviors.row_counts(),
        ]
        columns.append(pa.nulls(len(users), pa.float32()) if firsts is None else firsts)
        yield pa.table(columns, schema=TABLES["vertices"])

    def edges(friends: Entries) -> Iterator[pa.Table]:
        once = friends[friends.ids < friends.columns]
        yield pa.table([once.ids, once.columns], schema=TABLES["edges"])

    def follows(entries: Entries) -> Iterator[pa.Table]:
        yield pa.table([entries.ids, entries.columns], schema=DIRECTED_TABLES["follows"])

    def items(chunk: int, names: pa.Table) -> Iterator[pa.Table]:
        yield pa.table(
            [np.array(item_chunking.span(chunk), int), names["item"]], schema=TABLES["items"]
        )

    def behaviors(entries: Entries) -> Iterator[pa.Table]:
        yield pa.table(
            [entries.ids, entries.columns, entries.weights_or_ones], schema=TABLES["behaviors"]
        )

    with engine.stage("save store") as stage:

        def save(name: str, rows: Callable[..., Iterable[pa.Table]], *inputs: Pieces[Any]) -> None:
            stage.save(rows, *inputs, schema=DIRECTED_TABLES[name], location=location / name)

        save("vertices", vertices, graph.users, links.friends, links.behaviors, *shares)
        save("edges", edges, links.friends)
        save("items", items, item_chunking.chunks, graph.items)
        save("behaviors", behaviors, links.behaviors)
        save("attributes", lambda rows: [rows], graph.attributes)
        if links.follows:
            save("follows", follows, links.follows)
    directed = links.follows is not None
    store = GraphStore(
        location,
        links.shape,
        graph.counts,
        graph.caveats,
        directed,
        bool(shares),
        graph.decimal,
    )
    tables = {
        name: {"rows": rows, "files": take_inventory(location / name)}
        for name, rows in store._expected_rows.items()
    }
    (location / MANIFEST).write_json(
        store.describe() | {"tables": tables, "decimal": store.decimal}
    )
    return store


def load_graph(engine: Engine, store: GraphStore) -> Graph:
    """Read the store's GraphFrame, and the tables beside it, into the engine's chunks."""
    shape, frame = store.shape, store.graphframe()
    chunking, item_chunking = shape.chunking, Chunking.of(shape.items, 0)
    pairs = "follows" if store.directed else "edges"  # the friendships follow from either
    vertex_columns = ["id", "user", "first_share"] if store.has_first_shares else ["id", "user"]
    frames = {
        "vertices": frame.vertices.select(*vertex_columns),
        pairs: store.table("follows") if store.directed else frame.edges,
        **{name: store.table(name) for name in ("items", "behaviors", "attributes")},
    }

    def address(batch: Batch) -> Iterator[tuple[int, object]]:
        yield DRIVER, len(batch.table)
        yield from network.route_to_chunks(
            item_chunking if batch.name == "items" else chunking, batch.table
        )

    def send(name: str) -> Pieces[Any]:
        expected = store._expected_rows[name]
        mail = stage.send(
            address, [SavedTable(name, store.location / name, frames[name], expected)]
        )
        _check_rows(store.location, name, sum(mail.answers), expected)
        return mail

    with engine.stage("load store") as stage:
        mail = {name: send(name) for name in frames}
        friends = network.gather_links(stage, chunking, mail[pairs], network.FRIENDS)
        behaviors = network.gather_links(stage, chunking, mail["behaviors"], network.BEHAVIORS)
        users = network.gather_names(stage, chunking, mail["vertices"], "user")
        items = network.gather_names(stage, item_chunking, mail["items"], "item")
        attributes = network.gather_attributes(stage, chunking, mail["attributes"])
        follows, followers, shares = None, None, None
        if store.directed:
            follows, followers = network.gather_follows(stage, chunking, mail[pairs])
        if store.has_first_shares:
            shares = stage.map(_first_shares, chunking.chunks, mail["vertices"])
        stage.drop(*mail.values())
    links = Links(shape, friends, behaviors, follows, followers)
    return Graph(
        links,
        users,
        items,
        attributes,
        store.counts,
        store.caveats,
        shares,
        store.decimal,
    )


def _first_shares(_: int, parts: list[pa.Table]) -> Floats:
    shares: Floats = pa.concat_tables(parts).sort_by("id")["first_share"].to_numpy()
    return shares
