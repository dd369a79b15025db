"""Sources that set one cell against another, such as the time from a start to an end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.attributes.further.sources import (
    TURN_FORMS,
    ChunkTables,
    Source,
    cell_rows,
    own_ids,
    turns,
)
from leakgauge.engines.tables import distinct_texts
from leakgauge.tables.features import Cells, ColumnFeatures

MAX_PAIRED = 6  # of each table, so many of the first columns


@dataclass(frozen=True, eq=False)
class KnownSource:
    """A source that has been screened by itself."""

    source: Source
    features: ColumnFeatures
    strength: float


def sources_of_pairs(known: Sequence[KnownSource]) -> Iterator[Source]:
    by_table: dict[str, list[KnownSource]] = defaultdict(list)
    for each in known:
        if each.source.table and len(each.features.group_keys) + len(each.features.forms) > 1:
            by_table[each.source.table].append(each)
    times = {
        table: [each for each in own if each.features.per_second][:MAX_PAIRED]
        for table, own in by_table.items()
    }
    for table, own in by_table.items():
        for each in own:
            if "shape" in each.features.forms:  # it has many texts, which may be ids
                yield Source(each.source.kind, partial(_with_own_id, each), forms=("whole",))
        for first, second in combinations(own[:MAX_PAIRED], 2):
            yield _of_pair(_together, first, second, "whole")
            is_time = [bool(each.features.per_second) for each in (first, second)]
            if first.features.is_ordered and second.features.is_ordered and len({*is_time}) == 1:
                yield _of_pair(_difference, first, second, "order", "summary")
        if table != "profiles":
            for each in times[table]:
                yield Source(each.source.kind, partial(_turns_in_time, each), "pairs", TURN_FORMS)
            for first, second in product(times.get("profiles", [])[:2], times[table]):
                yield _of_pair(_difference, first, second, "order", "summary")


def _of_pair(
    read: Callable[..., pa.Table], first: KnownSource, second: KnownSource, *forms: str
) -> Source:
    """A pair is credited to the column that tells more by itself, or else to the later one."""
    kind = (first if first.strength > second.strength else second).source.kind
    return Source(kind, partial(read, first, second), forms=forms)


def _with_own_id(known: KnownSource, tables: ChunkTables) -> pa.Table:
    """A cell that names another user, such as a spouse, then gives the two a token in common."""
    return pa.concat_tables([known.source.read(tables), own_ids(tables)])


def _turns_in_time(known: KnownSource, tables: ChunkTables) -> pa.Table:
    rows = known.source.read(tables)
    texts, codes = distinct_texts(rows["text"])
    times = known.features.numbers(texts)[codes]
    return turns(rows.filter(~np.isnan(times)), times[~np.isnan(times)])


def _side_by_side(
    first: KnownSource, second: KnownSource, tables: ChunkTables
) -> tuple[pd.DataFrame, Cells, Cells]:
    """The rows that have both cells. A link's or a user's several cells are paired in turn."""
    ours, theirs = (each.source.read(tables) for each in (first, second))
    link = ["id", "other"]
    frames = (each.select([*link, "row"]).to_pandas().reset_index() for each in (ours, theirs))
    left, right = (each.assign(row=each.groupby(link).row.rank("first")) for each in frames)
    if first.source.table == second.source.table:
        both = left.merge(right, on=[*link, "row"])
    else:  # a user's attribute goes with each of their links
        both = left[left.row == 1].merge(right, on="id")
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
    start, end = (
        features.numbers(cells.texts)[cells.codes] / (features.per_second or 1)
        for features, cells in [(first.features, ours), (second.features, theirs)]
    )
    differences = end - start
    return cell_rows(rows["id"], differences.round(6)).filter(~np.isnan(differences))
