"""Other attacks on a graph that fits in memory: VIAL's walk, Correct and Smooth, boosted trees."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from leakgauge import GraphStore
from leakgauge.attributes.methods import RESTART, walk_steps

Matrix = NDArray[np.float64]

# Of Correct and Smooth.
EMBEDDING_SIZE = 64
SPREADING_STEPS = 30
PENALTIES = (0.1, 1.0, 10.0)
STRENGTHS = (0.0, 0.3, 0.6, 0.8, 0.95)
# Of the boosted trees.
CODED_VALUES = 30  # this many of an attribute's commonest values get a column each
TREES = {"learning_rate": 0.05, "max_iter": 500, "max_leaf_nodes": 16, "l2_regularization": 1}


def read_rows(store: GraphStore, table: str, *columns: str) -> pd.DataFrame:
    """A stored table, read past Spark, which would not bring so many rows to the driver."""
    return (store.location / table).read_arrow(columns).to_pandas()


def friends_matrix(store: GraphStore) -> Any:
    edges, users = read_rows(store, "edges", "src", "dst"), store.counts["users"]
    ones = np.ones(len(edges), np.float32)
    one_way = sparse.csr_array((ones, (edges.src, edges.dst)), (users, users))
    return one_way + one_way.T


@dataclass(frozen=True, eq=False)
class MemoryGraph:
    """A graph as SciPy matrices, with a row for each id of its store."""

    friends: Any
    behaviors: Any
    labels: Matrix  # users by values, for the training users

    @classmethod
    def of(cls, store: GraphStore, labels: NDArray[np.bool_]) -> MemoryGraph:
        rows = read_rows(store, "behaviors", "id", "item", "value")
        shape = store.counts["users"], store.counts["items"]
        behaviors = sparse.csr_array((rows["value"], (rows["id"], rows["item"])), shape, float)
        return cls(friends_matrix(store), behaviors, labels.astype(float))


def _row_means(matrix: Any) -> Any:
    """The matrix that takes a mean over each row's entries."""
    return sparse.diags_array(1 / np.maximum(matrix.sum(axis=1), 1e-30)) @ matrix


class SingleWalk:
    """VIAL as first published: the probability mass of one target's walk, moved step by step.

    The walk goes to a friend, or through a hub (an item or an attribute value) to another user who
    has it. Each kind of link that a user has gets an equal share.
    """

    def __init__(self, graph: MemoryGraph) -> None:
        liked = sparse.csr_array(
            (np.ones(graph.behaviors.nnz), graph.behaviors.indices, graph.behaviors.indptr),
            graph.behaviors.shape,
        )
        shared = liked, sparse.csr_array(graph.labels)
        self._link_kinds = np.maximum(
            1, sum(links.sum(axis=1) > 0 for links in (graph.friends, *shared))
        )
        self._to_friends = _row_means(graph.friends).T.tocsr()
        self._by_hubs = [
            (_row_means(links).T.tocsr(), _row_means(links.T).T.tocsr()) for links in shared
        ]
        self._votes = _row_means(shared[1]).T.tocsr()

    def votes(self, target: int) -> NDArray[np.float64]:
        """The walk's final mass on each attribute value."""
        mass = np.zeros(len(self._link_kinds))
        mass[target] = 1
        for _ in range(walk_steps(len(mass))):
            per_kind = (1 - RESTART) * mass / self._link_kinds
            mass = self._to_friends @ per_kind + sum(
                from_hubs @ (to_hubs @ per_kind) for to_hubs, from_hubs in self._by_hubs
            )
            mass[target] += RESTART
        return np.asarray(self._votes @ mass)


def spectral_features(graph: MemoryGraph) -> Any:
    """Behaviors, and the leading eigenvectors of the regularised adjacency matrix."""
    users, degrees = graph.friends.shape[0], graph.friends.sum(axis=1).astype(float)
    tau = max(degrees.mean(), 1)
    scale = (degrees + tau) ** -0.5

    def apply(vector: Matrix) -> Any:
        return scale * (graph.friends @ (scale * vector) + tau * (scale @ vector) / users)

    operator = LinearOperator((users, users), apply, dtype=float)
    vectors = eigsh(
        operator, min(EMBEDDING_SIZE, users - 2), which="LA", v0=np.ones(users), tol=1e-3
    )[1]
    liked = [TfidfTransformer().fit_transform(graph.behaviors)] if graph.behaviors.nnz else []
    return sparse.hstack([*liked, sparse.csr_array(normalize(vectors))], "csr")


def _spread(matrix: Any, start: Matrix, strength: float) -> Matrix:
    state = start
    for _ in range(SPREADING_STEPS if strength else 0):
        state = (1 - strength) * start + strength * (matrix @ state)
    return state


def correct_and_smooth(graph: MemoryGraph, features: Any, seed: int) -> Matrix:
    """Correct and Smooth (Huang, He, Singh, Lim and Benson, ICLR 2021).

    It has a linear base model on TF-IDF behaviors and a spectral embedding, and the autoscaled
    correction. Its penalty and both of its strengths are tuned on a fifth of the training users.
    """
    scale = sparse.diags_array(np.maximum(graph.friends.sum(axis=1), 1) ** -0.5)
    matrix, labels = scale @ graph.friends @ scale, normalize(graph.labels, "l1")
    is_labelled = labels.any(axis=1)
    is_validation = is_labelled & (np.random.default_rng(seed).random(len(labels)) < 0.2)

    def base(known: NDArray[np.bool_], c: float) -> Matrix:
        users, values = np.nonzero(labels * known[:, None])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            model = LogisticRegression(C=c, max_iter=200).fit(
                features[users], values, labels[users, values]
            )
        chances: Matrix = np.zeros_like(labels)
        chances[:, model.classes_] = model.predict_proba(features)
        return chances

    def correct(chances: Matrix, known: NDArray[np.bool_], strength: float) -> Matrix:
        errors = (labels - chances) * known[:, None]
        corrected = chances + np.abs(errors).sum() / known.sum() * normalize(
            _spread(matrix, errors, strength), "l1"
        )
        return np.asarray(np.where(known[:, None], labels, corrected))

    def precision(scores: Matrix) -> float:
        return float(graph.labels[is_validation, scores[is_validation].argmax(axis=1)].mean())

    is_fitted = is_labelled & ~is_validation
    bases = {c: base(is_fitted, c) for c in PENALTIES}
    c = max(bases, key=lambda c: precision(bases[c]))
    corrected = {strength: correct(bases[c], is_fitted, strength) for strength in STRENGTHS}
    correct_strength, smooth_strength = max(
        product(STRENGTHS, repeat=2),
        key=lambda pair: precision(_spread(matrix, corrected[pair[0]], pair[1])),
    )
    return _spread(
        matrix, correct(base(is_labelled, c), is_labelled, correct_strength), smooth_strength
    )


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


def _tree_inputs(graph: MemoryGraph, profiles: Matrix, labels: Matrix) -> Matrix:
    """Each user's profile and degree, and the means of those and of the labels over their friends.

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
    inputs = _tree_inputs(graph, profiles, np.where(is_training, graph.labels, np.nan))
    users, values = np.nonzero(graph.labels * (graph.labels.sum(axis=0) >= 5))
    model = _trees(HistGradientBoostingClassifier, seed).fit(inputs[users], values)
    chances = np.zeros_like(graph.labels)
    chances[:, model.classes_] = model.predict_proba(inputs)
    return chances


def boosted_numbers(graph: MemoryGraph, profiles: Matrix, numbers: Matrix, seed: int) -> Matrix:
    """An estimate of each user's number. The trees minimise the absolute error, as it is scored."""
    inputs, is_training = _tree_inputs(graph, profiles, numbers[:, None]), ~np.isnan(numbers)
    model = _trees(HistGradientBoostingRegressor, seed).set_params(loss="absolute_error")
    return np.asarray(model.fit(inputs[is_training], numbers[is_training]).predict(inputs))


def _trees(kind: Any, seed: int) -> Any:
    """Gradient-boosted trees, whose number is chosen on a fifth of the training users."""
    return kind(**TREES, early_stopping=True, validation_fraction=0.2, random_state=seed % 2**32)
