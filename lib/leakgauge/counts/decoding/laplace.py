"""What a count with Laplace noise says of a sum that is believed to be about normal."""

from __future__ import annotations

from math import erfc, exp, log, pi, sqrt
from typing import Any

import numpy as np

from leakgauge.compiling import compiled


@compiled
def _log_normal_tail(x: float) -> float:
    """log Φ(x), plus x² / 2 so that it stays small where Φ underflows."""
    if x > -25:
        return log(erfc(-x / sqrt(2)) / 2) + x * x / 2
    return log((1 - 1 / x**2 + 3 / x**4 - 15 / x**6) / -x / sqrt(2 * pi))


@compiled
def slope_and_bend(gap: float, variance: float, scale: float) -> tuple[float, float]:
    """The first derivative of the published count's log-likelihood in the believed mean, and minus
    the second. `gap` is that count less the mean."""
    deviation = sqrt(variance)
    below = _log_normal_tail(gap / deviation - deviation / scale)
    above = _log_normal_tail(-gap / deviation - deviation / scale)
    larger = max(below, above)
    first, second = exp(below - larger), exp(above - larger)
    slope = (first - second) / (first + second) / scale
    peak = 2 * scale * exp(-larger) / (first + second) / sqrt(2 * pi * variance)
    return slope, max(0.0, slope**2 - (1 - peak) / scale**2)


@compiled
def moments(mean: Any, variance: Any, published: Any, scale: float) -> tuple[Any, Any]:
    """Each sum's mean and variance, once its count is seen."""
    means, variances = np.empty(len(mean)), np.empty(len(mean))
    for at in range(len(mean)):
        slope, bend = slope_and_bend(published[at] - mean[at], variance[at], scale)
        means[at] = mean[at] + variance[at] * slope
        variances[at] = variance[at] * max(1 - variance[at] * bend, 1e-9)
    return means, variances
