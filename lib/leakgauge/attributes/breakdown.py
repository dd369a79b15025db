"""For whom an attack's first guess is right: by value, and by how much a user has shown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import sqrt

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from leakgauge.runs.workspace import Record
from leakgauge.statistics import Estimate, Z, gain_over_baseline, wilson

BANDS = (0, 1, 2, 5, 10, 20, 50, 100)  # the least number of friends, or behaviors, in each
LEAST_USERS = 5  # in a group that is shown: a smaller one could point at a person
SCORE_STEPS = 50  # in each unit of a probability's log-odds


@dataclass(frozen=True)
class ValueScore:
    value: str
    training_users: int
    precision: Estimate | None  # of the first guesses that name this value
    found: Estimate | None  # the share of its holders whose first guess is right


@dataclass(frozen=True)
class Band:
    band: str
    users: int
    precision: Estimate
    baseline: Estimate
    risk: Estimate | None


@dataclass(frozen=True)
class Breakdown:
    values: list[ValueScore]
    correlation: Estimate | None  # Pearson's, of a value's precision with its training users
    by_friends: list[Band]
    by_behaviors: list[Band]


def shown_values(holders: Mapping[str, int]) -> dict[str, int]:
    return {value: count for value, count in holders.items() if count >= LEAST_USERS}


def _band(count: Column) -> Column:
    return F.coalesce(*(F.when(count >= least, least) for least in reversed(BANDS)))


def tally(predictions: DataFrame, truth: DataFrame, commonest: str) -> Record:
    """Count first guesses, right and wrong, in each group that a scored user is in."""
    first = predictions.where("rank = 1 and method != 'random'")
    chance = F.least(F.greatest("score", F.lit(1e-9)), F.lit(1 - 1e-9))
    step = F.floor(SCORE_STEPS * F.log(chance / (1 - chance)))
    is_stacked = F.col("method") == "stacked"

    def group(kind: str, key: Column) -> Column:
        return F.struct(F.lit(kind).alias("kind"), key.cast("string").alias("key"))

    groups = F.concat(
        F.array(
            group("guess", F.col("value")),
            group("friends", _band(F.col("degree"))),
            group("behaviors", _band(F.col("behaviors"))),
            group("score", F.when(is_stacked, step)),
        ),
        F.transform("truth", lambda value: group("holder", value)),
    )
    scored = (
        first.where("is_target")
        .join(truth, "user", "inner")
        .select(
            "method",
            F.inline(groups),
            F.array_contains("truth", F.col("value")).alias("hit"),
            F.array_contains("truth", F.lit(commonest)).alias("baseline_hit"),
            "score",
        )
    )
    cells = scored.groupBy(scored.columns[:-1]).agg(
        F.count("*").alias("users"), F.sum("score").alias("scores")
    )
    everyone = first.where(is_stacked).groupBy(step.alias("step")).count()
    return {
        "groups": [row.asDict() for row in sorted(cells.where("key is not null").collect())],
        "score_steps": sorted(everyone.collect()),
    }


def _share(cells: pd.DataFrame, column: str = "hit") -> Estimate:
    return wilson(
        float(cells.users[cells[column]].sum() / cells.users.sum()), int(cells.users.sum())
    )


def break_down(tallied: Record, values: Mapping[str, int]) -> dict[str, Breakdown]:
    if not tallied["groups"]:
        return {}
    breakdowns = {}
    for method, cells in pd.DataFrame(tallied["groups"]).groupby("method"):
        groups = dict(iter(cells.groupby(["kind", "key"])))
        scores, points = [], []
        for value, holders in shown_values(values).items():
            guessed, held = groups.get(("guess", value)), groups.get(("holder", value))
            precision, found = (None if own is None else _share(own) for own in (guessed, held))
            scores.append(ValueScore(value, holders, precision, found))
            if precision and guessed is not None and guessed.users.sum() >= LEAST_USERS:
                points.append((holders, precision.estimate))
        by_friends, by_behaviors = (
            [
                _score_band(least, groups[kind, str(least)])
                for least in BANDS
                if (kind, str(least)) in groups
                and groups[kind, str(least)].users.sum() >= LEAST_USERS
            ]
            for kind in ("friends", "behaviors")
        )
        breakdowns[str(method)] = Breakdown(scores, _correlation(points), by_friends, by_behaviors)
    return breakdowns


def _score_band(least: int, cells: pd.DataFrame) -> Band:
    most = next((start - 1 for start in BANDS if start > least), None)
    name = f"{least}+" if most is None else str(least) if most == least else f"{least}-{most}"
    pairs = [
        int(cells.users[(cells.hit == hit) & (cells.baseline_hit == baseline)].sum())
        for hit in (True, False)
        for baseline in (True, False)
    ]
    return Band(
        name, sum(pairs), _share(cells), _share(cells, "baseline_hit"), gain_over_baseline(*pairs)
    )


def _correlation(points: list[tuple[int, float]]) -> Estimate | None:
    """With Fisher's interval."""
    if len(points) < 4 or not np.ptp(points, axis=0).all():
        return None
    r = float(np.corrcoef(np.transpose(points))[0, 1])
    centre, half = np.arctanh(np.clip(r, -0.999999, 0.999999)), Z / sqrt(len(points) - 3)
    return Estimate(r, min(r, float(np.tanh(centre - half))), max(r, float(np.tanh(centre + half))))
