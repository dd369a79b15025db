"""Measuring one round: the attacks' guesses and scores, counted against the hidden labels.

The risk's views `value` and `surest` need *lifts*: a user's probability of a value, less the
value's share. Most methods give no probabilities, so their scores are first calibrated, each half
of the scored users on the other half.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Flags, Floats
from leakgauge.attributes.attacker import GraphAttacker, Scores
from leakgauge.attributes.further.row_order import BY_ORDER
from leakgauge.attributes.guesses import (
    GuessCounts,
    MethodGuesses,
    MethodScore,
    count_guesses,
    rank_values,
    score_method,
)
from leakgauge.attributes.labels import LabelSplit, Roles, has_label
from leakgauge.attributes.rounds import AttackRound
from leakgauge.attributes.settings import BASELINE
from leakgauge.attributes.tail import TailTable, tally_tail
from leakgauge.attributes.values import Scale
from leakgauge.caveats import Caveat, is_trusted
from leakgauge.engines.engine import Pieces
from leakgauge.engines.hashing import seeded_draws
from leakgauge.graph.chunks import UserRows, ids_in
from leakgauge.graph.network import Graph
from leakgauge.risk.tally import Tally, calibrate_halves, tally_lifts

# Scores are calibrated on the driver, on a sample where these limits would be passed.
MAX_CALIBRATION_CELLS = 2_000_000  # scored users times values, for each method
MAX_CALIBRATION_USERS = 100_000

_SUMMED_OVER_FOLDS = ("scored_users", "predicted_users", "targets", "targets_left_out")


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One round's attack, scored; or the same round of every fold, added up."""

    counts: dict[str, int]  # of the graph's rows and users, and of the users in each role
    values: dict[str, int]  # the number of training users with each value
    scale: Scale | None  # of a number
    guesses: list[tuple[Pieces[dict[str, MethodGuesses]], Pieces[Roles]]]  # for each fold
    counted: dict[str, GuessCounts]  # by method
    # By attack: the tallies for the views `value` and `surest`, of modelled and of tail values.
    tallies: dict[str, Tally]
    tail_tallies: dict[str, Tally]
    tail_values: list[str]  # that those have, after the tail as a whole
    caveats: list[Caveat]  # about how the methods ran

    @property
    def methods(self) -> dict[str, MethodScore]:
        return {name: score_method(counts) for name, counts in self.counted.items()}

    @property
    def strongest_method(self) -> str | None:
        """The attack whose first guess is most often right. A tie goes to the later one."""
        risks = {name: score.risk.estimate for name, score in self.methods.items() if score.risk}
        attacks = [name for name in risks if name != BASELINE]
        return max(reversed(attacks), key=risks.__getitem__, default=None)


def measure(attack_round: AttackRound, scores: Mapping[str, Scores], graph: Graph) -> Measurement:
    """Rank each method's guesses, and count them against the hidden labels.

    The baseline comes from the round's split and not from its attacker, so a remedy does not change
    it. Of the graph, only the counts are used.
    """
    attacker, split = attack_round
    links, training = attacker.links, attacker.training
    with attacker.stage("rank values") as stage:
        methods = {name: each for name, each in scores.items() if name != BY_ORDER}
        guesses = rank_values(stage, methods, split)
    tallies, tail_tallies = {}, {}
    with attacker.stage("evaluate") as stage:
        count = partial(count_guesses, int(np.argmax(split.baseline)))
        known = split.truth, split.roles, links.friends, links.behaviors
        numbers = [split.numbers] if split.numbers else []
        counted = stage.engine.reduce(count, _add_by_name, guesses, *known, *numbers)
        if scores and attacker.settings.views != ("average",):
            tallies = _tally_lifts(stage, scores, split)
            tail_tallies = _tally_tail(stage, scores, split)
        elif BY_ORDER in scores:
            tallies = _tally_lifts(stage, {BY_ORDER: scores[BY_ORDER]}, split)
    return Measurement(
        counts=graph.counts | split.counts,
        values=dict(zip(training.values, training.holders, strict=True)),
        scale=training.scale,
        guesses=[(guesses, split.roles)],
        counted=counted,
        tallies=tallies,
        tail_tallies=tail_tallies,
        tail_values=training.tail.names if training.tail else [],
        caveats=[caveat for each in scores.values() for caveat in each.caveats],
    )


def pool_folds(folds: Sequence[Measurement]) -> Measurement:
    """Add up the folds' counts. The caveats are the first fold's, unless another has a doubt."""
    totals = {key: sum(fold.counts[key] for fold in folds) for key in _SUMMED_OVER_FOLDS}
    tallies = reduce(_add_by_name, (fold.tallies for fold in folds))
    if len(folds) > 1:  # the folds learned from each other, so a chance pattern counts twice
        tallies = {name: replace(each, is_cross_calibrated=True) for name, each in tallies.items()}
    return replace(
        folds[0],
        counts=folds[0].counts | totals,
        guesses=[guesses for fold in folds for guesses in fold.guesses],
        counted=reduce(_add_by_name, (fold.counted for fold in folds)),
        tallies=tallies,
        tail_tallies=reduce(_add_by_name, (fold.tail_tallies for fold in folds)),
        caveats=min((fold.caveats for fold in folds), key=is_trusted),
    )


def _add_by_name(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Add up each attack's counts. An attack that only one side has keeps its own."""
    both = {name: first[name] + second[name] for name in first if name in second}
    return {**first, **second, **both}


def _tally_lifts(
    attacker: GraphAttacker,
    scores: Mapping[str, Scores],
    split: LabelSplit,
) -> dict[str, Tally]:
    """How well each attack sets users apart. A number's values are the two sides of each cut."""
    settings, scale, values = attacker.settings, split.training.scale, len(split.training.values)
    # Further attacks, with one score for each user. Trees may correct an estimate in some folds
    # only, and its tally must then still cover everyone.
    single_scores = {
        f"{name}'s estimate": each.ranks
        for name, each in scores.items()
        if each.ranks and (each.has_trees or not settings.targets)
    }
    methods, names, seed = list(scores), [*scores, *single_scores], settings.seed
    commonest = np.argmax(split.baseline)
    calibrated = [name for name in methods if scores[name].is_calibrated]
    # In a fold, a rare value may have no training user. Its chance of being right is still not 0.
    shares = np.maximum(split.training.holders, 1) / split.training.users
    if scale:
        shares = np.append(shares @ scale.is_above, shares @ ~scale.is_above)
    most = min(MAX_CALIBRATION_USERS, MAX_CALIBRATION_CELLS // values)
    sampled_share = most / max(1, split.counts["scored_users"])

    def gather(share: float, truth: Flags, roles: Roles, *pieces: Floats) -> _ScoredUsers:
        draws = seeded_draws(seed, "calibration", ids_in(roles.span))
        # A draw's first binary digit chooses the half, and the others whether a user is sampled.
        kept = np.flatnonzero(has_label(truth) & (2 * draws % 1 < share))
        truth = truth[kept] @ scale.is_above if scale else truth[kept]
        by_attack = {
            name: _contrast(piece[kept], name in calibrated, scale)
            if name in methods
            else np.repeat(piece[kept].reshape(-1, 1), truth.shape[1], axis=1)
            for name, piece in zip(names, pieces, strict=True)
        }
        return _ScoredUsers(draws[kept] < 0.5, truth, by_attack)

    def sample(*inputs: Any) -> _ScoredUsers:
        users = gather(sampled_share, *inputs)
        wanted = {name: users.scores[name] for name in names if name not in calibrated}
        return replace(users, scores=wanted)

    def tally(*inputs: Any) -> dict[str, Tally]:
        users, tallies = gather(1, *inputs), {}
        truth = np.hstack([users.truth, ~users.truth]) if scale else users.truth
        for name, score in users.scores.items():
            lifts = score if name in calibrated else lifts_by[name](score, users.halves)
            lifts = np.hstack([lifts, -lifts]) if scale else lifts
            tallies[name] = tally_lifts(lifts, truth, shares, name not in calibrated)
            if name == BY_ORDER and not scale:  # no `GuessCounts` has it for the view `average`
                hits = truth[np.arange(len(truth)), (lifts + shares).argmax(axis=1)]
                outcomes = np.bincount(2 * hits + truth[:, commonest], minlength=4)
                tallies[name] = replace(tallies[name], outcomes=outcomes.reshape(1, 2, 2))
        return tallies

    matrices = (each.matrix for each in scores.values())
    inputs = split.truth, split.roles, *matrices, *single_scores.values()
    sampled = attacker.engine.reduce(sample, _ScoredUsers.joined, *inputs)
    lifts_by = {
        name: calibrate_halves(score, sampled.truth, sampled.halves)
        for name, score in sampled.scores.items()
    }
    return attacker.engine.reduce(tally, _add_by_name, *inputs)


@dataclass(frozen=True, eq=False)
class _ScoredUsers(UserRows):
    """The matrices have a column for each value or cut."""

    halves: Flags
    truth: Flags
    scores: dict[str, NDArray[Any]]  # by attack


def _contrast(scores: Floats, is_calibrated: bool, scale: Scale | None) -> NDArray[Any]:
    """A calibrated method's lifts, or else each value's score less the mean of the others'.

    Having many friends lowers all of a user's residuals, so only their differences tell anything.
    """
    if is_calibrated:
        return np.asarray(scores @ scale.is_above if scale else scores)
    if scale:
        above, below = (side / side.sum(axis=0) for side in (scale.is_above, ~scale.is_above))
        return np.asarray(scores @ (above - below), np.float32)
    return np.asarray(scores - scores.mean(axis=1, keepdims=True))


def _tally_tail(
    attacker: GraphAttacker, scores: Mapping[str, Scores], split: LabelSplit
) -> dict[str, Tally]:
    engine, links, others = attacker.engine, attacker.links, attacker.other_attributes
    if attacker.training.tail is None:
        return {}
    tables = [TailTable("behaviors", links.behaviors, links.shape.items)] * bool(
        links.shape.behaviors
    )
    if others and (traits := len(others.trait_attributes)):
        tables.append(TailTable("other attributes", others.traits(engine), traits))
    tables += [table for each in scores.values() for table in each.tail_tables]
    friends = links.friends if links.shape.edges else None
    return tally_tail(engine, attacker.training.tail, friends, tables, split)
