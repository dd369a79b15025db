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
from leakgauge.engines.tables import scatter
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Cut, Ids

MAX_IDS = 2**31 - 1
RANGE_NAMES = 2 << 20  # that one range sorts, counting a name once for each batch that has it
SAMPLE_EVERY = 4_096


@dataclass(frozen=True, eq=False)
class Coded:
    """A batch of a table, whose columns of names hold places in its own list of each kind."""

    name: str
    table: pa.Table
    lists: dict[str, pa.Table]


@dataclass(frozen=True)
class Numbering:
    count: int
    replies: Pieces[list[pa.Table]]  # for each batch: `place` in its list, and `id`
    ranges: Pieces[pa.Table]
    starts: list[int]  # of the ranges


def code_names(name: str, table: pa.Table, kinds: Mapping[str, Sequence[str]]) -> Answered[Coded]:
    """`kinds` gives the columns that hold each kind of name. The answer is a sample of each."""
    lists = {}
    for kind, possible in kinds.items():
        columns = [column for column in possible if column in table.column_names]
        parts = [part for column in columns for part in table[column].chunks]
        names = pa.chunked_array(parts, pa.string()).cast(pa.large_string())
        coded = names.combine_chunks().dictionary_encode()
        lists[kind] = pa.table({"name": coded.dictionary})
        for at, column in enumerate(columns):
            places = coded.indices.slice(at * len(table), len(table))
            table = table.set_column(table.column_names.index(column), column, places)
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

    def sort(_: int, requests: list[tuple[int, pa.Table]]) -> Answered[pa.Table]:
        parts = [part for _, own in requests for part in own["name"].chunks]
        names = pa.chunked_array(parts, pa.large_string()).unique()
        return Answered(pa.table({kind: names.sort()}), len(names))

    def reply(
        at: int, names: pa.Table, requests: list[tuple[int, pa.Table]]
    ) -> Iterator[tuple[int, pa.Table]]:
        if not requests:
            return
        asked = pa.concat_tables(own for _, own in requests)
        ids = pc.index_in(asked["name"], names[kind].combine_chunks()).to_numpy() + starts[at]
        replies, start = pa.table({"place": asked["place"], "id": ids}), 0
        for key, own in requests:
            yield key, replies.slice(start, len(own))
            start += len(own)

    requests = engine.send(request, batches.numbers(), batches)
    ranges = engine.map(sort, numbers(len(firsts) + 1), requests)
    starts = [0, *accumulate(ranges.answers)]
    if starts[-1] > MAX_IDS:
        raise InputError(f"{starts[-1]:,} {kind}s are past the limit of {MAX_IDS:,}")
    replies = engine.send(reply, ranges.numbers(), ranges, requests)
    engine.drop(requests)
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

    def send(at: int, names: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        ids = np.arange(starts[at], starts[at + 1], dtype=np.int32)
        return cut.scatter(ids, names.append_column("id", pa.array(ids)))

    return engine.send(send, numbering.ranges.numbers(), numbering.ranges)
