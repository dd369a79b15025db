"""Reading a defended copy of a graph from a folder, and numbering it as the original is numbered.

That serves both for a copy that the holder made, and for the tables that `defend` has just written.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.arrays import Ids
from leakgauge.caveats import Caveat, doubt, warning
from leakgauge.engines.choice import FORCED_TASK_FACTOR, fits_one_task
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces, SavedTable, numbers
from leakgauge.engines.tables import by_keys, inner_join, parts_for
from leakgauge.engines.task import TaskEngine
from leakgauge.errors import InputError
from leakgauge.graph import network
from leakgauge.graph.chunks import Chunking, Entries, rows_at
from leakgauge.graph.ingest import build_graph, size_of
from leakgauge.graph.network import Graph, Links
from leakgauge.graph.published import PublishedColumn
from leakgauge.graph.rows import with_columns
from leakgauge.graph.settings import GRAPH_SCHEMAS
from leakgauge.runs.result_folder import RECORD
from leakgauge.runs.storage import Location
from leakgauge.sentences import counted, quoted
from leakgauge.tables.reader import open_table
from leakgauge.tables.schema import Column, ReadOptions, Schema, normalized_heading
from leakgauge.tables.table import Table, save_together

# By the kind of name: the private table that says which pseudonym stands for which.
PSEUDONYMS = {
    kind: Schema(
        name, (Column(kind, is_id=True), Column("pseudonym", is_id=True)), is_users_list=True
    )
    for kind, name in [("user", "pseudonyms"), ("item", "item_pseudonyms")]
}
_SCHEMAS = {schema.name: schema for schema in (*GRAPH_SCHEMAS, *PSEUDONYMS.values())}
# The files that Spark, Hadoop and macOS leave beside a table.
_BOOKKEEPING = re.compile(
    r"_SUCCESS|_(common_)?metadata|_(committed|started)_\d+|\..*\.crc|\._.*|\.DS_Store"
)
_NAMED = pa.schema({"name": pa.string(), "id": pa.int32()})
_RENAMED = pa.schema({"name": pa.string(), "pseudonym": pa.string()})
_IN_COPY = pa.schema({"name": pa.string(), "own": pa.int32()})


def open_written(folder: Location, decimal: Any) -> dict[str, Table]:
    """The tables that `defend` wrote into a folder."""
    return {
        name: open_table(folder.spark, (folder / name).uri, schema, ReadOptions(decimal=decimal))
        for name, schema in _SCHEMAS.items()
        if (folder / name).exists()
    }


def open_copy(
    folder: Location, inputs: Mapping[str, str], options: ReadOptions
) -> dict[str, Table]:
    """Each file or subfolder is named for its table, or as that table's file among the `inputs`."""
    if not folder.is_folder():
        raise InputError(f"given:{folder} is no folder; name one that holds the defended tables")
    if (folder / RECORD).exists():
        tables = open_written(folder, options.decimal)
    else:
        tables, stems = {}, {name: name for name in _SCHEMAS}
        stems |= {_stem(path): name for name, path in inputs.items() if name in _SCHEMAS}
        for file in folder.files():
            parts = file.location.uri.removeprefix(folder.uri).split("/")
            is_hidden = any(part.startswith((".", "_")) for part in parts)
            if is_hidden and file.size and not _BOOKKEEPING.fullmatch(parts[-1]):
                raise InputError(
                    f"given:{folder} holds the hidden file {file.location}, which would not be "
                    "audited. Move it elsewhere."
                )
        for entry in (each.location for each in folder.entries()):
            if entry.name.startswith((".", "_")):
                continue
            if (name := stems.get(_stem(entry.name))) is None or name in tables:
                raise InputError(
                    f"given:{folder} holds {entry.name!r}, which would not be audited. Keep only "
                    f"one file or folder for each table there, named {quoted(list(stems))}."
                )
            tables[name] = open_table(folder.spark, entry.uri, _SCHEMAS[name], options)
    if not tables.keys() & {"edges", "behaviors"}:
        raise InputError(f"given:{folder} holds neither edges nor behaviors")
    return tables


def _stem(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2].partition(".")[0].casefold()


def read_copy(
    engine: Engine, tables: Mapping[str, Table], original: Graph, like_value: float
) -> Graph:
    """The copy with the original's ids for its users, items and columns. Its users keep its names.

    Its caveats say what could not be matched.
    """
    saved = {each.name: each for each in save_together([*tables.values()], engine.workspace)}
    renamed = {kind: saved.pop(schema.name, None) for kind, schema in PSEUDONYMS.items()}
    rows = size_of([*saved.values()])
    if isinstance(engine, TaskEngine) and not fits_one_task(rows, 0, FORCED_TASK_FACTOR):
        raise InputError("the copy is too large for one task; give --engine tiled")
    copy = build_graph(engine, [*saved.values()], like_value, original.directed, has_labels=False)
    with engine.stage("match names") as stage:
        users = _original_ids(stage, "user", original, copy, renamed["user"])
        items = _original_ids(stage, "item", original, copy, renamed["item"])
        graph = _renumbered(stage, copy, original, users, items)
    caveats = [caveat for table in saved.values() for caveat in table.caveats]
    for kind, ids in [("user", users), ("item", items)]:
        caveats += _of_unknown(kind, sum(ids.answers), copy.counts[f"{kind}s"])
    absent = [
        name for name in ("edges", "behaviors") if original.counts[name] and name not in saved
    ]
    caveats += [
        warning(f"The copy has no {name}, so its risk holds only if none are published.")
        for name in absent
    ]
    # The items have the original's names now, which tell nothing of any pseudonyms.
    columns = (c for c in graph.links.columns if not (c.holds == "items" and renamed["item"]))
    links = replace(graph.links, columns=tuple(columns))
    return replace(graph, links=links, caveats=tuple(caveats))


def _of_unknown(kind: str, unknown: int, total: int) -> Iterator[Caveat]:
    if unknown:
        yield doubt(
            f"{unknown:,} of the copy's {counted(total, kind)} are not in the original, so their "
            "rows could not be attacked, and the copy cannot pass. Names must be spelled as there, "
            "down to their case and the encoding of accents. If the copy gives new names, put a "
            f"table {PSEUDONYMS[kind].name} beside it, with the columns {kind} and pseudonym."
        )


def _chunking(graph: Graph, kind: str) -> Chunking:
    return graph.links.shape.chunking if kind == "user" else graph.links.shape.item_chunking


def _original_ids(
    engine: Engine, kind: str, original: Graph, copy: Graph, pseudonyms: SavedTable | None
) -> Pieces[Ids]:
    """For each of the copy's users or items, its id in the original or -1. Answers count those."""
    parts, own_chunking = parts_for(2 * _chunking(original, kind).rows), _chunking(copy, kind)

    def by_name(graph: Graph, schema: pa.Schema) -> network.Mail:
        chunking = _chunking(graph, kind)

        def send(chunk: int, names: pa.Table) -> Iterator[tuple[int, pa.Table]]:
            ids = np.array(chunking.span(chunk), np.int32)
            return by_keys(pa.table([names[kind], ids], schema=schema), ["name"], parts)

        return engine.send(send, chunking.chunks, graph.users if kind == "user" else graph.items)

    def rename(_: int, named: list[pa.Table], pairs: list[pa.Table]) -> Any:
        both = network.concat_matching(_NAMED, named), network.concat_matching(_RENAMED, pairs)
        joined = inner_join(*both, ["name"]).select(["pseudonym", "id"])
        return by_keys(joined.rename_columns(_NAMED.names), ["name"], parts)

    def match(_: int, named: list[pa.Table], own: list[pa.Table]) -> Any:
        known = network.concat_matching(_NAMED, named).group_by(_NAMED.names).aggregate([])
        joined = inner_join(network.concat_matching(_IN_COPY, own), known, ["name"])
        return own_chunking.scatter(joined["own"].to_numpy(), joined.select(["own", "id"]))

    def gather(chunk: int, mail: list[pa.Table]) -> PieceAndAnswer[Ids]:
        """A pseudonym that stands for several names is as good as unknown."""
        span = own_chunking.span(chunk)
        ids, times = np.full(len(span), -1, np.int32), np.zeros(len(span))
        for part in mail:
            rows = part["own"].to_numpy() - span.start
            ids[rows] = part["id"].to_numpy()
            times += np.bincount(rows, minlength=len(span))
        return PieceAndAnswer(np.where(times == 1, ids, np.int32(-1)), int((times != 1).sum()))

    def send_pairs(batch: Any) -> Iterator[tuple[int, pa.Table]]:
        pairs = batch.table.select([kind, "pseudonym"]).rename_columns(_RENAMED.names)
        return by_keys(pairs, ["name"], parts)

    named = by_name(original, _NAMED)
    if pseudonyms:
        named = engine.send(rename, numbers(parts), named, engine.send(send_pairs, [pseudonyms]))
    matched = engine.send(match, numbers(parts), named, by_name(copy, _IN_COPY))
    return engine.map(gather, own_chunking.chunks, matched)


def _matched_columns(
    own: Sequence[PublishedColumn], original: Sequence[PublishedColumn]
) -> dict[int, PublishedColumn]:
    """By its own number: each of the copy's columns, with the original's number if it has one."""

    def identity(column: PublishedColumn) -> tuple[str, str, str]:
        heading = normalized_heading(column.heading) if column.holds == "further" else ""
        return column.table, column.holds, heading

    known = {identity(column): column.number for column in original}
    unused = 1 + max((column.number for column in original), default=0)
    return {
        each.number: replace(each, number=known.get(identity(each), max(0, unused) + each.number))
        for each in own
    }


def _renumbered(
    engine: Engine, copy: Graph, original: Graph, users: Pieces[Ids], items: Pieces[Ids]
) -> Graph:
    """Rows about a user or an item that the original lacks are left out."""
    chunking, own = original.links.shape.chunking, copy.links
    columns = _matched_columns(own.columns, original.links.columns)
    numbered = np.zeros(max(columns) + 1, np.int16)
    numbered[[*columns]] = [column.number for column in columns.values()]
    on_items = [number for number, column in columns.items() if column.table == "behaviors"]

    def send(
        friends: Entries,
        behaviors: Entries,
        attributes: pa.Table,
        cells: pa.Table,
        names: pa.Table,
        user_ids: list[Ids],
        item_ids: list[Ids],
    ) -> Iterator[tuple[int, pa.Table]]:
        number, others = cells["column"].to_numpy(), cells["other"].to_numpy().copy()
        has_other, is_item = others >= 0, np.isin(number, on_items)
        for ids, is_meant in [(item_ids, has_other & is_item), (user_ids, has_other & ~is_item)]:
            others[is_meant] = rows_at(ids, others[is_meant])
        cells = with_columns(cells, other=others, column=numbered[number])
        friend, item = rows_at(user_ids, friends.columns), rows_at(item_ids, behaviors.columns)
        for rows in [
            pa.table([friends.ids, friend, friends.ways], schema=network.ENDS).filter(friend >= 0),
            pa.table(
                [behaviors.ids, item, behaviors.weights_or_ones], schema=network.BEHAVIORS
            ).filter(item >= 0),
            cells.filter(~has_other | (others >= 0)),
            attributes,
            with_columns(names, id=np.array(friends.span, np.int32)),
        ]:
            ids = rows_at(user_ids, rows["id"].to_numpy())
            yield from chunking.scatter(ids[ids >= 0], with_columns(rows, id=ids).filter(ids >= 0))

    def gather_names(chunk: int, mail: list[pa.Table]) -> pa.Table:
        """A user who is not in the copy has an empty name."""
        rows = network.concat_matching(pa.schema({"id": pa.int32(), "user": pa.string()}), mail)
        rows = rows.sort_by("user")
        places = pc.index_in(np.array(chunking.span(chunk), np.int32), rows["id"].combine_chunks())
        return pa.table({"user": rows["user"].take(places).fill_null("")})

    assert own.cells is not None
    inputs = own.friends, own.behaviors, copy.attributes, own.cells, copy.users
    mail = engine.send(send, *inputs, users.whole(), items.whole())
    gather = partial(network.gather_links, engine, chunking, mail)
    friends, behaviors = gather(network.ENDS), gather(network.BEHAVIORS)
    cells = engine.map(lambda _, parts: network.sorted_cells(parts), chunking.chunks, mail)
    names = engine.map(gather_names, chunking.chunks, mail)
    attributes = network.gather_attributes(engine, chunking, mail)
    engine.drop(mail, *inputs)
    sizes = network.measure_links(engine, friends, behaviors)
    shape = replace(original.links.shape, **sizes, spectral_radius=own.shape.spectral_radius)
    links = Links(shape, friends, behaviors, cells, tuple(columns.values()))
    return replace(copy, links=links, users=names, items=original.items, attributes=attributes)
