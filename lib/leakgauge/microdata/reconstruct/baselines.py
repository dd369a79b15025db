"""The baselines: how well a secret can be guessed without any release.

An attacker can guess the commoner value, or use a pattern that they learned from other people.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit

from leakgauge.microdata.arrays import Reals
from leakgauge.microdata.groupings import find_groupings
from leakgauge.microdata.patterns import is_strong_pattern, learn_log_odds
from leakgauge.microdata.reconstruct.secrets import ReferenceTable, SecretTable
from leakgauge.statistics import Estimate, wilson

FOLDS = 10
MAX_CATEGORIES = 100
MAX_GROUPING_CELLS = 5_000
MIN_PATTERN_PEOPLE = 10  # in a cell of a pattern; what a household shares is not common knowledge


@dataclass(frozen=True)
class BaselineScore:
    """The share of all rows that a guess gets right, and of the rows with the rarer value."""

    accuracy: Estimate
    rare_recall: Estimate

    @classmethod
    def of(cls, guesses: NDArray[np.bool_], secrets: SecretTable) -> BaselineScore:
        is_right = guesses == secrets.bits
        parts = is_right, is_right[secrets.bits != secrets.commoner]
        return cls(*(wilson(float(hits.mean()), len(hits)) for hits in parts))


def pattern_chances(
    secrets: SecretTable, reference: ReferenceTable | None, seed: int
) -> Reals | None:
    """Each row's chance of a 1, by a pattern that is learned from other people.

    Those people are the reference table's or, fold by fold, the table's other rows. Returns None if
    the pattern is weak, or points the wrong way.
    """
    bits, rows = secrets.bits, len(secrets.bits)
    lifts: Reals = np.zeros(rows)
    if reference is None:
        groupings = find_groupings(
            secrets.public, secrets.numbers, np.ones(rows), MAX_GROUPING_CELLS, MIN_PATTERN_PEOPLE
        )
        folds = np.random.default_rng([seed, FOLDS]).permutation(rows) % FOLDS
        for fold in range(min(FOLDS, rows)):
            others = folds != fold
            lifts[folds == fold] = learn_log_odds(groupings, others & bits, others)[folds == fold]
    else:
        both = pd.concat([secrets.public, reference.public], ignore_index=True)
        people = np.append(np.zeros(rows), reference.people)
        ones = np.append(np.zeros(rows), reference.people * reference.bits)
        groupings = find_groupings(
            both, secrets.numbers, np.maximum(people, 1), MAX_GROUPING_CELLS, MIN_PATTERN_PEOPLE
        )
        lifts = learn_log_odds(groupings, ones, people)[:rows]
    chances = expit(logit(bits.mean()) + lifts)
    is_right = chances[bits].mean() > chances[~bits].mean()
    return chances if is_right and is_strong_pattern(chances, float(bits.mean())) else None


def guess_by_regression(secrets: SecretTable, reference: ReferenceTable) -> NDArray[np.bool_]:
    """Guess each secret by a logistic regression that is fitted on the reference table."""
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    both = pd.concat([reference.public, secrets.public], ignore_index=True)
    numbers = both[[name for name in both if name in secrets.numbers]]
    ranks = numbers.apply(pd.to_numeric, errors="coerce").rank(pct=True).fillna(0.5)
    categories = OneHotEncoder(max_categories=MAX_CATEGORIES).fit_transform(both)
    features = sparse.hstack([categories, ranks.to_numpy(float)], "csr")
    reference_rows = len(reference.bits)
    model = LogisticRegression(max_iter=1_000)
    model.fit(features[:reference_rows], reference.bits, reference.people)
    return np.asarray(model.predict(features[reference_rows:]), bool)
