"""From evidence to probabilities: the combiner, any trees that correct it, and a calibration."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.attributes.labels.split import shares_of
from leakgauge.attributes.stacked import FOLDS
from leakgauge.attributes.stacked.combiner import Combiner, fit_combiner
from leakgauge.attributes.stacked.descent import descend, log_loss, log_softmax
from leakgauge.attributes.stacked.evidence import Evidence
from leakgauge.attributes.stacked.lookups import Lookup
from leakgauge.attributes.stacked.trees import Trees, fit_trees
from leakgauge.graph.chunks import Floats

TREE_VALUES = 12  # the commonest, which get trees
LEAST_TREE_USERS = 100
RANK_CURVATURE = 0.2  # about that of a log-loss, so that the same tree settings suit a number
LINK_PENALTIES = (1.0, 30.0)  # on what the values' links share, and on what each has of its own


@dataclass(frozen=True, eq=False)
class Model:
    """Trees correct the logits of categories, and the rank of a number."""

    combiner: Combiner
    lookups: list[Lookup]
    knots: Floats | None  # the ranks of a number's bands
    trees: Trees | None = None
    links: Floats | None = None  # slopes and offsets on each value's log-odds
    converged: bool = True

    @property
    def reading(self) -> Floats:
        """Values by the trees' outputs."""
        if self.knots is not None:
            return self.knots[:, None]
        values = np.eye(len(self.combiner.base), dtype=np.float32)
        return values[:, 1:] if len(values) == 2 else values[:, :TREE_VALUES]

    def tree_inputs(self, evidence: Evidence, logits: Floats) -> Floats:
        return np.hstack([_chances(logits) @ self.reading, evidence.summaries(self.reading)])

    def corrected(self, evidence: Evidence, logits: Floats, fold: int) -> tuple[Floats, Floats]:
        """The logits, and a column of ranks; one of them as the trees leave it."""
        inputs = self.tree_inputs(evidence, logits) if self.trees else logits
        shift = self.trees.corrections(inputs, fold) if self.trees else None
        if self.knots is not None:
            return logits, _chances(logits) @ self.reading + (0 if shift is None else shift)
        return logits if shift is None else logits + shift @ self.reading.T, logits[:, :0]

    def predict(self, evidence: Evidence, fold: int = FOLDS) -> tuple[Floats, Floats]:
        """The probabilities; and a column of ranks for a number, or else no column."""
        logits, ranks = self.corrected(evidence, self.combiner.logits(evidence), fold)
        if self.links is None:
            return _chances(logits), ranks
        slopes, offsets = self.links
        return _logistic(slopes * _log_odds(logits) + offsets).astype(np.float32), ranks


def _chances(logits: Floats) -> Floats:
    return np.exp(log_softmax(logits))


def _logistic(log_odds: NDArray[Any]) -> NDArray[Any]:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)


def _log_odds(logits: Floats) -> NDArray[np.float64]:
    logs = np.minimum(log_softmax(logits.astype(np.float64)), -1e-12)
    return np.asarray(logs - np.log(-np.expm1(logs)))


def fit_model(
    evidence: Evidence,
    labels: NDArray[Any],
    folds: NDArray[np.int8],
    base: Floats,
    lookups: list[Lookup],
    knots: Floats | None = None,
    seed: int = 0,
) -> Model:
    """Each part learns from what the one before says of users whom that one did not learn from."""
    shares = shares_of(labels)
    places = None if knots is None else (knots - knots @ base).astype(np.float32)
    combiner, logits = fit_combiner(evidence, shares, folds, base, places)
    model = Model(combiner, lookups, knots, converged=combiner.converged)
    if evidence.numbers.size and len(folds) >= LEAST_TREE_USERS and len(base) > 1:
        model = replace(model, trees=_fit_trees(model, evidence, logits, shares, folds, seed))
    if knots is not None:
        return model
    if model.trees:
        judged = [folds == fold for fold in range(len(model.trees.forests))]
        parts = [
            model.corrected(evidence[own], logits[own], at)[0] for at, own in enumerate(judged)
        ]
        logits, labels = np.vstack(parts), np.vstack([labels[own] for own in judged])
    links, converged = calibrate(logits, labels, base)
    return replace(model, links=links, converged=model.converged and converged)


def _fit_trees(
    model: Model, evidence: Evidence, logits: Floats, shares: Floats, folds: Any, seed: int
) -> Trees | None:
    reading = model.reading
    misses = (_chances(logits) - shares) @ reading

    def of_logits(users: Any, shift: Floats) -> tuple[float, Floats, Floats]:
        loss, slopes = log_loss(logits[users] + shift @ reading.T, shares[users])
        chances = (slopes + shares[users]) @ reading
        return loss, slopes @ reading, np.maximum(chances * (1 - chances), 1e-6)

    def of_ranks(users: Any, shift: Floats) -> tuple[float, Floats, Floats]:
        errors = misses[users] + shift
        curvatures = np.full_like(errors, RANK_CURVATURE)
        return float((errors**2).sum()), errors * curvatures, curvatures

    loss = of_logits if model.knots is None else of_ranks
    return fit_trees(model.tree_inputs(evidence, logits), reading.shape[1], folds, loss, seed)


def calibrate(logits: Floats, held: NDArray[np.bool_], base: Floats) -> tuple[Floats, bool]:
    """Platt's scaling of each value's held-out log-odds, and whether its fit settled.

    It lets the chances of one who has several values add up to more than 1.
    """
    usual = _log_odds(np.log(base)[None])
    odds = (_log_odds(logits) - usual).astype(np.float32)
    penalties = np.array([LINK_PENALTIES[0], *[LINK_PENALTIES[1]] * len(base)], np.float32)

    def loss(changes: Floats) -> tuple[float, Floats]:
        slopes, offsets = changes[:, :1] + changes[:, 1:]
        scores = (1 + slopes) * odds + (offsets + usual).astype(np.float32)
        errors, pull = _logistic(scores) - held, penalties * changes
        each = np.array([(errors * odds).sum(axis=0), errors.sum(axis=0)])
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        value = (softplus - held * scores).sum(dtype=float) + np.vdot(pull, changes) / 2
        return float(value), np.column_stack([each.sum(axis=1), each]) + pull

    chances = _chances(logits)
    spread = chances * (1 - chances)
    each = np.array([(spread * odds**2).sum(axis=0), spread.sum(axis=0)])
    curvature = np.column_stack([each.sum(axis=1), each]) + penalties
    changes, converged = descend(loss, np.zeros_like(curvature), curvature)
    slopes, offsets = changes[:, :1] + changes[:, 1:]
    slopes = np.maximum(1 + slopes, 0.1)
    return np.array([slopes, offsets + usual[0] * (1 - slopes)], np.float32), converged
