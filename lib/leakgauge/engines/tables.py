"""Counting and joining Arrow tables that lie in pieces.

Rows with equal keys meet in one *part*, which a hash of the keys chooses. Here the keys are columns
of a table, as in SQL. Only distinct keys travel, so a key that most rows share crowds no task.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.engines.engine import BATCH_ROWS, Engine, Pieces
from leakgauge.engines.hashing import hash_numbers, hash_of

Tables = Pieces[pa.Table]


def parts_for(rows: int) -> int:
    """How many parts it takes to keep each to about one batch of rows."""
    return 1 + rows // BATCH_ROWS


def scatter(keys: NDArray[Any], table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Group a table's rows by their entry of `keys`. Yields each key that occurs, with its rows."""
    sizes = np.bincount(keys)
    ordered = table.take(np.argsort(keys.astype(np.min_scalar_type(len(sizes))), kind="stable"))
    for key, end in zip(np.flatnonzero(sizes), np.cumsum(sizes[sizes > 0]), strict=True):
        yield int(key), ordered.slice(end - sizes[key], sizes[key])


def distinct_texts(cells: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.int32]]:
    """The distinct texts of a column, and the position of each row's text among them."""
    coded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
    return coded.dictionary, coded.indices.to_numpy()


def text_hashes(salt: str, cells: pa.ChunkedArray) -> NDArray[np.uint64]:
    """Hash each cell as text. Give each column its own salt, and their hashes can be added up."""
    texts, positions = distinct_texts(cells)
    return hash_of(salt, texts.cast(pa.string()).fill_null(""))[positions]


def row_hashes(table: pa.Table, names: Sequence[str]) -> NDArray[np.uint64]:
    """Hash each row's cells in these columns. The sum of such hashes is a hash of a set of rows."""
    return hash_numbers(reduce(np.add, (text_hashes(name, table[name]) for name in names)))


def by_keys(table: pa.Table, keys: Sequence[str], parts: int) -> Iterator[tuple[int, pa.Table]]:
    """Yield each part with its rows, where a hash of the key columns chooses a row's part."""
    if parts == 1:
        return iter([(0, table)])
    hashes = np.sum([text_hashes(key, table[key]) for key in keys], axis=0)
    return scatter((hashes % np.uint64(parts)).astype(np.intp), table)


def by_hash(table: pa.Table, parts: int) -> Iterator[tuple[int, pa.Table]]:
    """As `by_keys`, for a table whose column `hash` already holds that hash."""
    return scatter((table["hash"].to_numpy() % np.uint64(parts)).astype(np.intp), table)


def summed(tables: Sequence[pa.Table], keys: Sequence[str], *amounts: str) -> pa.Table:
    """A row for each of the keys' combinations, with the sum of each amount."""
    groups = pa.concat_tables(tables).group_by(list(keys), use_threads=False)
    sums = groups.aggregate([(amount, "sum") for amount in amounts])
    return sums.select([*keys, *(f"{name}_sum" for name in amounts)]).rename_columns(
        [*keys, *amounts]
    )


def with_size(table: pa.Table) -> pa.Table:
    """Add a column `size` of ones, whose sums then count rows."""
    return table.append_column("size", pa.array(np.ones(len(table), np.int64)))


def count_by(engine: Engine, tables: Tables, keys: Sequence[str], parts: int) -> Tables:
    """Count the rows with each combination of the keys. Each part has the keys and their `size`."""

    def send(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return by_keys(summed([with_size(table.select(keys))], keys, "size"), keys, parts)

    return engine.map(lambda received: summed(received, keys, "size"), engine.send(send, tables))


def commonest(
    engine: Engine, tables: Tables, keys: Sequence[str], parts: int, most: int
) -> pa.Table:
    """On the driver: the `most` commonest of the keys' combinations, and the `size` of each."""
    order = [("size", "descending"), *((key, "ascending") for key in keys)]

    def leading(*counted: pa.Table) -> pa.Table:
        rows = pa.concat_tables(counted)
        return rows.take(pc.sort_indices(rows, order)[:most])

    counted = count_by(engine, tables, keys, parts)
    if not counted.keys:
        return with_size(pa.schema(dict.fromkeys(keys, pa.string())).empty_table())
    return engine.reduce(leading, leading, counted)


def join(engine: Engine, tables: Tables, lookup: Tables, keys: Sequence[str], parts: int) -> Tables:
    """An inner join of `tables` with `lookup`, which must be in `parts` by the same keys.

    The rows stay where they are. Each piece sends its distinct keys to the lookup's parts, and gets
    back the rows that match.
    """

    def request(sender: int, table: pa.Table) -> Iterator[tuple[int, tuple[int, pa.Table]]]:
        return (
            (part, (sender, rows)) for part, rows in by_keys(summed([table], keys), keys, parts)
        )

    def reply(
        known: pa.Table, requests: list[tuple[int, pa.Table]]
    ) -> Iterator[tuple[int, pa.Table]]:
        numbered = [
            rows.append_column("_at", pa.repeat(index, len(rows)))
            for index, (_, rows) in enumerate(requests)
        ]
        if numbered:
            found = inner_join(pa.concat_tables(numbered), known, keys)
            for index, rows in scatter(found["_at"].to_numpy(), found.drop_columns("_at")):
                yield requests[index][0], rows

    def attach(replies: list[pa.Table], table: pa.Table) -> pa.Table:
        return inner_join(table, pa.concat_tables(replies), keys)

    replies = engine.send(reply, lookup, engine.send(request, tables.numbers(), tables))
    return engine.map(attach, replies, tables)


def inner_join(left: pa.Table, right: pa.Table, keys: Sequence[str]) -> pa.Table:
    return left.join(right, list(keys), join_type="inner", use_threads=False)
