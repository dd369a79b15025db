"""The graph store: a versioned folder of Parquet tables, which opens as a GraphFrame."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from leakgauge.caveats import Caveat
from leakgauge.engines.engine import DRIVER, Batch, Engine, Pieces, SavedTable
from leakgauge.errors import InputError
from leakgauge.graph import network
from leakgauge.graph.chunks import AS_DST, AS_SRC, Entries, ids_in
from leakgauge.graph.network import Graph, GraphShape, Links
from leakgauge.graph.published import CELLS, PublishedColumn
from leakgauge.runs.result_folder import losses, take_inventory
from leakgauge.runs.storage import Location
from leakgauge.sentences import counted

if TYPE_CHECKING:
    from graphframes import GraphFrame

# Formats 1 and 2 lack `cells` and the edges' `ways`. Format 1 has `tiles`, which is not read.
FORMAT_VERSION = 3
MANIFEST = "graph.json"

# Ids count from 0, in the sorted order of the users' or items' names.
TABLES = {
    "vertices": pa.schema(
        {
            "id": pa.int32(),
            "user": pa.string(),
            "degree": pa.int32(),
            "behaviors": pa.int32(),
            "first_share": pa.float32(),  # of the user's distinct edge rows, in which they are src
        }
    ),
    "edges": pa.schema({"src": pa.int32(), "dst": pa.int32()}),  # each once, with src < dst
    "items": pa.schema({"id": pa.int32(), "item": pa.string()}),
    "behaviors": network.BEHAVIORS,
    "attributes": network.ATTRIBUTES,
}
ALL_TABLES = TABLES | {"follows": TABLES["edges"], "cells": CELLS}  # in `follows`, src follows dst
EDGES_WITH_WAYS = TABLES["edges"].append(network.ENDS.field("ways"))  # as the files have them


@dataclass(frozen=True)
class GraphStore:
    """An ingested graph. `counts` tells what was read, merged and dropped on the way in."""

    location: Location
    shape: GraphShape
    counts: dict[str, int]
    caveats: tuple[Caveat, ...]
    columns: tuple[PublishedColumn, ...]
    directed: bool = False
    decimal: str | None = None  # the decimal mark in the attributes' values, if that is known

    @property
    def is_old(self) -> bool:
        """Whether it is of a format that kept no cells."""
        return "cells" not in self.counts

    @property
    def size(self) -> int:
        """The rows by which an engine is chosen."""
        rows = sum(self.counts[f"{name}_rows"] for name in ("edge", "behavior", "attribute"))
        return rows + self.counts.get("cells", 0)

    @property
    def warnings(self) -> tuple[str, ...]:
        """The text of each caveat."""
        return tuple(map(str, self.caveats))

    def table(self, name: str) -> DataFrame:
        """One of vertices, edges, items, behaviors, attributes and cells, or follows."""
        if name == "follows":
            self.require_direction()
        return (self.location / name).read_table(from_arrow_schema(ALL_TABLES[name]))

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
        names = [name for name in ALL_TABLES if name in TABLES or name in self.counts]
        return {name: self.counts["users" if name == "vertices" else name] for name in names}

    def _write_manifest(self) -> None:
        """It lists every caveat under `warnings`, and the doubts among them again."""
        manifest = {
            "format_version": FORMAT_VERSION,
            "shape": asdict(self.shape),
            "counts": self.counts,
            "warnings": list(self.warnings),
            "directed": self.directed,
            "columns": list(map(asdict, self.columns)),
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
        columns=tuple(_columns_in(manifest)),
        decimal=manifest.get("decimal"),
    )
    if missing := [name for name in store._expected_rows if not (location / name).exists()]:
        raise InputError(f"the graph store {location} has lost {', '.join(missing)}; ingest again")
    for name, rows in store._expected_rows.items():
        _check_table(location, name, rows, manifest.get("tables", {}).get(name))
    return store


def _columns_in(manifest: dict[str, Any]) -> Iterator[PublishedColumn]:
    """What the store's tables showed. For an earlier format, that follows from what was counted."""
    if "columns" in manifest:
        yield from (PublishedColumn(**column) for column in manifest["columns"])
        return
    counts, warnings = manifest["counts"], manifest.get("warnings", ())
    yield from (PublishedColumn("", "ids"), PublishedColumn("", "order", is_kept=False))
    if counts["edges"]:
        yield PublishedColumn("edges", "direction", is_kept=manifest.get("directed", False))
    if counts["behaviors"]:
        yield from (PublishedColumn("behaviors", "items"), PublishedColumn("behaviors", "ratings"))
    if any(counts[f"repeated_{table}"] for table in ("edges", "behaviors", "attributes")):
        yield PublishedColumn("", "repeats", is_kept=False)
    if counts["self_loops"]:
        yield PublishedColumn("edges", "loops", is_kept=False)
    # Format 1 does not say which columns it left out.
    if manifest["format_version"] == 1 or any("The job ignores" in text for text in warnings):
        yield PublishedColumn("", "further", is_kept=False)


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
    assert links.cells is not None

    def vertices(users: pa.Table, friends: Entries, behaviors: Entries) -> list[Any]:
        assert friends.ways is not None
        first, second = (friends[friends.ways & way > 0].row_counts() for way in (AS_SRC, AS_DST))
        shares = np.where(first + second, first / np.maximum(first + second, 1), 0.5)
        degrees = friends.row_counts(), behaviors.row_counts()
        return [ids_in(friends.span), users["user"], *degrees, shares.astype(np.float32)]

    def edges(friends: Entries) -> list[Any]:
        once = friends[friends.ids < friends.columns]
        return [once.ids, once.columns, once.ways]

    def follows(friends: Entries) -> list[Any]:
        followed = friends.as_src()
        return [followed.ids, followed.columns]

    def items(chunk: int, names: pa.Table) -> list[Any]:
        return [ids_in(item_chunking.span(chunk)), names["item"]]

    def behaviors(entries: Entries) -> list[Any]:
        return [entries.ids, entries.columns, entries.weights_or_ones]

    def save(name: str, columns_of: Callable[..., list[Any]], *inputs: Pieces[Any]) -> None:
        schema = EDGES_WITH_WAYS if name == "edges" else ALL_TABLES[name]
        stage.save(
            lambda *pieces: [pa.table(columns_of(*pieces), schema=schema)],
            *inputs,
            schema=schema,
            location=location / name,
        )

    with engine.stage("save store") as stage:
        save("vertices", vertices, graph.users, links.friends, links.behaviors)
        save("edges", edges, links.friends)
        save("items", items, item_chunking.chunks, graph.items)
        save("behaviors", behaviors, links.behaviors)
        save("attributes", lambda rows: rows.columns, graph.attributes)
        save("cells", lambda rows: rows.columns, links.cells)
        if graph.directed:
            save("follows", follows, links.friends)
    store = GraphStore(
        location,
        links.shape,
        graph.counts,
        graph.caveats,
        links.columns,
        graph.directed,
        graph.decimal,
    )
    store._write_manifest()
    return store


def load_graph(engine: Engine, store: GraphStore) -> Graph:
    """Read the store's GraphFrame, and the tables beside it, into the engine's chunks."""
    shape, frame = store.shape, store.graphframe()
    chunking, item_chunking = shape.chunking, shape.item_chunking
    frames = {
        "vertices": frame.vertices.select("id", "user"),
        **{name: store.table(name) for name in ("items", "behaviors", "attributes")},
    }
    pairs = "follows" if store.directed else "edges"  # the friendships follow from either
    if store.directed or store.is_old:
        frames[pairs] = store.table(pairs)
    else:
        frames[pairs] = (store.location / pairs).read_table(from_arrow_schema(EDGES_WITH_WAYS))
    if store.counts.get("cells"):
        frames["cells"] = store.table("cells")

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
        friends = network.gather_links(stage, chunking, mail[pairs], network.ENDS)
        behaviors = network.gather_links(stage, chunking, mail["behaviors"], network.BEHAVIORS)
        users = network.gather_names(stage, chunking, mail["vertices"], "user")
        items = network.gather_names(stage, item_chunking, mail["items"], "item")
        attributes = network.gather_attributes(stage, chunking, mail["attributes"])
        cells = stage.map(
            lambda _, parts=(): network.sorted_cells(parts),
            chunking.chunks,
            *([mail["cells"]] if "cells" in mail else []),
        )
        stage.drop(*mail.values())
    links = Links(shape, friends, behaviors, cells, store.columns)
    known = store.counts, store.caveats, store.directed, store.decimal, store.is_old
    return Graph(links, users, items, attributes, *known)
