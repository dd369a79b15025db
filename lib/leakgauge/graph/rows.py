"""A graph's tables as plain rows, which can be changed and written, and the way back to a graph.

Each piece has the rows of one chunk of users. An edge lies with its `src`.

| table | columns |
| --- | --- |
| edges | `id`, `other`, `link`, and each further column under `name_in_rows` |
| behaviors | the same; unless the ratings are withheld, also `value` and `is_rated` |
| profiles | `id`, `attribute` and `value` |

`link` is a number that a row shares only with its repeats. It goes with the row wherever a remedy
moves it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.arrays import Counts, Flags, Ids
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.graph import network
from leakgauge.graph.chunks import AS_DST, AS_SRC, Chunking, Entries, find_sorted
from leakgauge.graph.keeping import cells_of_repeats
from leakgauge.graph.network import Graph
from leakgauge.graph.published import CELLS, PublishedColumn, cells_in, cells_of

Rows = Pieces[pa.Table]

LINK_TABLES = ("edges", "behaviors")


def name_in_rows(column: PublishedColumn) -> str:
    """Of a further column, or of the ratings."""
    return "value" if column.holds == "ratings" else f"further_{column.number}"


def columns_of(graph: Graph, table: str, holds: str) -> list[PublishedColumn]:
    """Those that are published and were kept."""
    columns = graph.links.columns
    return [each for each in columns if (each.table, each.holds) == (table, holds) and each.is_kept]


def link_numbers(table: str, ids: Ids, others: Ids) -> Counts:
    """A friendship has the same number from either end."""
    if table == "edges":
        ids, others = np.minimum(ids, others), np.maximum(ids, others)
    return ids.astype(np.int64) << 32 | others


def rows_of(engine: Engine, graph: Graph) -> dict[str, Rows]:
    """Each table that has any row."""
    links, tables = graph.links, {}
    assert links.cells is not None
    for table, entries in zip(LINK_TABLES, (links.friends, links.behaviors), strict=True):
        if getattr(links.shape, table):
            kinds = ("further", "repeats", "ratings", "direction")
            columns = {holds: columns_of(graph, table, holds) for holds in kinds}
            tables[table] = engine.map(partial(_chunk_rows, table, columns), entries, links.cells)
    if any(engine.ask(len, graph.attributes)):
        tables["profiles"] = graph.attributes
    return tables


def _chunk_rows(
    table: str, columns: Mapping[str, Sequence[PublishedColumn]], links: Entries, stored: pa.Table
) -> pa.Table:
    if table == "edges":
        links = links.as_src()
        if not (columns["direction"] or columns["further"]):  # the way back would add nothing
            links = links[(links.ways == AS_SRC) | (links.ids < links.columns)]

    def on_links(column: PublishedColumn) -> pa.Table:
        """The column's cells, with the `position` of each one's link."""
        cells = cells_in(stored, column).filter(pc.field("is_src"))
        owners = cells["id"].to_numpy() - links.span.start
        keys = Entries(links.span, owners, cells["other"].to_numpy()).cell_keys
        positions, is_linked = find_sorted(links.cell_keys, keys)
        return cells.append_column("position", [positions]).filter(is_linked)

    counts = np.ones(len(links), np.intp)
    for repeats in map(on_links, columns["repeats"]):
        counts[repeats["position"].to_numpy()] = repeats["text"].cast(pa.int64()).to_numpy()
    every = links[np.repeat(np.arange(len(links)), counts)]
    rows: dict[str, Any] = {"id": every.ids, "other": every.columns}
    rows["link"] = link_numbers(table, every.ids, every.columns)
    if columns["ratings"]:
        rows |= {"value": every.weights_or_ones.copy(), "is_rated": np.ones(len(every), bool)}
    filled = {column: on_links(column) for column in (*columns["further"], *columns["ratings"])}
    for column, (places, is_kept) in zip(filled, _places([*filled.values()], counts), strict=True):
        places, texts = places[is_kept], filled[column]["text"].filter(is_kept)
        if column.holds == "further":
            at = np.full(len(every), -1)
            at[places] = np.arange(len(places))
            rows[name_in_rows(column)] = texts.take(pa.array(at, mask=at < 0))
        else:
            is_bare = pc.equal(texts, "").to_numpy()
            rows["value"][places[~is_bare]] = texts.filter(~is_bare).cast(pa.float32()).to_numpy()
            rows["is_rated"][places[is_bare]] = False
    return pa.table(rows)


def _places(by_column: Sequence[pa.Table], counts: Counts) -> Iterator[tuple[Counts, Flags]]:
    """For each column's cells: their row, and whether it stays, as a merged repeat does not."""
    if not by_column:
        return
    cells = pa.concat_tables(by_column)
    positions, numbers = cells["position"].to_numpy(), cells["row"].to_numpy()
    order = np.lexsort([numbers, positions])
    ascending = positions[order]
    seen = np.cumsum(starts_of_runs(ascending, numbers[order]))
    turns = np.empty(len(order), np.intp)  # of each cell's row among those of its link
    turns[order] = seen - seen[np.searchsorted(ascending, ascending)]
    ends = np.cumsum([len(each) for each in by_column])[:-1]
    places, is_kept = (np.cumsum(counts) - counts)[positions] + turns, turns < counts[positions]
    yield from zip(np.split(places, ends), np.split(is_kept, ends), strict=True)


def gather_rows(engine: Engine, mail: network.Mail, like: Rows) -> Rows:
    """Each chunk's mail as one table with the columns of `like`, in an order of its own."""

    def gather(before: pa.Table, parts: list[pa.Table]) -> pa.Table:
        return in_order(network.concat_matching(before.schema, parts))

    return engine.map(gather, like, mail)


def in_order(rows: pa.Table, *first: str) -> pa.Table:
    """Sorted by all columns, so that nothing depends on the order in which mail arrives."""
    return rows.sort_by(
        [(name, "ascending") for name in dict.fromkeys([*first, *rows.column_names])]
    )


def starts_of_runs(*keys: NDArray[Any]) -> Flags:
    """Whether each entry differs from the one before it in any key."""
    is_new = np.ones(len(keys[0]), bool)
    is_new[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return is_new


def with_columns(rows: pa.Table, **columns: Any) -> pa.Table:
    """The rows with these columns added, or in place of those of the same names."""
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def with_rows(engine: Engine, graph: Graph, changed: Mapping[str, Rows]) -> Graph:
    """The graph with these tables in place of its own. Its spectral radius is not renewed."""
    links, chunking = graph.links, graph.links.shape.chunking
    for table in (table for table in LINK_TABLES if table in changed):
        assert links.cells is not None
        mail = engine.send(partial(_to_ends, chunking, table), changed[table])
        schema = network.ENDS if table == "edges" else network.BEHAVIORS
        entries = network.gather_links(engine, chunking, mail, schema)
        own = [column for column in links.columns if column.table == table and column.is_kept]
        cells = engine.map(partial(_chunk_cells, own), links.cells, mail)
        engine.drop(mail)
        if table == "edges":
            links = replace(links, friends=entries, cells=cells)
        else:
            links = replace(links, behaviors=entries, cells=cells)
    shape = replace(links.shape, **network.measure_links(engine, links.friends, links.behaviors))
    attributes = changed.get("profiles", graph.attributes)
    return replace(graph, links=replace(links, shape=shape), attributes=attributes)


def _to_ends(chunking: Chunking, table: str, rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Mail for `gather_links`. Each row is numbered, so that its cells stay together."""
    ids, others, size = rows["id"], rows["other"], len(rows)
    rows = with_columns(rows.drop_columns("link"), row=np.arange(size))
    if table == "behaviors":
        ones = {} if "value" in rows.column_names else {"value": np.ones(size, np.float32)}
        ends = [with_columns(rows, item=others, **ones)]
    else:
        ends = [
            with_columns(rows, id=own, other=other, friend=other, ways=np.full(size, way, np.int8))
            for own, other, way in [(ids, others, AS_SRC), (others, ids, AS_DST)]
        ]
    for each in ends:
        yield from chunking.scatter(each["id"].to_numpy(), each)


def _chunk_cells(
    columns: Sequence[PublishedColumn], before: pa.Table, parts: list[pa.Table]
) -> pa.Table:
    """A chunk's cells, with new ones in these columns of one table."""
    numbers = pa.array([column.number for column in columns], CELLS.field("column").type)
    found = [before.filter(~pc.field("column").isin(numbers))]
    if not parts:
        return found[0]
    rows, by_use = pa.concat_tables(parts), {column.holds: column for column in columns}
    places = {name: rows[name].to_numpy() for name in ("id", "other", "row")}
    is_edge = "ways" in rows.column_names
    places["is_src"] = rows["ways"].to_numpy() == AS_SRC if is_edge else np.ones(len(rows), bool)
    for column in (column for column in columns if column.holds == "further"):
        texts = rows[name_in_rows(column)]
        filled = cells_of(column, {**places, "text": texts})
        found.append(filled.filter(texts.is_valid()))
    if ratings := by_use.get("ratings"):
        found.append(cells_of(ratings, places).filter(pc.invert(rows["is_rated"])))
        places["text"] = rows["value"].to_numpy()
    if repeats := by_use.get("repeats"):
        found += cells_of_repeats(places, repeats, ratings)
    return network.sorted_cells(found)


def without_attributes(names: Sequence[str], rows: pa.Table) -> pa.Table:
    return rows.filter(~pc.field("attribute").isin(pa.array(names, pa.string())))
