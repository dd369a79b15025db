"""What a count with Laplace noise says about the true count, if the belief about that is normal.

Compiled loops call these functions, so they cannot use SciPy's.
"""

from __future__ import annotations

from math import erfc, exp, log, pi, sqrt
from typing import Any

import numpy as np

from leakgauge.compiling import compiled


@compiled
def _log_normal_tail(x: float) -> float:
    """log Φ(x) + x² / 2, which stays moderate even where the normal distribution Φ underflows."""
    if x > -25:
        return log(erfc(-x / sqrt(2)) / 2) + x * x / 2
    return log((1 - 1 / x**2 + 3 / x**4 - 15 / x**6) / -x / sqrt(2 * pi))


@compiled
def slope_and_curvature(gap: float, variance: float, scale: float) -> tuple[float, float]:
    """How the published count's log-likelihood changes with the mean of the belief.

    Returns its first derivative, and minus its second. `gap` is the published count minus that
    mean, `variance` is the belief's, and `scale` is the noise's.
    """
    deviation = sqrt(variance)
    # The log-weights of the true count's lying below the published one, and above it.
    below = _log_normal_tail(gap / deviation - deviation / scale)
    above = _log_normal_tail(-gap / deviation - deviation / scale)
    larger = max(below, above)
    if_below, if_above = exp(below - larger), exp(above - larger)
    slope = (if_below - if_above) / (if_below + if_above) / scale
    peak = 2 * scale * exp(-larger) / (if_below + if_above) / sqrt(2 * pi * variance)
    return slope, max(0.0, slope**2 - (1 - peak) / scale**2)


@compiled
def moments(mean: Any, variance: Any, published: Any, scale: float) -> tuple[Any, Any]:
    """Each true count's posterior mean and variance, once its published count is seen."""
    means, variances = np.empty(len(mean)), np.empty(len(mean))
    for at in range(len(mean)):
        slope, curvature = slope_and_curvature(published[at] - mean[at], variance[at], scale)
        means[at] = mean[at] + variance[at] * slope
        variances[at] = variance[at] * max(1 - variance[at] * curvature, 1e-9)
    return means, variances
