"""A graph as an engine holds it, and how rows are sorted into it.

Each row is first mailed to the chunk of its user. A `gather_` function then turns each chunk's mail
into that chunk's piece of one matrix or table. Both ingesting and loading a store end with this.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.caveats import Caveat
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.graph.chunks import AS_DST, AS_SRC, Chunking, Entries
from leakgauge.graph.published import CELLS, PublishedColumn, still_published, unseen_doubts

Mail = Pieces[list[pa.Table]]

# The kinds of table that a chunk is sent. They may share one mail, and differ by their columns.
FRIENDS = pa.schema({"id": pa.int32(), "friend": pa.int32()})
ENDS = FRIENDS.append(pa.field("ways", pa.int8()))  # as in `Entries`
BEHAVIORS = pa.schema({"id": pa.int32(), "item": pa.int32(), "value": pa.float32()})
ATTRIBUTES = pa.schema({"id": pa.int32(), "attribute": pa.string(), "value": pa.string()})


@dataclass(frozen=True)
class GraphShape:
    """A graph's sizes, and what the attacks need to know of it before they start."""

    users: int
    linked_users: int  # those with a friend or a behavior
    edges: int
    items: int
    behaviors: int
    max_degree: int
    spectral_radius: float  # the largest eigenvalue of the adjacency matrix
    chunk_rows: int  # users in each chunk

    @property
    def average_degree(self) -> float:
        return 2 * self.edges / max(1, self.linked_users)

    @property
    def chunking(self) -> Chunking:
        return Chunking(self.users, self.chunk_rows)

    @property
    def item_chunking(self) -> Chunking:
        return Chunking.of(self.items, 0)

    def describe(self) -> dict[str, Any]:
        return {**asdict(self), "average_degree": self.average_degree}


@dataclass(frozen=True)
class Links:
    """What an attacker sees of a graph, apart from the attributes."""

    shape: GraphShape
    friends: Pieces[Entries]  # users by users; each friendship is there in both directions
    behaviors: Pieces[Entries]  # users by items
    cells: Pieces[pa.Table] | None = None  # by chunk: the `CELLS`, sorted
    columns: tuple[PublishedColumn, ...] = ()  # only the cells of these may be used
    withheld: tuple[PublishedColumn, ...] = ()  # the other columns


@dataclass(frozen=True)
class Graph:
    """A whole graph on an engine. `counts` tells what was read, merged and dropped on the way."""

    links: Links
    users: Pieces[pa.Table]  # by chunk: `user`, the names in the order of their ids
    items: Pieces[pa.Table]  # likewise, by chunks of items: `item`
    attributes: Pieces[pa.Table]  # by chunk: `id`, `attribute` and `value`, sorted
    counts: dict[str, int]
    caveats: tuple[Caveat, ...]
    directed: bool = False  # its holder said that src follows dst
    decimal: str | None = None  # the decimal mark in the attributes' values, if that is known
    is_from_old_store: bool = False  # which kept no cells


def withhold(
    engine: Engine,
    graph: Graph,
    withheld: Sequence[str],
    attributes: Sequence[str] = (),
    is_published: Callable[[PublishedColumn], bool] = lambda _: True,
) -> Graph:
    """The graph as it will be published, with a doubt if some of that cannot be attacked.

    The names of its `attributes` are only for the message about an unknown name.
    """
    links = graph.links
    columns = tuple(filter(is_published, still_published(links.columns, withheld, attributes)))
    withheld_columns = tuple(column for column in links.columns if column not in columns)
    if any(column.holds == "ratings" for column in withheld_columns):
        likes = engine.map(lambda rated: replace(rated, weights=None), links.behaviors)
        links = replace(links, behaviors=likes)
    caveats = (*unseen_doubts(columns, graph.is_from_old_store), *graph.caveats)
    return replace(
        graph, links=replace(links, columns=columns, withheld=withheld_columns), caveats=caveats
    )


def measure_links(
    engine: Engine, friends: Pieces[Entries], behaviors: Pieces[Entries]
) -> dict[str, int]:
    """Those fields of a `GraphShape` that can be counted from the links."""

    def measure(friends: Entries, behaviors: Entries) -> list[int]:
        degrees = friends.row_counts()
        linked = np.count_nonzero(degrees + behaviors.row_counts())
        return [len(friends), len(behaviors), int(linked), int(degrees.max())]

    ends, rated, linked, degrees = zip(*engine.ask(measure, friends, behaviors), strict=True)
    return {
        "edges": sum(ends) // 2,
        "behaviors": sum(rated),
        "linked_users": sum(linked),
        "max_degree": max(degrees),
    }


def describe_engine(name: str, engine: Engine, shape: GraphShape) -> dict[str, Any]:
    """For a summary. `slices` is always 1, since a task computes all of an attribute's values."""
    chunks = len(shape.chunking.chunks.keys)
    return {"name": name, "chunks": chunks, "blocks": engine.blocks(chunks), "slices": 1}


def route_to_chunks(chunking: Chunking, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Send rows to the chunk of their `id`, and an edge to the chunks of both of its ends."""
    if "src" in table.column_names:
        has_ways = "ways" in table.column_names
        ways = table["ways"].to_numpy() if has_ways else np.full(len(table), AS_SRC, np.int8)
        turned = np.array([0, AS_DST, AS_SRC, AS_SRC + AS_DST], np.int8)[ways]
        row = {"row": table["row"]} if "row" in table.column_names else {}
        table = pa.concat_tables(
            pa.table({"id": table[own], "friend": table[other], "ways": own_ways, **row})
            for own, other, own_ways in [("src", "dst", ways), ("dst", "src", turned)]
        )
    return chunking.scatter(table["id"].to_numpy(), table)


def gather_links(
    engine: Engine, chunking: Chunking, mail: Mail, schema: pa.Schema
) -> Pieces[Entries]:
    """The sparse matrix of the mail's `FRIENDS`, `ENDS` or `BEHAVIORS`. Repeats are merged."""
    make = Entries.of_edges if schema is ENDS else Entries.of

    def gather(chunk: int, parts: list[pa.Table]) -> Entries:
        columns = (column.to_numpy() for column in concat_matching(schema, parts).columns)
        return make(chunking.span(chunk), *columns)

    return engine.map(gather, chunking.chunks, mail)


def gather_attributes(engine: Engine, chunking: Chunking, mail: Mail) -> Pieces[pa.Table]:
    """Each chunk's distinct `ATTRIBUTES` rows, sorted."""

    def gather(_: int, parts: list[pa.Table]) -> pa.Table:
        rows = concat_matching(ATTRIBUTES, parts).group_by(ATTRIBUTES.names, use_threads=False)
        return rows.aggregate([]).sort_by([(name, "ascending") for name in ATTRIBUTES.names])

    return engine.map(gather, chunking.chunks, mail)


def gather_names(engine: Engine, chunking: Chunking, mail: Mail, kind: str) -> Pieces[pa.Table]:
    """Each chunk's names of one `kind`, user or item, in the order of their ids.

    A chunk's answer is its number of names, and its first name.
    """
    schema = pa.schema({"id": pa.int32(), kind: pa.string()})

    def gather(_: int, parts: list[pa.Table]) -> PieceAndAnswer[pa.Table]:
        rows = concat_matching(schema, parts)
        names = rows.select([kind]).take(np.argsort(rows["id"].to_numpy()))
        return PieceAndAnswer(names, (len(names), names.slice(0, 1)))

    return engine.map(gather, chunking.chunks, mail)


def sorted_cells(parts: list[pa.Table]) -> pa.Table:
    """The `CELLS` among the parts, in an order that does not depend on that of the input's rows."""
    keys = ("column", "id", "other", "is_src", "text", "row")
    return concat_matching(CELLS, parts).sort_by([(key, "ascending") for key in keys])


def concat_matching(schema: pa.Schema, parts: list[pa.Table]) -> pa.Table:
    """One table of the schema's columns, from those parts that have all of the columns."""
    matching = [part for part in parts if set(part.column_names) >= set(schema.names)]
    return pa.concat_tables(
        [schema.empty_table(), *(part.select(schema.names).cast(schema) for part in matching)]
    )
