"""What the class sizes of a sample say of the population that it was drawn from.

These are pure functions of the class sizes. The estimators are those that the ARX tool offers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import exp

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import trapezoid
from scipy.optimize import brentq
from scipy.special import betaln, digamma, poch

ClassSizes = Mapping[int, int]  # how many classes have each size

MIN_ALPHA = 1e-4
MAX_ALPHA = 1 - 1e-7
LARGE_POPULATION_ERROR = 0.01  # the relative error up to which Hoshino's formula is used


@dataclass(frozen=True)
class PopulationUnique:
    """Two estimates of the share of the population who are unique, and Pitman's parameters.

    They are None without a sampling fraction, or if their model cannot be fitted.
    """

    pitman: float | None = None
    zayatz: float | None = None
    theta: float | None = None
    alpha: float | None = None


def estimate_population(
    sizes: ClassSizes, fraction: float | None
) -> tuple[PopulationUnique, dict[int, float]]:
    """The unique share, and for each size of class the chance of matching a row to its person.

    There are no such chances if the table is a sample that no model fits.
    """
    rows = sum(size * count for size, count in sizes.items())
    in_sample = sizes.get(1, 0) / rows
    chances_in_sample = {size: 1 / size for size in sizes}
    if fraction is None:
        return PopulationUnique(), chances_in_sample
    model, population = PitmanModel.fit(sizes), rows / fraction
    if fraction == 1:
        parameters = (model.theta, model.alpha) if model else ()
        return PopulationUnique(in_sample, in_sample, *parameters), chances_in_sample
    if model is None:
        return PopulationUnique(zayatz=zayatz(sizes, population)), {}
    # Whoever is unique in the population is unique in a sample too, so the sample's share is a cap.
    pitman = min(in_sample, model.unique_share(population))
    chances = dict(zip(sizes, model.match_chances(list(sizes), rows, population), strict=True))
    return PopulationUnique(pitman, zayatz(sizes, population), model.theta, model.alpha), chances


@dataclass(frozen=True)
class PitmanModel:
    """The Pitman-Yor model of class sizes."""

    theta: float
    alpha: float

    @classmethod
    def fit(cls, sizes: ClassSizes) -> PitmanModel | None:
        """Fit it by maximum likelihood, which has no answer if no row, or every row, is unique.

        For each alpha the best theta is a root of the likelihood's slope, and so is the best alpha.
        """
        size, count = _as_arrays(sizes)
        classes, rows = count.sum(), size @ count
        if not 0 < sizes.get(1, 0) < rows:
            return None

        def reciprocals(theta: float, alpha: float) -> float:
            """The sum of 1 / (theta + i alpha) over the classes after the first."""
            return float(digamma(theta / alpha + classes) - digamma(theta / alpha + 1)) / alpha

        def best_theta(alpha: float) -> float:
            def slope(log_theta_plus_alpha: float) -> float:
                theta = exp(log_theta_plus_alpha) - alpha
                return reciprocals(theta, alpha) - float(digamma(theta + rows) - digamma(theta + 1))

            high = 0.0
            while slope(high) > 0 and high < 40:
                high += 1
            return exp(high if slope(high) > 0 else brentq(slope, -30, high, xtol=1e-14)) - alpha

        def slope(alpha: float) -> float:
            theta = best_theta(alpha)
            rising = (classes - 1 - theta * reciprocals(theta, alpha)) / alpha
            return float(rising - count @ (digamma(size - alpha) - digamma(1 - alpha)))

        if slope(MIN_ALPHA) <= 0:
            return cls(best_theta(MIN_ALPHA), MIN_ALPHA)
        alpha = brentq(slope, MIN_ALPHA, MAX_ALPHA) if slope(MAX_ALPHA) < 0 else MAX_ALPHA
        return cls(best_theta(alpha), alpha)

    def unique_share(self, population: float) -> float:
        """The expected share of a population of this size who are unique.

        ARX uses Hoshino's formula for a large population, and so do we while it is near the exact
        expectation. It overstates as theta nears the population's size, and we then take the exact
        one.
        """
        rising = poch(self.theta + self.alpha, 1 - self.alpha)
        hoshino = rising * population ** (self.alpha - 1)
        exact = rising / poch(self.theta + self.alpha + population - 1, 1 - self.alpha)
        return min(
            1.0, float(hoshino if abs(hoshino / exact - 1) <= LARGE_POPULATION_ERROR else exact)
        )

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


def _as_arrays(sizes: ClassSizes) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    return np.array(list(sizes), float), np.array(list(sizes.values()), float)


def zayatz(sizes: ClassSizes, population: float) -> float | None:
    """Zayatz's estimate of the unique share of the population.

    It assumes that class sizes are distributed in the population as they are in the sample. A
    sample without a unique row gives no estimate.
    """
    size, count = _as_arrays(sizes)
    rows, uniques = size @ count, sizes.get(1, 0)
    if not uniques:
        return None
    # Each size is weighted by the chance that the sample has exactly one member of such a class,
    # divided by that chance for a class of one.
    possible = size - 1 <= population - rows
    size, count = size[possible], count[possible]
    left_out = betaln(population - size + 1, size) - betaln(population - rows - size + 2, size)
    weights = count * size * np.exp(left_out) * population / (population - rows + 1)
    return float(uniques / weights.sum() * uniques / rows)
