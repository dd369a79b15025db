"""The small model that weighs the signals, whatever their kind."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.stacked import FOLDS
from leakgauge.attributes.stacked.descent import descend, log_loss
from leakgauge.attributes.stacked.evidence import Evidence
from leakgauge.graph.chunks import Floats

FEW_VALUES = 10  # up to which each value's score may draw on all signals of all values
MAX_CROSSED_VALUES = 100
SHARED_PENALTY = 15.0
CROSS_PENALTIES = (np.inf, 1_000.0, 100.0, 10.0)
LEAST_GAIN = 0.002  # of the held-out loss, for which a freer model is taken
THREADS = 2  # for the folds' fits; no other task runs beside this one
_CROSSED_SIGNALS = 2  # the first few, where there are many values


@dataclass(frozen=True, eq=False)
class Combiner:
    base: Floats  # each value's share of the training labels
    scales: Floats  # of the signals
    weights: Floats  # flat: for each signal, for each value, and for each pair of them
    crossed: int  # signals by which one value may speak for another
    places: Floats | None  # of values that are in order
    converged: bool

    def logits(self, evidence: Evidence) -> Floats:
        signals = evidence.signals(self.base, self.places) / self.scales
        logits = _logits(signals, _side_by_side(signals, self.crossed), self.weights)
        return np.asarray(logits + np.log(self.base))


def _side_by_side(signals: Floats, crossed: int) -> Floats:
    return (
        signals[:crossed].transpose(1, 0, 2).reshape(signals.shape[1], crossed * signals.shape[2])
    )


def _logits(signals: Floats, wide: Floats, weights: Floats) -> Floats:
    count, _, values = signals.shape
    shared, offsets, cross = np.split(weights, [count, count + values])
    return np.asarray(np.tensordot(shared, signals, 1) + offsets + wide @ cross.reshape(-1, values))


def _fit(
    signals: Floats, shares: Floats, base: Floats, crossed: int, penalty: float, start: Floats
) -> tuple[Floats, bool]:
    count, users, values = signals.shape
    wide, flat, offsets = (
        _side_by_side(signals, crossed),
        signals.reshape(count, users * values),
        np.log(base),
    )
    penalties = np.full(count + values + crossed * values**2, penalty, np.float32)
    penalties[: count + values] = SHARED_PENALTY

    def loss(weights: Floats) -> tuple[float, Floats]:
        value, slope = log_loss(_logits(signals, wide, weights) + offsets, shares)
        parts = flat @ slope.ravel(), slope.sum(axis=0), (wide.T @ slope).ravel()
        pull = penalties * weights
        return value + float(pull @ weights) / 2, np.concatenate(parts) + pull

    curvature = penalties + np.float32(users / values / 4)
    curvature[:count] += users
    return descend(loss, np.pad(start, (0, len(penalties) - len(start))), curvature)


def fit_combiner(
    evidence: Evidence, shares: Floats, folds: NDArray[np.int8], base: Floats, places: Floats | None
) -> tuple[Combiner, Floats]:
    """Learn from training users whose signals do not hold their own labels.

    Also returns their logits, each from a fit without the user's fold.

    One weight for each signal is shared by all values. Cross-validation decides whether one value's
    signals may also speak for another, as they must where friends are unlike each other.
    """
    signals = evidence.signals(base, places)
    scales = np.sqrt((signals**2).sum(axis=(1, 2), keepdims=True) / max(1, shares.size))
    scales += np.float32(1e-6)
    signals /= scales
    values = len(base)
    most = (
        len(signals) if values <= FEW_VALUES else _CROSSED_SIGNALS * (values <= MAX_CROSSED_VALUES)
    )

    def without(option: tuple[int, float], fold: int, start: Floats) -> tuple[Floats, bool]:
        others = folds != fold
        return _fit(signals.compress(others, axis=1), shares[others], base, *option, start)

    starts, converged = [np.zeros(0, np.float32)] * FOLDS, True
    least, chosen, held_out = np.inf, (0, 0.0), np.zeros_like(shares)
    for penalty in CROSS_PENALTIES if most else CROSS_PENALTIES[:1]:
        option = (most, penalty) if np.isfinite(penalty) else (0, 0.0)
        with ThreadPoolExecutor(THREADS) as pool:
            fits = list(pool.map(partial(without, option), range(FOLDS), starts))
        starts = [weights for weights, _ in fits]
        # An option could otherwise lose because its fit stopped short.
        converged &= all(has_settled for _, has_settled in fits)
        logits = np.zeros_like(shares)
        for fold in np.unique(folds):
            own = signals[:, folds == fold]
            logits[folds == fold] = _logits(own, _side_by_side(own, option[0]), starts[fold])
        logits += np.log(base)
        if (loss := log_loss(logits, shares)[0]) < (1 - LEAST_GAIN) * least:
            least, chosen, held_out = loss, option, logits
        elif loss > least:
            break
    weights, is_fitted = _fit(signals, shares, base, *chosen, np.zeros(0, np.float32))
    return Combiner(base, scales, weights, chosen[0], places, converged and is_fitted), held_out
