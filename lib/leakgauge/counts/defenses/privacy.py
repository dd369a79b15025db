"""Differential privacy: OpenDP's accounting and samplers, and the ceiling that a guarantee proves.

OpenDP is imported where it is used, so that a task which only simulates noise does not load it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial
from math import ceil, erf, log, pi, sqrt, tanh
from typing import Any

import numpy as np

from leakgauge.counts.defenses.defense import Defense, Guarantee
from leakgauge.counts.defenses.mechanisms import Integers, Reals

NOISE_KINDS = ("laplace", "gaussian", "noise")
# From this scale on, a sum of discrete normal draws is itself discrete normal, to 30 digits.
LEAST_SMOOTH_SCALE = 2.0


@dataclass(frozen=True)
class Accountant:
    """Works out the differential privacy of one set of counts under each defense."""

    sensitivity: int  # the most counts that one person can change, each by 1
    delta: float

    def calibrate(self, defense: Defense) -> Defense:
        """The defense with its guarantee, if its kind has one."""
        if defense.kind not in NOISE_KINDS or not defense.level:
            return defense
        return replace(defense, guarantee=_guarantee(defense, max(1, self.sensitivity), self.delta))

    def guarantee_fields(self, kind: str, level: float) -> dict[str, Any]:
        """The fields of a `CountLevel` that state its guarantee."""
        return self.calibrate(Defense(kind, level)).guarantee_fields


@cache
def _guarantee(defense: Defense, sensitivity: int, delta: float) -> Guarantee | None:
    """For `laplace` and `gaussian`, find the scale that gives their ε. For `noise`, the reverse."""
    from opendp.combinators import make_fix_delta, make_zCDP_to_approxDP
    from opendp.mod import OpenDPException, binary_search_param

    def with_delta(scale: float) -> Any:
        return make_fix_delta(make_zCDP_to_approxDP(_measurement(defense.kind, scale)), delta)

    level, l2_sensitivity = defense.level, sqrt(sensitivity)
    if defense.kind == "laplace":
        bounds = sensitivity / level / 2, 2 * sensitivity / level
        scale = binary_search_param(partial(_measurement, "laplace"), sensitivity, level, bounds)
        return Guarantee(level, 0.0, sensitivity, scale, tanh(level / 2))
    if defense.kind == "gaussian":
        # OpenDP overflows on far too little noise, so the search needs bounds. At the lower one,
        # the mean privacy loss alone is above ε. The upper one is more than Bun and Steinke (2016)
        # prove to be enough.
        bounds = (
            l2_sensitivity / sqrt(4 * level + 2),
            2 * l2_sensitivity * sqrt(level - log(delta)) / level,
        )
        scale = binary_search_param(with_delta, l2_sensitivity, (level, delta), bounds)
        ceiling = _discrete_gaussian_ceiling(scale, sensitivity)
        return Guarantee(level, delta, sensitivity, scale, ceiling)
    try:
        epsilon = with_delta(level).map(l2_sensitivity)[0]
    except OpenDPException:  # so little noise that ε overflows
        return None
    return Guarantee(epsilon, delta, sensitivity, level, erf(l2_sensitivity / level / sqrt(8)))


def _measurement(kind: str, scale: float) -> Any:
    """OpenDP's mechanism for a vector of counts. Only `noise` is not in whole numbers."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    count = domains.atom_domain(T="f64", nan=False) if kind == "noise" else None
    counts = domains.vector_domain(count or domains.atom_domain(T="i64"))
    if kind == "laplace":
        return measurements.make_laplace(counts, metrics.l1_distance(T="i64"), scale)
    return measurements.make_gaussian(counts, metrics.l2_distance(T="f64"), scale)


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


def draw_for_publication(defense: Defense, counts: Integers, rows: int) -> Reals:
    """The numbers to publish, with NaN for hidden ones.

    They never come from a seed, since whoever knew the seed could take the noise off again.
    """
    mechanism = defense.mechanism(rows)
    if defense.kind in NOISE_KINDS and defense.level:
        exact = counts.astype(float if defense.kind == "noise" else np.int64)
        return np.array(_measurement(defense.kind, mechanism.level)(exact), float)
    published = mechanism.publish(counts, np.random.default_rng())
    return np.where(mechanism.is_hidden(published), np.nan, published)
