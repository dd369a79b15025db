"""What `infer` finds: beside the risk, for whom each attack is right and how sure it can be."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from math import sqrt
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.arrays import Counts
from leakgauge.attributes.guesses import (
    BAND_STARTS,
    LARGEST_STEP,
    SCORE_STEPS,
    GuessCounts,
    MethodScore,
    risk_of,
)
from leakgauge.attributes.judging import NotCovered
from leakgauge.attributes.scoring import Measurement
from leakgauge.attributes.stacked.explaining import EvidenceWeight
from leakgauge.attributes.stacked.scoring import StackedSummary
from leakgauge.graph.propagation import PropagationTrace
from leakgauge.levels import Findings
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.risk.assessment import Group
from leakgauge.statistics import ERROR_RATE, Z_95, Estimate, clopper_pearson, wilson

PRECISIONS = (0.9, 0.99)
COVERAGES = (0.01, 0.02, *(twentieth / 20 for twentieth in range(1, 21)))
CALIBRATION_BINS = 10


@dataclass(frozen=True)
class ValueScore:
    value: str
    training_users: int
    precision: Estimate | None  # of the first guesses that name this value
    found: Estimate | None  # the share of its holders whose first guess is right


@dataclass(frozen=True)
class ActivityBand:
    """The scored users whose number of friends, or of behaviors, lies in one range."""

    band: str
    users: int
    precision: Estimate
    baseline: Estimate
    risk: Estimate | None


@dataclass(frozen=True)
class Breakdown:
    """For whom an attack's first guess is right."""

    values: list[ValueScore]
    correlation: Estimate | None  # Pearson's, of a value's precision with its training users
    by_friends: list[ActivityBand]
    by_behaviors: list[ActivityBand]


@dataclass(frozen=True)
class ConfidentGroup:
    """The users whose first guess has at least some score."""

    least_score: float
    scored_users: int
    coverage: Estimate
    precision: Estimate
    predicted_users: int  # all who were predicted for with such a score, scored or not


@dataclass(frozen=True)
class ConfidentGuesses:
    """How many users an attacker can be nearly sure of, by keeping only the most confident guesses.

    *Coverage* is the share of the scored users who are kept, and *precision* how often their first
    guess is right.
    """

    calibration_error: float  # how far scores are from the share of right guesses, on average
    reliability: list[tuple[float, Estimate]]  # a bin's mean score, and how often it is right
    # For each of `PRECISIONS`, the largest group that is proven to reach it.
    at_precision: dict[str, ConfidentGroup | None]
    curve: list[ConfidentGroup]


@dataclass(frozen=True)
class AsNumber:
    """The findings on an attribute whose values are in order."""

    scored_users: int
    cuts: list[float]  # the thresholds at which "above or at most" was judged
    # Each method's mean absolute error. That of `random` comes from always guessing the median.
    typical_error: dict[str, Estimate]


@dataclass(frozen=True, kw_only=True)
class InferFindings(Findings):
    """What `infer` found. Its fields are the keys of summary.json.

    With several attributes, `risk` and `risks` are the worst of all, and the other figures are
    those of the riskiest attribute.
    """

    attribute: str
    risks: dict[str, Estimate | None]
    headline: Group | None
    groups: dict[str, Group]
    not_covered: NotCovered
    counts: dict[str, int]
    graph: dict[str, Any]
    values: list[dict[str, Any]]  # each `value` and its `training_users`, the commonest first
    strongest_method: str | None
    methods: dict[str, MethodScore]
    numbers: AsNumber | None
    breakdowns: dict[str, Breakdown]  # for each attack that was scored
    exposure: ConfidentGuesses | None
    stacking: StackedSummary | None
    evidence: list[EvidenceWeight]
    order_risk: Estimate | None  # of the order of rows alone, if that tells anything
    leaking_column: str | None  # of all that --withheld can name, what gives most away
    columns: list[str]  # the names of all such things that were attacked, but for attributes
    folds: int  # how many sets of users were held out in turn
    other_attributes: list[str]  # those that the attack used
    directed: bool
    homophily: dict[str, Any]
    priors: dict[str, Any]
    engine: dict[str, Any]
    propagation: dict[str, PropagationTrace]
    attributes: dict[str, InferFindings] = field(default_factory=dict)  # if there are several


def break_down(counts: GuessCounts, values: Mapping[str, int]) -> Breakdown:
    scores, points = [], []
    for (value, holders), of_guesses, of_holders in zip(
        values.items(), counts.by_guess, counts.by_holder, strict=True
    ):
        if holders >= LEAST_PEOPLE:
            precision = _share(of_guesses)
            scores.append(ValueScore(value, holders, precision, _share(of_holders)))
            if precision:
                points.append((holders, precision.estimate))
    return Breakdown(
        scores, _correlation(points), _bands(counts.by_friends), _bands(counts.by_behaviors)
    )


def _share(hits: Counts) -> Estimate | None:
    """The share of right guesses, unless it would be about too few people."""
    wrong, right = hits.tolist()
    return wilson(right / (wrong + right), wrong + right) if wrong + right >= LEAST_PEOPLE else None


def _bands(counts: Counts) -> list[ActivityBand]:
    names = [str(a) if a == b - 1 else f"{a}-{b - 1}" for a, b in pairwise(BAND_STARTS)]
    bands = []
    for name, pairs in zip([*names, f"{BAND_STARTS[-1]}+"], counts, strict=True):
        precision, baseline = _share(pairs.sum(axis=1)), _share(pairs.sum(axis=0))
        if precision and baseline:
            bands.append(ActivityBand(name, int(pairs.sum()), precision, baseline, risk_of(pairs)))
    return bands


def _correlation(points: list[tuple[int, float]]) -> Estimate | None:
    """Pearson's correlation with Fisher's interval, or None for too few or unvarying points."""
    if len(points) < 4 or not np.ptp(points, axis=0).all():
        return None
    r = float(np.corrcoef(np.transpose(points))[0, 1])
    centre, half = np.arctanh(np.clip(r, -0.999999, 0.999999)), Z_95 / sqrt(len(points) - 3)
    return Estimate(r, min(r, float(np.tanh(centre - half))), max(r, float(np.tanh(centre + half))))


def measure_exposure(counts: GuessCounts) -> ConfidentGuesses:
    """From the first guesses of a calibrated method that was scored."""
    columns = {
        "users": counts.by_score.sum(axis=1),
        "hits": counts.by_score[:, 1],
        "scores": counts.score_sums,
    }
    steps = pd.DataFrame(columns, range(-LARGEST_STEP, LARGEST_STEP + 1)).query("users > 0")[::-1]
    running, total = steps.cumsum(), int(steps.users.sum())

    def confident(step: int) -> ConfidentGroup:
        users, hits = int(running.users[step]), int(running.hits[step])
        predicted = int(counts.predicted_by_score[step + LARGEST_STEP :].sum())
        least = 1 / (1 + np.exp(-step / SCORE_STEPS))
        return ConfidentGroup(
            float(least),
            users,
            wilson(users / total, total),
            wilson(hits / users, users),
            predicted,
        )

    def proves(found: ConfidentGroup, least: float) -> bool:
        """Whether the precision's lower bound, corrected for the coverages tried, is enough."""
        hits = found.precision.estimate * found.scored_users
        return clopper_pearson(hits, found.scored_users, ERROR_RATE / len(COVERAGES)).low >= least

    coverage_ends = np.unique(np.searchsorted(running.users, total * np.array(COVERAGES)))
    curve = [
        confident(step)
        for step in running.index[coverage_ends]
        if running.users[step] >= LEAST_PEOPLE
    ]
    bins = steps.groupby(
        (steps.scores / steps.users * CALIBRATION_BINS).astype(int).clip(upper=CALIBRATION_BINS - 1)
    ).sum()
    return ConfidentGuesses(
        float((bins.hits - bins.scores).abs().sum() / total),
        [
            (float(scores / users), wilson(hits / users, users))
            for users, hits, scores in bins.to_numpy().tolist()
            if users >= LEAST_PEOPLE
        ],
        {
            f"{least:g}": next((group for group in reversed(curve) if proves(group, least)), None)
            for least in PRECISIONS
        },
        curve,
    )


def as_number(measured: Measurement | None) -> AsNumber | None:
    if measured is None or measured.scale is None:
        return None
    scored = measured.counts["scored_users"]
    if scored < LEAST_PEOPLE:
        return AsNumber(scored, [], {})
    errors = {name: _mean_error(counts) for name, counts in measured.counted.items()}
    return AsNumber(scored, measured.scale.cuts.tolist(), errors)


def _mean_error(counts: GuessCounts) -> Estimate:
    """The mean absolute error, with its normal interval."""
    users = int(counts.pairs.sum())
    mean = counts.error_sum / users
    half = Z_95 * sqrt(max(0.0, counts.squared_error_sum / users - mean**2) / (users - 1))
    return Estimate(mean, max(0.0, mean - half), mean + half)
