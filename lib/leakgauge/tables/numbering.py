"""Giving names, such as those of users, consecutive integer ids from 0."""

from __future__ import annotations

from itertools import accumulate

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.errors import InputError
from leakgauge.runs.storage import Location
from leakgauge.runs.workspace import Record, Workspace

MAX_IDS = 2**31 - 1


def number_names(names: DataFrame, location: Location, workspace: Workspace) -> Record:
    """Write a table of `id` and name to `location`, and return the `count` of distinct names.

    A name's id is its place in sorted order, which no partitioning can change.
    """
    (column,) = names.columns
    distinct, scratch = workspace / f"distinct-{column}s", workspace / f"sorted-{column}s"
    # Shuffle first. Spark would drop duplicates before the shuffle too, with hash tables that
    # outgrow the processor's cache.
    distinct.write_table(names.repartition(column).distinct())
    ordered = distinct.read_table(f"{column} string").orderBy(column)
    # The running number holds the partition in its upper bits and the place within it below.
    scratch.write_table(ordered.withColumn("number", F.monotonically_increasing_id()))
    distinct.delete()
    numbered = scratch.read_table(f"{column} string, number long")
    partition = F.shiftright("number", 33).cast("int")
    sizes: dict[int, int] = dict(numbered.groupBy(partition).count().collect())
    starts = [0, *accumulate(sizes.get(index, 0) for index in range(max(sizes, default=0) + 1))]
    if starts[-1] > MAX_IDS:
        raise InputError(f"{starts[-1]:,} {column}s are past the limit of {MAX_IDS:,}")
    place = F.get(F.lit(starts), partition) + F.col("number").bitwiseAND(2**33 - 1)
    location.write_table(numbered.select(place.cast("int").alias("id"), column))
    scratch.delete()
    return {"count": starts[-1]}


def with_ids(rows: DataFrame, ids: DataFrame, column: str, alias: str) -> DataFrame:
    """Replace a `column` of names by their ids, in a column called `alias`."""
    lookup = ids.toDF("_id", column).hint("shuffle_hash")
    return rows.join(lookup, column, "inner").drop(column).withColumnRenamed("_id", alias)
