"""Each class's chance of each value, given all the tables together.

This is iterative proportional fitting, but with targets that allow for the defense. Each count is
visited in turn. Its own earlier influence is taken out of the chances, which leaves what the other
counts predict for it. That prediction is combined with the likelihood of the published number, and
the cell's classes are scaled to the resulting mean. With exact counts, this gives the fit of
greatest entropy.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, gammaln, logit, softmax

from leakgauge.microdata.arrays import Reals
from leakgauge.microdata.crosstabs.evidence import UNSEEN, CellEvidence
from leakgauge.microdata.crosstabs.tables import Crosstabs, sum_by_place

MAX_SWEEPS = 300
# It has converged once a sweep moves fewer people than this share of those who are still expected
# to be guessed wrong.
TOLERANCE = 2e-3
# A count's posterior is summed at up to POINTS values, within REACH deviations of its peak.
POINTS, REACH = 33, 5.0
LARGEST_STEP = 3.0  # in log-odds
MIN_SHARE = 1e-9


def fit(
    tables: Crosstabs, cell_evidence: CellEvidence, priors: Reals, possible: NDArray[np.bool_]
) -> tuple[Reals, bool]:
    """The chances, classes by values, and whether they converged. Impossible values get none."""
    chances = _normalised(np.asfortranarray(priors * possible))
    is_open = possible.sum(axis=1) > 1
    people = (tables.people * is_open)[:, None]
    known = tables.counts(possible * (tables.people * ~is_open)[:, None])
    sizes, lifts = tables.counts(people)[:, 0], np.zeros(known.shape)
    for _ in range(MAX_SWEEPS):
        before = chances.copy(order="F")
        for cells, places in tables:
            expected = sum_by_place(places, people * chances) + MIN_SHARE
            steps = np.zeros(expected.shape)
            for value in np.flatnonzero(
                (cell_evidence.variance[cells] < UNSEEN).any(axis=0)
            ).tolist():
                odds = _log_odds(expected[:, value] / expected.sum(axis=1))
                lift, size = lifts[cells, value], sizes[cells]
                share = _posterior_share(
                    cell_evidence, cells, value, known[cells, value], size, odds, lift
                )
                step = np.clip(_log_odds(share) - odds, -LARGEST_STEP, LARGEST_STEP)
                steps[:, value] = np.where(size > 0, step, 0)
                expected[:, value] *= np.exp(steps[:, value])
            lifts[cells] += steps
            chances = _normalised(chances * np.exp(steps.T).take(places, axis=1).T)
        moved = (people * np.abs(chances - before)).sum() / 2
        if moved <= TOLERANCE * (people[:, 0] @ (1 - chances.max(axis=1)) + 1):
            return chances, True
    return chances, False


def _normalised(weights: Reals) -> Reals:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _log_odds(shares: Reals) -> Reals:
    return np.asarray(logit(shares.clip(MIN_SHARE, 1 - MIN_SHARE)))


def _posterior_share(
    cell_evidence: CellEvidence,
    cells: slice,
    value: int,
    known: NDArray[np.int64],
    sizes: NDArray[np.int64],
    odds: Reals,
    lifts: Reals,
) -> Reals:
    """The expected share of each cell's undecided people who hold the value.

    Each cell has `sizes` such people, and `known` others who hold the value for certain. `odds` are
    the undecided people's present log-odds, of which `lifts` came from this very count in earlier
    sweeps.
    """
    low = np.clip(cell_evidence.low[cells, value] - known, 0, sizes)
    high = np.clip(cell_evidence.high[cells, value] - known, low, sizes)
    mean = cell_evidence.mean[cells, value] - known
    noise = cell_evidence.variance[cells, value]
    share = expit(odds)
    spread = sizes * share * (1 - share) + 1
    gain = spread / (spread + noise)
    centre = np.clip(sizes * share + gain * (mean - sizes * share - noise * lifts), low, high)
    reach = REACH * np.sqrt(gain * noise) + 2
    first = np.maximum(low, np.floor(centre - reach))
    width = np.minimum(high, np.ceil(centre + reach)) - first
    offsets = np.outer(np.maximum(1, width / (POINTS - 1)), np.arange(min(POINTS, width.max() + 1)))
    counts = first[:, None] + np.minimum(offsets, width[:, None])

    logs = counts * (odds - lifts)[:, None]
    logs -= gammaln(counts + 1) + gammaln(sizes[:, None] - counts + 1)
    logs += cell_evidence.log_likelihood(cells, value, counts + known[:, None])
    logs[offsets > width[:, None] + 1e-6] = -np.inf
    weights = softmax(logs, axis=1)
    return np.asarray((weights * counts).sum(axis=1) / np.maximum(sizes, 1))
