"""Each user's probability of a 1, from what was decoded, and the table `estimates` of those."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED, ZERO
from leakgauge.counts.decoding.iteration import RunStatus
from leakgauge.counts.defenses import Defense
from leakgauge.counts.recover.inputs import PushLog
from leakgauge.counts.recover.one_task import OTHER_ATTACKS
from leakgauge.counts.recover.solving import Solution, by_release
from leakgauge.runs.storage import Location


def rate_among_all_users(defense: Defense, status: RunStatus, users: int) -> float:
    """The estimated share of ones. Under a fixed sample, the decoder saw only the sample's."""
    return min(1.0, status.rate * users / defense.level) if defense.is_fixed_sample else status.rate


def user_estimates(solution: Solution, defenses: Sequence[Defense], users: int) -> DataFrame:
    """The solution's table, made to be about each user's true bit.

    A decoder finds out whether a user added 1 to the counts. Under a fixed sample, a user who did
    not may still have the bit 1. The further column `belief` is like `probability`, but gives the
    rate in place of 0.5 to a user of whom the decoder says nothing.
    """
    runs = list(zip(defenses, solution.run_statuses, strict=True))
    unsampled = by_release([defense.unsampled_ones(status.rate, users) for defense, status in runs])
    rate = by_release([rate_among_all_users(defense, status, users) for defense, status in runs])

    def of_true_bit(added_one: Column) -> Column:
        return added_one + (1 - added_one) * unsampled

    probability, state = F.col("probability"), F.col("state")
    is_unknown = (probability == 0.5) & (state == UNRESOLVED)
    return solution.table.select(
        "release",
        "id",
        F.when(is_unknown, 0.5).otherwise(of_true_bit(probability)).alias("probability"),
        F.when((state == ZERO) & (unsampled > 0), UNRESOLVED).otherwise(state).alias("state"),
        F.when(is_unknown, rate).otherwise(of_true_bit(probability)).alias("belief"),
        *(of_true_bit(F.col(name)).alias(name) for name in OTHER_ATTACKS),
    )


def save_estimates(
    solution: Solution,
    defenses: Sequence[Defense],
    log: PushLog,
    more_users: Sequence[DataFrame],
    location: Location,
) -> None:
    """Write a row for each user and defense.

    Anyone in the column `user` of `more_users` who is in no published count gets the overall rate.
    """
    users, probability, state = log.pushes.users, F.col("probability"), F.col("state")
    status = (
        F.when(state == ONE, "certain 1")
        .when(state == ZERO, "certain 0")
        .when(probability > 0.5, "likely 1")
        .when(probability < 0.5, "likely 0")
        .otherwise("unresolved")
    )
    named = user_estimates(solution, defenses, users).join(log.users, "id", "inner")
    rows = named.select("release", "user", probability, status.alias("status"))
    if more_users:
        names = [table.select("user") for table in more_users]
        everyone = reduce(lambda left, right: left.union(right), names)
        uncounted = everyone.join(log.users, "user", "left_anti").distinct()
        every_release = F.explode(F.sequence(F.lit(0), F.lit(len(defenses) - 1))).alias("release")
        runs = zip(defenses, solution.run_statuses, strict=True)
        rate = by_release([rate_among_all_users(*run, users) for run in runs])
        repeated = uncounted.select(every_release, "user")
        rows = rows.union(repeated.select("release", "user", rate, F.lit("unresolved")))
    location.write_table(
        rows.select(
            by_release([defense.kind for defense in defenses]).alias("defense"),
            by_release([defense.level for defense in defenses]).alias("level"),
            "user",
            "probability",
            "status",
        )
    )
