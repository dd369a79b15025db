"""Differencing: where two audiences differ by one user, their counts differ by that user's bit.

Belief propagation treats two such counts as independent, and misses this. An audience's hash is the
XOR of its users' hashes, so taking one user out of it is one more XOR. The pairs can therefore be
found by a join on Spark, at any size.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.decoding.beliefs import MAX_LOG_ODDS
from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED, ZERO
from leakgauge.counts.defenses import Defense
from leakgauge.counts.recover.solving import Pushes, Solution, by_release
from leakgauge.runs.workspace import Record, Workspace


@dataclass(frozen=True)
class AudiencePairs:
    """For some users, two audiences that differ only by that user."""

    audiences: DataFrame  # article, and the hash of its audience
    users: DataFrame  # id, and the hashes of the audience `with` that user and the one `without`


def find_pairs(pushes: Pushes, workspace: Workspace) -> AudiencePairs | None:
    """One pair for each user who has any, or None if no two audiences differ by one user."""
    hashed, paired = workspace / "audience-hashes", workspace / "pairs"
    schema, user_hash = "article int, hash long", F.xxhash64("user")

    def find() -> Record:
        hashed.write_table(pushes.table.groupBy("article").agg(F.bit_xor(user_hash).alias("hash")))
        audiences = hashed.read_table(schema)
        one_removed = pushes.table.join(audiences, "article", "inner").select(
            F.col("user").alias("id"),
            F.col("hash").alias("with"),
            F.col("hash").bitwiseXOR(user_hash).alias("without"),
        )
        pairs = one_removed.join(audiences.toDF("article", "without"), "without", "left_semi")
        one_each = pairs.groupBy("id").agg(F.min(F.struct("with", "without")).alias("pair"))
        return paired.write_counting(one_each.select("id", "pair.*"), F.count("*").alias("pairs"))

    if not workspace.stage("find audiences that differ by one user", find)["pairs"]:
        return None
    return AudiencePairs(hashed.read_table(schema), paired.read_table())


def apply_differences(
    solution: Solution,
    pairs: AudiencePairs,
    releases: DataFrame,
    defenses: Sequence[Defense],
    pushes: Pushes,
) -> Solution:
    """Replace the decoder's probability by the difference's, wherever that is the surer one."""
    rates = [status.rate for status in solution.run_statuses]
    counts = _audience_counts(pairs, releases, defenses, rates, pushes)
    larger = counts.toDF("release", "with", "count_with", "variance_with")
    smaller = counts.toDF("release", "without", "count_without", "variance_without")
    differences = (
        pairs.users.join(larger, "with", "inner")
        .join(smaller, ["release", "without"], "inner")
        .select(
            "release",
            "id",
            (F.col("count_with") - F.col("count_without")).alias("difference"),
            (F.col("variance_with") + F.col("variance_without")).alias("variance"),
        )
    )

    # The difference is the user's bit plus noise, which is taken as normal.
    difference, variance, rate = F.col("difference"), F.col("variance"), by_release(rates)
    log_ratio = (difference - 0.5) / F.greatest(variance, F.lit(1e-9))
    ratio = F.exp(F.greatest(F.least(log_ratio, F.lit(MAX_LOG_ODDS)), F.lit(-MAX_LOG_ODDS)))
    posterior, decoded = rate * ratio / (rate * ratio + 1 - rate), F.col("probability")

    applies = difference.isNotNull() & (F.col("state") == UNRESOLVED)
    is_certain, is_one = applies & (variance == 0), difference > 0.5
    is_surer = applies & (F.abs(posterior - rate) > F.abs(decoded - rate))
    probability = (
        F.when(is_certain, is_one.cast("double")).when(is_surer, posterior).otherwise(decoded)
    )
    state = F.when(is_certain, F.when(is_one, ONE).otherwise(ZERO)).otherwise(F.col("state"))
    joined = solution.table.join(differences, ["release", "id"], "left")
    table = joined.withColumns({"probability": probability, "state": state})
    return replace(solution, table=table.drop("difference", "variance"))


def _audience_counts(
    pairs: AudiencePairs,
    releases: DataFrame,
    defenses: Sequence[Defense],
    rates: Sequence[float],
    pushes: Pushes,
) -> DataFrame:
    """Rows of `release`, an audience's `hash`, its mean published count, and that mean's variance.

    Articles with the same audience repeat one count, which averages random noise away.
    """
    mean_size = pushes.count / pushes.articles
    variances = [
        defense.mechanism(pushes.users).squared_errors(rate * mean_size)[1]
        for defense, rate in zip(defenses, rates, strict=True)
    ]
    has_random_noise = by_release([defense.draws_noise(pushes.users) for defense in defenses])
    repeats = F.when(has_random_noise, F.count("*")).otherwise(1)
    # A count that suppression does not hide is exact.
    least_shown = by_release([each.level if each.kind == "suppress" else 0.0 for each in defenses])
    mean = F.avg("count")
    is_shown = (least_shown > 0) & ((mean == 0) | (mean >= least_shown))
    variance = F.when(is_shown, 0).otherwise(by_release(variances) / repeats)
    by_audience = releases.join(pairs.audiences, "article", "inner").groupBy("release", "hash")
    return by_audience.agg(mean, variance)
