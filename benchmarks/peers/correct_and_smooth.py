"""Correct and Smooth (Huang, He, Singh, Lim and Benson, ICLR 2021), as a peer.

It has a linear base model on TF-IDF behaviors and a spectral embedding, and the autoscaled
correction. Its penalty and both of its strengths are tuned on a fifth of the training users.
"""

from __future__ import annotations

import warnings
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from benchmarks.peers.memory_graph import MemoryGraph

Matrix = NDArray[np.float64]

EMBEDDING_SIZE = 64
STEPS = 30
PENALTIES = (0.1, 1.0, 10.0)
STRENGTHS = (0.0, 0.3, 0.6, 0.8, 0.95)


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
    for _ in range(STEPS if strength else 0):
        state = (1 - strength) * start + strength * (matrix @ state)
    return state


def correct_and_smooth(graph: MemoryGraph, features: Any, seed: int) -> Matrix:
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
