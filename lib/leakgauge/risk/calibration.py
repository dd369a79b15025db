"""Lifts from scores that are no probabilities, by isotonic regression.

The scored people are cut in two halves, and each is calibrated on the other. So nobody's truth
bears on their own lift.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

SHRINKAGE = 2  # imagined average people on each step, so that a lucky few are not the surest


@dataclass(frozen=True, eq=False)
class Steps:
    """A monotone function from one value's scores to lifts."""

    edges: NDArray[np.float64]
    lifts: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Calibration:
    steps: list[list[Steps]]  # for each half and each value

    def lifts(self, scores: NDArray[Any], halves: NDArray[np.bool_]) -> NDArray[np.float64]:
        lifts = np.zeros(scores.shape)
        for half, columns in enumerate(self.steps):
            rows = np.flatnonzero(halves == half)
            for at, own in enumerate(columns):
                lifts[rows, at] = own.lifts[np.searchsorted(own.edges, scores[rows, at])]
        return lifts


def calibrate_halves(
    scores: NDArray[Any], truth: NDArray[np.bool_], halves: NDArray[np.bool_]
) -> Calibration:
    """From matrices of people by values, and each person's half."""
    return Calibration(
        [
            [_fit_steps(*pair) for pair in zip(scores[others].T, truth[others].T, strict=True)]
            for others in (halves, ~halves)
        ]
    )


def _fit_steps(scores: NDArray[Any], holds: NDArray[np.bool_]) -> Steps:
    """The steps may fall, since an attack that is reliably wrong gives a value away too."""
    from scipy.optimize import isotonic_regression

    if not holds.any():
        return Steps(np.zeros(0), np.zeros(1))
    distinct, places, people = np.unique(scores, return_inverse=True, return_counts=True)
    excess = np.bincount(places, holds) - people * holds.mean()
    rises = excess @ (np.cumsum(people) - people / 2) >= 0
    fit = isotonic_regression(excess / people, weights=people, increasing=bool(rises))
    firsts = fit.blocks[:-1]
    edges = (distinct[firsts[1:] - 1].astype(float) + distinct[firsts[1:]]) / 2
    return Steps(edges, np.round(fit.x[firsts] * fit.weights / (fit.weights + SHRINKAGE), 12))
