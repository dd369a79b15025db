"""The kinds of defense: how each publishes a count, and what an attacker can read from that."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import exp, expm1, floor
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]

TOLERANCE = 1e-6  # differences this small are taken for floating-point error


@dataclass(frozen=True, eq=False)
class CountEvidence:
    """What the published numbers say about each true count."""

    # Limits that surely hold.
    low: NDArray[np.int64]
    high: NDArray[np.int64]
    # A normal curve that is close to the likelihood. Its variance is 0 for an exact count.
    mean: Reals
    variance: Reals
    # The exact log-likelihood, given the queries' numbers and a true count for each. If it is None,
    # all counts within the limits are equally likely.
    likelihood: Callable[[Integers, Integers], Reals] | None = None
    laplace_scale: float = 0.0  # set if the noise is Laplace's, which a normal curve fits badly

    @classmethod
    def around(cls, centre: Reals, reach: float | Reals, sizes: Integers) -> CountEvidence:
        """Counts that are whole numbers in [centre - reach, centre + reach), up to their sizes."""
        low = np.maximum(0, np.ceil(centre - reach))
        high = np.minimum(sizes, np.ceil(centre + reach) - 1)
        variance = ((high - low + 1) ** 2 - 1) / 12
        return cls(low.astype(np.int64), high.astype(np.int64), (low + high) / 2, variance)

    def log_likelihood(self, queries: Integers, counts: Integers) -> Reals:
        """The log-likelihood of what these queries published, if these were their true counts.

        The counts must be within their limits.
        """
        return self.likelihood(queries, counts) if self.likelihood else np.zeros(len(counts))

    def with_extra_weights(self, extra_weights: Reals) -> CountEvidence:
        """The evidence as if each count had been observed 1 + its extra weight times."""
        precision = extra_weights / np.maximum(self.variance, TOLERANCE)

        def likelihood(queries: Integers, counts: Integers) -> Reals:
            extra = precision[queries] * (counts - self.mean[queries]) ** 2 / 2
            return np.asarray(self.log_likelihood(queries, counts) - extra)

        variance = self.variance / (1 + extra_weights)
        return replace(self, variance=variance, likelihood=likelihood, laplace_scale=0.0)


@dataclass(frozen=True)
class PublishableNumbers:
    """The numbers that a defense can publish: multiples of a unit, within a tolerance."""

    unit: float
    tolerance: float
    users_per_unit: float  # how many ones a unit stands for, which limits an audience's count


@dataclass(frozen=True)
class Exact:
    """No defense, and the base class of all others, which override what they do differently."""

    level: float
    rows: int  # the number of people in the data

    has_whole_levels: ClassVar[bool] = True
    samples_rows: ClassVar[bool] = False  # its level is a number of rows, and fewer protect more
    is_fixed_sample: ClassVar[bool] = False  # all counts are over one sample
    is_monotone: ClassVar[bool] = True  # a level that distorts more never leaks more
    is_deterministic: ClassVar[bool] = True
    is_private: ClassVar[bool] = False  # differentially private; a lower ε protects more

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        """The numbers that are published for these true counts."""
        return counts * 1.0

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        """What an attacker learns from the published numbers, knowing how many people each has."""
        return CountEvidence.around(np.rint(published), 0.5, sizes)

    def is_hidden(self, published: Reals) -> NDArray[np.bool_]:
        """Which numbers only stand in for a count that is left blank in the release."""
        return np.zeros(len(published), bool)

    def publishable_numbers(self) -> PublishableNumbers | None:
        """None if it could publish any number."""
        return PublishableNumbers(1, TOLERANCE, 1)

    def squared_errors(self, count: float) -> tuple[float, float]:
        """The lowest and the highest mean squared error to expect, for true counts of this mean."""
        return 0.0, 0.0


class Round(Exact):
    """To the nearest multiple of the level, with halves going up."""

    is_monotone = False

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        return np.floor(counts / self.level + 0.5) * self.level

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        return CountEvidence.around(
            np.rint(published / self.level) * self.level, self.level / 2, sizes
        )

    def publishable_numbers(self) -> PublishableNumbers:
        return PublishableNumbers(self.level, TOLERANCE * self.level, self.level)

    def squared_errors(self, count: float) -> tuple[float, float]:
        return 0.0, self.level**2 / 4


class Suppress(Exact):
    """Counts above 0 and below the level are hidden. In arrays, half the level stands for them."""

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        return np.where(self.is_hidden(counts * 1.0), self.level / 2, counts)

    def is_hidden(self, published: Reals) -> NDArray[np.bool_]:
        return (published >= 1) & (published < self.level)

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        reach = np.where(self.is_hidden(published), (self.level - 1) / 2, 0.5)
        return CountEvidence.around(published, reach, sizes)

    def squared_errors(self, count: float) -> tuple[float, float]:
        return 0.0, (self.level / 2 - 1) ** 2


class Noise(Exact):
    """Normal noise, whose standard deviation is the level."""

    has_whole_levels = False
    is_deterministic = False

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        return counts + self.level * random.standard_normal(len(counts))

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        def likelihood(queries: Integers, counts: Integers) -> Reals:
            return -0.5 * ((counts - published[queries]) / self.level) ** 2

        low, variance = np.zeros(len(sizes), np.int64), np.full(len(sizes), float(self.level) ** 2)
        return CountEvidence(low, sizes.astype(np.int64), published, variance, likelihood)

    def publishable_numbers(self) -> None:
        return None

    def squared_errors(self, count: float) -> tuple[float, float]:
        return self.level**2, self.level**2 + 1 / 12  # the most if it was then rounded


class Gaussian(Noise):
    """Discrete normal noise. Here the level is its scale, which follows from the user's ε."""

    is_private = True

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        """By rejection from Laplace's noise, as in Canonne, Kamath and Steinke (2020)."""
        noise, width = np.zeros(len(counts)), floor(self.level) + 1
        pending = np.arange(len(counts))
        while len(pending):
            noise[pending] = _discrete_laplace(width, len(pending), random)
            distance = np.abs(noise[pending]) / self.level - self.level / width
            pending = pending[random.random(len(pending)) >= np.exp(-(distance**2) / 2)]
        return counts + noise

    def squared_errors(self, count: float) -> tuple[float, float]:
        return self.level**2 if self.level >= 1 else 0.0, self.level**2


class Laplace(Noise):
    """Discrete Laplace noise. Here the level is its scale, which follows from the user's ε."""

    is_private = True

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        return counts + _discrete_laplace(self.level, len(counts), random)

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        def likelihood(queries: Integers, counts: Integers) -> Reals:
            return -np.abs(counts - published[queries]) / self.level

        low, variance = np.zeros(len(sizes), np.int64), np.full(len(sizes), self._variance)
        return CountEvidence(
            low, sizes.astype(np.int64), published, variance, likelihood, self.level
        )

    def squared_errors(self, count: float) -> tuple[float, float]:
        return self._variance, self._variance

    @property
    def _variance(self) -> float:
        """Never 0, which would make a count certain."""
        return max(2 * exp(-1 / self.level) / expm1(-1 / self.level) ** 2, TOLERANCE)


def _discrete_laplace(scale: float, count: int, random: np.random.Generator) -> Reals:
    up, down = random.geometric(-expm1(-1 / scale), (2, count))
    return np.asarray(up - down, float)


class _ScaledSample(Exact):
    """A count within a sample of `level` rows, scaled up to all the rows."""

    samples_rows = True
    is_deterministic = False

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        return counts * (self.rows / self.level)

    def publishable_numbers(self) -> PublishableNumbers:
        # The scaled count may have been rounded before it was published.
        return PublishableNumbers(self.rows / self.level, 0.5 + TOLERANCE, 1)

    def squared_errors(self, count: float) -> tuple[float, float]:
        variance = count * (self.rows / self.level - 1)
        lowest = 0.0 if self.is_fixed_sample else variance * (1 - count / self.rows)
        return lowest, variance + 1 / 4


class FixedSubsample(_ScaledSample):
    """One sample for all counts. `publish` takes, and `read` gives, the counts within it."""

    is_fixed_sample = True

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        return super().read(published * (self.level / self.rows), sizes)


class Subsample(_ScaledSample):
    """A new sample for each count."""

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        in_sample = random.hypergeometric(counts, self.rows - counts, int(self.level))
        return super().publish(in_sample, random)

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        from scipy.special import gammaln

        rows, level = self.rows, self.level
        if level >= rows:
            return super().read(published, sizes)
        in_sample = np.rint(published * level / rows).astype(np.int64)

        def likelihood(queries: Integers, counts: Integers) -> Reals:
            """The hypergeometric distribution, without the terms that all counts share."""
            ones, zeros = in_sample[queries], rows - counts
            ways: Reals = gammaln(counts + 1) - gammaln(counts - ones + 1)
            ways += gammaln(zeros + 1) - gammaln(zeros - (level - ones) + 1)
            return ways

        high = np.minimum(sizes, rows - np.maximum(level - in_sample, 0)).astype(np.int64)
        # The variance depends on the true count. For that, take the middle between the published
        # count and the count that the overall rate would give.
        typical = np.clip((published + sizes * published.sum() / sizes.sum()) / 2, 0.5, rows - 0.5)
        variance = typical * (rows - typical) / (rows - 1) * (rows / level - 1)
        return CountEvidence(in_sample, high, published, variance, likelihood)


MECHANISMS: dict[str, type[Exact]] = {
    "none": Exact,
    "round": Round,
    "noise": Noise,
    "subsample": Subsample,
    "subsample-fixed": FixedSubsample,
    "suppress": Suppress,
    "laplace": Laplace,
    "gaussian": Gaussian,
}
