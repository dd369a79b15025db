"""Density evolution: what `bounds` resolves on a large random design with given degrees."""

from __future__ import annotations

from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike

from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.counts.designs.degrees import Degrees

RESOLUTION = 10**5
MAX_ROUNDS = 5_000
_POINTS = np.concatenate([np.geomspace(1e-6, 1e-2, 100), np.linspace(1e-2, 1, 900)])


def _blocked(articles: Degrees, x: ArrayLike) -> Reals:
    """The chance that an article's message is no use, if each other user's is with chance x."""
    return 1 - articles.at(1 - np.asarray(x))


def two_rounds(users: Degrees, articles: Degrees, rate: float, x: ArrayLike) -> Reals:
    """The slides' f(epsilon, x)."""
    zeros = (1 - rate) * users.at(_blocked(articles, x))
    return rate * users.at(_blocked(articles, zeros))


def unresolved_share(users: Degrees, articles: Degrees, rate: float) -> float:
    """The share of users that remains when the messages have settled."""
    x = rate
    for _ in range(MAX_ROUNDS):
        x, before = float(two_rounds(users, articles, rate, x)), x
        if before - x < 1e-11:
            break
    zeros = (1 - rate) * users.at(_blocked(articles, x))
    left = rate * users.of_node_at(_blocked(articles, zeros))
    return max(0.0, float(left + (1 - rate) * users.of_node_at(_blocked(articles, x))))


def recovers(users: Degrees, articles: Degrees, rate: float) -> bool:
    """Whether the error falls to nothing: f(epsilon, x) < x all the way down."""
    x = rate * _POINTS
    return bool(np.all(two_rounds(users, articles, rate, x) < x))


def threshold_beta(users: Degrees, rate: float) -> float:
    """The fewest articles per user, of near-equal size, that give every bit away."""

    def suffices(step: int) -> bool:
        return recovers(users, Degrees.around(RESOLUTION / step), rate)

    return users.mean * bisect_left(range(RESOLUTION), True, lo=1, key=suffices) / RESOLUTION


def threshold_rate(users: Degrees, articles: Degrees) -> float:
    """Epsilon*: every bit is given away if the rarer value's share is at most this."""

    def fails(step: int) -> bool:
        return not recovers(users, articles, step / RESOLUTION)

    return (bisect_left(range(RESOLUTION // 2 + 1), True, lo=1, key=fails) - 1) / RESOLUTION
