"""The attacks on tables. They see who is in each cell and what was published, but no secret.

`pattern` learns how the secret differs between the tables' cells, and `features` how it goes with
the features of any public column. `bayes` starts from both, and `bayes-alike` from one rate for
everyone, and both then fit all the tables at once.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, gammaln, logit, softmax

from leakgauge.arrays import Counts, Flags, Reals
from leakgauge.microdata.crosstabs.regression import CellRegression
from leakgauge.microdata.crosstabs.tables import (
    UNSEEN,
    CellEvidence,
    CellPooling,
    Crosstabs,
    sum_by_place,
)
from leakgauge.microdata.groupings import CellNumbers

# How alike the people of one cell may be, as the correlation between the secrets of any two.
CORRELATIONS = np.array([0, 0.003, 0.01, 0.03, 0.1, 0.3, 0.9])
# The prior on those: so many imagined cells with each, which are added to a table's real ones.
PSEUDO_COUNTS = 5 * 0.4 ** np.arange(len(CORRELATIONS))
MIXING_ROUNDS = 15  # of expectation maximisation
MIN_KEPT_SHARE = 0.05  # one table cannot shrink an expected count below this share of it

SURE_PATTERN = 0.95  # the chance from which `bayes` starts from what `features` found

MAX_SWEEPS = 300
# `_fit` has converged once a sweep moves fewer people than this share of those who are still
# expected to be guessed wrong.
TOLERANCE = 2e-3
# A count's posterior is summed at up to POINTS values, within REACH deviations of its peak.
POINTS, REACH = 33, 5.0
LARGEST_STEP = 3.0  # in log-odds
MIN_SHARE = 1e-9


@dataclass(frozen=True, eq=False)
class ValueGuesses:
    chances: Reals  # classes by values
    converged: bool = True

    @property
    def guesses(self) -> NDArray[np.intp]:
        return np.asarray(self.chances.argmax(axis=1))


def attack(
    names: Collection[str],
    tables: Crosstabs,
    pools: Sequence[CellPooling],
    cell_evidence: CellEvidence,
    possible: Flags,
    known: Reals | None = None,
    regression: CellRegression | None = None,
    value_sets: Sequence[CellNumbers] = (),
) -> dict[str, ValueGuesses]:
    """Run the named attacks, and return their guesses with the strongest last.

    `possible` has the values that each class could still hold. `known` has each class's chances by
    a pattern that the attacker knows beforehand, if any. Each of the `value_sets` puts like values
    of the secret into groups.
    """
    mean, variance = cell_evidence.balanced(tables.sizes)
    alike = np.tile(_overall_shares(tables, mean, variance), (len(tables.people), 1))
    learn = partial(_find_pattern, tables, pools, value_sets, mean, variance)
    pattern = learn(alike if known is None else known)
    guesses = {"pattern": ValueGuesses(pattern)} if "pattern" in names else {}
    if regression and known is None:
        by_features, chance = regression.chances(mean, variance, alike[0], value_sets)
        guesses["features"] = ValueGuesses(by_features)
        pattern = learn(by_features) if chance > SURE_PATTERN else pattern
    for name, priors in [("bayes-alike", alike), ("bayes", pattern)]:
        if name in names:
            guesses[name] = ValueGuesses(*_fit(tables, cell_evidence, priors, possible))
    return guesses


def _overall_shares(tables: Crosstabs, mean: Reals, variance: Reals) -> Reals:
    """Each value's share of all the people.

    Every table adds up to these totals, so they are averaged, and the least noisy tables count
    most.
    """
    weights = 1 / (np.add.reduceat(variance, tables.starts[:-1]) + 1e-6)
    totals = (weights * np.add.reduceat(mean, tables.starts[:-1])).sum(axis=0) / weights.sum(axis=0)
    totals = np.maximum(totals, np.sqrt(1 / weights.sum(axis=0)) / 2) + 0.5
    return np.asarray(totals / totals.sum())


def _find_pattern(
    tables: Crosstabs,
    pools: Sequence[CellPooling],
    value_sets: Sequence[CellNumbers],
    mean: Reals,
    variance: Reals,
    priors: Reals,
) -> Reals:
    """The attack `pattern`.

    From the coarsest table to the finest, it moves each cell's rates towards its published counts,
    as far as the difference is more than chance and noise would explain. Like values of the secret
    are moved together first.
    """
    chances, parts = np.asfortranarray(priors), list(tables)
    value_sets = [*sorted(value_sets, key=np.max), np.arange(priors.shape[1])]
    for pool, sets in product(pools, value_sets):
        cells, places = parts[pool.table]
        groups = pool.groups[places]
        members = np.eye(sets.max() + 1)[sets]
        expected = sum_by_place(groups, tables.people[:, None] * chances) @ members
        published = sum_by_place(pool.groups, mean[cells]) @ members
        noise = sum_by_place(pool.groups, variance[cells]) @ members
        sizes = sum_by_place(pool.groups, tables.sizes[cells, None]).astype(np.int64)
        moved = _explained_share(published, noise, expected, sizes) * (published - expected)
        factors = np.maximum(1 + moved / expected, MIN_KEPT_SHARE)[:, sets]
        chances = chances * factors.T.take(groups, axis=1).T
        chances = np.maximum(chances / chances.sum(axis=1, keepdims=True), 1e-9)
    return chances


def _explained_share(published: Reals, noise: Reals, expected: Reals, sizes: Counts) -> Reals:
    """How much of each count's difference from `expected` is due to its cell's own rate.

    The rest is due to chance and noise. Each cell has one of the CORRELATIONS, and their mixture is
    fitted to the table by expectation maximisation, so one cell can stand out among many plain
    ones.
    """
    reliability = expected**2 / (expected**2 + noise)
    share = (expected + reliability * (published.clip(0, sizes) - expected) / 2) / sizes
    by_chance = sizes * share * (1 - share) + 1e-6
    by_rate = CORRELATIONS[:, None] * (by_chance * (sizes - 1)).ravel()
    total = by_rate + (by_chance + noise).ravel()
    logs = -((published - expected).ravel() ** 2 / total + np.log(total)) / 2
    likelihoods = np.exp(logs - logs.max(axis=0)) + 1e-300
    mixture = PSEUDO_COUNTS
    for _ in range(MIXING_ROUNDS):
        mixture = mixture * (likelihoods @ (1 / (mixture @ likelihoods))) + PSEUDO_COUNTS
    explained = mixture @ (likelihoods * by_rate / total) / (mixture @ likelihoods)
    return np.asarray(explained.reshape(published.shape))


def _fit(
    tables: Crosstabs, cell_evidence: CellEvidence, priors: Reals, possible: Flags
) -> tuple[Reals, bool]:
    """The chances, classes by values, and whether they converged. Impossible values get none.

    This is iterative proportional fitting, but with targets that allow for the defense. Each count
    is visited in turn. Its own earlier influence is taken out of the chances, which leaves what the
    other counts predict for it. That prediction is combined with the likelihood of the published
    number, and the cell's classes are scaled to the resulting mean. With exact counts, this gives
    the fit of greatest entropy.
    """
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
            is_published = (cell_evidence.variance[cells] < UNSEEN).any(axis=0)
            for value in np.flatnonzero(is_published).tolist():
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
