"""Audiences that differ in their rates, and how to learn that from the counts.

A decoder that takes all users to be alike reads an extreme count as noise. In the model here, some
share of the audiences have a rate of their own. That share and the variance of those rates are
chosen by likelihood, from a small grid. All sums here can be added up over blocks of articles.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from leakgauge.arrays import Integers, Reals
from leakgauge.counts.decoding.problem import Design
from leakgauge.counts.mechanisms import CountEvidence

GRID_SHARES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.001)  # of the audiences that have a rate of their own
GRID_VARIANCES = 12  # how many variances are tried with each share
LEAST_LOG_LIKELIHOOD_GAIN = 3.0  # audiences that are really alike seldom gain this much by chance
# For the attack `audience`: how far audiences' rates may lie from the common rate, and how far one
# user's probability may lie from an audience's rate. The second keeps one exact count from
# outweighing all of the user's other audiences.
AUDIENCE_RATE_VARIANCE = 0.25
USER_RATE_VARIANCE = 0.01


@dataclass(frozen=True)
class RateSpread:
    """A `share` of the audiences have rates that differ from `rate`, with this variance."""

    rate: float
    share: float
    variance: float

    @classmethod
    def likeliest(cls, gains: Reals, rate: float) -> RateSpread | None:
        """The best spread by the `log_likelihood_gains`, or None if the audiences look alike."""
        if gains.max() < LEAST_LOG_LIKELIHOOD_GAIN:
            return None
        row, column = divmod(int(gains.argmax()), len(GRID_SHARES))
        return cls(rate, GRID_SHARES[column], float(_grid_variances(rate)[row]))

    def extra_weights(self, evidence: CountEvidence, sizes: Integers) -> Reals:
        """For each article, the weight w such that its count should be believed 1 + w times.

        This is how a decoder with one rate for all users takes the spread into account: a wider
        prior on a count moves its posterior mean just as less noise in the count would.
        """
        log_ratios = _log_likelihood_ratios(evidence, sizes, self.rate, self.variance)
        differs = expit(log_ratios + np.log(self.share) - np.log1p(1e-12 - self.share))
        # The prior variance of a count, if its audience has the common rate and if it has its own.
        narrow = np.maximum(sizes, 1) * self.rate * (1 - self.rate)
        wide, noise = narrow + self.variance * sizes * (sizes - 1.0), evidence.variance
        if_wide, if_narrow = differs / (wide + noise), (1 - differs) / (narrow + noise)
        prior_variance = (if_wide * wide + if_narrow * narrow) / (if_wide + if_narrow)
        return np.where(noise > 0, prior_variance / narrow - 1, 0.0)


def log_likelihood_gains(evidence: CountEvidence, sizes: Integers, rate: float) -> Reals:
    """By how much each spread of the grid explains the counts better than one common rate.

    All gains are 0 for exact counts, which are fully believed under any prior.
    """
    gains = np.zeros((GRID_VARIANCES, len(GRID_SHARES)))
    if evidence.variance.any():
        for row, variance in enumerate(_grid_variances(rate)):
            log_ratios = _log_likelihood_ratios(evidence, sizes, rate, variance)
            ratios = np.exp(log_ratios.clip(-500, 50))
            gains[row] = [np.log(1 - share + share * ratios).sum() for share in GRID_SHARES]
            gains[row] += np.maximum(log_ratios - 50, 0).sum()  # what was clipped against overflow
    return gains.reshape(-1)


def _grid_variances(rate: float) -> Reals:
    """From the smallest variance that matters to more than a rate can have."""
    return np.geomspace(0.003 * rate * (1 - rate), 0.5, GRID_VARIANCES)


def _log_likelihood_ratios(
    evidence: CountEvidence, sizes: Integers, rate: float, variance: float
) -> Reals:
    """For each count: its likelihood if the audience has a rate of its own, against if it has not.

    Both are normal curves. Counts of a rare bit are skewed, so one bit's variance is taken at the
    common rate or halfway from there to the audience's observed rate, whichever gives more.
    """
    halfway = (rate + np.clip(evidence.mean / np.maximum(sizes, 1), 0, 1)) / 2
    bit_variance = np.maximum(rate * (1 - rate), halfway * (1 - halfway))
    narrow = sizes * bit_variance + evidence.variance + 1e-12
    wide = narrow + variance * sizes * (sizes - 1.0)
    squared_excess = (evidence.mean - sizes * rate) ** 2
    return np.asarray((squared_excess / narrow - squared_excess / wide - np.log(wide / narrow)) / 2)


def audience_rate_sums(design: Design, evidence: CountEvidence) -> Reals:
    """Two rows with an entry for each user: the weighted sum of count / size over their audiences,
    and the sum of the weights. An audience weighs more, the more precise its rate is."""
    sizes = np.maximum(design.sizes, 1.0)
    weights = 1 / (evidence.variance / sizes**2 + USER_RATE_VARIANCE)
    return np.stack(
        [
            np.bincount(design.members, np.repeat(per_article, design.sizes), design.users)
            for per_article in (weights * evidence.mean / sizes, weights)
        ]
    )


def mean_audience_rates(sums: Reals, rate: float) -> Reals:
    """The attack `audience`: a user's probability is the mean rate of their audiences.

    `sums` come from `audience_rate_sums`. The common rate counts as one more, imprecise, audience.
    """
    weighted_rates = sums[0] + rate / AUDIENCE_RATE_VARIANCE
    return np.asarray((weighted_rates / (sums[1] + 1 / AUDIENCE_RATE_VARIANCE)).clip(0, 1))
