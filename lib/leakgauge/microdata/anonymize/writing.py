"""Writing recoded rows in an order that nobody can retrace."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.engines.engine import BATCH_ROWS, Engine, Pieces
from leakgauge.engines.tables import Tables, scatter
from leakgauge.microdata.anonymize.hierarchy import Hierarchy
from leakgauge.microdata.cells import output_cells
from leakgauge.runs.storage import Location


def shuffle(engine: Engine, rows: Tables, parts: int) -> Pieces[list[pa.Table]]:
    """Repeat each row as often as its `size` says, and send each copy to a random part."""

    def send(distinct_rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        ends = distinct_rows["size"].to_numpy().cumsum()
        for start in range(0, ends[-1] if len(ends) else 0, BATCH_ROWS):
            places = np.arange(start, min(start + BATCH_ROWS, ends[-1]))
            batch = distinct_rows.drop_columns("size").take(
                np.searchsorted(ends, places, side="right")
            )
            yield from scatter((_unseeded(len(batch)) % np.uint64(parts)).astype(np.intp), batch)

    return engine.send(send, rows)


def write_rows(
    engine: Engine,
    shuffled: Pieces[list[pa.Table]],
    hierarchies: Mapping[str, Hierarchy],
    columns: Mapping[str, pa.Field],
    location: Location,
) -> None:
    """`columns` has the heading and the type under which each wanted column is written."""
    schema = pa.schema(columns.values())

    def rows(received: list[pa.Table]) -> Iterator[pa.Table]:
        table = pa.concat_tables(received).select(list(columns))
        table = table.take(np.argsort(_unseeded(len(table))))
        cells = [
            output_cells(hierarchies[name].labels.take(table[name]))
            if name in hierarchies
            else table[name]
            for name in columns
        ]
        yield pa.table(cells, schema.names).cast(schema)

    engine.save(rows, shuffled, schema=schema, location=location)


def _unseeded(count: int) -> NDArray[np.uint64]:
    """Random numbers from the operating system.

    The seed is in the summary, so anyone could undo a shuffle that came from it.
    """
    return np.frombuffer(os.urandom(8 * count), np.uint64)
