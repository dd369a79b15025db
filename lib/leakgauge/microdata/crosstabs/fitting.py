"""Each class's chance of each value, given all the tables together.

It is iterative proportional fitting with beliefs for targets. Each count in turn is taken out, what
the rest then believe of it is weighed by the defense's own likelihood, and its classes are scaled
to the result. With exact counts that is the fit of greatest entropy.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, gammaln, logit

from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.crosstabs.reading import UNSEEN, Reading
from leakgauge.microdata.crosstabs.tables import Tables, sums

MAX_SWEEPS = 300
TOLERANCE = 2e-3  # of the doubt that is left, which the last sweep may have moved
POINTS, REACH = 33, 5.0  # a count's belief is summed at so many points, over so many deviations
LARGEST_STEP = 3.0  # in log-odds
LEAST_SHARE = 1e-9


def fit(
    tables: Tables, reading: Reading, priors: Reals, possible: NDArray[np.bool_]
) -> tuple[Reals, bool]:
    """The chances, classes by values, and whether they settled. Only `possible` ones get any."""
    chances = _normalised(np.asfortranarray(priors * possible))
    is_open = possible.sum(axis=1) > 1
    people = (tables.people * is_open)[:, None]
    known = tables.counts(possible * (tables.people * ~is_open)[:, None])
    sizes, lifts = tables.counts(people)[:, 0], np.zeros(known.shape)
    for _ in range(MAX_SWEEPS):
        before = chances.copy(order="F")
        for cells, places in tables:
            expected = sums(places, people * chances) + LEAST_SHARE
            steps = np.zeros(expected.shape)
            for value in np.flatnonzero((reading.variance[cells] < UNSEEN).any(axis=0)).tolist():
                odds = _log_odds(expected[:, value] / expected.sum(axis=1))
                lift, size = lifts[cells, value], sizes[cells]
                share = _believed(reading, cells, value, known[cells, value], size, odds, lift)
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
    return np.asarray(logit(shares.clip(LEAST_SHARE, 1 - LEAST_SHARE)))


def _believed(
    reading: Reading,
    cells: slice,
    value: int,
    known: NDArray[np.int64],
    sizes: NDArray[np.int64],
    odds: Reals,
    lifts: Reals,
) -> Reals:
    """The share of each cell's open people who should hold the value.

    They hold it with these log-odds, of which `lifts` came from this very count. `known` others
    hold it for certain.
    """
    low = np.clip(reading.low[cells, value] - known, 0, sizes)
    high = np.clip(reading.high[cells, value] - known, low, sizes)
    mean, noise = reading.mean[cells, value] - known, reading.variance[cells, value]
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
    logs += reading.log_likelihood(cells, value, counts + known[:, None])
    logs[offsets > width[:, None] + 1e-6] = -np.inf
    weights = _normalised(np.exp(logs - logs.max(axis=1, keepdims=True)))
    return np.asarray((weights * counts).sum(axis=1) / np.maximum(sizes, 1))
