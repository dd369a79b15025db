"""Learning from the counts how the audiences' rates are distributed, and from that users' priors.

A decoder that takes all users to be alike reads an extreme count as noise. In the model here, each
audience draws its rate from a grid, and the grid's weights are fitted by maximum likelihood (Kiefer
and Wolfowitz, 1956). Each count has its defense's own likelihood, so that heavy tails or rounding
do not pass for audiences that differ.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln, logit, softmax

from leakgauge.arrays import Integers, Reals
from leakgauge.counts.decoding.problem import Design
from leakgauge.counts.mechanisms import CountEvidence

GRID_RATES = 24  # from 0 to 1, and closer together towards both ends
NEARBY_LOG_ODDS = (-0.15, -0.05, -0.015, 0, 0.015, 0.05, 0.15)  # of more, around the decoder's rate
MAX_FITTED_ARTICLES = 20_000  # from a larger log, an even sample is fitted
FITTING_STEPS = 300
LEAST_LOG_LIKELIHOOD_GAIN = 4.0  # audiences that are really alike seldom gain this much by chance
LEAST_RATE_CORRECTION = 0.1  # in log-odds; a smaller one is not worth decoding again


@dataclass(frozen=True, eq=False)
class AudienceRates:
    """What the counts say of the rates, beyond the one rate that the decoder estimated."""

    mean: float
    grid: Reals
    weights: Reals | None  # of the grid's rates, or None if all audiences have the mean

    @classmethod
    def fit(cls, likelihoods: Reals, rate: float, articles: int) -> AudienceRates | None:
        """From the `sampled_likelihoods` of a log with so many articles, and the decoder's rate.

        Returns None if that rate explains the counts well enough.
        """
        grid, if_common = _grid(rate), np.log(likelihoods).sum(axis=0)
        weights = (1 / len(grid) + (np.arange(len(grid)) == if_common.argmax())) / 2
        for _ in range(FITTING_STEPS):  # expectation maximisation
            weights *= (1 / (likelihoods @ weights)) @ likelihoods / len(likelihoods)
            weights += 0.01 / len(grid) / articles  # no rate is ruled out, even by a sample
        if np.log(likelihoods @ weights).sum() - if_common.max() > LEAST_LOG_LIKELIHOOD_GAIN:
            return cls(float(weights @ grid / weights.sum()), grid, weights)
        # Heavy noise leaves the common rate in doubt, and its likeliest value may even be 0. Its
        # posterior mean is the calibrated guess. The prior leans towards ones being the minority.
        mean = float(softmax(if_common + np.log(np.gradient(grid) * (1 - grid))) @ grid)
        is_better = len(likelihoods) == articles
        is_different = abs(logit(mean) - logit(rate)) > LEAST_RATE_CORRECTION
        return cls(mean, grid, None) if is_better and is_different else None

    @property
    def differ(self) -> bool:
        return self.weights is not None

    def excess_sums(self, design: Design, evidence: CountEvidence) -> Reals:
        """Two rows with an entry for each user, which can be added up over blocks of articles.

        An audience's excess is its expected rate, given its count, minus the mean. The rows hold
        the sums of excess * |excess| and of |excess| over the user's audiences.
        """
        if self.weights is None:
            return np.zeros((2, design.users))
        total, weighted, largest = np.zeros((3, design.articles))
        largest -= np.inf
        logs = _log_likelihoods(evidence, design.sizes, np.arange(design.articles), self.grid)
        for rate, weight, log in zip(self.grid, self.weights, logs, strict=True):
            largest, before = np.maximum(largest, log), largest
            term, shrink = weight * np.exp(log - largest), np.exp(before - largest)
            total, weighted = total * shrink + term, weighted * shrink + term * rate
        excess = weighted / total - self.mean
        return np.stack([design.user_sums(excess * abs(excess)), design.user_sums(abs(excess))])

    def priors(self, excess_sums: Reals) -> Reals:
        """The log-odds that each user adds to those of the mean rate.

        A user's rate is an average of their audiences' rates, since a sum would count one trait
        many times. Each weighs by its excess, so that ordinary audiences do not dilute the others.
        """
        excess = excess_sums[0] / np.maximum(excess_sums[1], 1e-12)
        return np.asarray(logit(self.mean + excess) - logit(self.mean))


def sampled_likelihoods(
    evidence: CountEvidence, sizes: Integers, rate: float, articles: int
) -> Reals:
    """A row for each sampled count of a block, with its relative likelihood under each grid rate.

    `articles` is the number in the whole log.
    """
    sample = np.arange(0, len(sizes), -(-articles // MAX_FITTED_ARTICLES))
    logs = np.column_stack(list(_log_likelihoods(evidence, sizes, sample, _grid(rate))))
    return np.asarray(np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -200)))


def _grid(rate: float) -> Reals:
    everywhere = np.sin(np.linspace(0.01, np.pi / 2 - 0.01, GRID_RATES)) ** 2
    return np.union1d(everywhere, expit(logit(rate) + np.array(NEARBY_LOG_ODDS)))


def _log_likelihoods(
    evidence: CountEvidence, sizes: Integers, articles: Integers, rates: Reals
) -> Iterator[Reals]:
    """For each rate: these articles' log-likelihoods, summed over their binomial true counts."""
    widths = (evidence.high - evidence.low + 1)[articles]
    starts, article = np.cumsum(widths) - widths, np.repeat(articles, widths)
    ones = evidence.low[article] + np.arange(len(article)) - np.repeat(starts, widths)
    fixed = evidence.log_likelihood(article, ones)
    fixed = fixed - gammaln(ones + 1) - gammaln(sizes[article] - ones + 1)
    for rate in rates:
        logs = fixed + ones * logit(rate)
        largest = np.maximum.reduceat(logs, starts)
        sums = np.add.reduceat(np.exp(np.maximum(logs - np.repeat(largest, widths), -50)), starts)
        yield largest + np.log(sums) + sizes[articles] * np.log1p(-rate)
