"""What the decoder `bounds` resolves on a large random design, in theory.

A user's degree is the number of articles that they get, and an article's is the size of its
audience. Beta is the number of articles divided by the number of users.

Density evolution follows the probability x that a message fails to settle its user's bit, from
round to round, as in Du Su and Yi Lu, "Infer User Preferences from Aggregate Measurements". They
write the rate as epsilon. In every function, `users` and `articles` are the degrees of the two
sides.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from math import floor, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakgauge.arrays import Reals

BISECTION_STEPS = 10**5  # between 0 and 1, in the search for a threshold
MAX_ROUNDS = 5_000
# Where `recovers` checks that x shrinks, as shares of the rate. They are densest near 0.
_CHECKED_POINTS = np.concatenate([np.geomspace(1e-6, 1e-2, 100), np.linspace(1e-2, 1, 900)])


@dataclass(frozen=True, eq=False)
class Degrees:
    """The degrees of the users, or those of the articles. Either are called nodes.

    As in coding theory's "edge perspective", the shares are of pushes and not of nodes: `shares[i]`
    of all pushes belong to a node of degree `degrees[i]`.
    """

    degrees: NDArray[np.int64]
    shares: Reals

    @classmethod
    def of_nodes(cls, nodes: Mapping[int, float]) -> Degrees:
        """From the number of nodes that have each degree."""
        degrees = np.array(sorted(degree for degree in nodes if degree and nodes[degree]))
        pushes = degrees * np.array([nodes[degree] for degree in degrees], float)
        return cls(degrees, pushes / pushes.sum())

    @classmethod
    def around(cls, mean: float) -> Degrees:
        """A mix of the two whole degrees nearest to a mean, or one degree if the mean is whole."""
        lower = floor(mean)
        return cls.of_nodes({lower: lower + 1 - mean, lower + 1: mean - lower})

    @property
    def mean(self) -> float:
        return float(1 / (self.shares / self.degrees).sum())

    @property
    def node_shares(self) -> Reals:
        """The share of the nodes that have each degree."""
        return self.shares / self.degrees * self.mean

    def edge_polynomial(self, x: ArrayLike) -> Reals:
        """Su and Lu's lambda(x) for users, or rho(x) for articles.

        If something holds of each push with probability x, this is the probability that it holds of
        all the other pushes at a random push's node.
        """
        return np.asarray(np.power.outer(x, self.degrees - 1) @ self.shares)

    def node_polynomial(self, x: ArrayLike) -> Reals:
        """Likewise, the probability that it holds of all the pushes at a random node."""
        return np.asarray(np.power.outer(x, self.degrees) @ self.node_shares)


def optimal_beta(rate: float) -> float:
    """The lowest beta at which `bounds` can find every bit, on any design that is not coupled."""
    return sqrt(rate * (1 - rate))


def capacity_achieving(max_degree: int, rate: float) -> tuple[Degrees, float]:
    """Users' degrees with which `bounds` gets near `optimal_beta`, and the beta that they need.

    Su and Lu take these degrees from codes for an erasure channel, and print that channel's
    condition for the parameter alpha, with the rate as the share that is lost. In our problem two
    rounds of messages lose rate * (1 - rate), so the square root of that takes the rate's place.
    """
    from scipy.optimize import brentq

    steps, loss = np.arange(1, max_degree), optimal_beta(rate)
    alpha = brentq(lambda alpha: np.prod(1 - alpha / steps) - (1 - loss), 0, 1)
    weights = alpha * np.cumprod([1, *((steps[1:] - 1 - alpha) / steps[1:])])
    users = Degrees(steps + 1, weights / weights.sum())
    return users, users.mean / (1 + 1 / alpha)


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


@dataclass(frozen=True)
class TheoryPrediction:
    """What `bounds` would do with exact counts, on a large random design with the same degrees.

    Other decoders can do better, so none of this shows that a design is safe.
    """

    rate: float  # the estimated share of users whose bit is 1
    beta: float  # the number of articles over the number of users
    threshold_rate: float  # every bit is found if the rarer bit's share is at most this
    threshold_beta: float  # or if beta is at least this, with audiences of near-equal size
    optimal_beta: float  # the lowest that any degrees could make `threshold_beta`
    unresolved_share: float  # of the users
    recoverable: bool  # whether every bit is found


def predict_threshold(users: Degrees, articles: Degrees, rate: float) -> TheoryPrediction:
    clipped_rate = min(max(rate, 1e-9), 1 - 1e-9)
    return TheoryPrediction(
        rate=rate,
        beta=users.mean / articles.mean,
        threshold_rate=threshold_rate(users, articles),
        threshold_beta=threshold_beta(users, clipped_rate),
        optimal_beta=optimal_beta(rate),
        unresolved_share=unresolved_share(users, articles, clipped_rate),
        recoverable=recovers(users, articles, clipped_rate),
    )
