"""Differencing: where two audiences differ by one user, their counts differ by that user's bit.

Belief propagation takes two such counts for independent, and misses that. The pairs are found by
hashes of the audiences, on Spark, so this holds at any size.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED, ZERO
from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.recover.scoring import by_case
from leakgauge.counts.recover.solving import Pushes, Solution
from leakgauge.runs.workspace import Record, Workspace

LARGEST_LOG_ODDS = 25.0


@dataclass(frozen=True)
class Pairs:
    audiences: DataFrame  # article, hash
    users: DataFrame  # id, and the hashes of an audience `with` that user and `without`


def find_pairs(pushes: Pushes, workspace: Workspace) -> Pairs | None:
    """None if no two audiences differ by one user."""
    hashed, paired = workspace / "audience-hashes", workspace / "pairs"
    schema, own = "article int, hash long", F.xxhash64("user")

    def find() -> Record:
        hashed.write_table(pushes.table.groupBy("article").agg(F.bit_xor(own).alias("hash")))
        audiences = hashed.read_table(schema)
        less_one = pushes.table.join(audiences, "article", "inner").select(
            F.col("user").alias("id"),
            F.col("hash").alias("with"),
            F.col("hash").bitwiseXOR(own).alias("without"),
        )
        pairs = less_one.join(audiences.toDF("article", "without"), "without", "left_semi")
        one = pairs.groupBy("id").agg(F.min(F.struct("with", "without")).alias("pair"))
        return paired.write_counting(one.select("id", "pair.*"), F.count("*").alias("pairs"))

    has_pairs = workspace.stage("find differences", find)["pairs"]
    return Pairs(hashed.read_table(schema), paired.read_table()) if has_pairs else None


def use_pairs(
    solution: Solution,
    pairs: Pairs,
    releases: DataFrame,
    defenses: Sequence[Defense],
    pushes: Pushes,
) -> Solution:
    """Take each difference in place of the decoder's answer, where it is the surer of the two."""
    size = pushes.count / pushes.articles
    variances = [
        defense.mechanism(pushes.users).squared_errors(course.rate * size)[1]
        for defense, course in zip(defenses, solution.courses, strict=True)
    ]
    # Articles with one audience repeat a count, which averages its noise away.
    repeats = F.when(by_case([own.draws_noise(pushes.users) for own in defenses]), F.count("*"))
    means = releases.join(pairs.audiences, "article", "inner").groupBy("case", "hash")
    shown_from = by_case([own.level if own.kind == "suppress" else 0.0 for own in defenses])
    is_exact = (shown_from > 0) & ((F.avg("count") == 0) | (F.avg("count") >= shown_from))
    noise = F.when(is_exact, 0).otherwise(by_case(variances) / F.coalesce(repeats, F.lit(1)))
    counts = means.agg(F.avg("count"), noise)
    gaps = (
        pairs.users.join(counts.toDF("case", "with", "more", "first"), "with", "inner")
        .join(counts.toDF("case", "without", "less", "second"), ["case", "without"], "inner")
        .selectExpr("case", "id", "more - less as gap", "first + second as variance")
    )
    gap, variance, chance = F.col("gap"), F.col("variance"), F.col("probability")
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
    return replace(solution, table=table.drop("gap", "variance"))
