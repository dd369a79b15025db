"""The pattern that --baseline pattern takes to be known, learned from other people."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit

from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.crosstabs.classes import Classes
from leakgauge.microdata.crosstabs.tables import Counts
from leakgauge.microdata.groupings import Groupings, find_groupings
from leakgauge.microdata.patterns import learn_log_odds
from leakgauge.microdata.reconstruct.baselines import LEAST_PEOPLE, MOST_CELLS

FOLDS = 5


@dataclass(frozen=True, eq=False)
class Groups:
    """The people who get the same chances: whole classes, or their parts in each fold."""

    homes: NDArray[np.intp]  # each group's class
    holders: Counts
    known: Reals | None = None  # each value's chance by the pattern

    @classmethod
    def whole(cls, classes: Classes) -> Groups:
        return cls(np.arange(len(classes.holders)), classes.holders)


def with_pattern(classes: Classes, reference: Classes | None, seed: int) -> Groups:
    """The pattern is that of the reference or, fold by fold, of the table's other people.

    One that does no better than the values' shares is not used.
    """
    found = _from_reference(classes, reference) if reference else _from_folds(classes, seed)
    assert found.known is not None
    shares = classes.holders.sum(axis=0) / classes.people.sum()
    is_better = (found.holders * np.log(found.known / shares)).sum() > 0
    return found if is_better else Groups.whole(classes)


def _from_reference(classes: Classes, reference: Classes) -> Groups:
    both = pd.concat([classes.public, reference.public], ignore_index=True)
    seen = np.vstack([np.zeros_like(classes.holders), reference.holders])
    people = np.maximum(seen.sum(axis=1), 1)
    groupings = find_groupings(both, classes.numbers, people, MOST_CELLS, LEAST_PEOPLE)
    homes = np.arange(len(classes.holders))
    return Groups(homes, classes.holders, _learn(groupings, seen, classes)[homes])


def _from_folds(classes: Classes, seed: int) -> Groups:
    groupings = find_groupings(
        classes.public, classes.numbers, classes.people, MOST_CELLS, LEAST_PEOPLE
    )
    random = np.random.default_rng([seed, FOLDS])
    parts = []
    for own in np.moveaxis(random.multinomial(classes.holders, [1 / FOLDS] * FOLDS), -1, 0):
        homes = np.flatnonzero(own.any(axis=1))
        parts.append((homes, own[homes], _learn(groupings, classes.holders - own, classes)[homes]))
    homes, holders, known = (np.concatenate(own) for own in zip(*parts, strict=True))
    return Groups(homes, holders, known)


def _learn(groupings: Groupings, seen: Counts, classes: Classes) -> Reals:
    """Each value against the rest, around its share in the table."""
    shares, people = classes.holders.sum(axis=0) / classes.people.sum(), seen.sum(axis=1)
    if len(shares) == 2:
        lifts = np.outer(learn_log_odds(groupings, seen[:, 1], people), [-1, 1])
    else:
        lifts = np.column_stack([learn_log_odds(groupings, ones, people) for ones in seen.T])
    chances = expit(logit(shares) + lifts)
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))
