"""Arrays that Spark passes between blocks of articles and blocks of users.

With B blocks, article a lies in article block a mod B. User u lies in user block u mod B, at the
slot u // B. Each row of a table here holds one array, with its `name`, the `block` that it is
addressed to, and its `source`. The source is the block that sent it or, for counts and results,
the number of the release. One shuffle on `block` thus brings a block all that it needs.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from leakgauge.counts.designs.design import Design
from leakgauge.counts.mechanisms import Reals
from leakgauge.counts.recover.one_task import RESULT_ROWS
from leakgauge.runs import blobs
from leakgauge.runs.spark import GroupColumns, map_groups, spread_by_key, task_slots
from leakgauge.runs.storage import Location
from leakgauge.runs.workers import speed_up_worker

SCHEMA = "block int, source int, name string, dtype string, data binary"
FOR_DRIVER = "for-driver"  # the name of an array of a few floats that `save` hands to the driver
DESIGN_ARRAYS = ("starts", "members", "boundaries")  # see `save_design`

Inbox = dict[str, dict[int, NDArray[Any]]]  # the arrays sent to one block, by name and then source


@dataclass(frozen=True)
class BlockedInput:
    """A design and its releases, as `save_design` and `save_counts` have cut them into blocks."""

    design: Location
    counts: Location
    blocks: int
    users: int
    pushes: int
    articles_per_user: float  # a mean in which each user counts once for each of their pushes

    def for_article_blocks(self, release: int) -> list[DataFrame]:
        """Each article block's design, and its counts in one release."""
        counts = read_arrays(self.counts, "counts").where(F.col("source") == release)
        return [read_arrays(self.design, *DESIGN_ARRAYS), counts]


def send(block: int, name: str, array: NDArray[Any], source: int = 0) -> pa.RecordBatch:
    """A row that addresses an array to a block. The array arrives flattened."""
    return blobs.pack(block=block, source=source, name=name, dtype=array.dtype.str, data=array)


def read_arrays(location: Location, *names: str) -> DataFrame:
    return location.read_table(SCHEMA).where(F.col("name").isin(*names))


def deliver(
    tables: Iterable[DataFrame],
    blocks: int,
    work: Callable[[int, Inbox], Iterable[pa.RecordBatch]],
) -> DataFrame:
    """Call `work` with each block's number and the arrays sent to it. Returns what those send."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        speed_up_worker()
        for block, rows in groupby(blobs.rows_of(batches), lambda row: row["block"].as_py()):
            inbox: Inbox = defaultdict(dict)
            for row in rows:
                array = blobs.unpack(row["data"], row["dtype"].as_py())
                inbox[row["name"].as_py()][row["source"].as_py()] = array
            yield from work(block, inbox)

    united = reduce(lambda left, right: left.union(right), tables)
    rows = spread_by_key(united, F.col("block"), blocks)
    return rows.sortWithinPartitions("block").mapInArrow(run, SCHEMA)


def save(rows: DataFrame, location: Location) -> dict[int, Reals]:
    """Write the rows. Those named `FOR_DRIVER` are observed on the way, and returned by source."""
    observation = Observation()
    as_text = F.struct("source", F.hex("data").alias("data"))
    for_driver = F.to_json(F.collect_list(F.when(F.col("name") == FOR_DRIVER, as_text)))
    with blobs.one_row_at_a_time(location.spark):
        observed = rows.observe(observation, for_driver.alias("rows"))
        location.write_table(observed, **blobs.PARQUET_OPTIONS)
    arrays = sorted((row["source"], row["data"]) for row in json.loads(observation.get["rows"]))
    return {source: np.frombuffer(bytes.fromhex(data)) for source, data in arrays}


def save_design(pushes: DataFrame, blocks: int, location: Location) -> None:
    """Save numbered pushes as one `Design` for each article block.

    Such a design has only the users of that block's articles, and numbers them afresh, sorted by
    user block. Its `boundaries` say where each user block's users begin. Each user block is sent
    those users' `slots`, so that later arrays between the two blocks need no user ids.
    """

    def cut_block(block: int, columns: GroupColumns) -> Iterator[pa.RecordBatch]:
        slots, user_blocks = np.divmod(columns["user"].astype(np.int64), blocks)
        # A key has the user block in its upper 32 bits, and the slot in its lower 32.
        keys, members = np.unique(user_blocks << 32 | slots, return_inverse=True)
        articles = columns["article"] // blocks
        design = Design.of_pushes(articles, members, (int(articles.max()) + 1, len(keys)))
        boundaries = np.searchsorted(keys >> 32, np.arange(blocks + 1))
        yield send(block, "starts", design.starts)
        yield send(block, "members", design.members)
        yield send(block, "boundaries", boundaries)
        for user_block, its_keys in enumerate(np.split(keys, boundaries[1:-1])):
            yield send(user_block, "slots", its_keys.astype(np.int32), block)

    rows = map_groups(pushes, F.col("article") % blocks, blocks, cut_block, SCHEMA)
    location.write_table(rows, **blobs.PARQUET_OPTIONS)


def design_of(inbox: Inbox) -> Design:
    """An article block's design, from its `DESIGN_ARRAYS`."""
    starts, members = (inbox[name][0].copy() for name in ("starts", "members"))
    return Design(starts, members, int(inbox["boundaries"][0][-1]))


def send_to_user_blocks(
    block: int, inbox: Inbox, name: str, per_user: NDArray[Any]
) -> Iterator[pa.RecordBatch]:
    """Send each user block its part of an array whose last axis is this article block's users."""
    for user_block, part in enumerate(np.split(per_user, inbox["boundaries"][0][1:-1], axis=-1)):
        yield send(user_block, name, part.reshape(-1), block)


def save_counts(counts: DataFrame, releases: int, blocks: int, location: Location) -> None:
    """Save rows of `release`, `article` and `count` as an array for each release and block."""

    def cut_block(key: int, columns: GroupColumns) -> Iterator[pa.RecordBatch]:
        release, block = divmod(key, blocks)
        yield send(block, "counts", columns["count"][np.argsort(columns["article"])], release)

    key = F.col("release") * blocks + F.col("article") % blocks
    tasks = min(releases, 4 * task_slots(counts.sparkSession)) * blocks
    rows = map_groups(counts, key, tasks, cut_block, SCHEMA)
    location.write_table(rows, **blobs.PARQUET_OPTIONS)


def save_per_user(results: DataFrame, blocks: int, location: Location) -> None:
    """Save the user blocks' `result` arrays as a table with a row for each release and user."""

    def to_user_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        speed_up_worker()
        for row in blobs.rows_of(batches):
            result = blobs.unpack(row["data"], float).reshape(len(RESULT_ROWS), -1)
            ids = np.arange(result.shape[1], dtype=np.int32) * blocks + row["block"].as_py()
            release = np.full(len(ids), row["source"].as_py(), np.int32)
            yield pa.record_batch([release, ids, *result], ["release", "id", *RESULT_ROWS])

    schema = ", ".join(["release int", "id int", *(f"`{name}` double" for name in RESULT_ROWS)])
    with blobs.one_row_at_a_time(location.spark):
        location.write_table(results.mapInArrow(to_user_rows, schema))
