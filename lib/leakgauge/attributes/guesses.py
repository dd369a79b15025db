"""Each method's best guesses: ranking them, counting them against the hidden labels, and the
paper's figures that follow from those counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Counts, Flags, Floats
from leakgauge.attributes.attacker import GraphAttacker, ScoreMatrix, Scores
from leakgauge.attributes.labels import LabelSplit, Roles, has_label
from leakgauge.attributes.settings import BASELINE
from leakgauge.attributes.values import Numbers, Scale
from leakgauge.engines.engine import Pieces
from leakgauge.graph.chunks import Entries, row_maxima
from leakgauge.graph.propagation import RESIDUAL_BOUND
from leakgauge.risk import LEAST_PEOPLE
from leakgauge.statistics import Estimate, gain_over_baseline, pooled_share

TIE_TOLERANCE = 5e-7  # a few roundings of a 32-bit float
BAND_STARTS = (0, 1, 2, 5, 10, 20, 50, 100)  # of the ranges of numbers of friends, or behaviors
# Scores are counted in narrow steps of their log-odds.
SCORE_STEPS = 50  # in each unit of log-odds
LARGEST_STEP = 1_040  # either way, for a probability that is kept 1e-9 from 0 and 1


@dataclass(frozen=True, eq=False)
class MethodGuesses:
    """One method's guesses for a chunk: first its predicted users, then its unknown targets."""

    positions: NDArray[np.int16]  # users by ranks: the position of the value that is guessed
    scores: NDArray[np.float64]  # users by ranks
    has_evidence: Flags  # whether any signal told the method anything of the user
    saturated: Flags  # whether all of the user's scores were clipped
    numbers: Numbers  # each user's estimate, if the values are a number's bands; otherwise empty


def rank_values(
    attacker: GraphAttacker, scores: Mapping[str, Scores], split: LabelSplit
) -> Pieces[dict[str, MethodGuesses]]:
    """For each chunk, the --top-k guesses of the baseline and of each attack."""
    shares, scale = np.array(attacker.training.shares), attacker.training.scale
    k = min(attacker.settings.top_k, len(shares))
    rankers = {
        name: _Ranker(k, shares, scale, each.reported, each.is_calibrated, each.is_clipped)
        for name, each in scores.items()
    }
    ranks = {name: each.ranks for name, each in scores.items() if each.ranks}
    baseline = _Ranker(k, np.array(split.baseline), scale, lambda raw: raw, True, False)
    estimating = list(ranks)

    def rank(roles: Roles, *pieces: Floats) -> dict[str, MethodGuesses]:
        # Nothing is known of unknown targets, so their rows are zeros.
        padding = (0, len(roles.unknown_targets)), (0, 0)
        rows = [np.pad(piece[roles.is_predicted], padding) for piece in pieces]
        estimates = dict(zip(estimating, rows[len(rankers) :], strict=True))
        # The baseline is a calibrated method that knows nothing of anyone.
        nothing = np.zeros((roles.is_predicted.sum() + len(roles.unknown_targets), 1), np.float32)
        return {BASELINE: baseline.guesses(nothing)} | {
            name: ranker.guesses(matrix, estimates.get(name))
            for (name, ranker), matrix in zip(rankers.items(), rows, strict=False)
        }

    matrices = (each.matrix for each in scores.values())
    return attacker.engine.map(rank, split.roles, *matrices, *ranks.values())


@dataclass(frozen=True, eq=False)
class _Ranker:
    """Makes one method's guesses in a task, to which its `Scores` cannot be sent."""

    k: int
    shares: NDArray[np.float64]  # of the values
    scale: Scale | None
    reported: Callable[[ScoreMatrix], ScoreMatrix]  # these three are as in `Scores`
    is_calibrated: bool
    is_clipped: bool

    def guesses(self, matrix: Floats, own_ranks: Floats | None = None) -> MethodGuesses:
        """From some users' rows of the method's `Scores.matrix` and of any `Scores.ranks`."""
        raw = matrix + self.shares if self.is_calibrated else matrix
        positions, informed = top_positions(raw, self.k), np.asarray(matrix.any(axis=1))
        scores = self.reported(np.take_along_axis(raw, positions, axis=1).astype(float))
        saturated = np.zeros(len(raw), bool)
        if self.is_clipped:
            saturated = np.abs(raw).min(axis=1) >= RESIDUAL_BOUND
        numbers = np.zeros(0)
        if scale := self.scale:  # without evidence, the estimate is the median
            ranks = scale.middles[positions[:, 0]] if own_ranks is None else own_ranks[:, 0] + 0.5
            numbers = scale.numbers(np.where(informed, ranks, 0.5))
        scores = scores.clip(0, 1) if self.is_calibrated else scores
        return MethodGuesses(
            positions.astype(np.int16), np.asarray(scores, float), informed, saturated, numbers
        )


def top_positions(scores: ScoreMatrix, k: int) -> NDArray[np.intp]:
    """Each row's k best columns, best first.

    Columns run from the commonest value down, so ties go to the first. Scores within rounding of
    each other tie, or the order of a sum could change a prediction.
    """
    remaining = scores.copy()
    slack = TIE_TOLERANCE * row_maxima(np.abs(scores))
    positions = np.empty((len(scores), k), np.intp)
    for rank in range(k):
        positions[:, rank] = (remaining >= row_maxima(remaining) - slack).argmax(axis=1)
        remaining[np.arange(len(scores)), positions[:, rank]] = -np.inf
    return positions


@dataclass(frozen=True, eq=False)
class GuessCounts:
    """All the counts that one method's figures depend on.

    The comments name each array's axes. An axis `hit` has the users whose first guess is wrong, and
    then those for whom it is right. Only scored users are counted, unless a comment says otherwise.
    """

    predicted: int  # all users who were predicted for
    without_evidence: int  # those of them of whom the method knew nothing
    saturated: int  # those of them whose scores were all clipped
    informed: int  # scored users on whom the method had any evidence
    patterns: Counter[tuple[int, int, int]]  # by k, hits in k guesses, and number of true values
    by_guess: Counts  # the value that was guessed first, hit
    by_holder: Counts  # a value that the user has, hit
    by_friends: Counts  # band, hit, the baseline's hit
    by_behaviors: Counts  # band, hit, the baseline's hit
    by_score: Counts  # step, hit
    score_sums: NDArray[np.float64]  # step; this sums the scores in place of counting them
    predicted_by_score: Counts  # step; of all users who were predicted for
    error_sum: float  # of the distances between a number's estimates and the truth
    squared_error_sum: float

    @property
    def pairs(self) -> Counts:
        """Scored users by hit, and by the baseline's hit."""
        return np.asarray(self.by_friends.sum(axis=0))

    def __add__(self, other: GuessCounts) -> GuessCounts:
        return GuessCounts(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


def count_guesses(
    commonest: int,
    guesses: Mapping[str, MethodGuesses],
    truth: Flags,
    roles: Roles,
    friends: Entries,
    behaviors: Entries,
    numbers: Numbers | None = None,
) -> dict[str, GuessCounts]:
    """Each method's counts for one chunk. The baseline guesses the value at `commonest`."""
    is_scored = has_label(truth)
    scored, truth = np.flatnonzero(is_scored[roles.is_predicted]), truth[is_scored]
    holders, held_values = np.nonzero(truth)
    weights = roles.weights
    true_values, values = truth.sum(axis=1).tolist(), truth.shape[1]

    friend_bands, behavior_bands = (
        np.digitize(links.row_counts()[is_scored], BAND_STARTS) - 1
        for links in (friends, behaviors)
    )

    def by_band(bands: NDArray[np.intp], hit: Flags) -> Counts:
        return _cross_table((len(BAND_STARTS), 2, 2), bands, hit, truth[:, commonest])

    def count(guessed: MethodGuesses) -> GuessCounts:
        hits = np.take_along_axis(truth, guessed.positions[scored], axis=1)
        hit, probability = hits[:, 0], guessed.scores[:, 0].clip(1e-9, 1 - 1e-9)
        steps = np.floor(SCORE_STEPS * np.log(probability / (1 - probability))).astype(int)
        steps, size = steps + LARGEST_STEP, 2 * LARGEST_STEP + 1
        errors = np.zeros(0)
        if numbers is not None:
            errors = np.abs(guessed.numbers[scored] - numbers[is_scored])
        return GuessCounts(
            predicted=int(weights.sum()),
            without_evidence=int(weights[~guessed.has_evidence].sum()),
            saturated=int(weights[guessed.saturated].sum()),
            informed=int(guessed.has_evidence[scored].sum()),
            patterns=Counter(
                (k, *pair)
                for k, within in enumerate(hits.cumsum(axis=1).T.tolist(), 1)
                for pair in zip(within, true_values, strict=True)
            ),
            by_guess=_cross_table((values, 2), guessed.positions[scored, 0], hit),
            by_holder=_cross_table((values, 2), held_values, hit[holders]),
            by_friends=by_band(friend_bands, hit),
            by_behaviors=by_band(behavior_bands, hit),
            by_score=_cross_table((size, 2), steps[scored], hit),
            score_sums=np.bincount(steps[scored], guessed.scores[scored, 0], size).astype(float),
            predicted_by_score=np.bincount(steps, weights, size).astype(np.int64),
            error_sum=float(errors.sum()),
            squared_error_sum=float(errors @ errors),
        )

    return {name: count(guessed) for name, guessed in guesses.items()}


def _cross_table(shape: tuple[int, ...], *axes: NDArray[np.generic]) -> Counts:
    """Count the users in each cell, from each user's position on each axis."""
    cells = np.ravel_multi_index([axis.astype(np.intp) for axis in axes], shape)
    return np.bincount(cells, minlength=int(np.prod(shape))).reshape(shape)


@dataclass(frozen=True)
class TopK:
    """The paper's three figures, for the k best values of each scored user."""

    k: int
    precision: Estimate
    recall: Estimate
    f_score: Estimate


@dataclass(frozen=True)
class MethodScore:
    top_k: list[TopK]  # for k = 1, 2, ...; empty if too few targets have a known value
    risk: Estimate | None  # in the view `average`
    no_evidence_users: int  # the predicted users of whom the method knew nothing
    saturated_share: float  # of the predicted users, whose scores were all clipped


def score_method(counts: GuessCounts) -> MethodScore:
    saturated = counts.saturated / max(1, counts.predicted)
    if counts.pairs.sum() < LEAST_PEOPLE:
        return MethodScore([], None, counts.without_evidence, saturated)
    patterns = np.array([(*pattern, users) for pattern, users in sorted(counts.patterns.items())])
    top_k = []
    for k in np.unique(patterns[:, 0]).tolist():
        _, hits, true_values, users = patterns[patterns[:, 0] == k].T
        precision = pooled_share(hits, np.full(len(hits), k), users)
        recall = pooled_share(hits, true_values, users)
        harmonic_mean = pooled_share(hits, (k + true_values) / 2, users)
        top_k.append(TopK(k, precision, recall, harmonic_mean))
    risk = risk_of(counts.pairs)
    return MethodScore(top_k, risk, counts.without_evidence, saturated)


def risk_of(pairs: Counts) -> Estimate | None:
    """The risk in the view `average`, from users counted by the attack's and the baseline's hit."""
    (neither, baseline_only), (attack_only, both) = pairs.tolist()
    return gain_over_baseline(both, attack_only, baseline_only, neither)
