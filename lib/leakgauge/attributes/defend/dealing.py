"""Dealing a table's rows again among the members of each group.

A row links its owner to a *subject*: an item, a friend or an attribute. Each subject goes to as
many members as held it, so every item keeps its number of users. The members' numbers of rows stay
too, but change hands. A link's rating and repeats go with it. The two ends of a friendship are
dealt one after the other, each in its own group.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from leakgauge.arrays import Counts, Flags, Ids, Integers
from leakgauge.attributes.defend.blend import Groups
from leakgauge.attributes.defend.marks import Hashes, Marks
from leakgauge.compiling import compiled
from leakgauge.engines.engine import Engine, numbers
from leakgauge.engines.hashing import hash_of
from leakgauge.engines.tables import parts_for, scatter, text_hashes
from leakgauge.graph.chunks import Entries, rows_at
from leakgauge.graph.network import Graph
from leakgauge.graph.rows import Rows, gather_rows, in_order, starts_of_runs, with_columns


@dataclass(frozen=True, eq=False)
class _Pools:
    """Some groups' members, sorted by group and mark, and their rows."""

    ids: Ids
    groups: Hashes
    marks: Hashes
    room: Counts  # for so many more links
    rows: pa.Table | None = None


def deal_table(
    engine: Engine,
    graph: Graph,
    table: str,
    rows: Rows,
    groups: Groups,
    marks: Marks,
    apart: Sequence[str],
) -> Rows:
    """The table's rows with their new owners. The columns `apart` do not go with their rows."""
    links, chunking = graph.links, graph.links.shape.chunking
    size = {"edges": links.shape.edges, "behaviors": links.shape.behaviors}
    parts = parts_for(size.get(table, graph.counts["attributes"]) + chunking.rows)

    def to_part(rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return scatter((rows["group"].to_numpy() % parts).astype(np.intp), rows)

    def members(own: Entries, rows: pa.Table, groups: Hashes, marks: Hashes) -> Any:
        if table == "profiles":
            held = rows.group_by(["id", "attribute"]).aggregate([])["id"].to_numpy()
            counts = np.bincount(held - own.span.start, minlength=len(own.span))
        else:
            counts = own.row_counts()
        ids = np.array(own.span, np.int32)
        return to_part(pa.table({"id": ids, "group": groups, "mark": marks, "count": counts}))

    def to_other_end(dealt: _Pools) -> Iterator[tuple[int, pa.Table]]:
        if dealt.rows is None:
            return iter([])
        takers = dealt.marks[_positions(dealt.ids, dealt.rows["id"].to_numpy())]
        rows = _turned(dealt.rows, np.ones(len(takers), bool))
        return to_part(with_columns(rows, subject=takers))

    def to_owners(dealt: _Pools) -> Iterator[tuple[int, pa.Table]]:
        if dealt.rows is None:
            return iter([])
        rows = dealt.rows
        if table == "edges":
            rows = _turned(rows, rows["is_turned"].to_numpy())
        return chunking.scatter(rows["id"].to_numpy(), rows)

    entries = links.friends if table == "edges" else links.behaviors
    seated = engine.map(
        _seat, numbers(parts), engine.send(members, entries, rows, groups, marks.users)
    )
    known = groups.whole(), *marks.of_ends(table)
    mail = engine.send(lambda *given: to_part(_addressed(table, *given)), rows, *known)
    dealt = engine.map(partial(_deal_pools, apart, False), seated, mail)
    if table == "edges":
        engine.drop(mail, seated)
        seated, mail = dealt, engine.send(to_other_end, dealt)
        dealt = engine.map(partial(_deal_pools, apart, True), seated, mail)
    sent = engine.send(to_owners, dealt)
    changed = gather_rows(engine, sent, rows)
    engine.drop(mail, seated, dealt, sent)
    return changed


def _addressed(
    table: str, rows: pa.Table, groups: list[Hashes], users: list[Hashes], others: list[Hashes]
) -> pa.Table:
    """The rows with their owner's `group`, their `subject`'s mark, and a `draw` for their link."""
    ids = rows["id"].to_numpy()
    own, own_group = rows_at(users, ids), rows_at(groups, ids)
    if table == "profiles":
        subjects = text_hashes("attribute", rows["attribute"])
        draws = hash_of(own, subjects)
        return with_columns(rows, group=own_group, subject=subjects, draw=draws, link=draws)
    theirs = rows_at(others, rows["other"].to_numpy())
    draws = hash_of(np.minimum(own, theirs), np.maximum(own, theirs))
    rows = with_columns(rows, group=own_group, subject=theirs, draw=draws)
    if table == "behaviors":
        return rows
    # The end in the lower group is dealt first, so that no two friendships can become the same.
    their_group = rows_at(groups, rows["other"].to_numpy())
    is_later = hash_of(draws, own) > hash_of(draws, theirs)
    turns = np.where(own_group == their_group, is_later, own_group > their_group)
    rows = with_columns(rows, other_group=their_group, is_turned=np.zeros(len(rows), bool))
    return with_columns(_turned(rows, turns), subject=np.where(turns, own, theirs))


def _turned(rows: pa.Table, turns: Flags) -> pa.Table:
    """These edges, with the ends of some exchanged."""
    columns = {"is_turned": rows["is_turned"].to_numpy() ^ turns}
    for first, second in [("id", "other"), ("group", "other_group")]:
        columns[first] = pc.if_else(turns, rows[second], rows[first])
        columns[second] = pc.if_else(turns, rows[first], rows[second])
    return with_columns(rows, **columns)


def _seat(_: int, mail: list[pa.Table]) -> _Pools:
    """In the order of their marks, a group's members get its counts from the largest down."""
    ids, groups, marks, counts = (
        np.concatenate([np.zeros(0, kind), *(part[name].to_numpy() for part in mail)])
        for name, kind in {"id": "i4", "group": "u8", "mark": "u8", "count": "i8"}.items()
    )
    order = np.lexsort([marks, groups])
    return _Pools(ids[order], groups[order], marks[order], counts[np.lexsort([-counts, groups])])


def _positions(ids: Ids, wanted: Ids) -> Counts:
    """Of each wanted id among the ids, or -1."""
    return np.asarray(pc.index_in(wanted, pa.array(ids)).fill_null(-1), np.int64)


def _deal_pools(
    apart: Sequence[str], is_second_end: bool, pools: _Pools, mail: list[pa.Table]
) -> _Pools:
    """Give each row a new `id`."""
    if not mail:
        return replace(pools, rows=None)
    first = ["group", "subject", "draw"]
    rows = in_order(pa.concat_tables(mail), *first)
    labels, subjects, draws = (rows[name].to_numpy() for name in first)
    bounds = np.append(np.flatnonzero(starts_of_runs(pools.groups)), len(pools.ids))
    groups = np.searchsorted(pools.groups[bounds[:-1]], labels)
    is_new_link = starts_of_runs(groups, subjects, draws)
    for name in apart:
        rows = _shuffled(rows, name, groups, is_new_link)

    # Each run of rows has one subject in one group. Those that most members held are dealt first.
    is_new_run = starts_of_runs(groups, subjects)
    starts, run_of_link = np.flatnonzero(is_new_run), (np.cumsum(is_new_run) - 1)[is_new_link]
    holders = np.bincount(run_of_link)
    order = np.lexsort([subjects[starts], -holders, groups[starts]])
    starts, seats, room = starts[order], np.full(len(order), -1), pools.room.copy()
    if is_second_end:
        is_inside = rows["other_group"].to_numpy()[starts] == labels[starts]
        seats[is_inside] = _positions(pools.ids, rows["other"].to_numpy()[starts[is_inside]])
    keys = hash_of(subjects[starts], int(is_second_end))
    takers = np.empty(len(run_of_link), np.int64)
    takers[np.argsort(np.argsort(order)[run_of_link], kind="stable")] = deal(
        bounds, pools.marks, room, groups[starts], keys, holders[order], seats
    )
    takers = takers[np.cumsum(is_new_link) - 1]
    rows = with_columns(rows, id=pools.ids[takers]).filter(takers >= 0)
    return replace(pools, room=room, rows=rows)


def _shuffled(rows: pa.Table, name: str, groups: Integers, is_new_link: Flags) -> pa.Table:
    """The rows, with one column's cells in a random order within each group."""
    places = np.arange(len(rows))
    turns = places - np.maximum.accumulate(places * is_new_link)  # among a link's repeats
    ranks = pc.rank(rows[name], tiebreaker="first").to_numpy()
    draws = hash_of(rows["draw"].to_numpy(), turns, name)
    places[np.lexsort([draws, groups])] = np.lexsort([ranks, groups])
    moved = [name, "is_rated"] if name == "value" else [name]
    return with_columns(rows, **{each: rows[each].take(places) for each in moved})


@compiled
def _draw(subject: Any, member: Any) -> float:
    """A number from 0 to 1 for two marks, by SplitMix64's mixing function."""
    mixed = subject + member * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@compiled
def deal(
    bounds: Integers,
    marks: NDArray[np.uint64],
    room: Counts,
    groups: Integers,
    subjects: NDArray[np.uint64],
    holders: Counts,
    seats: Integers,
) -> Counts:
    """Deal each subject, such as an item, to as many members of a group as held it.

    The members of group i lie from `bounds[i]` to `bounds[i + 1]`. Each has a mark, and `room` for
    so many subjects, which this uses up. The other arrays have an entry for each subject of each
    group, sorted by group. A subject that is itself a member has that position in `seats`, or else
    -1. Nothing here tells who held a subject.

    Returns the takers, subject by subject, with -1 where no member could take one.
    """
    takers, done, current = np.full(holders.sum(), -1), 0, -1
    weights, is_friend = np.zeros(0), np.zeros((0, 0), np.bool_)
    for index in range(len(subjects)):
        first, size = bounds[groups[index]], bounds[groups[index] + 1] - bounds[groups[index]]
        if groups[index] != current:
            current, weights = groups[index], np.maximum(room[first : first + size], 0.1)
            is_friend = np.eye(size, dtype=np.bool_)
        seat, count = seats[index] - first, holders[index]
        turns = np.empty(size)
        for member in range(size):
            turns[member] = _draw(subjects[index], marks[first + member]) / weights[member]
            if seat >= 0 and is_friend[seat, member]:
                turns[member] = np.inf
            elif room[first + member] <= 0:  # such members come last
                turns[member] += 100 - 100 * room[first + member]
        for place in range(min(count, size)):
            taker = turns.argmin()
            if turns[taker] < np.inf:
                takers[done + place], turns[taker] = first + taker, np.inf
                room[first + taker] -= 1
                if seat >= 0:
                    is_friend[seat, taker] = is_friend[taker, seat] = True
        done += count
    return takers
