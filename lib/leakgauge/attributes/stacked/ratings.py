"""How users rate, as opposed to what they rate: each rating's distance from its item's mean.

In TF-IDF features that distance is drowned by the choice of items. Features of its own double the
content model's time, so they are added only where the ratings tell something.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.split import shares_of
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import (
    Entries,
    Flags,
    KeyCounts,
    add_counts,
    commonest_keys,
    find_sorted,
)

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import GraphAttacker
    from leakgauge.attributes.stacked.folds import UserSample

MAX_CELLS = 500_000  # items times values; the most rated items are taken
# What ratings tell must be so many standard deviations above chance, and also this share of what
# the choice of items tells.
MIN_Z = 4.0
MIN_SHARE_OF_CHOICE = 0.2
LINEAR_UP_TO = 5.0  # larger ratings, such as counts of plays, count by their logarithm

Sums = NDArray[np.float64]


def rating_deviations(
    attacker: GraphAttacker, sample: Pieces[UserSample]
) -> Pieces[Entries] | None:
    """Users by items, in rows of about unit length; or None if the ratings tell too little."""
    engine, training, behaviors = attacker.engine, attacker.training, attacker.links.behaviors

    def of_examples(ratings: Entries, sample: UserSample) -> Entries:
        return ratings[(sample.is_example & (sample.folds >= 0))[ratings.rows]]

    def rated(ratings: Entries, sample: UserSample) -> KeyCounts:
        return np.unique(of_examples(ratings, sample).columns.astype(np.int64), return_counts=True)

    if len(set().union(*engine.ask(_extremes, behaviors))) < 2:  # all ratings are the same
        return None
    counted = engine.reduce(rated, add_counts, behaviors, sample)
    items = commonest_keys(counted, MAX_CELLS // len(training.values)).astype(np.int32)
    if not len(items):
        return None

    def add_up(ratings: Entries, sample: UserSample, labels: Flags) -> Sums:
        """Sums over raters, by the rating's power (0, 1 or 2) and by item.

        The last axis has that power times 1, times each label, and times each label squared.
        """
        ratings = of_examples(ratings, sample).in_columns(items)
        shares = shares_of(labels).astype(float)
        columns = np.column_stack([np.ones(len(shares)), shares, shares**2])
        powers = (
            ratings.weighted(_damped(ratings) ** power).matrix(len(items)) for power in range(3)
        )
        return np.array([matrix.T @ columns for matrix in powers])

    sums = engine.reduce(add_up, np.add, behaviors, sample, training.labels)
    raters, totals, squares = sums[:, :, 0]
    means, spreads = totals / raters, squares - totals**2 / raters
    if not _tell_enough(sums, means, spreads):
        return None
    unit = np.sqrt(spreads.sum() / raters.sum())

    def deviations(ratings: Entries) -> Entries:
        positions, is_known = find_sorted(items, ratings.columns)
        ratings, positions = ratings[is_known], positions[is_known]
        distances = (_damped(ratings) - means[positions]) / unit
        return ratings.weighted(distances / np.sqrt(ratings.row_counts()[ratings.rows]))

    return engine.map(deviations, behaviors)


def _extremes(ratings: Entries) -> list[float]:
    values = ratings.weights_or_ones
    return [float(values.min()), float(values.max())] if len(values) else []


def _damped(ratings: Entries) -> NDArray[Any]:
    """About linear up to `LINEAR_UP_TO`, and logarithmic past it."""
    return np.asarray(np.arcsinh(ratings.weights_or_ones.astype(float) / LINEAR_UP_TO))


def _tell_enough(sums: Sums, means: Sums, spreads: Sums) -> bool:
    """Whether ratings go with labels, by a chi-squared statistic that is summed over all items."""
    raters = sums[0, :, :1]
    # `sums` is as `add_up` makes it, and `spreads` has each item's sum of squared deviations.
    (labels, squared), (weighted, _) = (np.hsplit(of_power[:, 1:], 2) for of_power in sums[:2])
    shares = labels.sum(axis=0) / raters.sum()
    variances = np.maximum(squared.sum(axis=0) / raters.sum() - shares**2, 1e-9)
    varies = spreads > 1e-5 * sums[2, :, 0]
    by_choice = (labels - raters * shares) ** 2 / raters / variances - 1
    by_rating = (weighted - means[:, None] * labels)[varies] ** 2 / spreads[varies, None]
    excess = (by_rating / variances - 1).sum()
    by_chance = MIN_Z * 2 * np.sqrt(by_rating.size)
    return bool(excess > max(by_chance, MIN_SHARE_OF_CHOICE * by_choice.sum()))
