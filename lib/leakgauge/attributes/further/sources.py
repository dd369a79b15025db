"""Reading each thing that the files show in one way.

A source gives rows of a user's `id`, the `other` user or item that a cell is about, the `row`
that it stands in if a link has several, and its `text`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.arrays import Flags
from leakgauge.attributes.attacker import GraphAttacker
from leakgauge.attributes.stacked import FROM_ACTIVITY, FROM_BEHAVIORS, FROM_FRIENDS, own_attribute
from leakgauge.engines.engine import Pieces
from leakgauge.engines.hashing import hash_of
from leakgauge.graph.chunks import AS_DST, AS_SRC, Entries, find_sorted, names_at
from leakgauge.graph.published import PublishedColumn, cells_in, possible_attributes

NEARBY_ROWS = 2
TURN_FORMS = ("whole", "about")
ORDER_FORMS = ("order", "nearness", "remainders")


@dataclass(frozen=True, eq=False)
class ChunkTables:
    """All that is published of a chunk's users."""

    users: pa.Table
    friends: Entries
    behaviors: Entries
    cells: pa.Table
    items: list[pa.Table]  # the names of all of them
    attributes: pa.Table | None = None  # the other ones
    is_wanted: Flags | None = None  # if only some of the users are

    @staticmethod
    def inputs(attacker: GraphAttacker) -> list[Pieces[Any]]:
        """The pieces from which a task makes one."""
        links, others = attacker.links, attacker.other_attributes
        assert links.cells is not None
        pieces = [
            attacker.users,
            links.friends,
            links.behaviors,
            links.cells,
            attacker.items.whole(),
        ]
        return [*pieces, others.rows] if others else pieces

    def of_users(self, is_wanted: Flags) -> ChunkTables:
        def kept(rows: pa.Table) -> pa.Table:
            return rows.filter(is_wanted[rows["id"].to_numpy() - self.friends.span.start])

        friends, behaviors = (each[is_wanted[each.rows]] for each in (self.friends, self.behaviors))
        attributes = None if self.attributes is None else kept(self.attributes)
        return ChunkTables(
            self.users, friends, behaviors, kept(self.cells), self.items, attributes, is_wanted
        )

    def links_of(self, table: str) -> Entries:
        return self.friends if table == "edges" else self.behaviors


@dataclass(frozen=True, eq=False)
class Source:
    kind: str  # of evidence, as a report names it
    read: Callable[[ChunkTables], pa.Table]
    about: str | None = None  # what `other` stands for, if anything: edges, behaviors or pairs
    forms: tuple[str, ...] | None = None  # if not all that suit the cells
    # The forms that the first models have already. They only join in combinations, and what they
    # tell is not credited to the other forms.
    modelled: tuple[str, ...] = ()
    table: str | None = None  # in whose rows it stands beside other sources, as a column does


def sources_of_stacked(attacker: GraphAttacker) -> list[Source]:
    """All but the order of rows. Those that a holder can most easily withhold come last."""
    shape, columns = attacker.links.shape, attacker.links.columns
    sources = []
    for kind, table, size in [
        (FROM_FRIENDS, "edges", shape.edges),
        (FROM_BEHAVIORS, "behaviors", shape.behaviors),
    ]:
        if size:
            links, count = partial(_links, table), partial(_count, table)
            sources.append(Source(kind, links, forms=("whole",), modelled=("whole",)))
            sources.append(Source(FROM_ACTIVITY, count, forms=("order",), modelled=("order",)))
    if others := attacker.other_attributes:
        sources += [
            Source(own_attribute(name), partial(_attribute, name), table="profiles")
            for name in others.names
        ]
    for column in columns:
        if column.is_kept and column.holds != "order":
            sources += _of_column(column, _has_direction(attacker))
    return sources


def _has_direction(attacker: GraphAttacker) -> bool:
    return any(each.holds == "direction" and each.is_kept for each in attacker.links.columns)


def _of_column(column: PublishedColumn, has_direction: bool) -> Iterator[Source]:
    source = partial(Source, column.words)
    if column.holds == "ids":
        yield source(own_ids)
    elif column.holds == "items":
        yield source(_item_names, modelled=("whole",), table="items")
    elif column.holds == "direction":
        yield source(_ways, "edges")
    elif column.table in ("attributes", "profiles") or column.holds == "loops":
        yield source(partial(_of_users, column))
    else:
        table = column.table if column.holds in ("further", "ratings") else None
        yield source(partial(_of_links, column, False), column.table, table=table)
        if column.table == "edges" and column.holds == "further" and has_direction:
            yield source(partial(_of_links, column, True), "edges")  # it may describe one end alone


def sources_of_order(attacker: GraphAttacker) -> list[Source]:
    sources, withheld = [], possible_attributes(attacker.settings.withheld)
    is_merged = all(column.holds != "repeats" for column in attacker.links.columns)
    for column in attacker.links.columns:
        if column.holds == "order" and column.is_kept:
            by_end = column.table == "edges" and _has_direction(attacker)
            for ends in ([True], [False]) if by_end else ([True, False],):
                places = partial(_places, column, ends, is_merged, withheld)
                sources.append(Source(column.words, places, forms=ORDER_FORMS))
            if by_end or column.table == "behaviors":
                sources.append(Source(column.words, partial(_turns, column), "pairs", TURN_FORMS))
    return sources


def cell_rows(ids: Any, texts: Any, others: Any = None, rows: Any = None) -> pa.Table:
    others = np.full(len(ids), -1, np.int32) if others is None else others
    rows = np.full(len(ids), -1) if rows is None else rows
    return pa.table({"id": ids, "other": others, "row": rows, "text": pc.cast(texts, pa.string())})


def own_ids(tables: ChunkTables) -> pa.Table:
    rows = np.arange(len(tables.users), dtype=np.int32)
    rows = rows if tables.is_wanted is None else rows[tables.is_wanted]
    return cell_rows(rows + np.int32(tables.friends.span.start), tables.users["user"].take(rows))


def _links(table: str, tables: ChunkTables) -> pa.Table:
    """Only the form `whole` suits these, since the numbers follow the order of the names."""
    links = tables.links_of(table)
    return cell_rows(links.ids, links.columns)


def _count(table: str, tables: ChunkTables) -> pa.Table:
    ids = own_ids(tables)["id"].to_numpy()
    return cell_rows(ids, tables.links_of(table).row_counts()[ids - tables.friends.span.start])


def _item_names(tables: ChunkTables) -> pa.Table:
    return cell_rows(tables.behaviors.ids, names_at(tables.items, tables.behaviors.columns))


def _ways(tables: ChunkTables) -> pa.Table:
    friends, names = tables.friends, {AS_SRC: "first", AS_DST: "second", AS_SRC + AS_DST: "both"}
    texts = pa.array([names.get(ways) for ways in range(4)]).take(friends.ways)
    return cell_rows(friends.ids, texts, friends.columns)


def _attribute(name: str, tables: ChunkTables) -> pa.Table:
    assert tables.attributes is not None
    rows = tables.attributes.filter(pc.equal(tables.attributes["attribute"], name))
    return cell_rows(rows["id"], rows["value"])


def _of_users(column: PublishedColumn, tables: ChunkTables) -> pa.Table:
    cells = cells_in(tables.cells, column)
    return cell_rows(cells["id"], cells["text"])


def _of_links(column: PublishedColumn, as_src_only: bool, tables: ChunkTables) -> pa.Table:
    """A cell for each link. A link that has none stored gets its rating, or an empty text."""
    cells, links = cells_in(tables.cells, column), tables.links_of(column.table)
    if as_src_only:
        cells, links = cells.filter(cells["is_src"]), links.as_src()
    cells, positions = _still_linked(cells, links)
    rest = links[np.bincount(positions, minlength=len(links)) == 0]
    if column.holds == "ratings":
        texts = rest.weights_or_ones
    else:
        texts = pa.repeat("1" if column.holds == "repeats" else "", len(rest))
    stored = cell_rows(cells["id"], cells["text"], cells["other"], cells["row"])
    return pa.concat_tables([stored, cell_rows(rest.ids, texts, rest.columns)])


def _places(
    column: PublishedColumn,
    ends: list[bool],
    is_merged: bool,
    withheld: list[str],
    tables: ChunkTables,
) -> pa.Table:
    """Where a user's first rows stand. `ends` has the wanted values of their `is_src`."""
    cells = cells_in(tables.cells, column).filter(pc.field("is_src").isin(ends))
    if column.table in ("edges", "behaviors"):
        cells, links = _still_linked(cells, tables.links_of(column.table))
        if is_merged:  # of a repeated row, the first is taken to stay
            cells = cells.take(np.unique(links, return_index=True)[1])
    elif withheld:
        cells = cells.filter(~pc.field("text").isin(withheld))
    return cell_rows(cells["id"], cells["row"])


def _turns(column: PublishedColumn, tables: ChunkTables) -> pa.Table:
    cells = cells_in(tables.cells, column).filter(pc.field("is_src"))
    cells, _ = _still_linked(cells, tables.links_of(column.table))
    return turns(cells, cells["row"].to_numpy())


def turns(cells: pa.Table, places: NDArray[Any]) -> pa.Table:
    """For two of a user's items or friends at nearby places, which of them comes first."""
    ids, others = cells["id"].to_numpy(), cells["other"].to_numpy()
    order = np.lexsort([others, places, ids])
    ids, others = ids[order], others[order]
    parts = []
    for step in range(1, NEARBY_ROWS + 1):
        first = np.flatnonzero((ids[step:] == ids[:-step]) & (others[step:] != others[:-step]))
        ends = others[first], others[first + step]
        pairs = (hash_of(np.minimum(*ends), np.maximum(*ends)) >> np.uint64(33)).astype(np.int32)
        parts.append(cell_rows(ids[first], pa.array(ends[0] < ends[1]), pairs))
    return pa.concat_tables(parts)


def _still_linked(cells: pa.Table, links: Entries) -> tuple[pa.Table, Any]:
    """The cells of rows that no remedy has hidden, and the position of each one's link."""
    rows = cells["id"].to_numpy() - links.span.start
    keys = replace(links, rows=rows, columns=cells["other"].to_numpy()).cell_keys
    positions, is_linked = find_sorted(links.cell_keys, keys)
    return cells.filter(is_linked), positions[is_linked]
