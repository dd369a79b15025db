"""Every user's residual prior for every value (Section 4.2 of the paper)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.split import Training, has_label
from leakgauge.engines.engine import Answered, Engine, Pieces, numbers
from leakgauge.graph.chunks import Dense, Entries, Flags, Floats, Ids
from leakgauge.graph.product import times

LABEL_RESIDUAL = 0.4  # a training user's prior is 0.9 for their own values and 0.1 for the rest
MOST_LEFT = 1e-3  # of the loss, that a Newton step in one coefficient may promise at a minimum


@dataclass(frozen=True, eq=False)
class Examples:
    """A chunk's training users who have behaviors."""

    ids: NDArray[np.intp]
    ratings: Any  # a SciPy array of users by features
    held: Flags


@dataclass(frozen=True)
class Problem:
    """For each value: LIBLINEAR's L2 logistic regression, with an unpenalised intercept."""

    examples: Pieces[Examples]
    users: int
    features: int
    entries: int
    c: float
    max_iterations: int


Fit = tuple[Floats, int]  # the coefficients and then the intercept; and the iterations taken
Solver = Callable[[Engine, Problem, Sequence[int]], Sequence[Fit]]  # for the values at some places


@dataclass(frozen=True, eq=False)
class Models:
    items: Ids  # those that training users have, which are the features
    coefficients: Floats  # features by values, with the intercepts as a last row
    iterations: list[int]
    unconverged: int  # how many of the values' fits


def fit_models(
    engine: Engine,
    solve: Solver,
    behaviors: Pieces[Entries],
    training: Training,
    c: float,
    max_iterations: int,
) -> Models:
    def rated(behaviors: Entries, held: Flags) -> Ids:
        return np.unique(behaviors.columns[has_label(held)[behaviors.rows]])

    def examples_of(behaviors: Entries, held: Flags) -> Answered[Examples]:
        rows = np.flatnonzero(has_label(held) & (behaviors.counts() > 0))
        ratings = behaviors.among(items).matrix(len(items)).tocsr()[rows].astype(float)
        sizes = np.array([len(rows), ratings.nnz, *held[rows].sum(axis=0)])
        return Answered(Examples(rows + behaviors.span.start, ratings, held[rows]), sizes)

    items = engine.reduce(rated, np.union1d, behaviors, training.held)
    examples = engine.map(examples_of, behaviors, training.held)
    users, entries, *holders = np.sum(examples.answers, axis=0).tolist()
    coefficients = np.zeros((len(items) + 1, len(holders)), np.float32)
    # For a value that all of them have, or none, a solver would give an infinite intercept.
    coefficients[-1] = [log((count + 0.5) / (users - count + 0.5)) for count in holders]
    iterations, unconverged = [0] * len(holders), 0
    if places := [place for place, count in enumerate(holders) if 0 < count < users]:
        problem = Problem(examples, users, len(items), entries, c, max_iterations)
        for place, fit in zip(places, solve(engine, problem, places), strict=True):
            coefficients[:, place], iterations[place] = fit

        def has_converged(at: int, parts: list[Examples]) -> bool:
            place = places[at]
            return iterations[place] < max_iterations and is_minimum(
                parts, place, coefficients[:, place], c
            )

        unconverged = engine.ask(has_converged, numbers(len(places)), examples.whole()).count(False)
    return Models(items, coefficients, iterations, unconverged)


def is_minimum(parts: Sequence[Examples], place: int, fitted: Floats, c: float) -> bool:
    """Whether no coefficient has much left to gain. Solvers also stop when a line search fails."""
    weights = fitted[:-1].astype(float)
    loss = weights @ weights / c / 2
    slope, curvature = np.append(weights / c, 0), np.append(np.full(len(weights), 1 / c), 1e-12)
    for own in parts:
        odds, labels = own.ratings @ weights + fitted[-1], own.held[:, place]
        chances = (1 + np.tanh(odds / 2)) / 2
        errors, spread = chances - labels, chances * (1 - chances)
        loss += np.logaddexp(0, np.where(labels, -odds, odds)).sum()
        slope += np.append(errors @ own.ratings, errors.sum())
        curvature += np.append(spread @ own.ratings.power(2), spread.sum())
    return bool((slope**2 / curvature / 2).max() <= MOST_LEFT * max(loss, 1))


def label_prior(held: Flags) -> Floats:
    """The prior that knows the training users' labels, and nothing of anyone else."""
    residuals = np.where(held, np.float32(LABEL_RESIDUAL), np.float32(-LABEL_RESIDUAL))
    residuals[~has_label(held)] = 0
    return residuals


def behavior_prior(
    engine: Engine, behaviors: Pieces[Entries], training: Training, models: Models
) -> Dense:
    def residuals(behaviors: Entries, held: Flags) -> Floats:
        """q - 0.5 for q = 1 / (1 + exp(-h)). Without behaviors h is 0, and labels stand."""
        h = times(behaviors.among(models.items), models.coefficients[:-1])
        np.add(h, models.coefficients[-1], out=h, where=behaviors.counts()[:, None] > 0)
        prior: Floats = np.tanh(h / np.float32(2)) / np.float32(2)
        trains = has_label(held)
        prior[trains] = label_prior(held[trains])
        return prior

    return engine.map(residuals, behaviors, training.held)
