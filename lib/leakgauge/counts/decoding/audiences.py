"""Attacks that give each user the rate of the audiences around them.

`audience` averages count / size over a user's own audiences. The `overlap` attacks go on to average
back and forth between users and articles. Audiences that share users then pool their counts, and
the noise cancels while a rate that they have in common stays. All sums here can be added up over
blocks of articles.
"""

from __future__ import annotations

import numpy as np
from scipy.special import expit, logit

from leakgauge.arrays import Reals
from leakgauge.counts.decoding.problem import Design
from leakgauge.counts.mechanisms import CountEvidence

# How far audiences' rates may lie from the common rate, and how far one user's probability may lie
# from an audience's rate. The second keeps one exact count from outweighing all of the user's other
# audiences.
AUDIENCE_RATE_VARIANCE = 0.25
USER_RATE_VARIANCE = 0.01
# The attacks, by their rounds of averaging. More cancel more noise, but blur the groups.
OVERLAP_ROUNDS = {4: "overlap", 16: "overlap-wide"}


def audience_sums(design: Design, evidence: CountEvidence, rate: float) -> Reals:
    """Three rows with an entry for each user: the weighted sum of count / size - rate over their
    audiences, the sum of the weights, and the number of those audiences.

    An audience weighs more, the more precise its rate is.
    """
    sizes = np.maximum(design.sizes, 1.0)
    weights = 1 / (evidence.variance / sizes**2 + USER_RATE_VARIANCE)
    per_article = weights * (evidence.mean / sizes - rate), weights, np.ones(design.articles)
    return np.stack([design.user_sums(each) for each in per_article])


def mean_audience_rates(sums: Reals, rate: float) -> Reals:
    """The attack `audience`: a user's probability is the mean rate of their audiences.

    `sums` come from `audience_sums`. The common rate counts as one more, imprecise, audience.
    """
    return np.asarray((rate + sums[0] / (sums[1] + 1 / AUDIENCE_RATE_VARIANCE)).clip(0, 1))


def sum_audience_means(design: Design, scores: Reals) -> Reals:
    """For each user, the sum over their audiences of the audience's mean score."""
    return design.user_sums(design.matrix @ scores / np.maximum(design.sizes, 1))


def score_moments(scores: Reals) -> Reals:
    return np.array([len(scores), scores.sum(), scores @ scores])


def overlap_probabilities(scores: Reals, moments: Reals, rate: float) -> Reals:
    """Standardise scores into log-odds around the rate, by the `score_moments` of all users.

    They rank the users, and are not calibrated.
    """
    mean, square = moments[1:] / moments[0]
    deviation = np.sqrt(max(square - mean**2, 0) + 1e-9 * square + 1e-30)
    return np.asarray(expit(logit(np.clip(rate, 0.01, 0.99)) + (scores - mean) / deviation))
