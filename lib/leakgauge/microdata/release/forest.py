"""Learning how secrets go with the known columns, so that nobody's own row teaches about them."""

from __future__ import annotations

import numpy as np
import pandas as pd

from leakgauge.arrays import Flags, Floats, Integers, Reals

TREES = 20  # each learns from half of the groups, and predicts for the other half
MAX_TRAINING_ROWS = 10_000  # of one tree
MIN_LEAF_PEOPLE = 10  # what a household shares is no pattern
MIN_VARIANCE = 0.02  # so that a rare answer's noise does not decide the splits
MIN_PROOF = 3.5  # standard errors by which predictions must go with the targets, to be used
MAX_STRETCH = 1.5


def pattern_groups(places: Integers, people: Integers) -> Integers:
    """Who is left out together when a pattern is learned: each person, or a whole small class."""
    classes = pd.DataFrame(places).groupby(list(range(places.shape[1]))).ngroup()
    is_small = pd.Series(people).groupby(classes).transform("nunique") < 2 * MIN_LEAF_PEOPLE
    groups = pd.Series(np.where(is_small, -1 - classes, people))
    return np.asarray(pd.factorize(groups.groupby(people).transform("min"))[0])


def learn_lifts(
    places: Integers,
    targets: Floats,
    is_known: Flags,
    weights: Reals,
    groups: Integers,
    seed: int,
) -> Reals:
    """For each row and target, by how much the other groups' rows put it above the target's mean.

    `places` has rows by columns, each a value's place in its column's order. A target counts only
    where it `is_known`. The lifts are scaled to fit the targets, and are 0 where they do not
    clearly go with them. This is a random forest whose trees learn from whole groups of rows.
    """
    from sklearn.tree import DecisionTreeRegressor

    known = is_known * weights[:, None]
    means = (known * targets).sum(axis=0) / np.maximum(known.sum(axis=0), 1e-9)
    scales = np.sqrt(np.maximum(means * (1 - means), MIN_VARIANCE))
    centred = ((targets - means) * is_known / scales).astype(np.float32)
    sums, random = np.zeros(centred.shape), np.random.default_rng(seed)
    for _ in range(TREES // 2):
        halves = (random.permutation(groups.max() + 1) % 2)[groups]
        for half in range(2 if halves.any() else 0):
            rows = random.permutation(np.flatnonzero(halves == half))[:MAX_TRAINING_ROWS]
            others = halves != half
            features = _features(places, rows, centred[rows], weights[rows], random)
            tree = DecisionTreeRegressor(
                min_weight_fraction_leaf=min(0.5, MIN_LEAF_PEOPLE / weights[rows].sum()),
                max_features=0.7,
                random_state=int(random.integers(2**31)),
            )
            tree.fit(features[rows], centred[rows], weights[rows])
            sums[others] += tree.predict(features[others]).reshape(-1, centred.shape[1])
    lifts = sums - (known * sums).sum(axis=0) / np.maximum(known.sum(axis=0), 1e-9)
    return np.asarray(
        lifts * _slopes(lifts / (TREES // 2), centred, known, groups) / (TREES // 2) * scales
    )


def _features(
    places: Integers, rows: Integers, targets: Floats, weights: Reals, random: np.random.Generator
) -> Floats:
    """Each column in its own order, and in the order of one target's mean for each value.

    The second lets one split part any categories, such as clinics that are alike in the secret.
    """
    target = targets[:, random.integers(targets.shape[1])] * weights
    features = [*places.T]
    for column in places.T:
        if 2 < (values := column.max() + 1) <= len(rows) / 2:
            sums, people = (np.bincount(column[rows], each, values) for each in (target, weights))
            features.append((sums / (people + 1) * (people >= MIN_LEAF_PEOPLE))[column])
    return np.column_stack(features).astype(np.float32)


def _slopes(lifts: Reals, targets: Floats, known: Reals, groups: Integers) -> Reals:
    """The factor that fits each column of lifts to its targets. Rows of a group are one sample."""
    slopes = np.zeros(lifts.shape[1])
    for column, (lift, target, weights) in enumerate(zip(lifts.T, targets.T, known.T, strict=True)):
        agreement = np.bincount(groups, weights * lift * target)
        if agreement.sum() > MIN_PROOF * np.sqrt(agreement @ agreement) > 0:
            slopes[column] = min(agreement.sum() / (weights @ lift**2), MAX_STRETCH)
    return slopes
