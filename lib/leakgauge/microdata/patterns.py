"""Learning a pattern: how a rate, such as the share of smokers, goes with the public columns.

The evidence is linear in the rows' rates, and noisy. A pattern is a sum of a few effects. One
effect gives each cell of one grouping (see `groupings.py`) a rate of its own, drawn with some
variance. It is fitted by ridge regression, and averaged over all groupings and variances by how
well each explains the evidence, so nothing has to be held out to choose among them. This is the
"sum of single effects" model (SuSiE) of Wang and others (2020).
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, logit

from leakgauge.arrays import Reals
from leakgauge.counts.defenses import base_rate
from leakgauge.microdata.groupings import Groupings

MAX_ROTATED_CELLS = 300  # of a grouping; the time to rotate them grows with their cube
MAX_EFFECTS = 8
REFIT_PASSES = 2  # over the effects, each fitted again with the others held fixed
TRIED_VARIANCES = 7  # for each effect
MIN_EXPLAINED_VARIANCE = 0.01  # of a bit's variance, which a pattern must explain to be used
MIN_RATE = 0.1  # no learned prior makes a value rarer than this share of its overall rate
LOGISTIC_ROUNDS = 5
# One draw of the noise makes the attack by pattern right or wrong about many people at once, so it
# says little. Where there truly is a pattern, that attack is scored on the mean of this many draws.
PATTERN_DRAWS = 16


@dataclass(frozen=True, eq=False)
class Pattern:
    lifts: Reals  # each row's rate minus the overall rate, supposing that there is a pattern
    chance: float  # the probability that there is one

    @property
    def expected_lifts(self) -> Reals:
        return self.lifts * self.chance


def rate_variances(rate: float) -> Reals:
    """The variances to try for an effect.

    At the least, cells' rates differ by a fifth of the rarer value's share. At the most, each cell
    is all ones or all zeros.
    """
    return np.geomspace((0.2 * min(rate, 1 - rate)) ** 2, 0.5, TRIED_VARIANCES)


def is_strong_pattern(lifts: Reals, rate: float) -> bool:
    return bool(lifts.var() > MIN_EXPLAINED_VARIANCE * rate * (1 - rate))


def clipped_rates(rates: Reals, rate: float) -> Reals:
    """Keep the rows' rates away from 0 and 1, given the overall `rate`."""
    return np.asarray(rates.clip(MIN_RATE * rate, 1 - MIN_RATE * (1 - rate)))


class PatternLearner:
    """Fits patterns to evidence whose log-likelihood is h·f - f·Mf/2, for the rows' rates f.

    `information` is the matrix M, or its diagonal if each row is observed independently. The vector
    h is called `scores`, and is given to `fit`, so one learner serves many draws of the noise. The
    overall rate is left free: only differences between rows make a pattern.
    """

    def __init__(self, groupings: Groupings, information: Reals, variances: Reals) -> None:
        self._information, self._starts = information, groupings.starts
        self._totals = information if information.ndim == 1 else information.sum(axis=1)
        self._total = max(float(self._totals.sum()), 1e-300)
        self._cells, self._axes = groupings.cells, sparse.eye_array(groupings.cells.shape[1])
        if information.ndim == 1 and not groupings.splits_rows:
            precisions = information @ self._cells
        else:
            self._axes, precisions = self._decorrelated()
        self._widths = np.diff(self._starts, append=len(precisions))
        self._posterior_variances = variances / (1 + precisions[:, None] * variances)
        costs = np.add.reduceat(np.log1p(precisions[:, None] * variances), self._starts) / 2
        self._log_priors = np.log(groupings.chances[:, None] / len(variances)) - costs

    def _decorrelated(self) -> tuple[Any, Reals]:
        """Rotate each grouping's cells so that the evidence on them is independent.

        Returns the new axes, and the precision of the evidence along each. A grouping that is too
        large to rotate gets precisions that are surely not too low, so it cannot overshoot.
        """
        cells, information = sparse.csc_array(self._cells), self._information
        is_diagonal, totals = information.ndim == 1, self._totals @ cells
        weighted = (
            (sparse.diags_array(information) @ cells).tocsc()
            if is_diagonal
            else information @ cells
        )
        precisions = cells.multiply(weighted).sum(axis=0) - totals**2 / self._total
        blocks: list[Any] = []
        done = 0
        for first, end in pairwise([*self._starts, cells.shape[1]]):
            own = slice(first, end)
            if is_diagonal and end - first > MAX_ROTATED_CELLS:
                precisions[own] = totals[own]
            elif end - first > 1:
                products = cells[:, own].T @ weighted[:, own]
                products = products - np.outer(totals[own], totals[own]) / self._total
                precisions[own], axes = np.linalg.eigh(products)
                blocks, done = [*blocks, sparse.eye_array(first - done), axes], end
        blocks.append(sparse.eye_array(cells.shape[1] - done))
        return sparse.block_diag(blocks, "csr"), np.maximum(precisions, 0)

    def _centred(self, scores: Reals) -> Reals:
        """The scores without the part that a change in the overall rate would explain."""
        return np.asarray(
            scores - np.multiply.outer(self._totals, scores.sum(axis=0)) / self._total
        )

    def _weighted(self, rates: Reals) -> Reals:
        """The product Mf."""
        information = self._information
        return information * rates if information.ndim == 1 else information @ rates

    def _fit_effect(self, scores: Reals, others: Reals) -> Pattern:
        """One effect beside the `others`: the posterior mean of all groupings' ridge fits."""
        if others.any():
            scores = scores - self._weighted(self._cells @ others)
        projections = self._centred(scores) @ self._cells @ self._axes
        gains = np.add.reduceat(
            self._posterior_variances * projections[:, None] ** 2 / 2, self._starts
        )
        logs = gains + self._log_priors
        weights = np.exp(logs - logs.max())
        evidence = logs.max() + np.log(weights.sum())
        weights = np.repeat(weights / weights.sum(), self._widths, axis=0)
        lifts = self._axes @ (projections * (weights * self._posterior_variances).sum(axis=1))
        return Pattern(lifts, float(expit(evidence)))

    def fit(self, scores: Reals) -> Pattern:
        by_cell = self.fit_cells(scores)
        return Pattern(self._cells @ by_cell.lifts, by_cell.chance)

    def fit_cells(self, scores: Reals) -> Pattern:
        """The pattern as a lift for each of the groupings' cells, and not for each row.

        Effects are added as long as one more is likelier than not, and then each is fitted again.
        """
        first = self._fit_effect(scores, np.zeros(1))
        effects = [first.lifts]
        while first.chance > 0.5 and len(effects) < MAX_EFFECTS:
            more = self._fit_effect(scores, np.sum(effects, axis=0))
            if more.chance < 0.5:
                break
            effects.append(more.expected_lifts)
        if len(effects) > 1:
            for _, index in product(range(REFIT_PASSES), range(len(effects))):
                others = np.sum(effects, axis=0) - effects[index]
                effects[index] = self._fit_effect(scores, others).expected_lifts
        return Pattern(np.sum(effects, axis=0), first.chance)

    def common_rate(self, scores: Reals, lifts: Reals) -> float:
        """The overall rate which, added to these lifts, fits the evidence best."""
        return float((scores.sum() - self._totals @ lifts) / self._total)


def learn_log_odds(groupings: Groupings, ones: NDArray[Any], people: NDArray[Any]) -> Reals:
    """Learn a pattern from known secrets, and return each row's log-odds minus the overall ones.

    Each row has so many `people`, of whom so many are `ones`. A row without people only gets a
    prediction. Each round is a Newton step of a logistic regression.
    """
    common = logit(base_rate(ones.sum(), people.sum()))
    odds = np.full(len(ones), common)
    variances = np.geomspace(0.03, 10, TRIED_VARIANCES)
    for _ in range(LOGISTIC_ROUNDS):
        chances = expit(odds)
        information = people * chances * (1 - chances)
        scores = information * odds + ones - people * chances
        learner = PatternLearner(groupings, information, variances)
        lifts = learner.fit(scores).expected_lifts
        odds += np.clip(lifts + learner.common_rate(scores, lifts) - odds, -2, 2)
    return np.asarray(odds - common)
