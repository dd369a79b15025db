"""Simple attacks on the long tail: the values beyond --top-values, which are too many to model.

Each attack looks at a group of training users, and guesses the group's commonest tail value. The
group is the user's friends, those who share one item with them, or those who share one value of
another attribute. The guess's *confidence* is the share of the group who have that value.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from leakgauge.attributes.labels.roles import Roles
from leakgauge.attributes.labels.split import LabelSplit
from leakgauge.attributes.methods.signals import GraphAttacker
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.graph.chunks import Chunking, Entries, Ids, take_rows
from leakgauge.risk.counting import Separation, count_guesses

# A user counts as flagged if the confidence is above a threshold. Each of these is tried.
CONFIDENCE_THRESHOLDS = (0.0, 0.25)
SHRINKAGE = 2  # imagined members of each group with no tail value, so that a tiny one is not sure

# Two columns, with a row for each user or group: the position of a value, and the confidence in it.
TailGuesses = NDArray[np.float64]


def attack_tail(attacker: GraphAttacker, split: LabelSplit) -> dict[str, Separation]:
    """Run each attack that the graph allows, and count its guesses against the hidden labels."""
    tail = attacker.training.tail
    links = attacker.links
    other_attributes = attacker.other_attributes
    if tail is None or split.tail_truth is None:
        return {}
    engine, other_position, guesses = attacker.engine, len(tail.shares), {}

    def among_friends(friends: Entries, everyone: list[Ids]) -> TailGuesses:
        theirs = take_rows(everyone, friends.columns)
        return _commonest(_votes(friends.rows, theirs), len(friends.span), other_position)

    if links.shape.edges:
        guesses["lookup by friends"] = engine.map(
            among_friends, links.friends, tail.positions.whole()
        )
    by_sharing = partial(_by_sharing, engine, tail.positions, other_position)
    if links.shape.behaviors:
        guesses["lookup by behaviors"] = by_sharing(links.behaviors, links.shape.items)
    if other_attributes and len(other_attributes.trait_attributes):
        traits = engine.map(lambda profiles: profiles.traits, other_attributes.profiles)
        guesses["lookup by other attributes"] = by_sharing(
            traits, len(other_attributes.trait_attributes)
        )
    shares = tail.shares

    def count(truth: Entries, roles: Roles, *best: TailGuesses) -> list[Separation]:
        return [_count_hits(truth, roles, guessed, shares) for guessed in best]

    def add(first: list[Separation], second: list[Separation]) -> list[Separation]:
        return [ours + theirs for ours, theirs in zip(first, second, strict=True)]

    counted = engine.reduce(count, add, split.tail_truth, split.roles, *guesses.values())
    return dict(zip(guesses, counted, strict=True))


def _votes(groups: NDArray[Any], positions: NDArray[Any], users: Any = None) -> pa.Table:
    """For each group and value, how many training users it has. A position of -1 is left out."""
    users = np.ones(len(groups), np.int64) if users is None else users
    rows = pa.table({"group": groups, "position": positions, "users": users}).filter(positions >= 0)
    counted = rows.group_by(["group", "position"], use_threads=False).aggregate([("users", "sum")])
    return counted.select(["group", "position", "users_sum"])


def _commonest(votes: pa.Table, size: int, other_position: int) -> TailGuesses:
    """Each of `size` groups' commonest value. "Any other value" is never a guess."""
    groups, positions, users = (column.to_numpy() for column in votes.columns)
    confidence = users / (np.bincount(groups, users, size)[groups] + SHRINKAGE)
    return _surest(
        groups, np.column_stack([positions, confidence * (positions != other_position)]), size
    )


def _surest(groups: NDArray[Any], options: TailGuesses, size: int) -> TailGuesses:
    """For each group, its most confident option; in a tie, the one with the commoner value.

    A group without any option gets the confidence 0.
    """
    order = np.lexsort([options[:, 0], -options[:, 1], groups])
    firsts = order[np.diff(groups[order], prepend=-1) > 0]
    best = np.zeros((size, 2))
    best[groups[firsts]] = options[firsts] * (options[firsts, 1:] > 0)
    return best


def _by_sharing(
    engine: Engine,
    positions: Pieces[Ids],
    other_position: int,
    shared: Pieces[Entries],
    columns: int,
) -> Pieces[TailGuesses]:
    """Guess from the users who share a column of `shared` with a user, such as an item.

    Each column gets its commonest value, and each user the most confident one of their columns.
    """
    chunking = Chunking.of(columns, 0)

    def send(entries: Entries, positions: Ids) -> Iterator[tuple[int, pa.Table]]:
        votes = _votes(entries.columns, positions[entries.rows])
        return chunking.scatter(votes["group"].to_numpy(), votes)

    def commonest_by_column(chunk: int, parts: list[pa.Table]) -> TailGuesses:
        span = chunking.span(chunk)
        if not parts:
            return np.zeros((len(span), 2))
        groups, values, users = (column.to_numpy() for column in pa.concat_tables(parts).columns)
        return _commonest(_votes(groups - span.start, values, users), len(span), other_position)

    def guess(entries: Entries, everything: list[TailGuesses]) -> TailGuesses:
        return _surest(entries.rows, take_rows(everything, entries.columns), len(entries.span))

    by_column = engine.map(
        commonest_by_column, chunking.chunks, engine.send(send, shared, positions)
    )
    return engine.map(guess, shared, by_column.whole())


def _count_hits(
    truth: Entries, roles: Roles, best: TailGuesses, shares: NDArray[np.float64]
) -> Separation:
    """Count as the risk's views do, where the whole tail stands for one value.

    A holder is found only if their own value is named. Anyone else is wrongly flagged as often as
    the value that is named for them would be drawn from the tail.
    """
    is_scored = roles.is_target & roles.discloses
    positions, confidence = best[:, 0].astype(np.int32), best[:, 1]
    guessed = replace(truth, rows=np.arange(len(positions), dtype=np.int32), columns=positions)
    hits = np.isin(guessed.cell_keys, truth.cell_keys) & (confidence > 0)
    holders, flags = np.count_nonzero(truth.row_counts()[is_scored]), []
    for threshold in CONFIDENCE_THRESHOLDS:
        is_flagged = is_scored & (confidence > threshold)
        found = hits[is_flagged].sum()
        wrongly_flagged = shares[positions[is_flagged]].sum() / shares.sum()
        flags.append(
            [[is_scored.sum() - wrongly_flagged, wrongly_flagged], [holders - found, found]]
        )
    guesses = count_guesses(confidence[is_scored], hits[is_scored], shares[positions[is_scored]])
    return Separation(np.array(flags, float), guesses)
