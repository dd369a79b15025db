"""Sum-product belief propagation between articles and users: the decoder `bayes` on most designs.

Each article sends each of its users a message: the log-odds that its count adds to that user's bit,
given what is believed of its other users. A user's log-odds are those of the rate plus all the
messages to them. An article's factor, the likelihood of its published count, is exact if the
article is small, and is approximated otherwise, so the cost grows only in proportion to the pushes.

An iteration renews every message once; the option --max-sweeps limits their number. The loop here
and the loop over blocks, in `recover/attacks.py`, follow the same `Schedule`.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import erfc, exp, log, pi, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from leakgauge.arrays import Floats, Reals
from leakgauge.compiling import compiled
from leakgauge.counts.decoding.problem import (
    Design,
    RunStatus,
    expected_errors,
    next_rate,
    users_with_rarer_bit,
)
from leakgauge.counts.defenses import base_rate
from leakgauge.counts.mechanisms import CountEvidence

TOLERANCE = 1e-3  # an iteration's change that counts as none, as a share of the expected errors
FULL_STEP_ITERATIONS = 100  # a longer run is probably oscillating, so its steps are halved
RATE_ITERATIONS = 30  # then the rate is fixed, since under heavy noise it would drift for ever
MAX_LOG_ODDS = 25.0  # in a message
# An exact factor needs a cell for each of the article's users and each count that it could have.
MAX_EXACT_COUNTS = 256
MAX_EXACT_CELLS = 1 << 22
# If the counts' prior weights span more than this in their logarithm, an exact factor underflows.
MAX_EXACT_LOG_RANGE = 600
# Laplace noise is treated as normal while its variance is below this share of the variance of the
# users' sum, since the two together then look normal.
LEAST_LAPLACE_SHARE = 0.5


@dataclass(frozen=True)
class Schedule:
    """What belief propagation does in each iteration. Iterations are numbered from 1."""

    users: int
    full_step: float = 1.0  # the step size until `FULL_STEP_ITERATIONS`; 1 means no damping

    def step_size(self, iteration: int) -> float:
        """What share of the way each message moves from its old value to its new one."""
        return self.full_step if iteration <= FULL_STEP_ITERATIONS else self.full_step / 2

    def updates_rate(self, iteration: int) -> bool:
        """Whether the rate is estimated again from this iteration's probabilities."""
        return iteration <= RATE_ITERATIONS

    def has_converged(
        self, iteration: int, change: float, expected_errors: float, rate: float
    ) -> bool:
        """Whether the probabilities' total change is small beside the errors that they predict.

        The change is divided by the step size, so that damping cannot pass for convergence. A
        hundredth of the users with the rarer bit are added to the errors, so that a run which
        expects no errors can stop too.
        """
        errors = expected_errors + 0.01 * users_with_rarer_bit(self.users, rate)
        return change / self.step_size(iteration) <= TOLERANCE * errors


@dataclass(frozen=True, eq=False)
class Factors:
    """What the published counts say, in the form that an iteration needs."""

    design: Design
    evidence: CountEvidence
    # Article a's likelihood of the true counts 0, 1, ... is likelihoods[offsets[a]:offsets[a + 1]].
    # That is empty for an article which is too large for an exact factor.
    offsets: NDArray[np.int64]
    likelihoods: Reals

    @classmethod
    def of(cls, design: Design, evidence: CountEvidence) -> Factors:
        highest = np.ceil(np.maximum(evidence.mean, 0) + 8 * np.sqrt(evidence.variance)) + 1
        widths = np.clip(highest, evidence.low, evidence.high).astype(np.int64) + 1
        widths[(widths > MAX_EXACT_COUNTS) | (widths * design.sizes > MAX_EXACT_CELLS)] = 0
        offsets = np.concatenate([[0], np.cumsum(widths)])
        articles = np.repeat(np.arange(design.articles), widths)
        counts = np.arange(offsets[-1]) - offsets[articles]
        possible = counts >= evidence.low[articles]
        logs = np.full(len(counts), -np.inf)
        logs[possible] = evidence.log_likelihood(articles[possible], counts[possible])
        if len(logs):  # scale each article's largest likelihood to 1
            is_exact = widths > 0
            logs -= np.repeat(np.maximum.reduceat(logs, offsets[:-1][is_exact]), widths[is_exact])
        return cls(design, evidence, offsets, np.exp(logs))

    def renew(self, rate: float, totals: Reals, messages: Floats, step_size: float) -> None:
        """Renew the messages of one article after another, in place.

        `messages` has an entry for each push. `totals` has the sum of each user's messages, and is
        kept up to date, so that each article already sees what the earlier ones said.
        """
        design, evidence = self.design, self.evidence
        most_cells = int(((design.sizes + 1) * np.diff(self.offsets)).max())
        _renew(
            design.starts,
            design.members,
            self.offsets,
            self.likelihoods,
            evidence.mean,
            evidence.variance,
            float(evidence.laplace_scale),
            float(logit(rate)),
            totals,
            messages,
            step_size,
            np.empty(design.sizes.max()),
            np.empty(most_cells),
        )


def propagate_beliefs(
    design: Design,
    evidence: CountEvidence,
    max_iterations: int,
    priors: Reals | None = None,
    known_rate: float | None = None,
) -> tuple[Reals, RunStatus]:
    """Each user's probability of a 1, and how the run ended.

    The rate is estimated along the way, unless it is known. `priors` are log-odds for each user,
    added to the rate's.
    """
    factors, schedule = Factors.of(design, evidence), Schedule(design.users)
    rate = known_rate or base_rate(evidence.mean.sum(), len(design.members))
    totals = np.zeros(design.users) if priors is None else priors.copy()
    messages = np.zeros(len(design.members), np.float32)
    probabilities = np.full(design.users, np.inf)  # the first iteration must not look converged
    for iteration in range(1, max_iterations + 1):
        factors.renew(rate, totals, messages, schedule.step_size(iteration))
        probabilities, before = expit(logit(rate) + totals), probabilities
        if not known_rate and schedule.updates_rate(iteration):
            rate = next_rate(probabilities, priors, rate)
        change = np.abs(probabilities - before).sum()
        if schedule.has_converged(iteration, change, expected_errors(probabilities), rate):
            return probabilities, RunStatus(rate, iteration, converged=True)
    return probabilities, RunStatus(rate, max_iterations, converged=False)


@compiled
def _renew(
    starts: Any,
    members: Any,
    offsets: Any,
    likelihoods: Any,
    count_means: Any,
    count_variances: Any,
    laplace_scale: float,
    prior_log_odds: float,
    totals: Any,
    messages: Any,
    step_size: float,
    odds_buffer: Any,
    cells_buffer: Any,
) -> None:
    """The body of `Factors.renew`. The two buffers are scratch space that all articles reuse."""
    for article in range(len(starts) - 1):
        first, size = starts[article], starts[article + 1] - starts[article]
        mean, variance = count_means[article], count_variances[article]

        # Each user's odds without this article's own message. A factor overwrites them with its
        # new messages, which are log-odds.
        odds = odds_buffer[:size]
        for at in range(size):
            log_odds = prior_log_odds + totals[members[first + at]] - messages[first + at]
            odds[at] = exp(min(max(log_odds, -MAX_LOG_ODDS), MAX_LOG_ODDS))

        likelihood = likelihoods[offsets[article] : offsets[article + 1]]
        if not len(likelihood) or len(likelihood) * abs(prior_log_odds) > MAX_EXACT_LOG_RANGE:
            if laplace_scale and variance > LEAST_LAPLACE_SHARE * _variance_of_sum(odds):
                _laplace_factor(odds, mean, laplace_scale)
            else:
                _gaussian_factor(odds, mean, variance)
        else:
            _exact_factor(odds, likelihood, cells_buffer)

        for at in range(size):
            old, new = messages[first + at], min(max(odds[at], -MAX_LOG_ODDS), MAX_LOG_ODDS)
            messages[first + at] = old + step_size * (new - old)
            totals[members[first + at]] += np.float64(messages[first + at]) - old


@compiled
def _exact_factor(odds: Any, likelihood: Any, cells: Any) -> None:
    """Replace the users' odds by exact messages, in a backward and a forward pass over the users.

    `cells` is a flat table with a column for each count. Only ratios within a row matter, so a row
    is rescaled when it nears overflow or underflow.
    """
    size, width = len(odds), len(likelihood)

    # Backward: row j gets the likelihood of the published number, for each count of ones among the
    # users before j, summed over the bits of user j and all later ones.
    for count in range(width):
        cells[size * width + count] = likelihood[count]
    for user in range(size - 1, 0, -1):
        row, next_row = user * width, (user + 1) * width
        total = cells[row + width - 1] = cells[next_row + width - 1]
        for count in range(width - 1):
            cells[row + count] = cells[next_row + count] + odds[user] * cells[next_row + count + 1]
            total += cells[row + count]
        if not 1e-30 < total < 1e30:
            cells[row : row + width] /= max(total, 1e-300)

    # Forward: row 0 holds the weight of each count of ones among the users so far.
    cells[:width] = 0
    cells[0] = 1
    for user in range(size):
        next_row, user_odds = (user + 1) * width, odds[user]
        if_zero, if_one, total = 0.0, 0.0, cells[0]
        for count in range(width - 1, 0, -1):
            if_zero += cells[count] * cells[next_row + count]
            if_one += cells[count - 1] * cells[next_row + count]
            cells[count] += user_odds * cells[count - 1]
            total += cells[count]
        if_zero += cells[0] * cells[next_row]
        odds[user] = log((if_one + 1e-300) / (if_zero + 1e-300))
        if total > 1e30:
            cells[:width] /= total


@compiled
def _variance_of_sum(odds: Any) -> float:
    """The variance of the number of ones among independent users with these odds."""
    variance = 0.0
    for user_odds in odds:
        variance += user_odds / (1 + user_odds) ** 2
    return variance


@compiled
def _laplace_factor(odds: Any, count: float, scale: float) -> None:
    """Replace odds by messages, taking the users' sum as normal and the noise as Laplace's.

    Under such noise one count cannot move a user's log-odds by more than 1 / scale.
    """
    expected = 0.0
    for user_odds in odds:
        expected += user_odds / (1 + user_odds)
    variance = max(_variance_of_sum(odds), 0.25)
    slope, curvature = slope_and_curvature(count - expected, variance, scale)
    for user in range(len(odds)):
        probability = odds[user] / (1 + odds[user])
        odds[user] = min(max(slope + curvature * (probability - 0.5), -1 / scale), 1 / scale)


@compiled
def _gaussian_factor(odds: Any, count: float, noise: float) -> None:
    """Replace odds by messages, taking the other users' sum and the noise as normal.

    A normal curve is a good fit only near its centre. So one `tilt` is first added to all log-odds,
    such that the users are expected to give the published count. That is the saddle point, and
    Newton's method finds it.
    """
    tilt, variance = 0.0, 0.0
    for _ in range(40):
        factor, excess, variance = exp(tilt), noise * tilt - count, noise
        for user_odds in odds:
            probability = user_odds * factor / (1 + user_odds * factor)
            excess += probability
            variance += probability * (1 - probability)
        if abs(excess) < 1e-3:
            break
        tilt -= min(max(excess / max(variance, 1e-9), -1.0), 1.0)
    factor = exp(tilt)
    for user in range(len(odds)):
        probability = odds[user] * factor / (1 + odds[user] * factor)
        others_variance = max(variance - probability * (1 - probability), 0.25)
        odds[user] = tilt + (probability - 0.5) / others_variance


@compiled
def _log_normal_tail(x: float) -> float:
    """log Φ(x) + x² / 2, which stays moderate even where the normal distribution Φ underflows.

    Compiled loops call it, so it cannot be SciPy's.
    """
    if x > -25:
        return log(erfc(-x / sqrt(2)) / 2) + x * x / 2
    return log((1 - 1 / x**2 + 3 / x**4 - 15 / x**6) / -x / sqrt(2 * pi))


@compiled
def slope_and_curvature(gap: float, variance: float, scale: float) -> tuple[float, float]:
    """How the log-likelihood of a count with Laplace noise changes with a normal belief's mean.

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
