"""Simple attacks on the values beyond --top-values, of which there are too many to model.

Each guesses the value that is commonest among the training users who are a user's friends, or who
share one item or one other attribute with them.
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
from leakgauge.attributes.labels.split import Split
from leakgauge.attributes.methods.signals import Attacker
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.graph.chunks import Cut, Entries, Ids, take_rows
from leakgauge.risk.counting import Separation, count_guesses

LEAST_CONFIDENCES = (0.0, 0.25)  # for a guess to count as a flag; each is tried
SHRINKAGE = 2  # imagined users with no such value

Best = NDArray[np.float64]  # for each row: the place of a value, and the confidence in it


def attack_tail(attacker: Attacker, split: Split) -> dict[str, Separation]:
    tail, links, traits = attacker.training.tail, attacker.links, attacker.traits
    if tail is None or split.tail_truth is None:
        return {}
    engine, other, guesses = attacker.engine, len(tail.shares), {}

    def among_friends(friends: Entries, everyone: list[Ids]) -> Best:
        theirs = take_rows(everyone, friends.columns)
        return _commonest(_votes(friends.rows, theirs), len(friends.span), other)

    if links.shape.edges:
        guesses["lookup by friends"] = engine.map(among_friends, links.friends, tail.places.whole())
    by_sharing = partial(_by_sharing, engine, tail.places, other)
    if links.shape.behaviors:
        guesses["lookup by behaviors"] = by_sharing(links.behaviors, links.shape.items)
    if traits and len(traits.owners):
        marks = engine.map(lambda own: own.marks, traits.profiles)
        guesses["lookup by other attributes"] = by_sharing(marks, len(traits.owners))
    shares = tail.shares

    def count(truth: Entries, roles: Roles, *best: Best) -> list[Separation]:
        return [_count(truth, roles, own, shares) for own in best]

    def add(first: list[Separation], second: list[Separation]) -> list[Separation]:
        return [ours + theirs for ours, theirs in zip(first, second, strict=True)]

    counted = engine.reduce(count, add, split.tail_truth, split.roles, *guesses.values())
    return dict(zip(guesses, counted, strict=True))


def _votes(groups: NDArray[Any], places: NDArray[Any], users: Any = None) -> pa.Table:
    """The training users in each group with each value."""
    users = np.ones(len(groups), np.int64) if users is None else users
    rows = pa.table({"group": groups, "place": places, "users": users}).filter(places >= 0)
    counted = rows.group_by(["group", "place"], use_threads=False).aggregate([("users", "sum")])
    return counted.select(["group", "place", "users_sum"])


def _commonest(votes: pa.Table, size: int, other: int) -> Best:
    groups, places, users = (column.to_numpy() for column in votes.columns)
    confidence = users / (np.bincount(groups, users, size)[groups] + SHRINKAGE)
    return _surest(groups, np.column_stack([places, confidence * (places != other)]), size)


def _surest(groups: NDArray[Any], options: Best, size: int) -> Best:
    """Each group's best option, of equals the commoner value. Without one it has no confidence."""
    order = np.lexsort([options[:, 0], -options[:, 1], groups])
    firsts = order[np.diff(groups[order], prepend=-1) > 0]
    best = np.zeros((size, 2))
    best[groups[firsts]] = options[firsts] * (options[firsts, 1:] > 0)
    return best


def _by_sharing(
    engine: Engine, places: Pieces[Ids], other: int, shared: Pieces[Entries], columns: int
) -> Pieces[Best]:
    cut = Cut.of(columns, 0)

    def send(own: Entries, places: Ids) -> Iterator[tuple[int, pa.Table]]:
        votes = _votes(own.columns, places[own.rows])
        return cut.scatter(votes["group"].to_numpy(), votes)

    def judge(chunk: int, parts: list[pa.Table]) -> Best:
        span = cut.span(chunk)
        if not parts:
            return np.zeros((len(span), 2))
        groups, values, users = (own.to_numpy() for own in pa.concat_tables(parts).columns)
        return _commonest(_votes(groups - span.start, values, users), len(span), other)

    def guess(own: Entries, everything: list[Best]) -> Best:
        return _surest(own.rows, take_rows(everything, own.columns), len(own.span))

    by_column = engine.map(judge, cut.chunks, engine.send(send, shared, places))
    return engine.map(guess, shared, by_column.whole())


def _count(truth: Entries, roles: Roles, best: Best, shares: NDArray[np.float64]) -> Separation:
    """The tail counts as one value, whose holders are found only if their own value is named.

    Others are flagged as often as a value that is drawn from the tail is named for them.
    """
    is_scored = roles.is_target & roles.discloses
    places, confidence = best[:, 0].astype(np.int32), best[:, 1]
    guessed = replace(truth, rows=np.arange(len(places), dtype=np.int32), columns=places)
    hits = np.isin(guessed.places, truth.places) & (confidence > 0)
    holders, flags = np.count_nonzero(truth.counts()[is_scored]), []
    for least in LEAST_CONFIDENCES:
        is_flagged = is_scored & (confidence > least)
        found, accused = hits[is_flagged].sum(), shares[places[is_flagged]].sum() / shares.sum()
        flags.append([[is_scored.sum() - accused, accused], [holders - found, found]])
    guesses = count_guesses(confidence[is_scored], hits[is_scored], shares[places[is_scored]])
    return Separation(np.array(flags, float), guesses)
