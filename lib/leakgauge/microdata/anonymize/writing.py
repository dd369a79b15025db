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
from leakgauge.microdata.cells import shown_cells
from leakgauge.runs.storage import Location


def shuffle(engine: Engine, rows: Tables, parts: int) -> Pieces[list[pa.Table]]:
    """Each row as often as its `size` says, in a random part."""

    def send(own: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        ends = own["size"].to_numpy().cumsum()
        for start in range(0, ends[-1] if len(ends) else 0, BATCH_ROWS):
            places = np.arange(start, min(start + BATCH_ROWS, ends[-1]))
            batch = own.drop_columns("size").take(np.searchsorted(ends, places, side="right"))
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
        own = pa.concat_tables(received).select(list(columns))
        own = own.take(np.argsort(_unseeded(len(own))))
        cells = [
            shown_cells(hierarchies[name].labels.take(own[name]))
            if name in hierarchies
            else own[name]
            for name in columns
        ]
        yield pa.table(cells, schema.names).cast(schema)

    engine.save(rows, shuffled, schema=schema, location=location)


def _unseeded(count: int) -> NDArray[np.uint64]:
    """From the operating system. The seed is in the summary, and so could be used to undo it."""
    return np.frombuffer(os.urandom(8 * count), np.uint64)
