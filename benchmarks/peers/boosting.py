"""scikit-learn's gradient-boosted trees, as a peer.

They are given each user's other attributes and degree, and the means over friends of those and of
the training labels. The number of trees is chosen on a fifth of the training users.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from benchmarks.peers.memory_graph import MemoryGraph

Matrix = NDArray[np.float64]

CODED_VALUES = 30  # this many of an attribute's commonest values get a column each
SETTINGS = {"learning_rate": 0.05, "max_iter": 500, "max_leaf_nodes": 16, "l2_regularization": 1}


def profile_columns(rows: pd.DataFrame, users: int) -> Matrix:
    """A row of features for each user, from the other attributes' `id`, `attribute` and `value`."""
    columns = [np.zeros((users, 0))]
    for _, attribute_rows in rows.groupby("attribute"):
        numbers = pd.to_numeric(attribute_rows.value, errors="coerce")
        if numbers.notna().all():
            columns.append(
                numbers.groupby(attribute_rows.id).mean().reindex(range(users)).to_numpy()[:, None]
            )
        common = (
            attribute_rows.value.value_counts()[:CODED_VALUES].loc[lambda sizes: sizes >= 20].index
        )
        indicators = (
            pd.get_dummies(attribute_rows.value[attribute_rows.value.isin(common)])
            .groupby(attribute_rows.id)
            .max()
        )
        columns.append(indicators.astype(float).reindex(range(users)).to_numpy())
    return np.hstack(columns)


def _inputs(graph: MemoryGraph, profiles: Matrix, labels: Matrix) -> Matrix:
    """Each user's own features, and the means of features and labels over their friends.

    The labels are NaN for all but the training users.
    """
    personal = np.column_stack([profiles, graph.friends.sum(axis=1)])
    to_average = np.hstack([personal, labels])
    known_friends = graph.friends @ (~np.isnan(to_average)).astype(float)
    means = (
        graph.friends
        @ np.nan_to_num(to_average)
        / np.where(known_friends > 0, known_friends, np.nan)
    )
    return np.asarray(np.nan_to_num(np.hstack([personal, means]), nan=-1e30))


def boosted_chances(graph: MemoryGraph, profiles: Matrix, seed: int) -> Matrix:
    """Each user's probability of each value."""
    is_training = graph.labels.any(axis=1, keepdims=True)
    inputs = _inputs(graph, profiles, np.where(is_training, graph.labels, np.nan))
    users, values = np.nonzero(graph.labels * (graph.labels.sum(axis=0) >= 5))
    model = _model(HistGradientBoostingClassifier, seed).fit(inputs[users], values)
    chances = np.zeros_like(graph.labels)
    chances[:, model.classes_] = model.predict_proba(inputs)
    return chances


def boosted_numbers(graph: MemoryGraph, profiles: Matrix, numbers: Matrix, seed: int) -> Matrix:
    """An estimate of each user's number. The trees minimise the absolute error, as it is scored."""
    inputs, is_training = _inputs(graph, profiles, numbers[:, None]), ~np.isnan(numbers)
    model = _model(HistGradientBoostingRegressor, seed).set_params(loss="absolute_error")
    return np.asarray(model.fit(inputs[is_training], numbers[is_training]).predict(inputs))


def _model(kind: Any, seed: int) -> Any:
    return kind(**SETTINGS, early_stopping=True, validation_fraction=0.2, random_state=seed % 2**32)
