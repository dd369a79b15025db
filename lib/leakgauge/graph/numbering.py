"""Dense ids for the names of users and items: each name's place in sorted order.

The names are shared out among ranges of the alphabet, so that no task needs them all.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.engines.engine import Answered, Engine, Pieces, numbers
from leakgauge.engines.tables import distinct_texts, scatter
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Cut, Ids

MAX_IDS = 2**31 - 1
RANGE_NAMES = 2 << 20  # that one range sorts, counting a name once for each window that has it
WINDOW_NAMES = 1 << 16  # among which repeats are merged; a larger hash table would leave the cache
SAMPLE_EVERY = 4_096


@dataclass(frozen=True, eq=False)
class Coded:
    """A batch of a table, whose columns of names hold places in its own list of each kind.

    A list may hold a name more than once.
    """

    name: str
    table: pa.Table
    lists: dict[str, pa.Table]


@dataclass(frozen=True, eq=False)
class Range:
    names: pa.Table  # sorted
    ranks: dict[int, pa.Table]  # for each batch: `place` in its list, and `rank` among the names


@dataclass(frozen=True)
class Numbering:
    count: int
    replies: Pieces[list[pa.Table]]  # for each batch: `place` in its list, and `id`
    ranges: Pieces[Range]
    starts: list[int]  # of the ranges


def code_names(name: str, table: pa.Table, kinds: Mapping[str, Sequence[str]]) -> Answered[Coded]:
    """`kinds` gives the columns that hold each kind of name. The answer is a sample of each."""
    lists = {}
    for kind, possible in kinds.items():
        listed = [pa.array([], pa.large_string())]
        for column in (column for column in possible if column in table.column_names):
            places = []
            for start in range(0, len(table), WINDOW_NAMES):
                names, own = distinct_texts(table[column].slice(start, WINDOW_NAMES))
                places.append(own + np.int32(sum(map(len, listed))))
                listed.append(names.cast(pa.large_string()))
            at = table.column_names.index(column)
            table = table.set_column(at, column, pa.chunked_array(places, pa.int32()))
        lists[kind] = pa.table({"name": pa.concat_arrays(listed)})
    samples = {kind: own.take(np.arange(0, len(own), SAMPLE_EVERY)) for kind, own in lists.items()}
    return Answered(Coded(name, table, lists), samples)


def number_names(engine: Engine, batches: Pieces[Coded], kind: str) -> Numbering:
    sample = pa.concat_tables(own[kind] for own in batches.answers).sort_by("name")["name"]
    step = RANGE_NAMES // SAMPLE_EVERY
    firsts = sample.take(np.arange(step, len(sample), step))

    def request(key: int, batch: Coded) -> Iterator[tuple[int, tuple[int, pa.Table]]]:
        own = batch.lists[kind]
        placed = own.append_column("place", pa.array(np.arange(len(own), dtype=np.int32)))
        return ((at, (key, part)) for at, part in scatter(range_of(firsts, own["name"]), placed))

    def sort(_: int, requests: list[tuple[int, pa.Table]]) -> Answered[Range]:
        parts = [part for _, own in requests for part in own["name"].chunks]
        names, places = distinct_texts(pa.chunked_array(parts, pa.large_string()))
        order = pc.sort_indices(names).to_numpy()
        ranks = np.argsort(order).astype(np.int32)[places]
        by_batch, start = {}, 0
        for key, own in requests:
            by_batch[key] = pa.table(
                {"place": own["place"], "rank": ranks[start : start + len(own)]}
            )
            start += len(own)
        return Answered(Range(pa.table({kind: names.take(order)}), by_batch), len(order))

    def reply(at: int, own: Range) -> Iterator[tuple[int, pa.Table]]:
        for key, ranked in own.ranks.items():
            ids = ranked["rank"].to_numpy() + np.int32(starts[at])
            yield key, pa.table({"place": ranked["place"], "id": ids})

    requests = engine.send(request, batches.numbers(), batches)
    ranges = engine.map(sort, numbers(len(firsts) + 1), requests)
    engine.drop(requests)
    starts = [0, *accumulate(ranges.answers)]
    if starts[-1] > MAX_IDS:
        raise InputError(f"{starts[-1]:,} {kind}s are past the limit of {MAX_IDS:,}")
    replies = engine.send(reply, ranges.numbers(), ranges)
    return Numbering(starts[-1], replies, ranges, starts)


def range_of(firsts: pa.ChunkedArray, names: pa.ChunkedArray) -> NDArray[np.intp]:
    """For each name, how many of the ascending `firsts` do not come after it."""
    count = np.zeros(len(names), np.intp)
    for bit in reversed(range(len(firsts).bit_length())):
        tried = np.minimum(count + (1 << bit), len(firsts))
        is_past = pc.less_equal(firsts.take(tried - 1), names).to_numpy()
        count = np.where(is_past, tried, count)
    return count


def ids_of(replies: Sequence[pa.Table]) -> Ids:
    """The id for each place in a batch's list."""
    ids = np.empty(sum(map(len, replies)), np.int32)
    for reply in replies:
        ids[reply["place"].to_numpy()] = reply["id"].to_numpy()
    return ids


def send_names(engine: Engine, numbering: Numbering, cut: Cut) -> Pieces[list[pa.Table]]:
    """Rows of the name and its `id`, addressed to their chunks."""
    starts = numbering.starts

    def send(at: int, own: Range) -> Iterator[tuple[int, pa.Table]]:
        ids = np.arange(starts[at], starts[at + 1], dtype=np.int32)
        return cut.scatter(ids, own.names.append_column("id", pa.array(ids)))

    return engine.send(send, numbering.ranges.numbers(), numbering.ranges)
