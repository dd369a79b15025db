"""Expectation propagation, for designs so dense that belief propagation fails.

Each bit's prior and each count's likelihood is replaced by a normal curve, which is called a site.
With normal curves the problem is linear, and can be solved. The solution tells each site what all
the other sites believe about its variable, which is called its cavity. The site is then refitted,
so that site times cavity has the mean and variance of the true prior or likelihood times cavity.

A normal curve is given here by its mean and variance, or by its precision (1 / variance) and its
field (mean / variance), in which form curves multiply by adding.

Twins are users who are in exactly the same counts, and they share one site. With a site each, they
would pass a 1 back and forth between them, and keep the rest from converging.
"""

from __future__ import annotations

import numpy as np
from scipy.special import expit, gammaln, log_ndtr, logit

from leakgauge.counts.decoding import laplace
from leakgauge.counts.decoding.iteration import next_rate, users_with_rarer_bit
from leakgauge.counts.defenses import base_rate
from leakgauge.counts.designs.design import Design
from leakgauge.counts.mechanisms import CountEvidence, Reals

MAX_ROUNDS = 100
TOLERANCE = 2e-3  # the run has converged when no probability changes by this much in a round
# Users whom few counts tell apart can oscillate for ever, but a few such cannot move the risk. So
# a run also counts as converged if its last total change is this share of the rarer bit's users.
HARMLESS_CHANGE = 0.02
STEP_SIZE = 0.5  # what share of the way a site moves to its refitted form
LEAST_COUNT_VARIANCE = 1e-4
LEAST_LAPLACE_SCALE = 0.3  # below this a count is nearly exact, whatever the shape of its noise
# In multiplications a round. Past it, all bits' sites share one variance, and all counts' another.
MAX_SEPARATE_VARIANCES_COST = 1e9

# Let A be the design's matrix, and S = A diag(bit variances) Aᵀ + diag(count variances). For a
# residual e of the counts, a solver returns S⁻¹e, the diagonal of AᵀS⁻¹A, and the diagonal of S⁻¹.
_LinearSolution = tuple[Reals, Reals, Reals]


def _solve_with_separate_variances(
    design: Design, bit_variances: Reals, count_variances: Reals, residual: Reals
) -> _LinearSolution:
    from scipy.linalg import cholesky, lapack

    scaled = design.array * np.sqrt(bit_variances)
    factor = cholesky(scaled @ scaled.T + np.diag(count_variances), lower=True, check_finite=False)
    inverse = lapack.dtrtri(factor, lower=True)[0]
    whitened = inverse @ design.array
    return inverse.T @ (inverse @ residual), (whitened**2).sum(axis=0), (inverse**2).sum(axis=0)


def _solve_with_shared_variances(
    design: Design, bit_variances: Reals, count_variances: Reals, residual: Reals
) -> _LinearSolution:
    """Reuses the design's eigenvectors in every round, and gives each diagonal as its mean."""
    bit_variance, count_variance = bit_variances[0], count_variances[0]
    values, vectors = design.spectrum
    inverses = 1 / (bit_variance * values + count_variance)
    step = vectors @ (bit_variance * inverses * (residual @ design.array @ vectors))
    trace = inverses.sum() + (design.articles - len(values)) / count_variance
    return (
        (residual - design.array @ step) / count_variance,
        np.full(design.users, values @ inverses / design.users),
        np.full(design.articles, trace / design.articles),
    )


def _truncated_moments(
    mean: Reals, variance: Reals, low: Reals, high: Reals
) -> tuple[Reals, Reals]:
    """The mean and variance of a normal curve that is cut to an interval.

    For accuracy, the interval is mirrored into the lower tail, and one that lies over 30 standard
    deviations away is shifted to there.
    """
    deviation = np.sqrt(variance)
    side = np.where(2 * mean > low + high, 1.0, -1.0)
    first, second = side * (low - mean) / deviation, side * (high - mean) / deviation
    shift = np.minimum(np.maximum(first, second) + 30, 0)
    a, b = np.minimum(first, second) - shift, np.maximum(first, second) - shift
    log_mass = log_ndtr(b) + np.log1p(-np.exp(log_ndtr(a) - log_ndtr(b)))
    at_a, at_b = (np.exp(-(end**2) / 2 - log_mass) / np.sqrt(2 * np.pi) for end in (a, b))
    variance_left = np.clip(1 + a * at_a - b * at_b - (at_a - at_b) ** 2, 1e-6, 1)
    return mean + side * deviation * (at_a - at_b + shift), variance * variance_left


def _count_moments(
    evidence: CountEvidence, cavity_mean: Reals, cavity_variance: Reals
) -> tuple[Reals, Reals]:
    """Each true count's mean and variance, under its cavity and its Laplace noise or its limits."""
    if evidence.laplace_scale > LEAST_LAPLACE_SCALE:
        moments: tuple[Reals, Reals] = laplace.moments(
            cavity_mean, cavity_variance, evidence.mean, evidence.laplace_scale
        )
        return moments
    margin = np.where(evidence.variance > 0, 0.5, LEAST_COUNT_VARIANCE**0.5)
    low, high = 1.0 * evidence.low - margin, 1.0 * evidence.high + margin
    return _truncated_moments(cavity_mean, cavity_variance, low, high)


class _TwinGroups:
    """The groups of twins. Each has one unknown: its number of ones, over the root of its size.

    On that scale every unknown has the prior variance of one bit, and AAᵀ stays as it is.
    """

    def __init__(self, design: Design, priors: Reals | None) -> None:
        self.of_user = design.twin_groups
        sizes = np.bincount(self.of_user)
        self.root_sizes = np.sqrt(sizes)
        # An outcome is one group having one number of ones. All outcomes lie in flat arrays, in
        # which each group's run from no ones to all.
        self._groups = np.repeat(np.arange(len(sizes)), sizes + 1)
        self._starts = np.searchsorted(self._groups, np.arange(len(sizes)))
        self._ones = np.arange(len(self._groups)) - self._starts[self._groups]
        # The logarithm of each outcome's binomial coefficient, up to a constant for its group.
        self._log_ways = -gammaln(self._ones + 1) - gammaln(sizes[self._groups] - self._ones + 1)
        self._priors = np.zeros(len(sizes))  # the log-odds that a group adds to the rate's
        if priors is not None:
            self._priors = logit(self.sum_by_group(expit(priors)) / sizes)

    def sum_by_group(self, per_user: Reals) -> Reals:
        return np.asarray(np.bincount(self.of_user, per_user), float)

    def user_bits(self, unknowns: Reals) -> Reals:
        """Each user's equal share of their group's ones."""
        return np.asarray((unknowns / self.root_sizes)[self.of_user])

    def moments(self, rate: float, field: Reals, precision: Reals) -> tuple[Reals, Reals]:
        """Each unknown's mean and variance, under its binomial prior and its cavity."""
        groups = self._groups
        value = self._ones / self.root_sizes[groups]
        logs = self._log_ways + self._ones * (logit(rate) + self._priors[groups])
        logs += value * (field[groups] - precision[groups] * value / 2)
        weights = np.exp(logs - np.maximum.reduceat(logs, self._starts)[groups])
        weights /= np.bincount(groups, weights)[groups]
        mean = np.add.reduceat(weights * value, self._starts)
        return mean, np.add.reduceat(weights * (value - mean[groups]) ** 2, self._starts)


def propagate_expectations(
    design: Design, evidence: CountEvidence, priors: Reals | None = None
) -> tuple[Reals, int, bool]:
    """Each user's probability of a 1, the number of rounds taken, and whether the run converged.

    The rate is estimated along the way. `priors` are log-odds for each user, added to the rate's.
    """
    articles, users = design.articles, design.users
    shares_variances = articles**2 * (articles + 2 * users) > MAX_SEPARATE_VARIANCES_COST
    solve = _solve_with_shared_variances if shares_variances else _solve_with_separate_variances

    def pooled(per_site: Reals) -> Reals:
        return np.full(len(per_site), per_site.mean()) if shares_variances else per_site

    # Other counts keep the normal curve of their evidence.
    is_rounded = evidence.likelihood is None and bool(evidence.variance.any())
    refits_counts = is_rounded or evidence.laplace_scale > LEAST_LAPLACE_SCALE

    rate = base_rate(evidence.mean.sum(), len(design.members))
    rate = min(max(rate, 1 / (users + 1)), users / (users + 1))
    twins, probabilities = _TwinGroups(design, priors), np.full(users, rate)
    bit_mean = rate * twins.root_sizes
    bit_variance = np.full(len(twins.root_sizes), rate * (1 - rate))
    count_mean = evidence.mean
    count_variance = pooled(np.maximum(evidence.variance, LEAST_COUNT_VARIANCE))
    for round_number in range(1, MAX_ROUNDS + 1):
        residual = count_mean - design.array @ twins.user_bits(bit_mean)
        scaled_residual, user_diagonal, count_diagonal = solve(
            design, bit_variance[twins.of_user], count_variance, residual
        )

        # Each group's cavity, and its posterior under that and its true prior.
        group_diagonal = pooled(twins.sum_by_group(user_diagonal))
        variance_left = np.maximum(1 - bit_variance * group_diagonal, 1e-9)
        precision = group_diagonal / variance_left
        gradient = twins.sum_by_group(scaled_residual @ design.array) / twins.root_sizes
        field = bit_mean * precision + gradient / variance_left
        mean, variance = twins.moments(rate, field, precision)
        probabilities, before = twins.user_bits(mean).clip(0, 1), probabilities
        if round_number > 2 and np.abs(probabilities - before).max() < TOLERANCE:
            return probabilities, round_number, True
        rate = next_rate(probabilities, priors, rate)

        # Refit the bits' sites.
        site_variance = 1 / np.maximum(1 / pooled(np.maximum(variance, 1e-8)) - precision, 0.5)
        site_mean = mean + site_variance * (mean * precision - field)
        bit_mean = bit_mean + STEP_SIZE * (site_mean - bit_mean)
        bit_variance = bit_variance + STEP_SIZE * (site_variance - bit_variance)

        if refits_counts:
            cavity_variance = np.maximum(1 / count_diagonal - count_variance, 1e-2)
            cavity_mean = count_mean - scaled_residual / count_diagonal
            mean, variance = _count_moments(evidence, cavity_mean, cavity_variance)
            site_precision = np.clip(
                1 / pooled(variance) - 1 / cavity_variance, 1e-6, 1 / LEAST_COUNT_VARIANCE
            )
            site_field = mean * site_precision + (mean - cavity_mean) / cavity_variance
            count_field = STEP_SIZE * site_field + (1 - STEP_SIZE) * count_mean / count_variance
            count_variance = 1 / (STEP_SIZE * site_precision + (1 - STEP_SIZE) / count_variance)
            count_mean = count_field * count_variance
    last_change = np.abs(probabilities - before).sum()
    is_harmless = bool(last_change <= HARMLESS_CHANGE * users_with_rarer_bit(users, rate))
    return probabilities, MAX_ROUNDS, is_harmless
