"""Learning how a rate goes with the public columns, from noisy linear evidence on the rows.

A pattern is a sum of a few effects. Each effect gives the cells of one grouping rates that differ
with some variance. It is a ridge fit, averaged over all groupings and variances by how well each
explains the evidence, as in the "sum of single effects" of Wang and others (2020).
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from leakgauge.counts.defenses.defense import base_rate
from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.groupings import Groupings

MOST_EFFECTS = 8
PASSES = 2
VARIANCES = 7  # that are tried for an effect
NOTABLE = 0.01  # of a bit's variance, which a pattern must explain to serve as a prior
LEAST_RATE = 0.1  # of the common one: how sure a learned prior may be
LOGISTIC_ROUNDS = 5
# A true pattern is guessed right or wrong for many people at once, so one trial says little. An
# attack by pattern is then scored on the mean of so many draws of the defense's noise.
PATTERN_DRAWS = 16


@dataclass(frozen=True, eq=False)
class Pattern:
    lifts: Reals  # each row's rate less the common one, if there is a pattern at all
    chance: float  # that there is

    @property
    def likely_lifts(self) -> Reals:
        return self.lifts * self.chance


def rate_variances(rate: float) -> Reals:
    """From rates that differ by a fifth of the rarer value's share, to all or nothing."""
    return np.geomspace((0.2 * min(rate, 1 - rate)) ** 2, 0.5, VARIANCES)


def is_notable(lifts: Reals, rate: float) -> bool:
    return bool(lifts.var() > NOTABLE * rate * (1 - rate))


def kept_in_range(rates: Reals, rate: float) -> Reals:
    return np.asarray(rates.clip(LEAST_RATE * rate, 1 - LEAST_RATE * (1 - rate)))


class Learner:
    """For evidence with the log-likelihood h·f - f·Mf/2 on the rows' rates f.

    `information` is M, or its diagonal where the rows are seen apart. The common rate is left free.
    """

    def __init__(self, groupings: Groupings, information: Reals, variances: Reals) -> None:
        self._information, self._starts = information, groupings.starts
        self._totals = information if information.ndim == 1 else information.sum(axis=1)
        self._total = max(float(self._totals.sum()), 1e-300)
        self._basis: Any = groupings.cells
        if information.ndim == 1:
            precisions = information @ self._basis
        else:
            self._basis, precisions = self._turned(groupings)
        self._widths = np.diff(self._starts, append=len(precisions))
        self._shrunk = variances / (1 + precisions[:, None] * variances)
        costs = np.add.reduceat(np.log1p(precisions[:, None] * variances), self._starts) / 2
        self._log_priors = np.log(groupings.chances[:, None] / len(variances)) - costs

    def _turned(self, groupings: Groupings) -> tuple[Reals, Reals]:
        """Each grouping's cells, turned so that the evidence on them is independent."""
        basis = groupings.cells.toarray()
        weighted = self._centred((groupings.cells.T @ self._information).T)
        precisions = np.einsum("ij,ij->j", basis, weighted)
        for first, end in pairwise([*self._starts, basis.shape[1]]):
            if end > first + 1:
                own = slice(first, end)
                precisions[own], axes = np.linalg.eigh(basis[:, own].T @ weighted[:, own])
                basis[:, own] = basis[:, own] @ axes
        return basis, np.maximum(precisions, 0)

    def _centred(self, scores: Reals) -> Reals:
        """Less what a change in the common rate would explain."""
        return np.asarray(
            scores - np.multiply.outer(self._totals, scores.sum(axis=0)) / self._total
        )

    def _weighted(self, rates: Reals) -> Reals:
        information = self._information
        return information * rates if information.ndim == 1 else information @ rates

    def _effect(self, scores: Reals) -> Pattern:
        seen = self._centred(scores) @ self._basis
        gains = np.add.reduceat(self._shrunk * seen[:, None] ** 2 / 2, self._starts)
        logs = gains + self._log_priors
        weights = np.exp(logs - logs.max())
        evidence = logs.max() + np.log(weights.sum())
        weights = np.repeat(weights / weights.sum(), self._widths, axis=0)
        lifts = self._basis @ (seen * (weights * self._shrunk).sum(axis=1))
        return Pattern(lifts, float(expit(evidence)))

    def fit(self, scores: Reals) -> Pattern:
        """From h. Effects are added while another is likelier than not, and then fitted again."""
        first = self._effect(scores)
        effects = [first.lifts]
        while first.chance > 0.5 and len(effects) < MOST_EFFECTS:
            more = self._effect(scores - self._weighted(np.sum(effects, axis=0)))
            if more.chance < 0.5:
                break
            effects.append(more.likely_lifts)
        for at in [*range(len(effects))] * PASSES if len(effects) > 1 else ():
            others = np.sum(effects, axis=0) - effects[at]
            effects[at] = self._effect(scores - self._weighted(others)).likely_lifts
        return Pattern(np.sum(effects, axis=0), first.chance)

    def common_rate(self, scores: Reals, lifts: Reals) -> float:
        """What the evidence says is to be added to these lifts."""
        return float((scores.sum() - self._totals @ lifts) / self._total)


def learn_log_odds(groupings: Groupings, ones: NDArray[Any], people: NDArray[Any]) -> Reals:
    """From known secrets: each row's log-odds less the common ones. A row may have no people."""
    common = logit(base_rate(ones.sum(), people.sum()))
    odds, variances = np.full(len(ones), common), np.geomspace(0.03, 10, VARIANCES)
    for _ in range(LOGISTIC_ROUNDS):
        chances = expit(odds)
        information = people * chances * (1 - chances)
        scores = information * odds + ones - people * chances
        learner = Learner(groupings, information, variances)
        lifts = learner.fit(scores).likely_lifts
        odds += np.clip(lifts + learner.common_rate(scores, lifts) - odds, -2, 2)
    return np.asarray(odds - common)
