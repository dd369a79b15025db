"""From rows with ids, in any order, to a graph's chunks. Ingesting and loading share this."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Answered, Engine, Pieces
from leakgauge.graph.chunks import Cut, Entries

Mail = Pieces[list[pa.Table]]

# What each chunk is sent. A table is known by its columns.
FRIENDS = pa.schema({"id": pa.int32(), "friend": pa.int32()})
ENDS = FRIENDS.append(pa.field("is_src", pa.bool_()))  # whether `id` came first in the edge's row
BEHAVIORS = pa.schema({"id": pa.int32(), "item": pa.int32(), "value": pa.float32()})
ATTRIBUTES = pa.schema({"id": pa.int32(), "attribute": pa.string(), "value": pa.string()})


def address(cut: Cut, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Send rows to the chunk of their `id`, and an edge to the chunks of both of its ends."""
    if "src" in table.column_names:
        ends = [table.select(pair) for pair in (["src", "dst"], ["dst", "src"])]
        table = pa.concat_tables(
            own.rename_columns(FRIENDS.names).append_column("is_src", pa.repeat(is_src, len(own)))
            for own, is_src in zip(ends, (True, False), strict=True)
        )
    return cut.scatter(table["id"].to_numpy(), table)


def gather_links(engine: Engine, cut: Cut, mail: Mail, schema: pa.Schema) -> Pieces[Entries]:
    def gather(chunk: int, parts: list[pa.Table]) -> Entries:
        columns = (column.to_numpy() for column in joined(schema, parts).columns)
        return Entries.of(cut.span(chunk), *columns)

    return engine.map(gather, cut.chunks, mail)


def gather_attributes(engine: Engine, cut: Cut, mail: Mail) -> Pieces[pa.Table]:
    def gather(_: int, parts: list[pa.Table]) -> pa.Table:
        rows = joined(ATTRIBUTES, parts).group_by(ATTRIBUTES.names, use_threads=False)
        return rows.aggregate([]).sort_by([(name, "ascending") for name in ATTRIBUTES.names])

    return engine.map(gather, cut.chunks, mail)


def gather_names(engine: Engine, cut: Cut, mail: Mail, kind: str) -> Pieces[pa.Table]:
    """The answers are each chunk's number of names, and its first name."""
    return engine.map(partial(_names, kind), cut.chunks, mail)


def _names(kind: str, _: int, parts: list[pa.Table]) -> Answered[pa.Table]:
    rows = joined(pa.schema({"id": pa.int32(), kind: pa.string()}), parts)
    names = rows.select([kind]).take(np.argsort(rows["id"].to_numpy()))
    return Answered(names, (len(names), names.slice(0, 1)))


def joined(schema: pa.Schema, parts: list[pa.Table]) -> pa.Table:
    """The schema's columns, of those parts that have them all."""
    own = [part for part in parts if set(part.column_names) >= set(schema.names)]
    return pa.concat_tables(
        [schema.empty_table(), *(t.select(schema.names).cast(schema) for t in own)]
    )
