"""Degree distributions, and the two families of them that Su and Lu study.

A user's degree is the number of articles that they get, and an article's is the size of its
audience. Beta is the number of articles divided by the number of users.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import floor, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakgauge.counts.mechanisms import Reals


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
