"""The counts that a holder would publish under each defense, made on Spark from the truth."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import gcd

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.defenses import Defense
from leakgauge.counts.solving import Pushes
from leakgauge.runs.tasks import Columns, map_groups
from leakgauge.runs.workspace import Record, Workspace

GROUP_ARTICLES = 1 << 18  # that share one random generator


def simulate_releases(
    pushes: Pushes, bits: DataFrame, defenses: Sequence[Defense], seed: int, workspace: Workspace
) -> tuple[DataFrame, list[float]]:
    """Rows of `case`, `article` and `count` from rows of `id` and `value`; and each case's RMSE."""
    users = pushes.users

    def publish(group: int, columns: Columns) -> Iterator[pa.RecordBatch]:
        order = np.argsort(columns["article"])
        exact = columns["exact"][order]
        for case, defense in enumerate(defenses):
            counted = columns[f"sample{case}"][order] if defense.is_fixed_sample else exact
            counts = defense.publish(counted, users, defense.random(seed, group))
            cells = [np.full(len(order), case, np.int32), columns["article"][order], counts]
            yield pa.record_batch([*cells, counts - exact], ["case", "article", "count", "error"])

    def save() -> Record:
        place = _shuffled(F.col("user"), users, seed)
        in_samples = [
            F.sum(F.when(place < defense.level, F.col("value")).otherwise(0)).alias(f"sample{case}")
            for case, defense in enumerate(defenses)
            if defense.is_fixed_sample
        ]
        known = bits.select(F.col("id").alias("user"), "value").hint("shuffle_hash")
        reads = pushes.table.join(known, "user", "inner")
        exact = reads.groupBy("article").agg(F.sum("value").alias("exact"), *in_samples)
        group, tasks = (
            F.floor(F.col("article") / GROUP_ARTICLES),
            1 + pushes.articles // GROUP_ARTICLES,
        )
        schema = "case int, article int, count double, error double"
        (workspace / "releases").write_table(map_groups(exact, group, tasks, publish, schema))
        errors = (workspace / "releases").read_table().groupBy("case")
        rmse = errors.agg(F.sqrt(F.avg(F.col("error") ** 2)))
        return {"rmse": [row[1] for row in sorted(rmse.collect())]}

    rmse = workspace.stage("make counts", save)["rmse"]
    return (workspace / "releases").read_table().drop("error"), rmse


def _shuffled(number: Column, count: int, seed: int) -> Column:
    """A seeded permutation of 0 to count - 1, so that a sample has exactly the rows asked for."""
    random = np.random.default_rng(seed)
    step, start = (int(draw) for draw in random.integers(count // 3, count, 2))
    while gcd(step, count) != 1:
        step += 1
    return (number.cast("long") * step + start) % count
