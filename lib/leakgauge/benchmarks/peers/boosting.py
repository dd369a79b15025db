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

from leakgauge.benchmarks.peers.memory_graph import MemoryGraph

Matrix = NDArray[np.float64]

CODED_VALUES = 30  # of an attribute, the commonest, that get a column each
SETTINGS = {"learning_rate": 0.05, "max_iter": 500, "max_leaf_nodes": 16, "l2_regularization": 1}


def profile_columns(rows: pd.DataFrame, users: int) -> Matrix:
    """From the other attributes' `id`, `attribute` and `value`."""
    columns = [np.zeros((users, 0))]
    for _, own in rows.groupby("attribute"):
        numbers = pd.to_numeric(own.value, errors="coerce")
        if numbers.notna().all():
            columns.append(numbers.groupby(own.id).mean().reindex(range(users)).to_numpy()[:, None])
        common = own.value.value_counts()[:CODED_VALUES].loc[lambda sizes: sizes >= 20].index
        marks = pd.get_dummies(own.value[own.value.isin(common)]).groupby(own.id).max()
        columns.append(marks.astype(float).reindex(range(users)).to_numpy())
    return np.hstack(columns)


def _inputs(graph: MemoryGraph, profiles: Matrix, labels: Matrix) -> Matrix:
    """The labels are NaN for all but the training users."""
    own = np.column_stack([profiles, graph.friends.sum(axis=1)])
    spread = np.hstack([own, labels])
    known = graph.friends @ (~np.isnan(spread)).astype(float)
    means = graph.friends @ np.nan_to_num(spread) / np.where(known > 0, known, np.nan)
    return np.asarray(np.nan_to_num(np.hstack([own, means]), nan=-1e30))


def boosted_chances(graph: MemoryGraph, profiles: Matrix, seed: int) -> Matrix:
    trains = graph.labels.any(axis=1, keepdims=True)
    inputs = _inputs(graph, profiles, np.where(trains, graph.labels, np.nan))
    users, values = np.nonzero(graph.labels * (graph.labels.sum(axis=0) >= 5))
    model = _model(HistGradientBoostingClassifier, seed).fit(inputs[users], values)
    chances = np.zeros_like(graph.labels)
    chances[:, model.classes_] = model.predict_proba(inputs)
    return chances


def boosted_numbers(graph: MemoryGraph, profiles: Matrix, numbers: Matrix, seed: int) -> Matrix:
    """The trees minimise the absolute error, by which they are judged."""
    inputs, trains = _inputs(graph, profiles, numbers[:, None]), ~np.isnan(numbers)
    model = _model(HistGradientBoostingRegressor, seed).set_params(loss="absolute_error")
    return np.asarray(model.fit(inputs[trains], numbers[trains]).predict(inputs))


def _model(kind: Any, seed: int) -> Any:
    return kind(**SETTINGS, early_stopping=True, validation_fraction=0.2, random_state=seed % 2**32)
