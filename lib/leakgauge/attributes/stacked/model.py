"""The top model, which turns evidence into probabilities. It has three parts:

1. The combiner weighs the predictors.
2. Boosted trees correct the combiner, where evidence tells more in combination than alone.
3. A calibration makes the probabilities mean what they say.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats
from leakgauge.attributes.labels import shares_of
from leakgauge.attributes.stacked import FOLDS, UNMASKED
from leakgauge.attributes.stacked.combiner import Combiner, fit_combiner
from leakgauge.attributes.stacked.context import Lookup
from leakgauge.attributes.stacked.evidence import (
    UserEvidence,
)
from leakgauge.attributes.stacked.fitting import (
    log_loss,
    log_softmax,
    logistic,
    minimize,
    softmax,
)

TREE_VALUES = 12  # so many of the commonest values get trees
MIN_TREE_USERS = 100
RANK_CURVATURE = 0.2  # about that of a log-loss, so that the same tree settings suit a number
MAX_ROUNDS = 300
PATIENCE = 12  # rounds without a gain
MIN_TREE_GAIN = 0.002  # the share of the held-out loss that trees must save, to be used at all
# A fold gets trees of its own, so that it can be held out. No more folds do than it takes to hold
# out so many users.
HELD_OUT_USERS = 5_000
TREE_SETTINGS = {
    "max_depth": 4,
    "eta": 0.1,
    "subsample": 0.8,
    "colsample_bynode": 0.5,
    "min_child_weight": 3,
    "lambda": 10,
    "max_bin": 128,
    "base_score": 0,
    "nthread": 1,
    "disable_default_eval_metric": True,
}

# On the part of the calibration that all values share, and on the part that is each value's own.
SHARED_CALIBRATION_PENALTY, OWN_CALIBRATION_PENALTY = 1.0, 30.0

# From some users and the corrections to their outputs, to the loss, its gradients and curvatures.
TreeLoss = Callable[[Flags, Floats], tuple[float, Floats, Floats]]


@dataclass(frozen=True, eq=False)
class TopModel:
    """The top of the stack. Its trees correct the logits of categories, or the rank of a number."""

    combiner: Combiner
    lookups: list[Lookup]
    knots: Floats | None  # the ranks of a number's bands
    # For each of the first folds, trees that have not seen it, in XGBoost's own format.
    forests: Sequence[bytes] = ()
    calibration: Floats | None = None  # a row of slopes and one of offsets, for values' log-odds
    converged: bool = True
    loss: float = 0.0  # the mean log-loss on held-out users, before the calibration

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
        if not self.forests:
            return logits, ranks
        forests = self.forests[fold : fold + 1] or self.forests
        shift = _corrections(forests, self.tree_inputs(evidence, logits))
        return (logits, ranks + shift) if is_number else (logits + shift @ self.to_outputs.T, ranks)

    def predict(self, evidence: UserEvidence, fold: int = UNMASKED) -> tuple[Floats, Floats]:
        """The probabilities; and a column of ranks for a number, or else no column.

        With a `fold`, only the weights and trees that did not learn from that fold are used.
        """
        logits, ranks = self.corrected(evidence, self.combiner.logits(evidence, fold), fold)
        if self.calibration is None:
            return softmax(logits), ranks
        slopes, offsets = self.calibration
        return logistic(slopes * _log_odds(logits) + offsets).astype(np.float32), ranks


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
    predictors = evidence.predictors(base_rates, centred_ranks)
    combiner, logits = fit_combiner(predictors, shares, folds, base_rates, centred_ranks)
    model = TopModel(combiner, lookups, knots, converged=combiner.converged)
    if evidence.numbers.size and len(folds) >= MIN_TREE_USERS and len(base_rates) > 1:
        model = replace(model, forests=_fit_trees(model, evidence, logits, shares, folds, seed))
    if knots is not None:
        return replace(model, loss=log_loss(logits, shares)[0] / max(1, len(logits)))
    if model.forests:
        held_out_folds = [folds == fold for fold in range(len(model.forests))]
        parts = [
            model.corrected(evidence[in_fold], logits[in_fold], fold)[0]
            for fold, in_fold in enumerate(held_out_folds)
        ]
        logits = np.vstack(parts)
        labels = np.vstack([labels[in_fold] for in_fold in held_out_folds])
    calibration, converged = calibrate(logits, labels, base_rates)
    loss = log_loss(logits, shares_of(labels))[0] / max(1, len(logits))
    return replace(
        model, calibration=calibration, converged=model.converged and converged, loss=loss
    )


def _corrections(forests: Sequence[bytes], inputs: Floats) -> Floats:
    """Users by outputs: the mean of what these forests say."""
    each = [_load_forest(forest).inplace_predict(inputs) for forest in forests]
    return np.asarray(np.mean(each, axis=0).reshape(len(inputs), -1))


@lru_cache(FOLDS)
def _load_forest(forest: bytes) -> Any:
    import xgboost

    return xgboost.Booster({"nthread": 1}, model_file=bytearray(forest))


def _fit_trees(
    model: TopModel, evidence: UserEvidence, logits: Floats, shares: Floats, folds: Any, seed: int
) -> list[bytes]:
    """Grow the folds' forests in step while their held-out users gain. None if they gain little."""
    to_outputs, inputs = model.to_outputs, model.tree_inputs(evidence, logits)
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
    growing = [
        _GrowingForest(inputs, to_outputs.shape[1], folds == fold, loss, seed)
        for fold in range(min(FOLDS, ceil(FOLDS * HELD_OUT_USERS / len(folds))))
    ]
    losses = [sum(forest.held_out_loss() for forest in growing)]
    while len(losses) <= min(MAX_ROUNDS, int(np.argmin(losses)) + PATIENCE):
        for forest in growing:
            forest.grow()
        losses.append(sum(forest.held_out_loss() for forest in growing))
    if not min(losses) < (1 - MIN_TREE_GAIN) * losses[0]:
        return []
    rounds = int(np.argmin(losses))
    return [bytes(forest.booster[:rounds].save_raw()) for forest in growing]


class _GrowingForest:
    """One fold's XGBoost model, grown a round at a time on a loss of ours."""

    def __init__(
        self,
        inputs: Floats,
        outputs: int,
        is_held_out: Flags,
        loss: TreeLoss,
        seed: int,
    ) -> None:
        import xgboost

        self._loss, self._outputs, self._rounds = loss, outputs, 0
        self._training, self._held_out = (
            (users, xgboost.DMatrix(inputs[users], np.zeros((users.sum(), outputs)), nthread=1))
            for users in (~is_held_out, is_held_out)
        )
        settings = TREE_SETTINGS | {"seed": seed % 2**31, "seed_per_iteration": True}
        self.booster = xgboost.Booster(settings, [self._training[1], self._held_out[1]])

    def _current_loss(self, users: Flags, matrix: Any) -> tuple[float, Floats, Floats]:
        corrections = self.booster.predict(matrix, output_margin=True)
        return self._loss(users, corrections.reshape(-1, self._outputs))

    def held_out_loss(self) -> float:
        return self._current_loss(*self._held_out)[0]

    def grow(self) -> None:
        _, gradients, curvatures = self._current_loss(*self._training)
        self.booster.boost(self._training[1], self._rounds, grad=gradients, hess=curvatures)
        self._rounds += 1


def _log_odds(logits: Floats) -> NDArray[np.float64]:
    """Of each value against all the others."""
    logs = np.minimum(log_softmax(logits.astype(np.float64)), -1e-12)
    return np.asarray(logs - np.log(-np.expm1(logs)))


def calibrate(logits: Floats, has_value: Flags, base_rates: Floats) -> tuple[Floats, bool]:
    """Platt's scaling of each value's held-out log-odds, and whether its fit converged.

    Each value is scaled by itself, so the probabilities of a user who has several values can add up
    to more than 1. The parameters are changes to the slope 1 and the offset 0: a first column that
    all values share, and then a column for each value.
    """
    base_odds = _log_odds(np.log(base_rates)[None])
    odds = (_log_odds(logits) - base_odds).astype(np.float32)
    penalties = np.array(
        [SHARED_CALIBRATION_PENALTY, *[OWN_CALIBRATION_PENALTY] * len(base_rates)], np.float32
    )

    def loss(changes: Floats) -> tuple[float, Floats]:
        slopes, offsets = changes[:, :1] + changes[:, 1:]
        scores = (1 + slopes) * odds + (offsets + base_odds).astype(np.float32)
        errors, penalty_gradient = logistic(scores) - has_value, penalties * changes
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
