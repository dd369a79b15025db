"""Sources made of two cells of one row, such as the time from a start to an end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.attributes.further.sources import ChunkTables, Source, cell_rows
from leakgauge.tables.features import Cells, ColumnFeatures

MAX_PAIRED = 6  # of each table, so many of the first columns


@dataclass(frozen=True, eq=False)
class KnownSource:
    """A source that has been screened by itself."""

    source: Source
    features: ColumnFeatures
    strength: float


def sources_of_pairs(known: Sequence[KnownSource]) -> Iterator[Source]:
    """A pair is credited to the column that tells more by itself, or else to the later one."""
    for table in dict.fromkeys(filter(None, (each.source.table for each in known))):
        own = [each for each in known if each.source.table == table]
        own = [each for each in own if len(each.features.group_keys)]  # which are not constant
        for first, second in combinations(own[:MAX_PAIRED], 2):
            kind = (first if first.strength > second.strength else second).source.kind
            yield Source(kind, partial(_together, first, second), forms=("whole",))
            ours, theirs = first.features, second.features
            if ours.is_ordered and theirs.is_ordered and ours.per_second == theirs.per_second:
                yield Source(kind, partial(_difference, first, second), forms=("order", "summary"))


def _side_by_side(
    first: KnownSource, second: KnownSource, tables: ChunkTables
) -> tuple[pd.DataFrame, Cells, Cells]:
    """The rows that have both cells. A link's or a user's several cells are paired in turn."""
    ours, theirs = (each.source.read(tables) for each in (first, second))
    link = ["id", "other"]
    frames = (each.select([*link, "row"]).to_pandas().reset_index() for each in (ours, theirs))
    left, right = (each.assign(row=each.groupby(link).row.rank("first")) for each in frames)
    both = left.merge(right, on=[*link, "row"])
    owners = np.zeros(len(both), np.int32)
    texts = ours["text"].take(both.index_x.to_numpy()), theirs["text"].take(both.index_y.to_numpy())
    return both, Cells.of(1, owners, texts[0]), Cells.of(1, owners, texts[1])


def _together(first: KnownSource, second: KnownSource, tables: ChunkTables) -> pa.Table:
    """The groups that the two cells are in, or else that they are equal."""
    rows, ours, theirs = _side_by_side(first, second, tables)
    bits = np.hstack([first.features.groups(ours), second.features.groups(theirs)])
    is_equal = np.asarray(pc.equal(ours.texts.take(ours.codes), theirs.texts.take(theirs.codes)))
    return cell_rows(rows["id"], np.where(is_equal, -1, bits @ (1 << np.arange(bits.shape[1]))))


def _difference(first: KnownSource, second: KnownSource, tables: ChunkTables) -> pa.Table:
    rows, ours, theirs = _side_by_side(first, second, tables)
    start = first.features.numbers(ours.texts)[ours.codes]
    differences = second.features.numbers(theirs.texts)[theirs.codes] - start
    return cell_rows(rows["id"], differences.round(6)).filter(~np.isnan(differences))
