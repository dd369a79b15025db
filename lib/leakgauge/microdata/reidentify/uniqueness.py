"""From the class sizes of a sample to the population that it was drawn from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import exp, log, log1p, prod

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import trapezoid
from scipy.optimize import brentq
from scipy.special import betaln, digamma, poch

Sizes = Mapping[int, int]  # classes of each size

LEAST_ALPHA = 1e-4
MOST_ALPHA = 1 - 1e-7
LARGE_POPULATION_ERROR = 0.01  # up to which Hoshino's form stands


@dataclass(frozen=True)
class Pitman:
    """The Pitman-Yor model of class sizes."""

    theta: float
    alpha: float

    @classmethod
    def fit(cls, sizes: Sizes) -> Pitman | None:
        """By maximum likelihood, which has no answer if no row, or every row, is unique."""
        size, count = _columns(sizes)
        classes, rows = count.sum(), size @ count
        if not 0 < sizes.get(1, 0) < rows:
            return None

        def reciprocals(theta: float, alpha: float) -> float:
            """The sum of 1 / (theta + i alpha) over the classes after the first."""
            return float(digamma(theta / alpha + classes) - digamma(theta / alpha + 1)) / alpha

        def best_theta(alpha: float) -> float:
            def slope(log_room: float) -> float:
                theta = exp(log_room) - alpha
                return reciprocals(theta, alpha) - float(digamma(theta + rows) - digamma(theta + 1))

            high = 0.0
            while slope(high) > 0 and high < 40:
                high += 1
            return exp(high if slope(high) > 0 else brentq(slope, -30, high, xtol=1e-14)) - alpha

        def slope(alpha: float) -> float:
            theta = best_theta(alpha)
            rising = (classes - 1 - theta * reciprocals(theta, alpha)) / alpha
            return float(rising - count @ (digamma(size - alpha) - digamma(1 - alpha)))

        if slope(LEAST_ALPHA) <= 0:
            return cls(best_theta(LEAST_ALPHA), LEAST_ALPHA)
        alpha = brentq(slope, LEAST_ALPHA, MOST_ALPHA) if slope(MOST_ALPHA) < 0 else MOST_ALPHA
        return cls(best_theta(alpha), alpha)

    def unique_share(self, population: float) -> float:
        """Hoshino's form for a large population, as in ARX, while it is near the expectation.

        It overstates as theta nears the population, and the exact expectation then takes over.
        """
        rising = poch(self.theta + self.alpha, 1 - self.alpha)
        large = rising * population ** (self.alpha - 1)
        exact = rising / poch(self.theta + self.alpha + population - 1, 1 - self.alpha)
        return min(1.0, float(large if abs(large / exact - 1) <= LARGE_POPULATION_ERROR else exact))

    def match_chances(self, sizes: Sequence[int], rows: int, population: float) -> list[float]:
        """E[1 / F] for a class of each size in the sample, where F is its size in the population.

        The members outside the sample are about negative binomial, and 1 / F is the integral of
        t ** (F - 1) from 0 to 1.
        """
        odds = (population - rows) / (self.theta + rows)
        t = np.geomspace(1e-24, 1 - 1e-12, 20_000)

        def chance(size: int) -> float:
            logs = (size - 1) * np.log1p(-t) - (size - self.alpha) * np.log1p(odds * t)
            return min(1 / size, float(trapezoid(np.exp(logs) * t, np.log(t))))

        return [chance(size) if odds else 1 / size for size in sizes]


def _columns(sizes: Sizes) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return np.array(list(sizes), float), np.array(list(sizes.values()), float)


def zayatz(sizes: Sizes, population: float) -> float | None:
    """The share that is unique, if the population's class sizes are spread as the sample's are.

    A sample without a unique row says nothing of it.
    """
    size, count = _columns(sizes)
    rows, uniques = size @ count, sizes.get(1, 0)
    if not uniques:
        return None
    # The chance that the sample has just one of a class, over that chance for a class of one.
    possible = size - 1 <= population - rows
    size, count = size[possible], count[possible]
    left_out = betaln(population - size + 1, size) - betaln(population - rows - size + 2, size)
    weights = count * size * np.exp(left_out) * population / (population - rows + 1)
    return float(uniques / weights.sum() * uniques / rows)


def envelope(
    population: float, distinct: Sequence[int], collisions: Sequence[float]
) -> list[float]:
    """The homework's rough share of unique people, from the keys' own distributions.

    First as if every combination of values were equally likely, and then as if the keys were only
    independent. `collisions` are the chances that two people share each key.
    """
    chances = exp(-sum(map(log, distinct))), prod(collisions)
    return [exp((population - 1) * log1p(-p)) if p < 1 else float(population <= 1) for p in chances]
