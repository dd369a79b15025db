"""The model of what users like, whom they know and what else they disclose, for each fold."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.split import shares_of
from leakgauge.attributes.stacked import FOLDS
from leakgauge.attributes.stacked.descent import descend, log_loss, log_softmax
from leakgauge.attributes.stacked.features import Features, Sample
from leakgauge.engines.engine import Answered, Pieces, numbers
from leakgauge.graph.chunks import Flags, Floats

if TYPE_CHECKING:
    from leakgauge.attributes.methods.signals import Attacker

PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)  # as LIBLINEAR's C, the strongest first
SELF_TRAINING_ROUNDS = 2
LEAST_GAIN = 0.003  # of the held-out loss, for which a weaker penalty is worth trying
_TEMPERATURES = np.geomspace(0.25, 16, 19, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Examples:
    """Users to learn from. Those without a label have no shares, and the fold -1."""

    features: Any
    shares: Floats  # of each value among the user's own
    folds: NDArray[np.int8]
    validates: Flags  # whether the user may judge between models


@dataclass(frozen=True, eq=False)
class HeldOut:
    """How one fold's model does on that fold's users."""

    logits: Floats
    shares: Floats
    converged: bool


@dataclass(frozen=True, eq=False)
class Content:
    weights: Pieces[Floats]  # for each view: features by values. The last is the folds' mean
    intercepts: Floats  # the last row of the last
    c: float
    self_trained: bool
    converged: bool


def fit_softmax(rows: Any, shares: Floats, c: float, start: Floats) -> tuple[Floats, bool]:
    """The last feature is the constant."""
    penalty = np.full((rows.shape[1], 1), 1 / c, np.float32)
    penalty[-1] = 0.1  # only enough to keep the intercept of an absent value finite
    columns = rows.T.tocsr()

    def loss(weights: Floats) -> tuple[float, Floats]:
        value, slope = log_loss(rows @ weights, shares)
        pull = penalty * weights
        return value + float(np.vdot(pull, weights)) / 2, columns @ slope + pull

    squares = np.asarray(columns.power(2).sum(axis=1), np.float32).reshape(-1, 1)
    return descend(loss, start, squares / (2 * shares.shape[1]) + penalty)


def _fit_fold(c: float, fold: int, joined: list[Examples], *start: Floats) -> Answered[Floats]:
    (own,) = joined
    known = (own.folds >= 0) & (own.folds != fold)
    zeros = np.zeros((own.features.shape[1], own.shares.shape[1]), np.float32)
    fitted = fit_softmax(own.features[known], own.shares[known], c, start[0] if start else zeros)
    return _judged(fold, own, *fitted)


def _self_train(c: float, fold: int, joined: list[Examples], weights: Floats) -> Answered[Floats]:
    """Refit with the more confident half of each value's predictions taken as labels."""
    (own,), converged = joined, True
    is_known = (own.folds >= 0) & (own.folds != fold)
    for _ in range(SELF_TRAINING_ROUNDS):
        logs = log_softmax(own.features @ weights)
        guesses, confidence = logs.argmax(axis=1), logs.max(axis=1)
        shares = own.shares * is_known[:, None]
        for value in np.unique(guesses[~is_known]):
            users = np.flatnonzero(~is_known & (guesses == value))
            shares[users[confidence[users] > np.median(confidence[users])], value] = 1
        taken = shares.any(axis=1)
        weights, has_settled = fit_softmax(own.features[taken], shares[taken], c, weights)
        converged &= has_settled
    return _judged(fold, own, weights, converged)


def _judged(fold: int, own: Examples, weights: Floats, converged: bool) -> Answered[Floats]:
    judges = own.validates & (own.folds == fold)
    return Answered(weights, HeldOut(own.features[judges] @ weights, own.shares[judges], converged))


def _held_out_loss(fits: Pieces[Floats]) -> float:
    """At the best temperature, since the combiner will find that."""
    logits = np.vstack([fold.logits for fold in fits.answers])
    shares = np.vstack([fold.shares for fold in fits.answers])
    base = np.log(shares.sum(axis=0) + 1)
    return min(log_loss(base + heat * (logits - base), shares)[0] for heat in _TEMPERATURES)


def _send_examples(
    sample: Sample, features: Any, held: Flags, validates: Flags
) -> Iterator[tuple[int, tuple[int, Examples]]]:
    kept = sample.is_example
    own = Examples(features[kept], shares_of(held[kept]), sample.folds[kept], validates[kept])
    yield 0, (sample.span.start, own)


def _join(received: list[tuple[int, Examples]]) -> Answered[Examples]:
    """The answer is the share of the examples that have a label."""
    from scipy import sparse

    parts = [part for _, part in sorted(received, key=lambda pair: pair[0])]
    shares, folds, validates = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("shares", "folds", "validates")
    )
    features = sparse.vstack([part.features for part in parts], "csr")
    return Answered(Examples(features, shares, folds, validates), float((folds >= 0).mean()))


def fit_content(attacker: Attacker, features: Features) -> Content:
    """Cross-validation chooses the penalty, and whether unlabelled users help."""
    engine, training, folds = attacker.engine, attacker.training, numbers(FOLDS)
    inputs = features.sample, features.rows, training.labels, training.validates
    examples = engine.map(_join, engine.send(_send_examples, *inputs))
    best = engine.map(partial(_fit_fold, PENALTIES[0]), folds, examples.whole())
    chosen, least, tried = PENALTIES[0], _held_out_loss(best), list(best.answers)
    for c in PENALTIES[1:]:
        fits = engine.map(partial(_fit_fold, c), folds, examples.whole(), best)
        tried += fits.answers
        loss, before = _held_out_loss(fits), least
        if loss < least:
            best, chosen, least = fits, c, loss
        if not loss <= (1 - LEAST_GAIN) * before:
            break
    self_trained = False
    if examples.answers[0] < 0.5:
        fits = engine.map(partial(_self_train, chosen), folds, examples.whole(), best)
        tried += fits.answers
        if _held_out_loss(fits) < least:
            best, self_trained = fits, True
    views = engine.map(_for_view, numbers(FOLDS + 1), best.whole())
    # A fit that stopped short may have lost its comparison for that reason alone.
    return Content(
        views, views.answers[-1], chosen, self_trained, all(fold.converged for fold in tried)
    )


def _for_view(view: int, weights: list[Floats]) -> Answered[Floats]:
    own = weights[view] if view < FOLDS else np.mean(weights, axis=0)
    return Answered(own, own[-1:].copy())
