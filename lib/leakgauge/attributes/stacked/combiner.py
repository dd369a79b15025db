"""The small model that weighs the signals, and whose scores are calibrated probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.stacked import FOLDS
from leakgauge.attributes.stacked.descent import descend, log_loss, log_softmax
from leakgauge.graph.chunks import Floats

FEW_VALUES = 10  # up to which each value's score may draw on all signals of all values
MAX_CROSSED_VALUES = 100
SHARED_PENALTY = 3.0
CROSS_PENALTIES = (np.inf, 1_000.0, 100.0, 10.0)
LEAST_GAIN = 0.002  # of the held-out loss, for which a freer model is taken
_CROSSED_SIGNALS = 2  # the first few, where there are many values


@dataclass(frozen=True, eq=False)
class Evidence:
    """Some users' rows of the content model's logits, and of each hop's state."""

    degrees: Floats  # one column
    logits: Floats
    hops: Sequence[Floats]  # each the mean over friends of the one before: labels, then chances

    @classmethod
    def of(cls, degrees: NDArray[Any], states: Sequence[Floats]) -> Evidence:
        """From a view's states for users without a label in it, whose first holds their chances."""
        logits = np.log(np.maximum(np.hsplit(states[0], 2)[1], np.float32(1e-30)))
        return cls(degrees.astype(np.float32).reshape(-1, 1), logits, states[1:])

    def signals(self, base: Floats) -> Floats:
        """Signals by users by values. Each is zero for a user of whom it knows nothing."""
        root = np.sqrt(self.degrees)
        content = log_softmax(self.logits) - np.log(base)
        content -= content.mean(axis=1, keepdims=True)
        signals = []
        for hop, state in enumerate(self.hops):
            labels, chances = np.hsplit(state, 2)
            mass = labels.sum(axis=1, keepdims=True)
            lean, excess = chances - chances.sum(axis=1, keepdims=True) * base, labels - mass * base
            shares = excess / np.maximum(mass, 1e-20)
            signals += [
                shares,
                lean,
                excess,
                np.log1p(0.9 * shares / base),
                np.log1p(0.9 * lean / base),
            ]
            if hop == 0:
                friends = mass * self.degrees  # who are labelled
                signals += [
                    shares * np.sqrt(friends),
                    lean * root,
                    np.log1p(labels * self.degrees / base),
                ]
        return np.stack([*signals, content, content / (1 + root)]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Combiner:
    base: Floats  # each value's share of the training labels
    scales: Floats  # of the signals
    weights: Floats  # flat: for each signal, for each value, and for each pair of them
    crossed: int  # signals by which one value may speak for another
    link: tuple[float, float] = (1.0, 0.0)  # slope and offset on the log-odds
    converged: bool = True

    def probabilities(self, evidence: Evidence) -> Floats:
        signals = evidence.signals(self.base) / self.scales
        logits = _logits(signals, _side_by_side(signals, self.crossed), self.weights)
        slope, offset = self.link
        return np.asarray(_logistic(slope * _log_odds(logits + np.log(self.base)) + offset))


def _logistic(log_odds: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


def _side_by_side(signals: Floats, crossed: int) -> Floats:
    return (
        signals[:crossed].transpose(1, 0, 2).reshape(signals.shape[1], crossed * signals.shape[2])
    )


def _logits(signals: Floats, wide: Floats, weights: Floats) -> Floats:
    count, _, values = signals.shape
    shared, offsets, cross = np.split(weights, [count, count + values])
    return np.asarray(np.tensordot(shared, signals, 1) + offsets + wide @ cross.reshape(-1, values))


def _log_odds(logits: Floats) -> NDArray[np.float64]:
    logs = np.minimum(log_softmax(logits.astype(np.float64)), -1e-12)
    return np.asarray(logs - np.log(-np.expm1(logs)))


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
    evidence: Evidence, held: NDArray[np.bool_], folds: NDArray[np.int8], base: Floats
) -> Combiner:
    """Learn from training users whose signals do not hold their own labels.

    One weight for each signal is shared by all values. Cross-validation decides whether one value's
    signals may also speak for another, as they must where friends are unlike each other.
    """
    shares = (held / held.sum(axis=1, keepdims=True)).astype(np.float32)
    signals = evidence.signals(base)
    scales = np.sqrt((signals**2).sum(axis=(1, 2), keepdims=True) / max(1, held.size)) + np.float32(
        1e-6
    )
    signals /= scales
    values = len(base)
    most = (
        len(signals) if values <= FEW_VALUES else _CROSSED_SIGNALS * (values <= MAX_CROSSED_VALUES)
    )

    starts, converged = [np.zeros(0, np.float32)] * FOLDS, True
    least, chosen, held_out = np.inf, (0, 0.0), np.zeros_like(shares)
    for penalty in CROSS_PENALTIES if most else CROSS_PENALTIES[:1]:
        option = (most, penalty) if np.isfinite(penalty) else (0, 0.0)
        logits = np.zeros_like(shares)
        for fold in range(FOLDS):
            own = folds == fold
            starts[fold], has_settled = _fit(
                signals.compress(~own, axis=1), shares[~own], base, *option, starts[fold]
            )
            converged &= has_settled  # or an option could lose because its fit stopped short
            if own.any():
                logits[own] = _logits(
                    signals[:, own], _side_by_side(signals[:, own], option[0]), starts[fold]
                )
        logits += np.log(base)
        if (loss := log_loss(logits, shares)[0]) < (1 - LEAST_GAIN) * least:
            least, chosen, held_out = loss, option, logits
        elif loss > least:
            break
    weights, is_fitted = _fit(signals, shares, base, *chosen, np.zeros(0, np.float32))
    link, is_calibrated = calibrate(held_out, held)
    return Combiner(
        base, scales, weights, chosen[0], link, converged and is_fitted and is_calibrated
    )


def calibrate(logits: Floats, held: NDArray[np.bool_]) -> tuple[tuple[float, float], bool]:
    """Platt's scaling of held-out first guesses, and whether its fit settled.

    It lets the chances of one who has several values add up to more than 1.
    """
    first = logits.argmax(axis=1)[:, None]
    odds = np.take_along_axis(_log_odds(logits), first, axis=1)
    inputs, is_right = (
        np.hstack([odds, np.ones_like(odds)]),
        np.take_along_axis(held, first, axis=1)[:, 0],
    )
    usual, penalty = np.array([1.0, 0.0]), np.array([10.0, 5.0])

    def loss(link: Floats) -> tuple[float, Floats]:
        scores, pull = inputs @ link, penalty * (link - usual)
        value = (np.logaddexp(0, scores) - is_right * scores).sum() + pull @ (link - usual) / 2
        return float(value), inputs.T @ (_logistic(scores) - is_right) + pull

    (slope, offset), converged = descend(loss, usual, (inputs**2).sum(axis=0) / 8 + penalty)
    return (max(float(slope), 0.1), float(offset)), converged
