"""How users rate, as opposed to what they rate: each value's distance from its item's mean.

In TF-IDF features that distance is drowned by the choice of items. It takes as much time again, so
it is used only where it tells something.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.split import shares_of
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Entries, Flags, KeyCounts, add_counts, commonest_keys, find

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import Attacker
    from leakgauge.attributes.stacked.features import Sample

MOST_CELLS = 500_000  # items times values; the most rated items are taken
LEAST_Z = 4.0
LEAST_BESIDE_CHOICE = 0.2  # of what the choice of items tells
LINEAR_UP_TO = 5.0  # larger values count by their logarithm

Sums = NDArray[np.float64]


def rating_deviations(attacker: Attacker, sample: Pieces[Sample]) -> Pieces[Entries] | None:
    """Users by items, in rows of about unit length."""
    engine, training, behaviors = attacker.engine, attacker.training, attacker.links.behaviors

    def learnt_from(own: Entries, sample: Sample) -> Entries:
        return own[(sample.is_example & (sample.folds >= 0))[own.rows]]

    def rated(own: Entries, sample: Sample) -> KeyCounts:
        return np.unique(learnt_from(own, sample).columns.astype(np.int64), return_counts=True)

    if len(set().union(*engine.ask(_extremes, behaviors))) < 2:
        return None
    counted = engine.reduce(rated, add_counts, behaviors, sample)
    items = commonest_keys(counted, MOST_CELLS // len(training.values)).astype(np.int32)
    if not len(items):
        return None

    def add_up(own: Entries, sample: Sample, labels: Flags) -> Sums:
        """By power of the value, and item: the raters, their labels, and those squared."""
        own, shares = learnt_from(own, sample).among(items), shares_of(labels).astype(float)
        columns = np.column_stack([np.ones(len(shares)), shares, shares**2])
        powers = (own.weighted(_damped(own) ** power).matrix(len(items)) for power in range(3))
        return np.array([matrix.T @ columns for matrix in powers])

    sums = engine.reduce(add_up, np.add, behaviors, sample, training.labels)
    raters, totals, squares = sums[:, :, 0]
    means, spreads = totals / raters, squares - totals**2 / raters
    if not _tell_enough(sums, means, spreads):
        return None
    unit = np.sqrt(spreads.sum() / raters.sum())

    def deviations(own: Entries) -> Entries:
        places, is_known = find(items, own.columns)
        own, places = own[is_known], places[is_known]
        return own.weighted((_damped(own) - means[places]) / unit / np.sqrt(own.counts()[own.rows]))

    return engine.map(deviations, behaviors)


def _extremes(own: Entries) -> list[float]:
    return [float(own.amounts.min()), float(own.amounts.max())] if len(own) else []


def _damped(own: Entries) -> NDArray[Any]:
    return np.asarray(np.arcsinh(own.amounts.astype(float) / LINEAR_UP_TO))


def _tell_enough(sums: Sums, means: Sums, spreads: Sums) -> bool:
    """By chi-squared over all items, beyond what chance gives."""
    raters = sums[0, :, :1]
    (labels, squared), (weighted, _) = (np.hsplit(own[:, 1:], 2) for own in sums[:2])
    shares = labels.sum(axis=0) / raters.sum()
    variances = np.maximum(squared.sum(axis=0) / raters.sum() - shares**2, 1e-9)
    varies = spreads > 1e-5 * sums[2, :, 0]
    by_choice = (labels - raters * shares) ** 2 / raters / variances - 1
    by_value = (weighted - means[:, None] * labels)[varies] ** 2 / spreads[varies, None]
    excess = (by_value / variances - 1).sum()
    by_chance = LEAST_Z * 2 * np.sqrt(by_value.size)
    return bool(excess > max(by_chance, LEAST_BESIDE_CHOICE * by_choice.sum()))
