"""The attacks on tables. They see who is in each cell and what was published, but no secret."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakgauge.microdata.arrays import Counts, Reals
from leakgauge.microdata.crosstabs.evidence import CellEvidence
from leakgauge.microdata.crosstabs.fitting import fit
from leakgauge.microdata.crosstabs.tables import CellPooling, Crosstabs, sum_by_place

# How alike the people of one cell may be, as the correlation between the secrets of any two.
CORRELATIONS = np.array([0, 0.003, 0.01, 0.03, 0.1, 0.3, 0.9])
# The prior on those: so many imagined cells with each, which are added to a table's real ones.
PSEUDO_COUNTS = 5 * 0.4 ** np.arange(len(CORRELATIONS))
MIXING_ROUNDS = 15  # of expectation maximisation
MIN_KEPT_SHARE = 0.05  # one table cannot shrink an expected count below this share of it


@dataclass(frozen=True, eq=False)
class ValueGuesses:
    chances: Reals  # classes by values
    converged: bool = True


def attack(
    names: Collection[str],
    tables: Crosstabs,
    pools: Sequence[CellPooling],
    cell_evidence: CellEvidence,
    possible: NDArray[np.bool_],
    known: Reals | None = None,
) -> dict[str, ValueGuesses]:
    """Run the named attacks, and return their guesses with the strongest last.

    `possible` has the values that each class could still hold. `known` has each class's chances by
    a pattern that the attacker knows beforehand, if any.
    """
    mean, variance = cell_evidence.balanced(tables.sizes)
    alike = np.tile(_overall_shares(tables, mean, variance), (len(tables.people), 1))
    pattern = _find_pattern(tables, pools, mean, variance, alike if known is None else known)
    guesses = {}
    if "pattern" in names:
        guesses["pattern"] = ValueGuesses(pattern)
    for name, priors in [("bayes-alike", alike), ("bayes", pattern)]:
        if name in names:
            guesses[name] = ValueGuesses(*fit(tables, cell_evidence, priors, possible))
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
    tables: Crosstabs, pools: Sequence[CellPooling], mean: Reals, variance: Reals, priors: Reals
) -> Reals:
    """The attack `pattern`.

    From the coarsest table to the finest, it moves each cell's rates towards its published counts,
    as far as the difference is more than chance and noise would explain.
    """
    chances, parts = np.asfortranarray(priors), list(tables)
    for pool in pools:
        cells, places = parts[pool.table]
        groups = pool.groups[places]
        expected = sum_by_place(groups, tables.people[:, None] * chances)
        published = sum_by_place(pool.groups, mean[cells])
        noise = sum_by_place(pool.groups, variance[cells])
        sizes = sum_by_place(pool.groups, tables.sizes[cells, None]).astype(np.int64)
        moved = _explained_share(published, noise, expected, sizes) * (published - expected)
        chances = (
            chances * np.maximum(1 + moved / expected, MIN_KEPT_SHARE).T.take(groups, axis=1).T
        )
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
