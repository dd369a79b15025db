"""Giving ids from 0 up to names, as of users: an id is a position among the sorted names.

No task needs all the names. It works in three steps:

1. Each batch of rows lists its names, and keeps only positions in that list (`code_names`).
2. The lists' names are mailed to ranges of the alphabet, and each range sorts its own.
3. The ranges reply to each batch with the ids of its names (`number_names`).
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces, numbers
from leakgauge.engines.tables import distinct_texts, scatter
from leakgauge.errors import InputError

MAX_IDS = 2**31 - 1
# Repeated names are merged within windows of so many rows. A larger hash table would leave the
# processor's cache.
WINDOW_NAMES = 1 << 16
RANGE_NAMES = 2 << 20  # that one range sorts, counting a name once for each window that has it
SAMPLE_EVERY = 4_096  # one name in so many is sampled, to choose where the ranges start
_KEPT_BYTES = np.array([2**64 - 2 ** (64 - 8 * kept) for kept in range(9)], np.uint64)


@dataclass(frozen=True, eq=False)
class CodedBatch:
    """A batch of a table, in which each name is replaced by its position in one of `lists`.

    There is a list for each kind of name, such as user or item. It may hold a name more than once.
    """

    name: str
    table: pa.Table
    lists: dict[str, pa.Table]


@dataclass(frozen=True, eq=False)
class NameRange:
    """The names that fall in one range of the alphabet."""

    names: pa.Table  # sorted
    ranks: dict[int, pa.Table]  # for each batch: `position` in its list, and `rank` among the names


@dataclass(frozen=True)
class Numbering:
    """The ids of all the names of one kind."""

    count: int
    replies: Pieces[list[pa.Table]]  # for each batch: `position` in its list, and `id`
    ranges: Pieces[NameRange]
    starts: list[int]  # the first id of each range, and then the number of names


def code_names(
    name: str, table: pa.Table, kinds: Mapping[str, Sequence[str]]
) -> PieceAndAnswer[CodedBatch]:
    """List a batch's names. `kinds` gives the columns that hold each kind of name.

    The answer is a sample of each list.
    """
    lists = {}
    for kind, possible in kinds.items():
        listed = [pa.array([], pa.large_string())]
        for column in (column for column in possible if column in table.column_names):
            positions = []
            for start in range(0, len(table), WINDOW_NAMES):
                names, in_window = distinct_texts(table[column].slice(start, WINDOW_NAMES))
                positions.append(in_window + np.int32(sum(map(len, listed))))
                listed.append(names.cast(pa.large_string()))
            index = table.column_names.index(column)
            table = table.set_column(index, column, pa.chunked_array(positions, pa.int32()))
        lists[kind] = pa.table({"name": pa.concat_arrays(listed)})
    samples = {
        kind: names.take(np.arange(0, len(names), SAMPLE_EVERY)) for kind, names in lists.items()
    }
    return PieceAndAnswer(CodedBatch(name, table, lists), samples)


def number_names(engine: Engine, batches: Pieces[CodedBatch], kind: str) -> Numbering:
    """Give ids to the batches' names of one kind."""
    sample = pa.concat_tables(samples[kind] for samples in batches.answers).sort_by("name")["name"]
    step = RANGE_NAMES // SAMPLE_EVERY
    range_starts = sample.take(np.arange(step, len(sample), step))

    def request(key: int, batch: CodedBatch) -> Iterator[tuple[int, tuple[int, pa.Table]]]:
        listed = batch.lists[kind]
        with_positions = listed.append_column(
            "position", pa.array(np.arange(len(listed), dtype=np.int32))
        )
        for range_number, part in scatter(range_of(range_starts, listed["name"]), with_positions):
            yield range_number, (key, part)

    def sort(_: int, requests: list[tuple[int, pa.Table]]) -> PieceAndAnswer[NameRange]:
        parts = [part for _, requested in requests for part in requested["name"].chunks]
        names, positions = distinct_texts(pa.chunked_array(parts, pa.large_string()))
        order = pc.sort_indices(names).to_numpy()
        ranks = np.argsort(order).astype(np.int32)[positions]
        by_batch, start = {}, 0
        for key, requested in requests:
            by_batch[key] = pa.table(
                {"position": requested["position"], "rank": ranks[start : start + len(requested)]}
            )
            start += len(requested)
        return PieceAndAnswer(NameRange(pa.table({kind: names.take(order)}), by_batch), len(order))

    def reply(index: int, name_range: NameRange) -> Iterator[tuple[int, pa.Table]]:
        for key, ranked in name_range.ranks.items():
            ids = ranked["rank"].to_numpy() + np.int32(starts[index])
            yield key, pa.table({"position": ranked["position"], "id": ids})

    requests = engine.send(request, batches.numbers(), batches)
    ranges = engine.map(sort, numbers(len(range_starts) + 1), requests)
    engine.drop(requests)
    starts = [0, *accumulate(ranges.answers)]
    if starts[-1] > MAX_IDS:
        raise InputError(f"{starts[-1]:,} {kind}s are past the limit of {MAX_IDS:,}")
    replies = engine.send(reply, ranges.numbers(), ranges)
    return Numbering(starts[-1], replies, ranges, starts)


def range_of(firsts: pa.ChunkedArray, names: pa.ChunkedArray) -> NDArray[np.intp]:
    """For each name, how many of the ascending `firsts` are at most that name.

    This is NumPy's `searchsorted` from the right, for texts that stay in Arrow.
    """
    marks, keys = _first_bytes(firsts), _first_bytes(names)
    counts = np.searchsorted(marks, keys)
    # Only a name that starts as one of the `firsts` does is compared as a text.
    is_tied = np.append(marks, np.uint64(1))[counts] == keys
    tied, count = names.filter(is_tied), np.zeros(is_tied.sum(), np.intp)
    for bit in reversed(range(len(firsts).bit_length())):
        tried = np.minimum(count + (1 << bit), len(firsts))
        is_past = pc.less_equal(firsts.take(tried - 1), tied).to_numpy()
        count = np.where(is_past, tried, count)
    counts[is_tied] = count
    return counts


def _first_bytes(texts: pa.ChunkedArray) -> NDArray[np.uint64]:
    """The first eight bytes of each text as one number, which ascends with the texts."""
    whole = texts.cast(pa.large_string()).combine_chunks()
    if not len(whole):
        return np.zeros(0, np.uint64)
    _, offsets, content = whole.buffers()
    starts = np.frombuffer(offsets, np.int64, len(whole) + 1, 8 * whole.offset)
    padded = np.append(np.frombuffer(content, np.uint8), np.zeros(8, np.uint8))
    words = np.ndarray(len(padded) - 7, ">u8", padded, strides=1)  # one from every byte on
    return np.asarray(words[starts[:-1]] & _KEPT_BYTES[np.minimum(np.diff(starts), 8)])


def ids_of(replies: Sequence[pa.Table]) -> NDArray[np.int32]:
    """The id at each position of a batch's list, from the ranges' replies to that batch."""
    ids = np.empty(sum(map(len, replies)), np.int32)
    for reply in replies:
        ids[reply["position"].to_numpy()] = reply["id"].to_numpy()
    return ids


def send_names(engine: Engine, numbering: Numbering, chunk_rows: int) -> Pieces[list[pa.Table]]:
    """Rows of the name and its `id`, addressed to the chunks that hold so many ids each."""
    starts = numbering.starts

    def send(index: int, name_range: NameRange) -> Iterator[tuple[int, pa.Table]]:
        ids = np.arange(starts[index], starts[index + 1], dtype=np.int32)
        return scatter(ids // chunk_rows, name_range.names.append_column("id", pa.array(ids)))

    return engine.send(send, numbering.ranges.numbers(), numbering.ranges)
