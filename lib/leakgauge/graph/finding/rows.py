"""All that a graph shows of its users, in one form: links to subjects, and cells on those links.

| table | a link's subject | its cells |
| --- | --- | --- |
| behaviors | an item | the rating, how often the row repeats, and each further column |
| edges | a friend | who came first, how often the row repeats, and each further column |
| profiles | an attribute's value, or a cell that is about no item and no friend | none |
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Pieces
from leakgauge.engines.hashing import hash_of
from leakgauge.engines.tables import distinct_texts, text_hashes
from leakgauge.graph.chunks import Entries, find_sorted
from leakgauge.graph.network import Graph
from leakgauge.graph.published import CELLS, PublishedColumn, cells_in
from leakgauge.tables.features import Cells

TABLES = ("behaviors", "edges", "profiles")
# The ids are new and the rows shuffled, and the items' names only say which item is which.
NOT_SEARCHED = ("ids", "order", "items")


@dataclass(frozen=True)
class Field:
    """One column of a table's links, or without a column the links themselves."""

    table: str
    column: PublishedColumn | None = None


def searched_columns(graph: Graph) -> list[PublishedColumn]:
    has_ratings = graph.counts["bare_likes"] < graph.counts["behavior_rows"]
    return [
        column
        for column in graph.links.columns
        if column.is_kept and column.holds not in NOT_SEARCHED
        if has_ratings or column.holds != "ratings"
    ]


def fields_of(columns: Sequence[PublishedColumn]) -> list[Field]:
    """The links of each of the `TABLES` come first."""
    on_links = (c for c in columns if c.table in ("behaviors", "edges") and c.holds != "loops")
    return [*map(Field, TABLES), *(Field(column.table, column) for column in on_links)]


def pieces_of(graph: Graph) -> list[Pieces[Any]]:
    """The inputs from which a task makes its `ChunkRows`."""
    links = graph.links
    return [links.behaviors, links.friends, graph.attributes, *filter(None, [links.cells])]


@dataclass(frozen=True, eq=False)
class ChunkRows:
    """The rows of one chunk of users."""

    span: range
    links: dict[str, Entries]  # by table
    stored: pa.Table  # the `CELLS`

    @classmethod
    def of(
        cls,
        columns: Sequence[PublishedColumn],
        behaviors: Entries,
        friends: Entries,
        attributes: pa.Table,
        stored: pa.Table | None = None,
    ) -> ChunkRows:
        stored = CELLS.empty_table() if stored is None else stored
        ids = [attributes["id"].to_numpy()]
        facts = [hash_of(*(text_hashes(name, attributes[name]) for name in ("attribute", "value")))]
        for column in (column for column in columns if column.table != "behaviors"):
            cells = cells_in(stored, column)
            if column.table == "edges":
                cells = cells.filter(pc.equal(cells["id"], cells["other"]))
            ids.append(cells["id"].to_numpy())
            facts.append(text_hashes(str(column.number), cells["text"]))
        subjects = np.concatenate(facts) >> np.uint64(33)
        profiles = Entries.of(friends.span, np.concatenate(ids), subjects)
        links = dict(zip(TABLES, (behaviors, friends, profiles), strict=True))
        return cls(friends.span, links, stored)

    def lengths(self, tables: Sequence[str]) -> Any:
        """Each user's number of links in these tables."""
        return sum(self.links[table].row_counts() for table in tables)

    def cells(self, field: Field, links: Entries) -> Cells:
        """At least one cell for each of some links, in their order. No cell is an empty text."""
        column = field.column
        holds = column.holds if column else ""
        usual = {"ratings": links.weights, "direction": links.ways}.get(holds)
        if usual is None:
            texts, codes = pa.array([""]), np.zeros(len(links), np.int32)
        else:
            values, codes = distinct_texts(pa.chunked_array([usual]))
            texts = values.cast(pa.string())
        if column and len(stored := cells_in(self.stored, column)):
            keys = stored["other"].to_numpy().astype(np.int64) << 32
            keys |= stored["id"].to_numpy() - self.span.start
            positions, is_linked = find_sorted(links.cell_keys, keys)
            own_texts, own_codes = distinct_texts(stored["text"].filter(is_linked))
            rest = np.flatnonzero(np.bincount(positions[is_linked], minlength=len(links)) == 0)
            positions = np.concatenate([positions[is_linked], rest])
            order = np.argsort(positions, kind="stable")
            codes = np.concatenate([own_codes + np.int32(len(texts)), codes[rest]])[order]
            texts = pa.concat_arrays([texts, own_texts])
            links = links[positions[order]]
        return Cells(len(self.span), links.rows, texts, codes, links.columns)
