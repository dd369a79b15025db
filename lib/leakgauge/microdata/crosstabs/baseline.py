"""The pattern that --baseline pattern takes to be known, learned from other people."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit

from leakgauge.microdata.arrays import Counts, Reals
from leakgauge.microdata.crosstabs.classes import ClassTable
from leakgauge.microdata.groupings import Groupings, find_groupings
from leakgauge.microdata.patterns import learn_log_odds
from leakgauge.microdata.reconstruct.baselines import MAX_GROUPING_CELLS, MIN_PATTERN_PEOPLE

FOLDS = 5


@dataclass(frozen=True, eq=False)
class ScoredGroups:
    """The groups of people to whom an attack gives the same chances.

    They are whole classes or, if the pattern is learned in folds, each class's people in each fold.
    """

    group_classes: NDArray[np.intp]  # each group's class
    holders: Counts  # groups by values
    known: Reals | None = None  # each value's chance by the pattern

    @classmethod
    def whole(cls, classes: ClassTable) -> ScoredGroups:
        return cls(np.arange(len(classes.holders)), classes.holders)


def with_pattern(classes: ClassTable, reference: ClassTable | None, seed: int) -> ScoredGroups:
    """The groups with their chances by the pattern, which is learned from other people.

    Those are the reference table's or, fold by fold, the table's own other people. A pattern that
    predicts no better than the values' overall shares is not used.
    """
    groups = _from_reference(classes, reference) if reference else _from_folds(classes, seed)
    assert groups.known is not None
    shares = classes.holders.sum(axis=0) / classes.people.sum()
    is_better = (groups.holders * np.log(groups.known / shares)).sum() > 0
    return groups if is_better else ScoredGroups.whole(classes)


def _from_reference(classes: ClassTable, reference: ClassTable) -> ScoredGroups:
    both = pd.concat([classes.public, reference.public], ignore_index=True)
    training_holders = np.vstack([np.zeros_like(classes.holders), reference.holders])
    people = np.maximum(training_holders.sum(axis=1), 1)
    groupings = find_groupings(
        both, classes.numbers, people, MAX_GROUPING_CELLS, MIN_PATTERN_PEOPLE
    )
    group_classes = np.arange(len(classes.holders))
    return ScoredGroups(
        group_classes, classes.holders, _learn(groupings, training_holders, classes)[group_classes]
    )


def _from_folds(classes: ClassTable, seed: int) -> ScoredGroups:
    groupings = find_groupings(
        classes.public, classes.numbers, classes.people, MAX_GROUPING_CELLS, MIN_PATTERN_PEOPLE
    )
    random = np.random.default_rng([seed, FOLDS])
    parts = []
    for in_fold in np.moveaxis(random.multinomial(classes.holders, [1 / FOLDS] * FOLDS), -1, 0):
        group_classes = np.flatnonzero(in_fold.any(axis=1))
        parts.append(
            (
                group_classes,
                in_fold[group_classes],
                _learn(groupings, classes.holders - in_fold, classes)[group_classes],
            )
        )
    group_classes, holders, known = (np.concatenate(field) for field in zip(*parts, strict=True))
    return ScoredGroups(group_classes, holders, known)


def _learn(groupings: Groupings, training_holders: Counts, classes: ClassTable) -> Reals:
    """Each class's chance of each value. A pattern is learned for each value against the rest."""
    shares = classes.holders.sum(axis=0) / classes.people.sum()
    people = training_holders.sum(axis=1)
    if len(shares) == 2:
        lifts = np.outer(learn_log_odds(groupings, training_holders[:, 1], people), [-1, 1])
    else:
        lifts = np.column_stack(
            [learn_log_odds(groupings, ones, people) for ones in training_holders.T]
        )
    chances = expit(logit(shares) + lifts)
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))
