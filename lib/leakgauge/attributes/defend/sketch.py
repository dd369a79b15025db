"""How a graph is known again, though its versions differ in some rows.

A *sketch* is a sample of the graph's links, of its users, and of their *signatures*, each taken by
the lowest hashes; and its hubs. A signature is a hash of all the degrees of a user's friends, or of
a few of their items. Signatures and hubs find a user again whatever their id has become.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.attributes.defend.hubs import Hubs
from leakgauge.attributes.defend.marks import Hashes, Marks, link_marks
from leakgauge.engines.engine import Engine
from leakgauge.engines.hashing import hash_of
from leakgauge.graph.chunks import Entries, rows_at
from leakgauge.graph.network import Graph
from leakgauge.graph.rows import LINK_TABLES, Rows, starts_of_runs

SKETCH_SIZE, SIGNATURES = 256, 2_048
MIN_OVERLAP = 0.25  # the share of the smaller one's links that two versions share
# Or else, as when its items were renamed: so many of the same users, as active as before by rank.
MIN_SAME_USERS, MIN_CORRELATION = 30, 0.8
# With fewer friends or items, strangers often have the same signature.
SIGNED_FRIENDS, SIGNED_ITEMS = 8, 4
# To show that two graphs share users: the share of signatures, beyond chance; or so many hubs.
MIN_SAME_SIGNATURES, MIN_SAME_HUBS = 0.05, 12

Signatures = list[list[int]]  # each with one of its users, and the number of those


class Kinship(IntEnum):
    """Whether two graphs have the same users. Of several signs, the highest counts."""

    NONE = 0
    SAME_IDS = 1
    OTHER_IDS = 2


@dataclass(frozen=True)
class Sketch:
    links: list[int]
    users: list[tuple[int, int]]  # each with their number of links
    signatures: dict[str, Signatures]  # by table
    hubs: dict[str, Hubs]  # by table

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Sketch:
        hubs = {table: Hubs(**each) for table, each in saved["hubs"].items()}
        return cls(saved["links"], saved["users"], saved["signatures"], hubs)

    @classmethod
    def of(cls, engine: Engine, graph: Graph, tables: Mapping[str, Rows]) -> Sketch:
        def first_users(own: Hashes, friends: Entries, behaviors: Entries) -> Hashes:
            counts = (friends.row_counts() + behaviors.row_counts()).astype(np.uint64)
            return _lowest_pairs(np.column_stack([own, counts]))

        def first_links(*given: Any) -> Hashes:
            return _lowest(link_marks(*given))

        marks = Marks.of(engine, graph, "sketch")
        links = [
            engine.reduce(first_links, _lowest, rows, *marks.of_ends(name))
            for name, rows in tables.items()
            if name in LINK_TABLES
        ]
        friends, behaviors, shape = graph.links.friends, graph.links.behaviors, graph.links.shape
        users = engine.reduce(first_users, _lowest_pairs, marks.users, friends, behaviors)
        degrees = engine.map(lambda own: hash_of(own.row_counts()), friends)
        signatures, hubs = {}, {}
        for name, own, sign, ends, chunking in [
            ("edges", friends, _sign_friends, degrees, shape.chunking),
            ("behaviors", behaviors, _sign_items, marks.items, shape.item_chunking),
        ]:
            if name in tables:
                found = engine.reduce(sign, _lowest_signatures, marks.users, own, ends.whole())
                signatures[name] = found.tolist()
                hubs[name] = Hubs.of(engine, marks.users, own, chunking)
        first = _lowest(np.zeros(0, np.uint64), *links)
        return cls(first.tolist(), users.tolist(), signatures, hubs)

    def overlap(self, other: Sketch) -> float:
        """The share of the smaller graph's links that the other has too."""
        ours, theirs = _in_common_range(self.links, other.links, size=SKETCH_SIZE)
        return len(ours & theirs) / max(1, min(len(ours), len(theirs)))

    def kinship(self, other: Sketch) -> Kinship:
        """Whether the other graph has these users, and if so whether under the same ids."""
        signs = set()
        for table in self.hubs.keys() & other.hubs.keys():
            signs.add(_by_signatures(self.signatures[table], other.signatures[table]))
            signs.add(_by_hubs(self.hubs[table], other.hubs[table]))
        if self.overlap(other) >= MIN_OVERLAP or self._has_users_of(other):
            signs.add(Kinship.SAME_IDS)
        return max(signs, default=Kinship.NONE)

    def _has_users_of(self, other: Sketch) -> bool:
        """The same ids alone are no sign, since many graphs number their users from 1."""
        theirs = dict(other.users)
        counts = [(count, theirs[hashed]) for hashed, count in self.users if hashed in theirs]
        correlations = pd.DataFrame(counts).corr("spearman").to_numpy()
        return bool(len(counts) >= MIN_SAME_USERS and correlations[0, 1] >= MIN_CORRELATION)


def _by_hubs(ours: Hubs, theirs: Hubs) -> Kinship:
    keeps_id = [first == second for first, second in ours.matches(theirs)]
    if keeps_id.count(False) >= MIN_SAME_HUBS:
        return Kinship.OTHER_IDS
    return Kinship.SAME_IDS if keeps_id.count(True) >= MIN_SAME_HUBS else Kinship.NONE


def _by_signatures(*both: Signatures) -> Kinship:
    """From the signatures that just one user has in each graph.

    Other people from the same source share some by chance. Those that two users have within the
    larger graph bound how many, as in the estimate of Good and Turing.
    """
    tables = [
        pd.DataFrame(each, columns=["hash", "user", "users"], dtype="uint64") for each in both
    ]
    kept = _in_common_range(*([row[0] for row in each] for each in both), size=SIGNATURES)
    smaller, larger = sorted(
        (table.head(len(hashes)) for table, hashes in zip(tables, kept, strict=True)),
        key=lambda table: table["users"].sum(),
    )
    own = smaller[smaller["users"] == 1]
    same = own.merge(larger[larger["users"] == 1], on="hash", suffixes=("", "_there"))
    scale = smaller["users"].sum() / max(1, larger["users"].sum())
    chance = 2 * (larger["users"] == 2).sum() * scale
    keeps_id = same["user"] == same["user_there"]
    for kinship, users, by_chance in [
        (Kinship.OTHER_IDS, same["user"][~keeps_id], chance),
        (Kinship.SAME_IDS, same["user"][keeps_id], 0),
    ]:
        is_beyond_chance = len(users) - by_chance >= MIN_SAME_SIGNATURES * len(own)
        if is_beyond_chance and users.nunique() >= MIN_SAME_USERS:
            return kinship
    return Kinship.NONE


def _sign_friends(users: Hashes, friends: Entries, degrees: list[Hashes]) -> Hashes:
    sums = np.zeros(len(users), np.uint64)
    np.add.at(sums, friends.rows, rows_at(degrees, friends.columns))
    rows = np.column_stack([sums, users, np.ones_like(users)])
    return _lowest_signatures(rows[friends.row_counts() >= SIGNED_FRIENDS])


def _sign_items(users: Hashes, behaviors: Entries, items: list[Hashes]) -> Hashes:
    """Sign each run of a user's items in the order of their marks. A change spoils few runs."""
    marks = rows_at(items, behaviors.columns)
    order = np.lexsort([marks, behaviors.rows])
    marks, owners = marks[order], users[behaviors.rows[order]]
    starts = np.flatnonzero(owners[SIGNED_ITEMS - 1 :] == owners[: 1 - SIGNED_ITEMS])
    runs = hash_of(*(marks[starts + step] for step in range(SIGNED_ITEMS)))
    return _lowest_signatures(np.column_stack([runs, owners[starts], np.ones_like(runs)]))


def _lowest_signatures(*parts: Hashes) -> Hashes:
    rows = np.concatenate(parts)
    rows = rows[np.lexsort([rows[:, 1], rows[:, 0]])]
    starts = np.flatnonzero(starts_of_runs(rows[:, 0]))
    return np.column_stack([rows[starts, :2], np.add.reduceat(rows[:, 2], starts)])[:SIGNATURES]


def _lowest(*parts: Hashes) -> Hashes:
    return np.unique(np.concatenate(parts))[:SKETCH_SIZE]


def _lowest_pairs(*parts: Hashes) -> Hashes:
    """Of rows with two numbers, one for each of the lowest first numbers."""
    pairs = np.concatenate(parts)
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    return pairs[starts_of_runs(pairs[:, 0])][:SKETCH_SIZE]


def _in_common_range(*samples: Collection[int], size: int) -> list[set[int]]:
    """Of samples of the `size` lowest hashes, those up to where the first full one ends."""
    end = min((max(each) for each in samples if len(each) == size), default=np.inf)
    return [{hashed for hashed in each if hashed <= end} for each in samples]
