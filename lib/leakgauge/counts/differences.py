"""Differencing: where two audiences differ by one user, their counts differ by that user's bit.

Belief propagation takes two such counts for independent, and misses that. The pairs are found by
hashes of the audiences, on Spark, so this holds at any size.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.bounds import ONE, UNRESOLVED, ZERO
from leakgauge.counts.defenses import Defense
from leakgauge.counts.scoring import by_case
from leakgauge.counts.solving import Pushes, Solution
from leakgauge.runs.workspace import Record, Workspace

LARGEST_LOG_ODDS = 25.0


def find_pairs(pushes: Pushes, workspace: Workspace) -> DataFrame | None:
    """Each such user's `id`, the article `with` them and the one `without`; None if none."""

    def find() -> Record:
        own = F.xxhash64("user")
        audiences = pushes.table.groupBy("article").agg(F.bit_xor(own).alias("hash"))
        first = audiences.groupBy("hash").agg(F.min("article").alias("without"))
        less_one = pushes.table.join(audiences, "article", "inner").select(
            F.col("user").alias("id"),
            F.col("article").alias("with"),
            F.col("hash").bitwiseXOR(own).alias("hash"),
        )
        pairs = less_one.join(first, "hash", "inner")
        one = pairs.groupBy("id").agg(F.min(F.struct("with", "without")).alias("pair"))
        count = F.count("*").alias("pairs")
        return (workspace / "pairs").write_counting(one.select("id", "pair.*"), count)

    has_pairs = workspace.stage("find differences", find)["pairs"]
    return (workspace / "pairs").read_table() if has_pairs else None


def use_pairs(
    solution: Solution,
    pairs: DataFrame,
    releases: DataFrame,
    defenses: Sequence[Defense],
    pushes: Pushes,
) -> Solution:
    """Take each difference in place of the decoder's answer, where it is the surer of the two."""
    variances = [
        2
        * defense.mechanism(pushes.users).squared_errors(
            course.rate * pushes.count / pushes.articles
        )[1]
        for defense, course in zip(defenses, solution.courses, strict=True)
    ]
    counts = pairs.join(releases.toDF("case", "with", "more"), "with", "inner").join(
        releases.toDF("case", "without", "less"), ["case", "without"], "inner"
    )
    gaps = counts.select("case", "id", (F.col("more") - F.col("less")).alias("gap"))
    gap, variance, chance = F.col("gap"), by_case(variances), F.col("probability")
    rate = by_case([course.rate for course in solution.courses])
    odds = (gap - 0.5) / F.greatest(variance, F.lit(1e-9))
    factor = F.exp(F.greatest(F.least(odds, F.lit(LARGEST_LOG_ODDS)), F.lit(-LARGEST_LOG_ODDS)))
    own = rate * factor / (rate * factor + 1 - rate)
    is_open = gap.isNotNull() & (F.col("state") == UNRESOLVED)
    is_certain = is_open & (variance == 0)
    table = solution.table.join(gaps, ["case", "id"], "left").withColumns(
        {
            "probability": F.when(is_certain, (gap > 0.5).cast("double"))
            .when(is_open & (F.abs(own - rate) > F.abs(chance - rate)), own)
            .otherwise(chance),
            "state": F.when(is_certain, F.when(gap > 0.5, ONE).otherwise(ZERO)).otherwise(
                F.col("state")
            ),
        }
    )
    return replace(solution, table=table.drop("gap"))
