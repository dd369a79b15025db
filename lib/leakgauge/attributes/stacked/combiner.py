"""The combiner: a small softmax regression that weighs predictors, whatever their kind.

Each predictor has one weight that all values share, and each value has an offset. It may also have
*cross weights*, by which a predictor for one value counts for another. Those are needed where
friends tend to be unlike each other.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Floats
from leakgauge.attributes.stacked import FOLDS, UNMASKED
from leakgauge.attributes.stacked.evidence import (
    UserEvidence,
)
from leakgauge.attributes.stacked.fitting import (
    log_loss,
    minimize,
)

# Up to `FEW_VALUES`, every predictor may get cross weights. Up to `MAX_CROSSED_VALUES` only the
# first `CROSSED_PREDICTORS` may, and past that none.
FEW_VALUES = 10
MAX_CROSSED_VALUES = 100
CROSSED_PREDICTORS = 2
SHARED_PENALTY = 15.0  # on the shared weights and the offsets
CROSS_PENALTIES = (np.inf, 1_000.0, 100.0, 10.0)  # tried in turn; infinity means no cross weights
MIN_CROSS_GAIN = 0.002  # the share of the held-out loss that a weaker penalty must save
THREADS = 2  # for the folds' fits; no other task runs beside this one


@dataclass(frozen=True, eq=False)
class Combiner:
    base_rates: Floats  # each value's share of the training labels
    scales: Floats  # each predictor's typical size, by which it is divided
    weights: Floats  # in one row: the shared weights, the offsets, and the cross weights
    crossed: int  # how many of the predictors have cross weights
    centred_ranks: Floats | None  # for a number: each band's rank, less the mean rank
    converged: bool
    fold_weights: Sequence[Floats]  # as `weights`, but each fitted without one fold

    def logits(self, evidence: UserEvidence, fold: int = UNMASKED) -> Floats:
        return self.weigh(evidence.predictors(self.base_rates, self.centred_ranks), fold)

    def weigh(self, predictors: Floats, fold: int = UNMASKED) -> Floats:
        """The logits, from predictors by users by values."""
        predictors, weights = predictors / self.scales, [*self.fold_weights, self.weights][fold]
        logits = _logits(predictors, _side_by_side(predictors, self.crossed), weights)
        return np.asarray(logits + np.log(self.base_rates))


def _side_by_side(predictors: Floats, crossed: int) -> Floats:
    """The first `crossed` predictors as one matrix, with a row for each user."""
    _, users, values = predictors.shape
    return predictors[:crossed].transpose(1, 0, 2).reshape(users, crossed * values)


def _logits(predictors: Floats, crossed_columns: Floats, weights: Floats) -> Floats:
    count, _, values = predictors.shape
    shared, offsets, cross = np.split(weights, [count, count + values])
    return np.asarray(
        np.tensordot(shared, predictors, 1) + offsets + crossed_columns @ cross.reshape(-1, values)
    )


def _fit_weights(
    predictors: Floats,
    label_shares: Floats,
    base_rates: Floats,
    crossed: int,
    penalty: float,
    start: Floats,
) -> tuple[Floats, bool]:
    """The weights, and whether their fit converged. `penalty` is that on the cross weights."""
    count, users, values = predictors.shape
    crossed_columns = _side_by_side(predictors, crossed)
    flat, base_logits = predictors.reshape(count, users * values), np.log(base_rates)
    penalties = np.full(count + values + crossed * values**2, penalty, np.float32)
    penalties[: count + values] = SHARED_PENALTY

    def loss(weights: Floats) -> tuple[float, Floats]:
        logits = _logits(predictors, crossed_columns, weights) + base_logits
        total, gradient = log_loss(logits, label_shares)
        parts = (
            flat @ gradient.ravel(),
            gradient.sum(axis=0),
            (crossed_columns.T @ gradient).ravel(),
        )
        penalty_gradient = penalties * weights
        total += float(penalty_gradient @ weights) / 2
        return total, np.concatenate(parts) + penalty_gradient

    curvature = penalties + np.float32(users / values / 4)
    curvature[:count] += users
    return minimize(loss, np.pad(start, (0, len(penalties) - len(start))), curvature)


def fit_combiner(
    predictors: Floats,
    label_shares: Floats,
    folds: NDArray[np.int8],
    base_rates: Floats,
    centred_ranks: Floats | None = None,
) -> tuple[Combiner, Floats]:
    """Learn from training users whose evidence does not hold their own labels.

    Cross-validation chooses the penalty on the cross weights, or to have none. Also returns the
    users' logits, each from a fit that left out the user's fold. This rescales the `predictors`.
    """
    scales = np.sqrt((predictors**2).sum(axis=(1, 2), keepdims=True) / max(1, label_shares.size))
    scales += np.float32(1e-6)
    predictors /= scales
    values = len(base_rates)
    if values <= FEW_VALUES:
        crossable = len(predictors)
    elif values <= MAX_CROSSED_VALUES:
        crossable = CROSSED_PREDICTORS
    else:
        crossable = 0

    def fit_without_fold(
        option: tuple[int, float], fold: int, start: Floats
    ) -> tuple[Floats, bool]:
        """An option is the number of predictors with cross weights, and the penalty on those."""
        others = folds != fold
        return _fit_weights(
            predictors.compress(others, axis=1), label_shares[others], base_rates, *option, start
        )

    starts, converged = [np.zeros(0, np.float32)] * FOLDS, True
    best_loss, chosen, held_out, by_fold = np.inf, (0, 0.0), np.zeros_like(label_shares), starts
    for penalty in CROSS_PENALTIES if crossable else CROSS_PENALTIES[:1]:
        option = (crossable, penalty) if np.isfinite(penalty) else (0, 0.0)
        with ThreadPoolExecutor(THREADS) as pool:
            fits = list(pool.map(partial(fit_without_fold, option), range(FOLDS), starts))
        starts = [weights for weights, _ in fits]
        # Every fit must converge, or an option could lose only because its fit stopped short.
        converged &= all(has_converged for _, has_converged in fits)
        logits = np.zeros_like(label_shares)
        for fold in np.unique(folds):
            of_fold = predictors[:, folds == fold]
            logits[folds == fold] = _logits(
                of_fold, _side_by_side(of_fold, option[0]), starts[fold]
            )
        logits += np.log(base_rates)
        if (loss := log_loss(logits, label_shares)[0]) < (1 - MIN_CROSS_GAIN) * best_loss:
            best_loss, chosen, held_out, by_fold = loss, option, logits, starts
        elif loss > best_loss:
            break
    weights, is_fitted = _fit_weights(
        predictors, label_shares, base_rates, *chosen, np.zeros(0, np.float32)
    )
    converged &= is_fitted
    return Combiner(
        base_rates, scales, weights, chosen[0], centred_ranks, converged, by_fold
    ), held_out
