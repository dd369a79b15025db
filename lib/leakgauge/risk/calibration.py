"""Turning scores that are not probabilities into lifts, by isotonic regression.

A lift is a person's probability of holding a value, minus the share of people who hold it. The
scored people are cut into two halves, and each half's scores are converted by a function that was
fitted on the other half. So nobody's true value affects their own lift.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags

# Each step of a fitted function is pulled towards no lift, as if it also had this many average
# people. Otherwise a step of one or two lucky people would count as the surest.
SHRINKAGE_PEOPLE = 2


@dataclass(frozen=True, eq=False)
class StepFunction:
    """A monotone function from the scores for one value to lifts."""

    edges: NDArray[np.float64]  # the scores at which one step ends and the next begins
    lifts: NDArray[np.float64]  # one for each step

    def __call__(self, scores: NDArray[Any]) -> NDArray[np.float64]:
        return self.lifts[np.searchsorted(self.edges, scores)]


@dataclass(frozen=True, eq=False)
class Calibration:
    """How to convert one attack's scores."""

    functions: list[list[StepFunction]]  # by the half that they apply to, and then by value

    def lifts(self, scores: NDArray[Any], halves: Flags) -> NDArray[np.float64]:
        """Convert a matrix of scores, of people by values. `halves` has each person's half."""
        lifts = np.zeros(scores.shape)
        for half, functions in enumerate(self.functions):
            rows = np.flatnonzero(halves == half)
            for value, function in enumerate(functions):
                lifts[rows, value] = function(scores[rows, value])
        return lifts


def calibrate_halves(scores: NDArray[Any], truth: Flags, halves: Flags) -> Calibration:
    """Fit each half's functions on the other half. Scores and truth are of people by values."""

    def fit_on(rows: Flags) -> list[StepFunction]:
        return [_fit_steps(*pair) for pair in zip(scores[rows].T, truth[rows].T, strict=True)]

    return Calibration([fit_on(halves), fit_on(~halves)])


def _fit_steps(scores: NDArray[Any], holds: Flags) -> StepFunction:
    """Fit one value's function. It may fall, since an attack that is reliably wrong leaks too."""
    from scipy.optimize import isotonic_regression

    if not holds.any():
        return StepFunction(np.zeros(0), np.zeros(1))
    distinct, positions, people = np.unique(scores, return_inverse=True, return_counts=True)
    extra_holders = np.bincount(positions, holds) - people * holds.mean()
    mean_ranks = np.cumsum(people) - people / 2
    is_rising = bool(extra_holders @ mean_ranks >= 0)
    fit = isotonic_regression(extra_holders / people, weights=people, increasing=is_rising)
    starts = fit.blocks[:-1]
    edges = (distinct[starts[1:] - 1].astype(float) + distinct[starts[1:]]) / 2
    shrunk = fit.x[starts] * fit.weights / (fit.weights + SHRINKAGE_PEOPLE)
    return StepFunction(edges, np.round(shrunk, 12))
