"""The priors: how likely each user is to have each value, by their own behaviors alone.

This is Section 4.2 of the paper: one logistic regression for each value. Priors are kept as
residuals, which are probabilities less 0.5.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.split import TrainingLabels, has_label
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces, numbers
from leakgauge.graph.chunks import Dense, Entries, Flags, Floats, Ids
from leakgauge.graph.product import multiply_chunk

LABEL_RESIDUAL = 0.4  # a training user's prior is 0.9 for their own values and 0.1 for the rest
# A fit has converged if no Newton step in one coefficient promises to cut this share of the loss.
MAX_PROMISED_GAIN = 1e-3


@dataclass(frozen=True, eq=False)
class PriorExamples:
    """A chunk's training users who have behaviors."""

    ids: NDArray[np.intp]
    ratings: Any  # a SciPy array of users by features
    has_value: Flags  # users by values


@dataclass(frozen=True)
class PriorProblem:
    """What a solver gets. It fits LIBLINEAR's L2 logistic regression, but frees the intercept."""

    examples: Pieces[PriorExamples]
    users: int
    features: int
    entries: int  # the behaviors of all the examples
    c: float  # LIBLINEAR's C: the larger, the weaker the penalty
    max_iterations: int


FittedPrior = tuple[Floats, int]  # the coefficients and then the intercept; the iterations taken
# Fits a regression for each of the values at the given positions.
Solver = Callable[[Engine, PriorProblem, Sequence[int]], Sequence[FittedPrior]]


@dataclass(frozen=True, eq=False)
class PriorModels:
    items: Ids  # those that training users have, which are the features
    coefficients: Floats  # features by values, with the intercepts as a last row
    iterations: list[int]
    unconverged: int  # how many of the values' fits did not converge


def fit_models(
    engine: Engine,
    solve: Solver,
    behaviors: Pieces[Entries],
    training: TrainingLabels,
    c: float,
    max_iterations: int,
) -> PriorModels:
    """Fit each value's regression on the training users' behaviors, and check that it converged."""

    def rated(behaviors: Entries, has_value: Flags) -> Ids:
        return np.unique(behaviors.columns[has_label(has_value)[behaviors.rows]])

    def examples_of(behaviors: Entries, has_value: Flags) -> PieceAndAnswer[PriorExamples]:
        rows = np.flatnonzero(has_label(has_value) & (behaviors.row_counts() > 0))
        ratings = behaviors.in_columns(items).matrix(len(items)).tocsr()[rows].astype(float)
        sizes = np.array([len(rows), ratings.nnz, *has_value[rows].sum(axis=0)])
        return PieceAndAnswer(
            PriorExamples(rows + behaviors.span.start, ratings, has_value[rows]), sizes
        )

    items = engine.reduce(rated, np.union1d, behaviors, training.has_value)
    examples = engine.map(examples_of, behaviors, training.has_value)
    users, entries, *holders = np.sum(examples.answers, axis=0).tolist()
    coefficients = np.zeros((len(items) + 1, len(holders)), np.float32)
    # For a value that all of them have, or none, a solver would give an infinite intercept.
    coefficients[-1] = [log((count + 0.5) / (users - count + 0.5)) for count in holders]
    iterations, unconverged = [0] * len(holders), 0
    if positions := [position for position, count in enumerate(holders) if 0 < count < users]:
        problem = PriorProblem(examples, users, len(items), entries, c, max_iterations)
        for position, fit in zip(positions, solve(engine, problem, positions), strict=True):
            coefficients[:, position], iterations[position] = fit

        def has_converged(index: int, parts: list[PriorExamples]) -> bool:
            position = positions[index]
            return iterations[position] < max_iterations and is_minimum(
                parts, position, coefficients[:, position], c
            )

        unconverged = engine.ask(has_converged, numbers(len(positions)), examples.whole()).count(
            False
        )
    return PriorModels(items, coefficients, iterations, unconverged)


def is_minimum(parts: Sequence[PriorExamples], position: int, fitted: Floats, c: float) -> bool:
    """Whether a fit is at its minimum. A solver also stops when its line search fails."""
    weights = fitted[:-1].astype(float)
    loss = weights @ weights / c / 2
    slope, curvature = np.append(weights / c, 0), np.append(np.full(len(weights), 1 / c), 1e-12)
    for part in parts:
        log_odds, labels = part.ratings @ weights + fitted[-1], part.has_value[:, position]
        probabilities = (1 + np.tanh(log_odds / 2)) / 2
        errors, variances = probabilities - labels, probabilities * (1 - probabilities)
        loss += np.logaddexp(0, np.where(labels, -log_odds, log_odds)).sum()
        slope += np.append(errors @ part.ratings, errors.sum())
        curvature += np.append(variances @ part.ratings.power(2), variances.sum())
    return bool((slope**2 / curvature / 2).max() <= MAX_PROMISED_GAIN * max(loss, 1))


def label_prior(has_value: Flags) -> Floats:
    """The prior that knows the training users' labels, and nothing of anyone else."""
    residuals = np.where(has_value, np.float32(LABEL_RESIDUAL), np.float32(-LABEL_RESIDUAL))
    residuals[~has_label(has_value)] = 0
    return residuals


def behavior_prior(
    engine: Engine, behaviors: Pieces[Entries], training: TrainingLabels, models: PriorModels
) -> Dense:
    """Each user's prior as residuals: from the regressions, or a training user's own labels."""

    def residuals(behaviors: Entries, has_value: Flags) -> Floats:
        """q - 0.5 for q = 1 / (1 + exp(-h)), where h is 0 for a user without behaviors."""
        h = multiply_chunk(behaviors.in_columns(models.items), models.coefficients[:-1])
        np.add(h, models.coefficients[-1], out=h, where=behaviors.row_counts()[:, None] > 0)
        prior: Floats = np.tanh(h / np.float32(2)) / np.float32(2)
        is_training = has_label(has_value)
        prior[is_training] = label_prior(has_value[is_training])
        return prior

    return engine.map(residuals, behaviors, training.has_value)
