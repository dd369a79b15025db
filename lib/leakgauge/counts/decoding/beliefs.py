"""Sum-product belief propagation between articles and users, in log-odds."""

from __future__ import annotations

from dataclasses import dataclass
from math import exp, log, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from leakgauge.compiling import compiled
from leakgauge.counts.decoding.audiences import Spread
from leakgauge.counts.decoding.laplace import slope_and_bend
from leakgauge.counts.defenses.defense import base_rate, common_rate
from leakgauge.counts.defenses.mechanisms import CountEvidence, Reals
from leakgauge.counts.designs.design import Design

CERTAIN = 25.0  # the largest log-odds in a message
# An exact factor costs its article's size times the counts that it could have.
MAX_EXACT_COUNTS = 256
MAX_EXACT_CELLS = 1 << 22
TOLERANCE = 1e-3
UNDAMPED_SWEEPS = 100
RATE_SWEEPS = 30  # after which the rate stays; under heavy noise it would drift for ever
MAX_EXACT_RANGE = 600  # of the logarithms of the weights of counts, past which they underflow
LAPLACE_SHOWS = 0.5  # of a sum's own variance; less noise than this looks normal beside it


@dataclass(frozen=True, eq=False)
class Factors:
    """Each article's likelihood of the counts 0, 1, ...; a large article has none."""

    design: Design
    evidence: CountEvidence
    offsets: NDArray[np.int64]
    table: Reals
    pulls: Reals  # see `Spread.pulls`

    @classmethod
    def of(cls, design: Design, evidence: CountEvidence, spread: Spread | None = None) -> Factors:
        reach = np.ceil(np.maximum(evidence.mean, 0) + 8 * np.sqrt(evidence.variance)) + 1
        widths = np.clip(reach, evidence.low, evidence.high).astype(np.int64) + 1
        widths[(widths > MAX_EXACT_COUNTS) | (widths * design.sizes > MAX_EXACT_CELLS)] = 0
        offsets = np.concatenate([[0], np.cumsum(widths)])
        articles = np.repeat(np.arange(design.articles), widths)
        counts = np.arange(offsets[-1]) - offsets[articles]
        possible = counts >= evidence.low[articles]
        logs = np.full(len(counts), -np.inf)
        logs[possible] = evidence.log_likelihood(articles[possible], counts[possible])
        if len(logs):
            logs -= np.repeat(
                np.maximum.reduceat(logs, offsets[:-1][widths > 0]), widths[widths > 0]
            )
        pulls = spread.pulls(evidence, design.sizes) if spread else np.zeros(design.articles)
        return cls(design, evidence, offsets, np.exp(logs), pulls)

    def sweep(
        self, rate: float, totals: Reals, messages: NDArray[np.float32], weight: float
    ) -> None:
        """Renew each article's messages in turn, and with them each user's total, in place."""
        design, evidence = self.design, self.evidence
        cells = int(((design.sizes + 1) * np.diff(self.offsets)).max())
        _sweep(
            design.starts,
            design.members,
            self.offsets,
            self.table,
            evidence.mean,
            evidence.variance,
            float(evidence.laplace_scale),
            self.pulls,
            float(logit(rate)),
            totals,
            messages,
            weight,
            np.empty(design.sizes.max()),
            np.empty(cells),
        )


def has_settled(change: float, errors: float, rare_users: float) -> bool:
    """Whether the probabilities' total change is small beside the errors that they predict."""
    return change <= TOLERANCE * (errors + 0.01 * rare_users)


def is_nearly_solved(errors: float, rare_users: float) -> bool:
    """Whether a decoder expects so few errors that no better prior could help it."""
    return bool(errors <= 0.02 * rare_users)


def propagate_beliefs(
    design: Design,
    evidence: CountEvidence,
    max_sweeps: int,
    spread: Spread | None = None,
    priors: Reals | None = None,
) -> tuple[Reals, float, int, bool]:
    """Each user's probability, the base rate, the sweeps taken, and whether they settled.

    The rate follows the mean probability, as in expectation maximisation. `priors` are each user's
    log-odds beside it.
    """
    factors = Factors.of(design, evidence, spread)
    rate = base_rate(evidence.mean.sum(), len(design.members))
    totals = np.zeros(design.users) if priors is None else priors.copy()
    messages = np.zeros(len(design.members), np.float32)
    chances = np.full(design.users, np.inf)
    for sweep in range(1, max_sweeps + 1):
        weight = 1.0 if sweep <= UNDAMPED_SWEEPS else 0.5
        factors.sweep(rate, totals, messages, weight)
        chances, before = expit(logit(rate) + totals), chances
        rate = common_rate(chances, priors, rate) if sweep <= RATE_SWEEPS else rate
        change, errors = np.abs(chances - before).sum(), np.minimum(chances, 1 - chances).sum()
        if has_settled(change / weight, errors, design.users * min(rate, 1 - rate)):
            return chances, rate, sweep, True
    return chances, rate, max_sweeps, False


@compiled
def _sweep(
    starts: Any,
    members: Any,
    offsets: Any,
    table: Any,
    mean: Any,
    variance: Any,
    laplace_scale: float,
    pulls: Any,
    prior: float,
    totals: Any,
    messages: Any,
    weight: float,
    room: Any,
    cells: Any,
) -> None:
    for article in range(len(starts) - 1):
        first, size = starts[article], starts[article + 1] - starts[article]
        odds = room[:size]  # what the users say, and then what they are told
        for at in range(size):
            others = prior + totals[members[first + at]] - messages[first + at]
            odds[at] = exp(min(max(others, -CERTAIN), CERTAIN))
        pull = pulls[article] * _openness(odds, exp(prior)) if pulls[article] else 0.0
        likelihood = table[offsets[article] : offsets[article + 1]]
        if not len(likelihood) or len(likelihood) * abs(prior) > MAX_EXACT_RANGE:
            noise, scale = variance[article] / (1 + pull), laplace_scale / sqrt(1 + pull)
            if scale and noise > LAPLACE_SHOWS * _spread(odds):
                _laplace_factor(odds, mean[article], scale)
            else:
                _gaussian_factor(odds, mean[article], noise)
        else:
            if pull:
                likelihood = _pulled(likelihood, mean[article], pull / variance[article])
            _exact_factor(odds, likelihood, cells)
        for at in range(size):
            old = messages[first + at]
            messages[first + at] = old + weight * (min(max(odds[at], -CERTAIN), CERTAIN) - old)
            totals[members[first + at]] += np.float64(messages[first + at]) - old


@compiled
def _openness(odds: Any, prior_odds: float) -> float:
    """How much of their doubt an article's users have left. Known users need no audience's rate."""
    return min(1.0, _spread(odds) / len(odds) * (1 + prior_odds) ** 2 / prior_odds)


@compiled
def _pulled(likelihood: Any, centre: float, precision: float) -> Any:
    """The likelihood times a normal curve."""
    pulled, nearest = np.empty(len(likelihood)), min(max(centre, 0.0), len(likelihood) - 1.0)
    for count in range(len(likelihood)):
        distance = (count - centre) ** 2 - (round(nearest) - centre) ** 2
        pulled[count] = likelihood[count] * exp(-precision * distance / 2)
    return pulled


@compiled
def _exact_factor(odds: Any, likelihood: Any, cells: Any) -> None:
    """Replace odds by messages, by a backward and a forward convolution over the users.

    Row j of `cells` is the likelihood of each count among the users before j.
    """
    size, width = len(odds), len(likelihood)
    for count in range(width):
        cells[size * width + count] = likelihood[count]
    for user in range(size - 1, 0, -1):
        row, later = user * width, (user + 1) * width
        total = cells[row + width - 1] = cells[later + width - 1]
        for count in range(width - 1):
            cells[row + count] = cells[later + count] + odds[user] * cells[later + count + 1]
            total += cells[row + count]
        if not 1e-30 < total < 1e30:
            cells[row : row + width] /= max(total, 1e-300)
    cells[:width] = 0  # now the weight of each count among the users so far
    cells[0] = 1
    for user in range(size):
        later, own = (user + 1) * width, odds[user]
        if_zero, if_one, total = 0.0, 0.0, cells[0]
        for count in range(width - 1, 0, -1):
            if_zero += cells[count] * cells[later + count]
            if_one += cells[count - 1] * cells[later + count]
            cells[count] += own * cells[count - 1]
            total += cells[count]
        if_zero += cells[0] * cells[later]
        odds[user] = log((if_one + 1e-300) / (if_zero + 1e-300))
        if total > 1e30:
            cells[:width] /= total


@compiled
def _spread(odds: Any) -> float:
    """The variance of the users' sum."""
    variance = 0.0
    for own in odds:
        variance += own / (1 + own) ** 2
    return variance


@compiled
def _laplace_factor(odds: Any, count: float, scale: float) -> None:
    """Replace odds by messages, taking the users' sum as normal and the noise as Laplace's."""
    expected = 0.0
    for own in odds:
        expected += own / (1 + own)
    slope, bend = slope_and_bend(count - expected, max(_spread(odds), 0.25), scale)
    for user in range(len(odds)):
        chance = odds[user] / (1 + odds[user])
        odds[user] = min(max(slope + bend * (chance - 0.5), -1 / scale), 1 / scale)


@compiled
def _gaussian_factor(odds: Any, count: float, noise: float) -> None:
    """Replace odds by messages, taking the other users' sum as normal.

    All odds are first tilted until they expect the published count, since a normal curve is good
    only near its centre.
    """
    tilt, spread = 0.0, 0.0
    for _ in range(40):
        factor, excess, spread = exp(tilt), noise * tilt - count, noise
        for own in odds:
            chance = own * factor / (1 + own * factor)
            excess += chance
            spread += chance * (1 - chance)
        if abs(excess) < 1e-3:
            break
        tilt -= min(max(excess / max(spread, 1e-9), -1.0), 1.0)
    factor = exp(tilt)
    for user in range(len(odds)):
        chance = odds[user] * factor / (1 + odds[user] * factor)
        odds[user] = tilt + (chance - 0.5) / max(spread - chance * (1 - chance), 0.25)
