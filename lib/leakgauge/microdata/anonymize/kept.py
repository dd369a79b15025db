"""How far each column that is kept as it was could still single people out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from leakgauge.engines.engine import Engine
from leakgauge.engines.tables import Tables, by_hash, mixed, row_hashes, summed
from leakgauge.microdata.anonymize.hierarchy import Hierarchy
from leakgauge.microdata.anonymize.local.problem import Counts

NEARLY_UNIQUE = 0.5  # distinct values for each filled cell, or for each person if they are fewer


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
    """`headings` has each kept column's, by its name."""

    def send(rows: pa.Table) -> Iterator[tuple[int, tuple[tuple[int, int], pa.Table]]]:
        labels = pa.table({name: own.labels.take(rows[name]) for name, own in hierarchies.items()})
        classes = row_hashes(labels, labels.column_names)
        for at, name in enumerate(headings):
            cells = row_hashes(rows, [name])
            alone = pa.table({"hash": cells, "size": rows["size"]}).filter(rows[name].is_valid())
            with_keys = pa.table({"hash": mixed(cells + classes), "size": rows["size"]})
            for way, table in enumerate([alone, with_keys]):
                mail = by_hash(summed([table], ["hash"], "size"), parts)
                yield from ((part, ((at, way), own)) for part, own in mail)

    def count(received: list[tuple[tuple[int, int], pa.Table]]) -> Counts:
        counts = np.zeros((len(headings), 2, 3), np.int64)
        for place in {place for place, _ in received}:
            tables = [own for address, own in received if address == place]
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
