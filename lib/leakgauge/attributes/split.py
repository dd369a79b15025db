"""Parting the labels into what the attack may learn from and what only the scoring may see."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from leakgauge.engines.engine import Answered, Batch, Engine, Pieces, Rows
from leakgauge.engines.tables import count_by, parts_for, scatter
from leakgauge.errors import InputError
from leakgauge.graph.chunks import Entries, Flags, Floats
from leakgauge.graph.network import Graph
from leakgauge.graph.numbering import range_of
from leakgauge.runs.hashing import chances
from leakgauge.tables.schema import quoted

if TYPE_CHECKING:
    from leakgauge.attributes.settings import InferSettings

LISTED_ATTRIBUTES = 50


@dataclass(frozen=True)
class Training:
    """All that the attack knows of the attribute."""

    values: list[str]  # the commonest first
    holders: list[int]  # training users with each value
    users: int
    held: Pieces[Flags]  # users by values; all false but for the training users
    validates: Pieces[Flags]  # the users by whom models may be judged

    @property
    def shares(self) -> list[float]:
        return [count / self.users for count in self.holders]


@dataclass(frozen=True, eq=False)
class Roles:
    """What the audit does with each user of a chunk."""

    span: range
    discloses: Flags
    is_target: Flags
    is_predicted: Flags
    strangers: pa.Table  # the `user` of targets that the graph lacks


@dataclass(frozen=True)
class Split:
    training: Training
    roles: Pieces[Roles]
    truth: Pieces[Flags]  # users by values; all false but for the targets
    counts: dict[str, int]


def unknown_attribute(name: str, known: Sequence[str]) -> InputError:
    return InputError(
        f"no user has the attribute {quoted([name])}; --attribute can be "
        f"{quoted(sorted(set(known)), most=LISTED_ATTRIBUTES)}"
    )


def split_labels(
    engine: Engine, graph: Graph, targets: Rows | None, settings: InferSettings
) -> Split:
    links, attribute = graph.links, settings.attribute

    def select(rows: pa.Table) -> Answered[pa.Table]:
        own = rows.filter(pc.equal(rows["attribute"], attribute)).select(["id", "value"])
        names = rows["attribute"].unique().sort()[: LISTED_ATTRIBUTES + 1].to_pylist()
        return Answered(own, [attribute] if len(own) else names)

    disclosed = engine.map(select, graph.attributes)
    if [attribute] not in disclosed.answers:
        raise unknown_attribute(attribute, [name for own in disclosed.answers for name in own])
    if targets is None:
        roles = engine.map(partial(_hold_out, settings), graph.users, links.behaviors, disclosed)
    else:
        named = _send_targets(engine, graph, targets)
        roles = engine.map(_match_targets, graph.users, links.behaviors, disclosed, named)

    parts = parts_for(graph.counts["attributes"])
    values, holders = _commonest(engine, roles, disclosed, settings.top_values, parts)
    if not values:
        raise InputError(
            f"every user with {quoted([attribute])} is a target, so the attack has "
            "nothing to learn from; name fewer --targets or lower --holdout"
        )
    held, truth = (
        engine.map(partial(_labels, values, of_targets), roles, disclosed)
        for of_targets in (False, True)
    )
    validates = engine.map(_count, held, truth, roles, links.friends, links.behaviors)
    counts = {name: sum(own[name] for own in validates.answers) for name in validates.answers[0]}
    training = Training(values, holders, counts["training_users"], held, validates)
    return Split(training, roles, truth, counts)


def _hold_out(
    settings: InferSettings, users: pa.Table, behaviors: Entries, disclosed: pa.Table
) -> Roles:
    discloses = np.isin(behaviors.span, disclosed["id"].to_numpy())
    is_target = discloses & (behaviors.counts() >= settings.min_behaviors)
    is_target[is_target] = (
        chances(settings.seed, users["user"].filter(is_target)) < settings.holdout
    )
    return Roles(behaviors.span, discloses, is_target, is_target | ~discloses, users.slice(0, 0))


def _send_targets(engine: Engine, graph: Graph, targets: Rows) -> Pieces[list[pa.Table]]:
    """Chunks are ranges of the sorted names, so a name tells the one chunk that could hold it."""
    firsts = pa.concat_tables(first for _, first in graph.users.answers)["user"][1:]

    def send(batch: Batch) -> Iterator[tuple[int, pa.Table]]:
        return scatter(range_of(firsts, batch.table["user"]), batch.table)

    return engine.send(send, [targets])


def _match_targets(
    users: pa.Table, behaviors: Entries, disclosed: pa.Table, named: list[pa.Table]
) -> Roles:
    names = pa.concat_tables([users.slice(0, 0), *named])["user"].unique().sort()
    is_target = pc.is_in(users["user"], names).to_numpy()
    strangers = names.filter(pc.invert(pc.is_in(names, users["user"].combine_chunks())))
    discloses = np.isin(behaviors.span, disclosed["id"].to_numpy())
    return Roles(behaviors.span, discloses, is_target, is_target, pa.table({"user": strangers}))


def _commonest(
    engine: Engine, roles: Pieces[Roles], disclosed: Pieces[pa.Table], most: int, parts: int
) -> tuple[list[str], list[int]]:
    """Each value is counted in one place, since there may be as many values as users."""

    def known(roles: Roles, rows: pa.Table) -> pa.Table:
        return rows.filter(~roles.is_target[rows["id"].to_numpy() - roles.span.start])

    def leading(*tables: pa.Table) -> pa.Table:
        return pa.concat_tables(tables).sort_by([("size", "descending"), ("value", "ascending")])[
            :most
        ]

    counted = count_by(engine, engine.map(known, roles, disclosed), ["value"], parts)
    if not counted.keys:
        return [], []
    top = engine.reduce(leading, leading, counted)
    return top["value"].to_pylist(), top["size"].to_pylist()


def _labels(values: list[str], of_targets: bool, roles: Roles, disclosed: pa.Table) -> Flags:
    places = pc.index_in(disclosed["value"], pa.array(values)).fill_null(-1).to_numpy()
    rows = disclosed["id"].to_numpy() - roles.span.start
    kept = (places >= 0) & (roles.is_target[rows] == of_targets)
    held = np.zeros((len(roles.span), len(values)), bool)
    held[rows[kept], places[kept]] = True
    return held


def _count(
    held: Flags, truth: Flags, roles: Roles, friends: Entries, behaviors: Entries
) -> Answered[Flags]:
    """Who the training users are, and the chunk's counts."""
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
    return Answered(trains, counts)


def has_label(held: Flags) -> Flags:
    return np.asarray(held.any(axis=1))


def shares_of(held: Flags) -> Floats:
    """Each value's share among a user's own."""
    return np.asarray(held / np.maximum(held.sum(axis=1, keepdims=True), 1), np.float32)
