"""Named arrays that Spark passes between blocks of articles and blocks of users.

Article a lies in block a mod B, and user u in block u mod B. A row is one array, addressed to a
block, so a shuffle on `block` joins all that the block needs.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F

from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.counts.designs.design import Design
from leakgauge.counts.recover.attacks import RESULT_ROWS
from leakgauge.runs.storage import Location
from leakgauge.runs.tasks import blobs
from leakgauge.runs.tasks.mapping import Columns, map_groups, spread_by_key
from leakgauge.runs.tasks.slots import task_slots
from leakgauge.runs.tasks.workers import keep_quick

SCHEMA = "block int, source int, name string, kind string, data binary"
FIGURES = "figures"  # the name of the few numbers that go to the driver

Arrays = dict[str, dict[int, NDArray[Any]]]  # by name, and then by source
Work = Callable[[int, Arrays], Iterable[pa.RecordBatch]]


def send(block: int, name: str, array: NDArray[Any], source: int = 0) -> pa.RecordBatch:
    return blobs.pack(block=block, source=source, name=name, kind=array.dtype.str, data=array)


def named(location: Location, *names: str) -> DataFrame:
    return location.read_table(SCHEMA).where(F.col("name").isin(*names))


def gather(tables: Iterable[DataFrame], blocks: int, work: Work) -> DataFrame:
    """Join the tables on the block, and let `work` reduce each block's arrays to new rows."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        keep_quick()
        for block, rows in groupby(blobs.rows_of(batches), lambda row: row["block"].as_py()):
            arrays: Arrays = defaultdict(dict)
            for row in rows:
                array = blobs.unpack(row["data"], row["kind"].as_py())
                arrays[row["name"].as_py()][row["source"].as_py()] = array
            yield from work(block, arrays)

    rows = spread_by_key(
        reduce(lambda left, right: left.union(right), tables), F.col("block"), blocks
    )
    return rows.sortWithinPartitions("block").mapInArrow(run, SCHEMA)


def save(rows: DataFrame, location: Location) -> dict[int, Reals]:
    """Write the rows, and return the figures among them by their source."""
    seen = Observation()
    figures = F.when(F.col("name") == FIGURES, F.struct("source", F.hex("data").alias("data")))
    with blobs.one_row_at_a_time(location.spark):
        observed = rows.observe(seen, F.to_json(F.collect_list(figures)).alias("rows"))
        location.write_table(observed, **blobs.PARQUET_OPTIONS)
    found = sorted((row["source"], row["data"]) for row in json.loads(seen.get["rows"]))
    return {source: np.frombuffer(bytes.fromhex(data)) for source, data in found}


def save_design(pushes: DataFrame, blocks: int, location: Location) -> None:
    """Save numbered pushes as each block's own design, on the users that it has.

    Those are ordered by their own block, which gets their `slots` within it.
    """

    def lay_out(block: int, columns: Columns) -> Iterator[pa.RecordBatch]:
        slots, homes = np.divmod(columns["user"].astype(np.int64), blocks)
        keys, members = np.unique(homes << 32 | slots, return_inverse=True)
        articles = columns["article"] // blocks
        design = Design.of_pushes(articles, members, (int(articles.max()) + 1, len(keys)))
        cuts = np.searchsorted(keys >> 32, np.arange(blocks + 1))
        yield send(block, "starts", design.starts)
        yield send(block, "members", design.members)
        yield send(block, "cuts", cuts)
        for home in range(blocks):
            yield send(home, "slots", keys[cuts[home] : cuts[home + 1]].astype(np.int32), block)

    rows = map_groups(pushes, F.col("article") % blocks, blocks, lay_out, SCHEMA)
    location.write_table(rows, **blobs.PARQUET_OPTIONS)


def design_of(arrays: Arrays) -> Design:
    starts, members = (arrays[name][0].copy() for name in ("starts", "members"))
    return Design(starts, members, int(arrays["cuts"][0][-1]))


def save_counts(releases: DataFrame, cases: int, blocks: int, location: Location) -> None:
    """Save rows of `case`, `article` and `count` by block, with the case as their source."""

    def lay_out(key: int, columns: Columns) -> Iterator[pa.RecordBatch]:
        counts = columns["count"][np.argsort(columns["article"])]
        yield send(key % blocks, "counts", counts, key // blocks)

    key = F.col("case") * blocks + F.col("article") % blocks
    tasks = min(cases, 4 * task_slots(releases.sparkSession)) * blocks
    location.write_table(map_groups(releases, key, tasks, lay_out, SCHEMA), **blobs.PARQUET_OPTIONS)


def save_per_user(results: DataFrame, blocks: int, location: Location) -> None:
    """Save `result` rows, each a block's `RESULT_ROWS`, as a row per user."""

    def unfold(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        keep_quick()
        for row in blobs.rows_of(batches):
            result = blobs.unpack(row["data"], float).reshape(len(RESULT_ROWS), -1)
            ids = np.arange(result.shape[1], dtype=np.int32) * blocks + row["block"].as_py()
            case = np.full(len(ids), row["source"].as_py(), np.int32)
            yield pa.record_batch([case, ids, *result], ["case", "id", *RESULT_ROWS])

    schema = ", ".join(["case int", "id int", *(f"`{name}` double" for name in RESULT_ROWS)])
    with blobs.one_row_at_a_time(location.spark):
        location.write_table(results.mapInArrow(unfold, schema))
