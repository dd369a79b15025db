"""For whom an attack's first guess is right: by value, and by number of friends or behaviors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from math import sqrt

import numpy as np

from leakgauge.attributes.scoring.evaluation import risk_of
from leakgauge.attributes.scoring.tally import BAND_STARTS, Counts, Tally
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.statistics import Z_95, Estimate, wilson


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
    values: list[ValueScore]
    correlation: Estimate | None  # Pearson's, of a value's precision with its training users
    by_friends: list[ActivityBand]
    by_behaviors: list[ActivityBand]


def shown_values(holders: Mapping[str, int]) -> dict[str, int]:
    """The values that a report may name: those that enough people have."""
    return {value: count for value, count in holders.items() if count >= LEAST_PEOPLE}


def _share(hits: Counts) -> Estimate | None:
    """The share of right guesses, unless it would be about too few people."""
    wrong, right = hits.tolist()
    return wilson(right / (wrong + right), wrong + right) if wrong + right >= LEAST_PEOPLE else None


def break_down(tally: Tally, values: Mapping[str, int]) -> Breakdown:
    scores, points = [], []
    for (value, holders), of_guesses, of_holders in zip(
        values.items(), tally.by_guess, tally.by_holder, strict=True
    ):
        if holders >= LEAST_PEOPLE:
            scores.append(
                ValueScore(value, holders, precision := _share(of_guesses), _share(of_holders))
            )
            if precision:
                points.append((holders, precision.estimate))
    return Breakdown(
        scores, _correlation(points), _bands(tally.by_friends), _bands(tally.by_behaviors)
    )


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
