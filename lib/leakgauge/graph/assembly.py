"""Sorting rows into a graph's chunks. Both ingesting tables and loading a store end with this.

Each row is first mailed to the chunk of its user. A `gather_` function then turns each chunk's mail
into that chunk's piece of one matrix or table.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.graph.chunks import Chunking, Entries

Mail = Pieces[list[pa.Table]]

# The kinds of table that a chunk is sent. They may share one mail, and differ by their columns.
FRIENDS = pa.schema({"id": pa.int32(), "friend": pa.int32()})
ENDS = FRIENDS.append(pa.field("is_src", pa.bool_()))  # whether `id` came first in the edge's row
BEHAVIORS = pa.schema({"id": pa.int32(), "item": pa.int32(), "value": pa.float32()})
ATTRIBUTES = pa.schema({"id": pa.int32(), "attribute": pa.string(), "value": pa.string()})


def route_to_chunks(chunking: Chunking, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Send rows to the chunk of their `id`, and an edge to the chunks of both of its ends."""
    if "src" in table.column_names:
        ends = [table.select(pair) for pair in (["src", "dst"], ["dst", "src"])]
        table = pa.concat_tables(
            side.rename_columns(FRIENDS.names).append_column("is_src", pa.repeat(is_src, len(side)))
            for side, is_src in zip(ends, (True, False), strict=True)
        )
    return chunking.scatter(table["id"].to_numpy(), table)


def gather_links(
    engine: Engine, chunking: Chunking, mail: Mail, schema: pa.Schema
) -> Pieces[Entries]:
    """The sparse matrix of the mail's `FRIENDS` or `BEHAVIORS` rows. Repeated rows are merged."""

    def gather(chunk: int, parts: list[pa.Table]) -> Entries:
        columns = (column.to_numpy() for column in concat_matching(schema, parts).columns)
        return Entries.of(chunking.span(chunk), *columns)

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
    return engine.map(partial(_names, kind), chunking.chunks, mail)


def _names(kind: str, _: int, parts: list[pa.Table]) -> PieceAndAnswer[pa.Table]:
    rows = concat_matching(pa.schema({"id": pa.int32(), kind: pa.string()}), parts)
    names = rows.select([kind]).take(np.argsort(rows["id"].to_numpy()))
    return PieceAndAnswer(names, (len(names), names.slice(0, 1)))


def concat_matching(schema: pa.Schema, parts: list[pa.Table]) -> pa.Table:
    """One table of the schema's columns, from those parts that have all of the columns."""
    matching = [part for part in parts if set(part.column_names) >= set(schema.names)]
    return pa.concat_tables(
        [schema.empty_table(), *(part.select(schema.names).cast(schema) for part in matching)]
    )
