"""Differential privacy: OpenDP's accounting and samplers, and the ceiling that a guarantee proves.

OpenDP is imported where it is used, so that a task which only simulates noise does not load it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from math import ceil, erf, pi, sqrt, tanh
from typing import Any

import numpy as np

from leakgauge.counts.defenses.defense import Defense, Guarantee
from leakgauge.counts.defenses.mechanisms import Integers, Reals

NOISE_KINDS = ("laplace", "gaussian", "noise")
SMOOTH_SCALE = 2.0  # from which a sum of discrete normal draws is one itself, to 30 digits


@dataclass(frozen=True)
class Accountant:
    """Works out guarantees for one set of queries."""

    sensitivity: int  # the most counts that one person moves, each by 1
    delta: float

    def calibrate(self, defense: Defense) -> Defense:
        """The defense with its guarantee, if its kind has one."""
        if defense.kind not in NOISE_KINDS or not defense.level:
            return defense
        moved = max(1, self.sensitivity)
        return replace(defense, guarantee=_guarantee(defense, moved, self.delta))

    def figures(self, kind: str, level: float) -> dict[str, Any]:
        """The fields of a `CountLevel` that state its guarantee."""
        return self.calibrate(Defense(kind, level)).figures


@cache
def _guarantee(defense: Defense, moved: int, delta: float) -> Guarantee | None:
    from opendp.combinators import make_fix_delta, make_zCDP_to_approxDP
    from opendp.mod import OpenDPException, binary_search_param

    def with_delta(scale: float) -> Any:
        return make_fix_delta(make_zCDP_to_approxDP(_measurement(defense.kind, scale)), delta)

    level, root = defense.level, sqrt(moved)
    if defense.kind == "laplace":
        scale = binary_search_param(
            lambda scale: _measurement("laplace", scale), d_in=moved, d_out=level, T=float
        )
        return Guarantee(level, 0.0, moved, scale, tanh(level / 2))
    if defense.kind == "gaussian":
        scale = binary_search_param(with_delta, d_in=root, d_out=(level, delta), T=float)
        return Guarantee(level, delta, moved, scale, _discrete_gaussian_ceiling(scale, moved))
    try:
        epsilon = with_delta(level).map(root)[0]
    except OpenDPException:  # so little noise that ε overflows
        return None
    return Guarantee(epsilon, delta, moved, level, erf(root / level / sqrt(8)))


def _measurement(kind: str, scale: float) -> Any:
    """OpenDP's mechanism for a vector of counts. Only `noise` is not in whole numbers."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    count = domains.atom_domain(T="f64", nan=False) if kind == "noise" else None
    counts = domains.vector_domain(count or domains.atom_domain(T="i64"))
    if kind == "laplace":
        return measurements.make_laplace(counts, metrics.l1_distance(T="i64"), scale)
    return measurements.make_gaussian(counts, metrics.l2_distance(T="f64"), scale)


def _discrete_gaussian_ceiling(scale: float, moved: int) -> float:
    """The best test of one person looks at the sum of the counts that they move.

    It is right by the chance that the summed noise is within half their number. That is close to
    the figure for continuous noise, but can be a little above it.
    """
    sums = np.arange(moved // 2 + 1)
    if scale >= SMOOTH_SCALE:
        variance = moved * scale**2
        chances = np.exp(-(sums**2) / (2 * variance)) / sqrt(2 * pi * variance)
    else:
        size = 2 * (moved + ceil(10 * scale * sqrt(moved)) + 10)
        draws = np.fft.fftfreq(size, 1 / size)
        one = np.exp(-(draws**2) / (2 * scale**2))
        chances = np.fft.irfft(np.fft.rfft(one / one.sum()) ** moved)[sums]
    weights = np.where((sums == 0) | (2 * sums == moved), 1, 2)
    return min(1.0, float(weights @ chances))


def draw_for_publication(defense: Defense, counts: Integers, rows: int) -> Reals:
    """The numbers to publish, which no seed can repeat. Hidden ones are NaN."""
    mechanism = defense.mechanism(rows)
    if defense.kind in NOISE_KINDS and defense.level:
        exact = counts.astype(float if defense.kind == "noise" else np.int64)
        return np.array(_measurement(defense.kind, mechanism.level)(exact), float)
    published = mechanism.publish(counts, np.random.default_rng())
    return np.where(mechanism.is_hidden(published), np.nan, published)
