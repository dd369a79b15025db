"""The kinds of defense: how each publishes a count, what an attacker can read from that, and what
differential privacy it gives.

To add one, write a subclass of `Exact` and list it in `MECHANISMS`. OpenDP does the accounting, and
draws the noise that is published. It is imported where it is used, so that a task which only
simulates noise does not load it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil, erf, exp, expm1, floor, log, pi, sqrt, tanh
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Integers, Reals

TOLERANCE = 1e-6  # differences this small are taken for floating-point error
# From this scale on, a sum of discrete normal draws is itself discrete normal, to 30 digits.
LEAST_SMOOTH_SCALE = 2.0


@dataclass(frozen=True)
class Guarantee:
    """The differential privacy of a whole release."""

    epsilon: float
    delta: float
    sensitivity: int  # the most by which one person can change all the counts together
    scale: float  # of the noise on each count
    ceiling: float  # the most that a test of one person gets in true- minus false-positive rate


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
        return cls.between(low, high)

    @classmethod
    def between(cls, low: NDArray[Any], high: NDArray[Any]) -> CountEvidence:
        """Counts of which only their limits are known."""
        variance = ((high - low + 1.0) ** 2 - 1) / 12
        return cls(low.astype(np.int64), high.astype(np.int64), (low + high) / 2, variance)

    def of_the_others(self, is_flipped: Flags, sizes: Integers) -> CountEvidence:
        """For some of the counts, the evidence on how many of their people were not counted."""

        def flip(counts: NDArray[Any], own: NDArray[Any], at: Any = slice(None)) -> NDArray[Any]:
            return np.where(is_flipped[at], sizes[at] - counts, own)

        def likelihood(queries: Integers, counts: Integers) -> Reals:
            return self.log_likelihood(queries, flip(counts, counts, queries))

        limits = flip(self.high, self.low), flip(self.low, self.high)
        mean = flip(self.mean, self.mean)
        return CountEvidence(*limits, mean, self.variance, likelihood if self.likelihood else None)

    def log_likelihood(self, queries: Integers, counts: Integers) -> Reals:
        """The log-likelihood of what these queries published, if these were their true counts.

        The counts must be within their limits.
        """
        return self.likelihood(queries, counts) if self.likelihood else np.zeros(len(counts))


@dataclass(frozen=True)
class Exact:
    """No defense, and the base class of all others, which override what they do differently."""

    level: float
    rows: int  # the number of people in the data

    meaning: ClassVar[str] = "publishes the exact counts"  # for a report; it may name the {level}
    example: ClassVar[str] = ""  # of a level, for --help
    has_whole_levels: ClassVar[bool] = True
    has_whole_counts: ClassVar[bool] = True  # what it publishes are whole numbers
    samples_rows: ClassVar[bool] = False  # its level is a number of rows, and fewer protect more
    is_fixed_sample: ClassVar[bool] = False  # all counts are over one sample
    is_monotone: ClassVar[bool] = True  # a level that distorts more never leaks more
    is_deterministic: ClassVar[bool] = True
    is_private: ClassVar[bool] = False  # differentially private; a lower ε protects more

    @classmethod
    def guarantee(cls, level: float, counts: int, step: int, delta: float) -> Guarantee | None:
        """The differential privacy of counts that are published under the user's `level`.

        One person can change so many `counts`, each by up to `step`.
        """
        return None

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        """The numbers that a simulated release has for these true counts."""
        return counts * 1.0

    def draw_for_publication(self, counts: Integers) -> Reals:
        """The numbers that are really published, with NaN for hidden ones.

        They never come from a seed, since whoever knew the seed could take the noise off again.
        """
        published = self.publish(counts, np.random.default_rng())
        return np.where(self.is_hidden(published), np.nan, published)

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        """What an attacker learns from the published numbers, knowing how many people each has."""
        return CountEvidence.around(np.rint(published), 0.5, sizes)

    def is_hidden(self, published: Reals) -> Flags:
        """Which numbers only stand in for a count that is left blank in the release."""
        return np.zeros(len(published), bool)

    def impossible(self, published: Reals, sizes: Integers) -> dict[str, Flags]:
        """Which numbers it could not have published, under each reason. A hidden count is NaN."""
        return _impossible_multiples(published, 1, TOLERANCE, sizes)

    def squared_errors(self, count: float) -> tuple[float, float]:
        """The lowest and the highest mean squared error to expect, for true counts of this mean."""
        return 0.0, 0.0


def _impossible_multiples(
    published: Reals, unit: float, tolerance: float, most_units: Integers | Reals
) -> dict[str, Flags]:
    """For a defense that publishes multiples of a unit, up to so many for each count."""
    units = np.floor(published / unit + 0.5)
    multiples = "whole numbers" if unit == 1 else f"multiples of {unit:.6g}"
    return {
        "are negative": published < 0,
        "are above what their audience could give": units > most_units,
        f"are not {multiples}": np.abs(published - units * unit) > tolerance,
    }


class Round(Exact):
    """To the nearest multiple of the level, with halves going up."""

    meaning = "rounds each count to a multiple of {level}"
    example = "5"
    is_monotone = False

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        return np.floor(counts / self.level + 0.5) * self.level

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        return CountEvidence.around(
            np.rint(published / self.level) * self.level, self.level / 2, sizes
        )

    def impossible(self, published: Reals, sizes: Integers) -> dict[str, Flags]:
        most_units = np.floor(sizes / self.level + 0.5)
        return _impossible_multiples(published, self.level, TOLERANCE * self.level, most_units)

    def squared_errors(self, count: float) -> tuple[float, float]:
        return 0.0, self.level**2 / 4 if self.level > 1 else 0.0


class Suppress(Exact):
    """Counts above 0 and below the level are hidden. In arrays, half the level stands for them."""

    meaning = "hides the counts above 0 but under {level}, and any that would give them away"
    example = "5"

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        return np.where(self.is_hidden(counts * 1.0), self.level / 2, counts)

    def is_hidden(self, published: Reals) -> Flags:
        return (published >= 1) & (published < self.level)

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        reach = np.where(self.is_hidden(published), (self.level - 1) / 2, 0.5)
        return CountEvidence.around(published, reach, sizes)

    def impossible(self, published: Reals, sizes: Integers) -> dict[str, Flags]:
        shown = {"are small enough to be hidden, but are not empty": self.is_hidden(published)}
        return super().impossible(published, sizes) | shown

    def squared_errors(self, count: float) -> tuple[float, float]:
        return 0.0, (self.level / 2 - 1) ** 2


class Noise(Exact):
    """Normal noise, whose standard deviation is the level."""

    meaning = "adds random noise with a standard deviation of {level}"
    example = "1.5"
    slight_scale: ClassVar[float] = 0.43  # up to which about three counts in four stay as they are
    has_whole_levels = False
    has_whole_counts = False
    is_deterministic = False

    @classmethod
    def guarantee(cls, level: float, counts: int, step: int, delta: float) -> Guarantee | None:
        from opendp.mod import OpenDPException

        try:
            epsilon = cls._measurement_with_delta(level, delta).map(step * sqrt(counts))[0]
        except OpenDPException:  # so little noise that ε overflows
            return None
        return Guarantee(epsilon, delta, counts * step, level, erf(step * sqrt(counts / 8) / level))

    def reach(self, log_chance: float) -> float:
        """A number that the noise reaches with at most this chance, given as a logarithm."""
        return self.level * sqrt(-2 * log_chance)

    @classmethod
    def _measurement(cls, scale: float) -> Any:
        """OpenDP's mechanism for a vector of counts."""
        from opendp import measurements, metrics

        counts = _opendp_counts(cls.has_whole_counts)
        return measurements.make_gaussian(counts, metrics.l2_distance(T="f64"), scale)

    @classmethod
    def _measurement_with_delta(cls, scale: float, delta: float) -> Any:
        from opendp.combinators import make_fix_delta, make_zCDP_to_approxDP

        return make_fix_delta(make_zCDP_to_approxDP(cls._measurement(scale)), delta)

    def draw_for_publication(self, counts: Integers) -> Reals:
        exact = counts.astype(np.int64 if self.has_whole_counts else float)
        return np.array(self._measurement(self.level)(exact), float)

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        return counts + self.level * random.standard_normal(len(counts))

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        def likelihood(queries: Integers, counts: Integers) -> Reals:
            return -0.5 * ((counts - published[queries]) / self.level) ** 2

        low, variance = np.zeros(len(sizes), np.int64), np.full(len(sizes), float(self.level) ** 2)
        return CountEvidence(low, sizes.astype(np.int64), published, variance, likelihood)

    def impossible(self, published: Reals, sizes: Integers) -> dict[str, Flags]:
        return {}

    def squared_errors(self, count: float) -> tuple[float, float]:
        return self.level**2, self.level**2 + 1 / 12  # the most if it was then rounded


class Gaussian(Noise):
    """Discrete normal noise. Here the level is its scale, which follows from the user's ε."""

    meaning = "adds bell-curve noise for differential privacy with ε = {level}"
    slight_scale = 0.53
    example = "1"
    has_whole_counts = True
    is_private = True

    @classmethod
    def guarantee(cls, level: float, counts: int, step: int, delta: float) -> Guarantee:
        from opendp.mod import binary_search_param

        # OpenDP overflows on far too little noise, so the search needs bounds. At the lower one,
        # the mean privacy loss alone is above ε. The upper one is more than Bun and Steinke (2016)
        # prove to be enough.
        l2_sensitivity = step * sqrt(counts)
        bounds = (
            l2_sensitivity / sqrt(4 * level + 2),
            2 * l2_sensitivity * sqrt(level - log(delta)) / level,
        )
        measurement = partial(cls._measurement_with_delta, delta=delta)
        scale = binary_search_param(measurement, l2_sensitivity, (level, delta), bounds)
        ceiling = (
            _discrete_gaussian_ceiling(scale, counts) if step == 1 else any_ceiling(level, delta)
        )
        return Guarantee(level, delta, counts * step, scale, ceiling)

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

    meaning = "adds noise for differential privacy with ε = {level}"
    slight_scale = 0.51
    example = "1"
    has_whole_counts = True
    is_private = True

    @classmethod
    def guarantee(cls, level: float, counts: int, step: int, delta: float) -> Guarantee:
        from opendp.mod import binary_search_param

        sensitivity = counts * step
        bounds = sensitivity / level / 2, 2 * sensitivity / level
        scale = binary_search_param(cls._measurement, sensitivity, level, bounds)
        return Guarantee(level, 0.0, sensitivity, scale, any_ceiling(level, 0))

    def reach(self, log_chance: float) -> float:
        return -self.level * log_chance

    @classmethod
    def _measurement(cls, scale: float) -> Any:
        from opendp import measurements, metrics

        counts = _opendp_counts(cls.has_whole_counts)
        return measurements.make_laplace(counts, metrics.l1_distance(T="i64"), scale)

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


def any_ceiling(epsilon: float, delta: float) -> float:
    """The ceiling that holds for any mechanism: (e^ε - 1 + 2δ) / (e^ε + 1)."""
    return tanh(epsilon / 2) + delta * (1 - tanh(epsilon / 2))


def _discrete_laplace(scale: float, count: int, random: np.random.Generator) -> Reals:
    up, down = random.geometric(-expm1(-1 / scale), (2, count))
    return np.asarray(up - down, float)


def _opendp_counts(are_whole: bool) -> Any:
    """OpenDP's domain for a vector of counts."""
    from opendp import domains, mod

    mod.enable_features("contrib")
    count = domains.atom_domain(T="i64") if are_whole else domains.atom_domain(T="f64", nan=False)
    return domains.vector_domain(count)


def _discrete_gaussian_ceiling(scale: float, sensitivity: int) -> float:
    """The true- minus false-positive rate of the best test of one person.

    That test adds up the counts which the person changes. Its figure is the probability that their
    summed noise is within half the sensitivity. This is close to the figure for continuous noise,
    but can be a little above it.
    """
    sums = np.arange(sensitivity // 2 + 1)
    if scale >= LEAST_SMOOTH_SCALE:
        variance = sensitivity * scale**2
        probabilities = np.exp(-(sums**2) / (2 * variance)) / sqrt(2 * pi * variance)
    else:  # convolve the distribution of one draw with itself, by Fourier transform
        size = 2 * (sensitivity + ceil(10 * scale * sqrt(sensitivity)) + 10)
        draws = np.fft.fftfreq(size, 1 / size)
        one = np.exp(-(draws**2) / (2 * scale**2))
        probabilities = np.fft.irfft(np.fft.rfft(one / one.sum()) ** sensitivity)[sums]
    # A sum stands for its negative too, except that 0 has none, and the two ends count half each.
    weights = np.where((sums == 0) | (2 * sums == sensitivity), 1, 2)
    return min(1.0, float(weights @ probabilities))


class _ScaledSample(Exact):
    """A count within a sample of `level` rows, scaled up to all the rows."""

    example = "10%"
    has_whole_counts = False
    samples_rows = True
    is_deterministic = False

    def publish(self, counts: Integers, random: np.random.Generator) -> Reals:
        return counts * (self.rows / self.level)

    def impossible(self, published: Reals, sizes: Integers) -> dict[str, Flags]:
        # The scaled count may have been rounded before it was published.
        return _impossible_multiples(published, self.rows / self.level, 0.5 + TOLERANCE, sizes)

    def squared_errors(self, count: float) -> tuple[float, float]:
        variance = count * (self.rows / self.level - 1)
        lowest = 0.0 if self.is_fixed_sample else variance * (1 - count / self.rows)
        return lowest, variance + 1 / 4 if self.level < self.rows else 0.0


class FixedSubsample(_ScaledSample):
    """One sample for all counts. `publish` takes, and `read` gives, the counts within it."""

    meaning = "takes all counts from one sample of {level} people"
    is_fixed_sample = True

    def read(self, published: Reals, sizes: Integers) -> CountEvidence:
        return super().read(published * (self.level / self.rows), sizes)


class Subsample(_ScaledSample):
    """A new sample for each count."""

    meaning = "takes each count from a fresh sample of {level} people"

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


class Released(Exact):
    """Whatever another tool did. No user can name it, and it is never simulated."""

    meaning = "is what another tool did to the counts"


MECHANISMS: dict[str, type[Exact]] = {
    "none": Exact,
    "round": Round,
    "noise": Noise,
    "subsample": Subsample,
    "subsample-fixed": FixedSubsample,
    "suppress": Suppress,
    "laplace": Laplace,
    "gaussian": Gaussian,
    "released": Released,
}
