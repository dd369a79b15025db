"""The content model: a softmax regression on a user's items, friends and other attributes.

One is fitted for each masking. "Content" is the user's own features, as opposed to the labels of
the users around them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.split import shares_of
from leakgauge.attributes.stacked import FOLDS, UNMASKED
from leakgauge.attributes.stacked.features import ContentFeatures
from leakgauge.attributes.stacked.folds import UserSample
from leakgauge.attributes.stacked.lbfgs import minimize
from leakgauge.attributes.stacked.softmax import log_loss, log_softmax
from leakgauge.engines.engine import PieceAndAnswer, Pieces, numbers
from leakgauge.graph.chunks import Flags, Floats

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import GraphAttacker

PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)  # as LIBLINEAR's C, the strongest first
SELF_TRAINING_ROUNDS = 2
MIN_GAIN = 0.003  # the share of the held-out loss that a penalty must save, to try a weaker one
_LOGIT_SCALES = np.geomspace(0.25, 16, 19, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class ContentExamples:
    """Users to learn from. Those without a label have shares of zero, and the fold -1."""

    features: Any
    shares: Floats  # of each value among the user's own
    folds: NDArray[np.int8]
    is_validation_user: Flags  # whether models may be compared on the user


@dataclass(frozen=True, eq=False)
class HeldOutLogits:
    """What one fold's model says of the validation users in that fold, and their true labels."""

    logits: Floats
    shares: Floats
    converged: bool


@dataclass(frozen=True, eq=False)
class ContentModel:
    weights: Pieces[Floats]  # for each masking: features by values. The last is the others' mean
    intercepts: Floats  # of the unmasked model: its weights for the constant feature
    c: float  # the penalty that was chosen
    self_trained: bool  # whether it also learned from its own guesses
    converged: bool


def fit_softmax(rows: Any, shares: Floats, c: float, start: Floats) -> tuple[Floats, bool]:
    """The weights, and whether their fit converged. The last feature is the constant."""
    penalty = np.full((rows.shape[1], 1), 1 / c, np.float32)
    penalty[-1] = 0.1  # only enough to keep the intercept of an absent value finite
    columns = rows.T.tocsr()

    def loss(weights: Floats) -> tuple[float, Floats]:
        total, gradient = log_loss(rows @ weights, shares)
        penalty_gradient = penalty * weights
        total += float(np.vdot(penalty_gradient, weights)) / 2
        return total, columns @ gradient + penalty_gradient

    squares = np.asarray(columns.power(2).sum(axis=1), np.float32).reshape(-1, 1)
    return minimize(loss, start, squares / (2 * shares.shape[1]) + penalty)


def _fit_fold(
    c: float, fold: int, joined: list[ContentExamples], *start: Floats
) -> PieceAndAnswer[Floats]:
    """Fit without one fold. `start` holds the weights to start from, if there are any."""
    (examples,) = joined
    known = (examples.folds >= 0) & (examples.folds != fold)
    zeros = np.zeros((examples.features.shape[1], examples.shares.shape[1]), np.float32)
    fitted = fit_softmax(
        examples.features[known], examples.shares[known], c, start[0] if start else zeros
    )
    return _with_held_out_logits(fold, examples, *fitted)


def _self_train(
    c: float, fold: int, joined: list[ContentExamples], weights: Floats
) -> PieceAndAnswer[Floats]:
    """Refit with the more confident half of each value's predictions taken as labels."""
    (examples,), converged = joined, True
    is_known = (examples.folds >= 0) & (examples.folds != fold)
    for _ in range(SELF_TRAINING_ROUNDS):
        logs = log_softmax(examples.features @ weights)
        guesses, confidence = logs.argmax(axis=1), logs.max(axis=1)
        shares = examples.shares * is_known[:, None]
        for value in np.unique(guesses[~is_known]):
            users = np.flatnonzero(~is_known & (guesses == value))
            shares[users[confidence[users] > np.median(confidence[users])], value] = 1
        taken = shares.any(axis=1)
        weights, has_converged = fit_softmax(examples.features[taken], shares[taken], c, weights)
        converged &= has_converged
    return _with_held_out_logits(fold, examples, weights, converged)


def _with_held_out_logits(
    fold: int, examples: ContentExamples, weights: Floats, converged: bool
) -> PieceAndAnswer[Floats]:
    is_held_out = examples.is_validation_user & (examples.folds == fold)
    return PieceAndAnswer(
        weights,
        HeldOutLogits(
            examples.features[is_held_out] @ weights, examples.shares[is_held_out], converged
        ),
    )


def _held_out_loss(fits: Pieces[Floats]) -> float:
    """At the best scaling of the logits, since the combiner will find that scaling."""
    logits = np.vstack([fold.logits for fold in fits.answers])
    shares = np.vstack([fold.shares for fold in fits.answers])
    usual = np.log(shares.sum(axis=0) + 1)
    return min(log_loss(usual + scale * (logits - usual), shares)[0] for scale in _LOGIT_SCALES)


def _send_examples(
    sample: UserSample, features: Any, has_value: Flags, is_validation_user: Flags
) -> Iterator[tuple[int, tuple[int, ContentExamples]]]:
    kept = sample.is_example
    examples = ContentExamples(
        features[kept], shares_of(has_value[kept]), sample.folds[kept], is_validation_user[kept]
    )
    yield 0, (sample.span.start, examples)


def _join(received: list[tuple[int, ContentExamples]]) -> PieceAndAnswer[ContentExamples]:
    """All chunks' examples, in the order of their ids. The answer is the share with a label."""
    from scipy import sparse

    parts = [part for _, part in sorted(received, key=lambda pair: pair[0])]
    shares, folds, is_validation_user = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("shares", "folds", "is_validation_user")
    )
    features = sparse.vstack([part.features for part in parts], "csr")
    return PieceAndAnswer(
        ContentExamples(features, shares, folds, is_validation_user), float((folds >= 0).mean())
    )


def fit_content(attacker: GraphAttacker, features: ContentFeatures) -> ContentModel:
    """Cross-validation chooses the penalty, and whether to learn from unlabelled users too."""
    engine, training, folds = attacker.engine, attacker.training, numbers(FOLDS)
    inputs = features.sample, features.rows, training.labels, training.is_validation_user
    examples = engine.map(_join, engine.send(_send_examples, *inputs))
    best = engine.map(partial(_fit_fold, PENALTIES[0]), folds, examples.whole())
    chosen, best_loss, tried = PENALTIES[0], _held_out_loss(best), list(best.answers)
    for c in PENALTIES[1:]:
        fits = engine.map(partial(_fit_fold, c), folds, examples.whole(), best)
        tried += fits.answers
        loss, before = _held_out_loss(fits), best_loss
        if loss < best_loss:
            best, chosen, best_loss = fits, c, loss
        if not loss <= (1 - MIN_GAIN) * before:
            break
    self_trained = False
    if examples.answers[0] < 0.5:
        fits = engine.map(partial(_self_train, chosen), folds, examples.whole(), best)
        tried += fits.answers
        if _held_out_loss(fits) < best_loss:
            best, self_trained = fits, True
    weights = engine.map(_weights_for_masking, numbers(FOLDS + 1), best.whole())
    # Every fit must converge, since one that stopped short may have lost for that reason alone.
    converged = all(fold.converged for fold in tried)
    return ContentModel(weights, weights.answers[-1], chosen, self_trained, converged)


def _weights_for_masking(masking: int, by_fold: list[Floats]) -> PieceAndAnswer[Floats]:
    """The answer is the intercepts."""
    weights = np.mean(by_fold, axis=0) if masking == UNMASKED else by_fold[masking]
    return PieceAndAnswer(weights, weights[-1:].copy())
