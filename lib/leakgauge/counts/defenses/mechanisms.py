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

SLACK = 1e-6  # by which a published number may miss the one that it stands for


@dataclass(frozen=True, eq=False)
class CountEvidence:
    """For each true count: limits that surely hold, and a normal curve that is close."""

    low: NDArray[np.int64]
    high: NDArray[np.int64]
    mean: Reals
    variance: Reals
    # From queries and true counts. Without it, all counts within the limits are equally likely.
    likelihood: Callable[[Integers, Integers], Reals] | None = None
    laplace_scale: float = 0.0  # where the noise is Laplace's, which a normal curve fits badly

    @classmethod
    def around(cls, centre: Reals, reach: float | Reals, sizes: Integers) -> CountEvidence:
        low = np.maximum(0, np.ceil(centre - reach))
        high = np.minimum(sizes, np.ceil(centre + reach) - 1)
        variance = ((high - low + 1) ** 2 - 1) / 12
        return cls(low.astype(np.int64), high.astype(np.int64), (low + high) / 2, variance)

    def log_likelihood(self, queries: Integers, counts: Integers) -> Reals:
        """Of what each query published, for true counts within its limits."""
        return self.likelihood(queries, counts) if self.likelihood else np.zeros(len(counts))

    def pulled(self, pulls: Reals) -> CountEvidence:
        """With each count believed so many more times."""
        precision = pulls / np.maximum(self.variance, SLACK)

        def likelihood(queries: Integers, counts: Integers) -> Reals:
            extra = precision[queries] * (counts - self.mean[queries]) ** 2 / 2
            return np.asarray(self.log_likelihood(queries, counts) - extra)

        variance = self.variance / (1 + pulls)
        return replace(self, variance=variance, likelihood=likelihood, laplace_scale=0.0)


@dataclass(frozen=True)
class Grid:
    """The numbers that a defense can publish: multiples of a unit, give or take some slack."""

    unit: float
    slack: float
    users_per_unit: float  # so that an audience's size bounds its count


@dataclass(frozen=True)
class Exact:
    """No defense. Every other kind overrides what it does differently."""

    level: float
    rows: int  # of the data

    has_whole_levels: ClassVar[bool] = True
    samples_rows: ClassVar[bool] = False  # its level is a number of rows, and fewer protect more
    is_fixed_sample: ClassVar[bool] = False  # all counts are over one sample
    is_monotone: ClassVar[bool] = True  # a level that costs more never leaks more
    is_deterministic: ClassVar[bool] = True
    is_private: ClassVar[bool] = False  # the user names its ε, and a lower one protects more

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        return counts * 1.0

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        return CountEvidence.around(np.rint(published), 0.5, sizes)

    def is_hidden(self, published: Reals) -> NDArray[np.bool_]:
        return np.zeros(len(published), bool)

    def grid(self) -> Grid | None:
        """None if it could publish any number."""
        return Grid(1, SLACK, 1)

    def squared_errors(self, count: float) -> tuple[float, float]:
        """The least and the most that the mean squared error can be expected to be, where the true
        counts have this mean."""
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

    def grid(self) -> Grid:
        return Grid(self.level, SLACK * self.level, self.level)

    def squared_errors(self, count: float) -> tuple[float, float]:
        return 0.0, self.level**2 / 4


class Suppress(Exact):
    """Counts from 1 to one less than the level are hidden. Their middle stands for them."""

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

    def grid(self) -> None:
        return None

    def squared_errors(self, count: float) -> tuple[float, float]:
        return self.level**2, self.level**2 + 1 / 12  # a holder may have rounded it


class Gaussian(Noise):
    """Discrete normal noise. Here the level is its scale, which follows from the user's ε."""

    is_private = True

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        """By rejection from Laplace's noise, as in Canonne, Kamath and Steinke (2020)."""
        noise, width = np.zeros(len(counts)), floor(self.level) + 1
        lacking = np.arange(len(counts))
        while len(lacking):
            noise[lacking] = _discrete_laplace(width, len(lacking), random)
            distance = np.abs(noise[lacking]) / self.level - self.level / width
            lacking = lacking[random.random(len(lacking)) >= np.exp(-(distance**2) / 2)]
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
        return max(2 * exp(-1 / self.level) / expm1(-1 / self.level) ** 2, SLACK)


def _discrete_laplace(scale: float, count: int, random: np.random.Generator) -> Reals:
    up, down = random.geometric(-expm1(-1 / scale), (2, count))
    return np.asarray(up - down, float)


class _Scaled(Exact):
    """A count within a sample of `level` rows, scaled up to all the rows."""

    samples_rows = True
    is_deterministic = False

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        return counts * (self.rows / self.level)

    def grid(self) -> Grid:
        return Grid(self.rows / self.level, 0.5 + SLACK, 1)  # a holder may have rounded it

    def squared_errors(self, count: float) -> tuple[float, float]:
        most = count * (self.rows / self.level - 1)
        return 0.0 if self.is_fixed_sample else most * (1 - count / self.rows), most + 1 / 4


class FixedSubsample(_Scaled):
    """The counts that it is given, and those that it reads, are the ones within the sample."""

    is_fixed_sample = True

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        return super().read(published * (self.level / self.rows), sizes)


class Subsample(_Scaled):
    """A new sample for each count."""

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        seen = random.hypergeometric(counts, self.rows - counts, int(self.level))
        return super().publish(seen, random)

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        from scipy.special import gammaln

        rows, level = self.rows, self.level
        if level >= rows:
            return super().read(published, sizes)
        seen = np.rint(published * level / rows).astype(np.int64)

        def likelihood(queries: Integers, counts: Integers) -> Reals:
            """Hypergeometric, less what does not depend on the count."""
            ones, zeros = seen[queries], rows - counts
            ways: Reals = gammaln(counts + 1) - gammaln(counts - ones + 1)
            ways += gammaln(zeros + 1) - gammaln(zeros - (level - ones) + 1)
            return ways

        high = np.minimum(sizes, rows - np.maximum(level - seen, 0)).astype(np.int64)
        typical = np.clip((published + sizes * published.sum() / sizes.sum()) / 2, 0.5, rows - 0.5)
        variance = typical * (rows - typical) / (rows - 1) * (rows / level - 1)
        return CountEvidence(seen, high, published, variance, likelihood)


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
