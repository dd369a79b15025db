"""The attacks on tables. They see the cells' people and what was published, and no secret."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.crosstabs.fitting import fit
from leakgauge.microdata.crosstabs.reading import Reading
from leakgauge.microdata.crosstabs.tables import Counts, Pool, Tables, sums

# How alike the people of one cell may be, as the correlation of any two.
LIKENESSES = np.array([0, 0.003, 0.01, 0.03, 0.1, 0.3, 0.9])
IMAGINED_COUNTS = 5 * 0.4 ** np.arange(len(LIKENESSES))  # of each likeness, beside a table's own
MIXING_ROUNDS = 15
LEAST_KEPT = 0.05  # of an expected count, that one table's pattern may leave


@dataclass(frozen=True, eq=False)
class Guessed:
    chances: Reals  # classes by values
    converged: bool = True


def attack(
    names: Collection[str],
    tables: Tables,
    pools: Sequence[Pool],
    reading: Reading,
    possible: NDArray[np.bool_],
    known: Reals | None = None,
) -> dict[str, Guessed]:
    """The named attacks, the strongest last. `known` is a pattern that is known beforehand."""
    mean, variance = reading.balanced(tables.sizes)
    alike = np.tile(_common_shares(tables, mean, variance), (len(tables.people), 1))
    pattern = _find_pattern(tables, pools, mean, variance, alike if known is None else known)
    found = {}
    if "pattern" in names:
        found["pattern"] = Guessed(pattern)
    for name, priors in [("bayes-alike", alike), ("bayes", pattern)]:
        if name in names:
            found[name] = Guessed(*fit(tables, reading, priors, possible))
    return found


def _common_shares(tables: Tables, mean: Reals, variance: Reals) -> Reals:
    """Every table adds up to the totals, and the least noisy ones count most."""
    weights = 1 / (np.add.reduceat(variance, tables.starts[:-1]) + 1e-6)
    totals = (weights * np.add.reduceat(mean, tables.starts[:-1])).sum(axis=0) / weights.sum(axis=0)
    totals = np.maximum(totals, np.sqrt(1 / weights.sum(axis=0)) / 2) + 0.5
    return np.asarray(totals / totals.sum())


def _find_pattern(
    tables: Tables, pools: Sequence[Pool], mean: Reals, variance: Reals, priors: Reals
) -> Reals:
    """The simple attack: from the coarsest table to the finest, move each cell's rates towards its
    counts, as far as those differ by more than chance and noise would make them."""
    chances, parts = np.asfortranarray(priors), list(tables)
    for pool in pools:
        cells, places = parts[pool.table]
        groups = pool.groups[places]
        expected = sums(groups, tables.people[:, None] * chances)
        seen, noise = sums(pool.groups, mean[cells]), sums(pool.groups, variance[cells])
        sizes = sums(pool.groups, tables.sizes[cells, None]).astype(np.int64)
        moved = _explained(seen, noise, expected, sizes) * (seen - expected)
        chances = chances * np.maximum(1 + moved / expected, LEAST_KEPT).T.take(groups, axis=1).T
        chances = np.maximum(chances / chances.sum(axis=1, keepdims=True), 1e-9)
    return chances


def _explained(seen: Reals, noise: Reals, expected: Reals, sizes: Counts) -> Reals:
    """The share of each count's surprise that is due to its cell's own rate.

    The table's mixture of likenesses is fitted to its cells by expectation maximisation, so one
    cell can stand out among many plain ones.
    """
    clarity = expected**2 / (expected**2 + noise)
    share = (expected + clarity * (seen.clip(0, sizes) - expected) / 2) / sizes
    by_chance = sizes * share * (1 - share) + 1e-6
    by_rate = LIKENESSES[:, None] * (by_chance * (sizes - 1)).ravel()
    total = by_rate + (by_chance + noise).ravel()
    logs = -((seen - expected).ravel() ** 2 / total + np.log(total)) / 2
    likelihoods = np.exp(logs - logs.max(axis=0)) + 1e-300
    mixture = IMAGINED_COUNTS
    for _ in range(MIXING_ROUNDS):
        mixture = mixture * (likelihoods @ (1 / (mixture @ likelihoods))) + IMAGINED_COUNTS
    explained = mixture @ (likelihoods * by_rate / total) / (mixture @ likelihoods)
    return np.asarray(explained.reshape(seen.shape))
