"""Means over friends, over their friends and so on, for some of the users alone.

The last hop is needed only for those users, the one before it only for them and their friends, and
so on back. A *narrow* matrix has rows for such a part of the users, in the order of their ids.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leakgauge.arrays import Flags, Floats, Ids
from leakgauge.engines.engine import Engine, PieceAndAnswer, Pieces
from leakgauge.graph.chunks import Dense, Entries, take_rows
from leakgauge.graph.network import Links
from leakgauge.graph.product import row_means

MAX_NARROW_SHARE = 0.5  # of the users; for more, narrowing costs as much as it saves

Users = Pieces[Flags]  # who is among them. Each chunk's answer is how many are


@dataclass(frozen=True)
class Hops:
    """A state and means of it, all with rows for the same users."""

    has_row: Pieces[Flags]
    states: list[Dense]


def counted_users(flags: Flags) -> PieceAndAnswer[Flags]:
    """A chunk's piece of `Users`."""
    return PieceAndAnswer(flags, int(flags.sum()))


def hops_from(
    engine: Engine,
    links: Links,
    start: Dense,
    width: int,
    hops: int,
    ties: Sequence[Pieces[Entries]],
    wanted: Users | None,
) -> Hops:
    """The state `start`, its mean after each hop, and its mean over each of the `ties`.

    They have rows for at least the `wanted` users; None stands for everyone.
    """
    chunking, most = links.shape.chunking, MAX_NARROW_SHARE * links.shape.users
    parts: list[Users | None] = [None] * (hops + 1)  # the users of each state's rows
    for hop in range(hops, 0, -1):
        if wanted is None or sum(wanted.answers) > most:
            break
        parts[hop] = wanted
        if hop > 1:
            wanted = engine.map(_with_friends, links.friends, wanted, wanted.whole())

    def mean(
        matrix: Pieces[Entries], state: Dense, of_state: Users | None, rows: Users | None
    ) -> Dense:
        if rows is None:
            return row_means(engine, matrix, state, chunking, width)
        places = [_places(engine, of_state).whole()] if of_state else []
        narrow = engine.map(_narrowed, matrix, rows, *places)
        means = row_means(engine, narrow, state, chunking, width)
        engine.drop(narrow)
        return means

    states, last = [start], parts[-1]
    for hop in range(hops):
        states.append(mean(links.friends, states[-1], parts[hop], parts[hop + 1]))
    states += [mean(tie, start, None, last) for tie in ties]
    if last is None:
        return Hops(engine.map(lambda state: np.ones(len(state), bool), start), states)
    for hop, part in enumerate(parts[:-1]):
        wider, states[hop] = (
            states[hop],
            engine.map(_rows, states[hop], last, *filter(None, [part])),
        )
        engine.drop(wider)
    return Hops(last, states)


def _with_friends(friends: Entries, own: Flags, everyone: list[Flags]) -> PieceAndAnswer[Flags]:
    reached = own.copy()
    reached[friends.rows[take_rows(everyone, friends.columns)]] = True
    return counted_users(reached)


def _places(engine: Engine, users: Users) -> Pieces[Ids]:
    """The row of each of these users in their narrow matrix."""
    starts = np.cumsum([0, *users.answers])
    return engine.map(
        lambda chunk, flags: (starts[chunk] - 1 + flags.cumsum()).astype(np.int32),
        users.numbers(),
        users,
    )


def _narrowed(entries: Entries, is_kept: Flags, places: list[Ids] | None = None) -> Entries:
    """Some rows of a sparse matrix. With `places`, its columns become those of a narrow one."""
    entries = entries[is_kept[entries.rows]]
    rows = (is_kept.cumsum(dtype=np.int32) - 1)[entries.rows]
    columns = take_rows(places, entries.columns) if places else entries.columns
    return Entries(range(is_kept.sum()), rows, columns, entries.weights)


def _rows(state: Floats, is_kept: Flags, has_row: Flags | slice = slice(None)) -> Floats:
    return state[is_kept[has_row]]
