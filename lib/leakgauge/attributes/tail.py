"""The attacks on the long tail, which has too many values to model.

Each looks at a group of training users, such as a user's friends or those who like one item, and
guesses the group's commonest tail value. The guess's *confidence* is the share of the group who
have that value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leakgauge.arrays import Ids
from leakgauge.attributes.further.signs import least_surprise, surprise
from leakgauge.attributes.labels import LabelSplit, LongTail, Roles, count_by_column
from leakgauge.engines.engine import Engine, Pieces
from leakgauge.graph.chunks import Chunking, Entries, take_rows
from leakgauge.risk.tally import Tally, binned_guesses, flag_counts

# A user counts as flagged if the confidence is above a threshold. Each of these is tried.
CONFIDENCE_THRESHOLDS = (0.0, 0.25)
SHRINKAGE = 2  # imagined members of each group with no tail value, so that a tiny one is not sure

# Two columns, with a row for each user or group: the position of a value, and the confidence in it.
TailGuesses = NDArray[np.float64]


@dataclass(frozen=True)
class TailTable:
    """Users by things that they can share, such as items. Those who share one are a group."""

    kind: str
    entries: Pieces[Entries]
    width: int


def tally_tail(
    engine: Engine,
    tail: LongTail,
    friends: Pieces[Entries] | None,
    tables: Sequence[TailTable],
    split: LabelSplit,
) -> dict[str, Tally]:
    """Look up the long tail by friends and by each table, and tally each kind's surest guesses."""
    shares, named, width = tail.shares, len(tail.names), len(tail.shares) + 1

    def among_friends(friends: Entries, everyone: list[Ids]) -> TailGuesses:
        theirs = take_rows(everyone, friends.columns)
        return commonest_in_groups(_votes(friends.rows, theirs, (len(friends.span), width)))

    def own_votes(_: Entries, positions: Ids) -> Any:
        return _votes(np.arange(len(positions)), positions, (len(positions), width))

    def surest_column(entries: Entries, by_column: list[TailGuesses]) -> TailGuesses:
        return _surest(entries.rows, take_rows(by_column, entries.columns), len(entries.span))

    def among_sharers(table: Pieces[Entries], columns: int) -> Pieces[TailGuesses]:
        """Each column, such as an item, gets a guess. A user gets the surest of their columns."""
        chunking = Chunking.of(columns, 0)
        votes = count_by_column(engine, table, chunking, width, own_votes, tail.positions)
        return engine.map(surest_column, table, engine.map(commonest_in_groups, votes).whole())

    guesses = {}
    if friends:
        guesses["friends"] = engine.map(among_friends, friends, tail.positions.whole())
    for table in tables:
        guessed = among_sharers(table.entries, table.width)
        if table.kind in guesses:
            guessed = engine.map(_surer, guesses[table.kind], guessed)
        guesses[table.kind] = guessed
    names = [f"lookup by {kind}" for kind in guesses]

    def tally(truth: Entries, roles: Roles, *each: TailGuesses) -> list[Tally]:
        return [_tally_tail_guesses(truth, roles, guessed, shares, named) for guessed in each]

    def add(first: list[Tally], second: list[Tally]) -> list[Tally]:
        return [one + other for one, other in zip(first, second, strict=True)]

    assert split.tail_truth is not None
    tallies = engine.reduce(tally, add, split.tail_truth, split.roles, *guesses.values())
    return dict(zip(names, tallies, strict=True))


def tells_of_tail(features: Any, positions: Ids, shares: NDArray[np.float64]) -> float:
    """The surprise at how often a lookup by these features is right, or 0 if that could be chance.

    `features` is some training users by tokens. Each third of them is guessed from the others.
    """
    holds, thirds = features != 0, np.arange(len(positions)) % 3
    votes = _votes(np.arange(len(positions)), positions, (len(positions), len(shares) + 1))
    hits, guesses = np.zeros((2, len(shares) + 1))  # by the value that is guessed
    for third in range(3):
        by_token = commonest_in_groups(holds[thirds != third].T @ votes[thirds != third])
        own = holds[thirds == third].tocoo()
        guessed, confidence = _surest(own.row, by_token[own.col], own.shape[0]).T
        is_hit = guessed == positions[thirds == third]
        guesses += np.bincount(guessed.astype(int), confidence > 0, len(hits))
        hits += np.bincount(guessed.astype(int), is_hit & (confidence > 0), len(hits))
    by_chance = guesses * votes.sum(axis=0) / len(positions)
    hits, by_chance = np.append(hits, hits.sum()), np.append(by_chance, by_chance.sum())
    surprises = surprise(np.maximum(hits - by_chance, 0), by_chance + 0.5, 1)
    is_clear = surprises[-1] > least_surprise(1) or surprises.max() > least_surprise(len(shares))
    return float(surprises.max()) if is_clear else 0.0


def _surer(first: TailGuesses, second: TailGuesses) -> TailGuesses:
    return np.where(first[:, 1:] >= second[:, 1:], first, second)


def _votes(groups: NDArray[Any], positions: Ids, shape: tuple[int, int]) -> Any:
    """Groups by tail values: how many users have each. A position of -1 is left out."""
    from scipy import sparse

    votes = positions >= 0
    return sparse.csr_array((np.ones(votes.sum()), (groups[votes], positions[votes])), shape)


def commonest_in_groups(votes: Any) -> TailGuesses:
    """Each group's commonest value. The last column, "any other value", is never a guess."""
    cells, (groups, width) = votes.tocoo(), votes.shape
    confidence = cells.data / (votes.sum(axis=1)[cells.row] + SHRINKAGE) * (cells.col < width - 1)
    return _surest(cells.row, np.column_stack([cells.col, confidence]), groups)


def _surest(groups: NDArray[Any], options: TailGuesses, size: int) -> TailGuesses:
    """For each group, its most confident option; in a tie, the one with the commoner value.

    A group without any option gets the confidence 0.
    """
    order = np.lexsort([options[:, 0], -options[:, 1], groups])
    firsts = order[np.diff(groups[order], prepend=-1) > 0]
    best = np.zeros((size, 2))
    best[groups[firsts]] = options[firsts] * (options[firsts, 1:] > 0)
    return best


def _tally_tail_guesses(
    truth: Entries, roles: Roles, best: TailGuesses, shares: NDArray[np.float64], named: int
) -> Tally:
    """Count as the risk's views do, where the whole tail stands for the first value.

    A holder is found only if their own value is named. Anyone else is wrongly flagged as often as
    the value that is named for them would be drawn from the tail. The first `named` values of the
    tail follow, each judged as any other value is.
    """
    positions, confidence = best[:, 0].astype(np.int32), best[:, 1]
    guessed = replace(truth, rows=np.arange(len(positions), dtype=np.int32), columns=positions)
    hits = np.isin(guessed.cell_keys, truth.cell_keys) & (confidence > 0)
    is_scored = roles.is_target & roles.discloses
    hits, confidence, chances = hits[is_scored], confidence[is_scored], shares[positions[is_scored]]
    is_flagged = confidence > np.array(CONFIDENCE_THRESHOLDS)[:, None]
    flags = flag_counts(
        holders=np.count_nonzero(truth.row_counts()[is_scored]),
        found=(is_flagged & hits).sum(axis=1),
        others=len(hits),
        wrongly_flagged=is_flagged @ chances / shares.sum(),
    )
    holders = np.bincount(truth.columns, minlength=named)[:named, None]
    flagged, found = (
        np.column_stack([np.bincount(positions[is_scored], rule, named)[:named] for rule in rules])
        for rules in (is_flagged, is_flagged & hits)
    )
    by_value = flag_counts(holders, found, len(hits) - holders, flagged - found)
    flags = np.concatenate([flags, by_value], axis=1)
    return Tally(flags=flags, guesses=binned_guesses(confidence, hits, chances))
