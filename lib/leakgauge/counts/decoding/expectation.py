"""Expectation propagation, for designs so dense that belief propagation fails.

Each bit's prior and each count's likelihood is stood in for by a normal curve, a site. With those
the problem is linear, and its solution tells each site what all the others believe: its cavity.

Twins, the users who are in the same counts, share one site. With one each, they would pass a bit
back and forth, and unsettle the rest.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import expit, gammaln, log_ndtr, logit

from leakgauge.counts.decoding import laplace
from leakgauge.counts.defenses.defense import base_rate, common_rate
from leakgauge.counts.defenses.mechanisms import CountEvidence, Reals
from leakgauge.counts.designs.design import Design

MAX_ROUNDS = 100
TOLERANCE = 2e-3
LASTING_SWING = 0.02  # of the users with the rarer value
WEIGHT = 0.5  # of a site's new form
LEAST_NOISE = 1e-4
LEAST_LAPLACE_SCALE = 0.3  # under which a count is nearly exact, whatever the noise's shape
MAX_OWN_VARIANCES_COST = 1e9  # multiplications a round; past it, all sites share one variance

# With S = A diag(d) Aᵀ + diag(w) and a residual e: S⁻¹e, and the diagonals of AᵀS⁻¹A and S⁻¹.
Solution = tuple[Reals, Reals, Reals]


def _solve_own(design: Design, d: Reals, w: Reals, residual: Reals) -> Solution:
    from scipy.linalg import cholesky, lapack

    scaled = design.array * np.sqrt(d)
    factor = cholesky(scaled @ scaled.T + np.diag(w), lower=True, check_finite=False)
    root = lapack.dtrtri(factor, lower=True)[0]
    whitened = root @ design.array
    return root.T @ (root @ residual), (whitened**2).sum(axis=0), (root**2).sum(axis=0)


def _solve_shared(design: Design, d: Reals, w: Reals, residual: Reals) -> Solution:
    values, vectors = design.spectrum
    gain = 1 / (d[0] * values + w[0])
    step = vectors @ (d[0] * gain * (residual @ design.array @ vectors))
    trace = gain.sum() + (design.articles - len(values)) / w[0]
    return (
        (residual - design.array @ step) / w[0],
        np.full(design.users, values @ gain / design.users),
        np.full(design.articles, trace / design.articles),
    )


def _within(mean: Reals, variance: Reals, low: Reals, high: Reals) -> tuple[Reals, Reals]:
    """The mean and variance of a normal curve cut to an interval."""
    deviation = np.sqrt(variance)
    side = np.where(2 * mean > low + high, 1.0, -1.0)  # mirror it into the lower tail
    first, second = side * (low - mean) / deviation, side * (high - mean) / deviation
    shift = np.minimum(np.maximum(first, second) + 30, 0)
    a, b = np.minimum(first, second) - shift, np.maximum(first, second) - shift
    log_mass = log_ndtr(b) + np.log1p(-np.exp(log_ndtr(a) - log_ndtr(b)))
    at_a, at_b = (np.exp(-(end**2) / 2 - log_mass) / np.sqrt(2 * np.pi) for end in (a, b))
    spread = np.clip(1 + a * at_a - b * at_b - (at_a - at_b) ** 2, 1e-6, 1)
    return mean + side * deviation * (at_a - at_b + shift), variance * spread


class _Twins:
    """The groups of twins. Each has one unknown: its number of ones, over the root of its size.

    On that scale every unknown has one bit's prior variance, and AAᵀ is the design's own.
    """

    def __init__(self, design: Design, priors: Reals | None) -> None:
        self.group = design.twins
        sizes = np.bincount(self.group)
        self.roots = np.sqrt(sizes)
        # A state is a group with a number of ones, from none to all.
        self._owner = np.repeat(np.arange(len(sizes)), sizes + 1)
        self._starts = np.searchsorted(self._owner, np.arange(len(sizes)))
        self._ones = np.arange(len(self._owner)) - self._starts[self._owner]
        self._log_ways = -gammaln(self._ones + 1) - gammaln(sizes[self._owner] - self._ones + 1)
        self._lifts = np.zeros(len(sizes))  # of the log-odds, which a group's users share
        if priors is not None:
            self._lifts = logit(self.total(expit(priors)) / sizes)

    def total(self, of_users: Reals) -> Reals:
        return np.asarray(np.bincount(self.group, of_users), float)

    def bits(self, unknowns: Reals) -> Reals:
        return np.asarray((unknowns / self.roots)[self.group])

    def moments(self, rate: float, field: Reals, precision: Reals) -> tuple[Reals, Reals]:
        """Each unknown's mean and variance, under its binomial prior and its cavity."""
        owner = self._owner
        value = self._ones / self.roots[owner]
        logs = self._log_ways + self._ones * (logit(rate) + self._lifts[owner])
        logs += value * (field[owner] - precision[owner] * value / 2)
        weights = np.exp(logs - np.maximum.reduceat(logs, self._starts)[owner])
        weights /= np.bincount(owner, weights)[owner]
        mean = np.add.reduceat(weights * value, self._starts)
        return mean, np.add.reduceat(weights * (value - mean[owner]) ** 2, self._starts)


def propagate_expectations(
    design: Design, evidence: CountEvidence, priors: Reals | None = None
) -> tuple[Reals, int, bool]:
    """Each user's probability, the rounds taken, and whether they settled.

    `priors` are each user's log-odds, less those of a rate that is estimated along the way.
    """
    queries, users = design.articles, design.users
    is_own = queries**2 * (queries + 2 * users) <= MAX_OWN_VARIANCES_COST
    solve = _solve_own if is_own else _solve_shared
    pool: Callable[[Reals], Reals] = lambda v: v if is_own else np.full(len(v), v.mean())  # noqa: E731
    is_rounded = evidence.likelihood is None and bool(evidence.variance.any())
    is_laplace = evidence.laplace_scale > LEAST_LAPLACE_SCALE

    rate = base_rate(evidence.mean.sum(), len(design.members))
    rate = min(max(rate, 1 / (users + 1)), users / (users + 1))
    twins, chances = _Twins(design, priors), np.full(users, rate)
    bit_mean, bit_variance = rate * twins.roots, np.full(len(twins.roots), rate * (1 - rate))
    count_mean, count_variance = evidence.mean, pool(np.maximum(evidence.variance, LEAST_NOISE))
    for step in range(1, MAX_ROUNDS + 1):
        residual = count_mean - design.array @ twins.bits(bit_mean)
        pull, seen, inverse = solve(design, bit_variance[twins.group], count_variance, residual)

        seen = pool(twins.total(seen))
        rest = np.maximum(1 - bit_variance * seen, 1e-9)
        precision = seen / rest
        field = bit_mean * precision + twins.total(pull @ design.array) / twins.roots / rest
        mean, spread = twins.moments(rate, field, precision)
        chances, before = twins.bits(mean).clip(0, 1), chances
        if step > 2 and np.abs(chances - before).max() < TOLERANCE:
            return chances, step, True
        rate = common_rate(chances, priors, rate)
        variance = 1 / np.maximum(1 / pool(np.maximum(spread, 1e-8)) - precision, 0.5)
        bit_mean = bit_mean + WEIGHT * (mean + variance * (mean * precision - field) - bit_mean)
        bit_variance = bit_variance + WEIGHT * (variance - bit_variance)

        if is_rounded or is_laplace:
            cavity = np.maximum(1 / inverse - count_variance, 1e-2)
            centre = count_mean - pull / inverse
            if is_laplace:
                mean, spread = laplace.moments(
                    centre, cavity, evidence.mean, evidence.laplace_scale
                )
            else:
                slack = np.where(evidence.variance > 0, 0.5, LEAST_NOISE**0.5)
                low, high = 1.0 * evidence.low - slack, 1.0 * evidence.high + slack
                mean, spread = _within(centre, cavity, low, high)
            sharpness = np.clip(1 / pool(spread) - 1 / cavity, 1e-6, 1 / LEAST_NOISE)
            field = mean * sharpness + (mean - centre) / cavity
            field = WEIGHT * field + (1 - WEIGHT) * count_mean / count_variance
            count_variance = 1 / (WEIGHT * sharpness + (1 - WEIGHT) / count_variance)
            count_mean = field * count_variance
    # Rows that few queries part can swing for ever. A few such cannot move the risk.
    swing = np.abs(chances - before).sum()
    return chances, MAX_ROUNDS, bool(swing <= LASTING_SWING * users * min(rate, 1 - rate))
