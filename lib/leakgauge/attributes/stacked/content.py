"""The model of what users like and whom they know: a softmax regression for each fold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from leakgauge.attributes.stacked import FOLDS
from leakgauge.attributes.stacked.descent import descend, log_loss, log_softmax
from leakgauge.graph.dense import Floats

PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)  # as LIBLINEAR's C, the strongest first
SELF_TRAINING_ROUNDS = 2
LEAST_GAIN = 0.003  # of the held-out loss, for which a weaker penalty is worth trying
_TEMPERATURES = np.geomspace(0.25, 16, 19, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Examples:
    """Users to learn from. Those without a label have no shares, and the fold -1."""

    shares: Floats  # of each value among the user's own
    folds: NDArray[np.int64]
    validates: NDArray[np.bool_]  # whether the user may judge between models


@dataclass(frozen=True, eq=False)
class Content:
    weights: Floats  # folds by features by values, with the intercepts as a last feature
    c: float
    self_trained: bool
    converged: bool


def with_intercept(features: Any) -> Any:
    return sparse.hstack([features, np.ones((features.shape[0], 1), np.float32)], "csr")


def _fit(rows: Any, shares: Floats, c: float, start: Floats) -> tuple[Floats, bool]:
    penalty = np.full((rows.shape[1], 1), 1 / c, np.float32)
    penalty[-1] = 0.1  # only enough to keep the intercept of an absent value finite
    columns = rows.T.tocsr()

    def loss(weights: Floats) -> tuple[float, Floats]:
        value, slope = log_loss(rows @ weights, shares)
        pull = penalty * weights
        return value + float(np.vdot(pull, weights)) / 2, columns @ slope + pull

    squares = np.asarray(columns.power(2).sum(axis=1), np.float32).reshape(-1, 1)
    return descend(loss, start, squares / (2 * shares.shape[1]) + penalty)


def _held_out_loss(rows: Any, examples: Examples, weights: Floats) -> float:
    """At the best temperature, since the combiner will find that."""
    judges = [examples.validates & (examples.folds == fold) for fold in range(FOLDS)]
    logits = np.vstack([rows[judge] @ own for judge, own in zip(judges, weights, strict=True)])
    shares = np.vstack([examples.shares[judge] for judge in judges])
    base = np.log(shares.sum(axis=0) + 1)
    return min(log_loss(base + heat * (logits - base), shares)[0] for heat in _TEMPERATURES)


def _self_train(rows: Any, examples: Examples, fold: int, c: float, weights: Floats) -> Floats:
    """Refit with the more confident half of each value's predictions taken as labels."""
    is_known = (examples.folds >= 0) & (examples.folds != fold)
    for _ in range(SELF_TRAINING_ROUNDS):
        logs = log_softmax(rows @ weights)
        guesses, confidence = logs.argmax(axis=1), logs.max(axis=1)
        shares = examples.shares * is_known[:, None]
        for value in np.unique(guesses[~is_known]):
            users = np.flatnonzero(~is_known & (guesses == value))
            shares[users[confidence[users] > np.median(confidence[users])], value] = 1
        taken = shares.any(axis=1)
        weights = _fit(rows[taken], shares[taken], c, weights)[0]
    return weights


def fit_content(features: Any, examples: Examples) -> Content:
    """Cross-validation chooses the penalty, and whether unlabelled users help."""
    rows, is_labelled = with_intercept(features), examples.folds >= 0
    weights = np.zeros((FOLDS, rows.shape[1], examples.shares.shape[1]), np.float32)
    best, least = Content(weights, PENALTIES[0], False, True), np.inf
    for c in PENALTIES:
        taken = [is_labelled & (examples.folds != fold) for fold in range(FOLDS)]
        fits = [
            _fit(rows[users], examples.shares[users], c, start)
            for users, start in zip(taken, best.weights, strict=True)
        ]
        weights = np.stack([own for own, _ in fits])
        loss, before = _held_out_loss(rows, examples, weights), least
        if loss < least:
            best, least = Content(weights, c, False, all(settled for _, settled in fits)), loss
        if loss > (1 - LEAST_GAIN) * before:
            break
    if is_labelled.mean() < 0.5:
        weights = np.stack(
            [
                _self_train(rows, examples, fold, best.c, own)
                for fold, own in enumerate(best.weights)
            ]
        )
        if _held_out_loss(rows, examples, weights) < least:
            return Content(weights, best.c, True, best.converged)
    return best


def first_state(logits: Floats, known: Floats) -> Floats:
    """What a view passes along edges: its labels; and its labels or else the model's chances."""
    chances = np.exp(log_softmax(logits))
    return np.hstack([known, np.where(known.any(axis=1, keepdims=True), known, chances)])
