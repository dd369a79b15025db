"""The counts that a holder would publish under each defense, made on Spark from the truth."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import gcd, sqrt

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.decoding.audiences import luck_of_one_draw
from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.recover.solving import Pushes
from leakgauge.runs.tasks.mapping import Columns, map_groups
from leakgauge.runs.workspace import Record, Workspace

GROUP_ARTICLES = 1 << 18  # that share one random generator


@dataclass(frozen=True)
class Simulated:
    table: DataFrame  # case, article, count
    exact: DataFrame  # article, count
    rmse: list[float]  # for each case
    luck: float  # see `luck_of_one_draw`


def simulate_releases(
    pushes: Pushes, bits: DataFrame, defenses: Sequence[Defense], seed: int, workspace: Workspace
) -> Simulated:
    """From rows of `id` and `value`. A defense that is named again gets new noise."""
    users = pushes.users

    def publish(group: int, columns: Columns) -> Iterator[pa.RecordBatch]:
        order = np.argsort(columns["article"])
        exact, sizes = columns["exact"][order], columns["size"][order]
        draws = {defense: defense.random(seed, group) for defense in defenses}
        for case, defense in enumerate(defenses):
            counted = columns[f"sample{case}"][order] if defense.is_fixed_sample else exact
            counts = defense.publish(counted, users, draws[defense])
            cells = [np.full(len(order), case, np.int32), columns["article"][order], counts]
            yield pa.record_batch(
                [*cells, exact, sizes], ["case", "article", "count", "exact", "size"]
            )

    def save() -> Record:
        place = _shuffled(F.col("user"), users, seed)
        in_samples = [
            F.sum(F.when(place < defense.level, F.col("value")).otherwise(0)).alias(f"sample{case}")
            for case, defense in enumerate(defenses)
            if defense.is_fixed_sample
        ]
        known = bits.select(F.col("id").alias("user"), "value").hint("shuffle_hash")
        reads = pushes.table.join(known, "user", "inner")
        sums = F.sum("value").alias("exact"), F.count("*").alias("size")
        exact = reads.groupBy("article").agg(*sums, *in_samples)
        group, tasks = (
            F.floor(F.col("article") / GROUP_ARTICLES),
            1 + pushes.articles // GROUP_ARTICLES,
        )
        schema = "case int, article int, count double, exact long, size long"
        (workspace / "releases").write_table(map_groups(exact, group, tasks, publish, schema))
        ones, size = F.col("exact").cast("double"), F.col("size").cast("double")
        terms = (F.col("count") - ones) ** 2, ones, ones**2, ones * size, size**2, ones**2 / size
        cases = (workspace / "releases").read_table(schema).groupBy("case")
        rows = sorted(cases.agg(*map(F.sum, terms)).collect())
        total, squares, products, size_squares, ratios = rows[0][2:]
        rate = total / pushes.count
        squares += rate**2 * size_squares - 2 * rate * products
        return {
            "rmse": [sqrt(row[1] / pushes.articles) for row in rows],
            "luck": luck_of_one_draw(
                pushes.articles, pushes.count, total, squares, ratios - rate * total
            ),
        }

    record = workspace.stage("make counts", save)
    saved = (workspace / "releases").read_table()
    exact = saved.where("case = 0").select("article", F.col("exact").alias("count"))
    return Simulated(saved.drop("exact", "size"), exact, **record)


def named_parts(exact: DataFrame, articles: DataFrame, workspace: Workspace) -> Iterator[pa.Table]:
    """The true counts under the articles' own names, in their order, a part at a time."""
    named = exact.withColumnRenamed("article", "id").join(articles, "id", "inner")
    location = workspace / "exact-counts"
    ordered = named.select("article", "count").orderBy("article")
    location.write_table(ordered, maxRecordsPerFile=str(GROUP_ARTICLES))
    return (part.replace_schema_metadata() for part in location.read_parts())


def _shuffled(number: Column, count: int, seed: int) -> Column:
    """A seeded permutation of 0 to count - 1, so that a sample has exactly the rows asked for."""
    random = np.random.default_rng(seed)
    step, start = (int(draw) for draw in random.integers(count // 3, count, 2))
    while gcd(step, count) != 1:
        step += 1
    return (number.cast("long") * step + start) % count
