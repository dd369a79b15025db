"""Density evolution: what the decoder `bounds` resolves on a large random design, in theory.

It follows the probability x that a message fails to settle its user's bit, from round to round, as
in Du Su and Yi Lu, "Infer User Preferences from Aggregate Measurements". They write the rate as
epsilon. In every function, `users` and `articles` are the degrees of the two sides.
"""

from __future__ import annotations

from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike

from leakgauge.counts.designs.degrees import Degrees
from leakgauge.counts.mechanisms import Reals

BISECTION_STEPS = 10**5  # between 0 and 1, in the search for a threshold
MAX_ROUNDS = 5_000
# Where `recovers` checks that x shrinks, as shares of the rate. They are densest near 0.
_CHECKED_POINTS = np.concatenate([np.geomspace(1e-6, 1e-2, 100), np.linspace(1e-2, 1, 900)])


def _article_fails(articles: Degrees, x: ArrayLike) -> Reals:
    """The probability that an article's message fails, if each of its other users' does with x."""
    return 1 - articles.edge_polynomial(1 - np.asarray(x))


def two_rounds(users: Degrees, articles: Degrees, rate: float, x: ArrayLike) -> Reals:
    """Su and Lu's f(epsilon, x): x after a round of upper bounds and one of lower bounds."""
    unresolved_zeros = (1 - rate) * users.edge_polynomial(_article_fails(articles, x))
    return rate * users.edge_polynomial(_article_fails(articles, unresolved_zeros))


def unresolved_share(users: Degrees, articles: Degrees, rate: float) -> float:
    """The share of users who are still unresolved when the messages have stopped changing."""
    x = rate
    for _ in range(MAX_ROUNDS):
        x, before = float(two_rounds(users, articles, rate, x)), x
        if before - x < 1e-11:
            break
    unresolved_zeros = (1 - rate) * users.edge_polynomial(_article_fails(articles, x))
    ones = rate * users.node_polynomial(_article_fails(articles, unresolved_zeros))
    zeros = (1 - rate) * users.node_polynomial(_article_fails(articles, x))
    return max(0.0, float(ones + zeros))


def recovers(users: Degrees, articles: Degrees, rate: float) -> bool:
    """Whether every bit is found, which needs f(epsilon, x) < x for all x up to the rate."""
    x = rate * _CHECKED_POINTS
    return bool(np.all(two_rounds(users, articles, rate, x) < x))


def threshold_beta(users: Degrees, rate: float) -> float:
    """The lowest beta at which audiences of near-equal size give every bit away."""

    def suffices(step: int) -> bool:
        return recovers(users, Degrees.around(BISECTION_STEPS / step), rate)

    first_step = bisect_left(range(BISECTION_STEPS), True, lo=1, key=suffices)
    return users.mean * first_step / BISECTION_STEPS


def threshold_rate(users: Degrees, articles: Degrees) -> float:
    """Su and Lu's epsilon*: every bit is given away if the rarer bit's share is at most this."""

    def fails(step: int) -> bool:
        return not recovers(users, articles, step / BISECTION_STEPS)

    first_failure = bisect_left(range(BISECTION_STEPS // 2 + 1), True, lo=1, key=fails)
    return (first_failure - 1) / BISECTION_STEPS
