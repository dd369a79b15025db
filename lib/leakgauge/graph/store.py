"""The graph store: a versioned folder of Parquet tables, which opens as a GraphFrame."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from leakgauge.arrays import Floats
from leakgauge.caveats import Caveat
from leakgauge.engines.engine import DRIVER, Batch, Engine, Pieces, SavedTable
from leakgauge.errors import InputError
from leakgauge.graph import network
from leakgauge.graph.chunks import Entries
from leakgauge.graph.network import Graph, GraphShape, Links
from leakgauge.runs.result_folder import losses, take_inventory
from leakgauge.runs.storage import Location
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

    def _write_manifest(self) -> None:
        """It lists every caveat under `warnings`, and the doubts among them again."""
        manifest = {
            "format_version": FORMAT_VERSION,
            "shape": asdict(self.shape),
            "counts": self.counts,
            "warnings": list(self.warnings),
            "directed": self.directed,
            "has_first_shares": self.has_first_shares,
            "doubts": [caveat.text for caveat in self.caveats if caveat.severity == "doubt"],
            "tables": {
                name: {"rows": rows, "files": take_inventory(self.location / name)}
                for name, rows in self._expected_rows.items()
            },
            "decimal": self.decimal,
        }
        (self.location / MANIFEST).write_json(manifest)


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

    Early stores have no such record, so its rows are counted instead.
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


def save_graph(engine: Engine, graph: Graph, location: Location) -> GraphStore:
    """Write the store's tables and manifest into a folder."""
    links, item_chunking = graph.links, graph.links.shape.item_chunking
    shares = [graph.first_shares] if graph.first_shares else []

    def vertices(
        users: pa.Table, friends: Entries, behaviors: Entries, firsts: Floats | None = None
    ) -> list[Any]:
        degrees = friends.row_counts(), behaviors.row_counts()
        first_shares = pa.nulls(len(users), pa.float32()) if firsts is None else firsts
        return [np.array(friends.span), users["user"], *degrees, first_shares]

    def edges(friends: Entries) -> list[Any]:
        once = friends[friends.ids < friends.columns]
        return [once.ids, once.columns]

    def items(chunk: int, names: pa.Table) -> list[Any]:
        return [np.array(item_chunking.span(chunk), int), names["item"]]

    def behaviors(entries: Entries) -> list[Any]:
        return [entries.ids, entries.columns, entries.weights_or_ones]

    def save(name: str, columns_of: Callable[..., list[Any]], *inputs: Pieces[Any]) -> None:
        schema = DIRECTED_TABLES[name]
        stage.save(
            lambda *pieces: [pa.table(columns_of(*pieces), schema=schema)],
            *inputs,
            schema=schema,
            location=location / name,
        )

    with engine.stage("save store") as stage:
        save("vertices", vertices, graph.users, links.friends, links.behaviors, *shares)
        save("edges", edges, links.friends)
        save("items", items, item_chunking.chunks, graph.items)
        save("behaviors", behaviors, links.behaviors)
        save("attributes", lambda rows: rows.columns, graph.attributes)
        if links.follows:
            save("follows", lambda follows: [follows.ids, follows.columns], links.follows)
    directed = links.follows is not None
    store = GraphStore(
        location, links.shape, graph.counts, graph.caveats, directed, bool(shares), graph.decimal
    )
    store._write_manifest()
    return store


def load_graph(engine: Engine, store: GraphStore) -> Graph:
    """Read the store's GraphFrame, and the tables beside it, into the engine's chunks."""
    shape, frame = store.shape, store.graphframe()
    chunking, item_chunking = shape.chunking, shape.item_chunking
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
        links, users, items, attributes, store.counts, store.caveats, shares, store.decimal
    )


def _first_shares(_: int, parts: list[pa.Table]) -> Floats:
    shares: Floats = pa.concat_tables(parts).sort_by("id")["first_share"].to_numpy()
    return shares
