"""From an attack's scores to accusations, and how many of those are right and wrong."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakgauge.microdata.arrays import Counts, Reals
from leakgauge.runs.workspace import Record

ROC_POINTS = 25


def thresholds_for(scores: Reals, weights: Counts, rates: Sequence[float]) -> Reals:
    """For each rate, the lowest score that at most that share of the weight lies above."""
    order = np.argsort(-scores)
    places = np.searchsorted(np.cumsum(weights[order]), np.multiply(rates, weights.sum()), "right")
    return np.asarray(np.append(scores[order], -np.inf)[places])


def roc_rates(others: int) -> list[float]:
    """The false-positive rates at which the ROC curve is given, for so many non-members."""
    return [float(rate) for rate in np.geomspace(1 / others, 1, ROC_POINTS)]


@dataclass(frozen=True, eq=False)
class AccusationScorer:
    """Counts the members and non-members whom an attack's scores accuse, in one trial.

    A measured threshold is set on a random half of the non-members, and its false positives are
    counted on the other half. Each array has a number of people for each class.
    """

    members: Counts
    others: Counts
    threshold_half: Counts
    fpr: float

    @classmethod
    def in_trial(
        cls, members: Counts, others: Counts, fpr: float, seed: int, trial: int
    ) -> AccusationScorer:
        random = np.random.default_rng([seed, trial, 1])
        half = random.multivariate_hypergeometric(others, int(others.sum()) // 2)
        return cls(members, others, half, fpr)

    def rates(self, scores: Reals, threshold: float | None) -> Record:
        """The rates of accusing above `threshold`, or above the measured one if that is None.

        The keys that start with `calibrated_` are always for the measured threshold.
        """
        measured = thresholds_for(scores, self.threshold_half, [self.fpr])[0]
        calibrated = self._rates(scores > measured, self.others - self.threshold_half)
        rates = calibrated if threshold is None else self._rates(scores > threshold, self.others)
        return rates | {f"calibrated_{key}": calibrated[key] for key in calibrated}

    def roc(self, scores: Reals) -> list[float]:
        """The true-positive rate at each of the `roc_rates`."""
        limits = thresholds_for(scores, self.others, roc_rates(int(self.others.sum())))
        return [float(self.members @ (scores > limit) / self.members.sum()) for limit in limits]

    def _rates(self, is_accused: NDArray[np.bool_], others: Counts) -> dict[str, float]:
        return {
            "tpr": float(self.members @ is_accused / self.members.sum()),
            "fpr": float(others @ is_accused / others.sum()),
            "non_members": int(others.sum()),
        }
