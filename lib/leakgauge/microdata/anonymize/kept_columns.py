"""How far each column that is kept as it was could still single people out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Engine
from leakgauge.engines.hashing import hash_numbers
from leakgauge.engines.tables import Tables, by_hash, row_hashes, summed
from leakgauge.microdata.anonymize.hierarchy import Hierarchy
from leakgauge.microdata.arrays import Counts

# A column is nearly unique if its distinct values are more than this share of its filled cells, or
# of the people.
NEARLY_UNIQUE = 0.5


@dataclass(frozen=True)
class KeptColumn:
    column: str
    values: int
    unique_rows_with_keys: int  # for an outsider who knew this column too
    is_nearly_unique: bool


def describe_kept(
    engine: Engine,
    recoded: Tables,
    hierarchies: Mapping[str, Hierarchy],
    headings: Mapping[str, str],
    people: int,
    parts: int,
) -> list[KeptColumn]:
    """Count each kept column's values, and the rows that are unique by it and the written keys.

    `headings` maps the name of each kept column to its heading.
    """

    def send(rows: pa.Table) -> Iterator[tuple[int, tuple[tuple[int, int], pa.Table]]]:
        labels = pa.table(
            {name: hierarchy.labels.take(rows[name]) for name, hierarchy in hierarchies.items()}
        )
        classes = row_hashes(labels, labels.column_names)
        for index, name in enumerate(headings):
            cells = row_hashes(rows, [name])
            alone = pa.table({"hash": cells, "size": rows["size"]}).filter(rows[name].is_valid())
            with_keys = pa.table({"hash": hash_numbers(cells + classes), "size": rows["size"]})
            for counted_by, table in enumerate([alone, with_keys]):
                mail = by_hash(summed([table], ["hash"], "size"), parts)
                yield from ((part, ((index, counted_by), piece)) for part, piece in mail)

    def count(received: list[tuple[tuple[int, int], pa.Table]]) -> Counts:
        counts = np.zeros((len(headings), 2, 3), np.int64)
        for place in {place for place, _ in received}:
            tables = [table for address, table in received if address == place]
            sizes = summed(tables, ["hash"], "size")["size"].to_numpy()
            counts[place] = len(sizes), sizes.sum(), (sizes == 1).sum()
        return counts

    if not headings:
        return []
    counted = engine.reduce(count, np.add, engine.send(send, recoded)).tolist()
    return [
        KeptColumn(heading, values, unique, values > NEARLY_UNIQUE * min(filled, people))
        for heading, ((values, filled, _), (_, _, unique)) in zip(
            headings.values(), counted, strict=True
        )
    ]
