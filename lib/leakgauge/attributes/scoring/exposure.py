"""How many users an attacker can be nearly sure of, by keeping only the most confident guesses.

*Coverage* is the share of the scored users who are kept, and *precision* how often their first
guess is right.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leakgauge.attributes.scoring.tally import LARGEST_STEP, SCORE_STEPS, Tally
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.statistics import ERROR_RATE, Estimate, clopper_pearson, wilson

PRECISIONS = (0.9, 0.99)
COVERAGES = (0.01, 0.02, *(twentieth / 20 for twentieth in range(1, 21)))
CALIBRATION_BINS = 10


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
    calibration_error: float  # how far scores are from the share of right guesses, on average
    reliability: list[tuple[float, Estimate]]  # a bin's mean score, and how often it is right
    # For each of `PRECISIONS`, the largest group that is proven to reach it.
    at_precision: dict[str, ConfidentGroup | None]
    curve: list[ConfidentGroup]


def measure_exposure(tally: Tally) -> ConfidentGuesses:
    """From the first guesses of a calibrated method that was scored."""
    columns = {
        "users": tally.by_score.sum(axis=1),
        "hits": tally.by_score[:, 1],
        "scores": tally.score_sums,
    }
    steps = pd.DataFrame(columns, range(-LARGEST_STEP, LARGEST_STEP + 1)).query("users > 0")[::-1]
    running, total = steps.cumsum(), int(steps.users.sum())

    def confident(step: int) -> ConfidentGroup:
        users, hits = int(running.users[step]), int(running.hits[step])
        predicted = int(tally.predicted_by_score[step + LARGEST_STEP :].sum())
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
