"""Keeping, as cells, all that is lost when a graph's rows are merged into links.

published.py says which cells there are. Some can be told from a batch of rows alone. The others
depend on all the rows of a user, and are found in each chunk's mail.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import PieceAndAnswer, SavedTable
from leakgauge.engines.tables import summed, with_size
from leakgauge.graph import network
from leakgauge.graph.chunks import AS_SRC
from leakgauge.graph.published import CELLS, Holds, PublishedColumn, cells_of
from leakgauge.tables.columns import FURTHER_PREFIX, UNNAMED

# For the attack on the order of rows, a user's first rows in the edges and behaviors are kept: so
# many, or fewer if those of all users would pass `MAX_ORDER_CELLS`.
FIRST_ROWS = 16
MAX_ORDER_CELLS = 2_000_000

_HOLDS: dict[str, tuple[Holds, ...]] = {
    "edges": ("direction", "repeats", "loops", "order"),
    "behaviors": ("items", "ratings", "repeats", "order"),
    "attributes": ("repeats", "blanks", "order"),
    "profiles": ("order",),
}
_ROLES = {"items": "item", "ratings": "value"}  # the columns that the user has headings for
_ONLY_WITH_CELLS = ("repeats", "loops", "blanks")


def possible_columns(tables: Sequence[SavedTable]) -> tuple[PublishedColumn, ...]:
    columns = [PublishedColumn("", "ids")]
    for table in tables:
        columns += [
            PublishedColumn(table.name, holds, table.headings.get(_ROLES.get(holds, ""), ""))
            for holds in _HOLDS[table.name]
        ]
        columns += [PublishedColumn(table.name, "further", name) for name in table.further]
        columns += [
            PublishedColumn(table.name, "further", name, is_kept=False) for name in table.unread
        ]
    if "attributes" not in (table.name for table in tables):  # the profiles' rows can repeat too
        columns.append(PublishedColumn("attributes", "repeats"))
    return tuple(replace(column, number=number) for number, column in enumerate(columns))


@dataclass(frozen=True)
class CellKeeper:
    columns: tuple[PublishedColumn, ...]
    disclosers: int  # at most so many users have an attribute
    has_ratings: bool
    orders_everyone: bool = False  # keep the order of the rows of users without an attribute too

    @cached_property
    def _by_use(self) -> dict[tuple[str, str], PublishedColumn]:
        return {(column.table, column.holds): column for column in self.columns}

    def found_in(self, filled: set[int]) -> tuple[PublishedColumn, ...]:
        """The columns that the graph has, given the numbers of those with any cell."""

        def needs_cells(column: PublishedColumn) -> bool:
            """A separator at the end of each line makes a column without a heading or a cell."""
            is_unnamed = column.holds == "further" and UNNAMED.fullmatch(column.heading)
            return bool(is_unnamed and column.is_kept) or column.holds in _ONLY_WITH_CELLS

        return tuple(
            each for each in self.columns if each.number in filled or not needs_cells(each)
        )

    def of_batch(self, table: str, rows: pa.Table, places: pa.Table) -> Iterator[pa.Table]:
        """`rows` are as they were read, and `places` has their `id`, `row` and any `other`."""

        def cells(column: PublishedColumn, is_wanted: pa.Array, texts: pa.Array | None) -> pa.Table:
            wanted = places if texts is None else places.append_column("text", texts)
            wanted = wanted.filter(is_wanted)
            return cells_of(column, dict(zip(wanted.column_names, wanted.columns, strict=True)))

        further = (
            c for c in self.columns if (c.table, c.holds, c.is_kept) == (table, "further", True)
        )
        for index, column in enumerate(further):
            texts = rows[f"{FURTHER_PREFIX}{index}"]
            yield (found := cells(column, texts.is_valid(), texts))
            if table == "edges":
                turned = {
                    "id": found["other"],
                    "other": found["id"],
                    "is_src": pc.invert(found["is_src"]),
                }
                yield cells_of(column, {**turned, "row": found["row"], "text": found["text"]})
        if table == "edges":
            yield cells(self._by_use[table, "loops"], pc.equal(places["id"], places["other"]), None)
        elif table == "behaviors" and self.has_ratings:
            yield cells(self._by_use[table, "ratings"], rows["value"].is_null(), None)
        elif table == "attributes":
            yield cells(self._by_use[table, "blanks"], rows["value"].is_null(), rows["attribute"])
            yield cells(self._by_use[table, "order"], rows["value"].is_valid(), rows["attribute"])
        elif table == "profiles":
            yield cells(self._by_use[table, "order"], rows["starts_row"], None)

    def gather(self, _: int, mail: list[pa.Table]) -> PieceAndAnswer[pa.Table]:
        """A chunk's cells. The answer is how many, and the numbers of their columns."""
        attributes = network.concat_matching(network.ATTRIBUTES, mail)
        repeated = summed([with_size(attributes)], attributes.column_names, "size")
        repeated = repeated.filter(pc.field("size") > 1)
        counts = {"id": repeated["id"], "text": repeated["size"]}
        parts = [cells_of(self._by_use["attributes", "repeats"], counts)]
        parts += self._first_of_each_attribute(network.concat_matching(CELLS, mail))
        for table, schema in [("edges", network.ENDS), ("behaviors", network.BEHAVIORS)]:
            if len(rows := network.concat_matching(schema.append(CELLS.field("row")), mail)):
                ordered = rows if self.orders_everyone else attributes
                parts += self._of_links(table, rows, ordered["id"].unique())
        cells = network.sorted_cells(parts)
        return PieceAndAnswer(cells, (len(cells), set(cells["column"].unique().to_pylist())))

    def _first_of_each_attribute(self, cells: pa.Table) -> Iterator[pa.Table]:
        """Of a user's rows on one attribute, the order keeps one. More would tell of its values."""
        if not (order := self._by_use.get(("attributes", "order"))):
            yield cells
            return
        is_order = pc.field("column") == order.number
        firsts = cells.filter(is_order).group_by(["id", "text"]).aggregate([("row", "min")])
        yield cells.filter(~is_order)
        yield cells_of(
            order, {"id": firsts["id"], "text": firsts["text"], "row": firsts["row_min"]}
        )

    def _of_links(self, table: str, rows: pa.Table, disclosers: pa.Array) -> Iterator[pa.Table]:
        """The cells on the order and the repeats of a chunk's edges or behaviors."""
        ids, others, third, places = (column.to_numpy() for column in rows.columns)
        is_src = third == AS_SRC if table == "edges" else np.ones(len(ids), bool)

        def at(positions: np.ndarray | slice) -> dict[str, np.ndarray]:
            return {"id": ids[positions], "other": others[positions], "is_src": is_src[positions]}

        wanted = np.flatnonzero(pc.is_in(rows["id"], disclosers))
        lists = 2 * ids[wanted].astype(np.int64) + is_src[wanted]
        order = np.lexsort([places[wanted], lists])
        earlier = np.arange(len(order)) - np.searchsorted(lists[order], lists[order])
        most = np.clip(MAX_ORDER_CELLS // max(1, self.disclosers), 1, FIRST_ROWS)
        firsts = wanted[order[earlier < most]]
        yield cells_of(self._by_use[table, "order"], at(firsts) | {"row": places[firsts]})

        ratings = self._by_use[table, "ratings"] if table == "behaviors" else None
        links = at(slice(None)) | {"row": places, "text": third}
        repeats = self._by_use[table, "repeats"]
        yield from cells_of_repeats(links, repeats, ratings if self.has_ratings else None)


def cells_of_repeats(
    rows: Mapping[str, np.ndarray], repeats: PublishedColumn, ratings: PublishedColumn | None
) -> Iterator[pa.Table]:
    """The cells on those of a chunk's rows that repeat. The rows' `text` is their rating."""
    ids = rows["id"]
    keys = rows["other"].astype(np.int64) << 32 | (ids - ids.min()) << 1 | rows["is_src"]
    ascending = np.sort(keys)
    if not len(again := ascending[1:][ascending[1:] == ascending[:-1]]):
        return
    repeated = np.flatnonzero(pc.is_in(pa.array(keys), pa.array(again)))
    _, one, counts = np.unique(keys[repeated], return_index=True, return_counts=True)
    links = {name: rows[name][repeated[one]] for name in ("id", "other", "is_src")}
    yield cells_of(repeats, links | {"text": counts})
    if ratings:
        yield cells_of(ratings, {name: column[repeated] for name, column in rows.items()})
