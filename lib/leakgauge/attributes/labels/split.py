"""Parting the labels into what the attack may learn from and what only the scoring may see."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.labels.numbers import Numbers, Scale, numbers_of, places_among
from leakgauge.attributes.labels.roles import Roles
from leakgauge.engines.engine import Answered, Engine, Pieces
from leakgauge.graph.chunks import Entries, Flags, Floats, Ids
from leakgauge.graph.network import Links


@dataclass(frozen=True, eq=False)
class Tail:
    """The values beyond those that are modelled. One more place stands for any other value."""

    shares: NDArray[np.float64]  # of each value, among the labelled users
    places: Pieces[Ids]  # of each user's commonest such value; -1 for one who discloses nothing


@dataclass(frozen=True)
class Training:
    """All that the attack knows of the attribute. A number's values are the bands of its scale."""

    values: list[str]
    holders: list[int]  # training users with each value
    users: int
    held: Pieces[Flags]  # users by values; all false but for the training users
    labels: Pieces[Any]  # the same or, for a number, its blend of bands
    validates: Pieces[Flags]  # the users by whom models may be judged
    scale: Scale | None = None
    tail: Tail | None = None

    @property
    def shares(self) -> list[float]:
        return [count / self.users for count in self.holders]

    @property
    def base(self) -> Floats:
        """Each value's share of the labels, which is never 0."""
        holders = np.array(self.holders) + 0.5
        return np.asarray(holders / holders.sum(), np.float32)


@dataclass(frozen=True)
class Split:
    training: Training
    roles: Pieces[Roles]
    truth: Pieces[Flags]  # users by values; all false but for the targets
    counts: dict[str, int]
    numbers: Pieces[Numbers] | None = None  # the targets' own, with a scale
    tail_truth: Pieces[Entries] | None = None  # targets by the tail's places


def split_categories(
    engine: Engine,
    links: Links,
    disclosed: Pieces[pa.Table],
    roles: Pieces[Roles],
    values: list[str],
    beyond: pa.Table,
    counts_targets: bool,
) -> Split:
    """`beyond` has the `value` and `size` of any others, perhaps counting the targets too."""

    def labels(of_targets: bool, roles: Roles, rows: pa.Table) -> Flags:
        places, users = places_among(rows["value"], values), roles.rows_of(rows)
        kept = (places >= 0) & (roles.is_target[users] == of_targets)
        held = np.zeros((len(roles.span), len(values)), bool)
        held[users[kept], places[kept]] = True
        return held

    held, truth, validates, counts, holders = _part(engine, links, labels, roles, disclosed)
    tail = tail_truth = None
    if len(beyond):
        hidden = 0 if counts_targets else counts["scored_users"] + counts["targets_left_out"]
        known = counts["labelled_users"] - hidden
        others = beyond["value"].combine_chunks()
        tail_truth = engine.map(partial(_in_tail, values, others, True), roles, disclosed)
        places = engine.map(partial(_tail_places, values, others), roles, disclosed)
        tail = Tail(beyond["size"].to_numpy() / max(1, known), places)
    training = Training(values, holders, counts["training_users"], held, held, validates, tail=tail)
    return Split(training, roles, truth, counts, tail_truth=tail_truth)


def split_numbers(
    engine: Engine, links: Links, disclosed: Pieces[pa.Table], roles: Pieces[Roles], scale: Scale
) -> Split:
    def numbers(of_targets: bool, roles: Roles, rows: pa.Table) -> Numbers:
        return np.where(roles.is_target == of_targets, numbers_of(rows, roles.span, scale), np.nan)

    held, truth, validates, counts, holders = _part(
        engine, links, lambda *inputs: scale.bands(numbers(*inputs)), roles, disclosed
    )
    blends = engine.map(lambda *inputs: scale.blend(numbers(False, *inputs)), roles, disclosed)
    bands = [f"band {at + 1}" for at in range(len(holders))]
    training = Training(bands, holders, counts["training_users"], held, blends, validates, scale)
    hidden = engine.map(partial(numbers, True), roles, disclosed)
    return Split(training, roles, truth, counts, numbers=hidden)


def _part(
    engine: Engine,
    links: Links,
    labels: Callable[[bool, Roles, pa.Table], Flags],
    roles: Pieces[Roles],
    disclosed: Pieces[pa.Table],
) -> tuple[Pieces[Flags], Pieces[Flags], Pieces[Flags], dict[str, int], list[int]]:
    """The training labels, the hidden ones, who trains, the counts, and each value's holders."""
    held, truth = (
        engine.map(partial(labels, of_targets), roles, disclosed) for of_targets in (False, True)
    )
    trains = engine.map(_count, held, truth, roles, links.friends, links.behaviors)
    counts, holders = zip(*trains.answers, strict=True)
    totals = {name: sum(own[name] for own in counts) for name in counts[0]}
    return held, truth, trains, totals, np.sum(holders, axis=0).tolist()


def _in_tail(
    values: Sequence[str], others: pa.Array, of_targets: bool, roles: Roles, rows: pa.Table
) -> Entries:
    is_wanted = roles.is_target[roles.rows_of(rows)] == of_targets
    rows = rows.filter(is_wanted & (places_among(rows["value"], values) < 0))
    places = places_among(rows["value"], others)
    return Entries.of(roles.span, rows["id"].to_numpy(), np.where(places < 0, len(others), places))


def _tail_places(values: Sequence[str], others: pa.Array, roles: Roles, rows: pa.Table) -> Ids:
    places = np.where(roles.discloses & ~roles.is_target, len(others), -1).astype(np.int32)
    own = _in_tail(values, others, False, roles, rows)
    np.minimum.at(places, own.rows, own.columns)
    return places


def _count(
    held: Flags, truth: Flags, roles: Roles, friends: Entries, behaviors: Entries
) -> Answered[Flags]:
    """Who the training users are; and the chunk's counts, and holders of each value."""
    trains, is_scored = has_label(held), has_label(truth)
    is_left_out, strangers = roles.discloses & ~trains & ~is_scored, len(roles.strangers)
    groups = {
        "labelled_users": roles.discloses,
        "training_users": trains,
        "scored_users": is_scored,
        "labelled_users_with_friends": roles.discloses & (friends.counts() > 0),
        "labelled_users_with_behaviors": roles.discloses & (behaviors.counts() > 0),
        "labelled_users_left_out": is_left_out,
        "targets_left_out": is_left_out & roles.is_target,
    }
    counts = {name: int(group.sum()) for name, group in groups.items()} | {
        "predicted_users": int(roles.is_predicted.sum()) + strangers,
        "targets": int(roles.is_target.sum()) + strangers,
        "targets_not_in_graph": strangers,
    }
    return Answered(trains, (counts, held.sum(axis=0)))


def has_label(held: Flags) -> Flags:
    return np.asarray(held.any(axis=1))


def shares_of(labels: NDArray[Any]) -> Floats:
    """Each value's share among a user's own."""
    return np.asarray(labels / np.maximum(labels.sum(axis=1, keepdims=True), 1), np.float32)
