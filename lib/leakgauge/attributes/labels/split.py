"""Splitting the labels into what the attack may learn from and what only the scoring may see."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.labels.numbers import Numbers, Scale, numbers_of, positions_among
from leakgauge.attributes.labels.roles import Roles
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.graph.chunks import Entries, Flags, Floats, Ids
from leakgauge.graph.network import Links


@dataclass(frozen=True, eq=False)
class LongTail:
    """The values that are too rare to be modelled, the commonest first.

    The position after the last stands for any other value.
    """

    shares: NDArray[np.float64]  # of each value, among the labelled users
    # For each training user, the position of their commonest such value, or that of "any other".
    # It is -1 for a target, and for a user who discloses nothing.
    positions: Pieces[Ids]


@dataclass(frozen=True)
class TrainingLabels:
    """All that the attack knows of the attribute. A number's values are the bands of its scale."""

    values: list[str]
    holders: list[int]  # the number of training users with each value
    users: int  # the number of training users
    has_value: Pieces[Flags]  # users by values: all false but for the training users
    labels: Pieces[Any]  # what models learn from: the same or, for a number, its `Scale.blend`
    is_validation_user: Pieces[Flags]  # whether `stacked` may compare its models on the user
    scale: Scale | None = None
    tail: LongTail | None = None

    @property
    def shares(self) -> list[float]:
        """The share of the training users who have each value."""
        return [count / self.users for count in self.holders]

    @property
    def base_rates(self) -> Floats:
        """Each value's share of the labels, smoothed so that none is 0. They add up to 1."""
        holders = np.array(self.holders) + 0.5
        return np.asarray(holders / holders.sum(), np.float32)


@dataclass(frozen=True)
class LabelSplit:
    """The labels of one round. The attack gets `training`, and only the scoring sees the rest."""

    training: TrainingLabels
    roles: Pieces[Roles]
    truth: Pieces[Flags]  # users by values: whether they have it. Only targets have any
    counts: dict[str, int]
    numbers: Pieces[Numbers] | None = None  # the targets' true numbers, if there is a scale
    tail_truth: Pieces[Entries] | None = None  # targets by the values of the long tail


def split_categories(
    engine: Engine,
    links: Links,
    disclosed: Pieces[pa.Table],
    roles: Pieces[Roles],
    values: list[str],
    tail_sizes: pa.Table,
    sizes_include_targets: bool,
) -> LabelSplit:
    """Split the labels by their exact values.

    `tail_sizes` has the `value` and `size` of the values that are not modelled.
    """

    def labels(of_targets: bool, roles: Roles, rows: pa.Table) -> Flags:
        positions, users = positions_among(rows["value"], values), roles.rows_of(rows)
        kept = (positions >= 0) & (roles.is_target[users] == of_targets)
        has_value = np.zeros((len(roles.span), len(values)), bool)
        has_value[users[kept], positions[kept]] = True
        return has_value

    has_value, truth, is_training, counts, holders = _split_labels(
        engine, links, labels, roles, disclosed
    )
    tail = tail_truth = None
    if len(tail_sizes):
        hidden = 0 if sizes_include_targets else counts["scored_users"] + counts["targets_left_out"]
        known = counts["labelled_users"] - hidden
        tail_values = tail_sizes["value"].combine_chunks()
        tail_truth = engine.map(partial(_in_tail, values, tail_values, True), roles, disclosed)
        positions = engine.map(partial(_tail_positions, values, tail_values), roles, disclosed)
        tail = LongTail(tail_sizes["size"].to_numpy() / max(1, known), positions)
    training = TrainingLabels(
        values, holders, counts["training_users"], has_value, has_value, is_training, tail=tail
    )
    return LabelSplit(training, roles, truth, counts, tail_truth=tail_truth)


def split_numbers(
    engine: Engine, links: Links, disclosed: Pieces[pa.Table], roles: Pieces[Roles], scale: Scale
) -> LabelSplit:
    """Split the labels by the bands that their numbers lie in."""

    def numbers(of_targets: bool, roles: Roles, rows: pa.Table) -> Numbers:
        return np.where(roles.is_target == of_targets, numbers_of(rows, roles.span, scale), np.nan)

    has_value, truth, is_training, counts, holders = _split_labels(
        engine, links, lambda *inputs: scale.bands(numbers(*inputs)), roles, disclosed
    )
    blends = engine.map(lambda *inputs: scale.blend(numbers(False, *inputs)), roles, disclosed)
    bands = [f"band {index + 1}" for index in range(len(holders))]
    training = TrainingLabels(
        bands, holders, counts["training_users"], has_value, blends, is_training, scale
    )
    hidden = engine.map(partial(numbers, True), roles, disclosed)
    return LabelSplit(training, roles, truth, counts, numbers=hidden)


def _split_labels(
    engine: Engine,
    links: Links,
    labels: Callable[[bool, Roles, pa.Table], Flags],
    roles: Pieces[Roles],
    disclosed: Pieces[pa.Table],
) -> tuple[Pieces[Flags], Pieces[Flags], Pieces[Flags], dict[str, int], list[int]]:
    """The training labels, the hidden ones, who is a training user, counts, and values' holders."""
    has_value, truth = (
        engine.map(partial(labels, of_targets), roles, disclosed) for of_targets in (False, True)
    )
    is_training = engine.map(_count_users, has_value, truth, roles, links.friends, links.behaviors)
    counts, holders = zip(*is_training.answers, strict=True)
    totals = {name: sum(chunk_counts[name] for chunk_counts in counts) for name in counts[0]}
    return has_value, truth, is_training, totals, np.sum(holders, axis=0).tolist()


def _in_tail(
    values: Sequence[str], tail_values: pa.Array, of_targets: bool, roles: Roles, rows: pa.Table
) -> Entries:
    """Users by tail values, for the targets or else for the training users."""
    is_wanted = roles.is_target[roles.rows_of(rows)] == of_targets
    rows = rows.filter(is_wanted & (positions_among(rows["value"], values) < 0))
    positions = positions_among(rows["value"], tail_values)
    return Entries.of(
        roles.span, rows["id"].to_numpy(), np.where(positions < 0, len(tail_values), positions)
    )


def _tail_positions(
    values: Sequence[str], tail_values: pa.Array, roles: Roles, rows: pa.Table
) -> Ids:
    positions = np.where(roles.discloses & ~roles.is_target, len(tail_values), -1).astype(np.int32)
    in_tail = _in_tail(values, tail_values, False, roles, rows)
    np.minimum.at(positions, in_tail.rows, in_tail.columns)
    return positions


def _count_users(
    has_value: Flags, truth: Flags, roles: Roles, friends: Entries, behaviors: Entries
) -> PieceAndAnswer[Flags]:
    """Who is a training user. The answer is the chunk's counts, and each value's holders."""
    is_training, is_scored = has_label(has_value), has_label(truth)
    is_left_out = roles.discloses & ~is_training & ~is_scored
    unknown_targets = len(roles.unknown_targets)
    groups = {
        "labelled_users": roles.discloses,
        "training_users": is_training,
        "scored_users": is_scored,
        "labelled_users_with_friends": roles.discloses & (friends.row_counts() > 0),
        "labelled_users_with_behaviors": roles.discloses & (behaviors.row_counts() > 0),
        "labelled_users_left_out": is_left_out,
        "targets_left_out": is_left_out & roles.is_target,
    }
    counts = {name: int(group.sum()) for name, group in groups.items()} | {
        "predicted_users": int(roles.is_predicted.sum()) + unknown_targets,
        "targets": int(roles.is_target.sum()) + unknown_targets,
        "targets_not_in_graph": unknown_targets,
    }
    return PieceAndAnswer(is_training, (counts, has_value.sum(axis=0)))


def has_label(has_value: Flags) -> Flags:
    """From a matrix of users by values, whether each user has any."""
    return np.asarray(has_value.any(axis=1))


def shares_of(labels: NDArray[Any]) -> Floats:
    """Divide each user's labels by their sum, so that a user with two values gives half to each."""
    return np.asarray(labels / np.maximum(labels.sum(axis=1, keepdims=True), 1), np.float32)
