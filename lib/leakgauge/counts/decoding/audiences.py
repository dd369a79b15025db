"""What the counts say of how audiences differ in their rates.

A decoder that takes all users to be alike reads an extreme count as noise. Here some share of the
articles have a rate of their own, and both that share and the rates' variance are chosen by
likelihood. The sums involved can be added over blocks of articles.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy.special import expit

from leakgauge.counts.defenses.mechanisms import CountEvidence, Integers, Reals
from leakgauge.counts.designs.design import Design

SHARES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.001)
VARIANCES = 12  # that are tried, from the least that matters to more than a rate can have
LEAST_GAIN = 3.0  # in log-likelihood, which audiences that are alike seldom reach
WIDEST_RATES = 0.25  # the variance of rates that the simple rule allows for
OWN_VARIANCE = 0.01  # of one user's chance about an audience's rate, so that none rules alone


@dataclass(frozen=True)
class Spread:
    """A `share` of the audiences have rates that differ from `rate` with this variance."""

    rate: float
    share: float
    variance: float

    @classmethod
    def likeliest(cls, gains: Reals, rate: float) -> Spread | None:
        """From the summed `spread_gains`; None if the audiences look alike."""
        variance, share = divmod(int(gains.argmax()), len(SHARES))
        if gains.max() < LEAST_GAIN:
            return None
        return cls(rate, SHARES[share], float(_variances(rate)[variance]))

    def pulls(self, evidence: CountEvidence, sizes: Integers) -> Reals:
        """For each article, how many more times its count is to be believed.

        A wider prior on a count has the same effect on its mean as less noise in it.
        """
        odds = _log_odds(evidence, sizes, self.rate, self.variance)
        differs = expit(odds + np.log(self.share) - np.log1p(1e-12 - self.share))
        alike = np.maximum(sizes, 1) * self.rate * (1 - self.rate)
        wide, noise = alike + self.variance * sizes * (sizes - 1.0), evidence.variance
        if_wide, if_alike = differs / (wide + noise), (1 - differs) / (alike + noise)
        prior = (if_wide * wide + if_alike * alike) / (if_wide + if_alike)
        return np.where(noise > 0, prior / alike - 1, 0.0)


def spread_gains(evidence: CountEvidence, sizes: Integers, rate: float) -> Reals:
    """The log-likelihood of each spread, less that of none. Exact counts need no prior."""
    gains = np.zeros((VARIANCES, len(SHARES)))
    if evidence.variance.any():
        for at, variance in enumerate(_variances(rate)):
            odds = _log_odds(evidence, sizes, rate, variance)
            ratios = np.exp(odds.clip(-500, 50))
            gains[at] = [np.log(1 - share + share * ratios).sum() for share in SHARES]
            gains[at] += np.maximum(odds - 50, 0).sum()
    return gains.reshape(-1)


def _variances(rate: float) -> Reals:
    return np.geomspace(0.003 * rate * (1 - rate), 0.5, VARIANCES)


def _log_odds(evidence: CountEvidence, sizes: Integers, rate: float, variance: float) -> Reals:
    """Of each count, if its audience has a rate of its own and if not.

    Counts of a rare bit are skewed, so the binomial variance is that at the rate or halfway to the
    audience's own, whichever is larger.
    """
    halfway = (rate + np.clip(evidence.mean / np.maximum(sizes, 1), 0, 1)) / 2
    of_bit = np.maximum(rate * (1 - rate), halfway * (1 - halfway))
    alike = sizes * of_bit + evidence.variance + 1e-12
    wide = alike + variance * sizes * (sizes - 1.0)
    excess = (evidence.mean - sizes * rate) ** 2
    return np.asarray((excess / alike - excess / wide - np.log(wide / alike)) / 2)


def rate_sums(design: Design, evidence: CountEvidence) -> Reals:
    """For each user, the weighted sum of their audiences' count / size, and that of the weights."""
    sizes = np.maximum(design.sizes, 1.0)
    weights = 1 / (evidence.variance / sizes**2 + OWN_VARIANCE)
    return np.stack(
        [
            np.bincount(design.members, np.repeat(own, design.sizes), design.users)
            for own in (weights * evidence.mean / sizes, weights)
        ]
    )


def audience_rule(sums: Reals, rate: float) -> Reals:
    """The simplest attack: a user's chance is the mean rate of their audiences."""
    return np.asarray(((sums[0] + rate / WIDEST_RATES) / (sums[1] + 1 / WIDEST_RATES)).clip(0, 1))


def luck_of_one_draw(articles: int, pushes: int, ones: int, squares: float, ratios: float) -> float:
    """About how far a risk moves from one draw of a defense's noise to the next, as whole audiences
    are guessed right or wrong together. It is 0 if the true counts look alike.

    `squares` is the sum of their squared excesses over the common rate, and `ratios` that of each
    such square over its audience's size.
    """
    variance = ones / pushes * (1 - ones / pushes)
    if not variance or ratios <= variance * (articles + 4 * sqrt(2 * articles)):
        return 0.0
    return sqrt(max(0.0, squares - pushes * variance)) / (2 * pushes * variance)
