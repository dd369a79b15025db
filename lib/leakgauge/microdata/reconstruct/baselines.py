"""What can be told of a secret without any release: from its share, or from the public columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit

from leakgauge.counts.defenses.mechanisms import Reals
from leakgauge.microdata.groupings import find_groupings
from leakgauge.microdata.patterns import is_notable, learn_log_odds
from leakgauge.microdata.reconstruct.secrets import Reference, Secrets
from leakgauge.statistics import Estimate, wilson

FOLDS = 10
MOST_CATEGORIES = 100
MOST_CELLS = 5_000
LEAST_PEOPLE = 10  # in a cell of a pattern; what a household shares is not common knowledge


@dataclass(frozen=True)
class Baseline:
    accuracy: Estimate
    rare_recall: Estimate

    @classmethod
    def of(cls, guesses: NDArray[np.bool_], secrets: Secrets) -> Baseline:
        is_right = guesses == secrets.bits
        parts = is_right, is_right[secrets.bits != secrets.commoner]
        return cls(*(wilson(float(hits.mean()), len(hits)) for hits in parts))


def pattern_chances(secrets: Secrets, reference: Reference | None, seed: int) -> Reals | None:
    """Each row's chance of a one by a pattern in other people; None if none is found.

    Those people are the reference's or, fold by fold, the table's other rows.
    """
    bits, rows = secrets.bits, len(secrets.bits)
    lifts: Reals = np.zeros(rows)
    if reference is None:
        groupings = find_groupings(
            secrets.public, secrets.numbers, np.ones(rows), MOST_CELLS, LEAST_PEOPLE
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
            both, secrets.numbers, np.maximum(people, 1), MOST_CELLS, LEAST_PEOPLE
        )
        lifts = learn_log_odds(groupings, ones, people)[:rows]
    chances = expit(logit(bits.mean()) + lifts)
    is_right = chances[bits].mean() > chances[~bits].mean()
    return chances if is_right and is_notable(chances, float(bits.mean())) else None


def guess_by_regression(secrets: Secrets, reference: Reference) -> NDArray[np.bool_]:
    """The homework's kind of model: a logistic regression that is fitted on other people."""
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import OneHotEncoder

    both = pd.concat([reference.public, secrets.public], ignore_index=True)
    numbers = both[[name for name in both if name in secrets.numbers]]
    ranks = numbers.apply(pd.to_numeric, errors="coerce").rank(pct=True).fillna(0.5)
    categories = OneHotEncoder(max_categories=MOST_CATEGORIES).fit_transform(both)
    features, known = sparse.hstack([categories, ranks.to_numpy(float)], "csr"), len(reference.bits)
    model = LogisticRegression(max_iter=1_000)
    model.fit(features[:known], reference.bits, reference.people)
    return np.asarray(model.predict(features[known:]), bool)
