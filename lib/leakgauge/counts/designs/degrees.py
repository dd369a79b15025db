"""Degree distributions, and the slides' two families of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import floor, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leakgauge.counts.defenses.mechanisms import Reals


@dataclass(frozen=True, eq=False)
class Degrees:
    """Edge perspective: `shares[i]` of the pushes end at a node of degree `degrees[i]`."""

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
        """The two whole degrees nearest to a mean; k-regular, if that is whole."""
        lower = floor(mean)
        return cls.of_nodes({lower: lower + 1 - mean, lower + 1: mean - lower})

    @property
    def mean(self) -> float:
        return float(1 / (self.shares / self.degrees).sum())

    @property
    def node_shares(self) -> Reals:
        return self.shares / self.degrees * self.mean

    def at(self, x: ArrayLike) -> Reals:
        """The slides' polynomial, lambda(x) or rho(x)."""
        return np.asarray(np.power.outer(x, self.degrees - 1) @ self.shares)

    def of_node_at(self, x: ArrayLike) -> Reals:
        return np.asarray(np.power.outer(x, self.degrees) @ self.node_shares)


def optimal_beta(rate: float) -> float:
    """The fewest articles per user with which `bounds` can succeed, on any uncoupled design."""
    return sqrt(rate * (1 - rate))


def capacity_achieving(terms: int, rate: float) -> tuple[Degrees, float]:
    """The users' degrees, up to `terms`, that suit a rate, and the beta that they are made for.

    The slides set alpha for an erasure channel that loses a share epsilon. Here two rounds lose
    epsilon (1 - epsilon), so its square root takes that place.
    """
    from scipy.optimize import brentq

    steps, loss = np.arange(1, terms), optimal_beta(rate)
    alpha = brentq(lambda alpha: np.prod(1 - alpha / steps) - (1 - loss), 0, 1)
    weights = alpha * np.cumprod([1, *((steps[1:] - 1 - alpha) / steps[1:])])
    users = Degrees(steps + 1, weights / weights.sum())
    return users, users.mean / (1 + 1 / alpha)
