"""From evidence to probabilities: the combiner, any trees that correct it, and a calibration."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.split import shares_of
from leakgauge.attributes.stacked import UNMASKED
from leakgauge.attributes.stacked.combiner import Combiner, fit_combiner
from leakgauge.attributes.stacked.evidence import UserEvidence
from leakgauge.attributes.stacked.lbfgs import minimize
from leakgauge.attributes.stacked.lookups import Lookup
from leakgauge.attributes.stacked.softmax import log_loss, log_softmax, softmax
from leakgauge.attributes.stacked.trees import Trees, fit_trees
from leakgauge.graph.chunks import Floats

TREE_VALUES = 12  # so many of the commonest values get trees
MIN_TREE_USERS = 100
RANK_CURVATURE = 0.2  # about that of a log-loss, so that the same tree settings suit a number
# On the part of the calibration that all values share, and on the part that is each value's own.
SHARED_PENALTY, VALUE_PENALTY = 1.0, 30.0


@dataclass(frozen=True, eq=False)
class TopModel:
    """The top of the stack. Its trees correct the logits of categories, or the rank of a number."""

    combiner: Combiner
    lookups: list[Lookup]
    knots: Floats | None  # the ranks of a number's bands
    trees: Trees | None = None
    calibration: Floats | None = None  # a row of slopes and one of offsets, for values' log-odds
    converged: bool = True

    @property
    def to_outputs(self) -> Floats:
        """Values by the trees' outputs, of which a number has one: its rank.

        Categories have an output for each of the commonest values, but two values need only one.
        """
        if self.knots is not None:
            return self.knots[:, None]
        values = np.eye(len(self.combiner.base_rates), dtype=np.float32)
        return values[:, 1:] if len(values) == 2 else values[:, :TREE_VALUES]

    def tree_inputs(self, evidence: UserEvidence, logits: Floats) -> Floats:
        return np.hstack(
            [softmax(logits) @ self.to_outputs, evidence.tree_columns(self.to_outputs)]
        )

    def corrected(self, evidence: UserEvidence, logits: Floats, fold: int) -> tuple[Floats, Floats]:
        """The logits and a number's ranks, after any trees have corrected one or the other."""
        is_number = self.knots is not None
        ranks = softmax(logits) @ self.to_outputs if is_number else logits[:, :0]
        if not self.trees:
            return logits, ranks
        shift = self.trees.corrections(self.tree_inputs(evidence, logits), fold)
        return (logits, ranks + shift) if is_number else (logits + shift @ self.to_outputs.T, ranks)

    def predict(self, evidence: UserEvidence, fold: int = UNMASKED) -> tuple[Floats, Floats]:
        """The probabilities; and a column of ranks for a number, or else no column.

        With a `fold`, only the trees that did not learn from that fold are used.
        """
        logits, ranks = self.corrected(evidence, self.combiner.logits(evidence), fold)
        if self.calibration is None:
            return softmax(logits), ranks
        slopes, offsets = self.calibration
        return _logistic(slopes * _log_odds(logits) + offsets).astype(np.float32), ranks


def _logistic(log_odds: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


def _log_odds(logits: Floats) -> NDArray[np.float64]:
    """Of each value against all the others."""
    logs = np.minimum(log_softmax(logits.astype(np.float64)), -1e-12)
    return np.asarray(logs - np.log(-np.expm1(logs)))


def fit_model(
    evidence: UserEvidence,
    labels: NDArray[Any],
    folds: NDArray[np.int8],
    base_rates: Floats,
    lookups: list[Lookup],
    knots: Floats | None = None,
    seed: int = 0,
) -> TopModel:
    """Fit the combiner, then any trees, and then the calibration.

    Each part learns from what the part before says of users whom that part did not learn from.
    """
    shares = shares_of(labels)
    centred_ranks = None if knots is None else (knots - knots @ base_rates).astype(np.float32)
    combiner, logits = fit_combiner(evidence, shares, folds, base_rates, centred_ranks)
    model = TopModel(combiner, lookups, knots, converged=combiner.converged)
    if evidence.numbers.size and len(folds) >= MIN_TREE_USERS and len(base_rates) > 1:
        model = replace(model, trees=_fit_trees(model, evidence, logits, shares, folds, seed))
    if knots is not None:
        return model
    if model.trees:
        held_out_folds = [folds == fold for fold in range(len(model.trees.forests))]
        parts = [
            model.corrected(evidence[in_fold], logits[in_fold], fold)[0]
            for fold, in_fold in enumerate(held_out_folds)
        ]
        logits = np.vstack(parts)
        labels = np.vstack([labels[in_fold] for in_fold in held_out_folds])
    calibration, converged = calibrate(logits, labels, base_rates)
    return replace(model, calibration=calibration, converged=model.converged and converged)


def _fit_trees(
    model: TopModel, evidence: UserEvidence, logits: Floats, shares: Floats, folds: Any, seed: int
) -> Trees | None:
    to_outputs = model.to_outputs
    misses = (softmax(logits) - shares) @ to_outputs

    def loss_of_logits(users: Any, shift: Floats) -> tuple[float, Floats, Floats]:
        loss, gradients = log_loss(logits[users] + shift @ to_outputs.T, shares[users])
        probabilities = (gradients + shares[users]) @ to_outputs
        return loss, gradients @ to_outputs, np.maximum(probabilities * (1 - probabilities), 1e-6)

    def loss_of_ranks(users: Any, shift: Floats) -> tuple[float, Floats, Floats]:
        errors = misses[users] + shift
        curvatures = np.full_like(errors, RANK_CURVATURE)
        return float((errors**2).sum()), errors * curvatures, curvatures

    loss = loss_of_logits if model.knots is None else loss_of_ranks
    return fit_trees(model.tree_inputs(evidence, logits), to_outputs.shape[1], folds, loss, seed)


def calibrate(
    logits: Floats, has_value: NDArray[np.bool_], base_rates: Floats
) -> tuple[Floats, bool]:
    """Platt's scaling of each value's held-out log-odds, and whether its fit converged.

    Each value is scaled by itself, so the probabilities of a user who has several values can add up
    to more than 1. The parameters are changes to the slope 1 and the offset 0: a first column that
    all values share, and then a column for each value.
    """
    base_odds = _log_odds(np.log(base_rates)[None])
    odds = (_log_odds(logits) - base_odds).astype(np.float32)
    penalties = np.array([SHARED_PENALTY, *[VALUE_PENALTY] * len(base_rates)], np.float32)

    def loss(changes: Floats) -> tuple[float, Floats]:
        slopes, offsets = changes[:, :1] + changes[:, 1:]
        scores = (1 + slopes) * odds + (offsets + base_odds).astype(np.float32)
        errors, penalty_gradient = _logistic(scores) - has_value, penalties * changes
        by_value = np.array([(errors * odds).sum(axis=0), errors.sum(axis=0)])
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        penalty = np.vdot(penalty_gradient, changes) / 2
        total = (softplus - has_value * scores).sum(dtype=float) + penalty
        return float(total), np.column_stack([by_value.sum(axis=1), by_value]) + penalty_gradient

    probabilities = softmax(logits)
    variances = probabilities * (1 - probabilities)
    by_value = np.array([(variances * odds**2).sum(axis=0), variances.sum(axis=0)])
    curvature = np.column_stack([by_value.sum(axis=1), by_value]) + penalties
    changes, converged = minimize(loss, np.zeros_like(curvature), curvature)
    slopes, offsets = changes[:, :1] + changes[:, 1:]
    slopes = np.maximum(1 + slopes, 0.1)
    return np.array([slopes, offsets + base_odds[0] * (1 - slopes)], np.float32), converged
