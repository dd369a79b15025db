"""The top model, which turns evidence into probabilities. It has three parts:

1. The *combiner* is a small softmax regression that weighs the predictors, whatever their kind.
   Each predictor has one weight that all values share, and each value has an offset. It may also
   have *cross weights*, by which a predictor for one value counts for another. Those are needed
   where friends tend to be unlike each other.
2. Boosted trees correct the combiner, where evidence tells more in combination than alone.
3. A calibration makes the probabilities mean what they say.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats
from leakgauge.attributes.attacker import GraphAttacker, Scores, signal
from leakgauge.attributes.labels import TrainingLabels, shares_of
from leakgauge.attributes.stacked import FOLDS, HOPS, UNMASKED
from leakgauge.attributes.stacked.content import LinearModel
from leakgauge.attributes.stacked.context import Lookup, UserFacts, lookup_tables
from leakgauge.attributes.stacked.evidence import (
    SpreadStates,
    UserEvidence,
    ValidationUsers,
    passes_over,
    spread_states,
    states_under,
    unmasked_columns,
)
from leakgauge.attributes.stacked.fitting import (
    UserSample,
    log_loss,
    log_softmax,
    logistic,
    minimize,
    softmax,
    user_sample,
)
from leakgauge.caveats import Caveat, doubt, warning
from leakgauge.engines.engine import PieceAndAnswer, Pieces
from leakgauge.graph.chunks import Dense, Entries, row_batches

# Up to `FEW_VALUES`, every predictor may get cross weights. Up to `MAX_CROSSED_VALUES` only the
# first `CROSSED_PREDICTORS` may, and past that none.
FEW_VALUES = 10
MAX_CROSSED_VALUES = 100
CROSSED_PREDICTORS = 2
SHARED_PENALTY = 15.0  # on the shared weights and the offsets
CROSS_PENALTIES = (np.inf, 1_000.0, 100.0, 10.0)  # tried in turn; infinity means no cross weights
MIN_CROSS_GAIN = 0.002  # the share of the held-out loss that a weaker penalty must save
THREADS = 2  # for the folds' fits; no other task runs beside this one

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

NUMBERS_PER_CELL = 32  # about how many temporary numbers scoring holds for each user and value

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


@dataclass(frozen=True, eq=False)
class ChunkScorer:
    """Scores one chunk's users."""

    blank: Floats  # the content model's probabilities for a user without any features
    shares: Floats  # of the values

    @classmethod
    def of(cls, training: TrainingLabels, content: LinearModel) -> ChunkScorer:
        shares = np.array(training.shares, np.float32)
        if scale := training.scale:
            shares = scale.blend(scale.sample).mean(axis=0)  # of the labels that were learnt from
        return cls(softmax(content.weights.answers[UNMASKED]), shares)

    def __call__(
        self, friends: Entries, facts: UserFacts, model: TopModel, *states: Floats
    ) -> Floats:
        degrees, unmasked = friends.row_counts(), unmasked_columns(states, len(self.shares))
        return np.vstack(
            [
                self.residuals(
                    model, degrees[rows], facts[rows], [state[rows] for state in unmasked]
                )
                for rows in row_batches(len(degrees), NUMBERS_PER_CELL * len(self.shares))
            ]
        )

    def residuals(
        self,
        model: TopModel,
        degrees: NDArray[Any],
        facts: UserFacts,
        states: Sequence[Floats],
        masking: int = UNMASKED,
    ) -> Floats:
        """The probabilities less the shares, and then for a number its rank less 0.5.

        All are zero for a user on whom there is no evidence at all.
        """
        evidence = UserEvidence.of(model.lookups, degrees, facts, states, masking)
        is_informed = facts.has_attributes | bool(model.lookups or model.forests)
        for hop, state in enumerate(states[: HOPS + 1]):
            labels, guesses = np.hsplit(state, 2)
            is_not_blank = (np.abs(guesses - self.blank) > 1e-5).any(axis=1)
            is_informed |= (is_not_blank & ((degrees > 0) | (hop == 0))) | labels.any(axis=1)
        probabilities, ranks = model.predict(evidence, masking)
        residuals = np.hstack([probabilities - self.shares, ranks - 0.5])
        return np.asarray(residuals * is_informed[:, None], np.float32)


@dataclass(frozen=True)
class StackedSummary:
    """What cross-validation chose. Its fields are the keys of `stacking` in summary.json."""

    c: float  # the content model's penalty, as LIBLINEAR's C
    self_trained: bool  # the content model also learned from its own guesses
    crosses_values: bool  # the combiner has cross weights
    lookups: int
    trees: bool
    features: int  # of the content model
    learned_from: list[str]  # the kinds of evidence among those, and in the ties
    loss: float  # the mean log-loss on held-out training users
    capped: bool  # some features or training users were left out of the content model
    converged: bool


@signal("fit combiner", spread_states, lookup_tables, reads=("disclosures",))
def top_model(
    attacker: GraphAttacker, spread: SpreadStates, lookups: Pieces[list[Lookup]]
) -> Pieces[TopModel]:
    """Fit on the validation users. This gives one piece, whose answer is a `StackedSummary`."""
    base_rates, seed = attacker.training.base_rates, attacker.settings.seed
    knots = attacker.training.scale.knots if attacker.training.scale else None
    content = spread.content
    summary = partial(
        StackedSummary,
        c=content.c,
        self_trained=content.self_trained,
        features=len(content.features.kinds),
        learned_from=list(
            dict.fromkeys([*content.features.kinds, *(tie.kind for tie in spread.further.ties)])
        ),
        capped=content.features.capped,
    )
    content_converged = content.converged

    def fit(tables: list[Lookup], *passes: list[ValidationUsers]) -> PieceAndAnswer[TopModel]:
        users = ValidationUsers.of_passes(passes)
        evidence = UserEvidence.of(tables, users.degrees, users.facts, users.states, users.maskings)
        model = fit_model(evidence, users.labels, users.folds, base_rates, tables, knots, seed)
        chosen = summary(
            crosses_values=model.combiner.crossed > 0,
            lookups=len(tables),
            trees=bool(model.forests),
            loss=model.loss,
            converged=content_converged and model.converged,
        )
        return PieceAndAnswer(model, chosen)

    return attacker.engine.map(fit, lookups, *spread.validation)


@signal("score stacked", spread_states, top_model, reads=("edges", "disclosures"))
def stack_scores(attacker: GraphAttacker, spread: SpreadStates, model: Pieces[TopModel]) -> Scores:
    """Apply the top model to everyone's unmasked evidence."""
    engine, friends, ranks = attacker.engine, attacker.links.friends, None
    scorer = ChunkScorer.of(attacker.training, spread.content)
    lifts = engine.map(scorer, friends, spread.context.facts, model.shared(), *spread.states)
    if attacker.training.scale:
        ranks = engine.map(lambda columns: columns[:, -1:].copy(), lifts)
        lifts = engine.map(lambda columns: columns[:, :-1].copy(), lifts)
    if not attacker.settings.explain:
        engine.drop(*spread.states)
    (summary,) = model.answers
    caveats = list(_caveats(summary))
    return Scores(
        lifts,
        is_calibrated=True,
        ranks=ranks,
        has_trees=summary.trees,
        caveats=caveats,
        tail_tables=spread.further.tail_tables,
    )


@signal("score training users", user_sample, spread_states, top_model, stack_scores, reads=())
def held_out_lifts(
    attacker: GraphAttacker,
    sample: Pieces[UserSample],
    spread: SpreadStates,
    model: Pieces[TopModel],
    scores: Scores,
) -> Dense:
    """The scores' matrix, but with each training user scored as if their label were hidden."""
    engine, values = attacker.engine, len(attacker.training.values)
    scorer = ChunkScorer.of(attacker.training, spread.content)

    def rescore(
        maskings: range,
        lifts: Floats,
        sample: UserSample,
        friends: Entries,
        facts: UserFacts,
        model: TopModel,
        *states: Floats,
    ) -> Floats:
        lifts, degrees = lifts.copy(), friends.row_counts()
        for place, fold in enumerate(maskings[: FOLDS - maskings.start]):
            users = np.flatnonzero(sample.folds == fold)
            for part in row_batches(len(users), NUMBERS_PER_CELL * values) if len(users) else ():
                rows = users[part]
                own = [np.hsplit(state[rows], len(maskings))[place] for state in states]
                found = scorer.residuals(model, degrees[rows], facts[rows], own, fold)
                lifts[rows] = found[:, :values]
        return lifts

    lifts, known = scores.matrix, (sample, attacker.links.friends, spread.context.facts)
    for maskings in passes_over(attacker, range(FOLDS)):
        states = states_under(attacker, sample, spread.content, spread.further, maskings)
        before = [] if lifts is scores.matrix else [lifts]
        lifts = engine.map(partial(rescore, maskings), lifts, *known, model.shared(), *states)
        engine.drop(*states, *before)
    return lifts


def _caveats(summary: StackedSummary) -> Iterator[Caveat]:
    if not summary.converged:
        yield doubt(
            "The models of stacked, which learns to weigh all the evidence, did not converge, so "
            "the risk may be understated. Try another --seed."
        )
    if summary.capped:
        yield warning(
            "The method stacked, which learns to weigh all the evidence, reached its limit on "
            "features or training users, so an attacker with more memory may do better. Fewer "
            "--top-values leave room for more."
        )
