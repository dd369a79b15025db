"""The training users on whom sources are screened, and what the content model misses about them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Counts, Flags, Floats, Ids, Reals
from leakgauge.attributes.attacker import GraphAttacker, signal
from leakgauge.attributes.further.signs import Misses
from leakgauge.attributes.labels import has_label, shares_of
from leakgauge.attributes.stacked.content import LinearModel, content_model, held_out_logits
from leakgauge.attributes.stacked.fitting import UserSample, softmax, user_sample
from leakgauge.engines.engine import PieceAndAnswer, Pieces, numbers
from leakgauge.graph.chunks import Entries, UserRows, flags_at, ids_in, take_rows

# Each source is screened in one task: on about so many users at most, or so many of their links.
MAX_USERS, MAX_LINKS = 30_000, 500_000
MAX_OUTCOME_CELLS = 3_000_000  # users times values
MIN_PAIRS = 50  # imagined pairs of friends who are alike by chance, so that a few prove little
HOLDERS = 200  # of a rare value, who are taken beyond that if there is room for as many again


@dataclass(frozen=True, eq=False)
class SampledUsers(UserRows):
    """Training users, and those with a value in the long tail, whose labels here are zeros."""

    ids: NDArray[np.intp]
    labels: Floats
    chances: Reals  # of each value, by the content model under the masking that hides the user
    activity: list[NDArray[Any]]  # the bands of their numbers of friends and of behaviors
    tail_positions: Ids


@dataclass(frozen=True, eq=False)
class Sample:
    users: SampledUsers
    is_training: Flags
    known: Misses  # of those who are
    to_outcomes: Floats  # values by outcomes


@dataclass(frozen=True)
class DrawnSample:
    by_chunk: Pieces[SampledUsers]
    whole: Pieces[Sample]  # one piece
    first_values: Pieces[NDArray[np.int16]]  # of every user: their commonest label, or -1
    explained: float  # the share of the labels' variance that the content model explains
    likeness: float  # how much more often labelled friends share a value than by chance, up to 1


@signal("draw sample", user_sample, content_model, reads=("edges", "behaviors", "disclosures"))
def drawn_sample(
    attacker: GraphAttacker, folds: Pieces[UserSample], model: LinearModel
) -> DrawnSample:
    engine, training, links = attacker.engine, attacker.training, attacker.links
    shape, values, base_rates = links.shape, len(training.values), training.base_rates
    links_per_user = max(1, 2 * shape.edges / shape.users, shape.behaviors / shape.users)
    wanted = min(MAX_USERS, MAX_LINKS / links_per_user, MAX_OUTCOME_CELLS / values)
    # The share of each value's holders who are taken, and that of the users in the long tail.
    for_rare = min(HOLDERS, wanted / values) / np.maximum(training.holders, 1)
    shares = np.maximum(for_rare, wanted / training.users).clip(max=1).astype(np.float32)
    in_tail = min(0.99, training.tail.shares.sum()) if training.tail else 1.0  # of the labelled
    tail_share = wanted / training.users * (1 - in_tail) / in_tail
    to_outcomes = (training.scale.is_above if training.scale else np.eye(values)).astype(np.float32)
    scale = model.scale

    def draw(
        sample: UserSample,
        labels: Any,
        features: Any,
        weights: list[Floats],
        friends: Entries,
        behaviors: Entries,
        positions: Ids | None = None,
    ) -> SampledUsers:
        labels = shares_of(labels)
        positions = np.full(len(labels), -1, np.int32) if positions is None else positions
        own_shares = np.where(sample.folds >= 0, labels @ shares, tail_share * (positions >= 0))
        kept = np.flatnonzero(sample.draws < own_shares)
        logits = held_out_logits(sample.folds[kept], features[kept], weights, scale, base_rates)
        chances = softmax(logits + np.log(shares))  # as the sample has more of the rare values
        counts = (entries.row_counts()[kept] for entries in (friends, behaviors))
        activity = [np.rint(2 * np.log2(1 + count)) for count in counts]
        return SampledUsers(
            kept + sample.span.start, labels[kept], chances, activity, positions[kept]
        )

    def join(_: int, by_chunk: list[SampledUsers]) -> PieceAndAnswer[Sample]:
        users = SampledUsers.joined(*by_chunk)
        is_training = has_label(users.labels > 0)
        own = users[is_training]
        known = Misses.of(own.labels @ to_outcomes, own.chances @ to_outcomes, *own.activity)
        errors, variance = (own.labels - own.chances) ** 2, own.labels.var(axis=0).sum()
        explained = 1 - errors.sum(axis=1).mean() / max(variance, 1e-9)
        return PieceAndAnswer(Sample(users, is_training, known, to_outcomes), float(explained))

    def first_values(has_value: Flags) -> NDArray[np.int16]:
        return np.where(has_label(has_value), has_value.argmax(axis=1), -1).astype(np.int16)

    def count_alike(users: SampledUsers, friends: Entries, everyone: list[Any]) -> Counts:
        """The sampled users' labelled friends who have their value, and all such friends."""
        friends = friends[flags_at(friends.span, users.ids)[friends.rows]]
        theirs = take_rows(everyone, friends.columns)
        ours = take_rows(everyone, ids_in(friends.span))[friends.rows]
        is_labelled = (ours >= 0) & (theirs >= 0)
        return np.array([np.sum(is_labelled & (ours == theirs)), is_labelled.sum()])

    known = training.labels, model.features.rows, model.weights.whole()
    tail = [training.tail.positions] if training.tail else []
    by_chunk = engine.map(draw, folds, *known, links.friends, links.behaviors, *tail)
    whole = engine.map(join, numbers(1), by_chunk.whole())
    firsts = engine.map(first_values, training.has_value)
    alike, pairs = engine.reduce(count_alike, np.add, by_chunk, links.friends, firsts.whole())
    by_chance = float(base_rates @ base_rates)
    likeness = (alike - by_chance * pairs) / ((1 - by_chance) * pairs + MIN_PAIRS)
    return DrawnSample(by_chunk, whole, firsts, whole.answers[0], float(likeness))
