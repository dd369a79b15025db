"""Decoded releases against the truth: each user's own chance, and the tallies of all attacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.counts.decoding.bounds import ONE, UNRESOLVED, ZERO
from leakgauge.counts.decoding.decoders import Course
from leakgauge.counts.defenses.defense import Defense
from leakgauge.counts.recover.attacks import OTHER_ATTACKS
from leakgauge.counts.recover.solving import Solution
from leakgauge.errors import InputError
from leakgauge.risk.bits import Truth, tally_bits
from leakgauge.risk.counting import STEPS_PER_UNIT
from leakgauge.runs.storage import Location
from leakgauge.runs.tasks.mapping import Columns, map_groups
from leakgauge.runs.tasks.slots import task_slots
from leakgauge.runs.workspace import Record

_SUMS = ("ones", "zeros", "chances", "errors", "certain", "certain_ones", "denied")


def true_rate(defense: Defense, course: Course, users: int) -> float:
    """The estimated share of ones among all users, of whom a fixed sample saw only some."""
    return min(1.0, course.rate * users / defense.level) if defense.is_fixed_sample else course.rate


def by_case(values: Sequence[object]) -> Column:
    return F.get(F.lit(list(values)), F.col("case"))


def conclude(solution: Solution, defenses: Sequence[Defense], users: int) -> DataFrame:
    """From what was decoded to each user's own bit, which a fixed sample may have left out."""
    chance, state = F.col("probability"), F.col("state")
    pairs = list(zip(defenses, solution.courses, strict=True))
    unseen = by_case([defense.hidden_ones(course.rate, users) for defense, course in pairs])
    rate = by_case([true_rate(*pair, users) for pair in pairs])

    def own(seen: Column) -> Column:
        return seen + (1 - seen) * unseen

    is_open = (chance == 0.5) & (state == UNRESOLVED)
    return solution.table.select(
        "case",
        "id",
        F.when(is_open, 0.5).otherwise(own(chance)).alias("probability"),
        F.when((state == ZERO) & (unseen > 0), UNRESOLVED).otherwise(state).alias("state"),
        F.when(is_open, rate).otherwise(own(chance)).alias("belief"),
        *(own(F.col(name)).alias(name) for name in OTHER_ATTACKS),
    )


def tally_cases(found: DataFrame, truth: DataFrame | None, decoder: str, cases: int) -> Record:
    """For each case: the decoder's own sums, and the `tallies` of each attack.

    Without the truth, the decoder is scored against its own beliefs. Users are first added up in
    narrow steps of their chance, so that no task sees more than those.
    """
    if truth is None:
        rows, others = found.withColumn("value", F.col("belief")), []
    else:
        rows, others = found.join(truth.select("id", "value"), "id", "left"), [*OTHER_ATTACKS]
    each = rows.select(
        "case", "state", "value", F.posexplode(F.array("belief", *others)).alias("attack", "chance")
    )
    chance, one, is_certain = F.col("chance"), F.col("value"), F.col("state") != UNRESOLVED
    kept = F.greatest(F.least(chance, F.lit(1 - 1e-6)), F.lit(1e-6))
    terms = [
        one,
        1 - one,
        F.when(one.isNotNull(), chance),
        F.when(one.isNotNull(), F.least(chance, 1 - chance)),
        is_certain,
        F.col("state") == ONE,
        is_certain & (chance != one),
    ]
    steps = (
        each.where(~F.isnan(chance))
        .groupBy("case", "attack", F.ceil(STEPS_PER_UNIT * F.log(kept / (1 - kept))).alias("step"))
        .agg(
            *(
                F.coalesce(F.sum(term.cast("double")), F.lit(0.0)).alias(name)
                for name, term in zip(_SUMS, terms, strict=True)
            )
        )
    )
    schema = "case int, attack int, sums array<double>, tally array<double>"
    tasks = min(cases, task_slots(found.sparkSession))
    records: list[Record] = [{"tallies": {}} for _ in range(cases)]
    for row in sorted(map_groups(steps, F.col("case"), tasks, _tally_steps, schema).collect()):
        records[row.case]["tallies"][[decoder, *others][row.attack]] = row.tally
        if not row.attack:
            records[row.case] |= zip(_SUMS, row.sums, strict=True)
    if denied := round(records[0]["denied"]):
        raise InputError(
            f"the counts prove {denied:,} users' bits to be other than the truth says; give the "
            "truth that the counts were made from, and say how with --released-with"
        )
    return {"cases": records}


def _tally_steps(case: int, columns: Columns) -> Iterator[pa.RecordBatch]:
    people = columns["ones"] + columns["zeros"]
    for attack in np.unique(columns["attack"]):
        own = columns["attack"] == attack
        sums = [columns[name][own].sum() for name in _SUMS]
        own &= people > 0
        truth = Truth(columns["ones"][own], columns["zeros"][own])
        tally = tally_bits(columns["chances"][own] / people[own], columns["step"][own] > 0, truth)
        keys = np.array([[case], [attack]], np.int32)
        yield pa.record_batch(
            [*keys, [sums], [tally.reshape(-1)]], ["case", "attack", "sums", "tally"]
        )


def save_estimates(
    found: DataFrame,
    users: DataFrame,
    others: Sequence[DataFrame | None],
    defenses: Sequence[Defense],
    rates: Sequence[float],
    location: Location,
) -> None:
    """Write each user's estimate. One who is in no published count keeps the base rate."""
    chance, state = F.col("probability"), F.col("state")
    status = (
        F.when(state == ONE, "certain 1")
        .when(state == ZERO, "certain 0")
        .when(chance > 0.5, "likely 1")
        .when(chance < 0.5, "likely 0")
        .otherwise("unresolved")
    )
    rows = found.join(users, "id", "inner").select("case", "user", chance, status.alias("status"))
    if tables := [table.select("user") for table in others if table is not None]:
        absent = tables[0].union(tables[-1]).join(users, "user", "left_anti").distinct()
        case = F.explode(F.sequence(F.lit(0), F.lit(len(defenses) - 1))).alias("case")
        each = absent.select(case, "user")
        rows = rows.union(each.select("case", "user", by_case(rates), F.lit("unresolved")))
    location.write_table(
        rows.select(
            by_case([defense.kind for defense in defenses]).alias("defense"),
            by_case([defense.level for defense in defenses]).alias("level"),
            "user",
            "probability",
            "status",
        )
    )
