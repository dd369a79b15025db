"""`stacked` beside Correct and Smooth (Huang, He, Singh, Lim and Benson, ICLR 2021).

The peer has a linear base model on TF-IDF behaviors and a spectral embedding, and the autoscaled
correction. Its penalty and both of its strengths are tuned on a fifth of the training users.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import mean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from leakgauge.attributes.audit import prepare
from leakgauge.attributes.evaluation import measure
from leakgauge.attributes.exposure import measure_exposure
from leakgauge.attributes.settings import InferSettings
from leakgauge.attributes.setups import Source, load
from leakgauge.attributes.signals import compute_signals
from leakgauge.benchmarks.memory_graph import MemoryGraph, dense_matrix
from leakgauge.benchmarks.timing import Measured, timed
from leakgauge.errors import InputError
from leakgauge.report.page import TextTable
from leakgauge.runs.workspace import Workspace
from leakgauge.tables.reader import Table

Matrix = NDArray[np.float64]

SEEDS = 3
EMBEDDING = 64
STEPS = 30
PENALTIES = (0.1, 1.0, 10.0)
STRENGTHS = (0.0, 0.3, 0.6, 0.8, 0.95)


def _features(graph: MemoryGraph) -> Any:
    """Behaviors, and the leading eigenvectors of the regularised adjacency matrix."""
    users, degrees = graph.friends.shape[0], graph.friends.sum(axis=1).astype(float)
    tau = max(degrees.mean(), 1)
    scale = (degrees + tau) ** -0.5

    def apply(vector: Matrix) -> Any:
        return scale * (graph.friends @ (scale * vector) + tau * (scale @ vector) / users)

    operator = LinearOperator((users, users), apply, dtype=float)
    vectors = eigsh(operator, min(EMBEDDING, users - 2), which="LA", v0=np.ones(users), tol=1e-3)[1]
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
    validates = is_labelled & (np.random.default_rng(seed).random(len(labels)) < 0.2)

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
        return float(graph.labels[validates, scores[validates].argmax(axis=1)].mean())

    fitted = is_labelled & ~validates
    bases = {c: base(fitted, c) for c in PENALTIES}
    c = max(bases, key=lambda c: precision(bases[c]))
    corrected = {strength: correct(bases[c], fitted, strength) for strength in STRENGTHS}
    first, second = max(
        product(STRENGTHS, repeat=2),
        key=lambda pair: precision(_spread(matrix, corrected[pair[0]], pair[1])),
    )
    return _spread(matrix, correct(base(is_labelled, c), is_labelled, first), second)


def compare(
    source: Source, targets: Table | None, settings: InferSettings, workspace: Workspace
) -> Measured:
    """Both see the same split. The seeds vary their folds."""
    settings = replace(settings, methods=("stacked",))
    loaded = load(source, targets, settings, workspace)
    attacker, split = prepare(loaded, settings)
    if not split.counts["scored_users"]:
        raise InputError("no target has a known value to score on")
    graph, truth = MemoryGraph.of(attacker), dense_matrix(loaded.engine, split.truth)
    features, scored = _features(graph), np.flatnonzero(truth.any(axis=1))

    runs: dict[str, list[dict[str, float]]] = {"stacked": [], "correct-and-smooth": []}
    for seed in range(settings.seed, settings.seed + SEEDS):
        engine = replace(loaded.engine, workspace=workspace.within(f"seed {seed}"))
        engine.workspace.root.delete()
        own = replace(attacker, engine=engine, settings=replace(settings, seed=seed))
        signals, seconds = timed(partial(compute_signals, own, {}))
        found = measure(own, signals, split, {})
        precision = found.methods["stacked"].top_k[0].precision.estimate
        error = measure_exposure(found.tallies["stacked"]).calibration_error
        runs["stacked"].append(
            {"precision": precision, "seconds": seconds, "calibration_error": error}
        )
        scores, seconds = timed(partial(correct_and_smooth, graph, features, seed))
        precision = float(truth[scored, scores[scored].argmax(axis=1)].mean())
        runs["correct-and-smooth"].append({"precision": precision, "seconds": seconds})

    rows = [
        [
            name,
            f"{mean(run['precision'] for run in own):.3f}",
            " ".join(f"{run['precision']:.3f}" for run in own),
            f"{mean(run['calibration_error'] for run in own):.3f}" if name == "stacked" else "-",
            f"{mean(run['seconds'] for run in own):.1f}",
        ]
        for name, own in runs.items()
    ]
    header = ["method", "mean", "each seed", "calibration error", "seconds"]
    return Measured(
        {"results": runs, "counts": split.counts},
        [TextTable(f"Top-1 precision on {len(scored):,} users", header, rows)],
    )
